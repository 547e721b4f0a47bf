//! Each persona's conversation and draft, and how far the things are that happen once.

use super::{Store, json, summaries};
use crate::protocol::{Result, TaskId};
use rusqlite::params;
use serde::{Serialize, de::DeserializeOwned};

impl Store {
    /// Each persona that has been opened, with its conversation and its draft.
    pub fn personas(&self) -> Result<Vec<(String, TaskId, String)>> {
        self.query("SELECT name, task, draft FROM personas", [], |row| {
            Ok((row.get(0)?, TaskId(row.get(1)?), row.get(2)?))
        })
    }

    /// Each root task that a persona owns, latest first.
    pub fn owned_by_personas(&self) -> Result<Vec<(String, TaskId)>> {
        let sql = "SELECT record ->> '$.options.persona' AS owner, id FROM tasks WHERE parent IS NULL AND owner NOT NULL ORDER BY id DESC";
        self.query(sql, [], |row| Ok((row.get(0)?, TaskId(row.get(1)?))))
    }

    /// Its conversation goes on in `to`. The items keep their ids, and the turns stay behind with the trees that they name.
    pub fn move_persona(&self, name: &str, from: Option<TaskId>, to: TaskId) -> Result<()> {
        self.atomically(|store| {
            store.execute(
                "INSERT INTO personas (name, task) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET task = ?2",
                params![name, to.0],
            )?;
            let Some(from) = from else { return Ok(()) };
            store.execute("DELETE FROM turns WHERE task = ?", [from.0])?;
            for table in ["items", "summaries", "epochs"] {
                store.execute(&format!("UPDATE {table} SET task = ? WHERE task = ?"), [to.0, from.0])?;
            }
            summaries::revise(store, to)
        })
    }

    pub fn set_persona_draft(&self, task: TaskId, draft: &str) -> Result<()> {
        self.execute("UPDATE personas SET draft = ? WHERE task = ?", params![draft, task.0])
    }

    pub fn milestone<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.query("SELECT record FROM milestones WHERE name = ?", [name], |row| json(row, 0))?.pop())
    }

    pub fn set_milestone(&self, name: &str, record: &impl Serialize) -> Result<()> {
        self.execute("INSERT OR REPLACE INTO milestones VALUES (?, ?)", [name, &serde_json::to_string(record)?])
    }
}
