//! Muster's own agent: ask the model, run its calls, and go on until it has no more.

use super::ruts::{Ruts, Step};
use super::{Agent, mentions, prompt, written_call};
use crate::protocol::{
    Asking, Call, CallState, ContextUse, Entry, Error, ErrorKind, Item, Outcome, Preamble, Progress, Result,
    TaskHandle, Tone, text,
};
use crate::provider::{Door, Stop, Update};
use crate::tools::further::{Kit, expand_command};
use crate::tools::{self, Admitted, Bench, Context};
use futures_util::future::{BoxFuture, try_join_all};
use std::sync::Arc;
use tokio::sync::mpsc;

const CUT: &str = "Your reply reached the output limit and was cut off. No call in it ran. Go on in smaller steps.";

#[derive(Clone, Copy, PartialEq)]
pub enum Rank {
    Root,
    Sub,
}

pub struct Own {
    pub door: Door,
    pub rank: Rank,
    /// The names of the tools that it may use.
    pub tools: Vec<String>,
    pub kit: Arc<Kit>,
}

impl Agent for Own {
    fn turn<'a>(&'a self, bench: &'a Arc<Bench>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.work(bench))
    }
}

impl Own {
    async fn work(&self, bench: &Arc<Bench>) -> Result<()> {
        let task = &bench.task;
        let tools = || {
            let hosts = self.kit.host_tools.iter().map(|tool| tool.spec.clone());
            tools::specs(|name| self.tools.iter().any(|offered| offered == name)).into_iter().chain(hosts).collect()
        };
        let preamble = task
            .preamble(|| Preamble {
                system: prompt::system(&bench.workspace, self.rank, &self.tools, &self.kit),
                tools: tools(),
            })
            .await?;
        let fixed = preamble.system.len() + serde_json::to_string(&preamble.tools)?.len();
        let asking =
            Asking { model: self.door.model.name.clone(), window: self.door.model.window(), fixed, was_refused: false };
        let (mut ruts, mut installed) =
            (Ruts::default(), self.kit.installed().filter(|_| self.tools.iter().any(|tool| tool == "use")));
        loop {
            self.take_in(bench, &task.inbox().await?).await?;
            let mut history = task.context(asking.clone()).await?;
            // What has been installed since the prompt was frozen comes as a note.
            let is_told = |text: &String| {
                history.iter().any(|item| matches!(&item.entry, Entry::Note { text: told } if told == text))
            };
            if let Some(text) = installed.take().filter(|text| !preamble.system.contains(text) && !is_told(text)) {
                history.push(task.emit(Entry::Note { text }, None).await?);
            }
            let (stop, mut reply) = match self.ask(task, &preamble, &history).await {
                Err(error) if error.kind == ErrorKind::Overflow => {
                    let shorter = task.context(Asking { was_refused: true, ..asking.clone() }).await?;
                    if shorter == history { Err(error) } else { self.ask(task, &preamble, &shorter).await }
                }
                other => other,
            }?;
            let step = match stop {
                Stop::Refused(why) => {
                    return Err(Error::agent(format!("the reply was cut short: {why}"))
                        .hint("Rephrase, or choose another model."));
                }
                Stop::Limit => {
                    for item in &mut reply {
                        set_state(
                            task,
                            item,
                            CallState::Done(Outcome::failed("cut off", "Not run: the reply was cut off.")),
                        )
                        .await?;
                    }
                    Step::Unusable(CUT)
                }
                Stop::Paused if !reply.iter().any(is_call) => Step::Calls { calls: Vec::new(), all_wrong: false },
                Stop::Natural | Stop::Paused => match written_call::recover(task, &mut reply, &self.tools).await? {
                    Some(advice) => Step::Unusable(advice),
                    None if reply.iter().any(is_call) => self.run_calls(bench, &mut reply).await?,
                    None => return check_is_answer(&history, &reply),
                },
            };
            if let Some(text) = ruts.observe(step)? {
                task.emit(Entry::Note { text }, None).await?;
            }
        }
    }

    /// Adds what the user's messages name: a skill, a server's prompt, or files.
    async fn take_in(&self, bench: &Arc<Bench>, items: &[Item]) -> Result<()> {
        for item in items {
            let (Entry::User { text }, context) = (&item.entry, self.context(bench, item)) else { continue };
            // A sub-agent's messages are a model's, and open no server unasked.
            if self.rank == Rank::Root
                && let Some(note) = expand_command(text, &context).await
            {
                bench.task.emit(Entry::Note { text: note? }, None).await?;
            }
            mentions::attach(text, &self.tools, &context).await?;
        }
        Ok(())
    }

    fn context(&self, bench: &Arc<Bench>, item: &Item) -> Context {
        let tool = as_call(item).map(|call| call.name.clone()).unwrap_or_default();
        Context { bench: bench.clone(), kit: self.kit.clone(), item: item.id, tool }
    }

