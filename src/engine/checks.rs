//! When the checks run, and on which tree.

use super::Live;
use crate::protocol::{
    Change, Check, CheckSpec, CheckState, Error, Result, State, Task, Tone, TreeId, Verdict, Verification, When,
};
use crate::verify::{self, Earlier, Pace, Run, Source};
use std::sync::{Arc, Mutex};
use tokio_util::sync::CancellationToken;

/// Where on the task a run's results go. Each has one run at a time.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Head,
    Landing,
}

impl Slot {
    fn of(self, task: &mut Task) -> &mut Option<Verification> {
        if self == Self::Head { &mut task.verification } else { &mut task.landing_checks }
    }
}

/// Why the checks run, which decides what follows.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// The agent has had its say.
    GoodTurn,
    /// The files changed in any other way.
    Edit,
    Request,
    Landing(Slot),
}

impl Live {
    pub(super) async fn check_after_turn(self: &Arc<Self>, state: &State) -> Result<()> {
        self.check_if_due(if *state == State::Idle { Cause::GoodTurn } else { Cause::Edit }).await
    }

    pub(super) async fn check_after_edit(self: &Arc<Self>) -> Result<()> {
        self.check_if_due(Cause::Edit).await
    }

    async fn check_if_due(self: &Arc<Self>, cause: Cause) -> Result<()> {
        let (task, is_attended) = (self.task(), self.is_attended());
        let Some(change) = task.change.clone().filter(|_| !task.options.reviews) else { return Ok(()) };
        // A headless run reports a verdict even for no change. Nobody would see its sub-agents' verdicts.
        let is_reported = (cause == Cause::GoodTurn || task.is_shell()) && !self.control().has_delivered;
        let is_due =
            (is_attended || self.parent.is_none()) && (task.has_pending_change() || (!is_attended && is_reported));
        let is_repairing = self.control().repairs.made > 0;
        let has_run = task.current_verification().is_some_and(|run| !run.was_stopped());
        if !is_due || (is_attended && has_run && !is_repairing) {
            return if is_due && cause == Cause::GoodTurn { self.weigh_claim() } else { Ok(()) };
        }
        let specs = match self.chosen_checks()? {
            None if !task.has_pending_change() => Vec::new(),
            _ => self.checks(&change).await?,
        };
        self.start_checks(
            self.plan(specs, &change.head, if is_attended { When::Turn } else { When::Accept })?,
            change,
            cause,
        )
    }

    pub(super) async fn check_on_request(self: &Arc<Self>) -> Result<()> {
        if !self.root().is_in_turn() {
            self.forget_rules();
        }
        let change = self.catch_up().await?;
        let specs = self.checks(&change).await?;
        if specs.is_empty() {
            return Err(Error::new("this project has no checks that Muster knows of")
                .hint("Name them under [checks] in .muster.toml."));
        }
        self.drop_landing_checks()?;
        self.start_checks(self.plan(specs, &change.head, When::Manual)?, change, Cause::Request)
    }

    /// On the checkout as it is, in a task that has yet to begin.
    pub(super) async fn check_unchanged(self: &Arc<Self>) -> Result<()> {
        self.workspace().provide(self.provisions()?).await;
        let change = self.first_snapshot().await?;
        self.start_checks(self.plan(self.checks(&change).await?, &change.head, When::Accept)?, change, Cause::Edit)
    }

    /// The checks on a tree that is about to land, run unless they have been. Absent if the project has none.
    /// A failure that is not `tolerated` gets another run, since the user may have mended its cause.
    pub(super) async fn verdict_on(
        self: &Arc<Self>,
        change: Change,
        tolerated: &[Verdict],
    ) -> Result<Option<Verification>> {
        let specs = self.checks(&change).await?;
        if specs.is_empty() {
            return Ok(None);
        }
        let known = || {
            let (task, proven) = (self.task(), self.control().proven.clone());
            Vec::from_iter(
                [task.verification, task.landing_checks]
                    .into_iter()
                    .flatten()
                    .chain(proven)
                    .filter(|run| run.tree == change.head),
            )
        };
        if known().iter().any(|run| run.verdict().is_none()) {
            self.until(|activity| activity.verdicts == 0).await;
            if let Some(run) = known().into_iter().find(|run| run.was_stopped()) {
                return Ok(Some(run));
            }
        }
        let (mut plan, known) = (self.plan(specs, &change.head, When::Accept)?, known());
        let stands = |check: &&Check| {
            check.state == CheckState::Passed
                || check.is_already_failing()
                || (check.has_failed() && tolerated.contains(&Verdict::Failed))
        };
        for check in plan.checks.iter_mut().filter(|check| check.state == CheckState::Queued) {
            let done = known.iter().flat_map(|run| &run.checks).filter(stands).find(|done| done.spec == check.spec);
            *check = done.unwrap_or(check).clone();
        }
        if let Some(earlier) = known.into_iter().next() {
            plan = Verification { checks: plan.checks, ..earlier };
        }
        if plan.verdict().is_some() {
            return Ok(Some(plan));
        }
        let slot = if self.change()?.head == change.head { Slot::Head } else { Slot::Landing };
        // What lands comes first. The checks on head can run again when it is their turn.
        self.cancel_checks(Slot::Head);
        self.start_checks(plan, change.clone(), Cause::Landing(slot))?;
        self.until(|activity| activity.verdicts == 0).await;
        let stopped =
            || Error::new("nothing was accepted: the change moved on while its checks ran").hint("Look at it again.");
        let run = slot.of(&mut self.task()).take().filter(|run| run.tree == change.head).ok_or_else(stopped)?;
        let proven = &mut self.control().proven;
        proven.insert(0, run.clone());
        proven.truncate(2);
        Ok(Some(run))
    }

