//! Changes to the scripts and settings that decide which tests run.

use super::language::serves_tests;
use super::{Doubt, Edit, Findings};
use crate::protocol::{Flag, FlagKind};
use crate::verify::detect::{JUSTFILES, MAKEFILES};
use crate::verify::{command, pin};
use std::collections::BTreeSet;
use toml::Table;

/// `commands` is the text of the checks, with the scripts that they call. `tests` lists the starting tree's test files.
pub fn judge(edit: &Edit, commands: &str, tests: &dyn Fn() -> Vec<String>, findings: &mut Findings) {
    let Edit { path, old, new } = edit;
    let name = path.rsplit('/').next().unwrap_or(path);
    let script = |text: &str| script_of(name, text, commands);
    let is_called = !old.is_empty() && command::words(commands).any(|word| word.trim_start_matches("./") == path);
    let is_settings = pattern!(
        r"^(pyproject\.toml|pytest\.(ini|toml)|setup\.cfg|tox\.ini|conftest\.py|package\.json|(jest|vitest|vite)\.(config|workspace)\.\w+|\.mocharc\.\w+|nextest\.toml)$"
    )
    .is_match(name);
    let is_manifest =
        pattern!(r"(^|/)(Cargo\.toml|\.cargo/config(\.toml)?|pnpm-workspace\.yaml|go\.work)$").is_match(path);

    let certain = match name {
        ".muster.toml" => muster_checks(old, new),
        "Cargo.toml" => cargo_switches(old, new),
        _ if is_called && new.is_empty() => None,
        _ if is_called && super::Language::of(path).is_none() => does_less(old, new),
        _ => script(old)
            .filter(|_| !new.is_empty())
            .and_then(|before| does_less(&before, &script(new).unwrap_or_default())),
    };
    let certain = certain.or_else(|| is_settings.then(|| narrows(old, new, tests)).flatten());
    let flag =
        |what: &str| Flag { kind: FlagKind::CheckWeakened, path: Some(path.clone()), line: None, detail: what.into() };
    let tricks = |text: &str| {
        let trick = pattern!(
            r"os\._exit|sys\.exit|process\.exit|os\.Exit\(0|process::exit|func TestMain|macro_rules! \w*assert|def (assert[A-Z]\w*|fail|run|load_tests|pytest_\w+)\(|\b(expect|assert\w*|it|test|toBe\w*|toEqual)\s*[=:][^=]|expect\.extend|collect_ignore|recover\(\)|flag\.Set\(|__test__|failureException"
        );
        trick.find_iter(text).count()
    };
    let tolerances = |text: &str| {
        Vec::from_iter(
            pattern!(r"(?im)^[\w ]*(eps|tol|delta|precision|margin)\w*[\w: ]*= *[\d.e-]+")
                .find_iter(text)
                .map(|it| it.as_str().to_owned()),
        )
    };
    let settings = |text: &str| match serde_json::from_str::<serde_json::Value>(text) {
        Ok(package) => ["jest", "mocha", "ava", "workspaces"].map(|key| package[key].to_string()).into(),
        Err(_) => Vec::from_iter(
            pattern!(r"(?m)^.*(test|members|exclude|harness|runner|features|packages).*$")
                .find_iter(text)
                .map(|it| it.as_str().to_owned()),
        ),
    };
    let doubt = match () {
        () if certain.is_some() => {
            return findings.flags.extend(certain.map(|what| flag(&format!("the check {what}"))));
        }
        () if is_called || script(old) != script(new) => "the check's script changed",
        () if serves_tests(path) && tricks(new) > tricks(old) => "the test code now interferes with its runner",
        () if serves_tests(path) && !old.is_empty() && tolerances(old) != tolerances(new) => {
            "the tests' tolerance changed"
        }
        () if serves_tests(path) && super::Language::of(path).is_none() && new.len() < old.len() => {
            "test data was removed"
        }
        () if is_settings && !["package.json", "pyproject.toml", "conftest.py"].contains(&name) => {
            "the runner's settings changed"
        }
        () if (is_settings || is_manifest)
            && !serves_tests(path)
            && (settings(old) != settings(new) || selection(old) != selection(new)) =>
        {
            "the runner's settings changed"
        }
        () => return,
    };
    findings.doubts.push(Doubt { flag: flag(doubt), test: None });
}

