//! Checks, and the verdict that their results give on one tree.

use super::{Age, Base, Bite, Blocked, Flag, Tests, Tone, TreeId, text};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckSpec {
    pub name: String,
    pub command: String,
    /// Where it runs, relative to the project's root. Absent means the task's folder.
    pub dir: Option<PathBuf>,
    /// Absent means every turn, or on accept once it has proved slow.
    pub when: Option<When>,
    pub timeout_s: u64,
    pub lock: Option<String>,
}

impl CheckSpec {
    pub fn new(name: impl Into<String>, command: impl Into<String>) -> Self {
        Self { name: name.into(), command: command.into(), timeout_s: 600, ..Self::default() }
    }
}

/// Ordered: each occasion also runs the checks of the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Turn,
    Accept,
    Manual,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verification {
    pub tree: TreeId,
    pub checks: Vec<Check>,
    /// Those read from the diff. Each check has the ones that its runs showed.
    pub flags: Vec<Flag>,
    /// What is being done besides the checks themselves, while the verdict waits for it.
    pub stage: Option<String>,
    pub bite: Option<Bite>,
    /// The agent's words, where they claim a pass that the checks do not bear out.
    pub claim: Option<String>,
}

impl Verification {
    /// Absent while a check is still to finish.
    pub fn verdict(&self) -> Option<Verdict> {
        let any = |test: fn(&Check) -> bool| self.checks.iter().any(test);
        if self.stage.is_some() || any(|check| matches!(check.state, CheckState::Queued | CheckState::Running { .. })) {
            None
        } else if any(|check| check.has_failed() && !check.has_only_old_failures()) {
            Some(Verdict::Failed)
        } else if self.all_flags().next().is_some() && any(Check::has_run) {
            Some(Verdict::Suspect)
        } else if any(Check::has_failed) {
            Some(Verdict::NoRegressions)
        } else if any(Check::is_owed) || !any(Check::has_run) {
            Some(Verdict::Unverified)
        } else {
            Some(Verdict::Verified)
        }
    }

    /// Every check that an accept needs has run.
    pub fn is_complete(&self) -> bool {
        self.verdict().is_some() && !self.checks.iter().any(Check::is_owed)
    }

    pub fn was_stopped(&self) -> bool {
        self.checks.iter().any(|check| check.state == CheckState::Cancelled)
    }

    pub fn all_flags(&self) -> impl Iterator<Item = &Flag> {
        self.flags.iter().chain(self.checks.iter().flat_map(|check| &check.flags))
    }

