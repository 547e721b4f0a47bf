//! The project card. It shows above the composer until it has been seen once, and never takes the focus by itself.

use super::App;
use super::actions::Action;
use super::overlay::Overlay;
use super::wrap::{clip, span};
use crate::protocol::{Card, Need, NeedKind};
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::style::Style;
use ratatui::text::Line;

pub struct CardView {
    card: Card,
    /// What saving would put in force.
    ticks: Vec<bool>,
    /// It stands above the composer.
    is_new: bool,
}

impl CardView {
    fn waits(&self) -> bool {
        self.card.needs.iter().any(|need| !need.is_in_force)
    }
}

impl App {
    pub fn load_new_card(&mut self) {
        self.attempt(self.client.card(self.folder.clone()), |app, card| {
            let Some(card) = card.ok().filter(|card| !card.needs.is_empty()) else { return };
            let view = CardView { ticks: vec![true; card.needs.len()], card, is_new: true };
            if !view.waits() && app.selected.is_none() && !app.is_starting {
                app.command(app.client.save_card(app.folder.clone(), Vec::new()));
            }
            app.card = Some(view);
        });
    }

    /// One that only informs gives way to the first task.
    pub fn is_card_due(&self) -> bool {
        self.card.as_ref().is_some_and(|view| view.is_new && (view.waits() || self.tasks.is_empty()))
            && !matches!(self.overlay, Some(Overlay::Card(_)))
    }

    pub fn open_card(&mut self) {
        if self.is_card_due() {
            return self.overlay = Some(Overlay::Card(0));
        }
        self.request(self.client.card(self.folder.clone()), |app, card| {
            let ticks = card.needs.iter().map(|need| need.is_in_force).collect();
            (app.card, app.overlay) = (Some(CardView { card, ticks, is_new: false }), Some(Overlay::Card(0)));
        });
    }

    pub fn card_key(&mut self, index: usize, key: KeyEvent) {
        let Some(view) = &mut self.card else { return };
        let index = match key.code {
            KeyCode::Down | KeyCode::Char('j') => (index + 1).min(view.ticks.len().saturating_sub(1)),
            KeyCode::Up | KeyCode::Char('k') => index.saturating_sub(1),
            KeyCode::Char(' ') if view.card.needs.get(index).is_some_and(|need| need.kind.takes_consent()) => {
                view.ticks[index] ^= true;
                index
            }
            code @ (KeyCode::Enter | KeyCode::Char('e')) => {
                let changed = view.card.needs.iter().zip(&view.ticks).filter(|(need, tick)| need.is_in_force != **tick);
                let (needs, file) = (
                    changed.map(|(need, tick)| Need { is_in_force: *tick, ..need.clone() }).collect(),
                    view.card.file.clone(),
                );
                self.card = None;
                return self.request(self.client.save_card(self.folder.clone(), needs), move |app, ()| match code {
                    KeyCode::Enter => {
                        app.inform("Saved. It holds from your next message, and /project opens it again.")
                    }
                    _ => app.edit_file(&file, 1, Self::open_card),
                });
            }
            _ => index,
        };
        self.overlay = Some(Overlay::Card(index));
    }

    /// At most `room` lines. With a cursor, it is being edited.
    pub fn card_lines(&self, width: usize, cursor: Option<usize>, room: usize) -> Vec<Line<'static>> {
        let (Some(view), theme) = (&self.card, &self.theme) else { return Vec::new() };
        let row = |(index, need): (usize, &Need)| {
            let is_ticked = if cursor.is_some() { view.ticks[index] } else { need.is_in_force };
            let tick = match need.kind {
                NeedKind::Check | NeedKind::Setup => "   ",
                _ if is_ticked => "[x]",
                _ => "[ ]",
            };
            let lead = format!("{}{tick} {:<6}", if cursor == Some(index) { "▌" } else { " " }, need.kind.name());
            Line::from(clip(
                vec![
                    span(&lead, theme.accent),
                    span(&need.value, Style::new()),
                    span(&format!("  {}", need.note), theme.muted),
                ],
                width,
            ))
        };
        let keys = match cursor {
            Some(_) => vec![
                ("enter".into(), "save"),
                ("space".into(), "on or off"),
                ("e".into(), "save and edit the file"),
                ("esc".into(), "cancel"),
            ],
            None => {
                let key = self.keymap.label(self.scope(), Action::Answer).unwrap_or_default();
                vec![(
                    key,
                    if view.waits() { "confirm or edit; until then the sandbox keeps these out" } else { "edit" },
                )]
            }
        };
        let room = room.saturating_sub(1).max(1);
        let rows =
            view.card.needs.iter().enumerate().skip((cursor.unwrap_or(0) + 1).saturating_sub(room)).take(room).map(row);
        let empty = view.card.needs.is_empty().then(|| Line::styled("Nothing was detected.", theme.muted));
        rows.chain(empty).chain([self.key_hints(keys).into()]).collect()
    }
}
