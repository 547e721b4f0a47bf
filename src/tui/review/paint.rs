//! The text of one diff line: syntax colours, the words that changed, and what a search found.

use super::rows::Sheet;
use crate::protocol::LineKind;
use crate::tui::highlight::Highlighter;
use crate::tui::theme::Theme;
use crate::tui::wrap::{self, fitting, span};
use ratatui::style::Style;
use ratatui::text::Span;
use similar::{Algorithm, DiffTag};
use std::ops::Range;
use unicode_segmentation::UnicodeSegmentation;

const LONGEST_COMPARED: usize = 1000;

pub struct Painter<'a> {
    pub theme: &'a Theme,
    pub highlighter: &'a mut Highlighter,
    pub query: &'a str,
}

impl Painter<'_> {
    /// The part of it that lies in these cells. A wide character at an edge belongs to the later part.
    pub fn text(&mut self, sheet: &Sheet, index: usize, cells: Range<usize>) -> Vec<Span<'static>> {
        let (line, partner) = (&sheet.file.lines[index], sheet.partner(index));
        // A carriage return shows where it may be what changed.
        let keeps_ending =
            line.is_changed() && partner.map_or(sheet.file.lines.len() < 3, |other| !other.text.ends_with('\r'));
        let text = if keeps_ending { &line.text } else { line.text.strip_suffix('\r').unwrap_or(&line.text) };
        let text = &text[..text.floor_char_boundary(cells.end * 8)];
        let colours = sheet.block(line).map_or(&[][..], |(block, number)| self.highlighter.runs(block, number));
        let (words, found) = (
            partner.map(|other| changed_words(&line.text, &other.text)).unwrap_or_default(),
            matches(text, self.query),
        );
        let stress = if line.kind == LineKind::Added { self.theme.added_words } else { self.theme.removed_words };

        let edges = words.iter().chain(&found).flat_map(|range| [range.start, range.end]);
        let mut cuts: Vec<_> = colours
            .iter()
            .map(|(_, end)| *end)
            .chain(edges)
            .chain([0, text.len()])
            .map(|cut| text.floor_char_boundary(cut))
            .collect();
        cuts.sort_unstable();
        cuts.dedup();
        let mut passed = 0;
        let piece = |cut: &[usize]| {
            let is_in = |ranges: &[Range<usize>]| ranges.iter().any(|range| range.contains(&cut[0]));
            let style = colours.iter().find(|(_, end)| *end > cut[0]).map_or(Style::new(), |(style, _)| *style);
            let style = if is_in(&words) { stress.behind().bold() } else { style };
            let mut piece = span(&text[cut[0]..cut[1]], if is_in(&found) { style.reversed() } else { style });
            let [from, to] =
                [cells.start, cells.end].map(|edge| fitting(&piece.content, edge.saturating_sub(passed)).len());
            passed += wrap::cells(&piece.content);
            piece.content.to_mut().truncate(to);
            piece.content.to_mut().drain(..from);
            piece
        };
        cuts.windows(2).map(piece).collect()
    }
}

/// The parts of `line` that `other` lacks. None where the two have too little in common for that to help.
fn changed_words(line: &str, other: &str) -> Vec<Range<usize>> {
    if line.len().max(other.len()) > LONGEST_COMPARED {
        return Vec::new();
    }
    let (ours, theirs) = (words(line), words(other));
    let start = |word: usize| ours[..word].iter().map(|word| word.len()).sum::<usize>();
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for change in
        similar::capture_diff_slices(Algorithm::Myers, &ours, &theirs).iter().filter(|it| it.tag() != DiffTag::Equal)
    {
        let range = start(change.old_range().start)..start(change.old_range().end);
        match ranges.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if line[last.end..range.start].trim().is_empty() => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    let kept = line.trim_start().len().saturating_sub(ranges.iter().map(Range::len).sum());
    if kept * 3 < line.trim_start().len().min(other.trim_start().len()) { Vec::new() } else { ranges }
}

/// Unicode's word rules would keep `a.b` together, which in code is three things.
fn words(line: &str) -> Vec<&str> {
    let is_word = |grapheme: &str| grapheme.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let graphemes: Vec<_> = line.grapheme_indices(true).collect();
    let groups = graphemes.chunk_by(|(_, a), (_, b)| (is_word(a) && is_word(b)) || (*a == " " && *b == " "));
    groups.map(|group| &line[group[0].0..][..group.iter().map(|(_, grapheme)| grapheme.len()).sum()]).collect()
}

pub fn matches(text: &str, query: &str) -> Vec<Range<usize>> {
    let find = |text: &str| text.match_indices(query).map(|(start, _)| start..start + query.len()).collect();
    match () {
        () if query.is_empty() => Vec::new(),
        () if query.contains(char::is_uppercase) => find(text),
        () => find(&text.to_ascii_lowercase()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_words_that_changed_stand_out() {
        for (line, other, expected) in [
            ("(net * rate).round() as i64", "(net * rate) as i64", &[".round()"][..]),
            ("let total_cents = a.b + 1;", "let total = a.c + 1;", &["total_cents", "b"]),
            ("return 한국어 + x", "return 영어 + x", &["한국어"]),
            ("something else entirely", "let x = 1;", &[]),
        ] {
            assert_eq!(
                Vec::from_iter(super::changed_words(line, other).into_iter().map(|range| &line[range])),
                expected
            );
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn marks_fall_between_characters(line in soup("a b.c ( É"), other in soup("a b.c ( É")) {
            assert_eq!(words(&line).concat(), line);
            let marks = changed_words(&line, &other).into_iter().chain(matches(&line, "a"));
            assert!(marks.into_iter().all(|range| line.get(range).is_some()));
        }
    }
}
