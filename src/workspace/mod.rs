//! Where agents and checks work: snapshots of the checkout, a pool of folders, diffs and merges.
//!
//! A tree holds files exactly as they are on disk. No git filter or line-ending conversion runs, so
//! what is accepted or undone is right to the byte.

mod commands;
mod commits;
mod dependencies;
mod diff;
mod folder;
mod furnish;
mod git;
mod ignores;
mod lacks;
mod merge;
mod mirror;
mod needs;
mod objects;
mod outputs;
mod packages;
mod partial;
mod places;
mod pool;
mod project;
mod repository;
mod scan;
mod setup;
mod site;
pub mod tidy;
mod watch;
mod withheld;
mod write;

pub use commands::{Network, Ran};
pub use diff::LARGEST_SHOWN;
pub use folder::PathSet;
pub use furnish::{ENV_FILES, Provisions};
pub use git::{Git, needs_terminal};
pub use merge::{Merged, OnConflict};
pub use objects::{Objects, record};
pub use packages::{Install, node_manager};
pub use places::{Place, Zone};
pub use project::{Location, Project};
pub use setup::TOOL_SETTINGS;

use crate::protocol::{AgentCommit, Change, Result, Server, TaskId, TreeId};
use site::Site;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::sync::{Notify, OnceCell};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Agent(TaskId),
    /// The files are the checkout's own.
    InPlace(TaskId),
    /// From a pool that no agent works in.
    Checks,
}

/// One task's files. A folder is taken from the pool only when something first needs one.
pub struct Workspace {
    pub project: Arc<Project>,
    /// Where the task works, relative to the project's root.
    pub subdir: PathBuf,
    pub role: Role,
    start: OnceCell<TreeId>,
    site: Arc<Mutex<Site>>,
    shells: tokio::sync::Mutex<commands::Shells>,
    setting_up: tokio::sync::Mutex<()>,
    /// Woken when files may have changed.
    pub touched: Arc<Notify>,
    /// Those of its commands without the network, and with it. Nothing is forwarded unless this has a receiver.
    pub servers: tokio::sync::watch::Sender<[Vec<Server>; 2]>,
}

impl Workspace {
    /// Without a `tree`, it starts from a snapshot of the checkout.
    pub fn new(project: Arc<Project>, subdir: PathBuf, role: Role, tree: Option<TreeId>) -> Arc<Self> {
        let site = Arc::new(Mutex::new(Site::new(project.clone(), role, subdir.clone())));
        let (start, shells, touched) = (OnceCell::new_with(tree), Default::default(), Arc::default());
        Arc::new(Self {
            project,
            subdir,
            role,
            start,
            site,
            shells,
            touched,
            setting_up: Default::default(),
            servers: Default::default(),
        })
    }

    /// The tree that it started from. Everything else waits for this.
    pub async fn start(&self) -> Result<TreeId> {
        let project = self.project.clone();
        self.start.get_or_try_init(|| blocking(move || project.snapshot())).await.cloned()
    }

    pub fn has_started(&self) -> bool {
        self.start.initialized()
    }

    pub async fn snapshot(&self) -> Result<TreeId> {
        self.on_site(Site::snapshot).await
    }

    /// For the live diff alone.
    pub async fn glance(&self) -> Result<TreeId> {
        self.on_site(Site::glance).await
    }

    /// The files of the tree that it started from. Ignored ones are not among them.
    pub async fn tracked_names(&self) -> Result<Vec<String>> {
        let tree = self.start().await?;
        self.project.with_objects(move |objects| Ok(objects.paths(&tree)?.names())).await
    }

    /// What the latest snapshot had to leave out, and why. Each is reported once.
    pub async fn take_omissions(&self) -> Result<Vec<String>> {
        self.on_site(|site| Ok(site.take_omissions())).await
    }

    /// Brings `step` into the files as they are now. In place, `record` learns what is about to be written.
    pub async fn merge(
        &self,
        step: Change,
        on_conflict: OnConflict,
        record: impl FnOnce(&Change) -> Result<bool> + Send + 'static,
    ) -> Result<Merged> {
        self.shells.lock().await.is_set_up = false;
        let merged = self.on_site(move |site| site.merge(&step, on_conflict, record)).await;
        if merged.is_err() {
            // The next tool then opens the folder anew, which puts it right or fails.
            self.end_commands().await;
        }
        merged
    }

