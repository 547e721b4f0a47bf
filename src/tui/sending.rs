//! What Enter does with the draft: a slash command, a command line, or a message.

use super::App;
use super::actions::{self, Action};
use super::panes::Pane;
use crate::protocol::{Error, State, Tone, text};
use futures_util::FutureExt;

impl App {
    pub fn submit(&mut self) {
        if self.send_reply() || self.is_starting {
            return;
        }
        let draft = self.composer.text();
        let (word, argument) = draft.trim().split_once(char::is_whitespace).unwrap_or((draft.trim(), ""));
        // A path, such as /etc/hosts, is no command.
        if let Some(name) = word
            .to_lowercase()
            .strip_prefix('/')
            .filter(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || c == '-'))
        {
            if let Some(row) = actions::commands().find(|row| row.name == name) {
                self.composer.take();
                // Unlike a stray Esc, the command also ends an idle external agent, with whatever it left running.
                if row.action == Action::Stop && self.has_external_agent() {
                    return self.on_task(|app, id| app.command(app.client.stop(id)));
                }
                return self.perform(row.action, argument.trim());
            }
            // An external agent that has not begun has yet to list its commands.
            let theirs = Vec::from_iter(self.their_commands());
            let meant = text::nearest(name, actions::commands().map(|row| row.name).chain(theirs.clone()));
            let is_theirs = theirs.iter().any(|it| it.eq_ignore_ascii_case(name))
                || (theirs.is_empty() && self.has_external_agent());
            // A slip would become a paid message. "/tmp is full" is none.
            let is_slip = argument.is_empty() || (meant.is_some() && !std::path::Path::new(word).exists());
            if is_slip && !is_theirs {
                let meant = meant.unwrap_or("commands");
                return self.toast = Some((Tone::Error, format!("There is no command /{name}. Try /{meant}.")));
            }
        }
        if !draft.trim().is_empty() {
            let text = self.composer.take();
            // Two slashes reach an agent's command that has the name of one of Muster's.
            let is_doubled = text.starts_with("//") && self.their_commands().any(|name| *name == word[2..]);
            self.send(text[usize::from(is_doubled)..].into());
        } else if self
            .task()
            .is_some_and(|task| matches!(task.state, State::Stopped | State::Interrupted | State::Failed(_)))
        {
            self.perform(Action::Resume, "");
        }
    }

    /// The agent's slash commands: an external one's own, or the skills.
    fn their_commands(&self) -> impl Iterator<Item = &str> {
        self.task().into_iter().flat_map(|task| &task.agents_commands).chain(self.skills()).map(|it| &*it.name)
    }

    pub fn send(&mut self, text: String) {
        self.pane = Pane::Chat;
        self.transcript().into_iter().for_each(|transcript| transcript.follow());
        if self.selected.is_none() && self.awaits_download() {
            return self.composer.restore(&text);
        }
        self.sleep.tired_since = Some(tokio::time::Instant::now());
        let command = text
            .strip_prefix('!')
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('['))
            .map(String::from);
        let (client, folder, options) = (self.client.clone(), self.folder.clone(), self.options.clone());
        if let Some(id) = self.selected {
            let sent =
                command.map_or_else(|| client.send(id, text.clone()).boxed(), |line| client.run_line(id, line).boxed());
            self.attempt(sent, move |app, sent| match sent {
                Err(error) if app.selected == Some(id) => app.give_back(text, error),
                Err(error) => {
                    let draft = app.drafts.entry(Some(id)).or_default();
                    *draft = format!("{text}\n{draft}").trim_end().into();
                    app.toast = Some((Tone::Error, format!("Task {id} did not take the message: {error}")));
                }
                Ok(()) => {}
            });
        } else {
            (self.is_starting, self.has_moved_on) = (true, false);
            let started = match command {
                Some(line) => client.start_with_line(folder, line, options).boxed(),
                None => client.start(folder, text.clone(), options).boxed(),
            };
            self.attempt(started, move |app, started| {
                app.is_starting = false;
                match started {
                    // What has been typed since is for the new task too. Plan mode was for this one alone.
                    Ok(task) => {
                        (app.selected, app.options.plans) =
                            (app.selected.or(Some(task.id).filter(|_| !app.has_moved_on)), false)
                    }
                    Err(error) => app.give_back(text, error),
                }
            });
        }
        self.load_overview();
    }

    /// Words that the engine does not take return to the composer.
    pub fn give_back(&mut self, text: String, error: Error) {
        (!text.is_empty()).then(|| self.composer.restore(&text));
        self.toast = Some((Tone::Error, error.to_string()));
    }
}
