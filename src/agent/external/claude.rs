//! Claude Code's two-way `stream-json` channel.

use super::dialect::{Dialect, Loose, Out, Passage, Signal, Start, difference};
use super::knowledge;
use crate::protocol::{ContextUse, Deed, Error, Level, Money, Petition, Result, Ruling, Standing, Tone, Usage};
use serde_json::{Value, json};

const CHANNEL: &str = "-p --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
                       --replay-user-messages --permission-prompt-tool stdio";
const TOOLS: [(&str, &str); 9] = [
    ("read", "Read"),
    ("write", "Write"),
    ("edit", "Edit"),
    ("bash", "Bash"),
    ("grep", "Grep"),
    ("glob", "Glob"),
    ("delegate", "Task"),
    ("todo", "TodoWrite"),
    ("ask", "AskUserQuestion"),
];
/// Its first retries may renew the login. The rest only take three minutes.
const REFUSALS_BORNE: u64 = 3;

pub struct Claude {
    start: Start,
    id: String,
    /// Messages that it has not repeated back. One that came as a turn ended starts another.
    unheard: Vec<String>,
    is_stopping: bool,
    /// The reply that streams, and how many of its blocks have come whole.
    reply: (String, usize),
    context: Option<ContextUse>,
    /// Of the reply that streams.
    usage: Usage,
    has_spoken: bool,
}

impl Claude {
    pub fn new(start: Start) -> Result<(Self, Vec<String>)> {
        let mut arguments = Vec::from_iter(CHANNEL.split_whitespace().map(String::from));
        let hex = format!("{:032x}", fastrand::u128(..));
        let fresh = format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
        let id = start.resumed().map_or(fresh, Into::into);
        arguments.push(format!("--{}={id}", if start.conversation.is_some() { "resume" } else { "session-id" }));
        arguments.extend(start.model.as_ref().map(|model| format!("--model={model}")));
        if let Some(tools) = start.tools_as(&TOOLS, "claude-code")? {
            arguments.extend(["--strict-mcp-config".into(), "--tools".into(), tools]);
        }
        if let Some(relay) = &start.relay {
            let (server, name) = (relay.entry(&format!("${{{}}}", knowledge::VARIABLE)), knowledge::NAME);
            arguments.extend([
                format!("--mcp-config={}", json!({"mcpServers": {name: server}})),
                format!("--allowedTools=mcp__{name}"),
            ]);
        }
        arguments.extend(Self::settings(&start));
        let (unheard, reply, usage) = Default::default();
        Ok((Self { start, id, unheard, is_stopping: false, reply, context: None, usage, has_spoken: false }, arguments))
    }

    /// Those that its own client needs too.
    pub fn settings(start: &Start) -> Vec<String> {
        let mut settings =
            json!({"permissions": {"allow": Vec::from_iter(start.standing.iter().flat_map(|rules| rules.lines()))}});
        match start.level {
            Level::Files => settings["sandbox"] = json!({"enabled": false}),
            Level::None => settings["permissions"]["defaultMode"] = "default".into(),
            // As root, bubblewrap covers parts of /proc, and no sandbox inside it can then mount one of its own.
            Level::Full if rustix::process::geteuid().is_root() => {
                settings["sandbox"] = json!({"enableWeakerNestedSandbox": true})
            }
            Level::Full => {}
        }
        vec!["--settings".into(), settings.to_string()]
    }

