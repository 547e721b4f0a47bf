//! The one way to a model: reserve, send, retry, settle.

use super::fault::Patience;
use super::window::Size;
use super::{
    Account, Adapter, Draft, Fault, Model, Request, Stop, Update, anthropic, gemini, http, local, messages, ollama,
    openai, responses,
};
use crate::config::{self, Api};
use crate::protocol::{Basis, Entry, Error, Item, ItemId, Preamble, Result, Source, TaskId, ToolSpec, Usage, now_ms};
use crate::store::{CallOutcome, Store, Ticket};
use futures_util::StreamExt;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, timeout, timeout_at};

/// For the usage, once the model has stopped.
const LAST_WORDS: Duration = Duration::from_secs(10);

pub struct Reply {
    pub stop: Stop,
    pub usage: Option<Usage>,
    pub window: Option<u64>,
    pub warning: Option<String>,
}

pub struct Door {
    pub model: Model,
    store: Store,
    task: TaskId,
    account: Account,
    key: Option<String>,
    http: reqwest::Client,
    drops_unbound_thinking: AtomicBool,
    /// It is known to take no images, or has refused one.
    is_blind: AtomicBool,
    /// Then a failure to connect is an outage, not a wrong address.
    has_answered: AtomicBool,
}

impl Door {
    pub async fn open(model: Model, store: Store, task: TaskId, account: Account) -> Result<Self> {
        let key = config::api_key(&model.provider, &model.access).await?;
        Ok(Self {
            http: http::client(&model.base_url)?,
            is_blind: AtomicBool::new(model.facts.images == Some(false)),
            model,
            store,
            task,
            account,
            key,
            drops_unbound_thinking: AtomicBool::new(false),
            has_answered: AtomicBool::new(false),
        })
    }

    /// Dropping the future hangs up, and the call is recorded as broken.
    pub async fn call(&self, preamble: &Preamble, history: &[Item], updates: UnboundedSender<Update>) -> Result<Reply> {
        self.call_in(self.task.0, preamble, history, updates).await
    }

    /// One question apart from the task's conversation.
    pub async fn ask(&self, system: &str, text: &str) -> Result<String> {
        let (stop, reply) = self.aside(system, text, Vec::new()).await?;
        match stop {
            Stop::Natural => {}
            Stop::Refused(why) => return Err(Error::agent(format!("{} gave no answer: {why}", self.model.name))),
            _ => {
                return Err(Error::new(format!("{}'s answer was cut short by its output limit", self.model.name))
                    .kind(crate::protocol::ErrorKind::Overflow));
            }
        }
        Ok(reply
            .into_iter()
            .filter_map(|entry| if let Entry::Text { text } = entry { Some(text) } else { None })
            .collect())
    }

    pub(super) async fn aside(&self, system: &str, text: &str, tools: Vec<ToolSpec>) -> Result<(Stop, Vec<Entry>)> {
        let history = [Item { id: ItemId(1), entry: Entry::User { text: text.into() }, source: None }];
        let (updates, mut received) = tokio::sync::mpsc::unbounded_channel();
        let reply = self.call_in(0, &Preamble { system: system.into(), tools }, &history, updates).await?;
        let mut blocks = std::collections::BTreeMap::new();
        while let Ok(update) = received.try_recv() {
            match update {
                Update::Set(index, entry, _) => drop(blocks.insert(index, entry)),
                Update::Retrying { .. } => blocks.clear(),
                _ => {}
            }
        }
        Ok((reply.stop, blocks.into_values().collect()))
    }

