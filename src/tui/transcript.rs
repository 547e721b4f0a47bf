//! One task's transcript on screen. Only the items in view are laid out.

use super::cards::{Cards, Unfolded};
use super::highlight::Highlighter;
use super::markdown::{self, Row, Settled};
use super::panes::draw_line;
use crate::protocol::{CallState, Entry, Item, ItemId, Page};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use std::collections::HashSet;
use unicode_width::UnicodeWidthStr;

/// How many items are fetched at a time, and about how many are kept while the view follows the end.
const PAGE: usize = 100;

#[derive(Default)]
pub struct Transcript {
    items: Vec<Shown>,
    has_older: bool,
    is_fetching: bool,
    /// How often it has been reloaded. A page that was asked for before that is stale.
    pub reloads: u32,
    /// A page could not be had. It is asked for again when the user scrolls.
    has_failed: bool,
    /// The view has reached the oldest item that is loaded.
    is_at_start: bool,
    /// It has only what events brought, which may have gaps.
    lacks_last_page: bool,
    /// The top row, as an item and a row of it. Absent while the view follows the end.
    anchor: Option<(ItemId, usize)>,
    /// Rows to move at the next draw, when the layout is known.
    movement: isize,
    layout: (usize, Unfolded),
    cursor: Option<ItemId>,
    /// The view is yet to move to the cursor.
    is_seeking: bool,
    /// Those that are folded, or unfolded, against the rest.
    flipped: HashSet<ItemId>,
    /// The item on each row of the last frame.
    drawn: Vec<Option<ItemId>>,
    /// The first and the last position of that frame.
    view: [Position; 2],
    /// What is being searched for, and how many of the cursor's matching rows lie below the one that is sought.
    pub sought: Option<(regex::Regex, usize)>,
    /// Where a selection of rows began, and the end that moves. Each is an item and a row of it.
    selection: Option<[(ItemId, usize); 2]>,
}

struct Shown {
    item: Item,
    rows: Vec<Row>,
    settled: Settled,
    is_laid_out: bool,
    /// The blank rows before it.
    gap: usize,
}

impl From<Item> for Shown {
    fn from(item: Item) -> Self {
        Self { item, rows: Vec::new(), settled: Settled::default(), is_laid_out: false, gap: 0 }
    }
}

/// An item's index, or one past the last for the tail, and a row of it.
type Position = (usize, usize);

impl Transcript {
    /// For a task that had items before this screen heard of it.
    pub fn stored() -> Self {
        Self { has_older: true, lacks_last_page: true, ..Self::default() }
    }

    pub fn reload(&mut self) {
        *self = Self { reloads: self.reloads + 1, ..Self::stored() };
    }

    pub fn put(&mut self, item: Item) {
        match self.find(item.id) {
            Ok(index) => self.items[index] = item.into(),
            Err(index) => self.items.insert(index, item.into()),
        }
        if self.anchor.is_none()
            && !self.is_seeking
            && self.selection.is_none()
            && self.items.len() > 3 * PAGE
            && !self.is_fetching
        {
            self.items.drain(..PAGE);
            self.has_older = true;
        }
    }

    pub fn append(&mut self, id: ItemId, offset: usize, text: &str) {
        if let Ok(index) = self.find(id)
            && let shown = &mut self.items[index]
            && shown.item.entry.growing_text().len() == offset
        {
            shown.item.entry.growing_text().push_str(text);
            shown.is_laid_out = false;
        }
    }

    pub fn remove(&mut self, id: ItemId) {
        self.items.retain(|shown| shown.item.id != id);
    }

    /// If the view needs older items: what to fetch them before, and how many. On the way to a far one, each page is larger.
    pub fn wants_older(&mut self) -> Option<(Option<ItemId>, usize)> {
        let is_wanted = self.has_older && self.is_at_start && !std::mem::replace(&mut self.is_fetching, true);
        let count = if self.is_seeking { PAGE.max(3 * self.items.len()) } else { PAGE };
        is_wanted.then(|| (self.items.first().filter(|_| !self.lacks_last_page).map(|shown| shown.item.id), count))
    }

    pub fn take_page(&mut self, page: Option<Page>) {
        let Some(page) = page else { return self.has_failed = true };
        // An item that came as an event is the fresher.
        self.items.extend(page.items.into_iter().map(Shown::from));
        self.items.sort_by_key(|shown| shown.item.id);
        self.items.dedup_by_key(|shown| shown.item.id);
        (self.has_older, self.is_fetching, self.is_at_start, self.lacks_last_page) =
            (page.has_older, false, false, false);
    }

