//! `delegate`: hands work to a sub-agent in a workspace of its own.

use super::{Context, Tool, parse};
use crate::protocol::{Brief, Outcome, Result};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub struct Delegate;

#[derive(serde::Deserialize)]
struct Arguments {
    task: String,
    agent: Option<String>,
    model: Option<String>,
    wait: Option<bool>,
}

impl Tool for Delegate {
    fn name(&self) -> &'static str {
        "delegate"
    }

    fn description(&self) -> &'static str {
        "Hand a self-contained piece of work to a sub-agent. It gets a copy of your files and only what you write in \
         `task`; its changes merge into yours when it finishes. Several calls in one reply run side by side."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        let properties = json!({
            "task": {"type": "string", "description": "A short title line, then the goal, what you know, and how to check it"},
            "agent": {"type": "string", "description": "muster (default); shell to run `task` as a command line; or one that the user names, such as codex"},
            "model": {"type": "string", "description": "PROVIDER/MODEL, or quick, standard, deep or intensive; yours by default"},
            "wait": {"type": "boolean", "description": "false returns a job id at once"},
        });
        (properties, &["task"])
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { task: prompt, agent, model, wait } = parse(arguments)?;
            let (task, given) = (&context.bench.task, |name: &String| !name.is_empty());
            let child = task.delegate(Brief { prompt, agent: agent.filter(given), model: model.filter(given) }).await?;
            match wait {
                Some(false) => Ok(Outcome::ok(
                    format!("task {child}"),
                    format!("Started as job {child}. You will be told when it ends."),
                )),
                _ => task.collect(child).await,
            }
        })
    }
}
