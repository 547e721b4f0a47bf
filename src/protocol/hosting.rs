//! What another program brings to a task that it converses with.

use super::{TaskId, ToolSpec};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// It holds while the process has the task, and is not stored, since a server's variables may be secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosting {
    /// They follow Muster's own system prompt.
    pub instructions: Option<String>,
    pub tools: Vec<HostTool>,
    /// Names of tools, skills and servers that are not on offer.
    pub withheld: Vec<String>,
    pub has_no_tools: bool,
    pub servers: BTreeMap<String, HostServer>,
}

impl Hosting {
    pub fn withholds(&self, name: &str) -> bool {
        self.withheld.iter().any(|withheld| withheld == name)
    }
}

/// One that the host runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostTool {
    pub spec: ToolSpec,
    /// Above 0, each call needs an approval.
    pub tier: i32,
}

/// An MCP server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostServer {
    Command { words: Vec<String>, variables: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

/// A host's own name for a task in a project, with what it must know of that after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub task: TaskId,
    pub name: String,
    pub note: String,
}

/// Which of them to find.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bookmarked {
    Task(TaskId),
    /// In the project that holds the folder, or in all.
    Named(String, Option<PathBuf>),
}
