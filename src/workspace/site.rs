//! The state of one workspace on disk. Everything here blocks.

use super::folder::{Folder, Survey, as_path, open_dir};
use super::ignores::Overrides;
use super::pool::Lease;
use super::watch::Watcher;
use super::{Install, Merged, OnConflict, Project, Role, commits, dependencies, furnish, mirror, outputs, write};
use crate::process::{Layout, Plan};
use crate::protocol::{AgentCommit, Change, Error, Result, TreeId, text};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::Notify;

pub struct Site {
    project: Arc<Project>,
    role: Role,
    subdir: PathBuf,
    /// The latest snapshot.
    tree: TreeId,
    overrides: Overrides,
    lease: Option<Lease>,
    /// Absent until the files are needed, and in place.
    folder: Option<Folder>,
    /// Commands can run: git and the dependency folders are there.
    is_equipped: bool,
    /// What the user's repository looked like when it was last mirrored, and a number for the commits made since.
    mirrored: Option<(String, u64)>,
    /// The user's ignored files that it holds or shows.
    given: Vec<PathBuf>,
    /// The folder came from another task, and `setup` has not run in it.
    is_new: bool,
    rewriting: Rewriting,
    /// Its folder was deleted, and the sandboxes have yet to follow.
    is_lost: bool,
    touched: Option<Arc<Notify>>,
    watcher: Option<Watcher>,
    /// Those of a folder that has been given back.
    omissions: Vec<(PathBuf, &'static str)>,
    reported: HashSet<String>,
}

/// How Muster's own latest write to the folder stands.
#[derive(Clone, Copy, PartialEq)]
enum Rewriting {
    Settled,
    /// The pool has been told its goal, which holds until the next snapshot.
    Marked,
    /// The files are no work of the agent's, and must be made to hold the latest snapshot again.
    Torn,
}

impl Site {
    pub fn new(project: Arc<Project>, role: Role, subdir: PathBuf) -> Self {
        Self {
            project,
            role,
            subdir,
            tree: TreeId(String::new()),
            overrides: Overrides::default(),
            lease: None,
            folder: None,
            is_equipped: false,
            mirrored: None,
            given: Vec::new(),
            is_new: false,
            rewriting: Rewriting::Settled,
            is_lost: false,
            touched: None,
            watcher: None,
            omissions: Vec::new(),
            reported: HashSet::new(),
        }
    }

    pub fn starting_at(&mut self, tree: TreeId) -> &mut Self {
        if self.tree.0.is_empty() {
            self.tree = tree;
        }
        self
    }

    /// Returns whether its folder has been deleted since the last call. It then goes on from the latest snapshot.
    pub fn take_is_lost(&mut self) -> Result<bool> {
        self.mend().map(|()| std::mem::take(&mut self.is_lost))
    }

    fn mend(&mut self) -> Result<()> {
        if let Some(lease) = self.lease.take_if(|lease| !lease.is_intact()) {
            (self.folder, self.mirrored, self.watcher) = (None, None, None);
            (self.is_equipped, self.is_lost, self.rewriting) = (false, true, Rewriting::Settled);
            lease.give_back()?;
        }
        if let (Some(folder), Some(lease), false) =
            (&mut self.folder, &self.lease, self.rewriting == Rewriting::Settled)
        {
            if self.rewriting == Rewriting::Torn {
                folder.scan(&self.project.rules(self.overrides.clone()))?;
                folder.write(&self.tree)?;
                self.overrides.tracked = folder.paths();
            }
            lease.mark_goal(None)?;
            self.rewriting = Rewriting::Settled;
        }
        Ok(())
    }

    /// Takes back a merge that could not be stored.
    pub fn go_back(&mut self, tree: TreeId) {
        (self.tree, self.rewriting) = (tree, if self.folder.is_some() { Rewriting::Torn } else { Rewriting::Settled });
    }

    pub fn snapshot(&mut self) -> Result<TreeId> {
        self.mend()?;
        if let Role::InPlace(_) = self.role {
            if self.lease.is_none() {
                self.overrides.tracked = self.project.objects()?.paths(&self.tree)?;
            }
            self.tree = self.project.snapshot_with(&self.overrides)?;
        } else if let Some(folder) = &mut self.folder {
            self.tree = folder.scan(&self.project.rules(self.overrides.clone()))?;
        }
        self.watch();
        Ok(self.tree.clone())
    }

