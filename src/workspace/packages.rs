//! What a project's package managers install, and how to tell that it is out of date.

use super::folder::open_dir;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

/// Each lock file, its package manager, and how that installs. Node's do so without running packages' scripts.
const LOCKS: [(&str, &str, &str); 9] = [
    ("pnpm-lock.yaml", "pnpm", "CI=true pnpm install --frozen-lockfile --ignore-scripts"),
    ("yarn.lock", "yarn", "YARN_ENABLE_SCRIPTS=false YARN_IGNORE_SCRIPTS=true yarn install"),
    ("bun.lock", "bun", "bun install --frozen-lockfile --ignore-scripts"),
    ("bun.lockb", "bun", "bun install --frozen-lockfile --ignore-scripts"),
    ("package-lock.json", "npm", NPM),
    ("package.json", "npm", NPM),
    ("uv.lock", "uv", "uv sync --frozen --inexact"),
    ("poetry.lock", "poetry", "poetry install"),
    (
        "requirements.txt",
        "pip",
        "$(ls .venv/bin/python venv/bin/python 2>/dev/null | head -1) -m pip install -r requirements.txt",
    ),
];
const NPM: &str = "npm install --no-save --ignore-scripts --no-audit --no-fund";
const FOR_NODE: usize = 6;

/// One package manager's part of a project.
#[derive(Clone, Debug, PartialEq)]
pub struct Install {
    /// Relative to the project's root.
    pub lock: PathBuf,
    pub command: &'static str,
    /// Python's installers run packages' own build code.
    pub is_node: bool,
    manifests: Vec<PathBuf>,
}

/// The package manager of a Node project that `has` these files.
pub fn node_manager(has: impl Fn(&str) -> bool) -> Option<&'static str> {
    LOCKS[..FOR_NODE].iter().find(|(file, ..)| has(file)).map(|(_, name, _)| *name)
}

impl Install {
    /// Those that `paths` call for, outermost first. One in a folder takes care of the folders below it.
    pub fn all<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<Self> {
        let rank = |path: &Path| {
            let name = path.as_os_str().as_encoded_bytes().rsplit(|byte| *byte == b'/').next()?;
            LOCKS.iter().position(|(file, ..)| name == file.as_bytes())
        };
        let mut locks: Vec<_> = paths.filter_map(|path| Some((rank(path)?, path))).collect();
        locks.sort_by_key(|(rank, path)| (path.iter().count(), *rank));
        let mut installs: Vec<Self> = Vec::new();
        for (rank, path) in locks {
            let is_node = rank < FOR_NODE;
            let covers = |install: &&mut Self| {
                let is_own_project = install.dir() != path.parent().unwrap_or(path) && !path.ends_with("package.json");
                install.is_node == is_node && path.starts_with(install.dir()) && !is_own_project
            };
            match installs.iter_mut().rev().find(covers) {
                Some(install) => install.manifests.extend(path.ends_with("package.json").then(|| path.into())),
                None => {
                    installs.push(Self { lock: path.into(), command: LOCKS[rank].2, is_node, manifests: Vec::new() })
                }
            }
        }
        installs
    }

    pub fn dir(&self) -> &Path {
        self.lock.parent().unwrap_or(&self.lock)
    }

    /// Whether the user has installed it in their checkout.
    pub fn is_used_in(&self, checkout: &Path) -> bool {
        let folders: &[&str] = if self.is_node { &["node_modules"] } else { &[".venv", "venv"] };
        folders.iter().any(|name| checkout.join(self.dir()).join(name).is_dir())
    }

    /// Changes when there is something else to install.
    pub fn fingerprint(&self, read: impl Fn(&Path) -> Option<Vec<u8>>) -> String {
        let mut digest = Sha256::new();
        for (file, content) in self.manifests.iter().chain([&self.lock]).filter_map(|file| Some((file, read(file)?))) {
            if file.ends_with("requirements.txt") {
                let text = crate::protocol::text::decode(&content);
                let lines = text.lines().map(|line| line.split(" #").next().unwrap_or(line).trim());
                lines
                    .filter(|line| !line.is_empty() && !line.starts_with('#'))
                    .for_each(|line| digest.update(format!("{line}\n")));
                continue;
            } else if !file.ends_with("package.json") {
                digest.update(content);
                continue;
            }
            let manifest: serde_json::Value =
                serde_json::from_str(&crate::protocol::text::decode(&content)).unwrap_or_default();
            let lists =
                ["dependencies", "devDependencies", "optionalDependencies"].map(|kind| manifest[kind].as_object());
            lists.into_iter().flatten().flatten().for_each(|(name, version)| digest.update(format!("{name}{version}")));
        }
        hex::encode(digest.finalize())
    }

    pub fn fingerprint_in(&self, folder: &Path) -> String {
        let root = open_dir(folder).ok();
        self.fingerprint(|path| super::scan::read(root.as_ref()?, path).ok())
    }
}
