//! Turns a transcript into messages that any protocol accepts.
//!
//! The same items always give the same messages, so a request extends the one before it.

use crate::protocol::{Call, CallState, Entry, Image, Item, SHELL_CALL, users_command};
use serde_json::Value;
use std::borrow::Cow;
use std::collections::HashMap;

pub enum Message<'a> {
    /// The results of the reply before it, then whatever was said.
    User {
        results: Vec<CallResult<'a>>,
        texts: Vec<Cow<'a, str>>,
        /// Those of results too, since not every protocol lets a result hold one.
        images: Vec<Picture<'a>>,
    },
    Assistant {
        parts: Vec<Part<'a>>,
        is_own: bool,
    },
}

pub enum Part<'a> {
    /// Only the model's own, with what it needs to take it back.
    Thinking {
        text: &'a str,
        opaque: &'a Value,
    },
    Text {
        text: &'a str,
        opaque: Option<&'a Value>,
    },
    Call {
        id: String,
        name: String,
        arguments: &'a str,
        opaque: Option<&'a Value>,
    },
}

pub struct CallResult<'a> {
    pub id: String,
    pub name: String,
    /// That of its call.
    pub opaque: Option<&'a Value>,
    pub text: &'a str,
    pub failed: bool,
}

pub struct Picture<'a> {
    pub media_type: &'a str,
    pub base64: &'a str,
}

impl Picture<'_> {
    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

pub fn image_of(item: &Item) -> Option<&Image> {
    match &item.entry {
        Entry::Image(image) => Some(image),
        Entry::Call(Call { state: CallState::Done(outcome), .. }) => outcome.image.as_ref(),
        _ => None,
    }
}

/// `model` is the one being asked. Opaque fields go back only to the model that made them.
/// `pictures` holds, by digest, the images that it can be shown.
pub fn of<'a>(items: &'a [Item], model: &str, pictures: &'a HashMap<&str, String>) -> Vec<Message<'a>> {
    let reply = |item: &Item| item.source.as_ref().map(|source| source.reply);
    let heard: Vec<_> = items.iter().filter(|item| !matches!(item.entry, Entry::Notice { .. })).collect();
    let mut messages = Vec::new();
    for group in heard.chunk_by(|a, b| reply(a) == reply(b)) {
        let is_own = group[0].source.as_ref().is_some_and(|source| source.model == model);
        let (mut parts, mut new_results, mut new_texts, mut new_images) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for item in group {
            let opaque = item.source.as_ref().and_then(|source| source.opaque.as_ref()).filter(|_| is_own);
            match image_of(item).map(|image| (image, pictures.get(&*image.digest))) {
                Some((image, Some(base64))) => new_images.push(Picture { media_type: &image.media_type, base64 }),
                Some((image, None)) => new_texts.push(
                    format!(
                        "<muster>\n{} is left out: you cannot be shown images. Tell the user.\n</muster>",
                        image.name
                    )
                    .into(),
                ),
                None => {}
            }
            match &item.entry {
                Entry::User { text } => new_texts.push(text.into()),
                Entry::Note { text } => new_texts.push(crate::protocol::text::from_muster(text).into()),
                Entry::Recalled(it) => new_texts.push(it.for_agent().into()),
                Entry::Thinking { text, .. } => parts.extend(opaque.map(|opaque| Part::Thinking { text, opaque })),
                Entry::Text { text } if !text.trim().is_empty() => parts.push(Part::Text { text, opaque }),
                Entry::Call(call) if call.id == SHELL_CALL && item.source.is_none() => new_texts.push(
                    crate::protocol::text::from_muster(&users_command(
                        &call.subject(),
                        result(call, String::new(), None).text,
                    ))
                    .into(),
                ),
                Entry::Call(call) => {
                    // Another server's ids may repeat, or hold characters that this one rejects.
                    let id = if is_own && !call.id.is_empty() { call.id.clone() } else { format!("call_{}", item.id) };
                    new_results.push(result(call, id.clone(), opaque));
                    parts.push(Part::Call {
                        id,
                        name: valid_name(&call.name),
                        arguments: valid_arguments(call),
                        opaque,
                    });
                }
                Entry::Text { .. } | Entry::Notice { .. } | Entry::Image(_) => {}
            }
        }
        if parts.iter().any(|part| !matches!(part, Part::Thinking { .. })) {
            messages.push(Message::Assistant { parts, is_own });
        }
        match messages.last_mut() {
            Some(Message::User { texts, images, .. }) => {
                texts.extend(new_texts);
                images.extend(new_images);
            }
            _ if new_results.is_empty() && new_texts.is_empty() && new_images.is_empty() => {}
            _ => messages.push(Message::User { results: new_results, texts: new_texts, images: new_images }),
        }
    }
    messages
}

fn result<'a>(call: &'a Call, id: String, opaque: Option<&'a Value>) -> CallResult<'a> {
    let (text, failed) = match &call.state {
        CallState::Done(outcome) if outcome.text.is_empty() => ("(no output)", outcome.failed),
        CallState::Done(outcome) => (&*outcome.text, outcome.failed),
        CallState::Pending | CallState::Running { .. } => ("Outcome unknown.", true),
    };
    CallResult { id, name: valid_name(&call.name), opaque, text, failed }
}

fn valid_name(name: &str) -> String {
    let name: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-')).take(64).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}

/// Servers parse the arguments of earlier calls, and refuse the whole request over a broken one.
fn valid_arguments(call: &Call) -> &str {
    let is_object = call.arguments.trim_start().starts_with('{')
        && serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
    if is_object { &call.arguments } else { "{}" }
}
