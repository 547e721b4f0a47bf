//! The data that every floor shares, and the two handles that carry it. Nothing here does I/O.

mod approval;
mod away;
mod budget;
mod card;
mod change;
mod client;
mod error;
mod evidence;
mod external;
mod further;
#[cfg(test)]
pub mod fuzz;
mod handle;
mod hosting;
mod issue;
mod item;
mod knowledge;
mod landing;
mod memory;
mod model;
mod persona;
mod race;
mod review;
mod sandbox;
mod screen;
mod task;
pub mod text;
mod verdict;

pub use approval::*;
pub use away::*;
pub use budget::*;
pub use card::*;
pub use change::*;
pub use client::*;
pub use error::*;
pub use evidence::*;
pub use external::*;
pub use further::*;
pub use handle::*;
pub use hosting::*;
pub use issue::*;
pub use item::*;
pub use knowledge::*;
pub use landing::*;
pub use memory::*;
pub use model::*;
pub use persona::*;
pub use race::*;
pub use review::*;
pub use sandbox::*;
pub use screen::*;
pub use task::*;
pub use verdict::*;

/// Milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(pub i64);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    TaskId,
    MemoryId,
    SummaryId,
    DocumentId,
    ScheduleId,
    ChoreId,
    LoopId,
    IssueId,
    /// Grows with time, so it also orders a transcript.
    ItemId,
    /// Its upper half is the process that asks, so that an answer finds its way there.
    ApprovalId,
    /// One run of Muster. Unlike the system's numbers, it does not recur after a reboot.
    ProcessId
}

impl ProcessId {
    pub fn random() -> Self {
        Self(fastrand::i64(1..1 << 31))
    }

    pub fn approval(self, number: u32) -> ApprovalId {
        ApprovalId(self.0 << 32 | i64::from(number))
    }
}

impl ApprovalId {
    pub fn process(self) -> ProcessId {
        ProcessId(self.0 >> 32)
    }
}
