//! The panes, and the box that each is drawn in.

mod bars;
mod chat;
mod chord;
mod memory;
mod race;
mod tasks;
mod verify;

pub use verify::VerifyView;

use super::App;
use super::app::Focus;
use super::cards::Cards;
use super::wrap::{cells, clip, span};
use crate::protocol::{now_ms, text};
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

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
        let is_alone = area.width == self.size.width && !self.is_wall;
        draw_border(
            area,
            buffer,
            if is_alone { ["─", "─", "", "─", "─"] } else { ["╭", "╮", "│", "╰", "╯"] },
            border.into(),
        );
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

/// ratatui's `Block` would visit every cell inside as well.
fn draw_border(area: Rect, buffer: &mut Buffer, [a, b, side, c, d]: [&str; 5], style: Style) {
    if area.is_empty() {
        return;
    }
    let (left, right, top, bottom) = (area.x, area.right() - 1, area.y, area.bottom() - 1);
    let rules = (left..right).flat_map(|x| [(x, top, "─"), (x, bottom, "─")]);
    let sides = (top..bottom).flat_map(|y| [(left, y, side), (right, y, side)]).filter(|_| !side.is_empty());
    for (x, y, stroke) in
        rules.chain(sides).chain([(left, bottom, c), (right, bottom, d), (left, top, a), (right, top, b)])
    {
        buffer.cell_mut((x, y)).map(|cell| cell.set_symbol(stroke).set_style(style));
    }
}

/// Makes room for a box over what is drawn. A wide character just before it would cover its border.
pub fn clear(area: Rect, buffer: &mut Buffer) {
    ratatui::widgets::Widget::render(ratatui::widgets::Clear, area, buffer);
    for y in (area.top()..area.bottom()).filter(|_| area.x > 0) {
        buffer.cell_mut((area.x - 1, y)).filter(|cell| cells(cell.symbol()) > 1).map(|cell| cell.set_symbol(" "));
    }
}

pub fn draw_lines(lines: &[Line], area: Rect, buffer: &mut Buffer) {
    lines.iter().zip(area.rows()).for_each(|(line, row)| draw_line(line, row, buffer));
}

/// In the first row of `area`. ASCII, which most text is, needs no search for graphemes and their widths.
pub fn draw_line(line: &Line, area: Rect, buffer: &mut Buffer) {
    let (mut x, end) = (area.x, area.right().min(buffer.area.right()));
    for Span { content, style } in &line.spans {
        let (style, room) = (line.style.patch(*style), usize::from(end.saturating_sub(x)));
        if room > 0 && text::is_printable_ascii(content) {
            let (start, count) = (buffer.index_of(x, area.y), room.min(content.len()));
            for (at, cell) in buffer.content[start..start + count].iter_mut().enumerate() {
                cell.set_symbol(&content[at..=at]).set_style(style);
            }
            x += count as u16;
        } else {
            x = buffer.set_stringn(x, area.y, content, room, style).0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wide_character_covers_the_border_of_a_box() {
        let mut buffer = Buffer::with_lines(["한국어"]);
        clear(Rect::new(3, 0, 3, 1), &mut buffer);
        assert_eq!([0, 2].map(|x| buffer[(x, 0)].symbol()), ["한", " "]);
    }
}
