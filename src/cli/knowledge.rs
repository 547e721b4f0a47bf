//! `muster knowledge`

use super::memory::{Place, found, offer_embedder};
use super::{Printed, say, setup, with_engine};
use crate::protocol::{Audience, Cited, Document, Filed, Filing, Passage, Result, text};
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

#[derive(clap::Subcommand)]
enum Action {
    /// Store and index Markdown, text, source code and HTML; again, only what has changed
    Add {
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// The logical folder; by default one that is named after the folder that you add
        #[arg(long, value_name = "FOLDER")]
        into: Option<String>,
        #[command(flatten)]
        access: Access,
    },
    /// Find passages
    Search {
        query: String,
        /// Only in this logical folder
        #[arg(long = "in", value_name = "FOLDER")]
        within: Option<String>,
    },
    /// Have a model answer from the documents, with its sources or not at all
    Ask {
        question: String,
        #[arg(long, value_name = "PROVIDER/MODEL")]
        model: Option<String>,
    },
    /// List the documents that this project has
    List,
    /// Move a document or a logical folder into another, or change who may see it; addresses stay
    Move {
        #[arg(value_name = "ADDRESS|FOLDER")]
        which: String,
        #[arg(value_name = "FOLDER")]
        into: Option<String>,
        #[command(flatten)]
        access: Access,
    },
    /// Remove a document or a logical folder; the files stay
    Rm {
        #[arg(value_name = "ADDRESS|FOLDER")]
        which: String,
    },
}

#[derive(clap::Args)]
#[group(skip)]
struct Access {
    /// Keep it from external agents
    #[arg(long, conflicts_with = "shared")]
    private: bool,
    /// Let external agents search it too (the default for a new one)
    #[arg(long, conflicts_with = "persona")]
    shared: bool,
    /// For every project
    #[arg(long)]
    everywhere: bool,
}

pub fn run(Arguments { action, place }: Arguments) -> Result<Printed> {
    let view = place.view();
    let filing = |folder, Access { private, shared, everywhere }| {
        let audience = view
            .persona
            .clone()
            .map(Audience::Persona)
            .or(private.then_some(Audience::Private))
            .or(shared.then_some(Audience::Shared));
        Filing { folder, audience, is_everywhere: everywhere }
    };
    let folder = || view.folder.clone();
    with_engine(setup()?, async |client| match action {
        Action::Add { paths, into, access } => {
            let (filing, mut all) = (filing(into, access), Vec::new());
            for path in paths {
                let failed = |error: crate::protocol::Error| {
                    vec![Filed { source: path.clone(), document: None, remark: Some(error.to_string()) }]
                };
                all.extend(client.add_documents(folder(), path.clone(), filing.clone()).await.unwrap_or_else(failed));
            }
            offer_embedder(client, &view).await?;
            let (mut interrupt, mut embedding) = (signal(SignalKind::interrupt())?, Box::pin(client.embed(folder())));
            let embedded = match tokio::time::timeout(std::time::Duration::from_secs(3), &mut embedding).await {
                Ok(embedded) => embedded,
                Err(_) => {
                    say("It can be searched by keywords now. Embedding it; Ctrl+C leaves the rest for later.");
                    tokio::select! { embedded = embedding => embedded, _ = interrupt.recv() => Ok(0) }
                }
            };
            embedded.err().iter().for_each(|error| say(format!("It was not embedded: {error}")));
            Ok(report(&all))
        }
        Action::Search { query, within } => {
            Ok(found(client.passages(view.clone(), query, within).await?, quoted, cited))
        }
        Action::Ask { question, model } => client.ask_documents(view.clone(), question, model).await.map(answer),
        Action::List => client.documents(folder()).await.map(list),
        Action::Move { which, into, access } => {
            client.file_documents(folder(), which, filing(into, access)).await.map(list)
        }
        Action::Rm { which } => {
            let removed = client.remove_documents(folder(), which).await?;
            Ok(Printed::new(
                format!("Removed {}.", text::count(removed.len(), "document")),
                removed.iter().map(fields).collect(),
            ))
        }
    })
}

fn report(all: &[Filed]) -> Printed {
    let row = |filed: &Filed| {
        let name = filed
            .document
            .as_ref()
            .map_or(filed.source.display().to_string(), |it| format!("{}  {}", it.id.address(), it.path));
        format!(
            "{:<8}{name}{}\n",
            filed.status(),
            filed.remark.as_ref().map(|it| format!("  ({it})")).unwrap_or_default()
        )
    };
    let entry = |filed: &Filed| {
        let (is_stored, mut entry) =
            (filed.document.is_some(), filed.document.as_ref().map_or(json!({"address": null}), fields));
        (entry["source"], entry["remark"]) = (filed.source.to_string_lossy().into(), filed.remark.clone().into());
        (entry["status"], entry["stored"], entry["indexed"]) =
            (filed.status().into(), is_stored.into(), (filed.status() == "indexed").into());
        entry
    };
    let [indexed, stored, failed] =
        ["indexed", "stored", "failed"].map(|status| all.iter().filter(|it| it.status() == status).count());
    say(format!("{indexed} indexed, {stored} only stored, {failed} failed."));
    Printed {
        code: u8::from(failed > 0),
        ..Printed::new(String::from_iter(all.iter().map(row)), all.iter().map(entry).collect())
    }
}

fn list(documents: Vec<Document>) -> Printed {
    documents.is_empty().then(|| say("This project has no documents. See `muster knowledge add`."));
    let row = |it: &Document| {
        let reach = if it.project.is_none() { ", everywhere" } else { "" };
        format!("{:<9} {}  ({}, {}{reach})\n", it.id.address(), it.path, it.status(), it.audience.name())
    };
    Printed::new(String::from_iter(documents.iter().map(row)), documents.iter().map(fields).collect())
}

fn fields(it: &Document) -> Value {
    json!({"address": it.id.address(), "path": it.path, "source": it.source, "status": it.status(), "audience": it.audience.name(), "everywhere": it.project.is_none()})
}

fn quoted(passage: &Passage) -> String {
    format!("{}\n    {}\n\n", passage.citation(), passage.text.replace('\n', "\n    "))
}

fn cited(it: &Passage) -> Value {
    json!({"address": it.document.address(), "path": it.path, "firstLine": it.lines.0, "lastLine": it.lines.1, "text": it.text})
}

fn answer(Cited { text, sources, caveat }: Cited) -> Printed {
    caveat.iter().for_each(say);
    let notes =
        String::from_iter(sources.iter().map(|(number, passage)| format!("\n[{number}] {}", passage.citation())));
    let source = |(number, passage): &(usize, Passage)| {
        let mut source = cited(passage);
        source["number"] = (*number).into();
        source
    };
    let fields =
        json!({"answer": text, "abstained": text.is_none(), "sources": Vec::from_iter(sources.iter().map(source))});
    Printed::new(
        text.map_or("The documents give no answer that can be cited.".into(), |text| format!("{text}\n{notes}")),
        fields,
    )
}
