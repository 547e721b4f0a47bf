//! The hint that shows while a chord is unfinished.

use super::{App, Emphasis, draw_lines};
use crate::tui::wrap::{clip, span};
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

impl App {
    pub fn draw_chord(&self, body: Rect, buffer: &mut Buffer) {
        // A wider scope may have the keys so far by themselves.
        let ends = self.keymap.beginning(self.scope(), &self.chord).into_iter();
        let mut next = Vec::from_iter(
            ends.filter_map(|it| Some((it.keys.strip_prefix(&self.chord)?.strip_prefix(' ')?, it.action.row().about))),
        );
        next.sort_by_key(|(keys, _)| *keys);
        next.dedup_by_key(|(keys, _)| *keys);
        if next.is_empty() {
            return;
        }
        let columns = next.len().div_ceil(usize::from(body.height.saturating_sub(2)).max(1));
        let (width, rows) = (body.width.min(68u16.saturating_mul(columns as u16)), next.len().div_ceil(columns));
        let height = body.height.min(rows as u16 + 2);
        let area = Rect::new(body.right() - width, body.bottom() - height, width, height);
        super::clear(area, buffer);
        let inner = self.draw_box(area, buffer, &self.chord, Vec::new(), Emphasis::Focused);
        for (next, place) in
            next.chunks(rows).zip(&*Layout::horizontal(vec![Constraint::Fill(1); columns]).spacing(2).split(inner))
        {
            let column = next.iter().map(|(keys, _)| keys.len()).max().unwrap_or(0);
            let line = |(keys, about): &(&str, &str)| {
                let about = span(about.split(": /").next().unwrap_or_default(), Style::new());
                Line::from(clip(
                    vec![span(&format!("{keys:<column$}  "), self.theme.accent), about],
                    place.width.into(),
                ))
            };
            draw_lines(&Vec::from_iter(next.iter().map(line)), *place, buffer);
        }
    }
}
