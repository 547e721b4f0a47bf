//! `muster run`, and `muster task resume`, which follows a task in the same way.

use super::interruptions::Interruptions;
use super::progress::Progress;
use super::report::Report;
use super::{Printed, say, setup, with_engine};
use crate::config::Trust;
use crate::engine::{Setup, Watch};
use crate::protocol::{
    self, CheckSpec, Client, Context, Effort, Error, ErrorKind, Gate, Landing, Options, Result, Selection, State, Task,
    TaskId, Verdict,
};
use crate::tools::Rule;
use crate::workspace::Location;
use futures_util::future::try_join_all;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

pub const MODEL_HELP: &str = "The model, such as anthropic/claude-opus-5-5; an external agent also takes its own names";
pub const AGENT_HELP: &str = "The agent: muster, shell, claude-code, codex, opencode, pi, gemini, or a configured one";
pub const EFFORT_HELP: &str = "How hard the model thinks: none, minimal, low, medium, high, xhigh or max";
const LARGEST_TASK_MIB: u64 = 16;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// What to do; `-` reads it from stdin
    #[arg(required_unless_present = "issue")]
    task: Option<String>,
    /// Start from this GitHub issue: its number, OWNER/NAME#NUMBER, or its address
    #[arg(long, value_name = "ISSUE")]
    issue: Option<String>,
    /// Work in this folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// Work directly in the folder, not in a copy
    #[arg(long)]
    in_place: bool,
    /// Offer the agent its tools (the default), or only those listed: --tools=read,grep
    #[arg(long, value_name = "LIST", num_args = 0..=1, require_equals = true, value_delimiter = ',', overrides_with = "no_tools")]
    tools: Option<Vec<String>>,
    /// The persona that owns the task
    #[arg(long, value_name = "NAME")]
    persona: Option<String>,
    /// Offer the agent no tools
    #[arg(long)]
    no_tools: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[arg(long, value_name = "NAME", help = format!("{AGENT_HELP}; repeated, the agents race"))]
    agent: Vec<String>,
    #[arg(long, value_name = "PROVIDER/MODEL", help = format!("{MODEL_HELP}; repeated, the models race"))]
    model: Vec<String>,
    #[arg(long, value_name = "LEVEL", help = EFFORT_HELP)]
    effort: Option<Effort>,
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
    #[command(flatten)]
    powers: Powers,
    #[command(flatten)]
    limits: super::budget::Limits,
    /// Stop after this many seconds, checks included
    #[arg(long, value_name = "S", value_parser = positive)]
    timeout: Option<f64>,
    /// Print every event as a line of JSON, and the report as the last
    #[arg(long, conflicts_with = "json")]
    events: bool,
    /// Print changes to files as they happen
    #[arg(long)]
    watch: bool,
    /// Watch by looking every MS milliseconds, for file systems without events
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..))]
    poll: Option<u64>,
}

/// What work that nobody watches may do.
#[derive(clap::Args)]
#[group(skip)]
pub struct Powers {
    /// Allow without asking: network, fetch, push, pull_request, trust, private, mcp, a tool's name, or NAME(GLOB); repeatable
    #[arg(long, value_name = "RULE", global = true)]
    allow: Vec<Rule>,
    /// Trust the project's .muster.toml, .mcp.json, skills and settings for external agents, for this run
    #[arg(long, global = true)]
    trust: bool,
    /// Run commands unconfined, without asking
    #[arg(long, global = true)]
    no_sandbox: bool,
}

impl Powers {
    pub fn setup(&self, folder: &Path) -> Result<Setup> {
        let setup = setup()?;
        let trust =
            if self.trust { Trust::current(&Location::of(folder, &setup.paths)?.root)? } else { Trust::default() };
        let allow = self.allow.iter().cloned().chain("trust".parse().ok().filter(|_| self.trust)).collect();
        Ok(Setup { trust, allow, no_sandbox: self.no_sandbox, ..setup })
    }
}

fn check(text: &str) -> Result<CheckSpec, &'static str> {
    match text.split_once('=') {
        Some((name, command)) if !name.is_empty() && !name.contains(' ') && !command.trim().is_empty() => {
            Ok(CheckSpec::new(name, command))
        }
        _ => Err("write NAME=COMMAND, such as test='cargo test'"),
    }
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| *number > 0.0 && *number < 1e9).ok_or("it must be a number above 0")
}

