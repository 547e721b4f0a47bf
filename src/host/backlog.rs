//! The events that another workstation has yet to take. One that is suspended takes none, perhaps for days.

use crate::protocol::{Approval, Event, Request, TaskId};
use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::PathBuf;

/// After so many more events, those that the workstation can do without are dropped.
const MOST: usize = 1024;

pub struct Backlog {
    /// Absent if the other side is no workstation, and hears nothing.
    project: Option<PathBuf>,
    /// Those of the project.
    tasks: HashSet<TaskId>,
    events: VecDeque<Event>,
    /// How many were left when it was last thinned.
    floor: usize,
}

impl Backlog {
    pub fn new(project: Option<PathBuf>) -> Self {
        Self { project, tasks: HashSet::new(), events: VecDeque::new(), floor: 0 }
    }

    pub fn add(&mut self, event: Event) {
        if self.concerns(&event) {
            self.events.push_back(event);
        }
        if self.events.len() > self.floor + MOST {
            self.thin();
        }
    }

    pub fn take(&mut self) -> Option<Event> {
        self.floor = self.floor.saturating_sub(1);
        self.events.pop_front()
    }

    /// The terminal is only ever lent by a process's own screen, and only a host runs its tools.
    fn concerns(&mut self, event: &Event) -> bool {
        let Some(project) = &self.project else { return false };
        match event {
            Event::Task { task } => task.root == *project && (self.tasks.insert(task.id), true).1,
            Event::Asked {
                approval: Approval { request: Request::Terminal { .. } | Request::HostCall { .. }, .. },
            } => false,
            Event::Issue { issue } => issue.root == *project,
            Event::Settled { .. } | Event::Scheduled => true,
            other => other.task().is_some_and(|task| self.tasks.contains(&task)),
        }
    }

    /// Keeps each task's latest state. After a gap, the workstation reads that transcript from the store.
    fn thin(&mut self) {
        let (mut later, mut gaps) = (HashSet::new(), BTreeSet::new());
        let is_needed = |event: &Event| match event {
            Event::Task { task } => later.insert(task.id),
            Event::Item { task, .. }
            | Event::Append { task, .. }
            | Event::Removed { task, .. }
            | Event::Gap { task: Some(task) } => (gaps.insert(*task), false).1,
            _ => true,
        };
        let kept = Vec::from_iter(self.events.drain(..).rev().filter(is_needed));
        self.events.extend(kept.into_iter().rev().chain(gaps.into_iter().map(|task| Event::Gap { task: Some(task) })));
        self.floor = self.events.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{ApprovalId, ItemId, Task};

    #[test]
    fn a_long_wait_keeps_states_and_answers_and_leaves_a_gap_for_the_text() {
        let mut backlog = Backlog::new(Some("/shop".into()));
        let state = |id, root: &str, turn_ms| Event::Task {
            task: Task { id: TaskId(id), root: root.into(), turn_ms, ..Task::default() }.into(),
        };
        [state(1, "/shop", 7), state(2, "/other", 0), Event::Settled { approval: ApprovalId(5) }]
            .into_iter()
            .for_each(|event| backlog.add(event));
        for offset in 0..50 * MOST {
            backlog.add(state(3, "/shop", offset as i64));
            backlog.add(Event::Append { task: TaskId(3), item: ItemId(1), offset, text: "x".into() });
        }
        let events = Vec::from_iter(std::iter::from_fn(|| backlog.take()));
        assert!(events.len() < MOST + 10, "{}", events.len());
        assert!(matches!(
            &events[..4],
            [Event::Task { task: first }, Event::Settled { .. }, Event::Task { task: busy }, Event::Gap { task: Some(TaskId(3)) }]
                if first.turn_ms == 7 && busy.turn_ms >= 49 * MOST as i64
        ));
    }
}
