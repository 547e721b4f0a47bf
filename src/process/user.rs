//! Runs a program as the user, outside any sandbox. Only what they have confirmed comes here.

use crate::protocol::{Context, Error, Result, text};
use rustix::process::{Pid, Signal};
use std::fs::File;
use std::io::{Read, Seek, Write};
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
    // Files, since a hook's background child would hold a pipe open.
    let [mut stdin, stdout, stderr] = [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
    stdin.write_all(input).and_then(|()| stdin.rewind())?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    if terminal == Terminal::Withheld {
        command.env("GIT_TERMINAL_PROMPT", "0").env_remove("GPG_TTY");
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }
    let mut child = command.spawn().context(|| format!("cannot run {name}"))?;
    let mut running = Running(child.id().and_then(|id| Pid::from_raw(id as i32)), terminal);
    let status = child.wait().await?;
    running.0 = None;
    let read = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
    };
    if status.success() {
        return Ok(read(stdout)?);
    }
    let said = strip_ansi_escapes::strip_str(String::from_utf8_lossy(&[read(stdout)?, read(stderr)?].concat()));
    Err(Error::new(if said.trim().is_empty() {
        format!("{name} ended with {status}")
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
