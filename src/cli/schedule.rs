//! `muster schedule`

use super::{Printed, run, say, setup, with_engine};
use crate::protocol::{Assignment, Briefing, Options, Result, Schedule, ScheduleId, Timing};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run a task later, or regularly. Its change waits for your review
    Add(Box<Addition>),
    /// List the schedules of all projects, soonest first (the default)
    List,
    /// Delete a schedule. A run that has begun goes on
    Cancel { id: i64 },
}

#[derive(clap::Args)]
#[group(skip)]
struct Addition {
    /// What to do
    task: String,
    /// Such as 17:30, '2031-03-04 09:00', or 20m from now; with --every, the first run
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Such as 30m, 1d or 2w
    #[arg(long, value_name = "SPAN")]
    every: Option<String>,
    /// Five fields, such as '0 9 * * mon-fri'
    #[arg(long, value_name = "PATTERN")]
    cron: Option<String>,
    /// Such as Europe/Berlin; by default yours
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// Have this persona speak first, in its own conversation
    #[arg(long, value_name = "NAME")]
    persona: Option<String>,
    /// Brief the persona from weather:PLACE, memory or knowledge:FOLDER; repeatable
    #[arg(long, value_name = "SOURCE", value_parser = briefing)]
    brief: Vec<Briefing>,
    #[arg(long, value_name = "NAME", help = run::AGENT_HELP)]
    agent: Option<String>,
    #[arg(long, value_name = "PROVIDER/MODEL", help = run::MODEL_HELP)]
    model: Option<String>,
    /// Allow this without asking, in its runs alone; repeatable
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    #[command(flatten)]
    limits: super::budget::Limits,
    /// Work in this folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    workdir: PathBuf,
}

fn briefing(text: &str) -> Result<Briefing, &'static str> {
    match text.split_once(':').unwrap_or((text, "")) {
        ("memory", "") => Ok(Briefing::Memory),
        ("weather", place) if !place.is_empty() => Ok(Briefing::Weather(place.into())),
        ("knowledge", folder) if !folder.is_empty() => Ok(Briefing::Knowledge(folder.into())),
        _ => Err("write weather:PLACE, memory or knowledge:FOLDER"),
    }
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    with_engine(setup()?, async |client| match arguments.action.unwrap_or(Action::List) {
        Action::Add(addition) => {
            let Addition { task, at, every, cron, zone, persona, brief, agent, model, allow, limits, workdir } =
                *addition;
            let options = Options { persona, agent, model, ceilings: limits.ceilings(), ..Options::default() };
            let assignment = Assignment { prompt: task, options, allow, briefing: brief };
            let schedule = client.add_schedule(workdir, assignment, Timing { at, every, cron, zone }).await?;
            say("It runs while a workstation is open in this project, or `muster serve` runs.");
            Ok(Printed::new(schedule.to_string(), fields(&schedule)))
        }
        Action::List => {
            let all = client.schedules(None).await?;
            let rows = String::from_iter(all.iter().map(|it| format!("{it}  {}\n", it.root.display())));
            Ok(Printed::new(
                if all.is_empty() { "There are no schedules." } else { &rows },
                all.iter().map(fields).collect(),
            ))
        }
        Action::Cancel { id } => client
            .cancel_schedule(ScheduleId(id))
            .await
            .map(|it| Printed::new(format!("Cancelled schedule {id}."), fields(&it))),
    })
}

fn fields(schedule: &Schedule) -> Value {
    let Schedule { id, root, assignment, timing, .. } = schedule;
    let next = schedule.next().map(|next| next.strftime("%FT%T%:z").to_string());
    json!({"id": id.to_string(), "task": assignment.prompt, "project": root, "at": timing.at, "every": timing.every, "cron": timing.cron,
        "zone": timing.zone, "next": next, "persona": assignment.options.persona, "allow": assignment.allow})
}
