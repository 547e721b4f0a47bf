//! What the user notes on a diff before deciding: marks on lines, and comments.

use super::{DiffLine, FileDiff, LineKind, Lines, Selection, TaskId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// Begins the message that Muster drafts from comments, with code and other agents' findings in it.
pub const REVIEWED: &str = "I have reviewed your change.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Review {
    /// By path.
    pub marks: BTreeMap<String, Marks>,
    pub comments: Vec<Comment>,
}

impl Review {
    /// The files with a ✗ mark that `selection` would take whole.
    pub fn crossed(&self, selection: &Selection) -> Vec<String> {
        let is_due = |path| (selection.is_all() || selection.paths.contains(path)) && !selection.heeded.contains(path);
        let has_cross = |runs: &Marks| runs.values().flatten().any(|mark| *mark == Some(Mark::Reject));
        self.marks.iter().filter(|(path, runs)| is_due(path) && has_cross(runs)).map(|(path, _)| path.clone()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    #[serde(rename = "y")]
    Accept,
    #[serde(rename = "n")]
    Reject,
}

/// One file's marks, line by line for each run of changed lines. A run is known by a digest of
/// its content, so its marks follow it when it moves and lapse when it changes.
pub type Marks = BTreeMap<String, Vec<Option<Mark>>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comment {
    pub id: i64,
    pub path: String,
    /// That of the last quoted line.
    pub line: u32,
    /// The line is in the old file.
    pub is_removed: bool,
    pub quote: Vec<String>,
    pub text: String,
    /// Absent for the user's own.
    pub reviewer: Option<TaskId>,
}

impl FileDiff {
    /// Each run of changed lines, as indices into `lines`.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let is_within = |line: &DiffLine| !matches!(line.kind, LineKind::Context | LineKind::Hunk);
        let groups = self.lines.chunk_by(move |a, b| is_within(a) == is_within(b));
        let placed =
            groups.scan(0, |start, group| Some((std::mem::replace(start, *start + group.len())..*start, group)));
        placed.filter(|(_, group)| group[0].is_changed()).map(|(run, _)| run)
    }

    /// The indices that can take a mark. A file without lines to show has one, for all of it.
    pub fn markable(&self) -> impl Iterator<Item = usize> {
        (0..self.lines.len().max(1)).filter(|index| self.lines.get(*index).is_none_or(DiffLine::is_changed))
    }

    fn keyed_runs(&self) -> Vec<(String, Range<usize>)> {
        if self.lines.is_empty() {
            return vec![(self.identity.clone(), 0..1)];
        }
        let digest = |run: &Range<usize>| {
            let mut digest =
                Sha256::new_with_prefix(format!("{:?}{:?}{:?}", self.status, self.renamed_from, self.remark));
            for line in &self.lines[run.clone()] {
                [&[b'\n', line.kind as u8][..], line.text.as_bytes()].iter().for_each(|part| digest.update(part));
            }
            hex::encode(&digest.finalize()[..12])
        };
        let runs: Vec<_> = self.runs().map(|run| (digest(&run), run)).collect();
        // Runs that are alike go by their place among each other, so another one coming or going voids their marks.
        let mut alike: HashMap<String, (usize, usize)> = HashMap::new();
        runs.iter().for_each(|(digest, _)| alike.entry(digest.clone()).or_default().1 += 1);
        let number = |(digest, run): (String, _)| {
            let (place, total) = alike.entry(digest.clone()).or_default();
            *place += 1;
            (format!("{digest} {place}/{total}"), run)
        };
        runs.into_iter().map(number).collect()
    }

    /// One for each line.
    pub fn read_marks(&self, stored: &Marks) -> Vec<Option<Mark>> {
        let mut marks = vec![None; self.lines.len().max(1)];
        for (key, run) in self.keyed_runs() {
            marks[run]
                .iter_mut()
                .zip(stored.get(&key).into_iter().flatten())
                .for_each(|(mark, stored)| *mark = *stored);
        }
        marks
    }

    /// Whether some of the marks are on lines that have changed since, or that only another view of the task shows so.
    pub fn has_lapsed_marks(&self, stored: &Marks) -> bool {
        self.keyed_runs().iter().filter(|(key, _)| stored.contains_key(key)).count() < stored.len()
    }

    /// Marks of runs that are not in this diff stay, since another view of the task may show them.
    pub fn write_marks(&self, marks: &[Option<Mark>], stored: &mut Marks) {
        stored.extend(self.keyed_runs().into_iter().map(|(key, run)| (key, marks[run].to_vec())));
        stored.retain(|_, marks| marks.iter().any(Option::is_some));
    }
}

impl Selection {
    /// Adds the lines of `file` whose indices are chosen. All of them mean the file, with its name and mode.
    pub fn add(&mut self, file: &FileDiff, is_chosen: impl Fn(usize) -> bool) {
        if file.markable().all(&is_chosen) {
            return self.paths.extend(file.paths());
        }
        let numbers = |kind| {
            let chosen = file.lines.iter().enumerate().filter(|(index, line)| line.kind == kind && is_chosen(*index));
            Vec::from_iter(chosen.map(|(_, line)| line.number()))
        };
        let (removed, added) = (numbers(LineKind::Removed), numbers(LineKind::Added));
        if !removed.is_empty() || !added.is_empty() {
            self.lines.push(Lines { path: file.path.clone(), renamed_from: file.renamed_from.clone(), removed, added });
        }
    }
}

/// Puts each removed line of a run beside the added line that it most likely became, in the order of both.
pub fn align(removed: &[&str], added: &[&str]) -> Vec<(Option<usize>, Option<usize>)> {
    const MOST_COMPARISONS: usize = 900;
    let (rows, columns) = (removed.len(), added.len());
    let mut anchors = Vec::new();
    if rows != columns && rows * columns <= MOST_COMPARISONS {
        let start = |line: &str| line.trim().chars().take(120).collect::<String>();
        let likeness =
            |row: usize, column: usize| strsim::sorensen_dice(&start(removed[row]), &start(added[column])) - 0.4;
        let mut best = vec![vec![0.0_f64; columns + 1]; rows + 1];
        for (row, column) in (0..rows).rev().flat_map(|row| (0..columns).rev().map(move |column| (row, column))) {
            best[row][column] = (best[row + 1][column + 1] + likeness(row, column))
                .max(best[row + 1][column])
                .max(best[row][column + 1]);
        }
        let (mut row, mut column) = (0, 0);
        while row < rows && column < columns {
            match best[row][column] {
                score if score == best[row + 1][column] => row += 1,
                score if score == best[row][column + 1] => column += 1,
                _ => {
                    anchors.push((row, column));
                    (row, column) = (row + 1, column + 1);
                }
            }
        }
    }
    let (mut pairs, mut from) = (Vec::new(), (0, 0));
    for (row, column) in anchors.into_iter().chain([(rows, columns)]) {
        let between =
            |step| (Some(from.0 + step).filter(|it| *it < row), Some(from.1 + step).filter(|it| *it < column));
        pairs.extend((0..(row - from.0).max(column - from.1)).map(between));
        pairs.extend((row < rows).then_some((Some(row), Some(column))));
        from = (row + 1, column + 1);
    }
    pairs
}
