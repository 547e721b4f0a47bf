//! Takes a snapshot of a folder: lists it in parallel, and hashes the files that the manifest does not know.

use super::Objects;
use super::folder::{Folder, Known, Owner, PathSet, Stamp, Survey, as_path};
use super::ignores::{Generated, Ignores, Rules, generated, is_git_directory};
use super::objects::{EXECUTABLE, FILE, LINK, Leaf};
use crate::protocol::{Context, Error, Result, TreeId, now_ms};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use git2::{ObjectType, Oid};
use rayon::prelude::*;
use rustix::fs::{FileType, OFlags};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

const MOST_FILES: usize = 500_000;
const MOST_NEW_BYTES: u64 = 8 << 30;
const LARGEST_FILE: u64 = 256 << 20;
/// By the live diff.
const LARGEST_FOLLOWED: u64 = 1 << 20;
const DEEPEST: usize = 100;
/// From this size on, a file that git stores as a pointer stays a pointer.
const POINTER_FROM: u64 = 1 << 20;

impl Folder {
    pub fn scan(&mut self, rules: &Rules) -> Result<TreeId> {
        let (root, started_ms) = (self.dir()?, now_ms());
        let Listing { mut files, mut survey } = self.walk(&root, rules)?;
        // They come in long sorted runs, which this sort finds.
        files.sort_by(|a, b| a.0.cmp(&b.0));

        // Both lists are sorted.
        let (mut known, mut remembered) = (Vec::with_capacity(files.len()), self.manifest.files.iter().peekable());
        files.retain(|(path, stamp)| {
            while remembered.next_if(|file| file.leaf.path < *path).is_some() {}
            let unchanged =
                remembered.next_if(|file| file.leaf.path == *path && file.is_settled && file.stamp == *stamp);
            known.extend(unchanged);
            unchanged.is_none()
        });
        if let Some(tree) = &self.manifest.tree
            && files.is_empty()
            && known.len() == self.manifest.files.len()
        {
            self.survey = survey;
            return Ok(tree.clone());
        }
        let untracked =
            files.iter().filter(|(path, stamp)| stamp.size <= LARGEST_FILE && !rules.overrides.tracked.contains(path));
        if untracked.map(|(_, stamp)| stamp.size).sum::<u64>() > MOST_NEW_BYTES {
            return Err(too_much(format!("{} holds over 8 GiB of untracked files", self.path.display())));
        }

        let (mut known, open) = (Vec::from_iter(known.into_iter().cloned()), || Objects::open(&self.store));
        let hash = |objects: &mut Result<Objects>, (path, stamp): &(Box<[u8]>, Stamp)| {
            Hasher { root: &root, objects: objects.as_ref().map_err(Error::clone)?, rules, started_ms }
                .hash(path, *stamp)
        };
        for hashed in files.par_iter().with_min_len(32).map_init(open, hash).collect::<Result<Vec<_>>>()? {
            match hashed {
                Hashed::File(file) => known.push(file),
                Hashed::Vanished => {}
                Hashed::Omitted(path, why) => survey.omissions.push((path, why)),
            }
        }
        if self.owner == Owner::User {
            let is_confidential = |file: &&Known| file.stamp.mode & 0o077 == 0 && file.stamp.size > 0;
            self.manifest.confidential.extend(known.iter().filter(is_confidential).map(|file| file.leaf.id));
        } else if !survey.omissions.is_empty() {
            // Missing from the tree, an omitted file would land as a deletion.
            let is_omitted =
                |file: &&Known| survey.omissions.iter().any(|(path, _)| as_path(&file.leaf.path).starts_with(path));
            let stand_in = |file: &Known| Known { is_settled: false, is_stand_in: true, ..file.clone() };
            known.extend(self.manifest.files.iter().filter(is_omitted).map(stand_in));
        }
        known.sort_by(|a, b| a.leaf.path.cmp(&b.leaf.path));
        let leaves: Vec<_> = known.iter().map(|file| &file.leaf).collect();
        let tree = match &self.manifest.tree {
            Some(tree) if self.manifest.files.iter().map(|file| &file.leaf).eq(leaves.iter().copied()) => tree.clone(),
            _ => open()?.store_tree(&leaves)?,
        };
        (self.manifest.files, self.manifest.tree) = (known, Some(tree.clone()));
        (self.survey, self.is_unsaved) = (survey, true);
        Ok(tree)
    }

