//! Draws the Diff pane: the list of files, and their lines in one column or two.

use super::paint::Painter;
use super::rows::{Form, GUTTER, Holds, Sheet};
use super::{App, Range};
use crate::protocol::{FileStatus, LineKind, Mark, Stat, Tone, text};
use crate::tui::app::Focus;
use crate::tui::panes::{Pane, draw_lines};
use crate::tui::theme::Theme;
use crate::tui::wrap::{clip, span, spread};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

/// From this width on, the list of files stands beside the lines.
const WIDE: u16 = 110;
const NARROWEST_SPLIT: u16 = 60;
/// The cursor stays this many rows from the edge.
const MARGIN: usize = 2;

impl App {
    pub fn draw_diff(&mut self, area: Rect, buffer: &mut Buffer) {
        let view = &self.diff;
        let stat = match view.change {
            Some(_) if view.error.is_none() => Stat::of(view.sheets.iter().map(|sheet| &sheet.file)),
            _ => self.task().map(|task| task.stat).unwrap_or_default(),
        };
        let range = match view.range {
            Range::Whole => String::new(),
            Range::LastTurn => " · last turn".into(),
            Range::Against(rival) => format!(" · from task {rival}'s result"),
        };
        let done = view
            .sheets
            .iter()
            .filter(|sheet| !sheet.marks.is_empty() && !sheet.has_unmarked(0..sheet.marks.len()))
            .count();
        let progress = if done > 0 { format!(" · {done} marked") } else { String::new() };
        let range = if view.sheets.len() > 9 { format!("{range} · at {}", view.current() + 1) } else { range };
        let title = format!("Diff · {}{range}{progress}", text::count(stat.files, "file"));
        let inner =
            self.draw_box(area, buffer, &title, self.counts(stat.additions, stat.deletions), self.emphasis(Pane::Diff));

        let (width, count) = (usize::from(inner.width), view.sheets.len());
        let outputs = self.task().map(|task| &task.outputs).filter(|outputs| !outputs.is_empty());
        let notices = [
            view.error.as_ref().map(|error| (Tone::Error, error.to_string())),
            (view.is_loading() && stat.files > 0).then(|| (Tone::Info, "Loading…".into())),
            (count == 0 && view.change.is_some() && view.range != Range::Whole)
                .then(|| (Tone::Info, "Nothing differs.".into())),
        ];
        let notices: Vec<_> = notices
            .into_iter()
            .flatten()
            .flat_map(|(tone, text)| self.cards(width).notice(tone, &text))
            .take(3)
            .collect();
        let outputs = outputs.map(|outputs| {
            span(&format!("Ignored files, for /copy-out: {}", text::some_of(outputs)), self.theme.muted)
        });
        let notices = [notices, Vec::from_iter(outputs.map(|line| clip(vec![line], width).into()))].concat();
        let [body, footer] = Layout::vertical([Fill(1), Length(notices.len() as u16)]).areas(inner);
        draw_lines(&notices, if count == 0 { inner } else { footer }, buffer);
        let [list, rule, lines] = match count {
            // Two columns of code need the width more than the list does.
            _ if count < 2 || (view.is_split && inner.width < 2 * WIDE) => [Rect::default(), Rect::default(), body],
            _ if inner.width >= WIDE => {
                Layout::horizontal([Length((inner.width / 4).min(44)), Length(2), Fill(1)]).areas(body)
            }
            _ => Layout::vertical([Length((body.height / 4).clamp(1, count.min(99) as u16)), Length(1), Fill(1)])
                .areas(body),
        };
        let stroke = if inner.width >= WIDE { " │".into() } else { "─".repeat(width) };
        draw_lines(&vec![Line::styled(stroke, self.theme.border); rule.height.into()], rule, buffer);
        self.draw_rows(lines, buffer);
        self.draw_file_list(list, buffer);
    }

    fn draw_file_list(&self, area: Rect, buffer: &mut Buffer) {
        let (view, height) = (&self.diff, usize::from(area.height));
        let (current, first) =
            (view.current(), view.current().saturating_sub(height / 2).min(view.sheets.len().saturating_sub(height)));
        let row = |(index, sheet): (usize, &Sheet)| {
            let right = self.progress(sheet).unwrap_or_else(|| self.counts(sheet.file.additions, sheet.file.deletions));
            // The end of a path says most.
            let room = usize::from(area.width).saturating_sub(right.iter().map(Span::width).sum::<usize>() + 4);
            let path = &sheet.file.path;
            let cut = path.char_indices().rev().nth(room.saturating_sub(2)).filter(|_| path.chars().count() > room);
            let name = cut.map_or(path.clone(), |(start, _)| format!("…{}", &path[start..]));
            let left = vec![
                span(if index == current { "▌" } else { " " }, self.theme.accent),
                status(sheet, &self.theme),
                span(&name, Style::new()),
            ];
            let line = spread(left, right, area.width.into());
            if index == current { line.style(self.theme.selection.behind()) } else { line }
        };
        draw_lines(&Vec::from_iter(view.sheets.iter().enumerate().skip(first).take(height).map(row)), area, buffer);
    }

