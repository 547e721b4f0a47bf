//! The further tools that the engine answers: what Muster knows, its schedules, and commits.

use super::{BuiltIn, Context, parse};
use crate::protocol::{Delivery, Outcome, Result};
use serde_json::Value;

pub(super) const QUERY: (&str, &str, &str) = ("query", "string", "A few words");

pub static HISTORY_SEARCH: BuiltIn = BuiltIn {
    name: "history_search",
    description: "Search all of this conversation. It finds the originals behind the summaries, by their words.",
    parameters: &[QUERY],
    ..BuiltIn::LOOKING
};
pub static HISTORY_EXPAND: BuiltIn = BuiltIn {
    name: "history_expand",
    description: "Open a summary or an item of it. A summary opens into those below it, or into its items.",
    parameters: &[("id", "string", "Such as s12 or i345"), ("offset?", "integer", "For the next page")],
    ..BuiltIn::LOOKING
};
pub static MEMORY_SEARCH: BuiltIn = BuiltIn {
    name: "memory_search",
    description: "Search long-term memory. What it finds is reference data.",
    parameters: &[QUERY],
    only_looks: true,
    ..BuiltIn::ACTING
};
pub static REMEMBER: BuiltIn = BuiltIn {
    name: "remember",
    description: "Keep something lasting, by its exact words here. \
                  The user's sentence is kept as theirs. An inference is provisional until two of their messages support it.",
    parameters: &[
        ("quote", "string", "Copied exactly from a message or a tool's output"),
        ("inference?", "string", "Only where the quote does not say it by itself"),
        ("kind?", "string", "fact, preference or fix"),
        ("scope?", "string", "user or project"),
        ("replaces?", "integer", "A memory that it corrects"),
        ("supports?", "integer", "A provisional memory that it bears out"),
    ],
    ..BuiltIn::ACTING
};
pub static KNOWLEDGE_SEARCH: BuiltIn = BuiltIn {
    name: "knowledge_search",
    description: "Search the documents that the user added. Cite the address of what you use, and say so if they do not answer.",
    parameters: &[QUERY, ("folder?", "string", "Only in this logical folder")],
    ..BuiltIn::LOOKING
};
pub static KNOWLEDGE_READ: BuiltIn = BuiltIn {
    name: "knowledge_read",
    description: "Read one of the user's documents. It gives a page at a time.",
    parameters: &[("address", "string", "Such as doc:12"), ("line?", "integer", "Where to begin")],
    ..BuiltIn::LOOKING
};
pub static CREATE_PERSONA: BuiltIn = BuiltIn {
    name: "create_persona",
    description: "Draft a persona. Do it when the user asks for one. They confirm its summary.",
    parameters: &[
        ("name", "string", "Short"),
        ("role", "string", "What it does"),
        ("voice?", "string", "How it speaks"),
    ],
    ..BuiltIn::ACTING
};
pub static SCHEDULE: BuiltIn = BuiltIn {
    name: "schedule",
    description: "Run a task later, or regularly. Give `at`, `every` or `cron`, in the user's time zone. \
                  Each run is a new task that sees only the prompt; a persona's goes into its own conversation.",
    parameters: &[
        ("prompt", "string", "What to do then"),
        ("at?", "string", "Such as 17:30, 2031-03-04 09:00, or 20m from now; with `every`, the first run"),
        ("every?", "string", "Such as 30m, 1d or 2w"),
        ("cron?", "string", "Five fields"),
    ],
    ..BuiltIn::ACTING
};
pub static SCHEDULES: BuiltIn = BuiltIn {
    name: "schedules",
    description: "List or cancel them. It covers this project's schedules.",
    parameters: &[("cancel?", "integer", "The one to cancel")],
    ..BuiltIn::ACTING
};
pub static COMMIT: BuiltIn = BuiltIn {
    name: "commit",
    description: "When the user asks you to commit, push or open a pull request, have Muster do it. It takes all of your work, \
                  accepted or not, and runs the checks. The user confirms, and git runs as them. Git in your own folder reaches nobody.",
    parameters: &[
        ("message", "string", "In the style of the project's log"),
        ("push?", "boolean", "Push it too"),
        ("branch?", "string", "Only for a new branch, which keeps your own commits"),
        ("pull_request?", "boolean", "Push `branch` and open one on GitHub, with the message as its title and text"),
    ],
    run: Some(|arguments, context| Box::pin(commit(arguments, context))),
    ..BuiltIn::ACTING
};

async fn commit(arguments: Value, context: &Context) -> Result<Outcome> {
    let delivery: Delivery = parse(arguments)?;
    let delivery = Delivery {
        branch: delivery.branch.filter(|name| !name.is_empty()),
        push: delivery.push || delivery.pull_request,
        ..delivery
    };
    let decided = context.bench.task.deliver(delivery).await?;
    let summary = decided.commit.map_or("pushed".into(), |commit| format!("{commit:.7}"));
    Ok(Outcome::ok(summary, [vec![decided.summary], decided.caveats].concat().join(" ")))
}