    /// A snapshot that reads only what file events have named, where that will do.
    pub fn glance(&mut self) -> Result<TreeId> {
        self.mend()?;
        if let (Some(folder), Some(watcher)) = (&mut self.folder, &self.watcher)
            && let Some(touched) = watcher.take(&folder.path)
            && let Some(tree) = folder.glance(&self.project.rules(self.overrides.clone()), &touched)?
        {
            self.tree = tree;
            return Ok(self.tree.clone());
        }
        self.snapshot()
    }

    pub fn take_omissions(&mut self) -> Vec<String> {
        let mut omissions = self.project.survey().omissions;
        omissions.extend(self.folder.iter().flat_map(|folder| folder.survey.omissions.clone()));
        omissions.append(&mut self.omissions);
        let sentences =
            omissions.into_iter().map(|(path, why)| format!("{} {why}", text::headline(&path.to_string_lossy(), 120)));
        sentences.filter(|sentence| self.reported.insert(sentence.clone())).collect()
    }

    /// In place, `record` learns what is about to be written to the checkout.
    pub fn merge(
        &mut self,
        step: &Change,
        on_conflict: OnConflict,
        record: impl FnOnce(&Change) -> Result<bool>,
    ) -> Result<Merged> {
        let (objects, Change { base: ancestor, head: theirs }) = (self.project.objects()?, step);
        if let Role::InPlace(_) = self.role {
            let merged = self.project.land(ancestor, theirs, &self.overrides, on_conflict, record)?;
            self.tree = merged.tree.clone();
            self.overrides.tracked = objects.paths(&self.tree)?;
            return Ok(merged);
        }
        let merged = objects.merge(ancestor, &self.snapshot()?, theirs, on_conflict)?;
        if merged.tree != self.tree {
            if let (Some(folder), Some(lease)) = (&mut self.folder, &self.lease) {
                self.rewriting = Rewriting::Torn;
                lease.mark_goal(Some(&merged.tree))?;
                folder.write(&merged.tree)?;
                (self.overrides.tracked, self.rewriting) = (folder.paths(), Rewriting::Marked);
            }
            self.tree = merged.tree.clone();
        }
        Ok(merged)
    }

    /// Puts back the files of `tree` that have changed. New files stay.
    pub fn restore(&mut self, tree: &TreeId) -> Result<()> {
        let (now, objects) = (self.snapshot()?, self.project.objects()?);
        if let Some(folder) = self.folder.as_mut().filter(|_| now != *tree) {
            let tracked = &self.overrides.tracked;
            self.tree = objects.select(&Change { base: now, head: tree.clone() }, |path| tracked.contains(path))?;
            folder.write(&self.tree)?;
        }
        Ok(())
    }

    pub fn adopt(&mut self, path: &Path) {
        self.overrides.tracked.extend([path.as_os_str().as_encoded_bytes().to_vec()]);
    }

