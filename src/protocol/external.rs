//! What an external agent tells Muster about itself, and what it asks for.

use super::Usage;
use serde::{Deserialize, Serialize};

/// An external agent's own record of a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub id: String,
    /// Agents report running totals. This much of them is in the ledger.
    pub counted: Usage,
    /// So is this, from single calls that its next total will include.
    #[serde(default)]
    pub advanced: Usage,
    /// It has been told where it is, and what came before it.
    pub is_briefed: bool,
}

/// A path, such as /etc/hosts, is none.
pub fn is_slash_command(message: &str) -> bool {
    message.split_whitespace().next().and_then(|word| word.strip_prefix('/')).is_some_and(|name| !name.contains('/'))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlashCommand {
    pub name: String,
    pub about: String,
}

/// An external agent's own approval request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Petition {
    pub deed: Deed,
    /// The command line, the files (one a line), the address, or the tool's name.
    pub subject: String,
    /// A diff, the arguments, or the agent's reason.
    pub detail: String,
    pub always: Vec<Standing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deed {
    Command,
    Edit,
    Read,
    Web,
    Other,
}

/// One of the agent's own ways to allow more than this once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub label: String,
    /// What the agent would write to its settings. Muster keeps it for the project, and hands it back at each start.
    pub rule: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Once,
    /// An index into the petition's `always`.
    Always(usize),
    Deny(String),
}
