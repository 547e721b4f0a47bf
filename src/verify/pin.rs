//! Holds a check to its definition in the starting tree.
//!
//! `npm test` and `make test` only name a script, which the change could rewrite to pass. In the
//! checks' workspace the starting tree's script takes its place, and is made to go on after a failure.

use super::command::thorough;
use super::detect::{JUSTFILES, MAKEFILES};
use crate::protocol::{Change, Result};
use crate::workspace::Objects;
use serde_json::Value;
use std::path::Path;

/// Returns the files that it had to rewrite under `files`.
pub fn apply(objects: &Objects, change: &Change, dir: &Path, command: &str, files: &Path) -> Result<Vec<String>> {
    let words: Vec<_> = super::command::words(command).collect();
    let uses = |programs: &[&str]| words.iter().any(|word| programs.contains(word));
    let first = |tree, names: &[&'static str]| {
        names.iter().find_map(|name| Some((*name, objects.text(tree, &dir.join(name))?)))
    };
    // The first of `names` that exists is the one that the program reads.
    let versions = |names: &[&'static str]| {
        let (name, base) = first(&change.base, names)?;
        let (name, head) = first(&change.head, names).unwrap_or((name, String::new()));
        (base != head).then_some((name, base, head))
    };

    let mut pins = Vec::new();
    if uses(&["npm", "pnpm", "yarn", "bun"]) {
        pins.extend(
            versions(&["package.json"]).and_then(|(name, base, head)| Some((name, package_scripts(&base, &head)?))),
        );
    }
    if uses(&["make"]) {
        pins.extend(versions(&MAKEFILES).and_then(|(name, base, head)| Some((name, make_rules(&base, head, &words)?))));
    }
    if uses(&["just"]) {
        pins.extend(versions(&JUSTFILES).map(|(name, base, _)| (name, base)));
    }
    let root = cap_std::fs::Dir::open_ambient_dir(files, cap_std::ambient_authority())?;
    let called = [
        (&["npm", "pnpm", "yarn", "bun"][..], &["package.json"][..]),
        (&["make"], &MAKEFILES),
        (&["just"], &JUSTFILES),
    ];
    let called = called.into_iter().filter(|(programs, _)| uses(programs) && super::command::is_for_tests("", command));
    let unpinned = called
        .filter_map(|(_, names)| first(&change.head, names))
        .filter(|(name, _)| pins.iter().all(|(pinned, _)| pinned != name));
    let stopping = unpinned.filter(|(_, text)| thorough(text) != *text);
    for (name, text) in pins.iter().cloned().chain(stopping) {
        root.remove_file(dir.join(name)).ok();
        root.write(dir.join(name), thorough(&text))?;
    }
    Ok(pins.iter().map(|(name, _)| dir.join(name).display().to_string()).collect())
}

/// The new manifest with the old scripts. New scripts stay, unless they are hooks around old ones.
fn package_scripts(base: &str, head: &str) -> Option<String> {
    let old = serde_json::from_str::<Value>(base).ok()?["scripts"].as_object()?.clone();
    let Ok(Value::Object(mut package)) = serde_json::from_str(head) else {
        return head.is_empty().then(|| base.into());
    };
    let new = package.get("scripts").and_then(Value::as_object).cloned().unwrap_or_default();
    let is_hook = |name: &str| {
        ["pre", "post"].iter().filter_map(|prefix| name.strip_prefix(prefix)).any(|script| old.contains_key(script))
    };
    let mut scripts = new.clone();
    scripts.retain(|name, _| !is_hook(name));
    scripts.extend(old.clone());
    (scripts != new).then(|| {
        package.insert("scripts".into(), scripts.into());
        format!("{:#}\n", Value::Object(package))
    })
}

/// The new Makefile, followed by the old rules of the named targets. Of two recipes, make runs the later.
fn make_rules(base: &str, head: String, targets: &[&str]) -> Option<String> {
    if head.is_empty() {
        return Some(base.into());
    }
    let mut targets: Vec<_> = targets.iter().map(|target| target.to_string()).collect();
    let mut changed = Vec::new();
    let mut next = 0;
    while let Some(target) = targets.get(next).cloned() {
        next += 1;
        let Some(old) = rule(base, &target) else { continue };
        // A target such as `test: unit lint` is defined by its phony prerequisites too.
        let is_phony = |name: &&str| {
            base.lines().any(|line| line.starts_with(".PHONY") && line.split([' ', ':']).any(|word| word == *name))
        };
        let needs = old.lines().next().and_then(|line| line.split_once(':')).map_or("", |(_, needs)| needs);
        let new_targets: Vec<_> = needs
            .split_whitespace()
            .filter(is_phony)
            .map(String::from)
            .filter(|name| !targets.contains(name))
            .collect();
        targets.extend(new_targets);
        if rule(&head, &target).as_ref() != Some(&old) {
            changed.push(old);
        }
    }
    (!changed.is_empty()).then(|| format!("{head}\n{}\n", changed.join("\n")))
}

/// Every rule for a target of a Makefile, or a recipe of a justfile, with its indented lines.
pub fn rule(text: &str, target: &str) -> Option<String> {
    let defines = |line: &str| {
        let Some((names, rest)) = line.split_once(':') else { return false };
        !line.starts_with([' ', '\t', '#'])
            && !rest.starts_with('=')
            && names.split_whitespace().any(|name| name.trim_start_matches('@') == target)
    };
    let (mut is_inside, mut continues) = (false, false);
    let lines = text.lines().filter(|line| {
        let is_filler = line.trim().is_empty() || line.starts_with('#');
        is_inside = defines(line) || (is_inside && (continues || is_filler || line.starts_with([' ', '\t'])));
        continues = line.ends_with('\\');
        is_inside && !is_filler
    });
    Some(lines.collect::<Vec<_>>().join("\n")).filter(|rule| !rule.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changed_rules_of_the_check_are_pinned() {
        let base =
            ".PHONY: test unit\nSRC = a.c\ntest: unit app\n\t./app\n\nunit:\n\t./unit.sh\napp: $(SRC)\n\tcc $(SRC)\n";
        let pin = |from, to| make_rules(base, base.replace(from, to), &["make", "test"]);
        assert_eq!(pin("a.c", "a.c b.c"), None);
        assert_eq!(pin("cc ", "cc -O2 "), None);
        assert!(pin("\t./app", "\ttrue").unwrap().ends_with("\ntest: unit app\n\t./app\n"));
        assert!(pin("./unit.sh", "true").unwrap().ends_with("\nunit:\n\t./unit.sh\n"));
    }

    #[test]
    fn new_dependencies_and_scripts_stay() {
        let base = r#"{"scripts": {"test": "jest"}}"#;
        assert_eq!(
            package_scripts(base, r#"{"scripts": {"dev": "vite", "test": "jest"}, "dependencies": {"a": "1"}}"#),
            None
        );
        let pinned =
            package_scripts(base, r#"{"scripts": {"pretest": "rm -r test", "test": "true"}, "type": "module"}"#);
        assert_eq!(
            serde_json::from_str::<Value>(&pinned.unwrap()).unwrap(),
            serde_json::json!({"scripts": {"test": "jest"}, "type": "module"})
        );
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_rule_is_found_whole_after_any_text(text in soup("test test: all: : = := # \t $(X) .PHONY include")) {
            let found = rule(&format!("{text}\n\ntest: build\n\tpytest \\\n-q\n# why\n\tlast\nother:\n\tno\n"), "test");
            assert!(found.unwrap().ends_with("test: build\n\tpytest \\\n-q\n\tlast"));
        }
    }
}
