//! Muster's end of a sandbox: starts the helper, and sends it commands.

use super::servers::Forwarder;
use super::wire::{self, Exit, Job, Order, Report};
use super::{Plan, bubblewrap, helper, ports, seatbelt};
use crate::protocol::{Context, Error, Level, Result, Server, text};
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The jobs that have not ended, and where their reports go.
type Jobs = watch::Sender<HashMap<u64, mpsc::UnboundedSender<Report>>>;

type OnServers = Box<dyn Fn(Vec<Server>) + Send + Sync>;

/// Dropping it ends every process inside.
pub struct Sandbox {
    orders: mpsc::UnboundedSender<Order>,
    jobs: Jobs,
    /// Jobs that were told to stop.
    stopping: Mutex<Vec<u64>>,
    next_id: AtomicU64,
    closing: DropGuard,
    gone: CancellationToken,
}

impl Sandbox {
    /// With `on_servers`, what listens inside is opened to the user, and reported.
    pub async fn start(plan: &Plan, on_servers: Option<OnServers>) -> Result<Self> {
        let (to_helper, connections) = std::os::unix::net::UnixDatagram::pair()?;
        let forwarder = Forwarder::new((plan.is_mounted() && !plan.has_network).then_some(to_helper));
        Self::launch(plan, connections.into(), on_servers.map(|report| (forwarder, report))).await
    }

    /// For an external agent or an MCP server, whose job talks through `stream`.
    pub async fn host(plan: &Plan, stream: OwnedFd) -> Result<Self> {
        Self::launch(&Plan { is_host: true, ..plan.clone() }, stream, None).await
    }

    async fn launch(plan: &Plan, stdout: OwnedFd, mut on_servers: Option<(Forwarder, OnServers)>) -> Result<Self> {
        let program = super::own_program()?;
        let gateway = ports::Gateway::open(plan)?;
        let mut command = match plan.level {
            Level::Full if plan.is_mounted() => bubblewrap::command(plan, &program, gateway.folder())?,
            Level::Full => seatbelt::command(plan, &program),
            Level::Files | Level::None => Command::new(&program),
        };
        // Unlike a pipe, a socket cannot be reopened through /proc by a command.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        command.arg(helper::ARGUMENT).env_clear().envs(plan.environment.iter().cloned());
        command.stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(Stdio::piped());
        let mut child = command.spawn().context(|| "cannot start the sandbox")?;
        drop(command);
        ours.set_nonblocking(true)?;
        let (reader, mut writer) = tokio::net::UnixStream::from_std(ours)?.into_split();
        let mut reports = BufReader::new(reader).lines();
        writer.write_all(format!("{}\n", serde_json::to_string(plan)?).as_bytes()).await.ok();
        if !matches!(reports.next_line().await, Ok(Some(_))) {
            let said = String::from_utf8_lossy(&child.wait_with_output().await?.stderr).into_owned();
            let error = Error::new(format!("the sandbox did not start: {}", text::headline(&said, 400)));
            return Err(error.hint("Check the paths under [sandbox]."));
        }

        let (orders, outbox) = mpsc::unbounded_channel();
        on_servers.as_ref().map(|_| orders.send(Order::WatchServers));
        let (jobs, closing, gone) = (Jobs::default(), CancellationToken::new(), CancellationToken::new());
        tokio::spawn(closing.clone().run_until_cancelled_owned(wire::write_all(outbox, writer)));
        let (routes, when_gone) = (jobs.clone(), gone.clone().drop_guard());
        tokio::spawn(async move {
            while let Ok(Some(line)) = reports.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(report @ Report::Output(id, _)) => drop(routes.borrow().get(&id).map(|job| job.send(report))),
                    Ok(report @ Report::Exit(id, _)) => {
                        routes.send_modify(|jobs| drop(jobs.remove(&id).map(|job| job.send(report))));
                    }
                    Ok(Report::Listening(ports)) => {
                        if let Some((forwarder, report)) = &mut on_servers {
                            report(forwarder.cover(ports).await);
                        }
                    }
                    _ => break,
                }
            }
            child.wait().await.ok();
            on_servers.into_iter().for_each(|(_, report)| report(Vec::new()));
            drop((gateway, when_gone));
        });
        let (stopping, next_id) = Default::default();
        Ok(Self { orders, jobs, stopping, next_id, closing: closing.drop_guard(), gone })
    }

    /// Dropping the future stops the command and everything it started.
    pub async fn run(&self, job: Job, mut on_output: impl FnMut(String)) -> Result<Exit> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, mut reports) = mpsc::unbounded_channel();
        self.jobs.send_modify(|jobs| drop(jobs.insert(id, sender)));
        self.orders.send(Order::Run(id, job)).ok();
        let _stop = StopOnDrop(self, id);
        loop {
            match self.gone.run_until_cancelled(reports.recv()).await.flatten() {
                Some(Report::Output(_, tail)) => on_output(tail),
                Some(Report::Exit(_, exit)) => return Ok(exit),
                _ => return Err(Error::new("the sandbox ended while the command ran")),
            }
        }
    }

    /// Waits until the commands that were stopped are really dead, so that their files no longer change.
    pub async fn settle(&self) {
        let stopping = std::mem::take(&mut *self.stopping.lock().expect("a panic ends the process"));
        let mut jobs = self.jobs.subscribe();
        self.gone.run_until_cancelled(jobs.wait_for(|jobs| !stopping.iter().any(|id| jobs.contains_key(id)))).await;
    }

    pub fn is_alive(&self) -> bool {
        !self.gone.is_cancelled()
    }

    /// Returns once nothing inside is left.
    pub async fn close(&self) {
        self.closing.token().cancel();
        self.gone.cancelled().await;
    }
}

struct StopOnDrop<'a>(&'a Sandbox, u64);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        let Self(sandbox, id) = *self;
        if sandbox.jobs.borrow().contains_key(&id) {
            sandbox.stopping.lock().expect("a panic ends the process").push(id);
            sandbox.orders.send(Order::Stop(id)).ok();
        }
    }
}
