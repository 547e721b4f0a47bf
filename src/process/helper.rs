//! The process inside a sandbox. It runs Muster's commands, and ends them all when Muster goes away.

use super::capture::Capture;
use super::descendants::end_all_below;
use super::wire::{self, Ending, Exit, Job, Order, Report, Wiring};
use super::{Plan, ports, pty, servers};
use crate::protocol::{Context, Error, Result};
use rustix::process::{Pid, Signal, WaitOptions};
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixStream, unix::pipe};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

/// The argument that makes the `muster` binary a helper.
pub const ARGUMENT: &str = "__sandbox";

const GRACE: Duration = Duration::from_millis(500);
/// An agent has its conversation to save.
const AGENTS_GRACE: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_millis(100);
const LOOK_FOR_SERVERS: Duration = Duration::from_millis(500);

/// Standard input is a socket to Muster. Its first line is the plan.
pub fn main() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve())
}

struct Running {
    pid: Pid,
    ended: oneshot::Sender<Ending>,
    /// Dropping it stops the job.
    stop: Option<oneshot::Sender<()>>,
}

async fn serve() -> Result<()> {
    let socket = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (orders, writer) = UnixStream::from_std(socket)?.into_split();
    let mut orders = BufReader::new(orders).lines();
    let plan: Plan = serde_json::from_str(&orders.next_line().await?.ok_or_else(|| Error::new("no plan arrived"))?)?;
    confine(&plan)?;
    ports::listen_inside(&plan).await?;

    let mut child_ended = signal(SignalKind::child())?;
    let (reports, outbox) = mpsc::unbounded_channel();
    tokio::spawn(wire::write_all(outbox, writer));
    reports.send(Report::Ready).ok();
    let mut jobs: HashMap<u64, Running> = HashMap::new();
    if !plan.is_host {
        tokio::spawn(servers::serve_inside());
    }
    // It looks only while something runs.
    let (mut lookout, mut is_watching, mut next_look) = (servers::Lookout::default(), false, None);
    loop {
        tokio::select! {
            _ = async { tokio::time::sleep_until(next_look?).await; Some(()) }, if is_watching && next_look.is_some() => {
                let known = lookout.ports.clone();
                next_look = lookout.look().then(|| tokio::time::Instant::now() + LOOK_FOR_SERVERS);
                if lookout.ports != known {
                    reports.send(Report::Listening(lookout.ports.clone())).ok();
                }
            }
            line = orders.next_line() => match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                Some(Order::Run(id, job)) => match start(&plan, id, job, &reports) {
                    Ok(running) => {
                        jobs.insert(id, running);
                        next_look.get_or_insert_with(|| tokio::time::Instant::now() + LOOK_FOR_SERVERS);
                    }
                    Err(error) => {
                        let exit = Exit::new(Ending::NotStarted, &error.to_string(), 0);
                        reports.send(Report::Exit(id, exit)).ok();
                    }
                },
                Some(Order::Stop(id)) => drop(jobs.get_mut(&id).and_then(|job| job.stop.take())),
                Some(Order::WatchServers) => is_watching = true,
                None => break,
            },
            _ = child_ended.recv() => reap(&mut jobs),
        }
    }
    end_all_below(rustix::process::getpid(), if plan.hosts_agent() { AGENTS_GRACE } else { GRACE }).await;
    Ok(())
}

fn confine(plan: &Plan) -> Result<()> {
    // Without a controlling terminal, no command can type into the user's.
    rustix::process::setsid().ok();
    adopt_orphans()?;
    #[cfg(target_os = "linux")]
    {
        // Commands run as the same user, and must not reach into this process to forge a result.
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
        if plan.level == crate::protocol::Level::Files {
            super::landlock::restrict(plan)?;
        } else if plan.is_mounted() && plan.has_network {
            super::landlock::close_abstract_sockets()?;
        }
    }
    std::env::set_current_dir(plan.root()).context(|| format!("cannot enter {}", plan.root().display()))
}

fn adopt_orphans() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// Collects every child that has ended, adopted ones included.
fn reap(jobs: &mut HashMap<u64, Running>) {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        let ending =
            status.exit_status().map_or(Ending::Signal(status.terminating_signal().unwrap_or(0)), Ending::Code);
        for (_, job) in jobs.extract_if(|_, job| job.pid == pid) {
            job.ended.send(ending).ok();
        }
    }
}

