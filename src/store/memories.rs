//! Long-term memories, with those that they superseded.

use super::{Index, index, json};
use crate::protocol::{Error, ItemId, Memory, MemoryId, Realm, Result};
use rusqlite::{Connection, Row, params};
use serde_json::to_string;
use std::path::Path;

const SELECT: &str = "SELECT id, record, superseded_by FROM memories";
/// A memory and all that it has superseded, for the id bound to `?1`.
const VERSIONS: &str = "WITH RECURSIVE versions(id) AS \
                        (SELECT ?1 UNION SELECT memories.id FROM memories JOIN versions ON superseded_by = versions.id)";

#[derive(Clone)]
pub struct Memories {
    pub index: Index,
}

impl Memories {
    pub fn open(file: &Path) -> Result<Self> {
        Index::open(file, include_str!("memories.sql")).map(|index| Self { index })
    }

    pub fn shelves(realms: &[Realm]) -> Vec<String> {
        realms.iter().map(shelf).collect()
    }

    /// It supersedes `older` in the same step.
    pub fn add(&self, memory: Memory, older: &[MemoryId]) -> Result<Memory> {
        self.index.0.atomically(|store| {
            let (shelf, sql) =
                (shelf(&memory.realm), "INSERT INTO memories (shelf, gist, is_pinned, record) VALUES (?, ?, ?, ?)");
            store.prepare_cached(sql)?.execute(params![
                shelf,
                gist(&memory.text),
                memory.kind.is_pinned(),
                to_string(&memory)?
            ])?;
            let id = MemoryId(store.last_insert_rowid());
            index::put_text(store, id.0, &shelf, &memory.text)?;
            supersede(store, older, id).map(|()| Memory { id, ..memory })
        })
    }

    /// Its text stays. It supersedes `older` in the same step, which may be itself.
    pub fn save(&self, memory: &Memory, older: &[MemoryId]) -> Result<()> {
        self.index.0.atomically(|store| {
            store.execute("UPDATE memories SET record = ? WHERE id = ?", params![to_string(memory)?, memory.id.0])?;
            supersede(store, older, memory.id)
        })
    }

    pub fn get(&self, id: MemoryId) -> Result<Memory> {
        let missing = || Error::new(format!("there is no memory {id}")).hint("See `muster memory list`.");
        self.index.0.query(&format!("{SELECT} WHERE id = ?"), [id.0], read)?.pop().ok_or_else(missing)
    }

    /// The one in force that has the same words.
    pub fn twin(&self, realm: &Realm, text: &str) -> Result<Option<Memory>> {
        let sql = format!("{SELECT} WHERE gist = ? AND shelf = ? AND superseded_by IS NULL");
        Ok(self.index.0.query(&sql, [gist(text), shelf(realm)], read)?.pop())
    }

    /// Those that had the same words, and are no longer in force.
    pub fn superseded(&self, text: &str) -> Result<Vec<Memory>> {
        self.index.0.query(&format!("{SELECT} WHERE gist = ? AND superseded_by NOT NULL"), [gist(text)], read)
    }

    /// Those in force, latest first.
    pub fn latest(&self, realms: &[Realm], limit: usize) -> Result<Vec<Memory>> {
        self.in_force("NOT is_pinned", realms, limit)
    }

    pub fn pinned(&self, realms: &[Realm]) -> Result<Vec<Memory>> {
        self.in_force("is_pinned", realms, usize::MAX)
    }

    fn in_force(&self, which: &str, realms: &[Realm], limit: usize) -> Result<Vec<Memory>> {
        let sql = format!(
            "{SELECT} WHERE {which} AND superseded_by IS NULL AND shelf IN (SELECT value FROM json_each(?)) ORDER BY id DESC LIMIT ?"
        );
        self.index.0.query(&sql, params![to_string(&Self::shelves(realms))?, limit as i64], read)
    }

    /// It first, then those that it has superseded.
    pub fn versions(&self, id: MemoryId) -> Result<Vec<Memory>> {
        self.get(id)?;
        self.index.0.query(
            &format!("{VERSIONS} {SELECT} WHERE id IN versions ORDER BY id != ?1, id DESC"),
            [id.0],
            read,
        )
    }

    /// Every principle that was ever drawn from one of these.
    pub fn drawn_from(&self, ids: &[MemoryId]) -> Result<Vec<Memory>> {
        let mut pinned = self.index.0.query(&format!("{SELECT} WHERE is_pinned"), [], read)?;
        pinned.retain(|memory| memory.drawn_from.iter().any(|source| ids.contains(source)));
        Ok(pinned)
    }

    /// Nothing of them stays but the digests of the `sources`, which are barred up to the item `after`.
    pub fn erase(&self, ids: &[MemoryId], sources: &[&str], after: ItemId) -> Result<()> {
        self.index.0.shredding(|store| {
            ids.iter().try_for_each(|id| store.execute("DELETE FROM memories WHERE id = ?", [id.0]).map(drop))?;
            for source in sources {
                store.execute("INSERT OR REPLACE INTO forgotten VALUES (?, ?)", params![source, after.0])?;
            }
            index::remove(store, &Vec::from_iter(ids.iter().map(|id| id.0)))?;
            // Until then, the index only marks their words as deleted.
            Ok(store.execute_batch("INSERT INTO words (words) VALUES ('optimize')")?)
        })
    }

    /// The latest item when something from this source was forgotten.
    pub fn forgotten_after(&self, source: &str) -> Result<Option<ItemId>> {
        Ok(self
            .index
            .0
            .query("SELECT after FROM forgotten WHERE source = ?", [source], |row| row.get(0).map(ItemId))?
            .pop())
    }

    pub fn slept(&self, what: &str) -> Result<i64> {
        Ok(self.index.0.query("SELECT up_to FROM slept WHERE what = ?", [what], |row| row.get(0))?.pop().unwrap_or(0))
    }

    pub fn set_slept(&self, what: &str, up_to: i64) -> Result<()> {
        self.index.0.execute("INSERT OR REPLACE INTO slept VALUES (?, ?)", params![what, up_to])
    }
}

fn supersede(store: &Connection, older: &[MemoryId], by: MemoryId) -> Result<()> {
    for id in older {
        store.execute("UPDATE memories SET superseded_by = ? WHERE id = ?", [by.0, id.0])?;
    }
    index::remove(store, &Vec::from_iter(older.iter().map(|id| id.0)))
}

fn shelf(realm: &Realm) -> String {
    serde_json::json!(realm).to_string()
}

/// Signs count, since `C` is not `C++`.
fn gist(text: &str) -> String {
    Vec::from_iter(text.to_lowercase().trim_end_matches(['.', '!']).split_whitespace()).join(" ")
}

fn read(row: &Row) -> rusqlite::Result<Memory> {
    Ok(Memory {
        id: MemoryId(row.get(0)?),
        superseded_by: row.get::<_, Option<i64>>(2)?.map(MemoryId),
        ..json(row, 1)?
    })
}
