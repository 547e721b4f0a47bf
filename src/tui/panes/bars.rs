//! The single lines around the panes: the header, the tabs, the composer's placeholder and the hints.

use super::{App, Pane, draw_lines};
use crate::protocol::{Level, Mark, Pace, Verdict, text};
use crate::tui::actions::Action;
use crate::tui::app::Focus;
use crate::tui::keymap::Scope;
use crate::tui::wrap::{span, spread};
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

impl App {
    pub fn draw_header(&self, area: Rect, buffer: &mut Buffer) {
        let (theme, task) = (&self.theme, self.task());
        let options = task.map_or(&self.options, |task| &task.options);
        let branch = task
            .map_or(self.overview.as_ref().and_then(|overview| overview.branch.as_ref()), |task| task.branch.as_ref());
        let mut left = vec![
            span("muster  ", theme.accent.bold()),
            span(&self.root.file_name().unwrap_or_default().to_string_lossy(), Style::new()),
        ];
        left.extend(branch.map(|branch| span(&format!(" · {branch}"), theme.muted)));
        left.extend(options.persona.iter().map(|persona| span(&format!("  {persona}"), theme.accent)));
        let activity = self.activity();
        let is_own = ["waiting", "working"].contains(&&*activity);
        left.push(span(&format!("  {activity}"), if is_own { theme.muted.into() } else { theme.accent.bold() }));
        left.extend(options.in_place.then(|| span("  in place", theme.warning)));
        left.extend(options.plans.then(|| span("  plan mode", theme.warning.bold())));
        let on_trial = self.tasks.values().filter(|task| task.trial.is_some());
        left.extend(on_trial.map(|task| span(&format!("  task {} is on trial", task.id), theme.warning.bold())));
        left.extend(
            task.iter().flat_map(|task| &task.servers).take(2).map(|server| span(&format!("  {server}"), theme.code)),
        );
        left.extend(
            self.level
                .filter(|level| *level != Level::Full)
                .map(|level| span(&format!("  sandbox: {}", level.name()), theme.warning)),
        );

        let default = self.overview.as_ref().and_then(|overview| overview.model.clone().ok());
        let model = options.agent.clone().filter(|agent| agent != "muster").or(options.model.clone()).or(default);
        let agents_model = task
            .and_then(|task| task.agents_model.clone())
            .or(options.model.clone())
            .filter(|_| options.external().is_some());
        let context = task.and_then(|task| task.context).map(|context| match context.window {
            Some(window) => format!("ctx {}%", context.used * 100 / window.max(1)),
            None => format!("ctx {:.1}k", context.used as f64 / 1000.0),
        });
        let cost = self.cost_of(task);
        let pace = task
            .filter(|_| area.width >= 120)
            .and_then(|task| task.pace.filter(|pace| matches!(pace, Pace::Writing { .. }) && !task.state.is_live()));
        let usage = task
            .and_then(|task| task.usage)
            .filter(|usage| usage.cache_read > 0 && pace.is_none() && area.width >= 100);
        let cached = usage.map(|usage| format!("{}% cached", usage.cache_read * 100 / usage.input.max(1)));
        let right = [
            model,
            agents_model,
            options.effort.map(|effort| format!("effort {effort}")),
            pace.map(|it| it.to_string()),
            context,
            cached,
            cost,
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("   ");
        let area = area.inner(Margin::new(1, 0));
        draw_lines(&[spread(left, vec![span(&right, theme.muted)], area.width.into())], area, buffer);
    }

    pub fn draw_tabs(&mut self, area: Rect, buffer: &mut Buffer, panes: &[Pane]) {
        let (theme, task) = (&self.theme, self.task());
        let tab = |pane: &Pane| {
            let badge = match (pane, task) {
                (Pane::Tasks, _) => vec![span(&self.tasks.len().to_string(), theme.muted)],
                (Pane::Diff, Some(task)) => self.counts(task.stat.additions, task.stat.deletions),
                (Pane::Verify, Some(task)) => self.verdict_mark(task).into_iter().collect(),
                _ => Vec::new(),
            };
            let (open, close, style) =
                if *pane == self.pane { ("[", "]", theme.accent.bold()) } else { (" ", " ", theme.muted.into()) };
            let name = span(&format!(" {open}{pane:?}{}", if badge.is_empty() { "" } else { " " }), style);
            [name].into_iter().chain(badge).chain([span(close, style)])
        };
        let (tabs, mut x) = (Vec::from_iter(panes.iter().map(|pane| (*pane, Line::from_iter(tab(pane))))), area.x);
        for (pane, line) in tabs {
            let place = Rect { x, width: line.width() as u16, ..area }.intersection(area);
            x += line.width() as u16;
            draw_lines(&[line], place, buffer);
            self.mouse.targets.push((place, crate::tui::mouse::Target::Tab(pane)));
        }
    }

    pub fn placeholder(&self) -> String {
        match self.task() {
            _ if self.approvals.is_replying() => "Your answer".into(),
            _ if self.focus != Focus::Composer => String::new(),
            None if self.options.plans => "Describe a task to plan".into(),
            None => "Describe a task".into(),
            Some(task) if task.options.plans && !task.state.is_live() => {
                format!("Message task {}, or /plan to let it work", task.id)
            }
            Some(task) if task.is_shell() => format!("A command line for task {}", task.id),
            Some(task) if task.state.is_live() => format!("Steer task {}", task.id),
            Some(task) => format!("Message task {}", task.id),
        }
    }

    pub fn draw_hints(&self, area: Rect, buffer: &mut Buffer) {
        use Action::*;
        let task = self.task();
        let (is_busy, is_pending) = (self.is_task_busy(), task.is_some_and(|task| task.has_pending_change()));
        let (in_pane, in_diff) = (self.focus == Focus::Pane, self.focus == Focus::Pane && self.pane == Pane::Diff);
        let can_mark = in_diff && is_pending && self.diff.current_file().is_some();
        let has_files = in_diff && task.is_some_and(|task| task.stat.files > 1);
        let (is_typing, in_verify) = (self.focus == Focus::Composer, in_pane && self.pane == Pane::Verify);
        let (is_on_trial, is_racing) = (task.is_some_and(|task| task.trial.is_some()), self.rivals().len() > 1);
        let is_adverse = self.shown_checks().and_then(|run| run.verdict()).is_some_and(Verdict::is_adverse);
        let has_feedback = self.diff.comment_count() > 0 || self.diff.has_marks(Mark::Reject);
        let [yes, no] = if self.diff.is_selecting() { ["✓ lines", "✗ lines"] } else { ["✓ hunk", "✗ hunk"] };
        let in_chat = self.scope() == Scope::Chat && task.is_some();
        let is_selecting = self.selected.and_then(|id| self.transcripts.get(&id)).is_some_and(|it| it.is_selecting());
        let offers = [
            (Send, "send", is_typing),
            (Newline, "new line", is_typing && !self.composer.is_empty()),
            (Down, "select", in_pane && matches!(self.pane, Pane::Tasks | Pane::Race)),
            (if self.keymap.label(self.scope(), Stop).is_some() { Stop } else { Interrupt }, "stop", is_busy),
            (Answer, "next done", !self.attention.unseen.is_empty() && self.approvals.waiting().len() == 0),
            (NextTask, "next task", self.is_wall),
            (NextMatch, "next match", (in_diff && self.diff.has_query()) || (in_chat && !self.hits.0.is_empty())),
            (MarkAccept, yes, can_mark),
            (MarkReject, no, can_mark),
            (Comment, "comment", can_mark),
            (Jump, "go to line", in_verify && self.has_findings()),
            (Mend, "send to agent", in_verify && is_adverse),
            (Accept, if is_on_trial { "keep" } else { "accept" }, in_pane && is_pending),
            (Feedback, "send to agent", in_diff && has_feedback),
            (Undo, "take back", in_pane && is_on_trial),
            (Compare, "compare", in_pane && is_racing),
            (Pick, "keep this one", in_pane && is_racing),
            (Review, "review", is_typing && is_pending),
            (Down, "extend", in_chat && is_selecting),
            (PreviousItem, "step", in_chat && !is_selecting),
            (Fold, "fold", in_chat && !is_selecting),
            (Copy, "copy", in_chat),
            (Select, if is_selecting { "cancel" } else { "select" }, in_chat),
            (Search, "search", in_chat),
            (Commands, "commands", true),
            (Reject, "reject", in_pane && is_pending),
            (Undo, "undo", in_pane && !is_on_trial && task.is_some_and(|task| task.landings > 0)),
            (Compose, "message", in_pane),
            (Select, "select lines", can_mark),
            (NextHunk, "next hunk", in_diff),
            (NextFile, "next file", has_files),
            (MarkFileAccept, "✓ file", has_files),
            (NextPane, "panes", task.is_some() || !self.tasks.is_empty()),
            (Try, "try", in_pane && is_pending),
            (Search, "search", in_diff),
            (Split, "split", in_diff),
            (MoreContext, "context", in_diff),
            (Verify, "verify", in_pane && is_pending),
            (New, "new task", task.is_some()),
            (Thinking, "thinking", task.is_some() && !in_diff),
            (Client, "own client", in_pane && task.is_some_and(|task| task.conversation.is_some())),
            (Wall, "wall", in_pane && self.tasks.len() > 1),
            (Zoom, "zoom", in_pane),
            (Quit, "quit", true),
        ];
        let (has_row, shows_summaries) =
            self.memory.as_ref().map_or((false, false), |view| (view.has_row(), view.shows_summaries()));
        let in_memory = [
            (Correct, "correct", has_row),
            (Forget, "forget", has_row && !shows_summaries),
            (Jump, if shows_summaries { "open" } else { "source" }, has_row),
            (PageDown, "read on", has_row && shows_summaries),
            (Remember, "add", !shows_summaries),
            (Search, "search", !shows_summaries),
            (Compose, "back", true),
            (Sleep, "sleep", true),
            (RememberEverywhere, "add everywhere", !shows_summaries),
            (Principle, "principle", !shows_summaries),
        ];
        let offers = if self.scope() == Scope::Memory { &in_memory[..] } else { &offers[..] };
        let offers = offers.iter().copied().filter(|(.., is_offered)| *is_offered);
        let mut hints: Vec<_> =
            offers.filter_map(|(action, word, _)| Some((self.keymap.label(self.scope(), action)?, word))).collect();
        match self.overlay {
            Some(crate::tui::overlay::Overlay::Picker(_)) => {
                hints =
                    [("enter", "choose"), ("↑↓", "move"), ("esc", "close")].map(|(key, word)| (key.into(), word)).into()
            }
            // Any other shows its own keys.
            Some(_) => hints.clear(),
            None => {}
        }
        let waiting = Some(self.approvals.waiting().len()).filter(|count| *count > 0);
        let right: Vec<_> = waiting
            .map(|count| span(&format!("{} waiting", text::count(count, "request")), self.theme.warning))
            .into_iter()
            .collect();
        let area = area.inner(Margin::new(1, 0));
        let room = usize::from(area.width).saturating_sub(right.iter().map(|note| note.width() + 2).sum());
        while Line::from(self.key_hints(hints.clone())).width() > room {
            hints.pop();
        }
        draw_lines(&[spread(self.key_hints(hints), right, area.width.into())], area, buffer);
    }

    pub fn key_hints<'a>(&self, hints: impl IntoIterator<Item = (String, &'a str)>) -> Vec<Span<'static>> {
        let hint = |(key, word): (String, &str)| {
            [span(" · ", self.theme.border), span(&key, self.theme.accent), span(&format!(" {word}"), self.theme.muted)]
        };
        hints.into_iter().flat_map(hint).skip(1).collect()
    }

    pub fn counts(&self, additions: usize, deletions: usize) -> Vec<Span<'static>> {
        vec![span(&format!("+{additions}"), self.theme.success), span(&format!(" −{deletions}"), self.theme.error)]
    }
}
