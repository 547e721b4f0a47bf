//! Each conversation's tree of summaries, and the epoch that its requests are in.

use super::{Store, json};
use crate::protocol::{Error, ItemId, Outline, Result, Summary, SummaryId, TaskId};
use rusqlite::{Connection, Row, params};
use std::collections::HashMap;

const SELECT: &str = "SELECT id, level, first, last, coalesce(correction, text), correction NOT NULL FROM summaries";
const LATEST_LEAF: &str = "(SELECT id FROM summaries WHERE task = ?1 AND level = 0 ORDER BY last DESC LIMIT 1)";

/// Within one, each request extends the one before it.
#[derive(Clone, Debug, Default)]
pub struct Epoch {
    /// The last item that `opening` stands for.
    pub horizon: ItemId,
    pub opening: String,
    pub is_over: bool,
    pub revision: i64,
    /// A model, and the bytes of conversation that it has proved to take.
    pub limited: Option<(String, usize)>,
}

impl Store {
    pub fn epoch(&self, task: TaskId) -> Result<Epoch> {
        let read = |row: &Row| {
            let (horizon, opening, is_over) = (ItemId(row.get(0)?), row.get(1)?, row.get(2)?);
            Ok(Epoch { horizon, opening, is_over, revision: row.get(3)?, limited: json(row, 4)? })
        };
        let sql = "SELECT horizon, opening, is_over, revision, limited FROM epochs WHERE task = ?";
        Ok(self.query(sql, [task.0], read)?.pop().unwrap_or_default())
    }

    /// Call it before reading what the new opening is made from. A change after that ends the new epoch too.
    pub fn close_epoch(&self, task: TaskId) -> Result<()> {
        // Until `begin_epoch` it still counts as over, should a crash come between.
        self.execute("INSERT INTO epochs (task, is_over) VALUES (?, 2) ON CONFLICT DO UPDATE SET is_over = 2", [task.0])
    }

    /// For an agent that keeps its own history, and has been made to begin again.
    pub fn prolong_epoch(&self, task: TaskId) -> Result<()> {
        self.execute("INSERT INTO epochs (task) VALUES (?) ON CONFLICT DO UPDATE SET is_over = 0", [task.0])
    }

    pub fn begin_epoch(&self, task: TaskId, horizon: ItemId, opening: &str) -> Result<()> {
        self.atomically(|store| {
            store.execute(
                "UPDATE epochs SET horizon = ?, opening = ?, is_over = is_over = 1 WHERE task = ?",
                params![horizon.0, opening, task.0],
            )?;
            strip_signed_thinking(store, task, horizon)
        })
    }

    pub fn limit_epochs(&self, task: TaskId, model: &str, bytes: usize) -> Result<()> {
        let sql = "INSERT INTO epochs (task, limited) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET limited = ?2";
        self.execute(sql, params![task.0, serde_json::to_string(&(model, bytes))?])
    }

    /// The children of a node, or else those in force. Oldest first.
    pub fn outline(&self, task: TaskId, below: Option<SummaryId>) -> Result<Outline> {
        let sql = format!("{SELECT} WHERE task = ? AND parent IS ? ORDER BY first");
        let standing =
            self.query(&format!("SELECT standing FROM summaries WHERE id = {LATEST_LEAF}"), [task.0], |row| {
                row.get(0)
            })?;
        let summaries = self.query(&sql, params![task.0, below.map(|id| id.0)], read)?;
        Ok(Outline { standing: standing.into_iter().next().filter(|_| below.is_none()), summaries })
    }

    pub fn summary(&self, task: TaskId, id: SummaryId) -> Result<Summary> {
        let found = self.query(&format!("{SELECT} WHERE task = ? AND id = ?"), [task.0, id.0], read)?.pop();
        found.ok_or_else(|| Error::new(format!("task {task} has no summary s{id}")))
    }

    /// It takes the place of the nodes in force that it spans. Returns false, and stores nothing, if it has been overtaken.
    pub fn add_summary(&self, task: TaskId, revision: i64, summary: &Summary, standing: Option<&str>) -> Result<bool> {
        let Summary { level, first, last, text, .. } = summary;
        self.atomically(|store| {
            let sql = "SELECT coalesce((SELECT revision FROM epochs WHERE task = ?1), 0) = ?2 AND NOT EXISTS \
                       (SELECT 1 FROM summaries WHERE task = ?1 AND parent IS NULL AND level >= ?3 AND first <= ?5 AND last >= ?4)";
            if !store.query_row(sql, params![task.0, revision, level, first.0, last.0], |row| row.get(0))? {
                return Ok(false);
            }
            let sql = "INSERT INTO summaries (task, level, first, last, text, standing) VALUES (?, ?, ?, ?, ?, ?)";
            store.execute(sql, params![task.0, level, first.0, last.0, text, standing])?;
            let sql = "UPDATE summaries SET parent = ?1 WHERE task = ?2 AND parent IS NULL AND id != ?1 AND first >= ?3 AND last <= ?4";
            store.execute(sql, [store.last_insert_rowid(), task.0, first.0, last.0])?;
            Ok(true)
        })
    }

