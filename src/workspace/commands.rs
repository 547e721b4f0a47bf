//! Runs commands in a workspace, inside its sandbox.

use super::{Provisions, Role, Workspace, blocking, setup};
use crate::process::{self, Belongings, Exit, Job, Lodging, Plan, Sandbox};
use crate::protocol::{Blocked, Entry, Level, Permission, Result, TaskHandle, Tone};
use std::os::fd::OwnedFd;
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
    provisions: Provisions,
    /// The packages are in step with the lock files, as far as Muster has changed those.
    pub is_set_up: bool,
    plan: Option<Arc<Plan>>,
    offline: Option<Arc<Sandbox>>,
    online: Option<Arc<Sandbox>>,
    /// An external agent's.
    guest: Option<(Arc<Sandbox>, Lodging)>,
}

impl Shells {
    pub async fn provide(&mut self, provisions: Provisions) {
        if provisions != self.provisions {
            self.close().await;
            (self.provisions, self.is_set_up) = (provisions, false);
        }
    }

    pub async fn close(&mut self) {
        self.plan = None;
        self.end_guest().await;
        for sandbox in self.offline.take().into_iter().chain(self.online.take()) {
            sandbox.close().await;
        }
    }

    async fn end_guest(&mut self) {
        if let Some((sandbox, _)) = &self.guest {
            sandbox.close().await;
        }
        self.guest = None;
    }

    fn has_sandbox(&self) -> bool {
        self.offline.is_some() || self.online.is_some() || self.guest.is_some()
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
        let (offline, plan) = (plan.clone(), if network == Network::On { Arc::new(plan.with_network()) } else { plan });
        let sandbox = self.sandbox(&plan).await?;
        let unready = match self.set_up_if_due(&offline, task).await? {
            // A check on the wrong packages would prove nothing. An agent can go on, and mend it.
            Some(failure) if self.role == Role::Checks => return Ok(failure),
            failure => failure,
        };
        let exit = sandbox.run(job.clone(), on_output).await;
        self.touched.notify_one();
        let mut exit = exit?;
        unready.iter().for_each(|failure| exit.output = format!("[{}]\n{}", failure.exit.output.trim(), exit.output));
        let diagnose = || {
            let lacks_packages = !plan.has_network && setup::lacks_node_modules(&plan.layout.files, &job.dir, &exit);
            let missed = || super::lacks::missed(&self.project, &plan.layout.files, &exit.output);
            process::diagnose(&plan, &job.command, &exit.output)
                .or_else(missed)
                .or(lacks_packages.then_some(Blocked::Dependencies))
        };
        Ok(Ran { blocked: if exit.ending.is_success() { None } else { diagnose() }, exit })
    }

    /// A compiled module that the checkout has, and its commands have not.
    pub async fn unbuilt(&self) -> Result<Option<Blocked>> {
        let (project, plan) = (self.project.clone(), self.plan().await?);
        blocking(move || Ok(super::lacks::unbuilt(&project, &plan.layout.files))).await
    }

    /// A sandbox for the external agent `name`, in place of any that one had. Its job talks through `stream`.
    pub async fn host(&self, name: &str, belongings: Belongings, stream: OwnedFd) -> Result<Arc<Sandbox>> {
        let (Role::Agent(task) | Role::InPlace(task)) = self.role else {
            unreachable!("no agent works among the checks")
        };
        let (plan, paths) = (self.plan().await?, &self.project.paths);
        let mut shells = self.shells.lock().await;
        shells.end_guest().await;
        self.equip(plan.clone()).await?;
        let (home, caches) = (paths.lodging(task), paths.agent_caches(name));
        let (lodging, plan) = blocking(move || Lodging::prepare(&plan, home, &caches, belongings)).await?;
        let sandbox = Arc::new(Sandbox::host(&plan, stream).await?);
        shells.guest = Some((sandbox.clone(), lodging));
        Ok(sandbox)
    }

    /// Muster does not see an external agent's commands coming, so this goes before each of its turns.
    pub async fn set_up_for_guest(&self, task: &TaskHandle) -> Result<()> {
        let Some(failure) = self.set_up_if_due(&*self.plan().await?, task).await? else { return Ok(()) };
        task.emit(Entry::notice(Tone::Warning, failure.exit.output.trim()), None).await.map(drop)
    }

    pub async fn align_logins(&self) {
        self.shells.lock().await.guest.iter().for_each(|(_, lodging)| lodging.align_logins());
    }

    /// Ends the external agent, and everything that it started.
    pub async fn end_guest(&self) {
        self.shells.lock().await.end_guest().await;
    }

    async fn set_up_if_due(&self, plan: &Plan, task: &TaskHandle) -> Result<Option<Ran>> {
        let _turn = self.setting_up.lock().await;
        let configured = match &*self.shells.lock().await {
            shells if shells.is_set_up || matches!(self.role, Role::InPlace(_)) => return Ok(None),
            shells => shells.provisions.setup.clone(),
        };
        let failure = self.set_up(configured, plan, task).await?;
        self.shells.lock().await.is_set_up = failure.is_none() || self.role != Role::Checks;
        Ok(failure)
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
        let Provisions { openings, copy, .. } = shells.provisions.clone();
        let (level, layout) = tokio::join!(process::level(openings.level), self.on_site(|site| site.open()));
        let plan = blocking(move || Ok(Plan::new(level, layout?, &openings))).await?;
        let plan = self.on_site(move |site| site.furnish(copy, &plan).map(|()| plan)).await?;
        Ok(shells.plan.insert(Arc::new(plan)).clone())
    }

    /// Brings git and the dependency folders, and points them at the workspace.
    pub(super) async fn equip(&self, plan: Arc<Plan>) -> Result<()> {
        self.on_site(move |site| {
            site.equip(&plan)?;
            if site.uses_cargo() { process::lend_cargo_cache(&plan) } else { Ok(()) }
        })
        .await
    }

    /// Picks up what the user has committed or installed since, if commands have run here.
    pub async fn follow_checkout(&self) -> Result<()> {
        let shells = self.shells.lock().await;
        let Some(plan) = shells.plan.clone() else { return Ok(()) };
        let (copy, same) = (shells.provisions.copy.clone(), plan.clone());
        self.on_site(move |site| site.furnish(copy, &same)).await?;
        if shells.has_sandbox() { self.equip(plan).await } else { Ok(()) }
    }

    async fn sandbox(&self, plan: &Arc<Plan>) -> Result<Arc<Sandbox>> {
        let mut shells = self.shells.lock().await;
        let is_first = !shells.has_sandbox();
        let Shells { offline, online, .. } = &mut *shells;
        let slot = if plan.has_network { online } else { offline };
        if let Some(sandbox) = slot.as_ref().filter(|sandbox| sandbox.is_alive()) {
            return Ok(sandbox.clone());
        }
        if is_first {
            self.equip(plan.clone()).await?;
        }
        let (servers, index) = (self.servers.clone(), usize::from(plan.has_network));
        let report =
            (!servers.is_closed()).then(|| Box::new(move |found| servers.send_modify(|all| all[index] = found)) as _);
        Ok(slot.insert(Arc::new(Sandbox::start(plan, report).await?)).clone())
    }
}
