//! Models apart from any turn: getting and testing them, and the images that a message names.

use super::{Engine, locked};
use crate::config::{Roles, Tier};
use crate::protocol::{
    Context, Error, Event, Image, ModelChoice, Options, Probe, Pull, PullStage, Result, Task, is_image_name, text,
};
use crate::provider::{self, Account, Door, Model};
use crate::workspace::Location;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

impl super::Rules {
    /// The model that the user has set aside for a kind of background work.
    pub(super) fn tier_model(&self, role: impl Fn(&Roles) -> Tier) -> Option<String> {
        self.config.settings.tiers.get(&role(&self.config.settings.roles)).cloned()
    }
}

impl Engine {
    /// Its calls count as the task's, under its family's ceilings.
    pub(super) async fn door(self: &Arc<Self>, task: &Task, model: Model) -> Result<Door> {
        let (engine, id, root) = (self.clone(), task.id, self.top_of(task.id)?.id);
        let account = Account { payer: Box::new(move || engine.payer(id, root)), paths: self.setup.paths.clone() };
        Door::open(model, self.store.clone(), id, account).await
    }

    /// For background work on a task: the role's tier, or else the task's own model.
    pub(super) async fn door_for(self: &Arc<Self>, task: &Task, role: impl Fn(&Roles) -> Tier) -> Result<Door> {
        let rules = self.owned(task.id).map_or_else(|| self.rules(&task.root).map(Into::into), |live| live.rules())?;
        let own = task.options.model.clone().filter(|_| task.options.agent.as_deref() == Some("muster"));
        let lacking = || {
            Error::new("this task has no model of its own")
                .hint(format!("Set tiers.{}.", role(&rules.config.settings.roles)))
        };
        self.door(task, rules.model(Some(&rules.tier_model(&role).or(own).ok_or_else(lacking)?))?).await
    }

    /// Calls that belong to no task cost money too, so they go on record as those of a closed one.
    pub(super) async fn door_apart(self: &Arc<Self>, root: &Path, purpose: &str, model: Option<&str>) -> Result<Door> {
        let model = self.rules(root)?.model(model)?;
        let (options, title) =
            (Options { model: Some(model.name.clone()), ..Options::default() }, format!("{purpose} on {}", model.name));
        let task = Task {
            closed: true,
            ..self.blank_task(Location { root: root.into(), subdir: Default::default() }, &title, options)
        };
        self.door(&Task { id: self.store.create_task(&task)?, ..task }, model).await
    }

    pub(super) async fn test_model(self: &Arc<Self>, folder: &Path, model: Option<String>) -> Result<Probe> {
        self.door_apart(&self.locate(folder)?.root, "Test", model.as_deref()).await?.probe().await
    }

    pub(super) async fn update_catalogue(&self, folder: &Path) -> Result<usize> {
        provider::catalogue::update(&self.settings(folder)?).await
    }

    pub(super) async fn pull(&self, folder: &Path, source: &str) -> Result<ModelChoice> {
        let (settings, told) = (self.settings(folder)?, Mutex::new(None));
        let report = |pull: Pull| {
            let mut told = locked(&told);
            if told
                .is_none_or(|(stage, at): (PullStage, Instant)| stage != pull.stage || at.elapsed().as_millis() > 100)
            {
                *told = Some((pull.stage, Instant::now()));
                self.bus.publish(Event::Pulling { pull });
            }
        };
        tokio::select! {
            pulled = provider::local::pull(&settings, source, report) => Ok(pulled?.choice()),
            () = self.pulls_stopped.notified() => Err(Error::new("the download was stopped").hint("The next goes on from there.")),
        }
    }

    /// Any other agent gets the message as it is.
    fn takes_images(&self, root: &Path, options: &Options) -> bool {
        options
            .agent
            .clone()
            .or_else(|| Some(self.rules(root).ok()?.config.settings.agent))
            .is_some_and(|agent| agent == "muster")
    }

    /// Those that the user's own message names.
    pub(super) fn images_in(&self, message: &str, task: &Task) -> Result<Vec<Image>> {
        let (mut images, folder) = (Vec::new(), task.folder());
        for name in text::mentions(message).filter(|name| is_image_name(name)) {
            let path = crate::config::resolve(&name, &folder);
            if path.is_file() && self.takes_images(&task.root, &task.options) {
                let mut bytes = Vec::new();
                let read = std::fs::File::open(path).and_then(|file| file.take(8 << 20).read_to_end(&mut bytes));
                let image = read.map_err(Into::into).and_then(|_| self.store.add_image(&name, &bytes));
                images.push(image.context(|| format!("cannot attach {name}"))?);
            }
        }
        Ok(images)
    }
}
