//! Hosts' own names for tasks.

use super::Store;
use crate::protocol::{Bookmark, Result, TaskId};
use rusqlite::{Row, params};
use std::path::Path;

impl Store {
    pub fn save_bookmark(&self, Bookmark { task, name, note }: &Bookmark) -> Result<()> {
        self.execute("REPLACE INTO bookmarks VALUES (?, ?, ?)", params![task.0, name, note])
    }

    pub fn bookmark(&self, task: TaskId) -> Result<Vec<Bookmark>> {
        self.query("SELECT task, name, note FROM bookmarks WHERE task = ?", [task.0], read)
    }

    /// Latest first.
    pub fn bookmarks(&self, name: &str, root: Option<&Path>) -> Result<Vec<Bookmark>> {
        let sql = "SELECT task, name, note FROM bookmarks JOIN tasks ON id = task WHERE name = ?1 AND (?2 IS NULL OR root = ?2) \
                   ORDER BY task DESC";
        self.query(sql, params![name, root.map(Path::to_string_lossy)], read)
    }
}

fn read(row: &Row) -> rusqlite::Result<Bookmark> {
    Ok(Bookmark { task: TaskId(row.get(0)?), name: row.get(1)?, note: row.get(2)? })
}
