//! The spending of external agents, which make their own calls and report what those used.

use super::Live;
use crate::protocol::{Measure, Money, Result, Tone, Usage};
use crate::provider;
use crate::store::Payer;

impl Live {
    /// What others have in flight is not yet spent.
    pub(super) fn check_budget(&self) -> Result<()> {
        let balances = self.engine.store.balances(&self.payer()?.limits)?;
        balances.iter().try_for_each(|balance| balance.check(|_| 1))?;
        let agent = self.task().options.agent.unwrap_or_default();
        let terms = "Muster stops it once its reports reach a ceiling, so it may overshoot by one report, and what it leaves out binds nothing";
        if balances.is_empty() {
            Ok(())
        } else {
            self.tell_once(Tone::Info, format!("{agent} makes its own calls. {terms}."))
        }
    }

    /// An external agent's running total.
    pub(super) fn take_total(&self, total: Usage) -> Result<()> {
        let (counted, advanced) = self
            .update(|task| {
                let known = task.conversation.as_mut()?;
                Some((std::mem::replace(&mut known.counted, total), std::mem::take(&mut known.advanced)))
            })?
            .unwrap_or_default();
        let spent = total.since(counted).less(advanced);
        // Two sums of the same prices can differ in their rounding.
        if spent.input + spent.output == 0 && spent.cost < Some(Money(1000)) {
            return Ok(());
        }
        let cost = spent.cost.or(self.estimate(&spent)?);
        if cost.is_none() {
            self.admit_gap("reports no cost, and its model's price is unknown", &[Measure::Usd])?;
        }
        self.record_report(Some(Usage { cost, ..spent }))
    }

    /// One of its calls, whose cost its next total will state.
    pub(super) fn take_advance(&self, spent: Usage) -> Result<()> {
        let cost = self.estimate(&spent)?;
        if cost.is_none() {
            self.admit_gap("states its cost only as a turn ends, and its model's price is unknown", &[Measure::Usd])?;
        }
        let spent = Usage { cost: cost.or(Some(Money(0))), ..spent };
        self.update(|task| task.conversation.iter_mut().for_each(|it| it.advanced = it.advanced.plus(spent)))?;
        self.record_report(Some(spent))
    }

    /// Call it after an external agent's turn. One without any report goes on record as one call of unknown cost.
    pub(super) async fn close_reports(&self) -> Result<()> {
        // Its last reports are in once a later request has been answered.
        self.bench.task.conversation().await?;
        if !self.control().thrift.owes_report {
            return Ok(());
        }
        let unknown = [Measure::Usd, Measure::Tokens, Measure::InputTokens, Measure::OutputTokens];
        self.admit_gap("reported no usage", &unknown).and(self.record_report(None))
    }

    fn payer(&self) -> Result<Payer> {
        self.engine.payer(self.id, self.root().id)
    }

    fn estimate(&self, usage: &Usage) -> Result<Option<Money>> {
        let rules = self.rules()?;
        Ok(self.task().agents_model.and_then(|model| provider::estimate(&rules.config.settings, &model, usage)))
    }

    fn record_report(&self, usage: Option<Usage>) -> Result<()> {
        let task = self.task();
        let name = Vec::from_iter(task.options.agent.into_iter().chain(task.agents_model)).join("/");
        self.control().thrift.owes_report = false;
        self.engine.store.add_reported(&self.payer()?, &name, usage).and(self.count_usage())
    }

    fn admit_gap(&self, why: &str, unknown: &[Measure]) -> Result<()> {
        let limits = self.payer()?.limits;
        let mut lost = Vec::from_iter(
            unknown
                .iter()
                .filter(|it| limits.iter().any(|(_, set)| set.contains_key(it)))
                .map(|measure| if *measure == Measure::Usd { "dollars" } else { "tokens" }),
        );
        lost.dedup();
        let (agent, lost) = (self.task().options.agent.unwrap_or_default(), lost.join(" or "));
        if lost.is_empty() {
            Ok(())
        } else {
            self.tell_once(Tone::Warning, format!("Muster cannot enforce {lost}: {agent} {why}."))
        }
    }

    fn tell_once(&self, tone: Tone, text: String) -> Result<()> {
        if self.control().thrift.told.contains(&text) {
            return Ok(());
        }
        self.control().thrift.told.push(text.clone());
        self.notify(tone, text)
    }
}
