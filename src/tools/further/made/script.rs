//! A self-made tool's file, and running it in the sandbox.

use crate::process::{Exit, Job};
use crate::protocol::{Context, Error, Outcome, Result, text};
use crate::tools::{Bench, bash};
use crate::verify::syntax;
use crate::workspace::Network;
use cap_std::fs::Dir;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

const LARGEST: usize = 100_000;
const MOST_TESTS: usize = 50;
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    pub description: String,
    source: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    extension: String,
    #[serde(deserialize_with = "json_text")]
    schema: String,
    tests: Vec<Test>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    #[serde(deserialize_with = "json_text")]
    arguments: String,
    #[serde(deserialize_with = "json_text")]
    output: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    fails: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<String, String>,
}

/// TOML has no null, so JSON is kept as text.
fn json_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Value::deserialize(deserializer).map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
}

impl Script {
    pub fn schema(&self) -> Result<Value> {
        serde_json::from_str(&self.schema).context(|| "its schema is not JSON")
    }

    fn check_arguments(&self, arguments: &Value) -> Result<()> {
        const PLACE: &str = "tool:///schema";
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        // With no loader, `$ref` reads no file.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let invalid = |error| Error::new(format!("its schema is not valid: {error:#}"));
        compiler.add_resource(PLACE, self.schema()?).map_err(invalid)?;
        let schema = compiler.compile(PLACE, &mut schemas).map_err(invalid)?;
        let told =
            |error: boon::ValidationError| Vec::from_iter(error.causes.iter().map(ToString::to_string)).join("; ");
        schemas.validate(arguments, schema).map_err(|error| Error::new(format!("wrong arguments: {}", told(error))))
    }

    /// The command line of its `#!`.
    pub fn interpreter(&self) -> &str {
        self.source.lines().next().unwrap_or_default().trim_start_matches("#!").trim()
    }

    fn file_name(&self) -> String {
        if self.extension.is_empty() {
            "tool".into()
        } else {
            format!("tool.{}", self.extension.trim_start_matches('.'))
        }
    }

    /// Says what has passed.
    pub async fn prove(&self, bench: &Bench) -> Result<String> {
        let fault = match () {
            _ if !self.source.starts_with("#!") => Some("its source must begin with a #! line"),
            _ if self.description.trim().is_empty() => Some("it has no description"),
            _ if !pattern!(r"(?-u)^\.?\w{0,12}$").is_match(&self.extension) => {
                Some("its extension must be a few letters")
            }
            _ if toml::to_string(self)?.len() > LARGEST || self.tests.len() > MOST_TESTS => {
                Some("it is over 100 kB, or has over 50 tests")
            }
            _ if self.tests.iter().all(|test| test.fails || test.output.trim().is_empty()) => {
                Some("it needs a test that succeeds, and names its output")
            }
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(Error::new(fault)))?;
        let errors = syntax::new_errors(&self.file_name(), "", &self.source);
        if let Some(errors @ [_, ..]) = errors.as_deref() {
            return Err(Error::new(format!("its syntax is wrong:\n{}", errors.join("\n"))));
        }
        for (number, test) in (1..).zip(&self.tests) {
            self.try_test(test, bench).await.context(|| format!("test {number} of {} failed", self.tests.len()))?;
        }
        let syntax =
            if errors.is_some() { "Its syntax is sound" } else { "Muster has no syntax check for its language" };
        Ok(format!("{syntax}, and {} passed in the sandbox.", text::count(self.tests.len(), "test")))
    }

    async fn try_test(&self, test: &Test, bench: &Bench) -> Result<()> {
        let arguments = serde_json::from_str(&test.arguments)?;
        self.check_arguments(&arguments)?;
        let stage = self.stage(&arguments, &test.files, bench).await?;
        let job = Job::new(format!("cd {}/work && {}", stage.folder, stage.command), "", Some(TEST_TIMEOUT), LARGEST);
        let Exit { ending, output, .. } = bench.workspace.run(job, Network::Off, &bench.task, drop).await?.exit;
        let (printed, expected, json) =
            (output.trim(), test.output.trim(), |text| serde_json::from_str::<Value>(text).ok());
        let has_passed = match ending {
            crate::process::Ending::Code(0) => {
                !test.fails && (printed == expected || json(printed).is_some_and(|it| Some(it) == json(expected)))
            }
            crate::process::Ending::Code(_) => test.fails && printed.contains(expected),
            _ => false,
        };
        let [printed, expected] = [printed, expected].map(|it| text::fenced(&text::abridge(it, 3000)));
        let wanted = if test.fails { "a failure with" } else { "success with" };
        has_passed
            .then_some(())
            .ok_or_else(|| Error::new(format!("expected {wanted}\n{expected}\nand got {ending} with\n{printed}")))
    }

    pub async fn call(&self, arguments: &Value, bench: &Bench) -> Result<Outcome> {
        self.check_arguments(arguments)?;
        let stage = self.stage(arguments, &BTreeMap::new(), bench).await?;
        bash::execute(bench, stage.command.clone(), Some(bash::TIMEOUT), Network::Off, drop).await
    }

    async fn stage(&self, arguments: &Value, files: &BTreeMap<String, String>, bench: &Bench) -> Result<Stage> {
        let (plan, name) = (bench.workspace.plan().await?, format!("tool-{:016x}", fastrand::u64(..)));
        let scratch = Dir::open_ambient_dir(&plan.layout.tmp, cap_std::ambient_authority())?;
        scratch.create_dir_all(Path::new(&name).join("work"))?;
        let (own, folder) =
            (scratch.open_dir(&name)?, shlex::try_quote(&plan.scratch().join(&name).to_string_lossy())?.into_owned());
        let command = format!("{} {folder}/{} < {folder}/arguments.json", self.interpreter(), self.file_name());
        let stage = Stage { scratch, name, folder, command };
        own.write(self.file_name(), &self.source).and(own.write("arguments.json", format!("{arguments}\n")))?;
        let work = own.open_dir("work")?;
        for (path, content) in files {
            let written = work
                .create_dir_all(Path::new(".").join(path).with_file_name(""))
                .and_then(|()| work.write(path, content));
            written.context(|| format!("cannot write {path}"))?;
        }
        Ok(stage)
    }
}

/// A copy of the script in the task's temporary folder, for as long as it runs.
struct Stage {
    scratch: Dir,
    name: String,
    /// As the sandbox sees it, quoted for the shell.
    folder: String,
    command: String,
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.scratch.remove_dir_all(&self.name).ok();
    }
}
