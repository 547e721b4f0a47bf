//! What follows from a verdict: words for the user, and failures sent back to the agent.

use super::Live;
use crate::protocol::{Check, Error, Result, State, Tone, TreeId, Verdict, Verification, final_answer, text};
use crate::verify::{self, repair::Wanted};
use std::sync::Arc;

/// Since the user's last message.
#[derive(Default)]
pub struct Repairs {
    pub made: u32,
    has_sent_old: bool,
    /// The change was the user's own command's.
    pub are_off: bool,
}

impl Live {
    /// New failures go back until the allowance is spent. Old ones go back once, and only where nobody can ask for that.
    pub(super) fn repair(self: &Arc<Self>, tree: &TreeId) -> Result<()> {
        let task = self.task();
        let is_due = |run: &&Verification| run.tree == *tree && task.state == State::Idle && !task.is_shell();
        let Some(run) = task.current_verification().filter(is_due) else { return Ok(()) };
        let allowed = task.options.repairs.unwrap_or(self.rules()?.config.settings.repairs);
        let Repairs { made, has_sent_old, are_off } = self.control().repairs;
        let wanted = if has_sent_old || self.is_attended() { Wanted::New } else { Wanted::AndOld };
        let Some(note) = verify::repair::note(run, wanted) else { return Ok(()) };
        if made >= allowed || are_off {
            let after =
                if made == 0 { String::new() } else { format!(" after {}", text::count(made as usize, "repair")) };
            return self.notify(Tone::Error, format!("The checks fail{after}."));
        }
        self.control().repairs = Repairs {
            are_off,
            made: made + 1,
            has_sent_old: has_sent_old || run.checks.iter().any(Check::has_old_failure),
        };
        self.tell_agent(note)?;
        self.begin_turn();
        Ok(())
    }

    pub(super) fn mend(self: &Arc<Self>) -> Result<()> {
        let task = self.task();
        self.check_has_model()?;
        let run = task.latest_checks();
        let nothing = || Error::new("no failure or flag is there for the agent to mend");
        let note = run.and_then(|run| verify::repair::note(run, Wanted::Everything)).ok_or_else(nothing)?;
        let scope = "These results are for the tree that the user tried to land: their checkout with the part of your change that they chose.\n";
        self.tell_agent(if task.landing_checks.is_some() { format!("{scope}{note}") } else { note })?;
        self.send("Mend what the checks found.".into())
    }

    /// A message for the shell agent would be run.
    pub(super) fn check_has_model(&self) -> Result<()> {
        match self.task().is_shell() {
            true => Err(Error::new(format!("task {} runs command lines, and has no model to tell", self.id))
                .hint("Hand it to one with /agent, or with --agent on the command line.")),
            false => Ok(()),
        }
    }

    /// Puts the measured result beside a claim that it contradicts.
    pub(super) fn weigh_claim(&self) -> Result<()> {
        let task = self.task();
        let is_adverse = |run: &&Verification| run.verdict().is_some_and(Verdict::is_adverse) && !task.is_shell();
        let Some(run) = task.current_verification().filter(is_adverse) else { return Ok(()) };
        let items = self.engine.store.items(self.id, None, 50)?.items;
        let claim = final_answer(&items).and_then(verify::claim);
        if let Some(claim) = &claim {
            self.notify(Tone::Warning, format!("The agent says: \"{claim}\" Measured: {}.", run.shortfall()))?;
        }
        self.update(|task| task.verification.iter_mut().for_each(|run| run.claim = claim.clone()))
    }

    pub(super) fn announce_slow_checks(&self, run: &Verification) -> Result<()> {
        let limit = self.slow_ms()?;
        for Check { spec, duration_ms, .. } in
            run.checks.iter().filter(|check| check.slow_ms.is_none() && check.spec.when.is_none())
        {
            if let Some(millis) = duration_ms.filter(|millis| *millis > limit && self.engine.is_attended()) {
                let (name, time) = (&spec.name, text::duration(millis));
                self.notify(
                    Tone::Info,
                    format!("{name} took {time}, so from now on it runs on accept, not after every turn."),
                )?;
            }
        }
        Ok(())
    }
}
