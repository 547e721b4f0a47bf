//! Anthropic's Messages API.

use super::draft::tokens;
use super::messages::{Message, Part};
use super::{Adapter, Draft, Fault, Request, Stop};
use crate::config::Thinking;
use crate::protocol::{Call, Effort, Entry, Usage};
use serde_json::{Value, json};
use std::collections::HashMap;

pub const VERSION: &str = "2026-10-21";
const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";
/// The API demands a limit, so a model that the catalogue lacks gets one that all of them allow.
pub const MAX_OUTPUT: u64 = 8192;
const LEAST_THINKING: u64 = 1024;

#[derive(Default)]
pub struct Messages {
    /// From the server's index to the draft's.
    blocks: HashMap<u64, usize>,
    /// Input, cache reads, cache writes and output. Each report gives totals, and may omit some.
    tokens: [Option<u64>; 4],
}

impl Adapter for Messages {
    fn request(&self, request: &Request) -> (String, Value) {
        let limit = request.max_output.unwrap_or(MAX_OUTPUT);
        let mut body = json!({"model": request.model.id, "stream": true, "max_tokens": limit});
        let effort = request.model.facts.effort;
        match request.model.facts.thinking {
            Some(Thinking::Budget) if effort == Some(Effort::None) || limit / 2 < LEAST_THINKING => {}
            Some(Thinking::Budget) => {
                let share = match effort {
                    Some(Effort::Minimal | Effort::Low) => 16,
                    Some(Effort::Medium) => 4,
                    _ => 2,
                };
                body["thinking"] = json!({"type": "enabled", "budget_tokens": (limit / share).max(LEAST_THINKING)})
            }
            thinking => {
                (thinking == Some(Thinking::Adaptive))
                    .then(|| body["thinking"] = json!({"type": "adaptive", "display": "summarized"}));
                // Some of these models cannot stop thinking.
                effort
                    .into_iter()
                    .for_each(|effort| body["output_config"] = json!({"effort": effort.max(Effort::Low)}));
            }
        }
        if request.drops_unbound_thinking {
            body["thinking"]["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
            body["thinking"]["type"] = body["thinking"]["type"].as_str().unwrap_or("adaptive").into();
        }
        let tools = request.preamble.tools.iter();
        if tools.len() > 0 {
            body["tools"] = tools
                .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}))
                .collect();
        }
        let cache = json!({"type": "ephemeral"});
        body["system"] = json!([{"type": "text", "text": request.preamble.system, "cache_control": cache}]);
        let mut messages: Vec<_> = request.messages.iter().map(message).collect();
        // The older mark is where the last request wrote. The server looks back only 20 blocks for it.
        for message in messages.iter_mut().rev().filter(|message| message["role"] == "user").take(2) {
            if let Some(last) = message["content"].as_array_mut().and_then(|blocks| blocks.last_mut()) {
                last["cache_control"] = cache.clone();
            }
        }
        body["messages"] = messages.into();
        ("/v1/messages".into(), body)
    }

    fn extra_header(&self, request: &Request) -> Option<(&'static str, &'static str)> {
        request.drops_unbound_thinking.then_some(("anthropic-beta", BINDING_BETA))
    }

    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<bool, Fault> {
        let position = event["index"].as_u64().unwrap_or(0);
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.count(&event["message"]["usage"], draft),
            "content_block_start" => {
                self.blocks.extend(begin(&event["content_block"], draft).map(|index| (position, index)))
            }
            "content_block_delta" => {
                self.blocks.get(&position).into_iter().for_each(|index| extend(*index, &event["delta"], draft))
            }
            "message_delta" => {
                self.count(&event["usage"], draft);
                draft.stop = event["delta"]["stop_reason"].as_str().map(stop).transpose()?.or(draft.stop.take());
            }
            "message_stop" => return Ok(true),
            _ if !event["error"].is_null() => return Err(Fault::in_stream(&event["error"])),
            _ => {}
        }
        Ok(false)
    }
}

