//! The Agent Client Protocol, version 1: opencode, gemini and any agent from the configuration.

use super::dialect::{Dialect, Incoming, Loose, Out, Passage, Rpc, Signal, Start, difference, refuse, respond};
use super::knowledge;
use crate::protocol::{ContextUse, Deed, Money, Petition, Ruling, Standing, USER_SAID, Usage};
use serde_json::{Value, json};
use std::collections::HashMap;

/// How often in one turn it is asked to go on after a refusal.
const MOST_NUDGES: usize = 3;

#[derive(PartialEq)]
enum Purpose {
    Hello,
    Session,
    Model,
    /// Numbered, since only the latest decides how the turn ends.
    Prompt(u64),
}

pub struct Acp {
    start: Start,
    rpc: Rpc<Purpose>,
    session: String,
    is_ready: bool,
    prompts: u64,
    /// Updates carry only the fields that changed.
    calls: HashMap<String, Value>,
    /// Requests for permission that wait. An interrupt must answer them.
    asked: Vec<Value>,
    /// The reasons for refusals, for which the protocol has no room. It hears them if it stops at one.
    refusals: Vec<String>,
    nudges: usize,
    total: Usage,
    /// Counts the passages of an agent that does not name them.
    passage: (Passage, u64),
}

impl Acp {
    pub fn new(start: Start) -> Self {
        let (session, calls, asked, refusals) = Default::default();
        let (total, passage) = (start.counted(), (Passage::Text, 0));
        Self {
            start,
            rpc: Rpc::new(),
            session,
            is_ready: false,
            prompts: 0,
            calls,
            asked,
            refusals,
            nudges: 0,

            total,
            passage,
        }
    }

    fn reply(&mut self, purpose: Purpose, result: Result<Value, String>, out: &mut Out) {
        match (purpose, result) {
            (Purpose::Prompt(number), result) => self.end_prompt(number, result, out),
            (Purpose::Model, Err(why)) => {
                out.fail(format!("it refused the model {}: {why}", self.start.model.as_deref().unwrap_or_default()))
            }
            (_, Err(why)) => out.fail(why),
            (Purpose::Hello, Ok(hello)) => {
                let server = |relay: &knowledge::Relay| {
                    let variables = [json!({"name": knowledge::VARIABLE, "value": relay.key})];
                    json!({"name": knowledge::NAME, "command": relay.program, "args": [knowledge::ARGUMENT], "env": variables})
                };
                let servers = Vec::from_iter(self.start.relay.iter().map(server));
                let (can, mut params) =
                    (&hello["agentCapabilities"], json!({"cwd": self.start.folder, "mcpServers": servers}));
                let method = match self.start.resumed() {
                    _ if hello["protocolVersion"] != 1 => {
                        return out.fail(format!(
                            "it speaks version {} of ACP, and Muster version 1",
                            hello["protocolVersion"]
                        ));
                    }
                    None => "session/new",
                    Some(_) if can["sessionCapabilities"]["resume"].is_object() && !self.start.recalls => {
                        "session/resume"
                    }
                    Some(_) if can["loadSession"] == true => "session/load",
                    Some(_) => return out.fail("it cannot resume a conversation"),
                };
                self.start.resumed().into_iter().for_each(|id| params["sessionId"] = id.into());
                self.rpc.request(Purpose::Session, method, params, out);
            }
            (Purpose::Session, Ok(session)) => self.choose_model(&session, out),
            (Purpose::Model, Ok(_)) => self.be_ready(self.start.model.clone(), out),
        }
    }

    fn choose_model(&mut self, session: &Value, out: &mut Out) {
        self.session = self.start.resumed().unwrap_or(session["sessionId"].text()).into();
        let option = session["configOptions"].list().iter().find(|option| option["category"] == "model");
        let current = option.map_or(&session["models"]["currentModelId"], |option| &option["currentValue"]).as_str();
        let (method, mut params) = match (self.start.model.as_deref().filter(|model| current != Some(model)), option) {
            (None, _) => return self.be_ready(current.map(Into::into), out),
            (Some(model), Some(option)) => {
                ("session/set_config_option", json!({"configId": option["id"], "value": model}))
            }
            (Some(model), None) if session["models"].is_object() => ("session/set_model", json!({"modelId": model})),
            (Some(_), None) => return out.fail("it offers no choice of model, so --model cannot reach it"),
        };
        params["sessionId"] = self.session.clone().into();
        self.rpc.request(Purpose::Model, method, params, out);
    }

    fn be_ready(&mut self, model: Option<String>, out: &mut Out) {
        self.is_ready = true;
        model.into_iter().for_each(|model| out.signal(Signal::Model(model)));
        out.signal(Signal::Ready(self.session.clone()));
    }

