//! `muster run`, and `muster task resume`, which follows a task in the same way.

use super::progress::Progress;
use super::report::Report;
use super::{Printed, say, setup, with_engine};
use crate::config::Trust;
use crate::engine::{Setup, Watch};
use crate::protocol::{
    CheckSpec, Client, Context, Error, ErrorKind, Gate, Money, Options, Result, Selection, State, TaskId, Verdict,
};
use crate::tools::Rule;
use crate::workspace::Location;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

pub const MODEL_HELP: &str = "The model, such as anthropic/claude-opus-5-5";
pub const AGENT_HELP: &str = "The agent: muster, or shell to run each message as a command line";
const SECOND_INTERRUPT: i32 = 130;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// What to do; `-` reads it from stdin
    task: String,
    /// Work in this folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// Work directly in the folder, not in a copy
    #[arg(long)]
    in_place: bool,
    /// Offer the agent its tools (the default), or only those listed: --tools=read,grep
    #[arg(long, value_name = "LIST", num_args = 0..=1, require_equals = true, value_delimiter = ',', overrides_with = "no_tools")]
    tools: Option<Vec<String>>,
    /// Offer the agent no tools
    #[arg(long)]
    no_tools: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[arg(long, value_name = "NAME", help = AGENT_HELP)]
    agent: Option<String>,
    #[arg(long, value_name = "PROVIDER/MODEL", help = MODEL_HELP)]
    model: Option<String>,
    /// A check to run in place of the configured and detected ones; repeatable
    #[arg(long, value_name = "NAME=COMMAND", value_parser = check)]
    check: Vec<CheckSpec>,
    /// How often failing checks go back to the agent [default: 2]
    #[arg(long, value_name = "N")]
    repairs: Option<u32>,
    /// Leave the result pending, whatever its verdict
    #[arg(long)]
    review: bool,
    /// Apply this verdict too, and exit 0 for it; repeatable
    #[arg(long, value_name = "VERDICT", value_parser = ["verified", "unverified", "suspect", "no-regressions", "failed"])]
    accept: Vec<String>,
    /// Allow without asking: network, fetch, a tool's name, or TOOL(GLOB); repeatable
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Make no call that could take the task and its sub-agents past this many dollars
    #[arg(long, value_name = "X", value_parser = positive)]
    max_usd: Option<f64>,
    /// Stop after this many seconds, checks included
    #[arg(long, value_name = "S", value_parser = positive)]
    timeout: Option<f64>,
    /// Trust the project's .muster.toml for this run
    #[arg(long)]
    trust: bool,
    /// Run commands unconfined, without asking
    #[arg(long)]
    no_sandbox: bool,
    /// Print changes to files as they happen
    #[arg(long)]
    watch: bool,
    /// Watch by looking every MS milliseconds, for file systems without events
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..))]
    poll: Option<u64>,
}

fn check(text: &str) -> Result<CheckSpec, &'static str> {
    match text.split_once('=') {
        Some((name, command)) if !name.is_empty() && !name.contains(' ') && !command.trim().is_empty() => {
            Ok(CheckSpec::new(name, command))
        }
        _ => Err("write NAME=COMMAND, such as test='cargo test'"),
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| *number > 0.0 && *number < 1e9).ok_or("it must be a number above 0")
}

pub fn run(arguments: Arguments) -> Printed {
    let Arguments { task, workdir, in_place, tools, no_tools, flags } = arguments;
    let tools = if no_tools { Some(Vec::new()) } else { tools.filter(|names| !names.is_empty()) };
    let options = flags.onto(Options { in_place, tools, applies_itself: true, ..Options::default() });
    let run = || {
        let prompt = message(task)?;
        with_engine(flags.setup(&workdir)?, async |client| {
            flags.follow(client, &workdir, async || Ok(client.start(workdir.clone(), prompt, options).await?.id)).await
        })
    };
    run().unwrap_or_else(Report::of_error).print()
}

pub fn resume(id: TaskId, text: Option<String>, flags: Flags) -> Printed {
    let run = || {
        let text = text.map(message).transpose()?;
        let task = with_engine(setup()?, async |client| Ok(client.family(id).await?.remove(0)))?;
        if let Some(parent) = task.parent {
            return Err(Error::new(format!("task {id} is a sub-agent"))
                .hint(format!("Resume task {parent}, or open it with `muster --resume {id}`.")));
        }
        with_engine(flags.setup(&task.root)?, async |client| {
            let begin = async || {
                client.configure(id, flags.onto(task.options.clone())).await?;
                match text {
                    Some(text) => client.send(id, text).await?,
                    None => client.resume(id).await?,
                }
                Ok(id)
            };
            flags.follow(client, &task.root, begin).await
        })
    };
    run().unwrap_or_else(Report::of_error).print()
}

