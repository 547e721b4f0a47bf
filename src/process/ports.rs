//! Carries the opened loopback ports into a sandbox that has a network namespace of its own.
//!
//! The helper listens on each port inside, and passes connections out through a socket file.

use super::Plan;
use crate::protocol::{Context, Result};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

pub const INSIDE: &str = "/run/muster/ports";

fn carried(plan: &Plan) -> std::collections::BTreeSet<u16> {
    plan.ports.iter().copied().filter(|_| plan.is_mounted() && !plan.has_network).collect()
}

/// The outer end. Dropping it closes the ports.
pub struct Gateway {
    folder: Option<tempfile::TempDir>,
    _listeners: JoinSet<()>,
}

impl Gateway {
    pub fn open(plan: &Plan) -> Result<Self> {
        let (ports, mut listeners) = (carried(plan), JoinSet::new());
        if ports.is_empty() {
            return Ok(Self { folder: None, _listeners: listeners });
        }
        // Not beside the workspace: the path of a socket may be only about 100 bytes long.
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("muster-").permissions(owner_only).tempdir()?;
        for port in ports {
            let listener = UnixListener::bind(folder.path().join(port.to_string()))?;
            listeners.spawn(async move {
                while let Ok((mut inner, _)) = listener.accept().await {
                    tokio::spawn(async move { copy_bidirectional(&mut inner, &mut connect(port).await?).await });
                }
            });
        }
        Ok(Self { folder: Some(folder), _listeners: listeners })
    }

    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(tempfile::TempDir::path)
    }
}

pub async fn listen_inside(plan: &Plan) -> Result<()> {
    for port in carried(plan) {
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.context(|| format!("cannot open port {port}"))?;
        for listener in TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await.into_iter().chain([v4]) {
            tokio::spawn(async move {
                while let Ok((mut client, _)) = listener.accept().await {
                    tokio::spawn(async move {
                        copy_bidirectional(&mut client, &mut UnixStream::connect(format!("{INSIDE}/{port}")).await?)
                            .await
                    });
                }
            });
        }
    }
    Ok(())
}

pub async fn connect(port: u16) -> std::io::Result<TcpStream> {
    TcpStream::connect(&[(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()][..]).await
}

/// Each listening port with its socket's inode. From the kernel's tables, so that no service gets a stray connection.
pub fn listeners() -> Vec<(u16, String)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(listener).collect()
}

fn listener(row: &str) -> Option<(u16, String)> {
    const LISTEN: &str = "0A";
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?, inode.into()))
}

#[cfg(test)]
mod properties {
    use super::*;

    proptest::proptest! {
        #[test]
        fn only_a_listening_socket_counts(address in "[0-9A-F]{8}|[0-9A-F]{32}", port: u16, state in 1..12, inode: u32) {
            let row = format!("   0: {address}:{port:04X} {address}:0000 {state:02X} 0:0 00:0 0  1000  0 {inode} 1 0 100");
            assert_eq!(listener(&row), (state == 10).then(|| (port, inode.to_string())));
        }
    }
}
