//! Turns `PROVIDER/MODEL` and the settings into an endpoint, limits and prices.

use super::catalogue::Catalogue;
use super::local::{self, Load, library};
use crate::config::{self, Api, ModelTable, ProviderTable, Quirks, Settings, variable};
use crate::protocol::{Effort, Error, Money, Result, Usage, text};
use reqwest::{RequestBuilder, Url};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

pub static PRESETS: LazyLock<BTreeMap<String, ProviderTable>> =
    LazyLock::new(|| toml::from_str(include_str!("presets.toml")).expect("the presets are a constant"));

/// What the first run offers of each provider, best first.
pub const FLAGSHIPS: [&str; 8] = [
    "anthropic/claude-opus-5-5",
    "openai/gpt-5.5",
    "gemini/gemini-3.8-flash",
    "openrouter/openai/gpt-6.2-sol",
    "deepseek/deepseek-v4-pro",
    "xai/grok-4.7",
    "glm/glm-5.4",
    "groq/openai/gpt-oss-120b",
];
/// With no model configured, the first of these whose provider has its key, or else the largest embedded one.
const DEFAULTS: &[&str] = FLAGSHIPS.split_at(3).0;

#[derive(Clone, Debug)]
pub struct Model {
    /// `PROVIDER/MODEL`.
    pub name: String,
    pub(super) provider: String,
    pub(super) id: String,
    pub(super) api: Api,
    pub(super) base_url: Url,
    /// Where the key comes from.
    pub(super) access: ProviderTable,
    pub(super) facts: ModelTable,
    pub(super) quirks: Quirks,
    /// For one that the catalogue lacks: a listed one whose name is close.
    pub(super) likely_meant: Option<String>,
    /// An embedded model has this, and no use for a protocol or a key.
    pub(super) load: Option<Load>,
}

pub fn names(settings: &Settings) -> BTreeSet<&str> {
    settings.providers.keys().chain(PRESETS.keys()).map(String::as_str).collect()
}

/// The user's table for a provider, over its preset. Its models are left out.
pub fn table(settings: &Settings, name: &str) -> Option<ProviderTable> {
    let (preset, own) = (PRESETS.get(name), settings.providers.get(name));
    // A table of that name is about the embedded models, unless it names a server.
    let own = own.filter(|own| name != local::NAME || own.base_url.is_some());
    let (lower, upper) = (preset.or(own)?, own.or(preset)?);
    let setting = |field: fn(&ProviderTable) -> &Option<String>| field(upper).clone().or(field(lower).clone());
    // The vendors' own SDKs read these variables.
    let from_variable = || {
        preset.and_then(|preset| {
            variable(&format!("{}_BASE_URL", name.to_uppercase().replace('-', "_"))).or_else(|| address(preset))
        })
    };
    Some(ProviderTable {
        api: upper.api.or(lower.api),
        base_url: own.and_then(|own| own.base_url.clone()).or_else(from_variable).or(lower.base_url.clone()),
        api_key_env: setting(|table| &table.api_key_env),
        api_key_command: setting(|table| &table.api_key_command),
        key_store: upper.key_store,
        silence: upper.silence,
        key_file: settings.keys_folder.join(format!("{name}.key")),
        lent_key: config::lent_key(name),
        quirks: upper.quirks.clone().or(lower.quirks.clone()),
        models: BTreeMap::new(),
    })
}

/// A bare host gets the preset's scheme and port.
fn address(preset: &ProviderTable) -> Option<String> {
    let quirks = preset.quirks.as_ref()?;
    let given = variable(quirks.address_env.as_ref()?)?;
    let given = given.trim().trim_end_matches('/');
    Some(match preset.base_url.as_ref().and_then(|url| Url::parse(url).ok()?.port()) {
        _ if given.contains("://") => {
            format!("{}{}", given.trim_end_matches(&quirks.address_path), quirks.address_path)
        }
        Some(port) if !given.contains(':') => format!("http://{given}:{port}"),
        _ => format!("http://{given}"),
    })
}

