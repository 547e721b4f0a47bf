//! Looks after what a workspace holds besides its tree: servers, outputs, commits, packages and room on disk.

use super::{Engine, Live, locked};
use crate::process::{Terminal, as_user};
use crate::protocol::{Change, Context, Error, Result, Server, Tone, now_ms, text};
use crate::workspace::{Install, TOOL_SETTINGS, blocking, tidy};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use tokio::sync::watch;

const MOST_OUTPUTS: usize = 200;
/// After a task's last turn, whatever the limit on disk.
const OUTPUTS_KEPT_MS: i64 = 30 * 24 * 3600 * 1000;

pub async fn follow_servers(live: Weak<Live>, mut servers: watch::Receiver<[Vec<Server>; 2]>) -> Result<()> {
    let mut announced = Vec::new();
    while let (Ok(()), Some(live)) = (servers.changed().await, live.upgrade()) {
        let now = servers.borrow_and_update().concat();
        for server in now.iter().filter(|server| !announced.contains(*server)).copied().collect::<Vec<_>>() {
            announced.push(server);
            live.notify(Tone::Info, format!("Its server on port {} is at {server}", server.inside))?;
        }
        live.update(|task| task.servers = now)?;
    }
    Ok(())
}

impl Live {
    /// Notes the ignored files that the task has made, and saves the agent's commits. A snapshot comes first.
    pub(super) async fn take_stock(&self) -> Result<()> {
        let (outputs, commits) = (self.workspace().outputs().await?, self.workspace().commits().await?);
        let shelf = self.workspace().project.shelf(self.id);
        self.update(|task| {
            if let Some(outputs) = outputs {
                let earlier = task.outputs.iter().filter(|path| shelf.join(path).exists()).cloned();
                let all: std::collections::BTreeSet<_> =
                    outputs.iter().map(|path| path.display().to_string()).chain(earlier).collect();
                task.outputs = all.into_iter().take(MOST_OUTPUTS).collect();
            }
            if let Some((series, commits)) = commits {
                task.commits.retain(|commit| commit.series != series);
                task.commits.extend(commits);
            }
        })
    }

    pub(super) async fn copy_out(&self, paths: Vec<String>, folder: Option<PathBuf>) -> Result<String> {
        let task = self.task();
        let is_output = |path: &&String| task.outputs.iter().any(|output| Path::new(path).starts_with(output));
        let made = || {
            if task.outputs.is_empty() {
                "It has made none.".into()
            } else {
                format!("It has made: {}", text::some_of(&task.outputs))
            }
        };
        if task.outputs.is_empty() || !paths.iter().all(|path| is_output(&path)) {
            return Err(Error::new(format!("task {} has no such ignored file", self.id)).hint(made()));
        }
        let (paths, folder) =
            (if paths.is_empty() { task.outputs.clone() } else { paths }, folder.unwrap_or(task.root));
        std::fs::create_dir_all(&folder).context(|| format!("cannot create {}", folder.display()))?;
        let (copied, skipped) = self.workspace().copy_out(paths, folder.clone()).await?;
        let rest = if skipped.is_empty() {
            String::new()
        } else {
            format!(" Left as you have them: {}.", text::some_of(&skipped))
        };
        let summary = format!("Copied {} into {}.{rest}", text::count(copied, "file"), folder.display());
        self.notify(Tone::Info, &summary).map(|()| summary)
    }

