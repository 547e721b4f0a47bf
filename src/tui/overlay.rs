//! What opens over the panes and takes the keys: a confirmation, or the palette of commands.

use super::App;
use super::actions::{self, Action, Row};
use super::keymap::Scope;
use super::panes::{Emphasis, draw_lines};
use super::wrap::{span, spread, wrap};
use crate::protocol::Tone;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent};
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Clear, Widget};

const WIDEST: u16 = 80;

pub enum Overlay {
    Confirm { question: String, facts: Vec<(Tone, String)>, verb: &'static str, act: Box<dyn FnOnce(&mut App)> },
    Palette { query: String, index: usize },
}

fn matching(query: &str) -> Vec<&'static Row> {
    let query = query.to_lowercase();
    let mut rows: Vec<_> = actions::commands()
        .filter(|row| row.name.contains(&query) || row.about.to_lowercase().contains(&query))
        .collect();
    rows.sort_by_key(|row| !row.name.starts_with(&query));
    rows
}

impl App {
    /// Only Enter confirms, and any other key cancels, so that words typed into a pane decide nothing.
    pub fn overlay_key(&mut self, overlay: Overlay, key: KeyEvent, action: Option<Action>) {
        match (overlay, key.code) {
            (Overlay::Confirm { act, .. }, KeyCode::Enter) => act(self),
            (Overlay::Confirm { verb: "quit", act, .. }, _) if action == Some(Action::Quit) => act(self),
            _ if action == Some(Action::Quit) => self.quit(),
            (Overlay::Confirm { .. }, _) | (_, KeyCode::Esc) => {}
            _ if action == Some(Action::Interrupt) => {}
            (Overlay::Palette { query, index }, KeyCode::Enter) => {
                matching(&query).get(index).into_iter().for_each(|row| self.perform(row.action, ""))
            }
            (Overlay::Palette { mut query, index }, code) => {
                let index = match code {
                    KeyCode::Up => index.saturating_sub(1),
                    KeyCode::Down => (index + 1).min(matching(&query).len().saturating_sub(1)),
                    _ => 0,
                };
                match code {
                    KeyCode::Char(letter) => query.push(letter),
                    KeyCode::Backspace => drop(query.pop()),
                    _ => {}
                }
                self.overlay = Some(Overlay::Palette { query, index });
            }
        }
    }

    pub fn draw_overlay(&self, screen: Rect, buffer: &mut Buffer) {
        let (theme, outer) = (&self.theme, screen.width.min(WIDEST));
        let width = usize::from(outer.saturating_sub(4));
        let (title, lines) = match &self.overlay {
            None => return,
            Some(Overlay::Confirm { question, facts, verb, .. }) => {
                let facts = facts.iter().flat_map(|(tone, fact)| self.cards(width).notice(*tone, fact));
                let keys = self.key_hints([("enter".into(), *verb), ("esc".into(), "cancel")]);
                let question = wrap(&[span(question, Style::new().bold())], width);
                ("Confirm", question.into_iter().chain(facts).chain([Line::default(), keys.into()]).collect::<Vec<_>>())
            }
            Some(Overlay::Palette { query, index }) => {
                let room = usize::from(screen.height.saturating_sub(6)).max(1);
                let row = |(position, row): (usize, &Row)| {
                    let mut keys = [Scope::Composer, Scope::Pane]
                        .map(|scope| self.keymap.label(scope, row.action).unwrap_or_default())
                        .to_vec();
                    keys.dedup();
                    let mark = if position == *index { "▌" } else { " " };
                    let left =
                        vec![span(&format!("{mark}/{:<13}", row.name), theme.accent), span(row.about, Style::new())];
                    let line = spread(left, vec![span(keys.join(" ").trim(), theme.muted)], width);
                    if position == *index { line.style(theme.selection.behind()) } else { line }
                };
                let prompt = if query.is_empty() {
                    span("type to filter; single letters act in a pane", theme.muted)
                } else {
                    span(query, Style::new())
                };
                let rows =
                    matching(query).into_iter().enumerate().skip((index + 1).saturating_sub(room)).take(room).map(row);
                (
                    "Commands",
                    [Line::from(vec![span("› ", theme.accent), prompt]), Line::default()]
                        .into_iter()
                        .chain(rows)
                        .collect(),
                )
            }
        };
        let area = screen.centered(Constraint::Length(outer), Constraint::Length(lines.len() as u16 + 2));
        Clear.render(area, buffer);
        draw_lines(&lines, self.draw_box(area, buffer, title, Vec::new(), Emphasis::Focused), buffer);
    }
}
