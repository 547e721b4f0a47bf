//! Notices a prompt that does not fit, even when the server cuts it and answers 200.

use super::Model;
use super::fault::OVERFLOW_HINT;
use super::messages::{Message, Part};
use crate::protocol::{Error, Preamble, Result};
use serde_json::Value;
use std::time::Duration;

/// In tokens, after the provider has scaled it.
const LARGEST_IMAGE: u64 = 5000;

/// Bounds on a prompt's tokens that hold for any common tokenizer.
#[derive(Clone, Copy, Default)]
pub struct Size {
    /// Every word takes a token.
    pub at_least: u64,
    /// A token for each byte, except that a space joins the word after it, and lower-case letters pair up.
    pub at_most: u64,
}

impl Size {
    pub fn of(preamble: &Preamble, messages: &[Message]) -> Self {
        let mut size = Self::default();
        let mut add = |text: &str| {
            let words = text
                .as_bytes()
                .split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
                .filter(|word| !word.is_empty());
            size.at_least += words.count() as u64;
            size.at_most += at_most(text);
        };
        add(&preamble.system);
        for tool in &preamble.tools {
            add(&tool.description);
            add(&tool.schema.to_string());
        }
        let mut uncertain = 0;
        for message in messages {
            match message {
                Message::User { results, texts, images } => {
                    uncertain += images.len() as u64 * LARGEST_IMAGE;
                    results.iter().map(|result| result.text).chain(texts.iter().map(|text| &**text)).for_each(&mut add)
                }
                Message::Assistant { parts, .. } => parts.iter().for_each(|part| match part {
                    Part::Text { text, .. } | Part::Call { arguments: text, .. } => add(text),
                    // Servers may drop earlier thinking, or bill all that its encrypted form holds.
                    Part::Thinking { text, .. } => uncertain += at_most(text),
                }),
            }
        }
        let parts =
            messages.iter().flat_map(|it| if let Message::Assistant { parts, .. } = it { &parts[..] } else { &[] });
        let hidden = |part: &Part| match part {
            Part::Thinking { opaque, .. } => Some(text_bytes(opaque)),
            Part::Text { opaque, .. } | Part::Call { opaque, .. } => opaque.map(text_bytes),
        };
        uncertain += parts.filter_map(hidden).sum::<u64>();
        Self { at_most: size.at_most + uncertain, ..size }
    }

    pub fn check_fits(self, model: &Model) -> Result<()> {
        match model.window() {
            // An embedded model counts exactly.
            Some(window) if self.at_least > window && model.load.is_none() => {
                Err(self.overflow(model, window).hint(OVERFLOW_HINT).kind(crate::protocol::ErrorKind::Overflow))
            }
            _ => Ok(()),
        }
    }

    /// `read` is how many prompt tokens the server reported. Returns a warning if that is too few
    /// and no window explains it.
    pub async fn check_was_read(self, read: u64, model: &Model, http: &reqwest::Client) -> Result<Option<String>> {
        const SMALLEST_WINDOW: u64 = 1024;
        // Ollama's own API was told to refuse a long prompt, and its count may leave out what it had cached.
        if model.api == crate::config::Api::Ollama || read < SMALLEST_WINDOW / 2 || read >= self.at_least * 9 / 10 {
            return Ok(None);
        }
        let filled =
            Some(read.next_power_of_two()).filter(|window| *window > SMALLEST_WINDOW && read >= window * 19 / 20);
        match served_window(model, http).await.or(filled) {
            Some(window) if window < self.at_least => Err(self.overflow(model, window).hint(
                "The server cut the prompt without saying so. Give it a larger context (for Ollama, OLLAMA_CONTEXT_LENGTH).",
            )),
            _ => Ok(Some(format!("{} counted {read} tokens in a prompt of at least {}. It may have dropped part of it.", model.name, self.at_least))),
        }
    }

    fn overflow(self, model: &Model, window: u64) -> Error {
        Error::agent(format!(
            "the conversation has at least {} tokens, and the window of {} is {window}",
            self.at_least, model.name
        ))
    }
}

fn text_bytes(value: &Value) -> u64 {
    match value {
        Value::Array(all) => all.iter().map(text_bytes).sum(),
        Value::Object(all) => all.values().map(text_bytes).sum(),
        other => other.as_str().map_or(0, |text| text.len() as u64),
    }
}

fn at_most(text: &str) -> u64 {
    const FRAMING: u64 = 16;
    let eighths_saved = |pair: &[u8]| match pair {
        [b' ', b'a'..=b'z'] => 8,
        [b'a'..=b'z', b'a'..=b'z'] => 3,
        _ => 0,
    };
    text.len() as u64 - text.as_bytes().windows(2).map(eighths_saved).sum::<u64>() / 8 + FRAMING
}

/// Asks the server in the ways that Ollama, llama-server and vLLM answer.
async fn served_window(model: &Model, http: &reqwest::Client) -> Option<u64> {
    let get = async |path: &str| -> Option<Value> {
        let response = http.get(model.base_url.join(path).ok()?).timeout(Duration::from_secs(2)).send().await.ok()?;
        serde_json::from_slice(&super::http::body(response).await.ok()?).ok()
    };
    let listed = |list: &Value, name: &str, field: &str| {
        let is_ours = |entry: &&Value| {
            entry[name]
                .as_str()
                .is_some_and(|name| name.trim_end_matches(":latest") == model.id.trim_end_matches(":latest"))
        };
        list.as_array()?.iter().find(is_ours)?[field].as_u64()
    };
    let (ollama, llama, vllm) = tokio::join!(get("/api/ps"), get("/props"), get("/v1/models"));
    (ollama.and_then(|loaded| listed(&loaded["models"], "name", "context_length")))
        .or_else(|| llama?["default_generation_settings"]["n_ctx"].as_u64())
        .or_else(|| listed(&vllm?["data"], "id", "max_model_len"))
}
