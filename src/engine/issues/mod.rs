//! The issue loop's queue: what is in it, and which process takes up what.

mod briefs;
mod course;
mod run;

use super::{Engine, locked};
use crate::agent::Kind;
use crate::config::{self, Paths};
use crate::protocol::{
    Answer, Ceilings, Context, Error, Event, Issue, IssueId, IssueRequest, IssueState, LoopId, LoopTerms, Purse,
    Request, Result, Shift, Step, TaskId, now_ms,
};
use crate::workspace::Location;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// Only a workstation hears what other processes do to an issue. Any other waiting is by looking.
const NAP: Duration = Duration::from_millis(250);
const LONG_NAP: Duration = Duration::from_secs(1);
/// How far down the queue it looks for one that can go.
const LOOKAHEAD: usize = 100;
const LONGEST_REQUEST: usize = 100_000;

/// The issues that this process is running.
#[derive(Default)]
pub struct Runs {
    cancels: Mutex<HashMap<IssueId, CancellationToken>>,
    closing: CancellationToken,
    all: TaskTracker,
}

impl Runs {
    /// Each goes back into the queue, to carry on from where it is.
    pub async fn close(&self) {
        self.closing.cancel();
        self.all.close();
        self.all.wait().await;
    }

    pub fn is_idle(&self) -> bool {
        self.all.is_empty()
    }
}

impl Engine {
    pub(super) fn open_loop(&self, file: Option<PathBuf>) -> Result<(LoopId, LoopTerms)> {
        let Some(file) = file else { return Ok((LoopId::OWN, self.loop_terms(LoopId::OWN)?)) };
        let (mut terms, file): (LoopTerms, _) = (config::files::read_json(&file)?, file.canonicalize()?);
        for path in [&mut terms.state_dir, &mut terms.workspace_root, &mut terms.worktree_root].into_iter().flatten() {
            *path = config::resolve(&*path, file.parent().unwrap_or(&file));
        }
        let key = terms.state_dir.as_deref().map_or_else(|| Ok(file.display().to_string()), identity)?;
        Ok((self.store.save_loop(&key, &terms)?, terms))
    }

    pub(super) fn loop_terms(&self, looped: LoopId) -> Result<LoopTerms> {
        // No project's file can speak for the user's own loop.
        self.terms_of(looped, &self.rules(&self.setup.paths.state)?.config.settings)
    }

    /// Whatever would fail at night fails here.
    pub(super) fn add_issue(&self, looped: LoopId, mut request: IssueRequest, ceilings: Ceilings) -> Result<Issue> {
        let terms = self.loop_terms(looped)?;
        let size = request.required_obligations.iter().chain([&request.text]).map(String::len).sum::<usize>();
        if request.text.trim().is_empty() || size > LONGEST_REQUEST {
            return Err(Error::usage(format!("a request needs a text, of at most {LONGEST_REQUEST} bytes")));
        }
        let real = |path: &Path| path.canonicalize().context(|| format!("cannot use {}", path.display()));
        request.workspace_path = real(&request.workspace_path)?;
        if let Some(within) = terms.workspace_root.as_deref().map(real).transpose()?
            && !request.workspace_path.starts_with(&within)
        {
            return Err(Error::usage(format!(
                "{} is outside the loop's workspaceRoot, {}",
                request.workspace_path.display(),
                within.display()
            )));
        }
        let Location { root, subdir } = self.locate(&request.workspace_path)?;
        let rules = self.project(&root).check_is_workable().and_then(|()| self.rules(&root))?;
        for step in Step::ROLES {
            if let Kind::Shell = rules.kind(&terms.options(step)).context(|| format!("the {step} cannot start"))? {
                return Err(Error::usage(format!("the shell agent cannot be the {step}")));
            }
        }
        terms.acceptance_checks.iter().try_for_each(|check| check.spec().map(drop))?;
        let (created_ms, updated_ms) = (now_ms(), now_ms());
        let new = Issue {
            looped,
            request: request.clone(),
            root,
            subdir,
            ceilings,
            created_ms,
            updated_ms,
            ..Issue::default()
        };
        let issue = self.store.add_issue(new)?;
        if issue.request != request {
            let id = request.request_id.unwrap_or_default();
            return Err(Error::new(format!("conflict: the request {id} is issue {}, with other content", issue.id))
                .hint("Give it another requestId."));
        }
        self.announce_issue(&issue);
        Ok(issue)
    }

