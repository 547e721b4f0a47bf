//! Accepting a change, or trying it out. What lands is what the user saw, and what was checked.

use super::Live;
use super::checkout::Written;
use super::checks::Slot;
use super::delegation::News;
use super::sync::moved_branch;
use crate::protocol::{
    Change, Decided, Error, Gate, Landing, Result, Selection, Tone, TreeId, Verdict, Verification, text,
};
use crate::store::{Landed, Posting};
use crate::workspace::{OnConflict, blocking};
use std::sync::Arc;

/// How often the checks run again for a checkout that moves while they do.
const MOST_ROUNDS: usize = 3;

impl Live {
    /// Whatever the agent has done since the user saw the change stays pending.
    pub(super) async fn accept(self: &Arc<Self>, selection: Selection, gate: Gate) -> Result<Landing> {
        if self.parent.is_some() {
            return self.accept_into_parent(selection).await.map(Landing::Done);
        }
        let _landing = self.begin_landing()?;
        let step = self.step(&selection).await?;
        let landing = self.land(&step, &selection, &gate).await?;
        if let Landing::Done(decided) = &landing {
            self.notify(Tone::Success, &decided.summary)?;
            decided.caveats.iter().try_for_each(|caveat| self.notify(Tone::Warning, caveat))?;
        }
        Ok(landing)
    }

    /// Unlike a stop, it leaves the agent at work.
    pub(super) fn stop_landing(&self) {
        [Slot::Head, Slot::Landing].into_iter().for_each(|slot| self.cancel_checks(slot));
    }

    pub(super) fn begin_landing(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        if self.parent.is_some() {
            return Err(self.lands_with_parent());
        }
        if !self.is_in_turn() {
            self.forget_rules();
        }
        self.hold_off_landings()
    }

    fn lands_with_parent(&self) -> Error {
        Error::new("a sub-agent's change lands with its parent's").hint(format!("Accept task {}.", self.root().id))
    }

