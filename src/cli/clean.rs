//! `muster clean`

use super::{Printed, setup, with_engine};
use crate::protocol::Result;
use serde_json::json;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Free every workspace that is not in use, not only down to disk_limit_gb
    #[arg(long)]
    all: bool,
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    let (before, after) = with_engine(setup()?, async |client| client.tidy(".".into(), arguments.all).await)?;
    let freed = before.saturating_sub(after);
    let text = format!("Freed {} MB. Workspaces now take {} MB.", freed / 1_000_000, after / 1_000_000);
    Ok(Printed::new(text, json!({"freedBytes": freed, "usedBytes": after})))
}
