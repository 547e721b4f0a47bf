//! What an external agent is told besides the user's words, and what Muster learns from its conversation.

use super::dialect::Signal;
use crate::protocol::{Entry, Item, is_slash_command, text};

const ISOLATED: &str = "You work in a private copy of the project, and the user gets your change when they accept it in Muster. \
                        Git here has no remote: if asked to commit or push, tell them to use Muster's /commit or /push.";
const SUB_AGENT: &str = "Another agent gave you this task, in a private copy of its files. Your last message is all that it will hear from you.";
const LONGEST: usize = 24_000;

/// For a new conversation: where the agent is, and whatever the task has been through.
pub fn opening(history: &[Item], is_sub_agent: bool, is_in_place: bool) -> Vec<String> {
    let line = |item: &Item| match &item.entry {
        Entry::User { text } => Some(format!("User: {}", text::abridge(text, 6000))),
        Entry::Note { text } => Some(format!("Muster: {}", text::abridge(text, 1000))),
        Entry::Text { text } => Some(format!("Agent: {}", text::abridge(text, 2000))),
        Entry::Call(call) => Some(format!("Agent's call: {} {}", call.name, text::headline(&call.subject(), 120))),
        Entry::Notice { .. } | Entry::Recalled(_) | Entry::Thinking { .. } | Entry::Image(_) => None,
    };
    let record = Vec::from_iter(history.iter().filter_map(line)).join("\n");
    let brief = (!record.is_empty()).then(|| {
        let lead = "This task began before your conversation did. The files hold the work so far. This is its record, for reference:";
        format!("{lead}\n{}", text::abridge(&record, LONGEST))
    });
    let setting = if is_sub_agent { Some(SUB_AGENT) } else { Some(ISOLATED).filter(|_| !is_in_place) };
    setting.map(String::from).into_iter().chain(brief).collect()
}

/// `opening` goes before all but a slash command.
pub fn prompt(items: Vec<Item>, opening: Vec<String>) -> Option<String> {
    let note = |text: String| text::from_muster(&text);
    let part = |item: Item| match item.entry {
        Entry::User { text } => Some(text),
        Entry::Note { text } => Some(note(text)),
        Entry::Recalled(recalled) => Some(recalled.for_agent()),
        _ => None,
    };
    let parts = Vec::from_iter(items.into_iter().filter_map(part));
    let is_command = is_slash_command(parts.first()?);
    Some(Vec::from_iter(opening.into_iter().filter(|_| !is_command).map(note).chain(parts)).join("\n\n"))
}

/// The part of a recalled conversation that the transcript lacks: from the first message that did not come through Muster.
pub fn unseen(mut recalled: Vec<Signal>, history: &[Item]) -> Vec<Signal> {
    let said = Vec::from_iter(recalled.iter().enumerate().filter_map(|(index, signal)| match signal {
        Signal::Said(text) => Some((index, text)),
        _ => None,
    }));
    let mut known = Vec::from_iter(history.iter().filter_map(|item| match &item.entry {
        Entry::User { text } => Some(text.trim()),
        _ => None,
    }));
    // Each of the transcript's messages vouches for one, so the same words typed again count as new.
    let mut is_known = |text: &str| {
        let own = text.rsplit("</muster>").next().unwrap_or(text).trim();
        let found = known
            .iter()
            .position(|message| *message == own || own.ends_with(&format!("\n\n{message}")))
            .map(|index| known.remove(index));
        found.is_some() || text.contains("</muster>") || text.starts_with(crate::protocol::DENIED)
    };
    let last_known = said.iter().enumerate().filter(|(_, (_, text))| is_known(text)).last().map(|(place, _)| place);
    let first_new = said.get(last_known.map_or(0, |place| place + 1)).map(|(index, _)| *index);
    recalled.split_off(first_new.unwrap_or(recalled.len()))
}
