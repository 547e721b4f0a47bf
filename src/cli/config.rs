//! `muster config`

use super::{Printed, say};
use crate::agent::Kind;
use crate::config::{self, Config, Paths, Trust};
use crate::protocol::{Error, ErrorKind, Result};
use crate::provider::Model;
use crate::tui::Look;
use crate::workspace::Location;
use serde_json::json;
use std::path::{Path, PathBuf};
use toml::Value;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print every setting in force in this folder
    List,
    /// Print one setting
    Get { key: String },
    /// Change one setting, such as `sandbox.ports '[5432]'`
    Set {
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
        #[command(flatten)]
        target: Target,
    },
    /// Remove one setting. Without a key, move the whole file aside
    Reset {
        key: Option<String>,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
#[group(skip)]
struct Target {
    /// Change this project's .muster.toml, not your own config.toml
    #[arg(long)]
    project: bool,
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    let paths = Paths::discover()?;
    let root = Location::of(Path::new("."), &paths)?.root;
    let file =
        |target: Target| -> PathBuf { if target.project { config::project_file(&root) } else { paths.config.clone() } };
    let load = || -> Result<Config> {
        let config = Config::load(&paths, &root, &Trust::default())?;
        config.warnings.iter().for_each(say);
        Ok(config)
    };
    match arguments.action {
        Action::List => {
            load().map(|config| Value::from(config.table)).map(|all| Printed::new(flatten("", &all), json!(all)))
        }
        Action::Get { key } => {
            let all = Value::from(load()?.table);
            let unset = || Error::new(format!("`{key}` is not set")).hint("`muster config list` shows what is.");
            let value =
                config::key_path(&key)?.iter().try_fold(&all, |table, part| table.get(part)).ok_or_else(unset)?;
            let text = match value {
                Value::String(text) => text.clone(),
                Value::Table(_) => flatten(&key, value),
                other => other.to_string(),
            };
            Ok(Printed::new(text, json!(value)))
        }
        Action::Set { key, value, target } => {
            let file = file(target);
            match key.as_str() {
                "theme" | "keymap" => {
                    let mut settings = crate::config::Settings::default();
                    let name = |wanted, usual: &str| if key == wanted { value.clone() } else { usual.into() };
                    (settings.theme, settings.keymap) = (name("theme", "auto"), name("keymap", "default"));
                    Look::of(&paths, &settings)?;
                }
                "agent" => {
                    let settings = Config::load(&paths, &root, &Trust::default())?.settings;
                    Kind::named(&value, &settings).map(drop).map_err(|error| error.kind(ErrorKind::Other))?
                }
                _ => {}
            }
            config::set(&file, &key, &value)?;
            // Loading shows at once if the project's file is not allowed to set this.
            // An unknown model is no error, since its provider may be the next thing to be set.
            if let Ok(config) = load()
                && key == "model"
                && let Err(error) = Model::resolve(&config.settings, Some(&value))
            {
                say(format!("Set, but it will not work yet: {error}"));
            }
            Ok(Printed::new("", json!({"file": file, "key": key})))
        }
        Action::Reset { key: Some(key), target } => {
            let file = file(target);
            config::unset(&file, &key)?;
            Ok(Printed::new("", json!({"file": file, "key": key})))
        }
        Action::Reset { key: None, target } => {
            let file = file(target);
            let backup = config::reset(&file)?;
            let text = backup.as_ref().map(|backup| format!("The old settings are in {}.", backup.display()));
            Ok(Printed::new(text.unwrap_or_default(), json!({"file": file, "backup": backup})))
        }
    }
}

/// One `dotted.key = value` a line, in the form that `set` takes.
fn flatten(key: &str, value: &Value) -> String {
    let Value::Table(table) = value else { return format!("{key} = {value}\n") };
    let below = |name: &str| format!("{key}{}{}", if key.is_empty() { "" } else { "." }, toml_edit::Key::new(name));
    table.iter().map(|(name, value)| flatten(&below(name), value)).collect()
}
