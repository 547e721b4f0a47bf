//! Where everything goes. A side pane appears when it has something to show; without room, the panes become tabs.

use super::App;
use super::app::Focus;
use super::mouse::Target;
use super::panes::{Emphasis, Pane, draw_lines};
use super::screen::Frame;
use crate::protocol::{State, Task, TaskId, text};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Margin, Rect};
use ratatui::text::Line;

const NARROWEST_TASKS: u16 = 16;
const NARROWEST_CHAT: u16 = 46;
const NARROWEST_REVIEW: u16 = 46;
const SHORTEST_TILE: u16 = 8;
/// Beside the selected task's own transcript.
const MOST_TILES: usize = 8;
/// Tasks at rest fill the wall up to this many tiles.
const FULL_WALL: usize = 9;
const NARROWEST_TILE: u16 = 38;

impl App {
    /// The panes that have something to show, in the order of Tab.
    pub fn panes(&self) -> Vec<Pane> {
        let task = self.task();
        let is_pending = task.is_some_and(|task| task.has_pending_change());
        let has_verdict = task.is_some_and(|task| match task.current_verification() {
            _ if task.landing_checks.is_some() => true,
            Some(run) => is_pending || (!run.checks.is_empty() && (task.landings == 0 || task.is_checking())),
            None => is_pending && (task.verification.is_some() || !task.state.is_live()),
        });
        let has_outputs = task.is_some_and(|task| !task.outputs.is_empty() && task.landings == 0);
        let has_others = self.tasks.len() > usize::from(task.is_some());
        let all = [
            (Pane::Tasks, has_others),
            (Pane::Chat, true),
            (Pane::Thinking, task.is_some() && self.look.appearance.layout.pins_thinking),
            (Pane::Race, self.rivals().len() > 1),
            (Pane::Diff, is_pending || has_outputs),
            (Pane::Verify, has_verdict),
            (Pane::Memory, self.pane == Pane::Memory && self.memory.is_some()),
        ];
        all.into_iter().filter(|(_, is_shown)| *is_shown).map(|(pane, _)| pane).collect()
    }

    pub fn draw(&mut self, buffer: &mut Buffer) -> Frame {
        let screen = buffer.area;
        self.size = screen.as_size();
        self.mouse.targets.clear();
        if screen.width < 20 || screen.height < 6 {
            draw_lines(&["Too small".into()], screen, buffer);
            return Frame::default();
        }
        let panes = self.panes();
        if !panes.contains(&self.pane) {
            (self.pane, self.is_zoomed) = (Pane::Chat, false);
        }
        self.memory.take_if(|_| self.pane != Pane::Memory);
        let request = self.approval_lines((screen.width - 4).into());
        let toast = self
            .toast
            .iter()
            .flat_map(|(tone, text)| self.cards((screen.width - 2).into()).notice(*tone, text))
            .chain(self.download_line((screen.width - 2).into()))
            .collect::<Vec<_>>();
        let share = |lines: usize, part: u16| lines.min((screen.height / part).into()) as u16;
        let is_card_due = request.is_empty() && self.focus != Focus::Pane && self.is_card_due();
        let project = if is_card_due {
            self.card_lines((screen.width - 4).into(), None, usize::from(screen.height / 2).saturating_sub(4))
        } else {
            Vec::new()
        };
        let card_height = match (request.len(), project.len()) {
            (0, 0) => 0,
            (0, lines) => share(lines + 2, 2),
            (lines, _) => share(lines + 3, 2),
        };
        let heights =
            [1, 0, card_height, share(toast.len(), 3), share(self.composer.height(screen.width).into(), 3), 1];
        let mut top = 0;
        let [header, body, card, message, composer, hints] = std::array::from_fn(|index| {
            let height = if index == 1 { screen.height.saturating_sub(heights.iter().sum()) } else { heights[index] };
            top += height;
            Rect::new(0, top - height, screen.width, height).intersection(screen)
        });

        self.draw_header(header, buffer);
        let chat = self.draw_body(body, buffer, &panes);
        match is_card_due {
            true => {
                draw_lines(&project, self.draw_box(card, buffer, "Project card", Vec::new(), Emphasis::Plain), buffer)
            }
            false => self.draw_approval(card, buffer, &request),
        }
        draw_lines(&toast, message.inner(Margin::new(1, 0)), buffer);
        let mark = if self.focus == Focus::Composer { self.theme.accent.bold() } else { self.theme.muted.into() };
        let caret = self.composer.draw(composer, buffer, &self.theme, mark, &self.placeholder());
        self.draw_hints(hints, buffer);
        self.draw_selection(buffer);
        self.draw_chord(body, buffer);
        let typing_at = self.draw_overlay(screen, buffer);
        self.fetch_missing();
        Frame {
            caret: caret.filter(|_| self.focus == Focus::Composer && self.overlay.is_none()).or(typing_at),
            scrolling: chat
                .filter(|chat| chat.width == screen.width && chat.height > 4)
                .map(|chat| chat.top() + 1..chat.bottom() - 1),
        }
    }

