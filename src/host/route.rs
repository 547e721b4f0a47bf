//! Sends each command to this process's engine, and on to another's if that one owns the task.

use super::Host;
use super::line::{self, Purpose};
use crate::protocol::{Client, Command, Envelope, Error, ErrorKind, Reply, Result};
use std::sync::Arc;

impl Host {
    pub(super) fn router(self: &Arc<Self>) -> Client {
        let ((client, mut envelopes), host) = (Client::channel(), self.clone());
        tokio::spawn(async move {
            while let Some(envelope) = envelopes.recv().await {
                match envelope {
                    Envelope::Subscribe { after, events } => {
                        let mut listeners = host.listeners.lock().expect("a panic ends the process");
                        listeners.retain(|listener| !listener.is_closed());
                        listeners.push(events.clone());
                        host.engine.pass(Envelope::Subscribe { after, events });
                    }
                    Envelope::Command(command, reply) => {
                        matches!(*command, Command::Announce {}).then(|| host.announce());
                        let (first, host) = (host.engine.call((*command).clone()), host.clone());
                        tokio::spawn(async move { reply.send(host.follow_up(*command, first.await).await).is_ok() });
                    }
                }
            }
        });
        client
    }

    /// The owner may let go, or end, at any moment.
    async fn follow_up(&self, command: Command, mut result: Result<Reply>) -> Result<Reply> {
        for _ in 0..100 {
            let Err(Error { kind: ErrorKind::Elsewhere(owner), .. }) = result else { break };
            // An agent's client would open on that process's screen.
            if matches!(command, Command::OpenClient { .. }) {
                break;
            }
            let remote = line::call(&self.paths, owner, Purpose::Owner).await?;
            if remote.is_none() {
                // It is saving its tasks, and will then have let go of them.
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            result = remote.as_ref().unwrap_or(&self.engine).call(command.clone()).await;
            if result.as_ref().is_err_and(|error| *error == Client::stopped()) {
                result = match command {
                    Command::Wait { .. } => self.engine.call(command.clone()).await,
                    _ => Err(Error::new("the Muster that had the task ended before it answered")
                        .hint("Look at the task before you try again.")),
                };
            }
        }
        result
    }
}
