//! The difference between two trees: for the screen, and as a patch.

use super::Objects;
use super::folder::PathSet;
use super::objects::{EXECUTABLE, FOLDER, LINK};
use crate::protocol::{Change, Detail, DiffLine, FileDiff, FileStatus, LineKind, Result, TreeId};
use git2::{Delta, DiffFindOptions, DiffOptions, Oid, Patch, Tree};
use rayon::prelude::*;
use std::collections::BTreeMap;

/// Past this a file's lines are counted, but not sent for display.
pub const LARGEST_SHOWN: usize = 4 << 20;
/// From this many files on, threads share the work.
const SHARED_FROM: usize = 32;
const MOST_SHARES: usize = 4;

impl Objects {
    pub fn diff(&self, change: &Change, detail: Detail) -> Result<Vec<FileDiff>> {
        self.each_patch(change, |_| {}, |patch| describe(patch, detail))
    }

    /// In the form that `git apply` takes, binary files included.
    pub fn patch(&self, change: &Change) -> Result<Vec<u8>> {
        let text = |patch: &mut Patch| Ok(patch.to_buf()?.to_vec());
        Ok(self.each_patch(change, |options| _ = options.show_binary(true).id_abbrev(40), text)?.concat())
    }

    pub fn changed_paths(&self, base: &TreeId, head: &TreeId) -> Result<PathSet> {
        let mut paths = Vec::new();
        self.note_changes([Some(self.tree(base)?), Some(self.tree(head)?)], &[], &mut paths)?;
        Ok(PathSet::from_iter(paths))
    }

    /// libgit2 would read every folder. This skips those that are the same on both sides.
    fn note_changes(&self, sides: [Option<Tree>; 2], prefix: &[u8], paths: &mut Vec<Vec<u8>>) -> Result<()> {
        let mut entries = BTreeMap::<(Vec<u8>, bool), [Option<(i32, Oid)>; 2]>::new();
        for (side, tree) in sides.iter().enumerate() {
            for entry in tree.iter().flatten() {
                let key = (entry.name_bytes().to_vec(), entry.filemode() as u32 == FOLDER);
                entries.entry(key).or_default()[side] = Some((entry.filemode(), entry.id()));
            }
        }
        for ((name, is_folder), [old, new]) in entries.into_iter().filter(|(_, [old, new])| old != new) {
            if is_folder {
                let open = |side: Option<(i32, Oid)>| side.map(|(_, id)| self.0.find_tree(id)).transpose();
                self.note_changes([open(old)?, open(new)?], &[prefix, &name, b"/"].concat(), paths)?;
            } else {
                paths.push([prefix, &name].concat());
            }
        }
        Ok(())
    }

