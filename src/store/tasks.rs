//! Task records, and the rules that a project's user granted for good.

use super::{FAMILY, Store, json};
use crate::protocol::{Error, ErrorKind, Result, Task, TaskId};
use rusqlite::{Row, params};
use std::path::Path;

pub(super) const SAVE: &str = "UPDATE tasks SET record = ? WHERE id = ?";

impl Store {
    pub fn create_task(&self, task: &Task) -> Result<TaskId> {
        let row = params![task.parent.map(|id| id.0), task.root.to_string_lossy(), serde_json::to_string(task)?];
        self.insert("INSERT INTO tasks (parent, root, record) VALUES (?, ?, ?)", row).map(TaskId)
    }

    pub fn save_task(&self, task: &Task) -> Result<()> {
        self.execute(SAVE, params![serde_json::to_string(task)?, task.id.0])
    }

    /// Returns false if it was claimed already, by a process that never released it.
    pub fn claim_task(&self, id: TaskId) -> Result<bool> {
        Ok(!self
            .query("UPDATE tasks SET owned = 1 WHERE id = ? AND NOT owned RETURNING id", [id.0], |_| Ok(()))?
            .is_empty())
    }

    pub fn release_task(&self, id: TaskId) -> Result<()> {
        self.execute("UPDATE tasks SET owned = 0 WHERE id = ?", [id.0])
    }

    /// Tasks that a process holds, or held when it died.
    pub fn claimed_tasks(&self) -> Result<Vec<TaskId>> {
        self.query("SELECT id FROM tasks WHERE owned", [], |row| row.get(0).map(TaskId))
    }

    /// They were made together, so the first one's number bounds the search.
    pub fn race(&self, first: TaskId) -> Result<Vec<Task>> {
        self.query(
            "SELECT id, record FROM tasks WHERE id BETWEEN ?1 AND ?1 + 200 AND record ->> 'race' = ?1",
            [first.0],
            read,
        )
    }

    pub fn tasks_on_trial(&self, root: &Path) -> Result<Vec<Task>> {
        self.query(
            "SELECT id, record FROM tasks WHERE root = ? AND record ->> 'trial' IS NOT NULL",
            [root.to_string_lossy()],
            read,
        )
    }

    /// The tasks of a project that some Muster has open.
    pub fn open_tasks(&self, root: &Path) -> Result<Vec<Task>> {
        self.query(
            "SELECT id, record FROM tasks INDEXED BY tasks_owned WHERE owned AND root = ?",
            [root.to_string_lossy()],
            read,
        )
    }

    pub fn task(&self, id: TaskId) -> Result<Task> {
        self.query("SELECT id, record FROM tasks WHERE id = ?", [id.0], read)?.pop().ok_or_else(|| {
            Error::new(format!("there is no task {id}"))
                .hint("See `muster task list --all`.")
                .kind(ErrorKind::NoSuchTask)
        })
    }

    /// Newest first.
    pub fn tasks(&self, root: Option<&Path>, before: Option<TaskId>, limit: usize) -> Result<Vec<Task>> {
        let filter = if root.is_some() { "root = ?1" } else { "?1 IS NULL" };
        let is_no_role = "(record ->> 'parent' IS NULL OR coalesce(record ->> 'issue_turn', 0) = 0)";
        let sql = format!(
            "SELECT id, record FROM tasks WHERE {filter} AND id < ?2 AND {is_no_role} ORDER BY id DESC LIMIT ?3"
        );
        let row = params![root.map(Path::to_string_lossy), before.map_or(i64::MAX, |id| id.0), limit as i64];
        self.query(&sql, row, read)
    }

    /// The task first, then its sub-agents at every depth.
    pub fn family(&self, id: TaskId) -> Result<Vec<Task>> {
        self.task(id)?;
        self.query(&format!("{FAMILY} SELECT id, record FROM tasks WHERE id IN family ORDER BY id"), [id.0], read)
    }

    /// For a restored copy: nothing in it is at work, is recovered, or touches a checkout by itself.
    pub fn lay_to_rest(&self) -> Result<()> {
        for id in self.claimed_tasks()? {
            let mut task = self.task(id)?;
            task.state = if task.state.is_live() { crate::protocol::State::Interrupted } else { task.state };
            task.verification.iter_mut().for_each(crate::protocol::Verification::abandon);
            (task.writing, task.landing_checks, task.servers, task.unasked, task.looped) = Default::default();
            self.save_task(&task).and(self.abandon_chores(id)).and(self.release_task(id))?;
        }
        self.calling_processes()?.into_iter().try_for_each(|process| self.abandon_calls(process))?;
        self.stop_schedules_and_chores().and(self.stop_issues()).and(self.execute("DELETE FROM desks", []))
    }
}

fn read(row: &Row) -> rusqlite::Result<Task> {
    Ok(Task { id: TaskId(row.get(0)?), ..json(row, 1)? })
}
