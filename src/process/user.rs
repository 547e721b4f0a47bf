//! Runs a program as the user, outside any sandbox. Only what they have confirmed comes here.

use crate::protocol::{Context, Error, Result, text};
use rustix::process::{Pid, Signal};
use std::process::Stdio;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

#[derive(Clone, Copy, PartialEq)]
pub enum Terminal {
    /// It cannot prompt, and so cannot write over a screen.
    Withheld,
    Lent,
}

/// Returns what it printed to stdout. Dropping the future ends it, with whatever it started.
pub async fn as_user(mut command: Command, input: &[u8], terminal: Terminal) -> Result<Vec<u8>> {
    let name = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if terminal == Terminal::Withheld {
        command.env("GIT_TERMINAL_PROMPT", "0").env_remove("GPG_TTY");
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }
    let mut child = command.spawn().context(|| format!("cannot run {name}"))?;
    let mut running = Running(child.id().and_then(|id| Pid::from_raw(id as i32)), terminal);
    let mut stdin = child.stdin.take();
    let feed = async move { stdin.as_mut()?.write_all(input).await.ok() };
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    running.0 = None;
    let output = output?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = strip_ansi_escapes::strip_str(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Err(Error::new(if said.trim().is_empty() {
        format!("{name} ended with {}", output.status)
    } else {
        text::abridge(said.trim(), 4000).into()
    }))
}

/// SIGTERM, since git then removes its lock files.
struct Running(Option<Pid>, Terminal);

impl Drop for Running {
    fn drop(&mut self) {
        let end = if self.1 == Terminal::Withheld {
            rustix::process::kill_process_group
        } else {
            rustix::process::kill_process
        };
        self.0.map(|pid| end(pid, Signal::TERM));
    }
}
