//! Writes one task's transcript: whole items at once, and the deltas of open ones in batches.

use super::{Engine, locked};
use crate::protocol::{Call, CallState, Entry, Event, Item, ItemId, Outcome, Result, Source, TaskId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub struct Journal {
    engine: Arc<Engine>,
    task: TaskId,
    /// The items of the current step, each with whether the store lags behind it.
    open: Mutex<HashMap<ItemId, (Item, bool)>>,
}

impl Journal {
    pub fn new(engine: Arc<Engine>, task: TaskId) -> Self {
        Self { engine, task, open: Mutex::default() }
    }

    pub fn add(&self, entry: Entry, source: Option<Source>) -> Result<Item> {
        let item = self.engine.store.add_item(self.task, entry, source)?;
        self.show(item.clone());
        Ok(item)
    }

    pub fn replace(&self, item: Item) -> Result<()> {
        let mut open = locked(&self.open);
        self.engine.store.save_item(self.task, &item)?;
        open.remove(&item.id);
        drop(open);
        self.show(item);
        Ok(())
    }

    fn show(&self, item: Item) {
        let is_over = matches!(item.entry, Entry::Call(Call { state: CallState::Done(_), .. }));
        if !is_over && matches!(item.entry, Entry::Thinking { millis: None, .. } | Entry::Text { .. } | Entry::Call(_))
        {
            locked(&self.open).insert(item.id, (item.clone(), false));
        }
        self.engine.bus.publish(Event::Item { task: self.task, item: item.into() });
    }

    /// For a screen that joins in mid-stream, when the store lags behind.
    pub fn announce(&self) {
        let open = locked(&self.open);
        let latest = open
            .values()
            .map(|(item, _)| item)
            .filter(|item| !matches!(item.entry, Entry::Call(_)))
            .max_by_key(|item| item.id);
        latest
            .into_iter()
            .for_each(|item| self.engine.bus.publish(Event::Item { task: self.task, item: item.clone().into() }));
    }

    pub fn append(&self, id: ItemId, text: String) {
        if let Some((item, lags)) = locked(&self.open).get_mut(&id) {
            let whole = item.entry.growing_text();
            let offset = whole.len();
            whole.push_str(&text);
            *lags = true;
            self.engine.bus.publish(Event::Append { task: self.task, item: id, offset, text });
        }
    }

    pub fn set_output(&self, id: ItemId, latest: String) {
        if let Some((item, lags)) = locked(&self.open).get_mut(&id)
            && let Entry::Call(Call { state: CallState::Running { output }, .. }) = &mut item.entry
        {
            (*output, *lags) = (latest, true);
            self.engine.bus.publish(Event::Item { task: self.task, item: item.clone().into() });
        }
    }

    pub fn remove(&self, item: ItemId) -> Result<()> {
        locked(&self.open).remove(&item);
        self.engine.bus.publish(Event::Removed { task: self.task, item });
        self.engine.store.remove_item(self.task, item)
    }

    pub fn flush(&self) -> Result<()> {
        let mut open = locked(&self.open);
        let lagging = open.values_mut().filter_map(|(item, lags)| std::mem::take(lags).then_some(item));
        lagging.into_iter().try_for_each(|item| self.engine.store.save_item(self.task, item))
    }

    pub fn end_step(&self) -> Result<()> {
        self.flush()?;
        locked(&self.open).clear();
        Ok(())
    }

    /// Ends what a turn left open, so that every call has a result and none runs again.
    /// `summary` and `text` are for a call that had begun.
    pub fn seal(&self, summary: &str, text: &str) -> Result<()> {
        const MORE_THAN_ONE_REPLY: usize = 500;
        self.flush()?;
        for mut item in self.engine.store.items(self.task, None, MORE_THAN_ONE_REPLY)?.items {
            match &mut item.entry {
                Entry::Thinking { millis: millis @ None, .. } => *millis = Some(0),
                Entry::Call(Call { state, .. }) => match state {
                    CallState::Pending => {
                        *state = CallState::Done(Outcome::failed("not run", "Not run: the turn ended first."))
                    }
                    CallState::Running { output } => {
                        *state = CallState::Done(Outcome::failed(summary, format!("{output}\n{text}").trim_start()))
                    }
                    CallState::Done(_) => continue,
                },
                _ => continue,
            }
            self.replace(item)?;
        }
        self.end_step()
    }
}
