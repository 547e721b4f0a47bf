//! What each workstation had on screen.

use super::{Store, json};
use crate::protocol::{Desk, ProcessId, Result, now_ms};
use rusqlite::params;
use std::path::{Path, PathBuf};

impl Store {
    pub fn save_desk(&self, process: ProcessId, root: &Path, desk: Option<&Desk>) -> Result<()> {
        let Some(desk) = desk else { return self.execute("DELETE FROM desks WHERE process = ?", [process.0]) };
        let row = params![process.0, root.to_string_lossy(), now_ms(), serde_json::to_string(desk)?];
        self.execute("INSERT OR REPLACE INTO desks VALUES (?, ?, ?, ?)", row)
    }

    /// Each desk's process and project, latest first.
    pub fn desks(&self) -> Result<Vec<(ProcessId, PathBuf)>> {
        self.query("SELECT process, root FROM desks ORDER BY at_ms DESC", [], |row| {
            Ok((ProcessId(row.get(0)?), row.get::<_, String>(1)?.into()))
        })
    }

    /// Absent if another process was quicker.
    pub fn move_desk(&self, from: ProcessId, to: ProcessId) -> Result<Option<Desk>> {
        let sql = "UPDATE desks SET process = ? WHERE process = ? RETURNING record";
        Ok(self.query(sql, [to.0, from.0], |row| json(row, 0))?.pop())
    }
}