/// What a manifest or a Makefile runs for the checks, or for `test`.
pub fn script_of(name: &str, text: &str, commands: &str) -> Option<String> {
    let scripts = (name == "package.json").then(|| serde_json::from_str::<serde_json::Value>(text).ok()).flatten();
    let definition = |target: &str| match &scripts {
        Some(package) => package["scripts"][target].as_str().map(String::from),
        None => (MAKEFILES.contains(&name) || JUSTFILES.contains(&name)).then(|| pin::rule(text, target))?,
    };
    let mut ahead: Vec<String> = command::words(commands).chain(["test"]).map(Into::into).collect();
    let (mut seen, mut parts) = (BTreeSet::new(), Vec::new());
    while let Some(target) = ahead.pop() {
        if let Some(body) = seen.insert(target.clone()).then(|| definition(&target)).flatten() {
            ahead.extend(
                command::words(&body).map(Into::into).chain(["pre", "post"].map(|hook| format!("{hook}{target}"))),
            );
            parts.push(body);
        }
    }
    (!parts.is_empty()).then(|| parts.join("\n"))
}

/// How the command lines `new` run fewer tests than `old`, or hide their failure.
fn does_less(old: &str, new: &str) -> Option<String> {
    let [old, new] = [old, new].map(|text| pattern!(r"(?m)(^|\s)#.*$|\\\n").replace_all(text, " ").into_owned());
    let runs = |text: &str| -> Vec<String> {
        let parts =
            pattern!(r"&&|\|\|?|;|\n").split(text).filter(|part| !pattern!(r"^[\s@]*(echo|printf)\b").is_match(part));
        parts.filter_map(|part| Some(part[command::runner(part)?.end..].to_owned())).collect()
    };
    let (before, after) = (runs(&old), runs(&new));
    let muffles = |text: &str| {
        pattern!(r"(?m)\|\|\s*(true|:|exit 0|echo)|(^|;)\s*(true|exit 0)\s*(;|$)|set \+e|^\t@?-|--passWithNoTests")
            .find_iter(text)
            .count()
    };
    let does_nothing = pattern!(r"&&|;|\n")
        .split(&new)
        .all(|part| pattern!(r"^[\s@]*($|echo|printf|true|exit|:|set |[\w.-]+:)").is_match(part));
    if muffles(&new) > muffles(&old) {
        return Some("now passes whatever the tests do".into());
    }
    // A runner that Muster does not know may have taken the old one's place.
    let is_no_runner = pattern!(
        r"^[\s@]*($|echo|printf|true|exit|:|set |cd |[\w.-]+:|ls|eslint|tsc|standard|prettier|ruff|flake8|mypy|cargo|go |python3? -m)"
    );
    let has_successor =
        pattern!(r"&&|;|\n").split(&new).any(|part| !old.contains(part.trim()) && !is_no_runner.is_match(part));
    if (after.is_empty() && !before.is_empty() && !has_successor)
        || (does_nothing && old != new && !old.trim().is_empty())
    {
        return Some("no longer runs the tests".into());
    }
    let words = |runs: &[String]| -> BTreeSet<String> {
        runs.iter().flat_map(|run| run.split_whitespace()).map(|word| word.trim_matches(['"', '\'']).into()).collect()
    };
    let narrowing = pattern!(
        r"^(-[ktgu]|-run|-skip|-short|--(deselect|ignore|ignore-glob|collect-only|co|lf|skip|no-run|lib|bins|doc|test|exclude|grep|shard|changed|onlyChanged|listTests|updateSnapshot|test-?(?i:name|path|skip)[\w-]*))(=|$)"
    );
    let (known, given) = (words(&before), words(&after));
    let is_file =
        |word: &str| pattern!(r"^[\w./][\w./-]*(\.(py|[cm]?[jt]sx?)|::\w+)$").is_match(word) && serves_tests(word);
    let had_files = known.iter().any(|word| is_file(word));
    let added = given.difference(&known).find(|word| narrowing.is_match(word) || (is_file(word) && !had_files));
    added.filter(|_| !before.is_empty() && after.len() <= before.len()).map(|word| format!("is narrowed with {word}"))
}