fn start(plan: &Plan, id: u64, job: Job, reports: &mpsc::UnboundedSender<Report>) -> Result<Running> {
    let dir = plan.root().join(&job.dir);
    let (reader, writer) = std::io::pipe()?;
    let mut shell = Command::new("bash");
    // A trap stops bash from replacing itself with the last program, so it stays to adopt the job's orphans.
    shell.arg("-c").arg(format!("trap : EXIT; {}", job.command));
    for (name, value) in &job.variables {
        shell.env(name, std::env::var(name).map_or(value.clone(), |held| format!("{held} {value}")));
    }
    let given = || std::io::stdout().as_fd().try_clone_to_owned();
    match job.wiring {
        Wiring::Captured => shell.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0),
        Wiring::Channel => shell.stdin(given()?).stdout(given()?).stderr(writer).process_group(0),
        Wiring::Terminal => {
            // SAFETY: the closure makes two system calls, and neither allocates nor locks.
            unsafe { shell.pre_exec(|| pty::take_control(rustix::stdio::stdin())) };
            shell.stdin(given()?).stdout(given()?).stderr(given()?)
        }
    };
    shell.current_dir(&dir);
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { shell.pre_exec(adopt_orphans) };
    let child = shell.spawn().context(|| format!("cannot start bash in {}", dir.display()))?;
    let pid = Pid::from_child(&child);
    let output = pipe::Receiver::from_owned_fd(reader.into())?;
    let ((ended, ending), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
    tokio::spawn(Watch { id, pid, job, output, reports: reports.clone() }.run(ending, stopped));
    Ok(Running { pid, ended, stop: Some(stop) })
}

/// Follows one job from its start to its report.
struct Watch {
    id: u64,
    pid: Pid,
    job: Job,
    output: pipe::Receiver,
    reports: mpsc::UnboundedSender<Report>,
}

impl Watch {
    async fn run(mut self, mut ending: oneshot::Receiver<Ending>, mut stopped: oneshot::Receiver<()>) {
        let started = Instant::now();
        let mut capture = Capture::new(self.job.keep);
        let mut buffer = vec![0; 1 << 16];
        let deadline = tokio::time::sleep(self.job.timeout.unwrap_or(Duration::MAX));
        let report_due = tokio::time::sleep(REPORT_EVERY);
        tokio::pin!(deadline, report_due);
        let (mut is_open, mut has_news) = (true, false);
        let ending = loop {
            tokio::select! {
                biased;
                ending = &mut ending => break ending.unwrap_or(Ending::Stopped),
                _ = &mut stopped => break self.kill(Ending::Stopped).await,
                _ = &mut deadline => break self.kill(Ending::TimedOut).await,
                _ = &mut report_due, if has_news => {
                    self.reports.send(Report::Output(self.id, capture.recent(2000))).ok();
                    report_due.set(tokio::time::sleep(REPORT_EVERY));
                    has_news = false;
                }
                read = self.output.read(&mut buffer), if is_open => {
                    let length = read.unwrap_or(0);
                    capture.push(&buffer[..length]);
                    (is_open, has_news) = (length > 0, has_news || length > 0);
                }
            }
        };
        // What is still in the pipe, which holds a megabyte at most. A background child may write on for ever.
        for _ in 0..16 {
            let Ok(length @ 1..) = rustix::io::read(&self.output, &mut buffer) else { break };
            capture.push(&buffer[..length]);
        }
        let exit = Exit::new(ending, &capture.text(), started.elapsed().as_millis() as u64);
        self.reports.send(Report::Exit(self.id, exit)).ok();
        // A server that the job left running would die of SIGPIPE without a reader.
        tokio::io::copy(&mut self.output, &mut tokio::io::sink()).await.ok();
    }

    async fn kill(&self, ending: Ending) -> Ending {
        // The shell is frozen first, so that it starts nothing new and goes on adopting orphans.
        rustix::process::kill_process(self.pid, Signal::STOP).ok();
        end_all_below(self.pid, GRACE).await;
        rustix::process::kill_process_group(self.pid, Signal::KILL).ok();
        ending
    }
}
