//! The commits that an agent made in its workspace: saving them, and replaying them for a branch.

use super::folder::open_dir;
use super::scan::read;
use super::{Objects, OnConflict};
use crate::protocol::{AgentCommit, Change, Error, Result, TreeId};
use git2::{ObjectType, Odb, Oid, Repository};
use std::path::Path;

const MOST_COMMITS: usize = 200;

/// Those on the workspace's HEAD that the user's repository lacks, oldest first. Their trees join the store.
pub fn save(objects: &Objects, files: &Path, scratch: &Path, series: u64) -> Result<Vec<AgentCommit>> {
    let (git, ours) = (open_dir(files)?.open_dir(".git")?, objects.0.odb()?);
    let text = |path: &str| Some(String::from_utf8(read(&git, path.as_ref()).ok()?).ok()?.trim().to_owned());
    let tip = text("HEAD").and_then(|head| head.strip_prefix("ref: ").map_or(Some(head.clone()), text));
    let Some(tip) = tip.filter(|tip| tip.len() == 40).and_then(|tip| tip.parse().ok()).filter(|tip| !ours.exists(*tip))
    else {
        return Ok(Vec::new());
    };
    // libgit2 reads a copy of the plain files, so that nothing that the agent planted can lead it elsewhere.
    let copy = tempfile::tempdir_in(scratch)?;
    for folder in git.read_dir("objects")?.flatten().filter(|folder| folder.file_name() != "info") {
        let Ok(dir) = folder.open_dir() else { continue };
        let to = copy.path().join(folder.file_name());
        std::fs::create_dir(&to)?;
        for file in dir.entries()?.flatten().filter(|file| file.file_type().is_ok_and(|kind| kind.is_file())) {
            std::fs::write(to.join(file.file_name()), read(&dir, file.file_name().as_ref())?)?;
        }
    }
    let theirs = Odb::new()?;
    theirs.add_disk_alternate(&copy.path().to_string_lossy())?;
    let theirs = Repository::from_odb(theirs)?;

    let (mut commits, mut next) = (Vec::<AgentCommit>::new(), Some(tip));
    while let Some(id) = next.filter(|_| commits.len() < MOST_COMMITS) {
        let commit = objects.0.find_commit(id).or_else(|_| theirs.find_commit(id))?;
        let tree = TreeId(commit.tree_id().to_string());
        import(objects, &theirs, commit.tree_id(), 0)?;
        commits.last_mut().into_iter().for_each(|child| child.change.base = tree.clone());
        if ours.exists(id) {
            break;
        }
        let (message, base) = (String::from_utf8_lossy(commit.message_bytes()).into(), objects.store_tree(&[])?);
        commits.push(AgentCommit { message, change: Change { base, head: tree }, series });
        next = commit.parent_ids().next();
    }
    commits.reverse();
    Ok(commits)
}

fn import(objects: &Objects, from: &Repository, id: Oid, depth: usize) -> Result<()> {
    if objects.0.odb()?.exists(id) {
        return Ok(());
    }
    let database = from.odb()?;
    let object = database.read(id)?;
    if object.kind() == ObjectType::Tree && depth < 100 {
        let tree = from.find_tree(id)?;
        let mut entries = tree.iter().filter(|entry| entry.kind() != Some(ObjectType::Commit));
        entries.try_for_each(|entry| import(objects, from, entry.id(), depth + 1))?;
    }
    match objects.store(object.kind(), object.data())? == id.as_bytes() {
        true => Ok(()),
        false => Err(Error::new(format!("the workspace's object {id} is damaged"))),
    }
}

impl Objects {
    /// The trees and messages of the agent's commits, on the way from `landing.base` to `landing.head`. What they
    /// took in of the user's uncommitted work, which `base` holds, is left out. So is whatever was not accepted.
    pub fn replay(&self, commits: &[AgentCommit], base: &TreeId, landing: &Change) -> Result<Vec<(TreeId, String)>> {
        let landed = self.changed_paths(&landing.base, &landing.head)?;
        let mut states = Vec::new();
        for commit in commits {
            let paths =
                self.changed_paths(&commit.change.base, &commit.change.head)?.only(|path| landed.contains(path));
            let theirs = self.with_files(base, &commit.change.head, &paths)?;
            let state = self.merge(base, &landing.base, &theirs, OnConflict::KeepOurs)?.tree;
            states.push((paths, self.changed_paths(&state, &landing.head)?, state));
        }
        let (mut steps, mut tree) = (Vec::new(), landing.base.clone());
        for (index, (commit, (paths, _, state))) in commits.iter().zip(&states).enumerate() {
            // A file that did not land as it was last committed shows no earlier version, which could hold a rejected line.
            let last = |path: &[u8]| states.iter().rposition(|(paths, ..)| paths.contains(path)).unwrap_or(index);
            let as_committed = paths.only(|path| !states[last(path)].1.contains(path));
            let as_landed = paths.only(|path| !as_committed.contains(path) && last(path) == index);
            let next = self.with_files(&self.with_files(&tree, state, &as_committed)?, &landing.head, &as_landed)?;
            if std::mem::replace(&mut tree, next) != tree {
                steps.push((tree.clone(), commit.message.clone()));
            }
        }
        Ok(steps)
    }
}