    fn each_patch<T: Send>(
        &self,
        change: &Change,
        adjust: impl Fn(&mut DiffOptions) + Sync,
        read: impl Fn(&mut Patch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (paths, store) = (self.changed_paths(&change.base, &change.head)?, self.0.path());
        // libgit2's diffs cannot be shared, so each thread pairs the files for itself, and reads its share of them.
        let shares = if paths.iter().count() < SHARED_FROM { 1 } else { rayon::current_num_threads().min(MOST_SHARES) };
        let read_share = |objects: &Self, share: usize| -> Result<Vec<(usize, T)>> {
            let mut options = options()?;
            adjust(&mut options);
            paths.iter().for_each(|path| _ = options.disable_pathspec_match(true).pathspec(path.as_slice()));
            let (base, head) = (objects.tree(&change.base)?, objects.tree(&change.head)?);
            let mut diff = objects.0.diff_tree_to_tree(Some(&base), Some(&head), Some(&mut options))?;
            diff.find_similar(Some(DiffFindOptions::new().renames(true).dont_ignore_whitespace(true)))?;
            // A file that becomes a link is a deletion and an addition of one path, and git takes them in that order.
            let mut deltas: Vec<_> = diff.deltas().enumerate().collect();
            deltas.sort_by_key(|(_, delta)| (delta.new_file().path_bytes(), delta.status() != Delta::Deleted));
            let ours = deltas.into_iter().enumerate().skip(share).step_by(shares);
            let patches =
                ours.filter_map(|(place, (index, _))| Some((place, Patch::from_diff(&diff, index).transpose()?)));
            patches.map(|(place, patch)| Ok((place, read(&mut patch?)?))).collect()
        };
        let parts = match shares {
            // An empty list of paths would stand for all.
            _ if paths.is_empty() => Vec::new(),
            1 => vec![read_share(self, 0)?],
            _ => (0..shares)
                .into_par_iter()
                .map(|share| read_share(&Self::open(store)?, share))
                .collect::<Result<_>>()?,
        };
        let mut all = Vec::from_iter(parts.into_iter().flatten());
        all.sort_by_key(|(place, _)| *place);
        Ok(all.into_iter().map(|(_, value)| value).collect())
    }
}

/// Lines are chosen in one diff and applied from another, so all must cut alike.
pub(super) fn options() -> Result<DiffOptions> {
    let mut options = DiffOptions::new();
    // Named, or the user's `diff.noprefix` would apply.
    options.old_prefix("a/")?.new_prefix("b/")?.indent_heuristic(true);
    Ok(options)
}

fn describe(patch: &Patch, detail: Detail) -> Result<FileDiff> {
    let delta = patch.delta();
    let (old, new) = (delta.old_file(), delta.new_file());
    let name = |file: &git2::DiffFile| String::from_utf8_lossy(file.path_bytes().unwrap_or_default()).into_owned();
    let status = match delta.status() {
        Delta::Added => FileStatus::Added,
        Delta::Deleted => FileStatus::Deleted,
        Delta::Renamed => FileStatus::Renamed,
        _ => FileStatus::Modified,
    };
    let is_too_large = detail == Detail::Lines && patch.size(true, false, false) > LARGEST_SHOWN;
    let mode = match u32::from(new.mode()) {
        _ if old.mode() == new.mode() || !new.exists() => None,
        LINK => Some("symbolic link".to_owned()),
        EXECUTABLE => Some("executable".to_owned()),
        _ => old.exists().then(|| "now a plain file".to_owned()),
    };
    let binary = delta.flags().is_binary().then(|| format!("binary, {} → {} bytes", old.size(), new.size()));
    let remarks: Vec<_> =
        [mode, binary, is_too_large.then(|| "too large to show".into())].into_iter().flatten().collect();
    let (_, additions, deletions) = patch.line_stats()?;
    Ok(FileDiff {
        path: name(&new),
        status,
        renamed_from: (status == FileStatus::Renamed).then(|| name(&old)),
        additions,
        deletions,
        remark: (!remarks.is_empty()).then(|| remarks.join(", ")),
        identity: format!("{} {:?} {} {:?}", old.id(), old.mode(), new.id(), new.mode()),
        lines: if detail == Detail::Lines && !is_too_large { lines(patch)? } else { Vec::new() },
    })
}

fn lines(patch: &Patch) -> Result<Vec<DiffLine>> {
    // The strict conversion is several times as fast.
    let text = |bytes: &[u8]| {
        str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into).trim_matches('\n').to_owned()
    };
    let (context, added, removed) = patch.line_stats()?;
    let mut lines = Vec::with_capacity(context + added + removed + patch.num_hunks());
    for index in 0..patch.num_hunks() {
        let (hunk, length) = patch.hunk(index)?;
        // A side without lines is numbered by the line before.
        let first = |start: u32, count: u32| start + u32::from(count == 0);
        let (mut old, mut new) = (first(hunk.old_start(), hunk.old_lines()), first(hunk.new_start(), hunk.new_lines()));
        let header = text(hunk.header());
        let within = header.splitn(3, "@@").nth(2).unwrap_or_default().trim().into();
        lines.push(DiffLine { kind: LineKind::Hunk, old, new, text: within });
        for position in 0..length {
            let line = patch.line_in_hunk(index, position)?;
            let (kind, steps) = match line.origin() {
                ' ' => (LineKind::Context, (1, 1)),
                '+' => (LineKind::Added, (0, 1)),
                '-' => (LineKind::Removed, (1, 0)),
                _ => (LineKind::NoNewline, (0, 0)),
            };
            lines.push(DiffLine { kind, old, new, text: text(line.content()) });
            (old, new) = (old + steps.0, new + steps.1);
        }
    }
    Ok(lines)
}
