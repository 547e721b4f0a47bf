//! Leaving the workstation, and finding it as it was left.

use super::App;
use super::overlay::choice;
use crate::protocol::{Desk, LOGIN_VARIABLES, Options, Task, Tone, text};

/// How a screen came to its end.
#[derive(Clone, Copy, PartialEq)]
pub enum Parting {
    Quit,
    /// On request, or because its terminal went away.
    Detached,
    /// Another screen has attached.
    Displaced,
    Terminated,
}

impl App {
    pub fn sit_down(&mut self) {
        let variable = |name: &&str| Some((name.to_string(), std::env::var(name).ok()?));
        self.command(self.client.attach(self.screen_id, LOGIN_VARIABLES.iter().filter_map(variable).collect()));
        self.command(self.client.announce());
        self.request(self.client.take_desk(self.folder.clone()), |app, desk| {
            let desk = desk.unwrap_or_default();
            desk.tasks.iter().for_each(|id| app.load_family(*id));
            if app.selected.is_none() && !app.is_starting {
                // What has been typed already is for the task that is about to show.
                app.selected = desk.selected;
            }
            for (task, draft) in desk.drafts.clone() {
                match task == app.selected {
                    // A persona has brought the same draft along.
                    true if app.composer.text() == draft => {}
                    true => app.composer.restore(&draft),
                    false => drop(app.drafts.insert(task, draft)),
                }
            }
            if app.options == Options::default() {
                app.options = Options { in_place: false, ..desk.options.clone() };
            }
            app.saved_desk = Some(desk);
        });
    }

    fn desk(&self) -> Desk {
        let drafts = self
            .drafts
            .clone()
            .into_iter()
            .chain([(self.selected, self.approvals.draft().unwrap_or(self.composer.text()))]);
        Desk {
            tasks: self
                .tasks
                .values()
                .filter(|task| task.parent.is_none() && !task.closed)
                .map(|task| task.id)
                .collect(),
            selected: self.selected,
            drafts: drafts.filter(|(_, draft)| !draft.trim().is_empty()).collect(),
            options: self.options.clone(),
        }
    }

    /// The command is on its way whether or not the future is awaited.
    pub fn save_desk(&mut self) -> Option<impl Future<Output = crate::protocol::Result<()>> + use<>> {
        let desk = if self.parting == Some(Parting::Quit) { Desk::default() } else { self.desk() };
        let saved =
            self.saved_desk.as_mut().filter(|saved| **saved != desk && self.parting != Some(Parting::Displaced))?;
        *saved = desk.clone();
        Some(
            self.client.save_desk(
                self.root.clone(),
                Some(desk).filter(|desk| !desk.tasks.is_empty() || !desk.drafts.is_empty()),
            ),
        )
    }

    /// Those of other processes carry on whatever this one does.
    pub fn count_own(&self, test: impl Fn(&Task) -> bool) -> usize {
        self.tasks.values().filter(|task| test(task) && !self.foreign.contains(&task.id)).count()
    }

    /// Other checks can be cut short at no loss, but a landing would not happen.
    fn count_working(&self) -> usize {
        let is_landing = |task: &Task| self.landing.contains(&task.id) || task.landing_checks.is_some();
        self.count_own(|task| task.state.is_live() || (task.is_checking() && is_landing(task)))
    }

    pub fn quit(&mut self) {
        let working = self.count_working();
        if working == 0 {
            return self.parting = Some(Parting::Quit);
        }
        let fact = "Stopped, their work so far is kept. Detached, they carry on without a screen.";
        let choices = vec![
            choice("quit", |app| app.parting = Some(Parting::Quit)),
            choice("detach", |app| app.parting = Some(Parting::Detached)),
        ];
        self.offer(
            format!("Stop {} and quit?", text::count(working, "working task")),
            vec![(Tone::Info, fact.into())],
            choices,
        );
    }

    /// Nothing that was typed or left pending goes unmentioned.
    pub fn farewell(&mut self) -> String {
        match (self.parting, self.count_working()) {
            (Some(Parting::Displaced), _) => return "Another terminal has attached to this workstation.".into(),
            (Some(Parting::Detached), 0) => return "Detached. To return: muster attach".into(),
            (Some(Parting::Detached), working) => {
                return format!("Detached, with {} at work. To return: muster attach", text::count(working, "task"));
            }
            _ => {}
        }
        let roots = self.tasks.values().filter(|task| task.parent.is_none());
        let line = |task: &Task| match task.has_pending_change() {
            _ if task.trial.is_some() => Some(format!(
                "Task {0} is on trial in your checkout: muster task accept {0}, or muster task undo {0}\n",
                task.id
            )),
            true => Some(format!("Task {0} has a pending change to {1}: muster --resume {0}\n", task.id, task.stat)),
            false => (self.selected == Some(task.id) || task.state.is_live())
                .then(|| format!("To return to task {0}: muster --resume {0}\n", task.id)),
        };
        let lines: String = roots.filter_map(line).collect();
        self.end_reply();
        self.desk().drafts.iter().fold(lines, |lines, (_, draft)| format!("{lines}Your unsent message:\n{draft}\n"))
    }
}
