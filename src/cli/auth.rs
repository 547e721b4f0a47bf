//! `muster auth`

use super::{Printed, runtime, say};
use crate::config::{self, Config, KeySource, KeyStore, Paths, ProviderTable, Settings, Trust};
use crate::protocol::{Context, Error, ErrorKind, Result, text};
use crate::provider;
use crate::workspace::Location;
use serde_json::json;
use std::io::IsTerminal;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Keep a provider's key in the system keyring. It is asked for, or read from stdin
    Login {
        provider: String,
        /// Keep it, unencrypted, in a file that only you can read
        #[arg(long)]
        file: bool,
    },
    /// Remove the key that was kept for a provider
    Logout { provider: String },
    /// Show where each provider's key comes from, and never the key
    Status,
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    let paths = Paths::discover()?;
    let settings = Config::load(&paths, &Location::of(".".as_ref(), &paths)?.root, &Trust::default())?.settings;
    let runtime = runtime()?;
    let printed = runtime.block_on(async {
        match arguments.action {
            Action::Login { provider, file } => {
                login(
                    &paths,
                    &provider,
                    table(&settings, &provider)?,
                    if file { KeyStore::File } else { KeyStore::Keyring },
                )
                .await
            }
            Action::Logout { provider } => logout(&paths, &provider, table(&settings, &provider)?).await,
            Action::Status => Ok(status(&settings)),
        }
    });
    // A keyring that never answered is still being waited for.
    runtime.shutdown_background();
    printed
}

fn table(settings: &Settings, name: &str) -> Result<ProviderTable> {
    provider::table(settings, name).ok_or_else(|| {
        let all = || format!("There are: {}.", Vec::from_iter(provider::names(settings)).join(", "));
        let hint =
            text::nearest(name, provider::names(settings)).map_or_else(all, |name| format!("Did you mean {name}?"));
        Error::usage(format!("there is no provider `{name}`")).hint(hint)
    })
}

fn setting(name: &str) -> String {
    format!("providers.{}.key_store", toml_edit::Key::new(name))
}

async fn login(paths: &Paths, name: &str, table: ProviderTable, store: KeyStore) -> Result<Printed> {
    let explain = |error: Error| {
        let variable = table
            .api_key_env
            .as_ref()
            .map_or(format!("name a variable in providers.{name}.api_key_env"), |it| format!("set {it}"));
        Error { message: format!("there is no keyring to use here: {}", error.message), ..error }.hint(format!(
            "Instead {variable}, or set providers.{name}.api_key_command, or keep it in a file with `muster auth login {name} --file`."
        ))
    };
    if store == KeyStore::Keyring {
        config::check_keyring().await.map_err(explain)?;
    }
    let kept = config::keep_key(name, &table, store, read_key(name)?).await;
    kept.map_err(|error| if store == KeyStore::Keyring { explain(error) } else { error.kind(ErrorKind::Credentials) })?;
    config::set(&paths.config, &setting(name), if store == KeyStore::File { "file" } else { "keyring" })?;
    if let Some(old) = table.key_store.filter(|old| *old != store)
        && let Err(error) = config::remove_key(name, &table, old).await
    {
        say(format!("The earlier key may still be in {}: {error}", KeySource::Stored(old)));
    }
    if let first @ (KeySource::Command(_) | KeySource::Variable(_)) = KeySource::of(&table) {
        say(format!("For now the key still comes from {first}, which goes first."));
    }
    Ok(Printed::new(
        format!("The key of {name} is in {}.", KeySource::Stored(store)),
        json!({"provider": name, "store": store}),
    ))
}

fn read_key(name: &str) -> Result<String> {
    let given = match std::io::stdin().is_terminal() {
        true => rpassword::prompt_password(format!("The key for {name} (it does not show): ")).map_err(Error::from),
        false => crate::config::files::read_from(std::io::stdin(), 1),
    };
    let given = given.context(|| "cannot read the key")?;
    match given.trim() {
        key if !key.is_empty() && key.chars().all(|c| c.is_ascii_graphic()) => Ok(key.into()),
        _ => Err(Error::usage("that is no key: it is empty, or has spaces or other than ASCII in it")),
    }
}

async fn logout(paths: &Paths, name: &str, table: ProviderTable) -> Result<Printed> {
    let Some(store) = table.key_store else {
        return Ok(Printed::new(
            format!("Muster keeps no key for {name}."),
            json!({"provider": name, "removed": false}),
        ));
    };
    config::remove_key(name, &table, store).await.context(|| "cannot remove the key")?;
    config::unset(&paths.config, &setting(name))?;
    Ok(Printed::new(
        format!("Removed the key of {name} from {}.", KeySource::Stored(store)),
        json!({"provider": name, "removed": true}),
    ))
}

fn status(settings: &Settings) -> Printed {
    let source = |name| Some((name, KeySource::of(&provider::table(settings, name)?)));
    let sources = Vec::from_iter(provider::names(settings).into_iter().filter_map(source));
    let kind = |source: &KeySource| match source {
        KeySource::Lent => json!("host"),
        KeySource::Command(_) => json!("command"),
        KeySource::Variable(_) => json!("variable"),
        KeySource::Stored(store) => json!(store),
        KeySource::Missing(_) => json!("missing"),
        KeySource::NotNeeded => json!("not needed"),
    };
    let text: String = sources.iter().map(|(name, source)| format!("{name:<14}{source}\n")).collect();
    Printed::new(text, sources.iter().map(|(name, source)| json!({"provider": name, "source": kind(source)})).collect())
}
