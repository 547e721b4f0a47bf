//! Tools that an agent has written. One is callable only while its file is the one that passed its tests and was accepted.

mod script;

use super::{BuiltIn, Context, Kit, built_in, parse};
use crate::config::Paths;
use crate::config::files;
use crate::protocol::{
    Context as _, Error, FurtherKind, FurtherTool, Outcome, Permission, Reach, Result, ToolSpec, text,
};
use crate::tools::Bench;
use script::Script;
use serde_json::Value;
use std::path::{Path, PathBuf};

const DRAFTS: &str = "drafts";
const WAYS: [(&str, Option<Reach>); 3] = [
    ("Accept for this project", Some(Reach::Project)),
    ("Accept for all projects", Some(Reach::User)),
    ("Refuse", None),
];

pub static MAKE_TOOL: BuiltIn = BuiltIn {
    name: "make_tool",
    description: "Write a tool that is worth keeping. Muster checks its syntax and runs its tests, and the user accepts it. \
                  It gets its arguments as JSON on stdin, prints its result, and exits non-zero to fail. \
                  It runs in your sandbox and working folder, without the network. The same name replaces an earlier one.",
    parameters: &[
        ("name", "string", "Lower-case letters, digits and _"),
        ("description", "string", "What it does, and when to call it"),
        ("schema", "object", "The JSON schema of its arguments"),
        ("source", "string", "A script in any language, beginning with a #! line"),
        (
            "tests",
            "array",
            "Each {arguments, output, fails?, files?}. It must print exactly `output`; if it `fails`, print that among other things. \
                            It runs in an empty folder with `files`, an object from path to text.",
        ),
        ("extension?", "string", "For its file, if the language needs one"),
    ],
    run: Some(|arguments, context| Box::pin(make(arguments, context))),
    ..BuiltIn::ACTING
};

pub fn check_name(name: &str) -> Result<()> {
    let is_free = built_in(name).is_none() && !crate::tools::names().any(|tool| tool == name);
    let fault = "the name must be 2 to 48 lower-case letters, digits, - and _, and not one of Muster's own";
    (pattern!("^[a-z][a-z0-9_-]{1,47}$").is_match(name) && is_free).then_some(()).ok_or_else(|| Error::new(fault))
}

/// The project's, those for all, and drafts that have passed their tests.
fn folders(kit: &Kit) -> [PathBuf; 3] {
    [kit.paths.tools(Some(&kit.root)), kit.paths.tools(None), kit.paths.tools(Some(&kit.root)).join(DRAFTS)]
}

/// Where a tool of this name is, in the order of [`folders`].
fn files(kit: &Kit, name: &str) -> [Option<PathBuf>; 3] {
    folders(kit).map(|folder| {
        Some(folder.join(format!("{name}.toml"))).filter(|file| check_name(name).is_ok() && file.is_file())
    })
}

pub fn exists(kit: &Kit, name: &str) -> bool {
    files(kit, name).iter().any(Option::is_some)
}

pub fn has_draft(paths: &Paths, root: &Path, name: &str) -> bool {
    paths.tools(Some(root)).join(DRAFTS).join(format!("{name}.toml")).is_file()
}

/// One reading of a tool's file, so that what runs is what was looked at.
struct Reading {
    file: PathBuf,
    text: String,
    script: Script,
}

impl Reading {
    fn of(file: Option<PathBuf>, name: &str) -> Result<Self> {
        let file = file.ok_or_else(|| {
            Error::new(format!("there is no self-made tool `{name}`")).hint("See `muster tool list`.")
        })?;
        let text = files::read(&file)?;
        Ok(Self { script: files::toml(&text.replace("\r\n", "\n"), file.display())?, file, text })
    }

    /// The one that a call means.
    fn in_force(kit: &Kit, name: &str) -> Result<Self> {
        Self::of(files(kit, name).into_iter().flatten().next(), name)
    }

    /// A draft, if there is one.
    fn latest(kit: &Kit, name: &str) -> Result<Self> {
        let [project, all, draft] = files(kit, name);
        Self::of(draft.or(project).or(all), name)
    }

    fn is_accepted(&self) -> bool {
        std::fs::read_to_string(self.file.with_extension("accepted")).is_ok_and(|seen| seen == text::digest(&self.text))
    }
}

pub fn all(kit: &Kit) -> Vec<FurtherTool> {
    let files = folders(kit).into_iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let names = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
    let row = |name: String, reading: Result<Reading>| {
        let waits = "it waits to be accepted".to_owned();
        let (about, obstacle) = reading.map_or_else(
            |error| (String::new(), Some(error.to_string())),
            |it| (it.script.description.clone(), (!it.is_accepted()).then_some(waits)),
        );
        FurtherTool { name, kind: FurtherKind::SelfMade, about, obstacle }
    };
    let rows = |name: String| {
        [Reading::in_force(kit, &name), Reading::latest(kit, &name)].map(|reading| row(name.clone(), reading))
    };
    let mut all = Vec::from_iter(std::collections::BTreeSet::from_iter(names).into_iter().flat_map(rows));
    all.dedup();
    all
}

pub fn spec(kit: &Kit, name: &str) -> Result<ToolSpec> {
    let script = Reading::in_force(kit, name)?.script;
    Ok(ToolSpec { name: name.into(), schema: script.schema()?, description: script.description })
}

