//! Schedules and chores. Taking one is a single statement, so of two processes only one gets it.

use super::{Store, json};
use crate::protocol::{Chore, ChoreId, ChoreKind, ChoreState, Error, Result, Schedule, ScheduleId};
use rusqlite::{Row, params};
use serde_json::to_string as quoted;
use std::path::Path;

const CHORE: &str = "id, kind, key, text, state, task, fault";
/// Of those that the user has read of.
const KEPT: usize = 200;

impl Store {
    pub fn add_schedule(&self, schedule: Schedule) -> Result<Schedule> {
        let row = params![schedule.root.to_string_lossy(), schedule.due_ms, quoted(&schedule)?];
        let id = self.insert("INSERT INTO schedules (root, due_ms, record) VALUES (?, ?, ?)", row)?;
        Ok(Schedule { id: ScheduleId(id), ..schedule })
    }

    /// Soonest first.
    pub fn schedules(&self, root: Option<&Path>) -> Result<Vec<Schedule>> {
        let sql = "SELECT id, due_ms, record FROM schedules WHERE ?1 IS NULL OR root = ?1 ORDER BY due_ms NULLS LAST";
        self.query(sql, [root.map(Path::to_string_lossy)], schedule)
    }

    pub fn schedule(&self, id: ScheduleId) -> Result<Option<Schedule>> {
        Ok(self.query("SELECT id, due_ms, record FROM schedules WHERE id = ?", [id.0], schedule)?.pop())
    }

    pub fn remove_schedule(&self, id: ScheduleId) -> Result<Schedule> {
        let removed =
            self.query("DELETE FROM schedules WHERE id = ? RETURNING id, due_ms, record", [id.0], schedule)?.pop();
        removed.ok_or_else(|| Error::new(format!("there is no schedule {id}")).hint("See `muster schedule list`."))
    }

    /// Moves it on to `next`, or ends it, and records `run` with that. Returns false if another process came first.
    pub fn advance_schedule(&self, schedule: &Schedule, next: Option<i64>, run: Option<&str>) -> Result<bool> {
        self.atomically(|store| {
            let sql = "UPDATE schedules SET due_ms = ? WHERE id = ? AND due_ms = ?";
            if store.execute(sql, params![next, schedule.id.0, schedule.due_ms])? == 0 {
                return Ok(false);
            }
            store.execute("DELETE FROM schedules WHERE id = ? AND due_ms IS NULL", [schedule.id.0])?;
            let (root, kind, state) =
                (schedule.root.to_string_lossy(), quoted(&ChoreKind::Schedule)?, quoted(&ChoreState::Taken)?);
            let sql = "INSERT INTO chores (root, kind, key, text, state) SELECT ?1, ?2, ?3, ?4, ?5 WHERE ?3 NOT NULL";
            store.execute(sql, params![root, kind, run, schedule.assignment.prompt, state])?;
            Ok(true)
        })
    }

    /// Absent if the project has or had one with that key.
    pub fn add_chore(&self, root: &Path, kind: ChoreKind, key: &str, text: &str) -> Result<Option<Chore>> {
        let sql = format!(
            "INSERT OR IGNORE INTO chores (root, kind, key, text, state) VALUES (?, ?, ?, ?, ?) RETURNING {CHORE}"
        );
        let row = params![root.to_string_lossy(), quoted(&kind)?, key, text, quoted(&ChoreState::Waiting)?];
        Ok(self.query(&sql, row, chore)?.pop())
    }

    /// Oldest first: all that the user has not read of, and the latest of the others.
    pub fn chores(&self, root: &Path) -> Result<Vec<Chore>> {
        let sql = format!(
            "SELECT {CHORE} FROM chores WHERE root = ?1 AND (state != ?2 OR id IN \
             (SELECT id FROM chores WHERE root = ?1 ORDER BY id DESC LIMIT {KEPT})) ORDER BY id"
        );
        self.query(&sql, params![root.to_string_lossy(), quoted(&ChoreState::Seen)?], chore)
    }

    pub fn save_chore(&self, chore: &Chore) -> Result<()> {
        let row = params![quoted(&chore.state)?, chore.task.map(|task| task.0), chore.fault, chore.id.0];
        self.execute("UPDATE chores SET state = ?, task = ?, fault = ? WHERE id = ?", row)
    }

    /// Returns false if it was not in the state `from`.
    pub fn move_chore(&self, id: ChoreId, from: ChoreState, to: ChoreState) -> Result<bool> {
        let sql = "UPDATE chores SET state = ? WHERE id = ? AND state = ? RETURNING id";
        Ok(!self.query(sql, params![quoted(&to)?, id.0, quoted(&from)?], |_| Ok(()))?.is_empty())
    }

    pub fn hand_over_chores(&self, task: crate::protocol::TaskId) -> Result<()> {
        self.execute("UPDATE chores SET state = ? WHERE task = ?", params![quoted(&ChoreState::Seen)?, task.0])
    }

    /// The backlog stays.
    pub(super) fn stop_schedules_and_chores(&self) -> Result<()> {
        let row = [quoted(&ChoreState::Done)?, quoted(&ChoreState::Waiting)?];
        self.execute("UPDATE chores SET state = ? WHERE state = ? AND task NOT NULL", row)?;
        self.execute("UPDATE schedules SET due_ms = NULL", [])
    }

    /// Its task's process has died. It is reported, and not begun again.
    pub fn abandon_chores(&self, task: crate::protocol::TaskId) -> Result<()> {
        let row = params![quoted(&ChoreState::Done)?, task.0, quoted(&ChoreState::Taken)?];
        self.execute("UPDATE chores SET state = ? WHERE task = ? AND state = ?", row)
    }
}

fn schedule(row: &Row) -> rusqlite::Result<Schedule> {
    Ok(Schedule { id: ScheduleId(row.get(0)?), due_ms: row.get(1)?, ..json(row, 2)? })
}

fn chore(row: &Row) -> rusqlite::Result<Chore> {
    let task = row.get::<_, Option<i64>>(5)?.map(crate::protocol::TaskId);
    Ok(Chore {
        id: ChoreId(row.get(0)?),
        kind: json(row, 1)?,
        key: row.get(2)?,
        text: row.get(3)?,
        state: json(row, 4)?,
        task,
        fault: row.get(6)?,
    })
}
