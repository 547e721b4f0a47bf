//! One file of the diff, and the rows that it takes on screen.

use crate::protocol::{Comment, DiffLine, FileDiff, LineKind, Mark, align, text};
use crate::tui::highlight::{CodeBlock, Owner};
use crate::tui::wrap::{span, wrap};
use ratatui::style::Style;
use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

/// How many more lines of context one key press shows on each side.
pub const MORE: u32 = 12;
/// A long file is coloured in parts of at least this many lines, so that a hunk deep in it need not wait for the rest.
const PART: usize = 200;

/// A line that would take more rows is cut, and can be scrolled sideways.
const MOST_PARTS: usize = 12;
/// The cells before a line's text: its mark, its number and its sign.
pub const GUTTER: usize = 8;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Form {
    /// Beside the cursor's column.
    pub width: usize,
    pub is_split: bool,
    pub wraps: bool,
}

impl Form {
    pub fn column(self) -> usize {
        if self.is_split { self.width.saturating_sub(1) / 2 } else { self.width }
    }

    /// How many cells of a line one row shows. One more is kept free, for a wide character at the break.
    pub fn step(self) -> usize {
        self.column().saturating_sub(GUTTER + 2).max(8)
    }

    pub fn parts(self, line: &DiffLine) -> usize {
        if !self.wraps || matches!(line.kind, LineKind::Hunk | LineKind::NoNewline) {
            return 1;
        }
        let start = &line.text[..line.text.floor_char_boundary(self.step() * MOST_PARTS * 4)];
        let cells = if text::is_printable_ascii(start) { start.len() } else { span(start, Style::new()).width() };
        cells.div_ceil(self.step()).clamp(1, MOST_PARTS)
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    sheet: u32,
    /// Which of a long line's rows it is.
    pub part: u8,
    pub holds: Holds,
}

/// Numbers are indices into the file's lines, or into the sheet's notes.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Heading,
    Line(u32),
    Pair(Option<u32>, Option<u32>),
    Note(u32),
    Gap,
}

impl Row {
    pub fn sheet(&self) -> usize {
        self.sheet as usize
    }

    pub fn lines(&self) -> impl Iterator<Item = usize> + use<> {
        let both = match self.holds {
            Holds::Line(index) => [Some(index), None],
            Holds::Pair(left, right) => [left, right],
            _ => [None, None],
        };
        both.into_iter().flatten().map(|index| index as usize)
    }
}

pub struct Sheet {
    pub file: FileDiff,
    /// One for each line, or empty.
    pub marks: Vec<Option<Mark>>,
    pub has_lapsed_marks: bool,
    /// Its rows.
    pub start: usize,
    pub end: usize,
    /// Each row of its comments, with the comment's id.
    pub notes: Vec<(i64, String)>,
    text: Text,
    pairs: OnceCell<Vec<(Option<u32>, Option<u32>)>>,
    partners: OnceCell<Vec<Option<u32>>>,
}

enum Text {
    Unseen,
    Seen,
    Asked,
    /// The old and the new file in parts, each with its first line's number.
    Here([Vec<(u32, Arc<CodeBlock>)>; 2]),
}

impl Sheet {
    pub fn new(file: FileDiff) -> Self {
        let (marks, notes, pairs, partners) = Default::default();
        Self { file, marks, has_lapsed_marks: false, start: 0, end: 0, notes, text: Text::Unseen, pairs, partners }
    }

    pub fn lay_out(&mut self, sheet: u32, comments: &[Comment], form: Form, rows: &mut Vec<Row>) {
        let mut anchored = Vec::new();
        self.notes.clear();
        for comment in comments.iter().filter(|comment| comment.path == self.file.path) {
            let anchor = self.anchor(comment);
            let by = comment.reviewer.map(|task| format!("task {task}: ")).unwrap_or_default();
            let at =
                if anchor.is_none() && comment.line > 0 { format!("line {}: ", comment.line) } else { String::new() };
            for line in wrap(
                &[span(&format!("{at}{by}{}", comment.text), Style::new())],
                form.width.saturating_sub(GUTTER + 2).max(8),
            ) {
                anchored.push((anchor, self.notes.len() as u32));
                self.notes.push((comment.id, line.to_string()));
            }
        }
        self.start = rows.len();
        let mut push = |holds| {
            let row = Row { sheet, part: 0, holds };
            let is_here = |anchor: &Option<usize>| {
                anchor.map_or(holds == Holds::Heading, |anchor| row.lines().any(|index| index == anchor))
            };
            let parts = row.lines().map(|index| form.parts(&self.file.lines[index])).max().unwrap_or(1);
            rows.extend((0..parts as u8).map(|part| Row { part, ..row }));
            rows.extend(
                anchored
                    .iter()
                    .filter(|(anchor, _)| is_here(anchor))
                    .map(|(_, note)| Row { holds: Holds::Note(*note), ..row }),
            );
        };
        push(Holds::Heading);
        let first = usize::from(self.opens_at_top());
        match form.is_split {
            true => self.pairs().iter().skip(first).for_each(|(left, right)| push(Holds::Pair(*left, *right))),
            false => (first as u32..self.file.lines.len() as u32).for_each(|index| push(Holds::Line(index))),
        }
        push(Holds::Gap);
        self.end = rows.len();
    }