    pub fn scroll(&mut self, rows: isize) {
        self.is_fetching &= !std::mem::take(&mut self.has_failed);
        self.movement = self.movement.saturating_add(rows);
    }

    pub fn follow(&mut self) {
        (self.anchor, self.movement, self.cursor, self.is_seeking) = (None, 0, None, false);
        (self.selection, self.sought) = (None, None);
    }

    /// Goes to it, and unfolds it. It may be one that is not loaded yet.
    pub fn reveal(&mut self, item: ItemId) {
        (self.layout.1 == Unfolded::default() && !self.flipped.contains(&item)).then(|| self.flip(item));
        self.go_to(item);
    }

    /// Goes to the match before or after, within the item at the cursor. Returns whether there is one.
    pub fn step_within(&mut self, step: isize) -> bool {
        let count = self.cursor.and_then(|id| self.find(id).ok()).map_or(0, |index| self.matching_rows(index).len());
        let next = self
            .sought
            .as_mut()
            .and_then(|(_, back)| back.checked_add_signed(step).filter(|next| *next < count).map(|next| *back = next));
        self.is_seeking |= next.is_some();
        next.is_some()
    }

    fn matching_rows(&self, index: usize) -> Vec<usize> {
        let is_match =
            |row: &Row| self.sought.as_ref().is_some_and(|(pattern, _)| pattern.is_match(&row.line.to_string()));
        (self.items[index].gap..)
            .zip(&self.items[index].rows)
            .filter(|(_, row)| is_match(row))
            .map(|(number, _)| number)
            .collect()
    }

    fn go_to(&mut self, item: ItemId) {
        (self.cursor, self.is_seeking) = (Some(item), true);
    }

    /// With the cursor out of view, a step forwards starts at the top of the view, and a step back at its bottom.
    pub fn step(&mut self, step: isize) {
        self.sought = None;
        let from = self
            .cursor
            .filter(|id| self.is_seeking || self.drawn.contains(&Some(*id)))
            .and_then(|id| self.find(id).ok());
        let next = from
            .and_then(|index| self.items.get(index.saturating_add_signed(step)).or(self.items.last()))
            .map(|shown| shown.item.id);
        let mut in_view = self.drawn.iter().flatten().copied();
        next.or(if step > 0 { in_view.next() } else { in_view.next_back() }).into_iter().for_each(|id| self.go_to(id));
    }

    pub fn fold(&mut self) {
        let can_fold = |shown: &&Shown| matches!(shown.item.entry, Entry::Thinking { .. } | Entry::Call(_));
        self.cursor
            .or(self.items.iter().rfind(can_fold).map(|shown| shown.item.id))
            .into_iter()
            .for_each(|id| self.flip(id));
    }

    pub fn fold_at(&mut self, row: usize) {
        self.drawn.get(row).copied().flatten().into_iter().for_each(|id| self.flip(id));
    }

    fn flip(&mut self, id: ItemId) {
        _ = self.flipped.remove(&id) || self.flipped.insert(id);
        self.find(id).into_iter().for_each(|index| self.items[index].is_laid_out = false);
    }

    /// The entry at the cursor, or else the last reply.
    pub fn chosen(&self) -> Option<&Entry> {
        let is_chosen = |shown: &&Shown| {
            self.cursor.map_or(matches!(shown.item.entry, Entry::Text { .. }), |id| shown.item.id == id)
        };
        self.items.iter().rfind(is_chosen).map(|shown| &shown.item.entry)
    }

    /// It starts at the cursor, or else on the last row in view.
    pub fn toggle_selection(&mut self) {
        let cursor = self.cursor_rows().next().and(self.cursor).and_then(|id| self.find(id).ok());
        let (index, row) =
            cursor.map_or(self.view[1], |index| (index, usize::from(index > 0)).clamp(self.view[0], self.view[1]));
        let start = self.items.get(index).map(|shown| [(shown.item.id, row); 2]);
        self.selection = start.filter(|_| self.selection.is_none());
    }

    pub fn is_selecting(&self) -> bool {
        self.selection.is_some()
    }

