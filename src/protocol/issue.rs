//! The issue loop: its terms, and an issue on its way through the roles.

use super::{
    Amounts, Ceilings, CheckSpec, Effort, IssueId, LoopId, Measure, Money, Options, Quantity, Reached, TaskId, Tone,
    TreeId, Verdict, text,
};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

impl LoopId {
    /// The one that `[loop]` in the user's settings describes.
    pub const OWN: Self = Self(0);
}

/// A loop's JSON file. The `[loop]` table spells the same keys with underscores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LoopTerms {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_dir: Option<PathBuf>,
    #[serde(alias = "workspace_root")]
    pub workspace_root: Option<PathBuf>,
    #[serde(alias = "worktree_root")]
    pub worktree_root: Option<PathBuf>,
    pub facing: Binding,
    pub moderator: Binding,
    pub reporter: Binding,
    pub roles: Workers,
    #[serde(alias = "profile_id")]
    pub profile_id: Option<String>,
    pub concurrency: UpTo<64>,
    #[serde(alias = "max_repair_cycles")]
    pub max_repair_cycles: UpTo<32>,
    #[serde(alias = "required_clean_cycles")]
    pub required_clean_cycles: UpTo<8>,
    #[serde(alias = "acceptance_checks")]
    pub acceptance_checks: Vec<AcceptanceCheck>,
    pub budget: LoopBudget,
    #[serde(alias = "call_allowance")]
    pub call_allowance: CallAllowance,
}

impl Default for LoopTerms {
    fn default() -> Self {
        let (state_dir, workspace_root, worktree_root, facing, moderator, reporter, roles, profile_id) =
            Default::default();
        Self {
            state_dir,
            workspace_root,
            worktree_root,
            facing,
            moderator,
            reporter,
            roles,
            profile_id,
            concurrency: UpTo(2),
            max_repair_cycles: UpTo(3),
            required_clean_cycles: UpTo(2),
            acceptance_checks: Vec::new(),
            budget: LoopBudget::default(),
            call_allowance: CallAllowance::default(),
        }
    }
}

impl LoopTerms {
    /// Who takes that step. The checks are the implementer's.
    pub fn options(&self, step: Step) -> Options {
        let Binding { provider, model, reasoning_effort, agent } = match step {
            Step::Facing => &self.facing,
            Step::Moderator => &self.moderator,
            Step::Explorer => &self.roles.explorer,
            Step::Implementer | Step::Checks => &self.roles.implementer,
            Step::Tester => &self.roles.tester,
            Step::Reviewer => &self.roles.reviewer,
            Step::Reporter => &self.reporter,
        };
        let model =
            model.as_ref().map(|id| provider.as_ref().map_or(id.clone(), |provider| format!("{provider}/{id}")));
        let agent = agent.clone().or(model.as_ref().map(|_| "muster".into()));
        Options { agent, model, effort: *reasoning_effort, ..Options::default() }
    }

    pub fn ceilings(&self) -> Ceilings {
        let LoopBudget { max_paid_calls, max_usd, max_input_tokens, max_output_tokens } = self.budget;
        let tokens = [(Measure::InputTokens, max_input_tokens), (Measure::OutputTokens, max_output_tokens)];
        super::ceilings([(Measure::Calls, max_paid_calls), (Measure::Usd, max_usd)].into_iter().chain(tokens))
    }

    pub fn allowance(&self) -> Amounts {
        let CallAllowance { reserved_usd: usd, reserved_input_tokens: input, reserved_output_tokens: output } =
            self.call_allowance;
        Amounts { calls: 1, usd: Money::from_usd(usd.0), input: input.0 as i64, output: output.0 as i64 }
    }
}

/// A whole number from 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct UpTo<const MOST: u32>(pub u32);

