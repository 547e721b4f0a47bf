//! What checks gave on each tree, and how long they took.

use super::{Store, json};
use crate::protocol::{Check, CheckSpec, CheckState, Result, TreeId, now_ms};
use rusqlite::params;
use serde::Serialize;
use serde_json::to_string;
use std::path::Path;

const KEPT_RUNS: i64 = 2000;
/// What a check meets besides its tree, such as installed packages and services, drifts.
const VALID_MS: i64 = 12 * 3600 * 1000;

impl Store {
    /// `setting` is whatever else than the tree bears on the result. Only a run that `is_timed` says how slow the check is.
    pub fn record_check(
        &self,
        root: &Path,
        tree: &TreeId,
        setting: &impl Serialize,
        check: &Check,
        is_timed: bool,
    ) -> Result<()> {
        if !check.has_run() && check.state != CheckState::TimedOut {
            return Ok(());
        }
        let result = to_string(check)?;
        let tree = as_run(tree, check);
        let (identity, millis) =
            (identity(&check.spec), check.duration_ms.filter(|_| is_timed).map(|millis| millis as i64));
        let row = params![
            root.to_string_lossy(),
            identity,
            tree,
            to_string(setting)?,
            now_ms(),
            check.state.name(),
            millis,
            result
        ];
        let id = self.insert("INSERT INTO check_runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        self.execute("DELETE FROM check_runs WHERE id <= ?", [id - KEPT_RUNS])
    }

    pub fn recorded_check(
        &self,
        root: &Path,
        tree: &TreeId,
        setting: &impl Serialize,
        spec: &CheckSpec,
    ) -> Result<Option<Check>> {
        let sql = "SELECT result FROM check_runs WHERE root = ? AND identity = ? AND tree = ? AND setting = ? AND at_ms > ? \
                   ORDER BY id DESC LIMIT 1";
        let row = params![root.to_string_lossy(), identity(spec), tree.0, to_string(setting)?, now_ms() - VALID_MS];
        Ok(self.query(sql, row, |row| json(row, 0))?.pop())
    }

    /// Whether the check has both passed and failed on this tree, in the setting of its latest run.
    pub fn has_differed(&self, root: &Path, tree: &TreeId, check: &Check) -> Result<bool> {
        let sql = "SELECT count(DISTINCT state) FROM check_runs WHERE root = ? AND identity = ? AND tree = ? \
                   AND state IN ('passed', 'failed') GROUP BY setting ORDER BY max(id) DESC LIMIT 1";
        let row = params![root.to_string_lossy(), identity(&check.spec), as_run(tree, check)];
        Ok(self.query(sql, row, |row| row.get::<_, i64>(0))? == [2])
    }

    /// A run that failed early says little, so the latest counts only if it passed or was the longer.
    pub fn last_duration(&self, root: &Path, spec: &CheckSpec) -> Result<Option<u64>> {
        let sql = "SELECT millis, state = 'passed' FROM check_runs WHERE root = ? AND identity = ? AND millis IS NOT NULL ORDER BY id DESC LIMIT 2";
        let runs = self.query(sql, params![root.to_string_lossy(), identity(spec)], |row| {
            Ok((row.get::<_, i64>(0)?, row.get(1)?))
        })?;
        let counted = if matches!(runs.first(), Some((_, true))) { 1 } else { 2 };
        Ok(runs.into_iter().take(counted).map(|(millis, _)| millis as u64).max())
    }
}

fn identity(spec: &CheckSpec) -> String {
    format!("{:?} {}", spec.dir, spec.command)
}

/// A pinned check is not the one that its command names on that tree.
fn as_run(tree: &TreeId, check: &Check) -> String {
    format!("{}{}", tree.0, if check.pinned.is_empty() { "" } else { " pinned" })
}
