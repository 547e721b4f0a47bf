//! Trees that hold a part of a change, down to single lines.

use super::Objects;
use super::diff::options;
use crate::protocol::{Change, Error, Lines, Result, Selection, TreeId, align};
use git2::Patch;
use std::collections::HashSet;

impl Objects {
    /// Base, with what is selected. A file that is taken in part keeps its old name and mode.
    pub fn take(&self, selection: &Selection) -> Result<TreeId> {
        self.part(selection, true)
    }

    /// Head, without what is selected. A file that is dropped in part keeps its new name and mode.
    pub fn without(&self, selection: &Selection) -> Result<TreeId> {
        self.part(selection, false)
    }

    fn part(&self, selection: &Selection, applies_chosen: bool) -> Result<TreeId> {
        let Change { base, head } = &selection.seen;
        let (from, to) = if applies_chosen { (base, head) } else { (head, base) };
        if selection.is_all() {
            return Ok(to.clone());
        }
        let named: HashSet<_> = selection.paths.iter().map(String::as_str).collect();
        let tree = match named.is_empty() {
            true => from.clone(),
            false => self.select(&Change { base: from.clone(), head: to.clone() }, |path| {
                named.contains(&*String::from_utf8_lossy(path))
            })?,
        };
        let edit = |lines: &Lines| {
            let old_path = lines.renamed_from.as_ref().unwrap_or(&lines.path);
            let (old, new) = (self.file(base, old_path.as_bytes())?, self.file(head, lines.path.as_bytes())?);
            let (path, own) = if applies_chosen { (old_path, &old) } else { (&lines.path, &new) };
            let absent = || {
                Error::new(format!("{path} is not in the change"))
                    .hint("A name that is not UTF-8 goes only with all of it.")
            };
            let mode = own.as_ref().or(old.as_ref()).or(new.as_ref()).ok_or_else(absent)?.0;
            let (removed, added): (HashSet<_>, HashSet<_>) =
                (lines.removed.iter().collect(), lines.added.iter().collect());
            let [old, new] = [old, new].map(|file| file.unwrap_or_default().1);
            let content = weave(
                &old,
                &new,
                |line| removed.contains(&line) == applies_chosen,
                |line| added.contains(&line) == applies_chosen,
            )?;
            Ok((path.clone().into_bytes(), Some((mode, content))))
        };
        self.edited(&tree, selection.lines.iter().map(edit).collect::<Result<Vec<_>>>()?)
    }
}

/// `old`, with those of the diff's removals and additions that are to be made.
fn weave(old: &[u8], new: &[u8], removes: impl Fn(u32) -> bool, adds: impl Fn(u32) -> bool) -> Result<Vec<u8>> {
    let patch = Patch::from_buffers(old, None, new, None, Some(&mut options()?))?;
    let (mut removed, mut added) = (HashSet::new(), HashSet::new());
    for hunk in 0..patch.num_hunks() {
        for position in 0..patch.num_lines_in_hunk(hunk)? {
            let line = patch.line_in_hunk(hunk, position)?;
            removed.extend(line.old_lineno().filter(|_| line.origin() == '-'));
            added.extend(line.new_lineno().filter(|_| line.origin() == '+'));
        }
    }
    let [mut old, mut new] = [old, new].map(|text| (1..).zip(text.split_inclusive(|byte| *byte == b'\n')).peekable());
    let mut kept: Vec<&[u8]> = Vec::new();
    loop {
        let going: Vec<_> = std::iter::from_fn(|| old.next_if(|(number, _)| removed.contains(number))).collect();
        let coming: Vec<_> = std::iter::from_fn(|| new.next_if(|(number, _)| added.contains(number))).collect();
        let texts =
            [&going, &coming].map(|lines| Vec::from_iter(lines.iter().map(|(_, line)| String::from_utf8_lossy(line))));
        let [before, after] = texts.each_ref().map(|lines| Vec::from_iter(lines.iter().map(|line| &**line)));
        // A line that replaces another takes its place, so that choosing one pair of several keeps the order.
        for (left, right) in align(&before, &after) {
            kept.extend(left.map(|index| going[index]).filter(|(number, _)| !removes(*number)).map(|(_, line)| line));
            kept.extend(right.map(|index| coming[index]).filter(|(number, _)| adds(*number)).map(|(_, line)| line));
        }
        let Some(((_, common), _)) = old.next().zip(new.next()) else { break };
        kept.push(common);
    }
    // A last line without an ending needs one once another follows it.
    let ending: &[u8] = if kept.iter().any(|line| line.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
    let parts = kept
        .iter()
        .enumerate()
        .map(|(index, line)| [*line, if line.ends_with(b"\n") || index + 1 == kept.len() { b"" } else { ending }]);
    Ok(parts.flatten().flatten().copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chosen_line_lands_where_it_belongs() {
        for (old, new, removed, added, expected) in [
            ("a = 1\nb = 1\n", "a = 2\nb = 2\n", &[1][..], &[1][..], "a = 2\nb = 1\n"),
            ("let total = 1;\n", "// why\nlet total = 2;\n", &[], &[1], "// why\nlet total = 1;\n"),
            ("a\r\nb", "a\r\nb\r\nc", &[], &[3], "a\r\nb\r\nc"),
            ("a\nb\n", "", &[2], &[], "a\n"),
        ] {
            let woven =
                weave(old.as_bytes(), new.as_bytes(), |line| removed.contains(&line), |line| added.contains(&line));
            assert_eq!(String::from_utf8(woven.unwrap()).unwrap(), expected);
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn all_lines_give_the_new_file_and_none_the_old(old in soup("a\n b\n c"), new in soup("a\n b\n c")) {
            let [old, new] = [old, new].map(|text| text.replace('\0', "").into_bytes());
            assert_eq!(weave(&old, &new, |_| true, |_| true).unwrap(), new);
            assert_eq!(weave(&old, &new, |_| false, |_| false).unwrap(), old);
        }
    }
}
