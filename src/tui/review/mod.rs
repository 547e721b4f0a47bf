//! The review desk: the selected task's diff, with the user's place in it, their marks and their comments.

mod draw;
mod notes;
mod paint;
mod rows;

use super::App;
use crate::protocol::{Change, Detail, Error, FileDiff, LineKind, Mark, Result, Review, Spot, Task, TaskId};
use rows::{Form, Row, Sheet};

/// Which two trees the diff is between.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Range {
    #[default]
    Whole,
    LastTurn,
    /// From a rival's result to this task's.
    Against(TaskId),
}

#[derive(Default)]
pub struct DiffView {
    pub range: Range,
    pub is_split: bool,
    /// What `sheets` shows. A decision is about this, whatever the task has done since.
    change: Option<Change>,
    sheets: Vec<Sheet>,
    error: Option<Error>,
    fetching: Option<Change>,
    review: Review,
    has_asked_for_review: bool,
    rows: Vec<Row>,
    /// What `rows` was made for.
    form: Form,
    /// Counts the user's edits of marks, so that an older answer from the store cannot undo one.
    edits: u64,
    cursor: usize,
    /// The other end of the selected rows.
    anchor: Option<usize>,
    top: usize,
    left: usize,
    height: usize,
    query: String,
}

/// A place that outlasts a new diff or layout.
#[derive(Default)]
struct Place {
    path: String,
    /// The number in the new file, and whether the line is a removed one.
    line: Option<(u32, bool)>,
    /// How far below the top of the view.
    row: usize,
}

impl DiffView {
    /// For another task. How the user likes to look at diffs stays.
    pub fn renew(&mut self) {
        *self = Self { is_split: self.is_split, form: self.form, ..Self::default() };
    }

    /// The change on screen, and its files.
    pub fn shown(&self) -> Option<(&Change, impl Iterator<Item = &FileDiff> + Clone)> {
        Some((self.change.as_ref().filter(|_| !self.sheets.is_empty())?, self.sheets.iter().map(|sheet| &sheet.file)))
    }

    /// Nothing shows yet.
    pub fn is_loading(&self) -> bool {
        self.sheets.is_empty() && (self.change.is_none() || self.fetching.is_some())
    }

    pub fn current_file(&self) -> Option<&FileDiff> {
        Some(&self.sheets.get(self.current())?.file)
    }

    /// The line at the cursor, in the new file.
    pub fn spot(&self) -> Option<Spot> {
        let place = self.place()?;
        Some(Spot { path: place.path, line: place.line.map_or(1, |(number, _)| number) })
    }

    pub fn marked_files(&self) -> Vec<String> {
        self.review.marks.keys().cloned().collect()
    }

    pub fn forget_review(&mut self) {
        self.has_asked_for_review = false;
    }

    fn take(&mut self, change: Change, files: Result<Vec<FileDiff>>) {
        if self.fetching.take_if(|fetching| *fetching == change).is_none() {
            return;
        }
        self.rebuild(|view| {
            (view.change, view.error, view.anchor) = (Some(change), files.as_ref().err().cloned(), None);
            // A file that has not changed keeps its colours and its extra context.
            let mut old = std::mem::take(&mut view.sheets).into_iter().peekable();
            for file in files.unwrap_or_default() {
                while old.next_if(|sheet| sheet.file.path < file.path).is_some() {}
                let same = old.next_if(|sheet| sheet.file.path == file.path && sheet.file.identity == file.identity);
                view.sheets.push(same.unwrap_or_else(|| Sheet::new(file)));
            }
        });
    }

    /// Makes the rows again after `alter`, with the cursor where it was.
    fn rebuild(&mut self, alter: impl FnOnce(&mut Self)) {
        let (place, count) = (self.place().filter(|_| self.cursor > 0), self.rows.len());
        alter(self);
        self.rows.clear();
        let review = Some(&self.review).filter(|_| !matches!(self.range, Range::Against(_)));
        for (index, sheet) in self.sheets.iter_mut().enumerate() {
            let stored = review.and_then(|review| review.marks.get(&sheet.file.path));
            sheet.marks = stored.map(|stored| sheet.file.read_marks(stored)).unwrap_or_default();
            sheet.has_lapsed_marks = stored.is_some_and(|stored| sheet.file.has_lapsed_marks(stored));
            sheet.lay_out(index as u32, review.map_or(&[], |review| &review.comments), self.form, &mut self.rows);
        }
        self.anchor = self.anchor.filter(|_| count == self.rows.len());
        self.settle_at(&place.unwrap_or_default());
    }

    fn settle_at(&mut self, place: &Place) {
        self.cursor = self.find(place);
        self.top = self.cursor.saturating_sub(place.row);
    }

