//! `muster idle` and `muster digest`

use super::{Printed, interrupted, setup, with_engine};
use crate::protocol::{Chore, ChoreId, Client, Result, Tidings, text};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Place {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".", global = true)]
    workdir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the backlog (the default)
    List,
    /// Add a task to the backlog
    Add { task: String },
    /// Take an item off the backlog
    Drop { id: i64 },
    /// Do the idle work now, and print the digest
    Run,
}

pub fn run(Arguments { action, place: Place { workdir } }: Arguments) -> Result<Printed> {
    with_engine(setup()?, async |client| match action.unwrap_or(Action::List) {
        Action::List => {
            let all = client.backlog(workdir).await?;
            let rows =
                String::from_iter(all.iter().map(|it| format!("{}  {}\n", it.id, text::headline(&it.text, 100))));
            Ok(Printed::new(
                if all.is_empty() { "The backlog is empty." } else { &rows },
                all.iter().map(fields).collect(),
            ))
        }
        Action::Add { task } => client
            .add_to_backlog(workdir, task)
            .await
            .map(|it| Printed::new(format!("Added as item {}.", it.id), fields(&it))),
        Action::Drop { id } => {
            client.drop_from_backlog(workdir, ChoreId(id)).await?;
            Ok(Printed::new(format!("Dropped item {id}."), json!({"id": id.to_string()})))
        }
        Action::Run => {
            let (ending, mut idle) = (interrupted()?, std::pin::pin!(client.idle(workdir.clone())));
            tokio::select! {
                done = &mut idle => done,
                () = ending => client.wake().await.and(idle.await),
            }?;
            tell(client, workdir).await
        }
    })
}

pub fn digest(Place { workdir }: Place) -> Result<Printed> {
    with_engine(setup()?, async |client| tell(client, workdir).await)
}

async fn tell(client: &Client, folder: PathBuf) -> Result<Printed> {
    let all = client.digest(folder, true).await?;
    let row = |it: &Tidings| {
        let answer = it.answer.as_ref().map(|answer| format!("    It says: {}\n", text::headline(answer, 200)));
        let next = match it.chore.task {
            _ if it.has_draft => Some(format!("    To read it: muster tool show {}\n", it.chore.key)),
            task => {
                task.filter(|_| it.awaits_review()).map(|task| format!("    To review it: muster --resume {task}\n"))
            }
        };
        format!("{it}\n{}{}", answer.unwrap_or_default(), next.unwrap_or_default())
    };
    let record = |it: &Tidings| {
        json!({"item": fields(&it.chore), "outcome": it.outcome().1, "verdict": it.task.as_ref().and_then(|task| task.verdict()),
            "awaitsReview": it.awaits_review(), "answer": it.answer})
    };
    let rows = String::from_iter(all.iter().map(row));
    Ok(Printed::new(
        if all.is_empty() { "Nothing has happened, and nothing waits." } else { &rows },
        all.iter().map(record).collect(),
    ))
}

fn fields(chore: &Chore) -> Value {
    json!({"id": chore.id.to_string(), "kind": chore.kind, "text": chore.text, "task": chore.task.map(|task| task.to_string())})
}
