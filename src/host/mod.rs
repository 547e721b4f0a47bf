//! Front ends for programs: gRPC, ACP, the loop's control channel, and the socket through which Musters reach each other.
//!
//! Every process listens. Commands go to whichever owns their task, workstations hear everyone's
//! events, and a screen can attach to a workstation whose own has gone.

pub mod acp;
mod address;
mod backlog;
mod clock;
pub mod control;
mod conversation;
pub mod grpc;
mod line;
mod news;
mod route;
mod serve;

pub use clock::keep_schedules;
pub use line::attach;

use crate::config::Paths;
use crate::protocol::{Client, Error, Event, Presence, ProcessId, Result, now_ms};
use address::Address;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// A workstation that is suspended must not hold up another process's exit.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct Host {
    paths: Paths,
    process: ProcessId,
    presence: Presence,
    opened_ms: i64,
    claim: Claim,
    engine: Client,
    /// This process's front ends, which hear other processes too.
    listeners: Mutex<Vec<mpsc::UnboundedSender<(u64, Event)>>>,
    /// Asks each linked process to announce its state.
    roll_call: watch::Sender<()>,
    /// The latest that `report` had, until a screen asks.
    fault: Mutex<Option<Error>>,
    callers: watch::Sender<Callers>,
    address: Mutex<Option<Address>>,
    leaving: CancellationToken,
    feeds: TaskTracker,
}

#[derive(Default)]
struct Callers {
    screens: usize,
    /// Connections that bring commands for this process's tasks.
    commands: usize,
    /// Nobody more is admitted.
    is_closing: bool,
}

/// Counts as a caller until it is dropped.
pub struct Seat(Arc<Host>, fn(&mut Callers) -> &mut usize);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.callers.send_modify(|callers| *self.1(callers) -= 1);
    }
}

/// How firmly a screen asks for a workstation.
#[derive(Clone, Copy, PartialEq, PartialOrd, serde::Serialize, serde::Deserialize)]
pub enum Claim {
    IfDetached,
    /// A connection that was cut can look open for hours.
    Displacing,
}

impl Host {
    /// `project` makes it a workstation, to which `claim` is the weakest that attaches. The client reaches every process's tasks.
    pub fn open(
        paths: Paths,
        process: ProcessId,
        project: Option<PathBuf>,
        claim: Claim,
        engine: Client,
    ) -> Result<(Arc<Self>, Client)> {
        let (address, presence, listener) = Address::take(&paths, process, project)?;
        let (listeners, roll_call, fault, callers, leaving, feeds) = Default::default();
        let address = Mutex::new(Some(address));
        let host = Arc::new(Self {
            paths,
            process,
            presence,
            opened_ms: now_ms(),
            claim,
            engine,
            listeners,
            roll_call,
            fault,
            callers,
            address,
            leaving,
            feeds,
        });
        let client = host.router();
        tokio::spawn(host.clone().accept(listener, client.clone()));
        host.link_up();
        Ok((host, client))
    }

    /// For this process's own screen.
    pub fn seat(self: &Arc<Self>) -> Seat {
        self.count(|callers| &mut callers.screens)
    }

    fn count(self: &Arc<Self>, of: fn(&mut Callers) -> &mut usize) -> Seat {
        self.callers.send_modify(|callers| *of(callers) += 1);
        Seat(self.clone(), of)
    }

    /// Returns once no task is at work and no screen is attached. Nobody can attach after that.
    pub async fn linger(&self) -> Result<()> {
        let mut callers = self.callers.subscribe();
        loop {
            callers.wait_for(|callers| callers.screens + callers.commands == 0).await?;
            self.engine.rest().await?;
            if !callers.has_changed()? {
                self.callers.send_modify(|callers| callers.is_closing = true);
                return Ok(());
            }
        }
    }

    /// Shuts the engine down, once other processes have had their answers and before they have had its last events.
    pub async fn close(&self) -> Result<()> {
        self.callers.send_modify(|callers| callers.is_closing = true);
        let answered = async { self.callers.subscribe().wait_for(|callers| callers.commands == 0).await.is_ok() };
        tokio::time::timeout(LAST_WORDS, answered).await.ok();
        let saved = self.engine.shutdown().await;
        self.address.lock().expect("a panic ends the process").take();
        self.leaving.cancel();
        self.feeds.close();
        tokio::time::timeout(LAST_WORDS, self.feeds.wait()).await.ok();
        saved
    }
}
