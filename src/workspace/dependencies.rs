//! Copies the checkout's dependency folders (`node_modules`, `.venv`, `target`) into a workspace.
//!
//! They are real copies. Through a hard link a build would alter the user's files, and through a
//! symbolic one an editable install would run the checkout's code.

use super::folder::{Folder, as_path};
use super::pool::Lease;
use super::{Project, write};
use crate::protocol::{Context, Error, Result, text};
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// What was copied into a pooled folder.
#[derive(Default, Serialize, Deserialize)]
struct Record(BTreeMap<PathBuf, Copied>);

#[derive(Serialize, Deserialize)]
struct Copied {
    /// The state of the original at the time.
    version: Vec<SystemTime>,
    /// The project root that the paths inside it name.
    root: PathBuf,
    /// Of the copy, as Muster left it.
    seal: Seal,
}

/// How many entries a folder holds, and when its last file changed. No write can leave both as they were.
type Seal = (usize, (i64, i64));

fn seal(folder: &Path) -> Seal {
    // Test runners keep their caches in folders such as `node_modules/.vite`.
    let is_cache = |entry: &ignore::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        name == "__pycache__"
            || (entry.depth() == 1 && [".cache", ".vite", ".tmp"].iter().any(|cache| name.starts_with(cache)))
    };
    let walk =
        ignore::WalkBuilder::new(folder).standard_filters(false).filter_entry(move |entry| !is_cache(entry)).build();
    let changed = |entry: ignore::DirEntry| {
        entry.metadata().ok().filter(|file| !file.is_dir()).map(|file| (file.ctime(), file.ctime_nsec()))
    };
    walk.flatten()
        .fold(Seal::default(), |(count, latest), entry| (count + 1, latest.max(changed(entry).unwrap_or_default())))
}

impl Record {
    fn load(lease: &Lease) -> Self {
        let bytes = std::fs::read(lease.path.join("dependencies")).unwrap_or_default();
        postcard::from_bytes(&bytes).unwrap_or_default()
    }

    fn save(&self, lease: &Lease) -> Result<()> {
        Ok(std::fs::write(lease.path.join("dependencies"), postcard::to_stdvec(self)?)?)
    }
}

pub fn bring(project: &Project, lease: &Lease, folder: &Folder) -> Result<()> {
    let (root, mut record) = (folder.dir()?, Record::load(lease));
    for path in project.fresh_survey()?.dependencies {
        let original = project.root.join(&path);
        let is_build_output = is_build_output(&original);
        let version = version(&original);
        let is_current = is_build_output || record.0.get(&path).is_some_and(|copied| copied.version == version);
        let has_parent = root.is_dir(Path::new(".").join(path.parent().unwrap_or(&path)));
        if (is_current && root.is_dir(&path)) || !has_parent || !original.is_dir() {
            continue;
        }
        copy(&original, lease, &root, &path)
            .context(|| format!("cannot copy {} into the workspace", path.display()))?;
        if is_build_output {
            touch_sources(&root, folder)?;
        }
        let seal = if is_build_output { Seal::default() } else { seal(&folder.path.join(&path)) };
        record.0.insert(path, Copied { version, root: project.root.clone(), seal });
        record.save(lease)?;
    }
    Ok(())
}

/// What one task or check did to the packages is not for the next to find, nor are those that the user has removed.
pub fn discard_altered(project: &Project, lease: &Lease, folder: &Folder) -> Result<()> {
    let record = Record::load(lease);
    for path in &folder.survey.dependencies {
        let copy = folder.path.join(path);
        if !is_build_output(&copy)
            && (!project.root.join(path).exists() || record.0.get(path).is_none_or(|copied| copied.seal != seal(&copy)))
        {
            write::remove(&copy)?;
        }
    }
    Ok(())
}

fn is_build_output(folder: &Path) -> bool {
    folder.join(".rustc_info.json").exists() || (folder.ends_with("target") && folder.join("CACHEDIR.TAG").exists())
}

