//! What lies behind `use`, for the user: listing it, and accepting a self-made tool.

use super::{Engine, Rules};
use crate::protocol::{Error, Reach, Result, Task};
use crate::tools::further::{self, Kit, made};
use std::path::Path;
use std::sync::Arc;

impl Engine {
    pub(super) fn kit(&self, root: &Path, rules: &Rules) -> Kit {
        Kit::gather(rules.config.settings.clone(), &self.setup.paths, root, &self.setup.trust, self.servers.clone())
    }

    pub(super) fn kit_in(&self, folder: &Path) -> Result<Kit> {
        let root = self.locate(folder)?.root;
        Ok(self.kit(&root, &self.rules(&root)?))
    }

    pub(super) async fn describe_tool(&self, folder: &Path, name: &str) -> Result<String> {
        let kit = self.kit_in(folder)?;
        match kit.extensions.skills.get(name) {
            _ if made::exists(&kit, name) => made::source(&kit, name),
            Some(skill) => Ok(format!("{}\n{}\n\n{}", skill.folder.display(), skill.description, skill.body)),
            None => further::describe(name, &kit).await,
        }
    }

    /// Its tests need a sandbox, so they run in a task that is closed from the start.
    pub(super) async fn accept_tool(
        self: &Arc<Self>,
        folder: &Path,
        name: &str,
        reach: Option<Reach>,
    ) -> Result<String> {
        let kit = self.kit_in(folder)?;
        made::source(&kit, name)?;
        let task = self.blank_task(self.locate(&kit.root)?, &format!("Test the tool {name}"), Default::default());
        let live = self.create(Task { closed: true, ..task }, None)?;
        let accept = async {
            live.workspace().provide(live.provisions()?).await;
            live.first_snapshot().await?;
            made::accept(name, reach, &kit, &live.bench).await
        };
        let outcome = live.gone.run_until_cancelled(accept).await.unwrap_or_else(|| Err(Error::new("it was stopped")));
        self.release(&live).await.and(outcome).map(|outcome| outcome.text)
    }
}
