//! Finds a provider's key, and keeps one for it.

use super::{KeyStore, ProviderTable};
use crate::protocol::{Context, Error, ErrorKind, Result, text};
use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

/// A locked keyring asks for its password on the desktop, which someone on SSH never sees.
const KEYRING_PATIENCE: Duration = Duration::from_secs(30);

static LENT: std::sync::Mutex<BTreeMap<String, String>> = std::sync::Mutex::new(BTreeMap::new());

pub fn lend_key(provider: &str, key: Option<String>) {
    let mut lent = LENT.lock().expect("a panic ends the process");
    lent.remove(provider);
    lent.extend(key.map(|key| (provider.into(), key.trim().to_owned())).filter(|(_, key)| !key.is_empty()));
}

pub fn lent_key(provider: &str) -> Option<String> {
    LENT.lock().expect("a panic ends the process").get(provider).cloned()
}

/// Where a provider's key comes from, in the order of trying.
#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    /// By a host, for this process.
    Lent,
    Command(String),
    Variable(String),
    Stored(KeyStore),
    /// This variable would hold it.
    Missing(String),
    /// As for a local server.
    NotNeeded,
}

impl KeySource {
    /// It runs nothing and opens nothing.
    pub fn of(provider: &ProviderTable) -> Self {
        let is_set = |name: &&String| super::variable(name).is_some();
        let found = (provider.lent_key.is_some().then_some(Self::Lent))
            .or(provider.api_key_command.clone().map(Self::Command))
            .or(provider.api_key_env.iter().find(is_set).cloned().map(Self::Variable))
            .or(provider.key_store.map(Self::Stored));
        found.or(provider.api_key_env.clone().map(Self::Missing)).unwrap_or(Self::NotNeeded)
    }
}

impl std::fmt::Display for KeySource {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Lent => f.write_str("its host"),
            Self::Command(_) => f.write_str("its api_key_command"),
            Self::Variable(name) => f.write_str(name),
            Self::Stored(KeyStore::Keyring) => f.write_str("the keyring"),
            Self::Stored(KeyStore::File) => f.write_str("Muster's key file"),
            Self::Missing(name) => write!(f, "no key: {name} is not set"),
            Self::NotNeeded => f.write_str("needs no key"),
        }
    }
}

pub fn has_key(provider: &ProviderTable) -> bool {
    !matches!(KeySource::of(provider), KeySource::Missing(_))
}

/// Absent for a provider that needs none.
pub async fn api_key(name: &str, provider: &ProviderTable) -> Result<Option<String>> {
    let again = || format!("Run `muster auth login {name}`, or see `muster doctor`.");
    let key = match KeySource::of(provider) {
        KeySource::NotNeeded | KeySource::Lent => return Ok(provider.lent_key.clone()),
        KeySource::Variable(variable) => return Ok(Some(std::env::var(variable)?.trim().into())),
        KeySource::Missing(variable) => {
            return Err(Error::new(format!("the provider `{name}` needs a key, and {variable} is not set"))
                .hint(format!("Set {variable}, or run `muster auth login {name}`.")));
        }
        KeySource::Command(command) => from_command(&command)
            .await
            .context(|| format!("the api_key_command of `{name}` failed"))
            .map_err(|it| it.hint("Run it in a shell to see why.")),
        KeySource::Stored(KeyStore::File) => {
            let key = std::fs::read_to_string(&provider.key_file).map(|key| key.trim().into());
            key.context(|| format!("cannot read {}", provider.key_file.display())).map_err(|it| it.hint(again()))
        }
        KeySource::Stored(KeyStore::Keyring) => {
            let key = in_keyring(name, |entry| entry.get_password()).await;
            key.context(|| format!("cannot get the key of `{name}` from the keyring")).map_err(|it| it.hint(again()))
        }
    };
    key.map(Some).map_err(|error| error.kind(ErrorKind::Credentials))
}

pub async fn keep_key(name: &str, provider: &ProviderTable, store: KeyStore, key: String) -> Result<()> {
    if store == KeyStore::Keyring {
        return in_keyring(name, move |entry| entry.set_password(&key)).await;
    }
    super::files::write(&provider.key_file, key)
}

/// One that is gone already counts as removed.
pub async fn remove_key(name: &str, provider: &ProviderTable, store: KeyStore) -> Result<()> {
    match store {
        KeyStore::Keyring => in_keyring(name, |entry| absent_is_fine(entry.delete_credential())).await,
        KeyStore::File if provider.key_file.exists() => Ok(std::fs::remove_file(&provider.key_file)?),
        KeyStore::File => Ok(()),
    }
}

/// Fails, with the reason, if there is none to reach.
pub async fn check_keyring() -> Result<()> {
    in_keyring("no such provider", |entry| absent_is_fine(entry.get_password().map(drop))).await
}

fn absent_is_fine(result: keyring::Result<()>) -> keyring::Result<()> {
    if matches!(result, Err(keyring::Error::NoEntry)) { Ok(()) } else { result }
}

async fn in_keyring<T: Send + 'static>(
    name: &str,
    act: impl FnOnce(keyring::Entry) -> keyring::Result<T> + Send + 'static,
) -> Result<T> {
    let name = name.to_owned();
    let work = tokio::task::spawn_blocking(move || {
        keyring::Entry::store_status()
            .as_ref()
            .map_err(|why| Error::new(format!("no keyring service answers ({why})")))?;
        Ok(keyring::Entry::new("muster", &name).and_then(act)?)
    });
    let locked = |_| Error::new("it did not answer in 30 s, and may be locked");
    let result: Result<T> = tokio::time::timeout(KEYRING_PATIENCE, work).await.map_err(locked).and_then(|it| it?);
    result.map_err(|error| error.kind(ErrorKind::Credentials))
}

/// The first line that it prints.
pub async fn from_command(command: &str) -> Result<String> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    let output = shell.args(["-c", command]).stdin(Stdio::null()).kill_on_drop(true).output().await?;
    // Password managers print the secret first and its notes after.
    match String::from_utf8_lossy(&output.stdout).trim().lines().next() {
        Some(key) if output.status.success() => Ok(key.into()),
        _ if output.status.success() => Err(Error::new("it printed nothing")),
        _ => Err(Error::new(format!(
            "{} {}",
            output.status,
            text::headline(&String::from_utf8_lossy(&output.stderr), 200)
        ))),
    }
}
