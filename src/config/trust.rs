//! Trust in what a project brings: `.muster.toml`, `.mcp.json` and its skills. It binds to each file's content, so an edit withdraws it.

use super::{Paths, extensions, parse, project_file, read};
use crate::protocol::{Error, Result, text};
use std::path::{Path, PathBuf};

/// Trust for this process alone, on top of what `muster trust` stored.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    settings: Option<String>,
    marks: String,
}

impl Trust {
    /// Trusts the project's files as they are now.
    pub fn current(root: &Path) -> Result<Self> {
        Ok(Self { settings: read(&project_file(root))?, marks: marks(&extensions::of_project(root)) })
    }

    pub(super) fn covers(&self, paths: &Paths, root: &Path, text: &str) -> bool {
        self.settings.as_deref() == Some(text)
            || std::fs::read_to_string(&records(paths, root)[0]).is_ok_and(|seen| seen == text)
    }

    /// Those that are trusted, and the others.
    pub(super) fn sort(
        &self,
        paths: &Paths,
        root: &Path,
        files: Vec<(PathBuf, String)>,
    ) -> [Vec<(PathBuf, String)>; 2] {
        let known = std::fs::read_to_string(&records(paths, root)[1]).unwrap_or_default() + &self.marks;
        <(Vec<_>, Vec<_>)>::into(files.into_iter().partition(|file| known.contains(&mark(file))))
    }
}

/// Returns each file that is now trusted, with its text.
pub fn trust(paths: &Paths, root: &Path) -> Result<Vec<(PathBuf, String)>> {
    let (file, others) = (project_file(root), extensions::of_project(root));
    let settings = read(&file)?;
    if settings.is_none() && others.is_empty() {
        return Err(Error::new(format!("there is no {}, no .mcp.json and no skill", file.display()))
            .hint("Only those need trust."));
    }
    settings.as_ref().map(|text| parse(text, &file)).transpose()?;
    let [copy, list] = records(paths, root);
    super::files::write(&copy, settings.as_deref().unwrap_or_default())
        .and(super::files::write(&list, marks(&others)))?;
    Ok(settings.map(|text| (file, text)).into_iter().chain(others).collect())
}

pub fn revoke(paths: &Paths, root: &Path) -> Result<()> {
    Ok(records(paths, root).iter().filter(|record| record.exists()).try_for_each(std::fs::remove_file)?)
}

fn records(paths: &Paths, root: &Path) -> [PathBuf; 2] {
    ["trusted.toml", "trusted.sha256"].map(|name| paths.project(root).join(name))
}

fn mark((file, content): &(PathBuf, String)) -> String {
    text::digest(format!("{}\0{content}", file.display())) + "\n"
}

fn marks(files: &[(PathBuf, String)]) -> String {
    files.iter().map(mark).collect()
}
