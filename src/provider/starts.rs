//! What a new user could begin with, best first.

use super::local::library;
use super::{list, model};
use crate::config::Settings;
use crate::protocol::{Start, StartKind, text};

/// Of a server whose best model is unknown. Ollama's cloud models are left out, since they are not local.
const SHOWN: usize = 3;

/// `agents` are the external ones that are installed.
pub async fn starts(settings: &Settings, agents: Vec<String>) -> Vec<Start> {
    let (models, installed) = (list(settings).await, library::installed(settings));
    let start =
        |kind, name: &str, about: &str, note: String| Start { kind, name: name.into(), about: about.into(), note };
    let (mut paid, mut served) = (Vec::new(), Vec::new());
    for models in models.chunk_by(|a, b| a.name.split('/').next() == b.name.split('/').next()) {
        let Some(table) = models[0].name.split('/').next().and_then(|name| model::table(settings, name)) else {
            continue;
        };
        let best = models.iter().find_map(|it| Some((model::FLAGSHIPS.iter().position(|name| *name == it.name)?, it)));
        let about = if table.api_key_env.is_some() { "You have its key" } else { "Its server answers" };
        match best {
            Some((rank, it)) => paid.push((rank, start(StartKind::Model, &it.name, about, it.price()))),
            None => served.extend(
                models
                    .iter()
                    .filter(|it| !it.name.ends_with("cloud"))
                    .take(SHOWN)
                    .map(|it| start(StartKind::Model, &it.name, about, String::new())),
            ),
        }
    }
    paid.sort_by_key(|(rank, _)| *rank);
    let agents =
        agents.iter().map(|name| start(StartKind::Agent, name, "Installed, with its own login", String::new()));
    let embedded = installed.iter().filter(|it| !it.is_embedder);
    let embedded = embedded
        .map(|it| start(StartKind::Model, &it.name, "On this machine; needs no account", text::bytes(it.bytes)));
    paid.into_iter()
        .map(|(_, start)| start)
        .chain(agents)
        .chain(served)
        .chain(embedded)
        .chain(downloads(settings))
        .collect()
}

/// The suggested models that fit this machine and are not on it yet.
pub fn downloads(settings: &Settings) -> Vec<Start> {
    let (memory, installed) = (library::memory().0, library::installed(settings));
    let smallest = library::SUGGESTED[library::SUGGESTED.len() - 1].0;
    let fitting =
        library::SUGGESTED.into_iter().filter(|(source, size, _)| library::fits(*size, memory) || *source == smallest);
    let start = |(rank, (source, size, about)): (usize, (&str, f64, &str))| Start {
        kind: StartKind::Download,
        name: source.into(),
        about: if rank == 0 { format!("Recommended. {about}") } else { about.into() },
        note: format!("~{size:.1} GB"),
    };
    fitting.enumerate().map(start).filter(|start| installed.iter().all(|it| it.source != start.name)).collect()
}
