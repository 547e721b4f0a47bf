//! The verdict, and each check behind it.

use super::{App, Pane, draw_lines};
use crate::protocol::{Check, CheckState, Task, Tone, Verdict, When, now_ms, text};
use crate::tui::theme::spinner;
use crate::tui::wrap::{hang, span, spread};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

impl App {
    pub fn draw_verify(&mut self, area: Rect, buffer: &mut Buffer) {
        let Some(task) = self.task() else { return };
        let title =
            task.verification.as_ref().map_or("Verify".into(), |run| format!("Verify · tree {}", run.tree.short()));
        let word = match (task.current_verification(), task.verdict()) {
            (_, Some(verdict)) => verdict.name(),
            (Some(_), _) => "running",
            _ if task.verification.is_some() => "stale",
            _ => "not run",
        };
        let note = match self.verdict_mark(task) {
            Some(mark) => span(&format!("{} {word}", mark.content), mark.style.bold()),
            None => span(word, self.theme.warning),
        };
        let inner = self.draw_box(area, buffer, &title, vec![note], self.emphasis(Pane::Verify));
        let (mut lines, height) = (self.verify_lines(inner.width.into()), usize::from(inner.height));
        // The list stays in view, and the output starts at its end, where the failure is.
        let listed = self.task().and_then(Task::current_verification).map_or(0, |run| run.checks.len());
        let (listed, hidden) = (if listed + 3 < height { listed } else { 0 }, lines.len().saturating_sub(height));
        self.verify_back = self.verify_back.min(hidden);
        if hidden > self.verify_back {
            let above = hidden - self.verify_back + 1;
            let end = (listed + above).min(lines.len());
            lines.splice(
                listed..end,
                [Line::styled(format!("  ↑ {}", text::count(above, "more line")), self.theme.muted)],
            );
        }
        draw_lines(&lines, inner, buffer);
    }

    /// One row for each check, and then the output of those that failed or are running.
    pub fn verify_lines(&self, width: usize) -> Vec<Line<'static>> {
        let Some(task) = self.task() else { return Vec::new() };
        let (cards, theme) = (self.cards(width), &self.theme);
        let Some(run) = task.current_verification() else {
            let next = if task.state.is_live() { "They run when the turn ends." } else { "/verify runs them." };
            return cards.notice(Tone::Info, &format!("The checks have not run on the files as they are now. {next}"));
        };
        if run.checks.is_empty() {
            return cards.notice(Tone::Info, "No checks were found. Name them under [checks] in .muster.toml.");
        }
        let output = |check: &Check| {
            let shown = match check.state {
                CheckState::Running { .. } => check
                    .output
                    .trim_end()
                    .lines()
                    .last()
                    .map(|line| text::headline(line, width.saturating_sub(4)))
                    .unwrap_or_default(),
                _ if check.has_failed() || self.unfolded.details => check.details(),
                _ => Check { output: String::new(), ..check.clone() }.details(),
            };
            let title =
                (run.checks.len() > 1).then(|| Line::from(span(&format!("{}:", check.spec.name), Style::new().bold())));
            let lines =
                title.into_iter().chain(hang(span("  ", theme.muted), &[span(shown.trim(), theme.muted)], width));
            lines.filter(move |_| !shown.trim().is_empty()).collect::<Vec<_>>()
        };
        let scope = task.parent.filter(|_| task.verdict() == Some(Verdict::Failed)).map(|parent| {
            cards.notice(
                Tone::Info,
                &format!("This is the sub-agent's change alone. Task {parent} has the verdict on the whole."),
            )
        });
        let rows = run.checks.iter().map(|check| self.check_row(check, width));
        rows.chain(run.checks.iter().flat_map(output)).chain(scope.into_iter().flatten()).collect()
    }

    fn check_row(&self, check: &Check, width: usize) -> Line<'static> {
        let (theme, now) = (&self.theme, now_ms());
        let time = check.duration_ms.map(text::duration).unwrap_or_default();
        let ((mark, ink), note) = match &check.state {
            CheckState::Passed => (theme.tone(Tone::Success), time),
            CheckState::Failed => {
                (theme.tone(Tone::Error), check.exit_code.map_or(time.clone(), |code| format!("exit {code} · {time}")))
            }
            CheckState::Running { since_ms } => {
                ((spinner(now), theme.accent), format!("{} s", (now - since_ms) / 1000))
            }
            CheckState::Deferred => (
                ("○", theme.muted),
                if check.spec.when == When::Accept { "runs on accept" } else { "runs on /verify" }.into(),
            ),
            state @ (CheckState::Queued | CheckState::Cancelled) => (("○", theme.muted), state.name().into()),
            state => (theme.tone(Tone::Error), state.name().into()),
        };
        let left = vec![
            span(mark, ink),
            span(&format!(" {}  ", check.spec.name), Style::new()),
            span(&check.spec.command, theme.muted),
        ];
        spread(left, vec![span(&note, theme.muted)], width)
    }

    /// Absent unless the checks have run, or are running, on the task's present tree.
    pub(super) fn verdict_mark(&self, task: &Task) -> Option<Span<'static>> {
        let theme = &self.theme;
        let (mark, ink) = match task.current_verification()?.verdict() {
            None => (spinner(now_ms()), theme.accent),
            Some(Verdict::Verified) => theme.tone(Tone::Success),
            Some(Verdict::Failed) => theme.tone(Tone::Error),
            Some(Verdict::Unverified) => ("●", theme.warning),
        };
        Some(span(mark, ink))
    }
}
