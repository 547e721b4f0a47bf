//! A module imports only from floors below its own.

use std::path::Path;

const FLOORS: [&[&str]; 9] = [
    &["protocol"],
    &["config", "store", "process"],
    &["provider", "workspace"],
    &["verify", "memory", "web"],
    &["tools"],
    &["agent"],
    &["engine"],
    &["tui", "host"],
    &["cli"],
];

fn floor(module: &str) -> usize {
    FLOORS.iter().position(|modules| modules.contains(&module)).unwrap_or_else(|| panic!("`{module}` has no floor"))
}

/// `depth` is how many `super`s lead from the file to the crate's root.
fn violations(module: &str, depth: usize, source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]").next().unwrap();
    let imports = regex::Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth}}})(\w+|\{{[^;]*\}})")).unwrap();
    let first_word = |path: &str| path.trim_matches(['{', '}', ' ', '\n']).split("::").next().unwrap().to_owned();
    let targets: Vec<_> =
        imports.captures_iter(code).flat_map(|found| found[1].split(',').map(first_word).collect::<Vec<_>>()).collect();
    let is_allowed = |target: &String| match module {
        _ if target == module || !FLOORS.concat().contains(&target.as_str()) => true,
        "tui" | "host" => ["protocol", "config"].contains(&target.as_str()),
        _ => floor(target) < floor(module),
    };
    let mut found: Vec<_> = targets.into_iter().filter(|target| !is_allowed(target)).collect();
    for (word, owners) in [
        ("ratatui", "tui"),
        ("rusqlite", "store"),
        ("git2", "workspace"),
        ("reqwest", "provider web"),
        ("println!", "cli"),
    ] {
        found.extend((!owners.contains(module) && code.contains(word)).then(|| word.into()));
    }
    found
}

#[test]
fn imports_point_downwards() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut count = 0;
    for file in ignore::Walk::new(&src).flatten().filter(|file| file.path().extension() == Some("rs".as_ref())) {
        let parts: Vec<_> = file.path().strip_prefix(&src).unwrap().iter().map(|part| part.to_str().unwrap()).collect();
        if let [module, .., name] = parts[..] {
            floor(module);
            let found = violations(
                module,
                parts.len() - usize::from(name == "mod.rs"),
                &std::fs::read_to_string(file.path()).unwrap(),
            );
            assert!(found.is_empty(), "{} uses {found:?}", file.path().display());
            count += 1;
        }
    }
    assert!(count > 50);
}

#[test]
fn the_rule_catches_each_way_of_breaking_it() {
    assert_eq!(violations("store", 2, "use crate::config::Paths; use crate::protocol::Task;"), ["config"]);
    assert_eq!(violations("verify", 2, "use crate::{process, tools::Rule};"), ["tools"]);
    assert_eq!(violations("agent", 1, "fn f() { super::engine::start() }"), ["engine"]);
    assert_eq!(violations("tui", 2, "use crate::store::Store;"), ["store"]);
    assert_eq!(violations("engine", 2, "use ratatui::Frame;"), ["ratatui"]);
}
