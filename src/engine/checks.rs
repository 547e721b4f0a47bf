//! When the checks run, and what follows from their verdict.

use super::Live;
use crate::protocol::{
    Change, CheckSpec, CheckState, Error, Result, State, Task, Tone, Verdict, Verification, When, text,
};
use crate::verify::{self, Run};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, PartialEq)]
enum Afterwards {
    Repair,
    /// An accept waits for the result.
    Land,
    Nothing,
}

impl Live {
    /// Only a turn that ended well is followed by repairs.
    pub(super) async fn check_after_turn(self: &Arc<Self>, state: &State) -> Result<()> {
        self.check_if_due(if *state == State::Idle { Afterwards::Repair } else { Afterwards::Nothing }).await
    }

    pub(super) async fn check_after_merge(self: &Arc<Self>) -> Result<()> {
        self.check_if_due(Afterwards::Nothing).await
    }

    async fn check_if_due(self: &Arc<Self>, afterwards: Afterwards) -> Result<()> {
        let (task, is_attended) = (self.task(), self.engine.is_attended());
        let Some(change) = task.change.clone() else { return Ok(()) };
        let is_root = self.parent.is_none();
        let is_shell = task.is_shell();
        // A headless run reports a verdict even for no change. Nobody would see its sub-agents' verdicts.
        let is_due = match is_attended {
            true => task.has_pending_change(),
            false => is_root && (task.has_pending_change() || afterwards == Afterwards::Repair || is_shell),
        };
        let is_repairing = self.control().repairs_made > 0;
        let has_run = task
            .current_verification()
            .is_some_and(|run| !run.checks.iter().any(|check| check.state == CheckState::Cancelled));
        if !is_due || (is_attended && has_run && !is_repairing) {
            return Ok(());
        }
        let afterwards = if is_root && !is_shell { afterwards } else { Afterwards::Nothing };
        let specs = match self.chosen_checks()? {
            Some(specs) => specs,
            None if task.has_pending_change() => self.detected_checks(&change).await?,
            None => Vec::new(),
        };
        self.start_checks(
            verify::plan(specs, &change, if is_attended { When::Turn } else { When::Accept }),
            change,
            afterwards,
        )
    }

    pub(super) async fn check_on_request(self: &Arc<Self>, occasion: When) -> Result<()> {
        if !self.root().is_in_turn() {
            self.forget_rules();
        }
        let change = self.catch_up().await?;
        let specs = self.checks(&change).await?;
        if specs.is_empty() {
            return Err(Error::new("this project has no checks that Muster knows of")
                .hint("Name them under [checks] in .muster.toml."));
        }
        self.start_checks(verify::plan(specs, &change, occasion), change, Afterwards::Nothing)
    }

    /// Runs the checks that wait for an accept, unless they have passed on this tree.
    pub(super) async fn pass_accept_checks(self: &Arc<Self>, change: &Change) -> Result<()> {
        let plan = verify::plan(self.checks(change).await?, change, When::Accept);
        let unproven = |task: Task| -> Vec<String> {
            let run = task.verification.filter(|run| run.tree == change.head);
            let has_passed = |spec: &CheckSpec| {
                run.iter()
                    .flat_map(|run| &run.checks)
                    .any(|check| check.spec == *spec && check.state == CheckState::Passed)
            };
            plan.checks
                .iter()
                .map(|check| &check.spec)
                .filter(|spec| spec.when == When::Accept && !has_passed(spec))
                .map(|spec| spec.name.clone())
                .collect()
        };
        if unproven(self.task()).is_empty() {
            return Ok(());
        }
        let mut remaining = plan.clone();
        for done in
            self.task().verification.filter(|run| run.tree == change.head).into_iter().flat_map(|run| run.checks)
        {
            if let Some(check) =
                remaining.checks.iter_mut().find(|check| check.spec == done.spec && done.state == CheckState::Passed)
            {
                *check = done;
            }
        }
        self.start_checks(remaining, change.clone(), Afterwards::Land)?;
        self.until(|activity| activity.checks == 0).await;
        let failed = unproven(self.task());
        match failed.is_empty() {
            true => Ok(()),
            false => Err(Error::new(format!("nothing was accepted, since {} did not pass", text::some_of(&failed)))
                .hint(format!("Mend that, or accept anyway (muster task accept {} --anyway).", self.id))),
        }
    }

    pub(super) fn cancel_checks(&self) {
        self.control().checks.iter().for_each(CancellationToken::cancel);
    }

    async fn checks(&self, change: &Change) -> Result<Vec<CheckSpec>> {
        match self.chosen_checks()? {
            Some(specs) => Ok(specs),
            None => self.detected_checks(change).await,
        }
    }

