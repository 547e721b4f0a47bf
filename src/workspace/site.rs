//! The state of one workspace on disk. Everything here blocks.

use super::folder::{Folder, Survey};
use super::ignores::Overrides;
use super::pool::Lease;
use super::watch::Watcher;
use super::{Merged, OnConflict, Project, Role, dependencies, mirror, write};
use crate::process::Layout;
use crate::protocol::{Change, Result, TreeId, text};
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
    /// What the user's repository looked like when it was last mirrored.
    mirrored: Option<String>,
    touched: Option<Arc<Notify>>,
    watcher: Option<Watcher>,
    /// Those of a folder that has been given back.
    omissions: Vec<(PathBuf, &'static str)>,
    reported: HashSet<String>,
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

    pub fn snapshot(&mut self) -> Result<TreeId> {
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

    pub fn take_omissions(&mut self) -> Vec<String> {
        let mut omissions = self.project.survey().omissions;
        omissions.extend(self.folder.iter().flat_map(|folder| folder.survey.omissions.clone()));
        omissions.append(&mut self.omissions);
        let sentences =
            omissions.into_iter().map(|(path, why)| format!("{} {why}", text::headline(&path.to_string_lossy(), 120)));
        sentences.filter(|sentence| self.reported.insert(sentence.clone())).collect()
    }

    pub fn merge(&mut self, ancestor: &TreeId, theirs: &TreeId, on_conflict: OnConflict) -> Result<Merged> {
        let objects = self.project.objects()?;
        if let Role::InPlace(_) = self.role {
            let merged = self.project.land(ancestor, theirs, &self.overrides, on_conflict, |_| Ok(()))?;
            self.tree = merged.tree.clone();
            self.overrides.tracked = objects.paths(&self.tree)?;
            return Ok(merged);
        }
        let merged = objects.merge(ancestor, &self.snapshot()?, theirs, on_conflict)?;
        if merged.tree != self.tree {
            if let Some(folder) = &mut self.folder {
                folder.write(&merged.tree)?;
                self.overrides.tracked = folder.paths();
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
        if let Some(lease) = &self.lease {
            return Ok(self.project.layout(lease, self.role, &self.subdir));
        }
        let lease = Lease::take(&self.project, self.role)?;
        self.overrides.tracked = self.project.objects()?.paths(&self.tree)?;
        if let Role::InPlace(_) = self.role {
            // If the agent rewrites .gitignore, the user's ignored files must not become its additions, which undo removes.
            let Survey { ignored, dependencies, .. } = self.project.fresh_survey()?;
            self.overrides.ignored = ignored
                .into_iter()
                .chain(dependencies)
                .map(|path| path.into_os_string().into_encoded_bytes())
                .collect();
        } else {
            let (mut folder, rules) =
                (Folder::workspace(&self.project, &lease), self.project.rules(self.overrides.clone()));
            if folder.scan(&rules).is_err() {
                // What is in a pooled folder has been saved, and must not spoil it for everyone after.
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
            lease.mark_unsaved()?;
        }
        self.lease = Some(lease);
        self.open()
    }

    /// Brings what only commands need, or brings it up to date. They see the files at `seen_at`.
    pub fn equip(&mut self, seen_at: &Path) -> Result<()> {
        self.open()?;
        if let (Some(folder), Some(lease)) = (&self.folder, &self.lease) {
            if let Some(repository) = &self.project.repository
                && let state = Some(repository.fingerprint())
                && state != self.mirrored
            {
                mirror::write(&self.project, repository, &folder.dir()?)?;
                self.mirrored = state;
            }
            dependencies::bring(&self.project, lease, folder)?;
            dependencies::relocate(lease, folder, seen_at)?;
        }
        self.is_equipped = true;
        self.watch();
        Ok(())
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
        if let Some(lease) = Lease::reclaim(&self.project, self.role)? {
            self.overrides.tracked = self.project.objects()?.paths(&self.tree)?;
            self.folder = Some(Folder::workspace(&self.project, &lease));
            self.lease = Some(lease);
        }
        Ok(())
    }

    pub fn release(&mut self) -> Result<()> {
        (self.is_equipped, self.mirrored, self.watcher) = (false, None, None);
        if let Some(mut folder) = self.folder.take() {
            folder.save_manifest()?;
            self.omissions.extend(folder.survey.omissions);
        }
        self.lease.take().map_or(Ok(()), Lease::give_back)
    }
}
