//! Which program an external agent is, and what of the user's it needs.

use crate::config::{AgentTable, Settings};
use crate::process::{Belongings, Plan};
use crate::protocol::{Error, Result, text};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

static MAKERS: LazyLock<BTreeMap<String, Maker>> =
    LazyLock::new(|| toml::from_str(include_str!("makers.toml")).expect("the tests read it"));

/// For the agents that work with whichever of these they find.
const PROVIDERS: [&str; 14] = [
    "ANTHROPIC_*",
    "OPENAI_*",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "OPENROUTER_API_KEY",
    "OPENCODE_API_KEY",
    "XAI_API_KEY",
    "GROQ_API_KEY",
    "CEREBRAS_API_KEY",
    "MISTRAL_API_KEY",
    "DEEPSEEK_API_KEY",
    "MOONSHOT_API_KEY",
    "TOGETHER_API_KEY",
    "FIREWORKS_API_KEY",
];
const LARGEST_COPY: u64 = 4 << 20;

/// `makers.toml` explains the fields.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Maker {
    program: String,
    package: Option<String>,
    pub vendor: String,
    pub channel: Channel,
    pub arguments: Vec<String>,
    /// A second prompt during a turn is safe.
    pub steers: bool,
    /// Of `PROVIDER/MODEL`, where the agent takes the model's name alone.
    pub model_prefixes: Vec<String>,
    /// With the conversation's id after them, these open its own client.
    pub resume: Vec<String>,
    /// It reports the tokens of a turn's last call alone.
    pub undercounts: bool,
    takes_any_provider: bool,
    variables: Vec<String>,
    naming: Vec<String>,
    pub local: Vec<String>,
    pub armed: Vec<String>,
    trust: Option<TrustRecord>,
    pub has_sandbox: bool,
    /// Variables that turn its own sandbox off.
    pub unboxed: BTreeMap<String, String>,
    /// Variables and arguments that make it ask before each command.
    pub asking: BTreeMap<String, String>,
    pub asking_arguments: Vec<String>,
    folders: Vec<Folder>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    #[default]
    Acp,
    Claude,
    Codex,
    Pi,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct TrustRecord {
    file: String,
    /// The empty one stands for the folder.
    keys: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Folder {
    path: String,
    variable: Option<String>,
    below: String,
    copies_rest: bool,
    copies: Vec<String>,
    settings: Vec<String>,
    history: Vec<String>,
    history_by_folder: Option<String>,
    caches: Vec<String>,
    logins: Vec<String>,
    locations: BTreeMap<String, String>,
}

impl Folder {
    fn moved_to(&self) -> Option<PathBuf> {
        std::env::var_os(self.variable.as_ref()?).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    fn place(&self, home: &Path) -> PathBuf {
        self.moved_to().map_or_else(|| home.join(&self.path), |top| top.join(&self.below)).components().collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: String,
    pub(super) maker: Maker,
    table: AgentTable,
}

impl Profile {
    pub fn names(settings: &Settings) -> impl Iterator<Item = &str> {
        let configured = settings.agents.keys().filter(|name| known(name).is_none());
        MAKERS.keys().chain(configured).map(String::as_str)
    }

    /// The `[agents]` tables that can have no effect.
    pub fn faults(settings: &Settings) -> impl Iterator<Item = String> {
        settings.agents.iter().filter_map(|(name, table)| match &**name {
            "muster" | "shell" => Some(format!("Ignored: [agents.{name}], since that name is Muster's own.")),
            _ if known(name).is_some() || !table.command.is_empty() => None,
            _ => {
                let meant =
                    text::nearest(name, MAKERS.keys().map(String::as_str)).map(|name| format!(" Did you mean {name}?"));
                Some(format!("[agents.{name}] has no command.{}", meant.unwrap_or_default()))
            }
        })
    }

    pub fn named(name: &str, settings: &Settings) -> Option<Self> {
        let table = |name: &str| settings.agents.get(name).cloned();
        if let Some((name, maker)) = known(name) {
            let table = table(name).or_else(|| table(&maker.program)).unwrap_or_default();
            return Some(Self { name: name.clone(), maker: maker.clone(), table });
        }
        // Nobody can say which of its files are settings, so all that it may write is thrown away.
        let folder = |path| Folder { path, copies_rest: true, ..Folder::default() };
        let maker = Maker {
            vendor: format!("{name}'s model provider"),
            variables: vec![format!("{}_*", name.to_uppercase().replace('-', "_"))],
            folders: [".", ".config/", ".local/share/"].map(|top| folder(format!("{top}{name}"))).into(),
            ..Maker::default()
        };
        Some(Self { name: name.into(), maker, table: table(name)? })
    }

    pub fn vendor(&self) -> &str {
        &self.maker.vendor
    }

    /// Patterns for the project's ignored files that it reads.
    pub fn local_files(&self) -> &[String] {
        &self.maker.local
    }

    /// The program, by its whole path, and any arguments that the user gave it.
    pub fn command(&self) -> Result<Vec<String>> {
        let variable = format!("{}_BIN", self.maker.program.to_uppercase());
        let chosen = std::env::var(&variable).ok().filter(|path| !path.is_empty() && self.maker.package.is_some());
        let Some(program) =
            chosen.iter().chain(self.table.command.first()).chain([&self.maker.program]).find(|it| !it.is_empty())
        else {
            let hint = format!("Set command = [\"PROGRAM\", \"--acp\"] under [agents.{}].", self.name);
            return Err(Error::agent(format!("the agent `{}` has no command", self.name)).hint(hint));
        };
        let found = which::which(program).ok().and_then(|path| std::path::absolute(path).ok());
        let found = found.ok_or_else(|| match (&self.maker.package, &chosen) {
            (_, Some(_)) => {
                Error::agent(format!("{variable} names {program}, which is no program")).hint("Correct or unset it.")
            }
            (Some(package), _) => {
                Error::agent(format!("{} is not installed: there is no `{program}` on PATH", self.name))
                    .hint(format!("Install it with `npm install -g {package}`, or set {variable}."))
            }
            _ => Error::agent(format!("{} is not installed: there is no program `{program}`", self.name))
                .hint(format!("Install it, or correct the command under [agents.{}].", self.name)),
        })?;
        Ok([found.display().to_string()].into_iter().chain(self.table.command.iter().skip(1).cloned()).collect())
    }

    /// Where its own things are: the first of its folders.
    pub(super) fn place(&self, home: &Path) -> PathBuf {
        self.maker.folders[0].place(home)
    }

    /// Whether the user has told the agent itself to trust `root`. One that keeps no such record trusts every folder.
    pub(super) fn trusts(&self, root: &Path, home: &Path) -> bool {
        let Some(TrustRecord { file, keys }) = &self.maker.trust else { return true };
        let read = |folder: &Folder| -> Option<Value> {
            let text = std::fs::read_to_string(folder.place(home).join(file)).ok()?;
            if file.ends_with(".toml") { toml::from_str(&text).ok() } else { serde_json::from_str(&text).ok() }
        };
        let record = self.maker.folders.iter().find_map(read).unwrap_or_default();
        let entry = |folder: &Path| {
            keys.iter()
                .fold(&record, |value, key| &value[if key.is_empty() { folder.to_str().unwrap_or("") } else { key }])
        };
        root.ancestors().map(entry).find(|entry| !entry.is_null() && **entry != false).is_some_and(|entry| {
            *entry == true || ["trusted", "TRUST_FOLDER", "TRUST_PARENT"].iter().any(|word| entry == word)
        })
    }

    pub(super) fn belongings(&self, plan: &Plan, command: &[String], workdir: &Path) -> Belongings {
        let (home, maker) = (&plan.layout.user_home, &self.maker);
        let mut all =
            Belongings { read: self.table.read.clone(), write: self.table.write.clone(), ..Belongings::default() };
        let naming: String =
            maker.naming.iter().filter_map(|file| std::fs::read_to_string(self.place(home).join(file)).ok()).collect();
        for folder in &maker.folders {
            let place = folder.place(home);
            let paths = |names: &[String]| Vec::from_iter(names.iter().map(|name| place.join(name)));
            let (mut settings, mut history, logins) =
                (paths(&folder.settings), paths(&folder.history), paths(&folder.logins));
            if let Some(all) = folder.history_by_folder.as_ref().map(|name| place.join(name)) {
                let name = |path: &Path| -> String {
                    let plain =
                        |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
                    path.to_string_lossy().encode_utf16().map(plain).collect()
                };
                let mut own = vec![all.join(name(plan.root())), all.join(name(workdir))];
                own.dedup();
                // A long name is shortened in a way of its own. Without mounts, the path may differ at the next start.
                history.extend(if plan.is_mounted() && name(workdir).len() <= 200 { own } else { vec![all] });
            }
            let listed = [&settings[..], &history, &logins, &paths(&folder.copies), &paths(&folder.caches)].concat();
            for path in entries(&place).filter(|path| folder.copies_rest && !listed.contains(path)) {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                // Such as a folder of scripts that a hook names.
                let is_needed = maker.package.is_none() || naming.contains(&format!("/{name}/"));
                let is_state =
                    [".sqlite", ".db", ".lock", ".log", ".jsonl", ".backup"].iter().any(|part| name.contains(part));
                match path.metadata() {
                    Ok(it) if it.is_dir() && is_needed => settings.push(path),
                    Ok(it) if it.is_file() && !is_state && it.len() < LARGEST_COPY => copy(path, &mut all.copies),
                    _ => {}
                }
            }
            paths(&folder.copies).into_iter().for_each(|path| copy(path, &mut all.copies));
            // Dotfile managers fill these folders with links.
            let links = settings.iter().flat_map(|path| entries(path)).filter(|path| path.is_symlink());
            all.read.extend(links.filter_map(|link| link.canonicalize().ok()).filter(|real| !home.starts_with(real)));
            all.caches.extend(paths(&folder.caches));
            all.locations.extend(folder.variable.clone().zip(folder.moved_to()));
            all.locations.extend(folder.locations.iter().map(|(name, path)| (name.clone(), place.join(path))));
            all.settings.extend(settings);
            all.history.extend(history);
            all.logins.extend(logins);
            all.folders.push(place);
        }
        if plan.layout.files == plan.layout.checkout {
            let real = maker.armed.iter().filter_map(|path| plan.layout.checkout.join(path).canonicalize().ok());
            all.settings
                .extend(real.filter(|path| path.starts_with(&plan.layout.checkout) && *path != plan.layout.checkout));
        }
        let files = command.iter().map(Path::new).filter(|path| path.is_absolute() && path.is_file());
        all.read.extend(
            files.flat_map(|file| installation(file, home)).filter(|path| !path.starts_with(&plan.layout.checkout)),
        );

        let reference =
            regex::Regex::new(r#"(?:\$\{?|\{env:|env_(?:key|var)\s*=\s*["']|"apiKey"\s*:\s*")([A-Z][A-Z0-9_]+)"#);
        let mut wanted =
            Vec::from_iter(reference.iter().flat_map(|it| it.captures_iter(&naming)).map(|it| it.extract::<1>().1[0]));
        wanted.retain(|name| !["HOME", "PATH", "PWD", "TMPDIR", "SHELL"].contains(name));
        wanted.extend(maker.variables.iter().chain(&self.table.env).map(String::as_str));
        wanted.extend(PROVIDERS.iter().filter(|_| maker.takes_any_provider));
        wanted.push("SHELL");
        let is_wanted = |name: &str| {
            wanted.iter().any(|it| it.strip_suffix('*').map_or(*it == name, |prefix| name.starts_with(prefix)))
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        all.variables.extend(variables.filter(|(name, _)| is_wanted(name)));
        all
    }
}

/// By its name or its program's.
fn known(name: &str) -> Option<(&'static String, &'static Maker)> {
    MAKERS.iter().find(|(known, maker)| *known == name || maker.program == name)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A file, or the files of a folder.
fn copy(path: PathBuf, copies: &mut Vec<(PathBuf, Vec<u8>)>) {
    let files = entries(&path).chain([path]).filter(|path| path.is_file());
    copies.extend(files.filter_map(|file| std::fs::read(&file).ok().map(|bytes| (file, bytes))));
}

/// What must be readable for `file` to run: the link, and the packages or the folder that it leads into.
fn installation(file: &Path, home: &Path) -> Vec<PathBuf> {
    let real = file.canonicalize().unwrap_or_else(|_| file.into());
    let packages = real.ancestors().filter(|above| above.ends_with("node_modules")).last();
    let around = packages.unwrap_or(&real).to_owned();
    let is_narrow = |folder: &&Path| !home.starts_with(folder) && *folder != Path::new("/tmp");
    // A script finds its packages from its real place, so a link must stay a link.
    let named = file.parent().filter(|_| file.is_symlink()).filter(is_narrow).unwrap_or(file);
    vec![around, named.into()]
}
