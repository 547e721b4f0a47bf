//! The workstation. It knows the engine only as a `Client`, and never waits for it.

mod actions;
mod app;
mod approval;
mod card;
mod cards;
mod composer;
mod decisions;
mod errands;
mod highlight;
mod input;
mod keymap;
mod layout;
mod markdown;
mod overlay;
mod panes;
mod pickers;
mod review;
mod screen;
mod theme;
mod transcript;
mod wrap;

use crate::protocol::{Client, Options, Result, Task};
use app::App;
use futures_util::StreamExt;
use ratatui::crossterm::event::{self, Event};
use screen::Screen;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::Instant;

/// The engine's events are drawn at most this often. A key is drawn at once.
const FRAME: Duration = Duration::from_millis(25);
/// For spinners and countdowns, while there are any.
const TICK: Duration = Duration::from_millis(100);

pub struct Look {
    theme: theme::Theme,
    keymap: keymap::Keymap,
}

impl Look {
    pub fn named(theme: &str, keymap: &str) -> Result<Self> {
        Ok(Self { theme: theme::Theme::named(theme)?, keymap: keymap::Keymap::named(keymap)? })
    }
}

/// What the command line asked for.
pub struct Opening {
    pub root: PathBuf,
    pub folder: PathBuf,
    /// For new tasks.
    pub options: Options,
    pub task: Option<Task>,
    pub prompt: Option<String>,
}

/// Returns what to leave on the terminal afterwards.
pub async fn run(client: Client, look: Look, opening: Opening) -> Result<String> {
    let (mut terminate, mut hangup, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?);
    let mut events = client.subscribe(0);
    let mut screen = Screen::enter()?;
    let (mut app, mut highlighted) = App::new(client, look, opening);
    screen.draw(&mut app)?;
    let (mut keys, mut reading) = read_terminal();

    let mut drawn = Instant::now();
    let mut is_dirty = false;
    while !app.has_quit {
        if let Some(errand) = app.errand.take() {
            // The reader sits in a read, which any event ends.
            drop(reading);
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::WINCH)?;
            while keys.recv().await.is_some() {}
            screen.lend(errand.greeting());
            tokio::select! {
                () = errand.run(&mut app, &mut events) => {}
                _ = terminate.recv() => break,
                _ = hangup.recv() => break,
            }
            screen.take_back();
            // A Ctrl+C in the meantime was for the other program.
            (interrupt, (keys, reading), is_dirty) = (signal(SignalKind::interrupt())?, read_terminal(), true);
        }
        let next_frame = drawn + if is_dirty { FRAME } else { TICK };
        tokio::select! {
            biased;
            input = keys.recv() => {
                let Some(input) = input else { break };
                std::iter::once(input).chain(std::iter::from_fn(|| keys.try_recv().ok())).for_each(|input| app.input(input, &mut screen));
            }
            _ = terminate.recv() => break,
            _ = hangup.recv() => break,
            _ = interrupt.recv() => break,
            _ = tokio::time::sleep_until(next_frame), if is_dirty || app.is_animated() => {}
            Some(then) = app.replies.next() => {
                then(&mut app);
                is_dirty = true;
                continue;
            }
            Some(lines) = highlighted.recv() => {
                app.highlighter.take(lines);
                is_dirty = true;
                continue;
            }
            // With a frame due, events wait for it, so a fast stream wakes this thread once a frame.
            Some((_, event)) = events.recv(), if !is_dirty => {
                app.apply(event);
                is_dirty = true;
                continue;
            }
        }
        // A key acts on what was drawn, so events are taken in after it and before the next frame.
        while let Ok((_, event)) = events.try_recv() {
            app.apply(event);
        }
        // A terminal that has gone away ends the session like a hang-up.
        if screen.draw(&mut app).is_err() {
            break;
        }
        (drawn, is_dirty) = (Instant::now(), false);
    }
    Ok(app.farewell())
}

/// It stops at the first event after the second half is dropped.
fn read_terminal() -> (mpsc::UnboundedReceiver<Event>, Arc<()>) {
    let ((sender, receiver), reading) = (mpsc::unbounded_channel(), Arc::new(()));
    let is_wanted = Arc::downgrade(&reading);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| is_wanted.strong_count() > 0 && sender.send(event).is_ok()) {}
    });
    (receiver, reading)
}
