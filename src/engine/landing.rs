//! The user's three decisions about a change: accept, reject and undo.

use super::Live;
use super::delegation::News;
use super::sync::moved_branch;
use crate::protocol::{Change, Decided, Error, Gate, Result, Selection, Tone, TreeId, Verdict, text};
use crate::workspace::{Merged, OnConflict, blocking};
use std::collections::HashSet;
use std::sync::Arc;

impl Live {
    /// What lands is what the user saw. Whatever the agent has done since stays pending.
    pub(super) async fn accept(self: &Arc<Self>, selection: Selection, gate: Gate) -> Result<Decided> {
        if self.parent.is_some() {
            return self.accept_into_parent(selection).await;
        }
        let (task, project) = (self.task(), self.workspace().project.clone());
        let step = Change {
            base: selection.seen.base.clone(),
            head: self.selected(selection.seen.clone(), selection.paths).await?,
        };
        if gate != Gate::Anyway && !task.options.in_place && project.branch() != task.branch {
            return Err(Error::new(moved_branch(&project.branch(), &task.branch))
                .hint("Switch back, sync the task, or use `muster task accept --anyway`."));
        }
        if gate != Gate::Anyway {
            self.refuse_markers(step.clone()).await?;
        }
        if gate == Gate::Careful && !task.options.in_place {
            self.pass_accept_checks(&step).await?;
        }

        let _moving = self.moving.lock().await;
        self.check_was_seen(&selection.seen)?;
        let before = if task.options.in_place { self.change()? } else { self.refresh_while_moving().await? };
        let (store, id, accepted) = (self.engine.store.clone(), self.id, step.clone());
        store.add_snapshot(id, "accept", &before)?;
        let land = move || {
            if task.options.in_place {
                return store.finish_landing(store.begin_landing(id, &accepted, &accepted)?).map(|()| accepted.head);
            }
            let mut landing = None;
            let merged = project
                .apply(&accepted, |checkout| store.begin_landing(id, checkout, &accepted).map(|id| landing = Some(id)));
            landing
                .map(
                    |landing| {
                        if merged.is_ok() { store.finish_landing(landing) } else { store.revert_landing(landing) }
                    },
                )
                .transpose()?;
            let hint = format!("Run /sync in `muster --resume {id}`, and the agent resolves it.");
            let Merged { tree, conflicts } = merged?;
            refuse_overlap(&conflicts, "accepted", &hint).map(|()| tree)
        };
        let landed = blocking(land).await?;
        self.move_to(Change { base: step.head.clone(), head: before.head }).await?;

        let run = self.task().verification.filter(|run| run.tree == selection.seen.head);
        let caveat = match run.and_then(|run| run.verdict()) {
            Some(Verdict::Failed) => Some("Its checks had failed."),
            Some(Verdict::Verified) if landed != selection.seen.head => {
                Some("Your checkout differs from the tree that was verified, so the checks have not run on the result.")
            }
            _ => None,
        };
        let caveats = Vec::from_iter(caveat.map(String::from));
        let decided = self.conclude_decision(&step, "Accepted", None).await?;
        caveats.iter().try_for_each(|caveat| self.notify(Tone::Warning, caveat))?;
        Ok(Decided { caveats, ..decided })
    }

    /// A sync leaves these where the agent has yet to resolve a conflict.
    async fn refuse_markers(&self, step: Change) -> Result<()> {
        let marked = self.with_objects(move |objects| objects.newly_marked(&step)).await?;
        if marked.is_empty() {
            return Ok(());
        }
        Err(Error::new(format!("nothing was accepted: conflict markers are still in {}", text::some_of(&marked)))
            .hint("Ask the agent to resolve them."))
    }

    async fn accept_into_parent(&self, selection: Selection) -> Result<Decided> {
        let task = self.task();
        self.check_is_at_rest("accept it")?;
        if task.is_merged() || !selection.paths.is_empty() {
            return Err(Error::new("a sub-agent's change lands with its parent's")
                .hint(format!("Accept task {}.", self.root().id)));
        }
        if task.change != Some(selection.seen) {
            return Err(changed_since());
        }
        self.tell_parent(News::Decision);
        self.report_to_parent().await;
        if !self.task().is_merged() && !self.lineage().any(Live::is_in_turn) {
            return Err(Error::new("nothing was merged: the change conflicts with its parent's")
                .hint("The parent is given the patch with your next message."));
        }
        let summary = format!(
            "Handed {} to task {}. It lands when you accept task {}.",
            task.stat,
            task.parent.unwrap_or_default(),
            self.root().id
        );
        self.notify(Tone::Info, &summary)?;
        Ok(Decided { stat: task.stat, summary, caveats: Vec::new() })
    }

