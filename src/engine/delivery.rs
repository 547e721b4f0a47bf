//! Landing as a commit or a branch, and pushing. A commit is HEAD plus the task's accepted work, and nothing else.

use super::Live;
use crate::process::Terminal;
use crate::protocol::{
    Answer, Branched, Change, Conflict, Decided, Delivery, Error, Gate, Landing, Outside, Permission, Proposal,
    Request, Result, Selection, Tone, TreeId, Verdict, Verification, text,
};
use crate::store::{Landed, Posting};
use crate::tools::Decision;
use crate::workspace::{Git, Objects, OnConflict, PathSet, needs_terminal};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Everything about a delivery, worked out before anyone is asked.
struct Parcel {
    git: Git,
    /// The pending part, which also lands in the checkout unless it goes to a branch of its own.
    pending: Option<(Selection, Change)>,
    /// From HEAD to what is committed.
    content: Change,
    /// Files of the change that git ignores.
    left_out: Vec<String>,
    /// Files of the change that decide what git's hooks run.
    hooks: Vec<String>,
    branch: Option<String>,
    remote: Option<String>,
    pull_request: Option<super::github::Destination>,
    evidence: Vec<Verification>,
}

impl Live {
    /// The agent's request covers all of its work.
    pub(super) async fn deliver_for_agent(self: &Arc<Self>, delivery: Delivery) -> Result<Decided> {
        if self.parent.is_some() {
            return Err(Error::new("a sub-agent cannot commit").hint("Leave that to the agent that gave you the task."));
        }
        let (task, change) = (self.task(), self.refresh().await?);
        let branch = delivery.branch.clone().or(task.branch).unwrap_or_else(|| "HEAD".into());
        if !self.is_attended() && (!task.options.applies_itself || task.unasked.is_some()) {
            return Err(Error::new("this run leaves its result for the user to review, so nothing can be committed"));
        }
        let further = [
            delivery.push.then(|| Permission::Push(branch.clone())),
            delivery.pull_request.then(|| Outside::PullRequest.on(&branch, "")),
        ];
        for permission in [Permission::Commit(branch.clone())].into_iter().chain(further.into_iter().flatten()) {
            // Where someone attends, their confirmation is the approval.
            if !self.has_confirmer() || matches!(self.rules()?.policy.decide(&permission), Decision::Deny(_)) {
                self.approve(permission).await?;
            }
        }
        if !self.has_confirmer() {
            if self.checks(&change).await?.is_empty() {
                return Err(Error::new(
                    "the project has no checks, and unverified work is not committed with nobody there to confirm",
                ));
            }
            let pending = (change.base != change.head).then(|| Selection::all(change.clone()));
            if let hooks @ [_, ..] = &self.pack(pending, &delivery).await?.hooks[..] {
                return Err(Error::new(format!(
                    "git would run the change to {} as the user, who must first see it",
                    text::some_of(hooks)
                )));
            }
        }
        let selection = (change.base != change.head).then(|| Selection::all(change));
        let decided = match self.deliver(selection, delivery, Gate::Checked(vec![Verdict::Verified])).await? {
            // The user's side may be an ignored file, which is not for a model to read.
            Landing::Conflict(conflicts) => {
                let files = Conflict::files(&conflicts);
                return Err(Error::new(format!(
                    "nothing was committed: the change overlaps the user's edits in {files}"
                )));
            }
            landing => landing.or_error(self.id)?,
        };
        self.control().has_delivered = true;
        Ok(decided)
    }

