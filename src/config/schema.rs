//! The form of `config.toml` and `.muster.toml`. Default values are in `defaults.toml`.

use super::{Channel, IdleTable, McpTable, Services};
use crate::protocol::{Appearance, Arrangement, Ceilings, CheckSpec, Effort, Measure, Openings, Quantity, When};
use serde::de::{Error, MapAccess, Visitor, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub model: Option<String>,
    pub effort: Option<Effort>,
    /// Empty means that it is never fetched.
    pub catalogue_url: String,
    #[serde(skip)]
    pub catalogue_file: PathBuf,
    #[serde(skip)]
    pub keys_folder: PathBuf,
    #[serde(skip)]
    pub models_folder: PathBuf,
    pub local: LocalTable,
    pub tiers: BTreeMap<Tier, String>,
    pub roles: Roles,
    pub memory: MemoryTable,
    pub agent: String,
    pub theme: String,
    pub keymap: String,
    pub ascii: bool,
    pub mouse: bool,
    pub layout: Arrangement,
    pub notify: Notify,
    pub repairs: u32,
    /// In seconds.
    pub slow_check: f64,
    pub disk_limit_gb: f64,
    pub providers: BTreeMap<String, ProviderTable>,
    pub agents: BTreeMap<String, AgentTable>,
    /// Absent means "detect them"; an empty table means "none".
    checks: Option<BTreeMap<String, CheckEntry>>,
    pub sandbox: Openings,
    pub workspace: WorkspaceTable,
    pub permissions: Permissions,
    pub delegation: Delegation,
    pub services: Services,
    pub channels: BTreeMap<String, Channel>,
    pub mcp: BTreeMap<String, McpTable>,
    pub idle: IdleTable,
    pub budget: BudgetTable,
    #[serde(rename = "loop")]
    pub looped: crate::protocol::LoopTerms,
}

impl Settings {
    pub fn appearance(&self) -> Appearance {
        let Self { theme, keymap, ascii, mouse, layout, .. } = self;
        Appearance {
            theme: theme.clone(),
            keymap: keymap.clone(),
            is_ascii: *ascii,
            takes_mouse: *mouse,
            layout: layout.clone(),
        }
    }

    /// The model that a name stands for. A tier that is not set stands for none, and so for the chat's own.
    pub fn behind_tier<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        match Tier::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)) {
            Ok(tier) => self.tiers.get(&tier).map(String::as_str),
            Err(_) => Some(name),
        }
    }

    pub fn checks(&self) -> Option<Vec<CheckSpec>> {
        let spec = |(name, CheckEntry(table)): (&String, &CheckEntry)| {
            let plain = CheckSpec::new(name, &table.command);
            CheckSpec {
                dir: Some("".into()),
                when: table.when,
                timeout_s: table.timeout.map_or(plain.timeout_s, NonZeroU64::get),
                lock: table.lock.clone(),
                ..plain
            }
        };
        Some(self.checks.as_ref()?.iter().map(spec).collect())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    #[default]
    Quick,
    Standard,
    Deep,
    Intensive,
}

impl std::fmt::Display for Tier {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BudgetTable {
    /// For each task with its sub-agents, unless it has its own.
    pub task: CeilingTable,
    pub day: CeilingTable,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct CeilingTable(BTreeMap<Measure, Quantity>);

impl CeilingTable {
    pub fn ceilings(&self) -> Ceilings {
        crate::protocol::ceilings(self.0.iter().map(|(measure, number)| (*measure, Some(*number))))
    }
}

/// The tier that does each kind of background work.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Roles {
    pub titles: Tier,
    pub summaries: Tier,
    pub sleep: Tier,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryTable {
    /// The most that a message recalls.
    pub recall: usize,
    /// In seconds. Zero means never.
    pub sleep_after: u32,
    /// Empty means none.
    pub embedder: String,
}

/// For the embedded models. What is absent comes from the hardware and the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LocalTable {
    pub context: Option<NonZeroU32>,
    pub threads: Option<NonZeroU32>,
    pub gpu_layers: Option<u32>,
    pub kv_cache: Option<KvCache>,
    pub temperature: Option<Amount>,
    pub draft: bool,
    /// The reply to a user's message begins with a call.
    pub force_tool: bool,
    /// In seconds.
    pub unload_after: u32,
    pub saved_states_gb: Amount,
}

/// A finite number from 0 up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f32")]
pub struct Amount(pub f32);

impl TryFrom<f32> for Amount {
    type Error = &'static str;

