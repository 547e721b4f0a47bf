//! Agents: whatever takes a task's messages and works in its workspace.

mod own;
mod prompt;
mod ruts;
mod shell;
mod written_call;

pub use own::{Own, Rank};
pub use shell::Shell;

use crate::protocol::{Error, Result, text};
use crate::tools::Bench;
use futures_util::future::BoxFuture;
use std::sync::Arc;

pub trait Agent: Send + Sync {
    /// Works until it has nothing more to do. Dropping the future stops it at once.
    fn turn<'a>(&'a self, bench: &'a Arc<Bench>) -> BoxFuture<'a, Result<()>>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Own,
    Shell,
}

impl Kind {
    const ALL: [(&str, Self); 2] = [("muster", Self::Own), ("shell", Self::Shell)];

    pub fn named(name: &str) -> Result<Self> {
        let names = Self::ALL.map(|(name, _)| name);
        Self::ALL.into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind).ok_or_else(|| {
            let hint = text::nearest(name, names)
                .map_or_else(|| format!("Choose {}.", names.join(" or ")), |name| format!("Did you mean {name}?"));
            Error::agent(format!("there is no agent `{name}`")).hint(hint)
        })
    }
}
