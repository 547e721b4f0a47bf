//! Writes an external agent's signals into the transcript.

use super::dialect::{Passage, Signal};
use crate::protocol::{
    Call, CallState, Entry, Item, NO_RESULT, Outcome, Progress, Result, Source, TaskHandle, now_ms, text,
};
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// No agent retries a request sooner.
const RETRY_PAUSE: Duration = Duration::from_millis(1500);

pub struct Scribe<'a> {
    task: &'a TaskHandle,
    /// The workspace, as the agent sees it.
    root: PathBuf,
    source: Source,
    /// A result has come, so whatever follows belongs to another reply.
    is_reply_over: bool,
    open: Option<Open>,
    /// The keys of passages, and the ids of calls, that are over.
    closed: HashSet<String>,
    calls: HashMap<String, Item>,
}

/// The passage that streams.
struct Open {
    kind: Passage,
    key: String,
    item: Item,
    began: Instant,
    grew: Instant,
    /// Where it went on after its latest pause.
    resumed_at: usize,
}

impl<'a> Scribe<'a> {
    pub fn new(task: &'a TaskHandle, agent: &str, root: PathBuf) -> Self {
        let source = Source { reply: now_ms() * 1000, model: agent.into(), opaque: None };
        Self { task, root, source, is_reply_over: false, open: None, closed: HashSet::new(), calls: HashMap::new() }
    }

    /// Those that steer the turn are the caller's, and are passed over.
    pub async fn write(&mut self, signal: Signal) -> Result<()> {
        let task = self.task;
        match signal {
            Signal::More { kind, key, text } => self.extend(kind, key, text).await?,
            Signal::Whole { kind, key, text } => {
                match self.open.as_mut().filter(|open| open.key == key) {
                    Some(open) if !text.is_empty() => *open.item.entry.growing_text() = text,
                    None if !self.closed.contains(&key) => self.extend(kind, key, text).await?,
                    _ => {}
                }
                self.close().await?;
            }
            Signal::Retract => self.open.take().into_iter().for_each(|open| task.remove(open.item.id)),
            Signal::Call { id, name, arguments } => self.call(id, name, arguments).await?,
            Signal::Output { id, text } => {
                let end = &text[text.ceil_char_boundary(text.len().saturating_sub(2000))..];
                self.calls
                    .get(&id)
                    .into_iter()
                    .for_each(|item| task.report(Progress::Output(item.id, text::plain(end))));
            }
            Signal::Result { id, outcome } => self.end_call(id, outcome).await?,
            Signal::Said(text) => {
                self.close().await?;
                self.break_off();
                task.emit(Entry::User { text }, None).await?;
            }
            Signal::Notice(tone, text) => drop(task.emit(Entry::notice(tone, text), None).await?),
            Signal::Ready(id) => task.report(Progress::Conversing(id)),
            Signal::Renamed(id) => task.report(Progress::Renamed(id)),
            Signal::Model(model) => task.report(Progress::Model(model)),
            Signal::Commands(commands) => task.report(Progress::Commands(commands)),
            Signal::Spent(total) => task.report(Progress::Spent(total)),
            Signal::Advanced(spent) => task.report(Progress::Advanced(spent)),
            Signal::Context(context) => task.report(Progress::Replied(Some(context))),
            Signal::Plan(plan) => task.report(Progress::Plan(plan)),
            _ => {}
        }
        Ok(())
    }

    /// For a turn that has ended well. A call without a result may be running on.
    pub async fn finish(&mut self) -> Result<()> {
        for id in Vec::from_iter(self.calls.keys().cloned()) {
            self.end_call(
                id,
                Outcome::ok(NO_RESULT, "The turn ended before this call reported. It may be running still."),
            )
            .await?;
        }
        self.close().await
    }

    /// The workspace has the checkout's path, which would mislead.
    pub fn name_workspace(&self, label: &str) -> String {
        label.strip_suffix(&*self.root.to_string_lossy()).map_or(label.into(), |lead| format!("{lead}its workspace"))
    }

    /// The text's paths, from the workspace's top.
    pub fn shorten(&self, text: &str) -> String {
        let top = format!("{}/", self.root.display());
        Vec::from_iter(text.lines().map(|line| line.strip_prefix(&top).unwrap_or(line))).join("\n")
    }

