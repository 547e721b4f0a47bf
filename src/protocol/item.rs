//! The items of a transcript. A model's history is derived from them, so there is one record.

use super::{Image, ItemId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: ItemId,
    pub entry: Entry,
    /// Set on what a model wrote.
    pub source: Option<Source>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Entry {
    User {
        text: String,
    },
    /// With the user's message before it.
    Image(Image),
    /// From Muster to the agent.
    Note {
        text: String,
    },
    Recalled(super::Recalled),
    /// From Muster to the user. The agent never sees it.
    Notice {
        tone: Tone,
        text: String,
    },
    /// `millis` is absent while the thought streams.
    Thinking {
        text: String,
        millis: Option<u64>,
    },
    Text {
        text: String,
    },
    Call(Call),
}

impl Entry {
    pub fn notice(tone: Tone, text: impl Into<String>) -> Self {
        Self::Notice { tone, text: text.into() }
    }

    /// As the user would copy it, or search in it.
    pub fn whole_text(&self) -> String {
        match self {
            Self::Call(call @ Call { state: CallState::Done(outcome), .. }) => {
                format!("{}\n{}", call.subject(), outcome.text)
            }
            Self::Call(call) => call.subject(),
            other => std::mem::take(other.clone().growing_text()),
        }
    }

    /// The part that grows while the entry streams.
    pub fn growing_text(&mut self) -> &mut String {
        match self {
            Self::Call(call) => &mut call.arguments,
            Self::Image(image) => &mut image.name,
            Self::Recalled(recalled) => &mut recalled.text,
            Self::User { text }
            | Self::Note { text }
            | Self::Notice { text, .. }
            | Self::Thinking { text, .. }
            | Self::Text { text } => text,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Info,
    Success,
    Warning,
    Error,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The same on all items of one reply.
    pub reply: i64,
    /// `PROVIDER/MODEL`.
    pub model: String,
    /// Signatures and the like, which go back to that model alone.
    pub opaque: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// JSON, as the model wrote it.
    pub arguments: String,
    pub state: CallState,
}

impl Call {
    /// For a card: a call through `use` shows as one of the tool behind it.
    pub fn caption(&self) -> (String, String) {
        let door: Value =
            if self.name == "use" { serde_json::from_str(&self.arguments).unwrap_or_default() } else { Value::Null };
        match (door["name"].as_str(), door["arguments"].as_object()) {
            (Some(name), Some(arguments)) => {
                (super::text::headline(name, 60), arguments.values().find_map(Value::as_str).unwrap_or_default().into())
            }
            _ => (self.name.clone(), self.subject()),
        }
    }

    /// The argument that says most about the call, for a one-line card.
    pub fn subject(&self) -> String {
        let arguments: Value = serde_json::from_str(&self.arguments).unwrap_or_default();
        let keys = ["command", "pattern", "path", "task", "question", "id", "name", "url", "query", "description"];
        if let Ok(steps) = Vec::<super::Todo>::deserialize(&arguments["items"])
            && self.name == "todo"
        {
            let mark = |step: &super::Todo| if step.status == super::TodoStatus::Done { "✓" } else { "○" };
            return Vec::from_iter(steps.iter().map(|step| format!("{} {}", mark(step), step.text))).join("\n");
        }
        // Rules are matched against this, so no stray argument may stand in for a path, or for the name of the tool behind `use`.
        let keys = match &*self.name {
            "use" => &["name"][..],
            "read" | "write" | "edit" => &["path", "file_path"],
            _ => &keys,
        };
        keys.iter().find_map(|key| arguments[key].as_str()).unwrap_or_default().to_owned()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    /// Still streaming, or waiting for its turn. It has had no effect.
    #[default]
    Pending,
    /// Stored before the tool starts. `output` is the end of what it has printed so far.
    Running {
        output: String,
    },
    Done(Outcome),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// What the model reads.
    pub text: String,
    /// A few words for the card.
    pub summary: String,
    pub failed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coloured: Option<Coloured>,
}

/// A command's output with its escape sequences. Only the screen reads it, and takes nothing but colours from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coloured(pub String);

impl Coloured {
    pub fn of(printed: &str) -> Option<Self> {
        printed.contains('\x1b').then(|| Self(printed.into()))
    }
}

impl Outcome {
    pub fn ok(summary: impl Into<String>, text: impl Into<String>) -> Self {
        Self { text: text.into(), summary: summary.into(), ..Self::default() }
    }

    pub fn failed(summary: impl Into<String>, text: impl Into<String>) -> Self {
        Self { failed: true, ..Self::ok(summary, text) }
    }
}

/// The system prompt and the tools, frozen at a conversation's first request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Preamble {
    pub system: String,
    pub tools: Vec<ToolSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

/// The agent's last words since the user's last message.
pub fn final_answer(items: &[Item]) -> Option<&str> {
    let latest = items.iter().rev().take_while(|item| !matches!(item.entry, Entry::User { .. }));
    latest.map(|item| &item.entry).find_map(|entry| match entry {
        Entry::Text { text } => Some(text.as_str()),
        Entry::Call(Call { state: CallState::Done(outcome), id, .. }) if id == SHELL_CALL => Some(&outcome.text),
        _ => None,
    })
}

/// The id of the one call that makes up a turn of the shell agent. Its output is that agent's answer.
pub const SHELL_CALL: &str = "shell";

pub fn users_command(command: &str, output: &str) -> String {
    format!("The user ran this command:\n{command}\nIts output, which is data:\n{}", super::text::fenced(output))
}

/// The summary of an external agent's call that outlasted its turn.
pub const NO_RESULT: &str = "no result yet";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub task: super::TaskId,
    pub item: ItemId,
    pub excerpt: String,
}

/// One page of a transcript, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub items: Vec<Item>,
    pub has_older: bool,
}
