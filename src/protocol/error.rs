//! The one error type: what happened, to what, and what to do next.

use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

/// The distinctions that a caller acts on, such as by choosing an exit code.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Other,
    /// The agent or its model failed, as opposed to Muster or its set-up.
    Agent,
    /// The conversation is too long for the model.
    Overflow,
    /// The next call could cost more than is left.
    Ceiling(super::Reached),
    Checks,
    Credentials,
    /// Another Muster owns it, and the command must go there.
    Elsewhere(super::ProcessId),
    NoSuchTask,
    Usage,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Other, message: message.into(), hint: None }
    }

    pub fn agent(message: impl Into<String>) -> Self {
        Self::new(message).kind(ErrorKind::Agent)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(message).kind(ErrorKind::Usage)
    }

    pub fn kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.hint {
            Some(hint) => write!(f, "{}. {hint}", self.message.trim_end_matches(['.', '\n'])),
            None => f.write_str(&self.message),
        }
    }
}

/// `Error` is deliberately no `std::error::Error`, so that `?` takes any library's error.
impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let message = error.to_string();
        // The first is the system's wording, and the second SQLite's.
        let is_full = ["No space left on device", "disk is full"].iter().any(|sign| message.contains(sign));
        Self { hint: is_full.then(|| "Free some space on that disk, and try again.".into()), ..Self::new(message) }
    }
}

pub trait Context<T> {
    /// Puts what was being attempted in front of the cause.
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { message: format!("{}: {}", what(), error.message), ..error }
        })
    }
}
