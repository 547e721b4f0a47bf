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

    /// For `subscribe`: nothing from before.
    pub const NOW: u64 = u64::MAX;

    pub fn pass(&self, envelope: Envelope) {
        self.0.send(envelope).ok();
    }

    /// Every event whose sequence number is above `after`, in order. Those of other processes have the number 0.
    pub fn subscribe(&self, after: u64) -> mpsc::UnboundedReceiver<(u64, Event)> {
        let (events, receiver) = mpsc::unbounded_channel();
        self.0.send(Envelope::Subscribe { after, events }).ok();
        receiver
    }

    /// Sends at once, so commands keep their order however their replies are awaited.
    pub fn call(&self, command: Command) -> impl Future<Output = Result<Reply>> + use<> {
        let (sender, reply) = oneshot::channel();
        self.0.send(Envelope::Command(Box::new(command), sender)).ok();
        async { reply.await.map_err(|_| Self::stopped())? }
    }

    pub fn stopped() -> Error {
        Error::new("the engine has stopped")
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
    /// A task whose first turn is this command of the user's.
    start_with_line: StartWithLine { folder: PathBuf, line: String, options: Options } -> Task;
    /// One task for each entrant, all from the same prompt.
    race: Race { folder: PathBuf, prompt: String, entrants: Vec<Options> } -> Vec<Task>;
    /// Closes the other tasks of its race.
    pick: Pick { task: TaskId } -> ();
    /// Starts a turn, or steers the one that is running.
    send: Send { task: TaskId, text: String } -> ();
    /// Runs it in the task's sandbox. The agent hears of it with the next message.
    run_line: RunLine { task: TaskId, line: String } -> ();
    /// Carries on with a turn that failed, was stopped or was interrupted.
    resume: Resume { task: TaskId } -> ();
    /// Takes effect at the next turn. Another agent takes the task over, with its workspace and a brief.
    configure: Configure { task: TaskId, options: Options } -> ();
    /// Ends the turn, the checks and the sub-agents.
    stop: Stop { task: TaskId } -> ();
    /// Returns once the turn, its checks and any repairs are over.
    wait: Wait { task: TaskId } -> Task;
    /// Starts every check, manual ones included.
    check: Check { task: TaskId } -> ();
    /// Sends the failures, old ones included, and the flags to the agent.
    mend: Mend { task: TaskId } -> ();
    sync: Sync { task: TaskId } -> ();
    /// Syncs without asking, and has the agent resolve the conflicts.
    resolve: Resolve { task: TaskId } -> ();
    /// Lands in the checkout; for a sub-agent, in its parent's workspace.
    accept: Accept { task: TaskId, selection: Selection, gate: Gate } -> Landing;
    /// Commits what is accepted, together with `selection`. Where someone attends, they confirm it.
    deliver: Deliver { task: TaskId, selection: Option<Selection>, delivery: Delivery, gate: Gate } -> Landing;
    /// Puts the selection into the checkout at once, in place of what is on trial there. Accept keeps it; undo takes it back.
    try_out: TryOut { task: TaskId, selection: Selection } -> Landing;
    /// Runs the package manager in the checkout, for the lock files that the last landing changed.
    install: Install { task: TaskId } -> String;
    reject: Reject { task: TaskId, selection: Selection } -> Decided;
    undo: Undo { task: TaskId } -> Decided;
    /// Returns the task that keeps what came after.
    rewind: Rewind { task: TaskId, turn: usize } -> Task;
    /// A new task as this one was before `turn`, or as it is now.
    fork: Fork { task: TaskId, turn: Option<usize> } -> Task;

    /// Replaces the marks of one file.
    mark: Mark { task: TaskId, path: String, marks: Marks } -> ();
    /// Adds a comment, or rewrites the one with its id. Without text, removes it.
    comment: Comment { task: TaskId, comment: super::Comment } -> ();
    /// Rejects `rejected`, and starts a turn on that and on every comment.
    feed_back: FeedBack { task: TaskId, rejected: Option<Selection> } -> ();
    /// Starts a sub-agent whose findings become comments. `entrant` is an agent or a model.
    ask_reviewer: AskReviewer { task: TaskId, entrant: Option<String> } -> TaskId;
    /// The task's files on disk, for the user's own editor or shell.
    visit: Visit { task: TaskId } -> PathBuf;
    /// Takes in what the user changed on that visit.
    leave: Leave { task: TaskId } -> ();
    /// Runs the external agent's own client on the screen's terminal, and then catches up with its conversation.
    open_client: OpenClient { task: TaskId } -> ();
    console: Console { input: ConsoleInput } -> ();
    /// Copies the task's outputs, or those named, into `folder` or else the checkout. Overwrites nothing.
    copy_out: CopyOut { task: TaskId, paths: Vec<String>, folder: Option<PathBuf> } -> String;
    /// Puts exactly the needs that are in force into the card's file.
    save_card: SaveCard { folder: PathBuf, needs: Vec<Need> } -> ();
    /// Stops the task and frees its workspace. Its transcript and change stay.
    close: Close { task: TaskId } -> ();
    answer: Answer { approval: ApprovalId, answer: Answer } -> ();
    /// Frees disk down to the limit, or all that can be freed. Returns the bytes in use before and after.
    tidy: Tidy { folder: PathBuf, frees_all: bool } -> (u64, u64);
    /// Makes real calls, to this model or the default one.
    test_model: TestModel { folder: PathBuf, model: Option<String> } -> Probe;
    /// Downloads a model for the embedded provider, and tells how far it is.
    pull: Pull { folder: PathBuf, source: String } -> ModelChoice;
    stop_pull: StopPull {} -> ();
    /// Returns the bytes freed.
    remove_model: RemoveModel { folder: PathBuf, name: String } -> u64;
    /// Writes it into the user's settings.
    prefer: Prefer { what: Preference, value: String } -> ();
    /// Takes back the messages that the agent has yet to get.
    unsend: Unsend { task: TaskId } -> String;
    /// Writes the transcript as Markdown, and returns where.
    export: Export { task: TaskId, file: PathBuf } -> PathBuf;
    /// Without a title, a model makes one.
    retitle: Retitle { task: TaskId, title: Option<String> } -> ();
    /// Returns how many models it lists.
    update_catalogue: UpdateCatalogue { folder: PathBuf } -> usize;
    /// Whichever process owns the task lets go of it, unless it is at work.
    let_go: LetGo { task: TaskId } -> ();
    /// Stops the checks that an accept waits for.
    stop_landing: StopLanding { task: TaskId } -> ();
    /// A workstation shows this project's tasks, so their diffs are kept current.
    observe: Observe { project: PathBuf } -> ();
    /// Recovers the tasks whose process has died, of which `ended` is one.
    recover: Recover { ended: ProcessId } -> ();
    /// Publishes the present state afresh: open tasks, streaming items and waiting approvals.
    announce: Announce {} -> ();
    /// Gives the workstation to this screen, with its [`LOGIN_VARIABLES`]. Any other leaves.
    attach: Attach { screen: ProcessId, variables: Vec<(String, String)> } -> ();
    /// Without a desk, nothing is left to return to.
    save_desk: SaveDesk { folder: PathBuf, desk: Option<Desk> } -> ();
    /// This process's desk, or else the latest that an ended one left in the project.
    take_desk: TakeDesk { folder: PathBuf } -> Option<Desk>;
    /// Returns once no task works, is checked or is landing.
    rest: Rest {} -> ();
    /// Stops every task and saves every workspace.
    shutdown: Shutdown {} -> ();

    /// The user's own words. By default they belong to the persona, or else the project.
    remember: Remember { view: Viewpoint, text: String, kind: MemoryKind, reach: Option<Reach> } -> Memory;
    /// Returns the memory that supersedes it.
    correct: Correct { memory: MemoryId, text: String } -> Memory;
    /// Returns how many memories that took, and how many recalled copies.
    forget: Forget { memory: MemoryId } -> (usize, usize);
    /// Unless it `is_asked` for, it reads only the conversations that this process has open.
    sleep: Sleep { view: Viewpoint, is_asked: bool } -> Slept;
    /// Ends sleep and idle work.
    wake: Wake {} -> ();
    /// Loads the embedder and embeds what waits, in the background.
    warm: Warm { folder: PathBuf } -> ();
    /// Returns how much was waiting.
    embed: Embed { folder: PathBuf } -> usize;
    /// The embedder to download, if it is missing and has never been offered.
    offer_embedder: OfferEmbedder { folder: PathBuf } -> Option<String>;
    /// Without a node, this corrects the goal, the decisions and the open items.
    correct_summary: CorrectSummary { task: TaskId, node: Option<SummaryId>, text: String } -> ();
    add_documents: AddDocuments { folder: PathBuf, path: PathBuf, filing: Filing } -> Vec<Filed>;
    /// `which` is an address, or a logical folder.
    file_documents: FileDocuments { folder: PathBuf, which: String, filing: Filing } -> Vec<Document>;
    remove_documents: RemoveDocuments { folder: PathBuf, which: String } -> Vec<Document>;
    ask_documents: AskDocuments { view: Viewpoint, question: String, model: Option<String> } -> Cited;
    /// What `character` leaves empty comes from the template.
    create_persona: CreatePersona { character: Character, template: Option<String> } -> Persona;
    /// Brings its conversation to this project.
    meet: Meet { folder: PathBuf, persona: String } -> Met;
    introduce: Introduce { persona: String, answers: Vec<String>, consent: Consent } -> ();
    assign: Assign { task: TaskId, persona: Option<String> } -> ();

    /// Runs its tests, and registers it: for `reach`, or as the user says once they have seen its source.
    accept_tool: AcceptTool { folder: PathBuf, name: String, reach: Option<Reach> } -> String;
    remove_tool: RemoveTool { folder: PathBuf, name: String } -> ();
    add_schedule: AddSchedule { folder: PathBuf, assignment: Assignment, timing: Timing } -> Schedule;
    cancel_schedule: CancelSchedule { schedule: ScheduleId } -> Schedule;
    /// Returns once some are due: those of the project, or all.
    await_due: AwaitDue { folder: Option<PathBuf> } -> Vec<ScheduleId>;
    /// Another process has changed the schedules or an issue.
    reschedule: Reschedule {} -> ();
    /// Starts its run. Absent if that is not due, or another Muster has taken it.
    fire: Fire { schedule: ScheduleId } -> Option<Chore>;
    add_to_backlog: AddToBacklog { folder: PathBuf, text: String } -> Chore;
    drop_from_backlog: DropFromBacklog { folder: PathBuf, chore: ChoreId } -> ();
    /// Returns how many chores it took up, once none is left or `wake` has come.
    idle: Idle { folder: PathBuf } -> usize;
    /// What the user has not read of, and what waits for review. With `is_read`, it counts as read from now on.
    digest: Digest { folder: PathBuf, is_read: bool } -> Vec<Tidings>;

    /// Changes those given, or without any removes all. A task's are its family's; the day's go into the user's settings.
    set_ceilings: SetCeilings { purse: Purse, changes: Option<Ceilings> } -> ();
    balance: Balance { folder: PathBuf, purse: Purse } -> super::Balance;
    /// In the last `days` calendar days. The latest day comes first, and otherwise the dearest.
    spending: Spending { grouping: Grouping, days: u32 } -> Vec<(String, super::Spending)>;
    /// The latest, oldest first. With `only_reserved`, those of the calls that hold a reservation.
    receipts: Receipts { purse: Option<Purse>, only_reserved: bool, limit: usize } -> Vec<Receipt>;
    /// Receipts before `signed_from` need no signature. `head` is a hash that must be in the chain.
    audit: Audit { signed_from: i64, head: Option<String> } -> super::Audit;

    /// A file's loop, whose terms hold for every process from now on. Without a file, the user's own.
    open_loop: OpenLoop { file: Option<PathBuf> } -> (LoopId, LoopTerms);
    /// A request that is there already gives its issue again.
    add_issue: AddIssue { looped: LoopId, request: IssueRequest, ceilings: Ceilings } -> super::Issue;
    answer_issue: AnswerIssue { issue: IssueId, question: usize, text: String } -> super::Issue;
    cancel_issue: CancelIssue { issue: IssueId } -> super::Issue;
    /// Queues one that failed, was cancelled or has an unknown outcome, to go on where it ended.
    retry_issue: RetryIssue { issue: IssueId } -> super::Issue;
    pump: Pump { looped: LoopId, shift: Shift } -> ();
    issue: Issue { issue: IssueId } -> super::Issue;
    /// Oldest first: those of one loop or all, in one project or all.
    issues: Issues { looped: Option<LoopId>, folder: Option<PathBuf> } -> Vec<super::Issue>;

    /// A task without a message. It stays off every screen until it has one.
    open_task: OpenTask { folder: PathBuf, options: Options } -> Task;
    /// The caller answers the task's requests from now on.
    host: Host { task: TaskId, hosting: Hosting } -> ();
    /// Nobody answers them any longer.
    unhost: Unhost { task: TaskId } -> ();
    /// Puts these in place of its conversation, which a closed copy keeps. Its files stay as they are.
    retell: Retell { task: TaskId, entries: Vec<Entry> } -> ();
    /// It goes with the next message, as Muster's word and not the user's.
    attach_note: AttachNote { task: TaskId, text: String } -> ();
    /// It goes with the next message.
    attach_image: AttachImage { task: TaskId, name: String, bytes: Vec<u8> } -> ();
    /// For this process alone. Without a key, the provider's usual one serves again.
    lend_key: LendKey { folder: PathBuf, provider: String, key: Option<String> } -> ();
    /// A task has one at most.
    bookmark: Bookmark { bookmark: super::Bookmark } -> ();
    /// Latest first.
    bookmarks: Bookmarks { which: Bookmarked } -> Vec<super::Bookmark>;
    /// Those of Muster's own agent, and then those behind `use` that can be called.
    tool_specs: ToolSpecs { folder: PathBuf } -> Vec<ToolSpec>;
    /// Reads the project's documents again, with those in its `knowledge` folder. Returns how many passages they have too.
    refresh_documents: RefreshDocuments { folder: PathBuf } -> (Vec<Filed>, usize);

    further_tools: FurtherTools { folder: PathBuf } -> Vec<FurtherTool>;
    /// As an agent would get it, or a self-made tool's source. An MCP server is started for this.
    describe_tool: DescribeTool { folder: PathBuf, name: String } -> String;
    schedules: Schedules { folder: Option<PathBuf> } -> Vec<Schedule>;
    backlog: Backlog { folder: PathBuf } -> Vec<Chore>;
    /// Without a query, the latest.
    memories: Memories { view: Viewpoint, query: String, limit: usize } -> Found<Memory>;
    /// It first, then those that it has superseded.
    versions: Versions { memory: MemoryId } -> Vec<Memory>;
    outline: Outline { task: TaskId, below: Option<SummaryId> } -> super::Outline;
    documents: Documents { folder: PathBuf } -> Vec<Document>;
    passages: Passages { view: Viewpoint, query: String, within: Option<String> } -> Found<Passage>;
    personas: Personas {} -> Vec<Persona>;
    overview: Overview { folder: PathBuf } -> Overview;
    /// The external agents that are installed.
    agents: Agents { folder: PathBuf } -> Vec<String>;
    /// It may take two seconds, since it asks local servers.
    models: Models { folder: PathBuf } -> Vec<ModelChoice>;
    /// Best first. It takes as long as `models`.
    starts: Starts { folder: PathBuf } -> Vec<Start>;
    downloads: Downloads { folder: PathBuf } -> Vec<Start>;
    /// The user's messages in this project, latest first.
    said: Said { folder: PathBuf } -> Vec<String>;
    /// In one task, or in all of the project's. Latest first.
    search: Search { folder: PathBuf, task: Option<TaskId>, query: String } -> Vec<Hit>;
    files: Files { folder: PathBuf } -> Vec<String>;
    sandbox: Sandbox { folder: PathBuf } -> Level;
    /// Newest first: those of the project that holds `folder`, or all.
    tasks: Tasks { folder: Option<PathBuf>, before: Option<TaskId>, limit: usize } -> Vec<Task>;
    /// The task first, then its sub-agents at every depth.
    family: Family { task: TaskId } -> Vec<Task>;
    items: Items { task: TaskId, before: Option<ItemId>, limit: usize } -> Page;
    diff: Diff { task: TaskId, change: Change, detail: Detail } -> Vec<FileDiff>;
    patch: Patch { task: TaskId, change: Change } -> Vec<u8>;
    /// A file's text in one tree.
    text: Text { task: TaskId, tree: TreeId, path: String } -> Option<String>;
    review: Review { task: TaskId } -> super::Review;
    turns: Turns { task: TaskId } -> Vec<Turn>;
    card: Card { folder: PathBuf } -> super::Card;
    snapshots: Snapshots { task: TaskId } -> Vec<Snapshot>;
    /// What the latest landing that is not undone accepted.
    landed: Landed { task: TaskId } -> Option<Change>;
}

