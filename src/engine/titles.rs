//! A task's title: the user's own, or one from the model of the `titles` role.

use super::Live;
use crate::protocol::{Error, Result, Tone, text};
use std::sync::Arc;

const BRIEF: &str = "Give a title of at most six words for the request that follows. Reply with the title alone.";

impl Live {
    pub(super) async fn retitle(&self, given: Option<String>) -> Result<()> {
        let title = match given {
            Some(title) => title,
            None => self.ask_for_title().await?,
        };
        match text::headline(title.trim().trim_matches(['"', '*', '#', ' ']), 80) {
            title if title.is_empty() => Err(Error::new("the title is empty")),
            title => self.update(|task| task.title = title),
        }
    }

    /// Unasked, it costs a call only where the user has set a model aside for that.
    pub(super) fn title_in_background(self: &Arc<Self>) {
        let Ok(rules) = self.rules() else { return };
        let (settings, live) = (&rules.config.settings, self.clone());
        if self.engine.is_attended() && !self.task().is_shell() && settings.tiers.contains_key(&settings.roles.titles) {
            tokio::spawn(async move {
                if let Err(error) = live.retitle(None).await {
                    live.notify(Tone::Warning, format!("No title was made: {error}")).ok();
                }
            });
        }
    }

    async fn ask_for_title(&self) -> Result<String> {
        let task = self.task();
        let door = self.engine.door_for(&task, |roles| roles.titles).await?;
        let said = self.engine.store.turns(self.id)?.into_iter().map(|turn| turn.message).chain(task.queued);
        let reply = door.ask(BRIEF, &text::abridge(&Vec::from_iter(said).join("\n\n"), 4000)).await;
        self.count_usage().and(reply)
    }
}
