//! Codex's `app-server` channel.

use super::dialect::{Dialect, Incoming, Loose, Out, Passage, Rpc, Signal, Start, difference, refuse, respond};
use crate::protocol::{ContextUse, Deed, Error, Level, Petition, Result, Ruling, Standing, Tone, Usage};
use serde_json::{Value, json};
use std::collections::HashMap;

enum Purpose {
    Hello,
    Settings,
    Thread,
    Skills,
    Turn,
    Steer(String),
    Interrupt,
}

pub struct Codex {
    start: Start,
    rpc: Rpc<Purpose>,
    thread: String,
    turn: Turn,
    /// Messages that wait for the turn's id, or for the next turn.
    held: Vec<String>,
    /// Those that were held when it was interrupted.
    dropped: Vec<String>,
    skills: Vec<Value>,
    /// By item. An approval request does not repeat a change's diff.
    changes: HashMap<String, Value>,
    outputs: HashMap<String, String>,
}

enum Turn {
    None,
    Starting,
    Running(String),
    /// Until every steer is answered, one of them may still need a turn of its own.
    Over(Result<()>),
}

impl Codex {
    pub fn new(start: Start) -> (Self, Vec<String>) {
        let (thread, held, skills, changes, outputs) = Default::default();
        (
            Self {
                start,
                rpc: Rpc::new(),
                thread,
                turn: Turn::None,
                held,
                dropped: Vec::new(),
                skills,
                changes,
                outputs,
            },
            vec!["app-server".into()],
        )
    }

    /// The "always" answers, as a file for its `rules` folder.
    pub fn rules(start: &Start) -> String {
        start.standing.iter().map(|pattern| format!("prefix_rule(pattern={pattern}, decision=\"allow\")\n")).collect()
    }

    fn open_thread(&mut self, settings: &Value, out: &mut Out) {
        let start = &self.start;
        let mut params = json!({"cwd": start.folder, "model": start.model});
        let is_chosen = ["sandbox_mode", "default_permissions"].iter().any(|key| !settings[key].is_null());
        match start.level {
            // Under Landlock its own sandbox fails to start, and it still reports success.
            Level::Files if settings["sandbox_mode"] != "read-only" => params["sandbox"] = "danger-full-access".into(),
            _ if is_chosen => {}
            _ => params["sandbox"] = "workspace-write".into(),
        }
        if start.level == Level::None {
            params["approvalPolicy"] = "untrusted".into();
        }
        // The workspace's git directory is private, so it may commit there.
        let roots = settings["sandbox_workspace_write"]["writable_roots"].list().iter().cloned();
        let git = Some(start.root.join(".git")).filter(|_| start.may_commit);
        let roots = Vec::from_iter(roots.chain([json!(start.root)]).chain(git.map(|git| json!(git))));
        params["config"] = json!({"sandbox_workspace_write.writable_roots": roots});
        if let Some(relay) = &start.relay {
            params["config"][format!("mcp_servers.{}", super::knowledge::NAME)] = relay.entry(&relay.key);
        }
        if let Some(id) = start.resumed() {
            (params["threadId"], params["excludeTurns"]) = (id.into(), (!start.recalls).into());
        }
        let method = if start.conversation.is_some() { "thread/resume" } else { "thread/start" };
        self.rpc.request(Purpose::Thread, method, params, out);
        self.rpc.request(Purpose::Skills, "skills/list", json!({"cwds": [self.start.folder]}), out);
    }

    fn input(&self, text: &str) -> Value {
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        match self.skills.iter().find(|skill| word.strip_prefix('/').is_some_and(|name| skill["name"] == name)) {
            Some(skill) => json!([
                {"type": "text", "text": format!("${} {rest}", &word[1..])},
                {"type": "skill", "name": skill["name"], "path": skill["path"]},
            ]),
            None => json!([{"type": "text", "text": text}]),
        }
    }

