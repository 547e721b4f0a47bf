//! `muster models`

use super::{Printed, say, setup, with_engine};
use crate::protocol::{ModelChoice, Probe, Result, text};
use serde_json::json;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the models of each provider that has its key, or that answers on this machine (the default)
    List,
    /// Make two real calls: one for a reply, and one for a tool call
    Test {
        /// By default the one that a new task would use
        #[arg(value_name = "PROVIDER/MODEL")]
        model: Option<String>,
    },
    /// Fetch the latest limits and prices
    Update,
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    with_engine(setup()?, async |client| match arguments.action.unwrap_or(Action::List) {
        Action::List => {
            let (models, overview) = tokio::join!(client.models(".".into()), client.overview(".".into()));
            Ok(list(&models?, overview?.model.ok().as_deref()))
        }
        Action::Test { model } => client.test_model(".".into(), model).await.map(test),
        Action::Update => {
            let count = client.update_catalogue(".".into()).await?;
            Ok(Printed::new(format!("The catalogue lists {}.", text::count(count, "model")), json!({"models": count})))
        }
    })
}

fn list(models: &[ModelChoice], default: Option<&str>) -> Printed {
    if models.is_empty() {
        say("No provider has a key, and no local server answers. See `muster auth status`.");
    }
    let width = models.iter().map(|model| model.name.len()).max().unwrap_or(0);
    let is_default = |model: &ModelChoice| default == Some(&*model.name);
    let row = |model: &ModelChoice| {
        format!("{} {:width$}  {}\n", if is_default(model) { '*' } else { ' ' }, model.name, model.facts())
    };
    let fields = |model: &ModelChoice| {
        let (input, output) = model.usd_per_million.unzip();
        json!({"model": model.name, "default": is_default(model), "context": model.context, "inputUsdPerMillion": input, "outputUsdPerMillion": output})
    };
    Printed::new(models.iter().map(row).collect::<String>(), models.iter().map(fields).collect())
}

/// A model that cannot call tools can still chat, so that is reported and is no error.
fn test(Probe { model, answer, millis, tool_fault }: Probe) -> Printed {
    let tools = tool_fault
        .as_ref()
        .map_or("✓ It called the tool as asked.".into(), |fault| format!("✗ The tool call failed: {fault}."));
    let text = format!("✓ {model} answered in {}: {}\n{tools}", text::duration(millis), text::headline(&answer, 80));
    Printed::new(
        text,
        json!({"model": model, "answer": answer, "durationMs": millis, "toolCall": tool_fault.is_none(), "toolError": tool_fault}),
    )
}