    /// One model call, streamed into the transcript.
    async fn ask(&self, task: &TaskHandle, preamble: &Preamble, history: &[Item]) -> Result<(Stop, Vec<Item>)> {
        let (updates, received) = mpsc::unbounded_channel();
        let (reply, items) = tokio::join!(self.door.call(preamble, history, updates), transcribe(task, received));
        let usage = reply.as_ref().ok().and_then(|reply| Some((reply.usage?, reply.window)));
        task.report(Progress::Replied(
            usage.map(|(usage, window)| ContextUse { used: usage.input + usage.output, window }),
        ));
        // It will be asked for again.
        if reply.as_ref().is_err_and(|error| error.kind == ErrorKind::Overflow) {
            items.iter().flatten().for_each(|item| task.remove(item.id));
        }
        let reply = reply?;
        if let Some(warning) = reply.warning {
            task.emit(Entry::notice(Tone::Warning, warning), None).await?;
        }
        Ok((reply.stop, items?))
    }

    /// Runs of independent calls go together. Any other call waits for those before it, and holds up those after.
    async fn run_calls(&self, bench: &Arc<Bench>, reply: &mut [Item]) -> Result<Step> {
        let calls: Vec<_> =
            reply.iter().filter_map(as_call).map(|call| (call.name.clone(), call.arguments.clone())).collect();
        let is_independent = |item: &Item| calls.len() > 1 && as_call(item).is_none_or(tools::is_independent);
        let mut all_wrong = true;
        for together in reply.chunk_by_mut(|a, b| is_independent(a) && is_independent(b)) {
            // Admitted one by one, they start in the order that the model gave them.
            let mut runs = Vec::new();
            for item in together {
                let Some(call) = as_call(item) else { continue };
                let context = self.context(bench, item);
                let admitted = tools::admit(call, &self.tools, &context).await;
                set_state(&bench.task, item, CallState::Running { output: String::new() }).await?;
                runs.push(run_call(context, item, admitted));
            }
            all_wrong &= !try_join_all(runs).await?.contains(&true);
        }
        Ok(Step::Calls { calls, all_wrong })
    }
}

/// Returns whether the call could be carried out.
async fn run_call(context: Context, item: &mut Item, admitted: Result<Admitted>) -> Result<bool> {
    let result = async { admitted?.run(&context).await }.await;
    let ran = result.is_ok();
    let outcome = result.unwrap_or_else(|error| Outcome::failed("failed", text::abridge(&error.to_string(), 10_000)));
    set_state(&context.bench.task, item, CallState::Done(outcome)).await?;
    Ok(ran)
}

async fn transcribe(task: &TaskHandle, mut updates: mpsc::UnboundedReceiver<Update>) -> Result<Vec<Item>> {
    let mut items: Vec<Item> = Vec::new();
    while let Some(update) = updates.recv().await {
        match update {
            Update::Set(index, entry, source) if index == items.len() => {
                items.push(task.emit(entry, Some(*source)).await?)
            }
            Update::Set(index, entry, source) => {
                items[index] = Item { id: items[index].id, entry, source: Some(*source) };
                task.replace(items[index].clone()).await?;
            }
            Update::Append(index, text) => task.append(items[index].id, text),
            Update::Retrying { at_ms, reason } => {
                items.drain(..).for_each(|item| task.remove(item.id));
                task.report(Progress::Retrying { at_ms, reason });
            }
            Update::Pace(pace) => task.report(Progress::Pace(pace)),
            Update::Retried => task.report(Progress::Working),
        }
    }
    Ok(items)
}

pub(super) async fn set_state(task: &TaskHandle, item: &mut Item, state: CallState) -> Result<()> {
    let Entry::Call(call) = &mut item.entry else { return Ok(()) };
    call.state = state;
    task.replace(item.clone()).await
}

/// After its calls a model may have nothing to add. To a message, silence is a failure.
fn check_is_answer(history: &[Item], reply: &[Item]) -> Result<()> {
    let has_text = reply.iter().any(|item| matches!(&item.entry, Entry::Text { text } if !text.trim().is_empty()));
    let was_addressed = history
        .iter()
        .rfind(|item| !matches!(item.entry, Entry::Recalled(_) | Entry::Notice { .. }))
        .is_some_and(|item| matches!(item.entry, Entry::User { .. } | Entry::Image(_)));
    if was_addressed && !has_text {
        Err(Error::agent("the model's reply was empty").hint("Try again."))
    } else {
        Ok(())
    }
}

fn as_call(item: &Item) -> Option<&Call> {
    if let Entry::Call(call) = &item.entry { Some(call) } else { None }
}

pub(super) fn is_call(item: &Item) -> bool {
    as_call(item).is_some()
}
