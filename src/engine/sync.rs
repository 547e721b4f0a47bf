//! Sync: moves a task's base to the checkout as it is now, and carries its change along.

use super::Live;
use crate::protocol::{Change, Error, Result, Task, Tone, text};
use crate::workspace::OnConflict;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

const AGREE: &str = "Sync";

enum Synced {
    Already,
    Declined,
    Cleanly,
    WithConflicts,
}

impl Live {
    pub(super) async fn sync_if_isolated_root(&self, turn: &CancellationToken) -> Result<()> {
        if self.parent.is_none() && !self.task().options.in_place {
            self.sync(Some(turn)).await?;
        }
        Ok(())
    }

    pub(super) async fn sync_on_request(self: &Arc<Self>) -> Result<()> {
        if self.parent.is_some() {
            return Err(Error::new("a sub-agent follows its parent, not the checkout")
                .hint(format!("Sync task {}.", self.root().id)));
        }
        self.check_is_at_rest("sync")?;
        if self.task().options.in_place {
            return self.absorb_outside_edits().await;
        }
        self.control().declined_sync = None;
        match self.sync(Some(&CancellationToken::new())).await? {
            Synced::Already => self.notify(Tone::Info, "The task already has everything in your checkout."),
            Synced::Cleanly => self.notify(Tone::Info, "Synced."),
            Synced::WithConflicts if !self.task().is_shell() => {
                self.begin_turn();
                Ok(())
            }
            Synced::WithConflicts | Synced::Declined => Ok(()),
        }
    }

    pub(super) async fn resolve(self: &Arc<Self>) -> Result<()> {
        self.check_has_model()?;
        self.check_is_at_rest("hand it the conflict")?;
        let change = self.change()?;
        let is_marked = !self.with_objects(move |objects| objects.newly_marked(&change)).await?.is_empty();
        let is_isolated = self.parent.is_none() && !self.task().options.in_place;
        match is_isolated && (matches!(self.sync(None).await?, Synced::WithConflicts) || is_marked) {
            true => self.send("Resolve the conflicts with my edits.".into()),
            false => Err(Error::new(format!("task {} does not conflict with your checkout", self.id)).hint(
                "If a file of yours that snapshots leave out is in its way, move that aside or reject the agent's.",
            )),
        }
    }

    /// Doubts are put to the user for as long as `turn` lasts. Without one, they have said yes already.
    async fn sync(&self, turn: Option<&CancellationToken>) -> Result<Synced> {
        let task = self.task();
        let Some(Change { base, .. }) = task.change else { return Ok(Synced::Already) };
        let (now, branch) = (self.look_at_checkout().await?.base, self.workspace().project.branch());
        if now == base && branch == task.branch {
            return self.workspace().follow_checkout().await.map(|()| Synced::Already);
        }
        let (Change { base, head }, theirs) = (self.refresh().await?, now.clone());
        let conflicts =
            self.with_objects(move |objects| objects.merge(&base, &head, &theirs, OnConflict::Refuse)).await?.conflicts;
        let doubts = [
            (branch != task.branch).then(|| format!("{}.", moved_branch(&branch, &task.branch))),
            (!conflicts.is_empty()).then(|| {
                format!(
                    "Your edits overlap this task's in {}; the agent would get conflict markers, or your version where none fit.",
                    text::some_of(&conflicts)
                )
            }),
        ];
        let doubts = doubts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        if let Some(turn) = turn.filter(|_| !doubts.is_empty())
            && !self.may_sync(doubts, turn).await?
        {
            return Ok(Synced::Declined);
        }

        let _moving = self.moving.lock().await;
        // An accept, or the time that the question took, may have moved the checkout again.
        let (before, checkout) = (self.refresh_while_moving().await?, self.look_at_checkout().await?);
        let (now, trial) = (checkout.base.clone(), (checkout.base != checkout.head).then_some(checkout));
        self.engine.store.add_snapshot(self.id, "sync", &before)?;
        let (step, follow) = (Change { base: before.base.clone(), head: now.clone() }, |task: &mut Task| {
            (task.branch, task.trial) = (branch, trial)
        });
        let merged = self.rework(step, OnConflict::Mark, now.clone(), follow).await?;
        self.carry_turn_base(&Change { base: before.base.clone(), head: now.clone() }).await?;
        if now != before.base {
            let mut note = format!(
                "The user changed these files, and yours now include that: {}.",
                self.files_of(&Change { base: before.base, head: now }).await?
            );
            if !merged.conflicts.is_empty() {
                note += &format!(
                    " Their edits conflict with yours in {}. Resolve that first. A file without conflict markers has their version, unless they deleted it.",
                    text::some_of(&merged.conflicts)
                );
            }
            self.tell_agent(note)?;
        }
        self.workspace().follow_checkout().await?;
        if merged.conflicts.is_empty() {
            return Ok(Synced::Cleanly);
        }
        self.notify(Tone::Warning, format!("Synced. Conflicts: {}.", text::some_of(&merged.conflicts)))
            .map(|()| Synced::WithConflicts)
    }

    async fn may_sync(&self, doubts: String, turn: &CancellationToken) -> Result<bool> {
        if self.control().declined_sync.as_ref() == Some(&doubts) {
            return Ok(false);
        }
        let question = self
            .ask(format!("{doubts} Bring the task up to date?"), vec![AGREE.into(), "Leave the task as it is".into()]);
        let Some(answer) = turn.run_until_cancelled(question).await else { return Ok(false) };
        if answer.as_deref() == Some(AGREE) {
            return Ok(true);
        }
        self.notify(Tone::Warning, format!("Not synced. {doubts}"))?;
        self.control().declined_sync = Some(doubts);
        Ok(false)
    }

    /// Brings head up to date. In place and between turns, what changed is the user's doing, so base takes it too.
    pub(super) async fn catch_up(&self) -> Result<Change> {
        let _moving = self.moving.lock().await;
        self.catch_up_while_moving().await
    }

    pub(super) async fn catch_up_while_moving(&self) -> Result<Change> {
        if self.task().options.in_place && !self.is_in_turn() {
            self.absorb_while_moving().await
        } else {
            self.refresh_while_moving().await
        }
    }

    pub(super) async fn absorb_outside_edits(&self) -> Result<()> {
        let _moving = self.moving.lock().await;
        self.absorb_while_moving().await.map(drop)
    }

    async fn absorb_while_moving(&self) -> Result<Change> {
        let Some(before) = self.task().change else { return self.refresh_while_moving().await };
        let edits = Change { base: before.head, head: self.workspace().snapshot().await? };
        if edits.base != edits.head {
            self.tell_agent(format!("The user changed these files: {}.", self.files_of(&edits).await?))?;
        }
        self.carry_turn_base(&edits).await?;
        self.move_to(Change { base: self.carry(&before.base, &edits).await?, head: edits.head }).await
    }
}

pub(super) fn moved_branch(now: &Option<String>, then: &Option<String>) -> String {
    let name = |branch: &Option<String>| branch.clone().unwrap_or_else(|| "a detached HEAD".into());
    format!("Your checkout is now on {}, and this task started on {}", name(now), name(then))
}
