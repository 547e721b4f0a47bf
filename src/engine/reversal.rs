//! Taking things back: rejecting part of a change, ending a trial, and undoing a landing.

use super::Live;
use super::checkout::Written;
use super::delegation::News;
use super::sync::moved_branch;
use crate::protocol::{Change, Decided, Error, Result, Selection, Tone, TreeId, text};
use crate::store::{Landed, Posting};
use crate::workspace::{Git, OnConflict};
use std::sync::Arc;

impl Live {
    pub(super) async fn reject(self: &Arc<Self>, selection: Selection) -> Result<Decided> {
        self.check_is_at_rest("reject")?;
        let _landing = self.hold_off_landings()?;
        let (head, chosen) = (selection.seen.head.clone(), selection.clone());
        let kept = self.with_objects(move |objects| objects.without(&chosen)).await?;
        if kept == head {
            return Err(Error::new(format!("task {} has no such pending change", self.id)));
        }
        let moving = self.moving.lock().await;
        self.check_was_seen(&selection.seen)?;
        let (before, step) = (self.catch_up_while_moving().await?, Change { base: head.clone(), head: kept.clone() });
        let saved = self.engine.store.add_snapshot(self.id, "reject", &before)?;
        if let Some(trial) = self.task().trial {
            self.change_trial(self.carry(&trial.head, &step).await?, "rejected").await?;
        }
        let merged = self.rework(step.clone(), OnConflict::Refuse, before.base, |_| {}).await?;
        refuse_overlap(&merged.conflicts, "rejected", "Look at the diff again.")?;
        self.drop_landing_checks()?;
        self.carry_turn_base(&step).await?;
        self.carry_marks(&selection).await?;
        drop(moving);

        let rejected = Change { base: kept, head };
        let (files, lines) = (self.files_of(&rejected).await?, rejected.clone());
        self.tell_agent(match selection.lines.is_empty() {
            true => format!("The user rejected your changes to {files}. They are gone from your files."),
            false => {
                let patch = self.with_objects(move |objects| objects.patch(&lines)).await?;
                let patch = String::from_utf8_lossy(&patch);
                format!(
                    "The user rejected this part of your changes to {files}. It is gone from your files.\n{}",
                    text::abridge(&patch, 8000)
                )
            }
        })?;
        if self.task().merged.is_some() {
            self.tell_parent(News::Decision);
            self.report_to_parent().await;
        }
        self.announce(&rejected, "Rejected", saved, None).await
    }

    /// Ends a trial, or else reverts the latest landing.
    pub(super) async fn undo(self: &Arc<Self>) -> Result<Decided> {
        let (_landing, _moving) = (self.hold_off_landings()?, self.moving.lock().await);
        if let Some(trial) = self.task().trial {
            self.change_trial(trial.base.clone(), "taken back").await?;
            let stat = self.stat(&trial).await?;
            let summary = format!("Took {stat} back out of your checkout. The change is still pending.");
            return self.notify(Tone::Info, &summary).map(|()| Decided { stat, summary, ..Decided::default() });
        }
        self.check_is_at_rest("undo")?;
        let store = &self.engine.store;
        let nothing = || Error::new(format!("task {} has landed nothing that could be undone", self.id));
        let mut earlier = store.landings(self.id)?;
        let landing = earlier.pop().ok_or_else(nothing)?;
        if landing.branch.is_some() {
            return self.undo_branch(&landing, &earlier).await;
        }
        let before = self.catch_up_while_moving().await?;
        store.add_snapshot(self.id, "undo", &before)?;
        let saved = store.add_snapshot(self.id, "undo (what was undone)", &landing.accepted)?;
        let (branch, started_on) = (self.workspace().project.branch(), self.task().branch);
        // A new branch that has the change is fine. On one that lacks it, the undo would be spent on nothing.
        let (back, is_same_branch) = (landing.checkout.reversed(), branch == started_on);
        match self.write_checkout(back, move |checkout| checkout.base != checkout.head || is_same_branch).await? {
            Written::Refused(_) => {
                return Err(Error::new(moved_branch(&branch, &started_on)).hint("Switch back to undo it."));
            }
            Written::Conflict(files) => refuse_overlap(&files, "undone", "Take back your later edits there first.")?,
            Written::Done(_) => {}
        }
        let step = landing.accepted.reversed();
        let base = self.or_roll_back(self.carry(&before.base, &step).await).await?;
        // In place, the checkout's files are the task's.
        let head = match self.task().options.in_place {
            true => self.or_roll_back(self.workspace().snapshot().await).await?,
            false => before.head,
        };
        self.conclude_write(Change { base: base.clone(), head }, Posting::Revert(landing.id), |_| {}).await?;
        self.drop_landing_checks()?;
        self.rework(step.clone(), OnConflict::KeepOurs, base, |_| {}).await?;
        self.carry_turn_base(&step).await?;
        self.tell_agent(format!(
            "The user undid your accepted changes to {}. They are gone from your files too.",
            self.files_of(&landing.accepted).await?
        ))?;
        let remark = match &landing.commit {
            Some(commit) => Some(self.undo_commit(commit).await),
            None => None,
        };
        self.announce(&landing.accepted, "Undid", saved, remark).await
    }

    async fn undo_commit(&self, commit: &str) -> String {
        let uncommit = async {
            Git::open(self.workspace().project.clone()).await?.uncommit(commit).await?;
            self.engine.store.recommit(self.id, Some(commit), None)
        };
        match uncommit.await {
            Ok(()) => format!("The commit {commit:.7} is undone too."),
            Err(error) => {
                format!("The commit {commit:.7} stays, since {}, and your files now differ from it.", error.message)
            }
        }
    }

    async fn undo_branch(&self, landing: &Landed, earlier: &[Landed]) -> Result<Decided> {
        let (name, tip) = (landing.branch.clone().unwrap_or_default(), landing.commit.clone().unwrap_or_default());
        let previous =
            earlier.iter().rfind(|other| other.branch == landing.branch).and_then(|other| other.commit.as_deref());
        let summary = match Git::open(self.workspace().project.clone()).await?.unbranch(&name, &tip, previous).await? {
            true => format!(
                "Took {tip:.7} off the branch {name}{}.",
                if previous.is_none() { ", and deleted the branch" } else { "" }
            ),
            false => format!("The branch {name} stays, since it is pushed, checked out or built on."),
        };
        self.conclude_write(self.change()?, Posting::Revert(landing.id), |task| task.branched = None).await?;
        self.notify(Tone::Info, &summary)?;
        Ok(Decided { stat: self.stat(&landing.accepted).await?, summary, ..Decided::default() })
    }

    /// Callers hold `moving`.
    pub(super) async fn change_trial(self: &Arc<Self>, tried: TreeId, verb: &str) -> Result<()> {
        let conflicts = self.put_on_trial(tried).await?.err().unwrap_or_default();
        refuse_overlap(
            &conflicts,
            verb,
            "You have edited lines that are on trial. Take those edits back, or accept to keep both.",
        )
    }

    async fn announce(&self, change: &Change, verb: &str, saved: i64, remark: Option<String>) -> Result<Decided> {
        let (stat, remark) = (self.stat(change).await?, remark.map(|remark| format!(" {remark}")).unwrap_or_default());
        let summary = format!("{verb} {stat}.{remark} It is kept: muster task diff {} --snapshot {saved}", self.id);
        self.notify(Tone::Info, &summary)?;
        Ok(Decided { stat, summary, ..Decided::default() })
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