    /// Takes back a merge that could not be stored.
    pub async fn go_back(&self, tree: TreeId) -> Result<()> {
        self.end_commands().await;
        self.on_site(|site| {
            site.go_back(tree);
            Ok(())
        })
        .await
    }

    /// Returns whether its folder had been deleted. It then goes on in a new one, from the latest snapshot.
    pub async fn replace_lost_folder(&self) -> Result<bool> {
        let mut shells = self.shells.lock().await;
        let is_lost = self.has_started() && self.on_site(Site::take_is_lost).await?;
        if is_lost {
            shells.close().await;
            shells.is_set_up = false;
        }
        Ok(is_lost)
    }

    /// Puts back the files of the starting tree that have changed. New files stay.
    pub async fn restore(&self) -> Result<()> {
        let start = self.start().await?;
        self.on_site(move |site| site.restore(&start)).await
    }

    /// Makes a new file part of the change, even where git would ignore it.
    pub async fn adopt(&self, path: PathBuf) -> Result<()> {
        self.on_site(move |site| {
            site.adopt(&path);
            Ok(())
        })
        .await
    }

    /// Whether file events wake [`Self::touched`] once commands run.
    pub async fn set_watching(&self, is_wanted: bool) -> Result<()> {
        let touched = is_wanted.then(|| self.touched.clone());
        self.on_site(|site| {
            site.set_watching(touched);
            Ok(())
        })
        .await
    }

    /// Takes back the folder that this task held when its process died, so that its files count again.
    pub async fn reclaim(&self) -> Result<()> {
        self.on_site(Site::reclaim).await
    }

    /// Takes effect at the next command.
    pub async fn provide(&self, provisions: Provisions) {
        self.shells.lock().await.provide(provisions).await;
    }

    /// The ignored files and folders that it made, as of the latest snapshot. Absent unless it has a folder.
    pub async fn outputs(&self) -> Result<Option<Vec<PathBuf>>> {
        self.on_site(|site| site.outputs()).await
    }

    /// Copies outputs into `to`. Returns how many files, and those that were in the way.
    pub async fn copy_out(&self, paths: Vec<String>, to: PathBuf) -> Result<(usize, Vec<String>)> {
        self.on_site(move |site| site.copy_out(&paths, &to)).await
    }

    pub async fn xml_files(&self, since: std::time::SystemTime) -> Result<Vec<String>> {
        self.on_site(move |site| site.xml_files(since)).await
    }

    /// Masks the secrets of the `.env` files that it was given.
    pub async fn without_secrets(&self, text: String) -> Result<String> {
        self.on_site(move |site| Ok(site.without_secrets(&text))).await
    }

    /// The agent's commits of one series, and its number. Absent unless commands have run here.
    pub async fn commits(&self) -> Result<Option<(u64, Vec<AgentCommit>)>> {
        self.on_site(|site| Ok(site.commits())).await
    }

    /// The files' folder on the host, with nothing of the agent's left in git's settings for the user's tools to run.
    pub async fn open_to_user(&self) -> Result<PathBuf> {
        // One that ran on could put them back.
        self.end_commands().await;
        let plan = self.plan().await?;
        self.equip(plan.clone()).await?;
        self.on_site(|site| site.disarm_git()).await.map(|()| plan.layout.files.clone())
    }

    /// Ends every process and returns the folder to the pool, so its last snapshot must be stored by now.
    pub async fn release(&self) -> Result<()> {
        let mut shells = self.shells.lock().await;
        shells.close().await;
        shells.is_set_up = false;
        if !self.has_started() {
            return Ok(());
        }
        self.on_site(Site::release).await
    }

    /// Work on files runs to its end under the lock, even if the caller is cancelled.
    async fn on_site<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Site) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (start, site) = (self.start().await?, self.site.clone());
        blocking(move || work(site.lock().expect("a panic ends the process").starting_at(start))).await
    }
}

/// Runs disk or git work off the threads that stream.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
