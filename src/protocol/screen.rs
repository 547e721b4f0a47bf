//! What passes between an engine and the screen that attends it, which may be in another process.

use super::{Options, TaskId};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A workstation as it was left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Desk {
    pub tasks: Vec<TaskId>,
    pub selected: Option<TaskId>,
    /// The one without a task would start a new one.
    pub drafts: Vec<(Option<TaskId>, String)>,
    /// For new tasks.
    pub options: Options,
}

/// The settings that only the screen needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Appearance {
    pub theme: String,
    pub keymap: String,
    pub is_ascii: bool,
    pub takes_mouse: bool,
    pub layout: Arrangement,
}

/// Each width is a percentage of the screen's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Arrangement {
    pub tasks: Option<f32>,
    pub review: Option<f32>,
    pub hides_tasks: bool,
    pub hides_review: bool,
    pub pins_thinking: bool,
}

/// A setting that the workstation keeps for the user.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Preference {
    Model,
    Agent,
    Theme,
    Keymap,
    Layout,
}

/// A running Muster, as others find it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    pub version: String,
    /// Whoever connects must know it, and no sandbox can read it.
    pub secret: String,
    /// Set on a workstation.
    pub project: Option<PathBuf>,
}

/// From the screen to the program that has borrowed its terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConsoleInput {
    Keys(Vec<u8>),
    Size { columns: u16, rows: u16 },
    HangUp,
}

/// The variables that belong to one login and terminal. Attaching replaces them.
pub const LOGIN_VARIABLES: &[&str] = &[
    "SSH_AUTH_SOCK",
    "SSH_AGENT_PID",
    "SSH_ASKPASS",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "GPG_TTY",
    "KRB5CCNAME",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "TERM",
    "COLORTERM",
    "TERM_PROGRAM",
    "TMUX",
];
