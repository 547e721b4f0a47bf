//! The pool of workspace folders. Reusing one keeps its build output warm.

use super::{Project, Role, write};
use crate::config::Paths;
use crate::protocol::Result;
use std::fs::{self, File};
use std::path::PathBuf;

/// The use of one folder of the pool. A file lock keeps other processes out.
pub struct Lease {
    pub path: PathBuf,
    /// The same task had it last, so its ignored files are its own.
    pub was_ours: bool,
    role: Role,
    _lock: File,
}

impl Lease {
    pub fn take(project: &Project, role: Role) -> Result<Self> {
        let pool = pool(project, role);
        Paths::create(&pool)?;
        let mut numbers: Vec<usize> = (0..fs::read_dir(&pool)?.count()).collect();
        numbers.sort_by_key(|number| fs::read_to_string(pool.join(format!("{number}/holder"))).ok() != holder(role));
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
        fs::write(lease.path.join("holder"), holder(role).unwrap_or_default())?;
        Ok(lease)
    }

    /// The folder in which this role's task has unsaved work.
    pub fn reclaim(project: &Project, role: Role) -> Result<Option<Self>> {
        for lease in Self::held_last(project, role)?.into_iter().filter(|lease| lease.unsaved_mark().exists()) {
            if lease.files().is_dir() {
                return Ok(Some(lease));
            }
            lease.give_back()?;
        }
        Ok(None)
    }

    /// The folder that this role's task gave back, unless another has taken it since.
    pub fn last_of(project: &Project, role: Role) -> Result<Option<Self>> {
        Ok(Self::held_last(project, role)?.pop())
    }

    fn held_last(project: &Project, role: Role) -> Result<Vec<Self>> {
        let folders = fs::read_dir(pool(project, role)).into_iter().flatten().flatten().map(|entry| entry.path());
        let held = folders.filter(|path| fs::read_to_string(path.join("holder")).ok() == holder(role));
        held.filter_map(|path| Self::lock(path, role).transpose()).collect()
    }

    fn lock(path: PathBuf, role: Role) -> Result<Option<Self>> {
        fs::create_dir_all(&path)?;
        let lock = File::create(path.join("lock"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let was_ours = holder(role).is_some() && fs::read_to_string(path.join("holder")).ok() == holder(role);
        Ok(Some(Self { path, was_ours, role, _lock: lock }))
    }

    /// From here on the files may hold work that no snapshot has.
    pub fn mark_unsaved(&self) -> Result<()> {
        if self.role != Role::Checks {
            File::create(self.unsaved_mark())?;
        }
        Ok(())
    }

    pub fn give_back(self) -> Result<()> {
        write::remove(&self.unsaved_mark())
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

fn holder(role: Role) -> Option<String> {
    match role {
        Role::Agent(task) | Role::InPlace(task) => Some(task.to_string()),
        Role::Checks => None,
    }
}
