//! Checks, and the verdict that their results give on one tree.

use super::{Blocked, TreeId};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckSpec {
    pub name: String,
    pub command: String,
    /// Where it runs, relative to the project's root. Absent means the task's folder.
    pub dir: Option<PathBuf>,
    pub when: When,
    pub timeout_s: u64,
    pub lock: Option<String>,
}

impl CheckSpec {
    pub fn new(name: impl Into<String>, command: impl Into<String>) -> Self {
        Self { name: name.into(), command: command.into(), dir: None, when: When::Turn, timeout_s: 600, lock: None }
    }
}

/// Ordered: each occasion also runs the checks of the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Turn,
    Accept,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    pub tree: TreeId,
    pub checks: Vec<Check>,
}

impl Verification {
    /// Absent while a check is still to finish.
    pub fn verdict(&self) -> Option<Verdict> {
        let any = |test: fn(&Check) -> bool| self.checks.iter().any(test);
        if any(|check| matches!(check.state, CheckState::Queued | CheckState::Running { .. })) {
            None
        } else if any(Check::has_failed) {
            Some(Verdict::Failed)
        } else if any(Check::is_owed) || !any(|check| check.state == CheckState::Passed) {
            Some(Verdict::Unverified)
        } else {
            Some(Verdict::Verified)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub spec: CheckSpec,
    pub state: CheckState,
    pub exit_code: Option<i32>,
    pub duration_ms: Option<u64>,
    pub output: String,
    /// Files whose definition of this check was taken from the starting tree, since the change alters it.
    pub pinned: Vec<String>,
}

impl Check {
    pub fn has_failed(&self) -> bool {
        matches!(
            self.state,
            CheckState::Failed | CheckState::TimedOut | CheckState::Blocked(_) | CheckState::CouldNotRun
        )
    }

    /// The output, followed by what else a reader needs to make sense of it.
    pub fn details(&self) -> String {
        let blocked = if let CheckState::Blocked(blocked) = &self.state { Some(blocked.to_string()) } else { None };
        let pinned = self
            .pinned
            .iter()
            .map(|file| format!("The change alters this check in {file}. It ran as it was defined before."));
        [self.output.trim_end().to_owned()].into_iter().chain(blocked).chain(pinned).collect::<Vec<_>>().join("\n")
    }

    /// It has yet to run before the tree can be verified.
    pub fn is_owed(&self) -> bool {
        self.state == CheckState::Cancelled || (self.state == CheckState::Deferred && self.spec.when == When::Accept)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    /// Its occasion has not come.
    Deferred,
    Queued,
    Running {
        since_ms: i64,
    },
    Passed,
    Failed,
    TimedOut,
    Blocked(Blocked),
    CouldNotRun,
    Cancelled,
}

impl CheckState {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Deferred => "not run yet",
            Self::Queued => "queued",
            Self::Running { .. } => "running",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Blocked(_) => "blocked",
            Self::CouldNotRun => "could not run",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Verified,
    Unverified,
    Failed,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Unverified => "unverified",
            Self::Failed => "failed",
        }
    }
}
