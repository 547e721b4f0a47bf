//! Search that fuses keywords and meaning.

use crate::config::Settings;
use crate::protocol::{Found, Result};
use crate::provider::local::Embedder;
use crate::store::{Index, terms};
use crate::workspace::blocking;

const CANDIDATES: usize = 40;
/// What the fullest match of keywords adds to a cosine.
const KEYWORDS_WORTH: f32 = 0.7;
/// How far a doubtful entry may lie behind the best.
const MARGIN: f32 = 0.1;
const BATCH: usize = 32;

/// The least scores that count. They were chosen on `benches/memory/tuning.tsv`.
#[derive(Clone, Copy)]
pub struct Bar {
    keywords: f32,
    fused: f32,
    /// A fused score below this is doubtful.
    sure: f32,
}

/// For someone who asked.
pub const PLAUSIBLE: Bar = Bar { keywords: 0.0, fused: 0.3, sure: 0.3 };
/// For what comes unasked.
pub const RELEVANT: Bar = Bar { keywords: 0.27, fused: 0.35, sure: 0.55 };

#[derive(Clone)]
pub struct Query {
    pub text: String,
    /// The embedder's name and its vector, or why there is none.
    pub meaning: Result<(String, Vec<f32>)>,
}

impl Query {
    pub async fn of(text: &str, settings: &Settings) -> Self {
        let meaning = async {
            let embedder = Embedder::of(settings)?;
            let vector = embedder.embed(vec![text.into()]).await?.pop().unwrap_or_default();
            Ok((embedder.name, vector))
        };
        Self { text: text.into(), meaning: meaning.await }
    }

    pub fn of_keywords(text: &str) -> Self {
        Self { text: text.into(), meaning: Err(crate::protocol::Error::new("the embedder was not waited for")) }
    }

    /// The ids of the best entries on these shelves.
    pub fn find(&self, index: &Index, shelves: &[String], bar: Bar, limit: usize) -> Result<Found<i64>> {
        let (vector, caveat) = match &self.meaning {
            Err(why) => (None, Some(format!("Keywords only: {why}"))),
            Ok((embedder, vector)) => {
                let waiting = Some(index.count_unembedded(embedder)?).filter(|count| *count > 0);
                let caveat = waiting.map(|count| format!("Keywords only for {count} that are yet to be embedded."));
                (index.is_embedded_by(embedder)?.then_some(&**vector), caveat)
            }
        };
        let mut terms = terms::of_query(&self.text);
        let mut ids = index.by_words(shelves, &mut terms, limit.max(CANDIDATES))?;
        let near = vector.map(|vector| index.by_meaning(shelves, vector, limit.max(CANDIDATES))).transpose()?;
        ids.extend(Vec::from_iter(near.into_iter().flatten().filter(|id| !ids.contains(id))));
        let mut scored = Vec::new();
        for id in ids {
            let Some((text, cosine)) = index.entry(id, vector)? else { continue };
            let has = terms::indexed(&text);
            let found = Vec::from_iter(terms.iter().filter(|term| has.contains(&format!(" {} ", term.text))));
            let matched: f32 = found.iter().map(|term| term.weight).sum();
            let keywords = KEYWORDS_WORTH * matched / (matched + 1.5);
            // The vector of a word or two is near to any short text, so what has every term goes first.
            let has_all = found.len() == terms.len().max(1) && keywords >= bar.keywords;
            // One without a vector stands by its keywords, as if it had a middling cosine.
            let score = match cosine {
                None => (keywords >= bar.keywords).then_some(keywords + bar.sure - bar.keywords),
                Some(cosine) => Some(keywords + cosine).filter(|score| has_all || *score >= bar.fused),
            };
            scored.extend(score.map(|score| (has_all, score, id)));
        }
        scored.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let least = scored.first().map_or(0.0, |(_, best, _)| bar.sure.min(best - MARGIN));
        scored.retain(|(has_all, score, _)| *has_all || *score >= least);
        Ok(Found {
            all: scored.into_iter().take(limit).map(|(.., id)| id).collect(),
            used_meaning: vector.is_some(),
            caveat,
        })
    }
}

/// Embeds what has no vector from this embedder, latest first, and returns how much. It can be dropped at any moment.
pub async fn catch_up(index: &Index, embedder: &Embedder) -> Result<usize> {
    let mut count = 0;
    loop {
        let (reader, writer, name) = (index.clone(), index.clone(), embedder.name.clone());
        let (ids, texts): (Vec<_>, Vec<_>) =
            blocking(move || reader.unembedded(&name, BATCH)).await?.into_iter().unzip();
        if ids.is_empty() {
            return Ok(count);
        }
        count += ids.len();
        let (vectors, name) =
            (Vec::from_iter(ids.into_iter().zip(embedder.embed(texts).await?)), embedder.name.clone());
        blocking(move || writer.set_vectors(&name, &vectors)).await?;
    }
}
