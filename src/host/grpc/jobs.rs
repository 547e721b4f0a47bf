//! Coding jobs: tasks that nobody watches, which a host starts and looks in on.

use super::wire::{CodingJob, CodingJobState, ExecutionMode, StartCodingJobRequest};
use super::{Service, locked};
use crate::protocol::{
    Bookmark, Bookmarked, Detail, Error, ErrorKind, Gate, Options, Result, Selection, State, TaskId, Verdict, now_ms,
    text,
};
use serde::{Deserialize, Serialize};
use std::path::{Component, Path};
use std::sync::Arc;

const NAME: &str = "job";

/// What the task's own record does not say.
#[derive(Serialize, Deserialize)]
struct Job {
    prompt: String,
    applies: bool,
    allowed: Vec<String>,
    updated_ms: i64,
    ending: Option<Ending>,
}

#[derive(Serialize, Deserialize)]
enum Ending {
    Completed,
    Cancelled,
    Failed(String),
}

impl Service {
    pub(super) async fn start_job(self: &Arc<Self>, request: StartCodingJobRequest) -> Result<CodingJob> {
        let mode =
            ExecutionMode::try_from(request.execution_mode).map_err(|_| Error::usage("that is no execution_mode"))?;
        let (folder, prompt, allowed) = (self.folder_at(&request.workspace_path)?, request.task, request.allowed_files);
        let is_below = |path: &&String| {
            !path.is_empty()
                && !path.contains('*')
                && Path::new(path).components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        };
        if let Some(path) = allowed.iter().find(|path| !is_below(path)) {
            return Err(Error::usage(format!("`{path}` in allowed_files is not a plain path below the workspace")));
        }
        if prompt.trim().is_empty() {
            return Err(Error::usage("the task is empty"));
        }
        let options = Options { model: request.model.filter(|model| !model.is_empty()), ..Options::default() };
        let id = self.client.open_task(folder, options).await?.id;
        let bounds =
            if allowed.is_empty() { String::new() } else { format!("\n\nChange only these: {}", allowed.join(", ")) };
        let message = format!("{prompt}{bounds}");
        let job =
            Job { prompt, applies: mode == ExecutionMode::SelectedWorkspace, allowed, updated_ms: 0, ending: None };
        self.see_through(id, job, self.client.send(id, message)).await
    }

    pub(super) async fn resume_job(self: &Arc<Self>, id: &str) -> Result<CodingJob> {
        let ((id, job), client) = (self.find_job(id).await?, &self.client);
        if !self.describe_job(id, &job).await?.resumable {
            return Err(Error::new(format!("job {id} has not failed or been cancelled")));
        }
        client.let_go(id).await?;
        let (task, strays) = (client.family(id).await?.remove(0), self.strays(id, &job).await?);
        let go_on = async {
            match task.verdict() {
                _ if task.state != State::Idle => client.resume(id).await,
                _ if !strays.is_empty() => {
                    client
                        .send(
                            id,
                            format!("Undo your changes to these, which are not yours to change: {}", strays.join(", ")),
                        )
                        .await
                }
                Some(verdict) if verdict.is_adverse() && client.mend(id).await.is_ok() => Ok(()),
                // A project may have none.
                _ => client.check(id).await.or(Ok(())),
            }
        };
        self.see_through(id, job, go_on).await
    }

    pub(super) async fn cancel_job(&self, id: &str) -> Result<CodingJob> {
        let (id, job) = self.find_job(id).await?;
        locked(&self.jobs).get(&id).into_iter().for_each(|cancel| cancel.cancel());
        if job.ending.is_none() {
            drop(self.client.stop(id));
        }
        self.describe_job(id, &job).await
    }

    pub(super) async fn job(&self, id: &str) -> Result<CodingJob> {
        let (id, job) = self.find_job(id).await?;
        self.describe_job(id, &job).await
    }

    pub(super) async fn list_jobs(&self, path: Option<String>) -> Result<Vec<CodingJob>> {
        let (folder, mut all) =
            (path.filter(|path| !path.is_empty()).map(|path| self.folder_at(&path)).transpose()?, Vec::new());
        for mark in self.client.bookmarks(Bookmarked::Named(NAME.into(), folder)).await? {
            all.push(self.describe_job(mark.task, &serde_json::from_str(&mark.note)?).await?);
        }
        Ok(all)
    }

    async fn find_job(&self, id: &str) -> Result<(TaskId, Job)> {
        let marks = self.client.bookmarks(Bookmarked::Task(TaskId(id.parse().unwrap_or(0)))).await?;
        let unknown = || Error::new(format!("there is no job {id}")).kind(ErrorKind::NoSuchTask);
        let mark = marks.into_iter().find(|mark| mark.name == NAME).ok_or_else(unknown)?;
        Ok((mark.task, serde_json::from_str(&mark.note)?))
    }

    async fn keep_job(&self, task: TaskId, job: &mut Job, ending: Option<Ending>) -> Result<()> {
        (job.updated_ms, job.ending) = (now_ms(), ending);
        self.client.bookmark(Bookmark { task, name: NAME.into(), note: serde_json::to_string(job)? }).await
    }

