//! A folder on disk, and the manifest that remembers which content each of its files had.
//!
//! All access goes through `cap_std`, which follows no link out of the folder. A command that is
//! still running in a workspace therefore cannot steer Muster's reads or writes elsewhere.

use super::Project;
use super::objects::Leaf;
use super::pool::Lease;
use crate::protocol::{Context, Result, TreeId};
use cap_std::fs::{Dir, Metadata, MetadataExt};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    User,
    Muster,
}

pub struct Folder {
    pub path: PathBuf,
    pub owner: Owner,
    pub store: PathBuf,
    pub manifest: Manifest,
    /// The manifest knows something that its file does not.
    pub is_unsaved: bool,
    pub survey: Survey,
    manifest_file: PathBuf,
}

/// A cache: losing it costs only the time to hash the files again.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub tree: Option<TreeId>,
    /// Sorted by path.
    pub files: Vec<Known>,
    /// The content of the user's owner-only files. A tree cannot say so, and undo must not bring one back readable.
    pub confidential: BTreeSet<[u8; 20]>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Known {
    pub leaf: Leaf,
    pub stamp: Stamp,
    /// The stamp was old enough when it was taken that any later write must change it.
    pub is_settled: bool,
    /// The leaf is not the file's content. In the checkout it is the pointer that git stores for a large
    /// file, as LFS does. In a workspace it is what the file held before it had to be omitted.
    pub is_stand_in: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub mode: u32,
    inode: u64,
    pub modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
        Self { size: file.len(), mode: file.mode(), inode: file.ino(), modified, changed }
    }

    pub fn is_settled_at(&self, now_ms: i64) -> bool {
        let (seconds, nanos) = self.changed;
        // A clock tick, or what a file system without fractions of a second needs.
        let resolution_ms = if nanos == 0 { 2000 } else { 20 };
        seconds * 1000 + nanos / 1_000_000 + resolution_ms < now_ms
    }
}

/// What a scan met besides the files of the tree. Paths are relative.
#[derive(Clone, Default)]
pub struct Survey {
    pub folders: Vec<PathBuf>,
    /// Installed packages and build output, which are worth keeping warm.
    pub dependencies: Vec<PathBuf>,
    /// Git directories, and folders that hold no file of the tree.
    pub leftovers: Vec<PathBuf>,
    pub ignored: Vec<PathBuf>,
    /// What belongs in the tree and could not be stored, and why.
    pub omissions: Vec<(PathBuf, &'static str)>,
}

impl Folder {
    pub fn checkout(project: &Project) -> Self {
        Self::new(project, project.root.clone(), Owner::User, project.state.join("manifest"))
    }

    pub fn workspace(project: &Project, lease: &Lease) -> Self {
        Self::new(project, lease.files(), Owner::Muster, lease.path.join("manifest"))
    }

    fn new(project: &Project, path: PathBuf, owner: Owner, manifest_file: PathBuf) -> Self {
        let manifest = std::fs::read(&manifest_file).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
        let (manifest, survey) = (manifest.unwrap_or_default(), Survey::default());
        Self { path, owner, store: project.store(), manifest, is_unsaved: false, survey, manifest_file }
    }

    pub fn dir(&self) -> Result<Dir> {
        open_dir(&self.path)
    }

    pub fn paths(&self) -> PathSet {
        self.manifest.files.iter().map(|known| known.leaf.path.to_vec()).collect()
    }

    pub fn find(&self, path: &[u8]) -> Option<&Known> {
        self.place_of(path).map(|place| &self.manifest.files[place])
    }

    /// Among the manifest's files.
    pub fn place_of(&self, path: &[u8]) -> Option<usize> {
        self.manifest.files.binary_search_by(|known| (*known.leaf.path).cmp(path)).ok()
    }

    /// Callers hold the folder's lock.
    pub fn save_manifest(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_unsaved) {
            let draft = self.manifest_file.with_extension("new");
            std::fs::write(&draft, postcard::to_stdvec(&self.manifest)?)?;
            std::fs::rename(draft, &self.manifest_file)?;
        }
        Ok(())
    }
}

pub fn open_dir(path: &Path) -> Result<Dir> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority()).context(|| format!("cannot open {}", path.display()))
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Sorted relative paths. Cloning shares them.
#[derive(Clone, Default)]
pub struct PathSet(Arc<Vec<Vec<u8>>>);

impl PathSet {
    pub fn contains(&self, path: &[u8]) -> bool {
        self.0.binary_search_by(|known| known.as_slice().cmp(path)).is_ok()
    }

    pub fn has_below(&self, folder: &[u8]) -> bool {
        !self.below(folder).is_empty()
    }

    /// An empty path stands for the top.
    pub fn below(&self, folder: &[u8]) -> &[Vec<u8>] {
        let prefix = if folder.is_empty() { Vec::new() } else { [folder, b"/"].concat() };
        let rest = &self.0[self.0.partition_point(|known| *known < prefix)..];
        &rest[..rest.partition_point(|known| known.starts_with(&prefix))]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those for which `keeps` holds.
    pub fn only(&self, keeps: impl Fn(&[u8]) -> bool) -> Self {
        self.iter().filter(|path| keeps(path)).cloned().collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.iter().map(|path| String::from_utf8_lossy(path).into()).collect()
    }

    pub fn extend(&mut self, paths: impl IntoIterator<Item = Vec<u8>>) {
        let all = Arc::make_mut(&mut self.0);
        all.extend(paths);
        all.sort();
        all.dedup();
    }
}

impl FromIterator<Vec<u8>> for PathSet {
    fn from_iter<T: IntoIterator<Item = Vec<u8>>>(paths: T) -> Self {
        let mut set = Self::default();
        set.extend(paths);
        set
    }
}
