//! What Muster is built from may be shipped with it, and is used.

use crate::support::*;

/// MPL-2.0 asks only that changes to its own files be shared.
const ALLOWED: &str =
    "MIT MIT-0 Apache-2.0 ISC BSD-2-Clause BSD-3-Clause 0BSD Zlib BSL-1.0 CC0-1.0 Unicode-3.0 Unicode-DFS-2016 MPL-2.0";

fn is_allowed(licence: &str) -> bool {
    let choices = |part: &str| Vec::from_iter(part.split(['(', ')', '/', ' ']).map(String::from));
    licence.split(" AND ").all(|part| ALLOWED.split(' ').any(|name| choices(part).contains(&name.into())))
}

#[test]
fn every_licence_lets_the_binary_be_shipped() {
    assert!(!["", "GPL-3.0", "(MIT OR Apache-2.0) AND GPL-2.0"].into_iter().any(is_allowed));
    let arguments = "tree --locked --offline --edges normal --prefix none --format {l}|{p}".split(' ');
    let listed = std::process::Command::new(env!("CARGO")).args(arguments).current_dir(ROOT).output().unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    let refused = Vec::from_iter(listed.lines().filter(|line| !is_allowed(line.split('|').next().unwrap())));
    assert!(listed.lines().count() > 100 && refused.is_empty(), "{refused:?}");
}

#[test]
fn no_dependency_is_unused() {
    // Two only choose the features of what another crate brings, and generated code uses the third.
    const UNNAMED: [&str; 3] = ["libz-sys", "crossterm", "tonic-prost"];
    let files = ignore::Walk::new(ROOT).flatten().filter(|file| file.path().extension() == Some("rs".as_ref()));
    let code = String::from_iter(files.map(|file| std::fs::read_to_string(file.path()).unwrap()));
    let manifest: toml::Table = include_str!("../Cargo.toml").parse().unwrap();
    let tables =
        [&manifest].into_iter().chain(manifest["target"].as_table().unwrap().values().filter_map(|it| it.as_table()));
    let lists =
        tables.flatten().filter(|(name, _)| name.ends_with("dependencies")).filter_map(|(_, list)| list.as_table());
    let names = lists.flat_map(|list| list.keys()).filter(|name| !UNNAMED.contains(&name.as_str()));
    let unused = Vec::from_iter(names.filter(|name| !code.contains(&format!("{}::", name.replace('-', "_")))));
    assert!(unused.is_empty(), "{unused:?}");
}