    /// A landing works from the change as it was when it began, so nothing may be taken back meanwhile.
    pub(super) fn hold_off_landings(&self) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let busy = |_| Error::new(format!("task {} is landing a change", self.id)).hint("Wait for that, or stop it.");
        self.landing.try_lock().map_err(busy)
    }

    /// From the task's base to that base with the selection.
    pub(super) async fn step(&self, selection: &Selection) -> Result<Change> {
        let (base, chosen) = (self.change()?.base, selection.clone());
        self.check_was_seen(&selection.seen)?;
        self.refuse_marked(selection).await?;
        let from = base.clone();
        let merge = move |objects: &crate::workspace::Objects| {
            objects.merge(&chosen.seen.base, &from, &objects.take(&chosen)?, OnConflict::Refuse)
        };
        let merged = self.with_objects(merge).await?;
        if !merged.conflicts.is_empty() {
            return Err(Error::new(format!(
                "those lines build on earlier turns in {}",
                text::some_of(&merged.conflicts)
            ))
            .hint("Choose them in the diff of the whole task."));
        }
        let step = Change { base, head: merged.tree };
        if step.base == step.head {
            return Err(Error::new(format!("task {} has no such pending change", self.id)));
        }
        self.refuse_others_trials(&step).await?;
        if selection.is_forced {
            return Ok(step);
        }
        self.check_branch()?;
        let marked = step.clone();
        // A sync leaves these where the agent has yet to resolve a conflict.
        match &self.with_objects(move |objects| objects.newly_marked(&marked)).await?[..] {
            [] => Ok(step),
            files => {
                Err(Error::new(format!("nothing was accepted: conflict markers are still in {}", text::some_of(files)))
                    .hint("Ask the agent to resolve them. If they belong there, pass --force on the command line."))
            }
        }
    }

    fn check_branch(&self) -> Result<()> {
        self.workspace().project.check_is_workable()?;
        let (task, branch) = (self.task(), self.workspace().project.branch());
        match task.options.in_place || branch == task.branch {
            true => Ok(()),
            false => Err(Error::new(moved_branch(&branch, &task.branch))
                .hint("Switch back, /sync the task in the workstation, or pass --force on the command line.")),
        }
    }

    /// Tries to write. Where that would give a tree that has not passed the gate, it checks that tree and tries again.
    pub(super) async fn land(self: &Arc<Self>, step: &Change, selection: &Selection, gate: &Gate) -> Result<Landing> {
        let (is_in_place, specs) = (self.task().options.in_place, self.checks(step).await?);
        let tolerated = if let (Gate::Checked(verdicts), false) = (gate, is_in_place || specs.is_empty()) {
            Some(verdicts)
        } else {
            None
        };
        let passes = |run: &Verification| {
            run.is_complete() && run.verdict().is_some_and(|verdict| tolerated.is_none_or(|all| all.contains(&verdict)))
        };
        let mut evidence = self
            .task()
            .verification
            .filter(|run| run.tree == step.head && run.checks.iter().map(|check| &check.spec).eq(&specs));
        let mut cleared = evidence.as_ref().filter(|run| passes(run)).map(|run| run.tree.clone());
        let withheld = self.workspace().project.withheld()?;
        for _ in 0..=MOST_ROUNDS {
            let moving = self.moving.lock().await;
            if !selection.is_forced {
                self.check_branch()?;
            }
            let before = if is_in_place { self.change()? } else { self.refresh_while_moving().await? };
            self.remeasure_trial().await?;
            let over_trial = match self.task().trial {
                Some(trial) => Change { head: self.carry(&trial.base, step).await?, base: trial.head },
                None => step.clone(),
            };
            let required = tolerated.map(|_| cleared.clone());
            let allows = move |checkout: &Change| required.is_none_or(|tree| tree.as_ref() == Some(&checkout.head));
            match if is_in_place {
                Written::Done(step.clone())
            } else {
                self.write_checkout(over_trial, allows).await?
            } {
                Written::Conflict(_) => return self.show_conflicts(step).await,
                Written::Refused(checkout) => {
                    drop(moving);
                    evidence = self
                        .verdict_on(self.as_judged(&checkout, step).await?, tolerated.map_or(&[], Vec::as_slice))
                        .await?;
                    match evidence.clone().filter(|run| !passes(run)) {
                        Some(run) => return Ok(Landing::Held(run.into())),
                        None => cleared = Some(checkout.head),
                    }
                }
                Written::Done(checkout) => {
                    let evidence = evidence.filter(|_| tolerated.is_some() || checkout.head == step.head);
                    let checkout =
                        self.or_roll_back(self.record_landing(before, checkout, step, selection).await).await?;
                    drop(moving);
                    self.close_rivals().await?;
                    let mut decided = self.describe_landing(step, &checkout, evidence).await?;
                    let newly = self.workspace().project.withheld()?.only(|path| !withheld.contains(path)).names();
                    let warning =
                        format!("Git no longer ignores {}. Agents are still not shown that.", text::some_of(&newly));
                    decided.caveats.extend((!newly.is_empty()).then_some(warning));
                    return Ok(Landing::Done(decided));
                }
            }
        }
        Err(Error::new("nothing was accepted: your checkout keeps changing while the checks run")
            .hint("Let it rest, or accept anyway."))
    }

    /// Returns the write as undo must revert it, which includes any trial that it ended.
    async fn record_landing(
        &self,
        before: Change,
        checkout: Change,
        step: &Change,
        selection: &Selection,
    ) -> Result<Change> {
        let checkout = if self.task().trial.is_some() { self.as_judged(&checkout, step).await? } else { checkout };
        self.engine.store.add_snapshot(self.id, "accept", &before)?;
        let change = Change { base: self.carry(&before.base, step).await?, head: before.head };
        let landed = Landed { id: 0, checkout: checkout.clone(), accepted: step.clone(), commit: None, branch: None };
        self.conclude_write(change, Posting::Add(landed), |task| task.trial = None).await?;
        self.drop_landing_checks()?;
        self.carry_marks(selection).await.map(|()| checkout)
    }

    /// A write to the checkout as the checks see it: from before any trial, and with the task's files that git ignores.
    async fn as_judged(&self, checkout: &Change, step: &Change) -> Result<Change> {
        let (project, trial) = (self.workspace().project.clone(), self.task().trial);
        let (checkout, known) = (
            checkout.clone(),
            Change { base: trial.map_or(step.base.clone(), |trial| trial.head), head: step.head.clone() },
        );
        let (before, head) = blocking(move || {
            Ok((
                project.with_hidden_files(checkout.base, &known.base)?,
                project.with_hidden_files(checkout.head, &known.head)?,
            ))
        })
        .await?;
        Ok(Change { base: self.without_trial(&before).await?, head })
    }

    async fn describe_landing(
        self: &Arc<Self>,
        step: &Change,
        checkout: &Change,
        evidence: Option<Verification>,
    ) -> Result<Decided> {
        let stat = self.stat(step).await?;
        let was_rechecked =
            evidence.as_ref().filter(|run| self.task().verification.is_none_or(|head| head.tree != run.tree));
        let checked =
            was_rechecked.map(|run| format!(" The result was checked first: {}.", run.headline())).unwrap_or_default();
        let caveat = match evidence.as_ref().map(|run| (run.verdict(), run.shortfall())) {
            Some((Some(Verdict::Verified), _)) => None,
            Some((Some(Verdict::Failed), why)) => Some(format!("Its checks had failed: {why}.")),
            Some((Some(Verdict::Suspect), why)) => Some(format!("It weakens the checks: {why}.")),
            Some((Some(_), why)) => Some(format!("It is not verified: {why}.")).filter(|_| !why.is_empty()),
            _ if self.checks(step).await?.is_empty() => None,
            _ => Some("The checks have not run on the result.".into()),
        };
        let caveats = caveat.into_iter().chain(self.offer_install(checkout).await?).collect();
        Ok(Decided { stat, summary: format!("Accepted {stat}.{checked}"), caveats, commit: None })
    }

    /// Nothing is checked, and the change stays pending.
    pub(super) async fn try_out(self: &Arc<Self>, selection: Selection) -> Result<Landing> {
        let _landing = self.begin_landing()?;
        if self.task().options.in_place {
            return Err(Error::new("this task works in place, so its change is in your checkout already"));
        }
        let _moving = self.moving.lock().await;
        let step = self.step(&selection).await?;
        self.engine.store.add_snapshot(self.id, "try", &self.change()?)?;
        let Ok(checkout) = self.put_on_trial(step.head.clone()).await? else { return self.show_conflicts(&step).await };
        let stat = self.stat(&step).await?;
        let summary = format!("Trying {stat} in your checkout. Accept keeps it, and undo takes it back.");
        self.notify(Tone::Info, &summary)?;
        Ok(Landing::Done(Decided {
            stat,
            summary,
            caveats: Vec::from_iter(self.offer_install(&checkout).await?),
            commit: None,
        }))
    }

    /// Makes `tried` what is on trial; base itself means nothing. Returns the write, or the files in conflict. Callers hold `moving`.
    pub(super) async fn put_on_trial(self: &Arc<Self>, tried: TreeId) -> Result<Result<Change, Vec<String>>> {
        self.remeasure_trial().await?;
        let change = self.change()?;
        let from = self.task().trial.map_or(change.base.clone(), |trial| trial.head);
        let checkout = match self.write_checkout(Change { base: from, head: tried.clone() }, |_| true).await? {
            Written::Done(checkout) | Written::Refused(checkout) => checkout,
            Written::Conflict(files) => return Ok(Err(files)),
        };
        let trial = (tried != change.base).then(|| Change { base: change.base.clone(), head: tried });
        self.conclude_write(change, Posting::Nothing, |task| task.trial = trial).await.map(|()| Ok(checkout))
    }

    pub(super) async fn show_conflicts(&self, step: &Change) -> Result<Landing> {
        let (checkout, step) = (self.look_at_checkout().await?, step.clone());
        let (project, from) =
            (self.workspace().project.clone(), self.task().trial.map_or(step.base.clone(), |trial| trial.head));
        let find =
            move || project.objects()?.conflicts(&from, &step.head, &project.with_files_of(checkout.head, &step)?);
        blocking(find).await.map(Landing::Conflict)
    }

    async fn accept_into_parent(&self, selection: Selection) -> Result<Decided> {
        let task = self.task();
        self.check_is_at_rest("accept it")?;
        if task.is_merged() || !selection.is_all() || task.options.reviews {
            return Err(self.lands_with_parent());
        }
        self.refuse_marked(&selection).await?;
        if task.change != Some(selection.seen) {
            return Err(changed_since());
        }
        self.tell_parent(News::Decision);
        self.report_to_parent().await;
        if !self.task().is_merged() && !self.lineage().any(Live::is_in_turn) {
            return Err(Error::new("nothing was merged: the change conflicts with its parent's")
                .hint("The parent is given the patch with your next message."));
        }
        let summary = format!(
            "Handed {} to task {}. It lands when you accept task {}.",
            task.stat,
            task.parent.unwrap_or_default(),
            self.root().id
        );
        self.notify(Tone::Info, &summary)?;
        Ok(Decided { stat: task.stat, summary, ..Decided::default() })
    }

    /// What was seen is the whole task, or its last turn.
    pub(super) fn check_was_seen(&self, seen: &Change) -> Result<()> {
        let is_current = self.change()?.base == seen.base || self.task().turn_base.as_ref() == Some(&seen.base);
        if is_current { Ok(()) } else { Err(changed_since()) }
    }

    pub(super) fn check_is_at_rest(&self, action: &str) -> Result<()> {
        match self.task().state.is_live() {
            true => Err(Error::new(format!("task {} is working", self.id))
                .hint(format!("Stop it or let it finish, then {action}."))),
            false => Ok(()),
        }
    }
}

fn changed_since() -> Error {
    Error::new("the diff has changed since you saw it").hint("Look at it again.")
}
