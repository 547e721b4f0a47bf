//! What Muster and the helper in a sandbox say to each other, as lines of JSON.

use crate::protocol::{Coloured, text};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub command: String,
    /// Relative to the workspace.
    pub dir: PathBuf,
    pub timeout: Option<Duration>,
    /// How many bytes of output to keep.
    pub keep: usize,
    /// Each value follows what the variable holds already.
    pub variables: Vec<(String, String)>,
    pub wiring: Wiring,
}

/// What a job's standard streams are. Beyond `Captured`, it gets the descriptor that its sandbox was started with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wiring {
    Captured,
    /// Only its standard error is captured.
    Channel,
    Terminal,
}

impl Job {
    pub fn new(command: impl Into<String>, dir: impl Into<PathBuf>, timeout: Option<Duration>, keep: usize) -> Self {
        Self {
            command: command.into(),
            dir: dir.into(),
            timeout,
            keep,
            variables: Vec::new(),
            wiring: Wiring::Captured,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub ending: Ending,
    /// Standard output and error as they interleaved, without escape sequences.
    pub output: String,
    pub coloured: Option<Coloured>,
    pub millis: u64,
}

impl Exit {
    pub fn new(ending: Ending, printed: &str, millis: u64) -> Self {
        Self { ending, output: text::plain(printed), coloured: Coloured::of(printed), millis }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Code(i32),
    Signal(i32),
    TimedOut,
    Stopped,
    NotStarted,
}

impl Ending {
    pub fn is_success(self) -> bool {
        self == Self::Code(0)
    }
}

impl std::fmt::Display for Ending {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit {code}"),
            Self::Signal(signal) => write!(f, "killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Stopped => f.write_str("stopped"),
            Self::NotStarted => f.write_str("could not start"),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(u64, Job),
    Stop(u64),
    /// Report what the commands listen on.
    WatchServers,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The confinement is in place.
    Ready,
    /// The end of what a job has printed so far.
    Output(u64, String),
    Exit(u64, Exit),
    /// The ports that the commands listen on now.
    Listening(std::collections::BTreeSet<u16>),
}

/// Writes messages until every sender is gone, or the other side is.
pub async fn write_all<T: Serialize>(mut messages: mpsc::UnboundedReceiver<T>, mut to: impl AsyncWrite + Unpin) {
    while let Some(message) = messages.recv().await {
        let Ok(mut line) = serde_json::to_vec(&message) else { return };
        line.push(b'\n');
        if to.write_all(&line).await.is_err() {
            return;
        }
    }
}