    /// It has no request for its history, which is a file of the same messages.
    fn recall(&mut self, out: &mut Out) {
        let projects = std::fs::read_dir(self.start.place.join("projects")).into_iter().flatten().flatten();
        let files = projects.map(|project| project.path().join(format!("{}.jsonl", self.id)));
        let latest = files
            .filter_map(|file| Some((file.symlink_metadata().ok().filter(|it| it.is_file())?.modified().ok()?, file)))
            .max();
        let history = latest.and_then(|(_, file)| std::fs::read_to_string(file).ok()).unwrap_or_default();
        for record in history.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let said = record["message"]["content"].prose();
            let is_aside = ["isMeta", "isSidechain", "isCompactSummary"].iter().any(|flag| record[flag] == true)
                || ["<command-", "<local-command-", "[Request interrupted"].iter().any(|start| said.starts_with(start));
            match record["type"].text() {
                _ if is_aside || record["message"]["model"] == "<synthetic>" => {}
                "user" if !said.is_empty() => out.signal(Signal::Said(said)),
                "user" => results(&record, out),
                "assistant" => self.blocks(&record["message"], out),
                _ => {}
            }
        }
    }

    fn stream(&mut self, message: &Value, out: &mut Out) {
        let (event, key) = (&message["event"], format!("{} {}", self.reply.0, message["event"]["index"]));
        match (event["type"].text(), event["delta"]["type"].text()) {
            ("message_start", _) => {
                let usage = &event["message"]["usage"];
                let used = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]
                    .map(|it| usage[it].count());
                let context = ContextUse { used: used.iter().sum(), window: self.context.and_then(|it| it.window) };
                (self.reply, self.context) = ((event["message"]["id"].text().into(), 0), Some(context));
                self.usage =
                    Usage { input: context.used, cache_read: used[1], cache_write: used[2], ..Usage::default() };
                out.signal(Signal::Context(context));
            }
            // Its total comes only with the turn's end, which is too late for a ceiling.
            ("message_delta", _) => out.signal(Signal::Advanced(Usage {
                output: event["usage"]["output_tokens"].count(),
                ..std::mem::take(&mut self.usage)
            })),
            (_, "text_delta") => out.more(Passage::Text, &key, event["delta"]["text"].text()),
            (_, "thinking_delta") => out.more(Passage::Thought, &key, event["delta"]["thinking"].text()),
            _ if message["abandoned_blocks"].is_object() => out.signal(Signal::Retract),
            _ => {}
        }
    }

    fn blocks(&mut self, message: &Value, out: &mut Out) {
        if message["id"] != *self.reply.0 {
            self.reply = (message["id"].text().into(), 0);
        }
        for block in message["content"].list() {
            let (key, input) = (format!("{} {}", self.reply.0, self.reply.1), &block["input"]);
            self.reply.1 += 1;
            self.has_spoken = true;
            match block["type"].text() {
                "text" => out.whole(Passage::Text, &key, block["text"].text()),
                "thinking" => out.whole(Passage::Thought, &key, block["thinking"].text()),
                "tool_use" => {
                    (block["name"] == "TodoWrite").then(|| out.plan(&input["todos"], "content"));
                    out.call(block["id"].text(), block["name"].text(), input.clone());
                }
                _ => {}
            }
        }
    }

    fn system(&mut self, message: &Value, out: &mut Out) {
        match message["subtype"].text() {
            "init" => {
                // `/clear` begins another conversation.
                if let Some(id) = message["session_id"].as_str().filter(|id| *id != self.id) {
                    self.id = id.into();
                    out.signal(Signal::Renamed(id.into()));
                }
                out.signal(Signal::Model(message["model"].text().into()));
                out.signal(Signal::Began);
            }
            "api_retry" => {
                let status = message["error_status"].as_u64().map(|status| format!(" ({status})")).unwrap_or_default();
                let reason = format!(
                    "{}{status}",
                    message["error"].text().replace("unknown", "the request failed").replace('_', " ")
                );
                if message["error_status"] == 401 && message["attempt"].count() >= REFUSALS_BORNE {
                    return out.fail(reason);
                }
                out.signal(Signal::Retract);
                out.signal(Signal::Retrying { in_ms: message["retry_delay_ms"].count(), reason });
            }
            "compact_boundary" => out.signal(Signal::Notice(Tone::Info, "It has compacted its conversation.".into())),
            _ => {}
        }
    }

    fn result(&mut self, message: &Value, out: &mut Out) {
        let models = Vec::from_iter(message["modelUsage"].as_object().into_iter().flat_map(|models| models.values()));
        let sum = |field: &str| models.iter().map(|model| model[field].count()).sum::<u64>();
        let (cache_read, cache_write) = (sum("cacheReadInputTokens"), sum("cacheCreationInputTokens"));
        if let Some(window) = models.iter().map(|model| model["contextWindow"].count()).max() {
            let (input, cost) = (sum("inputTokens") + cache_read + cache_write, message["total_cost_usd"].as_f64());
            out.signal(Signal::Spent(Usage {
                input,
                output: sum("outputTokens"),
                cache_read,
                cache_write,
                cost: cost.and_then(Money::stated),
            }));
            self.context =
                self.context.map(|context| ContextUse { window: Some(window).filter(|it| *it > 0), ..context });
            self.context.into_iter().for_each(|context| out.signal(Signal::Context(context)));
        }
        // It reports `success` for a request that was refused.
        if message["is_error"] == true || message["subtype"] != "success" {
            let reasons =
                [message["result"].prose(), message["errors"].prose(), message["subtype"].text().replace('_', " ")];
            return out.fail(reasons.into_iter().find(|reason| !reason.is_empty()).unwrap_or_default());
        }
        // What a slash command prints.
        if !std::mem::take(&mut self.has_spoken) {
            out.whole(Passage::Text, message["uuid"].text(), message["result"].text());
        }
        let outcome = match message["stop_reason"].text() {
            why @ ("refusal" | "max_tokens") => Err(Error::agent(format!("the reply was cut short: {why}"))),
            _ => Ok(()),
        };
        out.signal(if !self.is_stopping && !std::mem::take(&mut self.unheard).is_empty() {
            Signal::Paused(outcome)
        } else {
            Signal::Ended(outcome)
        });
    }
}

