//! The pool of workspace folders. Reusing one keeps its build output warm.

use super::{Project, Role, write};
use crate::config::Paths;
use crate::protocol::{Result, TreeId};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The use of one folder of the pool. A file lock keeps other processes out.
pub struct Lease {
    pub path: PathBuf,
    /// The same task had it last, so its ignored files are its own.
    pub was_ours: bool,
    role: Role,
    lock: File,
}

impl Lease {
    pub fn take(project: &Project, role: Role) -> Result<Self> {
        let pool = pool(project, role);
        Paths::create(&pool)?;
        let mut numbers: Vec<usize> = (0..fs::read_dir(&pool)?.count()).collect();
        numbers.sort_by_key(|number| !is_held_by(&pool.join(number.to_string()), role));
        let mut candidates = numbers.clone().into_iter().chain(numbers.len()..);
        let lease = loop {
            let path = pool.join(candidates.next().unwrap_or_default().to_string());
            // Unsaved work of a task that crashed stays until that task is recovered.
            if let Some(lease) = Self::lock(path, role)?.filter(|lease| !lease.unsaved_mark().exists()) {
                break lease;
            }
        };
        write::remove(&lease.tmp())?;
        [lease.files(), lease.home(), lease.tmp()].iter().try_for_each(fs::create_dir_all)?;
        if !lease.was_ours {
            lease.clear_home()?;
        }
        Ok(lease)
    }

    /// Settings that a command left there would steer the next task's commands. Downloads stay.
    fn clear_home(&self) -> Result<()> {
        for folder in ["", ".cargo", ".m2", ".gradle"] {
            for entry in fs::read_dir(self.home().join(folder)).into_iter().flatten().flatten() {
                let is_settings = [".config", "bin", "init.d"].iter().any(|name| entry.file_name() == *name);
                (is_settings || !entry.file_type()?.is_dir()).then(|| write::remove(&entry.path())).transpose()?;
            }
        }
        Ok(())
    }

    /// The folder in which this role's task has work that came after `head`, its latest stored tree.
    pub fn reclaim(project: &Project, role: Role, head: &TreeId) -> Result<Option<Self>> {
        for path in slots(project, role).filter(|path| path.join("unsaved").exists() && is_held_by(path, role)) {
            // Only a process that looks for a free folder can have its lock, for a moment.
            let lock = File::create(path.join("lock"))?;
            lock.lock()?;
            let lease = Self { path, was_ours: true, role, lock };
            let goal = fs::read_to_string(lease.unsaved_mark())?;
            if lease.files().is_dir() && (goal.is_empty() || goal == head.0) {
                return Ok(Some(lease));
            }
            lease.give_back()?;
        }
        Ok(None)
    }

    /// The folder that this role's task gave back, unless another has taken it since.
    pub fn last_of(project: &Project, role: Role) -> Result<Option<Self>> {
        let held = slots(project, role).filter(|path| is_held_by(path, role));
        held.filter_map(|path| Self::lock(path, role).transpose()).last().transpose()
    }

    fn lock(path: PathBuf, role: Role) -> Result<Option<Self>> {
        fs::create_dir_all(&path)?;
        let lock = File::create(path.join("lock"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        Ok(Some(Self { was_ours: is_held_by(&path, role), path, role, lock }))
    }

    /// Once the folder has nothing of its last holder's.
    pub fn sign(&self) -> Result<()> {
        Ok(fs::write(self.path.join("holder"), holder(self.role).unwrap_or_default())?)
    }

    /// From here on the files may hold work that no snapshot has. While Muster itself rewrites them to be `goal`,
    /// they count after a crash only if the task has got there too.
    pub fn mark_goal(&self, goal: Option<&TreeId>) -> Result<()> {
        if self.role != Role::Checks {
            fs::write(self.unsaved_mark(), goal.map_or("", |tree| &tree.0))?;
        }
        Ok(())
    }

    /// Someone may have deleted the folder, and another task may have made one at its path since.
    pub fn is_intact(&self) -> bool {
        self.is_ours() && self.files().is_dir()
    }

    fn is_ours(&self) -> bool {
        self.lock.metadata().is_ok_and(|lock| lock.nlink() > 0)
    }

    pub fn give_back(self) -> Result<()> {
        if self.is_ours() { write::remove(&self.unsaved_mark()) } else { Ok(()) }
    }

    fn unsaved_mark(&self) -> PathBuf {
        self.path.join("unsaved")
    }

    pub fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    pub fn home(&self) -> PathBuf {
        self.path.join("home")
    }

    pub fn tmp(&self) -> PathBuf {
        self.path.join("tmp")
    }
}

fn pool(project: &Project, role: Role) -> PathBuf {
    let state = project.state.canonicalize().unwrap_or_else(|_| project.state.clone());
    state.join(if role == Role::Checks { "checks" } else { "agents" })
}

fn slots(project: &Project, role: Role) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(pool(project, role)).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_held_by(slot: &Path, role: Role) -> bool {
    holder(role).is_some() && fs::read_to_string(slot.join("holder")).ok() == holder(role)
}

fn holder(role: Role) -> Option<String> {
    match role {
        Role::Agent(task) | Role::InPlace(task) => Some(task.to_string()),
        Role::Checks => None,
    }
}
