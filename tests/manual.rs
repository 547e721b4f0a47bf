//! What the manual shows is what the program takes.

use crate::support::*;
use regex::Regex;
use std::path::{Path, PathBuf};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain([Path::new(ROOT).join("README.md")]).filter(|page| page.extension().unwrap() == "md");
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap())).collect()
}

/// Each match's first group, with its page.
fn found(pattern: &str) -> Vec<(PathBuf, String)> {
    let (pattern, mut all) = (Regex::new(pattern).unwrap(), Vec::new());
    for (page, text) in pages() {
        all.extend(pattern.captures_iter(&text).map(|found| (page.clone(), found[1].to_owned())));
    }
    assert!(all.len() > 10, "{pattern}");
    all
}

#[test]
fn each_command_and_flag_exists() {
    let (world, mut helps) = (World::without_git(&[]), std::collections::HashMap::new());
    let flags = Regex::new("--[a-z-]+").unwrap();
    for (page, line) in found(r"(?m)(?:^|`)muster ((?:[^`#\n\\]|\\\n)+)") {
        let words =
            line.split(' ').take_while(|word| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase()));
        let command = Vec::from_iter(words.take(2)).join(" ");
        let ask = |command: &String| world.sh(&format!("muster help {command}"));
        let help: &String = helps.entry(command).or_insert_with_key(ask);
        for flag in flags.find_iter(&line) {
            assert!(help.contains(flag.as_str()), "{}: muster {line}", page.display());
        }
    }
}

#[test]
fn each_example_of_settings_is_valid() {
    let world = World::without_git(&[]);
    for (_, text) in found(r"(?s)```toml\n(.*?)```") {
        let (file, command) = match &text {
            text if text.starts_with("name =") => ("personas/ada.toml", "persona list"),
            // The workstation reads these.
            text if text.starts_with("inherits =") => {
                let kind = if text.contains("accent") { "theme" } else { "keymap" };
                world.put_home(&format!("muster/{kind}s/mine.toml"), text);
                world.configure("");
                let mut terminal = world.open(&[]);
                terminal.say(&format!("/{kind} mine"));
                eventually(|| world.muster(&["config", "get", kind]).stdout.contains("mine"), || terminal.text());
                terminal.quit();
                continue;
            }
            _ => ("config.toml", "config list"),
        };
        world.put_home(&format!("muster/{file}"), &text);
        assert_eq!(world.sh(&format!("muster {command} 2>&1 > /dev/null")), "", "{text}");
    }
}

#[test]
fn each_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.replace(|letter: char| !letter.is_alphanumeric() && !" -".contains(letter), "");
        kept.trim().to_lowercase().replace(' ', "-")
    };
    for (page, link) in found(r"\]\(([\w./#-]+)\)") {
        let (file, section) = link.split_once('#').unwrap_or((&link, ""));
        let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
        let text = String::from_utf8_lossy(&std::fs::read(file).expect(&link)).into_owned();
        let is_there = text.lines().any(|line| line.starts_with('#') && anchor(line) == section);
        assert!(section.is_empty() || is_there, "{}: {link}", page.display());
    }
}