    /// The next request takes in the summaries as they are now.
    pub fn end_epoch(&self, task: TaskId) -> Result<()> {
        self.execute("INSERT INTO epochs (task, is_over) VALUES (?, 1) ON CONFLICT DO UPDATE SET is_over = 1", [task.0])
    }

    /// A node's own text is kept beside it. Without a node, this replaces the goal, the decisions and the open items.
    pub fn correct_summary(&self, task: TaskId, node: Option<SummaryId>, text: &str) -> Result<()> {
        self.atomically(|store| {
            let changed = match node {
                None => store.execute(
                    &format!("UPDATE summaries SET standing = ?2 WHERE id = {LATEST_LEAF}"),
                    params![task.0, text],
                ),
                Some(node) => store.execute(
                    "UPDATE summaries SET correction = ? WHERE task = ? AND id = ? AND parent IS NULL",
                    params![text, task.0, node.0],
                ),
            }?;
            revise(store, task).map(|()| changed)
        })
        .and_then(|changed| {
            let missing = Error::new(format!("task {task} has no such summary in force"))
                .hint("Correct one at the top of the tree.");
            if changed == 0 { Err(missing) } else { Ok(()) }
        })
    }
}

/// Ends the epoch, and voids any summary that is being written.
pub(super) fn revise(store: &Connection, task: TaskId) -> Result<()> {
    let sql = "INSERT INTO epochs (task, is_over, revision) VALUES (?, 1, 1) ON CONFLICT DO UPDATE SET is_over = 1, revision = revision + 1";
    Ok(store.execute(sql, [task.0]).map(drop)?)
}

/// The summaries of items before `from` stay.
pub(super) fn cut(store: &Connection, task: TaskId, from: ItemId) -> Result<()> {
    store.execute("DELETE FROM summaries WHERE task = ? AND last >= ?", [task.0, from.0])?;
    store.execute(
        "UPDATE epochs SET horizon = 0, opening = '', is_over = 1, revision = revision + 1 WHERE task = ?",
        [task.0],
    )?;
    Ok(())
}

/// `copies` has each item that was copied, in order, with its copy. The summaries of just those go along.
pub(super) fn copy(store: &Connection, from: TaskId, to: TaskId, copies: &[(i64, i64)]) -> Result<()> {
    let mut nodes = store
        .prepare("SELECT id, parent, first, last FROM summaries WHERE task = ? AND last <= ? ORDER BY level DESC")?;
    let (mut rows, mut made) = (nodes.query([from.0, copies.last().map_or(0, |it| it.0)])?, HashMap::new());
    while let Some(row) = rows.next()? {
        let (id, parent, first, last): (i64, Option<i64>, i64, i64) = row.try_into()?;
        let (first, last) = (copies.partition_point(|it| it.0 < first), copies.partition_point(|it| it.0 <= last));
        let sql = "INSERT INTO summaries SELECT NULL, ?, ?, level, ?, ?, text, correction, standing FROM summaries WHERE id = ?";
        let row = params![to.0, parent.and_then(|id| made.get(&id)), copies[first].1, copies[last.max(1) - 1].1, id];
        store.prepare_cached(sql)?.execute(row)?;
        made.insert(id, store.last_insert_rowid());
    }
    if made.is_empty() { Ok(()) } else { revise(store, to) }
}

/// A signature vouches for the history of the old epoch.
pub(super) fn strip_signed_thinking(store: &Connection, task: TaskId, after: ItemId) -> Result<()> {
    let sql = "UPDATE items SET source = json_set(source, '$.opaque', NULL) WHERE task = ? AND id > ? AND entry ->> 'kind' = 'thinking' \
               AND coalesce(source ->> '$.opaque.signature', source ->> '$.opaque.data', source ->> '$.opaque.reasoning_details') IS NOT NULL";
    Ok(store.execute(sql, [task.0, after.0]).map(drop)?)
}

fn read(row: &Row) -> rusqlite::Result<Summary> {
    let (id, level, first, last, text, is_corrected) = row.try_into()?;
    Ok(Summary { id: SummaryId(id), level, first: ItemId(first), last: ItemId(last), text, is_corrected })
}
