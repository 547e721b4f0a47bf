//! Spawning, confining and stopping commands.
//!
//! A [`Plan`] says what a sandbox may touch. A [`Sandbox`] is one long-lived helper process confined
//! by it, which runs the commands, so that each costs no more than a bare shell.

mod blocked;
mod bubblewrap;
mod caches;
mod capture;
mod descendants;
mod environment;
mod foreground;
pub mod helper;
#[cfg(target_os = "linux")]
mod landlock;
mod lodging;
mod plan;
mod ports;
pub mod protected;
mod pty;
mod sandbox;
mod seatbelt;
mod servers;
mod user;
mod wire;

pub use blocked::diagnose;
pub use caches::lend_cargo_cache;
pub use foreground::Foreground;
pub use lodging::{Belongings, Lodging};
pub use plan::{Layout, Plan, has_gpu};
pub use pty::Pty;
pub use sandbox::Sandbox;
pub use user::{Terminal, as_user, as_user_despite, login_variable, open_link, set_login};
pub use wire::{Ending, Exit, Job, Wiring, write_all as write_lines};

use crate::protocol::{Error, Level, Result};
use tokio::sync::OnceCell;

/// For a process of the same binary: a sandbox's helper, or a model's worker.
pub fn own_program() -> Result<std::path::PathBuf> {
    let replaced = || {
        Error::new("Muster has been replaced on disk since this process started")
            .hint("Quit, and start it again. Its tasks are kept.")
    };
    Some(std::env::current_exe()?).filter(|program| program.exists()).ok_or_else(replaced)
}

/// The strongest level that this machine offers, up to `limit`.
pub async fn level(limit: Level) -> Level {
    static FULL: OnceCell<bool> = OnceCell::const_new();
    let probe = || async { if cfg!(target_os = "macos") { seatbelt::is_present() } else { bubblewrap::works().await } };
    if limit == Level::Full && *FULL.get_or_init(probe).await {
        Level::Full
    } else if limit >= Level::Files && has_landlock() {
        Level::Files
    } else {
        Level::None
    }
}

/// Whether [`level`] is above `None`. Where Landlock settles that, no probe has to run first.
pub async fn can_confine(limit: Level) -> bool {
    (limit >= Level::Files && has_landlock()) || level(limit).await != Level::None
}

fn has_landlock() -> bool {
    #[cfg(target_os = "linux")]
    return landlock::is_present();
    #[cfg(not(target_os = "linux"))]
    false
}
