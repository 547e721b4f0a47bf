//! Ollama's own API, which streams lines of JSON. Only here can a request set the window, and refuse to be cut.

use super::draft::tokens;
use super::messages::{Message, Part};
use super::{Adapter, Draft, Fault, Request, Stop};
use crate::protocol::{Call, Effort, Entry, Usage};
use serde_json::{Value, json};

/// What Ollama advises for agents. Its own default may be 4,096.
pub const WINDOW: u64 = 65_536;

pub struct Ollama;

impl Adapter for Ollama {
    fn request(&self, request: &Request) -> (String, Value) {
        let (model, mut options) = (request.model, json!({"num_ctx": request.model.window()}));
        request.max_output.into_iter().for_each(|limit| options["num_predict"] = limit.into());
        let mut body =
            json!({"model": model.id, "stream": true, "truncate": false, "shift": false, "options": options});
        // Unasked, a model thinks if it can. Asked, one that cannot is refused.
        if let Some(effort) = model.facts.effort {
            body["think"] =
                if effort == Effort::None { json!(false) } else { json!(effort.clamp(Effort::Low, Effort::High)) };
        }
        if !request.preamble.tools.is_empty() {
            body["tools"] = super::openai::tools(request.preamble).into();
        }
        let system = json!({"role": "system", "content": request.preamble.system});
        body["messages"] = [system].into_iter().chain(request.messages.iter().flat_map(messages)).collect();
        ("/api/chat".into(), body)
    }

    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<bool, Fault> {
        if let Some(error) = event.get("error") {
            return Err(Fault::in_stream(error));
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let message = &event["message"];
        if let Some(thought) = message["thinking"].as_str().filter(|it| !it.is_empty()) {
            let index = draft.think(thought);
            draft.blocks[index].opaque = Some(json!({}));
        }
        message["content"].as_str().filter(|it| !it.is_empty()).map(|said| draft.say(said));
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let (name, arguments) = (text(&call["function"]["name"]), call["function"]["arguments"].to_string());
            draft.begin(Entry::Call(Call { id: text(&call["id"]), name, arguments, ..Call::default() }));
        }
        if event["done"] == true {
            let counts = tokens(&event["prompt_eval_count"]).zip(tokens(&event["eval_count"]));
            draft.usage = counts.map(|(input, output)| Usage { input, output, ..Usage::default() });
            draft.stop = Some(if event["done_reason"] == "length" { Stop::Limit } else { Stop::Natural });
        }
        Ok(event["done"] == true)
    }
}

fn messages(message: &Message) -> Vec<Value> {
    match message {
        Message::User { results, texts, images } => {
            let results = results
                .iter()
                .map(|it| json!({"role": "tool", "tool_name": it.name, "tool_call_id": it.id, "content": it.text}));
            let mut said = json!({"role": "user", "content": texts.join("\n\n")});
            (!images.is_empty()).then(|| said["images"] = images.iter().map(|it| it.base64).collect());
            results.chain((texts.len() + images.len() > 0).then_some(said)).collect()
        }
        Message::Assistant { parts, .. } => {
            let (mut texts, mut thoughts, mut calls) = (Vec::new(), String::new(), Vec::new());
            for part in parts {
                match part {
                    Part::Text { text, .. } => texts.push(*text),
                    Part::Thinking { text, .. } => thoughts += text,
                    Part::Call { id, name, arguments, .. } => {
                        calls.push(json!({"id": id, "function": {"name": name, "arguments": serde_json::from_str::<Value>(arguments).ok()}}))
                    }
                }
            }
            vec![json!({"role": "assistant", "content": texts.join("\n\n"), "thinking": thoughts, "tool_calls": calls})]
        }
    }
}