    pub(super) async fn deliver(
        self: &Arc<Self>,
        selection: Option<Selection>,
        delivery: Delivery,
        gate: Gate,
    ) -> Result<Landing> {
        let _landing = self.begin_landing()?;
        let cancel = self.control().delivery.insert(CancellationToken::new()).clone();
        let mut parcel = self.pack(selection, &delivery).await?;
        let landed = parcel.pending.clone().filter(|_| delivery.branch.is_none());
        let mut results = Vec::from_iter((parcel.content.base != parcel.content.head).then(|| parcel.content.clone()));
        if let Some((_, step)) = landed.as_ref().filter(|_| !self.task().options.in_place) {
            let (now, onto) = (self.look_at_checkout().await?.base, step.clone());
            let merge =
                move |objects: &Objects| Ok((objects.merge(&onto.base, &now, &onto.head, OnConflict::Refuse)?, now));
            let (merged, now) = self.with_objects(merge).await?;
            if !merged.conflicts.is_empty() {
                return self.show_conflicts(step).await;
            }
            results.retain(|result| result.head != merged.tree);
            results.insert(0, Change { base: now, head: merged.tree });
        }
        if let Gate::Checked(tolerated) = &gate {
            for result in results {
                let Some(run) = self.verdict_on(result, tolerated).await? else { continue };
                let is_tolerated = run.verdict().is_some_and(|verdict| tolerated.contains(&verdict));
                if !run.is_complete() || !(is_tolerated || self.has_confirmer()) {
                    return Ok(Landing::Held(run.into()));
                }
                parcel.evidence.push(run);
            }
        }
        let message = self.confirm(&parcel, &delivery, &cancel).await;
        self.drop_landing_checks()?;
        let (message, mut decided) = (message?, Decided::default());
        if let Some((selection, step)) = &landed {
            let gate = match parcel.evidence.is_empty() {
                true => Gate::SkipChecks,
                false => Gate::knowing(worst(&parcel.evidence)),
            };
            match self.land(step, selection, &gate).await? {
                Landing::Done(landed) => decided.caveats = landed.caveats,
                other => return Ok(other),
            }
        }
        let stopped = || Error::new("git was stopped").hint("See `git status` for how far it got.");
        let sent = cancel.run_until_cancelled(self.hand_to_git(&parcel, &delivery, &message, &mut decided)).await;
        if let Err(error) = sent.unwrap_or_else(|| Err(stopped())) {
            decided.summary.extend(self.finish_cut_commit().await.ok().flatten());
            let done = if landed.is_some() && decided.summary.is_empty() {
                "The change is accepted, but not committed."
            } else {
                &decided.summary
            };
            let error = Error { message: format!("{done} {}", error.message).trim().into(), ..error };
            return self.notify(Tone::Error, error.to_string()).and(Err(error));
        }
        self.notify(Tone::Success, &decided.summary)?;
        decided.caveats.iter().try_for_each(|caveat| self.notify(Tone::Warning, caveat))?;
        self.workspace().follow_checkout().await.map(|()| Landing::Done(decided))
    }

    async fn pack(&self, selection: Option<Selection>, delivery: &Delivery) -> Result<Parcel> {
        let (project, now) = (self.workspace().project.clone(), self.look_at_checkout().await?.head);
        let git = Git::open(project.clone()).await?;
        let pending = match selection {
            Some(selection) => Some((selection.clone(), self.step(&selection).await?)),
            None => None,
        };
        let branch = delivery.branch.clone().or(project.branch());
        let remote = match (delivery.push, &branch) {
            (false, _) => None,
            (true, Some(branch)) => Some(git.remote(branch).await?),
            (true, None) => {
                return Err(Error::new("HEAD is detached, so there is no branch to push").hint("Name a new branch."));
            }
        };
        let pull_request = match (delivery.pull_request, &remote, &delivery.branch) {
            (false, ..) => None,
            (true, Some(remote), Some(branch)) => Some(self.destination(remote, branch).await?),
            _ => return Err(Error::new("a pull request needs a new branch, and a push")),
        };
        let landings = self.engine.store.landings(self.id)?;
        if let Some(name) = &delivery.branch {
            git.branch_point(name, tip_of(&landings, name)).await?;
        }

        let committed = git.committed(&now).await?;
        // A part joins what the branch has already. The whole change replaces that.
        let is_part = pending.as_ref().is_none_or(|(selection, _)| !selection.is_all());
        let earlier =
            landings.iter().rfind(|landing| is_part && landing.branch.is_some() && landing.branch == delivery.branch);
        let from = match earlier {
            Some(earlier) => self.carry(&committed, &earlier.accepted).await?,
            None => committed.clone(),
        };
        let accepted = Vec::from_iter(
            landings.into_iter().filter(|landing| landing.commit.is_none()).map(|landing| landing.accepted),
        );
        let step = pending.as_ref().map(|(_, step)| step.clone());
        let (tree, paths) =
            self.with_objects(move |objects| gather(objects, &from, &now, &accepted, step.as_ref())).await?;
        let (ignored, hooks, unchanged) =
            (git.ignored(&paths).await?, git.hooks_among(&paths).await, committed.clone());
        let left_out = ignored.names();
        let head = self.with_objects(move |objects| objects.with_files(&tree, &unchanged, &ignored)).await?;
        if head == committed && (remote.is_none() || delivery.branch.is_some()) {
            return Err(Error::new(format!("task {} has nothing that is not committed already", self.id)));
        }
        Ok(Parcel {
            git,
            pending,
            content: Change { base: committed, head },
            left_out,
            hooks,
            branch,
            remote,
            pull_request,
            evidence: Vec::new(),
        })
    }

