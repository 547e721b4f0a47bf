//! `muster loop`

use super::run::Powers;
use super::{Format, Printed, VERIFICATION_FAILED, interrupted, print, say, with_engine};
use crate::config;
use crate::host::control::{Control, Number, Order};
use crate::protocol::{Client, Error, Event, Issue, IssueRequest, IssueState, Purse, Result, Shift};
use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::PathBuf;

const UNFINISHED: u8 = 3;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The loop's JSON file; by default the [loop] table of your settings
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// Print the result as one line of JSON, as it is anywhere but on a terminal
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    powers: Powers,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Work on the queue, and answer lines of JSON on stdin until that ends
    Serve,
    /// Add an issue, and work on it until it ends or asks
    Start {
        /// What to do, in this folder
        #[arg(required_unless_present = "request", conflicts_with = "request")]
        text: Option<String>,
        /// A JSON file with the request
        #[arg(long, value_name = "FILE")]
        request: Option<PathBuf>,
        /// Only add it to the queue
        #[arg(long)]
        queue: bool,
    },
    /// List the issues
    List,
    /// Show one issue
    Show(Session),
    /// Answer the moderator's question, and go on
    Answer {
        #[command(flatten)]
        session: Session,
        #[arg(long, value_name = "ID")]
        question: i64,
        #[arg(long)]
        text: String,
    },
    /// Stop an issue; its change is kept
    Cancel(Session),
    /// Go on with one that failed, was cancelled or has an unknown outcome
    Retry(Session),
    /// Work until nothing is queued
    Pump,
    /// Show the loop's ceilings, and what it has spent
    Budget,
    /// List the calls that hold a reservation
    Reservations,
}

#[derive(clap::Args)]
#[group(skip)]
struct Session {
    /// The issue's id
    #[arg(long, value_name = "ID")]
    session: i64,
}

pub fn run(arguments: Arguments) -> u8 {
    let is_json = (arguments.json || !std::io::stdout().is_terminal()) && !matches!(arguments.action, Action::Serve);
    print(perform(arguments), if is_json { Format::Json } else { Format::Text })
}

fn perform(Arguments { action, config, powers, .. }: Arguments) -> Result<Printed> {
    with_engine(powers.setup(".".as_ref())?, async |client| {
        let (looped, terms) = client.open_loop(config).await?;
        let (control, ending) = (Control { client: client.clone(), looped, terms }, interrupted()?);
        tokio::select! {
            printed = obey(&control, action) => printed,
            () = log(client, say) => Err(Client::stopped()),
            () = ending => Err(Error::agent("it was interrupted").hint("The issues stay in the queue: `muster loop pump` goes on.")),
        }
    })
}

/// Tells of each issue that this process takes a step further.
pub async fn log(client: &Client, tell: impl Fn(String)) {
    let (mut events, mut told) = (client.subscribe(Client::NOW), HashMap::new());
    while let Some((_, event)) = events.recv().await {
        let Event::Issue { issue } = event else { continue };
        let line = issue.to_string();
        let before = if issue.state == IssueState::Running {
            told.insert(issue.id, line.clone())
        } else {
            told.remove(&issue.id)
        };
        if before.as_ref() != Some(&line) && (before.is_some() || issue.state == IssueState::Running) {
            tell(line);
        }
    }
}

async fn obey(control: &Control, action: Action) -> Result<Printed> {
    let (client, looped) = (&control.client, control.looped);
    let (order, goes_on) = match action {
        Action::Serve => return control.serve().await.map(|()| Printed::new("", serde_json::Value::Null)),
        Action::Start { text, request, queue } => {
            let typed = || {
                Ok(IssueRequest {
                    text: text.unwrap_or_default(),
                    workspace_path: ".".into(),
                    ..IssueRequest::default()
                })
            };
            (Order::Start { request: request.map_or_else(typed, |file| config::files::read_json(&file))? }, !queue)
        }
        Action::Show(it) => (Order::Show { session: Number(it.session) }, false),
        Action::Cancel(it) => (Order::Cancel { session: Number(it.session) }, false),
        Action::Retry(it) => (Order::Retry { session: Number(it.session) }, true),
        Action::Answer { session, question, text } => {
            (Order::Answer { session: Number(session.session), question: Number(question), text }, true)
        }
        Action::List | Action::Pump => {
            let is_pump = matches!(action, Action::Pump);
            let fields = control.obey(if is_pump { Order::Pump } else { Order::List }).await?;
            let all = client.issues(Some(looped), None).await?;
            let rows = String::from_iter(all.iter().map(|issue| format!("{issue}\n")));
            let code =
                if is_pump && all.iter().any(|issue| issue.state == IssueState::Queued) { UNFINISHED } else { 0 };
            return Ok(Printed {
                code,
                ..Printed::new(if all.is_empty() { "There are no issues." } else { &rows }, fields)
            });
        }
        Action::Budget => {
            let balance = client.balance(".".into(), Purse::Loop(looped)).await?;
            return Ok(Printed::new(balance.to_string(), control.obey(Order::Budget).await?));
        }
        Action::Reservations => {
            let held = client.receipts(Some(Purse::Loop(looped)), true, usize::MAX).await?;
            let rows = String::from_iter(held.iter().map(|receipt| format!("{receipt}\n")));
            return Ok(Printed::new(
                if held.is_empty() { "No call holds one." } else { &rows },
                control.obey(Order::Reservations).await?,
            ));
        }
    };
    let mut issue = control.act(order).await?;
    if goes_on {
        client.pump(looped, Shift::One(issue.id)).await?;
        issue = client.issue(issue.id).await?;
    }
    let code = match issue.state {
        _ if !goes_on => 0,
        IssueState::Completed | IssueState::Chat | IssueState::AwaitingUser => 0,
        IssueState::Failed if issue.ending.is_some() => VERIFICATION_FAILED,
        _ => UNFINISHED,
    };
    let is_pending = match issue.task {
        Some(task) => client.family(task).await?[0].has_pending_change(),
        None => false,
    };
    Ok(Printed { code, ..Printed::new(describe(&issue, is_pending), control.detail(&issue).await?) })
}

fn describe(issue: &Issue, is_pending: bool) -> String {
    let (id, task) = (issue.id, issue.task.unwrap_or_default());
    let advice = match issue.question() {
        Some((number, _)) => format!("To answer: muster loop answer --session {id} --question {number} --text ANSWER"),
        None if issue.state == IssueState::Completed && !is_pending => format!("Task {task} has nothing pending."),
        None if issue.state == IssueState::Completed => {
            format!("Review with `muster task diff {task}`, then `muster task accept {task}`.")
        }
        None if issue.state.can_be_retried() => format!("To go on: muster loop retry --session {id}"),
        None => String::new(),
    };
    let report = issue.report.as_ref().map(|report| format!("\n{report}\n\n")).unwrap_or_default();
    let denials = String::from_iter(issue.denials.iter().map(|denial| format!("{denial}\n")));
    let allow = if denials.is_empty() { "" } else { "--allow RULE grants such a request.\n" };
    format!("{issue}\n{denials}{allow}{report}{advice}")
}
