//! Models apart from any turn: getting and testing them, and the images that a message names.

use super::commands::new_task;
use super::{Engine, locked};
use crate::protocol::{
    Context, Error, Event, Image, ModelChoice, Options, Probe, Pull, PullStage, Result, Task, is_image_name, text,
};
use crate::provider::{self, Account, Door};
use std::io::Read;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

impl Engine {
    /// Its calls cost money, so they go on record as those of a closed task.
    pub(super) async fn test_model(&self, folder: &Path, model: Option<String>) -> Result<Probe> {
        let root = self.locate(folder)?.root;
        let model = self.rules(&root)?.model(model.as_deref())?;
        let options = Options { model: Some(model.name.clone()), ..Options::default() };
        let task =
            Task { root, options, closed: true, queued: Vec::new(), ..new_task(format!("Test of {}", model.name)) };
        let task = self.store.create_task(&task)?;
        Door::open(model, self.store.clone(), Account { task, root: task, ceiling: None }).await?.probe().await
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
        let (mut images, folder) = (Vec::new(), task.root.join(&task.subdir));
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
