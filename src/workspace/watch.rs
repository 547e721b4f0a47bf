//! File events for the folders of a snapshot. They only hint that another snapshot is due.

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::Notify;

pub struct Watcher {
    /// Absent where the system has no watches left. Snapshots after each tool call still happen.
    events: Option<RecommendedWatcher>,
    covered: HashSet<PathBuf>,
    touched: Arc<Notify>,
}

impl Watcher {
    pub fn new(touched: Arc<Notify>) -> Self {
        let (wake, writes_only) = (touched.clone(), Config::default().with_event_kinds(EventKindMask::CORE));
        let events = RecommendedWatcher::new(move |_| wake.notify_one(), writes_only).ok();
        Self { events, covered: HashSet::new(), touched }
    }

    /// Folder by folder, which keeps `target` and `node_modules` out.
    pub fn cover(&mut self, root: &Path, folders: &[PathBuf]) {
        let Some(events) = &mut self.events else { return };
        for folder in folders.iter().filter(|folder| !self.covered.contains(*folder)) {
            events.watch(&root.join(folder), RecursiveMode::NonRecursive).ok();
            // Something may have been written between the listing and the watch.
            self.touched.notify_one();
        }
        self.covered = folders.iter().cloned().collect();
    }
}