    pub(super) async fn reject(&self, selection: Selection) -> Result<Decided> {
        self.check_is_at_rest("reject")?;
        let Change { base, head } = selection.seen.clone();
        let kept = self.selected(Change { base: head.clone(), head: base }, selection.paths).await?;
        let moving = self.moving.lock().await;
        self.check_was_seen(&selection.seen)?;
        let before = self.catch_up_while_moving().await?;
        let saved = self.engine.store.add_snapshot(self.id, "reject", &before)?;
        let merged = self.workspace().merge(head.clone(), kept.clone(), OnConflict::Refuse).await?;
        refuse_overlap(&merged.conflicts, "rejected", "Look at the diff again.")?;
        self.move_to(Change { base: before.base, head: merged.tree }).await?;
        drop(moving);

        let rejected = Change { base: kept, head };
        self.tell_agent(format!(
            "The user rejected your changes to {}. They are gone from your files.",
            self.files_of(&rejected).await?
        ))?;
        if self.task().merged.is_some() {
            self.tell_parent(News::Decision);
            self.report_to_parent().await;
        }
        self.conclude_decision(&rejected, "Rejected", Some(saved)).await
    }

    pub(super) async fn undo(&self) -> Result<Decided> {
        self.check_is_at_rest("undo")?;
        let _moving = self.moving.lock().await;
        let store = &self.engine.store;
        let nothing = || Error::new(format!("task {} has landed nothing that could be undone", self.id));
        let landing = store.landings(self.id)?.pop().ok_or_else(nothing)?;
        let before = self.catch_up_while_moving().await?;
        store.add_snapshot(self.id, "undo", &before)?;
        let saved = store.add_snapshot(self.id, "undo (what was undone)", &landing.accepted)?;
        let (project, back) =
            (self.workspace().project.clone(), Change { base: landing.checkout.head, head: landing.checkout.base });
        let (branch, started_on) = (project.branch(), self.task().branch);
        // A new branch that has the change is fine. On one that lacks it, the undo would be spent on nothing.
        let is_here = move |checkout: &Change| match checkout.base == checkout.head && branch != started_on {
            true => Err(Error::new(moved_branch(&branch, &started_on)).hint("Switch back to undo it.")),
            false => Ok(()),
        };
        let merged = blocking(move || project.apply(&back, is_here)).await?;
        refuse_overlap(&merged.conflicts, "undone", "Take back your later edits there first.")?;
        store.revert_landing(landing.id)?;

        let Change { base: old, head: new } = landing.accepted.clone();
        let head = self.workspace().merge(new.clone(), old.clone(), OnConflict::KeepOurs).await?.tree;
        let base =
            self.with_objects(move |objects| objects.merge(&new, &before.base, &old, OnConflict::KeepOurs)).await?.tree;
        self.move_to(Change { base, head }).await?;
        self.tell_agent(format!(
            "The user undid your accepted changes to {}. They are gone from your files too.",
            self.files_of(&landing.accepted).await?
        ))?;
        self.conclude_decision(&landing.accepted, "Undid", Some(saved)).await
    }

    /// `change.base`, moved to `change.head` in the named files or in all.
    async fn selected(&self, change: Change, paths: Vec<String>) -> Result<TreeId> {
        let base = change.base.clone();
        let nothing = match &paths[..] {
            [] => format!("task {} has no pending change", self.id),
            paths => format!("task {} has no pending change to {}", self.id, text::some_of(paths)),
        };
        let tree = if paths.is_empty() {
            change.head
        } else {
            let named: HashSet<String> = paths.into_iter().collect();
            let is_named = move |path: &[u8]| named.contains(&*String::from_utf8_lossy(path));
            self.with_objects(move |objects| objects.select(&change, is_named)).await?
        };
        if tree == base { Err(Error::new(nothing)) } else { Ok(tree) }
    }

    fn check_was_seen(&self, seen: &Change) -> Result<()> {
        if self.change()?.base == seen.base { Ok(()) } else { Err(changed_since()) }
    }

    pub(super) fn check_is_at_rest(&self, action: &str) -> Result<()> {
        match self.task().state.is_live() {
            true => Err(Error::new(format!("task {} is working", self.id))
                .hint(format!("Stop it or let it finish, then {action}."))),
            false => Ok(()),
        }
    }

    async fn conclude_decision(&self, change: &Change, verb: &str, saved: Option<i64>) -> Result<Decided> {
        let (stat, landings) = (self.stat(change).await?, self.engine.store.landings(self.id)?.len() as u32);
        self.update(|task| task.landings = landings)?;
        let kept = saved.map(|number| format!(" It is kept: muster task diff {} --snapshot {number}", self.id));
        let summary = format!("{verb} {stat}.{}", kept.unwrap_or_default());
        self.notify(if saved.is_none() { Tone::Success } else { Tone::Info }, &summary)?;
        Ok(Decided { stat, summary, caveats: Vec::new() })
    }
}

fn refuse_overlap(conflicts: &[String], verb: &str, hint: &str) -> Result<()> {
    match conflicts {
        [] => Ok(()),
        files => {
            Err(Error::new(format!("nothing was {verb}: the change overlaps other edits in {}", text::some_of(files)))
                .hint(hint))
        }
    }
}

fn changed_since() -> Error {
    Error::new("the diff has changed since you saw it").hint("Look at it again.")
}
