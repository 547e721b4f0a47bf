//! `muster` without a command, and `muster attach`: the full screen, on this process's engine or on one that runs already.

use super::{Printed, runtime, setup, with_host};
use crate::config::Config;
use crate::engine::{Attendance, Setup, Watch};
use crate::host::{self, Claim};
use crate::process::Foreground;
use crate::protocol::{Client, ConsoleInput, Context, Error, ErrorKind, LoopId, Options, Result, Shift, Task, TaskId};
use crate::tui::{self, Look, Opening, Parting};
use crate::workspace::Location;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Arguments {
    /// A first message
    prompt: Option<String>,
    #[arg(long, value_name = "PROVIDER/MODEL", help = super::run::MODEL_HELP)]
    model: Option<String>,
    #[arg(long, value_name = "LEVEL", help = super::run::EFFORT_HELP)]
    effort: Option<crate::protocol::Effort>,
    #[arg(long, value_name = "NAME", help = super::run::AGENT_HELP)]
    agent: Option<String>,
    /// Work in this folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// Open this task
    #[arg(long, value_name = "ID", conflicts_with_all = ["latest", "in_place"])]
    resume: Option<i64>,
    /// Open this project's latest task
    #[arg(long = "continue", conflicts_with = "in_place")]
    latest: bool,
    /// Open this persona's conversation
    #[arg(long, value_name = "NAME", conflicts_with_all = ["resume", "latest", "in_place"])]
    persona: Option<String>,
    /// Work directly in the folder, not in a copy
    #[arg(long)]
    in_place: bool,
    /// Run commands unconfined, without asking
    #[arg(long)]
    no_sandbox: bool,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Attach {
    /// The project; by default this one, or else the one that was left last
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
}

pub fn attach(arguments: Attach) -> Result<Printed> {
    let paths = setup()?.paths;
    let here = Location::of(arguments.workdir.as_deref().unwrap_or(".".as_ref()), &paths)?.root;
    let mut projects = Vec::from_iter(paths.workstations().into_iter().map(|(_, project)| project));
    if !projects.contains(&here) {
        projects.extend(crate::engine::left_desks(&paths)?);
    }
    let elsewhere = projects.first().filter(|_| arguments.workdir.is_none());
    let none = || Error::new("no workstation is running, and none was left").hint("Start one with `muster`.");
    let workdir = projects.iter().find(|project| **project == here).or(elsewhere).ok_or_else(none)?.clone();
    enter(Arguments { workdir, ..Arguments::default() }, Claim::Displacing)
}

pub fn open(arguments: Arguments) -> Result<Printed> {
    enter(arguments, Claim::IfDetached)
}

fn enter(arguments: Arguments, claim: Claim) -> Result<Printed> {
    let setup =
        Setup { attendance: Attendance::Attended, watch: Watch::Events, no_sandbox: arguments.no_sandbox, ..setup()? };
    let root = Location::of(&arguments.workdir, &setup.paths)?.root;
    let (look, fault) = Look::or_usual(&setup.paths, &Config::load(&setup.paths, &root, &setup.trust)?.settings)?;
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        let error = Error::new("the workstation needs a terminal").hint("Use `muster run TASK` in a script.");
        return Err(error.kind(ErrorKind::Usage));
    }
    let modes = rustix::termios::tcgetattr(std::io::stdin())?;
    let shown = tui::show(look, fault, root.clone())?;
    // SAFETY: nothing so far has started a thread.
    let foreground = unsafe { Foreground::split(&modes) }?;
    let runtime = runtime()?;
    let farewell = runtime.block_on(async {
        if let Some(client) = running(&setup, &root, claim).await? {
            let (parting, farewell) = tui::run(shown, client.clone(), arguments.opening(&client, root).await?).await?;
            return if parting == Parting::Quit { client.shutdown().await.map(|()| farewell) } else { Ok(farewell) };
        }
        with_host(setup, Some(root.clone()), async |host, client| {
            let (seat, mut terminated) = (host.seat(), signal(SignalKind::terminate())?);
            let (opening, screens) = (arguments.opening(client, root.clone()).await?, host.clone());
            let clock = host::keep_schedules(client.clone(), Some(root.clone()), move |fired| {
                if let Err(error) = fired.context(|| "a schedule cannot run") {
                    screens.report(error);
                }
            });
            drop(client.pump(LoopId::OWN, Shift::Standing(Some(root))));
            let _clock = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(clock));
            let (parting, farewell) = tui::run(shown, client.clone(), opening).await?;
            if matches!(parting, Parting::Quit | Parting::Terminated) {
                return Ok(farewell);
            }
            if parting == Parting::Detached {
                drop(client.console(ConsoleInput::HangUp));
            }
            super::print(Ok(Printed::new(farewell, serde_json::Value::Null)), super::Format::Text);
            foreground.leave()?;
            drop(seat);
            tokio::select! {
                lingered = host.linger() => lingered.map(|()| String::new()),
                _ = terminated.recv() => Ok(String::new()),
            }
        })
        .await
    });
    runtime.shutdown_background();
    Ok(Printed::new(farewell?, serde_json::Value::Null))
}

/// A workstation of this project that takes the screen. One without a screen goes first.
async fn running(setup: &Setup, root: &Path, claim: Claim) -> Result<Option<Client>> {
    let mut here = setup.paths.workstations();
    // One that runs has its own rules, so a looser one needs a process of its own.
    here.retain(|(_, project)| project == root && !setup.no_sandbox);
    for firmness in [Claim::IfDetached].into_iter().chain(Some(claim).filter(|claim| *claim == Claim::Displacing)) {
        for (process, _) in &here {
            match host::attach(&setup.paths, *process, firmness).await {
                Ok(None) => {}
                Err(_) if claim == Claim::IfDetached => {}
                attached => return attached,
            }
        }
    }
    Ok(None)
}

impl Arguments {
    async fn opening(self, client: &Client, root: PathBuf) -> Result<Opening> {
        let Self { prompt, model, effort, agent, workdir, resume, latest, persona, in_place, .. } = self;
        // The engine may be in a process with another working folder.
        let workdir = std::path::absolute(workdir)?;
        let met = match persona {
            Some(name) => Some(client.meet(workdir.clone(), name).await?),
            None => None,
        };
        let task: Option<Task> = match resume.or(met.as_ref().map(|met| met.task.0)) {
            Some(id) => client.family(TaskId(id)).await?.into_iter().next(),
            None if latest => {
                let tasks = client.tasks(Some(workdir.clone()), None, 500).await?;
                let none = || Error::new("this project has no task to continue").kind(ErrorKind::NoSuchTask);
                Some(
                    tasks
                        .into_iter()
                        .filter(|task| task.parent.is_none())
                        .max_by_key(|task| task.turn_ms)
                        .ok_or_else(none)?,
                )
            }
            None => None,
        };
        let (root, folder) = task.as_ref().map_or((root, workdir), |task| (task.root.clone(), task.folder()));
        Ok(Opening {
            root,
            folder,
            options: Options { model, effort, agent, in_place, ..Options::default() },
            task,
            met,
            prompt,
        })
    }
}
