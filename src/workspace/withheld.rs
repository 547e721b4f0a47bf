//! The user's files that a landing took out of `.gitignore`. They stay out of snapshots until git tracks them,
//! or an agent could give itself any of them.

use super::folder::{Folder, PathSet, as_path};
use super::ignores::{self, Overrides};
use super::objects::LINK;
use super::{Objects, Project};
use crate::protocol::{Result, TreeId, text};
use std::path::{Path, PathBuf};

const WHY: &str = "(ignored until an accepted change to .gitignore; `git add` lets a file in)";

pub fn read(project: &Project) -> Result<PathSet> {
    let list = read_list(&file(project))?;
    Ok(list.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(Vec::from).collect())
}

/// One of Muster's lists of what to keep from agents. A fault must not pass for an empty one.
pub fn read_list(file: &Path) -> Result<Vec<u8>> {
    Ok(if file.try_exists()? { std::fs::read(file)? } else { Vec::new() })
}

/// Runs `write`, which changes a `.gitignore`, and lists each file that comes into view by it, unless `known` has the same.
pub fn around(
    project: &Project,
    checkout: &mut Folder,
    (objects, known): (&Objects, &TreeId),
    write: impl FnOnce(&mut Folder) -> Result<()>,
) -> Result<()> {
    let listed = read(project)?;
    let rules = project.checkout_rules(Overrides::default(), &listed)?;
    let (before, survey) = checkout.list(&rules)?;
    // Should Muster end during the write, all that is ignored now stays so.
    let ignored = survey.ignored.iter().chain(&survey.dependencies).map(|path| bytes(path).to_vec());
    save(project, listed.iter().cloned().chain(ignored))?;
    write(checkout)?;
    let is_known = |path: &[u8]| {
        let same =
            |(mode, content)| mode == LINK || std::fs::read(project.root.join(as_path(path))).ok() == Some(content);
        objects.file(known, path).ok().flatten().is_some_and(same)
    };
    let newly = checkout.list(&rules)?.0.only(|path| !before.contains(path) && !is_known(path));
    let kept = listed.only(|path| project.root.join(as_path(path)).symlink_metadata().is_ok());
    save(project, kept.iter().chain(newly.iter()).cloned())
}

/// What to tell the user about those of `ignored` that only the list keeps out.
pub fn omission(project: &Project, list: &PathSet, ignored: &[PathBuf]) -> Option<(PathBuf, &'static str)> {
    let mut has_rule = (!list.is_empty()).then(|| ignores::ignoring(&project.root, project.repository.as_ref()))?;
    let left_out = ignored.iter().filter(|path| list.contains(bytes(path)) && !has_rule(path));
    let names = Vec::from_iter(left_out.map(|path| path.to_string_lossy()));
    (!names.is_empty()).then(|| (text::some_of(&names).into(), WHY))
}

fn save(project: &Project, paths: impl Iterator<Item = Vec<u8>>) -> Result<()> {
    crate::config::files::write(&file(project), Vec::from_iter(paths).join(&0))
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn file(project: &Project) -> PathBuf {
    project.state.join("withheld")
}
