//! The marks and comments on each task's diff.

use super::{Store, json};
use crate::protocol::{Comment, Marks, Result, Review, TaskId};
use rusqlite::params;
use serde_json::to_string;

impl Store {
    pub fn review(&self, task: TaskId) -> Result<Review> {
        let marks = self
            .query("SELECT path, marks FROM marks WHERE task = ?", [task.0], |row| Ok((row.get(0)?, json(row, 1)?)))?;
        let comments = self.query("SELECT id, record FROM comments WHERE task = ? ORDER BY id", [task.0], |row| {
            Ok(Comment { id: row.get(0)?, ..json(row, 1)? })
        })?;
        Ok(Review { marks: marks.into_iter().collect(), comments })
    }

    pub fn set_marks(&self, task: TaskId, path: &str, marks: &Marks) -> Result<()> {
        match marks.is_empty() {
            true => self.execute("DELETE FROM marks WHERE task = ? AND path = ?", params![task.0, path]),
            false => {
                self.execute("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", params![task.0, path, to_string(marks)?])
            }
        }
    }

    /// An id of 0 adds it, and an empty text removes it.
    pub fn set_comment(&self, task: TaskId, comment: &Comment) -> Result<()> {
        match comment.text.trim().is_empty() {
            true => self.execute("DELETE FROM comments WHERE id = ? AND task = ?", [comment.id, task.0]),
            false => self.execute(
                "INSERT OR REPLACE INTO comments VALUES (nullif(?, 0), ?, ?)",
                params![comment.id, task.0, to_string(comment)?],
            ),
        }
    }
}
