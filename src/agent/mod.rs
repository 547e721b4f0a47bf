//! Agents: whatever takes a task's messages and works in its workspace.

mod external;
mod mentions;
mod own;
mod prompt;
mod ruts;
mod shell;
mod written_call;

pub use external::{External, Guest, Profile, knowledge};
pub use own::{Own, Rank};
pub use shell::Shell;

use crate::config::Settings;
use crate::protocol::{Error, Result, text};
use crate::tools::Bench;
use futures_util::future::BoxFuture;
use std::sync::Arc;

pub trait Agent: Send + Sync {
    /// Works until it has nothing more to do. Dropping the future stops it at once.
    fn turn<'a>(&'a self, bench: &'a Arc<Bench>) -> BoxFuture<'a, Result<()>>;
}

pub enum Kind {
    Own,
    Shell,
    External(Box<Profile>),
}

impl Kind {
    pub fn named(name: &str, settings: &Settings) -> Result<Self> {
        let unknown = || {
            let names = || ["muster", "shell"].into_iter().chain(Profile::names(settings));
            let all = || format!("Choose one of {}.", Vec::from_iter(names()).join(", "));
            let hint = text::nearest(name, names()).map_or_else(all, |name| format!("Did you mean {name}?"));
            Error::agent(format!("there is no agent `{name}`")).hint(hint)
        };
        match name {
            "muster" => Ok(Self::Own),
            "shell" => Ok(Self::Shell),
            _ => Profile::named(name, settings).map(|profile| Self::External(profile.into())).ok_or_else(unknown),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Own => "muster",
            Self::Shell => "shell",
            Self::External(profile) => &profile.name,
        }
    }

    /// The external agents whose programs are there.
    pub fn installed(settings: &Settings) -> Vec<String> {
        let profiles = Profile::names(settings).filter_map(|name| Profile::named(name, settings));
        profiles.filter(|profile| profile.command().is_ok()).map(|profile| profile.name).collect()
    }
}
