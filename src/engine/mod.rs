//! Owns the tasks: starts, steers, stops, checks, lands and recovers them.

mod agents;
mod approvals;
mod attendance;
mod budget;
mod bus;
mod card;
mod checkout;
mod checks;
mod commands;
mod console;
mod context;
mod delegation;
mod delivery;
mod disk;
mod further;
mod github;
mod hosting;
mod idle;
mod installs;
mod interludes;
mod issues;
mod journal;
mod knowledge;
mod landing;
mod live;
mod memories;
mod models;
mod ownership;
mod personas;
mod recall;
mod repairs;
mod reports;
mod requests;
mod reversal;
mod review;
mod rewind;
mod rivals;
mod schedules;
mod sleep;
mod starting;
mod sync;
mod timing;
mod titles;
mod turn;
mod upkeep;
mod words;

use crate::config::{Config, Paths, Trust};
use crate::protocol::{Client, Envelope, Level, ProcessId, Result, Task, TaskId};
use crate::store::Store;
use crate::tools::{Policy, Rule};
use crate::workspace::{ENV_FILES, Project, Provisions, blocking};
use live::Live;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::sync::mpsc;

/// What holds for every task of this process, and is not stored with any.
#[derive(Clone)]
pub struct Setup {
    pub paths: Paths,
    pub process: ProcessId,
    pub attendance: Attendance,
    pub watch: Watch,
    pub trust: Trust,
    pub allow: Vec<Rule>,
    pub no_sandbox: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Attendance {
    /// Someone answers approvals and reviews changes.
    Attended,
    Unattended,
}

/// How a diff is kept current during a turn. At its end the diff is exact either way.
#[derive(Clone, Copy, PartialEq)]
pub enum Watch {
    /// By events, but only once a workstation shows the project.
    IfObserved,
    Events,
    Poll(Duration),
}

/// Returns at once. Commands wait while the store opens and crashed tasks are recovered.
pub fn start(setup: Setup) -> Client {
    let (client, envelopes) = Client::channel();
    tokio::spawn(serve(setup, envelopes));
    client
}

/// The projects in which a workstation ended without the user having quit, latest first.
pub fn left_desks(paths: &Paths) -> Result<Vec<PathBuf>> {
    let store = paths.database().exists().then(|| Store::open(&paths.database())).transpose()?;
    let desks = store.map(|store| attendance::left(&store, paths)).transpose()?;
    Ok(desks.into_iter().flatten().map(|(_, root)| root).collect())
}

async fn serve(setup: Setup, mut envelopes: mpsc::UnboundedReceiver<Envelope>) {
    let engine = Engine::open(setup).await;
    while let Some(envelope) = envelopes.recv().await {
        match (envelope, engine.clone()) {
            (Envelope::Subscribe { after, events }, Ok(engine)) => engine.bus.subscribe(after, events),
            (Envelope::Subscribe { .. }, Err(_)) => {}
            (Envelope::Command(_, reply), Err(error)) => drop(reply.send(Err(error))),
            (Envelope::Command(command, reply), Ok(engine)) => {
                spawn_in_order(async move { drop(reply.send(engine.execute(*command).await)) });
            }
        }
    }
}

struct Engine {
    setup: Setup,
    store: Store,
    bus: bus::Bus,
    approvals: approvals::Queue,
    console: console::Console,
    projects: Mutex<HashMap<PathBuf, Arc<Project>>>,
    /// The tasks that this process owns.
    tasks: Mutex<BTreeMap<TaskId, Arc<Live>>>,
    /// Held while a task is being taken over.
    adoption: tokio::sync::Mutex<()>,
    /// Sub-agents' checks only inform, so they take turns and leave the machine to those that decide.
    sub_agent_checks: tokio::sync::Mutex<()>,
    has_sought_prices: std::sync::atomic::AtomicBool,
    pulls_stopped: tokio::sync::Notify,
    /// Held while transcripts are being indexed.
    indexing: Arc<tokio::sync::Mutex<()>>,
    embedding: Mutex<Option<tokio_util::task::AbortOnDropHandle<()>>>,
    /// Ends the sleep, if there is one.
    waking: Mutex<Option<tokio_util::sync::CancellationToken>>,
    /// Ends the idle work.
    idling: Mutex<tokio_util::sync::CancellationToken>,
    /// Read while there is idle work.
    idle_turn: tokio::sync::RwLock<()>,
    /// A schedule or an issue has changed.
    rescheduled: tokio::sync::Notify,
    /// The projects that another process's workstation shows.
    observed: tokio::sync::watch::Sender<HashSet<PathBuf>>,
    issue_runs: issues::Runs,
    servers: Arc<crate::tools::further::Servers>,
}

/// A project's settings, with this process's flags on top.
struct Rules {
    config: Config,
    policy: Policy,
}

impl Rules {
    fn provisions_for_models(&self) -> Provisions {
        let settings = &self.config.settings;
        let (setup, copy) = (settings.workspace.setup.clone(), settings.workspace.copy.clone().unwrap_or_default());
        Provisions { openings: settings.sandbox.clone(), copy, setup }
    }

