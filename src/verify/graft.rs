//! Builds a tree with the code of one tree and the tests of another.

use super::flags::{Outline, serves_tests};
use crate::protocol::{Change, Result, TreeId};
use crate::workspace::Objects;

/// With `only`, just those files count as tests, and each does: a runner's settings, for one.
pub fn tests_onto(objects: &Objects, code: &TreeId, tests: &TreeId, only: Option<&[String]>) -> Result<TreeId> {
    let is_wanted = |path: &str| only.is_none_or(|only| only.iter().any(|other| other == path));
    let is_taken = |path: &str| is_wanted(path) && (serves_tests(path) || (only.is_some() && !path.ends_with(".rs")));
    let change = Change { base: code.clone(), head: tests.clone() };
    let tree = objects.select(&change, |path| is_taken(&String::from_utf8_lossy(path)))?;
    let paths = objects.changed_paths(code, tests)?;
    let spliced = paths.iter().filter_map(|path| {
        let path =
            str::from_utf8(path).ok().filter(|path| path.ends_with(".rs") && is_wanted(path) && !is_taken(path))?;
        let [ours, theirs] = [code, tests].map(|tree| objects.text(tree, path.as_ref()));
        Some((path.to_owned(), splice(path, &ours?, &theirs?)?.into_bytes()))
    });
    objects.with_contents(&tree, spliced)
}

/// Rust keeps tests in the file of their code. Absent if both sides have the same.
fn splice(path: &str, code: &str, tests: &str) -> Option<String> {
    let (ours, theirs) = (Outline::of(path, code).test_items, Outline::of(path, tests).test_items);
    let taken: Vec<_> = theirs.into_iter().map(|item| &tests[item]).collect();
    if ours.iter().map(|item| &code[item.clone()]).eq(taken.iter().copied()) {
        return None;
    }
    let mut text = code.to_owned();
    ours.into_iter().rev().for_each(|item| text.replace_range(item, ""));
    Some(format!("{text}\n{}\n", taken.join("\n")))
}
