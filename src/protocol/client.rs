//! What a front end holds: commands with replies, paged queries, and a subscription to events.

use super::*;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use tokio::sync::{mpsc, oneshot};

#[derive(Clone, Debug)]
pub struct Client(mpsc::UnboundedSender<Envelope>);

/// What the serving end of a [`Client`] receives.
pub enum Envelope {
    Command(Box<Command>, oneshot::Sender<Result<Reply>>),
    Subscribe { after: u64, events: mpsc::UnboundedSender<(u64, Event)> },
}

impl Client {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Envelope>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Every event whose sequence number is above `after`, in order.
    pub fn subscribe(&self, after: u64) -> mpsc::UnboundedReceiver<(u64, Event)> {
        let (events, receiver) = mpsc::unbounded_channel();
        self.0.send(Envelope::Subscribe { after, events }).ok();
        receiver
    }

    /// Sends at once, so commands keep their order however their replies are awaited.
    fn call(&self, command: Command) -> impl Future<Output = Result<Reply>> + use<> {
        let (sender, reply) = oneshot::channel();
        self.0.send(Envelope::Command(Box::new(command), sender)).ok();
        async { reply.await.map_err(|_| Error::new("the engine has stopped"))? }
    }
}

/// One row gives a command, its reply and the client's method for it.
macro_rules! commands {
    ($($(#[$doc:meta])* $method:ident: $name:ident { $($field:ident: $kind:ty),* } -> $reply:ty;)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = "command", rename_all = "snake_case")]
        pub enum Command {
            $($name { $($field: $kind),* }),*
        }

        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Reply {
            $($name($reply)),*
        }

        impl Client {$(
            $(#[$doc])*
            pub fn $method(&self, $($field: $kind),*) -> impl Future<Output = Result<$reply>> + use<> {
                let reply = self.call(Command::$name { $($field),* });
                async {
                    match reply.await? {
                        Reply::$name(value) => Ok(value),
                        _ => Err(Error::new("the engine answered another command")),
                    }
                }
            }
        )*}
    };
}

commands! {
    /// Stores the prompt before anything can fail, then starts the first turn.
    start: Start { folder: PathBuf, prompt: String, options: Options } -> Task;
    /// Starts a turn, or steers the one that is running.
    send: Send { task: TaskId, text: String } -> ();
    /// Carries on with a turn that failed, was stopped or was interrupted.
    resume: Resume { task: TaskId } -> ();
    /// Takes effect at the next turn.
    configure: Configure { task: TaskId, options: Options } -> ();
    /// Ends the turn, the checks and the sub-agents.
    stop: Stop { task: TaskId } -> ();
    /// Returns once the turn, its checks and any repairs are over.
    wait: Wait { task: TaskId } -> Task;
    /// Starts every check, manual ones included.
    check: Check { task: TaskId } -> ();
    sync: Sync { task: TaskId } -> ();
    /// Lands in the checkout; for a sub-agent, in its parent's workspace.
    accept: Accept { task: TaskId, selection: Selection, gate: Gate } -> Decided;
    reject: Reject { task: TaskId, selection: Selection } -> Decided;
    undo: Undo { task: TaskId } -> Decided;
    /// Stops the task and frees its workspace. Its transcript and change stay.
    close: Close { task: TaskId } -> ();
    answer: Answer { approval: ApprovalId, answer: Answer } -> ();
    /// Stops every task and saves every workspace.
    shutdown: Shutdown {} -> ();

    overview: Overview { folder: PathBuf } -> Overview;
    sandbox: Sandbox { folder: PathBuf } -> Level;
    /// Newest first: those of the project that holds `folder`, or all.
    tasks: Tasks { folder: Option<PathBuf>, before: Option<TaskId>, limit: usize } -> Vec<Task>;
    /// The task first, then its sub-agents at every depth.
    family: Family { task: TaskId } -> Vec<Task>;
    items: Items { task: TaskId, before: Option<ItemId>, limit: usize } -> Page;
    diff: Diff { task: TaskId, change: Change, detail: Detail } -> Vec<FileDiff>;
    patch: Patch { task: TaskId, change: Change } -> Vec<u8>;
    snapshots: Snapshots { task: TaskId } -> Vec<Snapshot>;
    /// What the latest landing that is not undone accepted.
    landed: Landed { task: TaskId } -> Option<Change>;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    /// Needs the task's branch, no conflict markers, and a pass from the checks that wait for an accept.
    Careful,
    /// The user has seen the verdict, and wants the change all the same.
    SkipChecks,
    Anyway,
}

/// A project, as a front end needs it on opening.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub branch: Option<String>,
    /// What a new task would use, or why none can start.
    pub model: Result<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Task {
        task: Box<Task>,
    },
    /// A new item, or a new state of a known one.
    Item {
        task: TaskId,
        item: Item,
    },
    /// `text` belongs at byte `offset` of the item's growing text, so a repeat is harmless.
    Append {
        task: TaskId,
        item: ItemId,
        offset: usize,
        text: String,
    },
    /// Part of a reply that failed and is being asked for again.
    Removed {
        task: TaskId,
        item: ItemId,
    },
    Asked {
        approval: Approval,
    },
    /// Answered, or no longer needed.
    Settled {
        approval: ApprovalId,
    },
    /// The events asked for are no longer kept: query afresh.
    Gap,
}
