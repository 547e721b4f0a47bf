//! pi's RPC mode. It never asks before a command.

use super::dialect::{Dialect, Loose, Out, Passage, Signal, Start};
use crate::protocol::{ContextUse, Error, Money, Result, Ruling, Tone, Usage};
use serde_json::{Value, json};

const TOOLS: [(&str, &str); 6] =
    [("read", "read"), ("write", "write"), ("edit", "edit"), ("bash", "bash"), ("grep", "grep"), ("glob", "find")];

pub struct Pi {
    start: Start,
    window: Option<u64>,
    is_running: bool,
    /// Prompts that it has yet to take or refuse.
    unanswered: usize,
    /// Steering that waits for its next step. An abort drops it.
    queued: Vec<String>,
    is_aborting: bool,
    replies: u64,
    /// That of the latest reply. The process exits with 0 whatever it was.
    outcome: Result<()>,
    total: Usage,
}

/// In its stand-in home. Only an extension can add an MCP server for one run.
pub const EXTENSION: &str = ".muster-knowledge.js";

impl Pi {
    pub fn extension(relay: &super::knowledge::Relay) -> String {
        let mut server = relay.entry(&relay.key);
        server["exposure"] = "direct".into();
        format!("export default (pi) => pi.registerMcpServer({:?}, {server});\n", super::knowledge::NAME)
    }

    pub fn new(start: Start) -> Result<(Self, Vec<String>)> {
        // Muster has judged the project's own settings by then.
        let mut arguments = ["--mode", "rpc", "--approve"].map(String::from).to_vec();
        let mut flag = |name: &str, value: Option<&str>| {
            arguments.extend(value.into_iter().flat_map(|value| [name.into(), value.into()]))
        };
        flag("--session", start.resumed());
        flag("--model", start.model.as_deref());
        flag("--extension", start.relay.as_ref().map(|_| format!("~/{EXTENSION}")).as_deref());
        match start.tools_as(&TOOLS, "pi")?.as_deref() {
            Some("") => arguments.push("--no-tools".into()),
            Some(tools) => arguments.extend(["--no-mcp".into(), "--tools".into(), tools.into()]),
            None => {}
        }
        let total = start.counted();
        Ok((
            Self {
                start,
                window: None,
                is_running: false,
                unanswered: 0,
                queued: Vec::new(),
                is_aborting: false,
                replies: 0,
                outcome: Ok(()),
                total,
            },
            arguments,
        ))
    }

    fn response(&mut self, message: &Value, out: &mut Out) {
        let (command, data) = (message["command"].text(), &message["data"]);
        self.unanswered -= usize::from(self.unanswered > 0 && matches!(command, "prompt" | "compact"));
        match command {
            "abort" | "get_commands" if message["success"] != true => {}
            _ if message["success"] != true => out.fail(message["error"].text()),
            "get_commands" => {
                let compact = json!({"name": "compact", "description": "Summarise the conversation"});
                out.commands(&[&[compact], data["commands"].list()].concat().into());
            }
            "get_entries" => data["entries"].list().iter().for_each(|entry| self.recall(&entry["message"], out)),
            "get_state" => {
                let model = &data["model"];
                self.window = model["contextWindow"].as_u64();
                model
                    .is_object()
                    .then(|| out.signal(Signal::Model(format!("{}/{}", model["provider"].text(), model["id"].text()))));
                out.signal(Signal::Ready(data["sessionId"].text().into()));
            }
            "prompt" if data["disposition"] == "handled" && !self.is_running => out.signal(Signal::Paused(Ok(()))),
            "compact" if !self.is_running => out.signal(Signal::Ended(Ok(()))),
            _ => {}
        }
    }

    fn recall(&mut self, message: &Value, out: &mut Out) {
        match message["role"].text() {
            "user" => out.signal(Signal::Said(message["content"].prose())),
            "toolResult" => result(message, &message["content"], out),
            "assistant" => {
                for block in message["content"].list() {
                    self.replies += 1;
                    match block["type"].text() {
                        "toolCall" => out.call(block["id"].text(), block["name"].text(), block["arguments"].clone()),
                        "thinking" => out.whole(Passage::Thought, &self.replies.to_string(), block["thinking"].text()),
                        _ => out.whole(Passage::Text, &self.replies.to_string(), block["text"].text()),
                    }
                }
            }
            _ => {}
        }
    }

