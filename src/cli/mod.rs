//! Parses arguments, wires the parts together, and prints. Stdout carries only the result.

mod acp;
mod auth;
mod budget;
mod checkpoint;
mod choice;
mod clean;
mod config;
mod doctor;
mod idle;
mod interruptions;
mod issues;
mod knowledge;
mod manual;
mod memory;
mod models;
mod paths;
mod persona;
mod progress;
mod project;
mod report;
mod run;
mod schedule;
mod serve;
mod task;
mod tool;
mod trust;
mod workstation;

use crate::config::{Paths, Trust};
use crate::engine::{Attendance, Setup, Watch};
use crate::host::{Claim, Host};
use crate::protocol::{Client, Error, ErrorKind, ProcessId, Result, text};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde_json::{Value, json};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

/// Agents propose, evidence decides, you accept.
///
/// Without a command, opens the workstation in the current folder.
#[derive(Parser)]
#[group(skip)]
#[command(name = "muster", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    workstation: workstation::Arguments,
}

#[derive(Subcommand)]
#[command(defer = true)]
#[allow(clippy::large_enum_variant, reason = "there is one")]
enum Command {
    /// Run one task without a screen
    Run(Reporting<run::Arguments>),
    /// Return to a workstation that lost its terminal, or take its screen from another
    Attach(workstation::Attach),
    /// List, inspect, resume, review, land or undo tasks
    #[command(visible_alias = "session")]
    Task(Reporting<task::Arguments>),
    /// Add, search, correct or forget memories
    Memory(Reporting<memory::Arguments>),
    /// Add documents for agents, search them, or ask them a question
    Knowledge(Reporting<knowledge::Arguments>),
    /// List, create or talk to personas, and give them tasks
    Persona(Reporting<persona::Arguments>),
    /// Save, verify, compare or restore all that Muster knows
    Checkpoint(Reporting<checkpoint::Arguments>),
    /// List what agents reach through `use`, and accept or delete self-made tools
    Tool(Reporting<tool::Arguments>),
    /// Run tasks later or regularly, or have a persona speak first
    Schedule(Reporting<schedule::Arguments>),
    /// Show spending, set ceilings, verify receipts, or compare two runs
    Budget(Reporting<budget::Arguments>),
    /// Queue issues, and take each through explorer, implementer, tester and reviewer
    Loop(issues::Arguments),
    /// Serve gRPC, and run the schedules and the issue loop without a terminal
    Serve(serve::Arguments),
    /// Be an agent for an editor, over ACP on stdin and stdout
    Acp(acp::Arguments),
    /// Keep the backlog for idle work, or do that work now
    Idle(Reporting<idle::Arguments>),
    /// Say what schedules and idle work have done, and what waits for review
    Digest(Reporting<idle::Place>),
    /// Show the project card: what this project's workspaces need
    Project(Reporting<project::Arguments>),
    /// Free the disk that idle workspaces take
    Clean(Reporting<clean::Arguments>),
    /// List, download, test or remove models
    Models(Reporting<models::Arguments>),
    /// Keep, remove or find providers' keys
    Auth(Reporting<auth::Arguments>),
    /// Check the set-up, and say how to mend it
    Doctor(Reporting<doctor::Arguments>),
    /// Read and change settings
    Config(Reporting<config::Arguments>),
    /// Trust this project's .muster.toml, .mcp.json and skills, as they are now
    Trust(Reporting<trust::Arguments>),
    /// Show where Muster keeps things
    Paths(Reporting<paths::Arguments>),
    /// Print the script that completes commands in a shell
    Completions(manual::Completions),
    /// Print the manual page, for `muster man | man -l -`
    Man,
}

#[derive(clap::Args)]
#[group(skip)]
struct Reporting<T: clap::Args> {
    #[command(flatten)]
    arguments: T,
    /// Print the result as one line of JSON
    #[arg(long, global = true)]
    json: bool,
}

