//! File events for the folders of a snapshot. They keep the live diff current, and no verdict or landing relies on them.

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use tokio::sync::Notify;

/// Past this many, a scan is as quick.
const MOST_PATHS: usize = 64;

pub struct Watcher {
    /// Absent where the system has no watches left. Snapshots after each tool call still happen.
    events: Option<RecommendedWatcher>,
    covered: HashSet<PathBuf>,
    news: Arc<News>,
}

struct News {
    /// Absent where anything may have changed.
    paths: Mutex<Option<HashSet<PathBuf>>>,
    touched: Arc<Notify>,
}

impl News {
    fn note(&self, new: Option<Vec<PathBuf>>) {
        let mut paths = self.paths.lock().expect("a panic ends the process");
        *paths = paths.take().zip(new).map(|(mut all, new)| (all.extend(new), all).1);
        paths.take_if(|all| all.len() > MOST_PATHS);
        self.touched.notify_one();
    }
}

impl Watcher {
    pub fn new(touched: Arc<Notify>) -> Self {
        let news = Arc::new(News { paths: Mutex::default(), touched });
        let (heard, writes_only) = (news.clone(), Config::default().with_event_kinds(EventKindMask::CORE));
        let note = move |event: notify::Result<Event>| {
            heard.note(event.ok().filter(|event| !event.need_rescan()).map(|event| event.paths))
        };
        Self { events: RecommendedWatcher::new(note, writes_only).ok(), covered: HashSet::new(), news }
    }

    /// Folder by folder, which keeps `target` and `node_modules` out.
    pub fn cover(&mut self, root: &Path, folders: &[PathBuf]) {
        let Some(events) = &mut self.events else { return };
        for folder in folders.iter().filter(|folder| !self.covered.contains(*folder)) {
            events.watch(&root.join(folder), RecursiveMode::NonRecursive).ok();
            // Something may have been written between the listing and the watch.
            self.news.note(None);
        }
        self.covered = folders.iter().cloned().collect();
    }

    /// What has been written since the last call, relative to `root`. Absent where that is not known.
    pub fn take(&self, root: &Path) -> Option<Vec<PathBuf>> {
        let paths = self.news.paths.lock().expect("a panic ends the process").replace(HashSet::new())?;
        paths.iter().map(|path| Some(path.strip_prefix(root).ok()?.into())).collect()
    }
}