    /// A person at the screen, or a host. The former also confirms what they deliver of idle work.
    fn has_confirmer(&self) -> bool {
        self.engine.is_attended() || self.is_hosted()
    }

    /// Returns the commit message. With nobody there, the request itself was the confirmation.
    async fn confirm(&self, parcel: &Parcel, delivery: &Delivery, cancel: &CancellationToken) -> Result<String> {
        let task = self.task();
        let own =
            if let ([only], None) = (&task.commits[..], &delivery.branch) { Some(only.message.clone()) } else { None };
        let given = delivery.message.clone().filter(|message| !message.trim().is_empty());
        let draft = given.or(own).unwrap_or_else(|| subject(&task.title)).trim().to_owned();
        if !self.has_confirmer() {
            return Ok(draft);
        }
        let (has_content, branch) =
            (parcel.content.base != parcel.content.head, parcel.branch.as_deref().unwrap_or("a detached HEAD"));
        let commit = has_content
            .then(|| format!("commit to {}{branch}", if delivery.branch.is_some() { "the new branch " } else { "" }));
        let push = parcel
            .remote
            .as_ref()
            .map(|remote| format!("push {} to {remote}", if has_content { "it" } else { branch }));
        let mut facts = Vec::new();
        if has_content {
            facts.push((
                Tone::Info,
                format!("{}: {}", self.stat(&parcel.content).await?, self.files_of(&parcel.content).await?),
            ));
            facts.push(match parcel.evidence.iter().max_by_key(|run| run.verdict()) {
                Some(run) => run.summary(),
                None => (Tone::Warning, "No check has run on it.".into()),
            });
        }
        facts.extend(
            (!parcel.left_out.is_empty())
                .then(|| (Tone::Info, format!("Left out, since git ignores it: {}", text::some_of(&parcel.left_out)))),
        );
        let hooks = Some(&parcel.hooks).filter(|hooks| !hooks.is_empty() && delivery.branch.is_none());
        facts.extend(hooks.map(|hooks| {
            (
                Tone::Error,
                format!("It changes {}, which git will run as you, outside the sandbox.", text::some_of(hooks)),
            )
        }));
        if let Some(remote) = &parcel.remote
            && let earlier @ 1.. = parcel.git.unpushed(remote).await
        {
            facts.push((Tone::Warning, format!("The push takes {} along.", text::count(earlier, "earlier commit"))));
        }
        facts.extend(parcel.pull_request.iter().map(|to| {
            (
                Tone::Info,
                format!(
                    "It then opens a pull request into {} of {}, with this message and the results.",
                    to.base, to.repository
                ),
            )
        }));
        let action = commit.into_iter().chain(push).collect::<Vec<_>>().join(", and ");
        let request = Request::Delivery(Proposal { message: has_content.then(|| draft.clone()), action, facts });
        match cancel.run_until_cancelled(self.put_to_user(request)).await.flatten() {
            Some(Answer::Once) => Ok(draft),
            Some(Answer::Reply(message)) if !message.trim().is_empty() => Ok(message),
            _ => Err(Error::new("nothing was committed or pushed: the user said no")),
        }
    }

