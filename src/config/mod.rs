//! Settings: where they live, how the user's file and a project's combine, and who may set what.

mod edit;
pub mod extensions;
pub mod files;
mod paths;
mod schema;
mod secret;
mod services;
mod trust;

pub use edit::{key_path, reset, set, set_member, start_card, unset};
pub use paths::{Paths, free_disk, resolve};
pub use schema::*;
pub use secret::{KeySource, api_key, check_keyring, from_command, has_key, keep_key, lend_key, lent_key, remove_key};
pub use services::*;
pub use trust::{Trust, revoke, trust};

use crate::protocol::Result;
use files::read_if_there as read;
use std::path::{Path, PathBuf};
use toml::{Table, Value};

const DEFAULTS: &str = include_str!("defaults.toml");
/// What a project may set before it is trusted. Checks run in the sandbox, like the agent's commands.
const HARMLESS: [&str; 3] = ["checks", "theme", "keymap"];
const USER_ONLY: [&str; 8] =
    ["providers", "disk_limit_gb", "catalogue_url", "services", "channels", "idle", "budget", "loop"];

/// The settings in force for one project.
#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    /// The same, in the form that users write.
    pub table: Table,
    /// What the project's file asked for and did not get.
    pub warnings: Vec<String>,
}

impl Config {
    pub fn load(paths: &Paths, root: &Path, trust: &Trust) -> Result<Self> {
        let mut table: Table = DEFAULTS.parse()?;
        let mut warnings = Vec::new();
        for file in [paths.config.clone(), paths.card(root)] {
            if let Some(text) = read(&file)? {
                overlay(&mut table, parse(&text, &file)?);
            }
        }
        let file = project_file(root);
        if let Some(text) = read(&file)? {
            let mut project = parse(&text, &file)?;
            let mut withhold = |is_withheld: &dyn Fn(&str) -> bool, why: &str| {
                let keys: Vec<_> = project.keys().filter(|key| is_withheld(key)).cloned().collect();
                if !keys.is_empty() {
                    project.retain(|key, _| !is_withheld(key));
                    warnings.push(format!("Ignored in .muster.toml: {}. {why}", keys.join(", ")));
                }
            };
            withhold(
                &|key| USER_ONLY.contains(&key),
                "Endpoints, keys, prices and limits belong in your own config.toml.",
            );
            if !trust.covers(paths, root, &text) {
                withhold(&|key| !HARMLESS.contains(&key), "Read the file, then run `muster trust`.");
            }
            // A server is one whole. Half of a project's must not get the headers of the user's.
            let replaced = project.get("mcp").and_then(Value::as_table).into_iter().flat_map(Table::keys);
            replaced
                .for_each(|name| drop(table.get_mut("mcp").and_then(Value::as_table_mut).map(|all| all.remove(name))));
            overlay(&mut table, project);
        }
        let mut settings: Settings = table.clone().try_into()?;
        (settings.catalogue_file, settings.keys_folder) = (paths.state.join("catalogue.txt"), paths.state.join("keys"));
        settings.models_folder = paths.models();
        let sandbox = &mut settings.sandbox;
        let of_agents = settings.agents.values_mut().flat_map(|agent| agent.read.iter_mut().chain(&mut agent.write));
        let others = of_agents.chain(&mut settings.services.vault).chain(&mut settings.looped.workspace_root);
        for path in sandbox.read.iter_mut().chain(&mut sandbox.write).chain(&mut sandbox.sockets).chain(others) {
            *path = resolve(&*path, root);
        }
        Ok(Self { settings, table, warnings })
    }
}

/// One that is blank counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn project_file(root: &Path) -> PathBuf {
    root.join(".muster.toml")
}

/// Checks a file against the schema by itself, so that a fault is reported with its own line.
fn parse(text: &str, file: &Path) -> Result<Table> {
    files::toml::<Settings>(text, file.display()).and_then(|_| files::toml(text, file.display()))
}

fn overlay(table: &mut Table, upper: Table) {
    for (key, value) in upper {
        match (table.get_mut(&key), value) {
            // A set of checks is one definition of "passes"; two sets do not mix.
            (Some(Value::Table(lower)), Value::Table(upper)) if key != "checks" => overlay(lower, upper),
            (Some(Value::Array(lower)), Value::Array(upper))
                if key != "command" && !(key == "copy" && upper.is_empty()) =>
            {
                lower.extend(upper)
            }
            (_, value) => drop(table.insert(key, value)),
        }
    }
}
