//! `muster trust`

use super::Printed;
use crate::config::{self, Paths};
use crate::protocol::Result;
use crate::store::Store;
use crate::workspace::Location;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// Withdraw the trust, and every permission that was granted "always" for this project
    #[arg(long)]
    revoke: bool,
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    let paths = Paths::discover()?;
    let root = Location::of(&arguments.workdir, &paths)?.root;
    let file = config::project_file(&root);
    let text = if arguments.revoke {
        config::revoke(&paths, &root)?;
        if paths.database().exists() {
            Store::open(&paths.database())?.forget_rules(&root)?;
        }
        format!("{} is no longer trusted, and has no saved permissions.", root.display())
    } else {
        let shown = |(file, content): (PathBuf, String)| {
            format!("{}\n\nTrusted {}, until it changes.", content.replace("\r\n", "\n").trim(), file.display())
        };
        Vec::from_iter(config::trust(&paths, &root)?.into_iter().map(shown)).join("\n\n")
    };
    Ok(Printed::new(text, json!({"file": file, "trusted": !arguments.revoke})))
}
