//! The model that turns texts into vectors.

use super::wire::{News, Order};
use super::{Load, library, pool};
use crate::config::{LocalTable, Settings};
use crate::protocol::{Error, Result};

#[derive(Clone)]
pub struct Embedder {
    /// Vectors can be compared only under one name.
    pub name: String,
    load: Load,
}

impl Embedder {
    /// The error says why there is none, to complete "Keywords only: …".
    pub fn of(settings: &Settings) -> Result<Self> {
        let wanted = &settings.memory.embedder;
        if wanted.is_empty() {
            return Err(Error::new("memory.embedder is switched off"));
        }
        let missing = |_| {
            Error::new("no embedder is here").hint(format!("To search by meaning too: muster models pull {wanted}"))
        };
        let model = library::named(settings, wanted.trim_start_matches("local/")).map_err(missing)?;
        if !model.is_embedder {
            return Err(Error::new(format!("{} makes no embeddings", model.name)).hint("Correct memory.embedder."));
        }
        let table = LocalTable {
            threads: settings.local.threads,
            unload_after: settings.local.unload_after,
            ..LocalTable::default()
        };
        Ok(Self {
            name: format!("{} {}", model.source, model.bytes),
            load: Load { shelf: Default::default(), file: model.file, table },
        })
    }

    pub async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>> {
        // The worker may unload just as it is asked.
        for _ in 0..2 {
            let mut call = pool::send(&self.load, |id| Order::Embed(id, texts.clone())).await?;
            while let Some(news) = call.news.recv().await {
                match news {
                    News::Vectors(vectors) => return Ok(vectors),
                    News::Failed(error) => return Err(error),
                    _ => {}
                }
            }
        }
        Err(Error::new("the embedder ended without an answer"))
    }
}
