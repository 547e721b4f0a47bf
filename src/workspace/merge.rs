//! Three-way merges of trees.

use super::Objects;
use super::folder::as_path;
use crate::protocol::{Change, Conflict, Result, TreeId};
use git2::{IndexEntry, MergeFileInput, MergeFileOptions};

const OURS: &str = "agent";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnConflict {
    /// The whole result is `ours`, unchanged.
    Refuse,
    /// Each file in conflict stays as in `ours`.
    KeepOurs,
    /// Text files in conflict get conflict markers. Any other is as in `theirs`, unless that deletes it.
    Mark,
}

#[derive(Clone, Debug)]
pub struct Merged {
    pub tree: TreeId,
    pub conflicts: Vec<String>,
}

impl Merged {
    pub fn is_refused(&self, on_conflict: OnConflict) -> bool {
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
                index.conflict_remove(as_path(&entry.path)).ok();
            }
            let kept = match (on_conflict, sides.our, sides.their) {
                (OnConflict::Mark, Some(ours), Some(theirs)) => Some(IndexEntry {
                    id: self.mark(sides.ancestor.as_ref(), &ours, &theirs)?.unwrap_or(theirs.id),
                    ..theirs
                }),
                (OnConflict::Mark, ours, theirs) => theirs.or(ours),
                (_, ours, _) => ours,
            };
            let Some(kept) = kept else { continue };
            index.add(&IndexEntry { flags: 0, ..kept })?;
        }
        Ok(Merged { tree: TreeId(index.write_tree_to(&self.0)?.to_string()), conflicts })
    }

    /// Where `theirs` and `ours` clash, as a reader needs to see it.
    pub fn conflicts(&self, ancestor: &TreeId, ours: &TreeId, theirs: &TreeId) -> Result<Vec<Conflict>> {
        let Merged { tree, conflicts } = self.merge(ancestor, ours, theirs, OnConflict::Mark)?;
        let describe = |path: String| {
            let (text, mut is_inside) = (self.text(&tree, path.as_ref()).unwrap_or_default(), false);
            let marked = text.lines().filter(|line| {
                let is_shown = is_inside || line.starts_with("<<<<<<< ");
                is_inside = is_shown && !line.starts_with(">>>>>>> ");
                is_shown
            });
            let excerpt = marked.take(40).collect::<Vec<_>>().join("\n");
            Conflict {
                path,
                excerpt: if excerpt.is_empty() {
                    "One side deletes or moves it, or it is not text.".into()
                } else {
                    excerpt
                },
            }
        };
        Ok(conflicts.into_iter().map(describe).collect())
    }

    /// The files to which a change adds the markers of [`OnConflict::Mark`].
    pub fn newly_marked(&self, change: &Change) -> Result<Vec<String>> {
        let opening = format!("<<<<<<< {OURS}");
        let is_marked = |tree: &TreeId, path: &[u8]| {
            self.text(tree, as_path(path)).is_some_and(|text| text.lines().any(|line| line == opening))
        };
        let paths = self.changed_paths(&change.base, &change.head)?;
        Ok(paths.only(|path| is_marked(&change.head, path) && !is_marked(&change.base, path)).names())
    }

    fn mark(&self, ancestor: Option<&IndexEntry>, ours: &IndexEntry, theirs: &IndexEntry) -> Result<Option<git2::Oid>> {
        let mut texts = [Vec::new(), Vec::new(), Vec::new()];
        for (text, entry) in texts.iter_mut().zip([ancestor, Some(ours), Some(theirs)]) {
            let Some(entry) = entry else { continue };
            let blob = self.0.find_blob(entry.id)?;
            if entry.mode == super::objects::LINK || blob.is_binary() {
                return Ok(None);
            }
            *text = blob.content().into();
        }
        let [ancestor, ours, theirs] = texts.each_ref().map(|text| {
            let mut input = MergeFileInput::new();
            input.content(text);
            input
        });
        let mut options = MergeFileOptions::new();
        options.our_label(OURS)?.their_label("user")?;
        Ok(Some(self.0.blob(git2::merge_file(&ancestor, &ours, &theirs, Some(&mut options))?.content())?))
    }
}
