//! Personas: their one conversation, the tasks that they own, and the introduction.

use super::{Engine, Live};
use crate::memory::{keeping::Keeper, persona};
use crate::protocol::{
    Consent, Desk, Entry, Error, Event, INTRODUCTION, MemoryKind, Met, Options, Persona, Realm, Result, Task, TaskId,
    Tone, Viewpoint, now_ms,
};
use crate::workspace::Location;
use std::path::Path;
use std::sync::Arc;

/// Its record holds the answers so far, and null once it is over.
const INTRODUCED: &str = "introduction";

impl Engine {
    pub(super) fn personas(&self) -> Result<Vec<Persona>> {
        let (opened, owned) = (self.store.personas()?, self.store.owned_by_personas()?);
        let complete = |persona: Persona| {
            let conversation = opened.iter().find(|(name, ..)| *name == persona.id).map(|(_, task, _)| *task);
            let tasks = owned
                .iter()
                .filter(|(name, task)| *name == persona.id && Some(*task) != conversation)
                .map(|it| it.1)
                .collect();
            Persona { conversation, tasks, ..persona }
        };
        Ok(persona::all(&self.setup.paths.personas()).into_iter().map(complete).collect())
    }

    pub(super) fn persona_id(&self, name: Option<&str>) -> Result<Option<String>> {
        name.map(|name| Ok(persona::find(&self.setup.paths.personas(), name)?.id)).transpose()
    }

    /// With its persona's proper id.
    pub(super) fn named(&self, view: Viewpoint) -> Result<Viewpoint> {
        Ok(Viewpoint { persona: self.persona_id(view.persona.as_deref())?, ..view })
    }

    /// A task belongs to one project, so the conversation goes on in a new one wherever the user is. The old one keeps its change.
    pub(super) async fn meet(self: &Arc<Self>, folder: &Path, name: &str) -> Result<Met> {
        let (Persona { id, character, .. }, Location { root, subdir }) =
            (persona::find(&self.setup.paths.personas(), name)?, self.locate(folder)?);
        let (title, known) = (character?.name, self.store.personas()?.into_iter().find(|(name, ..)| *name == id));
        let (before, draft) = known.map(|(_, task, draft)| (self.task(task), draft)).unzip();
        let task = match before.transpose()? {
            Some(before) if before.root == root && before.closed => {
                self.own(before.id).await?.update(|task| (task.closed = false, task.id).1)?
            }
            Some(before) if before.root == root => before.id,
            before => {
                let before = match before {
                    Some(before) => Some(self.let_go(before.id).await.and_then(|()| self.store.task(before.id))?),
                    None => None,
                };
                let Task { options, queued, attached, persona_told, .. } = before.clone().unwrap_or_default();
                let Options { agent, model, effort, plans, tools, ceilings, .. } = options;
                let persona = Some(id.clone());
                let options = Options { persona, agent, model, effort, plans, tools, ceilings, ..Options::default() };
                let notes = Vec::from_iter(
                    before
                        .as_ref()
                        .map(|_| format!("The user is now in another project, {}, and so are you.", root.display())),
                );
                let (branch, created_ms) = (self.project(&root).branch(), now_ms());
                let task = Task {
                    title,
                    created_ms,
                    turn_ms: created_ms,
                    root,
                    subdir,
                    branch,
                    options,
                    queued,
                    attached,
                    notes,
                    persona_told,
                    ..Task::default()
                };
                let task = Task { id: self.store.create_task(&task)?, ..task };
                self.store.move_persona(&id, before.as_ref().map(|it| it.id), task.id)?;
                if let Some(before) = before {
                    self.leave_behind(before, &task).await?;
                }
                task.id
            }
        };
        let introduction = self.store.milestone(INTRODUCED)?.unwrap_or(Some(Vec::new()));
        Ok(Met { persona: id, task, draft: draft.unwrap_or_default(), introduction })
    }

    async fn leave_behind(&self, before: Task, now: &Task) -> Result<()> {
        let notice = Entry::notice(
            Tone::Info,
            format!("The conversation goes on in task {}. This one keeps its changes.", now.id),
        );
        let before = Task {
            closed: !before.has_pending_change(),
            queued: Vec::new(),
            conversation: None,
            persona_told: None,
            ..before
        };
        self.store.add_item(before.id, notice, None).and(self.store.save_task(&before))?;
        self.bus.publish(Event::Rewound { task: before.id });
        if self.setup.paths.memories().exists() {
            let (view, now) = (Viewpoint { folder: now.root.clone(), persona: None }, now.clone());
            self.with_keeper(view, move |keeper| keeper.hand_on_reading(&before, &now)).await?;
        }
        Ok(())
    }

