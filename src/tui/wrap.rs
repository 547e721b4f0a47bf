//! Fits text into cells. All outside text passes through here, and comes out unable to drive the terminal.

use crate::protocol::text;
use ratatui::layout::Alignment;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Lines are drawn from the left whatever their alignment, so that field is free to say where one was wrapped.
const AT_SPACE: Alignment = Alignment::Left;
const IN_WORD: Alignment = Alignment::Right;

/// What stood between this line and the next.
pub fn joint(line: &Line) -> &'static str {
    match line.alignment {
        Some(AT_SPACE) => " ",
        Some(IN_WORD) => "",
        _ => "\n",
    }
}

pub fn span(text: &str, style: impl Into<Style>) -> Span<'static> {
    let text = text::inert(text);
    Span::styled(if text.contains('\t') { text.replace('\t', "    ") } else { text.into_owned() }, style)
}

/// How many cells it takes.
pub fn cells(text: &str) -> usize {
    if text::is_printable_ascii(text) { text.len() } else { text.width() }
}

fn all_cells(spans: &[Span]) -> usize {
    spans.iter().map(|span| cells(&span.content)).sum()
}

/// The longest start of `text` that is at most `width` cells wide.
pub fn fitting(text: &str, width: usize) -> &str {
    // The byte after counts too, since an accent may follow the last letter.
    if text.get(..text.len().min(width.saturating_add(1))).is_some_and(text::is_printable_ascii) {
        return &text[..text.len().min(width)];
    }
    let mut used = 0;
    let overflow = text.grapheme_indices(true).find(|(_, grapheme)| {
        used += grapheme.width();
        used > width
    });
    overflow.map_or(text, |(index, _)| &text[..index])
}

/// One line, which ends in an ellipsis if anything is missing.
pub fn clip(spans: Vec<Span<'static>>, width: usize) -> Vec<Span<'static>> {
    let mut spans: Vec<_> = spans
        .into_iter()
        .map(|span| {
            if span.content.contains('\n') {
                Span::styled(span.content.replace('\n', " ↵ "), span.style)
            } else {
                span
            }
        })
        .collect();
    if all_cells(&spans) <= width {
        return spans;
    }
    let mut room = width.saturating_sub(1);
    let last = spans
        .iter()
        .position(|span| {
            span.width() > room || {
                room -= span.width();
                false
            }
        })
        .unwrap_or(0);
    spans.truncate(last + 1);
    spans[last].content = format!("{}{}", fitting(&spans[last].content, room), if width > 0 { "…" } else { "" }).into();
    spans
}

/// `left` and `right` at the two ends of a line. `left` gives way.
pub fn spread(left: Vec<Span<'static>>, right: Vec<Span<'static>>, width: usize) -> Line<'static> {
    let right = clip(right, width * 2 / 3);
    let taken = all_cells(&right);
    let mut line = Line::from(clip(left, width.saturating_sub(taken + usize::from(taken > 0))));
    line.push_span(" ".repeat(width.saturating_sub(all_cells(&line.spans) + taken)));
    line.spans.extend(right);
    line
}

/// Breaks at newlines and between words, and within a word that is wider than a line.
pub fn wrap(spans: &[Span<'static>], width: usize) -> Vec<Line<'static>> {
    let mut lines = Lines { done: Vec::new(), current: Line::default(), used: 0, width: width.max(2) };
    let mut word: Vec<(&str, Style)> = Vec::new();
    for span in spans {
        for piece in span.content.split_inclusive([' ', '\n']) {
            word.push((piece.trim_end_matches('\n'), span.style));
            if piece.ends_with([' ', '\n']) {
                lines.place(&word);
                word.clear();
            }
            if piece.ends_with('\n') {
                lines.end();
            }
        }
    }
    lines.place(&word);
    lines.end();
    lines.done
}

/// Wrapped text with `mark` in front of its first line, and the rest indented to match.
pub fn hang(mark: Span<'static>, spans: &[Span<'static>], width: usize) -> Vec<Line<'static>> {
    let mut lines = wrap(spans, width.saturating_sub(mark.width()));
    let indent = Span::raw(" ".repeat(mark.width()));
    lines
        .iter_mut()
        .zip([mark].into_iter().chain(std::iter::repeat(indent)))
        .for_each(|(line, lead)| line.spans.insert(0, lead));
    lines
}

struct Lines {
    done: Vec<Line<'static>>,
    current: Line<'static>,
    used: usize,
    width: usize,
}

impl Lines {
    fn place(&mut self, word: &[(&str, Style)]) {
        let needed: usize = word.iter().map(|(piece, _)| cells(piece.trim_end_matches(' '))).sum();
        if self.used + needed > self.width && needed > 0 && needed <= self.width {
            self.end_with(AT_SPACE);
        }
        for &(mut piece, style) in word {
            while let fits = fitting(piece, self.width - self.used)
                && fits.len() < piece.len()
            {
                // A grapheme that is wider than a whole line is dropped, or this would never end.
                let taken = if fits.is_empty() && self.used == 0 {
                    piece.graphemes(true).next().unwrap_or(piece)
                } else {
                    fits
                };
                self.push(fits, style);
                let is_at_space = piece[taken.len()..].starts_with(' ');
                piece = piece[taken.len()..].trim_start_matches(' ');
                if !piece.is_empty() {
                    self.end_with(if is_at_space { AT_SPACE } else { IN_WORD });
                }
            }
            self.push(piece, style);
        }
    }

    fn push(&mut self, text: &str, style: Style) {
        self.used = (self.used + cells(text)).min(self.width);
        match self.current.spans.last_mut() {
            Some(last) if last.style == style => last.content.to_mut().push_str(text),
            _ => self.current.push_span(Span::styled(text.to_owned(), style)),
        }
    }

    fn end_with(&mut self, mark: Alignment) {
        self.current.alignment = Some(mark);
        self.end();
    }

    fn end(&mut self) {
        self.done.push(std::mem::take(&mut self.current));
        self.used = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_between_words_and_graphemes() {
        for (text, width, expected) in [
            ("one two three", 7, &["one two", "three"][..]),
            ("a\n\n  b", 9, &["a", "", "  b"]),
            ("go abcdefghij", 6, &["go abc", "defghi", "j"]),
            ("한국어입니다", 5, &["한국", "어입", "니다"]),
            ("e\u{301}e\u{301}e\u{301}", 2, &["e\u{301}e\u{301}", "e\u{301}"]),
        ] {
            let lines: Vec<_> =
                wrap(&[Span::raw(text)], width).iter().map(|line| line.to_string().trim_end().to_owned()).collect();
            assert_eq!(lines, expected);
        }
    }

    #[test]
    fn clipping_counts_cells() {
        let clipped = |width| Line::from(clip(vec![Span::raw("ab"), Span::raw("한국어")], width)).to_string();
        assert_eq!([8, 7, 6, 2, 0].map(clipped), ["ab한국어", "ab한국…", "ab한…", "a…", ""]);
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn wrapped_lines_fit_and_lose_no_letter(text in soup("a word 어 longer-than-a-line"), width in 2..12usize) {
            let (spans, letters) = ([span(&text, Style::new())], |text: &str| text.replace(char::is_whitespace, ""));
            let lines = wrap(&spans, width);
            assert!(lines.iter().all(|line| line.width() <= width));
            assert_eq!(letters(&String::from_iter(lines.iter().map(Line::to_string))), letters(&spans[0].content));
            assert!(all_cells(&clip(spans.into(), width)) <= width);
        }
    }
}
