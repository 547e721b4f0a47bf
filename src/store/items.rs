//! Transcripts, and the preamble that each conversation froze.

use super::{Store, json};
use crate::protocol::{Entry, Item, ItemId, MemoryId, Page, Preamble, Result, Source, TaskId};
use rusqlite::params;
use serde_json::to_string;

impl Store {
    pub fn add_item(&self, task: TaskId, entry: Entry, source: Option<Source>) -> Result<Item> {
        let row = params![task.0, to_string(&entry)?, source.as_ref().map(to_string).transpose()?];
        let id = self.atomically(|store| {
            store.prepare_cached("INSERT INTO items (task, entry, source) VALUES (?, ?, ?)")?.execute(row)?;
            let id = store.last_insert_rowid();
            if let Entry::Recalled(recalled) = &entry {
                store.execute("INSERT INTO recalls VALUES (?, ?)", [id, recalled.memory.0])?;
            }
            Ok(id)
        })?;
        Ok(Item { id: ItemId(id), entry, source })
    }

    /// Words that were said elsewhere.
    pub fn add_items(&self, task: TaskId, entries: &[Entry]) -> Result<()> {
        self.atomically(|store| {
            let mut insert = store.prepare("INSERT INTO items (task, entry, source) VALUES (?, ?, ?)")?;
            // A source is what makes an item a reply.
            let source = to_string(&Source { reply: -1, ..Source::default() })?;
            for entry in entries {
                insert.execute(params![
                    task.0,
                    to_string(entry)?,
                    matches!(entry, Entry::Text { .. }).then_some(&source)
                ])?;
            }
            Ok(())
        })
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
        let mut items = self.query(sql, [task.0, before.map_or(i64::MAX, |id| id.0), one_more], read)?;
        let has_older = items.len() > limit;
        items.truncate(limit);
        items.reverse();
        Ok(Page { items, has_older })
    }

    /// The first `limit` items after `after`.
    pub fn items_after(&self, task: TaskId, after: ItemId, limit: usize) -> Result<Vec<Item>> {
        let sql = "SELECT id, entry, source FROM items WHERE task = ? AND id > ? ORDER BY id LIMIT ?";
        self.query(sql, [task.0, after.0, limit as i64], read)
    }

    pub fn item(&self, task: TaskId, id: ItemId) -> Result<Option<Item>> {
        Ok(self.items_after(task, ItemId(id.0.saturating_sub(1)), 1)?.pop().filter(|item| item.id == id))
    }

    /// The user's first message and their latest.
    pub fn first_and_latest_message(&self, task: TaskId) -> Result<Vec<Item>> {
        let one = |order| {
            format!("(SELECT id FROM items WHERE task = ?1 AND entry ->> 'kind' = 'user' ORDER BY id {order} LIMIT 1)")
        };
        let sql =
            format!("SELECT id, entry, source FROM items WHERE id IN ({}, {}) ORDER BY id", one("ASC"), one("DESC"));
        self.query(&sql, [task.0], read)
    }

    /// Of all conversations.
    pub fn latest_item(&self) -> Result<ItemId> {
        Ok(self.query("SELECT coalesce(max(id), 0) FROM items", [], |row| row.get(0).map(ItemId))?[0])
    }

    /// The memories that its requests hold.
    pub fn recalled(&self, task: TaskId) -> Result<Vec<MemoryId>> {
        let sql = "SELECT memory FROM items JOIN recalls ON item = id WHERE task = ?1 AND id > max(\
                   coalesce((SELECT horizon FROM epochs WHERE task = ?1), 0), \
                   coalesce((SELECT max(last) FROM summaries WHERE task = ?1 AND parent IS NULL), 0))";
        self.query(sql, [task.0], |row| row.get(0).map(MemoryId))
    }

    /// Takes every copy of these memories out of every conversation, and returns where they were.
    pub fn remove_recalled(&self, memories: &[MemoryId]) -> Result<Vec<(TaskId, ItemId)>> {
        while self.index_items(5000)? {}
        self.shredding(|store| {
            let sql = "DELETE FROM items WHERE id IN (SELECT item FROM recalls WHERE memory IN (SELECT value FROM json_each(?))) RETURNING task, id";
            let mut removal = store.prepare(sql)?;
            let place = |row: &rusqlite::Row| Ok((TaskId(row.get(0)?), ItemId(row.get(1)?)));
            let removed = removal.query_map([to_string(memories)?], place)?;
            let mut removed: Vec<_> = removed.collect::<Result<_, _>>()?;
            // The call that made a memory has its words too. It stays, since a model's reply must stay whole.
            let sql = "UPDATE items SET entry = json_set(entry, '$.arguments', '{\"name\":\"remember\"}') \
                       WHERE id IN (SELECT rowid FROM words WHERE words MATCH ?1) AND entry ->> 'name' = 'use' \
                       AND entry ->> '$.state.done.summary' LIKE ?2 AND entry ->> 'arguments' LIKE '%quote%' RETURNING task, id";
            let mut blanking = store.prepare(sql)?;
            for id in memories {
                let result = format!("\"{}\"", super::terms::indexed(&format!("remember Memory {id}")));
                let blanked = blanking.query_map([result, format!("memory {id},%")], place)?;
                removed.extend(blanked.collect::<Result<Vec<_>, _>>()?);
            }
            removed.iter().try_for_each(|(task, _)| super::summaries::revise(store, *task)).map(|()| removed)
        })
    }

    /// Takes every memory out of one conversation.
    pub fn withdraw_recalled(&self, task: TaskId) -> Result<Vec<ItemId>> {
        let sql = "DELETE FROM items WHERE task = ? AND id IN (SELECT item FROM recalls) RETURNING id";
        let removed = self.query(sql, [task.0], |row| row.get(0).map(ItemId))?;
        (!removed.is_empty()).then(|| self.end_epoch(task)).transpose().map(|_| removed)
    }

    pub fn preamble(&self, task: TaskId) -> Result<Option<Preamble>> {
        Ok(self.query("SELECT preamble FROM preambles WHERE task = ?", [task.0], |row| json(row, 0))?.pop())
    }

    /// The next request makes a new one, in a new epoch.
    pub fn thaw_preamble(&self, task: TaskId) -> Result<()> {
        self.end_epoch(task).and(self.execute("DELETE FROM preambles WHERE task = ?", [task.0]))
    }

    /// Of those after `after`, up to `last`.
    pub fn count_items(&self, task: TaskId, after: ItemId, last: ItemId) -> Result<usize> {
        let sql = "SELECT count(*) FROM items WHERE task = ? AND id > ? AND id <= ?";
        Ok(self.query(sql, [task.0, after.0, last.0], |row| row.get::<_, u32>(0))?[0] as usize)
    }

    pub fn freeze_preamble(&self, task: TaskId, preamble: &Preamble) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO preambles VALUES (?, ?)", params![task.0, to_string(preamble)?])
    }
}

fn read(row: &rusqlite::Row) -> rusqlite::Result<Item> {
    Ok(Item { id: ItemId(row.get(0)?), entry: json(row, 1)?, source: json(row, 2)? })
}