    /// Takes a folder from the pool and makes it hold the tree, rewriting only the files that differ.
    pub fn open(&mut self) -> Result<Layout> {
        self.mend()?;
        if let Some(lease) = &self.lease {
            return Ok(self.project.layout(lease, self.role, &self.subdir));
        }
        let lease = Lease::take(&self.project, self.role)?;
        if let Role::InPlace(_) = self.role {
            outputs::set_aside(&lease.path, &self.project.state).and_then(|()| lease.sign())?;
            self.overrides.tracked = self.project.objects()?.paths(&self.tree)?;
            // If the agent rewrites .gitignore, the user's ignored files must not become its additions, which undo removes.
            let Survey { ignored, dependencies, .. } = self.project.fresh_survey()?;
            self.overrides.ignored = ignored
                .into_iter()
                .chain(dependencies)
                .map(|path| path.into_os_string().into_encoded_bytes())
                .collect();
        } else {
            let mut folder = Folder::workspace(&self.project, &lease);
            self.overrides.tracked = match folder.manifest.tree.as_ref() == Some(&self.tree) {
                true => folder.paths(),
                false => self.project.objects()?.paths(&self.tree)?,
            };
            let rules = self.project.rules(self.overrides.clone());
            self.is_new = !lease.was_ours;
            if self.is_new {
                outputs::set_aside(&lease.path, &self.project.state)?;
            }
            if folder.scan(&rules).is_err() {
                // What is in a pooled folder has been saved, and must not spoil it for everyone after.
                outputs::set_aside(&lease.path, &self.project.state)?;
                write::remove(&folder.path)?;
                std::fs::create_dir(&folder.path)?;
                folder.scan(&rules)?;
            }
            if !lease.was_ours {
                folder.clear_leftovers()?;
                dependencies::discard_altered(&self.project, &lease, &folder)?;
            }
            folder.write(&self.tree)?;
            folder.dir()?.create_dir_all(Path::new(".").join(&self.subdir))?;
            self.folder = Some(folder);
            lease.sign().and_then(|()| lease.mark_goal(None))?;
        }
        self.lease = Some(lease);
        self.open()
    }

    pub fn furnish(&mut self, patterns: Vec<String>, plan: &Plan) -> Result<()> {
        if let Some(folder) = &self.folder {
            self.given = furnish::give(&self.project, folder, &patterns, plan)?;
            self.overrides.ignored = self.given.iter().map(|path| path.as_os_str().as_encoded_bytes().into()).collect();
        }
        Ok(())
    }

    pub fn without_secrets(&self, text: &str) -> String {
        furnish::without_secrets(&self.project.root, &self.given, text)
    }

    /// Brings what only commands need, or brings it up to date.
    pub fn equip(&mut self, plan: &Plan) -> Result<()> {
        self.open()?;
        if let (Some(folder), Some(lease)) = (&self.folder, &self.lease) {
            if let Some(repository) = &self.project.repository
                && let state = repository.fingerprint()
                && self.mirrored.as_ref().is_none_or(|(mirrored, _)| *mirrored != state)
            {
                mirror::write(&self.project, repository, &folder.dir()?)?;
                self.mirrored = Some((state, fastrand::u32(..).into()));
            }
            if self.role == Role::Checks {
                dependencies::discard_foreign(lease, folder, &self.tracked_installs())?;
            }
            dependencies::bring(&self.project, lease, folder)?;
            dependencies::relocate(lease, folder, plan)?;
        }
        self.is_equipped = true;
        self.watch();
        Ok(())
    }

    pub fn disarm_git(&mut self) -> Result<()> {
        self.snapshot()?;
        self.folder.iter().try_for_each(|folder| mirror::disarm(self.project.repository.as_ref(), folder))
    }

    /// A repository that the agent has broken has no commits to keep. Its files are in the snapshot all the same.
    pub fn commits(&self) -> Option<(u64, Vec<AgentCommit>)> {
        let ((_, series), lease) = self.mirrored.as_ref().zip(self.lease.as_ref())?;
        let saved =
            self.project.objects().and_then(|objects| commits::save(&objects, &lease.files(), &lease.path, *series));
        Some((*series, saved.unwrap_or_default()))
    }

    fn tracked_installs(&self) -> Vec<Install> {
        Install::all(self.overrides.tracked.iter().map(|path| as_path(path)))
    }

    /// With those of manifests that a command has only just written.
    pub fn installs(&mut self) -> Result<Vec<Install>> {
        let tree = self.snapshot()?;
        Ok(Install::all(self.project.objects()?.paths(&tree)?.iter().map(|path| as_path(path))))
    }

    /// Those whose packages were installed for other lock files than the workspace's.
    pub fn stale_installs(&self) -> Vec<Install> {
        let Some(lease) = &self.lease else { return Vec::new() };
        let is_stale = |install: &Install| {
            let installed = dependencies::installed(lease, install);
            let installed = installed
                .or_else(|| install.is_used_in(&self.project.root).then(|| install.fingerprint_in(&self.project.root)));
            installed.is_some_and(|installed| installed != install.fingerprint_in(&lease.files()))
        };
        self.tracked_installs().into_iter().filter(is_stale).collect()
    }

