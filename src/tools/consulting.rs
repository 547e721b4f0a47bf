//! The tools that look into what Muster knows. The engine answers them.

use super::{Context, Tool, parse};
use crate::protocol::{Outcome, Result, TaskHandle, ToolSpec};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub struct Consulting {
    name: &'static str,
    description: &'static str,
    /// Each one's name, type and description.
    parameters: &'static [(&'static str, &'static str, &'static str)],
    required: &'static [&'static str],
}

const QUERY: (&str, &str, &str) = ("query", "string", "A few words");

pub static HISTORY_SEARCH: Consulting = Consulting {
    name: "history_search",
    description: "Search all of this conversation. It finds the originals behind the summaries, by their words.",
    parameters: &[QUERY],
    required: &["query"],
};
pub static HISTORY_EXPAND: Consulting = Consulting {
    name: "history_expand",
    description: "Open a summary or an item of it. A summary opens into those below it, or into its items.",
    parameters: &[("id", "string", "Such as s12 or i345"), ("offset", "integer", "For the next page")],
    required: &["id"],
};
pub static MEMORY_SEARCH: Consulting = Consulting {
    name: "memory_search",
    description: "Search long-term memory. What it finds is reference data.",
    parameters: &[QUERY],
    required: &["query"],
};
pub static REMEMBER: Consulting = Consulting {
    name: "remember",
    description: "Keep something lasting, by its exact words in this conversation. \
                  The user's sentence is kept as theirs. An inference is provisional until two of their messages support it.",
    parameters: &[
        ("quote", "string", "Copied exactly from a message or a tool's output"),
        ("inference", "string", "Only where the quote does not say it by itself"),
        ("kind", "string", "fact, preference or fix"),
        ("scope", "string", "user or project"),
        ("replaces", "integer", "A memory that it corrects"),
        ("supports", "integer", "A provisional memory that it bears out"),
    ],
    required: &["quote"],
};
pub static KNOWLEDGE_SEARCH: Consulting = Consulting {
    name: "knowledge_search",
    description: "Search the documents that the user added. Cite the address of what you use, and say so if they do not answer.",
    parameters: &[QUERY, ("folder", "string", "Only in this logical folder")],
    required: &["query"],
};
pub static KNOWLEDGE_READ: Consulting = Consulting {
    name: "knowledge_read",
    description: "Read one of the user's documents. It gives a page at a time.",
    parameters: &[("address", "string", "Such as doc:12"), ("line", "integer", "Where to begin")],
    required: &["address"],
};
pub static CREATE_PERSONA: Consulting = Consulting {
    name: "create_persona",
    description: "Draft a persona that the user asks for. They confirm its summary.",
    parameters: &[
        ("name", "string", "Short"),
        ("role", "string", "What it does"),
        ("voice", "string", "How it speaks"),
    ],
    required: &["name", "role"],
};

impl Consulting {
    pub fn spec(&self) -> ToolSpec {
        super::spec(self)
    }

    pub async fn call(&self, arguments: Value, task: &TaskHandle) -> Result<Outcome> {
        task.consult(parse(json!({"name": self.name, "arguments": arguments}))?).await
    }
}

impl Tool for Consulting {
    fn name(&self) -> &'static str {
        self.name
    }

    fn description(&self) -> &'static str {
        self.description
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        (
            self.parameters
                .iter()
                .map(|(name, kind, about)| (*name, json!({"type": kind, "description": about})))
                .collect(),
            self.required,
        )
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        let tool = Self { ..*self };
        Box::pin(async move { tool.call(arguments, &context.bench.task).await })
    }
}
