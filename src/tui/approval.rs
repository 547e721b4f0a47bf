//! The card for the request at the head of the queue.
//!
//! It never takes the focus by itself, and it ignores answers for a moment after it has changed.

use super::App;
use super::actions::Action;
use super::app::Focus;
use super::keymap::Scope;
use super::panes::{Emphasis, draw_lines};
use super::wrap::{hang, span, wrap};
use crate::protocol::{Answer, Approval, ApprovalId, Deed, Permission, Proposal, Request, Standing};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Longer than it takes to notice that a card has changed.
const ARMING: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Approvals {
    queue: VecDeque<Approval>,
    /// When the head of the queue was first drawn.
    shown: Option<Instant>,
    is_armed: bool,
    top: usize,
    /// How many of its lines were last in sight.
    room: usize,
    /// Its last line has been in sight.
    is_read: bool,
    /// The composer is taking an answer to this request, and this was its draft.
    reply: Option<(ApprovalId, String)>,
}

impl Approvals {
    pub fn push(&mut self, approval: Approval) {
        self.queue.push_back(approval);
    }

    pub fn waiting(&self) -> impl ExactSizeIterator<Item = &Approval> {
        self.queue.iter()
    }

    pub fn is_arming(&self) -> bool {
        !self.queue.is_empty() && !self.is_armed
    }

    pub fn is_replying(&self) -> bool {
        self.reply.is_some()
    }

    /// What the composer held before it began to take an answer.
    pub fn draft(&self) -> Option<String> {
        self.reply.as_ref().map(|(_, draft)| draft.clone())
    }

    /// Paging must skip nothing that the user answers for.
    pub fn page(&self) -> isize {
        self.room.max(1) as isize
    }

    pub fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows);
    }

    fn answerable(&self, id: ApprovalId) -> Option<&Request> {
        self.queue.front().filter(|head| head.id == id && self.is_armed).map(|head| &head.request)
    }
}

impl App {
    pub fn focus_approval(&mut self) {
        self.focus = self.approvals.queue.front().map_or(self.focus, |head| Focus::Approval(head.id));
    }

    pub fn answer(&mut self, action: Action) {
        let Focus::Approval(id) = self.focus else { return };
        let answer = match (action, self.approvals.answerable(id)) {
            // Blank lines could push the end of a command out of sight.
            (Action::Allow | Action::Always, Some(Request::Permission { .. })) if !self.approvals.is_read => {
                return self.approvals.scroll(self.approvals.page());
            }
            (Action::Allow, Some(Request::Permission { .. } | Request::Delivery(_))) => Answer::Once,
            (Action::Always, Some(Request::Permission { always, .. })) if !always.is_empty() => Answer::Always,
            (Action::Always, Some(Request::Permission { permission: Permission::Agent(_), .. })) => {
                return self.choose(id, 0);
            }
            (Action::Deny, Some(_)) => Answer::Deny { reason: String::new() },
            (Action::Explain, Some(Request::Delivery(Proposal { message: None, .. }))) => return,
            (Action::Explain, Some(request)) => {
                let draft = if let Request::Delivery(proposal) = request { proposal.message.clone() } else { None };
                self.end_reply();
                self.approvals.reply = Some((id, self.composer.take()));
                self.composer.insert(&draft.unwrap_or_default());
                return self.focus = Focus::Composer;
            }
            _ => return,
        };
        self.give(id, answer);
    }

    pub fn choose(&mut self, id: ApprovalId, index: usize) {
        let answer = match self.approvals.answerable(id) {
            Some(Request::Question { choices, .. }) => choices.get(index).cloned().map(Answer::Reply),
            Some(Request::Permission { permission: Permission::Agent(it), .. }) => {
                it.always.get(index).map(|_| Answer::Standing(index))
            }
            _ => None,
        };
        answer.into_iter().for_each(|answer| self.give(id, answer));
    }

    /// Returns whether the composer held an answer.
    pub fn send_reply(&mut self) -> bool {
        let Some((id, _)) = self.approvals.reply else { return false };
        let text = self.composer.take();
        match self.approvals.answerable(id) {
            Some(Request::Question { .. } | Request::Delivery(_)) if !text.trim().is_empty() => {
                self.give(id, Answer::Reply(text))
            }
            _ => self.give(id, Answer::Deny { reason: text }),
        }
        true
    }

