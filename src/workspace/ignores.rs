//! Which files a snapshot leaves out.

use super::folder::PathSet;
use super::repository::Repository;
use cap_std::fs::Dir;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// Paths whose fate does not depend on the ignore files.
#[derive(Clone, Default)]
pub struct Overrides {
    pub tracked: PathSet,
    pub ignored: PathSet,
}

#[derive(Default)]
pub struct Rules {
    pub overrides: Overrides,
    pub excludes: Excludes,
    /// Muster's own folders and git's, should they lie in the project.
    pub private: Vec<PathBuf>,
    /// The user's index, when the folder is their checkout.
    pub index: Option<gix_index::File>,
}

/// What git's settings add to the ignore files of the tree.
#[derive(Default)]
pub struct Excludes {
    /// Each with the folder that it governs, weakest first.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub ignores_case: bool,
}

/// The ignore files that govern one folder.
#[derive(Clone)]
pub struct Ignores {
    strongest: Option<Arc<IgnoreFile>>,
    ignores_case: bool,
}

struct IgnoreFile {
    folder: PathBuf,
    text: Vec<u8>,
    /// Most folders hold only tracked files, and never need this.
    matcher: OnceLock<Gitignore>,
    weaker: Option<Arc<IgnoreFile>>,
}

impl Ignores {
    pub fn from_excludes(excludes: &Excludes) -> Self {
        let texts = excludes.files.iter().filter_map(|(folder, file)| Some((folder, std::fs::read(file).ok()?)));
        let none = Self { strongest: None, ignores_case: excludes.ignores_case };
        texts.fold(none, |weaker, (folder, text)| weaker.with(folder, text))
    }

    pub fn with(self, folder: &Path, text: Vec<u8>) -> Self {
        let file = IgnoreFile { folder: folder.into(), text, matcher: OnceLock::new(), weaker: self.strongest };
        Self { strongest: Some(Arc::new(file)), ..self }
    }

    /// Whether the strongest rule that matches ignores the path.
    pub fn verdict(&self, path: &Path, is_folder: bool) -> Option<bool> {
        let mut files = std::iter::successors(self.strongest.as_deref(), |file| file.weaker.as_deref());
        files.find_map(|file| {
            let below = path.strip_prefix(&file.folder).ok()?;
            let found = file.matcher.get_or_init(|| matcher(&file.text, self.ignores_case)).matched(below, is_folder);
            (!found.is_none()).then(|| found.is_ignore())
        })
    }
}

fn matcher(text: &[u8], ignores_case: bool) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    builder.case_insensitive(ignores_case).ok();
    for line in crate::protocol::text::decode(text).lines() {
        // Git skips a pattern that it cannot read, too.
        builder.add_line(None, line).ok();
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

/// In any spelling that a file system of macOS or Windows takes for `.git`.
pub fn is_git_directory(name: &std::ffi::OsStr) -> bool {
    let is_unseen = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let is_it = |name: &str| {
        let name = name.split([':', '\\']).next().unwrap_or(name).trim_end_matches(['.', ' ']);
        name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("git~1")
    };
    let could_be = name.as_encoded_bytes().first().is_some_and(|first| b".gG".contains(first) || !first.is_ascii());
    could_be
        && name.to_str().is_some_and(|name| {
            if name.is_ascii() {
                is_it(name)
            } else {
                is_it(&String::from_iter(name.chars().filter(|c| !is_unseen(c))))
            }
        })
}

/// A folder that tools fill. Unless git tracks it, it is left out even where no ignore file says so.
#[derive(PartialEq)]
pub enum Generated {
    Dependencies,
    Cache,
}

pub fn generated(parent: &Dir, name: &Path) -> Option<Generated> {
    let holds = |marker| parent.exists(name.join(marker));
    if name.ends_with("node_modules")
        || holds("pyvenv.cfg")
        || holds(".rustc_info.json")
        || (name == "target" && holds("CACHEDIR.TAG"))
    {
        Some(Generated::Dependencies)
    } else {
        (name.ends_with("__pycache__") || holds("CACHEDIR.TAG")).then_some(Generated::Cache)
    }
}

/// Whether snapshots of `root` leave `path` out by an ignore rule.
pub fn hides(root: &Path, repository: Option<&Repository>, path: &Path) -> bool {
    if path.as_os_str().is_empty() {
        return false;
    }
    let is_ignored = ignoring(root, repository)(path);
    let is_tracked = |repository: &Repository| {
        let (mut rules, path) = (Rules::default(), path.as_os_str().as_encoded_bytes());
        repository.add_index(&mut rules).is_ok()
            && (rules.overrides.tracked.contains(path) || rules.overrides.tracked.has_below(path))
    };
    is_ignored && !repository.is_some_and(is_tracked)
}

/// Tells whether a rule ignores a path of `root`, or a folder above it. It reads each ignore file once.
pub fn ignoring(root: &Path, repository: Option<&Repository>) -> impl FnMut(&Path) -> bool {
    let outer = Ignores::from_excludes(&repository.map(Repository::excludes).unwrap_or_default());
    let mut known = std::collections::HashMap::new();
    move |path| {
        let (mut ignores, mut above) = (outer.clone(), PathBuf::new());
        path.iter().any(|name| {
            let own = || {
                let file = Some(root.join(&above).join(".gitignore")).filter(|file| file.is_file());
                file.into_iter().flat_map(std::fs::read).fold(ignores.clone(), |it, text| it.with(&above, text))
            };
            ignores = known.entry(above.clone()).or_insert_with(own).clone();
            above.push(name);
            ignores.verdict(&above, root.join(&above).is_dir()) == Some(true)
        })
    }
}
