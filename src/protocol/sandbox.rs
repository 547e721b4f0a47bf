//! How commands are confined, what the user opened, and what got blocked.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    None,
    Files,
    #[default]
    Full,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Files => "files",
            Self::Full => "full",
        }
    }
}

/// The `[sandbox]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Openings {
    /// The strongest level to use. The machine may offer less.
    pub level: Level,
    pub ports: Vec<u16>,
    pub sockets: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub env: Vec<String>,
    pub gpu: bool,
    /// Packages that no command may install over or remove.
    pub protect: Vec<String>,
}

/// Something that a command wanted and the sandbox withheld.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocked {
    Dependencies,
    Network,
    Port(u16),
    Socket(PathBuf),
    Read(PathBuf),
    Write(PathBuf),
    /// An ignored source file of the checkout, from the project's root.
    Ignored(PathBuf),
    /// The same for a compiled module, of which a copy would go stale.
    Unbuilt(PathBuf),
    /// The network, for a setup.
    Setup,
}

impl std::fmt::Display for Blocked {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (what, setting) = match self {
            Self::Dependencies => ("downloading dependencies".into(), "--allow fetch, or approve the download".into()),
            Self::Network => ("the network".into(), "--allow network, or [permissions] allow = [\"network\"]".into()),
            Self::Setup => ("the setup's download".into(), "--allow network, or approve it".into()),
            Self::Unbuilt(path) => {
                let lack = format!("The workspace lacks {}, which is compiled and which git ignores", path.display());
                return write!(f, "{lack}. To build it there: [workspace] setup = \"COMMAND\"");
            }
            Self::Port(port) => (format!("port {port}"), format!("[sandbox] ports = [{port}]")),
            Self::Socket(path) => (format!("the socket {}", path.display()), format!("[sandbox] sockets = [{path:?}]")),
            Self::Read(path) => (format!("reading {}", path.display()), format!("[sandbox] read = [{path:?}]")),
            Self::Write(path) => (format!("writing {}", path.display()), format!("[sandbox] write = [{path:?}]")),
            Self::Ignored(path) => (
                format!("{}, which git ignores", path.display()),
                format!("[workspace] copy = [{:?}], or a setup that makes it", std::path::Path::new("/").join(path)),
            ),
        };
        write!(f, "The sandbox blocked {what}. To allow it: {setting}")
    }
}
