//! Lays out Markdown as rows. While text streams, only its last block is laid out again.

use super::highlight::{CodeBlock, Owner};
use super::theme::Theme;
use super::wrap::{fitting, span, wrap};
use crate::protocol::ItemId;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use std::ops::Range;
use std::sync::Arc;

/// Quotes and lists that nest deeper are indented no further.
const MOST_LEADS: usize = 8;

pub struct Row {
    pub line: Line<'static>,
    /// The line's last span is this part of this line of a code block, and takes its colours when drawn.
    pub code: Option<(Arc<CodeBlock>, usize, Range<usize>)>,
}

impl From<Line<'static>> for Row {
    fn from(line: Line<'static>) -> Self {
        Self { line, code: None }
    }
}

/// How much of a text is in blocks that can no longer change, in bytes and in rows.
#[derive(Clone, Copy, Default)]
pub struct Settled {
    bytes: usize,
    rows: usize,
}

/// Brings `rows` up to date with `text`, and returns what need not be laid out next time.
pub fn extend(rows: &mut Vec<Row>, from: Settled, item: ItemId, text: &str, width: usize, theme: &Theme) -> Settled {
    rows.truncate(from.rows);
    let (inline, styles, leads, numbers, links, code, table) = Default::default();
    let mut writer = Writer { rows, theme, width, inline, styles, leads, numbers, links, code, table };
    let (mut settled, mut depth) = (from, 0);
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    for (event, range) in Parser::new_ext(&text[from.bytes..], options).into_offset_iter() {
        let start = from.bytes + range.start;
        if depth == 0 {
            // A block's first line may yet turn out to continue the one before, so it must be whole.
            if text[start..].contains('\n') {
                settled = Settled {
                    bytes: text[..start].rfind('\n').map_or(0, |newline| newline + 1),
                    rows: writer.rows.len(),
                };
            }
            if !writer.rows.is_empty() {
                writer.rows.push(Line::default().into());
            }
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
        writer.event(event, (item, start));
    }
    settled
}

struct Writer<'a> {
    rows: &'a mut Vec<Row>,
    theme: &'a Theme,
    width: usize,
    inline: Vec<Span<'static>>,
    styles: Vec<Style>,
    /// For each enclosing item or quote: what leads its next row, and what leads those after.
    leads: Vec<(Span<'static>, Span<'static>)>,
    numbers: Vec<Option<u64>>,
    links: Vec<String>,
    code: Option<CodeBlock>,
    table: Vec<Vec<Vec<Span<'static>>>>,
}