/// For the user.
pub fn source(kit: &Kit, name: &str) -> Result<String> {
    Reading::latest(kit, name).map(|it| format!("# {}\n{}", it.file.display(), it.text))
}

/// A draft goes before the tool that it would replace.
pub fn remove(kit: &Kit, name: &str) -> Result<()> {
    let [project, all, draft] = files(kit, name);
    match draft.or(project).or(all) {
        Some(file) => discard(&file),
        None => Reading::of(None, name).map(drop),
    }
}

fn discard(file: &Path) -> Result<()> {
    std::fs::remove_file(file.with_extension("accepted")).ok();
    Ok(std::fs::remove_file(file)?)
}

async fn make(mut arguments: Value, context: &Context) -> Result<Outcome> {
    let name = arguments.as_object_mut().and_then(|all| all.remove("name"));
    let (name, script): (String, Script) = (parse(name.unwrap_or_default()).context(|| "`name`")?, parse(arguments)?);
    check_name(&name)?;
    if context.kit.extensions.servers.contains_key(&name) || context.kit.extensions.skills.contains_key(&name) {
        return Err(Error::new(format!("a skill or a server has the name `{name}`")));
    }
    let draft = Reading {
        file: folders(&context.kit)[2].join(format!("{name}.toml")),
        text: toml::to_string_pretty(&script)?,
        script,
    };
    context.bench.task.approve(calling(&name)).await?;
    let evidence = prove_unaccepted(&draft.script, context).await.context(|| "the tool is refused")?;
    files::write(&draft.file, &draft.text)?;
    register(&name, &draft, &evidence, None, (&context.kit, &context.bench)).await
}

fn calling(name: &str) -> Permission {
    Permission::Confined { tool: "tool".into(), subject: name.into() }
}

/// Its tests are code that the user has not seen, so they run only where a command would.
async fn prove_unaccepted(script: &Script, Context { bench, kit, .. }: &Context) -> Result<String> {
    if !kit.runs_commands {
        return Err(Error::new("this task may not run commands"));
    }
    bench.task.approve(Permission::Confined { tool: "bash".into(), subject: script.interpreter().into() }).await?;
    script.prove(bench).await
}

/// For the user's own request. With `reach`, they have said yes already.
pub async fn accept(name: &str, reach: Option<Reach>, kit: &Kit, bench: &Bench) -> Result<Outcome> {
    let reading = Reading::latest(kit, name)?;
    let evidence = reading.script.prove(bench).await.context(|| format!("{name} is refused"))?;
    register(name, &reading, &evidence, reach, (kit, bench)).await
}

async fn register(
    name: &str,
    reading: &Reading,
    evidence: &str,
    mut reach: Option<Reach>,
    (kit, bench): (&Kit, &Bench),
) -> Result<Outcome> {
    let [project, all, draft] = folders(kit).map(|folder| folder.join(format!("{name}.toml")));
    let is_draft = reading.file == draft;
    if reach.is_none() {
        let replaces =
            if is_draft && (project.exists() || all.exists()) { " It replaces the one of that name." } else { "" };
        let question = format!("Accept the tool {name}? {evidence}{replaces}\n\n{}", reading.text.trim_end());
        let Some(answer) = bench.task.ask(question, WAYS.map(|(label, _)| label.into()).into()).await? else {
            let later = format!(
                "{evidence} It cannot be called until the user accepts it: `muster tool accept {name}`, or /tools."
            );
            return Ok(Outcome::ok("waits for the user", later));
        };
        let Some((_, chosen)) = WAYS.iter().find(|(label, _)| *label == answer) else {
            return Ok(Outcome::failed("not accepted", format!("It waits in /tools. The user said: {answer}")));
        };
        reach = *chosen;
        if reach.is_none() {
            is_draft.then(|| discard(&draft));
            return Ok(Outcome::failed("refused", format!("Not registered. The user said: {answer}")));
        }
    }
    let (file, scope) = if reach == Some(Reach::User) { (&all, "all projects") } else { (&project, "this project") };
    files::write(file, &reading.text)
        .and_then(|()| files::write(&file.with_extension("accepted"), text::digest(&reading.text)))?;
    is_draft.then(|| discard(&draft));
    (*file != project).then(|| discard(&project));
    Ok(Outcome::ok("registered", format!("{evidence} {name} is registered for {scope}.")))
}

pub async fn call(name: &str, arguments: Value, context: &Context) -> Result<Outcome> {
    let (kit, bench) = (&*context.kit, &*context.bench);
    bench.task.approve(calling(name)).await?;
    let reading = Reading::in_force(kit, name)?;
    if !reading.is_accepted() {
        let evidence = prove_unaccepted(&reading.script, context)
            .await
            .context(|| format!("{name} has changed, and is refused"))?;
        let outcome = register(name, &reading, &evidence, None, (kit, bench)).await?;
        if !Reading::in_force(kit, name).is_ok_and(|now| now.is_accepted() && now.text == reading.text) {
            return Err(Error::new(format!("the present source of {name} is not accepted")).hint(outcome.text));
        }
    }
    reading.script.call(&arguments, bench).await
}
