//! Brings the checkout's packages up to date after a landing, if the user agrees.

use super::Live;
use crate::process::{Terminal, as_user};
use crate::protocol::{Change, Context, Error, Result, Tone};
use crate::workspace::{Install, TOOL_SETTINGS, blocking};
use std::path::Path;
use std::sync::Arc;

impl Live {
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
