//! A task that this process owns, and what it keeps in memory.

use super::checks::Slot;
use super::delegation::News;
use super::journal::Journal;
use super::repairs::Repairs;
use super::{Engine, Rules, locked};
use crate::agent::{Guest, Kind};
use crate::protocol::{
    Change, Detail, Entry, Error, Event, Result, Stat, Task, TaskHandle, TaskId, Tone, TreeId, Verification, text,
};
use crate::tools::Bench;
use crate::workspace::{Objects, OnConflict, Provisions, Role, Workspace};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub struct Live {
    pub engine: Arc<Engine>,
    pub id: TaskId,
    pub parent: Option<Arc<Live>>,
    pub bench: Arc<Bench>,
    pub guest: Arc<Guest>,
    pub journal: Journal,
    /// Held while base or head moves. Take a parent's before a child's.
    pub moving: tokio::sync::Mutex<()>,
    /// Held by a run of the checks, so that the next one finds its workspace free and warm.
    pub checking: tokio::sync::Mutex<()>,
    /// Held from an accept's first check to its last write.
    pub landing: tokio::sync::Mutex<()>,
    /// Held while the user is asked to raise a ceiling, so that a family asks once.
    pub raising: tokio::sync::Mutex<()>,
    /// Cancelled when this process lets go of the task.
    pub gone: CancellationToken,
    /// Wakes a turn that waits for sub-agents.
    pub news: Notify,
    /// Wakes an agent that can be steered in mid-step.
    pub messaged: Notify,
    /// Present while another program answers its requests.
    pub hosting: Mutex<Option<Arc<crate::protocol::Hosting>>>,
    record: Mutex<Task>,
    control: Mutex<Control>,
    activity: watch::Sender<Activity>,
    /// A root task's lock stands for its whole family.
    _lock: Option<std::fs::File>,
}

/// What is going on, as opposed to what is stored.
#[derive(Default)]
pub struct Control {
    pub turn: Option<CancellationToken>,
    /// Something arrived that the running turn has not taken in.
    pub is_owed_turn: bool,
    /// By slot.
    pub checks: [Option<CancellationToken>; 2],
    /// Counts runs of the checks, so that a cancelled one cannot overwrite its successor.
    pub check_runs: [u64; 2],
    /// The latest runs on trees that were about to land.
    pub proven: Vec<Verification>,
    pub delivery: Option<CancellationToken>,
    pub install_offer: Option<CancellationToken>,
    /// The agent has had its work committed since the user's last message.
    pub has_delivered: bool,
    /// The next message to reach the agent begins a turn, and does not steer one.
    pub is_turn_new: bool,
    /// The turn that begins is a visit to the agent's own client.
    pub opens_client: bool,
    /// The user's editor or shell is in its workspace.
    pub is_visited: bool,
    /// It is being recovered or released, and takes no command.
    pub is_passing: bool,
    /// The turn is this command of the user's.
    pub command: Option<String>,
    pub repairs: Repairs,
    pub thrift: super::budget::Thrift,
    pub compaction: super::context::Compaction,
    pub recall: super::recall::Recall,
    /// How often the checks ran again because the checkout had moved.
    pub rechecks: u32,
    pub delegated: usize,
    /// A schedule's own rules, while it runs.
    pub allowed: Vec<crate::tools::Rule>,
    /// Sub-agents that this agent has yet to hear about.
    pub children: BTreeMap<TaskId, News>,
    /// Base is being taken right now, so the waiting messages need no sync.
    pub is_fresh: bool,
    /// The sync that the user said no to. They are not asked the same again.
    pub declined_sync: Option<String>,
    rules: Option<Arc<Rules>>,
}

#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub turns: usize,
    pub checks: usize,
    /// Runs of the checks that have yet to give a verdict.
    pub verdicts: usize,
}

/// Counts as activity until it is dropped. One stage takes its successor's before it drops its own.
pub struct Busy(watch::Sender<Activity>, fn(&mut Activity) -> &mut usize);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|activity| *self.1(activity) -= 1);
    }
}

