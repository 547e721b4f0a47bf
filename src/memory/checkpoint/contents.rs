//! What goes into a checkpoint. It is an allow-list, and all else is named as left out.

use crate::config::Paths;
use crate::protocol::{Context, Result};
use crate::store::Store;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// By name in the checkpoint: the file to read, and why each of the others is left out.
type Contents = (BTreeMap<String, PathBuf>, BTreeMap<String, String>);

/// What must be changed, or held still, is copied into `scratch`.
pub fn gather(paths: &Paths, scratch: &Path) -> Result<Contents> {
    let mut contents = Contents::default();
    // The databases go first. Every snapshot that they name is then among the files.
    for file in [paths.database(), paths.memories(), paths.knowledge()].iter().filter(|file| file.exists()) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        Store::copy(file, &scratch.join(&*name)).context(|| format!("cannot copy {}", file.display()))?;
        contents.0.insert(name.to_string(), scratch.join(&*name));
    }
    for top in std::collections::BTreeSet::from_iter([paths.config.with_file_name(""), paths.state.clone()]) {
        walk(&top, &top, scratch, &mut contents)?;
    }
    Ok(contents)
}

fn walk(top: &Path, folder: &Path, scratch: &Path, contents: &mut Contents) -> Result<()> {
    for entry in folder.exists().then(|| folder.read_dir()).transpose()?.into_iter().flatten() {
        let path = entry?.path();
        let name = path.strip_prefix(top)?.to_string_lossy().into_owned();
        let parts = Vec::from_iter(name.split('/'));
        let why = match parts[..] {
            [file]
                if ["muster.db", "memory.db", "knowledge.db"]
                    .iter()
                    .any(|db| [*db, &format!("{db}-wal"), &format!("{db}-shm")].contains(&file)) =>
            {
                continue;
            }
            ["config.toml"] | ["projects", _, "card.toml"] => {
                let copy = scratch.join(contents.0.len().to_string());
                match without_credentials(&path, &name, &mut contents.1) {
                    Some(text) => std::fs::write(&copy, text).map(|()| contents.0.insert(name, copy))?,
                    None => contents
                        .1
                        .insert(name, "it does not parse, so credentials could not be taken out".into())
                        .map(Into::into),
                };
                continue;
            }
            ["projects", _, "snapshots.git", .., file] if file.starts_with("tmp") || file.starts_with(".tmp") => {
                "it is being written"
            }
            [.., file] if file.ends_with(".accepted") => "a tool is accepted again",
            ["personas" | "themes" | "keymaps" | "tools" | "memos" | "skills", ..]
            | ["projects", _, "tools", ..]
            | ["projects"]
            | ["projects", _]
            | ["projects", _, "withheld" | "landed-includes"]
            | ["projects", _, "snapshots.git", ..] => {
                let is_plain = ["memos", "skills"].contains(&parts[0]) && !path.is_symlink() && !name.contains("/.");
                // Dotfile managers make links of these, but one could also lead to a key.
                if path.is_dir() && (parts.len() == 1 || !path.is_symlink()) {
                    walk(top, &path, scratch, contents)?;
                    continue;
                } else if path.is_file()
                    && (parts[0] == "projects" || name.to_lowercase().ends_with(".toml") || is_plain)
                {
                    contents.0.insert(name, path);
                    continue;
                }
                "it is not one of Muster's files"
            }
            ["keys"] => "credentials",
            ["agents"] => "external agents' logins and caches",
            ["models" | "catalogue.txt"] => "it can be downloaded again",
            ["checkpoints"] => "the checkpoints themselves",
            ["processes" | "locks"] => "it belongs to running processes",
            [.., file] if file.ends_with(".lock") => "it belongs to running processes",
            ["projects", _, "history"] => "the repository's own objects, which are linked again from it",
            ["projects", _, "trusted.toml" | "trusted.sha256"] => "trust is given again",
            ["projects", _, "outputs"] => "ignored files that tasks made",
            ["projects", _, _] => "workspaces and caches, which are made again from the snapshots",
            _ => "it is not one of the files that a checkpoint holds",
        };
        contents.1.insert(name, why.into());
    }
    Ok(())
}

/// A command that prints a key may have it in its text, and an address in its user or its query. A comment may hold anything.
fn without_credentials(file: &Path, name: &str, omitted: &mut BTreeMap<String, String>) -> Option<String> {
    let text = crate::config::files::read(file).ok()?;
    let mut table: toml::Table = text.parse().ok()?;
    let mut strip = |section: String, settings: &mut toml::Value| {
        let Some(settings) = settings.as_table_mut() else { return };
        settings.retain(|key, value| {
            let holds = |pattern: &regex::Regex| pattern.is_match(&value.to_string());
            let may_hold_one = match key {
                "api_key_command" | "github_token_command" | "key_store" | "url" | "headers" => true,
                "env" => section.starts_with("mcp."),
                "command" => holds(pattern!(r"(?i)key|token|secret|passw|auth|://[^/\s]*@|://\S*\?")),
                _ => key.ends_with("_url") && holds(pattern!("[@?]")),
            };
            omitted
                .extend(may_hold_one.then(|| (format!("{name}: {section}.{key}"), "it may hold a credential".into())));
            !may_hold_one
        });
    };
    table.get_mut("services").into_iter().for_each(|settings| strip("services".into(), settings));
    for kind in ["providers", "agents", "mcp", "channels"] {
        for (owner, settings) in table.get_mut(kind).and_then(toml::Value::as_table_mut).into_iter().flatten() {
            strip(format!("{kind}.{owner}"), settings);
        }
    }
    omitted.extend(text.contains('#').then(|| (format!("{name}: its comments"), "they may hold a credential".into())));
    Some(table.to_string())
}