    pub(super) fn cancel_checks(&self, slot: Slot) {
        self.control().checks[slot as usize].iter().for_each(CancellationToken::cancel);
    }

    /// They were for a landing that has happened, or that no longer can.
    pub(super) fn drop_landing_checks(&self) -> Result<()> {
        self.cancel_checks(Slot::Landing);
        self.control().check_runs[Slot::Landing as usize] += 1;
        self.update(|task| task.landing_checks = None)
    }

    pub(super) async fn checks(&self, change: &Change) -> Result<Vec<CheckSpec>> {
        let (base, subdir) = (change.base.clone(), self.workspace().subdir.clone());
        match self.chosen_checks()? {
            Some(specs) => Ok(specs),
            None => self.with_objects(move |objects| Ok(verify::detect(&Source::Tree(objects, &base), &subdir))).await,
        }
    }

    /// From the flags, or else the settings.
    fn chosen_checks(&self) -> Result<Option<Vec<CheckSpec>>> {
        let given = Some(self.task().options.checks).filter(|checks| !checks.is_empty());
        Ok(given.or(self.rules()?.config.settings.checks()))
    }

    pub(super) fn slow_ms(&self) -> Result<u64> {
        Ok((self.rules()?.config.settings.slow_check * 1000.0) as u64)
    }

    fn plan(&self, specs: Vec<CheckSpec>, tree: &TreeId, occasion: When) -> Result<Verification> {
        let pace = Pace { store: &self.engine.store, root: &self.workspace().project.root, slow_ms: self.slow_ms()? };
        verify::plan(specs, tree, occasion, &pace)
    }

    fn start_checks(self: &Arc<Self>, mut plan: Verification, change: Change, cause: Cause) -> Result<()> {
        let (cancel, workspace) = (CancellationToken::new(), self.workspace());
        let slot = if let Cause::Landing(slot) = cause { slot } else { Slot::Head };
        let is_trivial = plan.checks.is_empty() && change.base == change.head;
        let run = Run {
            project: workspace.project.clone(),
            subdir: workspace.subdir.clone(),
            change,
            provisions: self.rules()?.provisions_for_checks(),
            store: self.engine.store.clone(),
            earlier: if cause == Cause::Request { Earlier::Ignore } else { Earlier::Reuse },
            locks: self.engine.setup.paths.locks(),
            task: self.bench.task.clone(),
            cancel: cancel.clone(),
        };
        let number = {
            let mut control = self.control();
            control.checks[slot as usize].replace(cancel.clone()).iter().for_each(CancellationToken::cancel);
            // A turn that was stopped while it ended must not leave checks behind.
            control.turn.iter().filter(|turn| turn.is_cancelled()).for_each(|_| cancel.cancel());
            control.check_runs[slot as usize] += 1;
            control.check_runs[slot as usize]
        };
        plan.stage = (plan.verdict().is_some() && !is_trivial).then(|| "Reading the change".into());
        self.update(|task| *slot.of(task) = Some(plan.clone()))?;
        if is_trivial {
            return Ok(());
        }
        let (live, busy) = (self.clone(), self.busy(|activity| &mut activity.checks));
        let undecided = Mutex::new(Some(self.busy(|activity| &mut activity.verdicts)));
        tokio::spawn(async move {
            let show = |verification: &Verification| {
                let control = live.control();
                if control.check_runs[slot as usize] == number {
                    live.update(|task| *slot.of(task) = Some(verification.clone())).ok();
                }
                super::locked(&undecided).take_if(|_| verification.verdict().is_some());
            };
            let own_turn = live.checking.lock().await;
            let shared_turn = async { Some(live.parent.as_ref()?.engine.sub_agent_checks.lock().await) };
            let turns = (own_turn, cancel.run_until_cancelled(shared_turn).await);
            let verification = run.execute(plan, show).await;
            show(&verification);
            drop(turns);
            if !cancel.is_cancelled() {
                live.follow_up(&verification, cause, &cancel).await.ok();
            }
            drop(busy);
        });
        Ok(())
    }

    async fn follow_up(
        self: &Arc<Self>,
        verification: &Verification,
        cause: Cause,
        cancel: &CancellationToken,
    ) -> Result<()> {
        self.announce_slow_checks(verification)?;
        if cause != Cause::GoodTurn {
            return Ok(());
        }
        self.weigh_claim()?;
        // The turn that started these checks may still be winding up, and the next has a verdict of its own.
        cancel.run_until_cancelled(self.until(|activity| activity.turns == 0)).await;
        if cancel.is_cancelled() || self.parent.is_some() {
            return Ok(());
        }
        match verification.verdict() {
            // If this fails, the accept checks the result itself.
            Some(Verdict::Verified) => self.recheck_on_moved_checkout().await,
            _ => self.repair(&verification.tree),
        }
    }

    /// A result that will be applied with nobody looking is checked, and repaired, on the checkout as it has become.
    async fn recheck_on_moved_checkout(self: &Arc<Self>) -> Result<()> {
        const MOST_RECHECKS: u32 = 2;
        let task = self.task();
        let will_apply = task.options.applies_itself && task.state == State::Idle && task.has_pending_change();
        if self.engine.is_attended() || self.control().rechecks >= MOST_RECHECKS || !will_apply {
            return Ok(());
        }
        self.sync_if_isolated_root(&CancellationToken::new()).await?;
        if self.task().current_verification().is_none() {
            self.control().rechecks += 1;
            self.notify(Tone::Info, "Your checkout changed meanwhile, so the checks run again with that included.")?;
            self.check_if_due(Cause::GoodTurn).await?;
        }
        Ok(())
    }
}
