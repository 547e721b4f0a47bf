//! What opens over the panes and takes the keys: a confirmation, a list to pick from, a line to type, the project card.

use super::App;
use super::actions::Action;
use super::composer::Composer;
use super::keymap::Scope;
use super::panes::{Emphasis, draw_lines};
use super::picker::{Act, Picker};
use super::wrap::{span, wrap};
use crate::protocol::Tone;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::{Constraint, Position, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use std::cell::Cell;

const WIDEST: u16 = 88;

type Then = Box<dyn FnOnce(&mut App, String)>;

pub struct Choice(&'static str, Act);

pub fn choice(label: &'static str, act: impl FnOnce(&mut App) + 'static) -> Choice {
    Choice(label, Box::new(act))
}

pub enum Overlay {
    Confirm(Offer),
    Picker(Picker),
    Input {
        title: String,
        verb: &'static str,
        field: Box<Composer>,
        purpose: Purpose,
    },
    /// The index of the row that the cursor is on.
    Card(usize),
    Starts(super::starts::Starts),
}

pub struct Offer {
    title: String,
    question: Option<String>,
    facts: Vec<(Tone, String)>,
    choices: Vec<Choice>,
    index: usize,
    /// The first line in sight, and how many are. Drawing settles both.
    view: Cell<(usize, usize)>,
}

pub enum Purpose {
    /// Runs as it is typed, from this place in the diff.
    Search((usize, usize)),
    Then(Then),
}

impl App {
    pub fn offer(&mut self, question: String, facts: Vec<(Tone, String)>, choices: Vec<Choice>) {
        self.open_offer("Confirm".into(), Some(question), facts, choices);
    }

    /// An offer that asks nothing.
    pub fn present(&mut self, title: String, facts: Vec<(Tone, String)>, choices: Vec<Choice>) {
        self.open_offer(title, None, facts, choices);
    }

    fn open_offer(
        &mut self,
        title: String,
        question: Option<String>,
        facts: Vec<(Tone, String)>,
        choices: Vec<Choice>,
    ) {
        self.overlay =
            Some(Overlay::Confirm(Offer { title, question, facts, choices, index: 0, view: Cell::default() }));
    }

    pub fn ask_for(
        &mut self,
        title: String,
        draft: &str,
        verb: &'static str,
        then: impl FnOnce(&mut Self, String) + 'static,
    ) {
        let mut field = Box::<Composer>::default();
        field.insert(draft);
        self.overlay = Some(Overlay::Input { title, verb, field, purpose: Purpose::Then(Box::new(then)) });
    }

    pub fn open_search(&mut self) {
        let purpose = Purpose::Search(self.diff.position());
        self.overlay =
            Some(Overlay::Input { title: "Search the diff".into(), verb: "done", field: Box::default(), purpose });
    }

    /// In a confirmation only Enter acts, and a letter cancels, so that words typed into a pane decide nothing.
    pub fn overlay_key(&mut self, overlay: Overlay, key: KeyEvent, action: Option<Action>) {
        let is_way_out = matches!(action, Some(Action::Stop | Action::Compose)) && !key.modifiers.is_empty();
        let is_cancel = key.code == KeyCode::Esc || action == Some(Action::Interrupt) || is_way_out;
        self.overlay = match (overlay, key.code) {
            (Overlay::Confirm(Offer { mut choices, index, .. }), code)
                if code == KeyCode::Enter || (choices[0].0 == "quit" && action == Some(Action::Quit)) =>
            {
                return choices.swap_remove(index).1(self);
            }
            _ if action == Some(Action::Quit) => return self.quit(),
            (Overlay::Input { purpose: Purpose::Search(origin), .. }, _) if is_cancel => {
                self.diff.search_for("", origin);
                None
            }
            (Overlay::Picker(picker), _) if is_cancel => return self.leave_picker(picker),
            _ if is_cancel => None,
            (Overlay::Confirm(mut offer), code) => {
                let (count, (top, page)) = (offer.choices.len(), offer.view.get());
                match code {
                    KeyCode::Tab | KeyCode::Right | KeyCode::Down => offer.index = (offer.index + 1) % count,
                    KeyCode::BackTab | KeyCode::Left | KeyCode::Up => offer.index = (offer.index + count - 1) % count,
                    KeyCode::PageDown => offer.view.set((top + page, page)),
                    KeyCode::PageUp => offer.view.set((top.saturating_sub(page), page)),
                    _ => return,
                }
                Some(Overlay::Confirm(offer))
            }
            (Overlay::Picker(picker), _) => return self.picker_key(picker, key),
            (Overlay::Input { title, verb, mut field, purpose }, _) => {
                match (self.keymap.action(Scope::Composer, key), purpose) {
                    (Some(Action::Send), Purpose::Then(then)) => return then(self, field.text()),
                    (Some(Action::Send), Purpose::Search(_)) => None,
                    (action, purpose) => {
                        if action == Some(Action::Newline) {
                            field.insert("\n")
                        } else {
                            field.key(key)
                        }
                        return self.go_on_typing(Overlay::Input { title, verb, field, purpose });
                    }
                }
            }
            (Overlay::Starts(starts), code) => return self.starts_key(starts, code),
            (Overlay::Card(index), _) => return self.card_key(index, key),
        };
    }

    pub fn paste_into(&mut self, mut overlay: Overlay, text: &str) {
        match &mut overlay {
            Overlay::Input { field, .. } => field.insert(text),
            Overlay::Picker(picker) => picker.filter(|query| query.push_str(text.trim())),
            _ => {}
        }
        self.go_on_typing(overlay);
    }

    fn go_on_typing(&mut self, mut overlay: Overlay) {
        if let Overlay::Input { title, field, purpose: Purpose::Search(origin), .. } = &mut overlay {
            *title = format!(
                "Search the diff{}",
                if self.diff.search_for(&field.text(), *origin) { "" } else { " · not found" }
            );
        }
        self.overlay = Some(overlay);
    }

    /// Returns where the caret is.
    pub fn draw_overlay(&self, screen: Rect, buffer: &mut Buffer) -> Option<Position> {
        let (theme, outer) = (&self.theme, screen.width.min(WIDEST));
        let (width, room) = (usize::from(outer.saturating_sub(4)), usize::from(screen.height.saturating_sub(6)).max(1));
        let (title, lines) = match self.overlay.as_ref()? {
            // At the bottom, so that the lines which it is about stay in sight.
            Overlay::Input { title, verb, field, .. } => {
                let height = (field.height(screen.width) + 2).min(screen.height);
                let area = Rect { y: screen.bottom() - height, height, ..screen };
                super::panes::clear(area, buffer);
                let inner = self.draw_box(
                    area,
                    buffer,
                    title,
                    self.key_hints([("enter".into(), *verb), ("esc".into(), "cancel")]),
                    Emphasis::Focused,
                );
                return field.draw(
                    Rect { x: area.x, width: area.width, ..inner },
                    buffer,
                    theme,
                    theme.accent.bold(),
                    "",
                );
            }
            Overlay::Confirm(Offer { title, question, facts, choices, index, view }) => {
                let label = |(position, Choice(label, _)): (usize, &Choice)| match position == *index {
                    true => span(&format!("[{}] ", label.replace(' ', "\u{a0}")), theme.accent.bold()),
                    false => span(&format!("\u{a0}{}\u{a0} ", label.replace(' ', "\u{a0}")), theme.muted),
                };
                let others =
                    (choices.len() > 1).then(|| wrap(&Vec::from_iter(choices.iter().enumerate().map(label)), width));
                let question = question.iter().flat_map(|question| wrap(&[span(question, Style::new().bold())], width));
                let facts = facts.iter().flat_map(|(tone, fact)| self.cards(width).notice(*tone, fact));
                let head = Vec::from_iter(question.chain(facts));
                let page = (room + 2).saturating_sub(others.as_ref().map_or(0, Vec::len)).max(1);
                let top = view.get().0.min(head.len().saturating_sub(page));
                view.set((top, page));
                let unseen = head.len().saturating_sub(top + page);
                let more = if unseen > 0 { format!("↓ {unseen} more lines (pagedown)") } else { String::new() };
                let keys = [("enter".into(), choices[*index].0)]
                    .into_iter()
                    .chain(others.as_ref().map(|_| ("tab".into(), "other ways")))
                    .chain((choices[*index].0 != "close").then(|| ("esc".into(), "cancel")));
                let foot = [Line::styled(more, theme.warning)].into_iter().chain(others.into_iter().flatten());
                (
                    &**title,
                    head.into_iter().skip(top).take(page).chain(foot).chain([self.key_hints(keys).into()]).collect(),
                )
            }
            Overlay::Picker(picker) => (picker.title, self.picker_lines(picker, width, room)),
            Overlay::Starts(starts) => self.starts_lines(starts, width, room + 4),
            Overlay::Card(index) => ("Project card", self.card_lines(width, Some(*index), room + 4)),
        };
        // A list narrows from below, so that the query stays where it is.
        let full =
            if let Some(Overlay::Picker(picker)) = &self.overlay { picker.full_height(room) } else { lines.len() };
        let area = screen.centered(Constraint::Length(outer), Constraint::Length(full as u16 + 2));
        let area = Rect { height: area.height.min(lines.len() as u16 + 2), ..area };
        super::panes::clear(area, buffer);
        draw_lines(&lines, self.draw_box(area, buffer, title, Vec::new(), Emphasis::Focused), buffer);
        None
    }
}
