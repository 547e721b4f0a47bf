//! Loops and their issues. A running issue names its process, and no other writes it while that one lives.

use super::{Store, json};
use crate::protocol::{
    Error, ErrorKind, Issue, IssueId, IssueState, LoopId, LoopTerms, ProcessId, Result, TaskId, now_ms,
};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde_json::to_string;
use std::path::Path;

impl Store {
    pub fn save_loop(&self, key: &str, terms: &LoopTerms) -> Result<LoopId> {
        let sql = "INSERT INTO loops (key, record) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET record = ?2 RETURNING id";
        Ok(self.query(sql, [key, &to_string(terms)?], |row| row.get(0).map(LoopId))?[0])
    }

    pub fn loop_terms(&self, id: LoopId) -> Result<LoopTerms> {
        let terms = self.query("SELECT record FROM loops WHERE id = ?", [id.0], |row| json(row, 0))?.pop();
        terms.ok_or_else(|| Error::new(format!("there is no loop {id}")))
    }

    /// Returns the earlier one instead, if the loop has one with that request's id.
    pub fn add_issue(&self, issue: Issue) -> Result<Issue> {
        self.atomically(|store| {
            let (looped, request) = (issue.looped.0, &issue.request.request_id);
            let sql = "SELECT id, record FROM issues WHERE loop = ? AND request = ?";
            if let Some(earlier) = store.query_row(sql, params![looped, request], read).optional()? {
                return Ok(earlier);
            }
            let row = params![looped, request, issue.root.to_string_lossy(), issue.state.name(), to_string(&issue)?];
            let sql = "INSERT INTO issues (loop, request, root, state, record) VALUES (?, ?, ?, ?, ?)";
            Ok(Issue { id: IssueId(store.prepare_cached(sql)?.insert(row)?), ..issue })
        })
    }

    pub fn issue(&self, id: IssueId) -> Result<Issue> {
        load(&self.connection(), id).map(|(issue, _)| issue)
    }

    /// Oldest first.
    pub fn issues(&self, looped: Option<LoopId>, root: Option<&Path>) -> Result<Vec<Issue>> {
        let sql =
            "SELECT id, record FROM issues WHERE (?1 IS NULL OR loop = ?1) AND (?2 IS NULL OR root = ?2) ORDER BY id";
        self.query(sql, params![looped.map(|id| id.0), root.map(Path::to_string_lossy)], read)
    }

    /// The first `limit` in that state.
    pub fn issues_in(
        &self,
        state: IssueState,
        looped: LoopId,
        root: Option<&Path>,
        limit: usize,
    ) -> Result<Vec<Issue>> {
        let sql = "SELECT id, record FROM issues WHERE state = ? AND loop = ? AND (?3 IS NULL OR root = ?3) ORDER BY id LIMIT ?4";
        self.query(sql, params![state.name(), looped.0, root.map(Path::to_string_lossy), limit as i64], read)
    }

    pub fn issue_of(&self, task: TaskId, state: IssueState) -> Result<Option<Issue>> {
        let sql = "SELECT id, record FROM issues WHERE state = ? AND record ->> 'task' = ?";
        Ok(self.query(sql, params![state.name(), task.0], read)?.pop())
    }

    pub fn running_issues(&self) -> Result<Vec<(IssueId, ProcessId)>> {
        let sql = "SELECT id, process FROM issues WHERE state = 'running'";
        self.query(sql, [], |row| Ok((IssueId(row.get(0)?), ProcessId(row.get(1)?))))
    }

    /// Absent if another process came first, or the loop has `most` running.
    pub fn take_issue(&self, id: IssueId, process: ProcessId, most: u32) -> Result<Option<Issue>> {
        self.atomically(|store| {
            let (mut issue, sql) =
                (load(store, id)?.0, "SELECT count(*) FROM issues WHERE state = 'running' AND loop = ?");
            let running: u32 = store.prepare_cached(sql)?.query_row([issue.looped.0], |row| row.get(0))?;
            if issue.state != IssueState::Queued || running >= most {
                return Ok(None);
            }
            (issue.state, issue.blocked) = (IssueState::Running, None);
            issue.reason.take_if(|_| issue.ending.is_none());
            save(store, &mut issue, process).map(|()| Some(issue))
        })
    }

    /// Only `process` can change one that it is running.
    pub fn change_issue(
        &self,
        id: IssueId,
        process: ProcessId,
        change: impl FnOnce(&mut Issue) -> Result<()>,
    ) -> Result<Issue> {
        let changed = self.atomically(|store| {
            let (mut issue, runner) = match load(store, id) {
                Ok(found) => found,
                Err(error) => return Ok(Err(error)),
            };
            if let Some(runner) = runner.filter(|runner| *runner != process) {
                return Ok(Err(
                    Error::new(format!("issue {id} is running in another Muster")).kind(ErrorKind::Elsewhere(runner))
                ));
            }
            change(&mut issue)
                .map_or_else(|error| Ok(Err(error)), |()| save(store, &mut issue, process).map(|()| Ok(issue)))
        });
        changed?
    }

    /// For a restored copy, where nothing starts by itself.
    pub(super) fn stop_issues(&self) -> Result<()> {
        let sql = "UPDATE issues SET state = 'cancelled', process = NULL, \
                   record = json_set(record, '$.state', 'cancelled', '$.reason', 'a checkpoint was restored') \
                   WHERE state IN ('queued', 'running')";
        self.execute(sql, [])
    }
}

fn load(store: &Connection, id: IssueId) -> Result<(Issue, Option<ProcessId>)> {
    let both = |row: &Row| Ok((read(row)?, row.get::<_, Option<i64>>(2)?.map(ProcessId)));
    let found = store.prepare_cached("SELECT id, record, process FROM issues WHERE id = ?")?.query_row([id.0], both);
    let unknown =
        || Error::new(format!("there is no issue {id}")).hint("See `muster loop list`.").kind(ErrorKind::NoSuchTask);
    found.optional()?.ok_or_else(unknown)
}

fn save(store: &Connection, issue: &mut Issue, process: ProcessId) -> Result<()> {
    issue.updated_ms = now_ms();
    let row = params![
        issue.state.name(),
        (issue.state == IssueState::Running).then_some(process.0),
        to_string(issue)?,
        issue.id.0
    ];
    Ok(store
        .prepare_cached("UPDATE issues SET state = ?, process = ?, record = ? WHERE id = ?")?
        .execute(row)
        .map(drop)?)
}

fn read(row: &Row) -> rusqlite::Result<Issue> {
    Ok(Issue { id: IssueId(row.get(0)?), ..json(row, 1)? })
}
