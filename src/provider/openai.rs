//! OpenAI's Chat Completions, and the many servers that speak it with an accent.

use super::draft::tokens;
use super::messages::{Message, Part};
use super::think_tags::{self, Split, ThinkTags};
use super::{Adapter, Draft, Fault, Request, Stop};
use crate::protocol::{Call, Entry, Preamble, ToolSpec, Usage};
use serde_json::{Map, Value, json};

const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

#[derive(Default)]
pub struct Chat {
    tags: ThinkTags,
    thinking: Option<usize>,
    text: Option<usize>,
    /// Each call's block, with the index that the server gave it.
    calls: Vec<(usize, Option<u64>)>,
}

impl Adapter for Chat {
    fn request(&self, request: &Request) -> (String, Value) {
        let (model, quirks) = (request.model, &request.model.quirks);
        let mut body = json!({"model": model.id, "stream": true, "stream_options": {"include_usage": true}});
        let mut set = |field: &str, value| *field.split('.').fold(&mut body, |object, key| &mut object[key]) = value;
        request
            .max_output
            .into_iter()
            .for_each(|limit| set(quirks.limit_field.as_deref().unwrap_or("max_tokens"), limit.into()));
        model
            .facts
            .effort
            .into_iter()
            .for_each(|effort| set(quirks.effort_field.as_deref().unwrap_or("reasoning_effort"), json!(effort)));
        if !request.preamble.tools.is_empty() {
            body["tools"] = tools(request.preamble).into();
        }
        body["messages"] = messages(request).into();
        ("/chat/completions".into(), body)
    }

    fn event(&mut self, event: Value, draft: &mut Draft) -> Result<bool, Fault> {
        if let Some(usage) = [&event["usage"], &event["x_groq"]["usage"]].into_iter().find_map(usage) {
            draft.usage = Some(usage);
        }
        if let Some(error) = [&event["error"], &event["x_groq"]["error"]].into_iter().find(|error| !error.is_null()) {
            return Err(Fault::in_stream(error));
        }
        let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
        self.reasoning(delta, draft);
        for content in ["content", "refusal"].into_iter().filter_map(|field| delta[field].as_str()) {
            let split = self.tags.push(content);
            self.write(split, draft);
        }
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            self.call(fragment, draft);
        }
        match choice["finish_reason"].as_str() {
            None | Some("") => {}
            Some("error") => return Err(Fault::in_stream(&choice["error"])),
            Some("length") => draft.stop = Some(Stop::Limit),
            Some(why @ ("insufficient_system_resource" | "network_error" | "abort")) => {
                return Err(Fault::Broken(format!("the server gave up ({why})")));
            }
            Some("content_filter" | "sensitive") => {
                draft.stop = Some(Stop::Refused("the provider's content filter stopped it".into()))
            }
            Some(_) => drop(draft.stop.get_or_insert(Stop::Natural)),
        }
        Ok(false)
    }

    fn finish(&mut self, draft: &mut Draft) {
        let split = self.tags.finish();
        self.write(split, draft);
        // Some templates open the tag in the prompt, so that only its end arrives.
        if let (None, Some(index)) = (self.thinking, self.text)
            && let text = draft.blocks[index].entry.growing_text().clone()
            && let Some((thought, answer)) = text.split_once(&format!("\n{}\n", think_tags::CLOSE))
            && !thought.contains("<think>")
        {
            draft.blocks[index].entry = Entry::Thinking { text: thought.into(), millis: None };
            draft.begin(Entry::Text { text: answer.trim_start().into() });
        }
    }
}

impl Chat {
    fn reasoning(&mut self, delta: &Value, draft: &mut Draft) {
        let mut named = REASONING_FIELDS.into_iter().filter_map(|field| Some((field, delta[field].as_str()?)));
        if let Some((field, text)) = named.find(|(_, text)| !text.is_empty()) {
            let index = self.thinking_block(draft);
            draft.blocks[index].opaque.get_or_insert_default()["field"] = field.into();
            draft.append(index, text);
        }
        for detail in delta["reasoning_details"].as_array().into_iter().flatten() {
            let index = self.thinking_block(draft);
            match &mut draft.blocks[index].opaque.get_or_insert_default()["reasoning_details"] {
                Value::Array(details) => details.push(detail.clone()),
                none => *none = json!([detail]),
            }
        }
    }

    fn thinking_block(&mut self, draft: &mut Draft) -> usize {
        *self.thinking.get_or_insert_with(|| draft.begin(Entry::Thinking { text: String::new(), millis: None }))
    }

    fn write(&mut self, split: Split, draft: &mut Draft) {
        if !split.thinking.is_empty() {
            let index = self.thinking_block(draft);
            draft.append(index, &split.thinking);
        }
        if !split.text.is_empty() {
            let index = *self.text.get_or_insert_with(|| draft.begin(Entry::Text { text: String::new() }));
            draft.append(index, &split.text);
        }
    }

