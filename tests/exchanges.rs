//! Each adapter, in each situation that its agent is known to get wrong.
//!
//! `make test-agents` plays these with the real agents, and records them. `make test` replays the recordings.

use crate::support::*;
use std::fs;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Real,
    Recording,
}

struct Exchange {
    world: World,
    agent: &'static str,
    source: Source,
    recording: PathBuf,
}

impl Exchange {
    fn new(agent: &'static str, scene: &str, source: Source) -> Self {
        let (mut world, recording) =
            (World::new(&[("README.md", "Demo\n")]), fixture(&format!("recorded/{agent}-{scene}.txt")));
        if source == Source::Real {
            world.real_agents();
            world.set_variable("AGENT", installed(&format!("node_modules/.bin/{agent}")));
        }
        world.set_variable(
            &format!("{}_BIN", agent.to_uppercase()),
            fixture(if source == Source::Real { "record" } else { "replay" }).display(),
        );
        world.set_variable("RECORDING", recording.display());
        world.set_variable("EXCHANGE", world.stage().join("exchange").display());
        let (stage, recorded) = (world.stage(), fixture("recorded"));
        let variables = "['AGENT', 'RECORDING', 'EXCHANGE', 'npm_config_offline']";
        world.configure(&format!(
            "agents.{agent} = {{ env = {variables}, read = [{recorded:?}], write = [{stage:?}] }}"
        ));
        Self { world, agent, source, recording }
    }

    fn begin(&self, replies: Vec<Vec<Step>>, flags: &[&str]) -> std::process::Child {
        self.world.model.script(ANY_TURN, replies);
        self.world.spawn(&[&["run", "--json", "--agent", self.agent, "Say hello"], flags].concat())
    }

    /// The transcript in brief.
    fn transcript(&self) -> Vec<String> {
        let line = |entry: &Value| match entry["kind"].as_str().unwrap() {
            "call" => format!(
                "{} {}",
                if entry["state"]["done"]["failed"] == false { "✓" } else { "✗" },
                entry["name"].as_str().unwrap()
            ),
            kind => format!("{kind} {}", entry["text"].as_str().unwrap().trim()),
        };
        self.world.show(1)["transcript"].as_array().unwrap().iter().map(line).collect()
    }

    /// Muster must have said in a replay just what it said to the real agent.
    fn finish(self) {
        let text = fs::read_to_string(self.world.stage().join("exchange")).unwrap();
        let text = text
            .replace(self.world.project.to_str().unwrap(), "/workspace")
            .replace(self.world.outside.to_str().unwrap(), "");
        let text = text
            .replace(&format!("{}/target/tools", env!("CARGO_MANIFEST_DIR")), "/opt")
            .replace(env!("CARGO_PKG_VERSION"), "0");
        let shorten = |line: &str| {
            if line == "~" {
                return self.recording.to_str()?.contains("dropped").then(|| "~\n".into());
            }
            let mut message: Value = serde_json::from_str(line.get(2..)?).ok()?;
            line.starts_with('<').then(|| prune(&mut message, ""));
            Some(format!("{}{message}\n", &line[..2]))
        };
        let text: String = text.lines().filter_map(shorten).collect();
        if self.source == Source::Recording {
            let recorded = fs::read_to_string(&self.recording).unwrap();
            let sent = |text: &str| Vec::from_iter(text.lines().filter(|line| line.starts_with('>')).map(String::from));
            assert_eq!(sent(&text), sent(&recorded));
        } else if std::env::var_os("RECORD").is_some() {
            fs::write(&self.recording, text).unwrap();
        }
    }
}

/// Leaves out the maker's own prose, and most of each catalogue.
fn prune(value: &mut Value, key: &str) {
    match value {
        _ if ["description", "sections", "toolsAdded", "config", "origins", "interface", "shortDescription"]
            .contains(&key) =>
        {
            *value = Value::Null
        }
        Value::String(text) if text.len() > 250 => text.truncate(text.floor_char_boundary(40)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, value)| prune(value, key));
            fields.retain(|_, value| !value.is_null());
        }
        Value::Array(items) => {
            items.truncate(4);
            items.iter_mut().for_each(|item| prune(item, ""));
        }
        _ => {}
    }
}