    /// Gives the composer its draft back. Returns whether it had been taking an answer.
    pub fn end_reply(&mut self) -> bool {
        let is_commit_message =
            self.approvals.queue.front().is_some_and(|head| matches!(head.request, Request::Delivery(_)));
        let Some((_, draft)) = self.approvals.reply.take() else { return false };
        is_commit_message.then(|| self.composer.take());
        self.composer.restore(&draft);
        true
    }

    fn give(&mut self, id: ApprovalId, answer: Answer) {
        self.command(self.client.answer(id, answer));
        self.settle(id);
    }

    pub fn settle(&mut self, id: ApprovalId) {
        let approvals = &mut self.approvals;
        if approvals.queue.front().is_some_and(|head| head.id == id) {
            (approvals.shown, approvals.is_armed, approvals.is_read, approvals.top) = (None, false, false, 0);
        }
        approvals.queue.retain(|approval| approval.id != id);
        if approvals.reply.as_ref().is_some_and(|(to, _)| *to == id) {
            self.end_reply();
        }
        if self.focus == Focus::Approval(id) {
            self.focus = Focus::Composer;
        }
    }

    /// The whole request, since the user answers for all of it.
    pub fn approval_lines(&self, width: usize) -> Vec<Line<'static>> {
        let theme = &self.theme;
        match self.approvals.queue.front().map(|head| &head.request) {
            None | Some(Request::Terminal { .. } | Request::HostCall { .. }) => Vec::new(),
            Some(Request::Delivery(Proposal { message, facts, .. })) => {
                let message = message
                    .iter()
                    .filter(|_| !self.approvals.is_replying())
                    .flat_map(|message| wrap(&[span(message, theme.code)], width));
                facts.iter().flat_map(|(tone, fact)| self.cards(width).notice(*tone, fact)).chain(message).collect()
            }
            Some(Request::Question { text, choices }) => {
                let choice = |(number, choice): (usize, &String)| {
                    hang(span(&format!("{number}  "), theme.accent), &[span(choice, Style::new())], width)
                };
                // What follows the first paragraph may be long, and must not push the choices out of sight.
                let (question, more) =
                    text.split_once("\n\n").map_or((&**text, None), |(question, more)| (question, Some(more)));
                let more = more.into_iter().flat_map(|more| wrap(&[span(&format!("\n{more}"), Style::new())], width));
                wrap(&[span(question, Style::new().bold())], width)
                    .into_iter()
                    .chain((1..).zip(choices).flat_map(choice))
                    .chain(more)
                    .collect()
            }
            Some(Request::Permission { permission: Permission::Agent(petition), .. }) => {
                let option = |(number, it): (usize, &Standing)| {
                    let scope = if it.rule.is_some() {
                        " (from now on in this project)"
                    } else {
                        " (for requests like this, until the agent is restarted)"
                    };
                    hang(
                        span(&format!("{number}  "), theme.accent),
                        &[span(&it.label, Style::new()), span(scope, theme.muted)],
                        width,
                    )
                };
                let detail = |line: &str| {
                    let ink = match line.chars().next().filter(|_| petition.deed == Deed::Edit) {
                        Some('+') => theme.success,
                        Some('-') => theme.error,
                        _ => theme.muted,
                    };
                    wrap(&[span(line, ink)], width)
                };
                let (subject, options) =
                    (wrap(&[span(&petition.subject, theme.code)], width), (1..).zip(&petition.always).flat_map(option));
                let (options, detail) =
                    (Vec::from_iter(options), Vec::from_iter(petition.detail.lines().flat_map(detail)));
                // A long diff must not push them out of sight.
                if detail.len() > 6 { [options, subject, detail] } else { [subject, detail, options] }.concat()
            }
            Some(Request::Permission { permission, always }) => {
                let (subject, rules) = (permission.subject(), always.join(", "));
                let rules = if subject.len() > width { rules.replace(&*subject, "all of the above") } else { rules };
                let saved = match permission {
                    _ if permission.is_asked_once() => Some("A yes holds for this project.".into()),
                    _ => (!always.is_empty()).then(|| format!("\"Always\" saves {rules} for this project.")),
                };
                let saved = saved.into_iter().flat_map(|saved: String| wrap(&[span(&saved, theme.muted)], width));
                let detail = if let Permission::Outside { detail, .. } = permission {
                    wrap(&[span(detail, Style::new())], width)
                } else {
                    Vec::new()
                };
                wrap(&[span(&subject, theme.code)], width).into_iter().chain(detail).chain(saved).collect()
            }
        }
    }

    pub fn draw_approval(&mut self, area: Rect, buffer: &mut Buffer, lines: &[Line]) {
        let Some(head) = self.approvals.queue.front().cloned().filter(|_| area.height > 3) else { return };
        self.approvals.is_armed = self.approvals.shown.get_or_insert_with(Instant::now).elapsed() > ARMING;
        let room = usize::from(area.height - 3);
        (self.approvals.room, self.approvals.top) = (room, self.approvals.top.min(lines.len().saturating_sub(room)));

        let title = match &head.request {
            Request::Permission { permission, .. } => {
                let agent = self
                    .tasks
                    .get(&head.task)
                    .and_then(|task| task.options.external())
                    .map(|agent| format!(" ({agent})"));
                format!("Task {}{} wants to {}", head.task, agent.unwrap_or_default(), permission.action())
            }
            Request::Delivery(proposal) => format!("Task {}: {}?", head.task, proposal.action),
            Request::Question { .. } | Request::Terminal { .. } | Request::HostCall { .. } => {
                format!("Task {} asks", head.task)
            }
        };
        let unseen = lines.len().saturating_sub(room + self.approvals.top);
        self.approvals.is_read |= unseen == 0;
        let notes = [
            (unseen > 0).then(|| format!("↓ {unseen} more lines")),
            Some(self.approvals.queue.len() - 1).filter(|more| *more > 0).map(|more| format!("{more} more waiting")),
        ];
        let notes = vec![span(&notes.into_iter().flatten().collect::<Vec<_>>().join(" · "), self.theme.warning)];
        let is_focused = self.focus == Focus::Approval(head.id);
        let inner =
            self.draw_box(area, buffer, &title, notes, if is_focused { Emphasis::Focused } else { Emphasis::Waiting });
        let label = |action| self.keymap.label(Scope::Approval, action).unwrap_or_default();
        let keys = match &head.request {
            _ if !self.approvals.is_armed => Vec::new(),
            Request::Delivery(_) if self.approvals.is_replying() => {
                vec![("enter".into(), "commit with this message"), ("esc".into(), "back")]
            }
            _ if self.approvals.is_replying() => vec![("enter".into(), "send what you type"), ("esc".into(), "back")],
            _ if !is_focused => vec![(label(Action::Answer), "answer")],
            Request::Terminal { .. } | Request::HostCall { .. } => Vec::new(),
            Request::Delivery(proposal) => {
                let all = [
                    (Action::Allow, "do it"),
                    (Action::Explain, "edit the message"),
                    (Action::Deny, "no"),
                    (Action::Compose, "later"),
                ];
                let offered =
                    all.into_iter().filter(|(action, _)| proposal.message.is_some() || *action != Action::Explain);
                offered.map(|(action, word)| (label(action), word)).collect()
            }
            Request::Question { choices, .. } => {
                let choose = (!choices.is_empty()).then(|| (format!("1-{}", choices.len().min(9)), "choose"));
                choose
                    .into_iter()
                    .chain([
                        (label(Action::Explain), "type an answer"),
                        (label(Action::Deny), "skip"),
                        (label(Action::Compose), "later"),
                    ])
                    .collect()
            }
            Request::Permission { always, permission } => {
                let standing = if let Permission::Agent(petition) = permission { petition.always.len() } else { 0 };
                let offers_always =
                    self.approvals.is_read && (standing > 0 || (!always.is_empty() && !permission.is_asked_once()));
                let label = |action| {
                    if action == Action::Always && standing > 1 { format!("1-{standing}") } else { label(action) }
                };
                let all = [
                    (Action::Allow, if self.approvals.is_read { "allow" } else { "read on" }),
                    (Action::Always, "always"),
                    (Action::Deny, "deny"),
                    (Action::Explain, "deny and say why"),
                    (Action::Compose, "later"),
                ];
                all.into_iter()
                    .filter(|(action, _)| offers_always || *action != Action::Always)
                    .map(|(action, word)| (label(action), word))
                    .collect()
            }
        };
        let shown: Vec<_> =
            lines.iter().skip(self.approvals.top).take(room).cloned().chain([self.key_hints(keys).into()]).collect();
        draw_lines(&shown, inner, buffer);
    }
}
