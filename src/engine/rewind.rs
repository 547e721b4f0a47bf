//! Going back to an earlier turn, files and conversation together: in the task itself, or in a fork of it.

use super::Live;
use crate::protocol::{Change, Error, Event, Options, Result, State, Task, Tone, Turn, now_ms};
use crate::workspace::OnConflict;
use std::sync::Arc;

impl Live {
    /// A new task, as this one was before `turn` or as it is now.
    pub(super) async fn fork(&self, turn: Option<usize>) -> Result<Task> {
        let turn = self.turn(turn, "fork it")?;
        let fork = self.copy(turn.as_ref(), false).await?;
        let point = turn.map(|turn| format!(" before its turn {}", turn.number)).unwrap_or_default();
        fork.notify(Tone::Info, format!("Forked from task {}{point}.", self.id))?;
        Ok(fork.task())
    }

    /// Returns the closed task that keeps everything as it was.
    pub(super) async fn rewind(self: &Arc<Self>, turn: usize) -> Result<Task> {
        let Some(turn) = self.turn(Some(turn), "rewind it")? else { return Ok(self.task()) };
        self.stop().await;
        let _landing = self.landing.lock().await;
        let moving = self.moving.lock().await;
        if let Some(trial) = self.task().trial {
            self.change_trial(trial.base, "rewound").await?;
        }
        drop(moving);
        let kept = self.copy(None, true).await?;
        self.engine.release(&kept).await?;

        let _moving = self.moving.lock().await;
        let before = self.catch_up_while_moving().await?;
        self.engine.store.add_snapshot(self.id, "rewind", &before)?;
        let (change, notes) = self.state_at(&turn, &before).await?;
        self.rework(Change { base: before.head, head: change.head }, OnConflict::KeepOurs, change.base, |_| {}).await?;
        self.drop_landing_checks()?;
        self.engine.store.cut_conversation(self.id, turn.item)?;
        self.end_conversation().await?;
        self.update(|task| {
            (task.notes, task.state, task.turn_base, task.context) = (notes, State::Idle, None, None);
            (task.queued, task.attached, task.plan, task.commits) = Default::default();
        })?;
        self.control().children.clear();
        self.engine.bus.publish(Event::Rewound { task: self.id });
        self.notify(
            Tone::Info,
            format!("Rewound to before turn {}. What came after is kept: muster --resume {}", turn.number, kept.id),
        )?;
        self.check_after_edit().await.map(|()| kept.task())
    }

    fn turn(&self, number: Option<usize>, action: &str) -> Result<Option<Turn>> {
        if self.parent.is_some() {
            return Err(
                Error::new(format!("task {} is a sub-agent", self.id)).hint(format!("Use task {}.", self.root().id))
            );
        }
        self.check_is_at_rest(action)?;
        let turns = self.engine.store.turns(self.id)?;
        let unknown = |number| {
            Error::new(format!("task {} has no turn {number}", self.id))
                .hint(format!("See `muster task show {}`.", self.id))
        };
        number
            .map(|number| turns.into_iter().find(|turn| turn.number == number).ok_or_else(|| unknown(number)))
            .transpose()
    }

    /// What was pending at that turn, on today's base, since accepted work and the user's edits stay. And what the agent must hear of those.
    async fn state_at(&self, turn: &Turn, now: &Change) -> Result<(Change, Vec<String>)> {
        let head = self.carry(&now.base, &turn.change).await?;
        let files = self.files_of(&Change { base: turn.change.head.clone(), head: head.clone() }).await?;
        let note =
            (!files.is_empty()).then(|| format!("The user changed these files, and yours now include that: {files}."));
        Ok((Change { base: now.base.clone(), head }, Vec::from_iter(note)))
    }

    pub(super) async fn copy(&self, turn: Option<&Turn>, closed: bool) -> Result<Arc<Live>> {
        let (now, task) = (self.catch_up().await?, self.task());
        let ((change, notes), commits) = match turn {
            Some(turn) => (self.state_at(turn, &now).await?, Vec::new()),
            None => ((now, task.notes), task.commits),
        };
        let Task { title, root, subdir, branch, verification, .. } = task;
        let copy = Task {
            created_ms: now_ms(),
            turn_ms: if closed { task.turn_ms - 1 } else { now_ms() },
            options: Options { in_place: false, applies_itself: false, ..task.options },
            stat: self.stat(&change).await?,
            verification: verification.filter(|run| run.tree == change.head && run.verdict().is_some()),
            change: Some(change),
            title,
            root,
            subdir,
            branch,
            notes,
            commits,
            closed,
            ..Task::default()
        };
        let copy = self.engine.create(copy, None)?;
        self.engine.store.copy_conversation(self.id, copy.id, turn.map(|turn| turn.item))?;
        let latest = self.engine.store.latest_item()?;
        copy.update(|task| task.copied_to = latest).map(|()| copy)
    }
}
