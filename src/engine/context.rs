//! Keeps a conversation within its window: begins epochs, and has older rounds summarised in the background.

use super::Live;
use super::agents::PLANNING;
use crate::memory::context::{self, LEAST_ROOM};
use crate::memory::summarise::Summariser;
use crate::protocol::{Asking, Entry, Event, Item, ItemId, Result, Task, Tone};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

/// How long a summary is waited for: after a provider's refusal, and at the end of a run without a screen.
const PATIENCE: Duration = Duration::from_secs(60);
/// Indexing so few is not worth a write of its own.
const UNINDEXED: usize = 256;

#[derive(Default)]
pub struct Compaction {
    running: Option<AbortOnDropHandle<()>>,
    /// When the turn began in which it last failed. It is tried again in the next.
    failed_ms: Option<i64>,
}

impl Live {
    /// Nothing waits for a summary, unless the provider has refused the conversation as it is.
    pub(super) async fn context(self: &Arc<Self>, asking: Asking) -> Result<Vec<Item>> {
        let (store, task) = (&self.engine.store, self.task());
        self.journal.flush()?;
        let window = asking.window.or(task.context.and_then(|context| context.window));
        let usual = window.map_or(usize::MAX / 8, |window| context::room(window, asking.fixed));
        let limited = store.epoch(self.id)?.limited.filter(|(model, _)| *model == asking.model);
        let mut room = limited.map_or(usual, |(_, bytes)| bytes.min(usual));
        let mut items = self.load(&task, room)?;
        if asking.was_refused && context::surplus(&items[1..], 0) > 0 {
            room = context::weight(&items) * 3 / 4;
            // A refusal for some other cause must not shrink the conversation for good.
            store.limit_epochs(self.id, &asking.model, room.max(window.map_or(LEAST_ROOM, |_| usual / 4)))?;
            self.await_summary().await;
            items = self.load(&task, room)?;
            self.summarise(&items, room);
            self.await_summary().await;
            items = self.load(&task, room)?;
        }
        if context::weight(&items) > room * 3 / 4 || self.has_gap()? {
            self.summarise(&items, room);
        }
        if context::weight(&items) > room
            && let count @ 1.. = context::surplus(&items[1..], room / 3)
        {
            self.begin_epoch(&task, items[count].id, room)?;
            let why = if self.control().compaction.failed_ms.is_some() {
                "could not be summarised"
            } else {
                "are not summarised yet"
            };
            self.notify(
                Tone::Warning,
                format!(
                    "The oldest rounds {why}, so they are left out of the request. The agent can still search them."
                ),
            )?;
            items = self.load(&task, room)?;
        }
        items.retain(|item| !matches!(&item.entry, Entry::Note { text } if text.is_empty()));
        Ok(items)
    }

    /// The opening, which may be empty, and the items after it.
    fn load(&self, task: &Task, room: usize) -> Result<Vec<Item>> {
        let store = &self.engine.store;
        let mut epoch = store.epoch(self.id)?;
        if epoch.is_over {
            self.begin_epoch(task, epoch.horizon, room)?;
            epoch = store.epoch(self.id)?;
        }
        let mut items = store.items_after(self.id, epoch.horizon, usize::MAX)?;
        context::trim(&mut items, room);
        items.insert(0, Item { id: epoch.horizon, entry: Entry::Note { text: epoch.opening }, source: None });
        Ok(items)
    }

    /// It leaves out what is summarised, and at least the items up to `horizon`.
    fn begin_epoch(&self, task: &Task, horizon: ItemId, room: usize) -> Result<()> {
        let store = &self.engine.store;
        store.close_epoch(self.id)?;
        let horizon = horizon.max(self.covered()?);
        let pinned =
            Vec::from_iter(task.persona_told.clone().into_iter().chain(task.options.plans.then(|| PLANNING.into())));
        let opening =
            if horizon.0 > 0 { context::opening(store, task, horizon, room, &pinned)? } else { String::new() };
        self.bench.forget_introductions();
        if let items @ 1.. = store.count_items(self.id, store.epoch(self.id)?.horizon, horizon)? {
            self.engine.bus.publish(Event::Compacted { task: self.id, items });
        }
        store.begin_epoch(self.id, horizon, &opening)
    }

    fn covered(&self) -> Result<ItemId> {
        Ok(self.engine.store.outline(self.id, None)?.covered())
    }

    /// Some rounds are neither in the request nor in a summary.
    fn has_gap(&self) -> Result<bool> {
        let horizon = self.engine.store.epoch(self.id)?.horizon;
        Ok(horizon.0 > 0 && self.covered()? < horizon)
    }

    /// All but the recent rounds of `items`, which begin with the opening.
    fn summarise(self: &Arc<Self>, items: &[Item], room: usize) {
        let (up_to, live, task) = (items[context::surplus(&items[1..], room / 4)].id, self.clone(), self.task());
        let compaction = &mut self.control().compaction;
        if compaction.running.as_ref().is_some_and(|job| !job.is_finished())
            || compaction.failed_ms == Some(task.turn_ms)
        {
            return;
        }
        compaction.running = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let outcome = live.engine.summarise(&task, up_to, room).await;
            live.count_usage().ok();
            let before =
                std::mem::replace(&mut live.control().compaction.failed_ms, outcome.is_err().then_some(task.turn_ms));
            if let (Err(error), None) = (outcome, before) {
                live.notify(Tone::Warning, format!("Summarising failed, and the summary stands as it was: {error}"))
                    .ok();
            }
        })));
    }

    /// One that takes too long goes on in the background.
    pub(super) async fn await_summary(&self) {
        let Some(mut job) = self.control().compaction.running.take() else { return };
        if tokio::time::timeout(PATIENCE, &mut job).await.is_err() {
            self.control().compaction.running = Some(job);
        }
    }

    pub(super) fn stop_summary(&self) {
        self.control().compaction.running = None;
    }
}

impl super::Engine {
    /// Returns whether any summary was made. Each that was counts from the next request on, even if a later one fails.
    pub(super) async fn summarise(self: &Arc<Self>, task: &Task, up_to: ItemId, room: usize) -> Result<bool> {
        struct Publish<'a>(&'a super::Engine, &'a Task, Option<crate::protocol::SummaryId>);
        impl Publish<'_> {
            fn latest(&self) -> Option<crate::protocol::SummaryId> {
                self.0.store.outline(self.1.id, None).ok()?.summaries.iter().map(|it| it.id).max()
            }
        }
        impl Drop for Publish<'_> {
            fn drop(&mut self) {
                if self.latest() != self.2 && self.0.store.end_epoch(self.1.id).is_ok() {
                    self.0.bus.publish(Event::Remembered);
                }
            }
        }
        let mut publish = Publish(self, task, None);
        publish.2 = publish.latest();
        let door = self.door_for(task, |roles| roles.summaries).await?;
        Summariser { store: &self.store, door: &door, task: task.id, room }.cover(up_to).await
    }

    /// In short writes on a connection of its own, so that no task notices.
    pub(super) fn index_in_background(self: &Arc<Self>) {
        let Ok(turn) = self.indexing.clone().try_lock_owned() else { return };
        if self.store.has_unindexed(UNINDEXED).is_ok_and(|is_due| is_due) {
            let database = self.setup.paths.database();
            tokio::task::spawn_blocking(move || {
                let (store, _turn) = (crate::store::Store::open(&database)?, turn);
                while store.index_items(64)? {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Result::<()>::Ok(())
            });
        }
    }
}