    /// Then the heading stands for the opening of the first hunk, or of the file as a whole if it has no lines.
    pub fn opens_at_top(&self) -> bool {
        self.file.lines.is_empty() || self.hidden_above(0) == 0
    }

    /// The nearest line that still reads as the one that was commented on.
    fn anchor(&self, comment: &Comment) -> Option<usize> {
        let quoted = comment.quote.last()?.trim_end();
        let is_same = |line: &DiffLine| {
            line.kind != LineKind::Hunk
                && (line.kind == LineKind::Removed) == comment.is_removed
                && line.text.trim_end() == quoted
        };
        let alike = self.file.lines.iter().enumerate().filter(|(_, line)| is_same(line));
        // A line such as a closing brace is everywhere, so it must be where it was.
        let is_near = |(_, line): &(usize, &DiffLine)| quoted.trim().len() > 3 || line.number() == comment.line;
        alike.filter(is_near).min_by_key(|(_, line)| line.number().abs_diff(comment.line)).map(|(index, _)| index)
    }

    /// The lines side by side.
    fn pairs(&self) -> &[(Option<u32>, Option<u32>)] {
        self.pairs.get_or_init(|| {
            let (lines, mut pairs, mut done) = (&self.file.lines, Vec::new(), 0);
            let both = |index: usize| (Some(index as u32), Some(index as u32));
            for run in self.file.runs() {
                pairs.extend((std::mem::replace(&mut done, run.end)..run.start).map(both));
                let of = |kind| Vec::from_iter(run.clone().filter(|index| lines[*index].kind == kind));
                let (removed, added) = (of(LineKind::Removed), of(LineKind::Added));
                let texts = |indices: &[usize]| Vec::from_iter(indices.iter().map(|index| &*lines[*index].text));
                let placed = align(&texts(&removed), &texts(&added));
                pairs.extend(
                    placed
                        .into_iter()
                        .map(|(left, right)| (left.map(|it| removed[it] as u32), right.map(|it| added[it] as u32))),
                );
                let side = |index: usize| {
                    if lines[index - 1].kind == LineKind::Removed {
                        (both(index).0, None)
                    } else {
                        (None, both(index).1)
                    }
                };
                pairs.extend(of(LineKind::NoNewline).into_iter().map(side));
            }
            pairs.extend((done..lines.len()).map(both));
            pairs
        })
    }

    /// The line that this one replaces, or is replaced by.
    pub fn partner(&self, index: usize) -> Option<&DiffLine> {
        let partners = self.partners.get_or_init(|| {
            let mut partners = vec![None; self.file.lines.len()];
            for (left, right) in
                self.pairs().iter().filter_map(|(left, right)| left.zip(*right)).filter(|(left, right)| left != right)
            {
                (partners[left as usize], partners[right as usize]) = (Some(right), Some(left));
            }
            partners
        });
        self.file.lines.get(partners[index]? as usize)
    }

    /// The lines of the hunk that holds `index`.
    pub fn hunk(&self, index: usize) -> Range<usize> {
        let (lines, opens) = (&self.file.lines, |line: &DiffLine| line.kind == LineKind::Hunk);
        let Some(start) = lines.get(..=index).and_then(|before| before.iter().rposition(opens)) else { return 0..1 };
        start..lines[start + 1..].iter().position(opens).map_or(lines.len(), |next| start + 1 + next)
    }

    /// Those of the file's changed lines in `range` that have no mark.
    pub fn has_unmarked(&self, mut range: Range<usize>) -> bool {
        range.any(|index| self.file.lines.get(index).is_none_or(DiffLine::is_changed) && self.mark(index).is_none())
    }

