//! A task: an agent, a transcript, a workspace and a verdict.

use super::{
    AgentCommit, Branched, Change, CheckSpec, Conversation, Effort, Error, Image, SlashCommand, Stat, TaskId, TreeId,
    Verdict, Verification,
};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub id: TaskId,
    pub parent: Option<TaskId>,
    pub title: String,
    pub created_ms: i64,
    /// The user's checkout.
    pub root: PathBuf,
    /// Where the task works, relative to `root`.
    pub subdir: PathBuf,
    /// The checkout's branch when base was last taken.
    pub branch: Option<String>,
    pub options: Options,
    pub state: State,
    /// When the latest turn began.
    pub turn_ms: i64,
    /// Absent until the first snapshot is done.
    pub change: Option<Change>,
    pub stat: Stat,
    /// For a sub-agent: the head that its parent last took.
    pub merged: Option<TreeId>,
    /// How many landings undo can still revert.
    pub landings: u32,
    pub verification: Option<Verification>,
    /// The checks on the tree that a landing would give, where that is not head.
    pub landing_checks: Option<Verification>,
    /// Head as it was before the latest turn.
    pub turn_base: Option<TreeId>,
    /// What is in the checkout on trial: base, and base with that part of the change.
    pub trial: Option<Change>,
    /// The checkout before and after, while it is being written. Found after a crash, it is rolled back.
    pub writing: Option<Change>,
    /// While git commits for it. Found after a crash, it is finished if git got that far.
    pub committing: Option<Committing>,
    pub commits: Vec<AgentCommit>,
    pub branched: Option<Branched>,
    /// The first task of the race that this one runs in.
    pub race: Option<TaskId>,
    /// The other open tasks whose changes conflict with this one's.
    pub clashes: Vec<TaskId>,
    pub servers: Vec<Server>,
    /// Ignored files and folders that it made, which no diff shows.
    pub outputs: Vec<String>,
    /// This task's calls and those of its sub-agents. Absent where a model reported none.
    pub usage: Option<Usage>,
    /// Of that cost.
    pub basis: super::Basis,
    /// Its latest call whose reply the transcript has in full.
    pub heard_call: i64,
    /// The loop that is working on it, and pays for it.
    pub looped: Option<super::LoopId>,
    /// The number of the latest turn of an issue that it was briefed for, from 1.
    pub issue_turn: usize,
    /// How its issue stood when the loop let go of it, if that had not completed.
    pub unfinished: Option<super::IssueState>,
    /// A digest of what a host has put into its preamble.
    pub hosted: Option<String>,
    pub context: Option<ContextUse>,
    /// Of its latest call, if that went to an embedded model.
    pub pace: Option<super::Pace>,
    pub plan: Vec<Todo>,
    pub conversation: Option<Conversation>,
    /// The model that an external agent says it uses.
    pub agents_model: Option<String>,
    pub agents_commands: Vec<SlashCommand>,
    /// Messages from the user that the agent gets at its next step.
    pub queued: Vec<String>,
    /// The images that go with them.
    pub attached: Vec<Image>,
    /// What Muster will tell the agent with them.
    pub notes: Vec<String>,
    /// What the agent was last told of its persona.
    pub persona_told: Option<String>,
    /// In a fork: its items up to this one are copies.
    pub copied_to: super::ItemId,
    /// Set from the start of such work until its end, or the user's next message.
    pub unasked: Option<super::Unasked>,
    /// The issue of its options, as `OWNER/REPO#N`, once the agent has been given it.
    pub issue: Option<String>,
    /// Every permission that this task or a sub-agent was refused.
    pub denials: Vec<String>,
    /// The user put it away, so the workstation does not bring it up by itself.
    pub closed: bool,
}

/// In git's own ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committing {
    pub parent: Option<String>,
    pub tree: String,
}

impl Task {
    /// It takes one of an issue's steps, beside the implementer.
    pub fn is_role(&self) -> bool {
        self.parent.is_some() && self.issue_turn > 0
    }

    pub fn has_pending_change(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.base != change.head)
    }

    /// The latest run of the checks, unless the tree has changed since.
    pub fn current_verification(&self) -> Option<&Verification> {
        self.verification.as_ref().filter(|run| self.change.as_ref().is_some_and(|change| change.head == run.tree))
    }

    /// Those of a landing, or else of its present tree.
    pub fn latest_checks(&self) -> Option<&Verification> {
        self.landing_checks.as_ref().or(self.current_verification())
    }

    /// Where it works, in the checkout.
    pub fn folder(&self) -> PathBuf {
        self.root.components().chain(self.subdir.components()).collect()
    }

    /// A tilde marks an estimate. Absent where it is unknown or nothing.
    pub fn cost(&self) -> Option<String> {
        let cost = self.usage?.cost.filter(|cost| cost.0 > 0)?;
        Some(format!("{}{cost}", if self.basis == super::Basis::Measured { "" } else { "~" }))
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.current_verification()?.verdict()
    }

    /// For a sub-agent: its parent has all of its change.
    pub fn is_merged(&self) -> bool {
        self.change.as_ref().is_some_and(|change| self.merged.as_ref() == Some(&change.head))
    }

    /// Its messages are command lines, and it has no model.
    pub fn is_shell(&self) -> bool {
        self.options.agent.as_deref() == Some("shell")
    }

    pub fn is_busy(&self) -> bool {
        self.state.is_live() || self.is_checking()
    }

    pub fn is_checking(&self) -> bool {
        self.verification.iter().chain(&self.landing_checks).any(|run| run.verdict().is_none())
    }

    /// The branch that holds all of its pending change.
    pub fn shipped_to(&self) -> Option<&str> {
        let is_current = |branched: &&Branched| self.change.as_ref().is_some_and(|change| change.head == branched.head);
        self.branched.as_ref().filter(is_current).map(|branched| &*branched.name)
    }
}

