//! The two tools that address the user: `todo` shows the plan, and `ask` puts a question.

use super::{Context, Tool, parse};
use crate::protocol::{self, Outcome, Progress, Result, TodoStatus, text};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub struct Todo;

#[derive(serde::Deserialize)]
struct Plan {
    items: Vec<protocol::Todo>,
}

impl Tool for Todo {
    fn name(&self) -> &'static str {
        "todo"
    }

    fn description(&self) -> &'static str {
        "Show the user your plan, for work of several steps. Send the whole list each time."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        let status = json!({"type": "string", "enum": ["pending", "in_progress", "done"]});
        let item = json!({"type": "object", "properties": {"text": {"type": "string"}, "status": status}, "required": ["text"]});
        (json!({"items": {"type": "array", "items": item}}), &["items"])
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Plan { items } = parse(arguments)?;
            let summary = format!(
                "{} of {} done",
                items.iter().filter(|item| item.status == TodoStatus::Done).count(),
                items.len()
            );
            context.bench.task.report(Progress::Plan(items));
            Ok(Outcome::ok(&summary, &summary))
        })
    }
}

pub struct Ask;

#[derive(serde::Deserialize)]
struct Question {
    question: String,
    choices: Option<Vec<String>>,
}

impl Tool for Ask {
    fn name(&self) -> &'static str {
        "ask"
    }

    fn description(&self) -> &'static str {
        "Ask the user something that only they can decide, and wait for the answer."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        (
            json!({"question": {"type": "string"}, "choices": {"type": "array", "items": {"type": "string"}}}),
            &["question"],
        )
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Question { question, choices } = parse(arguments)?;
            Ok(match context.bench.task.ask(question, choices.unwrap_or_default()).await? {
                Some(answer) => Outcome::ok(text::headline(&answer, 40), answer),
                None => {
                    Outcome::ok("no answer", "There is no answer. Take the safest reading, and say which you took.")
                }
            })
        })
    }
}