    /// The files that a scan would take, and what it would leave. It reads and stores none.
    pub fn list(&self, rules: &Rules) -> Result<(PathSet, Survey)> {
        let Listing { files, survey } = self.walk(&self.dir()?, rules)?;
        Ok((files.into_iter().map(|(path, _)| path.into()).collect(), survey))
    }

    fn walk(&self, root: &Dir, rules: &Rules) -> Result<Listing> {
        Walk { rules, count: AtomicUsize::new(0) }
            .list(root, Path::new(""), Ignores::from_excludes(&rules.excludes), false)
            .context(|| format!("cannot take a snapshot of {}", self.path.display()))
    }

    /// Reads only `touched`, and trusts the manifest for the rest. Absent where a file has come or gone, which takes a scan.
    pub fn glance(&mut self, rules: &Rules, touched: &[PathBuf]) -> Result<Option<TreeId>> {
        let (root, objects) = (self.dir()?, Objects::open(&self.store)?);
        let hasher = Hasher { root: &root, objects: &objects, rules, started_ms: now_ms() };
        for path in touched.iter().filter(|path| !self.survey.ignored.contains(path)) {
            let bytes = path.as_os_str().as_encoded_bytes();
            match (self.place_of(bytes), root.symlink_metadata(path), &self.manifest.tree) {
                // Each version would be stored for good, and a log changes all the time.
                (Some(_), Ok(file), _) if file.is_file() && file.len() > LARGEST_FOLLOWED => {}
                (Some(place), Ok(file), Some(tree)) if file.is_file() && !path.ends_with(".gitignore") => {
                    let Hashed::File(known) = hasher.hash(bytes, Stamp::of(&file))? else { return Ok(None) };
                    let tree = objects.with_leaf(tree, &known.leaf)?;
                    (self.manifest.files[place], self.manifest.tree, self.is_unsaved) = (known, Some(tree), true);
                }
                // Such as the temporary file of an atomic save.
                (None, Err(_), _) if !self.survey.folders.contains(path) => {}
                _ => return Ok(None),
            }
        }
        Ok(self.manifest.tree.clone())
    }
}

fn too_much(message: String) -> Error {
    Error::new(message).hint("List what agents do not need in .gitignore, or start Muster in a smaller folder.")
}

struct Walk<'a> {
    rules: &'a Rules,
    count: AtomicUsize,
}

#[derive(Default)]
struct Listing {
    files: Vec<(Box<[u8]>, Stamp)>,
    survey: Survey,
}

impl Listing {
    fn omitting(folder: PathBuf, why: &'static str) -> Self {
        Self { files: Vec::new(), survey: Survey { omissions: vec![(folder, why)], ..Survey::default() } }
    }
}

impl Walk<'_> {
    /// Within an ignored folder, only tracked files count.
    fn list(&self, dir: &Dir, folder: &Path, mut ignores: Ignores, is_ignored: bool) -> Result<Listing> {
        let named = dir.entries()?.map(|entry| entry.map(|entry| (entry.file_name(), entry)));
        let mut entries: Vec<_> = named.collect::<Result<_, _>>()?;
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if self.count.fetch_add(entries.len(), Ordering::Relaxed) > MOST_FILES {
            return Err(too_much(format!("it holds over {MOST_FILES} files")));
        }
        if folder.iter().count() > DEEPEST {
            return Ok(Listing::omitting(folder.into(), "is nested over 100 folders deep"));
        }
        if entries.iter().any(|(name, _)| name == ".gitignore") {
            ignores = ignores.with(folder, read(dir, Path::new(".gitignore")).unwrap_or_default());
        }
        let mut listing = Listing::default();
        let mut below = Vec::new();
        let tracked = self.rules.overrides.tracked.below(folder.as_os_str().as_encoded_bytes());
        for (name, entry) in entries {
            let (name, Ok(kind)) = (PathBuf::from(name), entry.file_type()) else { continue };
            let path = folder.join(&name);
            let bytes = path.as_os_str().as_encoded_bytes();
            if is_git_directory(name.as_os_str())
                || self.rules.private.iter().any(|it| it.as_os_str() == path.as_os_str())
            {
                listing.survey.leftovers.push(path);
                continue;
            }
            let is_tracked = (!kind.is_dir() && tracked.binary_search_by(|it| it[..].cmp(bytes)).is_ok())
                || self.rules.overrides.tracked.has_below(bytes);
            let verdict = || match is_ignored || self.rules.overrides.ignored.contains(bytes) {
                true => Some(true),
                false => ignores.verdict(&path, kind.is_dir()),
            };
            if kind.is_dir() {
                let verdict = verdict();
                let generated = if is_tracked || verdict == Some(false) { None } else { generated(dir, &name) };
                if is_tracked || (verdict != Some(true) && generated.is_none()) {
                    below.push((entry, path, verdict == Some(true)));
                } else if generated == Some(Generated::Dependencies) || name == Path::new("vendor") {
                    listing.survey.dependencies.push(path);
                } else {
                    listing.survey.ignored.push(path);
                }
            } else if (kind.is_file() || kind.is_symlink()) && (is_tracked || verdict() != Some(true)) {
                listing.files.extend(entry.metadata().ok().map(|file| (bytes.into(), Stamp::of(&file))));
            } else {
                listing.survey.ignored.push(path);
            }
        }
        let inner = below.into_par_iter().map(|(entry, path, is_ignored)| match entry.open_dir() {
            Ok(dir) => self.list(&dir, &path, ignores.clone(), is_ignored),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Listing::omitting(path, "cannot be read")),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(Listing::default())
            }
            Err(error) => Err(error.into()),
        });
        for Listing { files, survey } in inner.collect::<Result<Vec<_>>>()? {
            listing.files.extend(files);
            listing.survey.folders.extend(survey.folders);
            listing.survey.dependencies.extend(survey.dependencies);
            listing.survey.leftovers.extend(survey.leftovers);
            listing.survey.ignored.extend(survey.ignored);
            listing.survey.omissions.extend(survey.omissions);
        }
        if listing.files.is_empty() && listing.survey.dependencies.is_empty() && folder != Path::new("") {
            listing.survey.leftovers = vec![folder.into()];
        }
        listing.survey.folders.push(folder.into());
        Ok(listing)
    }
}

