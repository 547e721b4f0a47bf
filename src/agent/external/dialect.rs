//! What every external protocol is translated into. Messages go in, and signals and messages come out.

use crate::protocol::{
    ContextUse, Conversation, Error, Level, Outcome, Petition, Result, Ruling, SlashCommand, Todo, Tone, Usage, text,
};
use serde_json::{Value, json};
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use tokio::sync::mpsc::UnboundedSender;

pub trait Dialect: Send {
    /// Leads to [`Signal::Ready`], or to [`Signal::Ended`] with an error.
    fn open(&mut self, out: &mut Out);

    /// Begins a turn, or steers the one that runs. Each turn leads to one [`Signal::Ended`].
    fn say(&mut self, text: &str, out: &mut Out);

    fn interrupt(&mut self, out: &mut Out);

    fn hear(&mut self, message: Value, out: &mut Out);

    /// `request` is that of the signal.
    fn rule(&mut self, request: Value, ruling: Ruling, out: &mut Out);

    /// The messages that are known not to have reached its model.
    fn unheard(&self) -> &[String] {
        &[]
    }

    /// One answer for each question, absent where the user gave none.
    fn answer(&mut self, _request: Value, _answers: Vec<Option<String>>, _out: &mut Out) {}
}

/// What a dialect is told of the process that it will talk to.
#[derive(Clone, Default)]
pub struct Start {
    /// The workspace and the task's folder in it, as the agent sees them.
    pub root: PathBuf,
    pub folder: PathBuf,
    /// The workspace has a git directory of its own.
    pub may_commit: bool,
    /// The agent's own folder on the host.
    pub place: PathBuf,
    pub conversation: Option<Conversation>,
    /// Before it is ready, it signals all that the conversation holds.
    pub recalls: bool,
    pub model: Option<String>,
    pub tools: Option<Vec<String>>,
    /// A second prompt during a turn is safe.
    pub steers: bool,
    /// Its token counts leave out calls, and are not used.
    pub undercounts: bool,
    pub level: Level,
    /// The rules of the "always" options that the user has chosen in this project.
    pub standing: Vec<String>,
    /// The MCP server for the shared documents.
    pub relay: Option<super::knowledge::Relay>,
}

impl Start {
    pub fn resumed(&self) -> Option<&str> {
        self.conversation.as_ref().map(|conversation| &*conversation.id)
    }

    pub fn counted(&self) -> Usage {
        self.conversation.as_ref().map(|conversation| conversation.counted).unwrap_or_default()
    }

    /// Muster's names for tools, in the agent's words.
    pub fn tools_as(&self, names: &[(&str, &str)], agent: &str) -> Result<Option<String>> {
        let rename = |tool: &String| {
            let lacking =
                || Error::agent(format!("{agent} has no tool like `{tool}`")).hint("Leave it out of --tools.");
            names.iter().find(|(ours, _)| ours == tool).map(|(_, theirs)| *theirs).ok_or_else(lacking)
        };
        self.tools.as_ref().map(|tools| Ok(tools.iter().map(rename).collect::<Result<Vec<_>>>()?.join(","))).transpose()
    }
}