impl Writer<'_> {
    fn event(&mut self, event: Event, key: (ItemId, usize)) {
        let theme = self.theme;
        match event {
            Event::Start(tag) => self.start(tag, key),
            Event::End(tag) => self.end(tag),
            Event::Text(text) if let Some(code) = &mut self.code => {
                code.text.push_str(&span(&text, Style::new()).content)
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.write(&text, Style::new()),
            Event::Code(text) => self.write(&text, theme.code),
            // Models mean their line breaks.
            Event::SoftBreak | Event::HardBreak => self.write("\n", Style::new()),
            Event::TaskListMarker(is_done) => match self.leads.last_mut().filter(|(mark, _)| mark.content == "• ") {
                Some((mark, _)) => mark.content = if is_done { "✓ " } else { "○ " }.into(),
                None => self.write(if is_done { "✓ " } else { "○ " }, theme.muted),
            },
            Event::Rule => self.push(Line::styled("─".repeat(self.room()), theme.border).into()),
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag, key: (ItemId, usize)) {
        let theme = self.theme;
        match tag {
            Tag::Heading { .. } => self.styles.push(theme.accent.bold()),
            Tag::Strong => self.styles.push(Style::new().bold()),
            Tag::Emphasis => self.styles.push(Style::new().italic()),
            Tag::Strikethrough => self.styles.push(Style::new().crossed_out()),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.styles.push(Style::new().underlined());
                self.links.push(dest_url.to_string());
            }
            Tag::List(first) => {
                self.flush();
                self.numbers.push(first);
            }
            Tag::Item => {
                let number = self
                    .numbers
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|number| std::mem::replace(number, *number + 1));
                let mark = span(&number.map_or("• ".into(), |number| format!("{number}. ")), theme.muted);
                self.leads.push((mark.clone(), Span::raw(" ".repeat(mark.width()))));
            }
            Tag::BlockQuote(_) => {
                self.flush();
                self.leads.push((span("│ ", theme.border), span("│ ", theme.border)));
            }
            Tag::CodeBlock(kind) => {
                self.flush();
                let language =
                    if let CodeBlockKind::Fenced(language) = kind { language.to_string() } else { String::new() };
                self.code = Some(CodeBlock { key: (Owner::Item(key.0), key.1), language, text: String::new() });
            }
            Tag::TableHead => {
                self.styles.push(Style::new().bold());
                self.table.push(Vec::new());
            }
            Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough | TagEnd::TableHead => drop(self.styles.pop()),
            TagEnd::Heading(_) => {
                self.styles.pop();
                self.flush();
            }
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                // The target is shown, so that a label cannot hide it.
                if let Some(url) =
                    self.links.pop().filter(|url| self.inline.last().is_none_or(|label| label.content != *url))
                {
                    self.write(&format!(" ({url})"), self.theme.muted);
                }
            }
            TagEnd::List(_) => drop(self.numbers.pop()),
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.flush();
                self.leads.pop();
            }
            TagEnd::CodeBlock => self.code.take().into_iter().for_each(|block| self.code_rows(Arc::new(block))),
            TagEnd::TableCell => {
                self.table.last_mut().into_iter().for_each(|row| row.push(std::mem::take(&mut self.inline)))
            }
            TagEnd::Table => self.table_rows(),
            TagEnd::TableRow => {}
            _ => self.flush(),
        }
    }

    fn write(&mut self, text: &str, style: impl Into<Style>) {
        self.inline
            .push(span(text, self.styles.iter().fold(Style::new(), |all, style| all.patch(*style)).patch(style)));
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(self.leads.iter().take(MOST_LEADS).map(|(lead, _)| lead.width()).sum())
    }

    fn flush(&mut self) {
        let inline = std::mem::take(&mut self.inline);
        if !inline.is_empty() {
            wrap(&inline, self.room()).into_iter().for_each(|line| self.push(line.into()));
        }
    }

    fn push(&mut self, mut row: Row) {
        row.line.spans.splice(
            0..0,
            self.leads.iter_mut().take(MOST_LEADS).map(|(next, later)| std::mem::replace(next, later.clone())),
        );
        self.rows.push(row);
    }

    fn code_rows(&mut self, block: Arc<CodeBlock>) {
        let room = self.room().saturating_sub(2).max(4);
        for (number, line) in block.text.lines().enumerate() {
            let mut start = 0;
            while start == 0 || start < line.len() {
                let part = fitting(&line[start..], room);
                let line = Line::from(vec![
                    span(if start == 0 { "▏ " } else { "┊ " }, self.theme.border),
                    Span::raw(part.to_owned()),
                ]);
                self.push(Row { line, code: Some((block.clone(), number, start..start + part.len())) });
                if part.is_empty() {
                    break;
                }
                start += part.len();
            }
        }
    }

    fn table_rows(&mut self) {
        let table = std::mem::take(&mut self.table);
        let widest = |column: usize| {
            table
                .iter()
                .filter_map(|row| row.get(column))
                .map(|cell| cell.iter().map(Span::width).sum())
                .max()
                .unwrap_or(0)
        };
        let mut widths: Vec<usize> =
            (0..table.first().map_or(0, Vec::len)).map(|column| widest(column).min(self.width)).collect();
        while widths.iter().map(|width| width + 2).sum::<usize>() > self.room() + 2
            && let Some(widest) = widths.iter_mut().max().filter(|width| **width > 4)
        {
            *widest -= 1;
        }
        for (index, row) in table.iter().enumerate() {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| wrap(cell, *width)).collect();
            for height in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let mut line = Line::default();
                for (cell, width) in cells.iter().zip(&widths) {
                    let part = cell.get(height).cloned().unwrap_or_default();
                    let padding = " ".repeat((width + 2).saturating_sub(part.width()));
                    line.spans.extend(part.spans.into_iter().chain([padding.into()]));
                }
                self.push(line.into());
            }
            if index == 0 {
                self.push(
                    Line::styled(
                        widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>().join("  "),
                        self.theme.border,
                    )
                    .into(),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# Title\n\nSome **bold** text and [a link](https://a.b).\n\n1. one\n   - inner item that wraps around\n\n2. two\n\n\
                        > quoted\n\n```rust\nlet x = \"\x1b[2J\";\n```\n\n| a | b |\n|---|---|\n| 1 | two |\n\nEnd";

    fn lay_out(steps: impl Iterator<Item = usize>) -> String {
        let (theme, mut rows) = (super::super::look::built_in("dark").0.unwrap(), Vec::new());
        steps.fold(Settled::default(), |settled, end| extend(&mut rows, settled, ItemId(1), &TEXT[..end], 24, &theme));
        rows.iter().map(|row| format!("{}\n", row.line.to_string().trim_end())).collect()
    }

    #[test]
    fn a_streamed_text_ends_up_like_a_whole_one() {
        let expected = "Title\n\nSome bold text and a\nlink (https://a.b).\n\n1. one\n   • inner item that\n     wraps around\n2. two\n\n\
                        │ quoted\n\n▏ let x = \"␛[2J\";\n\na  b\n─  ───\n1  two\n\nEnd\n";
        assert_eq!(lay_out([TEXT.len()].into_iter()), expected);
        assert_eq!(lay_out(0..=TEXT.len()), expected);
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn no_markdown_drives_the_terminal(text in soup("# * ** ` ``` > - 1. | --- [a](b) &#27; <b> word \n \n\n"), width in 0..30usize) {
            let (theme, mut rows) = (super::super::look::built_in("dark").0.unwrap(), Vec::new());
            let ends = text.char_indices().map(|(at, _)| at).chain([text.len()]);
            ends.fold(Settled::default(), |settled, end| extend(&mut rows, settled, ItemId(1), &text[..end], width, &theme));
            assert!(!rows.iter().any(|row| row.line.to_string().contains(['\x1b', '\0', '\n', '\u{202e}'])));
        }
    }
}
