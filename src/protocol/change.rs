//! A task's change: two trees, and the diff between them.

use serde::{Deserialize, Serialize};

/// The hex id of a git tree in Muster's object store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TreeId(pub String);

impl TreeId {
    pub fn short(&self) -> &str {
        self.0.get(..6).unwrap_or(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub base: TreeId,
    pub head: TreeId,
}

/// The part of a change that a decision is about, as the user saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub seen: Change,
    /// Every file, when empty.
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub files: usize,
    pub additions: usize,
    pub deletions: usize,
}

impl Stat {
    pub fn of<'a>(files: impl IntoIterator<Item = &'a FileDiff>) -> Self {
        files.into_iter().fold(Self::default(), |sum, file| Self {
            files: sum.files + 1,
            additions: sum.additions + file.additions,
            deletions: sum.deletions + file.deletions,
        })
    }
}

impl std::fmt::Display for Stat {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} (+{} −{})", super::text::count(self.files, "file"), self.additions, self.deletions)
    }
}

/// What an accept, a reject or an undo did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decided {
    pub stat: Stat,
    /// As the transcript has it.
    pub summary: String,
    /// What the user should know about an accepted change's evidence.
    pub caveats: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Detail {
    Counts,
    Lines,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileDiff {
    pub path: String,
    pub status: FileStatus,
    pub renamed_from: Option<String>,
    pub additions: usize,
    pub deletions: usize,
    /// What the lines do not show: a binary file, a new mode, a file too large to display.
    pub remark: Option<String>,
    pub lines: Vec<DiffLine>,
}

impl FileDiff {
    /// What a [`Selection`] of this file names: both ends of a rename.
    pub fn paths(&self) -> Vec<String> {
        self.renamed_from.iter().chain([&self.path]).cloned().collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileStatus {
    Added,
    Modified,
    Deleted,
    Renamed,
}

impl FileStatus {
    pub fn letter(self) -> char {
        match self {
            Self::Added => 'A',
            Self::Modified => 'M',
            Self::Deleted => 'D',
            Self::Renamed => 'R',
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiffLine {
    pub kind: LineKind,
    /// In the old file for a removed line, otherwise in the new one.
    pub number: Option<u32>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    /// A hunk's header, or the mark for a missing final newline.
    Marker,
    Context,
    Added,
    Removed,
}

/// A change as it stood just before an operation altered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub number: i64,
    pub before: String,
    pub at_ms: i64,
    pub change: Change,
}
