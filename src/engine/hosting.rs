//! Tasks that another program converses with: an editor, or a client of `muster serve`.

use super::{Engine, Live, locked};
use crate::config::{self, McpTable};
use crate::protocol::{
    Answer, Bookmark, Bookmarked, Entry, Error, Event, FurtherKind, HostServer, Hosting, ItemId, Options, Outcome,
    Request, Result, Selection, Task, ToolSpec, text,
};
use crate::tools::{self, further::Kit};
use std::path::Path;
use std::sync::Arc;

impl Engine {
    pub(super) fn open_task(self: &Arc<Self>, folder: &Path, options: Options) -> Result<Task> {
        let location = self.locate(folder)?;
        let kind = self.rules(&location.root)?.kind(&options)?;
        self.project(&location.root).check_is_workable()?;
        let options = Options { agent: Some(kind.name().into()), ..options };
        Ok(self.create(Task { closed: true, ..self.blank_task(location, "", options) }, None)?.task())
    }

    pub(super) fn lend_key(&self, folder: &Path, provider: &str, key: Option<String>) -> Result<()> {
        let unknown = || Error::usage(format!("there is no provider `{provider}`"));
        crate::provider::table(&self.settings(folder)?, provider)
            .ok_or_else(unknown)
            .map(|_| config::lend_key(provider, key))
    }

    pub(super) fn bookmarks(&self, which: Bookmarked) -> Result<Vec<Bookmark>> {
        match which {
            Bookmarked::Task(task) => self.store.bookmark(task),
            Bookmarked::Named(name, folder) => {
                let root = folder.map(|folder| self.locate(&folder)).transpose()?.map(|location| location.root);
                self.store.bookmarks(&name, root.as_deref())
            }
        }
    }

    pub(super) fn tool_specs(&self, folder: &Path) -> Result<Vec<ToolSpec>> {
        let kit = self.kit_in(folder)?;
        let further = kit.all().into_iter().filter(|tool| tool.obstacle.is_none()).map(|tool| {
            let plain = ToolSpec {
                name: tool.name.clone(),
                description: tool.about,
                schema: serde_json::json!({"type": "object"}),
            };
            match tool.kind {
                FurtherKind::BuiltIn | FurtherKind::SelfMade => {
                    tools::further::spec(&tool.name, &kit).unwrap_or(Ok(plain))
                }
                FurtherKind::Skill | FurtherKind::Mcp => Ok(plain),
            }
        });
        tools::specs(|_| true).into_iter().map(Ok).chain(further).collect()
    }
}

impl Live {
    /// Other instructions or tools begin a new epoch, since a preamble is frozen within one.
    pub(super) fn host(&self, hosting: Hosting) -> Result<()> {
        self.check_is_at_rest("send it a message")?;
        let (task, frozen) = (self.task(), Hosting { servers: Default::default(), ..hosting.clone() });
        let digest =
            (frozen != Hosting::default()).then(|| serde_json::to_vec(&frozen).map(text::digest)).transpose()?;
        if digest != task.hosted {
            self.engine.store.thaw_preamble(self.id)?;
            self.update(|task| {
                task.notes.extend(hosting.instructions.clone().filter(|_| task.options.external().is_some()));
                (task.hosted, task.options.tools) = (digest, hosting.has_no_tools.then(Vec::new));
            })?;
        }
        *locked(&self.hosting) = Some(hosting.into());
        Ok(())
    }

    /// A sub-agent is bound by what is withheld and has the servers, but gets neither the host's tools nor its instructions.
    pub(super) fn equip(&self, kit: &mut Kit) {
        let Some(hosting) = locked(&self.root().hosting).clone() else { return };
        let table = |server: HostServer| match server {
            HostServer::Command { words, variables } => {
                McpTable { command: words, env: variables, ..McpTable::default() }
            }
            HostServer::Http { url, headers } => McpTable { url: Some(url), headers, ..McpTable::default() },
        };
        kit.extensions
            .servers
            .extend(hosting.servers.clone().into_iter().map(|(name, server)| (name, Ok(table(server)))));
        kit.withheld = hosting.withheld.clone();
        if self.parent.is_none() {
            let is_offered = |name: &String| !hosting.has_no_tools && !hosting.withheld.contains(name);
            kit.host_tools = hosting.tools.iter().filter(|tool| is_offered(&tool.spec.name)).cloned().collect();
            kit.instructions = hosting.instructions.clone();
        }
    }

    pub(super) fn is_hosted(&self) -> bool {
        locked(&self.root().hosting).is_some()
    }

    pub(super) async fn call_host(&self, item: ItemId) -> Result<Outcome> {
        match self.put_to_user(Request::HostCall { item }).await {
            Some(Answer::Outcome(outcome)) => Ok(*outcome),
            _ => Err(Error::new("the host did not run it")),
        }
    }

    /// A closed copy keeps the conversation so far, and the change that came of it.
    pub(super) async fn retell(self: &Arc<Self>, entries: Vec<Entry>) -> Result<()> {
        self.check_is_at_rest("give it another history")?;
        let store = &self.engine.store;
        if !store.items(self.id, None, 1)?.items.is_empty() {
            self.engine.release(&*self.copy(None, true).await?).await?;
            let task = self.task();
            if let Some(change) = task.change.clone().filter(|_| task.has_pending_change()) {
                self.reject(Selection::all(change)).await?;
            }
            self.update(|task| task.notes.clear())?;
            self.stop_summary();
            store.cut_conversation(self.id, ItemId(0))?;
            self.end_conversation().await?;
        }
        let instructions = locked(&self.hosting).as_ref().and_then(|hosting| hosting.instructions.clone());
        self.update(|task| {
            (task.queued, task.attached, task.plan) = Default::default();
            let is_untold = |text: &String| task.options.external().is_some() && !task.notes.contains(text);
            task.notes.extend(instructions.filter(is_untold));
        })?;
        store.add_items(self.id, &entries)?;
        self.engine.bus.publish(Event::Rewound { task: self.id });
        Ok(())
    }
}
