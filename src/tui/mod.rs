//! The workstation. It knows the engine only as a `Client`, and never waits for it.

mod actions;
mod app;
mod approval;
mod arranging;
mod attention;
mod away;
mod background;
mod budget;
mod card;
mod cards;
mod choosing;
mod colours;
mod composer;
mod composing;
mod console;
mod decisions;
mod desk;
mod errands;
mod finding;
mod further;
mod highlight;
mod input;
mod issues;
mod keymap;
mod layout;
mod look;
mod markdown;
mod mouse;
mod overlay;
mod panes;
mod personas;
mod picker;
mod pickers;
mod reading;
mod remembering;
mod review;
mod screen;
mod sending;
mod sleep;
mod starts;
mod theme;
mod transcript;
mod wrap;

pub use desk::Parting;

use crate::protocol::{Client, Error, Options, Result, Task};
use app::App;
use futures_util::{FutureExt, StreamExt};
use ratatui::crossterm::event::{self, Event};
use screen::Screen;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::Instant;

pub use look::Look;

/// The engine's events are drawn at most this often. A key is drawn at once, and so is the reply to a request.
const FRAME: Duration = Duration::from_millis(25);
/// For spinners and countdowns, while there are any.
const TICK: Duration = Duration::from_millis(100);

/// After a change, for what need not follow every key: saving the desk, and the bell.
const LULL: Duration = Duration::from_millis(300);

/// What the command line asked for.
pub struct Opening {
    pub root: PathBuf,
    pub folder: PathBuf,
    /// For new tasks.
    pub options: Options,
    pub task: Option<Task>,
    /// The task is this persona's conversation.
    pub met: Option<crate::protocol::Met>,
    pub prompt: Option<String>,
}

/// The screen with its first frame, which needs no engine and no thread.
pub struct Shown {
    screen: Screen,
    app: App,
    highlighted: mpsc::UnboundedReceiver<highlight::Highlighted>,
    notify: crate::config::Notify,
}

pub fn show(look: Look, fault: Option<Error>, root: PathBuf) -> Result<Shown> {
    let (mut screen, notify) = (Screen::enter(look.source.appearance.takes_mouse)?, look.notify);
    let (mut app, highlighted) = App::new(look, root);
    app.toast = fault.map(|error| (crate::protocol::Tone::Error, error.to_string()));
    screen.draw(&mut app)?;
    Ok(Shown { screen, app, highlighted, notify })
}

/// Returns what to leave on the terminal afterwards.
pub async fn run(shown: Shown, client: Client, opening: Opening) -> Result<(Parting, String)> {
    let Shown { mut screen, mut app, mut highlighted, notify } = shown;
    let (mut terminate, mut hangup, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?, signal(SignalKind::interrupt())?);
    let mut events = client.subscribe(Client::NOW);
    app.open(client, opening);
    let (mut keys, mut reading) = read_terminal();
    app.look.follows_background().then(|| screen.send(background::QUESTION));
    let (touch, mut touched) = mpsc::channel(1);
    app.watch = Some(look::Watch::start(&app.look, touch));

    let (mut drawn, mut is_dirty, mut lull) = (Instant::now(), true, None);
    let parting = loop {
        if let Some(errand) = app.errand.take() {
            stop_reading(reading, &mut keys).await?;
            screen.lend(&errand.greeting());
            tokio::select! {
                () = errand.run(&mut app, &mut events) => {}
                _ = terminate.recv() => app.parting = Some(Parting::Terminated),
                _ = hangup.recv() => app.parting = Some(Parting::Detached),
            }
            screen.take_back();
            // A Ctrl+C in the meantime was for the other program.
            (interrupt, (keys, reading), is_dirty) = (signal(SignalKind::interrupt())?, read_terminal(), true);
        }
        if let Some(parting) = app.parting {
            break parting;
        }
        let (sleeps_at, idles_at) = (app.sleeps_at(), app.idles_at());
        let next_frame = drawn + if is_dirty { FRAME } else { TICK };
        tokio::select! {
            biased;
            _ = terminate.recv() => break Parting::Terminated,
            _ = hangup.recv() => break Parting::Detached,
            _ = interrupt.recv() => break Parting::Terminated,
            input = keys.recv() => {
                let Some(input) = input else { break Parting::Detached };
                std::iter::once(input).chain(std::iter::from_fn(|| keys.try_recv().ok())).for_each(|input| app.input(input, &mut screen));
            }
            _ = tokio::time::sleep_until(lull.unwrap_or(drawn)), if lull.is_some() => {
                let unseen = app.attention.unseen.len();
                app.notice_finished();
                drop(app.save_desk());
                screen.send(&app.attention.take_signal(notify));
                (lull, is_dirty) = (None, is_dirty || unseen != app.attention.unseen.len());
                continue;
            }
            _ = tokio::time::sleep_until(next_frame), if is_dirty || app.is_animated() => {}
            _ = tokio::time::sleep_until(sleeps_at.unwrap_or(drawn)), if sleeps_at.is_some() => app.fall_asleep(false),
            _ = tokio::time::sleep_until(idles_at.unwrap_or(drawn)), if idles_at.is_some() => app.begin_idle_work(),
            Some(then) = app.replies.next() => {
                then(&mut app);
                while let Some(Some(then)) = app.replies.next().now_or_never() {
                    then(&mut app);
                }
            }
            Some(()) = touched.recv() => {
                app.reload_look();
                continue;
            }
            Some(lines) = highlighted.recv() => {
                app.highlighter.take(lines);
                is_dirty = true;
                continue;
            }
            // With a frame due, events wait for it, so a fast stream wakes this thread once a frame.
            event = events.recv(), if !is_dirty => {
                let Some(event) = event else {
                    let ended = || Error::new("the workstation's process has ended").hint("`muster attach` reopens it.");
                    return Err(app.client.announce().await.err().filter(|error| *error != Client::stopped()).unwrap_or_else(ended));
                };
                app.apply(event);
                is_dirty = true;
                continue;
            }
        }
        // A key acts on what was drawn, so events are taken in after it and before the next frame.
        while let Ok(event) = events.try_recv() {
            app.apply(event);
        }
        if app.saved_desk.as_ref().is_some_and(|desk| desk.selected != app.selected) {
            drop(app.save_desk());
        }
        // A terminal that has gone away ends the session like a hang-up.
        if screen.draw(&mut app).is_err() {
            break Parting::Detached;
        }
        // A copy by mouse is made while drawing, and its message is yet to show.
        (drawn, is_dirty) = (Instant::now(), !app.for_terminal.is_empty());
        is_dirty.then(|| screen.send(&std::mem::take(&mut app.for_terminal)));
        lull = lull.or(Some(drawn + LULL));
    };
    // A persona's draft outlasts the desk, which quitting clears.
    if parting == Parting::Quit {
        app.parting = None;
        drop(app.save_desk());
    }
    app.parting = Some(parting);
    if let Some(saved) = app.save_desk() {
        saved.await.ok();
    }
    if parting != Parting::Quit {
        stop_reading(reading, &mut keys).await?;
    }
    Ok((parting, app.farewell()))
}

/// The reader sits in a read, which any event ends.
async fn stop_reading(reading: Arc<()>, keys: &mut mpsc::UnboundedReceiver<Event>) -> Result<()> {
    drop(reading);
    // It may not be listening for the signal yet.
    loop {
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::WINCH)?;
        if let Ok(None) = tokio::time::timeout(FRAME, keys.recv()).await {
            return Ok(());
        }
    }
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
