//! One checkout, and what Muster keeps for it: the object store and the pool.

use super::folder::{Folder, PathSet, Survey, as_path};
use super::ignores::{self, Overrides, Rules};
use super::pool::Lease;
use super::repository::Repository;
use super::{Merged, Objects, OnConflict, Role, blocking, withheld, write};
use crate::config::Paths;
use crate::process::Layout;
use crate::protocol::{Change, Context, Error, Result, TreeId};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

/// Which project a folder belongs to.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub root: PathBuf,
    pub subdir: PathBuf,
}

impl Location {
    pub fn of(folder: &Path, paths: &Paths) -> Result<Self> {
        let folder = folder.canonicalize().context(|| format!("cannot open {}", folder.display()))?;
        if !folder.is_dir() || folder.to_str().is_none() {
            return Err(Error::new(format!("{} is not a folder with a UTF-8 name", folder.display())));
        }
        // A repository of dotfiles does not make the whole home folder a project.
        let home = paths.home.canonicalize().unwrap_or_else(|_| paths.home.clone());
        let repository = folder.ancestors().take_while(|above| !home.starts_with(above)).find_map(Repository::at);
        if let Some(repository) = repository
            && let subdir = folder.strip_prefix(&repository.root)?
            && !ignores::hides(&repository.root, Some(&repository), subdir)
        {
            return Ok(Self { subdir: subdir.into(), root: repository.root });
        }
        Ok(Self { root: folder, subdir: PathBuf::new() })
    }
}

pub struct Project {
    pub root: PathBuf,
    pub(super) state: PathBuf,
    pub(super) repository: Option<Repository>,
    pub(super) paths: Paths,
    checkout: Mutex<Option<Folder>>,
}

impl Project {
    /// Reads nothing but the place of the git directory.
    pub fn new(root: PathBuf, paths: Paths) -> Self {
        Self { state: paths.project(&root), repository: Repository::at(&root), root, paths, checkout: Mutex::default() }
    }

    /// Why no task can work here, if so.
    pub fn check_is_workable(&self) -> Result<()> {
        if !self.root.is_dir() {
            return Err(Error::new(format!("the project's folder {} is gone", self.root.display()))
                .hint("Move it back, or take a pending change from `muster task diff`."));
        }
        if self.paths.home.canonicalize().is_ok_and(|home| home.starts_with(&self.root)) {
            let error = Error::new(format!("{} holds your home folder, with its keys", self.root.display()));
            return Err(error.hint("Start Muster in a project's folder."));
        }
        Ok(())
    }

    pub fn is_repository(&self) -> bool {
        self.repository.is_some()
    }

    pub fn branch(&self) -> Option<String> {
        self.repository.as_ref()?.branch()
    }

    pub fn objects(&self) -> Result<Objects> {
        // A restored checkpoint has its snapshots, but not the repository's objects that they borrow.
        if let Some(repository) = self.repository.as_ref().filter(|_| !self.history().exists() && self.store().exists())
        {
            Paths::create(&self.history()).and(repository.link_objects(&self.history()))?;
        }
        Objects::open(&self.store())
    }