    /// No model reads their files, so they get `.env` unless the user has said that nothing is copied.
    fn provisions_for_checks(&self) -> Provisions {
        let mut provisions = self.provisions_for_models();
        if self.config.settings.workspace.copy.as_ref().is_none_or(|copy| !copy.is_empty()) {
            provisions.copy.splice(0..0, ENV_FILES.map(String::from));
        }
        provisions
    }
}

impl Engine {
    async fn open(setup: Setup) -> Result<Arc<Self>> {
        let paths = setup.paths.clone();
        let store = blocking(move || {
            [paths.locks(), paths.projects()].iter().try_for_each(|folder| Paths::create(folder))?;
            Store::open(&paths.database())
        });
        let (bus, approvals, console, projects, tasks, adoption, sub_agent_checks) = Default::default();
        let engine = Arc::new(Self {
            setup,
            store: store.await?,
            bus,
            approvals,
            console,
            projects,
            tasks,
            adoption,
            sub_agent_checks,
            has_sought_prices: false.into(),
            pulls_stopped: Default::default(),
            indexing: Default::default(),
            embedding: Default::default(),
            waking: Default::default(),
            idling: Default::default(),
            idle_turn: Default::default(),
            rescheduled: Default::default(),
            observed: Default::default(),
            issue_runs: Default::default(),
            servers: Default::default(),
        });
        engine.recover_orphans().await?;
        Ok(engine)
    }

    fn project(&self, root: &Path) -> Arc<Project> {
        let new = || Arc::new(Project::new(root.into(), self.setup.paths.clone()));
        let mut projects = locked(&self.projects);
        // `git init` may have been run since.
        projects.retain(|known, project| known != root || project.is_repository() || !root.join(".git/HEAD").exists());
        projects.entry(root.into()).or_insert_with(new).clone()
    }

    fn rules(&self, root: &Path) -> Result<Rules> {
        let mut config = Config::load(&self.setup.paths, root, &self.setup.trust)?;
        config.warnings.extend(crate::agent::Profile::faults(&config.settings));
        let settings = &mut config.settings;
        if self.setup.no_sandbox {
            settings.sandbox.level = Level::None;
            settings.permissions.allow.extend(["bash", "network", "trust"].map(String::from));
        }
        let policy = Policy::new(&settings.permissions.allow, &settings.permissions.deny)?;
        Ok(Rules { policy: policy.allowing(self.setup.allow.clone()), config })
    }

    fn settings(&self, folder: &Path) -> Result<crate::config::Settings> {
        Ok(self.rules(&self.locate(folder)?.root)?.config.settings)
    }

    fn owned(&self, id: TaskId) -> Option<Arc<Live>> {
        locked(&self.tasks).get(&id).cloned()
    }

    /// The freshest record of a task, without taking it over.
    fn task(&self, id: TaskId) -> Result<Task> {
        self.owned(id).map_or_else(|| self.store.task(id), |live| Ok(live.task()))
    }

    fn is_attended(&self) -> bool {
        self.setup.attendance == Attendance::Attended
    }
}

/// Runs `work` up to its first wait before it returns, so that two requests cannot swap places.
fn spawn_in_order(work: impl Future<Output = ()> + Send + 'static) {
    let mut work = Box::pin(work);
    if futures_util::FutureExt::now_or_never(&mut work).is_none() {
        tokio::spawn(work);
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
