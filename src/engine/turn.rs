//! A turn: from a message, through the agent's work, to the snapshot at its end.

use super::delegation::News;
use super::{Live, Watch};
use crate::process;
use crate::protocol::{Error, Result, State, Tone, now_ms};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// Lets a burst of file events pass before the next snapshot.
const QUIET: Duration = Duration::from_millis(15);

pub const CARRY_ON: &str = "Your last turn was cut short. Carry on with it.";

impl Live {
    /// Only what they wrote themselves can attach a file.
    pub(super) fn hear_from_user(self: &Arc<Self>, text: String) -> Result<()> {
        let images = self.engine.images_in(&text, &self.task())?;
        self.update(|task| task.attached.extend(images))?;
        self.send(text)
    }

    /// It counts as the user's word, whoever drafted it.
    pub(super) fn send(self: &Arc<Self>, text: String) -> Result<()> {
        if text.trim().is_empty() {
            return Err(Error::usage("the message is empty"));
        }
        self.engine.wake();
        self.update(|task| {
            task.title.is_empty().then(|| task.title = crate::protocol::text::headline(&text, 80));
            task.unfinished = None;
            task.queued.push(text)
        })?;
        self.messaged.notify_waiters();
        self.on_users_word();
        Ok(())
    }

    pub(super) fn resume(self: &Arc<Self>) -> Result<()> {
        let task = self.task();
        if task.state.is_live() || (task.state == State::Idle && task.queued.is_empty()) {
            return Err(Error::new(format!("task {} was not cut short", self.id)).hint("Send it a message to go on."));
        }
        self.carry_on_later().map(|()| self.on_users_word())
    }

    /// Gives the next turn something to begin with, unless a message waits.
    pub(super) fn carry_on_later(&self) -> Result<()> {
        let (task, note) = (self.task(), CARRY_ON.to_owned());
        if task.queued.is_empty() && !task.notes.contains(&note) { self.tell_agent(note) } else { Ok(()) }
    }

    /// The allowances for repairs and sub-agents start afresh.
    fn on_users_word(self: &Arc<Self>) {
        self.root().take_over().ok();
        if !self.root().is_in_turn() {
            self.forget_rules();
        }
        let mut control = self.control();
        (control.repairs, control.has_delivered) = Default::default();
        drop(control);
        let mut control = self.root().control();
        (control.delegated, control.thrift.declined) = (0, None);
        drop(control);
        self.begin_turn();
    }

    /// During a turn, this makes sure that the agent takes another step.
    pub(super) fn begin_turn(self: &Arc<Self>) {
        let (cancel, is_fresh) = (CancellationToken::new(), !self.workspace().has_started());
        let mut control = self.control();
        control.is_owed_turn = control.turn.is_some();
        if control.is_owed_turn {
            return self.news.notify_one();
        }
        (control.turn, control.is_fresh, control.is_turn_new) = (Some(cancel.clone()), is_fresh, true);
        let (live, busy) = (self.clone(), self.busy(|activity| &mut activity.turns));
        drop(control);
        self.tell_parent(News::Ending);
        let stored = self.update(|task| {
            (task.state, task.turn_ms, task.closed, task.pace) = (State::Working, now_ms(), false, None)
        });
        tokio::spawn(async move {
            let outcome = cancel
                .run_until_cancelled(async {
                    stored?;
                    live.work().await
                })
                .await;
            live.conclude(outcome).await;
            drop(busy);
        });
    }

    /// Returns once the turn, the checks and the sub-agents have ended.
    pub(super) async fn stop(&self) {
        self.cancel_all();
        self.wait_for_family().await;
        self.stop_summary();
    }

    fn cancel_all(&self) {
        let mut control = self.control();
        control.is_owed_turn = false;
        control
            .turn
            .iter()
            .chain(control.checks.iter().flatten())
            .chain(&control.delivery)
            .for_each(CancellationToken::cancel);
        drop(control);
        self.children().iter().for_each(|child| child.cancel_all());
    }

    async fn wait_for_family(&self) {
        self.wait().await;
        for child in self.children() {
            Box::pin(child.wait_for_family()).await;
        }
    }

    async fn work(self: &Arc<Self>) -> Result<()> {
        let opens_client = std::mem::take(&mut self.control().opens_client);
        let command = self.control().command.clone();
        let (rules, workspace) = (self.rules()?, self.workspace());
        workspace.project.check_is_workable()?;
        if workspace.replace_lost_folder().await? {
            self.guest.dismiss(&self.bench).await;
            self.notify(Tone::Warning, "The task's workspace was deleted. It goes on from its latest snapshot.")?;
        }
        if self.task().options.in_place && workspace.project.holds_muster() {
            return Err(Error::new(
                "Muster's own settings are in this folder, and an agent working in place could change them",
            )
            .hint("Leave out --in-place."));
        }
        let openings = &rules.config.settings.sandbox;
        if !self.is_attended() && !self.engine.setup.no_sandbox && !process::can_confine(openings.level).await {
            return Err(Error::new("there is no sandbox, and nobody to ask before each command")
                .hint("Install bubblewrap, or pass --no-sandbox to run commands unconfined."));
        }
        // A command of the user's needs no model.
        let mut agent = if command.is_none() { Some(self.agent(&rules).await?) } else { None };
        self.bring_issue().await?;
        self.engine.index_in_background();
        workspace.provide(self.provisions()?).await;
        if workspace.has_started() && self.task().options.in_place {
            self.absorb_outside_edits().await?;
        }
        let steps = async {
            if opens_client {
                self.visit_client(&rules).await?
            } else if let Some(command) = command {
                self.run_for_user(&rules, command).await?
            }
            let mut is_due = agent.is_some() && !opens_client;
            while std::mem::take(&mut is_due) || self.has_more_to_hear().await {
                let agent = match &agent {
                    Some(agent) => agent,
                    None => agent.insert(self.agent(&rules).await?),
                };
                self.voice_persona()?;
                while let Err(error) = agent.turn(&self.bench).await {
                    self.pause_at_ceiling(error).await?;
                }
            }
            Ok(())
        };
        // The first snapshot is taken while the first request is in flight.
        tokio::select! {
            outcome = steps => outcome,
            Err(error) = self.keep_diff_current() => Err(error),
        }
    }

