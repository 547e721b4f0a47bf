//! Writes to the user's checkout. The intent is stored first, so a write that a crash cuts short is rolled back.

use super::Live;
use crate::protocol::{Change, Error, Result, Task, Tone, TreeId, text};
use crate::store::Posting;
use crate::workspace::blocking;
use std::sync::Arc;

pub enum Written {
    /// The checkout before and after. [`Live::conclude_write`] must follow.
    Done(Change),
    /// The same, had it been written.
    Refused(Change),
    /// In these files. Nothing was written.
    Conflict(Vec<String>),
}

impl Live {
    /// Merges `step` into the checkout, if `allows` lets the result through. Callers hold `moving`.
    pub(super) async fn write_checkout(
        self: &Arc<Self>,
        step: Change,
        allows: impl FnOnce(&Change) -> bool + Send + 'static,
    ) -> Result<Written> {
        let live = self.clone();
        blocking(move || {
            let mut outcome = None;
            let merged = live.workspace().project.apply(&step, |checkout| {
                if !allows(checkout) {
                    outcome = Some(Written::Refused(checkout.clone()));
                    return Err(Error::new("refused"));
                }
                outcome = Some(Written::Done(checkout.clone()));
                live.update(|task| task.writing = Some(checkout.clone()))
            });
            match (merged, outcome) {
                (_, Some(refused @ Written::Refused(_))) => Ok(refused),
                (Err(error), _) => live.update(|task| task.writing = None).and(Err(error)),
                (Ok(merged), outcome) => Ok(outcome.unwrap_or(Written::Conflict(merged.conflicts))),
            }
        })
        .await
    }

    /// Stores what the write means for the task, in one step with the end of the intent.
    pub(super) async fn conclude_write(
        &self,
        change: Change,
        posting: Posting,
        also: impl FnOnce(&mut Task),
    ) -> Result<()> {
        let alter = |task: &mut Task| {
            task.writing = None;
            task.landings = match posting {
                Posting::Add(_) => task.landings + 1,
                Posting::Revert(_) => task.landings.saturating_sub(1),
                Posting::Nothing => task.landings,
            };
            also(task);
        };
        self.move_and(change, alter, |task| self.engine.store.post(task, &posting)).await.map(drop)
    }

    pub(super) async fn roll_back_cut_write(&self) -> Result<()> {
        let Some(written) = self.task().writing else { return Ok(()) };
        let project = self.workspace().project.clone();
        let edited = blocking(move || project.roll_back(&written)).await?.conflicts;
        self.update(|task| task.writing = None)?;
        let rest = if edited.is_empty() {
            String::new()
        } else {
            format!(" It left what you have edited since: {}.", text::some_of(&edited))
        };
        self.notify(
            Tone::Warning,
            format!("Muster ended while it wrote to your checkout, and has put that back as it was.{rest}"),
        )
    }

    /// The checkout as the user made it, and as it is: they differ by what is on trial.
    pub(super) async fn look_at_checkout(&self) -> Result<Change> {
        let (project, task) = (self.workspace().project.clone(), self.task());
        let known = task.trial.as_ref().map_or(self.change()?.base, |trial| trial.head.clone());
        let now = blocking(move || project.snapshot_after(&known)).await?;
        Ok(Change { base: self.without_trial(&now).await?, head: now })
    }

    pub(super) async fn without_trial(&self, checkout: &TreeId) -> Result<TreeId> {
        match self.task().trial {
            Some(trial) => self.carry(checkout, &Change { base: trial.head, head: trial.base }).await,
            None => Ok(checkout.clone()),
        }
    }
}
