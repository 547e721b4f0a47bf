//! Tasks that work on one project at once: those that race, and those whose changes would conflict.

use super::{Engine, Live};
use crate::protocol::{Change, Error, Options, Result, Task, TaskId, Tone, text};
use crate::workspace::{Objects, OnConflict};
use std::path::Path;
use std::sync::Arc;

const MOST_ENTRANTS: usize = 8;

impl Engine {
    /// A ceiling is for the whole race, so each entrant gets its share.
    pub(super) fn race(self: &Arc<Self>, folder: &Path, prompt: String, entrants: Vec<Options>) -> Result<Vec<Task>> {
        let usage = |message: String| Err(Error::usage(message));
        if !(2..=MOST_ENTRANTS).contains(&entrants.len()) {
            return usage(format!("a race takes 2 to {MOST_ENTRANTS} agents or models"));
        }
        if entrants.iter().any(|options| options.in_place) {
            return usage("agents cannot race in place, since each needs files of its own".into());
        }
        let (count, mut race) = (entrants.len() as i64, None);
        let enter = |mut options: Options| {
            options.ceilings.values_mut().for_each(|ceiling| *ceiling /= count);
            let live = self.create_root(folder, prompt.clone(), options)?;
            live.update(|task| task.race = Some(*race.get_or_insert(task.id)))?;
            live.begin_turn();
            Ok(live.task())
        };
        entrants.into_iter().map(enter).collect()
    }
}

impl Live {
    /// The others of its race stop and are put away, with their changes kept. Returns how many there were.
    pub(super) async fn close_rivals(&self) -> Result<usize> {
        let (engine, task) = (&self.engine, self.task());
        let Some(race) = task.race else { return Ok(0) };
        let mut rivals = engine.store.race(race)?;
        // Two that have landed at the same moment would each wait for the other.
        let has_won = |rival: &Task| {
            rival.landings > 0 && engine.owned(rival.id).is_some_and(|it| it.landing.try_lock().is_err())
        };
        rivals.retain(|rival| rival.id != self.id && !rival.closed && !has_won(rival));
        for rival in &rivals {
            // One that another Muster has open is left to it.
            Box::pin(engine.close(rival.id)).await.ok();
        }
        Ok(rivals.len())
    }

    pub(super) async fn pick(&self) -> Result<()> {
        match self.close_rivals().await? {
            0 => Err(Error::new(format!("task {} has no rivals", self.id))),
            count => {
                self.notify(Tone::Info, format!("Kept this result, and put {} away.", text::count(count, "other")))
            }
        }
    }

    /// Warns both sides as soon as this task's change and another open one's could not both land.
    pub(super) async fn look_for_clashes(&self) -> Result<()> {
        let task = self.task();
        let is_live =
            |task: &Task| task.has_pending_change() && !task.closed && !task.is_merged() && !task.options.reviews;
        let is_comparable = |other: &Task| {
            other.id != task.id
                && other.parent == task.parent
                && (other.race.is_none() || other.race != task.race)
                && is_live(other)
        };
        let mut others = if is_live(&task) { self.engine.store.open_tasks(&task.root)? } else { Vec::new() };
        others.retain(is_comparable);
        let mut clashes: Vec<(TaskId, Vec<String>)> = Vec::new();
        for (id, ours, theirs) in
            others.into_iter().filter_map(|other| Some((other.id, task.change.clone()?, other.change?)))
        {
            // The other's snapshots may be gone, which is no fault of this task.
            let files = self.with_objects(move |objects| conflicts(objects, &ours, &theirs)).await.unwrap_or_default();
            clashes.extend((!files.is_empty()).then_some((id, files)));
        }
        for id in task.clashes.iter().filter(|id| !clashes.iter().any(|(other, _)| other == *id)) {
            self.update(|task| task.clashes.retain(|other| other != id))?;
            self.engine
                .owned(*id)
                .map(|other| other.update(|task| task.clashes.retain(|other| *other != self.id)))
                .transpose()?;
        }
        for (id, files) in clashes {
            self.warn_of(id, &files)?;
            self.engine.owned(id).map(|other| other.warn_of(self.id, &files)).transpose()?;
        }
        Ok(())
    }

    fn warn_of(&self, other: TaskId, files: &[String]) -> Result<()> {
        if self.task().clashes.contains(&other) {
            return Ok(());
        }
        self.update(|task| task.clashes.push(other))?;
        self.notify(
            Tone::Warning,
            format!("This change and task {other}'s would conflict in {}.", text::some_of(files)),
        )
    }
}

fn conflicts(objects: &Objects, ours: &Change, theirs: &Change) -> Result<Vec<String>> {
    let touched = objects.changed_paths(&ours.base, &ours.head)?;
    if !objects.changed_paths(&theirs.base, &theirs.head)?.iter().any(|path| touched.contains(path)) {
        return Ok(Vec::new());
    }
    let theirs = objects.merge(&theirs.base, &ours.base, &theirs.head, OnConflict::KeepOurs)?.tree;
    Ok(objects.merge(&ours.base, &ours.head, &theirs, OnConflict::Refuse)?.conflicts)
}