impl Dialect for Claude {
    fn open(&mut self, out: &mut Out) {
        self.start.recalls.then(|| self.recall(out));
        out.send(json!({"type": "control_request", "request_id": "open", "request": {"subtype": "initialize"}}));
    }

    fn say(&mut self, text: &str, out: &mut Out) {
        self.unheard.extend((!crate::protocol::is_slash_command(text)).then(|| text.into()));
        out.send(json!({"type": "user", "message": {"role": "user", "content": text}}));
    }

    fn interrupt(&mut self, out: &mut Out) {
        self.is_stopping = true;
        // A message left in its queue would start another turn.
        let request = json!({"subtype": "interrupt", "cancel_queued": true});
        out.send(json!({"type": "control_request", "request_id": "stop", "request": request}));
    }

    fn unheard(&self) -> &[String] {
        &self.unheard
    }

    fn hear(&mut self, message: Value, out: &mut Out) {
        let response = &message["response"];
        match (message["type"].text(), message["parent_tool_use_id"].as_str()) {
            ("control_response", _) if response["request_id"] != "open" => {}
            ("control_response", _) if response["subtype"] != "success" => out.fail(response["error"].text()),
            ("control_response", _) => {
                out.commands(&response["response"]["commands"]);
                out.signal(Signal::Ready(self.id.clone()));
            }
            ("control_request", _) => ask(message, out),
            ("control_cancel_request", _) => out.signal(Signal::Withdrawn(message["request_id"].clone())),
            // Its own sub-agents show as progress of the call that started them.
            ("assistant", Some(call)) => {
                for block in message["message"]["content"].list().iter().filter(|block| block["type"] == "tool_use") {
                    out.signal(Signal::Output {
                        id: call.into(),
                        text: format!("{} {}", block["name"].text(), subject(&block["input"])),
                    });
                }
            }
            (_, Some(_)) => {}
            ("stream_event", _) => self.stream(&message, out),
            // The result repeats it, as the error that it is.
            ("assistant", _) if message["is_api_error_message"] == true => {}
            ("assistant", _) => self.blocks(&message["message"], out),
            ("user", _) if message["isReplay"] == true => drop(self.unheard.drain(..self.unheard.len().min(1))),
            ("user", _) => results(&message, out),
            ("system", _) => self.system(&message, out),
            ("result", _) => self.result(&message, out),
            _ => {}
        }
    }

    fn rule(&mut self, request: Value, ruling: Ruling, out: &mut Out) {
        let mut verdict = json!({"behavior": "allow", "updatedInput": request["input"]});
        match ruling {
            Ruling::Once => {}
            Ruling::Always(index) => {
                // Muster keeps what it would write to a settings file.
                let mut update = suggestions(&request).swap_remove(index).0;
                update["destination"] = "session".into();
                verdict["updatedPermissions"] = json!([update]);
            }
            Ruling::Deny(why) => verdict = json!({"behavior": "deny", "message": why}),
        }
        out.send(respond(&request, verdict));
    }

