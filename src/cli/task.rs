//! `muster task`

use super::choice::Choice;
use super::interruptions::Interruptions;
use super::progress::{describe, describe_check, describe_evidence, describe_file};
use super::report::{self, files_json, flags_json, model_json, verification_json};
use super::{Printed, run, say, setup, with_engine};
use crate::protocol::{
    Client, Decided, Delivery, Detail, Entry, Error, Gate, Item, Landing, Result, Selection, State, Task, TaskId,
    Verdict, final_answer, text,
};
use serde_json::{Value, json};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

const ANYWAY_HELP: &str = "Land without checking the result, and despite failed checks";
const FORCE_HELP: &str = "Despite conflict markers, or another branch than the task's";

#[derive(clap::Subcommand)]
enum Action {
    /// List this project's tasks, newest first
    List {
        /// Those of every project
        #[arg(long)]
        all: bool,
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Print a task's transcript, change and checks
    Show { id: i64 },
    /// Carry on with a task without a screen, as `muster run` does
    Resume {
        id: i64,
        /// A new message; `-` reads it from stdin
        message: Option<String>,
        /// Have the agent resolve its conflicts with your checkout
        #[arg(long, conflicts_with = "message")]
        resolve: bool,
        #[command(flatten)]
        flags: Box<run::Flags>,
    },
    /// Send a message to a task that another Muster is working on
    Steer { id: i64, message: String },
    /// Stop a task, in whichever Muster it runs
    Stop { id: i64 },
    /// Print the pending change, or else the last accepted one, as a patch for `git apply`
    Diff {
        id: i64,
        /// Print the change as this snapshot kept it; `task show` lists them
        #[arg(long, value_name = "N")]
        snapshot: Option<i64>,
    },
    /// Bring the pending change into the checkout
    Accept {
        #[command(flatten)]
        choice: Choice,
        #[arg(long, help = ANYWAY_HELP)]
        anyway: bool,
        #[arg(long, help = FORCE_HELP)]
        force: bool,
    },
    /// Accept the pending change, and commit it with what was accepted before
    Commit {
        #[command(flatten)]
        choice: Choice,
        /// The commit message; by default the task's title
        #[arg(long, short)]
        message: Option<String>,
        /// Make a new branch that keeps the agent's commits, and leave the checkout as it is
        #[arg(long, value_name = "NAME")]
        branch: Option<String>,
        /// Push the branch afterwards
        #[arg(long)]
        push: bool,
        /// Push the new branch, and open a pull request with the results of the checks
        #[arg(long, requires = "branch")]
        pull_request: bool,
        /// Commit only what is accepted already
        #[arg(long, conflicts_with = "paths")]
        accepted: bool,
        #[arg(long, help = ANYWAY_HELP)]
        anyway: bool,
        #[arg(long, help = FORCE_HELP)]
        force: bool,
    },
    /// Put the pending change into the checkout at once, unchecked; accept keeps it, and undo takes it back
    Try {
        #[command(flatten)]
        choice: Choice,
        #[arg(long, help = FORCE_HELP)]
        force: bool,
    },
    /// Drop the pending change; a snapshot keeps it
    Reject(Choice),
    /// Take the last landing, or what is on trial, back out of the checkout
    Undo { id: i64 },
    /// Have another agent review the pending change
    Review {
        id: i64,
        /// The reviewer, as a model for Muster's own agent; by default the task's own
        #[arg(long, value_name = "PROVIDER/MODEL")]
        model: Option<String>,
        /// The reviewer, as an agent
        #[arg(long, value_name = "NAME", conflicts_with = "model")]
        agent: Option<String>,
    },
    /// Take files and conversation back to before a turn; `task show` numbers them
    Rewind { id: i64, turn: usize },
    /// Copy the task, as it is or as it was before a turn
    Fork { id: i64, turn: Option<usize> },
    /// Copy out the ignored files that the task made
    Outputs {
        id: i64,
        /// Only these
        paths: Vec<String>,
        /// Into this folder, not the checkout
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
    /// Install in the checkout what the task's landed lock files call for
    Install { id: i64 },
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    let action = match arguments.action {
        Action::Resume { id, message, resolve, flags } => {
            let next =
                if resolve { run::Next::Resolve } else { message.map_or(run::Next::CarryOn, run::Next::Message) };
            return Ok(run::resume(TaskId(id), next, *flags));
        }
        action => action,
    };
    with_engine(setup()?, async |client| match action {
        Action::List { all, limit } => {
            Ok(list(&client.tasks((!all).then(|| ".".into()), None, limit as usize).await?, all))
        }
        Action::Show { id } => show(client, TaskId(id)).await,
        Action::Steer { id, message } => {
            if !client.family(TaskId(id)).await?[0].state.is_live() {
                return Err(Error::new(format!("task {id} is not working"))
                    .hint(format!("Use `muster task resume {id} MESSAGE`.")));
            }
            client
                .send(TaskId(id), message)
                .await
                .map(|()| said(TaskId(id), format!("Task {id} gets it at its next step.")))
        }
        Action::Stop { id } => {
            client.stop(TaskId(id)).await.map(|()| said(TaskId(id), format!("Task {id} is at rest.")))
        }
        Action::Diff { id, snapshot } => diff(client, TaskId(id), snapshot).await,
        Action::Accept { choice, anyway, force } => {
            let (task, selection) = choice.select(client).await?;
            let gate = gate(&task, Some(&selection), anyway);
            let landing = accept(client, task.id, Selection { is_forced: force, ..selection }, gate);
            Ok(decided(task.id, landing.await?.or_error(task.id)?))
        }
        Action::Commit { choice, message, branch, push, pull_request, accepted, anyway, force } => {
            // Git then runs with this terminal and login.
            client.let_go(choice.id()).await?;
            let (task, selection) = choice.select_if_pending(client).await?;
            let gate = gate(&task, selection.as_ref(), anyway);
            let landing = client.deliver(
                task.id,
                selection.filter(|_| !accepted).map(|selection| Selection { is_forced: force, ..selection }),
                Delivery { message, branch, push: push || pull_request, pull_request },
                gate,
            );
            Ok(decided(task.id, landing.await?.or_error(task.id)?))
        }
        Action::Try { choice, force } => {
            let (task, selection) = choice.select(client).await?;
            Ok(decided(
                task.id,
                client.try_out(task.id, Selection { is_forced: force, ..selection }).await?.or_error(task.id)?,
            ))
        }
        Action::Reject(choice) => {
            Ok(decided(choice.id(), client.reject(choice.id(), choice.select(client).await?.1).await?))
        }
        Action::Review { id, model, agent } => review(client, TaskId(id), model.or(agent)).await,
        Action::Rewind { id, turn } => {
            let kept = client.rewind(TaskId(id), turn).await?.id;
            let summary = format!("Rewound task {id} to before turn {turn}. Task {kept} keeps what came after.");
            Ok(Printed::new(summary, json!({"task": id.to_string(), "kept": kept.to_string()})))
        }
        Action::Fork { id, turn } => {
            let fork = client.fork(TaskId(id), turn).await?;
            Ok(Printed::new(format!("Task {} is a fork of task {id}.", fork.id), summary(&fork)))
        }
        Action::Outputs { id, paths, to } => {
            Ok(said(TaskId(id), client.copy_out(TaskId(id), paths, to.map(std::path::absolute).transpose()?).await?))
        }
        Action::Install { id } => Ok(said(TaskId(id), client.install(TaskId(id)).await?)),
        Action::Undo { id } => Ok(decided(TaskId(id), client.undo(TaskId(id)).await?)),
        Action::Resume { .. } => unreachable!("handled above, since it starts an engine with flags of its own"),
    })
}

fn list(tasks: &[Task], with_project: bool) -> Printed {
    if tasks.is_empty() {
        say("No tasks yet.");
    }
    let row = |task: &Task| {
        let change = match (task.parent, task.has_pending_change(), task.landings) {
            (Some(parent), ..) => format!("part of {parent}"),
            _ if task.trial.is_some() => "on trial".into(),
            _ if task.shipped_to().is_some() => "on a branch".into(),
            (_, true, _) => format!("pending +{} −{}", task.stat.additions, task.stat.deletions),
            (_, _, 0) => "-".into(),
            _ => "accepted".into(),
        };
        let verdict = task.verdict().map_or("-", |verdict| verdict.name());
        let project = if with_project { format!("{}  ", task.root.display()) } else { String::new() };
        format!(
            "{:>4}  {}  {:<11}  {:<11}  {verdict:<14}  {change:<18}  {project}{}\n",
            task.id,
            local_time(task.created_ms),
            task.options.agent.as_deref().unwrap_or("-"),
            task.state.name(),
            task.title
        )
    };
    Printed::new(tasks.iter().map(row).collect::<String>(), tasks.iter().map(summary).collect())
}

fn summary(task: &Task) -> Value {
    json!({
        "task": task.id.to_string(),
        "parent": task.parent.map(|parent| parent.to_string()),
        "title": task.title,
        "created": text::timestamp(task.created_ms),
        "project": task.root,
        "branch": task.branch,
        "agent": task.options.agent,
        "state": task.state.name(),
        "error": if let State::Failed(error) = &task.state { Some(error.to_string()) } else { None },
        "verdict": task.verdict(),
        "pending": task.has_pending_change(),
        "landings": task.landings,
        "onTrial": task.trial.is_some(),
        "race": task.race.map(|race| race.to_string()),
        "base": task.change.as_ref().map(|change| &change.base),
        "tree": task.change.as_ref().map(|change| &change.head),
        "filesChanged": task.stat.files,
        "additions": task.stat.additions,
        "deletions": task.stat.deletions,
    })
}

async fn show(client: &Client, id: TaskId) -> Result<Printed> {
    let family = client.family(id).await?;
    let (task, children) = (&family[0], family.iter().filter(|task| task.parent == Some(id)));
    let (items, snapshots) = (client.items(id, None, usize::MAX).await?.items, client.snapshots(id).await?);
    let files = report::files(client, task).await?.unwrap_or_default();

    let branch = task.branch.as_ref().map(|branch| format!(" on {branch}")).unwrap_or_default();
    let mut lines = vec![format!("Task {id}: {}, in {}{branch}\n", task.state.name(), task.root.display())];
    let turns = client.turns(id).await?;
    let number =
        |item: &Item| turns.iter().find(|turn| turn.item == item.id).map(|turn| format!("[turn {}] ", turn.number));
    lines.extend(items.iter().map(|item| format!("{}{}", number(item).unwrap_or_default(), describe(&item.entry))));
    lines.extend(
        task.queued.iter().map(|text| format!("{} [not delivered yet]", describe(&Entry::User { text: text.clone() }))),
    );
    lines.push(String::new());
    lines.extend(if let State::Failed(error) = &task.state { Some(format!("Failed: {error}")) } else { None });
    lines.extend(
        children.clone().map(|child| format!("Sub-agent {} ({}): {}", child.id, child.state.name(), child.title)),
    );
    lines.extend(files.iter().map(describe_file));
    if let Some(run) = task.current_verification() {
        lines.extend(run.checks.iter().map(describe_check));
        lines.extend(describe_evidence(run));
        lines.push(format!("Tree {}: {}", run.tree.short(), run.headline()));
    }
    lines.extend(
        (!task.outputs.is_empty()).then(|| format!("Ignored files that it made: {}", text::some_of(&task.outputs))),
    );
    lines.extend(
        snapshots
            .iter()
            .map(|saved| format!("Snapshot {}: {}, before {}", saved.number, local_time(saved.at_ms), saved.before)),
    );

    let mut fields = summary(task);
    fields["files"] = files_json(&files);
    fields["verification"] = verification_json(task.current_verification());
    fields["flags"] = flags_json(task.current_verification());
    fields["outputs"] = json!(task.outputs);
    fields["turns"] = turns.iter().map(|turn| json!({"turn": turn.number, "message": turn.message})).collect();
    fields["denials"] = json!(task.denials);
    fields["modelEvidence"] = json!(model_json(task));
    fields["answer"] = json!(final_answer(&items));
    fields["children"] = children.map(|child| child.id.to_string()).collect();
    fields["snapshots"] =
        snapshots.iter().map(|saved| json!({"snapshot": saved.number, "before": saved.before})).collect();
    fields["transcript"] = items.iter().map(|item| json!(item.entry)).collect();
    fields["conversation"] = json!(task.conversation.as_ref().map(|conversation| &conversation.id));
    fields["queued"] = json!(task.queued);
    Ok(Printed::new(lines.join("\n"), fields))
}

async fn diff(client: &Client, id: TaskId, snapshot: Option<i64>) -> Result<Printed> {
    let task = client.family(id).await?.remove(0);
    if task.state.is_live() && snapshot.is_none() {
        say(format!("Task {id} is still at work, so its latest edits may be missing."));
    }
    let change = match snapshot {
        Some(number) => {
            let unknown = || {
                Error::new(format!("task {id} has no snapshot {number}")).hint(format!("See `muster task show {id}`."))
            };
            Some(
                client
                    .snapshots(id)
                    .await?
                    .into_iter()
                    .find(|saved| saved.number == number)
                    .ok_or_else(unknown)?
                    .change,
            )
        }
        None if task.has_pending_change() => task.change,
        None => client.landed(id).await?.inspect(|_| say("Nothing is pending. This is what was last accepted.")),
    };
    let Some(change) = change else {
        say("Nothing is pending.");
        return Ok(Printed::new("", json!({"task": id.to_string(), "tree": null, "files": [], "patch": ""})));
    };
    let (patch, files) =
        (client.patch(id, change.clone()).await?, client.diff(id, change.clone(), Detail::Counts).await?);
    let readable = String::from_utf8_lossy(&patch);
    let printed = Printed::new(
        &readable,
        json!({"task": id.to_string(), "tree": change.head, "files": files_json(&files), "patch": readable}),
    );
    // A pipe gets the exact bytes, and a terminal nothing that could drive it.
    Ok(if std::io::stdout().is_terminal() { printed } else { Printed { text: patch, ..printed } })
}

/// Whoever accepts the whole change knows its verdict. A part of it, or a moved checkout, is checked first.
/// A script may not have looked, so a failure takes `--anyway`.
fn gate(task: &Task, selection: Option<&Selection>, anyway: bool) -> Gate {
    let seen = task.verdict().filter(|verdict| *verdict != Verdict::Failed && selection.is_none_or(Selection::is_all));
    if anyway { Gate::SkipChecks } else { Gate::knowing(seen) }
}

/// The task may be another process's, which would land it after this one had ended.
async fn accept(client: &Client, id: TaskId, selection: Selection, gate: Gate) -> Result<Landing> {
    let mut interruptions = Interruptions::listen(None)?;
    let (mut landing, mut is_announced) = (pin!(client.accept(id, selection, gate)), false);
    loop {
        tokio::select! {
            landing = &mut landing => return landing,
            () = interruptions.next() => {}
            () = tokio::time::sleep(Duration::from_millis(500)) => {}
        }
        // Its checks may have yet to begin, or may begin again.
        if interruptions.first.is_some() {
            drop(client.stop_landing(id));
        } else if !is_announced && client.family(id).await.is_ok_and(|family| family[0].is_checking()) {
            say("Checking the result before it lands.");
            is_announced = true;
        }
    }
}

async fn review(client: &Client, id: TaskId, by: Option<String>) -> Result<Printed> {
    let reviewer = client.wait(client.ask_reviewer(id, by).await?).await?;
    if let State::Failed(error) = reviewer.state {
        return Err(error);
    }
    let mut findings = client.review(id).await?.comments;
    findings.retain(|finding| finding.reviewer == Some(reviewer.id));
    let items = client.items(reviewer.id, None, 50).await?.items;
    let answer = final_answer(&items).unwrap_or_default();
    let findings = Vec::from_iter(findings.iter().map(|it| json!({"path": it.path, "line": it.line, "text": it.text})));
    Ok(Printed::new(
        answer,
        json!({"task": id.to_string(), "reviewer": reviewer.id.to_string(), "findings": findings, "answer": answer}),
    ))
}

fn said(id: TaskId, summary: String) -> Printed {
    Printed::new(&summary, json!({"task": id.to_string(), "summary": summary}))
}

fn decided(id: TaskId, Decided { stat, summary, caveats, commit }: Decided) -> Printed {
    caveats.iter().for_each(say);
    let fields = json!({"task": id.to_string(), "filesChanged": stat.files, "additions": stat.additions, "deletions": stat.deletions, "commit": commit});
    Printed::new(summary, fields)
}

fn local_time(millis: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}
