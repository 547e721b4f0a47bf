//! What an agent can reach through `use`, as the user sees it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FurtherTool {
    pub name: String,
    pub kind: FurtherKind,
    pub about: String,
    /// Why it cannot be called as things are.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FurtherKind {
    SelfMade,
    Skill,
    Mcp,
    BuiltIn,
}

impl FurtherKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::SelfMade => "self-made",
            Self::Skill => "skill",
            Self::Mcp => "mcp",
            Self::BuiltIn => "built-in",
        }
    }
}
