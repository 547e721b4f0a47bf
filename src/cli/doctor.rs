//! `muster doctor`: what is set up and what is not, each with its remedy. It makes no paid call, and starts no agent.

use super::{Printed, runtime};
use crate::agent::{Kind, Profile};
use crate::config::{self, Config, KeySource, Paths, Settings, Trust, variable};
use crate::protocol::{Context, Error, Level, Result, Tone, text};
use crate::provider::{self, Model};
use crate::store::Store;
use crate::workspace::Location;
use serde_json::json;
use std::io::IsTerminal;

const LITTLE_DISK: u64 = 2_000_000_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {}

struct Finding {
    tone: Tone,
    text: String,
    remedy: Option<String>,
}

fn fine(text: impl Into<String>) -> Finding {
    Finding { tone: Tone::Success, text: text.into(), remedy: None }
}

fn found(tone: Tone, text: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Finding { tone, text: text.into(), remedy: Some(remedy.into()) }
}

fn failed(tone: Tone, error: Error) -> Finding {
    Finding { tone, text: error.message, remedy: error.hint }
}

pub fn run(_: Arguments) -> Result<Printed> {
    let paths = Paths::discover()?;
    let loaded =
        Location::of(".".as_ref(), &paths).and_then(|here| Config::load(&paths, &here.root, &Trust::default()));
    let mut findings = Vec::new();
    let mut note =
        |area: &'static str, more: Vec<Finding>| findings.extend(more.into_iter().map(|finding| (area, finding)));
    let runtime = runtime()?;
    match loaded {
        Err(error) => note("settings", vec![failed(Tone::Error, error)]),
        Ok(Config { settings, warnings, .. }) => runtime.block_on(async {
            note(
                "settings",
                warnings
                    .into_iter()
                    .chain(Profile::faults(&settings))
                    .map(|it| failed(Tone::Warning, Error::new(it)))
                    .collect(),
            );
            note("providers", providers(&settings).await);
            note("agents", agents(&settings));
            note("sandbox", vec![sandbox(settings.sandbox.level).await]);
        }),
    }
    note("keyring", vec![runtime.block_on(keyring())]);
    runtime.shutdown_background();
    note("git", vec![git()]);
    note("storage", vec![storage(&paths).unwrap_or_else(|error| failed(Tone::Error, error))]);
    note("terminal", vec![terminal()]);

    let line = |(area, Finding { tone, text, remedy }): &(&str, Finding)| {
        let mark = ["·", "✓", "!", "✗"][*tone as usize];
        format!(
            "{mark} {area:<10} {text}\n{}",
            remedy.as_ref().map(|remedy| format!("{:13}{remedy}\n", "")).unwrap_or_default()
        )
    };
    let fields = |(area, it): &(&str, Finding)| json!({"area": area, "status": it.tone, "finding": it.text, "remedy": it.remedy});
    let code = findings.iter().any(|(_, finding)| finding.tone == Tone::Error).into();
    Ok(Printed {
        code,
        ..Printed::new(findings.iter().map(line).collect::<String>(), findings.iter().map(fields).collect())
    })
}

async fn providers(settings: &Settings) -> Vec<Finding> {
    let severity = if settings.agent == "muster" { Tone::Error } else { Tone::Info };
    let default = Model::resolve(settings, None);
    let (models, mut findings) = (provider::list(settings).await, Vec::new());
    for (name, table) in
        provider::names(settings).into_iter().filter_map(|name| Some((name, provider::table(settings, name)?)))
    {
        let is_default = default.as_ref().is_ok_and(|model| model.name.split('/').next() == Some(name));
        let (tone, source) = (if is_default { severity } else { Tone::Warning }, KeySource::of(&table));
        let is_chosen = is_default
            || settings.providers.get(name).is_some_and(|own| {
                own.base_url.is_some()
                    || own.api_key_env.is_some()
                    || own.api_key_command.is_some()
                    || own.key_store.is_some()
            });
        let count = models.iter().filter(|model| model.name.split('/').next() == Some(name)).count();
        findings.push(match config::api_key(name, &table).await {
            Err(error) if is_chosen => failed(tone, error),
            Ok(Some(_)) => fine(format!("{name}: a key from {source}")),
            Ok(None) if (is_chosen || count > 0) && provider::answers(settings, name).await => {
                fine(format!("{name}: answers, with {}", text::count(count, "model")))
            }
            Ok(None) if is_chosen => found(
                tone,
                format!("{name}: the server does not answer"),
                format!("Start it, or check providers.{name}.base_url."),
            ),
            _ => continue,
        });
    }
    for tier in settings.tiers.keys().map(ToString::to_string) {
        findings.extend(
            Model::resolve(settings, Some(&tier))
                .context(|| format!("tiers.{tier}"))
                .err()
                .map(|it| failed(Tone::Error, it)),
        );
    }
    for (name, bytes) in provider::local::library::unfinished(settings) {
        let remedy = format!("Pull it again to go on, or run `muster models rm {name}`.");
        findings.push(found(
            Tone::Warning,
            format!("an unfinished download of {name} takes {}", text::bytes(bytes)),
            remedy,
        ));
    }
    findings.push(match default {
        Ok(model) => {
            found(Tone::Info, format!("the model is {}", model.name), "`muster models test` makes a real call to it.")
        }
        Err(error) => failed(severity, error),
    });
    findings
}