    /// `decided` says how far it has got.
    async fn hand_to_git(
        &self,
        parcel: &Parcel,
        delivery: &Delivery,
        message: &str,
        decided: &mut Decided,
    ) -> Result<()> {
        let Parcel { git, content, .. } = parcel;
        let branch = parcel.branch.as_deref().unwrap_or("a detached HEAD");
        decided.stat = self.stat(content).await?;
        if delivery.branch.is_some() {
            let (commit, count) = self.make_branch(parcel, branch, message).await?;
            let commits = text::count(count, "commit");
            decided.summary =
                format!("The branch {branch} has {} in {commits}. Your checkout is as it was.", decided.stat);
            decided.commit = Some(commit);
        } else if content.base != content.head {
            let record = |intent| self.update(|task| task.committing = Some(intent));
            let (commit, altered) =
                self.lending_terminal(|terminal| git.commit(content, message, terminal, record)).await?;
            let altered = (!altered.is_empty()).then(|| text::some_of(&altered));
            decided.caveats.extend(altered.map(|files| format!("A hook changed the commit in {files}, and may have added your other edits there: git show {commit:.7}")));
            self.note_commit(&commit)?;
            decided.summary = format!("Committed {} to {branch} as {commit:.7}.", decided.stat);
            decided.commit = Some(commit);
        }
        if let Some(remote) = &parcel.remote {
            self.lending_terminal(|terminal| git.push(remote, branch, terminal)).await?;
            decided.summary = format!("{} Pushed {branch} to {remote}.", decided.summary).trim().into();
        }
        if let Some(to) = &parcel.pull_request {
            let evidence = parcel.evidence.iter().find(|run| run.tree == content.head);
            let opened = self.open_pull_request(to, message, evidence).await;
            decided.summary += &format!(
                " Pull request: {}",
                crate::protocol::Context::context(opened, || "No pull request was opened")?
            );
        }
        let left_out = (!parcel.left_out.is_empty())
            .then(|| format!("Not committed, since git ignores it: {}.", text::some_of(&parcel.left_out)));
        decided.caveats.extend(left_out);
        Ok(())
    }

    fn note_commit(&self, commit: &str) -> Result<()> {
        self.engine.store.recommit(self.id, None, Some(commit))?;
        self.update(|task| (task.commits, task.committing) = Default::default())
    }

    /// After a crash or a stop. Says so if the commit was made.
    pub(super) async fn finish_cut_commit(&self) -> Result<Option<String>> {
        let Some(intent) = self.task().committing else { return Ok(None) };
        let made = async { Git::open(self.workspace().project.clone()).await?.finish_commit(&intent).await }.await;
        match made.inspect_err(|_| drop(self.update(|task| task.committing = None)))? {
            Some(commit) => self.note_commit(&commit).map(|()| Some(format!("Git had made the commit {commit:.7}."))),
            None => self.update(|task| task.committing = None).map(|()| None),
        }
    }

    /// Returns its tip, and how many commits it got.
    async fn make_branch(&self, parcel: &Parcel, name: &str, message: &str) -> Result<(String, usize)> {
        let (Parcel { git, content, .. }, change, landings) =
            (parcel, self.change()?, self.engine.store.landings(self.id)?);
        let ours = tip_of(&landings, name);
        let parent = git.branch_point(name, ours).await?;
        // A branch that has the agent's commits already gets only what is new.
        let commits = if ours.is_some() && parent.as_deref() == ours { Vec::new() } else { self.task().commits };
        let start = landings
            .iter()
            .find(|landing| landing.commit.is_none())
            .map_or(change.base.clone(), |first| first.accepted.base.clone());
        let whole = content.clone();
        let mut steps = self.with_objects(move |objects| objects.replay(&commits, &start, &whole)).await?;
        if steps.last().is_none_or(|(tree, _)| *tree != content.head) {
            steps.push((content.head.clone(), message.into()));
        }
        let tip =
            self.lending_terminal(|terminal| git.branch(name, parent.clone(), &content.base, &steps, terminal)).await?;
        let is_whole = parcel.pending.as_ref().is_some_and(|(_, step)| step.head == change.head);
        let branched = is_whole.then(|| Branched { name: name.into(), head: change.head.clone() });
        let landed = Landed {
            id: 0,
            checkout: content.clone(),
            accepted: content.clone(),
            commit: Some(tip.clone()),
            branch: Some(name.into()),
        };
        let _moving = self.moving.lock().await;
        self.conclude_write(self.change()?, Posting::Add(landed), |task| task.branched = branched).await?;
        Ok((tip, steps.len()))
    }