pub fn run(arguments: Arguments) -> Printed {
    let Arguments { task, issue, workdir, in_place, tools, persona, no_tools, flags } = arguments;
    let tools = if no_tools { Some(Vec::new()) } else { tools.filter(|names| !names.is_empty()) };
    let task = task.or(issue.as_deref().map(protocol::issue_prompt)).unwrap_or_default();
    let options = flags.onto(Options { in_place, tools, persona, issue, applies_itself: true, ..Options::default() });
    let run = || {
        let prompt = message(task)?;
        with_engine(flags.setup(&workdir)?, async |client| {
            let begin = async || match &flags.entrants(&options)[..] {
                [_] => Ok(vec![client.start(workdir.clone(), prompt, options).await?]),
                entrants => client.race(workdir.clone(), prompt, entrants.into()).await,
            };
            flags.follow(client, &workdir, begin).await
        })
    };
    flags.print(run())
}

pub enum Next {
    CarryOn,
    Message(String),
    Resolve,
}

pub fn resume(id: TaskId, next: Next, flags: Flags) -> Printed {
    let run = || {
        if flags.agent.len() > 1 || flags.model.len() > 1 {
            return Err(Error::usage("only `muster run` starts a race").hint("Name one agent and model."));
        }
        let next = if let Next::Message(given) = next { Next::Message(message(given)?) } else { next };
        let task = with_engine(setup()?, async |client| Ok(client.family(id).await?.remove(0)))?;
        if let Some(parent) = task.parent {
            return Err(Error::new(format!("task {id} is a sub-agent"))
                .hint(format!("Resume task {parent}, or open it with `muster --resume {id}`.")));
        }
        with_engine(flags.setup(&task.root)?, async |client| {
            let begin = async || {
                client.let_go(id).await?;
                client.configure(id, flags.onto(task.options.clone())).await?;
                match next {
                    Next::Message(text) => client.send(id, text).await?,
                    Next::CarryOn => client.resume(id).await?,
                    Next::Resolve => client.resolve(id).await?,
                }
                Ok(vec![task.clone()])
            };
            flags.follow(client, &task.root, begin).await
        })
    };
    flags.print(run())
}

fn message(given: String) -> Result<String> {
    if given != "-" {
        return Ok(given);
    }
    let text = crate::config::files::read_from(std::io::stdin(), LARGEST_TASK_MIB)
        .context(|| "cannot read the task from stdin")?;
    Ok(text.replace("\r\n", "\n"))
}

impl Flags {
    fn onto(&self, options: Options) -> Options {
        Options {
            agent: self.agent.first().cloned().or(options.agent),
            model: self.model.first().cloned().or(options.model),
            effort: self.effort.or(options.effort),
            checks: if self.check.is_empty() { options.checks } else { self.check.clone() },
            repairs: self.repairs.or(options.repairs),
            ceilings: options.ceilings.into_iter().chain(self.limits.ceilings()).collect(),
            applies_itself: options.applies_itself && !self.review,
            ..options
        }
    }

    fn print(&self, report: Result<Report>) -> Printed {
        let printed = report.unwrap_or_else(Report::of_error).print();
        let last = || format!("{}\n", serde_json::json!({"event": "report", "report": printed.json})).into();
        Printed { text: if self.events { last() } else { printed.text.clone() }, ..printed }
    }

    /// Each agent with each model. The shell agent has no model, so it enters once.
    fn entrants(&self, options: &Options) -> Vec<Options> {
        let or_default =
            |names: &[String]| if names.is_empty() { vec![None] } else { names.iter().cloned().map(Some).collect() };
        let enter = |agent: Option<String>| {
            let models = or_default(&self.model).into_iter().take(if agent.as_deref() == Some("shell") {
                1
            } else {
                usize::MAX
            });
            models.map(move |model| Options { agent: agent.clone(), model, ..options.clone() })
        };
        or_default(&self.agent).into_iter().flat_map(enter).collect()
    }

    fn setup(&self, folder: &Path) -> Result<Setup> {
        let watch = match self.poll {
            Some(millis) => Watch::Poll(Duration::from_millis(millis)),
            None if self.watch => Watch::Events,
            None => Watch::IfObserved,
        };
        Ok(Setup { watch, ..self.powers.setup(folder)? })
    }

