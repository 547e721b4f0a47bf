//! Sleep, on request or when the user has been away, and the offer of the embedder.

use super::App;
use super::overlay::choice;
use crate::protocol::{SleepStage, Slept, Tone, Viewpoint};
use std::time::Duration;
use tokio::time::Instant;

#[derive(Default)]
pub struct Sleep {
    /// The last moment of work, if a message has been sent since the last sleep.
    pub tired_since: Option<Instant>,
    pub stage: Option<SleepStage>,
    is_begun: bool,
}

impl App {
    pub fn viewpoint(&self) -> Viewpoint {
        Viewpoint { folder: self.folder.clone(), persona: self.task().and_then(|task| task.options.persona.clone()) }
    }

    pub fn sleeps_at(&self) -> Option<Instant> {
        let after = self
            .overview
            .as_ref()
            .map(|overview| overview.sleep_after)
            .filter(|seconds| *seconds > 0 && !self.is_busy())?;
        Some(self.sleep.tired_since? + Duration::from_secs(after.into()))
    }

    pub fn fall_asleep(&mut self, is_asked: bool) {
        (self.sleep.tired_since, self.sleep.is_begun) = (None, true);
        self.attempt(self.client.sleep(self.viewpoint(), is_asked), move |app, slept| {
            (app.sleep.is_begun, app.sleep.stage) = (false, None);
            match slept {
                Ok(slept) if slept == Slept::default() && !is_asked => {}
                Ok(slept) => {
                    app.sleep.tired_since = app.sleep.tired_since.or(slept.was_woken.then(Instant::now));
                    app.toast =
                        Some((if slept.faults.is_empty() { Tone::Info } else { Tone::Warning }, slept.to_string()));
                }
                Err(error) => app.toast = Some((Tone::Warning, error.to_string())).filter(|_| is_asked),
            }
        });
    }

    /// For each key, paste and click.
    pub fn stay_awake(&mut self) {
        self.yield_to_user();
        self.sleep.tired_since = self.sleep.tired_since.map(|_| Instant::now());
        if std::mem::take(&mut self.sleep.is_begun) {
            self.command(self.client.wake());
        }
    }

    /// Only Enter downloads, and its first choice does not, so a key that was meant for the pane costs nothing.
    pub fn offer_embedder(&mut self) {
        self.request(self.client.offer_embedder(self.folder.clone()), |app, source| {
            let Some(source) = source else { return };
            let fact = format!(
                "Search goes by keywords alone until {source} is here. It runs on this machine. Later: /pull {source}"
            );
            let choices = vec![choice("not now", |_| {}), choice("download", move |app| app.pull(&source))];
            match app.overlay {
                None => app.offer("Search by meaning too?".into(), vec![(Tone::Info, fact)], choices),
                Some(_) => app.inform(fact),
            }
        });
    }
}
