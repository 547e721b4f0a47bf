//! A pseudo-terminal, through which a program that Muster runs reaches whichever screen is attached.

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use tokio::io::{Interest, unix::AsyncFd};

pub struct Pty {
    ours: AsyncFd<OwnedFd>,
    /// The program's end.
    pub theirs: OwnedFd,
}

impl Pty {
    pub fn open() -> io::Result<Self> {
        let ours = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC)?;
        rustix::pty::grantpt(&ours).and_then(|()| rustix::pty::unlockpt(&ours))?;
        let name = rustix::pty::ptsname(&ours, Vec::new())?;
        let theirs = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        // SAFETY: the descriptor is owned, so it stays the same and open.
        Ok(Self { ours: unsafe { AsyncFd::register(ours) }.map_err(io::Error::from)?, theirs })
    }

    pub fn resize(&self, ws_col: u16, ws_row: u16) -> io::Result<()> {
        Ok(rustix::termios::tcsetwinsize(&self.ours, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
    }

    pub async fn read(&self) -> io::Result<Vec<u8>> {
        self.ours.async_io(Interest::READABLE, |_| self.read_now()).await
    }

    pub fn read_now(&self) -> io::Result<Vec<u8>> {
        let mut buffer = [0; 1 << 14];
        Ok(rustix::io::read(&self.ours, &mut buffer).map(|length| buffer[..length].to_vec())?)
    }

    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes =
                &bytes[self.ours.async_io(Interest::WRITABLE, |ours| Ok(rustix::io::write(ours, bytes)?)).await?..];
        }
        Ok(())
    }
}

/// Between fork and exec: starts a session that `terminal` controls.
pub fn take_control(terminal: BorrowedFd) -> io::Result<()> {
    rustix::process::setsid()?;
    Ok(rustix::process::ioctl_tiocsctty(terminal)?)
}
