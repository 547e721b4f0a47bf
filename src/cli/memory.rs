//! `muster memory`

use super::{Printed, say, setup, with_engine};
use crate::protocol::{
    Client, Found, Memory, MemoryId, MemoryKind, Outline, Reach, Result, SummaryId, TaskId, Viewpoint, text,
};
use serde_json::{Value, json};
use std::path::PathBuf;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Place {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".", global = true)]
    workdir: PathBuf,
    /// As this persona sees it, or for it alone
    #[arg(long, value_name = "NAME", global = true)]
    persona: Option<String>,
}

impl Place {
    pub fn view(self) -> Viewpoint {
        Viewpoint { folder: self.workdir, persona: self.persona }
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remember your own words, for this project
    Add {
        text: String,
        /// For every project
        #[arg(long, conflicts_with = "persona")]
        everywhere: bool,
        /// A principle is recalled whatever the message
        #[arg(long, value_parser = ["fact", "preference", "fix", "principle"], default_value = "fact")]
        kind: String,
    },
    /// Search by keywords and meaning
    Search {
        query: String,
        #[arg(long, value_name = "N", default_value_t = 10)]
        limit: u32,
    },
    /// List the principles, and the latest other memories
    List {
        #[arg(long, value_name = "N", default_value_t = 200)]
        limit: u32,
    },
    /// Show a memory with its sources and its earlier versions
    Show { id: i64 },
    /// Supersede a memory with your own words
    Correct { id: i64, text: String },
    /// Remove a memory, its earlier versions, what was drawn from it and its recalled copies
    Forget { id: i64 },
    /// Extract memories from this project's conversations, and tidy them; it calls a model
    Sleep,
    /// Show what stands for the older part of a conversation, or correct it
    Summary {
        task: i64,
        /// A summary's number, to open it; or `standing`, for the goal, the decisions and the open items
        #[arg(value_parser = node)]
        node: Option<Node>,
        /// What it should say
        text: Option<String>,
    },
}

#[derive(Clone)]
struct Node(Option<SummaryId>);

fn node(text: &str) -> Result<Node, &'static str> {
    let number = || text.trim_start_matches('s').parse().map_err(|_| "write s12, or standing");
    Ok(Node((text != "standing").then(number).transpose()?.map(SummaryId)))
}

pub fn run(Arguments { action, place }: Arguments) -> Result<Printed> {
    let view = place.view();
    with_engine(setup()?, async |client| match action {
        Action::Add { text, everywhere, kind } => {
            let kind: MemoryKind = serde_json::from_value(kind.into())?;
            let memory = client.remember(view.clone(), text, kind, everywhere.then_some(Reach::User)).await?;
            offer_embedder(client, &view).await.map(|()| Printed::new(row(&memory), fields(&memory)))
        }
        Action::Search { query, .. } if query.trim().is_empty() => {
            Err(crate::protocol::Error::usage("the query is empty"))
        }
        Action::Search { query, limit } => Ok(found(client.memories(view, query, limit as usize).await?, row, fields)),
        Action::List { limit } => {
            let all = client.memories(view, String::new(), limit as usize).await?.all;
            all.is_empty().then(|| say("Nothing is remembered here yet. See `muster memory add`."));
            Ok(Printed::new(String::from_iter(all.iter().map(row)), all.iter().map(fields).collect()))
        }
        Action::Show { id } => {
            let versions = client.versions(MemoryId(id)).await?;
            let whole =
                |it: &Memory| row(it) + &String::from_iter(it.quotes.iter().map(|quote| format!("      {quote}\n")));
            Ok(Printed::new(String::from_iter(versions.iter().map(whole)), versions.iter().map(fields).collect()))
        }
        Action::Correct { id, text } => {
            client.correct(MemoryId(id), text).await.map(|it| Printed::new(row(&it), fields(&it)))
        }
        Action::Forget { id } => {
            let newer = client.versions(MemoryId(id)).await?[0].superseded_by.filter(|newer| newer.0 != id);
            let (memories, copies) = client.forget(MemoryId(id)).await?;
            newer.into_iter().for_each(|newer| say(format!("Memory {newer}, which replaced it, stays.")));
            Ok(Printed::new(
                crate::protocol::forgotten((memories, copies)),
                json!({"memories": memories, "copies": copies}),
            ))
        }
        Action::Sleep => {
            let (mut interrupt, mut sleep) = (signal(SignalKind::interrupt())?, Box::pin(client.sleep(view, true)));
            let slept = tokio::select! {
                slept = &mut sleep => slept?,
                _ = interrupt.recv() => client.wake().await.and(sleep.await)?,
            };
            let code = if slept.faults.is_empty() && !slept.was_woken { 0 } else { 3 };
            let fields = json!({"learned": slept.learned, "refused": slept.refused, "merged": slept.merged, "settled": slept.settled,
                "principles": slept.principles, "shrunk": slept.shrunk, "faults": slept.faults, "interrupted": slept.was_woken});
            Ok(Printed { code, ..Printed::new(slept.to_string(), fields) })
        }
        Action::Summary { task, node, text } => {
            let (task, node) = (TaskId(task), node.and_then(|it| it.0));
            if let Some(text) = &text {
                client.correct_summary(task, node, text.clone()).await?;
            }
            client.outline(task, node.filter(|_| text.is_none())).await.map(outline)
        }
    })
}

