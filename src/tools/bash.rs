//! `bash`: a command line, in the task's sandbox.

use super::{Bench, Context, Tool, parse, shell_syntax};
use crate::process::{Ending, Job};
use crate::protocol::{Blocked, Error, Outcome, Permission, Progress, Result, text};
use crate::workspace::{Network, Ran};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(300);
const KEPT_OUTPUT: usize = 30_000;

pub struct Bash;

#[derive(serde::Deserialize)]
struct Arguments {
    command: String,
    timeout: Option<f64>,
    background: Option<bool>,
    network: Option<bool>,
}

impl Tool for Bash {
    fn name(&self) -> &'static str {
        "bash"
    }

    fn description(&self) -> &'static str {
        "Run a command in a fresh bash, in the working folder, with no input. Long output keeps its start and end."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        let properties = json!({
            "command": {"type": "string"},
            "timeout": {"type": "number", "description": "Seconds; 300 by default"},
            "background": {"type": "boolean", "description": "Return a job id at once; for servers and long runs"},
            "network": {"type": "boolean", "description": "Ask the user to let this command use the network"},
        });
        (properties, &["command"])
    }

    fn is_independent(&self, arguments: &Value) -> bool {
        arguments["command"].as_str().is_some_and(shell_syntax::only_looks)
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { command, timeout, background, network } = parse(arguments)?;
            super::guards::check_packages(&command, &context.kit.settings.sandbox.protect)?;
            let invalid = || Error::new("timeout must be a positive number of seconds, up to a day");
            let limit = |seconds: f64| {
                (seconds > 0.0 && seconds <= 86_400.0).then(|| Duration::from_secs_f64(seconds)).ok_or_else(invalid)
            };
            let (timeout, bench) = (timeout.map(limit).transpose()?, &context.bench);
            let network = if network == Some(true) { Network::On } else { Network::Off };
            if network == Network::On {
                bench.task.approve(Permission::Network(command.clone())).await?;
            }
            if background == Some(true) {
                let id = bench.jobs.start(bench, command, timeout, network);
                return Ok(Outcome::ok(format!("job {id}"), format!("Started as job {id}.")));
            }
            let show = |output| bench.task.report(Progress::Output(context.item, output));
            execute(bench, command, timeout.or(Some(TIMEOUT)), network, show).await
        })
    }
}

pub async fn execute(
    bench: &Bench,
    command: String,
    timeout: Option<Duration>,
    network: Network,
    on_output: impl FnMut(String),
) -> Result<Outcome> {
    let Bench { workspace, task, .. } = bench;
    let job = Job::new(command, &workspace.subdir, timeout, KEPT_OUTPUT);
    let Ran { exit, blocked } = workspace.run(job, network, task, on_output).await?;
    let time = text::duration(exit.millis);
    if exit.ending.is_success() {
        return Ok(Outcome { coloured: exit.coloured, ..Outcome::ok(time, exit.output) });
    }
    let advice = match &blocked {
        Some(Blocked::Dependencies) => match workspace.fetch(&workspace.subdir, task).await {
            Ok(()) => "Dependencies were missing, and have now been downloaded. Run the command again.".into(),
            Err(error) => format!("{}\n{error}", Blocked::Dependencies),
        },
        Some(blocked) => blocked.to_string(),
        None if exit.ending == Ending::TimedOut => format!("It was stopped after {time}."),
        None => String::new(),
    };
    let summary = if blocked.is_some() { "blocked".into() } else { exit.ending.to_string() };
    let text = format!("{}\n[{}] {advice}", exit.output.trim_end(), exit.ending);
    Ok(Outcome { coloured: exit.coloured, ..Outcome::failed(summary, text.trim()) })
}