    /// Prints the tasks' progress until they are over, then applies the best result if its verdict allows.
    async fn follow(
        &self,
        client: &Client,
        folder: &Path,
        begin: impl AsyncFnOnce() -> Result<Vec<Task>>,
    ) -> Result<Report> {
        let mut interruptions = Interruptions::listen(self.timeout)?;
        let mut events = client.subscribe(0);
        // Finding the level takes a probe, which runs while the task starts.
        let level = client.sandbox(folder.into());
        let begun = begin().await?;
        let ids: Vec<_> = begun.iter().map(|task| task.id).collect();
        client.overview(folder.into()).await.iter().flat_map(|overview| &overview.warnings).for_each(say);

        let mut progress = Progress::new(client.clone(), ids.clone(), self.watch || self.poll.is_some());
        let mut ended = pin!(try_join_all(ids.iter().map(|id| client.wait(*id))));
        let tasks = loop {
            tokio::select! {
                biased;
                () = interruptions.stop(client, &ids) => {}
                Some((number, event)) = events.recv() => {
                    self.events.then(|| progress.echo(number, &event));
                    progress.show(event).await;
                }
                tasks = &mut ended => break tasks?,
            }
        };
        progress.finish();

        let (mut ranked, mut reports, sandbox) = (Vec::from_iter(&tasks), Vec::new(), level.await.ok());
        protocol::rank(&mut ranked);
        // A result that may be applied goes before a better one that may not.
        ranked.sort_by_key(|task| {
            !(task.state == State::Idle
                && task.verdict().is_some_and(|verdict| self.tolerated(task).contains(&verdict)))
        });
        for task in &ranked {
            let stopped =
                interruptions.first.as_ref().map(|why| Error::agent(format!("task {} was stopped: {why}", task.id)));
            let failure = stopped.or(match &task.state {
                State::Failed(error) => Some(error.clone()),
                // A stop during the checks leaves them without a verdict.
                State::Idle if task.verdict().is_some() => None,
                _ => Some(Error::agent(format!("task {} was stopped from another Muster", task.id))),
            });
            let mut report = Report::of_task(client, (*task).clone(), begun[0].landings, failure).await?;
            report.sandbox = sandbox;
            reports.push(report);
        }
        let mut report = reports.remove(0);
        report.candidates = reports;
        // A checkout that has moved is checked again, which takes as long as it did before.
        tokio::select! {
            biased;
            () = self.apply(client, ranked[0], &mut report) => {}
            () = async { loop { interruptions.stop(client, &ids).await } } => {}
        }
        while let Some((number, event)) = events.try_recv().ok().filter(|_| self.events) {
            progress.echo(number, &event);
        }
        report.is_acceptable = self.accept.iter().any(|verdict| verdict == report.verdict.name());
        Ok(report)
    }

    /// The verdicts with which this run applies a task's result.
    fn tolerated(&self, task: &Task) -> Vec<Verdict> {
        let is_due = |verdict| {
            task.options.applies_itself
                && (verdict == Verdict::Verified || (verdict == Verdict::Unverified && task.is_shell()))
        };
        let is_tolerated = |verdict: &Verdict| {
            !self.review && (is_due(*verdict) || self.accept.iter().any(|name| name == verdict.name()))
        };
        Verdict::ALL.into_iter().filter(is_tolerated).collect()
    }

    async fn apply(&self, client: &Client, task: &Task, report: &mut Report) {
        let tolerated = self.tolerated(task);
        // In place the files have changed already. Accepting records that, so that it can be undone.
        let applies = (report.is_session_ok && tolerated.contains(&report.verdict)) || task.options.in_place;
        let Some(seen) = task.change.clone().filter(|_| task.has_pending_change() && applies) else { return };
        let landed = match client.accept(task.id, Selection::all(seen), Gate::Checked(tolerated)).await {
            Ok(Landing::Held(run)) => {
                say(format!(
                    "Your checkout has changed meanwhile, and with that the result is {}: {}.",
                    run.headline(),
                    run.shortfall()
                ));
                return report.hold(*run);
            }
            other => other.and_then(|landing| landing.or_error(task.id)),
        };
        match landed {
            Ok(decided) => {
                decided.caveats.iter().for_each(say);
                report.is_applied = true;
            }
            Err(error) => report.error = Some(error.kind(ErrorKind::Other)),
        }
    }
}
