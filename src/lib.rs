//! Muster: a terminal workstation for people who hand work to coding agents.
//!
//! The modules form floors, and each imports only from floors below its own.
//! `docs/architecture.md` is the map.

/// A constant regular expression, compiled at its first use.
macro_rules! pattern {
    ($source:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("the pattern is a constant"));
        &*PATTERN
    }};
}

pub mod cli;

mod host;
mod tui;

mod engine;

mod agent;

mod tools;

mod memory;
mod verify;
mod web;

mod provider;
mod workspace;

mod config;
mod process;
mod store;

mod protocol;

/// For the tests and the benchmark that speak to a model's worker themselves.
#[doc(hidden)]
pub mod embedded {
    pub use crate::config::{Amount, KvCache, LocalTable};
    pub use crate::protocol::{Pace, Preamble, Usage};
    pub use crate::provider::local::{Load, gguf, wire, worker};
}

/// For the benchmark of memory, which times a search apart from embedding its query.
#[doc(hidden)]
pub mod remembered {
    pub use crate::config::{Config, Paths, Trust};
    pub use crate::memory::{keeping::Keeper, search};
    pub use crate::protocol::{Entry, ItemId, MemoryKind, Realm, Task};
    pub use crate::provider::local::Embedder;
    pub use crate::store::{Memories, Store};
}
