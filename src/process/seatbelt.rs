//! The `full` level on macOS: a Seatbelt profile made from the plan.

use super::{Plan, caches};
use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use tokio::process::Command;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (subpath "/private/var/db/timezone"))
(allow file-read* file-write* (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow network-bind network-inbound (local ip "localhost:*"))
"#;

const NETWORK: &str = r#"(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))
"#;

pub fn is_present() -> bool {
    Path::new(SANDBOX_EXEC).exists()
}

pub fn command(plan: &Plan, program: &Path) -> Command {
    let layout = &plan.layout;
    let cargo = &plan.cargo_home;
    let mut command = Command::new(SANDBOX_EXEC);
    let (mut profile, mut count) = (BASE.to_owned(), 0);
    // Paths go in as parameters, so none can be read as part of the profile. The last matching rule wins.
    let mut rule = |verb: &str, paths: &[PathBuf]| {
        for path in paths.iter().filter_map(|path| path.canonicalize().ok()) {
            count += 1;
            command.arg("-D").arg(OsString::from_iter([format!("P{count}=").into(), path.into_os_string()]));
            writeln!(profile, "({verb} (subpath (param \"P{count}\")))").ok();
        }
    };
    rule("allow file-read*", &plan.read);
    rule("allow file-read*", &caches::CARGO_PARTS.map(|part| cargo.join(part)));
    rule("allow file-read* file-write*", &plan.write);
    rule("deny file-read-data file-write*", &plan.hidden);
    rule("allow file-read* file-write* network*", &[&layout.files, &layout.home, &layout.tmp].map(PathBuf::clone));
    rule("allow file-read*", &[&layout.git[..], &[program.into()]].concat());
    rule("allow file-read*", &plan.lent(false));
    rule("allow file-read* file-write*", &plan.lent(true));
    rule("deny file-write*", &layout.git);
    rule("allow network-outbound", &plan.sockets);
    for port in &plan.ports {
        writeln!(profile, "(allow network-outbound (remote ip \"localhost:{port}\"))").ok();
    }
    if plan.hosts_agent() {
        profile.push_str("(allow file-ioctl file-read* file-write* (literal \"/dev/tty\"))\n(allow file-ioctl (regex #\"^/dev/ttys\"))\n");
    }
    if plan.has_network {
        profile.push_str(NETWORK);
    }
    command.arg("-p").arg(profile).arg(program);
    command
}
