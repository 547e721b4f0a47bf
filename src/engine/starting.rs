//! How a task begins: at the top of a project, or under another.

use super::{Engine, Live};
use crate::protocol::{Change, Error, Options, Result, Task, TreeId, now_ms, text};
use crate::workspace::Location;
use std::path::Path;
use std::sync::Arc;

impl Engine {
    pub(super) fn start(self: &Arc<Self>, folder: &Path, prompt: String, options: Options) -> Result<Task> {
        let live = self.create_root(folder, prompt, options)?;
        live.begin_turn();
        live.title_in_background();
        Ok(live.task())
    }

    /// For the user's own first message.
    pub(super) fn create_root(self: &Arc<Self>, folder: &Path, prompt: String, options: Options) -> Result<Arc<Live>> {
        if prompt.trim().is_empty() {
            return Err(Error::usage("the task is empty").hint("Say what to do."));
        }
        crate::tools::check_names(options.tools.as_deref().unwrap_or_default())?;
        let options = Options { persona: self.persona_id(options.persona.as_deref())?, ..options };
        let notes = Vec::from_iter(options.plans.then(|| super::agents::PLANNING.into()));
        let task = self.blank_task(self.locate(folder)?, &prompt, options);
        self.create(Task { attached: self.images_in(&prompt, &task)?, queued: vec![prompt], notes, ..task }, None)
    }

    /// The record of a root task that has no message yet.
    pub(super) fn blank_task(&self, Location { root, subdir }: Location, title: &str, options: Options) -> Task {
        Task { branch: self.project(&root).branch(), root, subdir, ..titled(title, options) }
    }
}

impl Live {
    /// A sub-agent that starts from `tree`.
    pub(super) fn add_child(self: &Arc<Self>, child: Task, tree: TreeId) -> Result<Arc<Live>> {
        let (Task { root, subdir, branch, .. }, change) =
            (self.task(), Some(Change { base: tree.clone(), head: tree }));
        let (options, created_ms) = (Options { in_place: false, ..child.options }, now_ms());
        let child = Task { parent: Some(self.id), root, subdir, branch, options, change, created_ms, ..child };
        self.engine.create(child, Some(self.clone()))
    }
}

/// A sub-agent's record, for [`Live::add_child`].
pub(super) fn briefed(prompt: String, options: Options) -> Task {
    Task { queued: vec![prompt.clone()], ..titled(&prompt, options) }
}

fn titled(title: &str, options: Options) -> Task {
    Task { title: text::headline(title, 80), created_ms: now_ms(), options, ..Task::default() }
}