fn message(given: String) -> Result<String> {
    if given != "-" {
        return Ok(given);
    }
    let text = std::io::read_to_string(std::io::stdin()).context(|| "cannot read the task from stdin")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl Flags {
    fn onto(&self, options: Options) -> Options {
        Options {
            agent: self.agent.clone().or(options.agent),
            model: self.model.clone().or(options.model),
            checks: if self.check.is_empty() { options.checks } else { self.check.clone() },
            repairs: self.repairs.or(options.repairs),
            ceiling: self.max_usd.map(Money::from_usd).or(options.ceiling),
            applies_itself: options.applies_itself && !self.review,
            ..options
        }
    }

    fn setup(&self, folder: &Path) -> Result<Setup> {
        let setup = setup()?;
        let trust =
            if self.trust { Trust::current(&Location::of(folder, &setup.paths)?.root)? } else { Trust::default() };
        let watch = match self.poll {
            Some(millis) => Watch::Poll(Duration::from_millis(millis)),
            None if self.watch => Watch::Events,
            None => Watch::Off,
        };
        Ok(Setup { trust, watch, allow: self.allow.clone(), no_sandbox: self.no_sandbox, ..setup })
    }

    /// Prints the task's progress until it is over, then applies its result if the verdict allows.
    async fn follow(
        &self,
        client: &Client,
        folder: &Path,
        begin: impl AsyncFnOnce() -> Result<TaskId>,
    ) -> Result<Report> {
        let mut signals =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        let mut events = client.subscribe(0);
        let id = begin().await?;
        // Finding the level takes a probe, which runs while the model answers.
        let level = client.sandbox(folder.into());
        client.overview(folder.into()).await.iter().flat_map(|overview| &overview.warnings).for_each(say);

        let mut progress = Progress::new(client.clone(), id, self.watch || self.poll.is_some());
        let (ended, deadline) =
            (client.wait(id), tokio::time::sleep(self.timeout.map_or(Duration::MAX, Duration::from_secs_f64)));
        tokio::pin!(ended, deadline);
        let mut cut_short = None;
        let task = loop {
            let [interrupt, terminate, hangup] = &mut signals;
            let why = tokio::select! {
                biased;
                _ = interrupt.recv() => "it was interrupted".to_owned(),
                _ = terminate.recv() => "it was terminated".to_owned(),
                _ = hangup.recv(), if cut_short.is_none() => "its terminal went away".to_owned(),
                _ = &mut deadline, if cut_short.is_none() => format!("it timed out after {} s", self.timeout.unwrap_or_default()),
                Some((_, event)) = events.recv() => {
                    progress.show(event).await;
                    continue;
                }
                task = &mut ended => break task?,
            };
            if cut_short.replace(Error::agent(format!("task {id} was stopped: {why}"))).is_some() {
                std::process::exit(SECOND_INTERRUPT);
            }
            drop(client.stop(id));
        };
        progress.finish();

        let failure = cut_short.or(if let State::Failed(error) = &task.state { Some(error.clone()) } else { None });
        let mut report = Report::of_task(client, task.clone(), failure).await?;
        report.sandbox = level.await.ok();
        report.is_acceptable = self.accept.iter().any(|verdict| verdict == report.verdict.name());
        let is_due = report.verdict == Verdict::Verified || (report.verdict == Verdict::Unverified && task.is_shell());
        let applies =
            report.is_session_ok && !self.review && (report.is_acceptable || (is_due && task.options.applies_itself));
        // In place the files have changed already. Accepting records that, so that it can be undone.
        if let Some(seen) =
            task.change.clone().filter(|_| task.has_pending_change() && (applies || task.options.in_place))
        {
            let gate = if report.is_acceptable { Gate::SkipChecks } else { Gate::Careful };
            match client.accept(id, Selection { seen, paths: Vec::new() }, gate).await {
                Ok(decided) => {
                    decided.caveats.iter().for_each(say);
                    report.is_applied = true;
                }
                Err(error) => report.error = Some(error.kind(ErrorKind::Other)),
            }
        }
        Ok(report)
    }
}
