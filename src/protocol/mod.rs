//! The data that every floor shares, and the two handles that carry it. Nothing here does I/O.

mod approval;
mod card;
mod change;
mod client;
mod error;
mod evidence;
mod handle;
mod item;
mod landing;
mod race;
mod review;
mod sandbox;
mod task;
pub mod text;
mod verdict;

pub use approval::*;
pub use card::*;
pub use change::*;
pub use client::*;
pub use error::*;
pub use evidence::*;
pub use handle::*;
pub use item::*;
pub use landing::*;
pub use race::*;
pub use review::*;
pub use sandbox::*;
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
    /// Grows with time, so it also orders a transcript.
    ItemId,
    ApprovalId
}
