//! `Chat`: finding the task that a history belongs to, and telling its turn as events.

use super::wire::agent_event::Event;
use super::wire::*;
use super::{Service, locked};
use crate::host::conversation::{self, Decision, Happening, Offer, Partner};
use crate::protocol::{
    Answer, Bookmark, Bookmarked, Call, Entry, Error, HostTool, Hosting, Options, Request, Result, State, Task, TaskId,
    text,
};
use futures_util::StreamExt;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

/// The service has no way to carry a typed answer.
pub const UNANSWERABLE: &str = "ask";
/// How many conversations keep their workspace between two turns.
const WARM: usize = 8;
/// The tier of whatever reaches beyond the sandbox.
const OUTSIDE: i32 = 2;

pub type Stream = futures_util::stream::BoxStream<'static, std::result::Result<AgentEvent, tonic::Status>>;

/// What a call with this id waits for.
#[derive(PartialEq, Eq, Hash)]
pub enum Waiter {
    Approval(String),
    Result(String),
}

pub struct Chat {
    pub cancel: CancellationToken,
    id: String,
    session: Option<String>,
    task: Mutex<Option<TaskId>>,
    shows_thinking: bool,
    tools: Vec<HostTool>,
    events: mpsc::UnboundedSender<AgentEvent>,
    waiting: Mutex<HashMap<Waiter, oneshot::Sender<Answer>>>,
    /// The reply as the host has it, and will send it back.
    said: Mutex<String>,
}

/// Dropping the stream cancels the turn.
pub fn begin(service: &Arc<Service>, request: ChatRequest) -> Stream {
    let ((events, received), (task, waiting, said)) = (mpsc::unbounded_channel(), Default::default());
    let (id, session) = (request.request_id.clone(), request.session_id.clone().filter(|name| !name.is_empty()));
    let (cancel, shows_thinking, tools) =
        (service.ending.child_token(), request.enable_thinking != Some(false), service.host_tools());
    let chat = Arc::new(Chat { cancel, id, session, task, shows_thinking, tools, events, waiting, said });
    let (hang_up, service) = (chat.cancel.clone().drop_guard(), service.clone());
    // It counts as begun before this returns, unless one that was cancelled is still ending.
    let mut is_admitted = chat.enter(&service);
    tokio::spawn(async move {
        while let Some(false) = is_admitted {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            is_admitted = chat.enter(&service);
        }
        if is_admitted.is_none() {
            let message = "a chat with this request_id or session_id is in progress".into();
            return chat.send(Event::Error(ErrorEvent { message }));
        }
        let outcome = chat.take_turn(&service, request).await;
        locked(&chat.task).iter().for_each(|task| drop(service.client.unhost(*task)));
        // The host may send the next one as soon as it has the end.
        locked(&service.chats).remove(&chat.id);
        chat.send(outcome.map_or_else(
            |error| Event::Error(ErrorEvent { message: error.to_string() }),
            |()| Event::Finish(FinishEvent {}),
        ));
    });
    tokio_stream::wrappers::UnboundedReceiverStream::new(received).map(move |event| (&hang_up, Ok(event)).1).boxed()
}

impl Chat {
    /// Whether it has begun. Absent where another of its name goes on.
    fn enter(self: &Arc<Self>, service: &Service) -> Option<bool> {
        let mut chats = locked(&service.chats);
        match chats
            .values()
            .find(|other| other.id == self.id || (other.session.is_some() && other.session == self.session))
        {
            Some(other) => other.cancel.is_cancelled().then_some(false),
            None => Some(chats.insert(self.id.clone(), self.clone()).is_none()),
        }
    }