fn agents(settings: &Settings) -> Vec<Finding> {
    let chosen = Kind::named(&settings.agent, settings);
    let finding = |profile: Profile| {
        let is_chosen = chosen.as_ref().is_ok_and(|kind| kind.name() == profile.name);
        match profile.command() {
            Ok(command) => fine(format!("{}: {}", profile.name, command[0])),
            Err(error) => failed(if is_chosen { Tone::Error } else { Tone::Info }, error),
        }
    };
    let findings =
        Vec::from_iter(Profile::names(settings).filter_map(|name| Profile::named(name, settings)).map(finding));
    findings.into_iter().chain(chosen.err().map(|error| failed(Tone::Error, error))).collect()
}

async fn sandbox(limit: Level) -> Finding {
    let level = crate::process::level(limit).await;
    let remedy = match which::which("bwrap") {
        _ if level == limit => "Raise sandbox.level.",
        Ok(_) => {
            "bubblewrap is there and cannot start. Allow it user namespaces; on Ubuntu that takes an AppArmor profile."
        }
        Err(_) => "Install bubblewrap.",
    };
    if level == Level::Full {
        fine("level full")
    } else {
        found(Tone::Warning, format!("level {}", level.name()), remedy)
    }
}

async fn keyring() -> Finding {
    let remedy = "Give keys by a variable or api_key_command, or with `muster auth login PROVIDER --file`.";
    config::check_keyring()
        .await
        .map_or_else(|error| found(Tone::Info, format!("none: {}", error.message), remedy), |()| fine("it answers"))
}

fn git() -> Finding {
    let ask = |arguments: &[&str]| {
        let output =
            std::process::Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    match (ask(&["--version"]), ask(&["var", "GIT_COMMITTER_IDENT"])) {
        (None, _) => found(Tone::Warning, "it is not installed, so nothing can be committed", "Install git."),
        (Some(version), None) => found(
            Tone::Warning,
            format!("{version} does not know who you are"),
            "Set user.name and user.email with `git config --global`.",
        ),
        (Some(version), Some(_)) => fine(version),
    }
}

fn storage(paths: &Paths) -> Result<Finding> {
    let writable =
        |error: Error| Error { hint: error.hint.or(Some("Make it writable, or set MUSTER_HOME.".into())), ..error };
    Paths::create(&paths.state).and_then(|()| Store::open(&paths.database())?.check()).map_err(writable)?;
    let free = crate::config::free_disk(&paths.state)?;
    let text = format!("{}, with {:.1} GB free", paths.state.display(), free as f64 / 1e9);
    Ok(if free < LITTLE_DISK { found(Tone::Warning, text, "Run `muster clean --all`.") } else { fine(text) })
}

fn terminal() -> Finding {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable).unwrap_or_default().to_lowercase();
    let size = rustix::termios::tcgetwinsize(std::io::stdin()).ok().map(|size| (size.ws_col, size.ws_row));
    match (variable("TERM").filter(|name| name != "dumb"), size) {
        _ if !std::io::stdin().is_terminal() => found(Tone::Info, "there is none", "`muster run` works without one."),
        (None, _) => found(Tone::Warning, "TERM is not set, or is dumb", "Set it, for example to xterm-256color."),
        _ if !locale.replace('-', "").contains("utf8") => {
            found(Tone::Warning, "the locale is not UTF-8", "Set LANG, for example to C.UTF-8.")
        }
        (_, Some((columns, rows))) if columns < 80 || rows < 24 => {
            found(Tone::Warning, format!("it is {columns}×{rows}"), "Make it 80×24 or larger.")
        }
        (Some(name), _) => fine(name),
    }
}