impl<T: clap::Args> Reporting<T> {
    fn finish(self, command: impl FnOnce(T) -> Result<Printed>) -> u8 {
        let format = self.format();
        print(command(self.arguments), format)
    }

    fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Text }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Text,
    Json,
}

/// A command's result, in both forms.
struct Printed {
    text: Vec<u8>,
    json: Value,
    code: u8,
}

impl Printed {
    fn new(text: impl AsRef<str>, json: Value) -> Self {
        let text = text::inert(text.as_ref().trim_end_matches('\n'));
        Self { text: if text.is_empty() { Vec::new() } else { format!("{text}\n").into() }, json, code: 0 }
    }
}

const VERIFICATION_FAILED: u8 = 2;
const USAGE: u8 = 64;

fn exit_code(error: &Error) -> u8 {
    match error.kind {
        ErrorKind::Other | ErrorKind::Elsewhere(_) => 1,
        ErrorKind::Checks => VERIFICATION_FAILED,
        ErrorKind::Agent | ErrorKind::Overflow | ErrorKind::Ceiling(_) => 3,
        ErrorKind::Usage => USAGE,
        ErrorKind::NoSuchTask => 66,
        ErrorKind::Credentials => 78,
    }
}

pub fn main() -> ExitCode {
    // Half an engine is worse than none: what a crash leaves is recovered at the next start.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    if std::env::args_os().nth(1).is_some_and(|argument| argument == crate::process::helper::ARGUMENT) {
        return crate::process::helper::main().map_or_else(|error| print(Err(error), Format::Text), |()| 0).into();
    }
    if std::env::args_os().nth(1).is_some_and(|argument| argument == crate::provider::local::worker::ARGUMENT) {
        crate::provider::local::worker::main();
        return ExitCode::SUCCESS;
    }
    if std::env::args_os().nth(1).is_some_and(|argument| argument == crate::agent::knowledge::ARGUMENT) {
        return crate::agent::knowledge::relay().map_or_else(|error| print(Err(error), Format::Text), |()| 0).into();
    }
    let parser = Arguments::command();
    if let Some(error) = std::env::args_os().nth(1).and_then(|word| mistaken_command(&parser, word.to_str()?)) {
        return print(Err(error), Format::Text).into();
    }
    let arguments = match parser.try_get_matches().and_then(|matches| Arguments::from_arg_matches(&matches)) {
        Ok(arguments) => arguments,
        Err(error) => {
            error.print().ok();
            return if error.use_stderr() { USAGE } else { 0 }.into();
        }
    };
    ExitCode::from(match arguments.command {
        None => print(workstation::open(arguments.workstation), Format::Text),
        Some(Command::Attach(arguments)) => print(workstation::attach(arguments), Format::Text),
        Some(Command::Run(command)) => command.finish(|arguments| Ok(run::run(arguments))),
        Some(Command::Task(command)) => command.finish(task::run),
        Some(Command::Memory(command)) => command.finish(memory::run),
        Some(Command::Knowledge(command)) => command.finish(knowledge::run),
        Some(Command::Persona(command)) => command.finish(persona::run),
        Some(Command::Checkpoint(command)) => command.finish(checkpoint::run),
        Some(Command::Tool(command)) => command.finish(tool::run),
        Some(Command::Schedule(command)) => command.finish(schedule::run),
        Some(Command::Budget(command)) => {
            let format = command.format();
            command.finish(|arguments| budget::run(arguments, format))
        }
        Some(Command::Loop(arguments)) => issues::run(arguments),
        Some(Command::Acp(arguments)) => print(acp::run(arguments), Format::Text),
        Some(Command::Serve(arguments)) => print(serve::run(arguments), Format::Text),
        Some(Command::Idle(command)) => command.finish(idle::run),
        Some(Command::Digest(command)) => command.finish(idle::digest),
        Some(Command::Project(command)) => command.finish(project::run),
        Some(Command::Clean(command)) => command.finish(clean::run),
        Some(Command::Models(command)) => command.finish(models::run),
        Some(Command::Auth(command)) => command.finish(auth::run),
        Some(Command::Doctor(command)) => command.finish(doctor::run),
        Some(Command::Config(command)) => command.finish(config::run),
        Some(Command::Trust(command)) => command.finish(trust::run),
        Some(Command::Completions(shell)) => print(manual::completions(shell, Arguments::command()), Format::Text),
        Some(Command::Man) => print(manual::page(Arguments::command()), Format::Text),
        Some(Command::Paths(command)) => command.finish(paths::run),
    })
}

