//! Brings a server that runs in a sandbox to the user's browser.
//!
//! The helper reports the ports that its commands listen on. For each, Muster listens on a free port of
//! its own loopback, and passes the helper every connection as a file descriptor.

use super::{descendants, ports};
use crate::protocol::{Result, Server};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream, UnixDatagram};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Finds the ports that this process's descendants listen on.
#[derive(Default)]
pub struct Lookout {
    /// Their sockets at the last two looks.
    sockets: [HashSet<String>; 2],
    pub ports: BTreeSet<u16>,
}

impl Lookout {
    /// Returns whether any descendant is left.
    pub fn look(&mut self) -> bool {
        let processes = descendants::below(rustix::process::getpid());
        let files = processes
            .iter()
            .flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten());
        let inode = |file: std::fs::DirEntry| {
            Some(file.path().read_link().ok()?.to_str()?.strip_prefix("socket:[")?.trim_end_matches(']').to_owned())
        };
        let open: HashSet<_> = files.filter_map(inode).collect();
        // Reading the kernel's tables takes milliseconds. The second time is for a socket that was not listening yet.
        if self.sockets.iter().any(|earlier| *earlier != open) {
            self.ports = ports::listeners()
                .into_iter()
                .filter(|(_, inode)| open.contains(inode))
                .map(|(port, _)| port)
                .collect();
            self.sockets = [std::mem::take(&mut self.sockets[1]), open];
        }
        !processes.is_empty()
    }
}

/// Muster's end. Dropping it closes the ports.
pub struct Forwarder {
    /// Absent where the sandbox shares the user's network, so that its ports are theirs already.
    to_helper: Option<Arc<std::os::unix::net::UnixDatagram>>,
    /// A port stays the same when its server restarts.
    open: BTreeMap<u16, (u16, DropGuard)>,
}

impl Forwarder {
    pub fn new(to_helper: Option<std::os::unix::net::UnixDatagram>) -> Self {
        Self { to_helper: to_helper.map(Arc::new), open: BTreeMap::new() }
    }

    pub async fn cover(&mut self, ports: BTreeSet<u16>) -> Vec<Server> {
        const MOST: usize = 16;
        let mut servers = Vec::new();
        for inside in ports.into_iter().take(MOST) {
            servers.extend(self.outside(inside).await.map(|outside| Server { inside, outside }));
        }
        if self.open.len() > MOST {
            self.open.retain(|inside, _| servers.iter().any(|server| server.inside == *inside));
        }
        servers
    }

    async fn outside(&mut self, inside: u16) -> Result<u16> {
        let Some(to_helper) = self.to_helper.clone() else { return Ok(inside) };
        if let Some((outside, _)) = self.open.get(&inside) {
            return Ok(*outside);
        }
        let (listener, closing) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, CancellationToken::new());
        let outside = listener.local_addr()?.port();
        tokio::spawn(closing.clone().run_until_cancelled_owned(async move {
            while let Ok((client, _)) = listener.accept().await {
                let to_helper = to_helper.clone();
                tokio::task::spawn_blocking(move || {
                    let (mut space, files) =
                        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [client.as_fd()]);
                    let mut control = SendAncillaryBuffer::new(&mut space);
                    control.push(SendAncillaryMessage::ScmRights(&files));
                    rustix::net::sendmsg(
                        &*to_helper,
                        &[IoSlice::new(&inside.to_be_bytes())],
                        &mut control,
                        SendFlags::empty(),
                    )
                });
            }
        }));
        self.open.insert(inside, (outside, closing.drop_guard()));
        Ok(outside)
    }
}

/// The helper's end, on its standard output.
pub async fn serve_inside() -> Result<()> {
    let socket = std::os::unix::net::UnixDatagram::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let socket = UnixDatagram::from_std(socket)?;
    loop {
        let (port, Some(client)) = socket.async_io(Interest::READABLE, || receive(&socket)).await? else { continue };
        // A command that inherited it could reach the user's network.
        rustix::io::fcntl_setfd(&client, rustix::io::FdFlags::CLOEXEC)?;
        let mut client = TcpStream::from_std(client.into())?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut ports::connect(port).await?).await });
    }
}

fn receive(socket: &UnixDatagram) -> std::io::Result<(u16, Option<OwnedFd>)> {
    let (mut port, mut space) = ([0; 2], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut port)], &mut control, RecvFlags::empty())?;
    let file = control
        .drain()
        .find_map(|message| if let RecvAncillaryMessage::ScmRights(mut files) = message { files.next() } else { None });
    Ok((u16::from_be_bytes(port), file))
}