    /// From the flags, or else the settings.
    fn chosen_checks(&self) -> Result<Option<Vec<CheckSpec>>> {
        let given = Some(self.task().options.checks).filter(|checks| !checks.is_empty());
        Ok(given.or(self.rules()?.config.settings.checks()))
    }

    async fn detected_checks(&self, change: &Change) -> Result<Vec<CheckSpec>> {
        let (base, subdir) = (change.base.clone(), self.workspace().subdir.clone());
        self.with_objects(move |objects| Ok(verify::detect(objects, &base, &subdir))).await
    }

    fn start_checks(self: &Arc<Self>, plan: Verification, change: Change, afterwards: Afterwards) -> Result<()> {
        let (cancel, workspace) = (CancellationToken::new(), self.workspace());
        let run = Run {
            project: workspace.project.clone(),
            subdir: workspace.subdir.clone(),
            change,
            openings: self.rules()?.config.settings.sandbox.clone(),
            locks: self.engine.setup.paths.locks(),
            task: self.bench.task.clone(),
            cancel: cancel.clone(),
        };
        let number = {
            let mut control = self.control();
            control.checks.replace(cancel.clone()).iter().for_each(CancellationToken::cancel);
            // A turn that was stopped while it ended must not leave checks behind.
            control.turn.iter().filter(|turn| turn.is_cancelled()).for_each(|_| cancel.cancel());
            control.check_runs += 1;
            control.check_runs
        };
        self.update(|task| task.verification = Some(plan.clone()))?;
        if plan.verdict().is_some() {
            return Ok(());
        }
        let (live, busy) = (self.clone(), self.busy(|activity| &mut activity.checks));
        tokio::spawn(async move {
            let show = |verification: &Verification| {
                let control = live.control();
                if control.check_runs == number {
                    live.update(|task| task.verification = Some(verification.clone())).ok();
                }
            };
            let own_turn = live.checking.lock().await;
            let shared_turn = async { Some(live.parent.as_ref()?.engine.sub_agent_checks.lock().await) };
            let turns = (own_turn, cancel.run_until_cancelled(shared_turn).await);
            let verification = run.execute(plan, show).await;
            show(&verification);
            drop(turns);
            if verification.verdict() == Some(Verdict::Verified) && !cancel.is_cancelled() {
                // If this fails, the accept says that the checkout is not the tree that was verified.
                live.recheck_on_moved_checkout(afterwards).await.ok();
            }
            if afterwards == Afterwards::Repair {
                // The turn that started these checks may still be winding up, and the next has a verdict of its own.
                cancel.run_until_cancelled(live.until(|activity| activity.turns == 0)).await;
                if !cancel.is_cancelled() {
                    live.repair(&verification).ok();
                }
            }
            drop(busy);
        });
        Ok(())
    }

    /// A result that will be applied with nobody looking must pass on the checkout as it has become.
    async fn recheck_on_moved_checkout(self: &Arc<Self>, afterwards: Afterwards) -> Result<()> {
        const MOST_RECHECKS: u32 = 2;
        if self.engine.is_attended() || self.control().rechecks >= MOST_RECHECKS {
            return Ok(());
        }
        self.until(|activity| activity.turns == 0).await;
        let task = self.task();
        let will_apply = task.options.applies_itself && task.state == State::Idle && task.has_pending_change();
        if !will_apply || afterwards == Afterwards::Land {
            return Ok(());
        }
        self.sync_if_isolated_root(&CancellationToken::new()).await?;
        if self.task().current_verification().is_none() {
            self.control().rechecks += 1;
            self.notify(Tone::Info, "Your checkout changed meanwhile, so the checks run again with that included.")?;
            self.check_if_due(afterwards).await?;
        }
        Ok(())
    }

    fn repair(self: &Arc<Self>, verification: &Verification) -> Result<()> {
        let task = self.task();
        let allowed = task.options.repairs.unwrap_or(self.rules()?.config.settings.repairs);
        let is_current = task.state == State::Idle && task.current_verification() == Some(verification);
        let Some(note) = verify::repair_note(verification).filter(|_| is_current) else { return Ok(()) };
        let made = self.control().repairs_made;
        if made >= allowed {
            let after =
                if made == 0 { String::new() } else { format!(" after {}", text::count(made as usize, "repair")) };
            return self.notify(Tone::Error, format!("The checks fail{after}."));
        }
        self.control().repairs_made += 1;
        self.tell_agent(note)?;
        self.begin_turn();
        Ok(())
    }
}
