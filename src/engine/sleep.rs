//! Sleep: extract, settle, and only then shrink the contexts. Each step is saved as it ends, so waking loses nothing.

use super::{Engine, locked};
use crate::memory::context;
use crate::protocol::{Error, Event, Result, SleepStage, Slept, Task, Viewpoint};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

const MOST_TASKS: usize = 200;

impl Engine {
    pub(super) async fn sleep(self: &Arc<Self>, view: Viewpoint, is_asked: bool) -> Result<Slept> {
        let turn = std::fs::File::create(self.setup.paths.locks().join("sleep"))?;
        turn.try_lock().map_err(|_| Error::new("Muster is asleep already"))?;
        let (waking, mut slept) = (locked(&self.waking).insert(CancellationToken::new()).clone(), Slept::default());
        let outcome =
            waking.run_until_cancelled(self.go_through(self.named(view.clone())?, is_asked, &mut slept)).await;
        self.bus.publish(Event::Sleeping { stage: None });
        self.lives().iter().for_each(|live| drop(live.count_usage()));
        self.announce_memories(&view.folder);
        slept.was_woken = outcome.transpose()?.is_none();
        Ok(slept)
    }

    pub(super) fn wake(&self) {
        locked(&self.waking).take().iter().for_each(CancellationToken::cancel);
    }

    async fn go_through(self: &std::sync::Arc<Self>, view: Viewpoint, is_asked: bool, slept: &mut Slept) -> Result<()> {
        let (root, enter) =
            (self.locate(&view.folder)?.root, |stage| self.bus.publish(Event::Sleeping { stage: Some(stage) }));
        let keeper = async |persona| self.with_keeper(Viewpoint { folder: root.clone(), persona }, Ok).await;
        let mut tasks = self.store.tasks(Some(&root), None, MOST_TASKS)?;
        // Unasked, it spends only on the conversations that are open here.
        tasks.retain(|task| {
            task.parent.is_none()
                && !task.is_shell()
                && !task.state.is_live()
                && (is_asked || self.owned(task.id).is_some())
        });
        let (mut read, mut doors) = (Vec::new(), BTreeMap::from_iter(is_asked.then_some((view.persona, None))));
        for task in tasks.into_iter().rev() {
            let keeper = keeper(task.options.persona.clone()).await?;
            if !keeper.has_unread(&self.store, &task)? {
                continue;
            }
            // An external agent's conversation goes to no model that the user has not set aside for this.
            let Ok(door) = self.door_for(&task, |roles| roles.sleep).await.inspect_err(|error| {
                slept.faults.extend(is_asked.then(|| format!("Task {} was not read: {error}", task.id)));
            }) else {
                continue;
            };
            enter(SleepStage::Extracting);
            match keeper.extract(&self.store, &task, &door, slept).await {
                Ok(()) => read.push(task.clone()),
                Err(error) => slept.faults.push(format!("Task {} was not read: {error}", task.id)),
            }
            doors.insert(task.options.persona, Some(door));
        }
        for (persona, door) in doors {
            let keeper = keeper(persona).await?;
            let settle = async {
                enter(SleepStage::Settling);
                let door = match door {
                    Some(door) => door,
                    None => {
                        self.door_apart(&root, "Sleep", self.rules(&root)?.tier_model(|roles| roles.sleep).as_deref())
                            .await?
                    }
                };
                keeper.settle(&door, slept).await
            };
            if !keeper.unsettled()?.is_empty()
                && let Err(error) = settle.await
            {
                slept.faults.push(format!("The memories were not settled: {error}"));
            }
        }
        for task in read.iter().filter(|task| {
            task.options.external().is_none() && (self.owned(task.id).is_some() || task.options.persona.is_some())
        }) {
            enter(SleepStage::Shrinking);
            match self.shrink(task).await {
                Ok(has_shrunk) => slept.shrunk += usize::from(has_shrunk),
                Err(error) => slept.faults.push(format!("Task {} was not summarised: {error}", task.id)),
            }
        }
        Ok(())
    }

    /// Leaves the last rounds as they are, and a short conversation whole.
    async fn shrink(self: &std::sync::Arc<Self>, task: &Task) -> Result<bool> {
        let Some(window) = task.context.and_then(|context| context.window) else { return Ok(false) };
        let room = context::room(window, 6000);
        let covered = self.store.outline(task.id, None)?.covered();
        let items = self.store.items_after(task.id, covered, usize::MAX)?;
        match context::surplus(&items, (room / 8).min(30_000)) {
            count if context::weight(&items[..count]) < 2 * context::share(room) => Ok(false),
            count => self.summarise(task, items[count - 1].id, room).await,
        }
    }
}
