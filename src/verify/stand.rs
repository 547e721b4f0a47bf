//! One tree in a workspace that no agent works in, and checks run on it.

use super::{Run, command, pin, results, steps};
use crate::process::{Ending, Job};
use crate::protocol::{Blocked, Change, Check, CheckState, Permission, Result, Tests, TreeId, now_ms, text};
use crate::workspace::{Network, Objects, Ran, Role, Workspace};
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

const READ_OUTPUT: usize = 16 << 20;
const KEPT_OUTPUT: usize = 24_000;

type Reader = Box<dyn FnOnce(&results::Files) -> Option<Tests> + Send>;

pub struct Stand<'a> {
    run: &'a Run,
    tree: TreeId,
    /// The tree whose definitions of the checks hold.
    pub definitions: TreeId,
    workspace: Arc<Workspace>,
}

impl<'a> Stand<'a> {
    pub fn new(run: &'a Run, tree: &TreeId) -> Self {
        let workspace = Workspace::new(run.project.clone(), run.subdir.clone(), Role::Checks, Some(tree.clone()));
        Self { run, tree: tree.clone(), definitions: run.change.base.clone(), workspace }
    }

    /// Fills in the check's result, and puts it on record.
    pub async fn run(&self, check: &mut Check, show: impl Fn(&Check)) -> Result<()> {
        let (spec, run, workspace) = (check.spec.clone(), self.run, &self.workspace);
        show(check);
        let _turn = self.take_turn(spec.lock.as_deref()).await?;
        check.state = CheckState::Running { since_ms: now_ms() };
        show(check);
        workspace.provide(run.provisions.clone()).await;
        // An earlier check, such as a formatter, may have rewritten the tree that this one must judge.
        workspace.restore().await?;
        let (dir, plan) = (spec.dir.unwrap_or_else(|| run.subdir.clone()), workspace.plan().await?);
        let change = Change { base: self.definitions.clone(), head: self.tree.clone() };
        let (line, folder, files) = (spec.command.clone(), dir.clone(), plan.layout.files.clone());
        check.pinned =
            run.project.with_objects(move |objects| pin::apply(objects, &change, &folder, &line, &files)).await?;

        let timeout = Some(Duration::from_secs(spec.timeout_s));
        let variables = vec![(command::VERBOSE.0.into(), command::VERBOSE.1.into())];
        let job = Job { variables, ..Job::new(command::thorough(&spec.command), &dir, timeout, READ_OUTPUT) };
        // A file's time comes from a coarser clock.
        let began = SystemTime::now() - Duration::from_millis(10);
        let Ran { exit, blocked } = self.attempt(job, |output| show(&Check { output, ..check.clone() })).await?;
        check.exit_code = if let Ending::Code(code) = exit.ending { Some(code) } else { None };
        check.duration_ms = Some(exit.millis);
        let output = Arc::new(workspace.without_secrets(exit.output.clone()).await?);
        check.output = text::abridge(&output, KEPT_OUTPUT).into();
        // What has been taken out must not stay in the other copy.
        check.coloured = exit.coloured.filter(|_| check.output == exit.output);

        let read = |reader: Reader| {
            let (plan, dir, tree) = (plan.clone(), dir.clone(), self.tree.clone());
            run.project.with_objects(move |objects| {
                Ok(reader(&results::Files { root: plan.root(), dir: &dir, all: &|| objects.files(&tree) }))
            })
        };
        check.tests = if output.trim().is_empty() {
            None
        } else {
            read(Box::new(move |files| results::read(&output, files))).await?
        };
        if check.tests.is_none() && (command::is_for_tests(&spec.name, &spec.command) || spec.command.contains("xml")) {
            let mut reports = workspace.xml_files(began).await?;
            for report in &mut reports {
                *report = workspace.without_secrets(std::mem::take(report)).await?;
            }
            check.tests = read(Box::new(move |files| results::junit::read(&reports, files))).await?;
        }
        if let Some(tests) = check.tests.as_mut().filter(|tests| !tests.failures.is_empty()) {
            let (trees, line) = ([self.definitions.clone(), self.tree.clone()], spec.command.clone());
            let goes_on = move |objects: &Objects| {
                Ok(trees.iter().any(|tree| steps::go_on_after_tests(objects, tree, &dir, &line)))
            };
            tests.is_cut_short |= run.project.with_objects(goes_on).await?;
        }
        let unbuilt = if exit.ending.is_success() { self.unbuilt_for(&spec.command).await? } else { None };
        check.state = match (exit.ending, blocked.or(unbuilt)) {
            (Ending::Code(0), None) => CheckState::Passed,
            (_, Some(blocked)) => CheckState::Blocked(blocked),
            (Ending::TimedOut, _) => CheckState::TimedOut,
            (Ending::NotStarted, _) => CheckState::CouldNotRun,
            (Ending::Code(_), _) if lacks_its_program(&spec.command, &check.output) => {
                check.output += "Install it, or name the project's checks under [checks] in .muster.toml.";
                CheckState::CouldNotRun
            }
            _ => CheckState::Failed,
        };
        run.store.record_check(
            &run.project.root,
            &self.tree,
            &(&run.provisions, &run.subdir),
            check,
            self.tree == run.change.head,
        )
    }

    /// A pass of Python's tests says nothing of a change to an extension module that was never built.
    async fn unbuilt_for(&self, command: &str) -> Result<Option<Blocked>> {
        if !["pytest", "unittest"].iter().any(|runner| command.contains(runner)) {
            return Ok(None);
        }
        let (base, tree) = (self.run.change.base.clone(), self.tree.clone());
        let changed = self.run.project.with_objects(move |objects| objects.changed_paths(&base, &tree)).await?;
        let is_native = |path: &String| pattern!(r"\.([ch](pp|xx|c)?|pyx|pxd|rs)$").is_match(path);
        if changed.names().iter().any(is_native) { self.workspace.unbuilt().await } else { Ok(None) }
    }

    /// Tries again after fetching dependencies, or with the network, where that is what it lacked and is allowed.
    async fn attempt(&self, job: Job, show: impl Fn(String)) -> Result<Ran> {
        let (workspace, task) = (&self.workspace, &self.run.task);
        let attempt = |network| workspace.run(job.clone(), network, task, &show);
        let mut ran = attempt(Network::Off).await?;
        if ran.blocked == Some(Blocked::Dependencies) {
            match workspace.fetch(&job.dir, task).await {
                Ok(()) => ran = attempt(Network::Off).await?,
                Err(error) => write!(ran.exit.output, "\n{error}")?,
            }
        }
        if ran.blocked == Some(Blocked::Network) && task.approve(Permission::Network(job.command.clone())).await.is_ok()
        {
            ran = attempt(Network::On).await?;
        }
        Ok(ran)
    }

    /// Whether the checks so far have made files that a later one could read.
    pub async fn has_new_files(&self) -> Result<bool> {
        Ok(self.workspace.snapshot().await? != self.tree
            || self.workspace.outputs().await?.is_some_and(|made| !made.is_empty()))
    }

    /// Failing to return the folder costs only its warmth.
    pub async fn leave(self) {
        self.workspace.release().await.ok();
    }

    /// Checks that share a lock run one at a time, across tasks and processes.
    async fn take_turn(&self, lock: Option<&str>) -> Result<Option<std::fs::File>> {
        let Some(name) = lock else { return Ok(None) };
        let file = std::fs::File::create(self.run.locks.join(format!("check-{}", hex::encode(name))))?;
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