impl Live {
    pub fn new(engine: &Arc<Engine>, task: Task, parent: Option<Arc<Live>>, lock: Option<std::fs::File>) -> Arc<Self> {
        let (id, (handle, requests)) = (task.id, TaskHandle::channel());
        let role = if task.options.in_place { Role::InPlace(id) } else { Role::Agent(id) };
        let head = task.change.as_ref().map(|change| change.head.clone());
        let bench = Bench::new(handle, Workspace::new(engine.project(&task.root), task.subdir.clone(), role, head));
        let (moving, checking, landing, gone, news, control, activity) = Default::default();
        let (engine, journal, record) = (engine.clone(), Journal::new(engine.clone(), id), Mutex::new(task));
        let live = Arc::new(Self {
            engine,
            id,
            parent,
            bench,
            guest: Arc::default(),
            journal,
            moving,
            checking,
            landing,
            raising: Default::default(),
            gone,
            news,
            messaged: Notify::new(),
            hosting: Mutex::default(),
            record,
            control,
            activity,
            _lock: lock,
        });
        tokio::spawn(super::requests::serve(Arc::downgrade(&live), requests));
        if live.engine.is_attended() {
            tokio::spawn(super::upkeep::follow_servers(Arc::downgrade(&live), live.workspace().servers.subscribe()));
        }
        locked(&live.engine.tasks).insert(id, live.clone());
        live
    }

    pub fn task(&self) -> Task {
        locked(&self.record).clone()
    }

