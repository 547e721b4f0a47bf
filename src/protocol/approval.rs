//! What waits for the user in the one queue, and their answers.

use super::{ApprovalId, Deed, Petition, Proposal, TaskId};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What every refusal begins with, and what comes before the user's own reason in one.
pub const DENIED: &str = "Permission to ";
pub const USER_SAID: &str = "the user said: ";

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
    /// A program needs the terminal. The front end answers once it has cleared the screen, and passes bytes
    /// both ways until [`super::Event::TerminalFree`].
    Terminal {
        greeting: String,
    },
    /// The task's host is to run the call with this card, and answer with its outcome.
    HostCall {
        item: super::ItemId,
    },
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
    /// To an external agent or another provider, which sends the code to `vendor`.
    Delegate {
        agent: String,
        vendor: String,
    },
    /// An external agent would load these settings, which came with the repository and can run commands.
    Trust {
        agent: String,
        files: Vec<String>,
    },
    Agent(Petition),
    /// Something that Muster does for an agent, outside the sandbox. Rules match `subject`, and the user also sees `detail`.
    Outside {
        errand: Outside,
        subject: String,
        detail: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outside {
    WebFetch,
    PrivateAddress,
    WebSearch,
    Github,
    PullRequest,
    Weather,
    Notify,
    OpenLink,
    Mcp,
    Schedule,
    Host,
}

impl Outside {
    /// The names of the rules that cover it. "Always" saves the first.
    pub fn rules(self) -> &'static [&'static str] {
        match self {
            Self::WebFetch => &["web_fetch", "network"],
            Self::PrivateAddress => &["private"],
            Self::WebSearch => &["web_search", "network"],
            // The user's token opens private repositories, which the network alone does not.
            Self::Github => &["github"],
            Self::PullRequest => &["pull_request"],
            Self::Weather => &["weather", "network"],
            Self::Notify => &["notify"],
            Self::OpenLink => &["open_link"],
            Self::Mcp => &["mcp"],
            Self::Schedule => &["schedule"],
            Self::Host => &["host"],
        }
    }

    pub fn on(self, subject: impl Into<String>, detail: impl Into<String>) -> Permission {
        Permission::Outside { errand: self, subject: subject.into(), detail: detail.into() }
    }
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
            Self::Delegate { vendor, .. } => format!("send this project's code to {vendor}"),
            Self::Trust { files, .. } => format!("load the repository's {}", super::text::some_of(files)),
            Self::Outside { errand, .. } => match errand {
                Outside::WebFetch => "fetch a web page",
                Outside::PrivateAddress => "reach a private address",
                Outside::WebSearch => "search the web",
                Outside::Github => "read from GitHub",
                Outside::PullRequest => "open a pull request",
                Outside::Weather => "look up the weather",
                Outside::Notify => "send a message",
                Outside::OpenLink => "open a link in your browser",
                Outside::Mcp => "call an MCP server",
                Outside::Schedule => "change your schedules",
                Outside::Host => "use one of the host's tools",
            }
            .into(),
            Self::Agent(petition) => match petition.deed {
                Deed::Command => "run a command",
                Deed::Edit => "change files in its workspace",
                Deed::Read => "read",
                Deed::Web => "use the web",
                Deed::Other => "use a tool",
            }
            .into(),
        }
    }

    /// One yes holds for the project.
    pub fn is_asked_once(&self) -> bool {
        matches!(self, Self::Fetch(_) | Self::Delegate { .. } | Self::Trust { .. })
    }

    pub fn subject(&self) -> String {
        match self {
            Self::Confined { subject: text, .. } | Self::Unconfined(text) | Self::Network(text) | Self::Fetch(text) => {
                text.clone()
            }
            Self::Commit(subject) | Self::Push(subject) | Self::Outside { subject, .. } => subject.clone(),
            Self::Delegate { agent, .. } | Self::Trust { agent, .. } => agent.clone(),
            Self::Agent(petition) => petition.subject.clone(),
            Self::Read(path) | Self::Write(path) => path.display().to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Once,
    Always,
    /// One of an external agent's own "always" options.
    Standing(usize),
    Deny {
        reason: String,
    },
    Reply(String),
    Outcome(Box<super::Outcome>),
}