    /// An embedded model keeps what it has computed under the number of the `conversation`.
    async fn call_in(
        &self,
        conversation: i64,
        preamble: &Preamble,
        history: &[Item],
        updates: UnboundedSender<Update>,
    ) -> Result<Reply> {
        let mut pictures = HashMap::new();
        for image in history.iter().filter_map(messages::image_of).filter(|_| !self.is_blind.load(Ordering::Relaxed)) {
            pictures.extend(self.store.image(image)?.map(|base64| (&*image.digest, base64)));
        }
        let messages = messages::of(history, &self.model.name, &pictures);
        let size = Size::of(preamble, &messages);
        size.check_fits(&self.model)?;
        let (input, mut attempts) = (self.input_bound(size, preamble, history, &pictures)?, 0);
        loop {
            let (ticket, max_output) = self.account.reserve(&self.store, &self.model, input).await?;
            let source = Source { reply: ticket.0, model: self.model.name.clone(), opaque: None };
            let mut attempt =
                Attempt { door: self, ticket, outcome: CallOutcome::Broken, draft: Draft::new(source, &updates) };
            let drops_unbound_thinking = self.drops_unbound_thinking.load(Ordering::Relaxed);
            let request =
                Request { model: &self.model, preamble, messages: &messages, max_output, drops_unbound_thinking };
            let sent = match &self.model.load {
                Some(load) => Ok(attempt.compute(load, conversation, &request).await?),
                None => attempt.send(&request).await,
            };
            let fault = match sent {
                Ok(stop) => {
                    let (usage, window) = (attempt.draft.usage, attempt.draft.window.or(self.model.window()));
                    drop(attempt);
                    self.has_answered.store(true, Ordering::Relaxed);
                    let read = usage.filter(|_| self.model.load.is_none()).map_or(0, |usage| usage.input);
                    let warning = size.check_was_read(read, &self.model, &self.http).await?;
                    return Ok(Reply { stop, usage, window, warning });
                }
                Err(fault) => fault,
            };
            drop(attempt);
            if fault.is_about_images() && !pictures.is_empty() {
                self.is_blind.store(true, Ordering::Relaxed);
                let reply = Box::pin(self.call_in(conversation, preamble, history, updates)).await?;
                let warning = format!("{} takes no images, so it was asked without them.", self.model.name);
                return Ok(Reply { warning: reply.warning.or(Some(warning)), ..reply });
            }
            attempts += 1;
            let can_rebind = fault.is_unbound_thinking() && !self.drops_unbound_thinking.swap(true, Ordering::Relaxed);
            let patience = if self.has_answered.load(Ordering::Relaxed) { Patience::Long } else { Patience::Short };
            let Some(wait) = can_rebind.then_some(Duration::ZERO).or_else(|| fault.retry_in(attempts, patience)) else {
                let error = fault.into_error(&self.model);
                return Err(Error { message: self.without_key(&error.message), ..error });
            };
            let reason = self.without_key(&fault.describe(&self.model));
            updates.send(Update::Retrying { at_ms: now_ms() + wait.as_millis() as i64, reason }).ok();
            tokio::time::sleep(wait).await;
            updates.send(Update::Retried).ok();
        }
    }

    /// Within an epoch a prompt only grows, so the provider's count of the last one bounds all but what is new.
    fn input_bound(
        &self,
        whole: Size,
        preamble: &Preamble,
        history: &[Item],
        pictures: &HashMap<&str, String>,
    ) -> Result<u64> {
        let reply = history.iter().rev().find_map(|item| Some(item.source.as_ref()?.reply));
        let start = history.iter().position(|item| item.source.as_ref().map(|source| source.reply) == reply);
        let counted = reply.map(|call| self.store.tokens_of(call, &self.model.name)).transpose()?.flatten();
        let Some((counted, start)) = counted.zip(start) else { return Ok(whole.at_most) };
        // The preamble and the note that opens an epoch may be newer than that reply.
        let opening = &history[..usize::from(matches!(history[0].entry, Entry::Note { .. }))];
        let size =
            |preamble: &Preamble, items| Size::of(preamble, &messages::of(items, &self.model.name, pictures)).at_most;
        let new = size(preamble, opening) + size(&Preamble::default(), &history[start..]);
        Ok(whole.at_most.min(counted.max(whole.at_least) + new))
    }

    /// Some servers quote the key that they refuse.
    fn without_key(&self, message: &str) -> String {
        self.key
            .as_ref()
            .filter(|key| key.len() >= 8)
            .map_or_else(|| message.into(), |key| message.replace(key, "[key]"))
    }
}

/// One request. However it ends, dropping it settles its record.
struct Attempt<'a> {
    door: &'a Door,
    ticket: Ticket,
    outcome: CallOutcome,
    draft: Draft<'a>,
}

