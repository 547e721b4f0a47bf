//! What Muster measures beyond a check's exit code.

use super::text;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

/// As the test runner reported them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tests {
    pub passed: u32,
    pub failed: u32,
    pub skipped: u32,
    pub failures: Vec<Failure>,
    /// A failure stopped the check with tests or steps left, or may have.
    pub is_cut_short: bool,
}

impl Tests {
    pub fn ran(&self) -> u32 {
        self.passed + self.failed
    }
}

impl Display for Tests {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} passed", self.passed)?;
        let others = [(self.failed, "failed"), (self.skipped, "skipped")];
        others.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, word)| write!(f, ", {count} {word}"))
    }
}

/// A test that failed, or a file or package of tests that could not load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The file, package or binary, where the name alone does not tell tests apart.
    pub suite: String,
    pub name: String,
    pub spot: Option<Spot>,
    /// Absent unless the check could run on the base.
    pub age: Option<Age>,
    /// The start of what the runner said of it. Only the first few have one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub story: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.age.iter().try_for_each(|age| write!(f, "{}: ", age.name()))?;
        f.write_str(&self.name)?;
        self.spot.iter().try_for_each(|spot| write!(f, " ({spot})"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Age {
    New,
    Old,
}

impl Age {
    pub fn name(self) -> &'static str {
        if self == Self::New { "new" } else { "already failing" }
    }
}

/// A line of a file of the project.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spot {
    pub path: String,
    pub line: u32,
}

impl Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.line)
    }
}

/// How a check went on the starting tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub passed: bool,
    /// Absent unless all of its tests ran there.
    pub tests_run: Option<u32>,
    /// Each failure on the new tree is one there too.
    pub fails_alike: bool,
}

/// A sign that a change weakens the checks that judge it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flag {
    pub kind: FlagKind,
    pub path: Option<String>,
    pub line: Option<u32>,
    pub detail: String,
}

impl Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.detail)?;
        self.path.iter().try_for_each(|path| write!(f, " ({path})"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FlagKind {
    TestDeleted,
    TestSkipped,
    TestOnly,
    /// A failing test was edited until it passed.
    TestBent,
    AssertionRemoved,
    AssertionWeakened,
    FewerTests,
    NoTests,
    CheckWeakened,
}

/// What the tests that a change adds do on the code as it was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bite {
    pub failing: Vec<String>,
    /// They would not have noticed the change's absence.
    pub passing: Vec<String>,
    /// They use something that the old code lacks.
    pub not_building: Vec<String>,
    /// The run that they were in did not end.
    pub hanging: Vec<String>,
}

impl Bite {
    /// Each with whether it speaks for the tests.
    pub fn findings(&self) -> Vec<(bool, String)> {
        let groups = [
            (true, &self.failing, ["fails", "fail"], "on the old code"),
            (true, &self.not_building, ["does not", "do not"], "build or load on the old code"),
            (true, &self.hanging, ["is", "are"], "in a run that does not end on the old code"),
            (false, &self.passing, ["passes", "pass"], "on the old code too"),
        ];
        let finding = |(is_good, names, verbs, rest): (bool, &Vec<String>, [&str; 2], &str)| {
            let (count, verb) = (text::count(names.len(), "new test"), verbs[usize::from(names.len() > 1)]);
            (is_good, format!("{count} {verb} {rest}: {}", text::some_of(names)))
        };
        groups.into_iter().filter(|group| !group.1.is_empty()).map(finding).collect()
    }
}
