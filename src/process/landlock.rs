//! The `files` level: Landlock confines files and TCP, and seccomp closes the ways around it.

use super::{Plan, caches};
use crate::protocol::Result;
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const ABI_USED: ABI = ABI::V9;
/// `/dev/tty` leads nowhere, except for a program that was lent a terminal.
const DEVICES: [&str; 6] = ["/dev/tty", "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Before version 3, a confined process can still truncate any file.
pub fn is_present() -> bool {
    strict().handle_access(AccessFs::from_all(ABI::V3)).is_ok()
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Confines the calling thread and all that it starts.
pub fn restrict(plan: &Plan) -> Result<()> {
    let layout = &plan.layout;
    let cargo = &plan.cargo_home;
    let mut read = around(&plan.read, &plan.hidden);
    read.extend(layout.git.iter().cloned().chain(caches::CARGO_PARTS.map(|part| cargo.join(part))));
    read.push("/proc".into());
    read.extend(plan.lent(false));
    let mut write = around(&plan.write, &plan.hidden);
    write.extend(plan.lent(true));
    write.extend([&layout.files, &layout.home, &layout.tmp].into_iter().chain(&plan.devices).cloned());
    write.extend(plan.sockets.iter().cloned().chain(DEVICES.map(PathBuf::from)));

    let mut ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(ABI_USED))?.scope(Scope::from_all(ABI_USED))?;
    if !plan.has_network {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    let mut rules = ruleset
        .create()?
        .add_rules(path_beneath_rules(read, AccessFs::from_read(ABI_USED)))?
        .add_rules(path_beneath_rules(write, AccessFs::from_all(ABI_USED)))?;
    for port in plan.ports.iter().filter(|_| !plan.has_network) {
        rules = rules.add_rule(NetPort::new(*port, AccessNet::ConnectTcp))?;
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    rules.restrict_self()?;
    Ok(seccompiler::apply_filter(&filter(plan)?)?)
}

/// With the network come the host's abstract sockets, such as the X server's. Before Linux 6.12 this does nothing.
///
/// It has no rule for files, which would stop an agent's own sandbox from mounting.
pub fn close_abstract_sockets() -> Result<()> {
    Ok(Ruleset::default().scope(Scope::AbstractUnixSocket)?.create()?.restrict_self().map(drop)?)
}

/// Landlock can only allow, so a folder with something hidden in it is allowed entry by entry.
fn around(allowed: &[PathBuf], hidden: &[PathBuf]) -> Vec<PathBuf> {
    let entries = |folder: &Path| -> Vec<_> {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| !path.is_symlink()).collect()
    };
    let visible = allowed.iter().filter(|path| !hidden.contains(path));
    let expand = |path: &PathBuf| match hidden.iter().any(|secret| secret.starts_with(path)) {
        true => around(&entries(path), hidden),
        false => vec![path.clone()],
    };
    visible.flat_map(expand).collect()
}

/// Refuses the kinds of socket that this kernel's Landlock cannot judge.
fn filter(plan: &Plan) -> Result<BpfProgram> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let rule = |conditions: &[(u8, SeccompCmpOp, i32)]| {
        let condition = |(index, op, value): &(u8, SeccompCmpOp, i32)| {
            SeccompCondition::new(*index, SeccompCmpArgLen::Dword, op.clone(), *value as u64)
        };
        SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)
    };
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let mut sockets = vec![rule(&families.map(|family| (0, Ne, family)))?];
    if plan.sockets.is_empty() && strict().handle_access(AccessFs::ResolveUnix).is_err() {
        sockets.push(rule(&[(0, Eq, libc::AF_UNIX)])?);
    }
    let mut refused = BTreeMap::from([(libc::SYS_io_uring_setup, Vec::new())]);
    if !plan.has_network {
        let allows_tcp = strict().handle_access(AccessNet::ConnectTcp).is_ok();
        for family in [libc::AF_INET, libc::AF_INET6] {
            if !allows_tcp {
                sockets.push(rule(&[(0, Eq, family)])?);
            }
            // Every type but SOCK_STREAM has one of these bits set.
            for bit in [2, 4, 8] {
                sockets.push(rule(&[(0, Eq, family), (1, MaskedEq(bit as u64), bit)])?);
            }
            sockets.push(rule(&[(0, Eq, family), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)])?);
        }
        // TCP Fast Open connects without calling connect.
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            refused.insert(call, vec![rule(&[(flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)])?]);
        }
    }
    refused.insert(libc::SYS_socket, sockets);
    let denial = SeccompAction::Errno(libc::EACCES as u32);
    Ok(SeccompFilter::new(refused, SeccompAction::Allow, denial, std::env::consts::ARCH.try_into()?)?.try_into()?)
}
