//! Makes a folder hold another tree, touching only the files that differ.

use super::Objects;
use super::folder::{Folder, Known, Owner, Stamp, Survey, as_path};
use super::objects::{EXECUTABLE, LINK, Leaf};
use crate::protocol::{Context, Error, Result, TreeId, now_ms};
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use rayon::prelude::*;
use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

impl Folder {
    /// The manifest must come from a scan made just before.
    pub fn write(&mut self, tree: &TreeId) -> Result<()> {
        if self.manifest.tree.as_ref() == Some(tree) {
            return Ok(());
        }
        let (root, wanted) = (self.dir()?, Objects::open(&self.store)?.leaves(tree)?);
        let is_wanted = |path: &[u8]| wanted.binary_search_by(|leaf| (*leaf.path).cmp(path)).is_ok();
        let removed: Vec<_> =
            self.manifest.files.iter().map(|file| &*file.leaf.path).filter(|path| !is_wanted(path)).collect();
        let (mut files, mut written) = (Vec::with_capacity(wanted.len()), Vec::new());
        for leaf in &wanted {
            match self.find(&leaf.path) {
                Some(known) if known.leaf == *leaf => files.push(known.clone()),
                _ => written.push(leaf),
            }
        }
        let mut touched = removed.iter().copied().chain(written.iter().map(|leaf| &*leaf.path));
        if self.owner == Owner::User {
            touched.try_for_each(|path| self.check_is_saved(&root, path))?;
        } else {
            let folders: BTreeSet<_> = touched.flat_map(|path| as_path(path).ancestors().skip(1)).collect();
            folders.into_iter().for_each(|folder| unlock(&root, folder));
        }

        for path in removed.into_iter().map(as_path) {
            root.remove_file(path).context(|| format!("cannot remove {}", path.display()))?;
            path.ancestors().skip(1).find(|folder| root.remove_dir(folder).is_err());
        }
        let folders: BTreeSet<_> = written.iter().filter_map(|leaf| as_path(&leaf.path).parent()).collect();
        for folder in folders {
            self.create_folder(&root, folder).context(|| format!("cannot create {}", folder.display()))?;
        }
        let write = |objects: &mut Result<Objects>, leaf: &&Leaf| {
            let stamp = self.write_file(&root, objects.as_ref().map_err(Error::clone)?, leaf);
            stamp.context(|| format!("cannot write {}", as_path(&leaf.path).display()))
        };
        let stamps = written
            .par_iter()
            .with_min_len(32)
            .map_init(|| Objects::open(&self.store), write)
            .collect::<Result<Vec<_>>>()?;

        let ended_ms = now_ms();
        let known = |(leaf, stamp): (&Leaf, Stamp)| Known {
            leaf: leaf.clone(),
            stamp,
            is_settled: stamp.is_settled_at(ended_ms),
            is_stand_in: false,
        };
        files.extend(written.into_iter().zip(stamps).map(known));
        files.sort_by(|a, b| a.leaf.path.cmp(&b.leaf.path));
        let folders = files.iter().flat_map(|file| as_path(&file.leaf.path).ancestors().skip(1));
        self.survey.folders =
            folders.chain([Path::new("")]).collect::<BTreeSet<_>>().into_iter().map(Into::into).collect();
        (self.manifest.files, self.manifest.tree, self.is_unsaved) = (files, Some(tree.clone()), true);
        Ok(())
    }

    /// Removes what an earlier user of a pooled folder left, but for its dependency folders.
    pub fn clear_leftovers(&mut self) -> Result<()> {
        let root = self.dir()?;
        let files =
            self.manifest.files.iter().filter(|file| file.stamp.mode & 0o200 == 0).map(|file| as_path(&file.leaf.path));
        self.survey.folders.iter().map(PathBuf::as_path).chain(files).for_each(|path| unlock(&root, path));
        let Survey { leftovers, ignored, omissions, .. } = &mut self.survey;
        if !omissions.is_empty() {
            self.manifest.files.retain(|file| !file.is_stand_in);
            self.manifest.tree = None;
        }
        let mut paths = leftovers.drain(..).chain(ignored.drain(..)).chain(omissions.drain(..).map(|(path, _)| path));
        paths.try_for_each(|path| remove(&self.path.join(path)))
    }

    /// The user's file may be replaced only if the snapshot holds exactly what is there.
    fn check_is_saved(&self, root: &Dir, bytes: &[u8]) -> Result<()> {
        let path = as_path(bytes);
        let present = root.symlink_metadata(path).ok().filter(|file| !file.is_dir()).map(|file| Stamp::of(&file));
        let is_moving_here = || self.manifest.files.iter().any(|known| Some(known.stamp) == present);
        let why = match self.find(bytes) {
            Some(known) if known.is_stand_in => "is kept by a git filter such as LFS, so undo could not restore it",
            Some(known) if Some(known.stamp) != present => "was changed just now",
            // Where names ignore case, a file that is being renamed already answers to its new name.
            None if present.is_some() && !is_moving_here() => {
                "is in the way, and too large or unreadable to be saved first"
            }
            _ => return Ok(()),
        };
        Err(Error::new(format!("{} {why}", path.display())))
    }

