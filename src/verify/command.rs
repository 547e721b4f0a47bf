//! What Muster knows of test runners' command lines.

use std::ops::Range;

pub fn words(command: &str) -> impl Iterator<Item = &str> {
    command.split(|c: char| c.is_whitespace() || ";&|()\"'".contains(c)).filter(|word| !word.is_empty())
}

/// Where the first test runner is named.
pub fn runner(command: &str) -> Option<Range<usize>> {
    let runner = pattern!(
        r"(?:^|[\s/;&(@-])(cargo (?:\+\S+ )?(?:test|nextest run)|go test|node --test|pytest|unittest|jest|vitest|mocha|tape?|ava)(?:$|[\s;&|)])"
    );
    Some(runner.captures(command)?.get(1)?.range())
}

/// Whether the check is meant to run tests, so that it matters if it runs none.
pub fn is_for_tests(name: &str, command: &str) -> bool {
    let named = pattern!(r"(?i)test|spec|unit|tox\b|nox\b|make check");
    // `test -f FILE` is the shell's own.
    runner(command).is_some()
        || named.is_match(name)
        || named.is_match(&pattern!(r"(^|[;&|] *)test ").replace_all(command, " "))
}

/// Has Go name each test.
pub const VERBOSE: (&str, &str) = ("GOFLAGS", "-v");

/// Command lines, made to report on every test. A run that stops at an old failure could hide a new one.
pub fn thorough(text: &str) -> String {
    let cargo = pattern!(r#"((?:^|[\s;&("@])cargo (?:\+\S+ )?(?:test|nextest run))([^\w-]|$)"#);
    // Only with -r: without it, --no-bail makes pnpm exit with 0 whatever the script did.
    let pnpm = pattern!(r"\bpnpm (?:run )?(?:-r|--recursive)\b");
    let line = |line: &str| match line.contains("fail-fast") || line.contains("bail") {
        true => line.to_owned(),
        false => pnpm
            .replace_all(&cargo.replace_all(line, "$1 --no-fail-fast$2"), |found: &regex::Captures| {
                format!("{}{}", &found[0], if line.contains("test") { " --no-bail" } else { "" })
            })
            .into(),
    };
    text.split_inclusive('\n').map(line).collect()
}

/// The command for these tests alone, where it is a plain call of a runner that can choose by name.
pub fn narrowed(command: &str, tests: &[&str]) -> Option<String> {
    const MOST: usize = 50;
    let is_plain = !command.contains([';', '&', '|', '\n', '#', '>', '`', '(']) && (1..=MOST).contains(&tests.len());
    let runner = &command[runner(command).filter(|_| is_plain)?];
    let has = |options: &[&str]| words(command).any(|word| options.iter().any(|option| word.starts_with(option)));
    let names = |shape: &regex::Regex| -> Option<Vec<&str>> {
        tests.iter().map(|test| Some(shape.captures(test)?.get(1)?.as_str())).collect()
    };
    let python = || names(pattern!(r"(?:^|::|\.)(test\w*)(?:$|[\[ ])")).filter(|_| !has(&["-k"]));
    let arguments: Vec<String> = match runner {
        "pytest" => vec!["-k".into(), python()?.join(" or ")],
        "unittest" => python()?.into_iter().flat_map(|name| ["-k", name]).map(Into::into).collect(),
        "go test" if !has(&["-run", "-args"]) => {
            vec![format!("-run=^({})$", names(pattern!(r"^((?:Test|Example|Fuzz)\w*)"))?.join("|"))]
        }
        "jest" | "vitest" if !has(&["-t", "--testName"]) => {
            let titles = tests.iter().map(|test| test.rsplit(['›', '>']).next().map(str::trim));
            let titles: Option<Vec<_>> =
                titles.map(|title| title.filter(|it| !it.contains(['%', '$', '/'])).map(regex::escape)).collect();
            vec![format!("--testNamePattern={}", titles?.join("|"))]
        }
        _ if runner.starts_with("cargo") && !command.contains(" -- ") => {
            ["--"].into_iter().chain(names(pattern!(r"^([\w:]+)$"))?).map(Into::into).collect()
        }
        _ => return None,
    };
    Some(format!("{command} {}", shlex::try_join(arguments.iter().map(String::as_str)).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_runner_is_narrowed_and_names_stay_text() {
        for (command, tests, expected) in [
            ("cargo test --workspace", &["a::b", "c"][..], Some("-- a::b c")),
            ("cargo test", &["src/lib.rs - doc"], None),
            ("python3 -m pytest", &["t/test_a.py::C::test_b[x y]", "test_c"], Some("-k 'test_b or test_c'")),
            ("python3 -m pytest", &["t/test_a.py"], None),
            ("python3 -m unittest", &["t.C.test_b (i=1)"], Some("-k test_b")),
            ("go test ./...", &["TestA/case"], Some("'-run=''^(TestA)$'")),
            ("npx jest", &["cart › it's `x`"], Some("\"--testNamePattern=it's \"'`x`'")),
            ("pytest && ruff check", &["test_a"], None),
            ("npm test", &["a"], None),
        ] {
            assert_eq!(narrowed(command, tests), expected.map(|rest| format!("{command} {rest}")));
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn only_flags_are_added(line in soup("cargo test nextest run -x +nightly pnpm -r ; && pytest go -- ' $")) {
            let without = |line: &str| line.replace(" --no-fail-fast", "").replace(" --no-bail", "");
            assert_eq!(without(&thorough(&line)), without(&line));
            assert!(!thorough(&line).contains("fail-fast-"));
            assert!(runner(&line).is_none_or(|place| line.get(place).is_some()));
            assert!(narrowed(&line, &["a_test"]).is_none_or(|command| command.contains("a_test")));
        }
    }
}
