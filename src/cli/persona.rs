//! `muster persona`

use super::{Printed, run, setup, with_engine};
use crate::protocol::{Character, Persona, Result, TaskId, text};
use serde_json::{Value, json};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List your personas with their tasks, and the templates (the default)
    List,
    /// Write a persona's file
    Create {
        name: String,
        /// The template that gives the role and the voice
        #[arg(long, value_name = "NAME")]
        template: Option<String>,
        /// What it does
        #[arg(long)]
        role: Option<String>,
        /// How it speaks
        #[arg(long)]
        voice: Option<String>,
    },
    /// Go on with a persona's conversation, in this project
    Say {
        name: String,
        /// `-` reads it from stdin
        message: String,
        #[command(flatten)]
        flags: Box<run::Flags>,
    },
    /// Give a task to a persona; without one, to none
    Assign { task: i64, name: Option<String> },
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    match arguments.action.unwrap_or(Action::List) {
        Action::List => {
            let all = with_engine(setup()?, async |client| client.personas().await)?;
            Ok(Printed::new(String::from_iter(all.iter().map(row)), all.iter().map(fields).collect()))
        }
        Action::Create { name, template, role, voice } => {
            let character = Character { name, role: role.unwrap_or_default(), voice: voice.unwrap_or_default() };
            let persona = with_engine(setup()?, async |client| client.create_persona(character, template).await)?;
            Ok(Printed::new(format!("{}To open it: muster --persona {}", row(&persona), persona.id), fields(&persona)))
        }
        Action::Say { name, message, flags } => {
            let met = with_engine(setup()?, async |client| client.meet(std::env::current_dir()?, name).await)?;
            Ok(run::resume(met.task, run::Next::Message(message), *flags))
        }
        Action::Assign { task, name } => {
            with_engine(setup()?, async |client| client.assign(TaskId(task), name.clone()).await)?;
            let owner = name.as_deref().unwrap_or("no persona");
            Ok(Printed::new(
                format!("Task {task} belongs to {owner}."),
                json!({"task": task.to_string(), "persona": name}),
            ))
        }
    }
}

fn row(persona: &Persona) -> String {
    let tasks = Vec::from_iter(persona.tasks.iter().map(TaskId::to_string));
    let facts = [
        Some(persona.file.as_ref().map_or("a template".into(), |file| file.display().to_string())),
        persona.conversation.map(|task| format!("its conversation is task {task}")),
        (!tasks.is_empty()).then(|| format!("it owns {}", text::some_of(&tasks))),
    ];
    let about =
        persona.character.as_ref().map_or_else(|error| format!("✗ {error}"), |it| text::headline(&it.role, 200));
    format!("{}  ({})\n    {about}\n", persona.id, Vec::from_iter(facts.into_iter().flatten()).join("; "))
}

fn fields(persona: &Persona) -> Value {
    let (character, tasks) =
        (persona.character.as_ref().ok(), Vec::from_iter(persona.tasks.iter().map(TaskId::to_string)));
    json!({"id": persona.id, "name": character.map(|it| &it.name), "role": character.map(|it| &it.role), "voice": character.map(|it| &it.voice),
        "file": persona.file, "conversation": persona.conversation.map(|it| it.to_string()), "tasks": tasks,
        "error": persona.character.as_ref().err().map(ToString::to_string)})
}