    /// The verdict, with what must stand beside it.
    pub fn headline(&self) -> String {
        let skipped: u32 = self.checks.iter().filter_map(|check| Some(check.tests.as_ref()?.skipped)).sum();
        let parts = [
            Some(self.verdict().map_or("running", Verdict::name).to_owned()),
            (skipped > 0).then(|| format!("{skipped} skipped")),
            self.checks.iter().any(|check| check.is_flaky).then(|| "flaky".into()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    /// For someone about to decide.
    pub fn summary(&self) -> (Tone, String) {
        let (headline, shortfall) = (self.headline(), self.shortfall());
        let headline = format!("{}{}", headline[..1].to_uppercase(), &headline[1..]);
        match self.verdict() {
            None => (Tone::Warning, "The checks are still running.".into()),
            Some(Verdict::Verified) => (Tone::Success, format!("{headline}: every check passed on this tree.")),
            Some(Verdict::Failed) => (Tone::Error, format!("{headline}: {shortfall}.")),
            Some(_) if shortfall.is_empty() => (Tone::Warning, format!("{headline}: no check has run.")),
            Some(_) => (Tone::Warning, format!("{headline}: {shortfall}.")),
        }
    }

    /// One sentence on what keeps the tree from being verified.
    pub fn shortfall(&self) -> String {
        let failed = self.checks.iter().filter(|check| check.has_failed());
        let failed = failed.map(|check| format!("{} {}", check.spec.name, check.result()));
        let owed = self.checks.iter().filter(|check| check.is_owed());
        let owed = owed.map(|check| format!("{} has yet to run", check.spec.name));
        let flags = self.all_flags().map(|flag| flag.detail.clone());
        text::abridge(&failed.chain(flags).chain(owed).take(4).collect::<Vec<_>>().join("; "), 600).into()
    }

    /// The run will never finish. A pass that has not been compared with the base does not count either.
    pub fn abandon(&mut self) {
        if self.verdict().is_none() {
            self.stage = None;
            let is_open = |check: &&mut Check| !check.has_failed() && check.state != CheckState::Deferred;
            self.checks.iter_mut().filter(is_open).for_each(|check| check.state = CheckState::Cancelled);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub spec: CheckSpec,
    pub state: CheckState,
    pub exit_code: Option<i32>,
    pub duration_ms: Option<u64>,
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coloured: Option<super::Coloured>,
    /// Files whose definition of this check was taken from the starting tree, since the change alters it.
    pub pinned: Vec<String>,
    /// Absent where the output holds no counts.
    pub tests: Option<Tests>,
    pub base: Option<Base>,
    pub flags: Vec<Flag>,
    /// It has both failed and passed on this tree.
    pub is_flaky: bool,
    /// How long it last took, where that is why it waits for the accept.
    pub slow_ms: Option<u64>,
}

impl Check {
    pub fn has_failed(&self) -> bool {
        matches!(
            self.state,
            CheckState::Failed | CheckState::TimedOut | CheckState::Blocked(_) | CheckState::CouldNotRun
        )
    }

    /// It ran to its own end.
    pub fn has_run(&self) -> bool {
        matches!(self.state, CheckState::Passed | CheckState::Failed)
    }

    /// Whatever fails here fails on the base too.
    pub fn is_already_failing(&self) -> bool {
        self.state == CheckState::Failed && self.base.as_ref().is_some_and(|base| base.fails_alike)
    }

    pub fn has_old_failure(&self) -> bool {
        self.is_already_failing()
            || self.tests.iter().flat_map(|tests| &tests.failures).any(|it| it.age == Some(Age::Old))
    }

    /// It is already failing, and no test that did not run could hide a new failure.
    fn has_only_old_failures(&self) -> bool {
        self.is_already_failing() && self.tests.as_ref().is_some_and(|tests| tests.ran() > 0 && !tests.is_cut_short)
    }

    /// Such as "failed: 39 passed, 2 failed (1 new)".
    pub fn result(&self) -> String {
        let notes = [self.tests.as_ref().map(Tests::to_string), self.remark().map(Into::into)];
        match notes.into_iter().flatten().collect::<Vec<_>>().join(", ") {
            notes if notes.is_empty() => self.state.name().into(),
            notes => format!("{} ({notes})", self.state.name()),
        }
    }

    /// What the state and the counts do not say.
    pub fn remark(&self) -> Option<&'static str> {
        let has_names = self.tests.as_ref().is_some_and(|tests| !tests.failures.is_empty());
        match self.base.as_ref().filter(|_| self.state == CheckState::Failed) {
            _ if self.is_flaky => Some("flaky"),
            Some(base) if base.fails_alike && has_names && !self.has_only_old_failures() => {
                Some("already failing, but what follows may not have run")
            }
            Some(base) if base.fails_alike => Some("already failing"),
            Some(_) if has_names => None,
            Some(base) if base.passed => Some("new"),
            Some(_) => Some("the base fails too, in another way"),
            None => None,
        }
    }

    /// The output, followed by what else a reader needs to make sense of it.
    pub fn details(&self) -> String {
        let blocked = if let CheckState::Blocked(blocked) = &self.state { Some(blocked.to_string()) } else { None };
        let pinned = self
            .pinned
            .iter()
            .map(|file| format!("The change alters this check in {file}. It ran as it was defined before."));
        [self.output.trim_end().to_owned()].into_iter().chain(blocked).chain(pinned).collect::<Vec<_>>().join("\n")
    }

    /// What the runner said of the first failures, which a long output may bury.
    pub fn stories(&self) -> String {
        let failures = self.tests.iter().flat_map(|tests| &tests.failures).filter(|it| !it.story.is_empty());
        let is_due = |it: &&super::Failure| it.age != Some(Age::Old) || self.is_already_failing();
        failures.filter(is_due).map(|failure| format!("{}\n\n", failure.story)).collect()
    }

    /// It has yet to run before the tree can be verified.
    pub fn is_owed(&self) -> bool {
        self.state == CheckState::Cancelled
            || (self.state == CheckState::Deferred && self.spec.when != Some(When::Manual))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    /// Its occasion has not come.
    #[default]
    Deferred,
    Queued,
    Running {
        since_ms: i64,
    },
    Passed,
    Failed,
    TimedOut,
    Blocked(Blocked),
    CouldNotRun,
    Cancelled,
}

impl CheckState {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Deferred => "not run yet",
            Self::Queued => "queued",
            Self::Running { .. } => "running",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Blocked(_) => "blocked",
            Self::CouldNotRun => "could not run",
            Self::Cancelled => "cancelled",
        }
    }
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Verified,
    Unverified,
    NoRegressions,
    Suspect,
    Failed,
}

impl Verdict {
    pub const ALL: [Self; 5] = [Self::Verified, Self::Unverified, Self::NoRegressions, Self::Suspect, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Unverified => "unverified",
            Self::NoRegressions => "no-regressions",
            Self::Suspect => "suspect",
            Self::Failed => "failed",
        }
    }

    /// The checks ran, and did not give a clean pass.
    pub fn is_adverse(self) -> bool {
        self > Self::Unverified
    }
}