    /// A message comes between. The passage that streams may go on above it, since the agent hears it later.
    pub fn break_off(&mut self) {
        self.is_reply_over = true;
    }

    async fn add(&mut self, entry: Entry) -> Result<Item> {
        self.close().await?;
        self.source.reply += i64::from(std::mem::take(&mut self.is_reply_over));
        self.task.emit(entry, Some(self.source.clone())).await
    }

    async fn extend(&mut self, kind: Passage, key: String, text: String) -> Result<()> {
        let now = Instant::now();
        let Some(open) = self.open.as_mut().filter(|open| open.key == key && open.kind == kind) else {
            if !text.trim().is_empty() {
                let item = self.add(if kind == Passage::Text {
                    Entry::Text { text }
                } else {
                    Entry::Thinking { text, millis: None }
                });
                self.open = Some(Open { kind, key, item: item.await?, began: now, grew: now, resumed_at: 0 });
            }
            return Ok(());
        };
        let whole = open.item.entry.growing_text();
        if now - std::mem::replace(&mut open.grew, now) > RETRY_PAUSE {
            open.resumed_at = whole.len();
        }
        whole.push_str(&text);
        if starts_over(whole, open.resumed_at) {
            whole.drain(..std::mem::take(&mut open.resumed_at));
            return self.task.replace(open.item.clone()).await;
        }
        self.task.append(open.item.id, text);
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        let Some(Open { key, mut item, began, .. }) = self.open.take() else { return Ok(()) };
        if let Entry::Thinking { millis, .. } = &mut item.entry {
            *millis = Some(began.elapsed().as_millis() as u64);
        }
        self.closed.insert(key);
        self.task.replace(item).await
    }

    async fn call(&mut self, id: String, name: String, mut arguments: Value) -> Result<()> {
        if let Some(fields) = arguments.as_object_mut() {
            let path = ["path", "file_path", "notebook_path"].iter().find_map(|key| fields.shift_remove(*key));
            fields.extend(path.as_ref().and_then(Value::as_str).map(|path| ("path".into(), self.shorten(path).into())));
        }
        let (arguments, state) = (arguments.to_string(), CallState::Running { output: String::new() });
        let call = Entry::Call(Call { id: id.clone(), name: name.to_lowercase(), arguments, state });
        match self.calls.get_mut(&id) {
            Some(item) if item.entry != call => {
                item.entry = call;
                self.task.replace(item.clone()).await?;
            }
            None if !self.closed.contains(&id) => {
                let item = self.add(call).await?;
                self.calls.insert(id, item);
            }
            _ => {}
        }
        Ok(())
    }

    async fn end_call(&mut self, id: String, outcome: Outcome) -> Result<()> {
        let Some(mut item) = self.calls.remove(&id) else { return Ok(()) };
        self.closed.insert(id);
        self.is_reply_over = true;
        let printed = text::abridge(&outcome.text, 30_000);
        let outcome =
            Outcome { text: text::plain(&printed), coloured: crate::protocol::Coloured::of(&printed), ..outcome };
        crate::agent::own::set_state(self.task, &mut item, CallState::Done(outcome)).await
    }
}

/// After a dropped connection, an ACP agent may send its reply again from the start, with nothing to mark that.
fn starts_over(text: &str, resumed_at: usize) -> bool {
    const ALIKE: std::ops::RangeInclusive<usize> = 6..=40;
    let (before, after) = text.split_at(resumed_at);
    let opening = &before[..before.floor_char_boundary(*ALIKE.end())];
    ALIKE.contains(&opening.len()) && after.starts_with(opening)
}

#[cfg(test)]
mod tests {
    use super::starts_over;

    #[test]
    fn only_a_reply_that_repeats_its_opening_starts_over() {
        for (before, after, expected) in [
            ("I created", "I created hello.txt.", true),
            ("I created", " hello.txt.", false),
            ("I created", "I cre", false),
            ("ha", "hahaha", false),
            ("", "I created", false),
        ] {
            assert_eq!(starts_over(&format!("{before}{after}"), before.len()), expected, "{before}|{after}");
        }
    }
}