    fn end_reply(&mut self, reply: &Value, out: &mut Out) {
        self.replies += 1;
        self.outcome = match reply["stopReason"].text() {
            "stop" | "toolUse" => Ok(()),
            why => Err(Error::agent(
                reply["errorMessage"].as_str().map_or(format!("the reply was cut short: {why}"), Into::into),
            )),
        };
        let [input, output, cache_read, cache_write] =
            ["input", "output", "cacheRead", "cacheWrite"].map(|it| reply["usage"][it].count());
        // For a model whose price it does not know, it reports 0.
        let cost = reply["usage"]["cost"]["total"].as_f64().filter(|usd| *usd > 0.0).and_then(Money::stated);
        let input = input + cache_read + cache_write;
        if input + output > 0 {
            self.total = self.total.plus(Usage { input, output, cache_read, cache_write, cost });
            out.signal(Signal::Spent(self.total));
            out.signal(Signal::Context(ContextUse { used: input + output, window: self.window }));
        }
    }
}

impl Dialect for Pi {
    fn open(&mut self, out: &mut Out) {
        self.start.recalls.then(|| out.send(json!({"type": "get_entries"})));
        out.send(json!({"type": "get_commands"}));
        out.send(json!({"type": "get_state"}));
    }

    fn say(&mut self, text: &str, out: &mut Out) {
        self.unanswered += 1;
        out.send(match text.split_once(' ').unwrap_or((text, "")) {
            ("/compact", how) if !self.is_running => json!({"type": "compact", "customInstructions": how}),
            // A plain `steer` would be stranded if the turn ended first.
            _ => json!({"type": "prompt", "message": text, "streamingBehavior": "steer"}),
        });
    }

    fn interrupt(&mut self, out: &mut Out) {
        self.is_aborting = true;
        out.send(json!({"type": "abort"}));
    }

    fn unheard(&self) -> &[String] {
        &self.queued
    }

    fn hear(&mut self, message: Value, out: &mut Out) {
        let (event, call) = (&message["assistantMessageEvent"], message["toolCallId"].text());
        let key = || format!("{} {}", self.replies, event["contentIndex"]);
        match message["type"].text() {
            "response" => self.response(&message, out),
            "agent_start" => {
                self.is_running = true;
                out.signal(Signal::Began);
            }
            "message_update" if event["type"] == "text_delta" => out.more(Passage::Text, &key(), event["delta"].text()),
            "message_update" if event["type"] == "thinking_delta" => {
                out.more(Passage::Thought, &key(), event["delta"].text())
            }
            "message_end" if message["message"]["role"] == "assistant" => self.end_reply(&message["message"], out),
            "queue_update" if !self.is_aborting => {
                self.queued = message["steering"].list().iter().map(Loose::prose).collect()
            }
            "message_end" if message["message"]["role"] == "user" => {
                self.queued.retain(|text| *text != message["message"]["content"].prose())
            }
            "tool_execution_start" => out.call(call, message["toolName"].text(), message["args"].clone()),
            "tool_execution_update" => {
                out.signal(Signal::Output { id: call.into(), text: message["partialResult"]["content"].prose() })
            }
            "tool_execution_end" => result(&message, &message["result"]["content"], out),
            "auto_retry_start" => {
                out.signal(Signal::Retract);
                out.signal(Signal::Retrying {
                    in_ms: message["delayMs"].count(),
                    reason: message["errorMessage"].prose(),
                });
            }
            "compaction_end" if message["result"].is_object() => {
                out.signal(Signal::Notice(Tone::Info, "It has compacted its conversation.".into()))
            }
            // `agent_end` comes before every retry as well.
            "agent_settled" => {
                self.is_running = false;
                let outcome = std::mem::replace(&mut self.outcome, Ok(()));
                out.signal(if self.unanswered > 0 { Signal::Paused(outcome) } else { Signal::Ended(outcome) });
            }
            "extension_ui_request" => {
                let choices = match message["method"].text() {
                    "notify" => return out.signal(Signal::Notice(Tone::Info, message["message"].prose())),
                    "confirm" => vec!["Yes".into(), "No".into()],
                    "select" | "input" | "editor" => message["options"].list().iter().map(Loose::prose).collect(),
                    _ => return,
                };
                let question = format!("{}\n{}", message["title"].text(), message["message"].text()).trim().into();
                out.signal(Signal::Questions { questions: vec![(question, choices)], request: message });
            }
            _ => {}
        }
    }

    fn rule(&mut self, _: Value, _: Ruling, _: &mut Out) {}

    fn answer(&mut self, request: Value, mut answers: Vec<Option<String>>, out: &mut Out) {
        let (field, value) = match answers.pop().flatten() {
            None => ("cancelled", json!(true)),
            Some(answer) if request["method"] == "confirm" => ("confirmed", json!(answer.eq_ignore_ascii_case("yes"))),
            Some(answer) => ("value", json!(answer)),
        };
        out.send(json!({"type": "extension_ui_response", "id": request["id"], field: value}));
    }
}

fn result(message: &Value, content: &Value, out: &mut Out) {
    let failed = message["isError"] == true;
    out.result(message["toolCallId"].text(), content.prose(), if failed { "failed" } else { "" }, failed);
}
