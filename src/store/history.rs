//! What happened to each task's change: the snapshots taken before operations, and the landings.

use super::Store;
use crate::protocol::{Change, Result, Snapshot, Task, TaskId, TreeId, now_ms};
use rusqlite::{Row, params};

#[derive(Clone, Debug)]
pub struct Landed {
    pub id: i64,
    /// The checkout before and after.
    pub checkout: Change,
    /// The task's base before and after: what was accepted.
    pub accepted: Change,
    /// The commit that Muster put it in.
    pub commit: Option<String>,
    /// It went to this branch, and not into the checkout.
    pub branch: Option<String>,
}

/// What a write to the checkout means for the list of landings.
pub enum Posting {
    Add(Landed),
    Revert(i64),
    /// Only what is on trial has changed.
    Nothing,
}

impl Store {
    pub fn add_snapshot(&self, task: TaskId, before: &str, change: &Change) -> Result<i64> {
        let row = params![task.0, before, now_ms(), change.base.0, change.head.0];
        self.insert("INSERT INTO snapshots (task, before, at_ms, base, head) VALUES (?, ?, ?, ?, ?)", row)
    }

    pub fn snapshots(&self, task: TaskId) -> Result<Vec<Snapshot>> {
        self.query("SELECT id, before, at_ms, base, head FROM snapshots WHERE task = ? ORDER BY id", [task.0], |row| {
            Ok(Snapshot { number: row.get(0)?, before: row.get(1)?, at_ms: row.get(2)?, change: change(row, 3)? })
        })
    }

    /// Both are stored or neither, so that a crash cannot part a task from its landings.
    pub fn post(&self, task: &Task, posting: &Posting) -> Result<()> {
        self.atomically(|store| {
            match posting {
                Posting::Add(Landed { checkout, accepted, commit, branch, .. }) => store.execute(
                    "INSERT INTO landings (task, checkout_before, checkout_after, base_before, base_after, commit_id, branch) \
                     VALUES (?, ?, ?, ?, ?, ?, ?)",
                    params![task.id.0, checkout.base.0, checkout.head.0, accepted.base.0, accepted.head.0, commit, branch],
                )?,
                Posting::Revert(id) => store.execute("UPDATE landings SET is_undone = 1 WHERE id = ?", [id])?,
                Posting::Nothing => 0,
            };
            store.execute(super::tasks::SAVE, params![serde_json::to_string(task)?, task.id.0])?;
            Ok(())
        })
    }

    /// Moves the task's landings in the checkout from one commit, or none, to another.
    pub fn recommit(&self, task: TaskId, from: Option<&str>, to: Option<&str>) -> Result<()> {
        self.execute("UPDATE landings SET commit_id = ? WHERE task = ? AND commit_id IS ?", params![to, task.0, from])
    }

    /// Those that undo can revert, oldest first.
    pub fn landings(&self, task: TaskId) -> Result<Vec<Landed>> {
        let sql = "SELECT id, checkout_before, checkout_after, base_before, base_after, commit_id, branch FROM landings \
                   WHERE task = ? AND NOT is_undone ORDER BY id";
        self.query(sql, [task.0], |row| {
            let (commit, branch) = (row.get(5)?, row.get(6)?);
            Ok(Landed { id: row.get(0)?, checkout: change(row, 1)?, accepted: change(row, 3)?, commit, branch })
        })
    }
}

pub(super) fn change(row: &Row, column: usize) -> rusqlite::Result<Change> {
    Ok(Change { base: TreeId(row.get(column)?), head: TreeId(row.get(column + 1)?) })
}
