//! What lies behind `use`: Muster's own further tools, MCP servers, skills, and the tools that agents have made.

pub mod consulting;
mod door;
pub mod made;
mod mcp;
mod notes;
mod outside;
mod servers;
mod skills;

pub use door::{Use, describe, spec};
pub use servers::Servers;
pub use skills::expand_command;

use super::{Context, parse};
use crate::config::extensions::Extensions;
use crate::config::{Paths, Settings, Trust};
use crate::protocol::{FurtherKind, FurtherTool, HostTool, Outcome, Result, TaskHandle, ToolSpec, text};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::sync::Arc;

static BUILT_IN: [&BuiltIn; 24] = [
    &consulting::HISTORY_SEARCH,
    &consulting::HISTORY_EXPAND,
    &consulting::KNOWLEDGE_SEARCH,
    &consulting::KNOWLEDGE_READ,
    &consulting::MEMORY_SEARCH,
    &consulting::REMEMBER,
    &consulting::CREATE_PERSONA,
    &consulting::COMMIT,
    &consulting::SCHEDULE,
    &consulting::SCHEDULES,
    &made::MAKE_TOOL,
    &outside::WEB_FETCH,
    &outside::WEB_SEARCH,
    &outside::GITHUB,
    &outside::OPEN_LINK,
    &outside::NOTIFY,
    &outside::WEATHER,
    &outside::TIME,
    &notes::VAULT_LIST,
    &notes::VAULT_READ,
    &notes::VAULT_SEARCH,
    &notes::MEMO_ADD,
    &notes::MEMOS,
    &mcp::MCP_GET,
];

/// In bytes, for all that is installed.
const LISTED: usize = 600;
/// In bytes, of one result.
const PAGE: usize = 30_000;

pub struct BuiltIn {
    name: &'static str,
    /// Its first sentence is in every request.
    description: &'static str,
    /// Each one's name, type and description. The name of an optional one ends in `?`.
    parameters: &'static [(&'static str, &'static str, &'static str)],
    /// Plan mode allows it.
    only_looks: bool,
    is_for_sub_agents: bool,
    /// What the user must set before it is offered.
    lacks: fn(&Kit) -> Option<&'static str>,
    /// Absent where the engine answers it.
    run: Option<Run>,
}

type Run = for<'a> fn(Value, &'a Context) -> BoxFuture<'a, Result<Outcome>>;

impl BuiltIn {
    const LOOKING: Self = Self {
        name: "",
        description: "",
        parameters: &[],
        only_looks: true,
        is_for_sub_agents: true,
        lacks: |_| None,
        run: None,
    };
    const ACTING: Self = Self { only_looks: false, is_for_sub_agents: false, ..Self::LOOKING };

    pub fn spec(&self) -> ToolSpec {
        let property = |(name, kind, about): &(&str, &str, &str)| {
            (name.trim_end_matches('?').to_owned(), json!({"type": kind, "description": about}))
        };
        let required =
            Vec::from_iter(self.parameters.iter().map(|(name, ..)| name).filter(|name| !name.ends_with('?')));
        let schema = json!({"type": "object", "properties": Value::from_iter(self.parameters.iter().map(property)), "required": required});
        ToolSpec { name: self.name.into(), description: self.description.into(), schema }
    }

    pub async fn consult(&self, arguments: Value, task: &TaskHandle) -> Result<Outcome> {
        task.consult(parse(json!({"name": self.name, "arguments": arguments}))?).await
    }

    fn brief(&self) -> &str {
        self.description.split_inclusive(". ").next().unwrap_or_default().trim()
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.iter().map(|tool| tool.name)
}

/// Absent for a name that is not built in.
pub fn only_looks(name: &str) -> Option<bool> {
    built_in(name).map(|tool| tool.only_looks)
}

fn built_in(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().copied().find(|tool| tool.name == name)
}

/// What one turn has behind `use`.
pub struct Kit {
    pub settings: Settings,
    pub paths: Paths,
    pub root: PathBuf,
    pub extensions: Extensions,
    pub is_sub_agents: bool,
    /// `bash` is among the tools on offer.
    pub runs_commands: bool,
    /// These three are the host's, where the task has one.
    pub withheld: Vec<String>,
    pub host_tools: Vec<HostTool>,
    pub instructions: Option<String>,
    servers: Arc<Servers>,
}

impl Kit {
    /// It reads files, and starts nothing.
    pub fn gather(settings: Settings, paths: &Paths, root: &Path, trust: &Trust, servers: Arc<Servers>) -> Self {
        let mut extensions = Extensions::find(paths, root, trust, &settings);
        if !extensions.servers.contains_key(servers::BROWSER) {
            extensions.servers.extend(servers::browser().map(|table| (servers::BROWSER.into(), Ok(table))));
        }
        Self {
            settings,
            paths: paths.clone(),
            root: root.into(),
            extensions,
            is_sub_agents: false,
            runs_commands: true,
            withheld: Vec::new(),
            host_tools: Vec::new(),
            instructions: None,
            servers,
        }
    }

