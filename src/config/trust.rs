//! Trust in a project's `.muster.toml`. It binds to the content, so any edit withdraws it.

use super::{Paths, parse, project_file, read};
use crate::protocol::{Error, Result};
use std::path::{Path, PathBuf};

/// Trust for this process alone, on top of what `muster trust` stored.
#[derive(Clone, Debug, Default)]
pub struct Trust(Option<String>);

impl Trust {
    /// Trusts the project's file as it is now.
    pub fn current(root: &Path) -> Result<Self> {
        read(&project_file(root)).map(Self)
    }

    pub(super) fn covers(&self, paths: &Paths, root: &Path, text: &str) -> bool {
        self.0.as_deref() == Some(text) || std::fs::read_to_string(record(paths, root)).is_ok_and(|seen| seen == text)
    }
}

/// Returns the text that is now trusted.
pub fn trust(paths: &Paths, root: &Path) -> Result<String> {
    let file = project_file(root);
    let missing = || Error::new(format!("there is no {}", file.display())).hint("Only that file needs trust.");
    let text = read(&file)?.ok_or_else(missing)?;
    parse(&text, &file)?;
    Paths::create(&paths.project(root))?;
    std::fs::write(record(paths, root), &text)?;
    Ok(text)
}

pub fn revoke(paths: &Paths, root: &Path) -> Result<()> {
    let record = record(paths, root);
    if record.exists() {
        std::fs::remove_file(record)?;
    }
    Ok(())
}

fn record(paths: &Paths, root: &Path) -> PathBuf {
    paths.project(root).join("trusted.toml")
}