impl Messages {
    fn count(&mut self, usage: &Value, draft: &mut Draft) {
        let fields = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];
        for (total, field) in self.tokens.iter_mut().zip(fields) {
            *total = tokens(&usage[field]).or(*total);
        }
        if self.tokens[0].is_some() {
            let [uncached, cache_read, cache_write, output] = self.tokens.map(Option::unwrap_or_default);
            draft.usage =
                Some(Usage { input: uncached + cache_read + cache_write, output, cache_read, cache_write, cost: None });
        }
    }
}

fn begin(block: &Value, draft: &mut Draft) -> Option<usize> {
    let text = |field: &str| block[field].as_str().unwrap_or_default().to_owned();
    let (entry, opaque) = match block["type"].as_str()? {
        "text" => (Entry::Text { text: text("text") }, None),
        "thinking" => {
            let signature = Some(text("signature")).filter(|signature| !signature.is_empty());
            (
                Entry::Thinking { text: text("thinking"), millis: None },
                signature.map(|signature| json!({"signature": signature})),
            )
        }
        "redacted_thinking" => {
            (Entry::Thinking { text: String::new(), millis: None }, Some(json!({"data": text("data")})))
        }
        "tool_use" => {
            let whole =
                block["input"].as_object().filter(|input| !input.is_empty()).map(|_| block["input"].to_string());
            (
                Entry::Call(Call {
                    id: text("id"),
                    name: text("name"),
                    arguments: whole.unwrap_or_default(),
                    ..Call::default()
                }),
                None,
            )
        }
        _ => return None,
    };
    let index = draft.begin(entry);
    draft.blocks[index].opaque = opaque;
    Some(index)
}

fn extend(index: usize, delta: &Value, draft: &mut Draft) {
    if let Some(signature) = delta["signature"].as_str() {
        draft.blocks[index].opaque = Some(json!({"signature": signature}));
    } else if let Some(text) = ["text", "thinking", "partial_json"].into_iter().find_map(|field| delta[field].as_str())
    {
        draft.append(index, text);
    }
}

fn stop(reason: &str) -> Result<Stop, Fault> {
    Ok(match reason {
        "max_tokens" => Stop::Limit,
        "pause_turn" => Stop::Paused,
        "refusal" => Stop::Refused("the model declined to answer".into()),
        "model_context_window_exceeded" => Stop::Refused("it ran past the model's context window".into()),
        "schema_enforcement_failed" => return Err(Fault::Broken("the reply did not fit the tools' schemas".into())),
        _ => Stop::Natural,
    })
}

fn message(message: &Message) -> Value {
    let text = |text: &str| json!({"type": "text", "text": text});
    match message {
        Message::User { results, texts, images } => {
            let results = results.iter().map(|result| {
                json!({"type": "tool_result", "tool_use_id": result.id, "content": result.text, "is_error": result.failed})
            });
            let images = images.iter().map(|it| json!({"type": "image", "source": {"type": "base64", "media_type": it.media_type, "data": it.base64}}));
            json!({"role": "user", "content": results.chain(texts.iter().map(|said| text(said))).chain(images).collect::<Value>()})
        }
        Message::Assistant { parts, .. } => {
            let block = |part: &Part| match part {
                Part::Text { text: said, .. } => Some(text(said)),
                Part::Thinking { text, opaque } => match (opaque.get("signature"), opaque.get("data")) {
                    (Some(signature), _) => Some(json!({"type": "thinking", "thinking": text, "signature": signature})),
                    (_, data) => data.map(|data| json!({"type": "redacted_thinking", "data": data})),
                },
                Part::Call { id, name, arguments, .. } => {
                    let input: Value = serde_json::from_str(arguments).unwrap_or_else(|_| json!({}));
                    Some(json!({"type": "tool_use", "id": id, "name": name, "input": input}))
                }
            };
            json!({"role": "assistant", "content": parts.iter().filter_map(block).collect::<Value>()})
        }
    }
}
