//! Checks: which a project has, running them on one tree, and the evidence beyond their exit codes.

mod claim;
mod command;
mod compare;
mod detect;
mod flags;
mod graft;
mod pin;
pub mod repair;
mod results;
mod stand;
mod steps;
pub mod syntax;

pub use claim::claim;
pub use detect::{Source, detect};

use crate::protocol::{Change, Check, CheckSpec, CheckState, Result, TaskHandle, TreeId, Verification, When};
use crate::store::Store;
use crate::workspace::{Project, Provisions};
use stand::Stand;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// What the store has measured of one project's checks.
pub struct Pace<'a> {
    pub store: &'a Store,
    pub root: &'a Path,
    /// A check that last took longer waits for the accept.
    pub slow_ms: u64,
}

/// Marks the checks that are due on this occasion.
pub fn plan(specs: Vec<CheckSpec>, tree: &TreeId, occasion: When, pace: &Pace) -> Result<Verification> {
    let check = |spec: CheckSpec| {
        let last_ms = if spec.when.is_none() { pace.store.last_duration(pace.root, &spec)? } else { None };
        let slow_ms = last_ms.filter(|millis| *millis > pace.slow_ms);
        let when = spec.when.unwrap_or(if slow_ms.is_some() { When::Accept } else { When::Turn });
        let state = if when <= occasion { CheckState::Queued } else { CheckState::Deferred };
        Ok(Check { state, spec, slow_ms, ..Check::default() })
    };
    Ok(Verification {
        tree: tree.clone(),
        checks: specs.into_iter().map(check).collect::<Result<_>>()?,
        ..Verification::default()
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Earlier {
    /// A result that is on record for the base is not measured again.
    Reuse,
    Ignore,
}

/// One run of the checks on one change.
pub struct Run {
    pub project: Arc<Project>,
    pub subdir: PathBuf,
    pub change: Change,
    pub provisions: Provisions,
    pub store: Store,
    pub earlier: Earlier,
    /// Holds the files behind the checks' `lock` names.
    pub locks: PathBuf,
    /// Asked for approvals.
    pub task: TaskHandle,
    pub cancel: CancellationToken,
}

impl Run {
    /// Runs the queued checks in order, then compares them with the base. `report` sees each step.
    /// The verdict is in before the new tests are tried on the old code.
    pub async fn execute(self, mut verification: Verification, report: impl Fn(&Verification)) -> Verification {
        let (change, specs) =
            (self.change.clone(), Vec::from_iter(verification.checks.iter().map(|check| check.spec.clone())));
        let findings = self.project.with_objects(move |objects| flags::read(objects, &change, &specs));
        let due: Vec<_> = (0..verification.checks.len())
            .filter(|index| verification.checks[*index].state == CheckState::Queued)
            .collect();
        let (findings, builders) = tokio::join!(findings, self.run_on_head(&mut verification, &due, &report));
        verification.stage = Some("Reading the change".into());
        let mut comparison = compare::Comparison { run: &self, builders, findings: flags::Findings::default() };
        let weigh = async {
            comparison.findings = findings?;
            verification.flags = comparison.findings.flags.clone();
            comparison.weigh(&mut verification, &due, &report).await
        };
        match self.cancel.run_until_cancelled(weigh).await {
            Some(Ok(())) => verification.stage = None,
            None => verification.abandon(),
            Some(Err(error)) => {
                verification.stage = None;
                for check in verification.checks.iter_mut().filter(|check| check.state == CheckState::Passed) {
                    (check.state, check.output) = (
                        CheckState::CouldNotRun,
                        format!("It passed, but could not be compared with the base: {error}"),
                    );
                }
            }
        }
        report(&verification);
        // This only informs, so a failure of it leaves it unsaid.
        let bite = self.cancel.run_until_cancelled(comparison.bite(&verification, &due)).await;
        verification.bite = bite.and_then(Result::ok).flatten().or(verification.bite);
        verification
    }

    /// Returns the checks that left files behind, which later ones may need.
    async fn run_on_head(
        &self,
        verification: &mut Verification,
        due: &[usize],
        report: &impl Fn(&Verification),
    ) -> Vec<usize> {
        let (stand, mut builders) = (Stand::new(self, &self.change.head), Vec::new());
        for index in due.iter().copied() {
            let mut check = verification.checks[index].clone();
            let show = |check: &Check| {
                let mut now = verification.clone();
                now.checks[index] = check.clone();
                report(&now);
            };
            let run = async {
                stand.run(&mut check, show).await?;
                check.is_flaky =
                    check.has_run() && self.store.has_differed(&self.project.root, &self.change.head, &check)?;
                builders.extend((due.last() != Some(&index) && stand.has_new_files().await?).then_some(index));
                Result::<()>::Ok(())
            };
            match self.cancel.run_until_cancelled(run).await {
                Some(Ok(())) => {}
                Some(Err(error)) => (check.state, check.output) = (CheckState::CouldNotRun, error.to_string()),
                None => check.state = CheckState::Cancelled,
            }
            verification.checks[index] = check;
        }
        stand.leave().await;
        builders
    }
}