    /// Under a screen git first runs without the terminal, and gets it only if it must ask for something.
    async fn lending_terminal<T, F: Future<Output = Result<T>>>(&self, run: impl Fn(Terminal) -> F) -> Result<T> {
        if !self.has_confirmer() {
            return run(Terminal::Lent).await;
        }
        match run(Terminal::Withheld).await {
            Err(error) if needs_terminal(&error) => {
                let greeting = "Git needs the terminal. Muster comes back when it is done.".into();
                self.with_console(greeting, |terminal| run(Terminal::Console(terminal))).await
            }
            other => other,
        }
    }
}

/// HEAD with the accepted changes and then the pending one, and the paths in which that differs from HEAD.
fn gather(
    objects: &Objects,
    committed: &TreeId,
    checkout: &TreeId,
    accepted: &[Change],
    pending: Option<&Change>,
) -> Result<(TreeId, PathSet)> {
    // A file that is as HEAD has it has been committed by hand, or put back.
    let dirty = objects.changed_paths(committed, checkout)?;
    let (mut tree, mut conflicts, mut result) = (committed.clone(), Vec::new(), checkout.clone());
    for change in accepted {
        let theirs = objects.with_files(&change.base, &change.head, &dirty)?;
        let merged = objects.merge(&change.base, &tree, &theirs, OnConflict::KeepOurs)?;
        (tree, conflicts) = (merged.tree, [conflicts, merged.conflicts].concat());
    }
    if let Some(step) = pending {
        let merged = objects.merge(&step.base, &tree, &step.head, OnConflict::KeepOurs)?;
        (tree, conflicts) = (merged.tree, [conflicts, merged.conflicts].concat());
        result = objects.merge(&step.base, &result, &step.head, OnConflict::KeepOurs)?.tree;
    }
    // A conflict on the way does no harm where the file ends up as the checkout has it.
    let differing = objects.changed_paths(&tree, &result)?;
    conflicts.retain(|path| differing.contains(path.as_bytes()));
    conflicts.dedup();
    if !conflicts.is_empty() {
        return Err(Error::new(format!(
            "nothing was committed: the change builds on your uncommitted edits in {}",
            text::some_of(&conflicts)
        ))
        .hint("Commit those first, or accept the change and commit both with git."));
    }
    let paths = objects.changed_paths(committed, &tree)?;
    Ok((tree, paths))
}

fn tip_of<'a>(landings: &'a [Landed], branch: &str) -> Option<&'a str> {
    landings.iter().rfind(|landing| landing.branch.as_deref() == Some(branch))?.commit.as_deref()
}

fn worst(runs: &[Verification]) -> Option<Verdict> {
    runs.iter().filter_map(Verification::verdict).max()
}

/// A title may be the start of a message, cut anywhere.
fn subject(title: &str) -> String {
    let whole = |cut| str::rsplit_once(cut, ". ").or(str::rsplit_once(cut, ' ')).map_or(cut, |(whole, _)| whole);
    let title = title.strip_suffix('…').map_or(title, whole).trim_end_matches(['.', ',', ':']);
    // A name from the code keeps its spelling.
    let is_word = title.split(' ').next().is_some_and(|first| first.chars().all(char::is_lowercase));
    let mut letters = title.chars();
    let first = letters.by_ref().take(is_word.into()).flat_map(char::to_uppercase).collect::<String>();
    first + letters.as_str()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_drafted_subject_is_made_of_whole_words() {
        for (title, subject) in [
            ("fix the rounding.", "Fix the rounding"),
            ("natural_list lacks or. Add it so that I can get \"…", "natural_list lacks or"),
            ("make totals, whi…", "Make totals"),
        ] {
            assert_eq!(super::subject(title), subject);
        }
    }
}
