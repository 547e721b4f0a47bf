//! Looks after what a workspace holds besides its tree: servers, outputs and commits.

use super::Live;
use crate::protocol::{Context, Error, Result, Server, Tone, text};
use std::path::{Path, PathBuf};
use std::sync::Weak;
use tokio::sync::watch;

const MOST_OUTPUTS: usize = 200;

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
}
