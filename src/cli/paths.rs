//! `muster paths`

use super::Printed;
use crate::config::Paths;
use crate::protocol::Result;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<Printed> {
    let paths = Paths::discover()?;
    let rows = [
        ("config", paths.config.clone()),
        ("state", paths.state.clone()),
        ("database", paths.database()),
        ("memory", paths.memories()),
        ("knowledge", paths.knowledge()),
        ("personas", paths.personas()),
        ("skills", paths.skills()),
        ("tools", paths.tools(None)),
        ("memos", paths.memos()),
        ("checkpoints", paths.checkpoints()),
        ("workspaces", paths.projects()),
        ("models", paths.models()),
    ];
    let rows = rows.map(|(name, path)| (name, path.display().to_string()));
    let text: String = rows.iter().map(|(name, path)| format!("{name:<11} {path}\n")).collect();
    Ok(Printed::new(text, rows.into_iter().collect()))
}