/// A project, as a front end needs it on opening.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub branch: Option<String>,
    /// What a new task would use, or why none can start.
    pub model: Result<String>,
    pub warnings: Vec<String>,
    pub has_seen_card: bool,
    /// The settings name a model, or another agent.
    pub has_chosen: bool,
    pub appearance: Appearance,
    /// In seconds. Zero means never.
    pub sleep_after: u32,
    pub idle_after: u32,
    pub skills: Vec<SlashCommand>,
    /// For a task that has none of its own.
    pub ceilings: Ceilings,
}

impl Event {
    /// The task that it is about.
    pub fn task(&self) -> Option<TaskId> {
        match self {
            Self::Task { task } => Some(task.id),
            Self::Asked { approval } => Some(approval.task),
            Self::Item { task, .. }
            | Self::Append { task, .. }
            | Self::Removed { task, .. }
            | Self::Reviewed { task }
            | Self::Rewound { task }
            | Self::Compacted { task, .. } => Some(*task),
            _ => None,
        }
    }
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
        item: Box<Item>,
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
    /// Its marks or comments have changed, other than by `mark`.
    Reviewed {
        task: TaskId,
    },
    /// Its later items are gone.
    Rewound {
        task: TaskId,
    },
    /// So many more of its items have left its requests.
    Compacted {
        task: TaskId,
        items: usize,
    },
    /// From the program that has the terminal. The first has no bytes, and asks for the size.
    Console {
        bytes: Vec<u8>,
    },
    TerminalFree,
    /// Without a stage, it is awake.
    Sleeping {
        stage: Option<SleepStage>,
    },
    /// Memories or summaries have changed.
    Remembered,
    /// The schedules have changed.
    Scheduled,
    Issue {
        issue: Box<Issue>,
    },
    Pulling {
        pull: super::Pull,
    },
    Attached {
        screen: ProcessId,
    },
    /// Of work that no task or command stands for.
    Fault {
        error: Error,
    },
    /// Events are missing, of this task or else of any: query afresh.
    Gap {
        task: Option<TaskId>,
    },
}
