//! Muster's own git object store. No agent can read or write it.

use super::folder::{PathSet, as_path};
use crate::protocol::{Change, Context, Result, TreeId};
use git2::{ObjectType, OdbLookupFlags, Oid, Repository, Tree};
use std::path::{Path, PathBuf};

pub const FILE: u32 = 0o100_644;
pub const EXECUTABLE: u32 = 0o100_755;
pub const LINK: u32 = 0o120_000;
pub const FOLDER: u32 = 0o040_000;

/// A file of a tree. Sorted by path, a list of them is in git's order.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Leaf {
    pub path: Box<[u8]>,
    pub mode: u32,
    pub id: [u8; 20],
}

/// A path, and its new mode and content unless it is removed.
pub type Edit = (Vec<u8>, Option<(u32, Vec<u8>)>);

/// Commits one more file to a bare repository of Muster's own, which it makes if need be.
pub fn record(store: &Path, name: &str, bytes: &[u8], message: &str) -> Result<()> {
    let repository = Repository::open_bare(store).or_else(|_| Repository::init_bare(store))?;
    let parent = repository.head().and_then(|head| head.peel_to_commit()).ok();
    let mut tree = repository.treebuilder(parent.as_ref().map(git2::Commit::tree).transpose()?.as_ref())?;
    tree.insert(name, repository.blob(bytes)?, FILE as i32)?;
    let (tree, author) = (repository.find_tree(tree.write()?)?, git2::Signature::now("Muster", "muster@localhost")?);
    Ok(repository.commit(Some("HEAD"), &author, &author, message, &tree, &Vec::from_iter(&parent)).map(drop)?)
}

/// Cheap to open, and used by one thread.
pub struct Objects(pub(super) Repository);

impl Objects {
    pub(super) fn create(store: &Path, borrowed: Option<PathBuf>) -> Result<()> {
        // The three things that make a folder a bare repository. HEAD comes last, as the sign that it is whole.
        if !store.join("HEAD").exists() {
            ["objects/info", "refs"].iter().try_for_each(|folder| std::fs::create_dir_all(store.join(folder)))?;
            if let Some(name) = borrowed.as_deref().and_then(Path::file_name) {
                std::fs::write(store.join("objects/info/alternates"), format!("../../{}\n", name.display()))?;
            }
            std::fs::write(store.join("HEAD"), "ref: refs/heads/unused\n")?;
        }
        Ok(())
    }

    pub(super) fn open(store: &Path) -> Result<Self> {
        // Hashing every object again on reading would double the time to fill a workspace.
        static SET_UP: std::sync::Once = std::sync::Once::new();
        // SAFETY: every read of an object comes after this call, and `Once` makes other threads wait for it.
        SET_UP.call_once(|| unsafe {
            git2::opts::strict_hash_verification(false);
            // Otherwise a large folder is parsed again for each of its files that is looked up.
            git2::opts::set_cache_object_limit(ObjectType::Tree, usize::MAX >> 1).ok();
        });
        Repository::open_bare(store).map(Self).context(|| format!("cannot open the snapshots in {}", store.display()))
    }

