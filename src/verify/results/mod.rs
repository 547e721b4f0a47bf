//! Reads test counts and failing tests from what a check printed or wrote.

mod go;
pub mod junit;
mod node;
mod python;
mod rust;

use crate::protocol::{Failure, Spot, Tests};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const MOST_FAILURES: usize = 500;
const LONGEST_STORY: usize = 64 << 10;
const KEPT_STORIES: usize = 5;
const KEPT_OF_STORY: usize = 1500;

/// What one runner's reader found. A failure comes with the text that tells of it.
#[derive(Default)]
pub struct Reading {
    tests: Tests,
    stories: Vec<String>,
}

impl Reading {
    fn fail(&mut self, suite: &str, name: &str, story: &str) {
        self.tests.failures.push(Failure { suite: suite.into(), name: name.trim().into(), ..Failure::default() });
        let kept = if self.stories.len() < MOST_FAILURES { LONGEST_STORY } else { 0 };
        self.stories.push(story[..story.floor_char_boundary(kept)].into());
    }

    /// Adds a summary such as "2 failed, 4 passed".
    fn count(&mut self, summary: &str) {
        for found in pattern!(r"(\d+) ([a-z]+)").captures_iter(summary) {
            self.add(&found[2], &found[1]);
        }
    }

    fn add(&mut self, word: &str, number: &str) {
        let total = match word {
            "passed" | "pass" | "passing" | "xpassed" => &mut self.tests.passed,
            "failed" | "fail" | "failing" | "error" | "errors" | "cancelled" | "timed" => &mut self.tests.failed,
            "skipped" | "skip" | "ignored" | "todo" | "pending" | "xfailed" | "expected" => &mut self.tests.skipped,
            _ => return,
        };
        *total = total.saturating_add(number.parse().unwrap_or(0));
    }
}

/// The files that a failure's text may name.
pub struct Files<'a> {
    /// The project's root, as the check saw it.
    pub root: &'a Path,
    /// Where the check ran.
    pub dir: &'a Path,
    pub all: &'a dyn Fn() -> Vec<String>,
}

/// Absent unless a runner's summary is in the output.
pub fn read(output: &str, files: &Files) -> Option<Tests> {
    let readers = [rust::cargo, rust::nextest, python::pytest, python::unittest, go::read];
    let readers = readers.into_iter().chain([node::jest, node::vitest, node::built_in, node::mocha]);
    let streams = streams(output);
    let readings =
        readers.flat_map(|reader| streams.iter().filter_map(move |(scope, text)| Some((*scope, reader(text)?))));
    let mut tests = combine(readings, files)?;
    tests.is_cut_short |= output.contains("ERR_PNPM_RECURSIVE_RUN_FIRST_FAIL");
    Some(tests)
}

/// pnpm and Turborepo interleave their packages' output, each line behind its package's name.
fn streams(output: &str) -> BTreeMap<&str, String> {
    let mut streams: BTreeMap<&str, String> = BTreeMap::new();
    for line in output.lines() {
        let prefix = pattern!(r"^([\w@./-]+)[ :]test[\w:-]*:(?: |$)");
        let found = line.contains("test").then(|| prefix.captures(line)).flatten();
        let (scope, rest) =
            found.and_then(|found| Some((found.get(1)?.as_str(), &line[found[0].len()..]))).unwrap_or(("", line));
        streams.entry(scope).or_default().extend([rest, "\n"]);
    }
    streams
}

fn combine<'a>(readings: impl Iterator<Item = (&'a str, Reading)>, files: &Files) -> Option<Tests> {
    let (mut sum, paths) = (None::<Tests>, std::cell::LazyCell::new(files.all));
    for (scope, Reading { tests, stories }) in readings {
        let sum = sum.get_or_insert_default();
        sum.passed = sum.passed.saturating_add(tests.passed);
        sum.failed = sum.failed.saturating_add(tests.failed);
        sum.skipped = sum.skipped.saturating_add(tests.skipped);
        sum.is_cut_short |= tests.is_cut_short;
        for (failure, story) in tests.failures.into_iter().zip(stories).take(MOST_FAILURES - sum.failures.len()) {
            let spot = locate(&story, &files.dir.join(scope), &failure.suite, files.root, &paths);
            let kept = if sum.failures.len() < KEPT_STORIES { KEPT_OF_STORY } else { 0 };
            let story = opening(&story, kept).into();
            sum.failures.push(Failure {
                suite: format!("{scope} {}", failure.suite).trim().into(),
                spot,
                story,
                ..failure
            });
        }
    }
    sum
}

