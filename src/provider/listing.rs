//! The models that a user can choose from: those of each provider that has its key, or that answers on this machine.

use super::catalogue::Catalogue;
use super::model::{self, Model};
use crate::config::{self, Api, KeySource, KeyStore, Settings};
use crate::protocol::ModelChoice;
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;

pub async fn list(settings: &Settings) -> Vec<ModelChoice> {
    let catalogue = Catalogue::load(settings);
    let of_provider = async |provider: &str| {
        let (mut names, prefix) = (BTreeSet::new(), format!("{provider}/"));
        let server =
            Model::with(&catalogue, settings, &format!("{prefix}-")).ok().filter(|it| config::has_key(&it.access))?;
        let listed =
            Vec::from_iter(catalogue.names().into_iter().filter(|name| name.starts_with(&prefix)).map(String::from));
        let ids = if listed.is_empty() { served(&server).await.unwrap_or_default() } else { Vec::new() };
        let tables = settings.providers.get(provider).into_iter().chain(model::PRESETS.get(provider));
        names.extend(ids.iter().chain(tables.flat_map(|table| table.models.keys())).map(|id| format!("{prefix}{id}")));
        // Azure's names are those of the user's own deployments.
        names.extend(listed.into_iter().filter(|_| provider != "azure"));
        Some(names)
    };
    let mut names = BTreeSet::from_iter(
        futures_util::future::join_all(model::names(settings).into_iter().map(of_provider))
            .await
            .into_iter()
            .flatten()
            .flatten(),
    );
    let installed = super::local::library::installed(settings);
    names.extend(
        installed
            .iter()
            .map(|it| it.name.clone())
            .chain(settings.model.clone())
            .chain(settings.tiers.values().cloned()),
    );
    let choice = |model: Model| ModelChoice {
        context: model.window(),
        usd_per_million: model.facts.input_usd_per_million.zip(model.facts.output_usd_per_million),
        bytes: model.load.map(|load| super::local::library::weight(&load.file)),
        is_embedder: false,
        name: model.name,
    };
    let mut models =
        Vec::from_iter(names.iter().filter_map(|name| Model::with(&catalogue, settings, name).ok()).map(choice));
    models.extend(installed.iter().filter(|it| it.is_embedder).map(|it| it.choice()));
    models
}

pub async fn answers(settings: &Settings, provider: &str) -> bool {
    let Ok(server) = Model::resolve(settings, Some(&format!("{provider}/-"))) else { return false };
    served(&server).await.is_some()
}

/// A command or a keyring may ask for a password, which a list is not worth.
async fn served(server: &Model) -> Option<Vec<String>> {
    let (path, list, field) = match server.api {
        Api::OpenaiChat | Api::OpenaiResponses => ("/models", "data", "id"),
        Api::Anthropic => ("/v1/models", "data", "id"),
        Api::Gemini => ("/v1beta/models", "models", "name"),
        Api::Ollama => ("/api/tags", "models", "name"),
    };
    let key = if matches!(KeySource::of(&server.access), KeySource::Command(_) | KeySource::Stored(KeyStore::Keyring)) {
        None
    } else {
        config::api_key(&server.provider, &server.access).await.ok()?
    };
    let get = super::http::client(&server.base_url).ok()?.get(server.url(path)).timeout(Duration::from_secs(2));
    let body: Value = serde_json::from_slice(
        &super::http::body(server.authorise(get, key.as_deref()).send().await.ok()?).await.ok()?,
    )
    .ok()?;
    let can_chat = |entry: &&Value| {
        !["embed", "bert", "rerank"]
            .iter()
            .any(|sign| format!("{}{}", entry[field], entry["details"]["family"]).contains(sign))
    };
    let ids = body[list].as_array()?.iter().filter(can_chat).filter_map(|entry| entry[field].as_str());
    Some(ids.map(|id| if server.api == Api::Gemini { id.trim_start_matches("models/") } else { id }.into()).collect())
}
