//! Work while the user is away: idle work, its backlog, the schedules, and the digest that they return to.

use super::App;
use super::overlay::choice;
use super::picker::Pick;
use crate::protocol::{Chore, ChoreState, Schedule, Task, Tidings, Tone, Unasked, text};
use std::time::Duration;
use tokio::time::Instant;

const MOST_FACTS: usize = 8;

pub struct Away {
    /// The user's last input. Absent once idle work has begun since.
    since: Option<Instant>,
    is_idling: bool,
}

impl Default for Away {
    fn default() -> Self {
        Self { since: Some(Instant::now()), is_idling: false }
    }
}

impl App {
    /// For the header.
    pub fn activity(&self) -> String {
        match self.sleep.stage {
            Some(stage) => format!("sleeping: {stage:?}").to_lowercase(),
            None if self
                .tasks
                .values()
                .any(|task| task.parent.is_none() && task.is_busy() && task.unasked != Some(Unasked::Idle)) =>
            {
                "working".into()
            }
            None if self.away.is_idling || self.tasks.values().any(|task| task.unasked == Some(Unasked::Idle)) => {
                "idle work".into()
            }
            None => if self.is_busy() { "working" } else { "waiting" }.into(),
        }
    }

    pub fn idles_at(&self) -> Option<Instant> {
        let is_free = !self.away.is_idling && !self.is_busy() && self.sleep.stage.is_none();
        let after =
            self.overview.as_ref().map(|overview| overview.idle_after).filter(|seconds| *seconds > 0 && is_free)?;
        Some(self.away.since? + Duration::from_secs(after.into()))
    }

    pub fn begin_idle_work(&mut self) {
        self.away = Away { since: None, is_idling: true };
        self.attempt(self.client.idle(self.folder.clone()), |app, done| {
            app.away.is_idling = false;
            match done {
                Ok(0) => {}
                Ok(_) => app.greet(),
                Err(error) => app.toast = Some((Tone::Warning, format!("No idle work was done: {error}"))),
            }
        });
    }

    /// For each key, paste and click.
    pub fn yield_to_user(&mut self) {
        if self.away.since.replace(Instant::now()).is_none() && self.away.is_idling {
            self.command(self.client.wake());
        }
        let speaks =
            |task: &&mut Task| task.unasked == Some(Unasked::Briefing) && task.state == crate::protocol::State::Working;
        for task in self.tasks.values_mut().filter(speaks) {
            task.unasked = None;
            drop(self.client.stop(task.id));
        }
    }

    /// Someone who is still away finds a card. Someone at the keys gets one line, which takes no key from them.
    pub fn greet(&mut self) {
        self.attempt(self.client.digest(self.folder.clone(), false), |app, all| {
            let news = Vec::from_iter(all.into_iter().flatten().filter(|it| it.chore.state != ChoreState::Seen));
            let fact = |it: &Tidings| (it.outcome().0, it.to_string());
            match &news[..] {
                [] => {}
                _ if app.away.since.is_none() && app.overlay.is_none() => {
                    let more = (news.len() > MOST_FACTS)
                        .then(|| (Tone::Info, format!("and {} more", news.len() - MOST_FACTS)));
                    let facts = news.iter().take(MOST_FACTS).map(fact).chain(more).collect();
                    app.present("While you were away".into(), facts, vec![choice("review", Self::open_digest)]);
                }
                [only] => app.inform(format!("While you were away: {only}. See /digest.")),
                _ => app.inform(format!("While you were away: {}. See /digest.", text::count(news.len(), "task"))),
            }
        });
    }

    pub fn open_digest(&mut self) {
        self.request(self.client.digest(self.folder.clone(), true), |app, all| {
            let row = |it: Tidings| {
                Pick::new(it.title(), it.outcome().1, if it.awaits_review() { "review" } else { "" }, move |app| {
                    match it.chore.task {
                        _ if it.has_draft => app.review_tool(it.chore.key),
                        Some(task) => {
                            app.bring_up(task);
                            if app.task().is_some_and(Task::has_pending_change) {
                                app.is_zoomed |= app.focus_diff();
                            }
                        }
                        None => app.toast = Some(it.outcome()),
                    }
                })
            };
            app.pick_from("While you were away", all.into_iter().map(row).collect());
        });
    }

    pub fn backlog(&mut self, text: &str) {
        let (client, folder) = (self.client.clone(), self.folder.clone());
        if !text.is_empty() {
            let is_off = self.overview.as_ref().is_none_or(|overview| overview.idle_after == 0);
            let advice = if is_off { " Idle mode is off: set idle.after and idle.usd_per_day." } else { "" };
            return self.request_with(
                format!("/backlog {text}"),
                client.add_to_backlog(folder, text.into()),
                move |app, _| app.inform(format!("Added to the backlog.{advice}")),
            );
        }
        self.request(client.backlog(folder), |app, all| {
            let row = |Chore { id, text, .. }| {
                Pick::new(text::headline(&text, 200), "", "", move |app| {
                    let drop =
                        choice("drop", move |app| app.command(app.client.drop_from_backlog(app.folder.clone(), id)));
                    app.offer("Drop this from the backlog?".into(), vec![(Tone::Info, text)], vec![drop])
                })
            };
            let add = Pick::new("add", "A task for idle work", "", |app| {
                app.ask_for("A task for idle work".into(), "", "add", |app, text| app.backlog(text.trim()))
            });
            app.pick_from("Backlog", all.into_iter().map(row).chain([add]).collect());
        });
    }

    pub fn pick_schedule(&mut self) {
        self.request(self.client.schedules(Some(self.folder.clone())), |app, all| {
            let row = |it: Schedule| {
                Pick::new(text::headline(&it.assignment.prompt, 200), "", it.when(), move |app| {
                    let (id, facts) =
                        (it.id, vec![(Tone::Info, it.assignment.prompt.clone()), (Tone::Info, it.terms())]);
                    app.offer(
                        format!("Delete schedule {id}?"),
                        facts,
                        vec![choice("delete", move |app| app.command(app.client.cancel_schedule(id)))],
                    )
                })
            };
            app.pick_from("Schedules", all.into_iter().map(row).collect());
        });
    }
}
