//! Marking lines and commenting on them. Neither decides anything by itself.

use super::rows::Holds;
use super::{App, DiffView, Range};
use crate::protocol::{Comment, LineKind, Mark, Selection, Stat, Tone};
use crate::tui::decisions::Extent;
use std::collections::BTreeMap;

impl DiffView {
    pub fn toggle_selection(&mut self) {
        self.anchor = self.anchor.xor(Some(self.cursor));
    }

    /// Returns whether there was a selection or a search to end.
    pub fn end_modes(&mut self) -> bool {
        self.anchor.take().is_some() || !std::mem::take(&mut self.query).is_empty()
    }

    pub fn is_selecting(&self) -> bool {
        self.anchor.is_some()
    }

    /// The lines that have a mark for which `test` holds, and their count. Absent if there are none.
    pub fn marked(&self, test: impl Fn(Option<Mark>) -> bool) -> Option<(Selection, Stat)> {
        let (mut selection, mut stat, mut is_all) = (Selection::all(self.change.clone()?), Stat::default(), true);
        for sheet in &self.sheets {
            let chosen = Vec::from_iter(sheet.file.markable().filter(|index| test(sheet.mark(*index))));
            let count = |kind| {
                chosen
                    .iter()
                    .filter(|index| sheet.file.lines.get(**index).is_some_and(|line| line.kind == kind))
                    .count()
            };
            is_all &= chosen.len() == sheet.file.markable().count();
            if !chosen.is_empty() {
                selection.add(&sheet.file, |index| test(sheet.mark(index)));
                let (additions, deletions) = if sheet.file.lines.is_empty() {
                    (sheet.file.additions, sheet.file.deletions)
                } else {
                    (count(LineKind::Added), count(LineKind::Removed))
                };
                stat = Stat {
                    files: stat.files + 1,
                    additions: stat.additions + additions,
                    deletions: stat.deletions + deletions,
                };
            }
        }
        (stat.files > 0).then(|| (if is_all { Selection::all(selection.seen) } else { selection }, stat))
    }

    /// The lines of the cursor's hunk. On a file's heading, that is its first.
    pub(super) fn current_hunk(&self) -> Option<std::ops::Range<usize>> {
        let sheet = self.sheets.get(self.current())?;
        let above = self.rows.get(sheet.start..=self.cursor)?.iter().rev().find_map(|row| row.lines().next());
        Some(sheet.hunk(above.unwrap_or(0)))
    }

    /// By sheet: the selected lines, or else the cursor's hunk or file.
    fn target(&self, extent: Extent) -> BTreeMap<usize, Vec<usize>> {
        let mut target: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        let rows = self
            .anchor
            .filter(|_| extent != Extent::File)
            .map(|anchor| anchor.min(self.cursor)..anchor.max(self.cursor) + 1);
        for row in rows.clone().and_then(|rows| self.rows.get(rows)).unwrap_or_default() {
            let is_whole = self.sheets[row.sheet()].file.lines.is_empty();
            target.entry(row.sheet()).or_default().extend(row.lines().chain(is_whole.then_some(0)));
        }
        if let Some(hunk) = self.current_hunk().filter(|_| rows.is_none()) {
            let lines =
                if extent == Extent::File { 0..self.sheets[self.current()].file.lines.len().max(1) } else { hunk };
            target.insert(self.current(), lines.collect());
        }
        target
    }
}

impl App {
    /// Then moves on to the next hunk that is not marked all through.
    pub fn mark(&mut self, mark: Option<Mark>, extent: Extent) {
        let Some(id) = self.selected.filter(|_| self.check_range()) else { return };
        let (target, was_selecting) = (self.diff.target(extent), self.diff.anchor.take().is_some());
        self.diff.edits += 1;
        for (index, lines) in target {
            let DiffView { sheets, review, .. } = &mut self.diff;
            let sheet = &mut sheets[index];
            sheet.marks.resize(sheet.file.lines.len().max(1), None);
            let changed =
                lines.into_iter().filter(|line| sheet.file.lines.get(*line).is_none_or(|line| line.is_changed()));
            changed.for_each(|line| sheet.marks[line] = mark);
            let stored = review.marks.entry(sheet.file.path.clone()).or_default();
            sheet.file.write_marks(&sheet.marks, stored);
            let saved = self.client.mark(id, sheet.file.path.clone(), stored.clone());
            self.command(saved);
        }
        if mark.is_none() || was_selecting || self.diff.seek_hunk(1, |sheet, lines| sheet.has_unmarked(lines)) {
            return;
        }
        let open = self.diff.sheets.iter().filter(|sheet| sheet.has_unmarked(0..sheet.file.lines.len().max(1))).count();
        self.toast = Some(match open {
            0 => (Tone::Success, "Everything is marked.".into()),
            _ => (
                Tone::Info,
                format!(
                    "That was the last. Above, {} still unmarked lines.",
                    if open == 1 { "1 file has".into() } else { format!("{open} files have") }
                ),
            ),
        });
    }

    /// On the selected lines or the cursor's. On a comment, it edits that.
    pub fn comment(&mut self) {
        let Some(id) = self.selected.filter(|_| self.check_range()) else { return };
        let view = &mut self.diff;
        let (Some(row), anchor) = (view.rows.get(view.cursor), view.anchor.take().unwrap_or(view.cursor)) else {
            return;
        };
        let sheet = &view.sheets[row.sheet()];
        let rows = view.rows[anchor.min(view.cursor)..=anchor.max(view.cursor)]
            .iter()
            .filter(|other| other.sheet() == row.sheet());
        let mut indices = Vec::from_iter(rows.filter_map(|row| row.lines().last()));
        indices.dedup();
        let lines = indices.into_iter().map(|index| &sheet.file.lines[index]);
        let lines = Vec::from_iter(lines.filter(|line| line.is_changed() || line.kind == LineKind::Context));
        let known = match row.holds {
            Holds::Note(index) => {
                view.review.comments.iter().find(|comment| comment.id == sheet.notes[index as usize].0).cloned()
            }
            _ => None,
        };
        let comment = known.unwrap_or_else(|| Comment {
            path: sheet.file.path.clone(),
            line: lines.last().map_or(0, |line| line.number()),
            is_removed: lines.last().is_some_and(|line| line.kind == LineKind::Removed),
            quote: lines.iter().map(|line| line.text.clone()).collect(),
            ..Comment::default()
        });
        let line = if comment.line > 0 { format!(":{}", comment.line) } else { String::new() };
        self.ask_for(format!("Comment on {}{line}", comment.path), &comment.text.clone(), "save", move |app, text| {
            app.command(app.client.comment(id, Comment { text: text.trim().into(), ..comment }));
        });
    }

    /// Removes the comment at the cursor, or else the marks there.
    pub fn unmark(&mut self) {
        let view = &self.diff;
        match view.rows.get(view.cursor).zip(self.selected) {
            Some((row, id)) if let Holds::Note(index) = row.holds => {
                let comment = Comment { id: view.sheets[row.sheet()].notes[index as usize].0, ..Comment::default() };
                self.command(self.client.comment(id, comment));
            }
            _ => self.mark(None, Extent::Marked),
        }
    }

    /// A comparison of two results is only for reading.
    pub fn check_range(&mut self) -> bool {
        let is_comparing = matches!(self.diff.range, Range::Against(_));
        if is_comparing {
            self.set_range(Range::Whole);
            self.toast =
                Some((Tone::Info, "That compared two results. This is the task's own change, to decide on.".into()));
        }
        !is_comparing
    }
}
