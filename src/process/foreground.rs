//! Lets the workstation give the prompt back and live on.
//!
//! A shell waits for the process that it started. So that one only waits, and its child does the work.

use crate::protocol::Result;
use rustix::process::{Pid, WaitOptions};
use std::io::{PipeWriter, Read, Write};
use std::sync::atomic::{AtomicI32, Ordering};

static CHILD: AtomicI32 = AtomicI32::new(0);

pub struct Foreground(PipeWriter);

impl Foreground {
    /// Returns only in the child. `modes` are those that the terminal had before Muster.
    ///
    /// # Safety
    /// No other thread may have been started.
    pub unsafe fn split(modes: &rustix::termios::Termios) -> Result<Self> {
        let (mut leaving, writer) = std::io::pipe()?;
        // SAFETY: the caller vouches for there being one thread.
        let child = match unsafe { libc::fork() } {
            -1 => return Err(std::io::Error::last_os_error().into()),
            0 => return die_with_waiter(true).map(|()| Self(writer)),
            child => child,
        };
        drop(writer);
        CHILD.store(child, Ordering::Relaxed);
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            // SAFETY: the handler makes one system call.
            unsafe { libc::signal(signal, pass_on as *const () as libc::sighandler_t) };
        }
        if leaving.read_exact(&mut [0]).is_ok() {
            std::process::exit(0);
        }
        let status = rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty())?.map(|(_, status)| status);
        if status.is_some_and(|status| status.signaled()) {
            // It had no chance to put the terminal back.
            rustix::termios::tcsetattr(std::io::stdin(), rustix::termios::OptionalActions::Now, modes).ok();
            rustix::io::write(std::io::stdout(), b"\x1b[<1u\x1b[?1002l\x1b[?1006l\x1b[?2004l\x1b[?1049l\x1b[?25h").ok();
            rustix::io::write(std::io::stderr(), b"Muster was killed. Its next start recovers its tasks.\n").ok();
        }
        let code = status.and_then(|status| status.exit_status().or(status.terminating_signal().map(|it| 128 + it)));
        std::process::exit(code.unwrap_or(1))
    }

    /// Leaves the terminal and its session for good. It must be called on the thread that split.
    pub fn leave(mut self) -> Result<()> {
        die_with_waiter(false)?;
        rustix::process::setsid()?;
        let nothing = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&nothing)?;
        rustix::stdio::dup2_stdout(&nothing)?;
        rustix::stdio::dup2_stderr(&nothing)?;
        Ok(self.0.write_all(&[0])?)
    }
}

extern "C" fn pass_on(signal: libc::c_int) {
    // SAFETY: it takes no pointers.
    unsafe { libc::kill(CHILD.load(Ordering::Relaxed), signal) };
}

/// Whoever kills the process that they started means the whole of Muster.
fn die_with_waiter(_is_wanted: bool) -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(_is_wanted.then_some(rustix::process::Signal::KILL))?;
    Ok(())
}
