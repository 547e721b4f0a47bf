//! What a call may hold under its ceilings, and how long its reply may then be.

use super::{Model, anthropic};
use crate::config::{Api, Paths};
use crate::protocol::{Amounts, Balance, Error, Measure, Result, Usage};
use crate::store::{Payer, Store, Ticket};
use std::time::Duration;

/// A reply with less room than this is not worth paying for.
const LEAST_OUTPUT: i64 = 256;
/// Rather than take less, a call waits for those in flight to give back what they do not use.
const FAIR_OUTPUT: i64 = 4096;
const LONGEST_NAP: Duration = Duration::from_millis(250);

pub struct Account {
    /// Asked before each call, since a ceiling can change at any time.
    pub payer: Box<dyn Fn() -> Result<Payer> + Send + Sync>,
    pub paths: Paths,
}

impl Account {
    /// Puts the call on record. Returns its output limit too, where it needs one.
    pub(super) async fn reserve(&self, store: &Store, model: &Model, input: u64) -> Result<(Ticket, Option<u64>)> {
        let mut nap = Duration::from_millis(5);
        loop {
            let (payer, mut output) = ((self.payer)()?, 0);
            let most = model.facts.max_output.unwrap_or(anthropic::MAX_OUTPUT) as i64;
            let most = Some(payer.allowance.output).filter(|allowed| *allowed > 0).unwrap_or(most).min(most);
            let hold = |output: i64| {
                let usage = Usage { input, cache_write: input, output: output as u64, ..Usage::default() };
                let uncached = model.cost(&Usage { cache_write: 0, ..usage });
                let usd = model.cost(&usage).max(uncached).unwrap_or_default().max(payer.allowance.usd);
                Amounts { calls: 1, usd, input: payer.allowance.input.max(input as i64), output }
            };
            let ticket = store.open_call(&payer, &model.name, |balances| {
                check_price(model, balances)?;
                Ok(fit(balances, most, hold)?.map(|fitted| hold((output = fitted, fitted).1)))
            })?;
            if let Some(ticket) = ticket {
                let is_charged = model.facts.output_usd_per_million.is_some_and(|price| price > 0.0);
                let binds = |by: &Measure| {
                    matches!(by, Measure::Tokens | Measure::OutputTokens) || (*by == Measure::Usd && is_charged)
                };
                let is_bound = payer.allowance.output > 0 || payer.limits.iter().any(|(_, set)| set.keys().any(binds));
                let is_due = is_bound || model.facts.max_output.is_some() || model.api == Api::Anthropic;
                return Ok((ticket, is_due.then_some(output as u64)));
            }
            abandon_dead_calls(store, &self.paths)?;
            tokio::time::sleep(nap).await;
            nap = LONGEST_NAP.min(nap * 2);
        }
    }
}

/// Nobody need wait for the calls of a process that has ended.
pub fn abandon_dead_calls(store: &Store, paths: &Paths) -> Result<()> {
    let mut dead = store.calling_processes()?.into_iter().filter(|process| paths.presence(*process).is_none());
    dead.try_for_each(|process| store.abandon_calls(process))
}

fn check_price(model: &Model, balances: &[Balance]) -> Result<()> {
    let is_priced = model.cost(&Usage::default()).is_some() || model.is_users_own();
    let Some(bound) = balances.iter().find(|it| !is_priced && it.ceilings.contains_key(&Measure::Usd)) else {
        return Ok(());
    };
    let (purse, table) = (bound.purse, format!("providers.{}.models.\"{}\"", model.provider, model.id));
    Err(Error::new(format!("Muster cannot enforce dollars for {purse}: the price of {} is unknown", model.name))
        .hint(format!("Set input_usd_per_million and output_usd_per_million in [{table}], to 0 if it is free.")))
}

/// The output limit, up to `most`. Absent if the call should wait.
fn fit(balances: &[Balance], most: i64, hold: impl Fn(i64) -> Amounts) -> Result<Option<i64>> {
    balances.iter().try_for_each(|balance| balance.check(|measure| hold(LEAST_OUTPUT.min(most)).of(measure)))?;
    // The longest reply that fits, or -1, beside what `taken` counts.
    let room = |taken: fn(&Balance, Measure) -> i64| {
        let fits = |output| {
            let is_within = |it: &Balance| {
                it.ceilings.iter().all(|(&by, &ceiling)| hold(output).of(by) <= ceiling.saturating_sub(taken(it, by)))
            };
            balances.iter().all(is_within)
        };
        let (mut low, mut high) = (-1, most * 4 + 1);
        while high - low > 1 {
            let middle = (low + high) / 2;
            *(if fits(middle) { &mut low } else { &mut high }) = middle;
        }
        low
    };
    let (now, later) = (room(|it, by| it.spending.charged.of(by)), room(|it, by| it.spending.settled(by)));
    let fair = FAIR_OUTPUT.min(most).min(later);
    // Sub-agents call side by side, so one call does not take all that is left.
    Ok((now >= fair).then(|| fair.max(now / 4)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Money, Purse, Spending};

    #[test]
    fn a_call_is_shortened_then_waits_and_only_then_is_refused() {
        let hold = |output| Amounts { calls: 1, usd: Money(1000 + output), input: 500, output };
        for (measure, ceiling, settled, open, limit) in [
            (Measure::Usd, i64::MAX, 0, 0, Ok(Some(32_000))),
            (Measure::Usd, 41_000, 0, 0, Ok(Some(10_000))),
            (Measure::Usd, 41_000, 0, 35_000, Ok(Some(4096))),
            (Measure::Usd, 41_000, 0, 39_000, Ok(None)),
            (Measure::Usd, 41_000, 39_000, 0, Ok(Some(1000))),
            (Measure::Usd, 41_000, 39_900, 0, Err(())),
            (Measure::Tokens, 1000, 100, 0, Ok(Some(300))),
            (Measure::InputTokens, 1000, 500, 0, Ok(Some(32_000))),
            (Measure::InputTokens, 1000, 501, 0, Err(())),
            (Measure::Calls, 3, 2, 1, Ok(None)),
            (Measure::Calls, 3, 3, 0, Err(())),
        ] {
            let all = |count| Amounts { calls: count, usd: Money(count), input: count, output: count };
            let spending = Spending { charged: all(settled + open), open: all(open), ..Spending::default() };
            let balance = Balance { purse: Purse::Day, ceilings: [(measure, ceiling)].into(), spending };
            assert_eq!(fit(&[balance], 32_000, hold).map_err(drop), limit, "{measure:?} {settled} {open}");
        }
    }
}
