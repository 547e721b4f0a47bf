//! Takes one issue through its steps. Each is on record before it starts, so that after a crash none is taken twice.

use super::{briefs, course};
use crate::engine::{Engine, Live, locked};
use crate::protocol::{
    Entry, Error, ErrorKind, Issue, IssueState, LoopTerms, Options, Result, State, Step, Task, Verdict, final_answer,
};
use crate::workspace::Location;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

struct Run {
    engine: Arc<Engine>,
    issue: Issue,
    /// The implementer's task.
    root: Option<Arc<Live>>,
}

pub async fn take_through(engine: Arc<Engine>, issue: Issue, cancel: CancellationToken) {
    let mut run = Run { engine: engine.clone(), issue, root: None };
    let (is_cut, outcome) = match run.open().await {
        Ok(root) => tokio::select! {
            biased;
            () = cancel.cancelled() => (true, Err(course::CANCELLED.to_owned())),
            () = engine.issue_runs.closing.cancelled() => (true, Ok(Ok(()))),
            () = root.gone.cancelled() => (false, Err(format!("task {} was closed", root.id))),
            outcome = run.work(&root) => (false, Ok(outcome)),
        },
        Err(error) => (false, Ok(Err(error))),
    };
    if let Some(root) = run.root.as_ref().filter(|_| is_cut) {
        root.stop().await;
    }
    let issue = &mut run.issue;
    match outcome {
        Err(why) => issue.end(IssueState::Cancelled, why),
        Ok(Err(error)) if !matches!(error.kind, ErrorKind::Elsewhere(_)) => {
            issue.end(IssueState::Failed, error.to_string())
        }
        Ok(_) if issue.state == IssueState::Running => {
            let is_stopped = |(_, task): &(Step, _)| engine.task(*task).is_ok_and(|task| task.state == State::Stopped);
            issue.may_go_on |= is_cut && issue.turns.last().is_some_and(is_stopped);
            issue.state = IssueState::Queued;
        }
        Ok(_) => {}
    }
    issue.denials = run.root.as_ref().map(|root| root.task().denials).unwrap_or_default();
    // Its task is free before another process can take the issue.
    run.leave().await.ok();
    locked(&engine.issue_runs.cancels).remove(&run.issue.id);
    // Until this is stored, the issue counts as running.
    while run.save().is_err() && !engine.issue_runs.closing.is_cancelled() {
        tokio::time::sleep(super::LONG_NAP).await;
    }
    engine.rescheduled.notify_waiters();
}

impl Run {
    fn save(&self) -> Result<()> {
        let replace = |stored: &mut Issue| {
            stored.clone_from(&self.issue);
            Ok(())
        };
        self.engine.change_issue(self.issue.id, replace).map(drop)
    }

    async fn open(&mut self) -> Result<Arc<Live>> {
        let (engine, issue) = (&self.engine, &mut self.issue);
        let terms = engine.loop_terms(issue.looped)?;
        let root = match issue.task {
            Some(task) => engine.own(task).await?,
            None => {
                let location = Location { root: issue.root.clone(), subdir: issue.subdir.clone() };
                let options =
                    Options { ceilings: issue.ceilings.clone(), ..options(engine, issue, &terms, Step::Implementer)? };
                engine.create(engine.blank_task(location, &issue.request.text, options), None)?
            }
        };
        (issue.task, self.root) = (Some(root.id), Some(root.clone()));
        let checks = terms.acceptance_checks.iter().map(|check| check.spec()).collect::<Result<_>>()?;
        // The loop counts the repairs itself.
        root.update(|task| {
            (task.looped, task.options.repairs, task.options.checks, task.closed) =
                (Some(issue.looped), Some(0), checks, false)
        })?;
        self.save().map(|()| root)
    }

    async fn leave(&self) -> Result<()> {
        let (Some(root), issue) = (self.root.as_ref().filter(|root| !root.gone.is_cancelled()), &self.issue) else {
            return Ok(());
        };
        // Its further calls would be outside the loop's ceilings.
        root.stop_summary();
        let (tone, status) = issue.status();
        let report = issue
            .report
            .as_ref()
            .filter(|_| issue.state != IssueState::Chat)
            .map(|text| format!("\n\nThe reporter: {text}"));
        root.notify(tone, format!("Issue {} {status}{}", issue.id, report.unwrap_or_default()))?;
        root.update(|task| {
            (task.looped, task.options.repairs, task.closed) = (None, None, issue.state == IssueState::Chat);
            task.unfinished = Some(issue.state).filter(|state| *state != IssueState::Completed);
        })?;
        // The user may have given it something to do.
        if root.is_at_rest() { self.engine.release(root).await } else { Ok(()) }
    }

    async fn work(&mut self, root: &Arc<Live>) -> Result<()> {
        while self.issue.state == IssueState::Running {
            let terms = self.engine.loop_terms(self.issue.looped)?;
            if !self.issue.is_in_turn {
                root.wait().await;
                let (change, issue) = (root.catch_up().await?, &mut self.issue);
                // A clean round belongs to one tree, and the user can change that at any time.
                let relies =
                    matches!(issue.step, Step::Tester | Step::Reviewer) || issue.ending == Some(IssueState::Completed);
                if issue.step == Step::Checks || (relies && issue.tree.as_ref() != Some(&change.head)) {
                    (issue.step, issue.ending, issue.reason) = (Step::Checks, None, None);
                    if change.base == change.head && root.task().landings == 0 {
                        issue.take_no_change();
                        continue;
                    }
                    let standing: &[_] = if std::mem::take(&mut issue.may_go_on) { &[] } else { &[Verdict::Failed] };
                    let run = root.verdict_on(change.clone(), standing).await?;
                    issue.take_checks(change.head, run.as_ref(), &terms);
                    self.save_if_running()?;
                    continue;
                }
                let options = options(&self.engine, issue, &terms, issue.step)?;
                let task = match issue.step {
                    Step::Implementer => root.id,
                    step => {
                        root.add_onlooker(Task { options, title: step.to_string(), ..Task::default() }, change.head)?.id
                    }
                };
                issue.turns.push((issue.step, task));
                issue.is_in_turn = true;
                self.save()?;
            }
            if let Some(answer) = self.take_turn(root).await? {
                self.issue.take_answer(&answer, &terms);
            }
            self.save_if_running()?;
        }
        Ok(())
    }

