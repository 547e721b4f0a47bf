//! What an agent gets from memory: unasked with each message, and through its tools.

use super::Live;
use crate::memory::keeping::{Keeper, Source};
use crate::memory::search::{PLAUSIBLE, Query, RELEVANT};
use crate::memory::{history, persona};
use crate::protocol::{
    Audience, Character, Claim, Consultation, Entry, Error, Memory, Outcome, Passage, Recalled, Result, Tone,
    Viewpoint, is_slash_command, text,
};
use crate::store::Store;
use crate::workspace::blocking;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

/// For a message's vector. One that comes later is used at the next step.
const PATIENCE: Duration = Duration::from_millis(100);
/// In bytes, for one message, apart from the pinned memories.
const BUDGET: usize = 1500;

#[derive(Default)]
pub struct Recall {
    late: Option<AbortOnDropHandle<Query>>,
    has_failed: bool,
}

impl Live {
    /// For the messages that wait. Whatever goes wrong, the turn goes on.
    pub(super) async fn recall(self: &Arc<Self>) -> Vec<Recalled> {
        let task = self.task();
        if self.parent.is_some() || task.is_shell() || !self.engine.setup.paths.memories().exists() {
            return Vec::new();
        }
        let message = Vec::from_iter(task.queued.into_iter().filter(|text| !is_slash_command(text))).join("\n");
        let recalled = tokio::time::timeout(Duration::from_secs(2), self.recall_for(message)).await;
        recalled.unwrap_or_else(|_| Err(Error::new("it took too long"))).unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.control().recall.has_failed, true) {
                self.notify(Tone::Warning, format!("Nothing was recalled: {error}")).ok();
            }
            Vec::new()
        })
    }

    async fn recall_for(self: &Arc<Self>, message: String) -> Result<Vec<Recalled>> {
        let (rules, message) = (self.rules()?, text::abridge(&message, 2000).into_owned());
        let most = rules.config.settings.memory.recall;
        let late = self.control().recall.late.take_if(|late| late.is_finished() || !message.is_empty());
        let query = match late {
            _ if most == 0 => return Ok(Vec::new()),
            Some(late) if message.is_empty() => late.await?,
            None if message.is_empty() => return Ok(Vec::new()),
            _ => {
                let text = message.clone();
                self.engine.embed_in_background(&rules.config.settings);
                let mut embedding =
                    AbortOnDropHandle::new(tokio::spawn(async move { Query::of(&text, &rules.config.settings).await }));
                tokio::time::timeout(PATIENCE, &mut embedding).await.unwrap_or_else(|_| {
                    self.control().recall.late = Some(embedding);
                    Ok(Query::of_keywords(&message))
                })?
            }
        };
        let held = self.engine.store.recalled(self.id)?;
        self.with_keeper(move |keeper| {
            let mut due = keeper.pinned()?;
            // What the agent holds may have been corrected since.
            due.extend(held.iter().filter_map(|id| {
                let versions = std::iter::successors(Some(*id), |id| {
                    keeper.memories.get(*id).ok()?.superseded_by.filter(|next| next != id)
                });
                keeper.in_force(versions.last()?).ok()
            }));
            let (found, mut size) = (keeper.find(&query, RELEVANT, most)?.all, 0);
            due.extend(found.into_iter().take_while(|memory| (size += memory.text.len(), size <= BUDGET).1));
            let mut seen = std::collections::HashSet::<_>::from_iter(held);
            Ok(due.iter().filter(|memory| seen.insert(memory.id)).map(Recalled::of).collect())
        })
        .await
    }

    fn view(&self) -> Viewpoint {
        let task = self.task();
        Viewpoint { folder: task.root, persona: task.options.persona }
    }

    async fn with_keeper<T: Send + 'static>(
        &self,
        work: impl FnOnce(Keeper) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.engine.with_keeper(self.view(), work).await
    }

    pub(super) async fn consult(self: &Arc<Self>, consultation: Consultation) -> Result<Outcome> {
        let (engine, id, database, task) = (&self.engine, self.id, self.engine.setup.paths.database(), self.task());
        let audiences = if task.options.external().is_some() {
            vec![Audience::Shared]
        } else {
            super::knowledge::audiences(&self.view())
        };
        let cited = |passage: &Passage| format!("{}\n{}", passage.citation(), text::fenced(&passage.text));
        match consultation {
            Consultation::HistorySearch { query } => {
                blocking(move || history::search(&Store::open(&database)?, id, &query)).await
            }
            Consultation::HistoryExpand { id: which, offset } => {
                history::expand(&engine.store, id, &which, offset.unwrap_or(0))
            }
            Consultation::KnowledgeSearch { query, folder } => {
                let found = engine.passages(&task.root, audiences, &query, folder, 5).await?;
                let parts =
                    found.all.iter().map(cited).chain(found.all.is_empty().then(|| "No document has that.".into()));
                Ok(Outcome::ok(
                    format!("{} found", found.all.len()),
                    Vec::from_iter(parts.chain(found.caveat.clone())).join("\n\n"),
                ))
            }
            Consultation::KnowledgeRead { address, line } => {
                let page = engine
                    .with_library(&task.root, move |library| library.read(&address, line.unwrap_or(1), &audiences))
                    .await?;
                Ok(Outcome::ok(&page.path, cited(&page)))
            }
            Consultation::MemorySearch { query } => {
                let query = Query::of(&query, &self.rules()?.config.settings).await;
                let found = self.with_keeper(move |keeper| keeper.find(&query, PLAUSIBLE, 8)).await?;
                // As items of their own, so that forgetting finds these copies too.
                found
                    .all
                    .iter()
                    .try_for_each(|memory| self.journal.add(Entry::Recalled(Recalled::of(memory)), None).map(drop))?;
                let (count, caveat) = (found.all.len(), found.caveat.unwrap_or_default());
                Ok(Outcome::ok(
                    format!("{count} found"),
                    format!("{count} found. Any follow as reference data. {caveat}").trim(),
                ))
            }
            Consultation::Remember(claim) => {
                let memory = self.remember(claim).await?;
                let said = format!("Memory {}: {}, for {}.", memory.id, memory.standing(), memory.realm.name());
                Ok(Outcome::ok(format!("memory {}, {}", memory.id, memory.standing()), said))
            }
            Consultation::Schedule { prompt, timing } => self.schedule_for_agent(prompt, timing).await,
            Consultation::Schedules { cancel } => self.schedules_for_agent(cancel).await,
            Consultation::CreatePersona(character) => self.propose_persona(character).await,
        }
    }

    async fn remember(&self, claim: Claim) -> Result<Memory> {
        let (items, task) = (self.engine.store.items(self.id, None, 2000)?.items, self.task());
        let sources = Vec::from_iter(items.iter().filter_map(|item| Source::of(&task, item)));
        let memory = self.with_keeper(move |keeper| keeper.claim(&claim, &sources)).await?;
        self.engine.announce_memories(&self.task().root);
        Ok(memory)
    }

    async fn propose_persona(&self, character: Character) -> Result<Outcome> {
        const AGREE: &str = "Create it";
        let Character { name, role, voice } = &persona::check(character.clone())?;
        let question = format!("Create the persona {name}?\nRole: {role}\nVoice: {voice}");
        match self.ask(question, vec![AGREE.into(), "No".into()]).await.as_deref() {
            Some(AGREE) => {
                let id = persona::create(&self.engine.setup.paths.personas(), character, None)?.id;
                Ok(Outcome::ok(&id, format!("Created. The user opens it with /persona {id}.")))
            }
            Some(answer) => Ok(Outcome::ok("not created", format!("Not created. The user said: {answer}"))),
            None => Ok(Outcome::ok("not created", "Not created: nobody confirmed it.")),
        }
    }
}
