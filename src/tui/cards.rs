//! How each kind of transcript entry looks, apart from Markdown.

use super::theme::{Theme, spinner};
use super::wrap::{clip, hang, span, spread};
use crate::protocol::{Call, CallState, Coloured, Entry, NO_RESULT, SHELL_CALL, State, Task, TodoStatus, Tone, text};
use ratatui::style::Style;
use ratatui::text::Line;

/// How much shows of something that is folded but still streaming, or that failed.
const GLIMPSE: usize = 4;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Unfolded {
    pub thinking: bool,
    pub details: bool,
}

pub struct Cards<'a> {
    pub theme: &'a Theme,
    pub width: usize,
    pub unfolded: Unfolded,
    pub now_ms: i64,
}

impl Cards<'_> {
    pub fn entry(&self, entry: &Entry) -> Vec<Line<'static>> {
        let theme = self.theme;
        match entry {
            Entry::User { text } => self.message(text, Style::new().bold()),
            Entry::Note { text } if self.unfolded.details => {
                hang(span("↳ ", theme.muted), &[span(text, theme.muted)], self.width)
            }
            Entry::Note { text } => {
                vec![clip(vec![span(&format!("↳ {}", text::headline(text, 300)), theme.muted)], self.width).into()]
            }
            Entry::Recalled(it) => {
                let line = format!("Memory {} ({}): {}", it.memory, it.label.replace("the user's", "your"), it.text);
                hang(span("↳ ", theme.muted), &[span(&line, theme.muted)], self.width)
            }
            Entry::Image(image) => hang(span("  with ", theme.muted), &[span(&image.name, theme.code)], self.width),
            Entry::Notice { tone, text } => self.notice(*tone, text),
            Entry::Thinking { text, millis } => self.thought(text.trim(), *millis),
            Entry::Text { .. } => Vec::new(),
            Entry::Call(call) => self.call(call),
        }
    }

    /// What follows the last entry: the plan, messages that wait, and how the turn stands.
    pub fn tail(&self, task: &Task) -> Vec<Line<'static>> {
        let theme = self.theme;
        let step = |todo: &crate::protocol::Todo| {
            let (mark, style) = match todo.status {
                TodoStatus::Done => ("✓ ", theme.muted.into()),
                TodoStatus::InProgress => ("▸ ", Style::from(theme.accent)),
                TodoStatus::Pending => ("○ ", Style::new()),
            };
            hang(span(mark, style), &[span(&todo.text, style)], self.width)
        };
        let is_planning = task.state.is_live() && task.plan.iter().any(|todo| todo.status != TodoStatus::Done);
        let plan = task.plan.iter().filter(|_| is_planning).flat_map(step).collect();
        let queued = task.queued.iter().flat_map(|text| self.message(text, theme.muted.into())).collect();
        let again = "Enter carries on.";
        let status = match &task.state {
            State::Idle => Vec::new(),
            State::Waiting => self.notice(Tone::Warning, "Waiting for you"),
            State::Quiet { since_ms } => {
                self.notice(Tone::Warning, &format!("Quiet for {} s", (self.now_ms - since_ms) / 1000))
            }
            State::Retrying { at_ms, reason } if *at_ms <= self.now_ms => {
                self.notice(Tone::Warning, &format!("{}. Trying again.", reason.trim_end_matches('.')))
            }
            State::Working => {
                let steering =
                    if task.queued.is_empty() { "" } else { " · your message goes in at the next step, ↑ edits it" };
                let pace = task.pace.map(|pace| format!(" · {pace}")).unwrap_or_default();
                let label = format!(" Working · {} s{steering}{pace}", (self.now_ms - task.turn_ms) / 1000);
                vec![clip(vec![span(spinner(self.now_ms), theme.accent), span(&label, theme.muted)], self.width).into()]
            }
            State::Retrying { at_ms, reason } => self.notice(
                Tone::Warning,
                &format!("{reason}. Trying again in {} s.", ((at_ms - self.now_ms).max(0) + 999) / 1000),
            ),
            State::Stopped => self.notice(Tone::Info, &format!("Stopped. {again}")),
            State::Interrupted => self.notice(Tone::Warning, &format!("Muster ended during this turn. {again}")),
            State::Failed(_) if task.is_shell() && task.queued.is_empty() => Vec::new(),
            State::Failed(error) => {
                [self.notice(Tone::Error, &error.to_string()), vec![Line::styled("  Enter tries again.", theme.muted)]]
                    .concat()
            }
        };
        let parts: [Vec<_>; 3] = [plan, queued, status];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(&Line::default())
    }

    pub fn notice(&self, tone: Tone, text: &str) -> Vec<Line<'static>> {
        let (mark, ink) = self.theme.tone(tone);
        hang(span(&format!("{mark} "), ink), &[span(text, ink)], self.width)
    }

    fn message(&self, text: &str, style: Style) -> Vec<Line<'static>> {
        const LONGEST: usize = 14;
        let mut lines = hang(span("› ", self.theme.accent.bold()), &[span(text.trim_end(), style)], self.width);
        if lines.len() > LONGEST && !self.unfolded.details {
            let more = text::count(lines.len() - (LONGEST - 2), "more line");
            lines.splice(LONGEST - 2.., [Line::styled(format!("  … {more}"), self.theme.muted)]);
        }
        lines
    }

    fn thought(&self, text: &str, millis: Option<u64>) -> Vec<Line<'static>> {
        let title = match millis {
            None => "thinking".into(),
            Some(0..100) => "thought".into(),
            Some(millis) => format!("thought for {}", text::duration(millis)),
        };
        let style = Style::from(self.theme.muted).italic();
        let body = match (self.unfolded.thinking, millis) {
            (true, _) => self.body(text, style),
            (false, None) => self.glimpse(text, style),
            (false, Some(_)) => Vec::new(),
        };
        [Line::styled(format!("{} {title}", if body.is_empty() { "▸" } else { "▾" }), self.theme.muted)]
            .into_iter()
            .chain(body)
            .collect()
    }

    fn call(&self, call: &Call) -> Vec<Line<'static>> {
        let theme = self.theme;
        let muted = Style::from(theme.muted);
        let is_open = self.unfolded.details || call.id == SHELL_CALL;
        let (mark, summary, body) = match &call.state {
            CallState::Pending => (span("○", muted), String::new(), Vec::new()),
            CallState::Running { output } => {
                (span(spinner(self.now_ms), theme.accent), String::new(), self.glimpse(output, muted))
            }
            CallState::Done(outcome) if outcome.summary == NO_RESULT => {
                (span("○", muted), format!("{NO_RESULT} · /stop ends it"), Vec::new())
            }
            CallState::Done(outcome) => {
                let (mark, ink) = theme.tone(if outcome.failed { Tone::Error } else { Tone::Success });
                let coloured = || self.output(&outcome.text, outcome.coloured.as_ref(), muted);
                let body = match (is_open, outcome.failed) {
                    (true, _) => coloured(),
                    (false, true) => last_lines(coloured()),
                    (false, false) => Vec::new(),
                };
                (span(mark, ink), outcome.summary.clone(), body)
            }
        };
        let (name, subject) = call.caption();
        let left =
            vec![mark, span(&format!(" {name} "), theme.accent), span(&text::headline(&subject, 300), Style::new())];
        let is_cut = subject.trim().contains('\n') || Line::from(left.clone()).width() + summary.len() >= self.width;
        let whole = if self.unfolded.details && is_cut { self.body(&subject, Style::new()) } else { Vec::new() };
        [spread(left, vec![span(&summary, muted)], self.width)].into_iter().chain(whole).chain(body).collect()
    }

    fn body(&self, text: &str, style: Style) -> Vec<Line<'static>> {
        self.output(text, None, style)
    }

    pub fn output(&self, text: &str, coloured: Option<&Coloured>, style: Style) -> Vec<Line<'static>> {
        match text.trim_end() {
            "" => Vec::new(),
            text => hang(span("  ", style), &super::colours::spans(text, coloured, style, self.theme), self.width),
        }
    }

    fn glimpse(&self, text: &str, style: Style) -> Vec<Line<'static>> {
        let text = text.trim_end();
        let start = text.rmatch_indices('\n').nth(GLIMPSE - 1).map_or(0, |(newline, _)| newline + 1);
        last_lines(self.body(&text[start..], style))
    }
}

fn last_lines(mut lines: Vec<Line<'static>>) -> Vec<Line<'static>> {
    lines.split_off(lines.len().saturating_sub(GLIMPSE))
}
