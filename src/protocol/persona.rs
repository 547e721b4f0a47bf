//! Personas, and the introduction that they begin with.

use super::TaskId;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// All that a persona's file may hold, so it cannot grant a permission.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Character {
    pub name: String,
    pub role: String,
    #[serde(default)]
    pub voice: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Persona {
    /// Its file's name.
    pub id: String,
    /// Or why its file cannot be read.
    pub character: super::Result<Character>,
    /// Absent for a template that has not been used.
    pub file: Option<PathBuf>,
    pub conversation: Option<TaskId>,
    pub tasks: Vec<TaskId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Met {
    pub persona: String,
    pub task: TaskId,
    pub draft: String,
    /// The answers so far, unless the introduction is over. An empty one was skipped.
    pub introduction: Option<Vec<String>>,
}

/// Each question, and what leads its answer as a memory.
pub const INTRODUCTION: [(&str, &str); 4] = [
    ("What should I call you?", "Call me"),
    ("What should I know of your work or situation?", "My context:"),
    ("What are you interested in?", "My interests:"),
    ("How do you like your answers?", "The style that I prefer:"),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consent {
    /// The answers wait, and no agent gets them.
    NotYet,
    ThisPersona,
    AllPersonas,
    Discard,
}
