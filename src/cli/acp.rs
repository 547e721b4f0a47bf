//! `muster acp`

use super::run::{AGENT_HELP, EFFORT_HELP, MODEL_HELP, Powers};
use super::{Printed, budget, interrupted, with_engine};
use crate::protocol::{Effort, Options, Result};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[arg(long, value_name = "NAME", help = AGENT_HELP)]
    agent: Option<String>,
    #[arg(long, value_name = "PROVIDER/MODEL", help = MODEL_HELP)]
    model: Option<String>,
    #[arg(long, value_name = "LEVEL", help = EFFORT_HELP)]
    effort: Option<Effort>,
    #[command(flatten)]
    limits: budget::Limits,
    #[command(flatten)]
    powers: Powers,
}

pub fn run(Arguments { agent, model, effort, limits, powers }: Arguments) -> Result<Printed> {
    let options = Options { agent, model, effort, ceilings: limits.ceilings(), ..Options::default() };
    with_engine(powers.setup(".".as_ref())?, async |client| {
        tokio::select! { served = crate::host::acp::serve(client.clone(), options) => served?, () = interrupted()? => {} }
        Ok(Printed::new("", serde_json::Value::Null))
    })
}
