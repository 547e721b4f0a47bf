//! The record of every model call: reserved before it is sent, settled when it ends.

use super::{FAMILY, Store, receipts, spending};
use crate::protocol::{
    Amounts, Balance, Basis, Ceilings, LoopId, Money, ProcessId, Purse, Result, TaskId, Usage, now_ms,
};
use rusqlite::{Connection, TransactionBehavior, params};

/// A call that is on record as sent.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(pub i64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOutcome {
    Answered,
    /// The server never took it on, so it cost nothing.
    Refused,
    /// It ended early, and may have been charged.
    Broken,
}

/// Whose spending a call is, and what binds that.
#[derive(Clone)]
pub struct Payer {
    pub task: TaskId,
    pub root: TaskId,
    pub process: ProcessId,
    pub looped: Option<LoopId>,
    pub is_idle: bool,
    /// Only the purses that have a ceiling.
    pub limits: Vec<(Purse, Ceilings)>,
    /// The least that each call reserves. Its output, unless zero, is also the most that a call may write.
    pub allowance: Amounts,
}

impl Store {
    /// `reserve` learns how the payer's purses stand, and says what to hold for this call, if it can go now.
    /// No other call, of any process, comes between the two.
    pub fn open_call(
        &self,
        payer: &Payer,
        model: &str,
        reserve: impl FnOnce(&[Balance]) -> Result<Option<Amounts>>,
    ) -> Result<Option<Ticket>> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let Some(held) = reserve(&spending::balances(&transaction, &payer.limits)?)? else { return Ok(None) };
        let ticket = insert(&transaction, payer, model, held)?;
        Ok(transaction.commit().map(|()| Some(ticket))?)
    }

    /// With `Basis::Measured`, the cost is the provider's own figure.
    pub fn settle_call(&self, ticket: Ticket, outcome: CallOutcome, usage: Option<Usage>, basis: Basis) -> Result<()> {
        self.atomically(|store| settle(store, ticket, outcome, usage, basis))
    }

    /// What an external agent reports of the calls that it made itself, or that it reported nothing.
    pub fn add_reported(&self, payer: &Payer, model: &str, usage: Option<Usage>) -> Result<()> {
        self.atomically(|store| {
            let ticket = insert(store, payer, model, Amounts::default())?;
            settle(store, ticket, CallOutcome::Answered, usage, Basis::Estimated)
        })
    }

    /// Those that have a call in flight, or had when they died.
    pub fn calling_processes(&self) -> Result<Vec<ProcessId>> {
        let sql = "SELECT DISTINCT process FROM calls WHERE outcome = 'sent'";
        self.query(sql, [], |row| Ok(ProcessId(row.get::<_, Option<i64>>(0)?.unwrap_or_default())))
    }

    /// After a crash, nobody knows what became of a call that was in flight. It keeps its reservation.
    pub fn abandon_calls(&self, process: ProcessId) -> Result<()> {
        self.atomically(|store| {
            let sql =
                "UPDATE calls SET outcome = 'unknown' WHERE outcome = 'sent' AND coalesce(process, 0) = ? RETURNING id";
            let calls =
                Result::<Vec<i64>, _>::from_iter(store.prepare(sql)?.query_map([process.0], |row| row.get(0))?)?;
            calls.into_iter().try_for_each(|call| receipts::issue(store, call))
        })
    }

    /// Zero if the task has made none that a server took on.
    pub fn latest_call(&self, task: TaskId) -> Result<i64> {
        let sql = "SELECT id FROM calls WHERE task = ? AND outcome != 'refused' ORDER BY id DESC LIMIT 1";
        Ok(self.query(sql, [task.0], |row| row.get(0))?.pop().unwrap_or(0))
    }

    /// Of the task or its sub-agents, begun at or after that moment.
    pub fn has_unknown_call(&self, task: TaskId, since_ms: i64) -> Result<bool> {
        let sql =
            format!("{FAMILY} SELECT 1 FROM calls WHERE task IN family AND outcome = 'unknown' AND started_ms >= ?2");
        Ok(!self.query(&sql, [task.0, since_ms], |_| Ok(()))?.is_empty())
    }

    /// The tokens that this model read and wrote in that call, if it was answered.
    pub fn tokens_of(&self, call: i64, model: &str) -> Result<Option<u64>> {
        let sql = "SELECT input + output FROM calls WHERE id = ? AND model = ? AND outcome = 'answered' AND input > 0";
        Ok(self.query(sql, params![call, model], |row| row.get::<_, i64>(0))?.pop().map(|count| count as u64))
    }

    /// The total over a task and its sub-agents, of the calls whose usage was reported.
    pub fn usage(&self, task: TaskId) -> Result<Option<(Usage, Basis)>> {
        let sql = format!(
            "{FAMILY} SELECT sum(input), sum(output), sum(cache_read), sum(cache_write), \
             iif(count(cost) = count(input), sum(cost), NULL), min(is_billed AND outcome = 'answered' AND input NOT NULL) \
             FROM calls WHERE task IN family AND outcome NOT IN ('sent', 'refused') HAVING count(input) > 0"
        );
        let mut totals = self.query(&sql, [task.0], |row| {
            let tokens = |column| row.get::<_, i64>(column).map(|count| count as u64);
            let cost = row.get::<_, Option<i64>>(4)?.map(Money);
            let usage =
                Usage { input: tokens(0)?, output: tokens(1)?, cache_read: tokens(2)?, cache_write: tokens(3)?, cost };
            Ok((usage, if row.get(5)? { Basis::Measured } else { Basis::Estimated }))
        })?;
        Ok(totals.pop())
    }
}

fn insert(store: &Connection, payer: &Payer, model: &str, held: Amounts) -> Result<Ticket> {
    let sql = "INSERT INTO calls (task, tree, process, loop, is_idle, model, started_ms, outcome, reserved, reserved_input, \
               reserved_output) VALUES (?, ?, ?, ?, ?, ?, ?, 'sent', ?, ?, ?)";
    let Payer { task, root, process, looped, is_idle, .. } = payer;
    let looped = looped.map(|id| id.0);
    let row = params![task.0, root.0, process.0, looped, is_idle, model, now_ms(), held.usd.0, held.input, held.output];
    Ok(Ticket(store.prepare_cached(sql)?.insert(row)?))
}

fn settle(store: &Connection, ticket: Ticket, outcome: CallOutcome, usage: Option<Usage>, basis: Basis) -> Result<()> {
    // A server's nonsense must not wrap around, or overflow a sum.
    let tokens = |count: fn(Usage) -> u64| usage.map(|usage| count(usage).min(1 << 40) as i64);
    let sql = "UPDATE calls SET ended_ms = ?, outcome = ?, input = ?, output = ?, cache_read = ?, cache_write = ?, cost = ?, \
               is_billed = ? WHERE id = ? AND outcome = 'sent'";
    let changed = store.prepare_cached(sql)?.execute(params![
        now_ms(),
        format!("{outcome:?}").to_lowercase(),
        tokens(|usage| usage.input),
        tokens(|usage| usage.output),
        tokens(|usage| usage.cache_read),
        tokens(|usage| usage.cache_write),
        usage.and_then(|usage| usage.cost).map(|cost| cost.0.clamp(0, 1 << 50)),
        basis == Basis::Measured,
        ticket.0
    ])?;
    if changed > 0 { receipts::issue(store, ticket.0) } else { Ok(()) }
}
