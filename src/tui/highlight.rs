//! Colours code on a thread of its own. Until a line's colours arrive it is drawn plain.

use super::theme::Theme;
use crate::protocol::ItemId;
use ratatui::style::Style;
use ratatui::text::Span;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use syntect::easy::HighlightLines;
use syntect::highlighting::{self, StyleModifier, ThemeItem};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Grammars can take seconds over a minified line.
const LONGEST_LINE: usize = 1000;
const MOST_BLOCKS: usize = 256;

/// Whose text a block is part of, and where in it the block starts. That text only ever grows.
pub type BlockKey = (Owner, usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Item(ItemId),
    /// One version of a file of the diff.
    File(u64),
}

pub struct CodeBlock {
    pub key: BlockKey,
    pub language: String,
    pub text: String,
}

/// A line's runs: each one's style, and the byte where it ends.
type Runs = Vec<(Style, usize)>;

pub struct Highlighted {
    key: BlockKey,
    first_line: usize,
    lines: Vec<Runs>,
}

pub struct Highlighter {
    theme: Theme,
    results: UnboundedSender<Highlighted>,
    /// Started by the first code block, since loading grammars takes time and memory.
    worker: Option<mpsc::Sender<(Arc<CodeBlock>, usize)>>,
    /// Each block's lines, and how many of its bytes have been asked for.
    blocks: HashMap<BlockKey, (Vec<Runs>, usize)>,
}

impl Highlighter {
    pub fn new(theme: Theme) -> (Self, UnboundedReceiver<Highlighted>) {
        let (results, receiver) = unbounded_channel();
        (Self { theme, results, worker: None, blocks: HashMap::new() }, receiver)
    }

    pub fn restart(&mut self, theme: Theme) {
        (self.theme, self.worker, self.blocks) = (theme, None, HashMap::new());
    }

    pub fn take(&mut self, highlighted: Highlighted) {
        if let Some((lines, _)) =
            self.blocks.get_mut(&highlighted.key).filter(|(lines, _)| lines.len() >= highlighted.first_line)
        {
            lines.splice(highlighted.first_line.., highlighted.lines);
        }
    }

    /// `shown` is the `part` of that line of the block which one row displays.
    pub fn spans<'a>(
        &mut self,
        block: &Arc<CodeBlock>,
        line: usize,
        part: Range<usize>,
        shown: &'a str,
    ) -> Vec<Span<'a>> {
        let (mut spans, mut done) = (Vec::new(), 0);
        for (style, end) in self.runs(block, line).iter().filter(|(_, end)| *end > part.start) {
            let end = shown.floor_char_boundary(end - part.start);
            spans.push(Span::styled(&shown[done..end], *style));
            done = end;
        }
        spans.push(Span::raw(&shown[done..]));
        spans
    }

    /// Empty until the colours have arrived.
    pub fn runs(&mut self, block: &Arc<CodeBlock>, line: usize) -> &[(Style, usize)] {
        if self.blocks.len() > MOST_BLOCKS {
            self.blocks.clear();
        }
        let (lines, asked) = self.blocks.entry(block.key).or_default();
        let whole_lines = block.text.rfind('\n').map_or(0, |newline| newline + 1);
        if whole_lines > *asked && !block.language.is_empty() {
            let worker = self.worker.get_or_insert_with(|| {
                let ((sender, requests), theme, results) = (mpsc::channel(), self.theme.clone(), self.results.clone());
                std::thread::spawn(move || work(&theme, &requests, &results));
                sender
            });
            worker.send((block.clone(), std::mem::replace(asked, whole_lines))).ok();
        }
        lines.get(line).map_or(&[], Vec::as_slice)
    }
}

/// Each request names a block, and how much of it was asked for before.
fn work(theme: &Theme, requests: &mpsc::Receiver<(Arc<CodeBlock>, usize)>, results: &UnboundedSender<Highlighted>) {
    let syntaxes = two_face::syntax::extra_newlines();
    // Syntect knows only RGB, so its red channel carries an index into the theme's own colours.
    let index = |r| highlighting::Color { r, g: 0, b: 0, a: 0 };
    let styles: Vec<Style> = [Style::new()].into_iter().chain(theme.syntax.values().map(|ink| (*ink).into())).collect();
    let item = |(number, selector): (u8, &String)| {
        Some(ThemeItem {
            scope: selector.parse().ok()?,
            style: StyleModifier { foreground: Some(index(number)), ..StyleModifier::default() },
        })
    };
    let mut colours =
        highlighting::Theme { scopes: (1..).zip(theme.syntax.keys()).filter_map(item).collect(), ..Default::default() };
    colours.settings.foreground = Some(index(0));

    // A streaming block carries on from the lines that it has done.
    let mut open: HashMap<BlockKey, (HighlightLines, usize)> = HashMap::new();
    // The latest request is for what is on screen, so it goes first.
    let mut waiting: Vec<(Arc<CodeBlock>, usize)> = Vec::new();
    loop {
        for (block, asked_before) in requests.iter().take(usize::from(waiting.is_empty())).chain(requests.try_iter()) {
            let earlier = waiting.extract_if(.., |(other, _)| other.key == block.key).map(|(_, asked)| asked).min();
            waiting.push((block, earlier.map_or(asked_before, |earlier| earlier.min(asked_before))));
        }
        let Some((block, asked_before)) = waiting.pop() else { return };
        let language = block.language.split([' ', ',', '{']).next().unwrap_or_default();
        let syntax = || syntaxes.find_syntax_by_token(if language == "shell" { "sh" } else { language });
        let resumed = open.remove(&block.key).filter(|_| asked_before > 0);
        let Some((mut state, first_line)) = resumed.or_else(|| Some((HighlightLines::new(syntax()?, &colours), 0)))
        else {
            continue;
        };
        let runs = |line: &str| {
            let pieces = if line.len() > LONGEST_LINE {
                Vec::new()
            } else {
                state.highlight_line(line, &syntaxes).unwrap_or_default()
            };
            let run = |end: &mut usize, (style, piece): (highlighting::Style, &str)| {
                *end += piece.len();
                Some((styles[usize::from(style.foreground.r)], *end))
            };
            pieces.into_iter().scan(0, run).collect()
        };
        let lines: Vec<Runs> =
            block.text.split_inclusive('\n').filter(|line| line.ends_with('\n')).skip(first_line).map(runs).collect();
        if open.len() > 16 {
            open.clear();
        }
        open.insert(block.key, (state, first_line + lines.len()));
        results.send(Highlighted { key: block.key, first_line, lines }).ok();
    }
}