    pub(super) fn keep_personas_drafts(&self, desk: &Desk) -> Result<()> {
        for (_, task, known) in self.store.personas()?.into_iter().filter(|(_, task, _)| desk.tasks.contains(task)) {
            let draft = desk.drafts.iter().find(|(of, _)| *of == Some(task)).map_or("", |(_, draft)| draft);
            (draft != known).then(|| self.store.set_persona_draft(task, draft)).transpose()?;
        }
        Ok(())
    }

    /// New answers replace those that the same personas had.
    pub(super) async fn introduce(
        self: &Arc<Self>,
        persona: String,
        answers: Vec<String>,
        consent: Consent,
    ) -> Result<()> {
        let realm = match consent {
            Consent::NotYet => return self.store.set_milestone(INTRODUCED, &answers),
            Consent::Discard => return self.store.set_milestone(INTRODUCED, &()),
            Consent::ThisPersona => Realm::Persona(persona.clone()),
            Consent::AllPersonas => Realm::Personas,
        };
        let after = self.store.latest_item()?;
        let keep = move |memories| {
            let keeper = Keeper { memories, root: Default::default(), persona: Some(persona) };
            let known = keeper.memories.pinned(std::slice::from_ref(&realm))?;
            for ((_, lead), answer) in INTRODUCTION.iter().zip(&answers).filter(|(_, answer)| !answer.trim().is_empty())
            {
                let text = format!("{lead} {}", answer.trim());
                match known.iter().find(|it| it.kind == MemoryKind::Profile && it.text.starts_with(lead)) {
                    Some(older) => crate::memory::keeping::correct(&keeper.memories, older.id, &text, after),
                    None => keeper.add(realm.clone(), MemoryKind::Profile, &text, after),
                }?;
            }
            Ok(())
        };
        self.with_memories(keep).await?;
        self.bus.publish(Event::Remembered);
        self.store.set_milestone(INTRODUCED, &())
    }

    pub(super) async fn assign(self: &Arc<Self>, id: TaskId, persona: Option<String>) -> Result<()> {
        let (persona, live) = (self.persona_id(persona.as_deref())?, self.own(id).await?);
        if live.parent.is_some() {
            return Err(
                Error::new(format!("task {id} is a sub-agent")).hint(format!("Assign task {}.", live.root().id))
            );
        }
        if let Some((name, ..)) = self.store.personas()?.iter().find(|(_, task, _)| *task == id) {
            return Err(Error::new(format!("task {id} is the conversation of {name}, and stays with it")));
        }
        if live.task().options.persona == persona {
            return Ok(());
        }
        live.check_is_at_rest("assign it")?;
        // What was recalled for its last owner is not for the next.
        self.store
            .withdraw_recalled(id)?
            .into_iter()
            .for_each(|item| self.bus.publish(Event::Removed { task: id, item }));
        live.notify(
            Tone::Info,
            persona.as_ref().map_or("No persona owns it now.".into(), |name| format!("It is now {name}'s.")),
        )?;
        live.update(|task| task.options.persona = persona)
    }
}

impl Live {
    /// The file is read at each turn, so an edit counts from the next message. A faulty one leaves the persona as it was.
    pub(super) fn voice_persona(&self) -> Result<()> {
        let task = self.task();
        let character = |name: &String| persona::find(&self.engine.setup.paths.personas(), name)?.character;
        let brief = match task
            .options
            .persona
            .as_ref()
            .filter(|_| self.parent.is_none() && !task.is_shell())
            .map(character)
            .transpose()
        {
            Ok(character) => character.as_ref().map(persona::brief),
            Err(error) => return self.notify(Tone::Warning, format!("The persona stays as it was: {error}")),
        };
        self.update(|task| {
            if std::mem::replace(&mut task.persona_told, brief.clone()) != brief {
                task.notes.push(brief.unwrap_or("You speak as no persona any more.".into()));
            }
        })
    }
}