    fn place(&self) -> Option<Place> {
        let (row, sheet) = (self.rows.get(self.cursor)?, self.sheets.get(self.current())?);
        let near = self.rows[sheet.start..=self.cursor].iter().rev().find_map(|row| row.lines().last());
        let line =
            near.and_then(|index| sheet.file.lines.get(index)).map(|line| (line.new, line.kind == LineKind::Removed));
        Some(Place {
            path: self.sheets[row.sheet()].file.path.clone(),
            line,
            row: self.cursor.saturating_sub(self.top),
        })
    }

    fn find(&self, place: &Place) -> usize {
        let Some(sheet) = self.sheets.iter().find(|sheet| sheet.file.path >= place.path).or(self.sheets.last()) else {
            return 0;
        };
        let Some((number, is_removed)) = place.line.filter(|_| sheet.file.path == place.path) else {
            return sheet.start;
        };
        let is_there = |index: usize| {
            let line = &sheet.file.lines[index];
            line.kind != LineKind::Hunk && line.new >= number && (is_removed || line.kind != LineKind::Removed)
        };
        (sheet.start..sheet.end)
            .find(|row| self.rows[*row].lines().any(is_there))
            .unwrap_or(sheet.end.saturating_sub(2).max(sheet.start))
    }

    /// Returns whether the diff shows that line. A file's first line stands for the file.
    pub fn go_to(&mut self, spot: &Spot) -> bool {
        let shows = |file: &FileDiff| {
            spot.line <= 1 || file.lines.iter().any(|line| line.new == spot.line || line.number() == spot.line)
        };
        let is_shown = self.sheets.iter().any(|sheet| sheet.file.path == spot.path && shows(&sheet.file));
        if is_shown {
            self.settle_at(&Place {
                path: spot.path.clone(),
                line: (spot.line > 1).then_some((spot.line, false)),
                row: if spot.line > 1 { self.height / 3 } else { 0 },
            });
        }
        is_shown
    }

    fn current(&self) -> usize {
        self.rows.get(self.cursor).map_or(0, Row::sheet)
    }

    /// The view moves along by a page, and otherwise only to keep the cursor in sight.
    pub fn step(&mut self, rows: isize) {
        self.cursor = self.cursor.saturating_add_signed(rows).min(self.rows.len().saturating_sub(2));
        if rows.abs() > 1 {
            self.top = self.top.saturating_add_signed(rows).min(self.rows.len().saturating_sub(self.height));
        }
    }

    pub fn page(&self) -> isize {
        self.height.saturating_sub(2).max(2) as isize
    }

    pub fn pan(&mut self, columns: isize) {
        self.left = self.left.saturating_add_signed(columns);
    }

    pub fn step_file(&mut self, step: isize) {
        let is_inside = self.sheets.get(self.current()).is_some_and(|sheet| self.cursor > sheet.start);
        let index = self.current().saturating_add_signed(step + isize::from(step < 0 && is_inside));
        self.sheets
            .get(index)
            .map(|sheet| sheet.start)
            .into_iter()
            .for_each(|start| (self.cursor, self.top) = (start, start));
    }

    pub fn step_hunk(&mut self, step: isize) {
        self.seek_hunk(step, |_, _| true);
    }

    /// Moves to the nearest hunk in that direction whose lines pass `test`, and brings as much of it into view as fits.
    fn seek_hunk(&mut self, step: isize, test: impl Fn(&Sheet, std::ops::Range<usize>) -> bool) -> bool {
        let opens = |row: &usize| {
            let sheet = &self.sheets[self.rows[*row].sheet()];
            match self.rows[*row].lines().next() {
                Some(index) => sheet.file.lines[index].kind == LineKind::Hunk && test(sheet, sheet.hunk(index)),
                None => *row == sheet.start && sheet.opens_at_top() && test(sheet, sheet.hunk(0)),
            }
        };
        let found =
            if step < 0 { (0..self.cursor).rfind(opens) } else { (self.cursor + 1..self.rows.len()).find(opens) };
        let Some(row) = found else { return false };
        let sheet = &self.sheets[self.rows[row].sheet()];
        let length = sheet.hunk(self.rows[row].lines().next().unwrap_or(0)).len();
        if row <= self.top || row + length > self.top + self.height {
            self.top = row.saturating_sub(if length + self.height / 4 < self.height {
                self.height / 4
            } else {
                usize::from(row > sheet.start)
            });
        }
        self.cursor = row;
        true
    }

    /// Shows more of the file around the cursor's hunk.
    pub fn widen(&mut self) {
        let index = self.rows.get(self.cursor).and_then(|row| row.lines().next()).unwrap_or(0);
        let current = self.current();
        self.rebuild(|view| view.sheets.get_mut(current).into_iter().for_each(|sheet| sheet.widen(index)));
        self.top = self
            .top
            .min(self.top.saturating_sub(rows::MORE as usize).max(self.cursor.saturating_sub(self.height * 2 / 3)));
    }

