//! The part of a task's change that a command line names.

use crate::protocol::{Client, Detail, Error, FileDiff, LineKind, Result, Selection, Task, TaskId, text};
use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

#[derive(clap::Args)]
#[group(skip)]
pub struct Choice {
    id: i64,
    /// Only these files or folders, named as in the diff or from here. FILE:@2 is its second hunk;
    /// FILE:+7,-3..5 is an added line and removed ones, by their numbers
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// Refuse unless the task's tree is this one, which you reviewed
    #[arg(long, value_name = "HASH")]
    tree: Option<String>,
}

impl Choice {
    pub fn id(&self) -> TaskId {
        TaskId(self.id)
    }

    pub async fn select(&self, client: &Client) -> Result<(Task, Selection)> {
        let (task, selection) = self.select_if_pending(client).await?;
        let nothing = || Error::new(format!("task {} has no pending change", self.id));
        Ok((task, selection.ok_or_else(nothing)?))
    }

    pub async fn select_if_pending(&self, client: &Client) -> Result<(Task, Option<Selection>)> {
        let task = client.family(self.id()).await?.remove(0);
        let Some(seen) = task.change.clone() else { return Ok((task, None)) };
        if self.tree.as_ref().is_some_and(|tree| tree.is_empty() || !seen.head.0.starts_with(tree)) {
            return Err(Error::new(format!("the task's tree is now {}", seen.head.short())).hint("Review it again."));
        }
        let mut selection = Selection::all(seen.clone());
        if self.paths.is_empty() {
            let selection = task.has_pending_change().then_some(selection);
            return Ok((task, selection));
        }
        let detail = if self.paths.iter().any(|path| path.contains(':')) { Detail::Lines } else { Detail::Counts };
        let files = client.diff(task.id, seen, detail).await?;
        let mut chosen = vec![HashSet::new(); files.len()];
        for given in &self.paths {
            // The files at or below a path, and that path.
            let named = |path: &str| {
                let under = |path: &Path| {
                    Vec::from_iter(
                        (0..files.len()).filter(|index| task.root.join(&files[*index].path).starts_with(path)),
                    )
                };
                // As the diff names it, where nothing of that name is here.
                let from_root = Some(task.root.join(path))
                    .filter(|_| !from_here(path).exists() || !from_here("").starts_with(&task.root));
                [from_here(path)]
                    .into_iter()
                    .chain(from_root)
                    .map(|path| (under(&path), path))
                    .find(|(named, _)| !named.is_empty() && !path.is_empty())
            };
            match (named(given), given.rsplit_once(':').and_then(|(path, parts)| Some((named(path)?, parts)))) {
                (Some((named, path)), _) => {
                    for index in named {
                        chosen[index].extend(files[index].markable());
                        selection
                            .heeded
                            .extend(Some(files[index].path.clone()).filter(|it| task.root.join(it) == path));
                    }
                }
                (None, Some(((named, _), parts))) if named.len() == 1 => {
                    selection.heeded.push(files[named[0]].path.clone());
                    for part in parts.split(',') {
                        chosen[named[0]].extend(lines_of(&files[named[0]], part)?);
                    }
                }
                _ => {
                    let changed = text::some_of(&Vec::from_iter(files.iter().map(|file| &file.path)));
                    return Err(Error::new(format!("task {} has no pending change to {given}", task.id))
                        .hint(format!("It changes: {changed}")));
                }
            }
        }
        files.iter().zip(chosen).for_each(|(file, chosen)| selection.add(file, |index| chosen.contains(&index)));
        Ok((task, Some(selection)))
    }
}

/// The indices of the changed lines that `part` names: a sign, and a number or a range.
fn lines_of(file: &FileDiff, part: &str) -> Result<Vec<usize>> {
    let parse = || {
        let (sign, numbers) = part.split_at_checked(1).filter(|(sign, _)| "@+-".contains(sign))?;
        let (first, last) = numbers.split_once("..").unwrap_or((numbers, numbers));
        Some((sign, first.parse::<u32>().ok()?..=last.parse().ok()?))
    };
    let malformed = || Error::usage(format!("`{part}` names no hunk or line")).hint("Write @2, +7 or -3..5.");
    let ((sign, range), mut hunk) = (parse().ok_or_else(malformed)?, 0);
    let is_named = |index: &usize| {
        let line = &file.lines[*index];
        hunk += u32::from(line.kind == LineKind::Hunk);
        match (sign, line.kind) {
            ("@", _) => line.is_changed() && range.contains(&hunk),
            ("+", LineKind::Added) | ("-", LineKind::Removed) => range.contains(&line.number()),
            _ => false,
        }
    };
    let lines: Vec<_> = (0..file.lines.len()).filter(is_named).collect();
    if lines.is_empty() { Err(Error::new(format!("the change to {} has no {part}", file.path))) } else { Ok(lines) }
}

/// The file need not exist yet, so `..` is resolved by name.
fn from_here(path: &str) -> PathBuf {
    let step = |mut so_far: PathBuf, part: Component| {
        if part == Component::ParentDir {
            so_far.pop();
        } else {
            so_far.push(part);
        }
        so_far
    };
    Path::new(path).components().fold(std::env::current_dir().unwrap_or_default(), step)
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;
    use crate::protocol::{DiffLine, FileStatus};

    proptest::proptest! {
        #[test]
        fn a_part_names_only_changed_lines_of_its_sign(sign in "[@+é-]?", numbers in soup("1 2 .."), length in 0..5usize) {
            use LineKind::{Added, Context, Hunk, Removed};
            let line = |(kind, old, new)| DiffLine { kind, old, new, text: String::new() };
            let lines = [(Hunk, 1, 1), (Removed, 1, 1), (Added, 2, 1), (Context, 2, 2), (Hunk, 9, 9), (Added, 9, 12)].map(line).into();
            let (path, renamed_from, additions, deletions, remark, identity) = Default::default();
            let file = FileDiff { path, status: FileStatus::Modified, renamed_from, additions, deletions, remark, identity, lines };
            let part = String::from_iter(sign.chars().chain(numbers.chars().take(length)));
            let allowed: &[usize] = match &*sign { "@" => &[1, 2, 5], "+" => &[2, 5], "-" => &[1], _ => &[] };
            assert!(lines_of(&file, &part).into_iter().flatten().all(|index| allowed.contains(&index)), "{part}");
        }
    }
}
