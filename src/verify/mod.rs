//! Checks: which a project has, and running them on one tree in a workspace that no agent works in.

mod detect;
mod pin;

pub use detect::detect;

use crate::process::{Ending, Job};
use crate::protocol::{
    Blocked, Change, Check, CheckSpec, CheckState, Openings, Permission, Result, TaskHandle, Verification, When,
    now_ms, text,
};
use crate::workspace::{Network, Project, Ran, Role, Workspace, blocking};
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

const KEPT_OUTPUT: usize = 24_000;
const SENT_FOR_REPAIR: usize = 8_000;

/// Marks the checks that are due on this occasion.
pub fn plan(specs: Vec<CheckSpec>, change: &Change, occasion: When) -> Verification {
    let check = |spec: CheckSpec| Check {
        state: if spec.when <= occasion { CheckState::Queued } else { CheckState::Deferred },
        spec,
        exit_code: None,
        duration_ms: None,
        output: String::new(),
        pinned: Vec::new(),
    };
    Verification { tree: change.head.clone(), checks: specs.into_iter().map(check).collect() }
}

/// What to tell the agent, if a failure is one that it could mend.
pub fn repair_note(verification: &Verification) -> Option<String> {
    let is_mendable = |check: &&Check| matches!(check.state, CheckState::Failed | CheckState::TimedOut);
    let failures: Vec<_> = verification.checks.iter().filter(is_mendable).collect();
    let mut note = "The checks failed on your change. Mend the cause; do not weaken them.".to_owned();
    for check in &failures {
        let details = check.details();
        let output = text::abridge(&details, SENT_FOR_REPAIR / failures.len());
        write!(note, "\n\n`{}` {}:\n{output}", check.spec.command, check.state.name()).ok()?;
    }
    (!failures.is_empty()).then_some(note)
}

/// One run of the checks on one tree.
pub struct Run {
    pub project: Arc<Project>,
    pub subdir: PathBuf,
    pub change: Change,
    pub openings: Openings,
    /// Holds the files behind the checks' `lock` names.
    pub locks: PathBuf,
    /// Asked for approvals.
    pub task: TaskHandle,
    pub cancel: CancellationToken,
}

impl Run {
    /// Runs the queued checks in order. `report` sees each step, and at last none is queued or running.
    pub async fn execute(self, mut verification: Verification, report: impl Fn(&Verification)) -> Verification {
        let workspace =
            Workspace::new(self.project.clone(), self.subdir.clone(), Role::Checks, Some(self.change.head.clone()));
        workspace.set_openings(self.openings.clone()).await;
        let queued = |verification: &Verification| {
            verification.checks.iter().position(|check| check.state == CheckState::Queued)
        };
        while let Some(index) = queued(&verification) {
            let mut check = verification.checks[index].clone();
            let show = |check: &Check| {
                let mut now = verification.clone();
                now.checks[index] = check.clone();
                report(&now);
            };
            match self.cancel.run_until_cancelled(self.run(&workspace, &mut check, show)).await {
                Some(Ok(())) => {}
                Some(Err(error)) => (check.state, check.output) = (CheckState::CouldNotRun, error.to_string()),
                None => check.state = CheckState::Cancelled,
            }
            verification.checks[index] = check;
        }
        // Failing to return the folder costs only its warmth.
        workspace.release().await.ok();
        verification
    }

    async fn run(&self, workspace: &Workspace, check: &mut Check, show: impl Fn(&Check)) -> Result<()> {
        let spec = check.spec.clone();
        show(check);
        let _turn = self.take_turn(spec.lock.as_deref()).await?;
        check.state = CheckState::Running { since_ms: now_ms() };
        show(check);
        // An earlier check, such as a formatter, may have rewritten the tree that this one must judge.
        workspace.restore().await?;
        let dir = spec.dir.unwrap_or_else(|| self.subdir.clone());
        let (files, project) = (workspace.plan().await?.layout.files.clone(), self.project.clone());
        let (change, command, folder) = (self.change.clone(), spec.command.clone(), dir.clone());
        check.pinned = blocking(move || pin::apply(&project.objects()?, &change, &folder, &command, &files)).await?;

        let job =
            Job { command: spec.command, dir, timeout: Some(Duration::from_secs(spec.timeout_s)), keep: KEPT_OUTPUT };
        let attempt = |network| {
            let (job, show, check) = (job.clone(), &show, &*check);
            workspace.run(job, network, &self.task, move |output| show(&Check { output, ..check.clone() }))
        };
        let mut ran = attempt(Network::Off).await?;
        if ran.blocked == Some(Blocked::Dependencies) {
            match workspace.fetch(&job.dir, &self.task).await {
                Ok(()) => ran = attempt(Network::Off).await?,
                Err(error) => write!(ran.exit.output, "\n{error}")?,
            }
        }
        if ran.blocked == Some(Blocked::Network)
            && self.task.approve(Permission::Network(job.command.clone())).await.is_ok()
        {
            ran = attempt(Network::On).await?;
        }
        let Ran { exit, blocked } = ran;
        check.exit_code = if let Ending::Code(code) = exit.ending { Some(code) } else { None };
        check.state = match (exit.ending, blocked) {
            (Ending::Code(0), _) => CheckState::Passed,
            (_, Some(blocked)) => CheckState::Blocked(blocked),
            (Ending::TimedOut, _) => CheckState::TimedOut,
            (Ending::NotStarted, _) => CheckState::CouldNotRun,
            (Ending::Code(_), _) if lacks_its_program(&job.command, &exit.output) => CheckState::CouldNotRun,
            _ => CheckState::Failed,
        };
        (check.duration_ms, check.output) = (Some(exit.millis), exit.output);
        Ok(())
    }

    /// Checks that share a lock run one at a time, across tasks and processes.
    async fn take_turn(&self, lock: Option<&str>) -> Result<Option<std::fs::File>> {
        let Some(name) = lock else { return Ok(None) };
        let file = std::fs::File::create(self.locks.join(format!("check-{}", hex::encode(name))))?;
        // Blocking in `lock` could not be cancelled.
        loop {
            match file.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
                locked => return Ok(locked.map(|()| Some(file))?),
            }
        }
    }
}

/// The runner is not installed, which no change to the project's code can mend.
fn lacks_its_program(command: &str, output: &str) -> bool {
    let is_only_line = output.trim().lines().count() == 1;
    let missing = |word: &str| [format!(": {word}: command not found"), format!(": No module named {word}")];
    is_only_line && command.split_whitespace().flat_map(missing).any(|sign| output.trim().ends_with(&sign))
}
