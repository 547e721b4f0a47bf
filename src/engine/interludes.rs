//! Turns that the user takes in the agent's place: a command line, or a visit to an external agent's own client.

use super::{Live, Rules};
use crate::agent::Shell;
use crate::protocol::{Error, Result, Tone};
use std::sync::Arc;

impl Live {
    /// It counts as a turn, so the files are saved and checked afterwards.
    pub(super) async fn open_client(self: &Arc<Self>) -> Result<()> {
        self.check_is_at_rest("open it in its own client")?;
        let agent = self.external(&*self.rules()?).await?;
        if !agent.has_client() {
            return Err(Error::new(format!("Muster knows no client for {}", agent.profile.name)));
        }
        if self.task().conversation.is_none() {
            return Err(Error::new(format!("{} has no conversation in this task yet", agent.profile.name))
                .hint("Send it a message first."));
        }
        self.control().opens_client = true;
        self.begin_turn();
        Ok(())
    }

    /// A command of the user's own, in the task's sandbox. No model is called for it, nor for checks that it breaks.
    pub(super) fn run_command(self: &Arc<Self>, command: String) -> Result<()> {
        self.check_is_at_rest("run a command in it")?;
        if !self.task().queued.is_empty() {
            return Err(
                Error::new("a message still waits for the agent").hint("Send it with Enter, or take it back with Up.")
            );
        }
        let mut control = self.control();
        (control.command, control.repairs.are_off) = (Some(command), true);
        drop(control);
        self.begin_turn();
        Ok(())
    }

    pub(super) async fn run_for_user(&self, rules: &Rules, command: String) -> Result<()> {
        let outcome = Shell { policy: rules.policy.clone() }.run(&self.bench, command.clone()).await?;
        self.control().command = None;
        // Muster's own agent finds it in the transcript.
        match self.task().options.external() {
            Some(_) => self.tell_agent(crate::protocol::users_command(&command, &outcome.text)),
            None => Ok(()),
        }
    }

    pub(super) async fn visit_client(&self, rules: &Rules) -> Result<()> {
        let agent = self.external(rules).await?;
        let greeting =
            format!("Opening task {} in {}, inside its sandbox. Quit it to return.", self.id, agent.profile.name);
        let visit = self.with_console(greeting, |terminal| {
            // SAFETY: it is open, and is copied at once.
            let terminal = unsafe { std::os::fd::BorrowedFd::borrow_raw(terminal) }.try_clone_to_owned();
            async { agent.run_client(&self.bench, terminal?).await }
        });
        // No turn has failed, so there is nothing to try again.
        visit.await.or_else(|error| self.notify(Tone::Warning, format!("The client was closed: {error}.")))?;
        agent.catch_up(&self.bench).await
    }
}
