mod agents;
pub mod dialects;
mod hub;
mod model;
mod served;
mod snapshot;
mod spoil;
mod sshd;
mod terminal;
pub mod tiny;
pub mod worker;
mod world;

pub use agents::*;
pub use hub::*;
pub use model::*;
pub use serde_json::{Value, json};
pub use served::*;
pub use spoil::*;
pub use sshd::*;
pub use terminal::*;
pub use world::*;

use std::time::{Duration, Instant};

/// Waits for a condition. The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool, explain: impl FnOnce() -> String) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "{}", explain());
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "did not expect {part:?} in:\n{text}");
}

/// It lies below those that the system hands out, so no other test's server takes it meanwhile.
pub fn unused_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..30_000));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// A `sleep` that no other test runs, so that it can be looked for among all processes.
pub struct Sleeper(String);

impl Sleeper {
    pub fn new() -> Self {
        Self(format!("600.{:09}", fastrand::u32(..1_000_000_000)))
    }

    pub fn count(&self) -> usize {
        let listing = std::process::Command::new("ps").args(["-A", "-o", "args="]).output().unwrap().stdout;
        String::from_utf8_lossy(&listing).lines().filter(|line| line.trim() == self.to_string()).count()
    }

    #[track_caller]
    pub fn await_count(&self, count: usize) {
        eventually(|| self.count() == count, || format!("{} of `{self}` are running, not {count}", self.count()));
    }
}

impl std::fmt::Display for Sleeper {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "sleep {}", self.0)
    }
}