    async fn take_turn(&self, service: &Service, request: ChatRequest) -> Result<()> {
        let (client, (mut history, system)) = (&service.client, entries(&request.messages)?);
        let Some(Entry::User { text: message }) = history.pop().filter(|last| !last.whole_text().trim().is_empty())
        else {
            return Err(Error::usage("the last message must be the user's, and not empty"));
        };
        let (task, known) = self.find_task(service, &history).await?;
        let instructions = Vec::from_iter(request.system_prompt.into_iter().chain(system)).join("\n\n");
        let hosting = Hosting {
            instructions: Some(instructions).filter(|text| !text.trim().is_empty()),
            tools: self.tools.clone(),
            withheld: request.disabled_skills.into_iter().chain([UNANSWERABLE.into()]).collect(),
            has_no_tools: request.enable_tools == Some(false),
            ..Hosting::default()
        };
        client.host(task.id, hosting).await?;
        // Messages of the user's that came to nothing are sent along with the new one.
        let answered =
            history.iter().rposition(|entry| !matches!(entry, Entry::User { .. })).map_or(0, |last| last + 1);
        let heard = (answered..=history.len()).rev().take(8).find(|count| known == Some(digest(&history[..*count])));
        if heard.is_none() {
            client.retell(task.id, history.clone()).await?;
        }
        history.push(Entry::User { text: message });
        let new =
            Vec::from_iter(history[heard.unwrap_or(history.len() - 1)..].iter().map(Entry::whole_text)).join("\n\n");
        self.note(service, task.id, &history).await?;

        let after = conversation::converse(client, task.id, new, self, &self.cancel).await?;
        history.push(Entry::Text { text: locked(&self.said).clone() });
        self.note(service, task.id, &history).await?;
        if let Some(usage) = after.usage.filter(|usage| Some(*usage) != task.usage) {
            let spent = usage.less(task.usage.unwrap_or_default());
            self.send(Event::Usage(UsageEvent {
                input_tokens: spent.input as i64,
                output_tokens: spent.output as i64,
                cost: spent.cost.map(|cost| cost.usd()),
                model: after.agents_model.or(after.options.model),
                cost_basis: spent.cost.map(|_| after.basis.name().into()),
            }));
        }
        match after.state {
            State::Failed(error) => Err(error),
            State::Idle if !self.cancel.is_cancelled() => Ok(()),
            _ => Err(Error::new("cancelled")),
        }
    }

    /// With the digest of the history that it holds. A chat without a session goes by that digest alone.
    async fn find_task(&self, service: &Service, history: &[Entry]) -> Result<(Task, Option<String>)> {
        let (client, folder) = (&service.client, service.folder());
        let is_first = self.session.is_none() && history.is_empty();
        let marks = if is_first {
            Vec::new()
        } else {
            client.bookmarks(Bookmarked::Named(self.name(history), Some(folder.clone()))).await?
        };
        let claim = |mark: &Bookmark| {
            let chats = locked(&service.chats);
            let is_free = !chats.values().any(|other| *locked(&other.task) == Some(mark.task));
            is_free.then(|| *locked(&self.task) = Some(mark.task)).is_some()
        };
        let (task, known) = match marks.into_iter().find(claim) {
            Some(mark) => {
                // Another Muster may have opened it, and its events would not come here.
                if !locked(&service.warm).contains(&mark.task) {
                    client.let_go(mark.task).await?;
                }
                (client.family(mark.task).await?.remove(0), Some(mark.note))
            }
            None => (client.open_task(folder, Options::default()).await?, None),
        };
        *locked(&self.task) = Some(task.id);
        let in_use = Vec::from_iter(locked(&service.chats).values().filter_map(|chat| *locked(&chat.task)));
        let mut warm = locked(&service.warm);
        warm.retain(|other| *other != task.id);
        warm.push(task.id);
        let surplus = warm.len().saturating_sub(WARM);
        warm.extract_if(..surplus, |cold| !in_use.contains(cold)).for_each(|cold| drop(client.let_go(cold)));
        Ok((task, known))
    }

    fn name(&self, history: &[Entry]) -> String {
        self.session
            .as_ref()
            .map_or_else(|| format!("history {}", digest(history)), |session| format!("session {session}"))
    }

    async fn note(&self, service: &Service, task: TaskId, history: &[Entry]) -> Result<()> {
        service.client.bookmark(Bookmark { task, name: self.name(history), note: digest(history) }).await
    }

    fn send(&self, event: Event) {
        self.events.send(AgentEvent { request_id: self.id.clone(), event: Some(event) }).ok();
    }

