//! `muster` without a command: opens the full screen.

use super::{Printed, setup, with_engine};
use crate::config::Config;
use crate::engine::{Attendance, Setup, Watch};
use crate::protocol::{Error, ErrorKind, Options, Result, TaskId};
use crate::tui::{self, Opening};
use crate::workspace::Location;
use std::io::IsTerminal;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A first message
    prompt: Option<String>,
    #[arg(long, value_name = "PROVIDER/MODEL", help = super::run::MODEL_HELP)]
    model: Option<String>,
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
    /// Work directly in the folder, not in a copy
    #[arg(long)]
    in_place: bool,
}

pub fn open(arguments: Arguments) -> Result<Printed> {
    let setup = Setup { attendance: Attendance::Attended, watch: Watch::Events, ..setup()? };
    let root = Location::of(&arguments.workdir, &setup.paths)?.root;
    let settings = Config::load(&setup.paths, &root, &setup.trust)?.settings;
    let look = tui::Look::named(&settings.theme, &settings.keymap)?;
    if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        let error = Error::new("the workstation needs a terminal").hint("Use `muster run TASK` in a script.");
        return Err(error.kind(ErrorKind::Usage));
    }
    let Arguments { prompt, model, agent, workdir, resume, latest, in_place } = arguments;
    let farewell = with_engine(setup, async |client| {
        let task = match resume {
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
        let (root, folder) =
            task.as_ref().map_or((root, workdir), |task| (task.root.clone(), task.root.join(&task.subdir)));
        let options = Options { model, agent, in_place, ..Options::default() };
        tui::run(client.clone(), look, Opening { root, folder, options, task, prompt }).await
    })?;
    Ok(Printed::new(farewell, serde_json::Value::Null))
}
