//! `muster tool`

use super::{Printed, say, setup, with_engine};
use crate::engine::Setup;
use crate::protocol::{FurtherTool, Reach, Result, text};
use serde_json::json;
use std::path::PathBuf;
use unicode_width::UnicodeWidthStr;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".", global = true)]
    workdir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the self-made tools, MCP servers, skills and built-in tools (the default)
    List,
    /// Print a self-made tool's source, a skill, or what a server offers, which starts it
    Show { name: String },
    /// Run a self-made tool's tests, and register its present source
    Accept {
        name: String,
        /// For all projects
        #[arg(long)]
        everywhere: bool,
        /// Run the tests unconfined
        #[arg(long)]
        no_sandbox: bool,
    },
    /// Delete a self-made tool, or its draft if it has one
    Rm { name: String },
}

pub fn run(Arguments { action, workdir }: Arguments) -> Result<Printed> {
    let no_sandbox = matches!(action, Some(Action::Accept { no_sandbox: true, .. }));
    with_engine(Setup { no_sandbox, ..setup()? }, async |client| match action.unwrap_or(Action::List) {
        Action::List => {
            client.overview(workdir.clone()).await?.warnings.iter().for_each(say);
            let all = client.further_tools(workdir).await?;
            let width = all.iter().map(|tool| tool.name.width()).max().unwrap_or(0);
            let row = |FurtherTool { name, kind, about, obstacle }: &FurtherTool| {
                let obstacle = obstacle.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
                format!("{}  {:9}  {}{obstacle}\n", text::padded(name, width), kind.name(), text::headline(about, 80))
            };
            Ok(Printed::new(String::from_iter(all.iter().map(row)), json!(all)))
        }
        Action::Show { name } => {
            client.overview(workdir.clone()).await?.warnings.iter().for_each(say);
            let text = client.describe_tool(workdir, name.clone()).await?;
            Ok(Printed::new(&text, json!({"name": name, "text": text})))
        }
        Action::Accept { name, everywhere, .. } => {
            let said = client
                .accept_tool(workdir, name.clone(), Some(if everywhere { Reach::User } else { Reach::Project }))
                .await?;
            Ok(Printed::new(said, json!({"name": name, "accepted": true})))
        }
        Action::Rm { name } => client
            .remove_tool(workdir, name.clone())
            .await
            .map(|()| Printed::new(format!("Deleted {name}."), json!({"name": name, "deleted": true}))),
    })
}
