//! Reads the user's git repository. Nothing here writes to it, locks it or runs its hooks.

use super::ignores::{Excludes, Rules};
use crate::config::variable;
use crate::protocol::{Context, Error, Result};
use etcetera::BaseStrategy;
use git2::ConfigLevel;
use gix_index::entry::Mode;
use gix_index::hash::Kind;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Repository {
    pub root: PathBuf,
    /// Holds this worktree's HEAD and index.
    pub git: PathBuf,
    /// Holds the objects and refs that all worktrees share.
    pub common: PathBuf,
}

impl Repository {
    /// The repository whose top folder is `root`.
    pub fn at(root: &Path) -> Option<Self> {
        let dot_git = root.join(".git");
        let git = match dot_git.is_file() {
            true => {
                root.join(fs::read_to_string(&dot_git).ok()?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?
            }
            false => dot_git,
        };
        let common = match fs::read_to_string(git.join("commondir")) {
            Ok(relative) => git.join(relative.trim()).canonicalize().ok()?,
            Err(_) => git.clone(),
        };
        git.join("HEAD").is_file().then(|| Self { root: root.into(), git, common })
    }

    /// Absent when HEAD is detached.
    pub fn branch(&self) -> Option<String> {
        let head = fs::read_to_string(self.git.join("HEAD")).ok()?;
        let name = match head.trim().strip_prefix("ref: ")? {
            // The placeholder of a repository that keeps its refs in tables.
            "refs/heads/.invalid" => git2::Repository::open(&self.root)
                .ok()?
                .find_reference("HEAD")
                .ok()?
                .symbolic_target_bytes()
                .map(String::from_utf8_lossy)?
                .into(),
            name => name.to_owned(),
        };
        name.strip_prefix("refs/heads/").map(Into::into)
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        vec![self.root.join(".git"), self.git.clone(), self.common.clone()]
    }

    /// The user's settings, with this repository's on top.
    pub fn config(&self) -> Result<git2::Config> {
        let mut config = git2::Config::open_default()?;
        // libgit2 reads these variables only for a repository that it has opened itself.
        for (name, level) in [("GIT_CONFIG_SYSTEM", ConfigLevel::System), ("GIT_CONFIG_GLOBAL", ConfigLevel::Global)] {
            variable(name).map(|file| config.add_file(file.as_ref(), level, true)).transpose()?;
        }
        config.add_file(&self.common.join("config"), ConfigLevel::Local, true)?;
        config.add_file(&self.git.join("config.worktree"), ConfigLevel::Worktree, true)?;
        Ok(config)
    }

    pub fn uses_sha1(&self) -> bool {
        let format = git2::Config::open(&self.common.join("config"))
            .and_then(|config| config.get_string("extensions.objectformat"));
        !format.is_ok_and(|format| format != "sha1")
    }

    /// Changes when the user commits, stages or switches.
    pub fn fingerprint(&self) -> String {
        let modified = |name| self.git.join(name).metadata().and_then(|file| file.modified()).ok();
        format!("{:?}", ["HEAD", "logs/HEAD", "index"].map(modified))
    }

    pub fn excludes(&self) -> Excludes {
        let config = self.config().ok();
        let named = config.as_ref().and_then(|config| config.get_path("core.excludesFile").ok());
        let usual = || Some(etcetera::base_strategy::Xdg::new().ok()?.config_dir().join("git/ignore"));
        let files = named.map(|file| self.root.join(file)).or_else(usual).into_iter();
        Excludes {
            files: files.chain([self.common.join("info/exclude")]).map(|file| (PathBuf::new(), file)).collect(),
            ignores_case: config.is_some_and(|config| config.get_bool("core.ignoreCase").unwrap_or_default()),
        }
    }

    /// Tells a scan of the checkout which files git tracks, in submodules too.
    pub fn add_index(&self, rules: &mut Rules) -> Result<()> {
        let index = self.add_paths(Path::new(""), rules)?;
        rules.index = self.uses_sha1().then_some(index);
        Ok(())
    }

    pub fn index(&self) -> Result<gix_index::File> {
        let (file, hash) = (self.git.join("index"), if self.uses_sha1() { Kind::Sha1 } else { Kind::Sha256 });
        gix_index::File::at_or_default(&file, hash, true, Default::default())
            .map_err(|error| Error::new(format!("cannot read {}: {error}", file.display())))
    }

    fn add_paths(&self, prefix: &Path, rules: &mut Rules) -> Result<gix_index::File> {
        let index = self.index()?;
        let path = |entry: &gix_index::Entry| Path::new(OsStr::from_bytes(entry.path(&index)));
        let (submodules, files): (Vec<_>, Vec<_>) =
            index.entries().iter().partition(|entry| entry.mode == Mode::COMMIT);
        rules
            .overrides
            .tracked
            .extend(files.into_iter().map(|entry| prefix.join(path(entry)).into_os_string().into_encoded_bytes()));
        for folder in submodules.into_iter().map(path) {
            if let Some(submodule) = Self::at(&self.root.join(folder)) {
                rules.excludes.files.push((prefix.join(folder), submodule.common.join("info/exclude")));
                submodule.add_paths(&prefix.join(folder), rules)?;
            }
        }
        Ok(index)
    }

    /// Hard-links the objects that `history` lacks, or copies them across file systems.
    pub fn link_objects(&self, history: &Path) -> Result<()> {
        let mut sources = vec![self.common.join("objects")];
        // Git follows alternates five deep, which also ends a cycle.
        for _ in 0..6 {
            for objects in std::mem::take(&mut sources) {
                for entry in fs::read_dir(&objects).into_iter().flatten().flatten() {
                    if entry.file_name().len() == 2 || entry.file_name() == "pack" {
                        link_folder(&entry.path(), &history.join(entry.file_name()))
                            .context(|| format!("cannot borrow the objects in {}", entry.path().display()))?;
                    }
                }
                let alternates = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
                sources.extend(
                    alternates
                        .lines()
                        .filter(|line| !line.is_empty() && !line.starts_with('#'))
                        .map(|line| objects.join(line)),
                );
            }
        }
        Ok(())
    }
}

/// `to` takes on the modification time of `from`, which tells next time that nothing is new.
fn link_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    let Ok(modified) = from.metadata().and_then(|folder| folder.modified()) else { return Ok(()) };
    if to.metadata().and_then(|folder| folder.modified()).is_ok_and(|linked| linked == modified) {
        return Ok(());
    }
    fs::create_dir_all(to)?;
    let mut names: Vec<_> = fs::read_dir(from).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    names.retain(|name| match Path::new(name).extension() {
        Some(extension) => {
            !name.as_bytes().starts_with(b".") && ["pack", "idx", "promisor"].iter().any(|kept| extension == *kept)
        }
        None => name.as_bytes().iter().all(u8::is_ascii_hexdigit),
    });
    // A reader takes an index as proof that its pack is there.
    names.sort_by_key(|name| name.as_bytes().ends_with(b".idx"));
    for name in names.iter().filter(|name| !to.join(name).exists()) {
        let (source, draft) = (from.join(name), to.join(format!("tmp_{:x}", fastrand::u64(..))));
        match fs::hard_link(&source, to.join(name))
            .or_else(|_| fs::copy(&source, &draft).and_then(|_| fs::rename(&draft, to.join(name))))
        {
            // A `git gc` in the checkout may be removing it right now.
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return fs::remove_file(&draft).or(Ok(())).and(Err(error));
            }
            _ => {}
        }
    }
    if modified.elapsed().is_ok_and(|age| age > Duration::from_secs(2)) {
        File::open(to)?.set_modified(modified)?;
    }
    Ok(())
}
