//! Passes bytes between the terminal and a program that the engine runs: git asking for a passphrase, or an agent's own client.

use super::App;
use crate::protocol::{Answer, ApprovalId, ConsoleInput, Event, Result};
use ratatui::crossterm::terminal;
use std::io::Write;
use tokio::io::{Interest, unix::AsyncFd};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedReceiver;

/// A client that was ended from outside may have left these on: mouse and focus reports, an extended keyboard, a scroll region, colours.
const MODES_OFF: &[u8] =
    b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[<u\x1b[>4m\x1b[?1049l\x1b[r\x1b[m";

pub async fn relay(request: ApprovalId, app: &mut App, events: &mut UnboundedReceiver<(u64, Event)>) -> Result<()> {
    // SAFETY: standard input is replaced only after the screen has ended.
    let keys = unsafe { AsyncFd::register_with_interest(rustix::stdio::stdin(), Interest::READABLE) }
        .map_err(std::io::Error::from)?;
    let mut resized = signal(SignalKind::window_change())?;
    let size = || {
        rustix::termios::tcgetwinsize(std::io::stdout())
            .map(|it| ConsoleInput::Size { columns: it.ws_col, rows: it.ws_row })
    };
    let show = |bytes: &[u8]| std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush());
    terminal::enable_raw_mode()?;
    app.client.answer(request, Answer::Once).await?;
    let mut is_running = false;
    while app.parting.is_none() {
        let input = tokio::select! {
            event = events.recv() => match event {
                None | Some((_, Event::TerminalFree)) => break,
                Some((_, Event::Console { .. })) if !std::mem::replace(&mut is_running, true) => size()?,
                Some((_, Event::Console { bytes })) => {
                    show(&bytes)?;
                    continue;
                }
                Some(event) => {
                    app.apply(event);
                    continue;
                }
            },
            _ = resized.recv() => size()?,
            read = keys.async_io(Interest::READABLE, read_waiting), if is_running => ConsoleInput::Keys(read?),
        };
        drop(app.client.console(input));
    }
    Ok(show(MODES_OFF)?)
}

/// The terminal is shared with the shell, so it stays in blocking mode.
fn read_waiting(terminal: &std::os::fd::BorrowedFd) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; rustix::io::ioctl_fionread(terminal)? as usize];
    if bytes.is_empty() {
        return Err(std::io::ErrorKind::WouldBlock.into());
    }
    let length = rustix::io::read(terminal, &mut bytes[..])?;
    bytes.truncate(length);
    Ok(bytes)
}
