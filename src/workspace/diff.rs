//! The difference between two trees: for the screen, and as a patch.

use super::Objects;
use super::objects::{EXECUTABLE, LINK};
use crate::protocol::{Change, Detail, DiffLine, FileDiff, FileStatus, LineKind, Result, TreeId};
use git2::{Delta, Diff, DiffFindOptions, DiffOptions, Patch};

/// Past this a file's lines are counted, but not sent for display.
const LARGEST_SHOWN: usize = 4 << 20;

impl Objects {
    pub fn diff(&self, change: &Change, detail: Detail) -> Result<Vec<FileDiff>> {
        self.each_patch(change, &mut DiffOptions::new(), |patch| describe(patch, detail))
    }

    /// In the form that `git apply` takes, binary files included.
    pub fn patch(&self, change: &Change) -> Result<Vec<u8>> {
        let text = |patch: &mut Patch| Ok(patch.to_buf()?.to_vec());
        Ok(self.each_patch(change, DiffOptions::new().show_binary(true).id_abbrev(40), text)?.concat())
    }

    pub fn changed_paths(&self, base: &TreeId, head: &TreeId) -> Result<Vec<Vec<u8>>> {
        let diff = self.compare(base, head, &mut DiffOptions::new())?;
        Ok(diff.deltas().filter_map(|delta| delta.new_file().path_bytes().map(Vec::from)).collect())
    }

    fn each_patch<T>(
        &self,
        change: &Change,
        options: &mut DiffOptions,
        read: impl Fn(&mut Patch) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut diff = self.compare(&change.base, &change.head, options)?;
        diff.find_similar(Some(DiffFindOptions::new().renames(true).dont_ignore_whitespace(true)))?;
        // A file that becomes a link is a deletion and an addition of one path, and git takes them in that order.
        let mut deltas: Vec<_> = diff.deltas().enumerate().collect();
        deltas.sort_by_key(|(_, delta)| (delta.new_file().path_bytes(), delta.status() != Delta::Deleted));
        let patches = deltas.into_iter().filter_map(|(index, _)| Patch::from_diff(&diff, index).transpose());
        patches.map(|patch| read(&mut patch?)).collect()
    }

    fn compare(&self, base: &TreeId, head: &TreeId, options: &mut DiffOptions) -> Result<Diff<'_>> {
        // Named, or the user's `diff.noprefix` would apply.
        options.old_prefix("a/")?.new_prefix("b/")?.indent_heuristic(true);
        Ok(self.0.diff_tree_to_tree(Some(&self.tree(base)?), Some(&self.tree(head)?), Some(options))?)
    }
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
        lines: if detail == Detail::Lines && !is_too_large { lines(patch)? } else { Vec::new() },
    })
}

fn lines(patch: &Patch) -> Result<Vec<DiffLine>> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_matches('\n').to_owned();
    let mut lines = Vec::new();
    for index in 0..patch.num_hunks() {
        let (hunk, length) = patch.hunk(index)?;
        lines.push(DiffLine { kind: LineKind::Marker, number: None, text: text(hunk.header()) });
        for position in 0..length {
            let line = patch.line_in_hunk(index, position)?;
            let (kind, number) = match line.origin() {
                ' ' => (LineKind::Context, line.new_lineno()),
                '+' => (LineKind::Added, line.new_lineno()),
                '-' => (LineKind::Removed, line.old_lineno()),
                _ => (LineKind::Marker, None),
            };
            lines.push(DiffLine { kind, number, text: text(line.content()) });
        }
    }
    Ok(lines)
}
