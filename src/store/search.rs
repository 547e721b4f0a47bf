//! Looking through what was said in a project.

use super::terms::{self, Term};
use super::{Store, json};
use crate::protocol::{Entry, Hit, ItemId, Result, TaskId, text};
use rayon::prelude::*;
use rusqlite::params;
use std::path::Path;

const MOST_HITS: usize = 200;
const MOST_READ: i64 = 3000;
const MOST_SAID: i64 = 500;

impl Store {
    /// The user's own messages, latest first and each once.
    pub fn said(&self, root: &Path) -> Result<Vec<String>> {
        let sql = "SELECT entry FROM turns JOIN tasks ON tasks.id = turns.task JOIN items ON items.id = item \
                   WHERE root = ? AND parent IS NULL ORDER BY item DESC LIMIT ?";
        let mut said =
            self.query(sql, params![root.to_string_lossy(), MOST_SAID], |row| Ok(json::<Entry>(row, 0)?.whole_text()))?;
        let mut seen = std::collections::HashSet::new();
        said.retain(|text| seen.insert(text.clone()));
        Ok(said)
    }

    /// Latest first, in any letter case. Across conversations, `query` must begin where a word does.
    pub fn search(&self, root: &Path, task: Option<TaskId>, query: &str) -> Result<Vec<Hit>> {
        let (root, words) = (root.to_string_lossy(), terms::words(query));
        if task.is_some() || words.is_empty() {
            let filter = if task.is_some() { "task = ?2" } else { "?2 IS NULL" };
            let sql = format!(
                "SELECT task, items.id, entry FROM items CROSS JOIN tasks ON tasks.id = task WHERE root = ?1 AND {filter} ORDER BY items.id DESC"
            );
            return self.holding(query, &sql, params![root, task.map(|id| id.0)]);
        }
        while self.index_items(5000)? {}
        let sql = "SELECT task, items.id, entry FROM words CROSS JOIN items ON items.id = words.rowid CROSS JOIN tasks ON tasks.id = task \
                   WHERE words MATCH ? AND root = ? ORDER BY words.rowid DESC";
        let quoted = Vec::from_iter(words.iter().map(|word| format!("\"{word}\"")));
        let (all, whole) = (quoted.join(" "), quoted[..quoted.len() - 1].join(" "));
        // Where the words before the last are rare together, reading their rows is quickest.
        let beyond = "SELECT 1 FROM words WHERE words MATCH ? LIMIT 1 OFFSET ?";
        if !whole.is_empty() && self.query(beyond, params![whole, MOST_READ], |_| Ok(()))?.is_empty() {
            return self.holding(query, sql, params![whole, root]);
        }
        // The start of a common word is slow to look up, and the word itself fills the list.
        match self.holding(query, sql, params![all, root])? {
            hits if hits.len() == MOST_HITS => Ok(hits),
            _ => self.holding(query, sql, params![format!("{all}*"), root]),
        }
    }

    /// Those of the rows that hold `query`.
    fn holding(&self, query: &str, sql: &str, params: impl rusqlite::Params) -> Result<Vec<Hit>> {
        let pattern = regex::RegexBuilder::new(&regex::escape(query)).case_insensitive(true).build()?;
        // The stored form is JSON, so only a query that JSON leaves as it is can be looked for there first.
        let is_plain = serde_json::to_string(query)?.len() == query.len() + 2;
        let connection = self.connection();
        let mut statement = connection.prepare_cached(sql)?;
        let (mut rows, mut hits) = (statement.query(params)?, Vec::new());
        while let Some(row) = rows.next()?
            && hits.len() < MOST_HITS
        {
            if is_plain && !pattern.is_match(row.get_ref(2)?.as_str()?) {
                continue;
            }
            let whole = json::<Entry>(row, 2)?.whole_text();
            if let Some(found) = pattern.find(&whole) {
                let line = whole[..found.start()].rfind('\n').map_or(0, |newline| newline + 1);
                let start = line.max(whole.floor_char_boundary(found.start().saturating_sub(30)));
                hits.push(Hit {
                    task: TaskId(row.get(0)?),
                    item: ItemId(row.get(1)?),
                    excerpt: text::headline(&whole[start..], 120),
                });
            }
        }
        Ok(hits)
    }

    /// One conversation's items that have some of the terms, best first.
    pub fn items_by_terms(&self, task: TaskId, terms: &mut [Term], limit: usize) -> Result<Vec<ItemId>> {
        while self.index_items(5000)? {}
        let found = self.by_terms(terms, "CROSS JOIN items ON id = words.rowid WHERE task = ?2", &task.0, limit)?;
        Ok(found.into_iter().map(ItemId).collect())
    }

    pub fn has_unindexed(&self, count: usize) -> Result<bool> {
        Ok(!self.query("SELECT 1 FROM unindexed LIMIT 1 OFFSET ?", [count as i64], |_| Ok(()))?.is_empty())
    }

    /// Indexes up to `limit` items, and returns whether more wait. Copies of memories are left out, so that forgetting leaves no trace.
    pub fn index_items(&self, limit: usize) -> Result<bool> {
        let sql = "SELECT item, entry FROM unindexed LEFT JOIN items ON id = item ORDER BY item LIMIT ?";
        let waiting: Vec<(i64, Option<String>)> = self.query(sql, [limit as i64], |row| row.try_into())?;
        let terms = |(_, entry): &(i64, Option<String>)| {
            let entry = serde_json::from_str(entry.as_ref()?).ok().filter(|it| !matches!(it, Entry::Recalled(_)))?;
            Some(terms::indexed(&Entry::whole_text(&entry)))
        };
        let terms: Vec<_> = waiting.par_iter().map(terms).collect();
        if !waiting.is_empty() {
            self.atomically(|store| {
                for ((id, entry), terms) in waiting.iter().zip(terms) {
                    // One that has changed since it was read waits for the next time.
                    let sql = "DELETE FROM unindexed WHERE item = ?1 AND ?2 IS (SELECT entry FROM items WHERE id = ?1)";
                    store.prepare_cached(sql)?.execute(params![id, entry])?;
                    let sql = "INSERT OR REPLACE INTO words (rowid, terms) VALUES (?, ?)";
                    store.prepare_cached(sql)?.execute(params![id, terms.unwrap_or_default()])?;
                }
                Ok(())
            })?;
        }
        Ok(waiting.len() == limit)
    }
}
