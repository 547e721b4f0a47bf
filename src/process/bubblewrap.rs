//! The `full` level on Linux: new namespaces, and a file system built from the plan's allow-list.
//!
//! Mounting `/` read-only would not do, since a socket file stays reachable on a read-only mount.

use super::plan::Loan;
use super::{Plan, caches, ports};
use crate::protocol::Result;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use tokio::process::Command;

const HELPER: &str = "/run/muster/helper";
/// It has an entry in every passwd file, which some runtimes insist on.
const NOBODY: &str = "65534";
/// As process 1 the helper cannot be signalled from inside, and takes every process with it when it ends.
const ISOLATION: [&str; 10] = [
    "--unshare-all",
    "--cap-drop",
    "ALL",
    "--die-with-parent",
    "--new-session",
    "--as-pid-1",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
];

/// Being installed is not enough: containers and some distributions forbid user namespaces.
pub async fn works() -> bool {
    let mut probe = Command::new("bwrap");
    probe.args(["--ro-bind", "/", "/"]).args(ISOLATION).args(["/bin/sh", "-c", ":"]).process_group(0);
    probe.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    probe.status().await.is_ok_and(|status| status.success())
}

enum Mount {
    Empty,
    Read(PathBuf),
    Write(PathBuf),
    Device,
}

pub fn command(plan: &Plan, program: &Path, gateway: Option<&Path>) -> Result<Command> {
    let layout = &plan.layout;
    let cargo = &plan.cargo_home;
    let mut mounts = vec![(layout.user_home.clone(), Mount::Empty), (cargo.clone(), Mount::Empty)];
    let mut caches: Vec<_> =
        [".cache", ".npm"].map(|part| (layout.user_home.join(part), layout.home.join(part))).into();
    for part in caches::CARGO_PARTS {
        caches.push((cargo.join(part), layout.home.join(".cargo").join(part)));
        mounts.push((Path::new(caches::LENT_CARGO).join(part), Mount::Read(cargo.join(part))));
    }
    for (at, cache) in caches {
        std::fs::create_dir_all(&cache)?;
        // A command at a weaker level may have left a link here, which a mount would follow.
        if cache.canonicalize()?.starts_with(layout.home.canonicalize()?) {
            mounts.push((at, Mount::Write(cache)));
        }
    }
    mounts.push(("/tmp".into(), Mount::Write(layout.tmp.clone())));
    mounts.push((HELPER.into(), Mount::Read(program.into())));
    mounts.extend(gateway.map(|folder| (ports::INSIDE.into(), Mount::Read(folder.into()))));
    let readable = plan.read.iter().chain(&plan.sockets).chain(&layout.git);
    mounts.extend(readable.map(|path| (path.clone(), Mount::Read(path.clone()))));
    mounts.extend(plan.write.iter().map(|path| (path.clone(), Mount::Write(path.clone()))));
    mounts.extend(plan.devices.iter().map(|path| (path.clone(), Mount::Device)));
    for path in &plan.hidden {
        if path.exists() && plan.read.iter().chain(&plan.write).any(|allowed| path.starts_with(allowed)) {
            mounts.push((path.clone(), if path.is_dir() { Mount::Empty } else { Mount::Read("/dev/null".into()) }));
        }
    }
    for Loan { at, from, is_writable } in plan.loans.iter().cloned() {
        mounts.push((at, if is_writable { Mount::Write(from) } else { Mount::Read(from) }));
    }
    mounts.push((layout.checkout.clone(), Mount::Write(layout.files.clone())));
    // A mount point cannot be renamed, so with the folders above mounted too, no command can put a link in their place.
    let packages = super::protected::folders(plan);
    let above = packages.iter().flat_map(|package| package.ancestors().skip(1)).filter(|folder| *folder != "");
    for folder in std::collections::BTreeSet::from_iter(above) {
        mounts.push((layout.checkout.join(folder), Mount::Write(layout.files.join(folder))));
    }
    mounts.extend(packages.iter().map(|it| (layout.checkout.join(it), Mount::Read(layout.files.join(it)))));
    // Parents first; of two on one path, the later wins.
    mounts.sort_by_key(|(at, _)| at.iter().count());

    // The child's own PATH is the sandbox's, which the project may have had a say in.
    let mut command = Command::new(which::which("bwrap")?);
    command.args(ISOLATION).args(plan.has_network.then_some("--share-net")).process_group(0);
    // Root without its capabilities cannot start the agent's own sandbox. Any other user can.
    if plan.hosts_agent() && rustix::process::geteuid().is_root() {
        command.args(["--unshare-user", "--uid", NOBODY, "--gid", NOBODY]);
    }
    for (at, mount) in mounts {
        match mount {
            Mount::Empty => command.arg("--tmpfs"),
            Mount::Read(from) => command.arg("--ro-bind-try").arg(from),
            Mount::Write(from) => command.arg("--bind").arg(from),
            Mount::Device => command.arg("--dev-bind").arg(&at),
        };
        command.arg(at);
    }
    command.args(["--remount-ro", "/", HELPER]);
    Ok(command)
}