    fn prompt(&mut self, text: &str, out: &mut Out) {
        self.prompts += 1;
        let params = json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]});
        self.rpc.request(Purpose::Prompt(self.prompts), "session/prompt", params, out);
    }

    /// A prompt that steering cancelled or joined is answered too, and ends nothing.
    fn end_prompt(&mut self, number: u64, result: Result<Value, String>, out: &mut Out) {
        self.passage.1 += 1;
        if number != self.prompts {
            return;
        }
        let usage =
            result.as_ref().ok().filter(|_| !self.start.undercounts).map_or(&Value::Null, |result| &result["usage"]);
        let [input, output, thought, cache_read, cache_write, all] =
            ["inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens", "totalTokens"]
                .map(|it| usage[it].count());
        // Agents differ on whether `inputTokens` holds the cached ones.
        let input = input.max(all.saturating_sub(output + thought));
        self.total = self.total.plus(Usage { input, output: output + thought, cache_read, cache_write, cost: None });
        out.signal(Signal::Spent(self.total));
        let refusals = std::mem::take(&mut self.refusals).join("\n");
        match result.as_ref().map(|result| result["stopReason"].text()) {
            Ok("end_turn") if !refusals.is_empty() && self.nudges < MOST_NUDGES => {
                self.nudges += 1;
                return self.prompt(&format!("{refusals}\nGo on without it, or say why you cannot."), out);
            }
            Ok("end_turn") if !refusals.is_empty() => out.fail(format!("it stopped at a refusal. {refusals}")),
            Ok("end_turn") => out.signal(Signal::Ended(Ok(()))),
            Ok(why) => out.fail(format!("its turn was cut short: {}", why.replace('_', " "))),
            Err(why) => out.fail(why),
        }
        self.nudges = 0;
        self.calls.clear();
    }

    fn update(&mut self, update: &Value, out: &mut Out) {
        let (kind, text) = (update["sessionUpdate"].text(), update["content"]["text"].text());
        match kind {
            "available_commands_update" => out.commands(&update["availableCommands"]),
            "usage_update" => {
                out.signal(Signal::Context(ContextUse {
                    used: update["used"].count(),
                    window: update["size"].as_u64(),
                }));
                // An agent that knows no price reports 0.
                let cost = update["cost"]["amount"]
                    .as_f64()
                    .filter(|amount| *amount > 0.0 && update["cost"]["currency"] == "USD");
                self.total.cost = cost.and_then(Money::stated).or(self.total.cost);
                (self.is_ready && cost.is_some()).then(|| out.signal(Signal::Spent(self.total)));
            }
            // Loading a session replays it.
            _ if !self.is_ready && !self.start.recalls => {}
            "user_message_chunk" if !self.is_ready && !text.starts_with("[Function Response:") => {
                self.passage.1 += 1;
                out.signal(Signal::Said(text.into()));
            }
            "agent_thought_chunk" if update["_meta"]["retry"] == true => {
                out.signal(Signal::Retract);
                out.signal(Signal::Retrying { in_ms: 0, reason: "the reply was interrupted".into() });
            }
            "agent_message_chunk" | "agent_thought_chunk" => {
                let passage = if kind == "agent_message_chunk" { Passage::Text } else { Passage::Thought };
                self.passage = (passage, self.passage.1 + u64::from(self.passage.0 != passage));
                self.on_going_on(passage == Passage::Text, out);
                let key = format!("{} {}", update["messageId"].text(), self.passage.1);
                // Each of gemini's thoughts comes under a heading, which may be empty.
                match passage == Passage::Thought && text.starts_with("**") && text.contains("**\n") {
                    true => out.more(passage, &key, &format!("\n{}", text.trim_start_matches("****\n"))),
                    false => out.more(passage, &key, text),
                }
            }
            "tool_call" | "tool_call_update" => {
                (kind == "tool_call").then(|| self.on_going_on(false, out));
                self.call(update, out);
            }
            "plan" => out.plan(&update["entries"], "content"),
            _ => {}
        }
    }

    /// It has gone on after a refusal. Only the user's own words must still reach it, and before it does more.
    fn on_going_on(&mut self, has_spoken: bool, out: &mut Out) {
        let is_users = |why: &String| why.contains(USER_SAID);
        has_spoken.then(|| self.refusals.retain(is_users));
        if self.start.steers && self.asked.is_empty() && self.refusals.iter().any(is_users) {
            let reasons = std::mem::take(&mut self.refusals).join("\n");
            self.prompt(&reasons, out);
        }
    }

    /// Returns all that is known of the call.
    fn call(&mut self, update: &Value, out: &mut Out) -> Value {
        let id = update["toolCallId"].text();
        let call = self.calls.entry(id.into()).or_insert_with(|| json!({}));
        for (name, value) in update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            call[name] = value.clone();
        }
        self.passage.1 += 1;
        let (name, key) = match call["kind"].text() {
            "execute" => ("bash", "command"),
            "" | "other" => ("tool", "name"),
            kind => (kind, "path"),
        };
        // Until its arguments have streamed, its title is only the tool's name.
        if call["status"] == "pending" && update["sessionUpdate"].is_string() && call["rawInput"].is_object() {
            return call.clone();
        }
        out.call(id, name, json!({key: subject(call)}));
        let code =
            call["rawOutput"]["metadata"]["exit"].as_i64().filter(|code| *code != 0).map(|code| format!("exit {code}"));
        match call["status"].text() {
            "completed" => out.result(id, content(call), code.as_deref().unwrap_or_default(), code.is_some()),
            "failed" => out.result(id, content(call), "failed", true),
            _ => out.signal(Signal::Output { id: id.into(), text: content(call) }),
        }
        call.clone()
    }

    fn ask(&mut self, request: Value, out: &mut Out) {
        let call = self.call(&request["params"]["toolCall"], out);
        let deed = match call["kind"].text() {
            "execute" => Deed::Command,
            "edit" | "delete" | "move" => Deed::Edit,
            "read" | "search" => Deed::Read,
            "fetch" => Deed::Web,
            _ => Deed::Other,
        };
        let detail = if deed == Deed::Other && call["rawInput"].is_object() {
            format!("{:#}", call["rawInput"])
        } else {
            content(&call)
        };
        let always =
            options(&request, "allow_always").map(|option| Standing { label: option["name"].prose(), rule: None });
        let petition = Petition { deed, subject: subject(&call), detail, always: always.collect() };
        self.asked.push(request.clone());
        out.signal(Signal::Petition { request, petition });
    }

    fn cancel_asked(&mut self, out: &mut Out) {
        for request in self.asked.drain(..) {
            out.send(respond(&request, json!({"outcome": {"outcome": "cancelled"}})));
        }
    }
}