    /// How far the review of a file has got, once it has begun.
    fn progress(&self, sheet: &Sheet) -> Option<Vec<Span<'static>>> {
        let (theme, has) = (&self.theme, |mark| sheet.marks.contains(&Some(mark)));
        let mut parts = Vec::from_iter((!sheet.notes.is_empty()).then(|| span("» ", theme.warning)));
        parts.extend(has(Mark::Accept).then(|| span("✓", theme.success)));
        parts.extend(has(Mark::Reject).then(|| span("✗", theme.error)));
        parts.extend(sheet.needs_another_look().then(|| span("?", theme.warning)));
        parts.first()?;
        let lines = &sheet.file.lines;
        let hunks = (0..lines.len()).filter(|index| lines[*index].kind == LineKind::Hunk);
        let (done, all) = hunks
            .fold((0, 0), |(done, all), index| (done + usize::from(!sheet.has_unmarked(sheet.hunk(index))), all + 1));
        parts.extend((done < all).then(|| span(&format!(" {done}/{all}"), theme.muted)));
        Some(parts)
    }

    fn draw_rows(&mut self, area: Rect, buffer: &mut Buffer) {
        let (width, height, has_focus) =
            (usize::from(area.width), usize::from(area.height), self.focus == Focus::Pane && self.pane == Pane::Diff);
        let view = &mut self.diff;
        let form = Form {
            width: width.saturating_sub(1),
            is_split: view.is_split && area.width >= NARROWEST_SPLIT,
            wraps: view.left == 0,
        };
        if view.form != form {
            view.rebuild(|view| view.form = form);
        }
        let margin = MARGIN.min(height.saturating_sub(1) / 2);
        let lowest = (view.cursor + margin + 1).min(view.rows.len().saturating_sub(1)).saturating_sub(height);
        let is_heading = view.rows.get(view.cursor).is_some_and(|row| row.holds == Holds::Heading);
        (view.top, view.height) =
            (view.top.min(view.cursor.saturating_sub(if is_heading { 0 } else { margin })).max(lowest), height);
        view.top = if view.rows.len() <= height { 0 } else { view.top };
        let shown = view.top.min(view.rows.len())..view.rows.len().min(view.top + height);
        view.rows[shown.clone()].iter().for_each(|row| view.sheets[row.sheet()].note_seen());

        let (view, theme) = (&self.diff, &self.theme);
        let mut painter = Painter { theme, highlighter: &mut self.highlighter, query: &view.query };
        let hunk = view.current_hunk().filter(|_| has_focus && view.anchor.is_none()).unwrap_or_default();
        let selected = view.anchor.map(|anchor| anchor.min(view.cursor)..=anchor.max(view.cursor));
        for (number, cells) in shown.zip(area.rows()) {
            let (row, width) = (view.rows[number], width.saturating_sub(1));
            let sheet = &view.sheets[row.sheet()];
            // The file's name stays in sight above its lines.
            let holds = if number == view.top && number != view.cursor && row.holds != Holds::Gap {
                Holds::Heading
            } else {
                row.holds
            };
            let mut half = |index: Option<u32>, number: fn(&_) -> u32, width| match index {
                Some(index) if usize::from(row.part) < form.parts(&sheet.file.lines[index as usize]) => {
                    let (line, part) = (&sheet.file.lines[index as usize], usize::from(row.part));
                    let (start, is_last) = (view.left + part * form.step(), part + 1 == form.parts(line));
                    // The last row takes more than fits, so that a cut shows as one.
                    code(
                        &mut painter,
                        sheet,
                        index as usize,
                        (part == 0).then(|| number(line)),
                        start..start + if is_last { width } else { form.step() },
                        width,
                    )
                }
                _ => vec![" ".repeat(width).into()],
            };
            let spans = match holds {
                Holds::Heading => heading(sheet, theme, width),
                Holds::Line(index) => half(Some(index), |line| line.number(), width),
                Holds::Pair(Some(index), _) if sheet.file.lines[index as usize].kind == LineKind::Hunk => {
                    half(Some(index), |_| 0, width)
                }
                Holds::Pair(left, right) => {
                    let room = form.column();
                    [
                        half(left, |line| line.old, room),
                        vec![span("│", theme.border)],
                        half(right, |line| line.new, width.saturating_sub(room + 1)),
                    ]
                    .concat()
                }
                Holds::Note(index) => {
                    vec![
                        " ".repeat(GUTTER).into(),
                        span("┃ ", theme.warning),
                        span(&sheet.notes[index as usize].1, theme.warning),
                    ]
                }
                Holds::Gap => Vec::new(),
            };
            let is_selected = selected.as_ref().is_some_and(|rows| rows.contains(&number));
            let cursor = if number == view.cursor && has_focus {
                "▌"
            } else if is_selected {
                "┃"
            } else {
                " "
            };
            draw_lines(&[Line::from_iter([span(cursor, theme.accent)].into_iter().chain(spans))], cells, buffer);
            if cursor == " " && row.sheet() == view.current() && row.lines().any(|index| hunk.contains(&index)) {
                buffer.set_span(cells.x, cells.y, &span("╎", theme.accent), 1);
            } else if cursor != " " {
                let width = if holds == Holds::Heading { cells.width } else { cells.width.min(7) };
                buffer.set_style(Rect { width, ..cells }, theme.selection.behind());
            }
        }
    }
}

