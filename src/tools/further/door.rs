//! `use`: the door to every tool that is not worth its place in each request.

use super::{Kit, PAGE, built_in, made, mcp, skills};
use crate::protocol::{Error, FurtherTool, Outcome, Permission, Progress, Result, ToolSpec, text};
use crate::tools::{Context, Tool, parse};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub struct Use;

#[derive(serde::Deserialize)]
struct Arguments {
    name: String,
    arguments: Option<Value>,
}

impl Tool for Use {
    fn name(&self) -> &'static str {
        "use"
    }

    fn description(&self) -> &'static str {
        "Call one of the further tools. Without `arguments`, describes it, or finds tools by a word."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        (json!({"name": {"type": "string"}, "arguments": {"type": "object"}}), &["name"])
    }

    fn is_independent(&self, _: &Value) -> bool {
        false
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let (Arguments { name, arguments }, kit) = (parse(arguments)?, &context.kit);
            if kit.withholds(&name)
                || arguments.as_ref().and_then(|it| it["server"].as_str()).is_some_and(|it| kit.withholds(it))
            {
                return Err(Error::new(format!("`{name}` is switched off")));
            }
            let is_taken =
                || built_in(&name).is_some() || made::exists(kit, &name) || kit.extensions.servers.contains_key(&name);
            if let Some(skill) = kit.extensions.skills.get(&name).filter(|skill| !skill.is_users_alone && !is_taken()) {
                return Ok(Outcome::ok("skill", skills::open(&name, skill, "", &context.bench).await?));
            }
            match arguments {
                // Models often send the object as a string.
                Some(Value::String(text)) => {
                    call(
                        &name,
                        serde_json::from_str(&text).or_else(|_| parse(text.into()).map(Value::Object))?,
                        context,
                    )
                    .await
                }
                Some(arguments) => call(&name, arguments, context).await,
                None => look_up(&name, context).await,
            }
        })
    }
}

async fn call(name: &str, arguments: Value, context: &Context) -> Result<Outcome> {
    let (kit, task) = (&context.kit, &context.bench.task);
    if let Some(tool) = built_in(name) {
        if kit.is_sub_agents && !tool.is_for_sub_agents {
            return Err(Error::new("that is for the agent that gave you the task"));
        }
        (tool.lacks)(kit)
            .map_or(Ok(()), |what| Err(Error::new(format!("{name} needs {what}, which the user has not set"))))?;
        task.approve(Permission::Confined { tool: name.into(), subject: String::new() }).await?;
        return match tool.run {
            Some(run) => run(arguments, context).await,
            None => tool.consult(arguments, task).await,
        };
    }
    if made::exists(kit, name) {
        return made::call(name, arguments, context).await;
    }
    match mcp::split(name, kit) {
        Some((server, Some(tool))) => mcp::call(server, tool, arguments, context).await,
        Some((_, None)) => look_up(name, context).await,
        None => {
            let error = unknown(name, kit);
            if error.hint.is_none() && made::check_name(name).is_ok() {
                task.report(Progress::Lacked(name.into(), text::headline(&arguments.to_string(), 500)));
            }
            Err(Error {
                hint: error.hint.clone().or(Some("Search with a word as `name` and no `arguments`.".into())),
                ..error
            })
        }
    }
}

/// Listing a server's tools starts it, so a rule can forbid that.
async fn look_up(name: &str, context: &Context) -> Result<Outcome> {
    if let Some((server, _)) = mcp::split(name, &context.kit) {
        context
            .bench
            .task
            .approve(Permission::Confined { tool: "mcp".into(), subject: format!("{server}:list") })
            .await?;
    }
    Ok(Outcome::ok("described", text::abridge(&describe(name, &context.kit).await?, PAGE)))
}

/// Of a tool that is built in or self-made.
pub fn spec(name: &str, kit: &Kit) -> Option<Result<ToolSpec>> {
    built_in(name).map(|tool| Ok(tool.spec())).or_else(|| made::exists(kit, name).then(|| made::spec(kit, name)))
}

/// One tool in full, or those that have one of the words.
pub async fn describe(name: &str, kit: &Kit) -> Result<String> {
    if let Some(spec) = spec(name, kit) {
        return spec.map(|spec| format!("{name}: {}\n{}", spec.description, spec.schema));
    }
    if let Some((server, tool)) = mcp::split(name, kit) {
        return mcp::describe(server, tool, kit).await;
    }
    let (sought, mut all) = (name.to_lowercase(), kit.all());
    let hits = |tool: &FurtherTool| {
        let text = format!("{} {}", tool.name, tool.about).to_lowercase();
        sought.split_whitespace().filter(|word| text.contains(word)).count()
    };
    all.retain(|tool| tool.obstacle.is_none() && (hits(tool) > 0 || sought.trim().is_empty()));
    all.sort_by_cached_key(|tool| std::cmp::Reverse(hits(tool)));
    let line =
        |tool: &FurtherTool| format!("- {} ({}): {}\n", tool.name, tool.kind.name(), text::headline(&tool.about, 400));
    if all.is_empty() { Err(unknown(name, kit)) } else { Ok(all.iter().take(30).map(line).collect()) }
}

fn unknown(name: &str, kit: &Kit) -> Error {
    let (error, all) = (Error::new(format!("there is no tool `{name}`")), kit.all());
    if crate::tools::names().any(|tool| tool == name) {
        return Error::new(format!("`{name}` is not behind `use`")).hint("Call it directly.");
    }
    match all.iter().find(|tool| strsim::damerau_levenshtein(name, &tool.name) <= 2) {
        Some(FurtherTool { name: found, obstacle: Some(why), .. }) if found == name => {
            error.hint(format!("Not for you: {why}."))
        }
        Some(meant) => error.hint(format!("Did you mean `{}`?", meant.name)),
        None => error,
    }
}
