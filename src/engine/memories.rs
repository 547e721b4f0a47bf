//! The user's own hand on memory: adding, correcting, forgetting and searching, and the embedder.

use super::{Engine, locked};
use crate::config::Settings;
use crate::memory::keeping::{self, Keeper};
use crate::memory::search::{self, PLAUSIBLE, Query};
use crate::protocol::{Error, Event, Found, Memory, MemoryId, MemoryKind, Reach, Result, SummaryId, TaskId, Viewpoint};
use crate::provider::local::Embedder;
use crate::store::{Documents, Memories};
use crate::workspace::blocking;
use std::path::Path;
use std::sync::Arc;

impl Engine {
    /// The database is opened for each use, so it takes no memory in between, and a fault in it stops nothing else.
    pub(super) async fn with_memories<T: Send + 'static>(
        &self,
        work: impl FnOnce(Memories) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.setup.paths.memories();
        blocking(move || work(Memories::open(&file)?)).await
    }

    pub(super) async fn with_keeper<T: Send + 'static>(
        &self,
        Viewpoint { folder, persona }: Viewpoint,
        work: impl FnOnce(Keeper) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let root = self.locate(&folder)?.root;
        self.with_memories(move |memories| work(Keeper { memories, root, persona })).await
    }

    pub(super) async fn remember(
        self: &Arc<Self>,
        view: Viewpoint,
        text: String,
        kind: MemoryKind,
        reach: Option<Reach>,
    ) -> Result<Memory> {
        let (after, folder) = (self.store.latest_item()?, view.folder.clone());
        let memory = self
            .with_keeper(self.named(view)?, move |keeper| keeper.add(keeper.realm(reach)?, kind, &text, after))
            .await?;
        self.announce_memories(&folder);
        Ok(memory)
    }

    pub(super) async fn correct(&self, id: MemoryId, text: String) -> Result<Memory> {
        let after = self.store.latest_item()?;
        let memory = self.with_memories(move |memories| keeping::correct(&memories, id, &text, after)).await?;
        self.bus.publish(Event::Remembered);
        Ok(memory)
    }

    /// The copies go first, so that a crash in between leaves something to forget again.
    pub(super) async fn forget(&self, id: MemoryId) -> Result<(usize, usize)> {
        let (store, after) = (self.store.clone(), self.store.latest_item()?);
        let forget = move |memories: Memories| {
            let (ids, sources) = keeping::to_forget(&memories, id)?;
            let mut copies = store.remove_recalled(&ids)?;
            memories.erase(&ids, &Vec::from_iter(sources.iter().map(String::as_str)), after)?;
            // A turn may have recalled it meanwhile.
            copies.extend(store.remove_recalled(&ids)?);
            Ok((ids.len(), copies))
        };
        let (count, copies) = self.with_memories(forget).await?;
        copies.iter().for_each(|&(task, item)| self.bus.publish(Event::Removed { task, item }));
        self.bus.publish(Event::Remembered);
        Ok((count, copies.len()))
    }

    pub(super) async fn memories(&self, view: Viewpoint, query: &str, limit: usize) -> Result<Found<Memory>> {
        let (settings, view) = (self.settings(&view.folder)?, self.named(view)?);
        if !query.trim().is_empty() {
            let query = self.query(query, &settings).await;
            return self.with_keeper(view, move |keeper| keeper.find(&query, PLAUSIBLE, limit)).await;
        }
        let list = move |keeper: Keeper| {
            let all = [keeper.pinned()?, keeper.memories.latest(&keeper.realms(), limit)?].concat();
            Ok(Found { all, used_meaning: false, caveat: None })
        };
        self.with_keeper(view, list).await
    }

    /// For someone who waits for the result. What was added a moment ago is embedded first.
    pub(super) async fn query(&self, text: &str, settings: &Settings) -> Query {
        let query = Query::of(text, settings).await;
        if query.meaning.is_ok() {
            drop(tokio::time::timeout(std::time::Duration::from_secs(2), self.embed(settings)).await);
        }
        query
    }

    pub(super) async fn embed(&self, settings: &Settings) -> Result<usize> {
        let (Ok(embedder), paths) = (Embedder::of(settings), &self.setup.paths) else { return Ok(0) };
        let (memories, knowledge, mut count) = (paths.memories(), paths.knowledge(), 0);
        let open = move || {
            let memories = memories.exists().then(|| Memories::open(&memories)).transpose()?.map(|it| it.index);
            Ok([memories, knowledge.exists().then(|| Documents::open(&knowledge)).transpose()?.map(|it| it.index)])
        };
        for index in blocking(open).await?.iter().flatten() {
            count += search::catch_up(index, &embedder).await?;
        }
        Ok(count)
    }

    /// It also loads the embedder, ahead of the message that will need it. A fault shows at the next search.
    pub(super) fn embed_in_background(self: &Arc<Self>, settings: &Settings) {
        let (mut job, engine, settings) = (locked(&self.embedding), self.clone(), settings.clone());
        if job.as_ref().is_none_or(|job| job.is_finished())
            && (self.setup.paths.memories().exists() || self.setup.paths.knowledge().exists())
        {
            *job = Some(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
                Query::of("", &settings).await;
                engine.embed(&settings).await.ok();
            })));
        }
    }

    pub(super) fn announce_memories(self: &Arc<Self>, folder: &Path) {
        self.bus.publish(Event::Remembered);
        self.settings(folder)
            .iter()
            .filter(|_| self.is_attended())
            .for_each(|settings| self.embed_in_background(settings));
    }

    pub(super) fn offer_embedder(&self, folder: &Path) -> Result<Option<String>> {
        let settings = self.settings(folder)?;
        if settings.memory.embedder.is_empty()
            || Embedder::of(&settings).is_ok()
            || self.store.milestone::<bool>("embedder")?.is_some()
        {
            return Ok(None);
        }
        self.store.set_milestone("embedder", &true).map(|()| Some(settings.memory.embedder))
    }

    pub(super) fn correct_summary(&self, task: TaskId, node: Option<SummaryId>, text: &str) -> Result<()> {
        if text.trim().is_empty() || text.len() > 8000 {
            return Err(Error::usage("a summary takes from 1 to 8,000 bytes"));
        }
        self.store.correct_summary(self.task(task)?.id, node, text.trim())?;
        self.bus.publish(Event::Remembered);
        Ok(())
    }
}
