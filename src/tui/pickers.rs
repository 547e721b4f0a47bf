//! The lists that the user picks from: files of the diff, earlier turns, and a task's ignored files.

use super::App;
use super::overlay::choice;
use super::picker::Pick;
use crate::protocol::{Spot, TaskId, Tone, Turn, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Going {
    Rewind,
    Fork,
}

impl App {
    pub fn pick_file(&mut self) {
        let Some((_, files)) = self.diff.shown() else { return self.inform("This task has no pending change.") };
        let row = |file: &crate::protocol::FileDiff| {
            let spot = Spot { path: file.path.clone(), line: 1 };
            let note = format!("{} +{} −{}", file.status.letter(), file.additions, file.deletions);
            Pick::new(&file.path, "", note, move |app| _ = app.show_in_diff(&spot))
        };
        let rows = files.map(row).collect();
        self.pick_from("Files", rows);
    }

    pub fn pick_turn(&mut self, id: TaskId, going: Going) {
        self.request(self.client.turns(id), move |app, turns| {
            let now = Pick::new("now", "as the task is", "", move |app| app.fork(id, None));
            let row = |turn: Turn| {
                Pick::new(turn.number.to_string(), text::headline(&turn.message, 200), "", move |app| {
                    if going == Going::Fork { app.fork(id, Some(turn)) } else { app.confirm_rewind(id, turn) }
                })
            };
            let rows =
                (going == Going::Fork).then_some(now).into_iter().chain(turns.into_iter().rev().map(row)).collect();
            app.pick_from(
                if going == Going::Fork { "Fork before which message?" } else { "Rewind to before which message?" },
                rows,
            );
        });
    }

    fn confirm_rewind(&mut self, id: TaskId, turn: Turn) {
        let fact =
            "Files and conversation go back together. What you have accepted stays, and a closed task keeps the rest.";
        let (question, same) = (format!("Rewind to before \"{}\"?", text::headline(&turn.message, 60)), turn.clone());
        let rewind = move |app: &mut Self| {
            app.request(app.client.rewind(id, turn.number), move |app, _| app.draft_for(id, &turn.message));
        };
        self.offer(
            question,
            vec![(Tone::Info, fact.into())],
            vec![choice("rewind", rewind), choice("fork there", move |app| app.fork(id, Some(same)))],
        );
    }

    fn fork(&mut self, id: TaskId, turn: Option<Turn>) {
        let (number, message) = turn.map(|turn| (turn.number, turn.message)).unzip();
        self.request(self.client.fork(id, number), move |app, fork| {
            app.draft_for(fork.id, &message.unwrap_or_default())
        });
    }

    /// The message that was taken back is ready to be changed and sent again.
    fn draft_for(&mut self, id: TaskId, message: &str) {
        self.select(Some(id));
        self.compose();
        self.composer.restore(message);
    }

    pub fn pick_output(&mut self, id: TaskId) {
        let outputs = self.task().map(|task| task.outputs.clone()).unwrap_or_default();
        if outputs.is_empty() {
            return self.inform("This task has made no ignored files.");
        }
        let row = |(name, paths): (String, Vec<String>)| {
            let act = move |app: &mut Self| {
                app.request(app.client.copy_out(id, paths, None), |app, summary| app.inform(summary))
            };
            Pick::new(name, "", "", act)
        };
        let all = (outputs.len() > 1).then(|| ("all of them".into(), Vec::new()));
        let rows = all.into_iter().chain(outputs.into_iter().map(|path| (path.clone(), vec![path]))).map(row).collect();
        self.pick_from("Copy into your checkout; nothing is overwritten", rows);
    }
}
