//! The mouse: the wheel, clicks, dragging a border, and selecting text within one pane.

use super::App;
use super::app::Focus;
use super::panes::Pane;
use crate::protocol::TaskId;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Margin, Position, Rect};
use unicode_width::UnicodeWidthStr;

const NOTCH: isize = 3;

/// What the last frame had at a place. A later one lies on top.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Pane(Pane),
    Tab(Pane),
    Transcript(TaskId),
    Task(TaskId),
    /// That between the chat and this pane.
    Border(Pane),
}

#[derive(Default)]
pub struct Mouse {
    pub targets: Vec<(Rect, Target)>,
    /// Where the button went down, on what, and where it is now.
    held: Option<(Position, (Rect, Target), Position)>,
    /// The button is up, and the next frame takes the text.
    is_released: bool,
}

impl App {
    pub fn point(&mut self, event: MouseEvent) {
        let at = Position::new(event.column, event.row);
        let under = self.mouse.targets.iter().rev().find(|(area, _)| area.contains(at)).copied();
        match (event.kind, self.mouse.held) {
            (MouseEventKind::ScrollUp, _) => self.wheel(under, -NOTCH),
            (MouseEventKind::ScrollDown, _) => self.wheel(under, NOTCH),
            _ if self.overlay.is_some() => self.mouse.held = None,
            (MouseEventKind::Down(MouseButton::Left), _) => {
                (self.mouse.held, self.toast) = (under.map(|under| (at, under, at)), None)
            }
            (MouseEventKind::Drag(MouseButton::Left), Some((from, target, _))) => {
                self.mouse.held = Some((from, target, at));
                if let Target::Border(pane) = target.1 {
                    self.set_width(
                        pane,
                        if pane == Pane::Tasks { at.x + 1 } else { self.size.width.saturating_sub(at.x) },
                    );
                }
            }
            (MouseEventKind::Up(MouseButton::Left), Some((from, (area, target), to))) => {
                self.mouse.held = None;
                match target {
                    Target::Border(_) => self.save_layout(),
                    _ if from == to => self.click(area, target, from),
                    _ => (self.mouse.held, self.mouse.is_released) = (Some((from, (area, target), to)), true),
                }
            }
            _ => {}
        }
    }

    fn wheel(&mut self, under: Option<(Rect, Target)>, rows: isize) {
        match (self.overlay.take(), under.map(|(_, target)| target)) {
            (Some(super::overlay::Overlay::Picker(picker)), _) => {
                self.picker_key(picker, if rows < 0 { KeyCode::Up } else { KeyCode::Down }.into())
            }
            (overlay @ Some(_), _) => self.overlay = overlay,
            (_, Some(Target::Transcript(id))) => {
                self.transcripts.get_mut(&id).into_iter().for_each(|it| it.scroll(rows))
            }
            (_, Some(Target::Pane(pane @ (Pane::Diff | Pane::Verify | Pane::Thinking | Pane::Memory)))) => {
                self.scroll_pane(pane, rows)
            }
            (_, Some(Target::Task(_) | Target::Pane(Pane::Tasks))) => self.scroll_pane(Pane::Tasks, rows.signum()),
            (_, None) => self.approvals.scroll(rows),
            _ => {}
        }
    }

    /// A click on the chat leaves the keys with the composer.
    fn click(&mut self, area: Rect, target: Target, at: Position) {
        match target {
            Target::Task(id) => self.select(Some(id)),
            Target::Transcript(id) if self.selected != Some(id) => self.select(Some(id)),
            Target::Transcript(id) => {
                let row = at.y.checked_sub(area.y + 1).filter(|_| at.y + 1 < area.bottom());
                self.transcripts
                    .get_mut(&id)
                    .zip(row)
                    .into_iter()
                    .for_each(|(transcript, row)| transcript.fold_at(row.into()));
                self.focus = Focus::Composer;
            }
            Target::Tab(Pane::Chat) | Target::Pane(Pane::Chat) => {
                (self.focus, self.pane) = (Focus::Composer, Pane::Chat)
            }
            Target::Tab(pane) | Target::Pane(pane) => (self.focus, self.pane) = (Focus::Pane, pane),
            Target::Border(_) => {}
        }
    }

    /// Shows the selection, and copies it once the button is up.
    pub fn draw_selection(&mut self, buffer: &mut Buffer) {
        let Some((from, (area, Target::Pane(_) | Target::Transcript(_)), to)) =
            self.mouse.held.filter(|(from, _, to)| from != to)
        else {
            return self.mouse.held = self.mouse.held.filter(|_| !std::mem::take(&mut self.mouse.is_released));
        };
        let (inner, mut ends) =
            (area.inner(Margin::new(2, 1)).intersection(buffer.area), [(from.y, from.x), (to.y, to.x)]);
        ends.sort_unstable();
        let mut lines = Vec::new();
        for row in inner.rows().filter(|row| (ends[0].0..=ends[1].0).contains(&row.y)) {
            let (mut line, mut covered) = (String::new(), 0);
            for x in (row.left()..row.right()).filter(|x| (ends[0]..=ends[1]).contains(&(row.y, *x))) {
                let cell = buffer[(x, row.y)].set_style(self.theme.selected());
                // The cell after a wide character is no space.
                if x >= covered {
                    line += cell.symbol();
                    covered = x + cell.symbol().width() as u16;
                }
            }
            lines.push(line.strip_prefix("▏ ").unwrap_or(&line).trim_end().to_owned());
        }
        if std::mem::take(&mut self.mouse.is_released) {
            self.mouse.held = None;
            Some(lines.join("\n")).filter(|text| !text.trim().is_empty()).into_iter().for_each(|text| self.copy(&text));
        }
    }
}
