//! Folders of Markdown notes: the user's Obsidian vault, which is only read, and memos, which only grow.

use super::consulting::QUERY;
use super::outside::{OFFSET, paged, required};
use super::{BuiltIn, Context, Kit, PAGE, found};
use crate::config::Paths;
use crate::memory::{passages::text_of, persona::id_of};
use crate::protocol::{Context as _, Error, Outcome, Result, text};
use crate::workspace::blocking;
use rayon::prelude::*;
use serde_json::Value;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use unicode_normalization::UnicodeNormalization;

const LARGEST: u64 = 4 << 20;
const MOST_FOUND: usize = 30;

const OF_VAULT: BuiltIn =
    BuiltIn { lacks: |kit| kit.settings.services.vault.is_none().then_some("services.vault"), ..BuiltIn::LOOKING };

pub static VAULT_LIST: BuiltIn = BuiltIn {
    name: "vault_list",
    description: "List the user's Obsidian notes.",
    parameters: &[("folder?", "string", "Only below this one"), OFFSET],
    run: Some(|arguments, context| with_vault(&context.kit, move |notes| Ok(notes.list(&arguments)))),
    ..OF_VAULT
};
pub static VAULT_READ: BuiltIn = BuiltIn {
    name: "vault_read",
    description: "Read one. Name it by its path, or as a [[link]] does.",
    parameters: &[("path", "string", "Within the vault"), OFFSET],
    run: Some(|arguments, context| with_vault(&context.kit, move |notes| notes.read(arguments))),
    ..OF_VAULT
};
pub static VAULT_SEARCH: BuiltIn = BuiltIn {
    name: "vault_search",
    description: "Search them. It finds the notes that have every word.",
    parameters: &[QUERY],
    run: Some(|arguments, context| {
        with_vault(&context.kit, move |notes| Ok(notes.search(required(&arguments, "query")?)))
    }),
    ..OF_VAULT
};
pub static MEMO_ADD: BuiltIn = BuiltIn {
    name: "memo_add",
    description: "Note something down for the user. A memo with that title grows by it.",
    parameters: &[("title", "string", "Short"), ("text", "string", "Markdown")],
    run: Some(|arguments, context| Box::pin(async move { add_memo(&arguments, &context.kit.paths.memos()) })),
    ..BuiltIn::ACTING
};
pub static MEMOS: BuiltIn = BuiltIn {
    name: "memos",
    description: "List, read or search memos. With {} it lists them.",
    parameters: &[("path?", "string", "The one to read"), ("query?", "string", "Words to search for"), OFFSET],
    only_looks: true,
    run: Some(|arguments, context| Box::pin(memos(arguments, context))),
    ..BuiltIn::ACTING
};

fn with_vault(
    kit: &Kit,
    work: impl FnOnce(Notes) -> Result<Outcome> + Send + 'static,
) -> futures_util::future::BoxFuture<'static, Result<Outcome>> {
    let vault = kit.settings.services.vault.clone().unwrap_or_default();
    Box::pin(blocking(move || {
        vault.read_dir().context(|| format!("cannot open the vault at {}", vault.display()))?;
        work(Notes::below(&vault))
    }))
}

async fn memos(arguments: Value, context: &Context) -> Result<Outcome> {
    let folder = context.kit.paths.memos();
    blocking(move || match (Notes::below(&folder), arguments["path"].as_str(), arguments["query"].as_str()) {
        (notes, Some(path), _) => {
            let offset = arguments["offset"].as_u64().unwrap_or(0);
            let read = |path: &str| notes.read(serde_json::json!({"path": path, "offset": offset}));
            // By its file's name, or by its title.
            read(path).or_else(|_| read(&id_of(path)))
        }
        (notes, _, Some(query)) => Ok(notes.search(query)),
        (notes, ..) => Ok(notes.list(&arguments)),
    })
    .await
}

