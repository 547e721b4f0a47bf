//! Runs commands in a workspace, inside its sandbox.

use super::{Workspace, blocking, fetch};
use crate::process::{self, Exit, Job, Plan, Sandbox};
use crate::protocol::{Blocked, Level, Openings, Permission, Result, TaskHandle};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    Off,
    /// The caller has the approval for it.
    On,
}

pub struct Ran {
    pub exit: Exit,
    pub blocked: Option<Blocked>,
}

/// A workspace's sandboxes, each started by its first command.
#[derive(Default)]
pub(super) struct Shells {
    openings: Openings,
    plan: Option<Arc<Plan>>,
    offline: Option<Arc<Sandbox>>,
    online: Option<Arc<Sandbox>>,
}

impl Shells {
    pub async fn set_openings(&mut self, openings: Openings) {
        if openings != self.openings {
            self.close().await;
            self.openings = openings;
        }
    }

    pub async fn close(&mut self) {
        self.plan = None;
        for sandbox in self.offline.take().into_iter().chain(self.online.take()) {
            sandbox.close().await;
        }
    }
}

impl Workspace {
    /// Dropping the future stops the command. Without a sandbox, each command needs approval.
    pub async fn run(
        &self,
        job: Job,
        network: Network,
        task: &TaskHandle,
        on_output: impl FnMut(String),
    ) -> Result<Ran> {
        let plan = self.plan().await?;
        if plan.level == Level::None {
            task.approve(Permission::Unconfined(job.command.clone())).await?;
        }
        let plan = if network == Network::On { Arc::new(plan.with_network()) } else { plan };
        let exit = self.sandbox(&plan).await?.run(job.clone(), on_output).await;
        self.touched.notify_one();
        let exit = exit?;
        let diagnose = || {
            let lacks_packages = !plan.has_network && fetch::lacks_node_modules(&plan.layout.files, &job.dir, &exit);
            process::diagnose(&plan, &job.command, &exit.output).or(lacks_packages.then_some(Blocked::Dependencies))
        };
        Ok(Ran { blocked: if exit.ending.is_success() { None } else { diagnose() }, exit })
    }

    /// Ends every process, servers left in the background included.
    pub async fn end_commands(&self) {
        self.shells.lock().await.close().await;
    }

    /// Waits until stopped commands can no longer write.
    pub async fn settle(&self) {
        let shells = self.shells.lock().await;
        for sandbox in shells.offline.iter().chain(&shells.online) {
            sandbox.settle().await;
        }
    }

    pub async fn plan(&self) -> Result<Arc<Plan>> {
        let mut shells = self.shells.lock().await;
        if let Some(plan) = &shells.plan {
            return Ok(plan.clone());
        }
        let openings = shells.openings.clone();
        let (level, layout) = tokio::join!(process::level(openings.level), self.on_site(|site| site.open()));
        let plan = blocking(move || Ok(Plan::new(level, layout?, &openings))).await?;
        Ok(shells.plan.insert(Arc::new(plan)).clone())
    }

    /// Brings git and the dependency folders, and points them at the workspace.
    pub(super) async fn equip(&self, plan: Arc<Plan>) -> Result<()> {
        self.on_site(move |site| {
            site.equip(plan.root())?;
            if site.uses_cargo() { process::lend_cargo_cache(&plan) } else { Ok(()) }
        })
        .await
    }

    /// Picks up what the user has committed or installed since, if commands have run here.
    pub async fn follow_checkout(&self) -> Result<()> {
        let shells = self.shells.lock().await;
        match shells.plan.clone().filter(|_| shells.offline.is_some() || shells.online.is_some()) {
            Some(plan) => self.equip(plan).await,
            None => Ok(()),
        }
    }

    async fn sandbox(&self, plan: &Arc<Plan>) -> Result<Arc<Sandbox>> {
        let mut shells = self.shells.lock().await;
        let Shells { offline, online, .. } = &mut *shells;
        let is_first = offline.is_none() && online.is_none();
        let slot = if plan.has_network { online } else { offline };
        if let Some(sandbox) = slot.as_ref().filter(|sandbox| sandbox.is_alive()) {
            return Ok(sandbox.clone());
        }
        if is_first {
            self.equip(plan.clone()).await?;
        }
        Ok(slot.insert(Arc::new(Sandbox::start(plan).await?)).clone())
    }
}
