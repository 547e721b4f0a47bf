//! The actions that are confirmed first. Each dialog is bound to the change that was on screen when it opened.

use super::App;
use super::app::Focus;
use super::overlay::{Choice, choice};
use super::panes::Pane;
use super::review::Range;
use crate::protocol::{
    Conflict, Delivery, Gate, Landing, Mark, Result, Selection, Stat, Task, TaskId, Tone, Verdict, text,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// What the marks say, or everything where there are none.
    Marked,
    /// The diff's current file.
    File,
}

/// What a decision is about.
#[derive(Clone)]
struct Matter {
    task: Task,
    selection: Selection,
    what: String,
    /// It takes in unmarked lines of these files, where marks have lapsed.
    lapsed: Option<String>,
}

impl Matter {
    fn is_whole(&self) -> bool {
        self.selection.is_all()
            && self.task.change.as_ref().is_some_and(|change| change.base == self.selection.seen.base)
    }

    /// The verdict that the user has seen on exactly this.
    fn verdict(&self) -> Option<Verdict> {
        self.task.verification.as_ref().filter(|run| run.tree == self.selection.seen.head && self.is_whole())?.verdict()
    }
}

impl App {
    pub fn confirm_accept(&mut self, extent: Extent) {
        if let Some(parent) = self.task().filter(|task| task.is_merged()).and_then(|task| task.parent) {
            self.select(Some(parent));
            return self.inform(format!(
                "A sub-agent's change lands with its parent's. This is task {parent}'s, with it included."
            ));
        }
        self.with_matter(extent, Mark::Accept, move |app, matter| app.offer_landings(matter, extent));
    }

    /// Where marks have lapsed, the user first hears that the decision takes in those lines.
    fn with_matter(&mut self, extent: Extent, mark: Mark, then: impl FnOnce(&mut Self, Matter) + 'static) {
        let Some(matter) = self.matter(extent, mark) else { return };
        let Some(files) = &matter.lapsed else { return then(self, matter) };
        let fact = format!(
            "In {files}, lines that you marked have changed since, or were marked in the other view. They now count as unmarked."
        );
        let look = choice("look again", |app| app.is_zoomed |= app.focus_diff());
        self.offer(
            "Some of your marks no longer apply.".into(),
            vec![(Tone::Warning, fact)],
            vec![look, choice("go on with them", |app| then(app, matter))],
        );
    }

    fn offer_landings(&mut self, matter: Matter, extent: Extent) {
        let Matter { task, what, selection, .. } = &matter;
        let run = task.verification.as_ref().filter(|run| run.tree == selection.seen.head);
        let mut facts = vec![run.map_or((Tone::Warning, "No check has run on this tree.".into()), |run| run.summary())];
        let has_checks = task.verification.as_ref().is_none_or(|run| !run.checks.is_empty());
        if !matter.is_whole() && has_checks && !task.options.in_place {
            facts[0] = (Tone::Info, format!("The whole change: {}", facts[0].1));
            facts.push((Tone::Info, "This is a part of it, so the checks run on the result first.".into()));
        }
        facts.extend(
            task.race
                .filter(|_| self.rivals().len() > 1)
                .map(|_| (Tone::Info, "The other results of the race are put away.".into())),
        );
        let question = match task.parent {
            Some(parent) => format!("Merge {what} into task {parent}?"),
            None if task.options.in_place || (task.trial.as_ref() == Some(&selection.seen) && selection.is_all()) => {
                format!("Keep {what}?")
            }
            None => format!("Accept {what} into your checkout?"),
        };
        let (id, gate) = (task.id, Gate::knowing(matter.verdict()));
        let landing = |label, gate: Gate, selection: &Selection| {
            let selection = selection.clone();
            choice(label, move |app| app.accept(id, selection, gate))
        };
        let mut choices =
            vec![landing(if gate == Gate::SkipChecks { "accept anyway" } else { "accept" }, gate.clone(), selection)];
        if let Some(trial) = task.trial.clone().filter(|trial| *trial != selection.seen && extent == Extent::Marked) {
            let trial = Selection { heeded: selection.heeded.clone(), ..Selection::all(trial) };
            choices.push(landing("keep what is on trial", Gate::knowing(None), &trial));
        }
        if task.parent.is_none() {
            let [commit, push, branch] = [(); 3].map(|()| Some(matter.clone()));
            choices.push(choice("commit", move |app| app.deliver(id, commit, Delivery::default())));
            choices.push(choice("commit and push", move |app| {
                app.deliver(id, push, Delivery { push: true, ..Delivery::default() })
            }));
            choices.push(choice("new branch", move |app| app.ask_for_branch(id, branch, Delivery::default())));
            choices.extend(
                (gate != Gate::SkipChecks && has_checks)
                    .then(|| landing("skip the checks", Gate::SkipChecks, selection)),
            );
        }
        self.offer(question, facts, choices);
    }

    fn accept(&mut self, id: TaskId, selection: Selection, gate: Gate) {
        let anyway = selection.clone();
        self.follow_landing(
            id,
            self.client.accept(id, selection, gate),
            String::new(),
            Some(choice("accept anyway", move |app| app.accept(id, anyway, Gate::SkipChecks))),
        );
    }

