//! The Memory pane: long-term memories, or the summaries that stand for a conversation's older part.

use super::{App, Pane, draw_lines};
use crate::protocol::{Tone, now_ms, text};
use crate::tui::remembering::{Row, Subject};
use crate::tui::wrap::{span, spread, wrap};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

impl App {
    pub fn draw_memory(&mut self, area: Rect, buffer: &mut Buffer) {
        let (Some(view), theme) = (&self.memory, &self.theme) else { return };
        let (title, lack) = match &view.subject {
            Subject::Memories(query) if query.is_empty() => (
                "Memory".into(),
                "Nothing is remembered here yet. Add something, or let sleep find it in your conversations.",
            ),
            Subject::Memories(query) => (format!("Memory · {query}"), "Nothing was found."),
            Subject::Summaries(task, path) => (
                format!("Summary of task {task}{}", String::from_iter(path.iter().map(|id| format!(" › s{id}")))),
                "There is no summary yet: the agent gets the whole conversation.",
            ),
        };
        let (rows, count) = (
            view.rows(),
            view.has_row().then(|| span(&format!("{} of {}", view.cursor + 1, view.rows().len()), theme.muted)),
        );
        let inner = self.draw_box(area, buffer, &title, Vec::from_iter(count), self.emphasis(Pane::Memory));
        let (width, cards) = (usize::from(inner.width), self.cards(inner.width.into()));
        let state = match &view.rows {
            None => Some((Tone::Info, "Loading…".into())),
            Some(Err(error)) => Some((Tone::Error, error.to_string())),
            Some(Ok(rows)) => rows.is_empty().then(|| (Tone::Info, lack.into())),
        };
        let notices = state.into_iter().chain(view.caveat.clone().map(|caveat| (Tone::Warning, caveat)));
        let notices = Vec::from_iter(notices.flat_map(|(tone, text)| cards.notice(tone, &text)));
        let [top, list, below] = Layout::vertical([
            Length(notices.len() as u16),
            Length(rows.len().min(usize::from(inner.height / 2)) as u16),
            Fill(1),
        ])
        .areas(inner);
        draw_lines(&notices, top, buffer);
        let line = |(index, row): (usize, &Row)| {
            let (lead, note) = match row {
                Row::Memory(it) => {
                    (it.id.to_string(), format!("{} · {} · {}", it.realm.name(), it.kind, it.standing()))
                }
                Row::Standing(_) => (String::new(), "goal, decisions, open items".into()),
                Row::Summary(it) => (format!("s{}", it.id), if it.is_corrected { "corrected" } else { "" }.into()),
            };
            let lead = span(&format!("{}{lead:>4} ", if index == view.cursor { "▌" } else { " " }), theme.accent);
            let line = spread(
                vec![lead, span(&text::headline(row.text(), width), Style::new())],
                vec![span(&note, theme.muted)],
                width,
            );
            if index == view.cursor { line.style(theme.selection.behind()) } else { line }
        };
        let first = (view.cursor + 1).saturating_sub(list.height.into());
        draw_lines(
            &Vec::from_iter(rows.iter().enumerate().skip(first).take(list.height.into()).map(line)),
            list,
            buffer,
        );
        let Some(row) = view.row() else { return };
        let mut lines =
            [vec![Line::styled("─".repeat(width), theme.border)], wrap(&[span(row.text(), Style::new())], width)]
                .concat();
        if let Row::Memory(memory) = row {
            let is_for_it = view.versions.first().is_some_and(|first| first.id == memory.id);
            let older = view
                .versions
                .iter()
                .skip(1)
                .filter(|_| is_for_it)
                .map(|it| format!("Before, as memory {}: {}", it.id, it.text));
            let facts = memory
                .quotes
                .iter()
                .map(|quote| format!("From {quote}"))
                .chain([format!("Kept {}", text::age(now_ms() - memory.at_ms))]);
            lines.extend(
                [Line::default()]
                    .into_iter()
                    .chain(facts.chain(older).flat_map(|fact| cards.notice(Tone::Info, &fact))),
            );
        }
        let down = view.down.min(lines.len().saturating_sub(below.height.into()));
        draw_lines(&lines[down..], below, buffer);
        self.memory.iter_mut().for_each(|view| view.down = down);
    }
}
