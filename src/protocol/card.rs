//! The project card: what Muster found that a project's workspaces need.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub needs: Vec<Need>,
    /// The settings file that holds the user's answers.
    pub file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub kind: NeedKind,
    pub value: String,
    /// Where it was found, or what it is for.
    pub note: String,
    pub is_in_force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NeedKind {
    Check,
    Setup,
    Port,
    Gpu,
    Copy,
    Read,
}

impl NeedKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Check => "check",
            Self::Setup => "setup",
            Self::Port => "port",
            Self::Gpu => "gpu",
            Self::Copy => "copy",
            Self::Read => "read",
        }
    }

    /// It opens the sandbox, so it waits for the user's yes.
    pub fn takes_consent(self) -> bool {
        !matches!(self, Self::Check | Self::Setup)
    }
}
