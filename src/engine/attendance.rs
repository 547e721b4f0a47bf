//! Screens that come and go, and what a process does in between.

use super::{Engine, locked};
use crate::config::Paths;
use crate::process;
use crate::protocol::{ConsoleInput, Desk, Event, ProcessId, Result};
use crate::store::Store;
use std::path::{Path, PathBuf};

impl Engine {
    pub(super) fn attach(&self, screen: ProcessId, variables: Vec<(String, String)>) {
        process::set_login(variables);
        self.console.feed(ConsoleInput::HangUp);
        self.bus.publish(Event::Attached { screen });
    }

    pub(super) fn announce(&self) {
        self.lives().iter().for_each(|live| live.republish());
        self.announce_approvals();
    }

    pub(super) fn take_desk(&self, folder: &Path) -> Result<Option<Desk>> {
        let (root, own) = (self.locate(folder)?.root, self.setup.process);
        let mine = self.store.desks()?.into_iter().find(|(process, _)| *process == own);
        let found = mine.or(left(&self.store, &self.setup.paths)?.into_iter().find(|(_, project)| *project == root));
        found.map_or(Ok(None), |(process, _)| self.store.move_desk(process, own))
    }

    pub(super) async fn rest(&self) {
        loop {
            while let Some(live) = self.lives().into_iter().find(|live| !live.is_at_rest()) {
                live.wait().await;
                drop(live.landing.lock().await);
            }
            if self.issue_runs.is_idle() {
                return;
            }
            // Between two steps of an issue, or two issues, no task is at work.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    pub(super) fn lives(&self) -> Vec<std::sync::Arc<super::Live>> {
        locked(&self.tasks).values().cloned().collect()
    }
}

/// The desks whose process has ended, latest first.
pub fn left(store: &Store, paths: &Paths) -> Result<Vec<(ProcessId, PathBuf)>> {
    let mut desks = store.desks()?;
    desks.retain(|(process, root)| paths.presence(*process).is_none() && root.is_dir());
    Ok(desks)
}