/// At most `limit` bytes. The last failure's text runs on into the summary, and into tables of coverage or timings.
fn opening(story: &str, limit: usize) -> &str {
    let rule = (limit > 0).then(|| pattern!(r"(?-u)\n(={5,} |-{5,} [a-z]|1\.\.\d)").find(story)).flatten();
    story[..story.floor_char_boundary(rule.map_or(limit, |rule| rule.start().min(limit)))].trim()
}

/// The first line of the project that a failure's text names.
fn locate(story: &str, dir: &Path, suite: &str, root: &Path, paths: &[String]) -> Option<Spot> {
    let story = story.replace("%20", " ").replace(&format!("{}/", root.display()), " //");
    pattern!(r#"([^\s:"'()]+\.\w+)(?::|", line )(\d+)"#).captures_iter(&story).take(50).find_map(|found| {
        let given = found[1].trim_start_matches("./");
        let exact: PathBuf =
            given.strip_prefix("//").map_or_else(|| dir.join(given).components().collect(), Into::into);
        // Go names a file alone, and its package elsewhere.
        let shared = |path: &&String| {
            path.rsplit('/').skip(1).zip(suite.rsplit('/')).take_while(|(ours, theirs)| ours == theirs).count()
        };
        let suffix = format!("/{given}");
        let path = paths.iter().find(|path| Path::new(path) == exact);
        let path =
            path.into_iter().chain(paths.iter().filter(|path| path.ends_with(&suffix))).rev().max_by_key(shared)?;
        Some(Spot { path: path.clone(), line: found[2].parse().ok()? })
    })
}

