//! Checkpoints of Muster's home. Each piece of a file is named by its digest, and a checkpoint by that of its manifest.

mod contents;

use super::digest;
use crate::config::Paths;
use crate::protocol::{Context, Error, ErrorKind, Result, now_ms};
use crate::store::Store;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

/// Databases change in a few places, so most pieces are shared with the checkpoint before.
const PIECE: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub reason: String,
    pub at_ms: i64,
    /// By their paths in a `MUSTER_HOME`.
    pub files: BTreeMap<String, Saved>,
    /// What was left out, and why.
    pub omitted: BTreeMap<String, String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub bytes: u64,
    is_executable: bool,
    pieces: Vec<String>,
}

pub struct Checkpoints(PathBuf);

impl Checkpoints {
    pub fn of(paths: &Paths) -> Self {
        Self(paths.checkpoints())
    }

    pub fn create(&self, paths: &Paths, reason: &str) -> Result<(String, Manifest)> {
        if reason.trim().is_empty() {
            return Err(Error::usage("a checkpoint needs a reason"));
        }
        ["objects", "manifests"].iter().try_for_each(|folder| Paths::create(&self.0.join(folder)))?;
        let turn = File::open(&self.0)?;
        turn.lock()?;
        // What a crash has left holds whole copies of the databases.
        let left =
            ["", "objects", "manifests"].into_iter().flat_map(|it| self.0.join(it).read_dir().into_iter().flatten());
        for draft in left.flatten().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".tmp")) {
            fs::remove_dir_all(draft.path()).or_else(|_| fs::remove_file(draft.path()))?;
        }
        let scratch = tempfile::tempdir_in(&self.0)?;
        let (sources, omitted) = contents::gather(paths, scratch.path())?;
        let save = |(name, file): (String, PathBuf)| {
            Ok((name, self.save(&file).context(|| format!("cannot save {}", file.display()))?))
        };
        let files = sources.into_par_iter().map(save).collect::<Result<_>>()?;
        let manifest = Manifest { reason: reason.trim().into(), at_ms: now_ms(), files, omitted };
        // No manifest may outlive its pieces in a power cut.
        rustix::fs::sync();
        Ok((self.put("manifests", &serde_json::to_vec_pretty(&manifest)?)?, manifest))
    }

    /// Commits its manifest, and nothing else, to a repository beside the checkpoints. Returns where that is.
    pub fn record_in_git(&self, id: &str, reason: &str) -> Result<PathBuf> {
        let repository = self.0.join("manifests.git");
        crate::workspace::record(&repository, &format!("{id}.json"), &self.get("manifests", id)?, reason)
            .map(|()| repository)
    }

    /// Oldest first, and the damaged ones before those.
    pub fn list(&self) -> Vec<(String, Result<Manifest>)> {
        let mut all = Vec::from_iter(self.ids().map(|id| (id.clone(), self.open(&id).map(|(_, manifest)| manifest))));
        all.sort_by_key(|(_, manifest)| manifest.as_ref().map_or(0, |it| it.at_ms));
        all
    }

    /// By the start of its id.
    pub fn open(&self, start: &str) -> Result<(String, Manifest)> {
        match &Vec::from_iter(self.ids().filter(|id| !start.is_empty() && id.starts_with(start)))[..] {
            [id] => Ok((
                id.clone(),
                serde_json::from_slice(&self.get("manifests", id).context(|| format!("the manifest of {start}"))?)?,
            )),
            [] => Err(Error::new(format!("there is no checkpoint {start}")).hint("See `muster checkpoint list`.")),
            _ => Err(Error::new(format!("several checkpoints begin with {start}")).hint("Give more of the id.")),
        }
    }

    /// Reads every byte, and returns the files that are damaged.
    pub fn verify(&self, manifest: &Manifest) -> Vec<String> {
        let is_damaged = |saved: &Saved| saved.pieces.par_iter().any(|piece| self.get("objects", piece).is_err());
        manifest.files.par_iter().filter(|(_, saved)| is_damaged(saved)).map(|(name, _)| name.clone()).collect()
    }

    /// The folder appears whole or not at all.
    pub fn restore(&self, manifest: &Manifest, folder: &Path) -> Result<()> {
        let folder = &std::path::absolute(folder)?;
        if folder.symlink_metadata().is_ok() {
            return Err(Error::new(format!("{} is there already", folder.display())).hint("Name a new folder."));
        }
        let parent = folder.parent().unwrap_or(folder);
        let owner_only = fs::Permissions::from_mode(0o700);
        let draft = fs::create_dir_all(parent)
            .and_then(|()| tempfile::Builder::new().permissions(owner_only).tempdir_in(parent));
        let draft = draft.context(|| format!("cannot write in {}", parent.display()))?;
        manifest.files.par_iter().try_for_each(|(name, saved)| {
            if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(Error::new(format!("the manifest names {name}, which is outside the folder")));
            }
            let path = draft.path().join(name);
            Paths::create(path.parent().unwrap_or(draft.path()))?;
            // Git knows a repository by this folder, which has no file to bring it along.
            name.strip_suffix("/HEAD")
                .map(|store| Paths::create(&draft.path().join(store).join("refs")))
                .transpose()?;
            let mode = if saved.is_executable { 0o700 } else { 0o600 };
            let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
            saved.pieces.iter().try_for_each(|piece| Ok(file.write_all(&self.get("objects", piece).context(|| name)?)?))
        })?;
        Store::open(&draft.path().join("muster.db"))?.lay_to_rest()?;
        rustix::fs::sync();
        let (here, flags) = (rustix::fs::CWD, rustix::fs::RenameFlags::NOREPLACE);
        rustix::fs::renameat_with(here, draft.path(), here, folder, flags)
            .context(|| format!("cannot create {}", folder.display()))
    }

    fn ids(&self) -> impl Iterator<Item = String> {
        let files = self.0.join("manifests").read_dir().into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().into_string().ok()).filter(|name| name.len() == 64)
    }

    fn save(&self, file: &Path) -> Result<Saved> {
        let file = File::open(file)?;
        let is_executable = file.metadata()?.permissions().mode() & 0o100 != 0;
        let mut saved = Saved { bytes: 0, is_executable, pieces: Vec::new() };
        while let mut piece = Vec::new()
            && (&file).take(PIECE).read_to_end(&mut piece)? > 0
        {
            saved.bytes += piece.len() as u64;
            saved.pieces.push(self.put("objects", &piece)?);
        }
        Ok(saved)
    }

    /// One that is there already is kept, unless it has been damaged.
    fn put(&self, folder: &str, bytes: &[u8]) -> Result<String> {
        let (name, folder) = (digest(bytes), self.0.join(folder));
        if !fs::read(folder.join(&name)).is_ok_and(|known| known == bytes) {
            let mut draft =
                tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o400)).tempfile_in(&folder)?;
            draft.write_all(bytes)?;
            draft.persist(folder.join(&name))?;
        }
        Ok(name)
    }

    fn get(&self, folder: &str, name: &str) -> Result<Vec<u8>> {
        let bytes = fs::read(self.0.join(folder).join(name)).ok().filter(|bytes| digest(bytes) == name);
        bytes.ok_or_else(|| Error::new("it is damaged").kind(ErrorKind::Checks))
    }
}

/// Each file that differs, with what became of it.
pub fn difference<'a>(from: &'a Manifest, to: &'a Manifest) -> Vec<(&'static str, &'a str)> {
    let status = |name: &'a String| match (from.files.get(name), to.files.get(name)) {
        (None, _) => Some(("added", &**name)),
        (_, None) => Some(("removed", &**name)),
        (before, after) => (before != after).then_some(("changed", &**name)),
    };
    BTreeSet::from_iter(from.files.keys().chain(to.files.keys())).into_iter().filter_map(status).collect()
}
