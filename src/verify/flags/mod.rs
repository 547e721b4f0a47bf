//! Reads a change for signs that it weakens the checks.
//!
//! What the diff alone proves is a flag. What honest work also does, such as replacing a test, is a
//! doubt: it becomes a flag only if the tests as they were fail on the new code.

mod assertion;
mod harness;
mod language;
mod outline;
mod weakening;

pub use language::{Language, serves_tests};
pub use outline::Outline;

use super::command;
use super::detect::{JUSTFILES, MAKEFILES};
use crate::protocol::{Change, CheckSpec, Flag, Result};
use crate::workspace::Objects;
use rayon::prelude::*;
use std::collections::HashSet;
use std::path::Path;

#[derive(Default)]
pub struct Findings {
    pub flags: Vec<Flag>,
    pub doubts: Vec<Doubt>,
    /// The path and name of each new test.
    pub added: Vec<(String, String)>,
    /// The names of the tests that were altered or removed.
    pub edited: Vec<String>,
    /// Some test code that was there has been altered.
    pub edits_tests: bool,
}

pub struct Doubt {
    pub flag: Flag,
    /// Absent where it could bear on any test.
    pub test: Option<String>,
}

/// One changed file. A side that does not exist is empty.
struct Edit {
    path: String,
    old: String,
    new: String,
}

pub fn read(objects: &Objects, change: &Change, checks: &[CheckSpec]) -> Result<Findings> {
    let mut commands = Vec::from_iter(checks.iter().map(|check| &*check.command)).join("\n");
    for name in MAKEFILES.iter().chain(&JUSTFILES).chain(&["package.json"]) {
        let script =
            objects.text(&change.base, Path::new(name)).and_then(|text| harness::script_of(name, &text, &commands));
        commands.extend(script.map(|script| format!("\n{script}")));
    }
    let matters = |path: &String| {
        Language::of(path).is_some()
            || serves_tests(path)
            || pattern!(
                r"(?i)\.(toml|ini|cfg|work)$|(package|config|workspace|mocharc)\.(json|ya?ml)$|(make|just)file$|config$"
            )
            .is_match(path)
            || command::words(&commands).any(|word| word.ends_with(path))
    };
    let paths = objects.changed_paths(&change.base, &change.head)?;
    let edit = |path: String| {
        let [old, new] = [&change.base, &change.head]
            .map(|tree| objects.text(tree, path.as_ref()).unwrap_or_default().replace("\r\n", "\n"));
        Edit { path, old, new }
    };
    let edits: Vec<_> = paths.names().into_iter().filter(matters).map(edit).collect();
    let tests = || Vec::from_iter(objects.files(&change.base).into_iter().filter(|path| serves_tests(path)));
    Ok(judge(&edits, &commands, &tests))
}

fn judge(edits: &[Edit], commands: &str, tests: &dyn Fn() -> Vec<String>) -> Findings {
    let units = |side: fn(&Edit) -> &String| -> Vec<_> {
        edits.par_iter().flat_map_iter(|edit| Outline::of(&edit.path, side(edit)).units).collect()
    };
    let (old, new) = (units(|edit| &edit.old), units(|edit| &edit.new));
    let kept: HashSet<_> = new.iter().map(|unit| (&unit.words, unit.skip)).collect();
    let edits_tests = old.iter().any(|unit| !kept.contains(&(&unit.words, unit.skip)))
        || edits
            .iter()
            .any(|edit| serves_tests(&edit.path) && (Language::of(&edit.path).is_none() || edit.old.is_empty()));
    let mut findings = Findings { edits_tests, ..Findings::default() };
    weakening::compare(&old, &new, &vanished(edits, &old), &mut findings);
    edits.iter().for_each(|edit| harness::judge(edit, commands, tests, &mut findings));
    findings
}

/// What the code under test defined and no longer mentions. Its tests go with it.
fn vanished(edits: &[Edit], tests: &[outline::Unit]) -> HashSet<String> {
    let code = || edits.iter().filter(|edit| Language::of(&edit.path).is_some() && !serves_tests(&edit.path));
    let definition =
        pattern!(r"\b(?:fn|def|class|struct|enum|trait|type|function|func(?: \([^)]*\))?|export const) (\w+)");
    let defined = code().flat_map(|edit| definition.captures_iter(&edit.old)).map(|found| found[1].to_owned());
    let mut names: HashSet<_> = defined.collect();
    tests.iter().for_each(|unit| _ = names.remove(&unit.name));
    for edit in code() {
        edit.new.split(|c: char| !c.is_alphanumeric() && c != '_').for_each(|word| _ = names.remove(word));
    }
    names
}

#[cfg(test)]
mod tests;
