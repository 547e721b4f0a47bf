//! Three-way merges of trees.

use super::Objects;
use crate::protocol::{Result, TreeId};
use git2::{IndexEntry, MergeFileOptions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnConflict {
    /// The whole result is `ours`, unchanged.
    Refuse,
    /// Each file in conflict stays as in `ours`.
    KeepOurs,
    /// Text files in conflict get conflict markers. Other files stay as in `ours`.
    Mark,
}

#[derive(Clone, Debug)]
pub struct Merged {
    pub tree: TreeId,
    pub conflicts: Vec<String>,
}

impl Merged {
    pub(super) fn is_refused(&self, on_conflict: OnConflict) -> bool {
        on_conflict == OnConflict::Refuse && !self.conflicts.is_empty()
    }
}

impl Objects {
    pub fn merge(&self, ancestor: &TreeId, ours: &TreeId, theirs: &TreeId, on_conflict: OnConflict) -> Result<Merged> {
        if ours == ancestor || theirs == ancestor || ours == theirs {
            return Ok(Merged { tree: if ours == ancestor { theirs } else { ours }.clone(), conflicts: Vec::new() });
        }
        let mut index = self.0.merge_trees(&self.tree(ancestor)?, &self.tree(ours)?, &self.tree(theirs)?, None)?;
        let sides = index.conflicts()?.collect::<Result<Vec<_>, _>>()?;
        let mut conflicts: Vec<String> = sides
            .iter()
            .filter_map(|sides| sides.our.as_ref().or(sides.their.as_ref()).or(sides.ancestor.as_ref()))
            .map(|entry| String::from_utf8_lossy(&entry.path).into())
            .collect();
        conflicts.dedup();
        if on_conflict == OnConflict::Refuse && !conflicts.is_empty() {
            return Ok(Merged { tree: ours.clone(), conflicts });
        }
        for sides in sides {
            for entry in [&sides.ancestor, &sides.our, &sides.their].into_iter().flatten() {
                // Several sides share one path, and only the first removal finds it.
                index.conflict_remove(super::folder::as_path(&entry.path)).ok();
            }
            let Some(mut kept) = sides.our else { continue };
            if let (OnConflict::Mark, Some(ancestor), Some(theirs)) = (on_conflict, &sides.ancestor, &sides.their)
                && let Some(marked) = self.mark(ancestor, &kept, theirs)?
            {
                kept.id = marked;
            }
            index.add(&IndexEntry { flags: 0, ..kept })?;
        }
        Ok(Merged { tree: TreeId(index.write_tree_to(&self.0)?.to_string()), conflicts })
    }

    fn mark(&self, ancestor: &IndexEntry, ours: &IndexEntry, theirs: &IndexEntry) -> Result<Option<git2::Oid>> {
        for entry in [ancestor, ours, theirs] {
            if entry.mode == super::objects::LINK || self.0.find_blob(entry.id)?.is_binary() {
                return Ok(None);
            }
        }
        let mut options = MergeFileOptions::new();
        options.our_label("agent")?.their_label("user")?;
        Ok(Some(self.0.blob(self.0.merge_file_from_index(ancestor, ours, theirs, Some(&mut options))?.content())?))
    }
}