#[derive(Debug)]
pub enum Signal {
    /// With the conversation's id.
    Ready(String),
    /// The conversation goes on under this id.
    Renamed(String),
    Model(String),
    Commands(Vec<SlashCommand>),
    /// Only in a recalled conversation: a message to the agent.
    Said(String),
    /// It has taken up a message.
    Began,
    /// More of the passage that `key` names.
    More {
        kind: Passage,
        key: String,
        text: String,
    },
    /// All of it, whether or not it has streamed.
    Whole {
        kind: Passage,
        key: String,
        text: String,
    },
    /// The text that was streaming came from a request that failed.
    Retract,
    /// A call has begun, or more is known of it.
    Call {
        id: String,
        name: String,
        arguments: Value,
    },
    /// All that it has printed so far.
    Output {
        id: String,
        text: String,
    },
    Result {
        id: String,
        outcome: Outcome,
    },
    Petition {
        request: Value,
        petition: Petition,
    },
    /// Each with its choices.
    Questions {
        request: Value,
        questions: Vec<(String, Vec<String>)>,
    },
    /// The petition or questions whose request has this `id` no longer wait.
    Withdrawn(Value),
    Retrying {
        in_ms: u64,
        reason: String,
    },
    /// The total for the conversation.
    Spent(Usage),
    /// One call, ahead of the total that includes it.
    Advanced(Usage),
    Context(ContextUse),
    Plan(Vec<Todo>),
    Notice(Tone, String),
    Ended(Result<()>),
    /// It has ended, unless it takes up another message in a moment.
    Paused(Result<()>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passage {
    Text,
    Thought,
}

pub struct Out {
    pub signals: VecDeque<Signal>,
    pub messages: UnboundedSender<Value>,
}

impl Out {
    pub fn send(&mut self, message: Value) {
        self.messages.send(message).ok();
    }

    pub fn signal(&mut self, signal: Signal) {
        self.signals.push_back(signal);
    }

    pub fn more(&mut self, kind: Passage, key: &str, text: &str) {
        self.signal(Signal::More { kind, key: key.into(), text: text.into() });
    }

    pub fn whole(&mut self, kind: Passage, key: &str, text: &str) {
        self.signal(Signal::Whole { kind, key: key.into(), text: text.into() });
    }

    pub fn call(&mut self, id: &str, name: &str, arguments: Value) {
        self.signal(Signal::Call { id: id.into(), name: name.into(), arguments });
    }

    pub fn result(&mut self, id: &str, text: impl Into<String>, summary: &str, failed: bool) {
        self.signal(Signal::Result {
            id: id.into(),
            outcome: Outcome { text: text.into(), summary: summary.into(), failed, ..Outcome::default() },
        });
    }

    pub fn fail(&mut self, why: impl Into<String>) {
        self.signal(Signal::Ended(Err(Error::agent(why))));
    }

    pub fn commands(&mut self, commands: &Value) {
        let named = |command: &Value| {
            let (names, about) = (
                [&command["name"]].into_iter().chain(command["aliases"].list()),
                text::headline(command["description"].text(), 60),
            );
            Vec::from_iter(names.map(|name| SlashCommand { name: name.text().into(), about: about.clone() }))
        };
        self.signal(Signal::Commands(commands.list().iter().flat_map(named).take(200).collect()));
    }

    /// `text` names the field that holds a step's words.
    pub fn plan(&mut self, steps: &Value, text: &str) {
        let step = |step: &Value| {
            let status = step["status"].text().replace("inProgress", "in_progress");
            Todo { text: step[text].text().into(), status: serde_json::from_value(status.into()).unwrap_or_default() }
        };
        self.signal(Signal::Plan(steps.list().iter().map(step).collect()));
    }
}

/// Each with its choices, in the form that Claude Code and Codex share.
pub fn questions(request: &Value) -> Vec<(String, Vec<String>)> {
    let choices = |it: &Value| it["options"].list().iter().map(|option| option["label"].text().into()).collect();
    request["questions"].list().iter().map(|it| (it["question"].text().into(), choices(it))).collect()
}

/// Agents add and drop fields from one release to the next, so a missing one reads as empty.
pub trait Loose {
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
    fn count(&self) -> u64;
    /// A string, or the text of a list of blocks.
    fn prose(&self) -> String;
}

impl Loose for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u64 {
        self.as_f64().filter(|count| *count < 1e15).unwrap_or_default() as u64
    }

    fn prose(&self) -> String {
        let parts = self.list().iter().filter_map(|block| block.as_str().or(block["text"].as_str()));
        self.as_str().map_or_else(|| Vec::from_iter(parts).join("\n"), Into::into)
    }
}

/// The lines that an edit removes and adds.
pub fn difference(old: &str, new: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_millis(100)).diff_lines(old, new);
    diff.unified_diff().context_radius(2).missing_newline_hint(false).to_string()
}