fn edit(exchange: &Exchange) {
    let (world, agent) = (&exchange.world, exchange.agent);
    let look = vec![Step::Thinking("Look first.".into()), runs(agent, "touch notes && echo made-$((40+2))")];
    let replies = vec![look, vec![world.writes(agent, "hello.txt", "Hello")], vec![text("Said it.")]];
    let report = Output::of(exchange.begin(replies, &["--allow", "bash"])).exits(0).json();
    let write = if matches!(agent, "claude" | "pi") { "✓ write" } else { "✓ edit" };
    assert_eq!(exchange.transcript(), ["user Say hello", "thinking Look first.", "✓ bash", write, "text Said it."]);
    assert_has(&world.show(1)["transcript"][2]["state"], "made-42");
    let tokens = if agent == "opencode" { Value::Null } else { json!(360) };
    assert_eq!((&report["answer"], &report["modelEvidence"]["totalTokens"]), (&json!("Said it."), &tokens));
    assert!(world.show(1)["conversation"].is_string() && report["modelEvidence"]["selectedModel"].is_string());
    assert!(exchange.source == Source::Recording || world.muster(&["task", "diff", "1"]).stdout.contains("+Hello\n"));
}

fn denial(exchange: &Exchange) {
    let replies =
        vec![vec![runs(exchange.agent, "touch notes")], vec![text("Not allowed.")], vec![text("Not allowed.")]];
    let report = Output::of(exchange.begin(replies, &[])).exits(0).json();
    assert_has(&report["denials"], "--allow 'bash(touch notes)'");
    assert_eq!(
        (&exchange.transcript()[1][..], &report["answer"], &report["filesChanged"]),
        ("✗ bash", &json!("Not allowed."), &json!(0))
    );
}

fn refusal(exchange: &Exchange) {
    let body =
        json!({"type": "error", "error": {"type": "authentication_error", "code": 401, "message": "401: no such key"}});
    let report = Output::of(
        exchange.begin(vec![vec![Step::Status(401, "", body.to_string())]; 30], &["--accept", "unverified"]),
    )
    .exits(3)
    .json();
    assert_eq!(
        (&report["sessionOk"], &report["verdict"], &report["answer"]),
        (&json!(false), &json!("failed"), &Value::Null)
    );
    assert_has(&report["error"], "401");
    assert_has(&report["error"], "login or key");
}

fn dropped_connection(exchange: &Exchange) {
    let gate = Gate::default();
    let child = exchange
        .begin(vec![vec![text("The answer is"), gate.wait(), Step::Reset], vec![text("The answer is whole.")]], &[]);
    exchange.world.await_task(1, "The answer is");
    gate.open();
    assert_eq!(Output::of(child).exits(0).json()["answer"], "The answer is whole.");
}

fn steering(exchange: &Exchange) {
    let (world, gate) = (&exchange.world, Gate::default());
    let child = exchange.begin(vec![vec![text("Hello so far."), gate.wait()], vec![text("Bonjour.")]], &[]);
    world.await_task(1, "Hello so far.");
    world.muster(&["task", "steer", "1", "In French"]).exits(0);
    let was_sent = || fs::read_to_string(world.stage().join("exchange")).unwrap().contains("In French");
    eventually(was_sent, || "the message never went out".into());
    gate.open();
    assert_eq!(Output::of(child).exits(0).json()["answer"], "Bonjour.");
    assert_eq!(exchange.transcript(), ["user Say hello", "text Hello so far.", "user In French", "text Bonjour."]);
}

fn interrupt(exchange: &Exchange) {
    let child = exchange.begin(vec![vec![text("Hello so far."), Gate::default().wait()]], &[]);
    exchange.world.await_task(1, "Hello so far.");
    signal(&child, rustix::process::Signal::INT);
    assert_eq!(Output::of(child).exits(3).json()["sessionOk"], false);
    let sent = fs::read_to_string(exchange.world.stage().join("exchange")).unwrap();
    let last = sent.lines().rfind(|line| line.starts_with('>')).unwrap();
    assert!(["interrupt", "session/cancel", "abort"].iter().any(|word| last.contains(word)), "{last}");
    assert_eq!(exchange.world.show(1)["state"], "stopped");
}

macro_rules! exchanges {
    ($($agent:ident: $($scene:ident)*;)*) => {$(
        mod $agent {$(
            mod $scene {
                use crate::exchanges::{Exchange, Source};

                fn play(source: Source) {
                    let exchange = Exchange::new(stringify!($agent), stringify!($scene), source);
                    crate::exchanges::$scene(&exchange);
                    exchange.finish();
                }

                #[test]
                fn replayed() {
                    play(Source::Recording);
                }

                #[test]
                #[ignore = "make test-agents"]
                fn real() {
                    play(Source::Real);
                }
            }
        )*}
    )*};
}

exchanges! {
    claude: edit denial refusal dropped_connection steering interrupt;
    codex: edit denial refusal dropped_connection steering interrupt;
    opencode: edit denial refusal dropped_connection steering interrupt;
    gemini: edit denial refusal dropped_connection steering interrupt;
    pi: edit refusal dropped_connection steering interrupt;
}