    /// Stores and publishes the record, if `change` altered it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Task) -> T) -> Result<T> {
        let mut record = locked(&self.record);
        let (before, value) = (record.clone(), change(&mut record));
        if *record != before {
            let saved = self.engine.store.save_task(&record);
            self.engine.bus.publish(Event::Task { task: Box::new(record.clone()) });
            saved?;
        }
        Ok(value)
    }

    pub fn republish(&self) {
        let record = locked(&self.record);
        self.engine.bus.publish(Event::Task { task: Box::new(record.clone()) });
        self.journal.announce();
    }

    pub fn control(&self) -> MutexGuard<'_, Control> {
        locked(&self.control)
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.bench.workspace
    }

    /// This task, its parent, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = &Live> {
        std::iter::successors(Some(self), |live| live.parent.as_deref())
    }

    pub fn root(&self) -> &Live {
        self.lineage().last().unwrap_or(self)
    }

    pub fn children(&self) -> Vec<Arc<Live>> {
        let is_child = |live: &&Arc<Live>| live.parent.as_ref().is_some_and(|parent| parent.id == self.id);
        locked(&self.engine.tasks).values().filter(is_child).cloned().collect()
    }

    /// A whole family works under one reading of the settings.
    pub fn rules(&self) -> Result<Arc<Rules>> {
        let mut control = self.root().control();
        match &control.rules {
            Some(rules) => Ok(rules.clone()),
            None => Ok(control.rules.insert(Arc::new(self.engine.rules(&self.workspace().project.root)?)).clone()),
        }
    }

    /// The user's own command lines are read by no model, so they get what the checks get.
    pub fn provisions(&self) -> Result<Provisions> {
        let (task, rules) = (self.task(), self.rules()?);
        let is_users = task.is_shell() && self.parent.is_none();
        let mut provisions = if is_users { rules.provisions_for_checks() } else { rules.provisions_for_models() };
        if let Some(Ok(Kind::External(profile))) =
            task.options.external().map(|name| Kind::named(name, &rules.config.settings))
        {
            provisions.copy.extend_from_slice(profile.local_files());
        }
        Ok(provisions)
    }

    /// The user may have changed the settings. In place, so may the agent, so there they stay.
    pub fn forget_rules(&self) {
        let root = self.root();
        if !root.task().options.in_place || !root.workspace().has_started() {
            root.control().rules = None;
        }
    }

    pub fn busy(&self, with: fn(&mut Activity) -> &mut usize) -> Busy {
        self.activity.send_modify(|activity| *with(activity) += 1);
        Busy(self.activity.clone(), with)
    }

    pub async fn until(&self, test: fn(&Activity) -> bool) {
        self.activity.subscribe().wait_for(test).await.ok();
    }

    pub async fn wait(&self) -> Task {
        self.until(|activity| activity.turns + activity.checks == 0).await;
        self.task()
    }

    pub fn is_at_rest(&self) -> bool {
        let Activity { turns, checks, .. } = *self.activity.borrow();
        turns + checks == 0 && self.landing.try_lock().is_ok()
    }

    /// Nothing uses it: no turn, no check, no server, and not the user's editor or shell.
    pub fn can_spare_workspace(&self) -> bool {
        let is_visited = self.control().is_visited;
        !is_visited && !self.root().is_in_turn() && self.is_at_rest() && self.task().servers.is_empty()
    }

    pub fn is_in_turn(&self) -> bool {
        self.control().turn.is_some()
    }

    pub fn notify(&self, tone: Tone, text: impl Into<String>) -> Result<()> {
        self.journal.add(Entry::notice(tone, text), None).map(drop)
    }

    /// The agent hears it at its next step.
    pub fn tell_agent(&self, note: String) -> Result<()> {
        self.update(|task| task.notes.push(note))
    }

    pub fn change(&self) -> Result<Change> {
        self.task().change.ok_or_else(|| Error::new(format!("task {} has not changed anything", self.id)))
    }

    /// Takes a snapshot of the workspace as the new head.
    pub async fn refresh(&self) -> Result<Change> {
        let _moving = self.moving.lock().await;
        self.refresh_while_moving().await
    }

    pub async fn refresh_while_moving(&self) -> Result<Change> {
        self.move_head(self.workspace().snapshot()).await
    }

    /// For the live diff.
    pub async fn glance(&self) -> Result<Change> {
        let _moving = self.moving.lock().await;
        self.move_head(self.workspace().glance()).await
    }

    async fn move_head(&self, head: impl Future<Output = Result<TreeId>>) -> Result<Change> {
        let base = self.first_snapshot().await?.base;
        let change = self.move_to(Change { base, head: head.await? }).await?;
        let omissions = self.workspace().take_omissions().await?;
        if !omissions.is_empty() {
            self.notify(Tone::Warning, format!("Left out of snapshots and diffs: {}.", text::some_of(&omissions)))?;
        }
        Ok(change)
    }

    /// The task's change, once it has one.
    pub async fn first_snapshot(&self) -> Result<Change> {
        if self.task().change.is_none() {
            let tree = self.workspace().start().await?;
            let first = Change { base: tree.clone(), head: tree };
            self.engine.store.start_turns_at(self.id, &first)?;
            self.update(|task| _ = task.change.get_or_insert(first))?;
        }
        self.change()
    }

    pub async fn move_to(&self, change: Change) -> Result<Change> {
        if self.task().change.as_ref() == Some(&change) {
            return Ok(change);
        }
        self.move_and(change, |_| {}, |task| self.engine.store.save_task(task)).await
    }

    /// `alter` changes more of the record in the same step, and `save` stores it.
    pub async fn move_and(
        &self,
        change: Change,
        alter: impl FnOnce(&mut Task),
        save: impl FnOnce(&Task) -> Result<()>,
    ) -> Result<Change> {
        let stat = self.stat(&change).await?;
        let before = {
            let mut record = locked(&self.record);
            // What the store does not take must not hold in memory either.
            let mut moved = Task { change: Some(change.clone()), stat, ..record.clone() };
            alter(&mut moved);
            save(&moved)?;
            self.engine.bus.publish(Event::Task { task: Box::new(moved.clone()) });
            std::mem::replace(&mut *record, moved).change
        };
        if before.is_some_and(|old| old.head != change.head) {
            self.cancel_checks(Slot::Head);
            self.update(|task| drop(task.landing_checks.take_if(|run| run.verdict().is_some())))?;
        }
        self.look_for_clashes().await.map(|()| change)
    }

    /// `tree`, with as much of `step` as merges.
    pub async fn carry(&self, tree: &TreeId, step: &Change) -> Result<TreeId> {
        let (tree, step) = (tree.clone(), step.clone());
        self.with_objects(move |objects| Ok(objects.merge(&step.base, &tree, &step.head, OnConflict::KeepOurs)?.tree))
            .await
    }

    /// What moved head from outside is no part of the last turn.
    pub async fn carry_turn_base(&self, step: &Change) -> Result<()> {
        let Some(base) = self.task().turn_base else { return Ok(()) };
        let base = self.carry(&base, step).await?;
        self.update(|task| task.turn_base = Some(base))
    }

    pub async fn stat(&self, change: &Change) -> Result<Stat> {
        if change.base == change.head {
            return Ok(Stat::default());
        }
        let change = change.clone();
        self.with_objects(move |objects| Ok(Stat::of(&objects.diff(&change, Detail::Counts)?))).await
    }

    /// The files that a change touches, as a phrase.
    pub async fn files_of(&self, change: &Change) -> Result<String> {
        let change = change.clone();
        let paths = self.with_objects(move |objects| objects.changed_paths(&change.base, &change.head)).await?;
        Ok(text::some_of(&paths.names()))
    }

    pub async fn with_objects<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.workspace().project.with_objects(work).await
    }
}
