//! Google's Gemini API.

use super::draft::tokens;
use super::messages::{Message, Part};
use super::{Adapter, Draft, Fault, Request, Stop};
use crate::config::Thinking;
use crate::protocol::{Call, Effort, Entry, Usage};
use serde_json::{Value, json};

const SIGNATURE: &str = "thoughtSignature";
/// Google's own placeholder, for calls that another model made.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub struct Gemini;

impl Adapter for Gemini {
    fn request(&self, request: &Request) -> (String, Value) {
        let (facts, mut settings) = (&request.model.facts, json!({}));
        request.max_output.into_iter().for_each(|limit| settings["maxOutputTokens"] = limit.into());
        if facts.thinking.is_some_and(|it| it != Thinking::Unset) || facts.effort.is_some() {
            settings["thinkingConfig"] = json!({"includeThoughts": true});
        }
        if let Some(effort) = facts.effort {
            let (level, budget) = match effort {
                Effort::None => ("MINIMAL", 0),
                Effort::Minimal => ("MINIMAL", 512),
                Effort::Low => ("LOW", 2048),
                Effort::Medium => ("MEDIUM", 8192),
                Effort::High | Effort::Xhigh | Effort::Max => ("HIGH", 24_576),
            };
            match facts.thinking {
                Some(Thinking::Budget) => {
                    settings["thinkingConfig"] = json!({"includeThoughts": budget > 0, "thinkingBudget": budget})
                }
                _ => settings["thinkingConfig"]["thinkingLevel"] = level.into(),
            }
        }
        let mut body =
            json!({"systemInstruction": {"parts": [{"text": request.preamble.system}]}, "generationConfig": settings});
        let tools = request
            .preamble
            .tools
            .iter()
            .map(|it| json!({"name": it.name, "description": it.description, "parametersJsonSchema": it.schema}));
        if tools.len() > 0 {
            body["tools"] = json!([{"functionDeclarations": Value::from_iter(tools)}]);
        }
        body["contents"] = request.messages.iter().map(content).collect();
        (format!("/v1beta/models/{}:streamGenerateContent?alt=sse", request.model.id), body)
    }

    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<bool, Fault> {
        if let Some(error) = event.get("error") {
            return Err(Fault::in_stream(error));
        }
        let count = |field: &str| tokens(&event["usageMetadata"][field]).unwrap_or(0);
        if let input @ 1.. = count("promptTokenCount") {
            let output = count("candidatesTokenCount") + count("thoughtsTokenCount");
            draft.usage =
                Some(Usage { input, output, cache_read: count("cachedContentTokenCount"), ..Usage::default() });
        }
        let candidate = &event["candidates"][0];
        candidate["content"]["parts"].as_array().into_iter().flatten().for_each(|part| take(part, draft));
        draft.stop = match candidate["finishReason"].as_str().or(event["promptFeedback"]["blockReason"].as_str()) {
            None | Some("FINISH_REASON_UNSPECIFIED") => draft.stop.take(),
            Some("STOP") => Some(Stop::Natural),
            Some("MAX_TOKENS") => Some(Stop::Limit),
            Some("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE") => {
                return Err(Fault::Broken("the model's call was malformed".into()));
            }
            Some(reason) => Some(Stop::Refused(format!("the provider ended it ({reason})"))),
        };
        Ok(false)
    }
}

fn take(part: &Value, draft: &mut Draft) {
    let (call, text) = (&part["functionCall"], part["text"].as_str().unwrap_or_default());
    let index = match call["name"].as_str() {
        Some(name) => {
            let (id, arguments) =
                (call["id"].as_str().unwrap_or_default().into(), call.get("args").map(Value::to_string));
            let index = draft.begin(Entry::Call(Call {
                id,
                name: name.into(),
                arguments: arguments.unwrap_or_default(),
                ..Call::default()
            }));
            draft.blocks[index].opaque = call.get("id").map(|id| json!({"id": id}));
            Some(index)
        }
        // A signature for the text may come last, on an empty part.
        None if text.is_empty() => draft.blocks.len().checked_sub(1),
        None if part["thought"] == true => Some(draft.think(text)),
        None => Some(draft.say(text)),
    };
    if let Some((index, signature)) = index.zip(part.get(SIGNATURE)) {
        let opaque = draft.blocks[index].opaque.get_or_insert_default();
        opaque[SIGNATURE].is_null().then(|| opaque[SIGNATURE] = signature.clone());
    }
}

fn content(message: &Message) -> Value {
    match message {
        Message::User { results, texts, images } => {
            let results = results.iter().map(|result| {
                let mut response = json!({"name": result.name, "response": {if result.failed { "error" } else { "output" }: result.text}});
                result.opaque.and_then(|it| it.get("id")).into_iter().for_each(|id| response["id"] = id.clone());
                json!({"functionResponse": response})
            });
            let images = images.iter().map(|it| json!({"inlineData": {"mimeType": it.media_type, "data": it.base64}}));
            json!({"role": "user", "parts": Value::from_iter(results.chain(texts.iter().map(|text| json!({"text": text}))).chain(images))})
        }
        Message::Assistant { parts, .. } => {
            let mut is_first_call = true;
            let part = |part: &Part| {
                let (mut wire, opaque) = match part {
                    Part::Text { text, opaque } => (json!({"text": text}), *opaque),
                    Part::Thinking { text, opaque } => (json!({"text": text, "thought": true}), Some(*opaque)),
                    Part::Call { name, arguments, opaque, .. } => {
                        let mut wire = json!({"functionCall": {"name": name, "args": serde_json::from_str::<Value>(arguments).ok()}});
                        opaque
                            .and_then(|it| it.get("id"))
                            .into_iter()
                            .for_each(|id| wire["functionCall"]["id"] = id.clone());
                        // Only the first of a reply's calls is signed, and it must be.
                        std::mem::take(&mut is_first_call).then(|| wire[SIGNATURE] = UNSIGNED.into());
                        (wire, *opaque)
                    }
                };
                opaque
                    .and_then(|it| it.get(SIGNATURE))
                    .into_iter()
                    .for_each(|signature| wire[SIGNATURE] = signature.clone());
                wire
            };
            json!({"role": "model", "parts": Value::from_iter(parts.iter().map(part))})
        }
    }
}