impl Dialect for Acp {
    fn open(&mut self, out: &mut Out) {
        let client = json!({"name": "muster", "title": "Muster", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client});
        self.rpc.request(Purpose::Hello, "initialize", params, out);
    }

    fn say(&mut self, text: &str, out: &mut Out) {
        self.prompt(text, out);
    }

    fn interrupt(&mut self, out: &mut Out) {
        self.refusals.clear();
        out.send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}}));
        self.cancel_asked(out);
    }

    fn hear(&mut self, message: Value, out: &mut Out) {
        match self.rpc.sort(message) {
            Incoming::Reply(purpose, result) => self.reply(purpose, result, out),
            Incoming::Request(request) if request["method"] == "session/request_permission" => self.ask(request, out),
            // opencode sends `fs/write_text_file` although it was not offered, and writes the file itself.
            Incoming::Request(request) => out.send(refuse(&request)),
            Incoming::Notice(method, params) if method == "session/update" => self.update(&params["update"], out),
            Incoming::Notice(method, params) if method == "$/cancel_request" => {
                out.signal(Signal::Withdrawn(params["requestId"].clone()))
            }
            Incoming::Notice(..) | Incoming::Stray => {}
        }
    }

    fn rule(&mut self, request: Value, ruling: Ruling, out: &mut Out) {
        self.asked.retain(|other| other["id"] != request["id"]);
        // Ids differ between agents, and kinds do not.
        let option = match ruling {
            Ruling::Once => options(&request, "allow_once").next(),
            Ruling::Always(index) => options(&request, "allow_always").nth(index),
            Ruling::Deny(why) => {
                self.refusals.push(why);
                options(&request, "reject_once").next()
            }
        };
        let outcome = option
            .map_or(json!({"outcome": "cancelled"}), |it| json!({"outcome": "selected", "optionId": it["optionId"]}));
        out.send(respond(&request, json!({"outcome": outcome})));
    }
}

fn options<'a>(request: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    request["params"]["options"].list().iter().filter(move |option| option["kind"] == kind)
}

fn subject(call: &Value) -> String {
    let paths = Vec::from_iter(call["locations"].list().iter().map(|it| it["path"].text())).join("\n");
    match call["kind"].text() {
        "execute" => call["rawInput"]["command"].as_str().unwrap_or(call["title"].text()).into(),
        "read" | "edit" | "delete" | "move" if !paths.is_empty() => paths,
        _ => call["title"].prose(),
    }
}

fn content(call: &Value) -> String {
    let part = |part: &Value| match part["type"].text() {
        "diff" => difference(part["oldText"].text(), part["newText"].text()),
        _ => part["content"]["text"].prose(),
    };
    Vec::from_iter(call["content"].list().iter().map(part)).join("\n")
}
