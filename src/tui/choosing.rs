//! Choosing the agent, the model and its effort: for the selected task, or else for new ones.

use super::App;
use super::picker::Pick;
use crate::protocol::{Effort, Options, Tone};

impl App {
    pub fn has_external_agent(&self) -> bool {
        let default =
            self.overview.as_ref().and_then(|overview| overview.model.clone().ok()).filter(|name| !name.contains('/'));
        let options = self.task().map_or(&self.options, |task| &task.options);
        Options { agent: options.agent.clone().or(default), ..Options::default() }.external().is_some()
    }

    pub fn switch_agent(&mut self, name: &str) {
        if name.is_empty() {
            return self.request(self.client.agents(self.folder.clone()), |app, installed| {
                let own = [
                    ("muster", "Muster's own, on the model that you set"),
                    ("shell", "Runs each message as a command line"),
                ];
                let external = installed.iter().map(|name| (&**name, "With its own login and settings"));
                let title = if app.selected.is_some() { "Hand the task to" } else { "The agent for new tasks" };
                app.pick_from(
                    title,
                    external.chain(own).map(|(name, about)| row(name, about, Self::switch_agent)).collect(),
                );
            });
        }
        let agent = Some(name.to_owned());
        match self.task() {
            Some(task) => self.command(self.client.configure(task.id, Options { agent, ..task.options.clone() })),
            None => self.options = Options { agent, model: None, effort: None, ..self.options.clone() },
        }
    }

    pub fn switch_model(&mut self, name: &str) {
        if !name.is_empty() {
            let model = Some(name.to_owned());
            return self.change_options(move |options| options.model = model.clone());
        }
        if self.has_external_agent() {
            self.compose();
            return self.composer.restore("/model ");
        }
        self.request(self.client.models(self.folder.clone()), |app, mut models| {
            let default = app.overview.as_ref().and_then(|overview| overview.model.clone().ok());
            let current = app.task().map_or(&app.options, |task| &task.options).model.clone().or(default);
            models.sort_by_key(|it| (Some(&it.name) != current.as_ref(), it.bytes.is_none()));
            let chatting = models.iter().filter(|it| !it.is_embedder);
            let rows = chatting.map(|it| Pick { note: it.facts(), ..row(&it.name, "", Self::switch_model) });
            let more = row("pull", "Download a model that runs here", |app, _| app.pull(""));
            if app.overlay.is_none() {
                app.pick_from("Models", rows.chain([more]).collect());
            }
        });
    }

    pub fn switch_effort(&mut self, name: &str) {
        match name.parse() {
            _ if name.is_empty() => {
                self.pick_from("Effort", Effort::NAMES.map(|name| row(name, "", Self::switch_effort)).into())
            }
            Ok(effort) => self.change_options(move |options| options.effort = Some(effort)),
            Err(levels) => self.toast = Some((Tone::Error, format!("There is no effort `{name}`: {levels}."))),
        }
    }

    pub fn switch_planning(&mut self) {
        match self.task() {
            Some(task) => self.command(
                self.client.configure(task.id, Options { plans: !task.options.plans, ..task.options.clone() }),
            ),
            None => self.options.plans ^= true,
        }
    }

    /// New tasks follow, if they have the same agent.
    fn change_options(&mut self, change: impl Fn(&mut Options) + 'static) {
        let Some(task) = self.task() else { return change(&mut self.options) };
        let (mut options, is_alike) = (task.options.clone(), task.options.external() == self.options.external());
        change(&mut options);
        self.request(self.client.configure(task.id, options), move |app, ()| {
            _ = is_alike.then(|| change(&mut app.options))
        });
    }
}

fn row(name: &str, about: &str, choose: fn(&mut App, &str)) -> Pick {
    let chosen = name.to_owned();
    Pick::new(name, about, "", move |app| choose(app, &chosen))
}