    /// Ends the selection, and returns its text. Lines that were wrapped are whole again.
    pub fn take_selection(&mut self) -> Option<String> {
        let (ends, mut text) = (self.selected(), String::new());
        self.selection = None;
        let (range, mut joint) = (ends?, "\n");
        for index in range.start().0..=range.end().0 {
            let Shown { rows, gap, .. } = &self.items[index];
            text += if *gap > 0 && range.contains(&(index, 0)) { "\n" } else { "" };
            for (_, Row { line, code }) in (*gap..).zip(rows).filter(|(row, _)| range.contains(&(index, *row))) {
                text += if code.as_ref().is_some_and(|(.., part)| part.start > 0) { "" } else { joint };
                let is_continued = std::mem::replace(&mut joint, super::wrap::joint(line)) != "\n";
                match code.as_ref().and(line.spans.last()) {
                    Some(code) => text += &code.content,
                    None if is_continued => text += line.to_string().trim_start_matches([' ', '│']).trim_end(),
                    None => text += &line.to_string().trim_end().replacen("│ ", "> ", 1),
                }
            }
        }
        Some(text.trim_matches('\n').into())
    }

    fn selected(&self) -> Option<std::ops::RangeInclusive<Position>> {
        let [from, to] = self.selection?.map(|(id, row)| self.find(id).ok().map(|index| (index, row)));
        Some(from.min(to)?..=from.max(to)?)
    }

    /// Moves the selection's end, and returns where to.
    fn extend_selection(&mut self, rows: isize, cards: &Cards) -> Option<Position> {
        let [start, (id, row)] = self.selection?;
        let end = self.moved((self.find(id).ok()?, row), rows, cards).min(self.back((self.items.len(), 0), 1, cards));
        self.selection = Some([start, (self.items.get(end.0)?.item.id, end.1)]);
        Some(end)
    }

    pub fn latest_thought(&self) -> Option<&str> {
        self.items
            .iter()
            .rev()
            .find_map(|shown| if let Entry::Thinking { text, .. } = &shown.item.entry { Some(&**text) } else { None })
    }

    pub fn forget_layout(&mut self) {
        self.selection = None;
        self.items.iter_mut().for_each(|shown| (shown.is_laid_out, shown.settled) = (false, Settled::default()));
    }

    /// The rows of the last frame that show the item at the cursor.
    pub fn cursor_rows(&self) -> impl Iterator<Item = u16> {
        (0..).zip(&self.drawn).filter(|(_, id)| id.is_some() && **id == self.cursor).map(|(row, _)| row)
    }

    pub fn is_loading(&self) -> bool {
        self.is_fetching && self.drawn.is_empty()
    }

    pub fn is_following(&self) -> bool {
        self.anchor.is_none()
    }

    pub fn draw(
        &mut self,
        area: Rect,
        buffer: &mut Buffer,
        cards: &Cards,
        tail: Vec<Line<'static>>,
        highlighter: &mut Highlighter,
    ) {
        let before = self.layout.1;
        if std::mem::replace(&mut self.layout, (cards.width, cards.unfolded)) != self.layout {
            self.flipped.retain(|_| self.layout.1 == before);
            self.forget_layout();
        }
        let tail: Vec<Row> = tail.into_iter().map(Row::from).collect();
        let end = (self.items.len(), tail.len() + usize::from(!tail.is_empty() && !self.items.is_empty()));
        let last_page = self.back(end, area.height.into(), cards);
        let anchored = self.anchor.map(|(id, row)| self.find(id).map_or_else(|next| (next, 0), |index| (index, row)));
        let (from, movement) = (anchored.unwrap_or(last_page), std::mem::take(&mut self.movement));
        let top = match self.extend_selection(movement, cards) {
            Some(end) => from.max(self.back(end, area.height.saturating_sub(1).into(), cards)).min(end),
            None => self.moved(from, movement, cards),
        };
        let sought = self.cursor.filter(|_| self.is_seeking).map(|id| self.find(id));
        let is_above = sought == Some(Err(0)) && self.has_older;
        self.is_seeking = is_above;
        let top = match sought {
            Some(Ok(index))
                if self.height(index, cards) > 0
                    && let Some(&row) = self
                        .sought
                        .as_ref()
                        .and_then(|(_, back)| self.matching_rows(index).iter().rev().nth(*back).copied())
                        .as_ref() =>
            {
                self.back((index, row), usize::from(area.height / 2), cards)
            }
            Some(Ok(index)) => {
                top.min(last_page).max(self.back((index + 1, 0), area.height.into(), cards)).min((index, 0))
            }
            _ => top,
        };
        let top = top.min(last_page);
        self.anchor = self.items.get(top.0).filter(|_| top < last_page).map(|shown| (shown.item.id, top.1));
        self.is_at_start = top.0 == 0 || self.lacks_last_page || is_above;
        self.drawn.clear();

        let (mut lines, selected) = (area.rows(), self.selected());
        self.view = [top; 2];
        for index in top.0..=self.items.len() {
            let gap = if index < self.items.len() {
                self.height(index, cards) - self.items[index].rows.len()
            } else {
                end.1 - tail.len()
            };
            let rows = self.items.get(index).map_or(&tail, |shown| &shown.rows);
            let rows = std::iter::repeat_n(None, gap).chain(rows.iter().map(Some)).enumerate();
            for (number, row) in rows.skip(if index == top.0 { top.1 } else { 0 }) {
                let Some(line) = lines.next() else { return };
                self.drawn.push(row.and(self.items.get(index)).map(|shown| shown.item.id));
                row.into_iter().for_each(|row| draw_row(row, line, buffer, highlighter));
                if let Some((row, (pattern, _))) = row.zip(self.sought.as_ref()) {
                    let shown = row.line.to_string();
                    for found in pattern.find_iter(&shown) {
                        let (x, width) =
                            (line.x + shown[..found.start()].width() as u16, found.as_str().width() as u16);
                        buffer.set_style(
                            Rect { x, width, ..line }.intersection(line),
                            cards.theme.warning.bold().reversed(),
                        );
                    }
                }
                if selected.as_ref().is_some_and(|range| range.contains(&(index, number))) {
                    buffer.set_style(line, cards.theme.selected());
                }
                self.view[1] = if index < self.items.len() { (index, number) } else { self.view[1] };
            }
        }
    }

