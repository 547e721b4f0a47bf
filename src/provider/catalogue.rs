//! Models' limits and prices, from LiteLLM's list: the copy that was fetched last, or else the one built in.
//!
//! Each line is `PROVIDER/MODEL`, a tab, and a model's table as JSON. Only the line that is wanted gets parsed.

use crate::config::{LongPrompt, ModelTable, Settings, Thinking};
use crate::protocol::{Context, Error, Result};
use serde_json::{Map, Value};
use std::time::Duration;

const BUILT_IN: &str = include_str!("catalogue.txt");
/// LiteLLM's name for each preset that has prices, and Muster's.
const PROVIDERS: [(&str, &str); 9] = [
    ("anthropic", "anthropic"),
    ("openai", "openai"),
    ("gemini", "gemini"),
    ("openrouter", "openrouter"),
    ("azure", "azure"),
    ("deepseek", "deepseek"),
    ("xai", "xai"),
    ("groq", "groq"),
    ("zai", "glm"),
];
/// Enough for any reply of an agent's. A higher limit would only raise what a ceiling must reserve.
const MOST_OUTPUT: u64 = 32_000;
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Catalogue(String);

impl Catalogue {
    pub fn load(settings: &Settings) -> Self {
        Self(std::fs::read_to_string(&settings.catalogue_file).unwrap_or_default())
    }

    /// A dated snapshot that is not listed has the facts of its model.
    pub fn facts(&self, provider: &str, id: &str) -> Option<ModelTable> {
        let of = |id: &str| {
            let name = format!("{provider}/{id}\t");
            [&*self.0, BUILT_IN].into_iter().find_map(|list| {
                let is_at_start = |at: &usize| *at == 0 || list.as_bytes()[at - 1] == b'\n';
                let at = memchr::memmem::find_iter(list.as_bytes(), &name).find(is_at_start)?;
                serde_json::from_str(list[at + name.len()..].lines().next()?).ok()
            })
        };
        of(id).or_else(|| of(id.split_once("-20")?.0))
    }

    /// Each as `PROVIDER/MODEL`.
    pub fn names(&self) -> std::collections::BTreeSet<&str> {
        self.0.lines().chain(BUILT_IN.lines()).filter_map(|line| Some(line.split_once('\t')?.0)).collect()
    }
}

pub fn is_stale(settings: &Settings) -> bool {
    let age = || settings.catalogue_file.metadata().ok()?.modified().ok()?.elapsed().ok();
    !settings.catalogue_url.is_empty() && age().is_none_or(|age| age > KEPT_FOR)
}

/// Returns how many models it lists. If anything fails, the copy that there was stays.
pub async fn update(settings: &Settings) -> Result<usize> {
    let fetch = async {
        let url = reqwest::Url::parse(&settings.catalogue_url)
            .map_err(|_| Error::new("catalogue_url is empty, or is no web address"))?;
        let response = super::http::client(&url)?.get(url).timeout(Duration::from_secs(60)).send().await;
        let body = response
            .and_then(reqwest::Response::error_for_status)
            .map_err(|error| Error::new(super::Fault::from_transport(&error)))?;
        let (body, file) = (super::http::body(body).await?, settings.catalogue_file.clone());
        tokio::task::spawn_blocking(move || {
            let lines = std::collections::BTreeMap::from_iter(
                serde_json::from_slice::<Map<_, _>>(&body)?.iter().filter_map(line),
            );
            if lines.is_empty() {
                return Err(Error::new("it lists no model"));
            }
            let text = String::from_iter(lines.iter().map(|(name, table)| format!("{name}\t{table}\n")));
            crate::config::files::write(&file, text).map(|()| lines.len())
        })
        .await?
    };
    fetch.await.context(|| "cannot update the catalogue from catalogue_url")
}

/// Only for models that can call tools.
fn line((key, entry): (&String, &Value)) -> Option<(String, Value)> {
    let (theirs, ours) = PROVIDERS.into_iter().find(|(theirs, _)| entry["litellm_provider"] == *theirs)?;
    let id = key.strip_prefix(&format!("{theirs}/")).unwrap_or(key);
    let is_plain = id.chars().all(|c| c.is_ascii_graphic() && c != ':') && (ours != "azure" || !id.contains('/'));
    if !is_plain
        || entry["supports_function_calling"] != true
        || !matches!(entry["mode"].as_str(), Some("chat" | "responses"))
    {
        return None;
    }
    let price = |field: &str| entry[field].as_f64().filter(|usd| *usd >= 0.0).map(|usd| (usd * 1e12).round() / 1e6);
    let long = |(field, _): (&String, _)| {
        let above = field.strip_prefix("input_cost_per_token_above_")?.strip_suffix("k_tokens")?;
        let factor = |kind: &str| {
            let base = price(&format!("{kind}_cost_per_token")).filter(|usd| *usd > 0.0)?;
            Some((price(&format!("{kind}_cost_per_token_above_{above}k_tokens"))? / base * 1e6).round() / 1e6)
        };
        Some(LongPrompt {
            above: above.parse::<u64>().ok()? * 1000,
            input_factor: factor("input")?,
            output_factor: factor("output")?,
        })
    };
    let thinking = match (entry["supports_reasoning"] == true, ours) {
        (false, _) => None,
        (true, "anthropic") if entry["supports_adaptive_thinking"] != true => Some(Thinking::Budget),
        (true, "gemini") if id.starts_with("gemini-2") => Some(Thinking::Budget),
        (true, _) => Some(Thinking::Adaptive),
    };
    let table = ModelTable {
        context: entry["max_input_tokens"].as_u64(),
        // Other servers choose a limit that fits what the prompt leaves, and refuse one that does not.
        max_output: entry["max_output_tokens"]
            .as_u64()
            .filter(|_| matches!(ours, "anthropic" | "openai"))
            .map(|it| it.min(MOST_OUTPUT)),
        thinking,
        effort: None,
        images: Some(entry["supports_vision"] == true),
        input_usd_per_million: price("input_cost_per_token"),
        output_usd_per_million: price("output_cost_per_token"),
        cache_read_usd_per_million: price("cache_read_input_token_cost"),
        cache_write_usd_per_million: price("cache_creation_input_token_cost"),
        long_prompt: entry.as_object()?.iter().find_map(long),
    };
    let mut table = serde_json::to_value(table).ok()?;
    table.as_object_mut()?.retain(|_, value| !value.is_null());
    Some((format!("{ours}/{id}"), table))
}
