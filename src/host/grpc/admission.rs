//! Who may connect: the same user, and none of that user's processes that are in a sandbox.
//!
//! An agent runs as the user, and some have the network. Admitted, one could approve its own requests.

use crate::protocol::text;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

/// The time that it takes says nothing about the secret.
pub fn is_same(secret: &str, given: &str) -> bool {
    text::digest(secret) == text::digest(given)
}

pub fn admits_unix(stream: &tokio::net::UnixStream) -> bool {
    let is_free = |pid: Option<i32>| {
        !cfg!(target_os = "linux") || pid.is_some_and(|pid| is_unconfined(&Path::new("/proc").join(pid.to_string())))
    };
    stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw() && is_free(peer.pid()))
}

/// It blocks. Only Linux says whose a TCP connection is.
pub fn admits_tcp(peer: SocketAddr, own: SocketAddr) -> bool {
    // A client may reach an IPv4 address from an IPv6 socket.
    let mapped = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => SocketAddr::from((ip.to_ipv6_mapped(), address.port())),
        IpAddr::V6(_) => address,
    };
    let user = rustix::process::geteuid().as_raw().to_string();
    let find = |(table, peer, own): (&str, SocketAddr, SocketAddr)| {
        let (table, ends) = (std::fs::read_to_string(table).ok()?, [peer, own].map(written));
        let mut rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
        rows.find(|row| row.len() > 9 && row[1..3] == ends && row[7] == user && row[9] != "0")
            .map(|row| format!("socket:[{}]", row[9]))
    };
    let tables = [("/proc/net/tcp", peer, own), ("/proc/net/tcp6", mapped(peer), mapped(own))];
    let Some(socket) = tables.into_iter().find_map(find) else { return false };
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let holds = |process: &Path| {
        entries(&process.join("fd")).any(|fd| fd.read_link().is_ok_and(|link| link.as_os_str() == &*socket))
    };
    // A Muster connects on behalf of a sandbox whose settings open this port.
    let name = |process: &Path| std::fs::read(process.join("comm")).ok();
    let is_muster =
        |process: &Path| name(process).is_none_or(|it| it == b"muster\n" || Some(it) == name("/proc/self".as_ref()));
    // A process can hide its descriptors, so finding none is a no.
    entries("/proc".as_ref()).any(|process| holds(&process) && is_unconfined(&process) && !is_muster(&process))
}

/// As the kernel's tables have it.
fn written(address: SocketAddr) -> String {
    let bytes = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = String::from_iter(bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word))));
    format!("{words}:{:04X}", address.port())
}

/// No more than Muster itself is. Every sandbox sets one of these marks, and nothing inside can take them off.
fn is_unconfined(process: &Path) -> bool {
    let marks = |process: &Path| {
        let status = String::from_utf8_lossy(&std::fs::read(process.join("status")).ok()?).into_owned();
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let number = |name| field(name).parse::<usize>().unwrap_or(0);
        Some([number("NoNewPrivs:"), number("Seccomp_filters:"), field("NSpid:").split_whitespace().count()])
    };
    marks(process)
        .zip(marks("/proc/self".as_ref()))
        .is_some_and(|(theirs, own)| theirs.iter().zip(own).all(|(theirs, own)| *theirs <= own))
}