impl Model {
    pub fn resolve(settings: &Settings, chosen: Option<&str>) -> Result<Self> {
        let has_key = |name: &&str| {
            name.split_once('/').and_then(|(name, _)| table(settings, name)).is_some_and(|it| config::has_key(&it))
        };
        let unset = |tier| {
            Error::new(format!("the tier `{tier}` has no model")).hint(format!("Set tiers.{tier}, or name a model."))
        };
        let chosen = chosen
            .or(settings.model.as_deref())
            .map(|name| settings.behind_tier(name).ok_or_else(|| unset(name)))
            .transpose()?;
        let embedded = || library::installed(settings).into_iter().find(|it| !it.is_embedder).map(|it| it.name);
        let name =
            chosen.or_else(|| DEFAULTS.iter().copied().find(has_key)).map(String::from).or_else(embedded).ok_or_else(
                || {
                    Error::new("no model is set up").hint(
                    "Choose one with /model or `muster config set model NAME`. `muster models` lists those that were found, \
 and `muster models pull` gets one that needs no account.",
                )
                },
            )?;
        Self::with(&Catalogue::load(settings), settings, &name)
    }

    fn embedded(settings: &Settings, id: &str) -> Result<Self> {
        let (name, file) = library::find(settings, id)?;
        let (id, free) = (name[local::NAME.len() + 1..].to_owned(), Some(0.0));
        let own =
            settings.providers.get(local::NAME).and_then(|table| table.models.get(&id)).cloned().unwrap_or_default();
        let mut table = settings.local.clone();
        table.context = own.context.and_then(|context| u32::try_from(context).ok()?.try_into().ok()).or(table.context);
        let effort = own.effort.or(settings.effort);
        Ok(Self {
            name,
            provider: local::NAME.into(),
            id,
            api: Api::OpenaiChat,
            base_url: Url::from_file_path(&file).expect("the path is absolute"),
            access: ProviderTable::default(),
            facts: ModelTable {
                context: table.context.map(|context| context.get().into()),
                effort,
                images: Some(false),
                input_usd_per_million: free,
                output_usd_per_million: free,
                ..own
            },
            quirks: Quirks::default(),
            likely_meant: None,
            load: Some(Load { shelf: library::shelf(settings, &file), file, table }),
        })
    }

    pub(super) fn with(catalogue: &Catalogue, settings: &Settings, name: &str) -> Result<Self> {
        let is_remote = name.split_once('/').is_some_and(|(provider, _)| table(settings, provider).is_some());
        let path = (library::is_gguf(name) && !is_remote).then_some(name);
        if let Some(id) = name.strip_prefix("local/").filter(|_| !is_remote).or(path) {
            return Self::embedded(settings, id);
        }
        let parts = name.split_once('/').filter(|(_, id)| !id.is_empty());
        let ((host, id), access) = parts
            .and_then(|parts| Some((parts, table(settings, parts.0)?)))
            .ok_or_else(|| unknown(catalogue, settings, name))?;
        let mut quirks = access.quirks.clone().unwrap_or_default();
        let lacks = |key| {
            let or_variable =
                quirks.address_env.as_ref().map(|variable| format!(", or {variable}")).unwrap_or_default();
            Error::new(format!("the provider `{host}` has no {key}"))
                .hint(format!("Set providers.{host}.{key}{or_variable}."))
        };
        let (api, url) =
            (access.api.ok_or_else(|| lacks("api"))?, access.base_url.as_ref().ok_or_else(|| lacks("base_url"))?);
        let base_url =
            Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                Error::new(format!("the base_url of `{host}`, {url}, is not a web address"))
                    .hint("Start it with https:// or http://.")
            })?;

        let listed = |host: &str| catalogue.facts(host, id).or_else(|| PRESETS.get(host)?.models.get(id).cloned());
        let vendor = match api {
            Api::Anthropic => "anthropic",
            Api::Gemini => "gemini",
            Api::OpenaiChat | Api::OpenaiResponses | Api::Ollama => "openai",
        };
        let (known, original) = (listed(host), listed(vendor).filter(|_| api != Api::Ollama));
        let similar = || {
            Some(
                text::nearest(name, catalogue.names().into_iter().filter(|it| it.split('/').next() == Some(host)))?
                    .into(),
            )
        };
        let likely_meant = (known.is_none() && PRESETS.contains_key(host)).then(similar).flatten();
        // OpenAI's own models reject `max_tokens`, which is all that some other servers read.
        if original.is_some() {
            quirks.limit_field.get_or_insert("max_completion_tokens".into());
        }
        // A reseller has the same model at prices of its own.
        let resold = original.map(|ModelTable { context, max_output, thinking, images, .. }| ModelTable {
            context,
            max_output,
            thinking,
            images,
            ..ModelTable::default()
        });
        let own = settings.providers.get(host).and_then(|table| table.models.get(id)).cloned().unwrap_or_default();
        let mut facts = overlay(known.or(resold).unwrap_or_default(), own);
        facts.effort = facts.effort.or(settings.effort.filter(|_| facts.thinking.is_some()));
        facts.context = facts.context.or((api == Api::Ollama).then_some(super::ollama::WINDOW));
        Ok(Self {
            name: name.into(),
            provider: host.into(),
            id: id.into(),
            api,
            base_url,
            access,
            facts,
            quirks,
            likely_meant,
            load: None,
        })
    }

    /// Absent for an embedded model, which sends nothing anywhere.
    pub fn recipient(&self) -> Option<&str> {
        self.load.is_none().then_some(&self.provider)
    }

    pub fn with_effort(mut self, effort: Option<Effort>) -> Self {
        self.facts.effort = effort.or(self.facts.effort);
        self
    }

    /// As opposed to a proxy, or a server of the user's own.
    pub fn is_at_its_vendor(&self) -> bool {
        let vendors = PRESETS.get(&self.provider).and_then(|preset| Url::parse(preset.base_url.as_ref()?).ok());
        self.base_url.scheme() == "https" && vendors.is_some_and(|url| url == self.base_url)
    }

    /// It runs on a server such as Ollama, which charges nothing.
    pub(super) fn is_users_own(&self) -> bool {
        PRESETS.contains_key(&self.provider) && config::KeySource::of(&self.access) == config::KeySource::NotNeeded
    }

    pub(super) fn authorise(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let (request, usual) = match self.api {
            Api::Anthropic => (request.header("anthropic-version", super::anthropic::VERSION), Some("x-api-key")),
            Api::Gemini => (request, Some("x-goog-api-key")),
            _ => (request, None),
        };
        match (key, self.quirks.key_header.as_deref().or(usual)) {
            (Some(key), Some(header)) => request.header(header, key),
            (Some(key), None) => request.bearer_auth(key),
            (None, _) => request,
        }
    }

    pub fn window(&self) -> Option<u64> {
        self.facts.context
    }

    pub(super) fn url(&self, path: &str) -> Url {
        let (mut url, (path, query)) = (self.base_url.clone(), path.split_once('?').unwrap_or((path, "")));
        url.set_path(&format!("{}{path}", self.base_url.path().trim_end_matches('/')));
        if let Some((name, value)) = query.split_once('=') {
            url.query_pairs_mut().append_pair(name, value);
        }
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
}

