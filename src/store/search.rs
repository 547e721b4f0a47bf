//! Looking through what was said in a project.

use super::{Store, json};
use crate::protocol::{Entry, Hit, ItemId, Result, TaskId, text};
use rusqlite::params;
use std::path::Path;

const MOST_HITS: usize = 200;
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

    /// Latest first, in any letter case.
    pub fn search(&self, root: &Path, task: Option<TaskId>, query: &str) -> Result<Vec<Hit>> {
        let pattern = regex::RegexBuilder::new(&regex::escape(query)).case_insensitive(true).build()?;
        // The stored form is JSON, so only a query that JSON leaves as it is can be looked for there first.
        let is_plain = serde_json::to_string(query)?.len() == query.len() + 2;
        let sql = "SELECT task, items.id, entry FROM items CROSS JOIN tasks ON tasks.id = task \
                   WHERE root = ?1 AND (?2 IS NULL OR task = ?2) ORDER BY items.id DESC";
        let connection = self.connection();
        let mut statement = connection.prepare_cached(sql)?;
        let (mut rows, mut hits) = (statement.query(params![root.to_string_lossy(), task.map(|id| id.0)])?, Vec::new());
        while let Some(row) = rows.next()?
            && hits.len() < MOST_HITS
        {
            if is_plain && !pattern.is_match(row.get_ref(2)?.as_str()?) {
                continue;
            }
            let whole = json::<Entry>(row, 2)?.whole_text();
            if let Some(found) = pattern.find(&whole) {
                let line = whole[..found.start()].rfind('\n').map_or(0, |newline| newline + 1);
                let excerpt = text::headline(
                    &whole[line.max(whole.floor_char_boundary(found.start().saturating_sub(30)))..],
                    120,
                );
                hits.push(Hit { task: TaskId(row.get(0)?), item: ItemId(row.get(1)?), excerpt });
            }
        }
        Ok(hits)
    }
}
