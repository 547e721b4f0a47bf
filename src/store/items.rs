//! Transcripts, and the preamble that each conversation froze.

use super::{Store, json};
use crate::protocol::{Entry, Item, ItemId, Page, Preamble, Result, Source, TaskId};
use rusqlite::params;
use serde_json::to_string;

impl Store {
    pub fn add_item(&self, task: TaskId, entry: Entry, source: Option<Source>) -> Result<Item> {
        let row = params![task.0, to_string(&entry)?, source.as_ref().map(to_string).transpose()?];
        let id = self.insert("INSERT INTO items (task, entry, source) VALUES (?, ?, ?)", row)?;
        Ok(Item { id: ItemId(id), entry, source })
    }

    pub fn save_item(&self, task: TaskId, item: &Item) -> Result<()> {
        let row = params![to_string(&item.entry)?, item.source.as_ref().map(to_string).transpose()?, item.id.0, task.0];
        self.execute("UPDATE items SET entry = ?, source = ? WHERE id = ? AND task = ?", row)
    }

    pub fn remove_item(&self, task: TaskId, item: ItemId) -> Result<()> {
        self.execute("DELETE FROM items WHERE id = ? AND task = ?", [item.0, task.0])
    }

    /// The last `limit` items that come before `before`.
    pub fn items(&self, task: TaskId, before: Option<ItemId>, limit: usize) -> Result<Page> {
        let sql = "SELECT id, entry, source FROM items WHERE task = ? AND id < ? ORDER BY id DESC LIMIT ?";
        let one_more = i64::try_from(limit.saturating_add(1)).unwrap_or(i64::MAX);
        let mut items = self.query(sql, [task.0, before.map_or(i64::MAX, |id| id.0), one_more], |row| {
            Ok(Item { id: ItemId(row.get(0)?), entry: json(row, 1)?, source: json(row, 2)? })
        })?;
        let has_older = items.len() > limit;
        items.truncate(limit);
        items.reverse();
        Ok(Page { items, has_older })
    }

    pub fn preamble(&self, task: TaskId) -> Result<Option<Preamble>> {
        Ok(self.query("SELECT preamble FROM preambles WHERE task = ?", [task.0], |row| json(row, 0))?.pop())
    }

    pub fn freeze_preamble(&self, task: TaskId, preamble: &Preamble) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO preambles VALUES (?, ?)", params![task.0, to_string(preamble)?])
    }
}
