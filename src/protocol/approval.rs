//! What waits for the user in the one queue, and their answers.

use super::{ApprovalId, Proposal, TaskId};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub id: ApprovalId,
    pub task: TaskId,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `always` holds the rules that answering "always" would save.
    Permission {
        permission: Permission,
        always: Vec<String>,
    },
    Question {
        text: String,
        choices: Vec<String>,
    },
    /// A reply is a yes, with another commit message.
    Delivery(Proposal),
    /// Git must prompt for a passphrase. The front end answers once it has let go of the terminal,
    /// and takes it back at [`super::Event::TerminalFree`].
    Terminal,
}

/// Something that the permission policy decides on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    /// Free unless a rule denies it: the tool stays inside the sandbox.
    Confined {
        tool: String,
        subject: String,
    },
    /// A command line with no sandbox around it.
    Unconfined(String),
    /// A command line with the network.
    Network(String),
    /// The package manager's download command, with the network.
    Fetch(String),
    Read(PathBuf),
    Write(PathBuf),
    /// To this branch, with nobody there to confirm.
    Commit(String),
    Push(String),
}

impl Permission {
    /// Completes "wants to …".
    pub fn action(&self) -> String {
        match self {
            Self::Confined { tool, .. } => format!("use {tool}"),
            Self::Unconfined(_) => "run a command without a sandbox".into(),
            Self::Network(_) => "use the network".into(),
            Self::Fetch(_) => "download the project's dependencies".into(),
            Self::Read(_) => "read outside its workspace".into(),
            Self::Write(_) => "write outside its workspace".into(),
            Self::Commit(_) => "commit".into(),
            Self::Push(_) => "push".into(),
        }
    }

    pub fn subject(&self) -> String {
        match self {
            Self::Confined { subject: text, .. } | Self::Unconfined(text) | Self::Network(text) | Self::Fetch(text) => {
                text.clone()
            }
            Self::Commit(branch) | Self::Push(branch) => branch.clone(),
            Self::Read(path) | Self::Write(path) => path.display().to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Once,
    Always,
    Deny { reason: String },
    Reply(String),
}
