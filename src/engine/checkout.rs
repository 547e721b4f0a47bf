//! Writes to the user's checkout. The intent is stored first, so a write that a crash cuts short is rolled back.

use super::Live;
use crate::protocol::{Change, Error, Result, Task, Tone, TreeId, text};
use crate::store::Posting;
use crate::workspace::{Merged, OnConflict, blocking};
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
        self.roll_back_cut_write().await?;
        let live = self.clone();
        let written = blocking(move || {
            let mut outcome = None;
            let merged = live.workspace().project.apply(&step, |checkout| {
                let is_allowed = allows(checkout);
                outcome = Some(if is_allowed { Written::Done } else { Written::Refused }(checkout.clone()));
                live.update(|task| task.writing = is_allowed.then(|| checkout.clone())).map(|()| is_allowed)
            });
            merged.map(|merged| outcome.unwrap_or(Written::Conflict(merged.conflicts)))
        });
        self.or_roll_back(written.await).await
    }

    /// Brings `step` into the task's files, and stores the result as head on `base`. A crash or a failure leaves both or neither.
    /// Callers hold `moving`, and have stored a snapshot just before.
    pub(super) async fn rework(
        &self,
        step: Change,
        on_conflict: OnConflict,
        base: TreeId,
        also: impl FnOnce(&mut Task),
    ) -> Result<Merged> {
        self.roll_back_cut_write().await?;
        let (live, before) = (self.engine.owned(self.id), self.change()?.head);
        let record = move |written: &Change| {
            live.iter().try_for_each(|live| live.update(|task| task.writing = Some(written.clone()))).map(|()| true)
        };
        let merged = self.or_roll_back(self.workspace().merge(step, on_conflict, record).await).await?;
        if !merged.is_refused(on_conflict) {
            let stored = self.conclude_write(Change { base, head: merged.tree.clone() }, Posting::Nothing, also).await;
            if stored.is_err() && self.change()?.head == before {
                self.workspace().go_back(before).await?;
            }
            stored?;
        }
        Ok(merged)
    }

    /// A write that cannot be put on record is taken back. If that fails too, the intent stays for the next start.
    pub(super) async fn or_roll_back<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.roll_back().await.ok();
        }
        outcome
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
        self.or_roll_back(self.move_and(change, alter, |task| self.engine.store.post(task, &posting)).await.map(drop))
            .await
    }

    /// If there was a write to take back, it returns the files that the user has edited since.
    async fn roll_back(&self) -> Result<Option<Vec<String>>> {
        let Some(written) = self.task().writing else { return Ok(None) };
        let project = self.workspace().project.clone();
        let edited = blocking(move || project.roll_back(&written)).await?.conflicts;
        self.update(|task| task.writing = None).map(|()| Some(edited))
    }

    pub(super) async fn roll_back_cut_write(&self) -> Result<()> {
        let Some(edited) = self.roll_back().await? else { return Ok(()) };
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

    /// The user may have stashed or restored some of what is on trial. What they have edited further still counts as there.
    pub(super) async fn remeasure_trial(&self) -> Result<()> {
        let Some(trial) = self.task().trial else { return Ok(()) };
        let now = self.look_at_checkout().await?.head;
        let present = self.with_objects(move |objects| {
            let without = objects.merge(&trial.head, &now, &trial.base, OnConflict::KeepOurs)?;
            let found = objects.merge(&without.tree, &trial.base, &now, OnConflict::KeepOurs)?;
            let edited = without.conflicts.into_iter().chain(found.conflicts).map(Vec::from).collect();
            Ok(Change { head: objects.with_files(&found.tree, &trial.head, &edited)?, base: trial.base })
        });
        let present = Some(present.await?).filter(|trial| trial.base != trial.head);
        self.update(|task| task.trial = present)
    }

    /// Taking another task's trial back would take this task's lines with it.
    pub(super) async fn refuse_others_trials(&self, step: &Change) -> Result<()> {
        for other in self
            .engine
            .store
            .tasks_on_trial(&self.workspace().project.root)?
            .into_iter()
            .filter(|other| other.id != self.id)
        {
            let (Some(trial), step) = (other.trial, step.clone()) else { continue };
            let shared = self.with_objects(move |objects| {
                let tried = objects.changed_paths(&trial.base, &trial.head)?;
                Ok(objects.changed_paths(&step.base, &step.head)?.only(|path| tried.contains(path)).names())
            });
            if let files @ [_, ..] = &shared.await?[..] {
                return Err(Error::new(format!("task {} has {} on trial", other.id, text::some_of(files)))
                    .hint("Keep that or take it back first."));
            }
        }
        Ok(())
    }

    pub(super) async fn without_trial(&self, checkout: &TreeId) -> Result<TreeId> {
        match self.task().trial {
            Some(trial) => self.carry(checkout, &Change { base: trial.head, head: trial.base }).await,
            None => Ok(checkout.clone()),
        }
    }
}
