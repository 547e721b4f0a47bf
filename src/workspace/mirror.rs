//! A workspace's private git directory, which shows the user's branch, refs and index.
//!
//! Muster never runs git on it. Before the user's own tools may, its hooks and settings are put back.

use super::Project;
use super::folder::Folder;
use super::ignores::is_git_directory;
use super::repository::Repository;
use crate::protocol::{Context, Error, Result};
use cap_std::fs::Dir;
use std::fmt::Write;
use std::path::Path;

/// What decides how files compare. Remotes and credential helpers stay behind.
const SETTINGS: &[&str] = &[
    "core.repositoryformatversion",
    "core.filemode",
    "core.ignorecase",
    "core.symlinks",
    "core.precomposeunicode",
    "core.autocrlf",
    "core.eol",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "index.sparse",
    "extensions.objectformat",
    "extensions.refstorage",
    "user.name",
    "user.email",
];

/// The agent's own objects stay, so its commits remain in its reflog.
pub fn write(project: &Project, repository: &Repository, workspace: &Dir) -> Result<()> {
    let write = || -> Result<()> {
        repository.link_objects(&project.history())?;
        workspace.create_dir_all(".git/objects/info")?;
        let git = workspace.open_dir(".git")?;
        // Writing to a pipe that the agent left in a file's place would never return.
        ["objects/info/alternates", "config", "index", "info/exclude"]
            .iter()
            .for_each(|name| _ = git.remove_file(name));
        git.write("objects/info/alternates", project.history().as_os_str().as_encoded_bytes())?;
        git.write("config", settings(repository)?)?;
        git.remove_dir_all("refs").ok();
        git.create_dir_all("refs")?;
        for name in ["refs", "packed-refs", "reftable", "shallow", "info/attributes"] {
            copy(&repository.common, Path::new(name), &git)?;
        }
        git.remove_file("refs/stash").ok();
        for name in ["HEAD", "info/sparse-checkout"] {
            copy(&repository.git, name.as_ref(), &git)?;
        }
        git.write("index", index(repository)?)?;
        let excludes = repository.excludes().files.into_iter().filter_map(|(_, file)| std::fs::read(file).ok());
        git.create_dir_all("info")?;
        Ok(git.write("info/exclude", excludes.collect::<Vec<_>>().join(&b'\n'))?)
    };
    write().context(|| "cannot set up git in the workspace")
}

/// Editors and shell prompts run git, and git runs what a repository's settings and hooks name.
pub fn disarm(repository: Option<&Repository>, folder: &Folder) -> Result<()> {
    let root = folder.dir()?;
    let plain = repository.map(settings).transpose()?.unwrap_or_default();
    // In ignored folders too, since `git status` enters any that the index names as a submodule.
    let walk = ignore::WalkBuilder::new(&folder.path).standard_filters(false).build().flatten();
    let nested =
        Vec::from_iter(walk.filter(|entry| is_git_directory(entry.file_name())).map(|entry| entry.into_path()));
    let nested = nested.iter().filter_map(|path| path.strip_prefix(&folder.path).ok());
    for path in nested.filter(|path| root.symlink_metadata(path).is_ok()) {
        // A file or a link in its place could lead git to settings anywhere.
        if root.remove_file(path).is_err() {
            let git = root.open_dir(path)?;
            ["hooks", "modules"].iter().for_each(|name| _ = git.remove_dir_all(name));
            ["hooks", "config", "config.worktree", "commondir"].iter().for_each(|name| _ = git.remove_file(name));
            git.write("config", &plain)?;
        }
    }
    Ok(())
}

/// Without the sizes of the user's files, git compares content. A pointer then equals the large file it stands for.
fn index(repository: &Repository) -> Result<Vec<u8>> {
    let (mut index, mut bytes) = (repository.index()?, Vec::new());
    index.entries_mut().iter_mut().for_each(|entry| entry.stat = Default::default());
    index.write_to(&mut bytes, Default::default()).map_err(|error| Error::new(error.to_string()))?;
    Ok(bytes)
}

fn settings(repository: &Repository) -> Result<String> {
    let config = repository.config()?;
    // A collection would rewrite the borrowed history into the workspace.
    let mut text = "[gc]\nauto = 0\n[maintenance]\nauto = false\n".to_owned();
    for key in SETTINGS {
        if let (Ok(value), Some((section, name))) = (config.get_string(key), key.split_once('.')) {
            let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            writeln!(text, "[{section}]\n{name} = \"{value}\"")?;
        }
    }
    Ok(text)
}

/// Copies `path` if it is there, and otherwise removes an earlier copy.
fn copy(from: &Path, path: &Path, to: &Dir) -> Result<()> {
    let source = from.join(path);
    if let Ok(entries) = std::fs::read_dir(&source) {
        let mut names = entries.flatten().map(|entry| path.join(entry.file_name()));
        return names.try_for_each(|name| {
            if name.extension() == Some("lock".as_ref()) { Ok(()) } else { copy(from, &name, to) }
        });
    }
    to.remove_file(path).ok();
    if let Ok(bytes) = std::fs::read(&source) {
        to.create_dir_all(Path::new(".").join(path.parent().unwrap_or(path)))?;
        to.write(path, bytes)?;
    }
    Ok(())
}
