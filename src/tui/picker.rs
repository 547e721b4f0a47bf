//! A list that narrows as the user types.

use super::App;
use super::overlay::Overlay;
use super::wrap::{span, spread};
use crate::protocol::text::padded;
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Style;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

pub type Act = Box<dyn FnOnce(&mut App)>;

pub struct Pick {
    pub name: String,
    pub about: String,
    pub note: String,
    pub act: Act,
}

impl Pick {
    pub fn new(
        name: impl Into<String>,
        about: impl Into<String>,
        note: impl Into<String>,
        act: impl FnOnce(&mut App) + 'static,
    ) -> Self {
        Self { name: name.into(), about: about.into(), note: note.into(), act: Box::new(act) }
    }
}

pub struct Picker {
    pub title: &'static str,
    rows: Vec<Pick>,
    query: String,
    /// The rows that match, best first.
    found: Vec<usize>,
    index: usize,
    /// Gets the name at the cursor, and the first row's if the list is left.
    preview: Option<fn(&mut App, &str)>,
    /// What is typed goes into the draft if the list is left.
    keeps_query: bool,
    /// Present until its rows have come: the keys that wait for them. A word of the draft waits only from its first Tab on.
    deferred: Option<Vec<KeyEvent>>,
}

impl Picker {
    pub fn new(title: &'static str, rows: Vec<Pick>) -> Self {
        Self {
            title,
            found: (0..rows.len()).collect(),
            rows,
            query: String::new(),
            index: 0,
            preview: None,
            keeps_query: false,
            deferred: None,
        }
    }

    /// It takes keys at once, and its rows later.
    pub fn awaiting(title: &'static str) -> Self {
        Self { deferred: Some(Vec::new()), ..Self::new(title, Vec::new()) }
    }

    pub fn previewing(title: &'static str, preview: fn(&mut App, &str)) -> Self {
        Self { preview: Some(preview), ..Self::awaiting(title) }
    }

    /// For a word of the draft.
    pub fn completing(title: &'static str, begun: &str) -> Self {
        Self { query: begun.into(), keeps_query: true, ..Self::awaiting(title) }
    }

    pub fn full_height(&self, room: usize) -> usize {
        2 + self.rows.len().clamp(1, room)
    }

    /// The letters must come in order in a name. A description counts for less, and must hold the words as they are.
    pub fn filter(&mut self, change: impl FnOnce(&mut String)) {
        change(&mut self.query);
        let [loose, exact] = [AtomKind::Fuzzy, AtomKind::Substring]
            .map(|kind| Pattern::new(&self.query, CaseMatching::Ignore, Normalization::Smart, kind));
        let (mut matcher, mut letters) = (Matcher::new(Config::DEFAULT), Vec::new());
        let rank = |(index, row): (usize, &Pick)| {
            let by_name = loose.score(Utf32Str::new(&row.name, &mut letters), &mut matcher).map(|score| score + 1000);
            let score = by_name.or_else(|| {
                (!row.about.is_empty() || !row.note.is_empty()).then_some(())?;
                exact.score(
                    Utf32Str::new(&format!("{} {} {}", row.name, row.about, row.note), &mut letters),
                    &mut matcher,
                )
            })?;
            Some((row.name.trim_start_matches('/') != self.query, std::cmp::Reverse(score), index))
        };
        let mut ranked = Vec::from_iter(self.rows.iter().enumerate().filter_map(rank));
        ranked.sort_unstable();
        (self.found, self.index) = (ranked.into_iter().map(|(.., index)| index).collect(), 0);
    }
}

impl App {
    pub fn pick_from(&mut self, title: &'static str, rows: Vec<Pick>) {
        self.overlay = Some(Overlay::Picker(Picker::new(title, rows)));
    }

    pub fn fill_picker(&mut self, rows: Vec<Pick>) {
        let Some(Overlay::Picker(picker)) = &mut self.overlay else { return };
        let Some(keys) = picker.deferred.take() else { return };
        picker.rows = rows;
        picker.filter(|_| {});
        keys.into_iter().for_each(|key| self.key(key, self.keymap.action(self.scope(), key)));
    }