    /// Returns where the selected task's transcript went.
    fn draw_body(&mut self, area: Rect, buffer: &mut Buffer, panes: &[Pane]) -> Option<Rect> {
        if self.is_wall && self.pane == Pane::Chat && !self.tasks.is_empty() {
            self.draw_wall(area, buffer);
            return None;
        }
        let layout = self.look.appearance.layout.clone();
        let is_hidden = |pane| {
            if pane == Pane::Tasks {
                layout.hides_tasks
            } else {
                layout.hides_review && matches!(pane, Pane::Diff | Pane::Verify)
            }
        };
        let has = |pane| panes.contains(&pane) && !is_hidden(pane);
        let has_review = has(Pane::Diff) || has(Pane::Verify);
        let others = NARROWEST_CHAT + if has_review { NARROWEST_REVIEW } else { 0 };
        let set = |share: Option<f32>| share.map(|share| (share * f32::from(area.width) / 100.0).round() as u16);
        let tasks_width =
            set(layout.tasks).map(|width| width.min(area.width.saturating_sub(others)).clamp(NARROWEST_TASKS, 60));
        let tasks_width = if has(Pane::Tasks) { tasks_width.unwrap_or((area.width / 5).clamp(26, 40)) } else { 0 };
        // A hidden pane shows as a tab while it has the focus.
        if panes.len() > 1
            && (self.is_zoomed
                || self.pane == Pane::Memory
                || area.width < tasks_width + others
                || is_hidden(self.pane))
        {
            let [tabs, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
            self.draw_tabs(tabs, buffer, panes);
            return self.draw_pane(self.pane, rest, buffer);
        }
        let rest = area.width - tasks_width;
        let review_width = if has_review {
            set(layout.review).unwrap_or(rest / 2).clamp(NARROWEST_REVIEW, rest - NARROWEST_CHAT)
        } else {
            0
        };
        let [tasks, chat, review] =
            Layout::horizontal([Length(tasks_width), Fill(1), Length(review_width)]).areas(area);
        let verify_height = match (has(Pane::Diff), has(Pane::Verify)) {
            (true, true) => {
                (self.verify_height(review.width.saturating_sub(4).into()) + 2).min((review.height / 2).into()) as u16
            }
            (_, has_verify) => review.height * u16::from(has_verify),
        };
        let [diff, verify] = Layout::vertical([Fill(1), Length(verify_height)]).areas(review);
        let race_height = if has(Pane::Race) { self.rivals().len() as u16 + 2 } else { 0 };
        let [chat, race] = Layout::vertical([Fill(1), Length(race_height.min(chat.height / 2))]).areas(chat);
        let thinking_height = if has(Pane::Thinking) { chat.height / 3 } else { 0 };
        let [chat, thinking] = Layout::vertical([Fill(1), Length(thinking_height)]).areas(chat);
        for (pane, area) in [
            (Pane::Tasks, tasks),
            (Pane::Thinking, thinking),
            (Pane::Race, race),
            (Pane::Diff, diff),
            (Pane::Verify, verify),
        ]
        .into_iter()
        .filter(|(pane, _)| has(*pane))
        {
            self.draw_pane(pane, area, buffer);
        }
        let own = self.draw_pane(Pane::Chat, chat, buffer);
        let border = |x: u16, pane| (Rect { x: x.saturating_sub(1), width: 2, ..area }, Target::Border(pane));
        self.mouse.targets.extend(
            has(Pane::Tasks)
                .then(|| border(tasks.right(), Pane::Tasks))
                .into_iter()
                .chain(has_review.then(|| border(review.x, Pane::Diff))),
        );
        own
    }

    fn draw_pane(&mut self, pane: Pane, area: Rect, buffer: &mut Buffer) -> Option<Rect> {
        self.mouse.targets.push((area, Target::Pane(pane)));
        match pane {
            Pane::Tasks => self.draw_tasks(area, buffer),
            Pane::Thinking => self.draw_thinking(area, buffer),
            Pane::Race => self.draw_race(area, buffer),
            Pane::Diff => self.draw_diff(area, buffer),
            Pane::Verify => self.draw_verify(area, buffer),
            Pane::Memory => self.draw_memory(area, buffer),
            Pane::Chat => return Some(self.draw_transcripts(area, buffer)),
        }
        None
    }

    /// Every task but the sub-agents that are done. Where they do not fit, those at rest go first.
    fn draw_wall(&mut self, area: Rect, buffer: &mut Buffer) {
        let is_shown =
            |task: &&Task| task.parent.is_none() || task.state != State::Idle || self.selected == Some(task.id);
        let all = Vec::from_iter(self.outline().into_iter().map(|(_, task)| task).filter(is_shown));
        let (across, down) =
            (usize::from(area.width / NARROWEST_TILE).max(1), usize::from(area.height.saturating_sub(1) / 5).max(1));
        let is_active = |task: &Task| task.is_busy() || self.attention.unseen.contains(&task.id);
        let mut ranked = all.clone();
        ranked.sort_by_key(|task| {
            (
                self.selected != Some(task.id),
                !self.is_asking(task.id),
                !is_active(task),
                if self.is_asking(task.id) { task.turn_ms } else { -task.turn_ms },
            )
        });
        let wanted =
            ranked.iter().filter(|task| is_active(task) || self.selected == Some(task.id)).count().max(FULL_WALL);
        ranked.truncate(wanted.min(across * down));
        let ids = Vec::from_iter(all.iter().map(|task| task.id).filter(|id| ranked.iter().any(|task| task.id == *id)));
        let hidden = all.len() - ids.len();
        let [tiles, rest] = Layout::vertical([Fill(1), Length((hidden > 0).into())]).areas(area);
        draw_lines(
            &[Line::styled(format!("  and {}", text::count(hidden, "more task")), self.theme.muted)],
            rest,
            buffer,
        );
        let columns = (ids.len().saturating_sub(1).isqrt() + 1).max(ids.len().div_ceil(down)).min(across);
        self.draw_tiles(&ids, columns, tiles, buffer);
    }

    fn draw_tiles(&mut self, ids: &[TaskId], columns: usize, area: Rect, buffer: &mut Buffer) {
        for (ids, row) in
            ids.chunks(columns).zip(&*Layout::vertical(vec![Fill(1); ids.len().div_ceil(columns)]).split(area))
        {
            for (id, tile) in ids.iter().zip(&*Layout::horizontal(vec![Fill(1); ids.len()]).split(*row)) {
                self.draw_transcript(*id, *tile, buffer);
            }
        }
    }

    /// The selected task, and below it the sub-agents and rivals that are at work.
    fn draw_transcripts(&mut self, area: Rect, buffer: &mut Buffer) -> Rect {
        let family = self.task().filter(|_| !self.is_zoomed).map(|task| self.family(task, 0)).unwrap_or_default();
        let rivals = self.rivals().into_iter().filter(|rival| !self.is_zoomed && self.selected != Some(rival.id));
        let others = family.iter().skip(1).map(|(_, task)| *task).chain(rivals);
        let mut live = Vec::from_iter(others.filter(|task| task.state.is_live()).map(|task| task.id));
        let columns = usize::from(area.width / 40).clamp(1, live.len().clamp(1, MOST_TILES / 2));
        live.truncate((usize::from(area.height / SHORTEST_TILE).saturating_sub(1) * columns).min(MOST_TILES));
        let [own, tiles] = Layout::vertical([Fill(1), Fill(live.len().div_ceil(columns) as u16)]).areas(area);
        let own = if live.is_empty() { area } else { own };
        self.draw_tiles(&live, columns, tiles, buffer);
        match self.task() {
            Some(task) => self.draw_transcript(task.id, own, buffer),
            None => self.draw_welcome(own, buffer),
        }
        own
    }
}