    /// Servers repeat, omit and reuse both ids and indexes. A new id always starts a call.
    fn call(&mut self, fragment: &Value, draft: &mut Draft) {
        let field = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (id, name, position) =
            (field(&fragment["id"]), field(&fragment["function"]["name"]), fragment["index"].as_u64());
        let continues = |(index, at): &&(usize, Option<u64>)| {
            let Entry::Call(call) = &draft.blocks[*index].entry else { return false };
            (id.is_empty() || call.id.is_empty() || call.id == id) && (position.is_none() || *at == position)
        };
        let arguments = match &fragment["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            object => object.to_string(),
        };
        // With nothing else to go by, a name after complete arguments starts the next call.
        let is_next = |call: &Call| {
            !name.is_empty()
                && (id.is_empty() || call.id.is_empty())
                && (!arguments.is_empty() || name != call.name || position.is_none())
                && serde_json::from_str::<Map<_, _>>(&call.arguments).is_ok()
        };
        let known = self.calls.iter().rev().find(continues).map(|(index, _)| *index);
        let known = known.filter(|index| !matches!(&draft.blocks[*index].entry, Entry::Call(call) if is_next(call)));
        let index = known.unwrap_or_else(|| {
            let index = draft.begin(Entry::Call(Call { id: id.clone(), name: name.clone(), ..Call::default() }));
            self.calls.push((index, position));
            index
        });
        let block = &mut draft.blocks[index];
        if let Entry::Call(call) = &mut block.entry {
            for (known, given) in [(&mut call.id, id), (&mut call.name, name)] {
                if known.is_empty() {
                    *known = given;
                }
            }
        }
        if let Some(extra) = fragment.get("extra_content").filter(|extra| !extra.is_null()) {
            block.opaque = Some(extra.clone());
        }
        draft.append(index, &arguments);
    }
}

pub fn tools(preamble: &Preamble) -> Vec<Value> {
    let tool = |it: &ToolSpec| json!({"type": "function", "function": {"name": it.name, "description": it.description, "parameters": it.schema}});
    preamble.tools.iter().map(tool).collect()
}

fn usage(usage: &Value) -> Option<Usage> {
    let details = &usage["prompt_tokens_details"];
    // OpenRouter states the charge. With the user's own key for the model's maker, that is only its fee.
    let upstream =
        if usage["is_byok"] == true { usage["cost_details"]["upstream_inference_cost"].as_f64() } else { Some(0.0) };
    let charge = usage["cost"].as_f64().zip(upstream).map(|(fee, upstream)| fee + upstream).filter(|usd| *usd > 0.0);
    Some(Usage {
        input: tokens(&usage["prompt_tokens"])?,
        output: tokens(&usage["completion_tokens"])?,
        cache_read: tokens(&details["cached_tokens"]).or(tokens(&usage["prompt_cache_hit_tokens"])).unwrap_or(0),
        cache_write: tokens(&details["cache_write_tokens"]).unwrap_or(0),
        cost: charge.and_then(crate::protocol::Money::stated),
    })
}

fn messages(request: &Request) -> Vec<Value> {
    let mut list = vec![json!({"role": "system", "content": request.preamble.system})];
    // A server that has sent a reasoning field may demand it on every later reply, even empty.
    let mut field = None;
    for message in request.messages {
        match message {
            Message::User { results, texts, images } => {
                list.extend(
                    results
                        .iter()
                        .map(|result| json!({"role": "tool", "tool_call_id": result.id, "content": result.text})),
                );
                let said = texts.iter().map(|text| json!({"type": "text", "text": text}));
                let shown = images.iter().map(|it| json!({"type": "image_url", "image_url": {"url": it.url()}}));
                let content =
                    if images.is_empty() { texts.join("\n\n").into() } else { Value::from_iter(said.chain(shown)) };
                list.extend((content != "").then(|| json!({"role": "user", "content": content})));
            }
            Message::Assistant { parts, is_own } => {
                let mut reply = json!({"role": "assistant", "content": null});
                if let Some(field) = field.filter(|_| *is_own).or(request.model.quirks.reasoning_field.as_deref()) {
                    reply[field] = "".into();
                }
                let (mut texts, mut calls) = (Vec::new(), Vec::new());
                for part in parts {
                    match part {
                        Part::Text { text, .. } => texts.push(*text),
                        Part::Thinking { text, opaque } => {
                            if let Some(name) = opaque["field"].as_str() {
                                (reply[name], field) = ((*text).into(), Some(name));
                            }
                            if let Some(details) = opaque.get("reasoning_details") {
                                reply["reasoning_details"] = details.clone();
                            }
                        }
                        Part::Call { id, name, arguments, opaque } => {
                            let mut call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
                            if let Some(extra) = opaque.filter(|it| it.get("id").is_none()) {
                                call["extra_content"] = (*extra).clone();
                            }
                            calls.push(call);
                        }
                    }
                }
                if !texts.is_empty() {
                    reply["content"] = texts.join("\n\n").into();
                }
                if !calls.is_empty() {
                    reply["tool_calls"] = calls.into();
                }
                list.push(reply);
            }
        }
    }
    list
}
