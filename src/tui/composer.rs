//! Where the user types.

use super::theme::Theme;
use super::wrap::{span, wrap};
use crate::protocol::text;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::widgets::Widget;
use ratatui_textarea::{TextArea, WrapMode};

const TALLEST: usize = 8;
const MARGIN: u16 = 3;

pub struct Composer(TextArea<'static>);

impl Default for Composer {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_max_histories(2000);
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        // The terminal's own cursor marks the caret.
        area.set_cursor_style(Style::new());
        area.set_cursor_line_style(Style::new());
        Self(area)
    }
}

impl Composer {
    pub fn text(&self) -> String {
        self.0.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_one_line(&self, width: u16) -> bool {
        self.height(width) == 1
    }

    pub fn take(&mut self) -> String {
        std::mem::take(self).text()
    }

    pub fn insert(&mut self, text: &str) {
        self.0.insert_str(text::inert(&text.replace("\r\n", "\n").replace('\r', "\n")));
    }

    /// Undo brings the draft back.
    pub fn replace(&mut self, text: &str) {
        self.0.select_all();
        self.0.delete_char();
        self.0.cancel_selection();
        self.insert(text);
    }

    pub fn undo(&mut self) {
        self.0.undo();
    }

    pub fn redo(&mut self) {
        self.0.redo();
    }

    pub fn is_at_word_start(&self) -> bool {
        let cursor = self.0.cursor();
        cursor
            .1
            .checked_sub(1)
            .and_then(|before| self.0.lines()[cursor.0].chars().nth(before))
            .is_none_or(char::is_whitespace)
    }

    /// Returns whether the caret moved.
    pub fn step(&mut self, key: KeyEvent) -> bool {
        let before = self.0.screen_cursor().row;
        self.0.input(key);
        self.0.screen_cursor().row != before
    }

    /// Puts back a message that could not be sent, ahead of whatever has been typed since.
    pub fn restore(&mut self, text: &str) {
        let since = self.take();
        self.insert(&[text, &since].join(if text.is_empty() || since.is_empty() { "" } else { "\n" }));
    }

    pub fn key(&mut self, key: KeyEvent) {
        match (key.code, key.modifiers) {
            // As in a shell. The widget's own meaning is undo.
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => self.0.delete_line_by_head(),
            _ => self.0.input(key),
        };
    }

    pub fn height(&self, width: u16) -> u16 {
        let rows = |line: &String| {
            wrap(
                &[span(&line[..line.floor_char_boundary(4000)], Style::new())],
                width.saturating_sub(MARGIN + 1).into(),
            )
            .len()
        };
        self.0.lines().iter().take(TALLEST).map(rows).sum::<usize>().min(TALLEST) as u16
    }

    /// Returns where the caret is.
    pub fn draw(
        &self,
        area: Rect,
        buffer: &mut Buffer,
        theme: &Theme,
        mark: Style,
        placeholder: &str,
    ) -> Option<Position> {
        let inner = Rect { x: area.x + MARGIN, width: area.width.saturating_sub(MARGIN + 1), ..area };
        if inner.is_empty() {
            return None;
        }
        buffer.set_string(area.x + 1, area.y, "›", mark);
        self.0.render(inner, buffer);
        if self.is_empty() {
            buffer.set_span(inner.x, inner.y, &span(placeholder, theme.muted), inner.width);
        }
        let (caret, (top, left)) = (self.0.screen_cursor(), self.0.scroll_offset());
        let (column, row) = ((caret.col as u16).saturating_sub(left), (caret.row as u16).saturating_sub(top));
        Some(Position::new(inner.x + column.min(inner.width), inner.y + row.min(inner.height - 1)))
    }
}