impl<const MOST: u32> TryFrom<i64> for UpTo<MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let within = u32::try_from(number).ok().filter(|number| (1..=MOST).contains(number));
        within.map(Self).ok_or_else(|| format!("expected a number from 1 to {MOST}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Binding {
    pub provider: Option<String>,
    pub model: Option<String>,
    #[serde(alias = "reasoning_effort")]
    pub reasoning_effort: Option<Effort>,
    pub agent: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workers {
    pub explorer: Binding,
    pub implementer: Binding,
    pub tester: Binding,
    pub reviewer: Binding,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AcceptanceCheck {
    pub name: String,
    /// A program. Without `args`, a command line.
    pub command: String,
    pub args: Option<Vec<String>>,
}

impl AcceptanceCheck {
    pub fn spec(&self) -> super::Result<CheckSpec> {
        if self.command.trim().is_empty() {
            return Err(super::Error::new(format!(
                "the check {} needs a command, since an empty one always passes",
                self.name
            )));
        }
        let quoted = |args: &Vec<String>| shlex::try_join([&self.command].into_iter().chain(args).map(String::as_str));
        Ok(CheckSpec::new(&self.name, self.args.as_ref().map_or(Ok(self.command.clone()), quoted)?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LoopBudget {
    #[serde(alias = "max_paid_calls")]
    pub max_paid_calls: Option<Quantity>,
    #[serde(alias = "max_usd")]
    pub max_usd: Option<Quantity>,
    #[serde(alias = "max_input_tokens")]
    pub max_input_tokens: Option<Quantity>,
    #[serde(alias = "max_output_tokens")]
    pub max_output_tokens: Option<Quantity>,
}

impl Default for LoopBudget {
    fn default() -> Self {
        let (max_paid_calls, max_usd) = (Some(Quantity(2000.0)), Some(Quantity(25.0)));
        Self { max_paid_calls, max_usd, max_input_tokens: None, max_output_tokens: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CallAllowance {
    #[serde(alias = "reserved_usd")]
    pub reserved_usd: Quantity,
    #[serde(alias = "reserved_input_tokens")]
    pub reserved_input_tokens: Quantity,
    #[serde(alias = "reserved_output_tokens")]
    pub reserved_output_tokens: Quantity,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct IssueRequest {
    pub request_id: Option<String>,
    pub text: String,
    #[serde(default)]
    pub required_obligations: Vec<String>,
    pub workspace_path: PathBuf,
    pub source_id: Option<String>,
    pub actor_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    #[default]
    Facing,
    Moderator,
    Explorer,
    Implementer,
    Checks,
    Tester,
    Reviewer,
    Reporter,
}

impl Step {
    /// Those that an agent takes.
    pub const ROLES: [Self; 7] = [
        Self::Facing,
        Self::Moderator,
        Self::Explorer,
        Self::Implementer,
        Self::Tester,
        Self::Reviewer,
        Self::Reporter,
    ];
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IssueState {
    #[default]
    Queued,
    Running,
    AwaitingUser,
    /// It asked for no work, and has been answered.
    Chat,
    Completed,
    Failed,
    Cancelled,
    /// Muster ended with one of its calls in flight.
    OutcomeUnknown,
}

impl IssueState {
    pub const NAMES: [&str; 8] =
        ["queued", "running", "awaiting_user", "chat", "completed", "failed", "cancelled", "outcome_unknown"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::AwaitingUser)
    }

    pub fn can_be_retried(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled | Self::OutcomeUnknown)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Issue {
    pub id: IssueId,
    pub looped: LoopId,
    pub request: IssueRequest,
    pub root: PathBuf,
    pub subdir: PathBuf,
    /// For its task.
    pub ceilings: Ceilings,
    pub created_ms: i64,
    pub updated_ms: i64,
    pub state: IssueState,
    /// The implementer's, whose sub-agents take the other steps.
    pub task: Option<TaskId>,
    /// The one in progress, or the next.
    pub step: Step,
    /// Every turn so far.
    pub turns: Vec<(Step, TaskId)>,
    /// The last of them has yet to be taken in.
    pub is_in_turn: bool,
    /// That turn was cut short, and is to be carried on with.
    pub may_go_on: bool,
    /// The moderator's questions. The last may still lack its answer.
    pub questions: Vec<(String, Option<String>)>,
    pub plan: String,
    pub findings: String,
    /// What goes back to the implementer, or last did.
    pub complaint: Option<String>,
    pub repairs: u32,
    /// Rounds in a row in which tester and reviewer both passed `tree`.
    pub clean: u32,
    pub tree: Option<TreeId>,
    pub verdict: Option<Verdict>,
    /// Decided before the reporter words it.
    pub ending: Option<IssueState>,
    /// Why it ended or waits, as Muster measured it.
    pub reason: Option<String>,
    /// The reporter's words, or the answer to a chat.
    pub report: Option<String>,
    pub denials: Vec<String>,
    /// It stays queued until this has room.
    pub blocked: Option<Reached>,
}

impl Issue {
    /// Its number and its text, while it waits.
    pub fn question(&self) -> Option<(usize, &str)> {
        let last = self.questions.last().filter(|_| self.state == IssueState::AwaitingUser);
        last.map(|(text, _)| (self.questions.len(), &**text))
    }

    pub fn status(&self) -> (Tone, String) {
        let (name, mut reason) = (self.state.name().replace('_', " "), self.reason.clone().unwrap_or_default());
        if self.state.is_final() && !self.denials.is_empty() {
            reason += &format!("; {} denied", text::count(self.denials.len(), "request"));
        }
        match self.state {
            IssueState::Queued if self.reason.is_none() => (Tone::Info, name),
            IssueState::Running => (Tone::Info, format!("{name}: {}", self.step)),
            IssueState::AwaitingUser => (Tone::Warning, format!("asks: {}", self.question().unwrap_or_default().1)),
            IssueState::Chat => {
                (Tone::Info, format!("{name}: {}", text::headline(self.report.as_deref().unwrap_or_default(), 200)))
            }
            IssueState::Completed => (Tone::Success, format!("{name}: {reason}")),
            IssueState::Failed => (Tone::Error, format!("{name}: {reason}")),
            _ => (Tone::Warning, format!("{name}: {reason}")),
        }
    }
}

impl std::fmt::Display for Issue {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let task = self.task.map(|task| format!(", task {task}")).unwrap_or_default();
        write!(f, "Issue {} ({}{task}) {}", self.id, text::headline(&self.request.text, 50), self.status().1)
    }
}

/// Which of a loop's issues to work on, and for how long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shift {
    /// Until this one has ended or waits.
    One(IssueId),
    /// Until all have.
    Queue,
    /// Until the engine stops: those of one project, or all.
    Standing(Option<PathBuf>),
}
