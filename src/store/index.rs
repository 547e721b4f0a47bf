//! Texts that can be found by their words and by their meaning. Memories and documents each have one, in a database of their own.

use super::Store;
use super::terms::{self, Term};
use crate::protocol::Result;
use half::f16;
use rusqlite::{Connection, params};
use std::collections::BTreeSet;
use std::path::Path;

/// The signs pick this many, and their vectors then decide.
const SHORTLIST: usize = 400;

#[derive(Clone)]
pub struct Index(pub(super) Store);

impl Index {
    pub(super) fn open(file: &Path, own_tables: &str) -> Result<Self> {
        Store::with_schema(file, &[&[include_str!("index.sql"), own_tables].concat()]).map(Self)
    }

    pub fn by_words(&self, shelves: &[String], terms: &mut [Term], limit: usize) -> Result<Vec<i64>> {
        let within = "CROSS JOIN entries INDEXED BY entries_shelved ON id = words.rowid \
                      WHERE shelf IN (SELECT value FROM json_each(?2))";
        self.0.by_terms(terms, within, &serde_json::to_string(shelves)?, limit)
    }

    /// Nearest first.
    pub fn by_meaning(&self, shelves: &[String], query: &[f32], limit: usize) -> Result<Vec<i64>> {
        // What each value of each byte of signs adds to the product with the query.
        let sum =
            |part: &[f32], byte: usize| part.iter().enumerate().map(|(bit, it)| it * (byte >> bit & 1) as f32).sum();
        let worth: Vec<[f32; 256]> = query.chunks(8).map(|part| std::array::from_fn(|byte| sum(part, byte))).collect();
        let mut scored: Vec<(f32, i64)> = Vec::new();
        for shelf in shelves {
            self.0.query("SELECT page, bits FROM signs WHERE shelf = ?", [shelf], |row| {
                let page: i64 = row.get(0)?;
                scored.extend(row.get_ref(1)?.as_blob()?.chunks_exact(1 + worth.len()).map(|signs| {
                    let score = signs[1..].iter().zip(&worth).map(|(byte, worth)| worth[usize::from(*byte)]).sum();
                    (score, page << 8 | i64::from(signs[0]))
                }));
                Ok(())
            })?;
        }
        let best_first = |a: &(f32, i64), b: &(f32, i64)| b.0.total_cmp(&a.0);
        if scored.len() > SHORTLIST {
            scored.select_nth_unstable_by(SHORTLIST, best_first);
            scored.truncate(SHORTLIST);
        }
        let ids = serde_json::to_string(&Vec::from_iter(scored.iter().map(|(_, id)| id)))?;
        let sql = "SELECT vector, id FROM entries WHERE id IN (SELECT value FROM json_each(?)) AND vector NOT NULL";
        let mut scored =
            self.0.query(sql, [ids], |row| Ok((product(row.get_ref(0)?.as_blob()?, query), row.get(1)?)))?;
        scored.sort_unstable_by(best_first);
        Ok(scored.into_iter().take(limit).map(|(_, id)| id).collect())
    }

    /// Its text, and its cosine with `query` where both have a vector.
    pub fn entry(&self, id: i64, query: Option<&[f32]>) -> Result<Option<(String, Option<f32>)>> {
        let read = |row: &rusqlite::Row| {
            Ok((
                row.get(0)?,
                row.get_ref(1)?.as_blob_or_null()?.zip(query).map(|(vector, query)| product(vector, query)),
            ))
        };
        Ok(self.0.query("SELECT text, vector FROM entries WHERE id = ?", [id], read)?.pop())
    }

    /// How many entries have no vector from this embedder.
    pub fn count_unembedded(&self, embedder: &str) -> Result<usize> {
        let sql = "SELECT iif(name = ?, (SELECT count(*) FROM entries WHERE vector IS NULL), (SELECT count(*) FROM entries)) FROM embedder";
        Ok(self.0.query(sql, [embedder], |row| row.get::<_, i64>(0))?[0] as usize)
    }

    pub fn is_embedded_by(&self, embedder: &str) -> Result<bool> {
        Ok(self.0.query("SELECT name = ? FROM embedder", [embedder], |row| row.get::<_, bool>(0))? == [true])
    }

