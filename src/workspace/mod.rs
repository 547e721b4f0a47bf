//! Where agents and checks work: snapshots of the checkout, a pool of folders, diffs and merges.
//!
//! A tree holds files exactly as they are on disk. No git filter or line-ending conversion runs, so
//! what is accepted or undone is right to the byte.

mod commands;
mod dependencies;
mod diff;
mod fetch;
mod folder;
mod ignores;
mod merge;
mod mirror;
mod objects;
mod places;
mod pool;
mod project;
mod repository;
mod scan;
mod site;
mod watch;
mod write;

pub use commands::{Network, Ran};
pub use fetch::node_manager;
pub use merge::{Merged, OnConflict};
pub use objects::Objects;
pub use places::{Place, Zone};
pub use project::{Location, Project};

use crate::protocol::{Openings, Result, TaskId, TreeId};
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
    /// Woken when files may have changed.
    pub touched: Arc<Notify>,
}

impl Workspace {
    /// Without a `tree`, it starts from a snapshot of the checkout.
    pub fn new(project: Arc<Project>, subdir: PathBuf, role: Role, tree: Option<TreeId>) -> Arc<Self> {
        let site = Arc::new(Mutex::new(Site::new(project.clone(), role, subdir.clone())));
        let (start, shells, touched) = (OnceCell::new_with(tree), Default::default(), Arc::default());
        Arc::new(Self { project, subdir, role, start, site, shells, touched })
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

    /// What the latest snapshot had to leave out, and why. Each is reported once.
    pub async fn take_omissions(&self) -> Result<Vec<String>> {
        self.on_site(|site| Ok(site.take_omissions())).await
    }

    /// Brings the step from `ancestor` to `theirs` into the files as they are now.
    pub async fn merge(&self, ancestor: TreeId, theirs: TreeId, on_conflict: OnConflict) -> Result<Merged> {
        self.on_site(move |site| site.merge(&ancestor, &theirs, on_conflict)).await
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
    pub async fn set_openings(&self, openings: Openings) {
        self.shells.lock().await.set_openings(openings).await;
    }

    /// Ends every process and returns the folder to the pool, so its last snapshot must be stored by now.
    pub async fn release(&self) -> Result<()> {
        let mut shells = self.shells.lock().await;
        shells.close().await;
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
