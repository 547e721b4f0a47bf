//! Ignored files that a task made. No snapshot holds them, so they are moved aside before its folder serves another.

use super::folder::{Folder, open_dir};
use super::furnish::parent;
use super::ignores::{generated, is_git_directory};
use super::write;
use crate::protocol::{Context, Result};
use cap_std::fs::Dir;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const CACHES: [&str; 10] = [
    ".cache",
    ".turbo",
    ".eslintcache",
    ".DS_Store",
    ".coverage",
    ".pyc",
    ".tsbuildinfo",
    ".egg-info",
    ".hypothesis",
    "Cargo.lock",
];

/// From the folder's latest scan, without caches and without what it was `given`.
pub fn list(folder: &Folder, given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let root = folder.dir()?;
    let is_output = |path: &PathBuf| {
        !given.contains(path)
            && !CACHES.iter().any(|cache| path.to_string_lossy().ends_with(cache))
            && root
                .symlink_metadata(path)
                .is_ok_and(|it| it.is_file() || (it.is_dir() && generated(&root, path).is_none()))
    };
    let omitted = folder.survey.omissions.iter().map(|(path, _)| path).filter(|path| root.is_file(path));
    let (mut found, mut paths) = (Vec::from_iter(folder.survey.ignored.iter().chain(omitted).cloned()), Vec::new());
    while let Some(path) = found.pop() {
        match given.iter().any(|given| given.starts_with(&path)) {
            _ if !is_output(&path) => {}
            true => found.extend(root.read_dir(&path)?.flatten().map(|entry| path.join(entry.file_name()))),
            false => paths.push(path),
        }
    }
    paths.sort();
    Ok(paths)
}

/// Leaves word in a folder of the pool of what [`set_aside`] must save.
pub fn note(slot: &Path, task: &str, paths: &[PathBuf]) -> Result<()> {
    let names: Vec<_> = paths.iter().filter_map(|path| path.to_str()).collect();
    if names.is_empty() {
        write::remove(&slot.join("outputs"))
    } else {
        Ok(std::fs::write(slot.join("outputs"), postcard::to_stdvec(&(task, names))?)?)
    }
}

/// Where a task's outputs lie once they are out of the pool.
pub fn shelf(state: &Path, task: &str) -> PathBuf {
    state.join("outputs").join(task)
}

/// No command may be running in the folder.
pub fn set_aside(slot: &Path, state: &Path) -> Result<()> {
    let Ok(note) = std::fs::read(slot.join("outputs")) else { return Ok(()) };
    let (task, paths): (String, Vec<String>) = postcard::from_bytes(&note).unwrap_or_default();
    let shelf = shelf(state, &task);
    std::fs::create_dir_all(&shelf)?;
    if let (Ok(from), Ok(to)) = (open_dir(&slot.join("files")), open_dir(&shelf)) {
        for path in paths.iter().filter(|path| from.symlink_metadata(path).is_ok()) {
            shelve(&from, path.as_ref(), &to).context(|| format!("cannot save task {task}'s {path}"))?;
        }
    }
    write::remove(&slot.join("outputs"))
}

/// A folder joins the one that is there from an earlier turn.
fn shelve(from: &Dir, path: &Path, to: &Dir) -> Result<()> {
    let is_folder = |dir: &Dir| dir.symlink_metadata(path).is_ok_and(|it| it.is_dir());
    if is_folder(from) && is_folder(to) {
        return from.read_dir(path)?.flatten().try_for_each(|entry| shelve(from, &path.join(entry.file_name()), to));
    }
    to.create_dir_all(parent(path))?;
    to.remove_file(path).or_else(|_| to.remove_dir_all(path)).ok();
    Ok(from.rename(path, to, path)?)
}

/// Copies plain files, and overwrites none. `tally` has each one met so far, with whether it was copied.
pub fn copy(from: &Dir, path: &Path, to: &Dir, tally: &mut BTreeMap<PathBuf, bool>) -> Result<()> {
    let found = from.symlink_metadata(path)?;
    if found.is_dir() {
        return from
            .read_dir(path)?
            .flatten()
            .try_for_each(|entry| copy(from, &path.join(entry.file_name()), to, tally));
    }
    let is_wanted = found.is_file() && !path.iter().any(is_git_directory) && !tally.contains_key(path);
    if is_wanted && *tally.entry(path.into()).or_insert(to.symlink_metadata(path).is_err()) {
        to.create_dir_all(parent(path))?;
        from.copy(path, to, path).context(|| format!("cannot copy {}", path.display()))?;
    }
    Ok(())
}

/// The XML files that a check has written since it began.
pub fn xml_files(folder: &Folder, since: SystemTime) -> Result<Vec<String>> {
    let is_skipped = |name: &std::ffi::OsStr| {
        [".git", "node_modules", ".venv", "venv", "debug", "release"].iter().any(|it| name == *it)
    };
    let walk = ignore::WalkBuilder::new(&folder.path)
        .standard_filters(false)
        .filter_entry(move |entry| !is_skipped(entry.file_name()))
        .build();
    let root = folder.dir()?;
    let read = |entry: ignore::DirEntry| {
        let path =
            entry.path().strip_prefix(&folder.path).ok().filter(|path| path.extension() == Some("xml".as_ref()))?;
        let is_new = folder.find(path.as_os_str().as_encoded_bytes()).is_none();
        entry
            .metadata()
            .ok()
            .filter(|it| is_new && it.is_file() && it.len() < 64 << 20 && it.modified().is_ok_and(|at| at >= since))?;
        Some(String::from_utf8_lossy(&super::scan::read(&root, path).ok()?).into())
    };
    Ok(walk.flatten().filter_map(read).collect())
}
