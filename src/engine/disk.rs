//! Keeps the workspaces within the limit on disk.

use super::{Engine, locked};
use crate::protocol::{Result, now_ms};
use crate::workspace::{blocking, tidy};
use std::path::Path;
use std::sync::Arc;

/// After a task's last turn, whatever the limit on disk.
const OUTPUTS_KEPT_MS: i64 = 30 * 24 * 3600 * 1000;

impl Engine {
    /// Returns the bytes in use before and after. Past the limit, idle tasks give back their folders, which saves their work.
    pub(super) async fn tidy(self: &Arc<Self>, limit: u64) -> Result<(u64, u64)> {
        let sweep = || {
            let engine = self.clone();
            blocking(move || {
                tidy::tidy(&engine.setup.paths, limit, |id| {
                    engine
                        .store
                        .task(id)
                        .is_ok_and(|task| !task.has_pending_change() && task.turn_ms + OUTPUTS_KEPT_MS < now_ms())
                })
            })
        };
        let first = sweep().await?;
        let mut idle: Vec<_> = locked(&self.tasks).values().cloned().collect();
        idle.sort_by_key(|live| live.task().turn_ms);
        // The latest is the one that the user is most likely to go on with.
        idle.pop();
        if first.after <= limit || idle.is_empty() {
            return Ok((first.before, first.after));
        }
        for live in idle.iter().filter(|live| live.can_spare_workspace()) {
            live.release_workspace().await?;
        }
        Ok((first.before, sweep().await?.after))
    }

    pub(super) fn disk_limit(&self, root: &Path) -> Result<u64> {
        Ok((self.rules(root)?.config.settings.disk_limit_gb * 1e9) as u64)
    }

    /// A failure is met again at the next time, or by `muster clean`.
    pub(super) async fn tidy_if_due(self: &Arc<Self>, root: &Path) {
        if let Some(limit) = tidy::is_due(&self.setup.paths).then(|| self.disk_limit(root).ok()).flatten() {
            self.tidy(limit).await.ok();
        }
    }
}