    /// Sends what is held, or else ends the turn if it is over.
    fn advance(&mut self, out: &mut Out) {
        let is_steering = self.rpc.awaits(|purpose| matches!(purpose, Purpose::Steer(_) | Purpose::Skills));
        match &self.turn {
            Turn::Running(turn) => {
                for text in std::mem::take(&mut self.held) {
                    let params = json!({"threadId": self.thread, "expectedTurnId": turn, "input": self.input(&text)});
                    self.rpc.request(Purpose::Steer(text), "turn/steer", params, out);
                }
            }
            Turn::Starting => {}
            _ if is_steering => {}
            Turn::None | Turn::Over(Ok(())) if !self.held.is_empty() => {
                let text = std::mem::take(&mut self.held).join("\n\n");
                let (method, mut params) = match text.split_once(' ').unwrap_or((&text, "")) {
                    ("/compact", _) => ("thread/compact/start", json!({})),
                    ("/review", "") => ("review/start", json!({"target": {"type": "uncommittedChanges"}})),
                    ("/review", how) => ("review/start", json!({"target": {"type": "custom", "instructions": how}})),
                    _ => ("turn/start", json!({"input": self.input(&text)})),
                };
                (params["threadId"], self.turn) = (self.thread.clone().into(), Turn::Starting);
                self.rpc.request(Purpose::Turn, method, params, out);
            }
            Turn::Over(outcome) => {
                out.signal(Signal::Ended(outcome.clone()));
                self.turn = Turn::None;
            }
            Turn::None => {}
        }
    }

    fn reply(&mut self, purpose: Purpose, result: Result<Value, String>, out: &mut Out) {
        match (purpose, result) {
            (Purpose::Hello | Purpose::Thread | Purpose::Turn, Err(why)) => out.fail(why),
            (Purpose::Hello, _) => {
                out.send(json!({"method": "initialized"}));
                self.rpc.request(Purpose::Settings, "config/read", json!({"cwd": self.start.folder}), out);
            }
            (Purpose::Settings, result) => self.open_thread(&result.unwrap_or_default()["config"], out),
            (Purpose::Thread, Ok(result)) => {
                self.thread = result["thread"]["id"].text().into();
                for item in result["thread"]["turns"].list().iter().flat_map(|turn| turn["items"].list()) {
                    match item["type"].text() {
                        "userMessage" => out.signal(Signal::Said(item["content"].prose())),
                        _ => self.item(item, true, out),
                    }
                }
                out.signal(Signal::Model(result["model"].text().into()));
                out.signal(Signal::Ready(self.thread.clone()));
            }
            (Purpose::Skills, result) => {
                let listed = result.unwrap_or_default();
                self.skills =
                    listed["data"][0]["skills"].list().iter().filter(|it| it["enabled"] != false).cloned().collect();
                let own = [("compact", "Summarise the conversation"), ("review", "Review the changes")];
                let own = own.map(|(name, about)| json!({"name": name, "description": about}));
                out.commands(&[&own[..], &self.skills].concat().into());
            }
            // A review or a compaction cannot be steered, so it waits for the turn's end.
            (Purpose::Steer(text), Err(_)) => {
                self.held.push(text);
                if matches!(self.turn, Turn::Running(_)) {
                    self.turn = Turn::Starting;
                }
            }
            (Purpose::Turn | Purpose::Steer(_) | Purpose::Interrupt, _) => {}
        }
    }

    fn notice(&mut self, method: &str, params: &Value, out: &mut Out) {
        let (item, delta) = (params["itemId"].text(), params["delta"].text());
        match method {
            "turn/started" => {
                self.turn = Turn::Running(params["turn"]["id"].text().into());
                out.signal(Signal::Began);
            }
            "turn/completed" => {
                let turn = &params["turn"];
                self.turn = Turn::Over(match turn["status"].text() {
                    "completed" => Ok(()),
                    status => Err(Error::agent(
                        turn["error"]["message"].as_str().map_or(format!("its turn was {status}"), Into::into),
                    )),
                });
            }
            "item/started" | "item/completed" => self.item(&params["item"], method == "item/completed", out),
            "item/agentMessage/delta" | "item/plan/delta" => out.more(Passage::Text, item, delta),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => out.more(Passage::Thought, item, delta),
            "item/reasoning/summaryPartAdded" if params["summaryIndex"].count() > 0 => {
                out.more(Passage::Thought, item, "\n")
            }
            "item/commandExecution/outputDelta" => {
                let output = self.outputs.entry(item.into()).or_default();
                output.push_str(delta);
                output.drain(..output.ceil_char_boundary(output.len().saturating_sub(2000)));
                out.signal(Signal::Output { id: item.into(), text: output.clone() });
            }
            "turn/plan/updated" => out.plan(&params["plan"], "step"),
            "thread/tokenUsage/updated" => {
                let usage = &params["tokenUsage"];
                let [input, output, cache_read, cache_write] =
                    ["inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens"]
                        .map(|it| usage["total"][it].count());
                out.signal(Signal::Spent(Usage { input, output, cache_read, cache_write, cost: None }));
                let (used, window) = (usage["last"]["totalTokens"].count(), usage["modelContextWindow"].as_u64());
                out.signal(Signal::Context(ContextUse { used, window }));
            }
            "error" if params["willRetry"] == true => {
                let error = &params["error"];
                out.signal(Signal::Retract);
                out.signal(Signal::Retrying {
                    in_ms: 0,
                    reason: error["additionalDetails"].as_str().unwrap_or(error["message"].text()).into(),
                });
            }
            "serverRequest/resolved" => out.signal(Signal::Withdrawn(params["requestId"].clone())),
            "warning" => out.signal(Signal::Notice(Tone::Warning, params["message"].text().into())),
            _ => {}
        }
    }

