//! Keeps the workspaces of all projects within a limit on disk. What a task made is saved before its folder goes.

use super::{outputs, write};
use crate::config::Paths;
use crate::protocol::{Result, TaskId};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct DiskUse {
    pub before: u64,
    pub after: u64,
}

/// Measuring is allowed one part in this many of the time.
const PATIENCE: u32 = 50;
const DAY: Duration = Duration::from_secs(24 * 3600);

pub fn is_due(paths: &Paths) -> bool {
    paths
        .projects()
        .join("tidied")
        .metadata()
        .and_then(|stamp| stamp.modified())
        .map_or(true, |until| until <= SystemTime::now())
}

/// Removes free folders of the pools, least recently used first, then the outputs of tasks that are `done`.
pub fn tidy(paths: &Paths, limit: u64, is_done: impl Fn(TaskId) -> bool) -> Result<DiskUse> {
    let started = Instant::now();
    let below = |kinds: &[&str]| {
        let folders = entries(&paths.projects())
            .flat_map(|state| kinds.iter().map(move |kind| state.join(kind)).collect::<Vec<_>>());
        let mut found: Vec<_> = folders.flat_map(|folder| entries(&folder)).collect();
        found.sort_by_cached_key(|path| {
            path.join("holder").metadata().or(path.metadata()).and_then(|it| it.modified()).ok()
        });
        found
    };
    let slots: Vec<_> = below(&["agents", "checks"]).into_iter().map(|slot| (size(&slot), slot)).collect();
    let before = slots.iter().map(|(bytes, _)| *bytes).chain(below(&["outputs"]).iter().map(|shelf| size(shelf))).sum();
    let rest = started.elapsed() * PATIENCE;
    File::create(paths.projects().join("tidied"))?
        .set_modified(SystemTime::now() + rest.min(Duration::from_secs(3600)))?;

    let (mut after, mut outcome): (u64, _) = (before, Ok(()));
    for (_, slot) in slots {
        let Ok(lock) = File::create(slot.join("lock")) else { continue };
        if after <= limit || lock.try_lock().is_err() || slot.join("unsaved").exists() {
            continue;
        }
        let mut clear = || {
            slot.ancestors().nth(2).map(|state| outputs::set_aside(&slot, state)).transpose()?;
            // The lock file stays, since another process may have it open.
            entries(&slot).filter(|part| !part.ends_with("lock")).try_for_each(|part| {
                let bytes = size(&part);
                write::remove(&part).map(|()| after = after.saturating_sub(bytes))
            })
        };
        outcome = outcome.and(clear());
    }
    // What a crash has left of git's scratch folders.
    let is_old = |path: &PathBuf| {
        path.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > DAY))
    };
    let is_scratch = |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"git-"));
    below(&[""]).into_iter().filter(is_scratch).filter(is_old).try_for_each(|scratch| write::remove(&scratch))?;
    for shelf in below(&["outputs"]) {
        if after > limit
            && shelf.file_name().and_then(|name| name.to_str()?.parse().ok()).is_some_and(|id| is_done(TaskId(id)))
        {
            after = after.saturating_sub(size(&shelf));
            write::remove(&shelf)?;
        }
    }
    outcome.map(|()| DiskUse { before, after })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn size(path: &Path) -> u64 {
    files(path).map(|file| file.blocks() * 512 / file.nlink().max(1)).sum()
}

pub(super) fn files(path: &Path) -> impl Iterator<Item = std::fs::Metadata> {
    let walk = ignore::WalkBuilder::new(path).standard_filters(false).build();
    walk.flatten().filter_map(|entry| entry.metadata().ok()).filter(|file| !file.is_dir())
}
