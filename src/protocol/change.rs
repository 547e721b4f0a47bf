//! A task's change: two trees, and the diff between them.

use serde::{Deserialize, Serialize};

/// The hex id of a git tree in Muster's object store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

impl Change {
    pub fn reversed(&self) -> Self {
        Self { base: self.head.clone(), head: self.base.clone() }
    }
}

/// The part of a change that a decision is about, as the user saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub seen: Change,
    /// Whole files. With neither these nor lines, it is all of the change.
    pub paths: Vec<String>,
    pub lines: Vec<Lines>,
    /// Files whose ✗ marks the user has in view, or has overruled by naming the file.
    pub heeded: Vec<String>,
    /// It may land with conflict markers, and on another branch than the task's.
    pub is_forced: bool,
}

impl Selection {
    pub fn all(seen: Change) -> Self {
        Self { seen, paths: Vec::new(), lines: Vec::new(), heeded: Vec::new(), is_forced: false }
    }

    pub fn is_all(&self) -> bool {
        self.paths.is_empty() && self.lines.is_empty()
    }
}

/// Some of one file's changed lines, each by its number on its own side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lines {
    pub path: String,
    pub renamed_from: Option<String>,
    pub removed: Vec<u32>,
    pub added: Vec<u32>,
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
    /// Differs whenever either side's content or mode does.
    pub identity: String,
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
    /// Its number in each file. In one that lacks it, the number of the line that comes next.
    pub old: u32,
    pub new: u32,
    pub text: String,
}

impl DiffLine {
    pub fn is_changed(&self) -> bool {
        matches!(self.kind, LineKind::Added | LineKind::Removed)
    }

    /// In the old file for a removed line, otherwise in the new one.
    pub fn number(&self) -> u32 {
        if self.kind == LineKind::Removed { self.old } else { self.new }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    /// Opens a hunk. Its text is the enclosing definition, if any.
    Hunk,
    /// Follows a file's last line where that has no line ending.
    NoNewline,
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