    /// Offers the next step where it could not land. `anyway` is for checks that did not pass, and `draft` returns on an error.
    fn follow_landing(
        &mut self,
        id: TaskId,
        reply: impl Future<Output = Result<Landing>> + 'static,
        draft: String,
        anyway: Option<Choice>,
    ) {
        self.has_been_still = true;
        self.landing.insert(id);
        self.attempt(reply, move |app, landing| {
            app.landing.remove(&id);
            let landing = match landing {
                Ok(landing) => landing,
                Err(error) => return app.give_back(draft, error),
            };
            let (question, facts, choices) = match landing {
                Landing::Done(decided) => {
                    app.load_overview();
                    app.drop_closed_rivals(id);
                    let said = [vec![decided.summary], decided.caveats].concat().join(" ");
                    return app.toast = (app.is_zoomed || app.pane != Pane::Chat && app.size.width < 100)
                        .then_some((Tone::Success, said));
                }
                Landing::Held(run) => {
                    let mend = run
                        .verdict()
                        .is_some_and(Verdict::is_adverse)
                        .then(|| choice("send it to the agent", move |app| app.command(app.client.mend(id))));
                    let choices = [choice("leave it", |_| {})].into_iter().chain(anyway).chain(mend).collect();
                    ("Nothing was accepted: the result did not pass its checks.", vec![run.summary()], choices)
                }
                Landing::Conflict(conflicts) => {
                    let facts =
                        conflicts.iter().take(3).map(|it| (Tone::Warning, format!("{}\n{}", it.path, it.excerpt)));
                    let more = conflicts.get(3..).filter(|rest| !rest.is_empty()).map(Conflict::files);
                    let facts = facts.chain(more.map(|files| (Tone::Warning, format!("Also in {files}.")))).collect();
                    let resolve = choice("hand it to the agent", move |app| app.command(app.client.resolve(id)));
                    ("Nothing was written: the change overlaps your edits.", facts, vec![resolve])
                }
            };
            // A dialog that opened under someone's typing would take their Enter.
            match app.has_been_still {
                true => app.offer(question.into(), facts, choices),
                false => app.toast = Some((Tone::Warning, format!("Task {id}: {question} Accept again to go on."))),
            }
        });
    }

    pub fn commit(&mut self, delivery: Delivery) {
        let Some((id, is_pending)) = self.task().map(|task| (task.id, task.has_pending_change())) else {
            return self.inform("No task is selected.");
        };
        let go_on = move |app: &mut Self, matter| match delivery.branch.as_deref() {
            Some("") => app.ask_for_branch(id, matter, delivery),
            _ => app.deliver(id, matter, delivery),
        };
        if is_pending {
            self.with_matter(Extent::Marked, Mark::Accept, |app, matter| go_on(app, Some(matter)))
        } else {
            go_on(self, None)
        }
    }

    fn ask_for_branch(&mut self, id: TaskId, matter: Option<Matter>, delivery: Delivery) {
        let Some(task) = self.tasks.get(&id) else { return };
        let words = task.title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(4);
        let draft = task
            .branched
            .as_ref()
            .map_or_else(|| Vec::from_iter(words).join("-").to_lowercase(), |branched| branched.name.clone());
        self.ask_for("Name of the new branch".into(), &draft, "go on", move |app, name| {
            app.deliver(id, matter, Delivery { branch: Some(name.trim().into()), ..delivery })
        });
    }

    /// The engine puts the drafted commit on the approval card, with whatever verdict it has.
    fn deliver(&mut self, id: TaskId, matter: Option<Matter>, delivery: Delivery) {
        let (gate, selection) = (Gate::Checked(Verdict::ALL.into()), matter.map(|matter| matter.selection));
        let (same, chosen) = (delivery.clone(), selection.clone());
        let command = if delivery.push { "/push" } else { "/commit" };
        let draft = delivery.message.as_ref().map(|message| format!("{command} {message}")).unwrap_or_default();
        let again = draft.clone();
        let anyway = choice("commit anyway", move |app| {
            app.follow_landing(id, app.client.deliver(id, chosen, same, Gate::SkipChecks), again, None)
        });
        self.follow_landing(id, self.client.deliver(id, selection, delivery, gate), draft, Some(anyway));
        self.awaits_proposal = Some(id);
    }

    pub fn confirm_try(&mut self) {
        let Some(Matter { task, selection, what, .. }) = self.matter(Extent::Marked, Mark::Accept) else { return };
        let id = task.id;
        let act = move |app: &mut Self| app.follow_landing(id, app.client.try_out(id, selection), String::new(), None);
        if task.trial.is_some() {
            return act(self);
        }
        let facts = vec![(
            Tone::Info,
            "It goes in at once, unchecked, and stays pending. Accept keeps it, and undo takes it back.".into(),
        )];
        self.offer(format!("Try {what} in your checkout?"), facts, vec![choice("try", act)]);
    }

