//! `use`: the door to every tool that is not worth its place in each request.

use super::consulting::*;
use super::{Context, Tool, parse};
use crate::protocol::{Delivery, Error, Outcome, Result};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

/// In this order, since sub-agents and plan mode get the first few.
static BEHIND: [&dyn Tool; 8] = [
    &HISTORY_SEARCH,
    &HISTORY_EXPAND,
    &KNOWLEDGE_SEARCH,
    &KNOWLEDGE_READ,
    &MEMORY_SEARCH,
    &REMEMBER,
    &CREATE_PERSONA,
    &Commit,
];
const FOR_SUB_AGENTS: usize = 4;
const ONLY_LOOKING: usize = 5;

pub fn only_looks(name: &str) -> bool {
    BEHIND[..ONLY_LOOKING].iter().any(|tool| tool.name() == name)
}

pub struct Use;

#[derive(serde::Deserialize)]
struct Arguments {
    name: String,
    arguments: Option<Value>,
}

/// For the first message: each tool behind the door, with its first sentence.
pub fn listing(is_sub_agent: bool) -> String {
    let line = |tool: &&dyn Tool| {
        let arguments =
            Vec::from_iter(tool.parameters().0.as_object().into_iter().flat_map(|all| all.keys().cloned())).join(", ");
        format!(
            "\n- {}({arguments}): {}",
            tool.name(),
            tool.description().split_inclusive(". ").next().unwrap_or_default().trim()
        )
    };
    BEHIND.iter().take(if is_sub_agent { FOR_SUB_AGENTS } else { usize::MAX }).map(line).collect()
}

impl Tool for Use {
    fn name(&self) -> &'static str {
        "use"
    }

    fn description(&self) -> &'static str {
        "Call one of the further tools. Without `arguments`, describes it."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        (json!({"name": {"type": "string"}, "arguments": {"type": "object"}}), &["name"])
    }

    fn is_independent(&self, _: &Value) -> bool {
        false
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { name, arguments } = parse(arguments)?;
            if let Some((tool, arguments)) = BEHIND.iter().find(|tool| tool.name() == name).zip(arguments) {
                return tool.run(arguments, context).await;
            }
            let matching =
                BEHIND.iter().filter(|tool| tool.name().contains(&name) || tool.description().contains(&name));
            match &Vec::from_iter(
                matching.map(|tool| format!("{}: {}\n{}", tool.name(), tool.description(), tool.parameters().0)),
            )[..]
            {
                [] => {
                    Err(Error::new(format!("there is no tool `{name}`")).hint(format!("There are:{}", listing(false))))
                }
                found => Ok(Outcome::ok("described", found.join("\n\n"))),
            }
        })
    }
}

struct Commit;

impl Tool for Commit {
    fn name(&self) -> &'static str {
        "commit"
    }

    fn description(&self) -> &'static str {
        "When the user asks you to commit or push, have Muster do it in their repository, with all of your work, accepted \
         or not. It runs the checks, the user confirms, and git runs as them. Git in your own folder reaches nobody."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        let properties = json!({
            "message": {"type": "string", "description": "In the style of the project's log"},
            "push": {"type": "boolean"},
            "branch": {"type": "string", "description": "Only for a new branch, which keeps your own commits"},
        });
        (properties, &["message"])
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let delivery: Delivery = parse(arguments)?;
            let delivery = Delivery { branch: delivery.branch.filter(|name| !name.is_empty()), ..delivery };
            let decided = context.bench.task.deliver(delivery).await?;
            let summary = decided.commit.map_or("pushed".into(), |commit| format!("{commit:.7}"));
            Ok(Outcome::ok(summary, [vec![decided.summary], decided.caveats].concat().join(" ")))
        })
    }
}