    fn item(&mut self, item: &Value, is_complete: bool, out: &mut Out) {
        let (id, status) = (item["id"].text(), item["status"].text());
        let (name, arguments, text) = match item["type"].text() {
            "agentMessage" | "plan" if is_complete => return out.whole(Passage::Text, id, item["text"].text()),
            "reasoning" if is_complete => {
                return out.whole(Passage::Thought, id, &(item["summary"].prose() + &item["content"].prose()));
            }
            "contextCompaction" if is_complete => {
                return out.signal(Signal::Notice(Tone::Info, "It has compacted its conversation.".into()));
            }
            "commandExecution" => {
                ("bash", json!({"command": script(item["command"].text())}), item["aggregatedOutput"].prose())
            }
            "fileChange" => {
                self.changes.insert(id.into(), item["changes"].clone());
                ("edit", json!({"path": paths(&item["changes"])}), diffs(&item["changes"]))
            }
            "mcpToolCall" | "dynamicToolCall" => (
                item["tool"].text(),
                item["arguments"].clone(),
                item["result"]["content"].prose() + item["error"]["message"].text(),
            ),
            "collabAgentToolCall" => (item["tool"].text(), json!({"task": item["prompt"]}), String::new()),
            "webSearch" => ("search", json!({"query": item["query"]}), String::new()),
            "imageView" => ("read", json!({"path": item["path"]}), String::new()),
            _ => return,
        };
        out.call(id, name, arguments);
        if is_complete {
            let code = item["exitCode"].as_i64().filter(|code| *code != 0).map(|code| format!("exit {code}"));
            let failed = code.is_some() || matches!(status, "failed" | "declined");
            out.result(id, text, code.as_deref().unwrap_or(if failed { status } else { "" }), failed);
            self.changes.remove(id);
            self.outputs.remove(id);
        }
    }

    fn ask(&mut self, request: Value, out: &mut Out) {
        let params = &request["params"];
        let reason = params["reason"].prose();
        let (deed, subject, detail) = match request["method"].text() {
            "item/commandExecution/requestApproval" => match params["networkApprovalContext"]["host"].as_str() {
                Some(host) => (Deed::Web, host.into(), reason),
                None => (Deed::Command, script(params["command"].text()), reason),
            },
            "item/fileChange/requestApproval" => {
                let changes = self.changes.get(params["itemId"].text()).unwrap_or(&Value::Null);
                (Deed::Edit, paths(changes), format!("{reason}\n{}", diffs(changes)).trim().into())
            }
            "item/permissions/requestApproval" => {
                (Deed::Other, "request_permissions".into(), format!("{reason}\n{:#}", params["permissions"]))
            }
            "mcpServer/elicitation/request" => {
                (Deed::Other, params["serverName"].text().into(), params["message"].prose())
            }
            "item/tool/requestUserInput" => {
                return out.signal(Signal::Questions { questions: super::dialect::questions(params), request });
            }
            _ => return out.send(refuse(&request)),
        };
        let always = standing(&request).into_iter().map(|(_, standing)| standing).collect();
        out.signal(Signal::Petition { petition: Petition { deed, subject, detail, always }, request });
    }
}

impl Dialect for Codex {
    fn open(&mut self, out: &mut Out) {
        let client = json!({"name": "muster", "title": "Muster", "version": env!("CARGO_PKG_VERSION")});
        self.rpc.request(Purpose::Hello, "initialize", json!({"clientInfo": client}), out);
    }

    fn say(&mut self, text: &str, out: &mut Out) {
        self.held.push(text.into());
        self.advance(out);
    }

    fn interrupt(&mut self, out: &mut Out) {
        self.dropped.append(&mut self.held);
        match &self.turn {
            Turn::Running(turn) => self.rpc.request(
                Purpose::Interrupt,
                "turn/interrupt",
                json!({"threadId": self.thread, "turnId": turn}),
                out,
            ),
            _ => out.signal(Signal::Ended(Ok(()))),
        }
    }

