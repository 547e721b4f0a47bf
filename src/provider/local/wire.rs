//! What Muster and its worker say to each other, as lines of JSON.

use super::Load;
use crate::protocol::{Effort, Error, Pace, Preamble, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;

/// A worker's first line. It ends when its input does.
#[derive(Serialize, Deserialize)]
pub enum Commission {
    Serve(Load),
    Inspect(PathBuf),
    Import { folder: PathBuf, file: PathBuf, quant: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Ask(u64, Box<Ask>),
    Embed(u64, Vec<String>),
    Cancel(u64),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ask {
    pub conversation: i64,
    pub began_ms: i64,
    pub preamble: Preamble,
    pub turns: Vec<Turn>,
    pub effort: Option<Effort>,
    pub max_output: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Turn {
    User(String),
    Reply { thinking: String, text: String, calls: Vec<Called> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Called {
    pub name: String,
    pub arguments: Value,
    pub result: String,
}

/// For one call, or without a number for all.
pub type Report = (Option<u64>, News);

#[derive(Clone, Serialize, Deserialize)]
pub enum News {
    Pace(Pace),
    Piece(Piece),
    Done {
        is_cut: bool,
        usage: Usage,
        window: u64,
    },
    Failed(Error),
    /// One for each text, of length 1.
    Vectors(Vec<Vec<f32>>),
    /// The file that was inspected makes embeddings.
    Embeds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Thinking(String),
    Text(String),
    /// A call to this tool begins.
    Call(String),
    /// More of its arguments, as the model writes them.
    Written(String),
    /// All of them, as JSON.
    Arguments(String),
}