/// Changes when a package manager has installed or removed something.
fn version(folder: &Path) -> Vec<SystemTime> {
    let marks =
        ["", ".package-lock.json", ".modules.yaml", ".yarn-integrity", "modules.txt"].map(|name| folder.join(name));
    let pythons = std::fs::read_dir(folder.join("lib")).into_iter().flatten().flatten();
    let marks = marks.into_iter().chain(pythons.map(|python| python.path().join("site-packages")));
    marks.filter_map(|mark| mark.metadata().and_then(|mark| mark.modified()).ok()).collect()
}

/// The copy is made where no command can reach, and moved in whole.
fn copy(original: &Path, lease: &Lease, root: &Dir, path: &Path) -> Result<()> {
    let (fresh, stale) = (lease.path.join("incoming"), lease.path.join("outgoing"));
    [&fresh, &stale].into_iter().try_for_each(|draft| write::remove(draft))?;
    let flags = if cfg!(target_os = "macos") { ["-Rp", "-c"] } else { ["-a", "--reflink=auto"] };
    let copied = std::process::Command::new("cp").args(flags).arg(original).arg(&fresh).env("LC_ALL", "C").output()?;
    let complaints = String::from_utf8_lossy(&copied.stderr);
    // A build that is running in the checkout makes files come and go.
    if let Some(complaint) = complaints.lines().find(|line| !line.ends_with("No such file or directory")) {
        return Err(Error::new(text::headline(complaint, 300)));
    }
    let slot = super::folder::open_dir(&lease.path)?;
    root.rename(path, &slot, "outgoing").ok();
    slot.rename("incoming", root, path)?;
    write::remove(&stale)
}

/// Cargo goes by modification times, and would take output that is newer than the sources as built from them.
fn touch_sources(root: &Dir, folder: &Folder) -> Result<()> {
    let now = SystemTime::now();
    for file in folder.manifest.files.iter().filter(|file| file.leaf.mode != super::objects::LINK) {
        if let Ok(source) = root.open(as_path(&file.leaf.path)) {
            source.into_std().set_modified(now)?;
        }
    }
    Ok(())
}

/// A virtual environment names its project by absolute path, in its scripts and its editable installs.
pub fn relocate(lease: &Lease, folder: &Folder, seen_at: &Path) -> Result<()> {
    let (root, mut record) = (folder.dir()?, Record::load(lease));
    let list = |path: &Path| -> Vec<PathBuf> {
        root.read_dir(path).into_iter().flatten().flatten().map(|entry| path.join(entry.file_name())).collect()
    };
    let mut moved = record.0.iter_mut().filter(|(_, copied)| copied.root != seen_at).peekable();
    if moved.peek().is_none() {
        return Ok(());
    }
    for (path, copied) in moved {
        let was_intact = !is_build_output(&folder.path.join(path)) && copied.seal == seal(&folder.path.join(path));
        let packages = list(&path.join("lib")).into_iter().flat_map(|python| list(&python.join("site-packages")));
        let is_pointer =
            |name: &str| name.ends_with(".pth") || name.ends_with(".egg-link") || name.contains("editable");
        let pointers = packages.filter(|file| is_pointer(&file.file_name().unwrap_or_default().to_string_lossy()));
        let old = regex::Regex::new(&format!(r#"(?m){}(/|['"]|$)"#, regex::escape(&copied.root.to_string_lossy())))?;
        for file in pointers.chain(list(&path.join("bin"))).chain(list(&path.join(".bin"))) {
            let is_small_file = root.symlink_metadata(&file).is_ok_and(|file| file.is_file() && file.len() < 1 << 20);
            if let Some(text) = is_small_file.then(|| root.read_to_string(&file).ok()).flatten() {
                let relocated =
                    old.replace_all(&text, |found: &regex::Captures| format!("{}{}", seen_at.display(), &found[1]));
                if relocated != text {
                    root.write(&file, &*relocated).context(|| format!("cannot adapt {}", file.display()))?;
                }
            }
        }
        copied.root = seen_at.into();
        if was_intact {
            copied.seal = seal(&folder.path.join(path));
        }
    }
    record.save(lease)
}