    pub async fn with_objects<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let project = self.clone();
        blocking(move || work(&project.objects()?)).await
    }

    /// Where a task's outputs lie once another has taken its folder.
    pub fn shelf(&self, task: crate::protocol::TaskId) -> PathBuf {
        super::outputs::shelf(&self.state, &task.to_string())
    }

    pub(super) fn store(&self) -> PathBuf {
        self.state.join("snapshots.git")
    }

    /// Hard links to the repository's objects. They outlive an amend and a `git gc` in the checkout.
    pub(super) fn history(&self) -> PathBuf {
        self.state.join("history")
    }

    /// What the user sees: HEAD plus staged, unstaged and untracked files that are not ignored.
    pub fn snapshot(&self) -> Result<TreeId> {
        self.snapshot_with(&Overrides::default())
    }

    /// The same, as the next base of a task. A file of `base` that is still there but ignored, such as
    /// a `.env` that the agent wrote, stays as `base` has it: it is not deleted, and secrets put in since stay out.
    pub fn snapshot_after(&self, base: &TreeId) -> Result<TreeId> {
        self.with_hidden_files(self.snapshot()?, base)
    }

    /// `now` is a tree of the checkout.
    pub fn with_hidden_files(&self, now: TreeId, base: &TreeId) -> Result<TreeId> {
        let objects = self.objects()?;
        let changed = objects.changed_paths(base, &now)?;
        let present = if changed.is_empty() { Default::default() } else { objects.paths(&now)? };
        let is_there = |path: &[u8]| self.root.join(as_path(path)).symlink_metadata().is_ok_and(|file| !file.is_dir());
        let hidden = changed.only(|path| !present.contains(path) && is_there(path));
        Ok(objects.with_files(&now, base, &hidden).unwrap_or(now))
    }

    /// A tree of the checkout, with the user's ignored files at the paths that `step` touches, which a write would meet.
    pub fn with_files_of(&self, now: TreeId, step: &Change) -> Result<TreeId> {
        let objects = self.objects()?;
        let tracked = objects.changed_paths(&step.base, &step.head)?;
        let whole = self.snapshot_with(&Overrides { tracked: tracked.clone(), ..Overrides::default() })?;
        objects.with_files(&now, &whole, &tracked)
    }

    /// Whether this path of the checkout is ignored, withheld, or git's own.
    pub fn hides(&self, path: &Path) -> bool {
        let is_withheld = || self.withheld().map_or(true, |all| all.contains(path.as_os_str().as_encoded_bytes()));
        path.iter().any(|name| name == ".git")
            || is_withheld()
            || ignores::hides(&self.root, self.repository.as_ref(), path)
    }

    /// The files that agents may not see, although no rule ignores them any more.
    pub fn withheld(&self) -> Result<PathSet> {
        withheld::read(self)
    }

    /// Whether Muster's settings or state lie inside the project.
    pub fn holds_muster(&self) -> bool {
        self.paths.private().iter().any(|folder| folder.starts_with(&self.root))
    }

    pub(super) fn snapshot_with(&self, also: &Overrides) -> Result<TreeId> {
        self.with_checkout(|checkout| self.scan(checkout, also))
    }

    /// Brings the step from `ancestor` to `theirs` into the checkout. `record` learns what is about
    /// to be written, and says whether to go on. With a conflict, nothing is written.
    pub fn apply(&self, step: &Change, record: impl FnOnce(&Change) -> Result<bool>) -> Result<Merged> {
        self.land(&step.base, &step.head, &Overrides::default(), OnConflict::Refuse, record)
    }

    /// Puts back what a write that was cut short had written. A file that has been edited since stays.
    pub fn roll_back(&self, written: &Change) -> Result<Merged> {
        let root = super::folder::open_dir(&self.root)?;
        let paths = self.objects()?.changed_paths(&written.base, &written.head)?;
        paths.iter().for_each(|path| _ = root.remove_file(write::draft_of(as_path(path))));
        let merged =
            self.land(&written.head, &written.base, &Overrides::default(), OnConflict::KeepOurs, |_| Ok(true))?;
        // Folders are made before their files.
        paths.iter().for_each(|path| {
            _ = as_path(path).ancestors().skip(1).find(|folder| root.exists(folder) && root.remove_dir(folder).is_err())
        });
        Ok(merged)
    }

    /// The package managers that have something else to install after `change`.
    pub fn installs_after(&self, change: &Change) -> Result<Vec<super::Install>> {
        let objects = self.objects()?;
        let changed = objects.changed_paths(&change.base, &change.head)?;
        if super::Install::all(changed.iter().map(|path| as_path(path))).is_empty() {
            return Ok(Vec::new());
        }
        let fingerprint = |install: &super::Install, tree| {
            install.fingerprint(|path| Some(objects.file(tree, path.as_os_str().as_encoded_bytes()).ok()??.1))
        };
        let mut installs = super::Install::all(objects.paths(&change.head)?.iter().map(|path| as_path(path)));
        installs
            .retain(|it| it.is_used_in(&self.root) && fingerprint(it, &change.base) != fingerprint(it, &change.head));
        Ok(installs)
    }

    pub(super) fn land(
        &self,
        ancestor: &TreeId,
        theirs: &TreeId,
        also: &Overrides,
        on_conflict: OnConflict,
        record: impl FnOnce(&Change) -> Result<bool>,
    ) -> Result<Merged> {
        let objects = self.objects()?;
        // An ignored file of the user's at a path that the step touches must meet the merge, not be overwritten.
        let (mut also, touched) = (also.clone(), objects.changed_paths(ancestor, theirs)?);
        also.tracked.extend(touched.iter().cloned());
        super::furnish::note_landed_includes(self, &objects, ancestor, theirs)?;
        self.with_checkout(|checkout| {
            let before = self.scan(checkout, &also)?;
            let merged = objects.merge(ancestor, &before, theirs, on_conflict)?;
            if merged.is_refused(on_conflict) {
                return Ok(merged);
            }
            if !record(&Change { base: before.clone(), head: merged.tree.clone() })? {
                return Ok(merged);
            }
            // Taking something back is tried whatever the room.
            let is_forward = on_conflict == OnConflict::Refuse;
            if is_forward {
                self.check_has_room(&objects, &before, &merged.tree)?;
            }
            let write = |checkout: &mut Folder| checkout.write(&merged.tree);
            let written = match is_forward && touched.iter().any(|path| as_path(path).ends_with(".gitignore")) {
                true => withheld::around(self, checkout, (&objects, theirs), write),
                false => write(checkout),
            };
            if let Err(error) = written {
                let mut roll_back = || {
                    let now = self.scan(checkout, &also)?;
                    checkout.write(&objects.merge(&merged.tree, &now, &before, OnConflict::KeepOurs)?.tree)
                };
                roll_back().context(|| format!("{error}, and the checkout could not be put back"))?;
                return Err(error.hint("The checkout is as it was."));
            }
            Ok(merged)
        })
    }

    /// Putting a half-written checkout back takes room too, so a write that would fill the disk must not begin.
    fn check_has_room(&self, objects: &Objects, from: &TreeId, to: &TreeId) -> Result<()> {
        const SPARE: u64 = 1 << 20;
        if from == to {
            return Ok(());
        }
        let (paths, tree, database) = (objects.changed_paths(from, to)?, objects.tree(to)?, objects.0.odb()?);
        let size =
            |path: &Vec<u8>| Some(database.read_header(tree.get_path(as_path(path)).ok()?.id()).ok()?.0 as u64 + 4096);
        for (folder, needed) in [(&self.root, paths.iter().filter_map(size).sum()), (&self.state, 0)] {
            if crate::config::free_disk(folder)? < needed + SPARE {
                let error = Error::new(format!("nothing was written: the disk of {} is full", folder.display()));
                return Err(error.hint("Free some space on that disk, and try again."));
            }
        }
        Ok(())
    }

    /// What the latest snapshot of the checkout found besides its files.
    pub(super) fn survey(&self) -> Survey {
        self.lock().as_ref().map(|checkout| checkout.survey.clone()).unwrap_or_default()
    }

    /// The same, from a new snapshot if this process has taken none.
    pub(super) fn fresh_survey(&self) -> Result<Survey> {
        if self.lock().is_none() {
            self.snapshot()?;
        }
        Ok(self.survey())
    }

    pub(super) fn rules(&self, overrides: Overrides) -> Rules {
        let private = self
            .paths
            .private()
            .into_iter()
            .chain(self.repository.iter().flat_map(Repository::folders))
            .filter_map(|path| Some(path.strip_prefix(&self.root).ok()?.into()));
        let excludes = self.repository.as_ref().map(Repository::excludes).unwrap_or_default();
        Rules { overrides, excludes, private: private.collect(), index: None }
    }

    pub(super) fn layout(&self, lease: &Lease, role: Role, subdir: &Path) -> Layout {
        let (files, git) = match (role, &self.repository) {
            (Role::InPlace(_), Some(repository)) => (self.root.clone(), repository.folders()),
            (Role::InPlace(_), None) => (self.root.clone(), Vec::new()),
            _ => (lease.files(), vec![self.history()]),
        };
        let (home, tmp, user_home) = (lease.home(), lease.tmp(), self.paths.home.clone());
        let mut venvs = subdir.ancestors().flat_map(|folder| [".venv", "venv"].map(|name| folder.join(name)));
        let venv = venvs.find(|venv| self.root.join(venv).join("pyvenv.cfg").exists());
        Layout { files, checkout: self.root.clone(), home, tmp, git, venv, user_home, private: self.paths.private() }
    }

    pub(super) fn checkout_rules(&self, mut overrides: Overrides, withheld: &PathSet) -> Result<Rules> {
        overrides.ignored.extend(withheld.iter().cloned());
        let mut rules = self.rules(overrides);
        self.repository.iter().try_for_each(|repository| repository.add_index(&mut rules)).map(|()| rules)
    }

    fn scan(&self, checkout: &mut Folder, also: &Overrides) -> Result<TreeId> {
        self.repository.iter().try_for_each(|repository| repository.link_objects(&self.history()))?;
        let withheld = self.withheld()?;
        let tree = checkout.scan(&self.checkout_rules(also.clone(), &withheld)?)?;
        let left_out = withheld::omission(self, &withheld, &checkout.survey.ignored);
        checkout.survey.omissions.extend(left_out);
        checkout.save_manifest()?;
        Ok(tree)
    }

    /// One snapshot or landing at a time, across processes.
    fn with_checkout<T>(&self, work: impl FnOnce(&mut Folder) -> Result<T>) -> Result<T> {
        self.check_is_workable()?;
        let mut checkout = self.lock();
        Paths::create(&self.history())?;
        let turn = File::create(self.state.join("checkout.lock"))?;
        turn.lock()?;
        let shares_objects = self.repository.as_ref().is_none_or(Repository::uses_sha1);
        if checkout.is_none() {
            Objects::create(&self.store(), shares_objects.then(|| self.history()))?;
        }
        work(checkout.get_or_insert_with(|| Folder::checkout(self)))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Folder>> {
        self.checkout.lock().expect("a panic ends the process")
    }
}