    /// Asks whether to install in the checkout what a write to it calls for. With nobody to ask, returns how to.
    pub(super) async fn offer_install(self: &Arc<Self>, checkout: &Change) -> Result<Option<String>> {
        const AGREE: &str = "Install";
        let installs = self.installs_after(checkout.clone()).await?;
        let Some(first) = installs.first().filter(|_| !self.task().options.in_place) else { return Ok(None) };
        let (what, commands) = (first.lock.display(), Vec::from_iter(installs.iter().map(|it| it.command)).join("; "));
        let change = checkout.clone();
        let touched =
            self.with_objects(move |objects| objects.changed_paths(&change.base, &change.head)).await?.names();
        let settings = touched.iter().find(|path| TOOL_SETTINGS.iter().any(|name| Path::new(path).ends_with(name)));
        let warning = settings
            .map(|path| format!(" So has {path}, which can make the package manager run any program."))
            .unwrap_or_default();
        if !self.engine.is_attended() {
            return Ok(Some(format!(
                "{what} has changed.{warning} To run `{commands}` in your checkout: muster task install {}",
                self.id
            )));
        }
        let (live, question) = (
            self.clone(),
            format!("{what} has changed.{warning} Run `{commands}` in your checkout, as you and with the network?"),
        );
        let offer = self.gone.child_token();
        self.control()
            .install_offer
            .replace(offer.clone())
            .iter()
            .for_each(tokio_util::sync::CancellationToken::cancel);
        tokio::spawn(async move {
            let answer = offer.run_until_cancelled(live.ask(question, vec![AGREE.into(), "Not now".into()])).await;
            if answer.flatten().as_deref() == Some(AGREE) {
                live.gone.run_until_cancelled(live.run_installs(installs)).await;
            }
        });
        Ok(None)
    }

    pub(super) async fn install(&self) -> Result<String> {
        let landed = self
            .engine
            .store
            .landings(self.id)?
            .into_iter()
            .filter(|landing| landing.branch.is_none())
            .map(|landing| landing.checkout);
        let mut installs = Vec::new();
        for change in landed.chain(self.task().trial) {
            for install in self.installs_after(change).await? {
                installs.retain(|earlier: &Install| earlier.lock != install.lock);
                installs.push(install);
            }
        }
        if installs.is_empty() {
            return Err(Error::new(format!("task {} has landed no change to a lock file", self.id)));
        }
        self.run_installs(installs).await
    }

    async fn installs_after(&self, change: Change) -> Result<Vec<Install>> {
        let project = self.workspace().project.clone();
        blocking(move || project.installs_after(&change)).await
    }

    async fn run_installs(&self, installs: Vec<Install>) -> Result<String> {
        self.notify(Tone::Info, "Installing in your checkout…")?;
        for install in &installs {
            let mut shell = tokio::process::Command::new("bash");
            shell.args(["-c", install.command]).current_dir(self.workspace().project.root.join(install.dir()));
            if let Err(error) =
                as_user(shell, b"", Terminal::Withheld).await.context(|| format!("`{}` failed", install.command))
            {
                return self.notify(Tone::Error, error.to_string()).and(Err(error));
            }
        }
        let summary = "Installed in your checkout.";
        self.notify(Tone::Success, summary).map(|()| summary.into())
    }
}

impl Engine {
    /// Returns the bytes in use before and after. Past the limit, idle tasks give back their folders, which saves their work.
    pub(super) async fn tidy(self: &Arc<Self>, limit: u64) -> Result<(u64, u64)> {
        let sweep = || {
            let engine = self.clone();
            blocking(move || {
                tidy::tidy(&engine.setup.paths, limit, |id| {
                    engine
                        .store
                        .task(id)
                        .is_ok_and(|task| !task.has_pending_change() && task.turn_ms + OUTPUTS_KEPT_MS < now_ms())
                })
            })
        };
        let first = sweep().await?;
        let is_idle =
            |live: &Arc<Live>| !live.root().is_in_turn() && !live.is_in_turn() && live.task().servers.is_empty();
        let mut idle: Vec<_> = locked(&self.tasks).values().cloned().collect();
        idle.sort_by_key(|live| live.task().turn_ms);
        // The latest is the one that the user is most likely to go on with.
        idle.pop();
        if first.after <= limit || idle.is_empty() {
            return Ok((first.before, first.after));
        }
        for live in idle.iter().filter(|live| is_idle(live)) {
            live.release_workspace().await?;
        }
        Ok((first.before, sweep().await?.after))
    }

    pub(super) fn disk_limit(&self, root: &Path) -> Result<u64> {
        Ok((self.rules(root)?.config.settings.disk_limit_gb * 1e9) as u64)
    }

    /// A failure is met again at the next time, or by `muster clean`.
    pub(super) async fn tidy_if_due(self: &Arc<Self>, root: &Path) {
        if let Some(limit) = tidy::is_due(&self.setup.paths).then(|| self.disk_limit(root).ok()).flatten() {
            self.tidy(limit).await.ok();
        }
    }
}
