//! Which tasks need the user: the key that goes to the next one, and the bell.

use super::App;
use crate::config::Notify;
use crate::protocol::{Approval, State, Task, TaskId, text};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Whoever has pressed a key this recently is looking at the screen.
const PRESENT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Attention {
    /// They have finished since the user last had them selected.
    pub unseen: BTreeSet<TaskId>,
    /// Just finished. A repair may yet follow.
    finishing: BTreeSet<TaskId>,
    pub last_key: Option<Instant>,
    news: Vec<String>,
}

impl Attention {
    /// What to send to the terminal.
    pub fn take_signal(&mut self, notify: Notify) -> String {
        let news = std::mem::take(&mut self.news);
        if news.is_empty() {
            return String::new();
        }
        let desktop = format!("\x1b]9;Muster: {}\x1b\\", text::inert(&text::headline(&news.join("; "), 200)));
        match notify {
            Notify::Both => desktop + "\x07",
            Notify::Bell => "\x07".into(),
            Notify::Desktop => desktop,
            Notify::Off => String::new(),
        }
    }
}

impl App {
    /// Call it before `task` replaces what was known of it.
    pub fn notice_change(&mut self, task: &Task) {
        let is_busy = |task: &Task| task.is_busy() || task.looped.is_some();
        if is_busy(task) {
            self.attention.unseen.remove(&task.id);
        } else if task.parent.is_none() && task.state != State::Stopped && self.tasks.get(&task.id).is_some_and(is_busy)
        {
            self.attention.finishing.insert(task.id);
        }
    }

    pub fn notice_request(&mut self, approval: &Approval) {
        self.ring(approval.task, "waits for you");
    }

    /// Call it a moment after things have changed.
    pub fn notice_finished(&mut self) {
        for id in std::mem::take(&mut self.attention.finishing) {
            let Some(task) = self.tasks.get(&id).filter(|task| !task.is_busy() && !task.closed) else { continue };
            let what = match (&task.state, task.verdict().filter(|_| task.has_pending_change())) {
                (State::Idle, Some(verdict)) => format!("is done: {}", verdict.name()),
                (State::Idle, None) => "is done".into(),
                (state, _) => format!("has ended: {}", state.name()),
            };
            self.attention.unseen.extend(Some(id).filter(|id| self.selected != Some(*id)));
            self.ring(id, &what);
        }
    }

    fn ring(&mut self, id: TaskId, what: &str) {
        if self.selected != Some(id) || self.attention.last_key.is_none_or(|at| at.elapsed() > PRESENT) {
            self.attention.news.push(format!("task {id} {what}"));
        }
    }

    /// A request first, and then a task that has finished.
    pub fn attend(&mut self) {
        let asking = self.approvals.waiting().next().map(|approval| approval.task);
        match (asking, self.attention.unseen.first().copied()) {
            (Some(id), _) => {
                // A sub-agent at work is tiled beside its parent already.
                let family = self.task().map(|task| self.family(task, 0)).unwrap_or_default();
                if !family.iter().any(|(_, task)| task.id == id) && self.tasks.contains_key(&id) {
                    self.select(Some(id));
                }
                self.focus_approval();
            }
            (_, Some(id)) => {
                self.is_wall = false;
                self.select(Some(id));
            }
            _ if self.is_card_due() => self.open_card(),
            _ => self.inform("No task needs you."),
        }
    }
}