struct Hasher<'a> {
    root: &'a Dir,
    objects: &'a Objects,
    rules: &'a Rules,
    started_ms: i64,
}

enum Hashed {
    File(Known),
    Vanished,
    Omitted(PathBuf, &'static str),
}

impl Hasher<'_> {
    fn hash(&self, bytes: &[u8], stamp: Stamp) -> Result<Hashed> {
        let path = as_path(bytes);
        let mode = match FileType::from_raw_mode(stamp.mode as _) {
            FileType::Symlink => LINK,
            _ if stamp.mode & 0o100 != 0 => EXECUTABLE,
            _ => FILE,
        };
        let pointer = self.pointer(bytes, stamp);
        let content = match mode {
            _ if pointer.is_some() => Ok(Vec::new()),
            _ if stamp.size > LARGEST_FILE => return Ok(Hashed::Omitted(path.into(), "is over 256 MiB")),
            LINK => self.root.read_link_contents(path).map(|target| target.into_os_string().into_encoded_bytes()),
            _ => read(self.root, path),
        };
        let id = match (pointer, content) {
            (Some(id), _) => id,
            (_, Ok(content)) => self.objects.store(ObjectType::Blob, &content)?,
            (_, Err(error)) if error.kind() == ErrorKind::NotFound => return Ok(Hashed::Vanished),
            (_, Err(error)) if error.kind() == ErrorKind::PermissionDenied => {
                return Ok(Hashed::Omitted(path.into(), "cannot be read"));
            }
            (_, Err(error)) => return Err(error).context(|| format!("cannot read {}", path.display())),
        };
        let (leaf, is_settled) = (Leaf { path: bytes.into(), mode, id }, stamp.is_settled_at(self.started_ms));
        Ok(Hashed::File(Known { leaf, stamp, is_settled, is_stand_in: pointer.is_some() }))
    }

    /// The small object that git stores for a large file which the user has not modified.
    fn pointer(&self, path: &[u8], stamp: Stamp) -> Option<[u8; 20]> {
        let entry = self.rules.index.as_ref().filter(|_| stamp.size >= POINTER_FROM)?.entry_by_path(path.into())?;
        let modified = (i64::from(entry.stat.mtime.secs), i64::from(entry.stat.mtime.nsecs));
        let is_clean =
            entry.stat.size == stamp.size as u32 && (modified == stamp.modified || modified == (stamp.modified.0, 0));
        let (size, _) = self.objects.0.odb().ok()?.read_header(Oid::from_bytes(entry.id.as_slice()).ok()?).ok()?;
        entry.id.as_slice().try_into().ok().filter(|_| is_clean && (1..1024).contains(&size))
    }
}

/// Neither follows a link nor waits on a pipe that was swapped in after the listing.
pub(super) fn read(dir: &Dir, path: &Path) -> std::io::Result<Vec<u8>> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    let mut content = Vec::new();
    dir.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?.into_std().read_to_end(&mut content)?;
    Ok(content)
}
