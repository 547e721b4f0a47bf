//! Tells a command that the sandbox blocked from one that failed by itself.
//!
//! The output gives the suspicion. Where the host can confirm it, it must: the path exists, the port listens.

use super::Plan;
use crate::protocol::{Blocked, Level};
use regex::Regex;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::LazyLock;

const NO_DEPENDENCIES: &[&str] =
    &["--offline was specified", "using offline mode", "in the offline mode", "disabled by GOPROXY=off"];
const NO_NETWORK: &[&str] = &[
    "Network is unreachable",
    "network is unreachable",
    "Could not resolve host",
    "failure in name resolution",
    "failed to lookup address",
    "EAI_AGAIN",
    "ENETUNREACH",
];
const NO_CONNECTION: &[&str] = &["refused", "ECONNREFUSED", "Failed to connect", "Permission denied", "EACCES"];
const READ_ONLY: &[&str] = &["Read-only file system", "read-only file system"];
const DENIED: &[&str] = &["Permission denied", "permission denied", "Operation not permitted"];
const MISSING: &[&str] = &["No such file", "no such file", "Cannot connect"];

static PORT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:localhost|127\.0\.0\.1|::1|port)[^0-9a-z]{1,4}([0-9]{2,5})"));
static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:^|[ '"`‘(=]|://)(/[^ '"`’:,)]+)"#));

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}

/// Call it for a command that failed.
pub fn diagnose(plan: &Plan, command: &str, output: &str) -> Option<Blocked> {
    if plan.level == Level::None {
        return None;
    }
    if !plan.has_network {
        if mentions(output, NO_DEPENDENCIES) {
            return Some(Blocked::Dependencies);
        }
        if mentions(output, NO_NETWORK) {
            return Some(Blocked::Network);
        }
        if mentions(output, NO_CONNECTION) {
            let named = [output, command].into_iter().flat_map(|text| PORT.captures_iter(text));
            let mut ports = named.filter_map(|found| found[1].parse().ok()).filter(|port| !plan.ports.contains(port));
            let listening = super::ports::listeners();
            if let Some(port) = ports.find(|port| listening.iter().any(|(open, _)| open == port)) {
                return Some(Blocked::Port(port));
            }
        }
    }
    let suspect = output.lines().filter(|line| [READ_ONLY, DENIED, MISSING].iter().any(|words| mentions(line, words)));
    suspect
        .flat_map(|line| PATH.captures_iter(line).filter_map(move |found| withheld(plan, line, Path::new(&found[1]))))
        .next()
}

fn withheld(plan: &Plan, line: &str, path: &Path) -> Option<Blocked> {
    if path.starts_with(&plan.layout.checkout) || plan.is_private(path) || plan.can_write(path) {
        return None;
    }
    let found = path.metadata().ok();
    if found.as_ref().is_some_and(|found| found.file_type().is_socket()) {
        Some(Blocked::Socket(path.into()))
    } else if mentions(line, READ_ONLY) || (mentions(line, DENIED) && found.is_none() && !plan.is_mounted()) {
        // Without a folder for it on the host, it is no file's path: a test's URL, perhaps.
        let folder = path.ancestors().take(2).find(|folder| folder.is_dir() && folder.parent().is_some())?;
        Some(Blocked::Write(folder.into()))
    } else {
        (found.is_some() && !plan.can_read(path)).then(|| Blocked::Read(path.into()))
    }
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn no_path_of_the_project_is_blamed_on_the_sandbox(output in soup("/p/a /p '/p/b' /usr :")) {
            let plan = Plan { level: Level::Full, ..Plan::unconfined("/p".as_ref(), Vec::new()) };
            let output = format!("{output}: Read-only file system");
            if let Some(Blocked::Read(path) | Blocked::Write(path)) = diagnose(&plan, "", &output) {
                assert!(!path.starts_with("/p") && output.contains(path.to_str().unwrap()));
            }
        }
    }
}
