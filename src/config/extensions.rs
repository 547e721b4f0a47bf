//! Finds skills and MCP servers: the user's own, and those of a project that are trusted.

use super::{McpTable, Paths, Settings, Trust, files};
use crate::protocol::{Context, Error, Result, text};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Below the home folder and the project's alike. Of two skills with one name, the later wins.
const SKILL_FOLDERS: [&str; 2] = [".claude/skills", ".agents/skills"];

#[derive(Default)]
pub struct Extensions {
    pub skills: BTreeMap<String, Skill>,
    pub servers: BTreeMap<String, Result<McpTable>>,
    pub warnings: Vec<String>,
}

pub struct Skill {
    pub description: String,
    pub body: String,
    pub folder: PathBuf,
    /// `disable-model-invocation`: it is only a slash command.
    pub is_users_alone: bool,
}

impl Extensions {
    pub fn find(paths: &Paths, root: &Path, trust: &Trust, settings: &Settings) -> Self {
        let own = SKILL_FOLDERS.iter().map(|folder| paths.home.join(folder)).chain([paths.skills()]);
        let own = Vec::from_iter(own.flat_map(|folder| skills_in(&folder)));
        let [trusted, mut withheld] = trust.sort(paths, root, of_project(root));
        withheld.retain(|file| !own.contains(file));
        let mut found = Self::default();
        for (file, content) in own.into_iter().chain(trusted) {
            let taken = match file.ends_with(".mcp.json") {
                true => servers(&content).map(|servers| found.servers = servers),
                false => skill(&file, &content).map(|(name, skill)| drop(found.skills.insert(name, skill))),
            };
            found
                .warnings
                .extend(taken.context(|| format!("Ignored {}", file.display())).err().map(|it| it.to_string()));
        }
        found.servers.extend(settings.mcp.iter().map(|(name, table)| (name.clone(), Ok(table.clone()))));
        let names =
            Vec::from_iter(withheld.iter().map(|(file, _)| file.strip_prefix(root).unwrap_or(file).to_string_lossy()));
        if !names.is_empty() {
            found.warnings.push(format!(
                "Not trusted, so ignored: {}. Read them, then run `muster trust`.",
                text::some_of(&names)
            ));
        }
        found
    }
}

/// The files that need trust, with their text.
pub(super) fn of_project(root: &Path) -> Vec<(PathBuf, String)> {
    let skills = SKILL_FOLDERS.iter().flat_map(|folder| skills_in(&root.join(folder)));
    load(root.join(".mcp.json")).into_iter().chain(skills).collect()
}

fn skills_in(folder: &Path) -> Vec<(PathBuf, String)> {
    let main = |skill: std::fs::DirEntry| {
        ["SKILL.md", "skill.md", "Skill.md", "SKILL.MD"].iter().find_map(|name| load(skill.path().join(name)))
    };
    let mut all = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().filter_map(main));
    all.sort();
    all
}

/// One that cannot be read has no text, and is refused for that.
fn load(file: PathBuf) -> Option<(PathBuf, String)> {
    let text = files::read_if_there(&file).transpose()?.unwrap_or_default();
    Some((file, text.replace("\r\n", "\n")))
}

fn skill(file: &Path, content: &str) -> Result<(String, Skill)> {
    let parts = pattern!(r"(?s)\A\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\z)(.*)").captures(content);
    let (_, [front, body]) = parts
        .ok_or_else(|| {
            Error::new("it has no front matter between two lines of ---, is over 1 MiB, or is not in UTF-8 or UTF-16")
        })?
        .extract();
    // Only these are read, each by itself: people leave colons unquoted, which YAML refuses.
    let field = |name: &str| {
        let mut lines = front.lines().skip_while(|line| !line.starts_with(&format!("{name}:")));
        let first = &lines.next()?[name.len() + 1..];
        let value = Vec::from_iter(
            [first].into_iter().chain(lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']))),
        )
        .join("\n");
        let is_marked = value.trim_start().starts_with(['"', '\'', '|', '>']);
        let parsed = is_marked.then(|| files::yaml(&format!("it:{value}"))).flatten();
        let value = parsed.and_then(|all| Some(all["it"].as_str()?.to_owned())).unwrap_or(value);
        Some(Vec::from_iter(value.split_whitespace()).join(" ")).filter(|value| !value.is_empty())
    };
    let folder = file.parent().unwrap_or(file);
    let name = field("name").unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into());
    let name = name.to_lowercase().replace([' ', '/', ':'], "-");
    let description = field("description").ok_or_else(|| Error::new("its front matter has no description"))?;
    let is_users_alone = field("disable-model-invocation").is_some_and(|it| it.eq_ignore_ascii_case("true"));
    Ok((name, Skill { description, body: body.trim().into(), folder: folder.into(), is_users_alone }))
}

fn servers(content: &str) -> Result<BTreeMap<String, Result<McpTable>>> {
    #[derive(Deserialize)]
    struct File {
        #[serde(rename = "mcpServers")]
        servers: BTreeMap<String, Server>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Server {
        r#type: String,
        command: Option<String>,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        url: Option<String>,
        headers: BTreeMap<String, String>,
    }
    let table = |Server { r#type, command, args, env, url, headers }| match &*r#type {
        "" | "stdio" | "http" | "streamable-http" => Ok(McpTable {
            command: command.into_iter().chain(args).collect(),
            env,
            url,
            headers,
            ..McpTable::default()
        }),
        other => Err(Error::new(format!("its type is `{other}`")).hint("Muster speaks stdio and streamable HTTP.")),
    };
    Ok(serde_json::from_str::<File>(content)?.servers.into_iter().map(|(name, server)| (name, table(server))).collect())
}

/// Fills in `${VAR}` and `${VAR:-default}`.
pub fn expand(written: &str) -> Result<String> {
    let mut unset = None;
    let filled = pattern!(r"\$\{(\w+)(?::-([^}]*))?\}").replace_all(written, |found: &regex::Captures| {
        let value = super::variable(&found[1]).or(found.get(2).map(|default| default.as_str().into()));
        value.unwrap_or_else(|| unset.insert(found[1].to_owned()).clone())
    });
    unset.map_or(Ok(filled.into()), |name| Err(Error::new(format!("it needs {name}, which is not set"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn front_matter_is_read_as_people_write_it() {
        for (front, name, description) in [
            ("name: pdf\ndescription: Use when: a PDF is named # or not", "pdf", "Use when: a PDF is named # or not"),
            ("description: >-\n  Two\n\n  lines\nlicense: MIT", "my-skill", "Two lines"),
            (
                "name: 'Big Name'\nmetadata:\n  description: no\ndescription: \"It's \\\"so\\\"\"",
                "big-name",
                "It's \"so\"",
            ),
            ("description: Goes\n  on", "my-skill", "Goes on"),
        ] {
            let (found, skill) =
                skill("My skill/SKILL.md".as_ref(), &format!("---\n{front}\n---\nBody\n---\nMore\n")).unwrap();
            assert_eq!((&*found, &*skill.description, &*skill.body), (name, description, "Body\n---\nMore"));
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::garbled;

    proptest::proptest! {
        #[test]
        fn a_skills_name_is_one_word(text in garbled(&["---\nname: My skill\ndescription: >\n  Does: a thing\n---\nBody\n"])) {
            assert!(skill("a/SKILL.md".as_ref(), &text).into_iter().all(|(name, _)| !name.contains([' ', '/', '\n'])));
        }
    }
}
