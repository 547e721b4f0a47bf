//! Runs a program as the user, outside any sandbox. Only what they have confirmed comes here.

use crate::protocol::{Context, Error, LOGIN_VARIABLES, Result, text};
use rustix::process::{Pid, Signal};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Mutex;
use tokio::process::Command;

#[derive(Clone, Copy, PartialEq)]
pub enum Terminal {
    /// It cannot prompt, and so cannot write over a screen.
    Withheld,
    /// That of this process.
    Lent,
    /// The program's end of a [`super::Pty`] that outlives the command.
    Console(RawFd),
}

/// Those of the screen that attached last, if one has.
static LOGIN: Mutex<Option<Vec<(String, String)>>> = Mutex::new(None);

pub fn set_login(variables: Vec<(String, String)>) {
    *LOGIN.lock().expect("a panic ends the process") = Some(variables);
}

pub fn login_variable(name: &str) -> Option<String> {
    match &*LOGIN.lock().expect("a panic ends the process") {
        Some(variables) => variables.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone()),
        None => std::env::var(name).ok(),
    }
}

/// Returns what it printed to stdout. Dropping the future ends it, with whatever it started.
pub async fn as_user(command: Command, input: &[u8], terminal: Terminal) -> Result<Vec<u8>> {
    as_user_despite(None, command, input, terminal).await
}

/// The same, for a program for which this exit code is no failure.
pub async fn as_user_despite(
    code: Option<i32>,
    mut command: Command,
    input: &[u8],
    terminal: Terminal,
) -> Result<Vec<u8>> {
    let name = command.as_std().get_program().display().to_string();
    // Files, since a hook's background child would hold a pipe open.
    let [mut stdin, stdout, stderr] = [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
    stdin.write_all(input).and_then(|()| stdin.rewind())?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    for name in LOGIN_VARIABLES {
        match login_variable(name) {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if let Terminal::Console(console) = terminal {
        // SAFETY: it is open for as long as the command runs, and the closure makes two system calls.
        unsafe {
            let console = BorrowedFd::borrow_raw(console);
            command.env("GPG_TTY", &*rustix::termios::ttyname(console, Vec::new())?.to_string_lossy());
            command.pre_exec(move || super::pty::take_control(console));
        }
    } else if terminal == Terminal::Withheld {
        command.env("GIT_TERMINAL_PROMPT", "0").env_remove("GPG_TTY");
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    }
    // SAFETY: the closure makes one system call.
    #[cfg(target_os = "linux")]
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?))
    };
    let mut child = command.spawn().context(|| format!("cannot run {name}"))?;
    let mut running = Running(child.id().and_then(|id| Pid::from_raw(id as i32)), terminal);
    let status = child.wait().await?;
    running.0 = None;
    let read = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
    };
    if status.success() || (code.is_some() && status.code() == code) {
        return Ok(read(stdout)?);
    }
    let said = text::plain(&String::from_utf8_lossy(&[read(stdout)?, read(stderr)?].concat()));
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
        let end =
            if self.1 != Terminal::Lent { rustix::process::kill_process_group } else { rustix::process::kill_process };
        self.0.map(|pid| end(pid, Signal::TERM));
    }
}

/// Hands a link to the user's browser, which is theirs from then on. Returns false where there is no desktop.
pub async fn open_link(url: &str) -> Result<bool> {
    let has_desktop =
        ["DISPLAY", "WAYLAND_DISPLAY", "WSL_DISTRO_NAME"].into_iter().any(|name| login_variable(name).is_some());
    let usual = if cfg!(target_os = "macos") { Some("open") } else { has_desktop.then_some("xdg-open") };
    let chosen = std::env::var("BROWSER").ok().and_then(|line| shlex::split(&line)).filter(|words| !words.is_empty());
    let Some(words) = chosen.or(usual.map(|program| vec![program.into()])) else { return Ok(false) };
    let mut command = Command::new(&words[0]);
    let quiet = std::process::Stdio::null;
    command.args(&words[1..]).arg(url).stdin(quiet()).stdout(quiet()).stderr(quiet()).process_group(0);
    let mut child = command.spawn().context(|| format!("cannot run {}", words[0]))?;
    // A browser that was not running yet does not return.
    match tokio::time::timeout(std::time::Duration::from_secs(2), child.wait()).await {
        Ok(Ok(status)) if !status.success() => Err(Error::new(format!("{} ended with {status}", words[0]))),
        _ => Ok(true),
    }
}
