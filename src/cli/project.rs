//! `muster project`

use super::{Printed, setup, with_engine};
use crate::protocol::{Need, Result};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
    /// Put everything on the card in force
    #[arg(long)]
    accept: bool,
}

pub fn run(Arguments { workdir, accept }: Arguments) -> Result<Printed> {
    let card = with_engine(setup()?, async |client| {
        if accept {
            let open = client.card(workdir.clone()).await?.needs.into_iter().filter(|need| !need.is_in_force);
            client.save_card(workdir.clone(), open.map(|need| Need { is_in_force: true, ..need }).collect()).await?;
        }
        client.card(workdir.clone()).await
    })?;
    let row = |need: &Need| {
        format!(
            "[{}] {:<5}  {}  ({})\n",
            if need.is_in_force { 'x' } else { ' ' },
            need.kind.name(),
            need.value,
            need.note
        )
    };
    let rows: String = card.needs.iter().map(row).collect();
    let rows = if rows.is_empty() { "Nothing was detected.\n".into() } else { rows };
    let advice = if card.needs.iter().all(|need| need.is_in_force) {
        ""
    } else {
        "To put all of it in force: muster project --accept\n"
    };
    let need =
        |need: &Need| json!({"kind": need.kind, "value": need.value, "note": need.note, "inForce": need.is_in_force});
    let fields = json!({"file": card.file, "needs": Vec::from_iter(card.needs.iter().map(need))});
    Ok(Printed::new(format!("{rows}\n{advice}Your settings for this project: {}", card.file.display()), fields))
}
