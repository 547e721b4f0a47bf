//! The points that a task can go back to, and copying or cutting a conversation there.

use super::history::change;
use super::summaries::{self, strip_signed_thinking};
use super::{Store, json};
use crate::protocol::{Change, Entry, ItemId, Result, TaskId, Turn};
use rusqlite::params;

impl Store {
    /// Without a change, the turn starts from the task's first snapshot, which is still being taken.
    pub fn add_turn(&self, task: TaskId, item: ItemId, change: Option<&Change>) -> Result<()> {
        let trees = change.map(|change| (&change.base.0, &change.head.0)).unzip();
        self.execute("INSERT INTO turns VALUES (?, ?, ?, ?)", params![item.0, task.0, trees.0, trees.1])
    }

    pub fn start_turns_at(&self, task: TaskId, first: &Change) -> Result<()> {
        self.execute(
            "UPDATE turns SET base = ?, head = ? WHERE task = ? AND base IS NULL",
            params![first.base.0, first.head.0, task.0],
        )
    }

    pub fn turns(&self, task: TaskId) -> Result<Vec<Turn>> {
        let sql = "SELECT item, entry, base, head FROM turns JOIN items ON id = item WHERE turns.task = ? AND base IS NOT NULL ORDER BY item";
        let mut number = 0;
        self.query(sql, [task.0], |row| {
            number += 1;
            let message = std::mem::take(json::<Entry>(row, 1)?.growing_text());
            Ok(Turn { number, item: ItemId(row.get(0)?), message, change: change(row, 2)? })
        })
    }

    /// Gives `to` the conversation of `from`, up to but without `before`.
    pub fn copy_conversation(&self, from: TaskId, to: TaskId, before: Option<ItemId>) -> Result<()> {
        self.atomically(|store| {
            store.execute("INSERT INTO preambles SELECT ?, preamble FROM preambles WHERE task = ?", [to.0, from.0])?;
            let mut items = store.prepare("SELECT id FROM items WHERE task = ? AND id < ? ORDER BY id")?;
            let ids: Result<Vec<i64>, _> =
                items.query_map([from.0, before.map_or(i64::MAX, |item| item.0)], |row| row.get(0))?.collect();
            let mut copies = Vec::new();
            for id in ids? {
                store
                    .prepare_cached(
                        "INSERT INTO items (task, entry, source) SELECT ?, entry, source FROM items WHERE id = ?",
                    )?
                    .execute([to.0, id])?;
                let copy = store.last_insert_rowid();
                store
                    .prepare_cached("INSERT INTO turns SELECT ?, ?, base, head FROM turns WHERE item = ?")?
                    .execute([copy, to.0, id])?;
                store
                    .prepare_cached("INSERT INTO recalls SELECT ?, memory FROM recalls WHERE item = ?")?
                    .execute([copy, id])?;
                copies.push((id, copy));
            }
            summaries::copy(store, from, to, &copies)?;
            if before.is_some() { strip_signed_thinking(store, to, ItemId(0)) } else { Ok(()) }
        })
    }

    /// Removes `from` and every item after it.
    pub fn cut_conversation(&self, task: TaskId, from: ItemId) -> Result<()> {
        self.atomically(|store| {
            store.execute("DELETE FROM items WHERE task = ? AND id >= ?", [task.0, from.0])?;
            summaries::cut(store, task, from)?;
            strip_signed_thinking(store, task, ItemId(0))
        })
    }
}