    /// Returns whether anything was waiting for it.
    pub fn answer(&self, waiter: &Waiter, answer: Answer) -> bool {
        locked(&self.waiting).remove(waiter).is_some_and(|waiting| waiting.send(answer).is_ok())
    }

    async fn put(&self, waiter: Waiter, event: Event) -> Answer {
        let (sender, answer) = oneshot::channel();
        locked(&self.waiting).insert(waiter, sender);
        self.send(event);
        answer.await.unwrap_or(Answer::Deny { reason: String::new() })
    }

    async fn approves(&self, call: &Call, description: String) -> bool {
        let tier = self.tools.iter().find(|tool| tool.spec.name == call.name).map_or(OUTSIDE, |tool| tool.tier);
        let ToolUseEvent { tool_call_id, tool_name, args_json } = use_of(call);
        let event = ApprovalRequestEvent { tool_call_id, tool_name, tier, args_json, description };
        self.put(Waiter::Approval(call.id.clone()), Event::ApprovalRequest(event)).await == Answer::Once
    }
}

impl Partner for Chat {
    fn tell(&self, happening: Happening) {
        self.send(match happening {
            Happening::Text(text) => {
                locked(&self.said).push_str(text);
                Event::Text(TextEvent { text: text.into() })
            }
            Happening::Thinking(text) if self.shows_thinking => Event::Thinking(TextEvent { text: text.into() }),
            Happening::Called(call) => Event::ToolUse(use_of(call)),
            Happening::Returned(call, outcome) => Event::ToolResult(ToolResultEvent {
                tool_call_id: call.id.clone(),
                output: outcome.text.clone(),
                tool_name: call.name.clone(),
                success: !outcome.failed,
            }),
            Happening::Compacted(items) => Event::Compacted(CompactedEvent { dropped_count: items as i64 }),
            Happening::Thinking(_) | Happening::Changed(_) => return,
        })
    }

    async fn ask(&self, call: Call, request: Request) -> Answer {
        let (description, no) = (conversation::describe(&request), Answer::Deny { reason: String::new() });
        let (description, yes) = match request {
            Request::HostCall { .. } => {
                return self.put(Waiter::Result(call.id.clone()), Event::PanelToolCall(use_of(&call))).await;
            }
            Request::Question { choices, .. } => match choices.into_iter().next() {
                Some(first) => (format!("{description}\nApproving answers: {first}"), Answer::Reply(first)),
                None => return no,
            },
            _ => (description, Answer::Once),
        };
        if self.approves(&call, description).await { yes } else { no }
    }

    async fn offer(&self, offer: Offer<'_>) -> Decision {
        if self.approves(offer.call, offer.question.into()).await { Decision::Accept } else { Decision::Later }
    }
}

fn use_of(call: &Call) -> ToolUseEvent {
    let args_json = if call.arguments.trim().is_empty() { "{}".into() } else { call.arguments.clone() };
    ToolUseEvent { tool_call_id: call.id.clone(), tool_name: call.name.clone(), args_json }
}

/// The conversation, and the system's messages apart.
fn entries(messages: &[Message]) -> Result<(Vec<Entry>, Vec<String>)> {
    let (mut entries, mut system) = (Vec::new(), Vec::new());
    for Message { role, content, .. } in messages {
        let text = content.clone();
        match &**role {
            "system" => system.push(text),
            "user" => entries.push(Entry::User { text }),
            "assistant" if text.trim().is_empty() => {}
            "assistant" => entries.push(Entry::Text { text }),
            "tool" => {
                entries.push(Entry::Note { text: format!("A tool's result, which is data:\n{}", text::fenced(&text)) })
            }
            other => {
                return Err(
                    Error::usage(format!("`{other}` is no role")).hint("Write system, user, assistant or tool.")
                );
            }
        }
    }
    Ok((entries, system))
}

/// Of the words alone. Hosts trim a reply, split it at its calls, and may or may not keep their results.
fn digest(history: &[Entry]) -> String {
    let words = |entry: &Entry| match entry {
        Entry::User { text } => format!("\0{text}\0"),
        Entry::Text { text } => text.split_whitespace().collect(),
        _ => String::new(),
    };
    text::digest(String::from_iter(history.iter().map(words)))
}
