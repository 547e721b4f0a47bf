//! Gets a model: chooses among a repository's files, downloads them, and converts them if they are safetensors.

use super::hub::{File, Hub};
use super::library::{self, Installed, is_gguf};
use super::wire::Commission;
use super::{import, pool};
use crate::config::{Paths, Settings};
use crate::protocol::{Context, Error, ErrorKind, Pull, PullStage, Result, text};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Where none is named: the first that the repository has.
const QUANTS: [&str; 6] = ["Q4_K_M", "MXFP4", "Q4_0", "Q4_K_XL", "Q5_K_M", "Q8_0"];
/// Files beside a model that are not one.
const COMPANIONS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];

/// Dropping the future stops it, and the next pull goes on from there.
pub async fn pull(settings: &Settings, source: &str, report: impl Fn(Pull) + Sync) -> Result<Installed> {
    let (repository, quant) = parse(source)?;
    let suffix = quant.as_ref().map(|quant| format!(":{quant}")).unwrap_or_default();
    let (source, name) = (format!("{repository}{suffix}"), repository.rsplit('/').next().unwrap_or_default());
    let name = ["-GGUF", "-gguf"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    let folder = settings.models_folder.join(format!("{name}{suffix}"));
    match Installed::at(&folder).filter(|model| model.file.exists()) {
        Some(model) if model.source.eq_ignore_ascii_case(&source) => return Ok(model),
        Some(Installed { name, source, .. }) => {
            return Err(Error::new(format!("{name} is here already, from {source}"))
                .hint(format!("To replace it, first run `muster models rm {name}`.")));
        }
        None => {}
    }
    let hub = Hub::new(repository)?;
    let files = choose(&hub.files().await?, quant.as_deref()).context(|| format!("cannot use {repository}"))?;
    let is_ready = is_gguf(&files[0].path);

    Paths::create(&folder)?;
    let _lock = lock(&folder)?;
    let total = files.iter().map(|file| file.size).sum();
    check_room(&folder, if is_ready { total } else { total * 3 })?;
    let tell = |stage, done| report(Pull { source: source.clone(), stage, done, total });
    let mut before = 0;
    for file in &files {
        let (place, checked) = (file.place(&folder), file.clone());
        hub.fetch(file, &place, |done| tell(PullStage::Downloading, before + done)).await?;
        before += file.size;
        if file.size > 50_000_000 {
            tell(PullStage::Checking, before);
        }
        let place = tokio::task::spawn_blocking(move || checked.check(&place).map(|()| place)).await??;
        // It comes first, so that no weights are fetched in vain.
        if file.path == import::CONFIG
            && let Err(error) = import::Config::read(&place)
        {
            std::fs::remove_dir_all(&folder)?;
            return Err(error).context(|| format!("cannot use {repository}"));
        }
    }

    let work = async |commission| {
        let hint = format!("`muster models rm {name}{suffix}` removes what was downloaded.");
        let done = pool::commission(commission).await.map_err(|it| Error {
            kind: ErrorKind::Other,
            hint: it.hint.or(Some(hint)),
            ..it
        });
        done.context(|| format!("cannot use {repository}"))
    };
    // Each file's place so far, and its name to be.
    let name_of = |file: &File| PathBuf::from(Path::new(&file.path).file_name().unwrap_or_default());
    let mut made = Vec::from_iter(files.iter().map(|file| (file.place(&folder), name_of(file))));
    if !is_ready {
        tell(PullStage::Converting, total);
        let staging = tempfile::tempdir_in(&folder)?;
        files.iter().try_for_each(|file| {
            std::fs::hard_link(file.place(&folder), staging.path().join(file.path.replace('/', "-")))
        })?;
        made = vec![(folder.join("converted.part"), "model.gguf".into())];
        work(Commission::Import { folder: staging.path().into(), file: made[0].0.clone(), quant }).await?;
    }
    let is_embedder = work(Commission::Inspect(made[0].0.clone())).await?;
    made.iter().try_for_each(|(place, name)| std::fs::rename(place, folder.join(name)))?;
    let file = made[0].1.clone();
    let origin = Installed {
        name: String::new(),
        source: source.clone(),
        is_embedder,
        bytes: library::weight(&folder.join(&file)),
        file,
    };
    std::fs::write(folder.join("origin.json"), serde_json::to_vec(&origin)?)?;
    let is_kept = |name: &Path| name == "origin.json" || made.iter().any(|(_, kept)| kept == name);
    for stale in std::fs::read_dir(&folder)?.flatten().filter(|entry| !is_kept(entry.file_name().as_ref())) {
        std::fs::remove_file(stale.path()).or_else(|_| std::fs::remove_dir_all(stale.path()))?;
    }
    Installed::at(&folder).ok_or_else(|| Error::new(format!("{} has gone", folder.display())))
}

pub fn lock(folder: &Path) -> Result<std::fs::File> {
    let lock = std::fs::File::open(folder)?;
    lock.try_lock().map_err(|_| Error::new("that model is being downloaded already"))?;
    Ok(lock)
}

/// A page's address does too.
fn parse(source: &str) -> Result<(&str, Option<String>)> {
    let bare = source.trim().trim_start_matches("https://").trim_end_matches('/');
    let bare = ["huggingface.co/", "hf.co/"].iter().find_map(|host| bare.strip_prefix(host)).unwrap_or(bare);
    let (repository, quant) = bare.split_once(':').map_or((bare, None), |(name, quant)| (name, Some(quant)));
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match repository.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
        && quant.is_none_or(is_name)
    {
        true => Ok((repository, quant.map(str::to_uppercase))),
        false => Err(Error::usage(format!("`{source}` is not the name of a repository"))
            .hint("Write OWNER/REPO or OWNER/REPO:QUANT, as in ggml-org/gpt-oss-20b-GGUF.")),
    }
}

/// The parts of one GGUF model in order, or else what the importer reads.
fn choose(files: &[File], quant: Option<&str>) -> Result<Vec<File>> {
    let part = regex::Regex::new(r"(-\d{5}-OF-\d{5})?\.GGUF$")?;
    let mut models = BTreeMap::<String, Vec<File>>::new();
    for file in files.iter().filter(|file| is_gguf(&file.path)) {
        let name = file.path.rsplit('/').next().unwrap_or_default().to_lowercase();
        if !COMPANIONS.iter().any(|it| if it.ends_with('-') { name.starts_with(it) } else { name.contains(it) }) {
            models.entry(part.replace(&file.path.to_uppercase(), "").into()).or_default().push(file.clone());
        }
    }
    if models.is_empty() {
        return import::inputs(files, quant);
    }
    let size = |parts: &&Vec<File>| parts.iter().map(|file| file.size).sum::<u64>();
    let of_quant = |quant: &str| {
        let is_it = regex::Regex::new(&format!("(^|[-._/]){}($|[-./])", regex::escape(quant))).ok()?;
        models.iter().filter(|(name, _)| is_it.is_match(name)).map(|(_, parts)| parts).max_by_key(size)
    };
    let chosen = match quant {
        Some(quant) => of_quant(quant),
        None => QUANTS.into_iter().find_map(of_quant).or_else(|| models.values().min_by_key(size)),
    };
    let mut parts = chosen.cloned().ok_or_else(|| {
        let others = Vec::from_iter(models.keys().filter_map(|name| name.rsplit(['-', '.']).next()));
        Error::new(format!("it has no {}", quant.unwrap_or_default())).hint(format!("It has {}.", others.join(", ")))
    })?;
    parts.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(parts)
}

fn check_room(folder: &Path, needed: u64) -> Result<()> {
    let there: u64 = std::fs::read_dir(folder)?.flatten().filter_map(|it| it.metadata().ok()).map(|it| it.len()).sum();
    match crate::config::free_disk(folder)? {
        free if free.saturating_add(there) >= needed => Ok(()),
        free => {
            std::fs::remove_dir(folder).ok();
            Err(Error::new(format!("it needs {} of disk, and {} is free", text::bytes(needed), text::bytes(free)))
                .hint("Free some, or choose a smaller model."))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quant_picks_one_whole_model_and_never_a_companion() {
        let names = "M-BF16.gguf M-F16.gguf mtp-M-Q4_0.gguf mmproj-M-Q4_K_M.gguf M.Q8_0.gguf M-Q6_K_L.gguf \
                     Q6_K/M-Q6_K-00002-of-00002.gguf Q6_K/M-Q6_K-00001-of-00002.gguf README.md";
        let file = |path| serde_json::from_value(serde_json::json!({"path": path, "oid": ""})).unwrap();
        let files = Vec::from_iter(names.split(' ').map(file));
        for (quant, expected) in [
            (None, "M.Q8_0.gguf"),
            (Some("F16"), "M-F16.gguf"),
            (Some("Q6_K"), "Q6_K/M-Q6_K-00001-of-00002.gguf Q6_K/M-Q6_K-00002-of-00002.gguf"),
            (Some("Q4_0"), "it has no Q4_0. It has BF16, F16, Q6_K_L, Q8_0, Q6_K."),
        ] {
            let paths = |files: Vec<File>| Vec::from_iter(files.into_iter().map(|file| file.path)).join(" ");
            assert_eq!(choose(&files, quant).map_or_else(|error| error.to_string(), paths), expected);
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_source_names_an_owner_and_a_repository(text in soup("a / : .. hf.co https:// Q4 . -")) {
            if let Ok((name, _)) = parse(&text) {
                assert!(name.split('/').count() == 2 && !name.split('/').any(|part| part == ".."), "{name}");
            }
        }
    }
}