    /// The latest that lack a vector. Those of another embedder are dropped first.
    pub fn unembedded(&self, embedder: &str, limit: usize) -> Result<Vec<(i64, String)>> {
        if !self.is_embedded_by(embedder)? {
            self.0.atomically(|store| {
                store.execute("UPDATE embedder SET name = ?", [embedder])?;
                Ok(store.execute_batch("UPDATE entries SET vector = NULL WHERE vector NOT NULL; DELETE FROM signs")?)
            })?;
        }
        let sql = "SELECT id, text FROM entries WHERE vector IS NULL ORDER BY id DESC LIMIT ?";
        self.0.query(sql, [limit as i64], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn set_vectors(&self, embedder: &str, vectors: &[(i64, Vec<f32>)]) -> Result<()> {
        self.0.atomically(|store| {
            let sql = "UPDATE entries SET vector = ? WHERE id = ? AND ? = (SELECT name FROM embedder)";
            for (id, vector) in vectors {
                let bytes = Vec::from_iter(vector.iter().flat_map(|it| f16::from_f32(*it).to_le_bytes()));
                store.prepare_cached(sql)?.execute(params![bytes, id, embedder])?;
            }
            sign(store, vectors.iter().map(|(id, _)| *id))
        })
    }
}

/// `terms` are [`terms::indexed`].
pub(super) fn put(store: &Connection, id: i64, shelf: &str, text: &str, terms: &str) -> Result<()> {
    store
        .prepare_cached("INSERT INTO entries (id, shelf, text) VALUES (?, ?, ?)")?
        .execute(params![id, shelf, text])?;
    store.prepare_cached("INSERT INTO words (rowid, terms) VALUES (?, ?)")?.execute(params![id, terms])?;
    Ok(())
}

pub(super) fn put_text(store: &Connection, id: i64, shelf: &str, text: &str) -> Result<()> {
    put(store, id, shelf, text, &terms::indexed(text))
}

pub(super) fn remove(store: &Connection, ids: &[i64]) -> Result<()> {
    for id in ids {
        store.prepare_cached("DELETE FROM entries WHERE id = ?")?.execute([id])?;
        store.prepare_cached("DELETE FROM words WHERE rowid = ?")?.execute([id])?;
    }
    sign(store, ids.iter().copied())
}

pub(super) fn reshelve(store: &Connection, ids: &[i64], shelf: &str) -> Result<()> {
    for id in ids {
        store.prepare_cached("UPDATE entries SET shelf = ? WHERE id = ?")?.execute(params![shelf, id])?;
    }
    sign(store, ids.iter().copied())
}

/// Makes the pages of signs afresh that hold these entries.
fn sign(store: &Connection, ids: impl Iterator<Item = i64>) -> Result<()> {
    for page in BTreeSet::from_iter(ids.map(|id| id >> 8)) {
        let mut shelves = std::collections::BTreeMap::<String, Vec<u8>>::new();
        let mut entries = store.prepare_cached(
            "SELECT shelf, id, vector FROM entries WHERE id BETWEEN ?1 AND ?1 + 255 AND vector NOT NULL",
        )?;
        let mut rows = entries.query([page << 8])?;
        while let Some(row) = rows.next()? {
            let byte = |eight: &[u8]| floats(eight).enumerate().map(|(bit, it)| u8::from(it > 0.0) << bit).sum::<u8>();
            let signs =
                [row.get::<_, i64>(1)? as u8].into_iter().chain(row.get_ref(2)?.as_blob()?.chunks(16).map(byte));
            shelves.entry(row.get(0)?).or_default().extend(signs);
        }
        store.prepare_cached("DELETE FROM signs WHERE page = ?")?.execute([page])?;
        for (shelf, bits) in shelves {
            store.prepare_cached("INSERT INTO signs VALUES (?, ?, ?)")?.execute(params![shelf, page, bits])?;
        }
    }
    Ok(())
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|pair| f16::from_le_bytes(*pair).to_f32())
}

fn product(stored: &[u8], query: &[f32]) -> f32 {
    floats(stored).zip(query).map(|(a, b)| a * b).sum()
}
