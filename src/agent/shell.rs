//! The `shell` agent: each message is a command line.

use super::Agent;
use super::own::set_state;
use crate::protocol::{Call, CallState, Entry, Error, Outcome, Permission, Progress, Result, SHELL_CALL};
use crate::tools::{Bench, Decision, Policy, bash};
use crate::workspace::Network;
use futures_util::future::BoxFuture;
use std::sync::Arc;

pub struct Shell {
    /// A command line cannot ask for the network, so it has it just where a rule allows that.
    pub policy: Policy,
}

impl Agent for Shell {
    fn turn<'a>(&'a self, bench: &'a Arc<Bench>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let messages = bench.task.inbox().await?.into_iter();
            let commands: Vec<_> = messages
                .filter_map(|item| if let Entry::User { text } = item.entry { Some(text) } else { None })
                .collect();
            if commands.is_empty() {
                return Err(Error::agent("the shell agent never runs a command again by itself").hint("Send it one."));
            }
            for command in commands {
                let outcome = self.run(bench, command).await?;
                if outcome.failed {
                    return Err(Error::agent(format!("the command failed: {}", outcome.summary)));
                }
            }
            Ok(())
        })
    }
}

impl Shell {
    pub async fn run(&self, bench: &Bench, command: String) -> Result<Outcome> {
        let task = &bench.task;
        let (arguments, state) =
            (serde_json::json!({"command": command}).to_string(), CallState::Running { output: String::new() });
        let mut item =
            task.emit(Entry::Call(Call { id: SHELL_CALL.into(), name: "bash".into(), arguments, state }), None).await?;
        let is_online = self.policy.decide(&Permission::Network(command.clone())) == Decision::Allow;
        let run = async {
            task.approve(Permission::Confined { tool: "bash".into(), subject: command.clone() }).await?;
            let network = if is_online { Network::On } else { Network::Off };
            bash::execute(bench, command, None, network, |output| task.report(Progress::Output(item.id, output))).await
        };
        let outcome = run.await.unwrap_or_else(|error| Outcome::failed("not run", error.to_string()));
        set_state(task, &mut item, CallState::Done(outcome.clone())).await?;
        Ok(outcome)
    }
}
