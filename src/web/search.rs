//! Web search, through the engine that the user has set.

use super::{Method, items, json, request, words};
use crate::config::{self, SearchEngine, Services};
use crate::protocol::{Context, Error, Result};

const MOST: usize = 8;

/// Each hit as its title, its address and an excerpt.
pub async fn search(services: &Services, query: &str) -> Result<Vec<[String; 3]>> {
    let (hits, excerpt) = match services.search {
        None => return Err(Error::new("no search engine is set").hint("The user sets services.search.")),
        Some(SearchEngine::Searxng) => {
            let asked =
                json(request(Method::GET, &services.searxng_url, "/search", &[("q", query), ("format", "json")])?)
                    .await;
            let hint = "Check services.searxng_url, and that the server lists json under search.formats.";
            (asked.context(|| "SearXNG failed").map_err(|error| error.hint(hint))?["results"].clone(), "content")
        }
        Some(SearchEngine::Brave) => {
            let variable = &services.brave_key_env;
            let key = config::variable(variable)
                .ok_or_else(|| Error::new(format!("Brave needs a key, and {variable} is not set")))?;
            let query = [("q", query), ("text_decorations", "false"), ("result_filter", "web")];
            let request = request(Method::GET, &services.brave_url, "/res/v1/web/search", &query)?;
            let asked =
                json(request.header("accept", "application/json").header("x-subscription-token", key.trim())).await;
            (asked.context(|| "Brave failed")?.pointer("/web/results").cloned().unwrap_or_default(), "description")
        }
    };
    Ok(items(&hits)
        .iter()
        .take(MOST)
        .map(|hit| ["title", "url", excerpt].map(|field| words(&hit[field]).into()))
        .collect())
}
