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

/// A paste of more bytes, or more lines, shows as a label.
const LARGEST_PASTE: usize = 4000;
const LONGEST_PASTE: usize = 15;

pub struct Composer {
    area: TextArea<'static>,
    /// Each label, and the text that it stands for.
    pastes: Vec<(String, String)>,
}

impl Default for Composer {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_max_histories(2000);
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        // The terminal's own cursor marks the caret.
        area.set_cursor_style(Style::new());
        area.set_cursor_line_style(Style::new());
        Self { area, pastes: Vec::new() }
    }
}

impl Composer {
    pub fn text(&self) -> String {
        self.pastes.iter().rev().fold(self.area.lines().join("\n"), |text, (label, pasted)| text.replace(label, pasted))
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub fn is_one_line(&self, width: u16) -> bool {
        self.height(width) == 1
    }

    pub fn take(&mut self) -> String {
        std::mem::take(self).text()
    }

    pub fn insert(&mut self, text: &str) {
        self.area.insert_str(typed(text));
    }

    pub fn paste(&mut self, text: &str) {
        let (text, before) = (typed(text), self.area.lines().join("\n"));
        match text.lines().count() {
            ..=LONGEST_PASTE if text.len() <= LARGEST_PASTE => self.insert(&text),
            lines => {
                let (count, unit) =
                    if lines > LONGEST_PASTE { (lines, "line") } else { (text.chars().count(), "character") };
                let label = format!("[paste {}: {}]", self.pastes.len() + 1, text::count(count, unit));
                self.insert(&label);
                self.pastes.push((label, text));
            }
        }
        self.mend_labels(&before);
    }

    /// A label is one thing: deleting part of it deletes all, and nothing is typed into it.
    fn mend_labels(&mut self, before: &str) {
        let after = self.area.lines().join("\n");
        let broken = |(label, _): &(String, String)| {
            before.find(label).filter(|_| !after.contains(label)).map(|at| at..at + label.len())
        };
        let Some(label) = self.pastes.iter().find_map(broken) else { return };
        let Some(removed) = before.len().checked_sub(after.len()) else {
            self.area.undo();
            return;
        };
        let start = before.floor_char_boundary(before.bytes().zip(after.bytes()).take_while(|(a, b)| a == b).count());
        let (head, tail) =
            (&before[..start.min(label.start)], &before[before.ceil_char_boundary(start + removed).max(label.end)..]);
        if head.len() + tail.len() < after.len() {
            self.replace(head);
            let caret = self.area.cursor();
            self.insert(tail);
            self.area.move_cursor(ratatui_textarea::CursorMove::Jump(caret.0 as u16, caret.1 as u16));
        }
    }

    /// Takes what follows the `@` of the word that ends at the caret.
    pub fn take_mention(&mut self) -> Option<String> {
        let cursor = self.area.cursor();
        let before = String::from_iter(self.area.lines()[cursor.0].chars().take(cursor.1));
        let begun = before.rsplit(char::is_whitespace).next()?.strip_prefix('@')?;
        begun.chars().for_each(|_| _ = self.area.delete_char());
        Some(begun.into())
    }

    /// Undo brings the draft back.
    pub fn replace(&mut self, text: &str) {
        self.area.select_all();
        self.area.delete_char();
        self.area.cancel_selection();
        self.insert(text);
    }

    pub fn undo(&mut self) {
        self.area.undo();
    }

    pub fn redo(&mut self) {
        self.area.redo();
    }

    pub fn is_at_word_start(&self) -> bool {
        let cursor = self.area.cursor();
        cursor
            .1
            .checked_sub(1)
            .and_then(|before| self.area.lines()[cursor.0].chars().nth(before))
            .is_none_or(char::is_whitespace)
    }

    /// Returns whether the caret moved.
    pub fn step(&mut self, key: KeyEvent) -> bool {
        let before = self.area.screen_cursor().row;
        self.area.input(key);
        self.area.screen_cursor().row != before
    }

    /// Puts back a message that could not be sent, ahead of whatever has been typed since.
    pub fn restore(&mut self, text: &str) {
        let since = self.take();
        self.insert(&[text, &since].join(if text.is_empty() || since.is_empty() { "" } else { "\n" }));
    }

    pub fn key(&mut self, key: KeyEvent) {
        let before = (!self.pastes.is_empty()).then(|| self.area.lines().join("\n"));
        match (key.code, key.modifiers) {
            // As in a shell. The widget's own meaning is undo.
            (KeyCode::Char('u'), KeyModifiers::CONTROL) => self.area.delete_line_by_head(),
            _ => self.area.input(key),
        };
        before.into_iter().for_each(|before| self.mend_labels(&before));
    }

    pub fn height(&self, width: u16) -> u16 {
        let rows = |line: &String| {
            wrap(
                &[span(&line[..line.floor_char_boundary(4000)], Style::new())],
                width.saturating_sub(MARGIN + 1).into(),
            )
            .len()
        };
        self.area.lines().iter().take(TALLEST).map(rows).sum::<usize>().min(TALLEST) as u16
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
        self.area.render(inner, buffer);
        if self.is_empty() {
            buffer.set_span(inner.x, inner.y, &span(placeholder, theme.muted), inner.width);
        }
        let (caret, (top, left)) = (self.area.screen_cursor(), self.area.scroll_offset());
        let (column, row) = ((caret.col as u16).saturating_sub(left), (caret.row as u16).saturating_sub(top));
        Some(Position::new(inner.x + column.min(inner.width), inner.y + row.min(inner.height - 1)))
    }
}

fn typed(text: &str) -> String {
    text::inert(&text.replace("\r\n", "\n").replace('\r', "\n")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pastes_label_stays_whole_or_goes_whole() {
        let (long, word) = ("row\n".repeat(40), KeyEvent::new(KeyCode::Char('w'), KeyModifiers::CONTROL));
        let [left, back, delete, letter] =
            [KeyCode::Left, KeyCode::Backspace, KeyCode::Delete, KeyCode::Char('x')].map(KeyEvent::from);
        for (keys, is_kept) in
            [(&[word][..], false), (&[back], false), (&[left, left, delete], false), (&[left, letter], true)]
        {
            let mut composer = Composer::default();
            composer.insert("é ");
            composer.paste(&long);
            keys.iter().for_each(|key| composer.key(*key));
            assert_eq!(composer.text(), format!("é {}", if is_kept { &long } else { "" }));
        }
    }
}
