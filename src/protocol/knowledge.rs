//! Documents that agents can look things up in.

use super::{DocumentId, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// External agents too.
    #[default]
    Shared,
    /// Muster's own agent.
    Private,
    /// Muster's own agent, in this persona's tasks.
    Persona(String),
}

impl Audience {
    pub fn name(&self) -> &str {
        match self {
            Self::Shared => "shared",
            Self::Private => "private",
            Self::Persona(name) => name,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub id: DocumentId,
    /// Its logical folders and its name.
    pub path: String,
    /// The file that it was read from.
    pub source: PathBuf,
    /// Absent where every project has it.
    pub project: Option<PathBuf>,
    pub audience: Audience,
    pub digest: String,
    pub is_indexed: bool,
}

impl DocumentId {
    pub fn address(self) -> String {
        format!("doc:{self}")
    }

    /// A citation's lines may follow.
    pub fn at(address: &str) -> Result<Self> {
        let number = address.trim().trim_start_matches("doc:").split('#').next().and_then(|number| number.parse().ok());
        let malformed = || Error::new(format!("`{address}` is no address")).hint("One looks like doc:12.");
        number.map(Self).ok_or_else(|| malformed().kind(ErrorKind::Usage))
    }
}

/// Where documents go. What is absent stays as it is, or is the default for a new one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filing {
    pub folder: Option<String>,
    pub audience: Option<Audience>,
    pub is_everywhere: bool,
}

/// What became of one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filed {
    pub source: PathBuf,
    pub document: Option<Document>,
    pub remark: Option<String>,
}

impl Filed {
    pub fn status(&self) -> &'static str {
        self.document.as_ref().map_or("failed", Document::status)
    }
}

impl Document {
    pub fn status(&self) -> &'static str {
        if self.is_indexed { "indexed" } else { "stored" }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    pub document: DocumentId,
    pub path: String,
    pub lines: (usize, usize),
    pub text: String,
}

impl Passage {
    pub fn citation(&self) -> String {
        format!("{}#L{}-{} {}", self.document.address(), self.lines.0, self.lines.1, self.path)
    }
}

/// Without text, it abstains. Each source has the number that the text cites it by.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cited {
    pub text: Option<String>,
    pub sources: Vec<(usize, Passage)>,
    pub caveat: Option<String>,
}
