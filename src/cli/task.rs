//! `muster task`

use super::progress::{describe, describe_check, describe_file};
use super::report::{self, files_json, model_json, verification_json};
use super::{Printed, run, say, setup, with_engine};
use crate::protocol::{
    Client, Decided, Detail, Entry, Error, Gate, Result, Selection, State, Task, TaskId, final_answer, text,
};
use serde_json::{Value, json};
use std::io::IsTerminal;
use std::path::{Component, Path, PathBuf};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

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
        #[command(flatten)]
        flags: Box<run::Flags>,
    },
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
        /// Land despite the checks that wait for an accept, conflict markers or another branch
        #[arg(long)]
        anyway: bool,
    },
    /// Drop the pending change; a snapshot keeps it
    Reject(Choice),
    /// Take the last accept back out of the checkout
    Undo { id: i64 },
}

#[derive(clap::Args)]
#[group(skip)]
struct Choice {
    id: i64,
    /// Only these files or folders, named as in the diff or from here
    paths: Vec<String>,
    /// Refuse unless the task's tree is this one, which you reviewed
    #[arg(long, value_name = "HASH")]
    tree: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    let action = match arguments.action {
        Action::Resume { id, message, flags } => return Ok(run::resume(TaskId(id), message, *flags)),
        action => action,
    };
    with_engine(setup()?, async |client| match action {
        Action::List { all, limit } => {
            Ok(list(&client.tasks((!all).then(|| ".".into()), None, limit as usize).await?, all))
        }
        Action::Show { id } => show(client, TaskId(id)).await,
        Action::Diff { id, snapshot } => diff(client, TaskId(id), snapshot).await,
        Action::Accept { choice, anyway } => {
            let (id, gate) = (TaskId(choice.id), if anyway { Gate::Anyway } else { Gate::Careful });
            let outcome = client.accept(id, select(client, choice).await?, gate).await?;
            Ok(decided(id, outcome))
        }
        Action::Reject(choice) => {
            let id = TaskId(choice.id);
            Ok(decided(id, client.reject(id, select(client, choice).await?).await?))
        }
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
            (_, true, _) => format!("pending +{} −{}", task.stat.additions, task.stat.deletions),
            (_, _, 0) => "-".into(),
            _ => "accepted".into(),
        };
        let verdict = task.verdict().map_or("-", |verdict| verdict.name());
        let project = if with_project { format!("{}  ", task.root.display()) } else { String::new() };
        format!(
            "{:>4}  {}  {:<11}  {verdict:<10}  {change:<18}  {project}{}\n",
            task.id,
            local_time(task.created_ms),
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
        "created": jiff::Timestamp::from_millisecond(task.created_ms).ok().map(|time| time.to_string()),
        "project": task.root,
        "branch": task.branch,
        "agent": task.options.agent,
        "state": task.state.name(),
        "error": if let State::Failed(error) = &task.state { Some(error.to_string()) } else { None },
        "verdict": task.verdict(),
        "pending": task.has_pending_change(),
        "landings": task.landings,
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
    lines.extend(items.iter().map(|item| describe(&item.entry)));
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
        lines.extend(run.verdict().map(|verdict| format!("Tree {}: {}", run.tree.short(), verdict.name())));
    }
    lines.extend(
        snapshots
            .iter()
            .map(|saved| format!("Snapshot {}: {}, before {}", saved.number, local_time(saved.at_ms), saved.before)),
    );

    let mut fields = summary(task);
    fields["files"] = files_json(&files);
    fields["verification"] = verification_json(task.current_verification());
    fields["denials"] = json!(task.denials);
    fields["modelEvidence"] = json!(model_json(task));
    fields["answer"] = json!(final_answer(&items));
    fields["children"] = children.map(|child| child.id.to_string()).collect();
    fields["snapshots"] =
        snapshots.iter().map(|saved| json!({"snapshot": saved.number, "before": saved.before})).collect();
    fields["transcript"] = items.iter().map(|item| json!(item.entry)).collect();
    fields["queued"] = json!(task.queued);
    Ok(Printed::new(lines.join("\n"), fields))
}

async fn diff(client: &Client, id: TaskId, snapshot: Option<i64>) -> Result<Printed> {
    let task = client.family(id).await?.remove(0);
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

async fn select(client: &Client, choice: Choice) -> Result<Selection> {
    let task = client.family(TaskId(choice.id)).await?.remove(0);
    let nothing = || Error::new(format!("task {} has no pending change", task.id));
    let seen = task.change.clone().filter(|_| task.has_pending_change()).ok_or_else(nothing)?;
    if choice.tree.is_some_and(|tree| tree.is_empty() || !seen.head.0.starts_with(&tree)) {
        return Err(Error::new(format!("the task's tree is now {}", seen.head.short())).hint("Review it again."));
    }
    let files =
        if choice.paths.is_empty() { Vec::new() } else { client.diff(task.id, seen.clone(), Detail::Counts).await? };
    let mut paths = Vec::new();
    for given in &choice.paths {
        let named: Vec<_> = files.iter().filter(|file| Path::new(&file.path).starts_with(given)).collect();
        let named = if named.is_empty() {
            files.iter().filter(|file| task.root.join(&file.path).starts_with(from_here(given))).collect()
        } else {
            named
        };
        if named.is_empty() {
            let changed = text::some_of(&Vec::from_iter(files.iter().map(|file| &file.path)));
            return Err(Error::new(format!("task {} has no pending change to {given}", task.id))
                .hint(format!("It changes: {changed}")));
        }
        paths.extend(named.into_iter().flat_map(|file| file.paths()));
    }
    Ok(Selection { seen, paths })
}

/// The file need not exist yet, so `..` is resolved by name.
fn from_here(path: &str) -> PathBuf {
    let step = |mut so_far: PathBuf, part: Component| {
        if part == Component::ParentDir {
            so_far.pop();
        } else {
            so_far.push(part);
        }
        so_far
    };
    Path::new(path).components().fold(std::env::current_dir().unwrap_or_default(), step)
}

fn decided(id: TaskId, Decided { stat, summary, caveats }: Decided) -> Printed {
    caveats.iter().for_each(say);
    let fields = json!({"task": id.to_string(), "filesChanged": stat.files, "additions": stat.additions, "deletions": stat.deletions});
    Printed::new(summary, fields)
}

fn local_time(millis: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}