    /// Waits while sub-agents are at work in the background.
    async fn has_more_to_hear(&self) -> bool {
        loop {
            let awaited: Vec<_> = self.control().children.keys().copied().collect();
            let is_working = |id: &_| self.engine.owned(*id).is_some_and(|child| child.is_in_turn());
            if !self.task().queued.is_empty() || !awaited.iter().all(is_working) {
                return true;
            }
            if awaited.is_empty() {
                return false;
            }
            self.news.notified().await;
        }
    }

    async fn keep_diff_current(&self) -> Result<()> {
        let (workspace, watch) = (self.workspace(), self.engine.setup.watch);
        self.first_snapshot().await?;
        if watch == Watch::IfObserved {
            // Watching a large project would slow a turn that is over before anybody looks.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            let root = &workspace.project.root;
            self.engine.observed.subscribe().wait_for(|projects| projects.contains(root)).await?;
            // For what it has written so far.
            workspace.touched.notify_one();
        }
        if !matches!(watch, Watch::Poll(_)) {
            workspace.set_watching(true).await?;
        }
        loop {
            match watch {
                Watch::Events | Watch::IfObserved => workspace.touched.notified().await,
                Watch::Poll(interval) => tokio::time::sleep(interval).await,
            }
            let started = std::time::Instant::now();
            // A command may be halfway through something. The snapshot at the end is the one that must succeed.
            self.glance().await.ok();
            tokio::time::sleep(QUIET.max(started.elapsed())).await;
        }
    }

    /// `outcome` is absent if the turn was stopped.
    async fn conclude(self: &Arc<Self>, outcome: Option<Result<()>>) {
        self.control().command = None;
        let saved = self.save_work(&outcome).await;
        let state = match (outcome, saved) {
            (Some(Err(error)), _) | (_, Err(error)) => State::Failed(error),
            (Some(Ok(())), _) => State::Idle,
            (None, _) => State::Stopped,
        };
        let is_owed = self.control().is_owed_turn;
        let checks = if is_owed || state == State::Stopped { Ok(()) } else { self.check_after_turn(&state).await };
        // The record shows the end even if the store cannot take it; the next start then finds it interrupted.
        self.update(|task| task.state = state).ok();
        checks.or_else(|error| self.notify(Tone::Error, format!("The checks could not start: {error}"))).ok();
        self.watch_guest();
        let is_owed = {
            let mut control = self.control();
            control.turn = None;
            control.is_owed_turn
        };
        if is_owed {
            return self.begin_turn();
        }
        match self.parent.as_ref().filter(|_| self.task().options.reviews) {
            // The issue's run takes its answer.
            Some(_) if self.task().issue_turn > 0 => {}
            Some(parent) => {
                drop(self.post_findings(parent).await.or_else(|error| parent.notify(Tone::Error, error.to_string())))
            }
            None => self.report_to_parent().await,
        }
        if self.engine.is_attended() && self.parent.is_none() {
            let (engine, root) = (self.engine.clone(), self.task().root);
            tokio::spawn(async move { engine.tidy_if_due(&root).await });
        }
    }

    async fn save_work(&self, outcome: &Option<Result<()>>) -> Result<()> {
        let workspace = self.workspace();
        if matches!(outcome, Some(Ok(()))) {
            self.journal.end_step()?;
        } else {
            let children = self.children();
            children.iter().filter(|child| child.is_in_turn()).for_each(|child| child.cancel_all());
            self.guest.dismiss(&self.bench).await;
            self.journal
                .seal("stopped", "The call was stopped before it ended, and may have had part of its effect.")?;
            for child in children {
                child.until(|activity| activity.turns == 0).await;
            }
            workspace.settle().await;
        }
        if self.task().options.external().is_some() {
            self.close_reports().await?;
        }
        self.count_usage()?;
        if !matches!(outcome, Some(Ok(()))) && !workspace.has_started() {
            return Ok(());
        }
        workspace.set_watching(false).await?;
        // Nobody will come back to a server that such a task left running, and it could still write.
        if self.parent.is_some() || !self.is_attended() {
            self.release_workspace().await?;
        }
        self.refresh().await?;
        self.take_stock().await
    }
}