/// For an external agent, which names its model with or without the maker.
pub fn estimate(settings: &Settings, model: &str, usage: &Usage) -> Option<Money> {
    let (catalogue, model) = (Catalogue::load(settings), model.split('[').next()?);
    let names = ["", "anthropic/", "openai/", "gemini/"].map(|maker| format!("{maker}{model}"));
    let is_remote = |name: &&String| name.split_once('/').is_some_and(|(host, _)| table(settings, host).is_some());
    names.iter().filter(is_remote).find_map(|name| Model::with(&catalogue, settings, name).ok()?.cost(usage))
}

fn overlay(known: ModelTable, own: ModelTable) -> ModelTable {
    ModelTable {
        context: own.context.or(known.context),
        max_output: own.max_output.or(known.max_output),
        thinking: own.thinking.or(known.thinking),
        effort: own.effort,
        images: own.images.or(known.images),
        input_usd_per_million: own.input_usd_per_million.or(known.input_usd_per_million),
        output_usd_per_million: own.output_usd_per_million.or(known.output_usd_per_million),
        cache_read_usd_per_million: own.cache_read_usd_per_million.or(known.cache_read_usd_per_million),
        cache_write_usd_per_million: own.cache_write_usd_per_million.or(known.cache_write_usd_per_million),
        long_prompt: own.long_prompt.or(known.long_prompt),
    }
}

fn unknown(catalogue: &Catalogue, settings: &Settings, name: &str) -> Error {
    let mut own = Vec::from_iter(
        settings.providers.iter().flat_map(|(host, table)| table.models.keys().map(move |id| format!("{host}/{id}"))),
    );
    own.extend(library::installed(settings).into_iter().map(|model| model.name));
    let models = || own.iter().map(String::as_str).chain(catalogue.names());
    // A model's maker goes before its resellers.
    let by_id = models()
        .filter(|model| model.ends_with(&format!("/{name}")))
        .min_by_key(|model| (model.starts_with("azure/"), model.matches('/').count()));
    let hint = match by_id.or_else(|| text::nearest(name, models())) {
        Some(model) => format!("Did you mean {model}?"),
        None => format!(
            "Write PROVIDER/MODEL, with one of: local, {}. Add others under [providers].",
            Vec::from_iter(names(settings)).join(", ")
        ),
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
