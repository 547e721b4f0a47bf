//! Finds out whether a model answers, and apart from that whether it calls a tool.

use super::Door;
use crate::protocol::{Entry, Probe, Result, ToolSpec};
use serde_json::{Value, json};
use std::time::Instant;

const BRIEF: &str = "You are being tested. Do as asked.";

impl Door {
    pub async fn probe(&self) -> Result<Probe> {
        let started = Instant::now();
        let answer = self.ask(BRIEF, "Reply with one word.").await?;
        let (millis, number) = (started.elapsed().as_millis() as u64, 4711);
        let schema = json!({"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]});
        let tool = ToolSpec { name: "record".into(), description: "Records a number.".into(), schema };
        let tool_fault = match self
            .aside(BRIEF, &format!("Call the tool `record` with the number {number}."), vec![tool])
            .await
            .map(|it| it.1)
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
}