    fn try_from(number: f32) -> Result<Self, Self::Error> {
        (number.is_finite() && number >= 0.0).then_some(Self(number)).ok_or("expected a number from 0 up")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KvCache {
    F16,
    Q8_0,
    Q4_0,
}

/// How the terminal is told that a task has finished or asks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notify {
    #[default]
    Both,
    Bell,
    Desktop,
    Off,
}

/// Any agent that speaks ACP, or more for one that Muster knows.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentTable {
    pub command: Vec<String>,
    pub env: Vec<String>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderTable {
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub api_key_command: Option<String>,
    /// `muster auth login` sets it.
    pub key_store: Option<KeyStore>,
    #[serde(skip)]
    pub key_file: PathBuf,
    #[serde(skip)]
    pub lent_key: Option<String>,
    pub silence: Option<Silence>,
    pub quirks: Option<Quirks>,
    pub models: BTreeMap<String, ModelTable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyStore {
    Keyring,
    File,
}

/// How a server departs from its protocol.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// The variable in which the vendor's own tools find the server, and the API's path on it.
    pub address_env: Option<String>,
    pub address_path: String,
    /// Carries the key, in place of the protocol's own.
    pub key_header: Option<String>,
    /// Chat Completions' names for the output limit and the effort. A dot leads into an object.
    pub limit_field: Option<String>,
    pub effort_field: Option<String>,
    /// Every earlier reply must have this field, even if empty.
    pub reasoning_field: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
    Gemini,
    Ollama,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelTable {
    pub context: Option<u64>,
    pub max_output: Option<u64>,
    pub thinking: Option<Thinking>,
    pub effort: Option<Effort>,
    pub images: Option<bool>,
    pub input_usd_per_million: Option<f64>,
    pub output_usd_per_million: Option<f64>,
    pub cache_read_usd_per_million: Option<f64>,
    pub cache_write_usd_per_million: Option<f64>,
    pub long_prompt: Option<LongPrompt>,
}

/// Some models charge more for a whole call once its prompt passes a size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LongPrompt {
    pub above: u64,
    pub input_factor: f64,
    pub output_factor: f64,
}

/// How a model is asked to think.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    Adaptive,
    Budget,
    /// Leave it to the model.
    Unset,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkspaceTable {
    /// Absent means "detect it"; empty means "none".
    pub setup: Option<String>,
    /// Ignored files to copy in, as patterns of an ignore file. Absent means `.env` files, for the checks alone.
    pub copy: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Delegation {
    pub depth: usize,
    /// Sub-agents at every depth, for one message from the user.
    pub count: usize,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckTable {
    command: String,
    when: Option<When>,
    timeout: Option<NonZeroU64>,
    lock: Option<String>,
}

/// A command line or a table. An untagged enum would hide which field of the table is wrong.
#[derive(Clone, Debug)]
struct CheckEntry(CheckTable);

impl<'de> Deserialize<'de> for CheckEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = CheckTable;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a command line in quotes, or a table with `command`")
            }

            fn visit_str<E: Error>(self, command: &str) -> Result<CheckTable, E> {
                Ok(CheckTable { command: command.into(), ..CheckTable::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<CheckTable, A::Error> {
                CheckTable::deserialize(MapAccessDeserializer::new(map))
            }
        }
        let table = deserializer.deserialize_any(Either)?;
        if table.command.trim().is_empty() {
            return Err(D::Error::custom("a check needs a command, since an empty one always passes"));
        }
        Ok(Self(table))
    }
}

/// In seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32")]
pub struct Silence(pub u32);

impl Silence {
    pub const LONGEST: u32 = 3600;
}

impl TryFrom<u32> for Silence {
    type Error = String;

    fn try_from(seconds: u32) -> Result<Self, Self::Error> {
        let is_allowed = (1..=Self::LONGEST).contains(&seconds);
        is_allowed.then_some(Self(seconds)).ok_or_else(|| format!("give 1 to {} seconds", Self::LONGEST))
    }
}