/// JSON-RPC. `T` is what each of our requests was for.
pub struct Rpc<T> {
    last_id: u64,
    waiting: HashMap<u64, T>,
}

pub enum Incoming<T> {
    Reply(T, Result<Value, String>),
    Request(Value),
    Notice(String, Value),
    Stray,
}

impl<T> Rpc<T> {
    pub fn new() -> Self {
        Self { last_id: 0, waiting: HashMap::new() }
    }

    pub fn request(&mut self, purpose: T, method: &str, params: Value, out: &mut Out) {
        self.last_id += 1;
        self.waiting.insert(self.last_id, purpose);
        out.send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
    }

    pub fn awaits(&self, test: impl Fn(&T) -> bool) -> bool {
        self.waiting.values().any(test)
    }

    pub fn sort(&mut self, mut message: Value) -> Incoming<T> {
        match (message["method"].as_str(), message["id"].is_null()) {
            (Some(_), false) => Incoming::Request(message),
            (Some(method), true) => Incoming::Notice(method.into(), message["params"].take()),
            _ => message["id"].as_u64().and_then(|id| self.waiting.remove(&id)).map_or(Incoming::Stray, |purpose| {
                let error = &message["error"];
                let details = [&error["message"], &error["data"]["details"]].map(Loose::text).join(" ");
                let details = if details.trim() == "Internal error" { "an internal error".into() } else { details };
                Incoming::Reply(
                    purpose,
                    if error.is_null() {
                        Ok(message["result"].take())
                    } else {
                        Err(details.trim_start_matches("Internal error").trim_start_matches(':').trim().into())
                    },
                )
            }),
        }
    }
}

pub fn respond(request: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

pub fn refuse(request: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "Method not found"}})
}

#[cfg(test)]
mod properties {
    use super::super::{acp, claude, codex, pi};
    use super::*;
    use crate::protocol::fuzz::spoil;

    fn dialect(recording: &str, place: PathBuf) -> Box<dyn Dialect> {
        let (conversation, recalls, model, tools, standing, relay) = Default::default();
        let (root, folder, level) = ("/workspace".into(), "/workspace".into(), Level::Full);
        let (may_commit, steers, undercounts) = (true, true, false);
        let start = Start {
            root,
            folder,
            may_commit,
            place,
            conversation,
            recalls,
            model,
            tools,
            steers,
            undercounts,
            level,
            standing,
            relay,
        };
        match recording.split('-').next() {
            Some("claude") => Box::new(claude::Claude::new(start).unwrap().0),
            Some("codex") => Box::new(codex::Codex::new(start).0),
            Some("pi") => Box::new(pi::Pi::new(start).unwrap().0),
            _ => Box::new(acp::Acp::new(start)),
        }
    }

    proptest::proptest! {
        #[test]
        fn nonsense_in_a_real_exchange_gets_well_formed_replies(seed: u64) {
            let (mut random, place) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/recorded")).unwrap();
            let file = random.choice(std::collections::BTreeSet::from_iter(folder.map(|file| file.unwrap().path()))).unwrap();
            let mut dialect = dialect(&file.file_name().unwrap().to_string_lossy(), place.path().into());
            let (messages, mut sent) = tokio::sync::mpsc::unbounded_channel();
            let mut out = Out { signals: VecDeque::new(), messages };
            dialect.open(&mut out);
            for line in std::fs::read_to_string(file).unwrap().lines().filter_map(|line| line.strip_prefix("< ")) {
                let Ok(mut message) = serde_json::from_str(line) else { continue };
                (random.u8(..5) == 0).then(|| spoil(&mut message, &mut random));
                dialect.hear(message, &mut out);
                while let Some(signal) = out.signals.pop_front() {
                    match signal {
                        Signal::Ready { .. } => dialect.say("한 go", &mut out),
                        Signal::Petition { request, .. } => dialect.rule(request, Ruling::Once, &mut out),
                        _ => {}
                    }
                }
            }
            assert!(std::iter::from_fn(|| sent.try_recv().ok()).all(|message| message.is_object()));
        }
    }
}
