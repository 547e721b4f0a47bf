//! The models on this machine, and those that are worth getting.

use super::NAME;
use crate::config::Settings;
use crate::protocol::{Context, Error, ModelChoice, Result, text};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Best first, with each download's rough size in gigabytes.
pub const SUGGESTED: [(&str, f64, &str); 6] = [
    ("ggml-org/Qwen3.6-35B-A3B-GGUF", 20.4, "Codes well, even on a CPU"),
    ("ggml-org/gpt-oss-20b-GGUF", 12.1, "Codes, even on a CPU"),
    ("ggml-org/gemma-4-E4B-it-GGUF", 5.0, "Calls tools; for small changes"),
    ("ggml-org/gemma-4-E2B-it-GGUF", 3.0, "Calls tools; for very small changes"),
    ("ggml-org/Qwen3.5-0.8B-GGUF", 0.6, "Good only for trying the interface"),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", 0.3, "Good only for trying the interface"),
];

/// `origin.json` in a model's folder. It is written last, so a folder without one holds no model.
#[derive(Serialize, Deserialize)]
pub struct Installed {
    #[serde(skip)]
    pub name: String,
    /// `OWNER/REPO[:QUANT]`.
    pub source: String,
    /// The first part, if there are several.
    pub file: PathBuf,
    pub bytes: u64,
    pub is_embedder: bool,
}

impl Installed {
    pub fn choice(&self) -> ModelChoice {
        let Self { name, bytes, is_embedder, .. } = self;
        ModelChoice {
            name: name.clone(),
            context: None,
            usd_per_million: Some((0.0, 0.0)),
            bytes: Some(*bytes),
            is_embedder: *is_embedder,
        }
    }

    pub fn at(folder: &Path) -> Option<Self> {
        let found: Self = serde_json::from_slice(&std::fs::read(folder.join("origin.json")).ok()?).ok()?;
        Some(Self {
            name: format!("{NAME}/{}", folder.file_name()?.to_str()?),
            file: folder.join(&found.file),
            ..found
        })
    }
}

/// Largest first.
pub fn installed(settings: &Settings) -> Vec<Installed> {
    let folders = std::fs::read_dir(&settings.models_folder).into_iter().flatten().flatten();
    let mut models = Vec::from_iter(folders.filter_map(|folder| Installed::at(&folder.path())));
    models.sort_by_key(|model| std::cmp::Reverse(model.bytes));
    models
}

/// The full name and the file of the model that `id` means: a name, or a path.
pub fn find(settings: &Settings, id: &str) -> Result<(String, PathBuf)> {
    if id.starts_with('/') || is_gguf(id) {
        let file = std::path::absolute(crate::config::resolve(id, "".as_ref()))?;
        return match file.is_file() {
            true => Ok((format!("{NAME}/{}", file.display()), file)),
            false => Err(Error::new(format!("there is no model file {}", file.display()))),
        };
    }
    match named(settings, id)? {
        Installed { name, is_embedder: true, .. } => {
            Err(Error::new(format!("{name} makes embeddings, and cannot chat")).hint("Choose another model."))
        }
        Installed { name, file, .. } => Ok((name, file)),
    }
}

/// Returns how many bytes that freed. A download that was broken off goes too.
pub fn remove(settings: &Settings, name: &str) -> Result<u64> {
    let id = name.strip_prefix(&format!("{NAME}/")).unwrap_or(name);
    let mut folders = std::fs::read_dir(&settings.models_folder).into_iter().flatten().flatten();
    let folder = match folders.find(|folder| folder.file_name().eq_ignore_ascii_case(id)) {
        Some(folder) => folder.path(),
        None if id.starts_with('/') || is_gguf(id) => {
            return Err(Error::new(format!("Muster did not download {id}, so it does not remove it")));
        }
        None => named(settings, id)?.file.with_file_name(""),
    };
    let _lock = super::pull::lock(&folder)?;
    let bytes = size_of_folder(&folder);
    std::fs::remove_dir_all(&folder).context(|| format!("cannot remove {}", folder.display()))?;
    Ok(bytes)
}

/// The name and the size of each download that was broken off.
pub fn unfinished(settings: &Settings) -> Vec<(String, u64)> {
    let folders = std::fs::read_dir(&settings.models_folder).into_iter().flatten().flatten();
    let folders = folders
        .filter(|it| !it.file_name().as_encoded_bytes().starts_with(b".") && Installed::at(&it.path()).is_none());
    folders.map(|it| (it.file_name().to_string_lossy().into(), size_of_folder(&it.path()))).collect()
}

fn size_of_folder(folder: &Path) -> u64 {
    let files = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    files.filter_map(|file| file.metadata().ok().filter(|it| it.is_file())).map(|it| it.len()).sum()
}

/// A pulled model's saved states lie in its folder, and so go with it.
pub fn shelf(settings: &Settings, file: &Path) -> PathBuf {
    let folder = file.parent().filter(|folder| folder.starts_with(&settings.models_folder));
    folder.map_or_else(|| settings.models_folder.join(".states"), |folder| folder.join("states"))
}

/// The size of a model's file, with its other parts if it is the first of several.
pub fn weight(file: &Path) -> u64 {
    let (length, name) = (
        |file: &Path| file.metadata().map_or(0, |it| it.len()),
        file.file_name().unwrap_or_default().to_string_lossy(),
    );
    let Some((stem, _)) = name.split_once("-00001-of-") else { return length(file) };
    let siblings = file.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    siblings
        .filter(|it| it.file_name().to_string_lossy().starts_with(&format!("{stem}-0")))
        .map(|it| length(&it.path()))
        .sum()
}

/// All of the machine's, or of its container's; and what a model may take now. In bytes.
pub fn memory() -> (u64, u64) {
    let Ok(mut system) = sysinfo::System::new() else { return (u64::MAX / 2, u64::MAX / 2) };
    system.refresh_memory();
    let (total, available) = (system.total_memory(), system.available_memory());
    match system.cgroup_limits() {
        Some(limits) => (limits.total_memory, available.min(limits.total_memory.saturating_sub(limits.rss))),
        // macOS counts little as available, and compresses the rest on demand.
        None if cfg!(target_os = "macos") => (total, total / 4 * 3),
        None => (total, available),
    }
}

/// Whether it leaves room for its context, an editor and a build.
pub fn fits(gigabytes: f64, memory: u64) -> bool {
    gigabytes * 1.4 + 1.5 <= memory as f64 / 1e9
}

pub fn is_gguf(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf"))
}

pub(super) fn named(settings: &Settings, id: &str) -> Result<Installed> {
    let (mut models, name) = (installed(settings), format!("{NAME}/{id}"));
    let is_meant = |model: &Installed| model.name.eq_ignore_ascii_case(&name) || model.source.eq_ignore_ascii_case(id);
    if let Some(index) = models.iter().position(is_meant) {
        return Ok(models.swap_remove(index));
    }
    let suggested =
        SUGGESTED.iter().map(|it| it.0).find(|source| source.trim_end_matches("-GGUF").ends_with(&format!("/{id}")));
    let hint = match (suggested, text::nearest(id, models.iter().map(|model| &model.name[NAME.len() + 1..]))) {
        (None, Some(near)) => format!("Did you mean {NAME}/{near}?"),
        _ => format!("Get it with `muster models pull {}`.", suggested.unwrap_or("OWNER/REPO")),
    };
    Err(Error::new(format!("{name} is not on this machine")).hint(hint))
}
