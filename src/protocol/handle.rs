//! What an agent or a tool holds. It can ask for things; it cannot accept a change or grant an approval.

use super::*;
use tokio::sync::{mpsc, oneshot};

#[derive(Clone, Debug)]
pub struct TaskHandle(mpsc::UnboundedSender<TaskRequest>);

/// The asker has gone, for example by being stopped, once this reports `closed`.
pub type Responder<T> = oneshot::Sender<Result<T>>;

/// What the engine's end of a [`TaskHandle`] receives, in the order of sending.
pub enum TaskRequest {
    Add(Entry, Option<Source>, Responder<Item>),
    Replace(Item, Responder<()>),
    Append(ItemId, String),
    Remove(ItemId),
    Report(Progress),
    Preamble(Option<Preamble>, Responder<Option<Preamble>>),
    History(Responder<Vec<Item>>),
    Context(Asking, Responder<Vec<Item>>),
    Consult(Consultation, Responder<Outcome>),
    Inbox(Responder<Vec<Item>>),
    AwaitMessage(Responder<()>),
    CheckBudget(Responder<()>),
    Interjections(Responder<Vec<Item>>),
    Conversation(Responder<Option<Conversation>>),
    KeepImage(String, Vec<u8>, Responder<Image>),
    Petition(Petition, Responder<Ruling>),
    Approve(Permission, Responder<()>),
    Ask(String, Vec<String>, Responder<Option<String>>),
    CallHost(ItemId, Responder<Outcome>),
    Delegate(Brief, Responder<TaskId>),
    Collect(TaskId, Responder<Outcome>),
    StopChild(TaskId, Responder<()>),
    Deliver(Delivery, Responder<Decided>),
}

pub enum Progress {
    Retrying {
        at_ms: i64,
        reason: String,
    },
    Working,
    Quiet {
        since_ms: i64,
    },
    /// An external agent has begun or resumed the conversation with this id.
    Conversing(String),
    /// It goes on under another id.
    Renamed(String),
    Briefed,
    /// A message that the agent dropped when it was stopped.
    Unheard(String),
    Model(String),
    Commands(Vec<SlashCommand>),
    /// An external agent's total for its conversation.
    Spent(Usage),
    /// One of its calls, ahead of the total that includes it.
    Advanced(Usage),
    /// A model call has ended.
    Replied(Option<ContextUse>),
    Pace(super::Pace),
    Plan(Vec<Todo>),
    /// The agent called a tool of this name, with these arguments, and there is none like it.
    Lacked(String, String),
    /// A running call printed something; this is the end of its output.
    Output(ItemId, String),
}

/// What a sub-agent is asked to do.
pub struct Brief {
    pub prompt: String,
    pub agent: Option<String>,
    pub model: Option<String>,
}

impl TaskHandle {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<TaskRequest>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Returns once the item is stored.
    pub async fn emit(&self, entry: Entry, source: Option<Source>) -> Result<Item> {
        self.call(|reply| TaskRequest::Add(entry, source, reply)).await
    }

    /// Returns once the item is stored.
    pub async fn replace(&self, item: Item) -> Result<()> {
        self.call(|reply| TaskRequest::Replace(item, reply)).await
    }

    pub fn append(&self, item: ItemId, text: String) {
        self.0.send(TaskRequest::Append(item, text)).ok();
    }

    pub fn remove(&self, item: ItemId) {
        self.0.send(TaskRequest::Remove(item)).ok();
    }

    pub fn report(&self, progress: Progress) {
        self.0.send(TaskRequest::Report(progress)).ok();
    }

    /// The conversation's frozen preamble, which `first` makes if there is none yet.
    pub async fn preamble(&self, first: impl FnOnce() -> Preamble) -> Result<Preamble> {
        if let Some(frozen) = self.call(|reply| TaskRequest::Preamble(None, reply)).await? {
            return Ok(frozen);
        }
        let preamble = first();
        self.call(|reply| TaskRequest::Preamble(Some(preamble.clone()), reply)).await?;
        Ok(preamble)
    }

    pub async fn history(&self) -> Result<Vec<Item>> {
        self.call(TaskRequest::History).await
    }

    /// What a request may hold: the recent items, after what stands for the older ones.
    pub async fn context(&self, asking: Asking) -> Result<Vec<Item>> {
        self.call(|reply| TaskRequest::Context(asking, reply)).await
    }

    pub async fn consult(&self, consultation: Consultation) -> Result<Outcome> {
        self.call(|reply| TaskRequest::Consult(consultation, reply)).await
    }

    /// Marks the gap between two steps: waiting notes and messages join the transcript, and are returned.
    pub async fn inbox(&self) -> Result<Vec<Item>> {
        self.call(TaskRequest::Inbox).await
    }

    /// Returns once a message of the user's waits that can steer. A slash command cannot.
    pub async fn await_message(&self) -> Result<()> {
        self.call(TaskRequest::AwaitMessage).await
    }

    /// As [`Self::inbox`], but in mid-step, so no file changes under a running tool.
    pub async fn interjections(&self) -> Result<Vec<Item>> {
        self.call(TaskRequest::Interjections).await
    }

    /// For an agent that makes its own calls. Fails once what has been reported has reached a ceiling.
    pub async fn check_budget(&self) -> Result<()> {
        self.call(TaskRequest::CheckBudget).await
    }

    pub async fn conversation(&self) -> Result<Option<Conversation>> {
        self.call(TaskRequest::Conversation).await
    }

    /// Fails for one that a model would refuse.
    pub async fn keep_image(&self, name: String, bytes: Vec<u8>) -> Result<Image> {
        self.call(|reply| TaskRequest::KeepImage(name, bytes, reply)).await
    }

    pub async fn petition(&self, petition: Petition) -> Result<Ruling> {
        self.call(|reply| TaskRequest::Petition(petition, reply)).await
    }

    /// Fails with the reason when the policy or the user says no.
    pub async fn approve(&self, permission: Permission) -> Result<()> {
        self.call(|reply| TaskRequest::Approve(permission, reply)).await
    }

    /// Absent when nobody is there, or the user declined to answer.
    pub async fn ask(&self, question: String, choices: Vec<String>) -> Result<Option<String>> {
        self.call(|reply| TaskRequest::Ask(question, choices, reply)).await
    }

    /// Has the task's host run the call with this card.
    pub async fn call_host(&self, item: ItemId) -> Result<Outcome> {
        self.call(|reply| TaskRequest::CallHost(item, reply)).await
    }

    pub async fn delegate(&self, brief: Brief) -> Result<TaskId> {
        self.call(|reply| TaskRequest::Delegate(brief, reply)).await
    }

    /// Waits for a sub-agent, and merges its change into this task's workspace.
    pub async fn collect(&self, child: TaskId) -> Result<Outcome> {
        self.call(|reply| TaskRequest::Collect(child, reply)).await
    }

    pub async fn stop_child(&self, child: TaskId) -> Result<()> {
        self.call(|reply| TaskRequest::StopChild(child, reply)).await
    }

    /// Asks for the task's work to be committed. The user decides, and Muster runs git.
    pub async fn deliver(&self, delivery: Delivery) -> Result<Decided> {
        self.call(|reply| TaskRequest::Deliver(delivery, reply)).await
    }

    async fn call<T>(&self, request: impl FnOnce(Responder<T>) -> TaskRequest) -> Result<T> {
        let (sender, reply) = oneshot::channel();
        self.0.send(request(sender)).ok();
        reply.await.map_err(|_| Error::new("the task has been closed"))?
    }
}
