//! The colours that a command gave its output.

use super::theme::Theme;
use super::wrap::span;
use crate::protocol::Coloured;
use anstream::adapter::WinconBytes;
use anstyle::Effects;
use ratatui::style::{Modifier, Style};
use ratatui::text::Span;

/// `text`, with the colours of the output that it holds. Each keeps its contrast, so none can hide a word.
pub fn spans(text: &str, coloured: Option<&Coloured>, rest: Style, theme: &Theme) -> Vec<Span<'static>> {
    let mut parser = WinconBytes::new();
    let pieces = Vec::from_iter(parser.extract_next(coloured.map_or("", |it| &it.0).as_bytes()));
    let whole = String::from_iter(pieces.iter().map(|(_, piece)| &**piece));
    let Some(start) = text.find(whole.trim()).filter(|_| !pieces.is_empty()) else { return vec![span(text, rest)] };
    let (end, trimmed) = (start + whole.trim().len(), whole.len() - whole.trim_start().len());
    let (mut spans, mut done, mut read) = (vec![span(&text[..start], rest)], start, 0);
    for (style, piece) in pieces {
        read += piece.len();
        let until = (start + read.saturating_sub(trimmed)).min(end);
        let effects = [
            (Effects::BOLD, Modifier::BOLD),
            (Effects::UNDERLINE, Modifier::UNDERLINED),
            (Effects::INVERT, Modifier::REVERSED),
        ];
        let effects = effects.into_iter().filter(|(effect, _)| style.get_effects().contains(*effect));
        let adopted = |colour: Option<_>| Some(Style::from(theme.adopt(colour?)?));
        let own = adopted(style.get_bg_color())
            .map(|badge| badge.reversed())
            .or(adopted(style.get_fg_color()))
            .unwrap_or(rest);
        spans.push(span(&text[done..until], own.add_modifier(effects.map(|(_, modifier)| modifier).collect())));
        done = until;
    }
    spans.push(span(&text[done..], rest));
    spans
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn colour_changes_no_word(output in soup("\x1b[31m \x1b[1;44m \x1b[8m \x1b[0m \x1b[38;5; m word"), note in soup("word a")) {
            let theme = super::super::look::built_in("dark").0.unwrap();
            let text = format!("{note}{}{note}", anstream::adapter::strip_str(&output));
            let shown = spans(&text, Some(&Coloured(output)), Style::new(), &theme);
            let letters = |text: &str| text.replace(char::is_whitespace, "");
            let whole = String::from_iter(shown.iter().map(|span| &*span.content));
            assert_eq!(letters(&whole), letters(&span(&text, Style::new()).content));
        }
    }
}
