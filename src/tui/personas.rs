//! Opening a persona, giving it a task, and the introduction.

use super::App;
use super::overlay::choice;
use super::picker::Pick;
use crate::protocol::{Consent, INTRODUCTION, Met, Persona, TaskId, Tone};

impl App {
    pub fn open_persona(&mut self, name: &str) {
        if name.is_empty() {
            return self.pick_persona("Personas", None, Self::open_persona);
        }
        self.has_been_still = true;
        self.request(self.client.meet(self.folder.clone(), name.into()), |app, met| {
            app.bring_up(met.task);
            app.compose();
            app.welcome(met);
        });
    }

    /// Its conversation is selected. Whoever has begun to write is asked nothing.
    pub fn welcome(&mut self, Met { persona, draft, introduction, .. }: Met) {
        if self.composer.is_empty() {
            self.composer.insert(&draft);
        }
        introduction
            .filter(|_| self.has_been_still)
            .into_iter()
            .for_each(|answers| self.introduce(persona.clone(), answers));
    }

    pub fn assign(&mut self, id: TaskId, name: &str) {
        if name.is_empty() {
            let nobody =
                Pick::new("nobody", "No persona owns it", "", move |app| app.command(app.client.assign(id, None)));
            return self.pick_persona("Give the task to", Some(nobody), move |app, name| app.assign(id, name));
        }
        self.command(self.client.assign(id, Some(name.into())));
    }

    fn pick_persona(
        &mut self,
        title: &'static str,
        last: Option<Pick>,
        choose: impl Fn(&mut Self, &str) + Copy + 'static,
    ) {
        self.request(self.client.personas(), move |app, personas| {
            let row = |Persona { id, character, file, tasks, .. }| {
                let about = character.map_or_else(|error| error.to_string(), |it| it.role);
                let note = match tasks.len() {
                    _ if file.is_none() => "template".into(),
                    0 => String::new(),
                    count => crate::protocol::text::count(count, "task"),
                };
                Pick::new(id.clone(), about, note, move |app| choose(app, &id))
            };
            app.pick_from(title, personas.into_iter().map(row).chain(last).collect());
        });
    }

    /// Asks the first question that has no answer yet. Each is kept at once, and applies only when the user has confirmed all.
    pub fn introduce(&mut self, persona: String, mut answers: Vec<String>) {
        if let Some((question, _)) = INTRODUCTION.get(answers.len()) {
            let title = format!("{}/{} {question} Empty skips.", answers.len() + 1, INTRODUCTION.len());
            return self.ask_for(title, "", "next", move |app, answer| {
                answers.push(answer.trim().into());
                app.command(app.client.introduce(persona.clone(), answers.clone(), Consent::NotYet));
                app.introduce(persona, answers);
            });
        }
        let given = INTRODUCTION.iter().zip(&answers).filter(|(_, answer)| !answer.is_empty());
        let facts = Vec::from_iter(given.map(|((_, lead), answer)| (Tone::Info, format!("{lead} {answer}"))));
        if facts.is_empty() {
            return self.command(self.client.introduce(persona, answers, Consent::Discard));
        }
        let way = |(label, consent)| {
            let (persona, answers) = (persona.clone(), answers.clone());
            let said =
                if consent == Consent::Discard { "Nothing is kept." } else { "Kept. /memory shows and edits it." };
            choice(label, move |app| {
                app.request(app.client.introduce(persona, answers, consent), move |app, ()| app.inform(said))
            })
        };
        let ways = [
            ("keep for this persona", Consent::ThisPersona),
            ("share with all personas", Consent::AllPersonas),
            ("discard", Consent::Discard),
        ];
        self.offer(format!("Should {persona} remember this?"), facts, ways.map(way).into());
    }
}
