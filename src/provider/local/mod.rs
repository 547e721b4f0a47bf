//! The embedded llama.cpp: getting models, and calling them in a worker process.

mod embedder;
mod hub;
mod import;
pub mod library;
mod pool;
mod pull;
pub mod wire;
pub mod worker;

pub use embedder::Embedder;
pub use import::gguf;
pub use pool::unload_all;
pub use pull::pull;

use super::messages::{Message, Part};
use super::{Draft, Request, Stop};
use crate::config::LocalTable;
use crate::protocol::{Call, Entry, Error, Result};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use wire::{Ask, Called, News, Piece, Turn};

/// The provider's name.
pub const NAME: &str = "local";

/// Calls that agree in all of this share one worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub file: PathBuf,
    /// The folder for saved states.
    pub shelf: PathBuf,
    pub table: LocalTable,
}

/// Dropping the future cancels the reply.
pub(super) async fn call(
    load: &Load,
    (conversation, began_ms): (i64, i64),
    request: &Request<'_>,
    draft: &mut Draft<'_>,
) -> Result<Stop> {
    let ask = Ask {
        conversation,
        began_ms,
        preamble: request.preamble.clone(),
        turns: turns(request.messages),
        effort: request.model.facts.effort,
        max_output: request.max_output,
    };
    let send = || pool::send(load, |id| wire::Order::Ask(id, ask.clone().into()));
    let mut call = send().await?;
    loop {
        match call.news.recv().await {
            Some(News::Pace(pace)) => draft.report(pace),
            Some(News::Piece(piece)) => write(piece, draft),
            Some(News::Done { is_cut, usage, window }) => {
                (draft.usage, draft.window) = (Some(usage), Some(window));
                draft.complete();
                return Ok(if is_cut { Stop::Limit } else { Stop::Natural });
            }
            Some(News::Embeds | News::Vectors(_)) => {}
            Some(News::Failed(error)) => return Err(error),
            None if draft.blocks.is_empty() => call = send().await?,
            None => return Err(Error::agent("the model was unloaded in mid-reply").hint("Try again.")),
        }
    }
}

fn write(piece: Piece, draft: &mut Draft) {
    let last = draft.blocks.len().saturating_sub(1);
    match piece {
        Piece::Text(text) => drop(draft.say(&text)),
        Piece::Thinking(text) => {
            let index = draft.think(&text);
            // Only thinking with this goes back to its model.
            draft.blocks[index].opaque = Some(serde_json::json!({}));
        }
        Piece::Call(name) => drop(draft.begin(Entry::Call(Call { name, ..Call::default() }))),
        Piece::Written(text) => draft.append(last, &text),
        Piece::Arguments(json) => *draft.blocks[last].entry.growing_text() = json,
    }
}

fn turns(messages: &[Message]) -> Vec<Turn> {
    let mut turns = Vec::new();
    for message in messages {
        match message {
            Message::User { results, texts, .. } => {
                if let Some(Turn::Reply { calls, .. }) = turns.last_mut() {
                    calls.iter_mut().zip(results).for_each(|(call, result)| call.result = result.text.into());
                }
                turns.extend((!texts.is_empty()).then(|| Turn::User(texts.join("\n\n"))));
            }
            Message::Assistant { parts, .. } => {
                let (mut thinking, mut said, mut calls) = (String::new(), String::new(), Vec::new());
                for part in parts {
                    match part {
                        Part::Thinking { text, .. } => thinking.push_str(text),
                        Part::Text { text, .. } => said.push_str(text),
                        Part::Call { name, arguments, .. } => calls.push(Called {
                            name: name.clone(),
                            arguments: serde_json::from_str(arguments).unwrap_or_default(),
                            result: String::new(),
                        }),
                    }
                }
                turns.push(Turn::Reply { thinking, text: said, calls });
            }
        }
    }
    turns
}
