//! `muster models`

use super::{Printed, say, setup, with_engine};
use crate::protocol::{Client, Event, ModelChoice, Probe, Pull, PullStage, Result, Start, text};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the downloaded models, and those of each provider that has its key or answers here (the default)
    List,
    /// Download a model from Hugging Face, to run here with no account
    Pull {
        /// Without it, the models that suit this machine are listed
        #[arg(value_name = "OWNER/REPO[:QUANT]")]
        source: Option<String>,
    },
    /// Remove a downloaded model, with its saved states
    Rm {
        #[arg(value_name = "NAME")]
        name: String,
    },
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
        Action::Pull { source: Some(source) } => pull(client, source).await,
        Action::Pull { source: None } => client.downloads(".".into()).await.map(suggest),
        Action::Rm { name } => {
            let freed = client.remove_model(".".into(), name.clone()).await?;
            Ok(Printed::new(
                format!("Removed {name}, which freed {}.", text::bytes(freed)),
                json!({"model": name, "freedBytes": freed}),
            ))
        }
        Action::Test { model } => client.test_model(".".into(), model).await.map(test),
        Action::Update => {
            let count = client.update_catalogue(".".into()).await?;
            Ok(Printed::new(format!("The catalogue lists {}.", text::count(count, "model")), json!({"models": count})))
        }
    })
}

async fn pull(client: &Client, source: String) -> Result<Printed> {
    let (mut events, mut pulled) = (client.subscribe(Client::NOW), Box::pin(client.pull(".".into(), source)));
    let moving = ProgressStyle::with_template(
        "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left",
    )?;
    let (bar, mut interrupt) =
        (ProgressBar::no_length().with_finish(ProgressFinish::AndClear), signal(SignalKind::interrupt())?);
    let model = loop {
        let Pull { source, stage, done, total } = tokio::select! {
            model = &mut pulled => break model?,
            _ = interrupt.recv() => {
                client.stop_pull().await?;
                continue;
            }
            Some((_, event)) = events.recv() => if let Event::Pulling { pull } = event { pull } else { continue },
        };
        bar.update(|state| _ = (state.set_len(total), state.set_pos(done)));
        if bar.message() != format!("{stage:?}") {
            bar.is_hidden()
                .then(|| say(format!("{stage:?} {source} ({} of {})", text::bytes(done), text::bytes(total))));
            bar.set_style(if stage == PullStage::Downloading {
                moving.clone()
            } else {
                ProgressStyle::with_template("{msg}…")?
            });
            // What was there already says nothing of the speed.
            bar.reset_eta();
            bar.set_message(format!("{stage:?}"));
        }
    };
    let advice = if model.is_embedder { String::new() } else { format!("\nTo use it: muster --model {}", model.name) };
    let text = format!("{} is ready ({}).{advice}", model.name, model.facts());
    Ok(Printed::new(text, json!({"model": model.name, "bytes": model.bytes, "embedder": model.is_embedder})))
}

fn suggest(starts: Vec<Start>) -> Printed {
    let width = starts.iter().map(|start| start.name.len()).max().unwrap_or(0);
    let rows = String::from_iter(starts.iter().map(|it| format!("{:width$}  {:>8}  {}\n", it.name, it.note, it.about)));
    let fields = |start: &Start| json!({"source": start.name, "size": start.note, "about": start.about});
    Printed::new(
        format!("{rows}To get one of these, or any other: muster models pull OWNER/REPO"),
        starts.iter().map(fields).collect(),
    )
}

fn list(models: &[ModelChoice], default: Option<&str>) -> Printed {
    if models.is_empty() {
        say("No model was found. See `muster models pull` and `muster auth`.");
    }
    let width = models.iter().map(|model| model.name.len()).max().unwrap_or(0);
    let is_default = |model: &ModelChoice| default == Some(&*model.name);
    let row = |model: &ModelChoice| {
        format!("{} {:width$}  {}\n", if is_default(model) { '*' } else { ' ' }, model.name, model.facts())
    };
    let fields = |model: &ModelChoice| {
        let (input, output) = model.usd_per_million.unzip();
        json!({"model": model.name, "default": is_default(model), "context": model.context, "inputUsdPerMillion": input, "outputUsdPerMillion": output, "bytes": model.bytes, "embedder": model.is_embedder})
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