    pub fn take_is_new(&mut self) -> bool {
        std::mem::take(&mut self.is_new)
    }

    pub fn note_installed(&mut self, installs: &[Install]) -> Result<()> {
        self.snapshot()?;
        let is_vouched = self.role == Role::Checks;
        self.lease
            .iter()
            .zip(&self.folder)
            .try_for_each(|(lease, folder)| dependencies::note_installed(lease, folder, installs, is_vouched))
    }

    pub fn discard_altered_packages(&mut self) -> Result<()> {
        self.snapshot()?;
        self.lease
            .iter()
            .zip(&self.folder)
            .try_for_each(|(lease, folder)| dependencies::discard_altered(&self.project, lease, folder))
    }

    pub fn outputs(&self) -> Result<Option<Vec<PathBuf>>> {
        self.folder.as_ref().map(|folder| outputs::list(folder, &self.given)).transpose()
    }

    pub fn copy_out(&mut self, paths: &[String], to: &Path) -> Result<(usize, Vec<String>)> {
        let Role::Agent(task) = self.role else { return Ok(Default::default()) };
        // Unless it is the task's now, its last folder is where they are, or has set them aside.
        let held = if self.lease.is_none() { Lease::last_of(&self.project, self.role)? } else { None };
        let folders = self
            .lease
            .iter()
            .chain(&held)
            .map(Lease::files)
            .chain([outputs::shelf(&self.project.state, &task.to_string())]);
        let (folders, to) = (Vec::from_iter(folders.filter_map(|folder| open_dir(&folder).ok())), open_dir(to)?);
        let mut tally = Default::default();
        for path in paths {
            let holders = Vec::from_iter(folders.iter().filter(|folder| folder.symlink_metadata(path).is_ok()));
            holders.first().ok_or_else(|| Error::new(format!("{path} is no longer kept")))?;
            holders.into_iter().try_for_each(|from| outputs::copy(from, path.as_ref(), &to, &mut tally))?;
        }
        let skipped = Vec::from_iter(
            tally.iter().filter(|(_, was_copied)| !**was_copied).map(|(path, _)| path.display().to_string()),
        );
        Ok((tally.len() - skipped.len(), skipped))
    }

    pub fn xml_files(&self, since: std::time::SystemTime) -> Result<Vec<String>> {
        self.folder.as_ref().map_or(Ok(Vec::new()), |folder| outputs::xml_files(folder, since))
    }

    pub fn uses_cargo(&self) -> bool {
        self.overrides.tracked.iter().any(|path| path.ends_with(b"Cargo.toml"))
    }

    pub fn set_watching(&mut self, touched: Option<Arc<Notify>>) {
        (self.touched, self.watcher) = (touched, None);
        self.watch();
    }

    fn watch(&mut self) {
        let (Some(touched), true) = (&self.touched, self.is_equipped) else { return };
        let watcher = self.watcher.get_or_insert_with(|| Watcher::new(touched.clone()));
        match &self.folder {
            Some(folder) => watcher.cover(&folder.path, &folder.survey.folders),
            None => watcher.cover(&self.project.root, &self.project.survey().folders),
        }
    }

    pub fn reclaim(&mut self) -> Result<()> {
        if let Some(lease) = Lease::reclaim(&self.project, self.role, &self.tree)? {
            self.overrides.tracked = self.project.objects()?.paths(&self.tree)?;
            self.folder = Some(Folder::workspace(&self.project, &lease));
            (self.lease, self.rewriting) = (Some(lease), Rewriting::Marked);
        }
        Ok(())
    }

    pub fn release(&mut self) -> Result<()> {
        self.mend()?;
        (self.is_equipped, self.mirrored, self.watcher) = (false, None, None);
        if let (Role::Agent(task), Some(lease), Some(made)) = (self.role, &self.lease, self.outputs()?) {
            outputs::note(&lease.path, &task.to_string(), &made)?;
        }
        if let Some(mut folder) = self.folder.take() {
            folder.save_manifest()?;
            self.omissions.extend(folder.survey.omissions);
        }
        self.overrides.tracked = Default::default();
        self.lease.take().map_or(Ok(()), Lease::give_back)
    }
}
