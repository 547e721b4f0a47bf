//! What goes over the socket, as lines of JSON, and a `Client` at the calling end of it.

use super::{Claim, address};
use crate::config::Paths;
use crate::protocol::{Client, Command, Envelope, Error, Event, ProcessId, Reply, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

const PATIENCE: Duration = Duration::from_secs(10);

/// A connection's first line.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub secret: String,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Commands for the tasks that the process owns.
    Owner,
    Screen(Claim),
    /// Events, towards whichever side is a workstation. This is the caller.
    News(Peer),
}

#[derive(Serialize, Deserialize)]
pub struct Peer {
    pub process: ProcessId,
    /// Only a workstation has one.
    pub project: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Up {
    Command(u64, Box<Command>),
    Subscribe(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Down {
    Admitted(bool),
    Reply(u64, Box<Result<Reply>>),
    Event(u64, Box<Event>),
}

pub struct Reader(Lines<BufReader<OwnedReadHalf>>);
pub struct Writer(OwnedWriteHalf);

pub fn split(stream: UnixStream) -> (Reader, Writer) {
    let (reader, writer) = stream.into_split();
    (Reader(BufReader::new(reader).lines()), Writer(writer))
}

impl Reader {
    /// Absent once the other side has gone, or speaks otherwise. Dropping the future loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}

impl Writer {
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        Ok(self.0.write_all(&line).await?)
    }
}

/// Absent if that process has ended.
pub async fn dial(paths: &Paths, process: ProcessId, purpose: Purpose) -> Result<Option<(Reader, Writer)>> {
    let Some(presence) = paths.presence(process) else { return Ok(None) };
    let stream = match address::connect(paths, process).await {
        Ok(stream) => stream,
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return Err(silent()),
        Err(_) => return Ok(None),
    };
    if presence.version != env!("CARGO_PKG_VERSION") {
        return Err(Error::new(format!("Muster {} is still running", presence.version))
            .hint("Let it finish, or reach it with that version."));
    }
    let (reader, mut writer) = split(stream);
    Ok(writer.send(&Hello { secret: presence.secret, purpose }).await.ok().map(|()| (reader, writer)))
}

/// Absent if that workstation has ended, or has a screen that `claim` does not displace.
pub async fn attach(paths: &Paths, process: ProcessId, claim: Claim) -> Result<Option<Client>> {
    call(paths, process, Purpose::Screen(claim)).await
}

pub async fn call(paths: &Paths, process: ProcessId, purpose: Purpose) -> Result<Option<Client>> {
    let Some((mut reader, mut writer)) = dial(paths, process, purpose).await? else { return Ok(None) };
    if let Some(pid) = writer.0.as_ref().peer_cred().ok().and_then(|peer| peer.pid()).filter(is_suspended) {
        return Err(
            Error::new(format!("another Muster is suspended, as process {pid}")).hint("Bring it back with `fg`.")
        );
    }
    let Some(Down::Admitted(true)) = tokio::time::timeout(PATIENCE, reader.next()).await.map_err(|_| silent())? else {
        return Ok(None);
    };
    let (client, mut envelopes) = Client::channel();
    let (waiting, subscriber) = (std::sync::Mutex::new(HashMap::new()), std::sync::OnceLock::new());
    tokio::spawn(async move {
        let waiting = || waiting.lock().expect("a panic ends the process");
        let upward = async {
            for number in 0.. {
                let message = match envelopes.recv().await? {
                    Envelope::Command(command, reply) => {
                        waiting().insert(number, reply);
                        Up::Command(number, command)
                    }
                    Envelope::Subscribe { after, events } => {
                        subscriber.set(events).map(|()| Up::Subscribe(after)).ok()?
                    }
                };
                writer.send(&message).await.ok()?;
            }
            Some(())
        };
        let downward = async {
            while let Some(message) = reader.next().await {
                match message {
                    Down::Reply(number, result) => {
                        _ = waiting().remove(&number).map(|reply| reply.send(*result).is_ok())
                    }
                    Down::Event(number, event) => {
                        _ = subscriber.get().map(|events| events.send((number, *event)).is_ok())
                    }
                    Down::Admitted(_) => {}
                }
            }
        };
        tokio::select! {
            _ = upward => {}
            () = downward => {}
        }
    });
    Ok(Some(client))
}

fn silent() -> Error {
    Error::new("another Muster does not answer").hint("If it is suspended, bring it back with `fg`.")
}

/// Only Linux tells. Elsewhere the caller's patience runs out.
fn is_suspended(pid: &i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("\nState:\tT"))
}
