//! The selected task's pending change: its files, and their lines.

use super::{App, Pane, draw_lines};
use crate::protocol::{Change, DiffLine, Error, FileDiff, FileStatus, LineKind, Result, Stat, Tone};
use crate::tui::wrap::{clip, fitting, span, spread};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

#[derive(Default)]
pub struct DiffView {
    /// What `files` shows. A decision is about this, whatever the task has done since.
    change: Option<Change>,
    files: Vec<FileDiff>,
    error: Option<Error>,
    fetching: Option<Change>,
    /// The row of each file's heading, and then the number of rows.
    starts: Vec<usize>,
    top: usize,
    left: usize,
    height: usize,
}

impl DiffView {
    /// Whether to fetch `change` now.
    pub fn wants(&mut self, change: &Change) -> bool {
        let is_wanted = self.fetching.is_none() && self.change.as_ref() != Some(change);
        self.fetching = self.fetching.take().or(is_wanted.then(|| change.clone()));
        is_wanted
    }

    /// The view stays at the same place in the same file.
    pub fn take(&mut self, change: Change, files: Result<Vec<FileDiff>>) {
        if self.fetching.take_if(|fetching| *fetching == change).is_none() {
            return;
        }
        let place = self
            .files
            .get(self.current())
            .filter(|_| self.top > 0)
            .map(|file| (file.path.clone(), self.top - self.starts[self.current()]));
        (self.change, self.error, self.files) =
            (Some(change), files.as_ref().err().cloned(), files.unwrap_or_default());
        let ends = self.files.iter().scan(0, |row, file| {
            *row += file.lines.len() + 2;
            Some(*row)
        });
        self.starts = [0].into_iter().chain(ends).collect();
        self.top = place.map_or(0, |(path, row)| match self.files.iter().position(|file| file.path >= path) {
            Some(index) if self.files[index].path == path => {
                self.starts[index] + row.min(self.files[index].lines.len())
            }
            next => next.map_or(0, |index| self.starts[index]),
        });
    }

    /// The change on screen, its files, and the one at the top.
    pub fn shown(&self) -> Option<(&Change, &[FileDiff], &FileDiff)> {
        Some((self.change.as_ref()?, &self.files, self.files.get(self.current())?))
    }

    pub fn scroll(&mut self, rows: isize) {
        let last_page = self.starts.last().map_or(0, |total| total.saturating_sub(self.height + 1));
        self.top = self.top.saturating_add_signed(rows).min(last_page.max(self.top));
    }

    pub fn pan(&mut self, columns: isize) {
        self.left = self.left.saturating_add_signed(columns);
    }

    pub fn step_file(&mut self, step: isize) {
        let index = self.current().saturating_add_signed(step).min(self.files.len().saturating_sub(1));
        self.top = self.starts.get(index).copied().unwrap_or(0);
    }

    fn current(&self) -> usize {
        self.file_at(self.top)
    }

    fn file_at(&self, row: usize) -> usize {
        self.starts.partition_point(|start| *start <= row).saturating_sub(1)
    }
}

impl App {
    pub fn draw_diff(&mut self, area: Rect, buffer: &mut Buffer) {
        let (view, theme) = (&self.diff, &self.theme);
        let stat = if view.files.is_empty() {
            self.task().map(|task| task.stat).unwrap_or_default()
        } else {
            Stat::of(&view.files)
        };
        let title = format!("Diff · {}", crate::protocol::text::count(stat.files, "file"));
        let inner =
            self.draw_box(area, buffer, &title, self.counts(stat.additions, stat.deletions), self.emphasis(Pane::Diff));
        let (width, height, current) = (usize::from(inner.width), usize::from(inner.height), view.current());

        let mut lines: Vec<_> =
            view.error.iter().flat_map(|error| self.cards(width).notice(Tone::Error, &error.to_string())).collect();
        if view.files.len() > 1 {
            let listed = view.files.len().min((height / 4).max(1));
            let first = current.saturating_sub(listed / 2).min(view.files.len() - listed);
            lines.extend((first..first + listed).map(|index| match index == current {
                true => self.file_row(&view.files[index], "▌", Style::new(), width).style(theme.selection.behind()),
                false => self.file_row(&view.files[index], " ", Style::new(), width),
            }));
            lines.push(Line::styled("─".repeat(width), theme.border));
        }
        let room = height.saturating_sub(lines.len());
        let row = |row: usize| {
            let index = view.file_at(row);
            let file = view.files.get(index)?;
            Some(match (row - view.starts[index]).checked_sub(1) {
                None => self.file_row(file, "", Style::new().bold(), width),
                Some(line) => file.lines.get(line).map(|line| self.diff_line(line, width)).unwrap_or_default(),
            })
        };
        lines.extend((view.top..view.top + room).map_while(row));
        draw_lines(&lines, inner, buffer);
        self.diff.height = room;
    }

    fn file_row(&self, file: &FileDiff, mark: &str, style: Style, width: usize) -> Line<'static> {
        let theme = &self.theme;
        let ink = match file.status {
            FileStatus::Added => theme.success,
            FileStatus::Deleted => theme.error,
            FileStatus::Modified | FileStatus::Renamed => theme.warning,
        };
        let mut left =
            vec![span(mark, theme.accent), span(&format!("{} ", file.status.letter()), ink), span(&file.path, style)];
        left.extend(file.renamed_from.iter().map(|old| span(&format!("  from {old}"), theme.muted)));
        left.extend(file.remark.iter().map(|remark| span(&format!("  {remark}"), theme.warning)));
        spread(left, self.counts(file.additions, file.deletions), width)
    }

    fn diff_line(&self, line: &DiffLine, width: usize) -> Line<'static> {
        let theme = &self.theme;
        let (sign, ink, behind) = match line.kind {
            LineKind::Marker => return clip(vec![span(&line.text, theme.muted)], width).into(),
            LineKind::Context => (' ', theme.muted, Style::new()),
            LineKind::Added => ('+', theme.success, theme.added.behind()),
            LineKind::Removed => ('−', theme.error, theme.removed.behind()),
        };
        // A changed line shows its carriage return, which may be all that changed.
        let text = if line.kind == LineKind::Context { line.text.trim_end_matches('\r') } else { &line.text };
        let text = span(&text[..text.floor_char_boundary((self.diff.left + width) * 8)], Style::new()).content;
        let visible = text[fitting(&text, self.diff.left).len()..].to_owned();
        let gutter = span(&format!("{:>4} {sign} ", line.number.unwrap_or_default()), ink);
        spread(vec![gutter, visible.into()], Vec::new(), width).style(behind)
    }
}