    async fn see_through(
        self: &Arc<Self>,
        id: TaskId,
        mut job: Job,
        begin: impl Future<Output = Result<()>>,
    ) -> Result<CodingJob> {
        let (service, cancel) = (self.clone(), self.ending.child_token());
        if locked(&self.jobs).entry(id).or_insert(cancel.clone()) != &cancel {
            return Err(Error::new(format!("job {id} is running")));
        }
        let begun = async {
            self.keep_job(id, &mut job, None).await.and(begin.await)?;
            self.describe_job(id, &job).await
        };
        let described = begun.await.inspect_err(|_| drop(locked(&self.jobs).remove(&id)))?;
        tokio::spawn(async move {
            let ending =
                service.conclude_job(id, &job, &cancel).await.unwrap_or_else(|error| Ending::Failed(error.to_string()));
            service.client.let_go(id).await.ok();
            service.keep_job(id, &mut job, Some(ending)).await.ok();
            locked(&service.jobs).remove(&id);
        });
        Ok(described)
    }

    async fn conclude_job(
        &self,
        id: TaskId,
        job: &Job,
        cancel: &tokio_util::sync::CancellationToken,
    ) -> Result<Ending> {
        let task = self.client.wait(id).await?;
        match (task.current_verification(), task.state.clone()) {
            (_, State::Failed(error)) => return Err(error),
            (run, state)
                if cancel.is_cancelled() || state != State::Idle || run.is_some_and(|run| !run.is_complete()) =>
            {
                return Ok(Ending::Cancelled);
            }
            (Some(run), _) if run.verdict().is_some_and(Verdict::is_adverse) => {
                return Err(Error::new(run.summary().1));
            }
            _ => {}
        }
        let strays = self.strays(id, job).await?;
        if !strays.is_empty() {
            return Err(Error::new(format!("it changed files outside allowed_files: {}", text::some_of(&strays))));
        }
        if let Some(seen) = task.change.clone().filter(|_| job.applies && task.has_pending_change()) {
            let gate = Gate::Checked(vec![Verdict::Verified, Verdict::Unverified]);
            self.client.accept(id, Selection::all(seen), gate).await?.or_error(id)?;
        }
        Ok(Ending::Completed)
    }

    /// The changed files that the job was not allowed, with both ends of a rename.
    async fn strays(&self, id: TaskId, job: &Job) -> Result<Vec<String>> {
        let task = self.client.family(id).await?.remove(0);
        let Some(change) = task.change.clone().filter(|_| !job.allowed.is_empty()) else { return Ok(Vec::new()) };
        let allows = |path: &String| {
            job.allowed.iter().any(|allowed| task.root.join(path).starts_with(task.folder().join(allowed)))
        };
        let files = self.client.diff(id, change, Detail::Counts).await?;
        Ok(files.iter().flat_map(|file| file.paths()).filter(|path| !allows(path)).collect())
    }

    async fn describe_job(&self, id: TaskId, job: &Job) -> Result<CodingJob> {
        let cancel = locked(&self.jobs).get(&id).cloned();
        // It may have ended since it was read.
        let ending = if job.ending.is_none() && cancel.is_none() {
            self.find_job(&id.to_string()).await?.1.ending
        } else {
            None
        };
        let task = self.client.family(id).await?.remove(0);
        let (state, error) = match (job.ending.as_ref().or(ending.as_ref()), cancel) {
            (Some(Ending::Completed), _) => (CodingJobState::Completed, None),
            (Some(Ending::Cancelled), _) => (CodingJobState::Cancelled, None),
            (Some(Ending::Failed(why)), _) => (CodingJobState::Failed, Some(why.clone())),
            (None, Some(cancel)) if cancel.is_cancelled() => (CodingJobState::Cancelling, None),
            (None, cancel) if cancel.is_some() || task.is_busy() => (CodingJobState::Running, None),
            (None, _) if task.state == State::Stopped => (CodingJobState::Cancelled, None),
            (None, _) => (CodingJobState::Failed, Some("Muster ended before the job did".into())),
        };
        let folder = task.folder().display().to_string();
        Ok(CodingJob {
            job_id: id.to_string(),
            worktree_path: if task.landings > 0 { folder.clone() } else { String::new() },
            workspace_path: folder,
            state: state.into(),
            created_at: text::timestamp(task.created_ms),
            updated_at: text::timestamp(job.updated_ms),
            error,
            resumable: matches!(state, CodingJobState::Failed | CodingJobState::Cancelled),
            task: job.prompt.clone(),
            execution_mode: if job.applies {
                ExecutionMode::SelectedWorkspace
            } else {
                ExecutionMode::IsolatedWorktree
            }
            .into(),
            allowed_files: job.allowed.clone(),
            verification_summary: task.current_verification().map(|run| run.summary().1),
            branch: task.branch.unwrap_or_default(),
            model: task.options.model,
        })
    }
}
