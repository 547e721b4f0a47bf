//! The settings for what agents reach through `use`, and for idle work.

use crate::protocol::Quantity;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Services {
    pub search: Option<SearchEngine>,
    pub searxng_url: String,
    pub brave_url: String,
    pub brave_key_env: String,
    pub github_url: String,
    /// In place of GH_TOKEN and GITHUB_TOKEN.
    pub github_token_command: Option<String>,
    pub weather_url: String,
    pub geocoding_url: String,
    pub vault: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SearchEngine {
    Searxng,
    Brave,
}

/// A webhook. Its address is its secret.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    pub service: Option<Messenger>,
    pub url: Option<String>,
    pub url_env: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Messenger {
    Slack,
    Discord,
    GoogleChat,
}

/// `${VAR}` and `${VAR:-default}` are expanded in each text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpTable {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub description: Option<String>,
    /// In seconds, for the start and for each call.
    pub timeout: Option<NonZeroU32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdleTable {
    /// In seconds. Zero means never.
    pub after: u32,
    pub usd_per_day: Option<Quantity>,
    pub model: Option<String>,
    pub parallel: Option<NonZeroUsize>,
    /// In seconds, for one chore.
    pub timeout: Option<NonZeroU32>,
}
