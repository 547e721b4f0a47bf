//! Bringing a change to the user: into their files, a commit or a branch.

use super::{Change, Error, ErrorKind, Result, Stat, TaskId, TreeId, Verdict, Verification, text};
use serde::{Deserialize, Serialize};

/// What must hold before anything is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    /// One of these verdicts on the tree that would result.
    Checked(Vec<Verdict>),
    SkipChecks,
}

impl Gate {
    /// For a person: nothing worse than old failures, or than the verdict that they have `seen` on this very change.
    pub fn knowing(seen: Option<Verdict>) -> Self {
        match seen.unwrap_or(Verdict::Verified).max(Verdict::NoRegressions) {
            Verdict::Failed => Self::SkipChecks,
            worst => Self::Checked(Verdict::ALL.into_iter().filter(|verdict| *verdict <= worst).collect()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Landing {
    Done(Decided),
    /// The tree that would result did not pass the gate. Nothing was written.
    Held(Box<Verification>),
    /// The change overlaps the user's edits. Nothing was written.
    Conflict(Vec<Conflict>),
}

impl Landing {
    /// For a caller with nobody to offer the next step to.
    pub fn or_error(self, task: TaskId) -> Result<Decided> {
        match self {
            Self::Done(decided) => Ok(decided),
            Self::Held(run) if run.was_stopped() => {
                Err(Error::new("nothing was accepted: its checks were stopped").kind(ErrorKind::Checks))
            }
            Self::Held(run) => {
                let message =
                    format!("nothing was accepted, since the result would be {}: {}", run.headline(), run.shortfall());
                Err(Error::new(message).hint("Mend that, or pass --anyway.").kind(ErrorKind::Checks))
            }
            Self::Conflict(conflicts) => {
                let files = Conflict::files(&conflicts);
                let shown: String =
                    conflicts.iter().take(3).map(|it| format!("\n{}:\n{}", it.path, it.excerpt)).collect();
                Err(Error::new(format!("nothing was accepted: the change overlaps other edits in {files}"))
                    .hint(format!("To have the agent resolve it: muster task resume {task} --resolve{shown}")))
            }
        }
    }
}

/// What an accept, a reject or an undo did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    pub stat: Stat,
    /// As the transcript has it.
    pub summary: String,
    /// What else the user should know.
    pub caveats: Vec<String>,
    pub commit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub path: String,
    /// Both sides between conflict markers, or words where markers do not fit.
    pub excerpt: String,
}

impl Conflict {
    /// As a phrase.
    pub fn files(all: &[Self]) -> String {
        text::some_of(&Vec::from_iter(all.iter().map(|conflict| &conflict.path)))
    }
}

/// How a task's work goes into git.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Delivery {
    /// Drafted where absent.
    pub message: Option<String>,
    /// A new branch, which leaves the checkout as it is. Absent means the current one.
    pub branch: Option<String>,
    pub push: bool,
    /// It needs a new branch, and a push.
    pub pull_request: bool,
}

/// A delivery as the user confirms it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    /// Absent where there is only something to push.
    pub message: Option<String>,
    /// Completes "wants to …".
    pub action: String,
    pub facts: Vec<(super::Tone, String)>,
}

/// A commit that an agent made in its workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentCommit {
    pub message: String,
    /// Its parent's tree and its own.
    pub change: Change,
    /// Shared by those made since the workspace last took on the user's refs.
    pub series: u64,
}

/// The branch that a task's change last went to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Branched {
    pub name: String,
    /// The task's head at the time.
    pub head: TreeId,
}

/// Where a task stood when a message from the user reached its agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// From 1.
    pub number: usize,
    pub item: super::ItemId,
    pub message: String,
    pub change: Change,
}
