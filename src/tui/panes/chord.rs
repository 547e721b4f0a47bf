//! The hint that shows while a chord is unfinished.

use super::{App, Emphasis, draw_lines};
use crate::tui::wrap::{clip, span};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Clear, Widget};

impl App {
    pub fn draw_chord(&self, body: Rect, buffer: &mut Buffer) {
        if self.chord.is_empty() {
            return;
        }
        let mut bindings = self.keymap.beginning(self.scope(), &self.chord);
        bindings.dedup_by_key(|it| it.action);
        bindings.sort_by_key(|it| &it.keys);
        let next = Vec::from_iter(bindings.iter().map(|it| {
            (&it.keys[self.chord.len() + 1..], it.action.row().about.split(": /").next().unwrap_or_default())
        }));
        let (column, width) = (next.iter().map(|(keys, _)| keys.len()).max().unwrap_or(0), body.width.min(68));
        let line = |(keys, about): &(&str, &str)| {
            Line::from(clip(
                vec![span(&format!("{keys:<column$}  "), self.theme.accent), span(about, Style::new())],
                usize::from(width).saturating_sub(4),
            ))
        };
        let height = body.height.min(next.len() as u16 + 2);
        let area = Rect::new(body.right() - width, body.bottom() - height, width, height);
        Clear.render(area, buffer);
        draw_lines(
            &Vec::from_iter(next.iter().map(line)),
            self.draw_box(area, buffer, &self.chord, Vec::new(), Emphasis::Focused),
            buffer,
        );
    }
}