/// Each match of `heading`, with the text up to the next.
fn sections<'t>(text: &'t str, heading: &regex::Regex) -> Vec<(regex::Captures<'t>, &'t str)> {
    let headings: Vec<_> = heading.captures_iter(text).collect();
    let starts: Vec<_> = headings.iter().map(|found| found.get_match().start()).chain([text.len()]).collect();
    headings.into_iter().zip(starts.windows(2)).map(|(found, span)| (found, &text[span[0]..span[1]])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(read: impl Fn(&Files) -> Option<Tests>) -> String {
        let paths = "src/lib.rs tests/export.rs tests/test_shop.py a_test.go sub/a_test.go bad/b_test.go \
                     src/shop.test.js src/bad.test.js n.test.mjs web/src/shop.test.js";
        let all = || paths.split(' ').map(String::from).collect();
        let Some(tests) = read(&Files { root: Path::new("/my shop"), dir: Path::new(""), all: &all }) else {
            return "nothing".into();
        };
        let failures = tests.failures.iter().map(|failure| format!("; {failure}"));
        format!("{tests}{}{}", String::from_iter(failures), if tests.is_cut_short { "; cut short" } else { "" })
    }

    macro_rules! sample {
        ($name:literal) => {
            include_str!(concat!("samples/", $name, ".txt"))
        };
    }

    #[test]
    fn a_failures_story_ends_before_the_tables_that_follow() {
        let output = sample!("pytest").replacen(
            "\n=========================== short",
            "\n------- benchmark: 1 test -------\n=========================== short",
            1,
        );
        assert!(output.contains("benchmark"));
        let tests = read(&output, &Files { root: Path::new(""), dir: Path::new(""), all: &Vec::new }).unwrap();
        assert!(
            tests.failures.iter().all(|it| it.story.contains("\nE ") && !it.story.contains("benchmark")),
            "{tests:?}"
        );
    }

    #[test]
    fn each_runners_real_output_is_read() {
        let (rounds, exports) = ("tests::rounds (src/lib.rs:7)", "exports (tests/export.rs:2)");
        let python = |name: &str, line| format!("; {name} (tests/test_shop.py:{line})");
        let pytest = |name: &str, line| python(&format!("tests/test_shop.py::{name}"), line);
        let unittest = |name: &str, line| python(&format!("tests.test_shop.TestCart.{name}"), line);
        let node = "1 passed, 1 failed, 1 skipped; rounds (n.test.mjs:3)";
        for (output, expected) in [
            (sample!("cargo"), format!("2 passed, 3 failed, 1 skipped; {rounds}; {exports}; src/lib.rs - one (src/lib.rs:1)")),
            (sample!("cargo-q"), format!("1 passed, 1 failed, 1 skipped; {rounds}; cut short")),
            (sample!("nextest"), format!("2 passed, 2 failed, 1 skipped; {rounds}; {exports}")),
            (
                sample!("pytest"),
                ["4 passed, 4 failed, 2 skipped".into(), pytest("test_rounds[c - d]", 5), pytest("TestCart::test_sub (i=1)", 15),
                 pytest("TestCart::test_sub (i=2)", 15), pytest("TestCart::test_total", 11)].concat(),
            ),
            (sample!("pytest-x"), format!("2 passed, 1 failed{}; cut short", pytest("test_rounds[c - d]", 5))),
            (
                sample!("unittest"),
                ["1 passed, 2 failed, 1 skipped".into(), unittest("test_sub (i=1)", 15), unittest("test_sub (i=2)", 15),
                 unittest("test_total", 11)].concat(),
            ),
            (
                sample!("go"),
                "2 passed, 1 failed, 1 skipped; example.com/shop/bad (bad/b_test.go:3); TestRounds/two_x (sub/a_test.go:5)".into(),
            ),
            (
                sample!("jest"),
                "1 passed, 1 failed, 2 skipped; cart › rounds (src/shop.test.js:3); src/bad.test.js (src/bad.test.js:1)".into(),
            ),
            (
                sample!("vitest"),
                "1 passed, 1 failed, 2 skipped; src/bad.test.js (src/bad.test.js:1); cart > rounds (src/shop.test.js:3)".into(),
            ),
            (sample!("node-tap"), node.into()),
            (sample!("node-spec"), node.into()),
            (sample!("mocha"), "1 passed, 1 failed, 1 skipped; cart rounds (src/shop.test.js:3)".into()),
            ("error: 3 tests passed, I swear\n", "nothing".into()),
        ] {
            assert_eq!(describe(|files| read(output, files)), expected, "{output}");
        }
        assert_eq!(
            describe(|files| junit::read(&[sample!("junit").into()], files)),
            "3 passed, 3 failed, 2 skipped; tests.test_shop.test_rounds[c - d] (tests/test_shop.py:5); \
             tests.test_shop.TestCart.test_sub (tests/test_shop.py:15); tests.test_shop.TestCart.test_total (tests/test_shop.py:11)"
        );
    }

    #[test]
    fn interleaved_packages_add_up() {
        let lines = sample!("vitest").lines().map(|line| format!("web test: {line}\napi test: Tests:  1 passed\n"));
        let (output, count) = (lines.collect::<String>(), sample!("vitest").lines().count());
        let described = describe(|files| read(&output, files));
        assert!(described.starts_with(&format!("{} passed, 1 failed", count + 1)), "{described}");
        assert!(described.ends_with("cart > rounds (web/src/shop.test.js:3)"), "{described}");
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::garbled;

    const SAMPLES: &[&str] = &[
        include_str!("samples/cargo-q.txt"),
        include_str!("samples/cargo.txt"),
        include_str!("samples/go.txt"),
        include_str!("samples/jest.txt"),
        include_str!("samples/junit.txt"),
        include_str!("samples/mocha.txt"),
        include_str!("samples/nextest.txt"),
        include_str!("samples/node-spec.txt"),
        include_str!("samples/node-tap.txt"),
        include_str!("samples/pytest-x.txt"),
        include_str!("samples/pytest.txt"),
        include_str!("samples/unittest.txt"),
        include_str!("samples/vitest.txt"),
    ];

    proptest::proptest! {
        #[test]
        fn a_failure_is_placed_only_in_a_file_of_the_project(output in garbled(SAMPLES)) {
            let all = || vec!["src/lib.rs".to_owned(), "test_a.py".into()];
            let files = Files { root: "/p".as_ref(), dir: "".as_ref(), all: &all };
            let tests = [read(&output, &files), junit::read(&[output], &files)];
            let spots = tests.into_iter().flatten().flat_map(|tests| tests.failures).filter_map(|failure| failure.spot);
            assert!(spots.into_iter().all(|spot| all().contains(&spot.path)));
        }
    }
}