    pub fn confirm_reject(&mut self, extent: Extent) {
        self.with_matter(extent, Mark::Reject, |app, Matter { task, selection, what, .. }| {
            let facts = vec![(Tone::Info, "The agent is told, and a snapshot keeps the change.".into())];
            app.offer(
                format!("Reject {what}?"),
                facts,
                vec![choice("reject", move |app| app.command(app.client.reject(task.id, selection)))],
            );
        });
    }

    pub fn confirm_feedback(&mut self, id: TaskId) {
        let (rejected, comments) = (self.diff.marked(|mark| mark == Some(Mark::Reject)), self.diff.comment_count());
        let parts = [
            (comments > 0).then(|| text::count(comments, "comment")),
            rejected.as_ref().map(|(_, stat)| format!("the rejected lines of {stat}")),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        if parts.is_empty() {
            return self.inform("Comment on a line of the diff, or mark one as rejected, first.");
        }
        let facts = Vec::from_iter(
            rejected.as_ref().map(|_| (Tone::Info, "Those lines leave the change. A snapshot keeps them.".into())),
        );
        let send = move |app: &mut Self| {
            app.request(app.client.feed_back(id, rejected.map(|(selection, _)| selection)), |app, ()| app.compose());
        };
        self.offer(format!("Send {} to the agent?", parts.join(" and ")), facts, vec![choice("send", send)]);
    }

    pub fn confirm_mend(&mut self, id: TaskId) {
        let Some(run) = self.shown_checks().filter(|run| run.verdict().is_some_and(Verdict::is_adverse)) else {
            return self.inform("No check has failed, and nothing is flagged.");
        };
        let send = choice("send", move |app| app.request(app.client.mend(id), |app, ()| app.compose()));
        self.offer("Send the failures and flags to the agent?".into(), vec![run.summary()], vec![send]);
    }

    pub fn confirm_undo(&mut self, id: TaskId) {
        let (question, fact, verb) = match self.task() {
            Some(task) if task.trial.is_some() => {
                ("Take back what is on trial?", "It leaves your checkout, and stays pending.", "take back")
            }
            Some(task) if task.landings > 0 => (
                "Undo the last accept?",
                "It leaves your checkout and the task, and so does its commit unless that is pushed. Your other edits stay.",
                "undo",
            ),
            _ => return self.inform("This task has landed nothing that could be undone."),
        };
        let undo = choice(verb, move |app| app.command(app.client.undo(id)));
        self.offer(question.into(), vec![(Tone::Info, fact.into())], vec![undo]);
    }

    pub fn confirm_close(&mut self, id: TaskId) {
        let mut facts = vec![(Tone::Info, format!("It stops, and everything is kept: muster --resume {id}"))];
        facts.extend(
            self.task()
                .and_then(|task| task.trial.as_ref())
                .map(|_| (Tone::Warning, "What is on trial leaves your checkout.".into())),
        );
        let close = move |app: &mut Self| {
            app.request(app.client.close(id), move |app, ()| {
                let parent = app.tasks.get(&id).and_then(|task| task.parent);
                app.forget(id);
                app.select(parent);
                (app.focus, app.pane) = (Focus::Composer, Pane::Chat);
            });
        };
        self.offer(format!("Put task {id} away?"), facts, vec![choice("close", close)]);
    }

    /// The lines on screen that have `mark`. With none, all but those that have the other.
    fn matter(&mut self, extent: Extent, mark: Mark) -> Option<Matter> {
        if !self.check_range() {
            return None;
        }
        let (view, task) = (&self.diff, self.task().filter(|task| task.has_pending_change()).cloned());
        let (has_mark, has_other) =
            (view.has_marks(mark), view.has_marks(if mark == Mark::Accept { Mark::Reject } else { Mark::Accept }));
        let chosen = match extent {
            Extent::File => view.shown().zip(view.current_file()).map(|((seen, _), file)| {
                let selection = Selection { paths: file.paths(), ..Selection::all(seen.clone()) };
                (selection, format!("{} (+{} −{})", file.path, file.additions, file.deletions))
            }),
            Extent::Marked if has_mark || has_other => {
                view.marked(|it| if has_mark { it == Some(mark) } else { it.is_none() }).map(|(selection, stat)| {
                    (selection, format!("the {} lines of {stat}", if has_mark { "marked" } else { "unmarked" }))
                })
            }
            Extent::Marked => view.shown().map(|(seen, files)| {
                let turn = if view.range == Range::LastTurn { "the last turn's " } else { "" };
                (Selection::all(seen.clone()), format!("{turn}{}", Stat::of(files)))
            }),
        };
        let lapsed = Some(view.lapsed())
            .filter(|files| !files.is_empty() && !has_mark && extent == Extent::Marked)
            .map(|files| text::some_of(&files));
        let matter = task.zip(chosen).map(|(task, (selection, what))| Matter {
            task,
            selection: Selection { heeded: view.marked_files(), ..selection },
            what,
            lapsed,
        });
        if matter.is_none() {
            self.inform(if has_other {
                "Every line is marked the other way."
            } else {
                "This task has no pending change."
            });
        }
        matter
    }
}
