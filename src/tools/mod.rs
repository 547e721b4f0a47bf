//! The tools of Muster's own agent, and the policy that decides what they may do unasked.

pub mod bash;
mod delegate;
mod edit;
mod files;
pub mod further;
mod glob;
mod grep;
mod guards;
pub mod instructions;
mod job;
mod policy;
mod read;
mod replace;
mod shell_syntax;
mod talk;
mod write;

pub use policy::{Decision, Policy, Rule, only_looks};

use crate::protocol::{
    Call, Error, HostTool, ItemId, Outcome, Outside, Permission, Result, TaskHandle, ToolSpec, text,
};
use crate::workspace::Workspace;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

static TOOLS: [&dyn Tool; 11] = [
    &read::Read,
    &write::Write,
    &edit::Edit,
    &bash::Bash,
    &grep::Grep,
    &glob::Glob,
    &delegate::Delegate,
    &job::Job,
    &talk::Todo,
    &talk::Ask,
    &further::Use,
];

trait Tool: Sync {
    fn name(&self) -> &'static str;

    /// Every word here is paid for in every request.
    fn description(&self) -> &'static str;

    /// The arguments' schemas, and which of them are required.
    fn parameters(&self) -> (Value, &'static [&'static str]);

    /// Whether the call can run beside others of which the same is true.
    fn is_independent(&self, _arguments: &Value) -> bool {
        true
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>>;
}

/// What the tools of one task share, from turn to turn.
pub struct Bench {
    pub task: TaskHandle,
    pub workspace: Arc<Workspace>,
    jobs: job::Background,
    /// Folders whose instructions the agent has been shown.
    introduced: Mutex<HashSet<PathBuf>>,
}

impl Bench {
    pub fn new(task: TaskHandle, workspace: Arc<Workspace>) -> Arc<Self> {
        Arc::new(Self { task, workspace, jobs: job::Background::default(), introduced: Mutex::default() })
    }

    /// What the agent was shown has left its context, so a folder's instructions come again with its next file.
    pub fn forget_introductions(&self) {
        self.introduced.lock().expect("a panic ends the process").clear();
    }
}

/// One call's view of the bench.
pub struct Context {
    pub bench: Arc<Bench>,
    pub kit: Arc<further::Kit>,
    /// The call's card in the transcript.
    pub item: ItemId,
    pub tool: String,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|tool| tool.name())
}

pub fn check_names(chosen: &[String]) -> Result<()> {
    let Some(unknown) = chosen.iter().find(|name| find(name).is_none()) else { return Ok(()) };
    let hint = format!("The tools are: {}.", Vec::from_iter(names()).join(", "));
    Err(Error::usage(format!("there is no tool `{unknown}`")).hint(hint))
}

pub fn specs(is_offered: impl Fn(&str) -> bool) -> Vec<ToolSpec> {
    TOOLS.iter().filter(|tool| is_offered(tool.name())).map(|tool| spec(*tool)).collect()
}

fn spec(tool: &dyn Tool) -> ToolSpec {
    let (properties, required) = tool.parameters();
    let schema = json!({"type": "object", "properties": properties, "required": required});
    ToolSpec { name: tool.name().into(), description: tool.description().into(), schema }
}

pub fn is_independent(call: &Call) -> bool {
    // Nothing says what a host's tool does.
    find(&call.name).is_some_and(|tool| arguments(call).ok().is_none_or(|arguments| tool.is_independent(&arguments)))
}

/// A call that names a tool on offer, has whole arguments, and that no rule forbids.
pub struct Admitted(Runner, Value);

enum Runner {
    Muster(&'static dyn Tool),
    Host(HostTool),
}

/// An error, here or from running it, is the model's own mistake or a refusal. A command that merely fails is an outcome.
pub async fn admit(call: &Call, offered: &[String], context: &Context) -> Result<Admitted> {
    let hosts = context.kit.host_tools.iter().find(|tool| tool.spec.name == call.name).cloned().map(Runner::Host);
    let runner =
        find(&call.name).filter(|_| offered.contains(&call.name)).map(Runner::Muster).or(hosts).ok_or_else(|| {
            Error::new(format!("there is no tool `{}`", call.name))
                .hint(format!("You have: {}.", text::some_of(offered)))
        })?;
    let arguments = arguments(call)?;
    context.bench.task.approve(Permission::Confined { tool: call.name.clone(), subject: call.subject() }).await?;
    Ok(Admitted(runner, arguments))
}

impl Admitted {
    pub async fn run(self, context: &Context) -> Result<Outcome> {
        let task = &context.bench.task;
        match self {
            Self(Runner::Muster(tool), arguments) => tool.run(arguments, context).await,
            Self(Runner::Host(tool), arguments) => {
                if tool.tier > 0 {
                    task.approve(Outside::Host.on(tool.spec.name, arguments.to_string())).await?;
                }
                task.call_host(context.item).await
            }
        }
    }
}

fn find(name: &str) -> Option<&'static dyn Tool> {
    TOOLS.iter().copied().find(|tool| tool.name() == name)
}

/// Broken JSON is never repaired: it may be the first half of a file.
fn arguments(call: &Call) -> Result<Value> {
    match call.arguments.trim() {
        "" => Ok(json!({})),
        text => serde_json::from_str(text).map_err(|error| {
            Error::new(format!("the arguments are not complete JSON ({error})"))
                .hint("Nothing ran. Send the call again.")
        }),
    }
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_json::from_value(arguments).map_err(|error| Error::new(format!("wrong arguments: {error}")))
}