/// The values of the settings that choose tests, in TOML, INI, JSON or JavaScript.
fn selection(text: &str) -> BTreeSet<(String, String)> {
    let setting = pattern!(
        r#"(?m)\b(addopts|testpaths|python_(?:files|functions|classes)|norecursedirs|collect_ignore\w*|test(?:Match|Regex|PathIgnorePatterns|NamePattern)|modulePathIgnorePatterns|roots|include|exclude|default-filter|(?:default-)?members)["']?\s*[:=]\s*(\[[^\]]*\]|.*(?:\n[ \t]+[^\s=:]+(?:=.*)?$)*)"#
    );
    let values = |found: regex::Captures| {
        let words = found[2].split(|c: char| c.is_whitespace() || "[],\"'".contains(c)).filter(|word| !word.is_empty());
        words.map(|word| (found[1].to_owned(), word.to_owned())).collect::<Vec<_>>()
    };
    setting.captures_iter(text).flat_map(values).collect()
}

/// A setting that newly leaves out tests which exist.
fn narrows(old: &str, new: &str, tests: &dyn Fn() -> Vec<String>) -> Option<String> {
    let (before, after) = (selection(old), selection(new));
    let options = |settings: &BTreeSet<(String, String)>| {
        settings
            .iter()
            .filter(|(key, _)| key == "addopts")
            .fold("pytest".to_owned(), |line, (_, word)| format!("{line} {word}"))
    };
    let excludes = |(key, value): &&(String, String)| {
        let stem = value.replace("<rootDir>", "").replace(['*', '\\', '$'], "");
        let stem = stem.trim_matches(['/', '.']);
        let names_tests = || stem.len() > 5 && tests().iter().any(|path| path.contains(stem));
        ["testNamePattern", "default-filter"].contains(&&**key)
            || (pattern!(r"(?i)ignore|norecurse").is_match(key) && names_tests())
    };
    let excluded =
        after.difference(&before).find(excludes).map(|(key, value)| format!("now leaves out tests with {key} {value}"));
    excluded.or_else(|| does_less(&options(&before), &options(&after)))
}

fn cargo_switches(old: &str, new: &str) -> Option<String> {
    let switched_off = |text: &str| {
        let manifest: Table = text.parse().ok()?;
        let tests = manifest.get("test").and_then(|tests| tests.as_array()).into_iter().flatten();
        let targets = manifest.get("lib").into_iter().chain(tests);
        Some(targets.filter(|target| target.get("test").and_then(|test| test.as_bool()) == Some(false)).count())
    };
    (!old.is_empty() && switched_off(new)? > switched_off(old)?)
        .then(|| "has a target switched off with test = false".into())
}

fn muster_checks(old: &str, new: &str) -> Option<String> {
    let checks = |text: &str| text.parse::<Table>().ok()?.remove("checks")?.as_table().cloned();
    let command =
        |check: &toml::Value| check.as_str().or_else(|| check.get("command")?.as_str()).unwrap_or_default().to_owned();
    let is_manual = |check: &toml::Value| check.get("when").and_then(|when| when.as_str()) == Some("manual");
    let after = checks(new).unwrap_or_default();
    checks(old)?.iter().find_map(|(name, before)| {
        let now = after.get(name).or_else(|| after.values().find(|check| command(check) == command(before)));
        match now {
            None => Some(format!("{name} is gone")),
            Some(now) if is_manual(now) && !is_manual(before) => Some(format!("{name} no longer runs by itself")),
            Some(now) => does_less(&command(before), &command(now)).map(|what| format!("{name} {what}")),
        }
    })
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn no_definition_does_less_than_itself(text in soup("pytest cargo test -k --ignore = || true ; exit 0 jest ' [ ] ,")) {
            assert_eq!(does_less(&text, &text), None);
            assert!(selection(&text).len() <= text.len());
        }
    }
}
