//! A running task's transcript, as lines on stderr.

use super::say;
use crate::protocol::{
    CallState, Check, CheckState, Client, Detail, Entry, Event, FileDiff, Item, ItemId, Pace, State, Task, TaskId,
    Verification, now_ms, text,
};
use std::collections::{BTreeMap, HashMap};

pub struct Progress {
    client: Client,
    /// More than one in a race.
    roots: Vec<TaskId>,
    is_watching: bool,
    tasks: HashMap<TaskId, Task>,
    /// Text waits until something follows it, since the root's last is the answer and goes to stdout.
    held: BTreeMap<(TaskId, ItemId), String>,
    announced: Vec<ItemId>,
    files: Vec<FileDiff>,
}

impl Progress {
    pub fn new(client: Client, roots: Vec<TaskId>, is_watching: bool) -> Self {
        let (tasks, held, announced, files) = Default::default();
        Self { client, roots, is_watching, tasks, held, announced, files }
    }

    pub async fn show(&mut self, event: Event) {
        match event {
            Event::Item { task, item } if self.tasks.contains_key(&task) => self.item(task, *item),
            Event::Removed { task, item } => drop(self.held.remove(&(task, item))),
            Event::Task { task } if self.is_ours(&task) => self.task(*task).await,
            _ => {}
        }
    }

    /// As a line of JSON on stdout. Call it before `show`.
    pub fn echo(&self, number: u64, event: &Event) {
        let is_new = matches!(event, Event::Task { task } if self.is_ours(task));
        if is_new || event.task().is_some_and(|task| self.tasks.contains_key(&task)) {
            let mut line = serde_json::json!(event);
            line["seq"] = number.into();
            super::print(Ok(super::Printed::new("", line)), super::Format::Json);
        }
    }

    /// The engine also reports on tasks that it recovered at its start.
    fn is_ours(&self, task: &Task) -> bool {
        self.roots.contains(&task.id) || task.parent.is_some_and(|parent| self.tasks.contains_key(&parent))
    }

    pub fn finish(&mut self) {
        let sub_agents: Vec<_> = self.tasks.keys().copied().filter(|id| self.roots != [*id]).collect();
        sub_agents.into_iter().for_each(|id| self.release(id));
    }

    fn item(&mut self, task: TaskId, item: Item) {
        let line = match &item.entry {
            Entry::Text { text } => return drop(self.held.insert((task, item.id), text.clone())),
            Entry::User { .. } if self.roots.contains(&task) => return,
            Entry::Thinking { .. } => return,
            Entry::Call(call) => match &call.state {
                CallState::Running { .. } if !self.announced.contains(&item.id) => {
                    self.announced.push(item.id);
                    let (name, subject) = call.caption();
                    format!("→ {name} {}", text::headline(&subject, 160))
                }
                CallState::Done(outcome) if outcome.failed => {
                    let last_line = outcome
                        .text
                        .lines()
                        .rfind(|line| line.trim_matches(['[', ']']) != outcome.summary)
                        .unwrap_or_default();
                    format!("✗ {} [{}] {}", call.caption().0, outcome.summary, text::headline(last_line, 300))
                }
                _ => return,
            },
            Entry::Notice { text, .. } => return self.say(task, text),
            entry => text::headline(&describe(entry), 200),
        };
        self.release(task);
        self.say(task, &line);
    }

