//! The user's files that a landing took out of `.gitignore`. They stay out of snapshots until git tracks them,
//! or an agent could give itself any of them.

use super::folder::{PathSet, as_path};
use super::{Objects, Project, ignores};
use crate::protocol::{Change, Result};
use std::path::{Path, PathBuf};

pub const WHY: &str = "was ignored until an accepted change to .gitignore, and stays out until you `git add` it";

pub fn read(project: &Project) -> PathSet {
    let list = std::fs::read(file(project)).unwrap_or_default();
    list.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(Vec::from).collect()
}

/// Call it before `write` reaches the checkout, with what a scan of that has just left out.
pub fn note(project: &Project, objects: &Objects, write: &Change, ignored: &[PathBuf]) -> Result<()> {
    let changed = objects.changed_paths(&write.base, &write.head)?;
    if !changed.iter().any(|path| as_path(path).file_name().is_some_and(|name| name.eq_ignore_ascii_case(".gitignore")))
    {
        return Ok(());
    }
    let (root, repository, known) = (&project.root, project.repository.as_ref(), read(project));
    let written = |file: &Path| match changed.contains(bytes(file)) {
        true => objects.text(&write.head, file).map(String::into_bytes),
        false => ignores::on_disk(root, file),
    };
    let mut was = ignores::ignoring(root, repository, |file| ignores::on_disk(root, file));
    let mut will_be = ignores::ignoring(root, repository, written);
    let newly = ignored.iter().map(PathBuf::as_path).filter(|path| was(path) && !will_be(path));
    // One that a rule hides again stays listed, since the write may yet be rolled back.
    let kept = known.iter().map(|path| as_path(path)).filter(|path| root.join(path).symlink_metadata().is_ok());
    let all: PathSet = newly.chain(kept).map(|path| bytes(path).into()).collect();
    crate::config::files::write(&file(project), Vec::from_iter(all.iter().cloned()).join(&0))
}

/// Those of `ignored` that only the list keeps out.
pub fn among(project: &Project, list: &PathSet, ignored: &[PathBuf]) -> Vec<PathBuf> {
    if list.is_empty() {
        return Vec::new();
    }
    let root = &project.root;
    let mut has_rule = ignores::ignoring(root, project.repository.as_ref(), |file| ignores::on_disk(root, file));
    ignored.iter().filter(|path| list.contains(bytes(path)) && !has_rule(path)).cloned().collect()
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn file(project: &Project) -> PathBuf {
    project.state.join("withheld")
}
