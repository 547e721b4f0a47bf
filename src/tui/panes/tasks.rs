//! The list of tasks, sub-agents under their parents.

use super::{App, Pane, draw_lines};
use crate::protocol::{State, Task, TaskId, now_ms};
use crate::tui::theme::spinner;
use crate::tui::wrap::{span, spread};
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Span;

impl App {
    pub fn draw_tasks(&mut self, area: Rect, buffer: &mut Buffer) {
        let theme = &self.theme;
        self.draw_box(area, buffer, "Tasks", Vec::new(), self.emphasis(Pane::Tasks));
        let (inner, outline) = (area.inner(Margin::new(1, 1)), self.outline());
        let is_mixed = outline.windows(2).any(|pair| pair[0].1.options.external() != pair[1].1.options.external());
        let row = |(index, (depth, task)): (usize, &(usize, &Task))| {
            let is_selected = self.selected == Some(task.id);
            let has_sibling_below = outline[index + 1..].iter().any(|(_, later)| later.parent == task.parent);
            let branch = if *depth == 0 {
                String::new()
            } else {
                format!("{}{} ", "  ".repeat(depth - 1), if has_sibling_below { "├" } else { "└" })
            };
            let left = vec![
                span(
                    if is_selected {
                        "▌"
                    } else if self.attention.unseen.contains(&task.id) {
                        "•"
                    } else {
                        " "
                    },
                    theme.accent,
                ),
                span(&branch, theme.border),
                span(&format!("{} ", task.id), theme.muted),
                span(
                    &task
                        .options
                        .external()
                        .filter(|_| task.race.is_none() && is_mixed)
                        .map(|agent| format!("{agent} "))
                        .unwrap_or_default(),
                    theme.muted,
                ),
                span(
                    task.race
                        .and(task.options.entrant())
                        .filter(|_| self.tasks.values().any(|other| other.race == task.race && other.id != task.id))
                        .unwrap_or(&task.title),
                    Style::new(),
                ),
            ];
            let clash = span(if task.clashes.is_empty() { "" } else { "≠ " }, theme.warning);
            let line = spread(left, vec![clash, self.status(task), " ".into()], inner.width.into());
            if is_selected { line.style(theme.selection.behind()) } else { line }
        };
        let selected = outline
            .iter()
            .position(|(_, task)| self.selected == Some(task.id))
            .unwrap_or(outline.len().saturating_sub(1));
        let top = (selected + 1).saturating_sub(inner.height.into());
        draw_lines(
            &outline.iter().enumerate().skip(top).take(inner.height.into()).map(row).collect::<Vec<_>>(),
            inner,
            buffer,
        );
        let rows = Vec::from_iter(
            inner.rows().zip(outline.iter().skip(top).map(|(_, task)| crate::tui::mouse::Target::Task(task.id))),
        );
        self.mouse.targets.extend(rows);
    }

    pub fn is_asking(&self, task: TaskId) -> bool {
        self.approvals.waiting().any(|approval| approval.task == task)
    }

    pub(super) fn status(&self, task: &Task) -> Span<'static> {
        let (theme, now) = (&self.theme, now_ms());
        match &task.state {
            _ if self.is_asking(task.id) => span("? ask", theme.warning),
            State::Waiting => span("? ask", theme.warning),
            State::Quiet { since_ms } => span(&format!("quiet {}s", (now - since_ms) / 1000), theme.warning),
            State::Working => span(&format!("{} {}s", spinner(now), (now - task.turn_ms) / 1000), theme.accent),
            State::Retrying { .. } => span("↻ retry", theme.warning),
            State::Failed(_) => span("✗ error", theme.error),
            State::Stopped | State::Interrupted => span(&format!("■ {}", task.state.name()), theme.muted),
            State::Idle if task.looped.is_some() => span(&format!("{} loop", spinner(now)), theme.accent),
            State::Idle if let Some(state) = task.unfinished.filter(|_| task.landings == 0) => {
                span(&format!("■ {}", state.name().split('_').next().unwrap_or_default()), theme.warning)
            }
            State::Idle if task.options.reviews => span("done", theme.muted),
            State::Idle if task.trial.is_some() => span("on trial", theme.warning),
            State::Idle if task.shipped_to().is_some() => span("branch", theme.muted),
            State::Idle if task.has_pending_change() && task.is_merged() => span("merged", theme.muted),
            State::Idle if task.has_pending_change() => {
                self.verdict_mark(task).unwrap_or_else(|| span("●", theme.warning))
            }
            State::Idle => span(if task.landings > 0 { "landed" } else { "idle" }, theme.muted),
        }
    }
}