impl Attempt<'_> {
    async fn compute(&mut self, load: &local::Load, conversation: i64, request: &Request<'_>) -> Result<Stop> {
        let began_ms = self.door.store.task(self.door.task)?.created_ms;
        let stop = local::call(load, (conversation, began_ms), request, &mut self.draft).await?;
        self.outcome = CallOutcome::Answered;
        Ok(stop)
    }

    async fn send(&mut self, request: &Request<'_>) -> Result<Stop, Fault> {
        let mut adapter: Box<dyn Adapter> = match request.model.api {
            Api::OpenaiChat => Box::new(openai::Chat::default()),
            Api::OpenaiResponses => Box::new(responses::Responses::default()),
            Api::Anthropic => Box::new(anthropic::Messages::default()),
            Api::Gemini => Box::new(gemini::Gemini),
            Api::Ollama => Box::new(ollama::Ollama),
        };
        let (model, (path, body)) = (request.model, adapter.request(request));
        let post =
            model.authorise(self.door.http.post(model.url(&path)), self.door.key.as_deref()).body(body.to_string());
        let post = adapter.extra_header(request).into_iter().fold(post, |post, (name, value)| post.header(name, value));
        let silence = model.access.silence.map_or(http::SILENCE, |seconds| Duration::from_secs(seconds.0.into()));
        let stalled = |_| Fault::Broken(format!("nothing came for {} s", silence.as_secs()));
        let sent = timeout(silence, post.header("content-type", "application/json").send()).await.map_err(stalled)?;
        let response = sent.map_err(|error| {
            if !error.is_connect() && !error.is_builder() {
                return Fault::Broken(Fault::from_transport(&error));
            }
            self.outcome = CallOutcome::Refused;
            Fault::Unreachable(Fault::from_transport(&error))
        })?;
        let kind = response.headers().get("content-type").and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        if !response.status().is_success() || kind.starts_with("application/json") || kind.starts_with("text/html") {
            if !response.status().is_success() {
                self.outcome = CallOutcome::Refused;
            }
            return Err(timeout(silence, http::refusal(response)).await.unwrap_or_else(stalled));
        }

        let (mut events, mut heard) = (http::events(response, model.api), Instant::now());
        while let patience = if self.draft.stop.is_some() { LAST_WORDS.min(silence) } else { silence }
            && let Some(event) =
                timeout_at(heard + patience, events.next()).await.unwrap_or_else(|it| Some(Err(stalled(it))))
        {
            let data = match event {
                Ok(data) => data,
                // All but perhaps the usage has arrived.
                Err(_) if self.draft.stop.is_some() => break,
                Err(fault) => return Err(fault),
            };
            let is_last = match data.trim() {
                "" => false,
                "[DONE]" => true,
                data => {
                    let event: serde_json::Value =
                        serde_json::from_str(data).map_err(|_| Fault::Broken("an event is not JSON".into()))?;
                    // A gateway sends these for as long as it waits itself.
                    if !matches!(event["type"].as_str(), Some("ping" | "keepalive")) {
                        heard = Instant::now();
                    }
                    adapter.event(event, &mut self.draft)?
                }
            };
            if is_last {
                // Read to its end, the connection serves the next call too.
                tokio::spawn(timeout(Duration::from_secs(1), events.count()));
                break;
            }
        }
        let stop =
            self.draft.stop.clone().ok_or_else(|| Fault::Broken("the stream ended before the model did".into()))?;
        adapter.finish(&mut self.draft);
        self.draft.complete();
        self.outcome = CallOutcome::Answered;
        // Some servers give another reason although the limit cut the reply.
        let used_it_all = self.draft.usage.zip(request.max_output).is_some_and(|(usage, limit)| usage.output >= limit);
        Ok(if used_it_all && stop == Stop::Natural { Stop::Limit } else { stop })
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let (model, stated) = (&self.door.model, self.draft.usage.and_then(|usage| usage.cost));
        let basis = if stated.is_some() || model.load.is_some() { Basis::Measured } else { Basis::Estimated };
        let usage = self.draft.usage.map(|usage| Usage { cost: stated.or_else(|| model.cost(&usage)), ..usage });
        // If this fails, the call stays on record as sent, with its reservation.
        self.door.store.settle_call(self.ticket, self.outcome, usage, basis).ok();
    }
}