    /// In the order in which a name is looked up, apart from the built-in ones, which go first.
    pub fn all(&self) -> Vec<FurtherTool> {
        let row = |name: &str, kind, about: &str, obstacle| FurtherTool {
            name: name.into(),
            kind,
            about: about.into(),
            obstacle,
        };
        let servers = self.extensions.servers.iter().map(|(name, table)| {
            let about = table.as_ref().ok().and_then(|table| table.description.as_deref()).unwrap_or("An MCP server");
            row(name, FurtherKind::Mcp, about, table.as_ref().err().map(ToString::to_string))
        });
        let skills = self.extensions.skills.iter().map(|(name, skill)| {
            row(
                name,
                FurtherKind::Skill,
                &skill.description,
                skill.is_users_alone.then(|| "it is only a slash command".into()),
            )
        });
        let own = self.built_in().map(|tool| {
            row(tool.name, FurtherKind::BuiltIn, tool.brief(), (tool.lacks)(self).map(|it| format!("it needs {it}")))
        });
        let all = made::all(self).into_iter().chain(servers).chain(skills).chain(own);
        all.filter(|tool| !self.withholds(&tool.name)).collect()
    }

    fn built_in(&self) -> impl Iterator<Item = &'static BuiltIn> {
        BUILT_IN
            .iter()
            .copied()
            .filter(|tool| (tool.is_for_sub_agents || !self.is_sub_agents) && !self.withholds(tool.name))
    }

    /// A server's tools go with it.
    fn withholds(&self, name: &str) -> bool {
        let server = mcp::split(name, self).map(|(server, _)| server);
        self.withheld.iter().any(|withheld| withheld == name || Some(&**withheld) == server)
    }

    /// For the system prompt.
    pub fn listing(&self) -> String {
        let line = |tool: &BuiltIn| {
            let required =
                Vec::from_iter(tool.parameters.iter().map(|(name, ..)| *name).filter(|name| !name.ends_with('?')));
            let more = (required.len() < tool.parameters.len()).then_some("…");
            format!(
                "\n- {}({}): {}",
                tool.name,
                Vec::from_iter(required.into_iter().chain(more)).join(", "),
                tool.brief()
            )
        };
        self.built_in().filter(|tool| (tool.lacks)(self).is_none()).map(line).collect()
    }

    /// What is installed, in a space that does not grow with it. Absent if nothing is.
    pub fn installed(&self) -> Option<String> {
        let mut all = self.all();
        all.retain(|tool| tool.kind != FurtherKind::BuiltIn && tool.obstacle.is_none());
        let share = LISTED.checked_div(all.len())?;
        let line = |tool: &FurtherTool| match share.saturating_sub(tool.name.len() + 8) {
            ..20 => format!("\n- {}", tool.name),
            room => {
                format!("\n- {}: {}", tool.name, &tool.about[..tool.about.floor_char_boundary(room)].replace('\n', " "))
            }
        };
        let mut size = 0;
        let lines = Vec::from_iter(all.iter().map(line).take_while(|line| (size += line.len(), size <= LISTED).1));
        let more = (lines.len() < all.len())
            .then(|| format!("\n- and {} more, which any word as `name` finds", all.len() - lines.len()));
        Some(format!(
            "Installed, through `use` too. Give only the name to read a skill, or to see a server's tools:{}{}",
            lines.concat(),
            more.unwrap_or_default()
        ))
    }
}

fn found(count: usize, text: String) -> Outcome {
    Outcome::ok(
        format!("{count} found"),
        if count == 0 { "Nothing was found.".into() } else { text::abridge(&text, PAGE) },
    )
}