    fn find(&self, id: ItemId) -> Result<usize, usize> {
        self.items.binary_search_by_key(&id, |shown| shown.item.id)
    }

    fn moved(&mut self, from: Position, rows: isize, cards: &Cards) -> Position {
        if rows < 0 {
            self.back(from, rows.unsigned_abs(), cards)
        } else {
            self.forward(from, rows.unsigned_abs(), cards)
        }
    }

    fn back(&mut self, (mut index, mut row): Position, mut rows: usize, cards: &Cards) -> Position {
        while rows > row && index > 0 {
            (rows, index) = (rows - row, index - 1);
            row = self.height(index, cards);
        }
        self.forward((index, row.saturating_sub(rows)), 0, cards)
    }

    fn forward(&mut self, (mut index, row): Position, rows: usize, cards: &Cards) -> Position {
        let mut row = row.saturating_add(rows);
        while index < self.items.len() && row >= self.height(index, cards) {
            (row, index) = (row - self.height(index, cards), index + 1);
        }
        (index, row)
    }

    /// Lays the item out if need be. A blank row comes before it, except within a run of one-line cards.
    fn height(&mut self, index: usize, cards: &Cards) -> usize {
        let is_compact = |shown: &Shown| {
            matches!(
                shown.item.entry,
                Entry::Call(_) | Entry::Thinking { .. } | Entry::Note { .. } | Entry::Recalled(_)
            )
        };
        let has_gap = index > 0 && !(is_compact(&self.items[index]) && is_compact(&self.items[index - 1]));
        let shown = &mut self.items[index];
        let is_flipped = self.flipped.contains(&shown.item.id);
        let unfolded =
            Unfolded { thinking: cards.unfolded.thinking ^ is_flipped, details: cards.unfolded.details ^ is_flipped };
        let cards = &Cards { unfolded, ..*cards };
        match &shown.item.entry {
            Entry::Call(call) if matches!(call.state, CallState::Running { .. }) => {
                shown.rows = cards.entry(&shown.item.entry).into_iter().map(Row::from).collect()
            }
            _ if shown.is_laid_out => {}
            Entry::Text { text } => {
                shown.settled =
                    markdown::extend(&mut shown.rows, shown.settled, shown.item.id, text, cards.width, cards.theme)
            }
            entry => shown.rows = cards.entry(entry).into_iter().map(Row::from).collect(),
        }
        shown.is_laid_out = true;
        shown.gap = usize::from(has_gap && !shown.rows.is_empty());
        shown.rows.len() + shown.gap
    }
}

fn draw_row(row: &Row, area: Rect, buffer: &mut Buffer, highlighter: &mut Highlighter) {
    match (&row.code, row.line.spans.split_last()) {
        (Some((block, number, part)), Some((code, leads))) => {
            let line: Line =
                leads.iter().cloned().chain(highlighter.spans(block, *number, part.clone(), &code.content)).collect();
            draw_line(&line, area, buffer)
        }
        _ => draw_line(&row.line, area, buffer),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_failed_is_asked_for_again_only_when_the_user_scrolls() {
        let mut transcript = Transcript { is_at_start: true, ..Transcript::stored() };
        assert!(transcript.wants_older().is_some());
        transcript.take_page(None);
        assert!(transcript.wants_older().is_none());
        transcript.scroll(-1);
        assert!(transcript.wants_older().is_some());
    }
}