    async fn task(&mut self, task: Task) {
        let before = self.tasks.insert(task.id, task.clone()).unwrap_or_else(|| task.clone());
        match &task.state {
            State::Retrying { at_ms, reason } if before.state != task.state => {
                let wait = u64::try_from(at_ms - now_ms()).ok().filter(|wait| *wait > 0);
                let wait = wait.map(|wait| format!(" in {}", text::duration(wait))).unwrap_or_default();
                self.say(task.id, &format!("{}; trying again{wait}", reason.trim_end_matches('.')));
            }
            State::Quiet { since_ms } if before.state != task.state => {
                self.say(task.id, &format!("the agent has been quiet for {} s", (now_ms() - since_ms) / 1000))
            }
            state if self.roots != [task.id] && before.state.is_live() && !state.is_live() => self.release(task.id),
            _ => {}
        }
        match (before.pace, task.pace) {
            (None, Some(Pace::Loading { .. })) => self.say(task.id, "loading the model"),
            (was, Some(now @ Pace::Reading { done, prompt, .. }))
                if prompt - done > 500 && !matches!(was, Some(Pace::Reading { .. })) =>
            {
                self.say(task.id, &now.to_string())
            }
            (_, Some(pace @ Pace::Writing { .. })) if before.state.is_live() && !task.state.is_live() => {
                self.say(task.id, &pace.to_string())
            }
            _ => {}
        }
        for (was, run) in [(before.verification, &task.verification), (before.landing_checks, &task.landing_checks)] {
            let Some(run) = run.as_ref().filter(|run| was.as_ref() != Some(run)) else { continue };
            let (was, is_decided) = (was.unwrap_or_default(), run.verdict().is_some());
            for (index, check) in run.checks.iter().enumerate() {
                // A result is told once its comparison with the base is in.
                let is_news = match check.state {
                    CheckState::Running { .. } => {
                        was.checks.get(index).is_none_or(|earlier| earlier.state != check.state)
                    }
                    CheckState::Queued | CheckState::Deferred => false,
                    _ => is_decided && was.verdict().is_none(),
                };
                is_news.then(|| self.say(task.id, &describe_check(check)));
            }
            let known = if was.verdict().is_some() { describe_evidence(&was) } else { Vec::new() };
            describe_evidence(run)
                .iter()
                .filter(|line| is_decided && !known.contains(line))
                .for_each(|line| self.say(task.id, line));
        }
        if let Some(change) = task
            .change
            .filter(|change| self.is_watching && self.roots == [task.id] && before.change.as_ref() != Some(change))
        {
            let files = self.client.diff(task.id, change, Detail::Counts).await.unwrap_or_default();
            files.iter().filter(|file| !self.files.contains(file)).map(describe_file).for_each(say);
            let restored = self.files.iter().filter(|old| !files.iter().any(|file| file.path == old.path));
            restored.for_each(|old| say(format!("  {}  as it was", old.path)));
            self.files = files;
        }
    }

    fn release(&mut self, task: TaskId) {
        let texts: Vec<_> = self.held.extract_if(.., |(of, _), _| *of == task).map(|(_, text)| text).collect();
        texts.iter().filter(|text| !text.trim().is_empty()).for_each(|text| self.say(task, text.trim()));
    }

    fn say(&self, task: TaskId, text: &str) {
        if self.roots == [task] { say(text) } else { text.lines().for_each(|line| say(format!("[{task}] {line}"))) }
    }
}

/// A stored entry, in full.
pub fn describe(entry: &Entry) -> String {
    match entry {
        Entry::User { text } => format!("› {text}"),
        Entry::Image(image) => format!("· attached {}", image.name),
        Entry::Note { text } => format!("· told the agent: {text}"),
        Entry::Recalled(it) => format!("· recalled memory {} ({}): {}", it.memory, it.label, it.text),
        Entry::Notice { text, .. } => format!("· {text}"),
        Entry::Thinking { text, .. } => format!("(thinking) {text}"),
        Entry::Text { text } => text.clone(),
        Entry::Call(call) => {
            let result = if let CallState::Done(outcome) = &call.state { &outcome.summary } else { "no result yet" };
            let (name, subject) = call.caption();
            format!("→ {name} {subject} [{}]", if result.is_empty() { "done" } else { result })
        }
    }
}

pub fn describe_check(check: &Check) -> String {
    let time = check.duration_ms.map(|millis| format!(" in {}", text::duration(millis))).unwrap_or_default();
    let headline = format!("check {}: {}{time} ({})", check.spec.name, check.result(), check.spec.command);
    let failures: String =
        check.tests.iter().flat_map(|tests| &tests.failures).take(20).map(|failure| format!("\n  {failure}")).collect();
    match check.has_failed() {
        true if check.is_already_failing() && !failures.is_empty() => format!("{headline}{failures}"),
        true => format!("{headline}{failures}\n{}", text::abridge(check.details().trim(), 3000)).trim().into(),
        false => headline,
    }
}

/// The flags, and what the new tests do on the old code.
pub fn describe_evidence(run: &Verification) -> Vec<String> {
    let bite = run.bite.iter().flat_map(|bite| bite.findings()).map(|(_, finding)| finding);
    run.all_flags().map(|flag| format!("flag: {flag}")).chain(bite).collect()
}

pub fn describe_file(file: &FileDiff) -> String {
    format!("{} {}  +{} −{}", file.status.letter(), file.path, file.additions, file.deletions)
}
