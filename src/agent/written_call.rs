//! Recovers a call that a model wrote as text at the end of its reply, as smaller models do.

use super::own::is_call;
use crate::protocol::{Call, Entry, Item, Result, Source, TaskHandle};
use serde_json::Value;

const ADVICE: &str =
    "You wrote a tool call as text, and it could not be read, so nothing ran. Make it as a real tool call.";
const TAG: &str = "<tool_call>";

#[derive(Debug, PartialEq)]
enum Written<'a> {
    /// The text in front, and each call's name and arguments.
    Calls(&'a str, Vec<(String, String)>),
    Garbled,
}

/// Turns such text into calls of `reply`. Returns advice if it is a call, but cannot be read.
pub async fn recover(task: &TaskHandle, reply: &mut Vec<Item>, tools: &[String]) -> Result<Option<&'static str>> {
    let has_calls = reply.iter().any(is_call);
    let Some(Item { id, entry: Entry::Text { text }, source }) = reply.last().filter(|_| !has_calls).cloned() else {
        return Ok(None);
    };
    let (prose, calls) = match find(&text, tools) {
        Some(Written::Calls(prose, calls)) => (prose, calls),
        garbled => return Ok(garbled.map(|_| ADVICE)),
    };
    let shortened = Item { id, entry: Entry::Text { text: prose.trim_end().into() }, source: source.clone() };
    task.replace(shortened.clone()).await?;
    reply.splice(reply.len() - 1.., [shortened]);
    for (name, arguments) in calls {
        let source = source.clone().map(|source| Source { opaque: None, ..source });
        reply.push(task.emit(Entry::Call(Call { name, arguments, ..Call::default() }), source).await?);
    }
    Ok(None)
}

/// Only what ends the reply counts. In the middle, it is an example.
fn find<'a>(text: &'a str, tools: &[String]) -> Option<Written<'a>> {
    let text = text.trim_end();
    let tag = text
        .match_indices(TAG)
        .map(|(at, _)| at)
        .find(|at| text[at + TAG.len()..].trim_start().starts_with(['{', '<']));
    let (prose, bodies): (_, Vec<_>) = match (tag, text.strip_suffix("```").and_then(|open| open.rsplit_once("```"))) {
        (Some(at), None) if text.ends_with(['>', '}', '"']) => (
            &text[..at],
            text[at..].split(TAG).skip(1).map(|body| body.trim().trim_end_matches("</tool_call>")).collect(),
        ),
        (_, Some((prose, fenced))) => (prose, vec![fenced.trim_start_matches(|c: char| c.is_alphabetic() || c == '_')]),
        _ => ("", vec![text]),
    };
    let names_tool = |body: &str, tool: &String| {
        let dense: String = body.split_whitespace().take(8).collect();
        dense.starts_with(&format!("{{\"name\":\"{tool}\",")) || dense.starts_with(&format!("<function={tool}>"))
    };
    let read = |body: &&str| {
        let call: Value = serde_json::from_str(body).ok()?;
        let name = call["name"].as_str().filter(|name| tools.iter().any(|tool| tool == name))?;
        let arguments =
            [&call["arguments"], &call["parameters"]].into_iter().find(|arguments| arguments.is_object())?;
        Some((name.to_owned(), arguments.to_string()))
    };
    match bodies.iter().map(read).collect() {
        Some(calls) => Some(Written::Calls(prose, calls)),
        None => bodies.iter().any(|body| tools.iter().any(|tool| names_tool(body, tool))).then_some(Written::Garbled),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p11_only_a_call_that_ends_the_reply_is_one() {
        let call = r#"{"name": "read", "arguments": {"path": "a"}}"#;
        let found = |prose, count| Some(Written::Calls(prose, vec![("read".into(), r#"{"path":"a"}"#.into()); count]));
        for (text, expected) in [
            (format!("Look.\n<tool_call>\n{call}\n</tool_call>\n<tool_call>{call}"), found("Look.\n", 2)),
            (format!("Look.\n```json\n{call}\n```\n"), found("Look.\n", 1)),
            (call.into(), found("", 1)),
            (format!("<tool_call>{}</tool_call>", &call[..call.len() - 2]), Some(Written::Garbled)),
            ("<tool_call>\n<function=read>\n</function>\n</tool_call>".into(), Some(Written::Garbled)),
            (format!("A call looks like this:\n```json\n{call}\n```\nThat is all."), None),
            (format!("Write <tool_call>{call}</tool_call> to call."), None),
            ("```json\n{\"name\": \"shop\", \"arguments\": {}}\n```".into(), None),
        ] {
            assert_eq!(find(&text, &["read".into()]), expected, "{text}");
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::garbled;

    const CALLS: &str = "So:\n<tool_call>{\"name\": \"read\", \"arguments\": {\"path\": \"a\"}}</tool_call>\n\
                         <function=read><parameter=path>a</parameter></function>";

    proptest::proptest! {
        #[test]
        fn a_written_call_names_a_tool_on_offer(text in garbled(&[CALLS])) {
            assert!(find(&text, &["read".into()]).is_none() || text.contains("read"));
        }
    }
}
