//! What happened to each task's change: the snapshots taken before operations, and the landings.

use super::Store;
use crate::protocol::{Change, Result, Snapshot, TaskId, TreeId, now_ms};
use rusqlite::{Row, params};

#[derive(Clone, Debug)]
pub struct Landing {
    pub id: i64,
    /// The checkout before and after.
    pub checkout: Change,
    /// The task's base before and after: what was accepted.
    pub accepted: Change,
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

    /// Records the intent, before the first file of the checkout is written.
    pub fn begin_landing(&self, task: TaskId, checkout: &Change, accepted: &Change) -> Result<i64> {
        self.insert(
            "INSERT INTO landings (task, state, checkout_before, checkout_after, base_before, base_after) \
             VALUES (?, 'writing', ?, ?, ?, ?)",
            params![task.0, checkout.base.0, checkout.head.0, accepted.base.0, accepted.head.0],
        )
    }

    pub fn finish_landing(&self, id: i64) -> Result<()> {
        self.execute("UPDATE landings SET state = 'landed' WHERE id = ?", [id])
    }

    pub fn revert_landing(&self, id: i64) -> Result<()> {
        self.execute("UPDATE landings SET state = 'undone' WHERE id = ?", [id])
    }

    /// Those that undo can revert, oldest first. One that a crash cut short is among them.
    pub fn landings(&self, task: TaskId) -> Result<Vec<Landing>> {
        let sql = "SELECT id, checkout_before, checkout_after, base_before, base_after FROM landings \
                   WHERE task = ? AND state != 'undone' ORDER BY id";
        self.query(sql, [task.0], |row| {
            Ok(Landing { id: row.get(0)?, checkout: change(row, 1)?, accepted: change(row, 3)? })
        })
    }
}

fn change(row: &Row, column: usize) -> rusqlite::Result<Change> {
    Ok(Change { base: TreeId(row.get(column)?), head: TreeId(row.get(column + 1)?) })
}
