//! Finds out whether a model answers, and apart from that whether it calls a tool.

use super::{Door, Update};
use crate::protocol::{Entry, Item, ItemId, Preamble, Probe, Result, ToolSpec};
use serde_json::{Value, json};
use std::time::Instant;

impl Door {
    pub async fn probe(&self) -> Result<Probe> {
        let started = Instant::now();
        let answer = self.ask("Reply with one word.", Vec::new()).await?;
        let answer = answer
            .into_iter()
            .filter_map(|entry| if let Entry::Text { text } = entry { Some(text) } else { None })
            .collect();
        let (millis, number) = (started.elapsed().as_millis() as u64, 4711);
        let schema = json!({"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]});
        let tool = ToolSpec { name: "record".into(), description: "Records a number.".into(), schema };
        let tool_fault = match self.ask(&format!("Call the tool `record` with the number {number}."), vec![tool]).await
        {
            Err(error) => Some(error.message),
            Ok(reply) => match reply
                .into_iter()
                .find_map(|entry| if let Entry::Call(call) = entry { Some(call) } else { None })
            {
                None => Some("it called no tool".into()),
                Some(call)
                    if call.name == "record"
                        && serde_json::from_str::<Value>(&call.arguments).is_ok_and(|it| it["number"] == number) =>
                {
                    None
                }
                Some(call) => {
                    Some(format!("it called {} with {}, not record with {number}", call.name, call.arguments))
                }
            },
        };
        Ok(Probe { model: self.model.name.clone(), answer, millis, tool_fault })
    }

    async fn ask(&self, text: &str, tools: Vec<ToolSpec>) -> Result<Vec<Entry>> {
        let history = [Item { id: ItemId(1), entry: Entry::User { text: text.into() }, source: None }];
        let (updates, mut received) = tokio::sync::mpsc::unbounded_channel();
        self.call(&Preamble { system: "You are being tested. Do as asked.".into(), tools }, &history, updates).await?;
        let mut blocks = std::collections::BTreeMap::new();
        while let Ok(update) = received.try_recv() {
            match update {
                Update::Set(index, entry, _) => drop(blocks.insert(index, entry)),
                Update::Retrying { .. } => blocks.clear(),
                _ => {}
            }
        }
        Ok(blocks.into_values().collect())
    }
}