    pub fn needs_another_look(&self) -> bool {
        self.has_lapsed_marks && self.has_unmarked(0..self.file.lines.len().max(1))
    }

    pub fn mark(&self, index: usize) -> Option<Mark> {
        self.marks.get(index).copied().flatten()
    }

    /// The first line that follows `index` in the old file, and in the new.
    fn after(&self, index: usize) -> (u32, u32) {
        let line = &self.file.lines[index];
        let is_in = |kind| u32::from(line.kind == kind || line.kind == LineKind::Context);
        (line.old + is_in(LineKind::Removed), line.new + is_in(LineKind::Added))
    }

    /// How many lines are not shown above the hunk that opens at `index`.
    pub fn hidden_above(&self, index: usize) -> u32 {
        self.file.lines[index].new.saturating_sub(index.checked_sub(1).map_or(1, |last| self.after(last).1))
    }

    pub fn widen(&mut self, index: usize) {
        let (Text::Here([_, parts]), false) = (&self.text, self.file.lines.is_empty()) else { return };
        let all: Vec<_> = parts.iter().flat_map(|(_, block)| block.text.split_terminator('\n')).collect();
        let Range { start, end } = self.hunk(index);
        let context = |(old, new): (u32, u32), count: u32| {
            let line = move |step| Some((old + step, new + step, (*all.get((new + step) as usize - 1)?).to_owned()));
            Vec::from_iter((0..count).map_while(line).map(|(old, new, text)| DiffLine {
                kind: LineKind::Context,
                old,
                new,
                text,
            }))
        };
        let (above, below) = (
            self.hidden_above(start).min(MORE),
            if end < self.file.lines.len() { self.hidden_above(end).min(MORE) } else { MORE },
        );
        let first = (self.file.lines[start].old.saturating_sub(above), self.file.lines[start].new - above);
        let (before, after) = (context.clone()(first, above), context(self.after(end - 1), below));
        let lines = &mut self.file.lines;
        (lines[start].old, lines[start].new) = first;
        lines.splice(end..end, after);
        lines.splice(start + 1..start + 1, before);
        (self.pairs, self.partners) = Default::default();
    }

    pub fn note_seen(&mut self) {
        if matches!(self.text, Text::Unseen) && !self.file.lines.is_empty() {
            self.text = Text::Seen;
        }
    }

    pub fn wants_text(&mut self) -> bool {
        matches!(self.text, Text::Seen) && matches!(std::mem::replace(&mut self.text, Text::Asked), Text::Seen)
    }

    pub fn take_text(&mut self, (old, new): &(Option<String>, Option<String>)) {
        let name = self.file.path.rsplit('/').next().unwrap_or_default();
        let language = name.rsplit('.').next().unwrap_or(name);
        let parts = |side: usize, text: &Option<String>| {
            let mut hasher = DefaultHasher::new();
            (&self.file.path, &self.file.identity, side).hash(&mut hasher);
            let (owner, mut parts) = (Owner::File(hasher.finish()), Vec::<(u32, String)>::new());
            let mut follows_blank = false;
            for (number, line) in (1..).zip(text.as_deref().unwrap_or_default().split_terminator('\n')) {
                // A definition at the margin is seldom inside a string or a comment.
                let opens = std::mem::replace(&mut follows_blank, line.trim().is_empty())
                    && !line.starts_with(char::is_whitespace);
                if parts
                    .last()
                    .is_none_or(|(first, _)| (number - first) as usize >= if opens { PART } else { 5 * PART })
                {
                    parts.push((number, String::new()));
                }
                parts.last_mut().into_iter().for_each(|(_, text)| text.extend([line, "\n"]));
            }
            let block = |(first, text): (u32, String)| {
                (first, Arc::new(CodeBlock { key: (owner, first as usize), language: language.into(), text }))
            };
            parts.into_iter().map(block).collect()
        };
        self.text = Text::Here([parts(0, old), parts(1, new)]);
    }

    /// The part of the file that holds this line, and the line's index in it.
    pub fn block(&self, line: &DiffLine) -> Option<(&Arc<CodeBlock>, usize)> {
        let Text::Here(sides) = &self.text else { return None };
        let parts = &sides[usize::from(line.kind != LineKind::Removed)];
        let (first, block) = &parts[parts.partition_point(|(first, _)| *first <= line.number()).checked_sub(1)?];
        Some((block, (line.number() - first) as usize))
    }
}
