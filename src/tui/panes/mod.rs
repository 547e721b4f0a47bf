//! The panes, and the box that each is drawn in.

mod bars;
mod chat;
mod chord;
mod memory;
mod race;
mod tasks;
mod verify;

pub use memory::{MemoryView, Subject};
pub use verify::VerifyView;

use super::App;
use super::app::Focus;
use super::cards::Cards;
use super::wrap::{clip, span};
use crate::protocol::now_ms;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Borders, Widget};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pane {
    Tasks,
    Chat,
    Thinking,
    Race,
    Diff,
    Verify,
    Memory,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Emphasis {
    Plain,
    Focused,
    /// It needs the user.
    Waiting,
}

impl App {
    pub fn cards(&self, width: usize) -> Cards<'_> {
        Cards { theme: &self.theme, width, unfolded: self.unfolded, now_ms: now_ms() }
    }

    /// Returns the room inside. `note` goes at the right end of the top border.
    pub fn draw_box(
        &self,
        area: Rect,
        buffer: &mut Buffer,
        title: &str,
        note: Vec<Span<'static>>,
        emphasis: Emphasis,
    ) -> Rect {
        let theme = &self.theme;
        let (border, title_style, mark) = match emphasis {
            Emphasis::Plain => (theme.border, Style::new().bold(), ""),
            Emphasis::Focused => (theme.accent, theme.accent.bold(), "▸ "),
            Emphasis::Waiting => (theme.warning, theme.warning.bold(), "? "),
        };
        // With nothing beside it a box needs no sides, which would only get into text that is selected with the mouse.
        let sides =
            if area.width == self.size.width && !self.is_wall { Borders::TOP | Borders::BOTTOM } else { Borders::ALL };
        Block::new().borders(sides).border_type(BorderType::Rounded).border_style(border).render(area, buffer);
        let inner = area.inner(Margin::new(2, 1));
        if inner.width > 4 {
            let padded = |spans: Vec<Span<'static>>| {
                Line::from_iter([" ".into()].into_iter().chain(spans).chain([" ".into()])).style(Style::reset())
            };
            let note = Some(padded(clip(note, usize::from(inner.width) / 2)))
                .filter(|note| note.width() > 2)
                .unwrap_or_default();
            let room = usize::from(inner.width).saturating_sub(note.width() + 3);
            buffer.set_line(
                inner.x,
                area.y,
                &padded(clip(vec![span(&format!("{mark}{title}"), title_style)], room)),
                inner.width,
            );
            buffer.set_line(inner.right().saturating_sub(note.width() as u16), area.y, &note, inner.width);
        }
        inner
    }

    pub fn emphasis(&self, pane: Pane) -> Emphasis {
        if self.focus == Focus::Pane && self.pane == pane { Emphasis::Focused } else { Emphasis::Plain }
    }
}

pub fn draw_lines(lines: &[Line], area: Rect, buffer: &mut Buffer) {
    for (line, row) in lines.iter().zip(area.rows()) {
        buffer.set_line(row.x, row.y, line, row.width);
    }
}
