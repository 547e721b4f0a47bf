//! OpenAI's Responses API. Nothing is stored on the server: each request carries the whole conversation.

use super::draft::tokens;
use super::messages::{Message, Part};
use super::{Adapter, Draft, Fault, Request, Stop};
use crate::config::Thinking;
use crate::protocol::{Call, Entry, Usage};
use serde_json::{Value, json};
use std::collections::HashMap;

#[derive(Default)]
pub struct Responses {
    /// From the server's index to the draft's.
    blocks: HashMap<u64, usize>,
}

impl Adapter for Responses {
    fn request(&self, request: &Request) -> (String, Value) {
        let facts = &request.model.facts;
        let mut body =
            json!({"model": request.model.id, "stream": true, "store": false, "instructions": request.preamble.system});
        request.max_output.into_iter().for_each(|limit| body["max_output_tokens"] = limit.into());
        // A model that does not reason refuses these.
        if facts.thinking.is_some_and(|it| it != Thinking::Unset) || facts.effort.is_some() {
            (body["reasoning"], body["include"]) = (json!({"summary": "auto"}), json!(["reasoning.encrypted_content"]));
            facts.effort.into_iter().for_each(|effort| body["reasoning"]["effort"] = json!(effort));
        }
        let tools = request.preamble.tools.iter().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": false})
        });
        if tools.len() > 0 {
            body["tools"] = tools.collect();
        }
        body["input"] = request.messages.iter().flat_map(items).collect();
        ("/responses".into(), body)
    }

    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<bool, Fault> {
        let (position, response) = (event["output_index"].as_u64().unwrap_or(0), &event["response"]);
        let block = self.blocks.get(&position).copied();
        let kind = event["type"].as_str().unwrap_or_default();
        match (kind.trim_start_matches("response."), block) {
            ("output_item.added" | "output_item.done", _) => {
                let Some(index) = block.or_else(|| begin(&event["item"], draft)) else { return Ok(false) };
                self.blocks.insert(position, index);
                kind.ends_with("done").then(|| complete(index, &event["item"], draft));
            }
            ("reasoning_summary_part.added", Some(index)) if event["summary_index"].as_u64() > Some(0) => {
                draft.append(index, "\n\n")
            }
            (name, Some(index)) if name.ends_with(".delta") => {
                draft.append(index, event["delta"].as_str().unwrap_or_default())
            }
            ("completed" | "incomplete" | "failed", _) => {
                draft.usage = usage(&response["usage"]);
                draft.stop = Some(match response["incomplete_details"]["reason"].as_str() {
                    _ if kind == "response.failed" => return Err(Fault::in_stream(&response["error"])),
                    _ if kind == "response.completed" => Stop::Natural,
                    Some("max_output_tokens") => Stop::Limit,
                    reason => Stop::Refused(format!("the provider ended it ({})", reason.unwrap_or("no reason given"))),
                });
                return Ok(true);
            }
            ("error", _) => return Err(Fault::in_stream(event.get("error").unwrap_or(&event))),
            _ => {}
        }
        Ok(false)
    }
}

fn begin(item: &Value, draft: &mut Draft) -> Option<usize> {
    let field = |name: &str| item[name].as_str().unwrap_or_default().to_owned();
    Some(draft.begin(match item["type"].as_str()? {
        "message" => Entry::Text { text: String::new() },
        "reasoning" => Entry::Thinking { text: String::new(), millis: None },
        "function_call" => Entry::Call(Call { id: field("call_id"), name: field("name"), ..Call::default() }),
        _ => return None,
    }))
}

/// The finished item is the whole truth. Some servers stream none of it, and the first copy of a reasoning item is partial.
fn complete(index: usize, item: &Value, draft: &mut Draft) {
    let parts = ["summary", "content"].into_iter().filter_map(|field| item[field].as_array()).flatten();
    let texts = Vec::from_iter(parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())));
    let block = &mut draft.blocks[index];
    let whole = item["arguments"].as_str().map_or_else(|| texts.join("\n\n"), Into::into);
    (!whole.is_empty()).then(|| *block.entry.growing_text() = whole);
    block.opaque = match &block.entry {
        Entry::Thinking { .. } if item["encrypted_content"].is_string() => Some(json!({"item": item})),
        Entry::Text { .. } => Some(json!({"id": item["id"], "phase": item["phase"]})),
        Entry::Call(_) => Some(json!({"id": item["id"]})),
        _ => None,
    };
}

fn usage(usage: &Value) -> Option<Usage> {
    let cached = |field: &str| tokens(&usage["input_tokens_details"][field]).unwrap_or(0);
    let (cache_read, cache_write) = (cached("cached_tokens"), cached("cache_write_tokens"));
    Some(Usage {
        input: tokens(&usage["input_tokens"])?,
        output: tokens(&usage["output_tokens"])?,
        cache_read,
        cache_write,
        cost: None,
    })
}

fn items(message: &Message) -> Vec<Value> {
    match message {
        Message::User { results, texts, images } => {
            let results =
                results.iter().map(|it| json!({"type": "function_call_output", "call_id": it.id, "output": it.text}));
            let texts = texts.iter().map(|text| json!({"type": "input_text", "text": text}));
            let content = Vec::from_iter(texts.chain(
                images.iter().map(|it| json!({"type": "input_image", "image_url": it.url(), "detail": "auto"})),
            ));
            results.chain((!content.is_empty()).then(|| json!({"role": "user", "content": content}))).collect()
        }
        Message::Assistant { parts, .. } => {
            // The server refuses reasoning without the item that follows it, and that item's id without the reasoning.
            let is_thought = |part: &Part| matches!(part, Part::Thinking { .. });
            let parts = &parts[..parts.iter().rposition(|part| !is_thought(part)).map_or(0, |last| last + 1)];
            // An item that a stop cut short has no id.
            let is_cut = parts
                .iter()
                .any(|part| matches!(part, Part::Text { opaque: None, .. } | Part::Call { opaque: None, .. }));
            let has_reasoning = !is_cut
                && parts.iter().any(|part| matches!(part, Part::Thinking { opaque, .. } if opaque["item"].is_object()));
            let id = |opaque: &Option<&Value>| {
                opaque.and_then(|it| it["id"].as_str()).filter(|_| has_reasoning).map(String::from)
            };
            let item = |part: &Part| match part {
                Part::Thinking { opaque, .. } => opaque.get("item").filter(|_| has_reasoning).cloned(),
                Part::Text { text, opaque } => {
                    let mut item = id(opaque).map_or(json!({"role": "assistant", "content": text}), |id| {
                        let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                        json!({"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content})
                    });
                    opaque
                        .and_then(|it| it["phase"].as_str())
                        .into_iter()
                        .for_each(|phase| item["phase"] = phase.into());
                    Some(item)
                }
                Part::Call { id: call, name, arguments, opaque } => {
                    let mut item =
                        json!({"type": "function_call", "call_id": call, "name": name, "arguments": arguments});
                    id(opaque).into_iter().for_each(|id| item["id"] = id.into());
                    Some(item)
                }
            };
            parts.iter().filter_map(item).collect()
        }
    }
}