/// A first word that is no command is a prompt, so a slip would become a paid call.
fn mistaken_command(parser: &clap::Command, word: &str) -> Option<Error> {
    let commands = Vec::from_iter(parser.get_subcommands().flat_map(clap::Command::get_name_and_visible_aliases));
    let meant =
        commands.iter().find(|command| strsim::damerau_levenshtein(command, word) == 1 && !commands.contains(&word))?;
    let hint = format!("Did you mean `{meant}`? To send it as a prompt: muster -- {word}");
    Some(Error::usage(format!("there is no command `{word}`")).hint(hint))
}

fn print(result: Result<Printed>, format: Format) -> u8 {
    let printed = result.unwrap_or_else(|error| {
        complain(&error);
        Printed { code: exit_code(&error), ..Printed::new("", json!({"error": error.to_string()})) }
    });
    let bytes = if format == Format::Json { format!("{}\n", printed.json).into() } else { printed.text };
    let mut stdout = std::io::stdout();
    match stdout.write_all(&bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            say(format!("muster: cannot write the result: {error}"));
            1
        }
        _ => printed.code,
    }
}

/// One line or more on stderr. Whatever it quotes stays text.
fn say(line: impl AsRef<str>) {
    std::io::stderr().write_all(format!("{}\n", text::inert(line.as_ref())).as_bytes()).ok();
}

fn complain(error: &Error) {
    say(format!("muster: {error}"));
}

/// Returns at Ctrl+C, SIGTERM or SIGHUP. From this call on, none of them ends the process.
fn interrupted() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut a, mut b, mut c) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    Ok(async move { _ = tokio::select! { it = a.recv() => it, it = b.recv() => it, it = c.recv() => it } })
}

/// For a process that nobody watches and that has no flags of its own.
fn setup() -> Result<Setup> {
    let (attendance, watch) = (Attendance::Unattended, Watch::IfObserved);
    Ok(Setup {
        paths: Paths::discover()?,
        process: ProcessId::random(),
        attendance,
        watch,
        trust: Trust::default(),
        allow: Vec::new(),
        no_sandbox: false,
    })
}

/// The engine only passes messages, and more workers would spend their time waking each other.
/// Disk and git work have threads of their own, and so does the screen.
fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

fn with_engine<T>(setup: Setup, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
    let runtime = runtime()?;
    let result = runtime.block_on(with_host(setup, None, async |_, client| work(client).await));
    // A first snapshot that nobody waits for any more may still be running.
    runtime.shutdown_background();
    result
}

/// Starts an engine for `work`, and shuts it down afterwards, which saves every workspace. `project` makes it a workstation's.
async fn with_host<T>(
    setup: Setup,
    project: Option<PathBuf>,
    work: impl AsyncFnOnce(&Arc<Host>, &Client) -> Result<T>,
) -> Result<T> {
    // A plain `muster` must not find itself without a sandbox.
    let claim = if setup.no_sandbox { Claim::Displacing } else { Claim::IfDetached };
    let (host, client) = Host::open(setup.paths.clone(), setup.process, project, claim, crate::engine::start(setup))?;
    let result = work(&host, &client).await;
    if let (Err(error), Ok(_)) = (host.close().await, &result) {
        complain(&error);
    }
    result
}