    fn answer(&mut self, request: Value, answers: Vec<Option<String>>, out: &mut Out) {
        let mut input = Value::Object(request["input"].as_object().cloned().unwrap_or_default());
        let answered = request["input"]["questions"].list().iter().zip(answers);
        input["answers"] = answered.filter_map(|(it, answer)| Some((it["question"].text(), answer?))).collect();
        let verdict = match input["answers"] == json!({}) {
            true => json!({"behavior": "deny", "message": "Nobody answered. Use your own judgement."}),
            false => json!({"behavior": "allow", "updatedInput": input}),
        };
        out.send(respond(&request, verdict));
    }
}

fn respond(request: &Value, response: Value) -> Value {
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": request["id"], "response": response}})
}

fn results(message: &Value, out: &mut Out) {
    for block in message["message"]["content"].list().iter().filter(|block| block["type"] == "tool_result") {
        let failed = block["is_error"] == true;
        out.result(block["tool_use_id"].text(), block["content"].prose(), if failed { "failed" } else { "" }, failed);
    }
}

fn subject(input: &Value) -> &str {
    ["command", "file_path", "notebook_path", "url", "query", "path", "pattern"]
        .iter()
        .find_map(|key| input[key].as_str())
        .unwrap_or_default()
}

fn ask(mut message: Value, out: &mut Out) {
    let mut request = message["request"].take();
    if !request.is_object() || request["subtype"] != "can_use_tool" {
        let response = json!({"subtype": "error", "request_id": message["request_id"], "error": "not supported"});
        return out.send(json!({"type": "control_response", "response": response}));
    }
    request["id"] = message["request_id"].take();
    let (tool, input) = (request["tool_name"].text(), &request["input"]);
    let (deed, detail) = match tool {
        "AskUserQuestion" => {
            return out.signal(Signal::Questions { questions: super::dialect::questions(input), request });
        }
        "Bash" if input["dangerouslyDisableSandbox"] == true => (Deed::Command, "Outside its own sandbox.".into()),
        "Bash" => (Deed::Command, String::new()),
        "Write" => (Deed::Edit, difference("", input["content"].text())),
        "Edit" => (Deed::Edit, difference(input["old_string"].text(), input["new_string"].text())),
        "NotebookEdit" => (Deed::Edit, input["new_source"].text().into()),
        "Read" | "Glob" | "Grep" => (Deed::Read, String::new()),
        "WebFetch" | "WebSearch" => (Deed::Web, String::new()),
        _ => (Deed::Other, input["plan"].as_str().map_or_else(|| format!("{input:#}"), Into::into)),
    };
    let subject = if deed == Deed::Other { tool } else { subject(input) }.into();
    let always = suggestions(&request).into_iter().map(|(_, standing)| standing).collect();
    out.signal(Signal::Petition { petition: Petition { deed, subject, detail, always }, request });
}

fn suggestions(request: &Value) -> Vec<(Value, Standing)> {
    let standing = |it: &Value| {
        let rule = |rule: &Value| match rule["ruleContent"].as_str() {
            Some(content) => format!("{}({content})", rule["toolName"].text()),
            None => rule["toolName"].text().into(),
        };
        let rules = Vec::from_iter(it["rules"].list().iter().map(rule));
        let lasts = it["destination"] != "session" && !rules.iter().any(|rule| rule.contains('\n'));
        let label = match it["type"].text() {
            "addRules" if it["behavior"] == "allow" => format!("allow {}", rules.join(", ")),
            "addDirectories" => format!("allow access to {}", it["directories"].prose().replace('\n', ", ")),
            "setMode" if it["mode"] == "acceptEdits" => "allow all edits".into(),
            "setMode" => format!("switch to {} mode", it["mode"].text()),
            _ => return None,
        };
        Some((it.clone(), Standing { label, rule: (lasts && !rules.is_empty()).then(|| rules.join("\n")) }))
    };
    request["permission_suggestions"].list().iter().filter_map(standing).collect()
}