    pub fn leave_picker(&mut self, picker: Picker) {
        picker.preview.zip(picker.rows.first()).into_iter().for_each(|(preview, first)| preview(self, &first.name));
        picker.keeps_query.then(|| self.composer.insert(&picker.query));
    }

    pub fn picker_key(&mut self, mut picker: Picker, key: KeyEvent) {
        let (last, is_control) = (picker.found.len().saturating_sub(1), key.modifiers.contains(KeyModifiers::CONTROL));
        let is_written_out = picker.found.get(picker.index).is_none_or(|row| picker.rows[*row].name == picker.query);
        match (key.code, is_control) {
            (code, _)
                if let Some(keys) = picker
                    .deferred
                    .as_mut()
                    .filter(|keys| code == KeyCode::Tab || !keys.is_empty() || !picker.keeps_query) =>
            {
                keys.push(key)
            }
            (KeyCode::Enter, _) if picker.keeps_query && is_written_out => {
                self.leave_picker(picker);
                return self.submit();
            }
            (code @ (KeyCode::Enter | KeyCode::Tab), _)
                if (code == KeyCode::Enter || picker.keeps_query)
                    && let Some(row) = picker.found.get(picker.index) =>
            {
                return (picker.rows.swap_remove(*row).act)(self);
            }
            (KeyCode::Enter, _) => return self.leave_picker(picker),
            (KeyCode::Backspace, _) if picker.keeps_query && picker.query.is_empty() => return self.composer.key(key),
            (KeyCode::Char(' '), _) if picker.keeps_query => {
                self.leave_picker(picker);
                return self.composer.insert(" ");
            }
            (KeyCode::Up, _) | (KeyCode::Char('p'), true) => picker.index = picker.index.saturating_sub(1),
            (KeyCode::Down, _) | (KeyCode::Char('n'), true) => picker.index = (picker.index + 1).min(last),
            (KeyCode::PageUp, _) => picker.index = picker.index.saturating_sub(10),
            (KeyCode::PageDown, _) => picker.index = (picker.index + 10).min(last),
            (KeyCode::Char('u'), true) => picker.filter(String::clear),
            (KeyCode::Char(letter), false) => picker.filter(|query| query.push(letter)),
            (KeyCode::Backspace, _) => picker.filter(|query| _ = query.pop()),
            _ => {}
        }
        if let (Some(preview), Some(row)) = (picker.preview, picker.found.get(picker.index)) {
            preview(self, &picker.rows[*row].name);
        }
        self.overlay = Some(Overlay::Picker(picker));
    }

    pub fn picker_lines(&self, picker: &Picker, width: usize, room: usize) -> Vec<Line<'static>> {
        let (theme, Picker { rows, query, found, index, .. }) = (&self.theme, picker);
        let column = rows
            .iter()
            .filter(|row| !row.about.is_empty())
            .map(|row| row.name.width())
            .max()
            .unwrap_or(0)
            .min(width / 3);
        let row = |(position, row): (usize, &usize)| {
            let Pick { name, about, note, .. } = &rows[*row];
            let name =
                span(&format!("{}{} ", if position == *index { "▌" } else { " " }, padded(name, column)), theme.accent);
            let line =
                spread(vec![name, span(about, Style::new())], vec![span(&format!(" {note}"), theme.muted)], width);
            if position == *index { line.style(theme.selection.behind()) } else { line }
        };
        let prompt = if query.is_empty() { span("type to filter", theme.muted) } else { span(query, Style::new()) };
        let count = span(&format!("{} of {}", found.len(), rows.len()), theme.muted);
        let mut lines = vec![spread(vec![span("› ", theme.accent), prompt], vec![count], width), Line::default()];
        lines.extend(found.iter().enumerate().skip((index + 1).saturating_sub(room)).take(room).map(row));
        lines.extend(found.is_empty().then(|| {
            let lack = if rows.is_empty() { " There are none yet." } else { " Nothing matches." };
            Line::styled(if picker.deferred.is_some() { " Looking…" } else { lack }, theme.muted)
        }));
        lines
    }
}
