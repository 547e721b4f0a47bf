//! One process owns a task, by a file lock. A task that is claimed but not locked has lost its process.

use super::{Engine, Live, locked};
use crate::protocol::{
    Change, Context, Error, ErrorKind, Event, ProcessId, Result, State, Task, TaskId, Tone, Verification,
};
use futures_util::future::BoxFuture;
use std::fs::{File, TryLockError};
use std::io::Write;
use std::sync::Arc;

impl Engine {
    pub(super) fn create(self: &Arc<Self>, task: Task, parent: Option<Arc<Live>>) -> Result<Arc<Live>> {
        let task = Task { id: self.store.create_task(&task)?, ..task };
        let lock = parent.is_none().then(|| self.lock(task.id)).transpose()?;
        self.store.claim_task(task.id)?;
        self.bus.publish(Event::Task { task: Box::new(task.clone()) });
        Ok(Live::new(self, task, parent, lock))
    }

    /// Takes the task over, with those above it, unless another process has it.
    pub(super) async fn own(self: &Arc<Self>, id: TaskId) -> Result<Arc<Live>> {
        if let Some(live) = self.owned(id).filter(|live| !live.lineage().any(|it| it.control().is_passing)) {
            return Ok(live);
        }
        let _adoption = self.adoption.lock().await;
        self.adopt(id).await
    }

