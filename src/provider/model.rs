//! Turns `PROVIDER/MODEL` and the settings into an endpoint, limits and prices.

use crate::config::{Api, ModelTable, ProviderTable, Settings};
use crate::protocol::{Error, Money, Result, Usage, text};
use std::collections::BTreeMap;
use std::sync::LazyLock;

static CATALOGUE: LazyLock<BTreeMap<String, ProviderTable>> =
    LazyLock::new(|| toml::from_str(include_str!("catalogue.toml")).expect("the catalogue is a constant"));

/// With no model configured, the first of these whose key is set.
const DEFAULTS: [(&str, &str); 2] =
    [("ANTHROPIC_API_KEY", "anthropic/claude-opus-5-5"), ("OPENAI_API_KEY", "openai/gpt-5.5")];

#[derive(Clone, Debug)]
pub struct Model {
    /// `PROVIDER/MODEL`.
    pub name: String,
    pub(super) provider: String,
    pub(super) id: String,
    pub(super) api: Api,
    pub(super) base_url: reqwest::Url,
    /// Where the key comes from.
    pub(super) access: ProviderTable,
    pub(super) facts: ModelTable,
    /// OpenAI's own models reject `max_tokens`, which is all that some other servers read.
    pub(super) is_openai: bool,
}

impl Model {
    pub fn resolve(settings: &Settings, chosen: Option<&str>) -> Result<Self> {
        let by_key = || DEFAULTS.iter().find(|(key, _)| variable(key).is_some()).map(|(_, model)| *model);
        let name = chosen.or(settings.model.as_deref()).or_else(by_key).ok_or_else(|| {
            Error::new("no model is set up")
                .hint("Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or run `muster config set model PROVIDER/MODEL`.")
        })?;
        let (provider, id) =
            name.split_once('/').filter(|(_, id)| !id.is_empty()).ok_or_else(|| unknown(settings, name))?;
        let (listed, own) = (CATALOGUE.get(provider), settings.providers.get(provider));
        if listed.is_none() && own.is_none() {
            return Err(unknown(settings, name));
        }
        let setting = |field: fn(&ProviderTable) -> &Option<String>| {
            own.into_iter().chain(listed).find_map(|table| field(table).clone())
        };
        let lacks = |key| {
            Error::new(format!("the provider `{provider}` has no {key}"))
                .hint(format!("Set providers.{provider}.{key}."))
        };
        let api = own.into_iter().chain(listed).find_map(|table| table.api).ok_or_else(|| lacks("api"))?;
        // The vendors' own SDKs read these variables.
        let from_variable = || listed.and_then(|_| variable(&format!("{}_BASE_URL", provider.to_uppercase())));
        let url = own
            .and_then(|table| table.base_url.clone())
            .or_else(from_variable)
            .or_else(|| setting(|table| &table.base_url));
        let url = url.ok_or_else(|| lacks("base_url"))?;
        let base_url =
            reqwest::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                Error::new(format!("the base_url of `{provider}`, {url}, is not a web address"))
                    .hint("Start it with https:// or http://.")
            })?;

        let vendor = if api == Api::Anthropic { "anthropic" } else { "openai" };
        let is_snapshot_of =
            |known: &str| id.strip_prefix(known).is_some_and(|date| date.is_empty() || date.starts_with("-20"));
        let known =
            CATALOGUE[vendor].models.iter().find(|(known, _)| is_snapshot_of(known)).map(|(_, facts)| facts.clone());
        let is_openai = provider == "openai" || (api == Api::OpenaiChat && known.is_some());
        let known = known.map(|facts| match provider == vendor {
            true => facts,
            // A reseller has the same model at prices of its own.
            false => ModelTable {
                context: facts.context,
                max_output: facts.max_output,
                thinking: facts.thinking,
                ..ModelTable::default()
            },
        });
        let facts =
            overlay(known.unwrap_or_default(), own.and_then(|table| table.models.get(id)).cloned().unwrap_or_default());
        let access = ProviderTable {
            api_key_env: setting(|table| &table.api_key_env),
            api_key_command: setting(|table| &table.api_key_command),
            ..ProviderTable::default()
        };
        Ok(Self {
            name: name.into(),
            provider: provider.into(),
            id: id.into(),
            api,
            base_url,
            access,
            facts,
            is_openai,
        })
    }

    pub fn window(&self) -> Option<u64> {
        self.facts.context
    }

    pub(super) fn url(&self, path: &str) -> reqwest::Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}{path}", self.base_url.path().trim_end_matches('/')));
        url
    }

    /// The server, without a password or token that the address may hold.
    pub(super) fn host(&self) -> String {
        self.base_url.origin().ascii_serialization()
    }

    /// Absent where a price is unknown. Cached tokens with no price of their own cost as much as the rest.
    pub(super) fn cost(&self, usage: &Usage) -> Option<Money> {
        let facts = &self.facts;
        let (input, output) = (facts.input_usd_per_million?, facts.output_usd_per_million?);
        let long = facts.long_prompt.filter(|long| usage.input > long.above);
        let prompt = usage.input.saturating_sub(usage.cache_read + usage.cache_write) as f64 * input
            + usage.cache_read as f64 * facts.cache_read_usd_per_million.unwrap_or(input)
            + usage.cache_write as f64 * facts.cache_write_usd_per_million.unwrap_or(input);
        let total = prompt * long.map_or(1.0, |long| long.input_factor)
            + usage.output as f64 * output * long.map_or(1.0, |long| long.output_factor);
        Some(Money::from_usd(total / 1e6))
    }

    /// A model of the catalogue whose name is close to this one.
    pub(super) fn likely_meant(&self) -> Option<String> {
        let known = CATALOGUE.get(&self.provider)?.models.keys().map(String::as_str);
        text::nearest(&self.id, known).filter(|id| *id != self.id).map(|id| format!("{}/{id}", self.provider))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn overlay(known: ModelTable, own: ModelTable) -> ModelTable {
    ModelTable {
        context: own.context.or(known.context),
        max_output: own.max_output.or(known.max_output),
        thinking: own.thinking.or(known.thinking),
        input_usd_per_million: own.input_usd_per_million.or(known.input_usd_per_million),
        output_usd_per_million: own.output_usd_per_million.or(known.output_usd_per_million),
        cache_read_usd_per_million: own.cache_read_usd_per_million.or(known.cache_read_usd_per_million),
        cache_write_usd_per_million: own.cache_write_usd_per_million.or(known.cache_write_usd_per_million),
        long_prompt: own.long_prompt.or(known.long_prompt),
    }
}

fn unknown(settings: &Settings, name: &str) -> Error {
    let providers = || settings.providers.iter().chain(CATALOGUE.iter());
    let models: Vec<_> = providers()
        .flat_map(|(provider, table)| table.models.keys().map(move |id| format!("{provider}/{id}")))
        .collect();
    let by_id = models.iter().map(String::as_str).find(|model| model.ends_with(&format!("/{name}")));
    let hint = match by_id.or_else(|| text::nearest(name, models.iter().map(String::as_str))) {
        Some(model) => format!("Did you mean {model}?"),
        None => {
            let names: std::collections::BTreeSet<_> = providers().map(|(provider, _)| provider.as_str()).collect();
            format!(
                "Write PROVIDER/MODEL, with one of: {}. Add others under [providers].",
                Vec::from_iter(names).join(", ")
            )
        }
    };
    Error::new(format!("unknown model `{name}`")).hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_follow_the_cache_and_long_prompts() {
        let usage = |input, cache_read, cache_write| Usage { input, output: 1000, cache_read, cache_write, cost: None };
        for (model, usage, usd) in [
            ("anthropic/claude-opus-5-5", usage(10_000, 6000, 1000), Some(0.0382)),
            ("anthropic/claude-haiku-4-5-20251001", usage(1000, 0, 0), Some(0.006)),
            ("openai/gpt-5.5", usage(300_000, 0, 0), Some(3.045)),
            ("anthropic/unlisted", usage(1000, 0, 0), None),
        ] {
            let cost = Model::resolve(&Settings::default(), Some(model)).unwrap().cost(&usage);
            assert_eq!(cost, usd.map(Money::from_usd), "{model}");
        }
    }
}