    fn save_if_running(&self) -> Result<()> {
        if self.issue.state == IssueState::Running { self.save() } else { Ok(()) }
    }

    /// Begins the turn that is on record, or finds out how far it had got. Without an answer, the issue has left `Running`.
    async fn take_turn(&mut self, root: &Arc<Live>) -> Result<Option<String>> {
        let (number, step) = (self.issue.turns.len(), self.issue.step);
        let live =
            self.engine.own(self.issue.turns.last().ok_or_else(|| Error::new("no step is on record"))?.1).await?;
        let (task, may_go_on) = (live.task(), std::mem::take(&mut self.issue.may_go_on));
        let is_due = match &task.state {
            _ if task.issue_turn != number => self.brief(root, &live, number).await.map(|()| true)?,
            State::Interrupted if !may_go_on && self.is_uncertain(&live)? => {
                let why = format!("Muster ended while the {step}, task {}, had a call in flight", live.id);
                self.issue.end(IssueState::OutcomeUnknown, why);
                return Ok(None);
            }
            State::Interrupted if !may_go_on && self.has_answered(&task)? => {
                live.update(|task| task.state = State::Idle).map(|()| false)?
            }
            State::Interrupted => live.carry_on_later().map(|()| true)?,
            State::Stopped | State::Failed(_) if may_go_on => live.carry_on_later().map(|()| true)?,
            _ => false,
        };
        if is_due {
            live.update(|task| task.state = State::Working)?;
            may_go_on.then(|| self.save()).transpose()?;
            live.begin_turn();
        }
        match live.wait().await.state {
            State::Idle => {
                let items = self.engine.store.items(live.id, None, 50)?.items;
                return Ok(Some(final_answer(&items).unwrap_or_default().into()));
            }
            State::Failed(error @ Error { kind: ErrorKind::Ceiling(reached), .. }) if self.issue.ending.is_none() => {
                let issue = &mut self.issue;
                (issue.state, issue.blocked, issue.reason, issue.may_go_on) =
                    (IssueState::Queued, Some(reached), Some(error.to_string()), true);
            }
            State::Failed(error) => self.issue.end(IssueState::Failed, format!("the {step} failed: {error}")),
            _ => self.issue.end(IssueState::Cancelled, format!("task {} was stopped", live.id)),
        }
        Ok(None)
    }

    /// Only the request is the user's word. What other agents wrote must not be remembered as that.
    async fn brief(&self, root: &Live, live: &Live, number: usize) -> Result<()> {
        let issue = &self.issue;
        let (brief, is_first) = (briefs::brief(issue, &root.patch_for_review().await?), live.task().issue_turn == 0);
        if issue.step != Step::Implementer && is_first {
            root.notify(
                crate::protocol::Tone::Info,
                format!("Issue {}: the {} is task {}.", issue.id, issue.step, live.id),
            )?;
        }
        live.update(|task| {
            task.notes.push(brief);
            task.queued.extend((issue.step == Step::Implementer && is_first).then(|| briefs::request(issue)));
            (task.issue_turn, task.state) = (number, State::Working);
        })
    }

    /// A call may have been paid for whose reply nobody has. An external agent's are out of sight.
    fn is_uncertain(&self, live: &Live) -> Result<bool> {
        let store = &self.engine.store;
        let is_cut = |task: &&Task| task.state == State::Interrupted && (task.id == live.id || !task.options.reviews);
        for task in store.family(live.id)?.iter().filter(is_cut) {
            if task.options.external().is_some() || store.latest_call(task.id)? != task.heard_call {
                return Ok(true);
            }
        }
        // Such as a summary's, behind the agent's own.
        store.has_unknown_call(live.id, live.task().turn_ms)
    }

    /// Its last reply had no call in it, and only the turn's end is missing.
    fn has_answered(&self, task: &Task) -> Result<bool> {
        let items = self.engine.store.items(task.id, None, 50)?.items;
        let latest = Vec::from_iter(items.iter().rev().filter(|item| !matches!(item.entry, Entry::Notice { .. })));
        let reply = Vec::from_iter(
            latest.iter().take_while(|item| item.source.as_ref().is_some_and(|it| it.reply == task.heard_call)),
        );
        let is_spoken = !reply.is_empty() && !reply.iter().any(|item| matches!(item.entry, Entry::Call(_)));
        Ok(is_spoken && task.notes.is_empty() && task.queued.is_empty())
    }
}

fn options(engine: &Engine, issue: &Issue, terms: &LoopTerms, step: Step) -> Result<Options> {
    let options = terms.options(step);
    let agent = Some(engine.rules(&issue.root)?.kind(&options)?.name().to_owned());
    let options = Options { agent, ..options };
    Ok(Options { tools: options.external().is_none().then(|| briefs::tools(step)), ..options })
}
