//! Ends everything below a process, including what left its group or ignores SIGTERM.

use rustix::process::{Pid, Signal, kill_process};
use std::time::{Duration, Instant};

/// A process stuck in the kernel outlasts even SIGKILL.
const GIVE_UP: Duration = Duration::from_secs(5);

/// `root` must adopt orphans, or those whose parent has died are missed.
pub async fn end_all_below(root: Pid, grace: Duration) {
    let started = Instant::now();
    let mut signal = Some(Signal::TERM);
    while let alive = below(root)
        && !alive.is_empty()
        && started.elapsed() < GIVE_UP
    {
        if let Some(signal) = signal {
            for pid in alive {
                kill_process(pid, signal).ok();
            }
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
        signal = (started.elapsed() > grace).then_some(Signal::KILL);
    }
}

pub fn below(root: Pid) -> Vec<Pid> {
    let table = living();
    let mut found = vec![root.as_raw_pid()];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(table.iter().filter(|(_, of)| *of == parent).map(|(pid, _)| pid));
        next += 1;
    }
    found.into_iter().skip(1).filter_map(Pid::from_raw).collect()
}

/// Every process that is no zombie, with its parent.
fn living() -> Vec<(i32, i32)> {
    if cfg!(target_os = "linux") {
        let folders = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let stats = folders.filter_map(|folder| std::fs::read(folder.path().join("stat")).ok());
        return stats.filter_map(|stat| of_stat(&String::from_utf8_lossy(&stat))).collect();
    }
    let listing = std::process::Command::new("/bin/ps").args(["-axo", "pid=,state=,ppid="]).output();
    let listing = String::from_utf8_lossy(&listing.map(|output| output.stdout).unwrap_or_default()).into_owned();
    listing.lines().filter_map(|line| line.trim().split_once(' ')).filter_map(|(pid, rest)| entry(pid, rest)).collect()
}

/// A process chooses its own name, which stands in brackets.
fn of_stat(stat: &str) -> Option<(i32, i32)> {
    entry(stat.split_once(' ')?.0, stat.rsplit_once(')')?.1)
}

fn entry(pid: &str, state_and_parent: &str) -> Option<(i32, i32)> {
    let mut fields = state_and_parent.split_whitespace();
    fields.next().filter(|state| !state.starts_with('Z'))?;
    Some((pid.parse().ok()?, fields.next()?.parse().ok()?))
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn no_name_hides_a_process(name in soup(") ( Z S 1")) {
            assert_eq!(of_stat(&format!("70 ({name}) S 7 70 70 0\n")), Some((70, 7)));
        }
    }
}