/// A port that one of a task's commands listens on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub inside: u16,
    /// On the user's loopback.
    pub outside: u16,
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "http://localhost:{}", self.outside)
    }
}

/// What the user chose for one task. An absent field comes from the configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub agent: Option<String>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    /// When not empty, these replace the configured and detected checks.
    pub checks: Vec<CheckSpec>,
    pub repairs: Option<u32>,
    pub in_place: bool,
    /// `muster run` started it without `--review`, so resuming it applies a verified result too.
    pub applies_itself: bool,
    /// It reviews its parent's change, and nothing that it writes is merged.
    pub reviews: bool,
    /// Plan mode: the agent may look, and not change.
    pub plans: bool,
    /// The persona that owns the task.
    pub persona: Option<String>,
    /// The GitHub issue that it starts from, as the user named it.
    pub issue: Option<String>,
    /// The only tools on offer.
    pub tools: Option<Vec<String>>,
    /// For the task and its sub-agents together.
    pub ceilings: super::Ceilings,
}

impl Options {
    pub fn offers(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|chosen| chosen.iter().any(|name| name == tool))
    }

    /// The agent's name, if it is another maker's program.
    pub fn external(&self) -> Option<&str> {
        self.agent.as_deref().filter(|agent| !matches!(*agent, "muster" | "shell"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The last turn ended well.
    #[default]
    Idle,
    Working,
    /// For the user's answer.
    Waiting,
    /// An external agent has said nothing since then.
    Quiet {
        since_ms: i64,
    },
    Retrying {
        at_ms: i64,
        reason: String,
    },
    Stopped,
    /// Muster ended in mid-turn.
    Interrupted,
    Failed(Error),
}

impl State {
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Working | Self::Waiting | Self::Quiet { .. } | Self::Retrying { .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Working => "working",
            Self::Waiting => "waiting",
            Self::Quiet { .. } => "quiet",
            Self::Retrying { .. } => "retrying",
            Self::Stopped => "stopped",
            Self::Interrupted => "interrupted",
            Self::Failed(_) => "failed",
        }
    }
}

/// Billionths of a US dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Money(pub i64);

impl Money {
    pub fn from_usd(usd: f64) -> Self {
        Self((usd * 1e9).round() as i64)
    }

    /// What a server or an agent says that something cost. Nonsense would overflow the totals that ceilings go by.
    pub fn stated(usd: f64) -> Option<Self> {
        (0.0..1e6).contains(&usd).then(|| Self::from_usd(usd))
    }

    pub fn usd(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl std::fmt::Display for Money {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let digits = if self.usd() < 0.1 { 4 } else { 2 };
        write!(f, "${:.digits$}", self.usd())
    }
}

/// Tokens as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The whole prompt, cached or not.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Absent where a price is unknown.
    pub cost: Option<Money>,
}

impl Usage {
    pub fn plus(self, more: Self) -> Self {
        let cost = self.cost.into_iter().chain(more.cost).reduce(|a, b| Money(a.0 + b.0));
        Self { cost, ..self.combine(more, u64::saturating_add) }
    }

    /// What a running total has gained. One that has shrunk was started afresh.
    pub fn since(self, earlier: Self) -> Self {
        let earlier = if self.input < earlier.input { Self::default() } else { earlier };
        self.less(Self { cost: earlier.cost.filter(|before| Some(*before) <= self.cost), ..earlier })
    }

    /// Never below zero.
    pub fn less(self, part: Self) -> Self {
        let cost = self.cost.map(|cost| Money((cost.0 - part.cost.unwrap_or_default().0).max(0)));
        Self { cost, ..self.combine(part, u64::saturating_sub) }
    }

    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        let (cache_read, cache_write) =
            (by(self.cache_read, other.cache_read), by(self.cache_write, other.cache_write));
        Self {
            input: by(self.input, other.input),
            output: by(self.output, other.output),
            cache_read,
            cache_write,
            cost: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContextUse {
    pub used: u64,
    pub window: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Todo {
    pub text: String,
    #[serde(default)]
    pub status: TodoStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TodoStatus {
    #[default]
    Pending,
    InProgress,
    #[serde(alias = "completed")]
    Done,
}

/// For a task that starts from an issue, where the user says no more.
pub fn issue_prompt(issue: &str) -> String {
    format!("Resolve the GitHub issue {issue}.")
}