    fn adopt(self: &Arc<Self>, id: TaskId) -> BoxFuture<'_, Result<Arc<Live>>> {
        Box::pin(async move {
            if let Some(live) = self.owned(id) {
                return Ok(live);
            }
            let (parent, lock) = match self.store.task(id)?.parent {
                Some(parent) => (Some(self.adopt(parent).await?), None),
                None => (None, Some(self.lock(id)?)),
            };
            // Read again under the lock: the last owner may have written in between.
            let live = Live::new(self, self.store.task(id)?, parent, lock);
            if !self.store.claim_task(id)? {
                live.control().is_passing = true;
                // Still claimed, it is tried again later, and its folder stays out of the pool.
                live.recover()
                    .await
                    .inspect_err(|_| drop(locked(&self.tasks).remove(&id)))
                    .context(|| format!("cannot recover task {id}"))?;
                live.control().is_passing = false;
            }
            self.bus.publish(Event::Task { task: Box::new(live.task()) });
            Ok(live)
        })
    }

    fn lock(&self, id: TaskId) -> Result<File> {
        let file = File::options().write(true).create(true).truncate(false).open(self.lock_file(id))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let owner = self.last_owner(id).unwrap_or(ProcessId(0));
                let error =
                    Error::new(format!("task {id} is open in another Muster")).kind(ErrorKind::Elsewhere(owner));
                Err(error.hint("Act on it there, or close it there first."))
            }
            locked => {
                locked?;
                Ok(write!(&file, "{:10}", self.setup.process.0).map(|()| file)?)
            }
        }
    }

    pub(super) fn is_open_elsewhere(&self, id: TaskId) -> bool {
        // Trying its lock would turn away a process that wants it at this moment.
        let is_alive = |owner: ProcessId| owner != self.setup.process && self.setup.paths.presence(owner).is_some();
        self.last_owner(id).is_some_and(is_alive)
            && self.store.claimed_tasks().is_ok_and(|claimed| claimed.contains(&id))
    }

    fn last_owner(&self, id: TaskId) -> Option<ProcessId> {
        std::fs::read_to_string(self.lock_file(id)).ok()?.trim().parse().ok().map(ProcessId)
    }

    fn lock_file(&self, id: TaskId) -> std::path::PathBuf {
        self.setup.paths.locks().join(format!("task-{id}"))
    }

    /// So that another process can work on it with its own flags, terminal and login.
    pub(super) async fn let_go(self: &Arc<Self>, id: TaskId) -> Result<()> {
        let live = self.own(id).await?;
        if self.lives().iter().any(|other| other.root().id == live.root().id && !other.is_at_rest()) {
            return Err(Error::new(format!("task {id} is at work in another Muster"))
                .hint(format!("Let it finish, or use `muster task steer {id} MESSAGE` or `muster task stop {id}`.")));
        }
        self.release(live.root()).await
    }

    /// Stops a root task and its sub-agents, saves their work, and lets other processes have them.
    pub(super) async fn release(&self, root: &Live) -> Result<()> {
        // A script that resumes its task gets no other time for a summary.
        if !self.is_attended() && root.is_at_rest() {
            root.await_summary().await;
        }
        // A message may slip in after the stop.
        let (_adoption, family) = loop {
            root.stop().await;
            let adoption = self.adoption.lock().await;
            root.control().is_passing = true;
            let family = Vec::from_iter(self.lives().into_iter().filter(|live| live.root().id == root.id));
            if !family.iter().any(|live| live.is_in_turn()) {
                break (adoption, family);
            }
            root.control().is_passing = false;
        };
        let mut outcome = Ok(());
        for live in family.iter().rev() {
            let tidy = |task: &mut Task| {
                task.landing_checks.take_if(|run| !run.is_complete());
                (task.clashes, task.unasked, task.looped) = Default::default();
            };
            live.update(tidy).and(self.store.abandon_chores(live.id)).ok();
            // While it stays claimed, the next start takes back a write that could not be.
            let release = |()| if live.task().writing.is_some() { Ok(()) } else { self.store.release_task(live.id) };
            outcome = outcome.and(live.release_workspace().await.and_then(release));
            live.stop_summary();
            live.gone.cancel();
            locked(&self.tasks).remove(&live.id);
        }
        outcome
    }

    /// The kernel closes a dead process's files one by one, so its sockets can go before its locks.
    pub(super) async fn recover_after(self: &Arc<Self>, ended: ProcessId) -> Result<()> {
        for _ in 0..200 {
            self.recover_orphans().await?;
            if !self.store.claimed_tasks()?.into_iter().any(|id| self.last_owner(id) == Some(ended)) {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        Ok(())
    }

    pub(super) async fn recover_orphans(self: &Arc<Self>) -> Result<()> {
        // On a full disk, what only reads must still work.
        crate::provider::abandon_dead_calls(&self.store, &self.setup.paths).ok();
        let mut roots = Vec::new();
        for id in self.store.claimed_tasks()? {
            let is_orphan = self.owned(id).is_none();
            // Most belong to a Muster that is running. Any other fault shows when the task is next used.
            roots.extend(self.own(id).await.ok().filter(|live| is_orphan && live.parent.is_none()));
        }
        for root in roots {
            self.release(&root).await.ok();
        }
        Ok(())
    }
}

impl Live {
    /// Nothing is run again: what was in flight is marked as unknown, and the files are saved as they are.
    async fn recover(&self) -> Result<()> {
        let task = self.task();
        self.engine.store.abandon_chores(self.id)?;
        std::fs::remove_dir_all(self.engine.setup.paths.lodging(self.id)).ok();
        self.journal.seal(
            "outcome unknown",
            "Outcome unknown: Muster ended while this call ran. Check its effect before you repeat it.",
        )?;
        self.roll_back_cut_write().await?;
        let unknown = |error| Some(format!("Muster ended while git committed. See `git status`, since {error}"));
        if let Some(news) = self.finish_cut_commit().await.unwrap_or_else(unknown) {
            self.notify(Tone::Warning, news)?;
        }
        if task.is_checking() && !task.state.is_live() {
            self.notify(Tone::Warning, "Muster ended while the checks ran. /verify or an accept runs them again.")?;
        }
        self.update(|task| {
            if task.state.is_live() {
                task.state = State::Interrupted;
            }
            task.verification.iter_mut().for_each(Verification::abandon);
            (task.landing_checks, task.servers, task.unasked, task.looped) = Default::default();
        })?;
        if let Some(parent) = self.parent.as_ref().filter(|parent| parent.task().state == State::Interrupted)
            && task.state == State::Idle
            && task.has_pending_change()
            && !task.is_merged()
            && !task.options.reviews
        {
            parent.tell_agent(format!(
                "Task {0} has finished, and is not merged. Collect job {0} for its work.",
                self.id
            ))?;
        }
        match task.change {
            // Nobody can tell the agent's last edits from what the user has done since. A reject must spare the latter.
            Some(Change { base, head }) if task.options.in_place && task.state.is_live() => {
                self.absorb_outside_edits().await?;
                let now = self.change()?.head;
                if now != head {
                    let saved = self.engine.store.add_snapshot(self.id, "recovery", &Change { base, head: now })?;
                    let see = format!("muster task diff {} --snapshot {saved}", self.id);
                    self.notify(
                        Tone::Warning,
                        format!("Some edits may be the agent's or yours, and count as yours. All of them: {see}"),
                    )?;
                }
            }
            Some(_) if !task.options.in_place => {
                self.workspace().reclaim().await?;
                // The folder stays the task's, so that its agent can remove what is too much for a snapshot.
                if let Err(error) = self.refresh().await {
                    self.update(|task| task.state = State::Failed(error))?;
                }
                self.take_stock().await?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) async fn release_workspace(&self) -> Result<()> {
        self.guest.dismiss(&self.bench).await;
        let _moving = self.moving.lock().await;
        let workspace = self.workspace();
        workspace.end_commands().await;
        if let Some(Change { base, .. }) = self.task().change.filter(|_| !self.task().options.in_place) {
            self.move_to(Change { base, head: workspace.snapshot().await? }).await?;
            self.take_stock().await?;
        }
        self.update(|task| task.servers.clear())?;
        workspace.release().await
    }
}
