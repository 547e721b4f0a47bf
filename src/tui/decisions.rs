//! The actions that are confirmed first. Each dialog is bound to the change that was on screen when it opened.

use super::App;
use super::app::Focus;
use super::overlay::Overlay;
use super::panes::Pane;
use crate::protocol::{Check, Gate, Selection, Stat, Task, TaskId, Tone, Verdict, text};

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    All,
    /// The diff's current file.
    File,
}

impl App {
    pub fn confirm_accept(&mut self, extent: Extent) {
        if let Some(parent) = self.task().filter(|task| task.is_merged()).and_then(|task| task.parent) {
            self.select(Some(parent));
            return self.toast = Some((
                Tone::Info,
                format!("A sub-agent's change lands with its parent's. This is task {parent}'s, with it included."),
            ));
        }
        let Some((task, selection, what)) = self.selection(extent) else { return };
        let run = task.verification.as_ref().filter(|run| run.tree == selection.seen.head);
        let names = |test: fn(&Check) -> bool| {
            text::some_of(&Vec::from_iter(
                run.iter().flat_map(|run| &run.checks).filter(|check| test(check)).map(|check| &check.spec.name),
            ))
        };
        let verdict = run.map(|run| run.verdict());
        let mut facts = vec![match verdict {
            Some(Some(Verdict::Verified)) => (Tone::Success, "Verified: every check passed on this tree.".into()),
            Some(Some(Verdict::Failed)) => (Tone::Error, format!("Failed: {}.", names(Check::has_failed))),
            Some(Some(Verdict::Unverified)) if names(Check::is_owed).is_empty() => {
                (Tone::Warning, "Unverified: no check has run.".into())
            }
            Some(Some(Verdict::Unverified)) => {
                (Tone::Warning, format!("Unverified: {} has yet to run.", names(Check::is_owed)))
            }
            Some(None) => (Tone::Warning, "The checks are still running.".into()),
            None => (Tone::Warning, "No check has run on this tree.".into()),
        }];
        if extent == Extent::File && task.stat.files > 1 {
            facts.push((Tone::Warning, "The checks were for the whole change, not this file alone.".into()));
        }
        let (id, gate) =
            (task.id, if verdict == Some(Some(Verdict::Failed)) { Gate::SkipChecks } else { Gate::Careful });
        let question = match task.parent {
            Some(parent) => format!("Merge {what} into task {parent}?"),
            None if task.options.in_place => format!("Keep {what}?"),
            None => format!("Accept {what} into your checkout?"),
        };
        self.confirm(question, facts, if gate == Gate::SkipChecks { "accept anyway" } else { "accept" }, move |app| {
            app.command(app.client.accept(id, selection, gate))
        });
    }

    pub fn confirm_reject(&mut self, extent: Extent) {
        let Some((task, selection, what)) = self.selection(extent) else { return };
        let facts = vec![(Tone::Info, "The agent is told, and a snapshot keeps the change.".into())];
        self.confirm(format!("Reject {what}?"), facts, "reject", move |app| {
            app.command(app.client.reject(task.id, selection))
        });
    }

    pub fn confirm_undo(&mut self, id: TaskId) {
        if self.task().is_none_or(|task| task.landings == 0) {
            return self.toast = Some((Tone::Info, "This task has landed nothing that could be undone.".into()));
        }
        let facts = vec![(Tone::Info, "It leaves your checkout and the task. Your other edits stay.".into())];
        self.confirm("Undo the last accept?".into(), facts, "undo", move |app| app.command(app.client.undo(id)));
    }

    pub fn confirm_close(&mut self, id: TaskId) {
        let facts = vec![(Tone::Info, format!("It stops, and everything is kept: muster --resume {id}"))];
        self.confirm(format!("Put task {id} away?"), facts, "close", move |app| {
            app.request(app.client.close(id), move |app, ()| {
                let Some(task) = app.tasks.get(&id) else { return };
                let (parent, family): (_, Vec<_>) =
                    (task.parent, app.family(task, 0).iter().map(|(_, task)| task.id).collect());
                app.tasks.retain(|id, _| !family.contains(id));
                app.transcripts.retain(|id, _| !family.contains(id));
                app.select(parent);
                (app.focus, app.pane) = (Focus::Composer, Pane::Chat);
            });
        });
    }

    pub fn quit(&mut self) {
        let working = self.tasks.values().filter(|task| task.state.is_live()).count();
        if working == 0 {
            return self.has_quit = true;
        }
        let facts = vec![(Tone::Info, "Their work so far is kept, and they can be resumed.".into())];
        self.confirm(format!("Stop {} and quit?", text::count(working, "working task")), facts, "quit", |app| {
            app.has_quit = true
        });
    }

    /// The part of the diff on screen that a decision is about, and words for it.
    fn selection(&mut self, extent: Extent) -> Option<(Task, Selection, String)> {
        let shown = self.task().filter(|task| task.has_pending_change()).zip(self.diff.shown());
        let Some((task, (seen, files, current))) = shown else {
            self.toast = Some((Tone::Info, "This task has no pending change.".into()));
            return None;
        };
        let (paths, what) = match extent {
            Extent::All => (Vec::new(), Stat::of(files).to_string()),
            Extent::File => {
                (current.paths(), format!("{} (+{} −{})", current.path, current.additions, current.deletions))
            }
        };
        Some((task.clone(), Selection { seen: seen.clone(), paths }, what))
    }

    fn confirm(
        &mut self,
        question: String,
        facts: Vec<(Tone, String)>,
        verb: &'static str,
        act: impl FnOnce(&mut Self) + 'static,
    ) {
        self.overlay = Some(Overlay::Confirm { question, facts, verb, act: Box::new(act) });
    }
}
