//! The record of every model call: reserved before it is sent, settled when it ends.

use super::{FAMILY, Store};
use crate::protocol::{Money, Result, TaskId, Usage, now_ms};
use rusqlite::{TransactionBehavior, params};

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

/// The calls that one ceiling covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Purse {
    /// Those of this task and all below it.
    Family(TaskId),
    /// Those of idle work, in any project, in the last 24 hours.
    Idle,
}

impl Store {
    /// Records a call of `task`. `reserve` learns what the purse has spent or reserved, and
    /// says what to hold for this one; no other call can come between the two.
    pub fn open_call(
        &self,
        (purse, task): (Purse, TaskId),
        model: &str,
        reserve: impl FnOnce(Money) -> Result<Money>,
    ) -> Result<Ticket> {
        let mut connection = self.connection();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let (filter, bound) = match purse {
            Purse::Family(root) => ("task IN family", root.0),
            Purse::Idle => ("is_idle AND started_ms > ?1", now_ms() - 86_400_000),
        };
        let sum = format!(
            "{FAMILY} SELECT coalesce(sum(iif(outcome = 'answered', coalesce(cost, reserved), reserved)), 0) \
             FROM calls WHERE {filter} AND outcome != 'refused'"
        );
        let committed = transaction.prepare_cached(&sum)?.query_row([bound], |row| row.get(0))?;
        let insert =
            "INSERT INTO calls (task, model, started_ms, outcome, reserved, is_idle) VALUES (?, ?, ?, 'sent', ?, ?)";
        transaction.prepare_cached(insert)?.execute(params![
            task.0,
            model,
            now_ms(),
            reserve(Money(committed))?.0,
            purse == Purse::Idle
        ])?;
        let ticket = Ticket(transaction.last_insert_rowid());
        transaction.commit()?;
        Ok(ticket)
    }

    pub fn settle_call(&self, ticket: Ticket, outcome: CallOutcome, usage: Option<Usage>) -> Result<()> {
        let outcome = match outcome {
            CallOutcome::Answered => "answered",
            CallOutcome::Refused => "refused",
            CallOutcome::Broken => "broken",
        };
        let tokens = |count: fn(Usage) -> u64| usage.map(|usage| count(usage) as i64);
        self.execute(
            "UPDATE calls SET ended_ms = ?, outcome = ?, input = ?, output = ?, cache_read = ?, cache_write = ?, \
             cost = ? WHERE id = ?",
            params![
                now_ms(),
                outcome,
                tokens(|usage| usage.input),
                tokens(|usage| usage.output),
                tokens(|usage| usage.cache_read),
                tokens(|usage| usage.cache_write),
                usage.and_then(|usage| usage.cost).map(|cost| cost.0),
                ticket.0
            ],
        )
    }

    /// What an external agent reports of the calls that it made itself.
    pub fn add_reported(&self, task: TaskId, model: &str, usage: Usage) -> Result<()> {
        let ticket = self.open_call((Purse::Family(task), task), model, |_| Ok(Money(0)))?;
        self.settle_call(ticket, CallOutcome::Answered, Some(usage))
    }

    /// After a crash, nobody knows what became of a call that was in flight.
    pub fn abandon_calls(&self, task: TaskId) -> Result<()> {
        self.execute("UPDATE calls SET outcome = 'unknown' WHERE task = ? AND outcome = 'sent'", [task.0])
    }

    /// The total over a task and its sub-agents, of the calls whose usage was reported.
    pub fn usage(&self, task: TaskId) -> Result<Option<Usage>> {
        let sql = format!(
            "{FAMILY} SELECT sum(input), sum(output), sum(cache_read), sum(cache_write), \
             iif(count(cost) = count(*), sum(cost), NULL) FROM calls WHERE task IN family AND input IS NOT NULL \
             HAVING count(*) > 0"
        );
        let mut totals = self.query(&sql, [task.0], |row| {
            let tokens = |column| row.get::<_, i64>(column).map(|count| count as u64);
            let cost = row.get::<_, Option<i64>>(4)?.map(Money);
            Ok(Usage { input: tokens(0)?, output: tokens(1)?, cache_read: tokens(2)?, cache_write: tokens(3)?, cost })
        })?;
        Ok(totals.pop())
    }
}