    /// Moves to the next path or line that holds the query, going round. Letter case counts only if the query has a capital.
    pub fn search(&mut self, step: isize) -> bool {
        let count = self.rows.len();
        let holds = |text: &str| !paint::matches(text, &self.query).is_empty();
        let is_match = |row: &usize| {
            let (row, sheet) = (*row, &self.sheets[self.rows[*row].sheet()]);
            (row == sheet.start && holds(&sheet.file.path))
                || (self.rows[row].part == 0
                    && self.rows[row].lines().any(|index| holds(&sheet.file.lines[index].text)))
        };
        let rows = (usize::from(step != 0)..=count)
            .map(|ahead| (self.cursor + if step < 0 { count - ahead } else { ahead }) % count.max(1));
        let Some(row) = rows.take(count).find(is_match) else { return false };
        if !(self.top..self.top + self.height).contains(&row) {
            self.top = row.saturating_sub(self.height / 3);
        }
        self.cursor = row;
        true
    }

    /// Searches from `origin`, as the query is typed.
    pub fn search_for(&mut self, query: &str, origin: (usize, usize)) -> bool {
        (self.query, (self.cursor, self.top)) = (query.into(), origin);
        // The diff may have shrunk since the search began.
        self.step(0);
        query.is_empty() || self.search(0)
    }

    pub fn position(&self) -> (usize, usize) {
        (self.cursor, self.top)
    }

    pub fn has_query(&self) -> bool {
        !self.query.is_empty()
    }

    pub fn has_marks(&self, mark: Mark) -> bool {
        self.sheets.iter().any(|sheet| sheet.marks.contains(&Some(mark)))
    }

    /// The files whose unmarked lines may be ones that the user had marked.
    pub fn lapsed(&self) -> Vec<&str> {
        self.sheets.iter().filter(|sheet| sheet.needs_another_look()).map(|sheet| &*sheet.file.path).collect()
    }

    pub fn comment_count(&self) -> usize {
        self.review.comments.len()
    }
}

impl App {
    /// The trees that the diff is to be between. A range that has gone empty gives way to the whole.
    fn wanted_change(&self, task: &Task) -> Option<Change> {
        let whole = task.change.clone()?;
        let base = match self.diff.range {
            Range::Whole => None,
            Range::LastTurn => task.turn_base.clone(),
            Range::Against(rival) => self.tasks.get(&rival).and_then(|rival| Some(rival.change.clone()?.head)),
        };
        Some(Change { base: base.unwrap_or(whole.base), head: whole.head })
    }

    /// One diff is in flight at a time, and the latest wins. A file's whole text comes once it has been on screen.
    pub fn fetch_review(&mut self) {
        let Some(task) = self.task().filter(|task| task.has_pending_change() || self.diff.shown().is_some()) else {
            return;
        };
        let (id, Some(change)) = (task.id, self.wanted_change(task)) else { return };
        if !std::mem::replace(&mut self.diff.has_asked_for_review, true) {
            let edits = self.diff.edits;
            self.request(self.client.review(id), move |app, review| {
                match app.selected == Some(id) && app.diff.edits == edits {
                    true => app.diff.rebuild(|view| view.review = review),
                    false => app.diff.forget_review(),
                }
            });
        }
        if self.diff.fetching.is_none() && self.diff.change.as_ref() != Some(&change) {
            self.diff.fetching = Some(change.clone());
            self.attempt(self.client.diff(id, change.clone(), Detail::Lines), move |app, files| {
                app.diff.take(change, files);
                app.awaits_diff.take().into_iter().for_each(|action| app.perform(action, ""));
            });
        }
        let Some(shown) = self.diff.change.clone() else { return };
        let wanted = self.diff.sheets.iter_mut().filter_map(|sheet| {
            sheet
                .wants_text()
                .then(|| (sheet.file.path.clone(), sheet.file.renamed_from.clone(), sheet.file.identity.clone()))
        });
        for (path, renamed_from, identity) in wanted.collect::<Vec<_>>() {
            let old = self.client.text(id, shown.base.clone(), renamed_from.unwrap_or(path.clone()));
            let both = futures_util::future::try_join(old, self.client.text(id, shown.head.clone(), path.clone()));
            self.request(both, move |app, texts| {
                let sheet =
                    app.diff.sheets.iter_mut().find(|sheet| sheet.file.path == path && sheet.file.identity == identity);
                sheet.into_iter().for_each(|sheet| sheet.take_text(&texts));
            });
        }
    }

    pub fn set_range(&mut self, range: Range) {
        self.diff.rebuild(|view| view.range = range);
    }
}
