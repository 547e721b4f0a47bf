//! Routes each command of a `Client`.

use super::{Engine, Live, locked};
use crate::agent::Kind;
use crate::protocol::{Command, Error, ErrorKind, Options, Overview, Reply, Result, Task, TaskId, When, now_ms, text};
use crate::provider::Model;
use crate::workspace::{Location, Objects, blocking};
use crate::{process, tools};
use std::path::Path;
use std::sync::Arc;

impl Engine {
    pub(super) async fn execute(self: &Arc<Self>, command: Command) -> Result<Reply> {
        Ok(match command {
            Command::Start { folder, prompt, options } => Reply::Start(self.start(&folder, prompt, options)?),
            Command::Send { task, text } => Reply::Send(self.own(task).await?.send(text)?),
            Command::Resume { task } => Reply::Resume(self.own(task).await?.resume()?),
            Command::Configure { task, options } => Reply::Configure(self.own(task).await?.configure(options)?),
            Command::Stop { task } => {
                self.own(task).await?.stop().await;
                Reply::Stop(())
            }
            Command::Wait { task } => Reply::Wait(self.own(task).await?.wait().await),
            Command::Check { task } => Reply::Check(self.own(task).await?.check_on_request(When::Manual).await?),
            Command::Sync { task } => Reply::Sync(self.own(task).await?.sync_on_request().await?),
            Command::Accept { task, selection, gate } => {
                Reply::Accept(self.own(task).await?.accept(selection, gate).await?)
            }
            Command::Reject { task, selection } => Reply::Reject(self.own(task).await?.reject(selection).await?),
            Command::Undo { task } => Reply::Undo(self.own(task).await?.undo().await?),
            Command::Close { task } => Reply::Close(self.close(task).await?),
            Command::Answer { approval, answer } => Reply::Answer(self.answer(approval, answer)?),
            Command::Shutdown {} => {
                let roots: Vec<_> =
                    locked(&self.tasks).values().filter(|live| live.parent.is_none()).cloned().collect();
                let released = futures_util::future::join_all(roots.iter().map(|root| self.release(root))).await;
                Reply::Shutdown(released.into_iter().collect::<Result<()>>()?)
            }

            Command::Overview { folder } => Reply::Overview(self.overview(&folder)?),
            Command::Sandbox { folder } => {
                let limit = self.rules(&self.locate(&folder)?.root)?.config.settings.sandbox.level;
                Reply::Sandbox(process::level(limit).await)
            }
            Command::Tasks { folder, before, limit } => {
                let root = folder.map(|folder| self.locate(&folder)).transpose()?.map(|location| location.root);
                Reply::Tasks(self.store.tasks(root.as_deref(), before, limit)?)
            }
            Command::Family { task } => Reply::Family(self.store.family(task)?),
            Command::Items { task, before, limit } => {
                self.owned(task).map(|live| live.journal.flush()).transpose()?;
                Reply::Items(self.store.items(task, before, limit)?)
            }
            Command::Diff { task, change, detail } => {
                Reply::Diff(self.with_objects(task, move |objects| objects.diff(&change, detail)).await?)
            }
            Command::Patch { task, change } => {
                Reply::Patch(self.with_objects(task, move |objects| objects.patch(&change)).await?)
            }
            Command::Snapshots { task } => Reply::Snapshots(self.store.snapshots(task)?),
            Command::Landed { task } => Reply::Landed(self.store.landings(task)?.pop().map(|landing| landing.accepted)),
        })
    }

    fn start(self: &Arc<Self>, folder: &Path, prompt: String, options: Options) -> Result<Task> {
        if prompt.trim().is_empty() {
            return Err(Error::new("the task is empty").hint("Say what to do.").kind(ErrorKind::Usage));
        }
        tools::check_names(options.tools.as_deref().unwrap_or_default())?;
        let Location { root, subdir } = self.locate(folder)?;
        let branch = self.project(&root).branch();
        let live = self.create(Task { root, subdir, branch, options, ..new_task(prompt) }, None)?;
        live.begin_turn();
        Ok(live.task())
    }

    async fn close(self: &Arc<Self>, id: TaskId) -> Result<()> {
        let live = self.own(id).await?;
        live.stop().await;
        live.update(|task| task.closed = true)?;
        if live.parent.is_none() { self.release(&live).await } else { Ok(()) }
    }

    fn overview(&self, folder: &Path) -> Result<Overview> {
        let root = self.locate(folder)?.root;
        let (project, config) = (self.project(&root), self.rules(&root)?.config);
        let model = project.check_is_workable().and_then(|()| match Kind::named(&config.settings.agent)? {
            Kind::Own => Model::resolve(&config.settings, None).map(|model| model.name),
            Kind::Shell => Ok(config.settings.agent.clone()),
        });
        Ok(Overview { branch: project.branch(), model, warnings: config.warnings })
    }

    fn locate(&self, folder: &Path) -> Result<Location> {
        Location::of(folder, &self.setup.paths)
    }

    async fn with_objects<T: Send + 'static>(
        &self,
        task: TaskId,
        read: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let project = self.project(&self.task(task)?.root);
        blocking(move || read(&project.objects()?)).await
    }
}

pub(super) fn new_task(prompt: String) -> Task {
    Task { title: text::headline(&prompt, 80), created_ms: now_ms(), queued: vec![prompt], ..Task::default() }
}

impl Live {
    fn configure(&self, options: Options) -> Result<()> {
        tools::check_names(options.tools.as_deref().unwrap_or_default())?;
        if options.agent != self.task().options.agent && self.task().change.is_some() {
            return Err(
                Error::new(format!("task {} has begun, so it keeps its agent", self.id)).hint("Start a new task.")
            );
        }
        if options.model.is_some() && options.model != self.task().options.model {
            Model::resolve(
                &self.engine.rules(&self.workspace().project.root)?.config.settings,
                options.model.as_deref(),
            )?;
        }
        self.update(|task| task.options = Options { in_place: task.options.in_place, ..options })
    }
}
