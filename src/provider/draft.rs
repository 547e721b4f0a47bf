//! A reply while it streams.

use crate::protocol::{Call, Entry, Pace, Source, Usage};
use serde_json::Value;
use std::mem::discriminant;
use std::time::Instant;
use tokio::sync::mpsc::UnboundedSender;

/// What the caller of a model learns as it happens. Blocks are numbered from 0 within an attempt.
#[derive(Debug)]
pub enum Update {
    /// A new block, or a later state of one. Every block is set once more when the reply is complete.
    Set(usize, Entry, Box<Source>),
    Append(usize, String),
    /// The attempt failed: its blocks are void, and another begins at `at_ms`.
    Retrying {
        at_ms: i64,
        reason: String,
    },
    Retried,
    Pace(Pace),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Natural,
    /// The output limit cut it short.
    Limit,
    /// The server wants the same conversation sent again.
    Paused,
    /// The server withheld or spoiled the reply, for this reason.
    Refused(String),
}

/// A count that no call could have is nonsense, and would overflow the totals that ceilings go by.
pub fn tokens(count: &Value) -> Option<u64> {
    count.as_u64().filter(|count| *count <= u32::MAX.into())
}

pub struct Block {
    pub entry: Entry,
    pub opaque: Option<Value>,
}

pub struct Draft<'a> {
    pub blocks: Vec<Block>,
    pub stop: Option<Stop>,
    pub usage: Option<Usage>,
    /// Where only the call could tell.
    pub window: Option<u64>,
    pub source: Source,
    /// When the last block began, or the request for the first.
    since: Instant,
    updates: &'a UnboundedSender<Update>,
}

impl<'a> Draft<'a> {
    pub fn new(source: Source, updates: &'a UnboundedSender<Update>) -> Self {
        Self { blocks: Vec::new(), stop: None, usage: None, window: None, source, since: Instant::now(), updates }
    }

    pub fn begin(&mut self, entry: Entry) -> usize {
        if let Some(last) = self.blocks.len().checked_sub(1) {
            if self.end_thought(last) {
                self.publish(last);
            }
            self.since = Instant::now();
        }
        self.blocks.push(Block { entry, opaque: None });
        self.publish(self.blocks.len() - 1);
        self.blocks.len() - 1
    }

    pub fn append(&mut self, index: usize, text: &str) {
        if !text.is_empty() {
            self.blocks[index].entry.growing_text().push_str(text);
            self.updates.send(Update::Append(index, text.into())).ok();
        }
    }

    /// For protocols whose pieces name no block: each goes on the last one, if that is of its kind. Returns the block.
    pub fn say(&mut self, text: &str) -> usize {
        self.go_on(Entry::Text { text: String::new() }, text)
    }

    pub fn think(&mut self, text: &str) -> usize {
        self.go_on(Entry::Thinking { text: String::new(), millis: None }, text)
    }

    fn go_on(&mut self, empty: Entry, text: &str) -> usize {
        let is_alike = self.blocks.last().is_some_and(|last| discriminant(&last.entry) == discriminant(&empty));
        let index = if is_alike { self.blocks.len() - 1 } else { self.begin(empty) };
        self.append(index, text);
        index
    }

    pub fn report(&self, pace: Pace) {
        self.updates.send(Update::Pace(pace)).ok();
    }

    pub fn complete(&mut self) {
        for index in 0..self.blocks.len() {
            if let Entry::Call(Call { id, .. }) = &mut self.blocks[index].entry
                && id.is_empty()
            {
                *id = format!("call_{}_{index}", self.source.reply);
            }
            self.end_thought(index);
            self.publish(index);
        }
    }

    fn end_thought(&mut self, index: usize) -> bool {
        let Entry::Thinking { millis: millis @ None, .. } = &mut self.blocks[index].entry else { return false };
        *millis = Some(self.since.elapsed().as_millis() as u64);
        true
    }

    fn publish(&self, index: usize) {
        let Block { entry, opaque } = &self.blocks[index];
        self.updates
            .send(Update::Set(index, entry.clone(), Source { opaque: opaque.clone(), ..self.source.clone() }.into()))
            .ok();
    }
}