    pub(super) fn issues(&self, looped: Option<LoopId>, folder: Option<PathBuf>) -> Result<Vec<Issue>> {
        let root = folder.map(|folder| self.locate(&folder)).transpose()?.map(|location| location.root);
        self.requeue_orphans().and_then(|()| self.store.issues(looped, root.as_deref()))
    }

    pub(super) fn answer_issue(&self, id: IssueId, number: usize, text: String) -> Result<Issue> {
        if text.trim().is_empty() {
            return Err(Error::usage("the answer is empty"));
        }
        self.change_issue(id, |issue| {
            if issue.question().is_none_or(|(waiting, _)| waiting != number) {
                return Err(Error::new(format!("issue {id} is not waiting for an answer to question {number}")));
            }
            (issue.questions[number - 1].1, issue.state) = (Some(text), IssueState::Queued);
            Ok(())
        })
    }

    /// What the user says to the task of an issue that asks is the answer. Returns whether it was one.
    pub(super) fn take_as_answer(&self, task: TaskId, text: &str) -> Result<bool> {
        let asking = self.store.issue_of(task, IssueState::AwaitingUser)?.filter(|_| self.is_attended());
        asking
            .map(|issue| self.answer_issue(issue.id, issue.questions.len(), text.into()))
            .transpose()
            .map(|it| it.is_some())
    }

    /// Returns once its tasks have stopped.
    pub(super) async fn cancel_issue(&self, id: IssueId) -> Result<Issue> {
        self.requeue_orphans()?;
        while let changed = self.rescheduled.notified()
            && let Some(cancel) = { locked(&self.issue_runs.cancels).get(&id).cloned() }
        {
            cancel.cancel();
            changed.await;
        }
        self.change_issue(id, |issue| {
            (!issue.state.is_final()).then(|| issue.end(IssueState::Cancelled, course::CANCELLED));
            Ok(())
        })
    }

    pub(super) fn retry_issue(&self, id: IssueId) -> Result<Issue> {
        self.change_issue(id, Issue::retry)
    }

    fn change_issue(&self, id: IssueId, change: impl FnOnce(&mut Issue) -> Result<()>) -> Result<Issue> {
        self.store.change_issue(id, self.setup.process, change).inspect(|issue| self.announce_issue(issue))
    }

    fn announce_issue(&self, issue: &Issue) {
        self.bus.publish(Event::Issue { issue: issue.clone().into() });
        self.rescheduled.notify_waiters();
    }

    /// Whoever takes one up next finds out how far it had got.
    pub(super) fn requeue_orphans(&self) -> Result<()> {
        let running = self.store.running_issues()?.into_iter();
        for (id, process) in running.filter(|(_, process)| self.setup.paths.presence(*process).is_none()) {
            let requeue = |issue: &mut Issue| {
                if issue.state == IssueState::Running {
                    issue.state = IssueState::Queued
                }
                Ok(())
            };
            // Another process may have done so, and taken it.
            self.store.change_issue(id, process, requeue).ok();
        }
        Ok(())
    }

    pub(super) async fn pump(self: &Arc<Self>, looped: LoopId, shift: Shift) -> Result<()> {
        let root = match &shift {
            Shift::Standing(Some(folder)) => Some(self.locate(folder)?.root),
            _ => None,
        };
        let (is_standing, mut asking) = (matches!(shift, Shift::Standing(_)), HashMap::new());
        while !self.issue_runs.closing.is_cancelled() {
            let changed = self.rescheduled.notified();
            let outlook = self.take_up_issues(looped, root.as_deref(), &shift);
            let nap = match outlook {
                Ok(Outlook::Busy) => NAP,
                _ if !is_standing => return outlook.map(drop),
                Ok(Outlook::Empty) if root.is_some() => Duration::MAX,
                _ => LONG_NAP,
            };
            if self.is_attended()
                && let Ok(waiting) = self.store.issues_in(IssueState::AwaitingUser, looped, root.as_deref(), LOOKAHEAD)
            {
                self.put_questions(waiting, &mut asking);
            }
            tokio::time::timeout(nap, changed).await.ok();
        }
        Ok(())
    }

