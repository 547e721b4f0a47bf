//! Lends the screen's terminal to a program. It runs on a pseudo-terminal here, since the screen may be in another process.

use super::{Engine, Live, locked};
use crate::process::Pty;
use crate::protocol::{Answer, ConsoleInput, Error, Event, Request, Result};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Mutex;
use tokio::sync::mpsc;

#[derive(Default)]
pub struct Console {
    /// There is one terminal.
    turn: tokio::sync::Mutex<()>,
    input: Mutex<Option<mpsc::UnboundedSender<ConsoleInput>>>,
}

impl Console {
    pub fn feed(&self, input: ConsoleInput) {
        locked(&self.input).iter().for_each(|program| drop(program.send(input.clone())));
    }
}

struct Loan<'a>(&'a Engine);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        locked(&self.0.console.input).take();
        self.0.bus.publish(Event::TerminalFree);
    }
}

impl Live {
    /// Waits for a screen, if there is none. `run` gets a descriptor that stays open until it has ended.
    pub(super) async fn with_console<T, F: Future<Output = Result<T>>>(
        &self,
        greeting: String,
        run: impl FnOnce(RawFd) -> F,
    ) -> Result<T> {
        let engine = &*self.engine;
        let (_turn, pty, _loan) = (engine.console.turn.lock().await, Pty::open()?, Loan(engine));
        if self.put_to_user(Request::Terminal { greeting }).await != Some(Answer::Once) {
            return Err(Error::new("there is no terminal to lend"));
        }
        let (sender, mut input) = mpsc::unbounded_channel();
        *locked(&engine.console.input) = Some(sender);
        // The screen answers an empty piece of output with its size, which the program needs from its start.
        let show = |bytes| engine.bus.publish(Event::Console { bytes });
        show(Vec::new());
        let mut take_input = async || match input.recv().await {
            Some(ConsoleInput::Keys(keys)) => Ok(pty.write(&keys).await?),
            Some(ConsoleInput::Size { columns, rows }) => Ok(pty.resize(columns, rows)?),
            Some(ConsoleInput::HangUp) | None => Err(Error::new("the terminal went away")),
        };
        take_input().await?;
        let inward = async {
            loop {
                take_input().await?;
            }
        };
        let outward = async {
            loop {
                show(pty.read().await?);
            }
        };
        let outcome = tokio::select! {
            outcome = run(pty.theirs.as_raw_fd()) => outcome,
            failure = inward => failure,
            failure = outward => failure,
        };
        std::iter::from_fn(|| pty.read_now().ok().filter(|bytes| !bytes.is_empty())).take(64).for_each(show);
        outcome
    }
}