pub async fn offer_embedder(client: &Client, view: &Viewpoint) -> Result<()> {
    let offer = client.offer_embedder(view.folder.clone()).await?;
    offer.iter().for_each(|source| {
        say(format!("Search goes by keywords. To search by meaning too: muster models pull {source}"))
    });
    Ok(())
}

pub fn found<T>(found: Found<T>, row: fn(&T) -> String, fields: fn(&T) -> Value) -> Printed {
    found.caveat.iter().for_each(say);
    found.all.is_empty().then(|| say("Nothing was found."));
    let method = if found.used_meaning { "fused" } else { "keywords" };
    let fields =
        json!({"method": method, "caveat": found.caveat, "results": Vec::from_iter(found.all.iter().map(fields))});
    Printed::new(String::from_iter(found.all.iter().map(row)), fields)
}

fn row(memory: &Memory) -> String {
    let past = if memory.superseded_by.is_some() { ", superseded" } else { "" };
    let facts = format!("{}, {}, {}{past}", memory.realm.name(), memory.kind, memory.standing());
    format!("{:>4}  {}  ({facts})\n", memory.id.0, memory.text.replace('\n', " "))
}

fn fields(memory: &Memory) -> Value {
    let source = |it: &crate::protocol::Quote| {
        let (task, item) = it.place.map(|(task, item)| (task.to_string(), item)).unzip();
        json!({"quote": it.text, "byUser": it.is_users, "task": task, "item": item})
    };
    json!({"id": memory.id, "text": memory.text, "scope": memory.realm.name(), "kind": memory.kind, "standing": memory.standing(),
        "sources": Vec::from_iter(memory.quotes.iter().map(source)), "drawnFrom": memory.drawn_from, "supersededBy": memory.superseded_by})
}

fn outline(Outline { standing, summaries }: Outline) -> Printed {
    summaries
        .is_empty()
        .then(|| say("There is no summary here: the originals are what the agent gets, or what it opens."));
    let part = |it: &crate::protocol::Summary| {
        let mark = if it.is_corrected { ", corrected" } else { "" };
        format!(
            "s{} (items {} to {}, {} below{mark})\n{}\n\n",
            it.id,
            it.first,
            it.last,
            text::count(it.level as usize, "level"),
            it.text
        )
    };
    let notes = standing.iter().filter(|it| !it.is_empty()).map(|it| format!("standing\n{it}"));
    let fields = |it: &crate::protocol::Summary| json!({"id": it.id, "level": it.level, "first": it.first, "last": it.last, "text": it.text, "corrected": it.is_corrected});
    let all = json!({"standing": standing, "summaries": Vec::from_iter(summaries.iter().map(fields))});
    Printed::new(String::from_iter(summaries.iter().map(part).chain(notes)), all)
}
