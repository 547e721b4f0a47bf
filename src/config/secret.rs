//! Finds a provider's key.

use super::ProviderTable;
use crate::protocol::{Context, Error, ErrorKind, Result, text};
use std::process::Stdio;

/// Absent for a provider that names no source for one, such as a local server.
pub async fn api_key(name: &str, provider: &ProviderTable) -> Result<Option<String>> {
    if let Some(command) = &provider.api_key_command {
        let key = from_command(command).await.context(|| format!("the api_key_command of `{name}` failed"));
        return key.map(Some).map_err(|error| error.kind(ErrorKind::Credentials).hint("Run it in a shell to see why."));
    }
    let Some(variable) = &provider.api_key_env else { return Ok(None) };
    match std::env::var(variable).unwrap_or_default().trim() {
        "" => Err(Error::new(format!("the provider `{name}` needs a key, and {variable} is not set"))
            .hint(format!("Set {variable}, or set providers.{name}.api_key_command."))),
        key => Ok(Some(key.into())),
    }
}

async fn from_command(command: &str) -> Result<String> {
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
