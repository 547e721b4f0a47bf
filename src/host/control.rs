//! The issue loop's control channel: commands and answers as JSON. Scripts rely on these names.

use crate::protocol::{
    Client, Error, ErrorKind, Issue, IssueId, IssueRequest, IssueState, LoopId, LoopTerms, Measure, Purse, Result,
    Shift, text,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

const LONGEST_LINE: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum Order {
    Start { request: IssueRequest },
    Show { session: Number },
    Answer { session: Number, question: Number, text: String },
    Cancel { session: Number },
    Retry { session: Number },
    List,
    Pump,
    Budget,
    Reservations,
}

/// An id, with or without quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Number(pub i64);

impl TryFrom<Value> for Number {
    type Error = String;

    fn try_from(given: Value) -> Result<Self, String> {
        given.as_i64().or_else(|| given.as_str()?.parse().ok()).map(Self).ok_or_else(|| format!("{given} is no id"))
    }
}

pub struct Control {
    pub client: Client,
    pub looped: LoopId,
    pub terms: LoopTerms,
}

impl Control {
    /// Works on the queue while it answers each line of stdin. At the end of that, it finishes what is queued.
    pub async fn serve(&self) -> Result<()> {
        drop(self.client.pump(self.looped, Shift::Standing(None)));
        let (lines, mut received) = tokio::sync::mpsc::channel(16);
        let reading = tokio::spawn(async move {
            let mut stdin = tokio::io::BufReader::new(tokio::io::stdin());
            while let mut line = Vec::new()
                && (&mut stdin).take(LONGEST_LINE).read_until(b'\n', &mut line).await? > 0
            {
                let is_whole = line.ends_with(b"\n") || (line.len() as u64) < LONGEST_LINE;
                while !is_whole && !line.is_empty() && !line.ends_with(b"\n") {
                    line.clear();
                    (&mut stdin).take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
                }
                lines.send(is_whole.then_some(line)).await.ok();
            }
            std::io::Result::Ok(())
        });
        let (mut pumps, mut stdout) = (FuturesUnordered::new(), tokio::io::stdout());
        loop {
            let (id, outcome) = tokio::select! {
                Some(line) = received.recv() => match read(line) {
                    None => continue,
                    // It waits, and must not hold up a cancel.
                    Some((id, Ok(Order::Pump))) => {
                        pumps.push(async move { (id, self.obey(Order::Pump).await) });
                        continue;
                    }
                    Some((id, order)) => (id, async { self.obey(order?).await }.await),
                },
                Some(pumped) = pumps.next() => pumped,
                else => break,
            };
            let answer = match outcome {
                Ok(result) => json!({"id": id, "ok": true, "result": result}),
                Err(error) => json!({"id": id, "ok": false, "error": error.to_string()}),
            };
            stdout.write_all(format!("{answer}\n").as_bytes()).await.and(stdout.flush().await)?;
        }
        reading.await??;
        self.client.pump(self.looped, Shift::Queue).await
    }

    pub async fn obey(&self, order: Order) -> Result<Value> {
        match order {
            Order::List => self.list().await,
            Order::Pump => {
                self.client.pump(self.looped, Shift::Queue).await?;
                self.list().await
            }
            Order::Budget => {
                let balance = self.client.balance(".".into(), Purse::Loop(self.looped)).await?;
                let mut fields = balance.spending.json();
                for (name, measure) in [
                    ("maxPaidCalls", Measure::Calls),
                    ("maxUsd", Measure::Usd),
                    ("maxInputTokens", Measure::InputTokens),
                    ("maxOutputTokens", Measure::OutputTokens),
                ] {
                    fields[name] = balance.ceilings.get(&measure).map(|most| measure.written(*most)).into();
                }
                Ok(fields)
            }
            Order::Reservations => {
                let held = self.client.receipts(Some(Purse::Loop(self.looped)), true, usize::MAX).await?;
                held.iter().map(|receipt| Ok(serde_json::from_str::<Value>(&receipt.body)?)).collect()
            }
            one => self.detail(&self.act(one).await?).await,
        }
    }

    /// For an order that is about one issue.
    pub async fn act(&self, order: Order) -> Result<Issue> {
        let client = &self.client;
        let find = async |Number(id)| match client.issue(IssueId(id)).await? {
            issue if issue.looped == self.looped => Ok(issue),
            _ => Err(Error::new(format!("issue {id} belongs to another loop"))
                .hint("Name that one with --config.")
                .kind(ErrorKind::NoSuchTask)),
        };
        match order {
            Order::Start { request } => client.add_issue(self.looped, request, Default::default()).await,
            Order::Show { session } => find(session).await,
            Order::Answer { session, question, text } => {
                client.answer_issue(find(session).await?.id, question.0 as usize, text).await
            }
            Order::Cancel { session } => client.cancel_issue(find(session).await?.id).await,
            Order::Retry { session } => client.retry_issue(find(session).await?.id).await,
            _ => Err(Error::new("that command is about no single issue")),
        }
    }

    /// With what its tasks have cost.
    pub async fn detail(&self, issue: &Issue) -> Result<Value> {
        let mut fields = self.session(issue);
        if let Some(task) = issue.task {
            fields["cost"] = self.client.balance(issue.root.clone(), Purse::Task(task)).await?.spending.json();
        }
        Ok(fields)
    }

    async fn list(&self) -> Result<Value> {
        let all = self.client.issues(Some(self.looped), None).await?;
        let spent = self.client.balance(".".into(), Purse::Loop(self.looped)).await?.spending;
        let count = |name| (name, all.iter().filter(|issue| issue.state.name() == name).count());
        Ok(json!({
            "sessions": Value::from_iter(all.iter().map(|issue| self.session(issue))),
            "counts": Value::from_iter(IssueState::NAMES.map(count)),
            "totalCost": {"usd": spent.usd(), "state": spent.basis()},
            "activeReservationsUsd": spent.open.usd.usd(),
            "budgetBlocked": all.iter().any(|issue| issue.blocked.is_some()),
        }))
    }

    fn session(&self, issue: &Issue) -> Value {
        let mut fields = json!({
            "sessionId": issue.id.to_string(),
            "state": issue.state,
            "step": (!issue.state.is_final() || issue.state.can_be_retried()).then_some(issue.step),
            "task": issue.task.map(|task| task.to_string()),
            "question": issue.question().map(|(number, text)| json!({"questionId": number.to_string(), "text": text})),
            "verdict": issue.verdict,
            "tree": issue.tree,
            "repairCycles": issue.repairs,
            "cleanCycles": issue.clean,
            "budgetBlocked": issue.blocked.is_some(),
            "reason": issue.reason,
            "denials": issue.denials,
            "report": issue.report,
            "steps": Value::from_iter(issue.turns.iter().map(|(role, task)| json!({"role": role, "task": task.to_string()}))),
            "profileId": self.terms.profile_id,
            "createdAt": text::timestamp(issue.created_ms),
            "updatedAt": text::timestamp(issue.updated_ms),
        });
        json!(issue.request).as_object().into_iter().flatten().for_each(|(name, value)| fields[name] = value.clone());
        fields
    }
}

/// Absent for a blank line.
fn read(line: Option<Vec<u8>>) -> Option<(Value, Result<Order>)> {
    let Some(line) = line else { return Some((Value::Null, Err(Error::new("the line is over 1 MiB")))) };
    let line =
        Some(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii()).filter(|line| !line.is_empty())?;
    let explain =
        |error: serde_json::Error| crate::config::files::fault("cannot read the command".into(), &error.to_string());
    Some(match serde_json::from_slice::<Value>(line) {
        Ok(message) => (message["id"].clone(), Order::deserialize(&message).map_err(explain)),
        Err(error) => (Value::Null, Err(explain(error))),
    })
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::garbled;

    proptest::proptest! {
        #[test]
        fn every_line_with_text_gets_an_answer(line in garbled(&[r#"{"id": 1, "command": "answer", "session": "7", "text": "yes"}"#])) {
            assert!(read(Some(line.clone().into())).is_some() || !line.contains(char::is_alphabetic));
        }
    }
}