    fn create_folder(&self, root: &Dir, folder: &Path) -> Result<()> {
        if folder.as_os_str().is_empty() || root.symlink_metadata(folder).is_ok_and(|present| present.is_dir()) {
            return Ok(());
        }
        self.create_folder(root, folder.parent().unwrap_or(Path::new("")))?;
        if self.owner == Owner::Muster {
            root.remove_file(folder).ok();
        }
        Ok(root.create_dir(folder)?)
    }

    fn write_file(&self, root: &Dir, objects: &Objects, leaf: &Leaf) -> Result<Stamp> {
        let (path, database) = (as_path(&leaf.path), objects.0.odb()?);
        let blob = database.read(git2::Oid::from_bytes(&leaf.id)?)?;
        let mask = if self.manifest.confidential.contains(&leaf.id) { 0o700 } else { 0o777 };
        // In the checkout a crash must leave no half of a file.
        let direct = (self.owner == Owner::Muster).then(|| create(root, path, leaf.mode, mask, blob.data()));
        match direct.filter(|created| !created.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)) {
            Some(created) => drop(created?),
            None => self.replace(root, path, leaf.mode, mask, blob.data())?,
        }
        Ok(Stamp::of(&root.symlink_metadata(path)?))
    }

    /// Swaps the file in whole, with the owner and permissions of any old one.
    fn replace(&self, root: &Dir, path: &Path, mode: u32, mask: u32, content: &[u8]) -> Result<()> {
        let old = root.symlink_metadata(path).ok();
        match (self.owner, old.as_ref().is_some_and(|old| old.is_dir())) {
            (Owner::User, true) => root.remove_dir(path)?,
            (Owner::Muster, true) => root.remove_dir_all(path)?,
            _ => {}
        }
        let (old, draft) = (old.filter(|old| old.is_file()), draft_of(path));
        root.remove_file(&draft).ok();
        let swap = || {
            if let Some((file, old)) =
                create(root, &draft, mode, if old.is_some() { 0o700 } else { mask }, content)?.zip(old)
            {
                let permissions = match (mode == EXECUTABLE, old.mode() & 0o100 != 0) {
                    (true, false) => old.mode() | (old.mode() & 0o444) >> 2,
                    (false, true) => old.mode() & !0o111,
                    _ => old.mode(),
                };
                // Only root may give a file away, and only root needs to.
                std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())).ok();
                file.set_permissions(PermissionsExt::from_mode(permissions & 0o777))?;
            }
            root.rename(&draft, root, path)
        };
        Ok(swap().inspect_err(|_| drop(root.remove_file(&draft)))?)
    }
}

/// The same each time, so that one which a crash left can be found.
pub fn draft_of(path: &Path) -> PathBuf {
    let digest = <sha2::Sha256 as sha2::Digest>::digest(path.as_os_str().as_encoded_bytes());
    path.with_file_name(format!(".muster-{}", hex::encode(&digest[..8])))
}

/// Gives back the write permission that a command took away. A tree does not record it.
fn unlock(root: &Dir, path: &Path) {
    let path = Path::new(".").join(path);
    if let Some(present) = root.symlink_metadata(&path).ok().filter(|present| present.mode() & 0o200 == 0) {
        let permissions = std::fs::Permissions::from_mode(present.mode() | 0o200);
        root.set_permissions(&path, cap_std::fs::Permissions::from_std(permissions)).ok();
    }
}

/// Fails if the path exists. Returns the open file, unless it is a link.
fn create(root: &Dir, path: &Path, mode: u32, mask: u32, content: &[u8]) -> std::io::Result<Option<std::fs::File>> {
    if mode == LINK {
        return root.symlink_contents(as_path(content), path).map(|()| None);
    }
    let permissions = if mode == EXECUTABLE { 0o777 } else { 0o666 };
    let mut file =
        root.open_with(path, OpenOptions::new().write(true).create_new(true).mode(permissions & mask))?.into_std();
    file.write_all(content).inspect_err(|_| drop(root.remove_file(path)))?;
    Ok(Some(file))
}

/// Removes a file or folder of the pool, if it is there. No command may be running in it.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Err(_) => return Ok(()),
        Ok(present) if !present.is_dir() => std::fs::remove_file(path),
        // Go, for one, leaves folders without write permission.
        Ok(_) => std::fs::remove_dir_all(path).or_else(|_| {
            std::process::Command::new("chmod").args(["-R", "u+rwX"]).arg(path).output()?;
            std::fs::remove_dir_all(path)
        }),
    };
    removed.context(|| format!("cannot clear {}", path.display()))
}