    pub(super) fn tree(&self, id: &TreeId) -> Result<Tree<'_>> {
        self.0
            .find_tree(id.0.parse()?)
            .map_err(|error| crate::protocol::Error::new(error.message()))
            .context(|| format!("cannot read the snapshot {}", id.short()))
    }

    /// A regular file's text.
    pub fn text(&self, tree: &TreeId, path: &Path) -> Option<String> {
        let entry = self.tree(tree).ok()?.get_path(path).ok().filter(|entry| entry.filemode() as u32 != LINK)?;
        Some(crate::protocol::text::decode(self.0.find_blob(entry.id()).ok()?.content()).into())
    }

    /// A file's mode and content.
    pub(super) fn file(&self, tree: &TreeId, path: &[u8]) -> Result<Option<(u32, Vec<u8>)>> {
        let entry =
            self.tree(tree)?.get_path(as_path(path)).ok().filter(|entry| entry.kind() == Some(ObjectType::Blob));
        entry.map(|entry| Ok((entry.filemode() as u32, self.0.find_blob(entry.id())?.content().into()))).transpose()
    }

    /// Every path, or none if the tree cannot be read.
    pub fn files(&self, tree: &TreeId) -> Vec<String> {
        self.leaves(tree).unwrap_or_default().iter().map(|leaf| String::from_utf8_lossy(&leaf.path).into()).collect()
    }

    /// `from`, with these files as they are in `to`.
    pub fn with_files(&self, from: &TreeId, to: &TreeId, paths: &PathSet) -> Result<TreeId> {
        match paths.is_empty() {
            true => Ok(from.clone()),
            false => self.select(&Change { base: from.clone(), head: to.clone() }, |path| paths.contains(path)),
        }
    }

    pub(super) fn edited(&self, tree: &TreeId, edits: impl IntoIterator<Item = Edit>) -> Result<TreeId> {
        let (mut paths, mut added) = (Vec::new(), Vec::new());
        for (path, file) in edits {
            if let Some((mode, content)) = file {
                added.push(Leaf { path: path.clone().into(), mode, id: self.store(ObjectType::Blob, &content)? });
            }
            paths.push(path);
        }
        if paths.is_empty() {
            return Ok(tree.clone());
        }
        let (paths, leaves) = (PathSet::from_iter(paths), self.leaves(tree)?);
        self.store_unsorted(leaves.iter().filter(|leaf| !paths.contains(&leaf.path)).chain(&added).collect())
    }

    /// `tree`, with other content in some of its plain files.
    pub fn with_contents(&self, tree: &TreeId, files: impl Iterator<Item = (String, Vec<u8>)>) -> Result<TreeId> {
        self.edited(tree, files.map(|(path, content)| (path.into(), Some((FILE, content)))))
    }

    /// The names in one folder of a tree.
    pub fn names(&self, tree: &TreeId, folder: &Path) -> Vec<String> {
        let find = || {
            let root = self.tree(tree).ok()?;
            if folder.as_os_str().is_empty() {
                Some(root)
            } else {
                self.0.find_tree(root.get_path(folder).ok()?.id()).ok()
            }
        };
        find().iter().flatten().map(|entry| String::from_utf8_lossy(entry.name_bytes()).into()).collect()
    }

    pub(super) fn leaves(&self, tree: &TreeId) -> Result<Vec<Leaf>> {
        let mut leaves = Vec::new();
        self.collect(&self.tree(tree)?, &[], &mut leaves)?;
        Ok(leaves)
    }

    fn collect(&self, tree: &Tree, prefix: &[u8], leaves: &mut Vec<Leaf>) -> Result<()> {
        for entry in tree {
            match entry.filemode() as u32 {
                FOLDER => {
                    self.collect(&self.0.find_tree(entry.id())?, &[prefix, entry.name_bytes(), b"/"].concat(), leaves)?
                }
                mode => leaves.push(Leaf {
                    path: [prefix, entry.name_bytes()].concat().into(),
                    mode,
                    id: entry.id().as_bytes().try_into()?,
                }),
            }
        }
        Ok(())
    }

    pub(super) fn paths(&self, tree: &TreeId) -> Result<PathSet> {
        Ok(self.leaves(tree)?.into_iter().map(|leaf| leaf.path.into()).collect())
    }

    pub(super) fn store(&self, kind: ObjectType, bytes: &[u8]) -> Result<[u8; 20]> {
        let (id, database) = (Oid::hash_object(kind, bytes)?, self.0.odb()?);
        // Writing an object that exists would touch its file, which may be a hard link to the user's.
        if !database.exists_ext(id, OdbLookupFlags::NO_REFRESH) {
            database.write(kind, bytes).context(|| "cannot store a snapshot")?;
        }
        Ok(id.as_bytes().try_into()?)
    }

    /// `leaves` must be sorted by path.
    pub(super) fn store_tree(&self, leaves: &[&Leaf]) -> Result<TreeId> {
        self.store_folder(leaves, 0).map(|id| TreeId(hex::encode(id)))
    }

    fn store_folder(&self, leaves: &[&Leaf], prefix: usize) -> Result<[u8; 20]> {
        fn first_part(path: &[u8]) -> &[u8] {
            path.split_inclusive(|byte| *byte == b'/').next().unwrap_or(path)
        }
        let mut bytes = Vec::new();
        for group in leaves.chunk_by(|a, b| first_part(&a.path[prefix..]) == first_part(&b.path[prefix..])) {
            let part = first_part(&group[0].path[prefix..]);
            let (mode, name, id) = match part.strip_suffix(b"/") {
                Some(name) => (FOLDER, name, self.store_folder(group, prefix + part.len())?),
                None => (group[0].mode, part, group[0].id),
            };
            bytes.extend(tree_entry(mode, name, &id));
        }
        self.store(ObjectType::Tree, &bytes)
    }

    /// `tree` must have a file at the leaf's path.
    pub(super) fn with_leaf(&self, tree: &TreeId, leaf: &Leaf) -> Result<TreeId> {
        self.replace_in(&self.tree(tree)?, &leaf.path, leaf).map(|id| TreeId(hex::encode(id)))
    }

    fn replace_in(&self, folder: &Tree, path: &[u8], leaf: &Leaf) -> Result<[u8; 20]> {
        let mut bytes = Vec::new();
        for entry in folder {
            let (mode, id) = match path.strip_prefix(entry.name_bytes()) {
                Some([]) => (leaf.mode, leaf.id),
                Some([b'/', below @ ..]) => (FOLDER, self.replace_in(&self.0.find_tree(entry.id())?, below, leaf)?),
                _ => (entry.filemode() as u32, entry.id().as_bytes().try_into()?),
            };
            bytes.extend(tree_entry(mode, entry.name_bytes(), &id));
        }
        self.store(ObjectType::Tree, &bytes)
    }

    /// `change.base`, with the chosen files as they are in `change.head`.
    pub fn select(&self, change: &Change, is_chosen: impl Fn(&[u8]) -> bool) -> Result<TreeId> {
        let (base, head) = (self.leaves(&change.base)?, self.leaves(&change.head)?);
        let kept = base.iter().filter(|leaf| !is_chosen(&leaf.path));
        self.store_unsorted(kept.chain(head.iter().filter(|leaf| is_chosen(&leaf.path))).collect())
    }

    fn store_unsorted(&self, mut leaves: Vec<&Leaf>) -> Result<TreeId> {
        leaves.sort_by(|a, b| a.path.cmp(&b.path));
        let all: PathSet = leaves.iter().map(|leaf| leaf.path.to_vec()).collect();
        if let Some(leaf) = leaves.iter().find(|leaf| all.has_below(&leaf.path)) {
            let path = String::from_utf8_lossy(&leaf.path);
            return Err(crate::protocol::Error::new(format!("{path} would be both a file and a folder"))
                .hint("Choose its files together."));
        }
        self.store_tree(&leaves)
    }
}

fn tree_entry(mode: u32, name: &[u8], id: &[u8; 20]) -> Vec<u8> {
    [format!("{mode:o} ").as_bytes(), name, b"\0", id].concat()
}
