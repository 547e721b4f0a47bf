//! `job`: collects or stops a background command or a sub-agent.

use super::{Bench, Context, Tool, bash, parse};
use crate::protocol::{Error, Outcome, Result, TaskId};
use crate::workspace::Network;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::AbortHandle;

/// How long `collect` waits for a command, which may be a server that never ends.
const PATIENCE: Duration = Duration::from_secs(30);

/// A task's background commands. They end with its sandbox. Job `cN` is the Nth.
#[derive(Default)]
pub struct Background(Mutex<Vec<(AbortHandle, watch::Receiver<Status>)>>);

#[derive(Clone)]
enum Status {
    Running { output: String },
    Ended(Outcome),
}

impl Background {
    pub fn start(&self, bench: &Arc<Bench>, command: String, timeout: Option<Duration>, network: Network) -> String {
        let ((status, watcher), bench) = (watch::channel(Status::Running { output: String::new() }), bench.clone());
        let runner = tokio::spawn(async move {
            let show = |output| drop(status.send(Status::Running { output }));
            let ran = bash::execute(&bench, command, timeout, network, show).await;
            status
                .send_replace(Status::Ended(ran.unwrap_or_else(|error| Outcome::failed("failed", error.to_string()))));
        });
        let mut jobs = self.0.lock().expect("a panic ends the process");
        jobs.push((runner.abort_handle(), watcher));
        format!("c{}", jobs.len())
    }

    fn find(&self, id: &str) -> Option<(AbortHandle, watch::Receiver<Status>)> {
        let number: usize = id.strip_prefix('c')?.parse().ok()?;
        self.0.lock().expect("a panic ends the process").get(number.checked_sub(1)?).cloned()
    }
}

pub struct Job;

#[derive(serde::Deserialize)]
struct Arguments {
    id: Value,
    #[serde(default)]
    action: Action,
}

#[derive(Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    Collect,
    Peek,
    Stop,
}

impl Tool for Job {
    fn name(&self) -> &'static str {
        "job"
    }

    fn description(&self) -> &'static str {
        "Collect (wait for) or stop a background command or sub-agent, or peek at a command's output so far."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        (json!({"id": {"type": "string"}, "action": {"type": "string", "enum": ["collect", "peek", "stop"]}}), &["id"])
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { id, action } = parse(arguments)?;
            let (id, bench) = (id.as_str().map_or_else(|| id.to_string(), Into::into), &context.bench);
            if let Ok(child) = id.parse().map(TaskId) {
                if action == Action::Stop {
                    bench.task.stop_child(child).await?;
                }
                return match action {
                    Action::Peek => Err(Error::new("a sub-agent can only be collected or stopped")),
                    Action::Collect => bench.task.collect(child).await,
                    Action::Stop => Ok(Outcome { failed: false, ..bench.task.collect(child).await? }),
                };
            }
            let unknown =
                || Error::new(format!("there is no job {id}")).hint("Background commands end when Muster does.");
            let (runner, mut status) = bench.jobs.find(&id).ok_or_else(unknown)?;
            if action == Action::Stop {
                runner.abort();
            }
            if action != Action::Peek {
                tokio::time::timeout(PATIENCE, status.wait_for(|status| matches!(status, Status::Ended(_)))).await.ok();
                bench.workspace.settle().await;
            }
            let state = if status.has_changed().is_err() { "stopped" } else { "still running" };
            let latest = status.borrow().clone();
            Ok(match latest {
                Status::Ended(outcome) => outcome,
                Status::Running { output } => Outcome::ok(state, format!("{output}\n[{state}]").trim_start()),
            })
        })
    }
}