fn status(sheet: &Sheet, theme: &Theme) -> Span<'static> {
    let ink = match sheet.file.status {
        FileStatus::Added => theme.success,
        FileStatus::Deleted => theme.error,
        FileStatus::Modified | FileStatus::Renamed => theme.warning,
    };
    span(&format!("{} ", sheet.file.status.letter()), ink)
}

fn mark(mark: Option<Mark>, theme: &Theme) -> Span<'static> {
    match mark {
        Some(Mark::Accept) => span("✓", theme.success.bold()),
        Some(Mark::Reject) => span("✗", theme.error.bold()),
        None => " ".into(),
    }
}

fn heading(sheet: &Sheet, theme: &Theme, width: usize) -> Vec<Span<'static>> {
    let file = &sheet.file;
    let mut left = Vec::from_iter(sheet.mark(0).map(|whole| mark(Some(whole), theme)));
    left.extend([status(sheet, theme), span(&file.path, Style::new().bold())]);
    left.extend(file.renamed_from.iter().map(|old| span(&format!("  from {old}"), theme.muted)));
    left.extend(file.remark.iter().map(|remark| span(&format!("  {remark}"), theme.warning)));
    left.extend(sheet.needs_another_look().then(|| span("  some marks no longer apply", theme.warning)));
    let counts =
        vec![span(&format!("+{}", file.additions), theme.success), span(&format!(" −{}", file.deletions), theme.error)];
    spread(left, counts, width).spans
}

/// Exactly `width` cells. Without a number, it continues the row above.
fn code(
    painter: &mut Painter,
    sheet: &Sheet,
    index: usize,
    number: Option<u32>,
    cells: std::ops::Range<usize>,
    width: usize,
) -> Vec<Span<'static>> {
    let (line, theme) = (&sheet.file.lines[index], painter.theme);
    let plain = |text: String| spread(vec![span(&text, theme.muted)], Vec::new(), width).spans;
    let (sign, ink, behind) = match line.kind {
        LineKind::Hunk => match sheet.hidden_above(index) {
            0 => return plain("    ⋯".into()),
            hidden => return plain(format!("    ⋯ {}  {}", text::count(hidden as usize, "line"), line.text)),
        },
        LineKind::NoNewline => return plain(format!("        {}", line.text)),
        LineKind::Context => (' ', theme.muted, Style::new()),
        LineKind::Added => ('+', theme.success, theme.added.behind()),
        LineKind::Removed => ('−', theme.error, theme.removed.behind()),
    };
    let gutter = [
        mark(sheet.mark(index).filter(|_| line.is_changed()), theme),
        span(&number.map_or("     ↪ ".into(), |number| format!("{number:>4} {sign} ")), ink),
    ];
    let text = painter.text(sheet, index, cells);
    let struck = if sheet.mark(index) == Some(Mark::Reject) { Style::new().dim() } else { Style::new() };
    let spans =
        clip(gutter.into_iter().chain(text.into_iter().map(|piece| piece.patch_style(struck))).collect(), width);
    spread(spans, Vec::new(), width)
        .spans
        .into_iter()
        .map(|piece| Span { style: behind.patch(piece.style), ..piece })
        .collect()
}