    fn take_up_issues(self: &Arc<Self>, looped: LoopId, root: Option<&Path>, shift: &Shift) -> Result<Outlook> {
        self.requeue_orphans()?;
        let in_state = |state| match shift {
            Shift::One(id) => {
                self.store.issue(*id).map(|issue| Vec::from_iter((issue.state == state).then_some(issue)))
            }
            _ => self.store.issues_in(state, looped, root, LOOKAHEAD),
        };
        // There the user can be asked for approvals.
        let is_for_a_workstation = |issue: &Issue| {
            (looped, shift) == (LoopId::OWN, &Shift::Standing(None))
                && self.setup.paths.workstations().iter().any(|(_, project)| *project == issue.root)
        };
        let mut outlook = Outlook::Empty;
        for issue in in_state(IssueState::Queued)? {
            outlook = Outlook::Held;
            match issue.blocked {
                Some(reached) if self.shortfall(reached, &issue.root)?.is_none() => {}
                Some(reached) if matches!(reached.purse, Purse::Task(_)) => continue,
                // The others would only get as far as the same ceiling.
                Some(_) => break,
                None => {}
            }
            if issue.task.is_some_and(|task| self.is_open_elsewhere(task)) || is_for_a_workstation(&issue) {
                continue;
            }
            let most = self.loop_terms(looped)?.concurrency.0;
            let taken = (!self.issue_runs.closing.is_cancelled())
                .then(|| self.store.take_issue(issue.id, self.setup.process, most));
            let Some(issue) = taken.transpose()?.flatten() else { return Ok(Outlook::Busy) };
            let cancel = CancellationToken::new();
            locked(&self.issue_runs.cancels).insert(issue.id, cancel.clone());
            self.issue_runs.all.spawn(run::take_through(self.clone(), issue, cancel));
        }
        Ok(if in_state(IssueState::Running)?.is_empty() { outlook } else { Outlook::Busy })
    }

    /// Keeps the moderators' questions in the one queue. One that the user skips is not put again.
    fn put_questions(
        self: &Arc<Self>,
        waiting: Vec<Issue>,
        asking: &mut HashMap<(IssueId, usize), AbortOnDropHandle<()>>,
    ) {
        let open = HashSet::<_>::from_iter(waiting.iter().map(|issue| (issue.id, issue.questions.len())));
        asking.retain(|key, _| open.contains(key));
        for issue in waiting {
            let (Some((number, text)), Some(task), engine) = (issue.question(), issue.task, self.clone()) else {
                continue;
            };
            let request = Request::Question { text: format!("Issue {}: {text}", issue.id), choices: Vec::new() };
            let ask = async move {
                if let Some(Answer::Reply(text)) = engine.put_to_user(task, request).await {
                    engine.answer_issue(issue.id, number, text).ok();
                }
            };
            asking.entry((issue.id, number)).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(ask)));
        }
    }
}

enum Outlook {
    Empty,
    /// What is queued waits for a ceiling, or for a task that another Muster has open.
    Held,
    Busy,
}

/// A name kept in the folder, so that the loop moves with it, and starts afresh without it.
fn identity(folder: &Path) -> Result<String> {
    let file = folder.join("muster-loop");
    if !file.exists() {
        Paths::create(folder)?;
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        std::fs::write(&draft, format!("{:032x}\n", fastrand::u128(..)))?;
        // Of two first starts, one wins.
        draft.persist_noclobber(&file).ok();
    }
    std::fs::read_to_string(&file).map(|name| name.trim().into()).context(|| format!("cannot read {}", file.display()))
}
