//! One turn of a task as a host sees it, from the message to the offer of its change.

use crate::protocol::{
    Answer, Approval, ApprovalId, Call, CallState, Client, Detail, Entry, Error, Event, FileDiff, Gate, Item, ItemId,
    Outcome, Permission, Request, Result, Selection, State, Task, TaskId, Tone,
};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use serde_json::json;
use std::collections::{BTreeMap, HashMap, HashSet};
use tokio_util::sync::CancellationToken;

/// The name of the call that offers a change.
pub const ACCEPT: &str = "accept";
/// The message that asks for the offer once more.
const AGAIN: &str = "/accept";

/// A call's id is unique within its task, which a model's own need not be.
pub enum Happening<'a> {
    Text(&'a str),
    Thinking(&'a str),
    Called(&'a Call),
    Returned(&'a Call, &'a Outcome),
    Changed(&'a Task),
    Compacted(usize),
}

/// A change that waits, and what the checks made of it.
pub struct Offer<'a> {
    pub call: &'a Call,
    pub task: &'a Task,
    pub files: &'a [FileDiff],
    pub question: &'a str,
}

pub enum Decision {
    Accept,
    Reject,
    Later,
}

pub trait Partner: Sync {
    fn tell(&self, happening: Happening);

    /// `call` is the one that most likely asks, or one that stands for the request.
    fn ask(&self, call: Call, request: Request) -> impl Future<Output = Answer> + Send;

    fn offer(&self, offer: Offer) -> impl Future<Output = Decision> + Send;
}

/// Returns the task as it is afterwards. A turn that failed or was stopped shows in its state.
pub async fn converse(
    client: &Client,
    id: TaskId,
    message: String,
    partner: &impl Partner,
    cancel: &CancellationToken,
) -> Result<Task> {
    let (before, mut events) = (client.family(id).await?.remove(0), client.subscribe(Client::NOW));
    if message.trim() == AGAIN {
        if before.has_pending_change() {
            offer(client, &before, partner, cancel).await?;
        } else {
            partner.tell(Happening::Text("Muster: nothing is pending."));
        }
        return Ok(Task { state: State::Idle, ..before });
    }
    client.send(id, message).await?;
    let (mut teller, mut ended) = (Teller::new(id, partner), Box::pin(client.wait(id)));
    let (mut asking, mut withdrawals, mut is_stopping) =
        (FuturesUnordered::new(), HashMap::<ApprovalId, AbortHandle>::new(), false);
    let task = loop {
        tokio::select! {
            biased;
            () = cancel.cancelled(), if !is_stopping => (is_stopping, _) = (true, client.stop(id)),
            Some(_) = asking.next() => {}
            Some((_, event)) = events.recv() => match event {
                Event::Asked { approval } if teller.family.contains(&approval.task) && !withdrawals.contains_key(&approval.id) => {
                    let call = teller.asker(&approval);
                    let (answer, withdrawal) = abortable(async move {
                        let answer = match approval.request {
                            Request::Terminal { .. } => Answer::Deny { reason: String::new() },
                            request => partner.ask(call, request).await,
                        };
                        drop(client.answer(approval.id, answer));
                    });
                    withdrawals.insert(approval.id, withdrawal);
                    asking.push(answer);
                }
                Event::Settled { approval } => withdrawals.remove(&approval).iter().for_each(AbortHandle::abort),
                event => teller.take(event),
            },
            task = &mut ended => break task?,
        }
    };
    let has_moved = before.change.map(|it| it.head) != task.change.as_ref().map(|it| it.head.clone());
    if task.state == State::Idle
        && task.has_pending_change()
        && (has_moved || before.state != State::Idle)
        && !is_stopping
    {
        offer(client, &task, partner, cancel).await?;
    }
    Ok(task)
}

async fn offer(client: &Client, task: &Task, partner: &impl Partner, cancel: &CancellationToken) -> Result<()> {
    let Some(seen) = task.change.clone() else { return Ok(()) };
    let mut events = client.subscribe(Client::NOW);
    let (id, files) = (task.id, client.diff(task.id, seen.clone(), Detail::Counts).await?);
    let evidence = task.current_verification().map_or("The checks have not run.".into(), |run| run.summary().1);
    let listed = Vec::from_iter(files.iter().map(|file| json!({"path": file.path, "status": file.status})));
    let arguments = json!({"task": id.to_string(), "tree": seen.head, "verdict": task.verdict(), "files": listed});
    let call = Call {
        id: format!("{ACCEPT}-{}", task.turn_ms),
        name: ACCEPT.into(),
        arguments: arguments.to_string(),
        ..Call::default()
    };
    partner.tell(Happening::Called(&call));
    let question = format!("Accept {}? {evidence}", task.stat);
    let decision =
        cancel.run_until_cancelled(partner.offer(Offer { call: &call, task, files: &files, question: &question }));
    let settled = async {
        while let Some((_, event)) = events.recv().await
            && !matches!(event, Event::Task { task } if task.id == id && !task.has_pending_change())
        {}
    };
    let decision = tokio::select! {
        decision = decision => decision.unwrap_or(Decision::Later),
        () = settled => {
            partner.tell(Happening::Returned(&call, &Outcome::ok("", "The user has decided on it elsewhere.")));
            return Ok(());
        }
    };
    let decided = match decision {
        Decision::Accept => {
            client.accept(id, Selection::all(seen), Gate::knowing(task.verdict())).await.and_then(|it| it.or_error(id))
        }
        Decision::Reject => client.reject(id, Selection::all(seen)).await,
        Decision::Later => Err(Error::new("Nothing was accepted")),
    };
    let outcome = match decided {
        Ok(decided) => Outcome::ok("", [vec![decided.summary], decided.caveats].concat().join(" ")),
        Err(error) => Outcome::failed(
            "",
            format!(
                "{}. The change waits: send {AGAIN}, or review it with muster --resume {id}",
                error.to_string().trim_end_matches('.')
            ),
        ),
    };
    partner.tell(Happening::Returned(&call, &outcome));
    Ok(())
}

/// Turns a task's items, which repeat and change, into things that are told once.
pub struct Teller<'a, P> {
    partner: &'a P,
    root: TaskId,
    family: HashSet<TaskId>,
    /// How much of each passage has been told, and whether it is a thought.
    passages: HashMap<ItemId, (usize, bool)>,
    /// The passage whose text was the last thing told.
    speaking: Option<ItemId>,
    /// Those without a result, each with whether it has been told.
    calls: BTreeMap<ItemId, (Call, bool)>,
    returned: HashSet<ItemId>,
    asked: HashMap<ApprovalId, ItemId>,
}

impl<'a, P: Partner> Teller<'a, P> {
    pub fn new(root: TaskId, partner: &'a P) -> Self {
        let (passages, speaking, calls, returned, asked) = Default::default();
        Self { partner, root, family: [root].into(), passages, speaking, calls, returned, asked }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Task { task } if task.id == self.root => self.partner.tell(Happening::Changed(&task)),
            Event::Task { task } if task.parent.is_some_and(|parent| self.family.contains(&parent)) => {
                _ = self.family.insert(task.id)
            }
            _ if event.task() != Some(self.root) => {}
            Event::Item { item, .. } => self.item(*item),
            Event::Append { item, offset, text, .. } => self.go_on(item, offset, &text),
            // What was told cannot be taken back.
            Event::Removed { item, .. }
                if self.passages.get(&item).is_some_and(|(told, is_thought)| *told > 0 && !is_thought) =>
            {
                self.say(ItemId(0), "Muster: that reply broke off, and is asked for again.")
            }
            Event::Removed { item, .. } => drop(self.calls.remove(&item)),
            Event::Compacted { items, .. } => self.partner.tell(Happening::Compacted(items)),
            _ => {}
        }
    }

    pub fn item(&mut self, Item { id, entry, .. }: Item) {
        match entry {
            Entry::Text { ref text } | Entry::Thinking { ref text, .. } => {
                self.passages.entry(id).or_insert((0, matches!(entry, Entry::Thinking { .. })));
                self.go_on(id, 0, text)
            }
            Entry::Notice { tone: Tone::Warning | Tone::Error, text } => self.say(id, &format!("Muster: {text}")),
            Entry::Call(call) if !self.returned.contains(&id) => {
                let was_told = self.calls.get(&id).is_some_and(|(_, is_told)| *is_told);
                self.calls.insert(id, (Call { id: format!("call-{id}"), ..call.clone() }, was_told));
                (call.state != CallState::Pending).then(|| self.announce(id));
                if let CallState::Done(outcome) = &call.state {
                    self.returned.insert(id);
                    self.calls
                        .remove(&id)
                        .iter()
                        .for_each(|(call, _)| self.partner.tell(Happening::Returned(call, outcome)));
                }
            }
            Entry::User { .. } => self.speaking = None,
            _ => {}
        }
    }

    fn go_on(&mut self, item: ItemId, offset: usize, text: &str) {
        let Some((told, is_thought)) = self.passages.get_mut(&item) else { return };
        let Some(new) = told.checked_sub(offset).and_then(|known| text.get(known..)).filter(|new| !new.is_empty())
        else {
            return;
        };
        *told += new.len();
        if *is_thought { self.partner.tell(Happening::Thinking(new)) } else { self.say(item, new) }
    }

    fn say(&mut self, item: ItemId, text: &str) {
        if self.speaking.replace(item).is_some_and(|last| last != item) {
            self.partner.tell(Happening::Text("\n\n"));
        }
        self.partner.tell(Happening::Text(text))
    }

    fn announce(&mut self, item: ItemId) -> Option<Call> {
        let (call, is_told) = self.calls.get_mut(&item)?;
        if !std::mem::replace(is_told, true) {
            self.speaking = None;
            self.partner.tell(Happening::Called(call));
        }
        Some(call.clone())
    }

    /// A request does not name its call. It gets one only where there is no doubt.
    fn asker(&mut self, Approval { id, task, request }: &Approval) -> Call {
        let running =
            || self.calls.iter().filter(|(_, (call, _))| *task == self.root && call.state != CallState::Pending);
        let item = match request {
            Request::HostCall { item } => Some(*item),
            Request::Permission { permission, .. }
                if running().count() > 1 || matches!(permission, Permission::Agent(_)) =>
            {
                let mut free = running().filter(|(item, _)| !self.asked.values().any(|other| other == *item));
                free.find(|(_, (call, _))| call.subject() == permission.subject()).map(|(item, _)| *item)
            }
            _ => running().next().filter(|_| running().count() == 1).map(|(item, _)| *item),
        };
        self.asked.extend(item.map(|item| (*id, item)));
        item.and_then(|item| self.announce(item)).unwrap_or_else(|| {
            let name = if let Request::Permission { .. } = request { "permission" } else { "question" };
            Call { id: format!("request-{id}"), name: name.into(), arguments: "{}".into(), ..Call::default() }
        })
    }
}

/// The whole of a request, as the one who answers must see it.
pub fn describe(request: &Request) -> String {
    match request {
        Request::Permission { permission, .. } => {
            let detail = match permission {
                Permission::Outside { detail, .. } => detail,
                Permission::Agent(petition) => &petition.detail,
                _ => "",
            };
            format!("The agent wants to {}: {}\n{detail}", permission.action(), permission.subject()).trim_end().into()
        }
        Request::Delivery(proposal) => {
            let facts = proposal.facts.iter().map(|(_, fact)| fact).chain(&proposal.message);
            facts.fold(format!("The agent wants to {}.", proposal.action), |all, fact| format!("{all}\n{fact}"))
        }
        Request::Question { text, .. } | Request::Terminal { greeting: text } => text.clone(),
        Request::HostCall { .. } => String::new(),
    }
}