fn add_memo(arguments: &Value, folder: &Path) -> Result<Outcome> {
    let (name, text) = (id_of(required(arguments, "title")?), required(arguments, "text")?);
    if !(1..=200).contains(&name.len()) {
        return Err(Error::new("the title must be short, with a letter or digit in it"));
    }
    Paths::create(folder)?;
    let (file, entry) = (
        folder.join(format!("{name}.md")),
        format!("## {}\n\n{}\n\n", jiff::ZonedDateTime::now().strftime("%F %H:%M"), text.trim()),
    );
    std::fs::File::options().append(true).create(true).mode(0o600).open(&file)?.write_all(entry.as_bytes())?;
    Ok(Outcome::ok("noted", format!("Added to {}.", file.display())))
}

/// Each one's name and file. Links and hidden folders, where Obsidian keeps its plugins' keys, are not among them.
struct Notes(Vec<(String, PathBuf)>);

impl Notes {
    fn below(folder: &Path) -> Self {
        let files = ignore::WalkBuilder::new(folder).standard_filters(false).hidden(true).build().flatten();
        let files =
            files.filter(|it| it.file_type().is_some_and(|kind| kind.is_file())).map(ignore::DirEntry::into_path);
        let notes = files.filter(|file| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md")));
        let mut all = Vec::from_iter(
            notes.map(|file| (file.strip_prefix(folder).unwrap_or(&file).to_string_lossy().nfc().collect(), file)),
        );
        all.sort();
        Self(all)
    }

    fn list(&self, arguments: &Value) -> Outcome {
        let folder = folded(arguments["folder"].as_str().unwrap_or_default().trim_matches(['/', '.']));
        let names = Vec::from_iter(
            self.0.iter().map(|(name, _)| &**name).filter(|name| Path::new(&folded(name)).starts_with(&folder)),
        );
        found(
            names.len(),
            text::page(&names.join("\n"), arguments["offset"].as_u64().unwrap_or(0) as usize, PAGE - 100),
        )
    }

    fn read(&self, arguments: Value) -> Result<Outcome> {
        let (given, offset) = paged(arguments)?;
        let link = folded(given.trim().trim_matches(['[', ']']).split(['|', '#']).next().unwrap_or_default());
        let wanted = format!("{}.md", link.trim_end_matches(".md"));
        let named = self
            .0
            .iter()
            .filter(|(name, _)| Path::new(&folded(name)).ends_with(&wanted))
            .min_by_key(|(name, _)| name.len());
        let (name, file) = named.ok_or_else(|| Error::new(format!("there is no note `{given}`")))?;
        Ok(Outcome::ok(name, text::page(&load(file).context(|| format!("cannot read {name}"))?, offset, PAGE)))
    }

    fn search(&self, query: &str) -> Outcome {
        let query = folded(query);
        let words = Vec::from_iter(query.split_whitespace());
        let hit = |(name, file): &(String, PathBuf)| {
            let text = load(file).ok()?;
            let (title, body) = (folded(name), folded(&text));
            words.iter().all(|word| title.contains(word) || body.contains(word)).then_some(())?;
            let lines = (1..)
                .zip(text.lines().zip(body.lines()))
                .filter(|(_, (_, line))| words.iter().any(|word| line.contains(word)));
            let lines = String::from_iter(
                lines.take(3).map(|(number, (line, _))| format!("\n  {number}: {}", text::headline(line, 200))),
            );
            let weight = words
                .iter()
                .map(|word| 20 * usize::from(title.contains(word)) + body.matches(word).take(10).count())
                .sum::<usize>();
            Some((std::cmp::Reverse(weight), format!("{name}{lines}")))
        };
        let mut hits: Vec<_> = self.0.par_iter().filter_map(hit).collect();
        hits.sort();
        let more = (hits.len() > MOST_FOUND).then(|| format!("and {} more", hits.len() - MOST_FOUND));
        found(hits.len(), Vec::from_iter(hits.into_iter().take(MOST_FOUND).map(|(_, hit)| hit).chain(more)).join("\n"))
    }
}

fn load(file: &Path) -> Result<String> {
    if file.metadata()?.len() > LARGEST {
        Err(Error::new("it is over 4 MiB"))
    } else {
        text_of(file, &std::fs::read(file)?)
    }
}

fn folded(text: &str) -> String {
    if unicode_normalization::is_nfc(text) { text.to_lowercase() } else { String::from_iter(text.nfc()).to_lowercase() }
}
