//! A transcript in its box, and what stands there before there is a task.

use super::{App, Emphasis, Pane, draw_lines};
use crate::protocol::{TaskId, Tone, now_ms};
use crate::tui::app::Focus;
use crate::tui::cards::Cards;
use crate::tui::mouse::Target;
use crate::tui::wrap::{span, wrap};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

/// The eye loses a longer line.
const WIDEST_TEXT: u16 = 120;

impl App {
    pub fn draw_transcript(&mut self, id: TaskId, area: Rect, buffer: &mut Buffer) {
        let (Some(task), Some(transcript)) = (self.tasks.get(&id), self.transcripts.get_mut(&id)) else { return };
        let inner = area.inner(Margin::new(2, 1));
        let cards = Cards {
            theme: &self.theme,
            width: inner.width.min(WIDEST_TEXT).into(),
            unfolded: self.unfolded,
            now_ms: now_ms(),
        };
        transcript.draw(inner, buffer, &cards, cards.tail(task), &mut self.highlighter);
        if transcript.is_loading() {
            draw_lines(&[Line::styled("Loading…", self.theme.muted)], inner, buffer);
        }
        let has_cursor = self.focus == Focus::Pane && self.pane == Pane::Chat && self.selected == Some(id);
        for row in transcript.cursor_rows().filter(|_| has_cursor) {
            buffer.set_string(inner.x - 1, inner.y + row, "▌", self.theme.accent);
        }
        self.mouse.targets.push((area, Target::Transcript(id)));
        let (is_following, is_selected) = (transcript.is_following(), self.selected == Some(id));
        let is_tile = self.is_wall || !is_selected;
        let note = match is_following {
            true => Vec::from_iter(is_tile.then(|| self.status(task))),
            false => vec![span("↓ more below", self.theme.warning)],
        };
        let emphasis = match is_selected {
            true if self.is_wall => Emphasis::Focused,
            true => self.emphasis(Pane::Chat),
            false if self.is_asking(id) => Emphasis::Waiting,
            false => Emphasis::Plain,
        };
        let agent = task.options.external().map(|agent| format!("{agent} · ")).unwrap_or_default();
        let title = if task.parent.is_none() && !is_tile {
            format!("Chat · task {id}")
        } else {
            format!("{id} {agent}{}", task.title)
        };
        self.draw_box(area, buffer, &title, note, emphasis);
    }

    /// The selected task's latest thought, from its end.
    pub fn draw_thinking(&mut self, area: Rect, buffer: &mut Buffer) {
        const LONGEST: usize = 20_000;
        let inner = self.draw_box(area, buffer, "Thinking", Vec::new(), self.emphasis(Pane::Thinking));
        let thought = self
            .selected
            .and_then(|id| self.transcripts.get(&id)?.latest_thought())
            .unwrap_or("No thinking yet.")
            .trim();
        let lines = wrap(
            &[span(&thought[thought.floor_char_boundary(thought.len().saturating_sub(LONGEST))..], self.theme.muted)],
            inner.width.into(),
        );
        let hidden = lines.len().saturating_sub(inner.height.into());
        self.thinking_back = self.thinking_back.min(hidden);
        draw_lines(&lines[hidden - self.thinking_back..], inner, buffer);
    }

    pub fn draw_welcome(&self, area: Rect, buffer: &mut Buffer) {
        let theme = &self.theme;
        let inner = self.draw_box(area, buffer, "New task", Vec::new(), self.emphasis(Pane::Chat));
        if self.overlay.is_some() || !self.chord.is_empty() {
            return;
        }
        let width = inner.width.min(62);
        let promise = match self.options.in_place {
            true => {
                "Say what you want done. The agent works directly in this folder, the checks run on the result, and you can reject it."
            }
            false => {
                "Say what you want done. The agent works in a copy of this folder, the checks run on the result, and nothing changes here until you accept it."
            }
        };
        let mut lines = vec![Line::styled("m u s t e r", theme.accent.bold())];
        lines.extend(wrap(
            &[span("Agents propose, evidence decides, you accept.\n\n", Style::new()), span(promise, theme.muted)],
            width.into(),
        ));
        let is_chosen = self.options.model.is_some() || self.options.agent.is_some() || self.download.is_some();
        if let Some(Err(error)) = self.overview.as_ref().map(|overview| &overview.model).filter(|_| !is_chosen) {
            lines.push(Line::default());
            lines.extend(self.cards(width.into()).notice(Tone::Warning, &error.to_string()));
        }
        draw_lines(&lines, inner.centered(Constraint::Length(width), Constraint::Length(lines.len() as u16)), buffer);
    }
}
