//! A scripted reply, as each model protocol streams it.

use super::{Step, Value, delta, event, finish, json};
use std::sync::atomic::{AtomicUsize, Ordering};

/// `head` is the request's.
pub fn encode(head: &str, reply: Vec<Step>) -> Vec<Step> {
    match head.lines().next().unwrap_or_default() {
        line if line.contains("/messages") => messages(reply),
        line if line.contains("/responses") => responses(reply),
        line if line.contains(":streamGenerateContent") => gemini(reply),
        line if line.contains("/api/chat") => ollama(reply),
        _ => chat(reply),
    }
}

fn named(data: Value) -> Step {
    Step::Raw(format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap()).into())
}

fn call_id() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("id_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

fn chat(reply: Vec<Step>) -> Vec<Step> {
    let has_calls = reply.iter().any(|step| matches!(step, Step::Call(..)));
    let encode = |(index, step)| match step {
        Step::Text(text) => delta(json!({"content": text})),
        Step::Thinking(text) => delta(json!({"reasoning_content": text})),
        Step::Call(name, arguments) => {
            let function = json!({"name": name, "arguments": arguments.to_string()});
            delta(json!({"tool_calls": [{"index": index, "id": call_id(), "function": function}]}))
        }
        other => other,
    };
    let usage = event(json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 20}}));
    let end = [finish(if has_calls { "tool_calls" } else { "stop" }), usage, Step::Raw("data: [DONE]\n\n".into())];
    reply.into_iter().enumerate().map(encode).chain(end).collect()
}

fn messages(reply: Vec<Step>) -> Vec<Step> {
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1});
    let stop = if reply.iter().any(|step| matches!(step, Step::Call(..))) { "tool_use" } else { "end_turn" };
    let mut steps = vec![
        named(
            json!({"type": "message_start", "message": {"id": call_id(), "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage}}),
        ),
        named(json!({"type": "ping"})),
    ];
    for (index, step) in reply.into_iter().enumerate() {
        let (block, deltas) = match step {
            Step::Text(text) => {
                (json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": text})])
            }
            Step::Thinking(text) => (
                json!({"type": "thinking", "thinking": ""}),
                vec![
                    json!({"type": "thinking_delta", "thinking": text}),
                    json!({"type": "signature_delta", "signature": "SIGNED"}),
                ],
            ),
            Step::Call(name, arguments) => (
                json!({"type": "tool_use", "id": call_id(), "name": name, "input": {}}),
                vec![json!({"type": "input_json_delta", "partial_json": arguments.to_string()})],
            ),
            other => {
                steps.push(other);
                continue;
            }
        };
        steps.push(named(json!({"type": "content_block_start", "index": index, "content_block": block})));
        steps.extend(
            deltas
                .into_iter()
                .map(|delta| named(json!({"type": "content_block_delta", "index": index, "delta": delta}))),
        );
        steps.push(named(json!({"type": "content_block_stop", "index": index})));
    }
    steps.push(named(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}})));
    steps.push(named(json!({"type": "message_stop"})));
    steps
}

fn responses(reply: Vec<Step>) -> Vec<Step> {
    let (id, mut steps) = (call_id(), Vec::new());
    steps.push(named(json!({"type": "response.created", "response": {"id": id}})));
    for (index, step) in reply.into_iter().enumerate() {
        let placed = |mut data: Value| {
            data["output_index"] = index.into();
            named(data)
        };
        let (mut item, streamed) = match step {
            Step::Text(text) => (
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}),
                Some(("content", json!({"type": "response.output_text.delta", "content_index": 0, "delta": text}))),
            ),
            Step::Thinking(text) => (
                json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}),
                Some((
                    "summary",
                    json!({"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": text}),
                )),
            ),
            Step::Call(name, arguments) if arguments.is_object() => (
                json!({"type": "function_call", "call_id": call_id(), "name": name, "arguments": arguments.to_string()}),
                None,
            ),
            Step::Call(name, input) => {
                (json!({"type": "custom_tool_call", "call_id": call_id(), "name": name, "input": input}), None)
            }
            other => {
                steps.push(other);
                continue;
            }
        };
        item["id"] = call_id().into();
        if let Some((field, delta)) = streamed {
            let mut empty = item.clone();
            empty[field] = json!([]);
            steps.extend([json!({"type": "response.output_item.added", "item": empty}), delta].map(placed));
        }
        steps.push(placed(json!({"type": "response.output_item.done", "item": item})));
    }
    let usage = json!({"input_tokens": 100, "output_tokens": 20, "total_tokens": 120});
    steps.push(named(json!({"type": "response.completed", "response": {"id": id, "usage": usage}})));
    steps
}

fn gemini(reply: Vec<Step>) -> Vec<Step> {
    let chunk = |part: Value| json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]});
    let encode = |step| match step {
        Step::Text(text) => event(chunk(json!({"text": text}))),
        Step::Thinking(text) => event(chunk(json!({"text": text, "thought": true}))),
        Step::Call(name, arguments) => event(chunk(json!({"functionCall": {"name": name, "args": arguments}}))),
        other => other,
    };
    let mut end = chunk(json!({"text": ""}));
    end["candidates"][0]["finishReason"] = "STOP".into();
    end["usageMetadata"] = json!({"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120});
    reply.into_iter().map(encode).chain([event(end)]).collect()
}

fn ollama(reply: Vec<Step>) -> Vec<Step> {
    let line = |value: Value| Step::Raw(format!("{value}\n").into());
    let encode = |step| match step {
        Step::Text(text) => line(json!({"message": {"content": text}, "done": false})),
        Step::Thinking(text) => line(json!({"message": {"content": "", "thinking": text}, "done": false})),
        Step::Call(name, arguments) => {
            line(json!({"message": {"tool_calls": [{"function": {"name": name, "arguments": arguments}}]}}))
        }
        other => other,
    };
    let end = line(json!({"done": true, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 20}));
    reply.into_iter().map(encode).chain([end]).collect()
}