    fn unheard(&self) -> &[String] {
        &self.dropped
    }

    fn hear(&mut self, message: Value, out: &mut Out) {
        match self.rpc.sort(message) {
            Incoming::Reply(purpose, result) => self.reply(purpose, result, out),
            Incoming::Request(request) => self.ask(request, out),
            // Its own sub-agents have threads of their own, whose ends are not the turn's.
            Incoming::Notice(method, params)
                if params["threadId"].as_str().is_none_or(|id| id == self.thread)
                    || method == "serverRequest/resolved" =>
            {
                self.notice(&method, &params, out)
            }
            Incoming::Notice(_, params) if params["item"]["type"] == "fileChange" => {
                self.changes.insert(params["item"]["id"].text().into(), params["item"]["changes"].clone());
            }
            Incoming::Notice(..) | Incoming::Stray => {}
        }
        self.advance(out);
    }

    fn rule(&mut self, request: Value, ruling: Ruling, out: &mut Out) {
        let decision = match &ruling {
            Ruling::Once => "accept".into(),
            Ruling::Always(index) => standing(&request).swap_remove(*index).0,
            Ruling::Deny(_) => "decline".into(),
        };
        let result = match request["method"].text() {
            "item/permissions/requestApproval" if decision == "decline" => json!({"permissions": {}, "scope": "turn"}),
            "item/permissions/requestApproval" => {
                json!({"permissions": request["params"]["permissions"], "scope": if decision == "accept" { "turn" } else { "session" }})
            }
            "mcpServer/elicitation/request" => {
                json!({"action": decision, "content": (decision == "accept").then(|| json!({}))})
            }
            _ => json!({"decision": decision}),
        };
        // A refusal has no room for its reason.
        if let Ruling::Deny(why) = ruling {
            self.say(&why, out);
        }
        out.send(respond(&request, result));
    }

    fn answer(&mut self, request: Value, answers: Vec<Option<String>>, out: &mut Out) {
        let answered = request["params"]["questions"].list().iter().zip(answers);
        let answers: Value =
            answered.map(|(it, answer)| (it["id"].text(), json!({"answers": Vec::from_iter(answer)}))).collect();
        out.send(respond(&request, json!({"answers": answers})));
    }
}

/// What it hands to its shell.
fn script(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([shell, flag, script])
            if ["-c", "-lc"].contains(&&**flag)
                && ["/bin/", "/usr/bin/"]
                    .iter()
                    .any(|top| shell.strip_prefix(top).is_some_and(|name| ["bash", "sh", "zsh"].contains(&name))) =>
        {
            script.clone()
        }
        _ => command.into(),
    }
}

fn paths(changes: &Value) -> String {
    Vec::from_iter(changes.list().iter().map(|change| change["path"].text())).join("\n")
}

fn diffs(changes: &Value) -> String {
    let diff = |change: &Value| match change["kind"]["type"].text() {
        "add" => difference("", change["diff"].text()),
        "delete" => difference(change["diff"].text(), ""),
        _ => change["diff"].prose(),
    };
    changes.list().iter().map(diff).collect()
}

/// Each "always" decision that the request offers.
fn standing(request: &Value) -> Vec<(Value, Standing)> {
    let params = &request["params"];
    let amendment =
        json!({"acceptWithExecpolicyAmendment": {"execpolicy_amendment": params["proposedExecpolicyAmendment"]}});
    let usual = [amendment, "acceptForSession".into()];
    let offered = params["availableDecisions"].as_array().map_or(&usual[..], |offered| offered);
    let standing = |decision: &Value| {
        let prefix = &decision["acceptWithExecpolicyAmendment"]["execpolicy_amendment"];
        let network = &decision["applyNetworkPolicyAmendment"]["network_policy_amendment"];
        let (label, rule) = match decision.as_str() {
            Some("acceptForSession") => ("allow this again".into(), None),
            _ if prefix.is_array() => (
                format!("allow commands that start with `{}`", prefix.prose().replace('\n', " ")),
                Some(prefix.to_string()),
            ),
            _ if network["action"] == "allow" => (format!("allow {}", network["host"].text()), None),
            _ => return None,
        };
        Some((decision.clone(), Standing { label, rule }))
    };
    offered.iter().filter(|_| request["method"] != "mcpServer/elicitation/request").filter_map(standing).collect()
}
