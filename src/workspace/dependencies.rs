//! Copies the checkout's dependency folders (`node_modules`, `.venv`, `target`) into a workspace.
//!
//! They are real copies. Through a hard link a build would alter the user's files, and through a
//! symbolic one an editable install would run the checkout's code.

use super::folder::{Folder, as_path};
use super::pool::Lease;
use super::{Install, Project, write};
use crate::process::Plan;
use crate::protocol::{Context, Error, Result, text};
use cap_std::fs::Dir;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// What was copied into a pooled folder.
#[derive(Default, Serialize, Deserialize)]
struct Record(BTreeMap<PathBuf, Copied>);

#[derive(Default, Serialize, Deserialize)]
struct Copied {
    /// The state of the original at the time.
    version: Vec<SystemTime>,
    /// The project root that the paths inside it name. Empty for a fresh copy, which names the checkout.
    root: PathBuf,
    /// Of the copy, as Muster left it.
    seal: Seal,
    /// Muster ran the package manager on it: for this lock file, with this fingerprint.
    installed: Option<(PathBuf, String)>,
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
        record.0.insert(path, Copied { version, root: PathBuf::new(), seal, installed: None });
        record.save(lease)?;
    }
    Ok(())
}

/// What one task or check did to the packages is not for the next to find, nor are those that the user has removed.
pub fn discard_altered(project: &Project, lease: &Lease, folder: &Folder) -> Result<()> {
    let is_altered = |path: &Path, copied: Option<&Copied>| {
        copied.is_none_or(|copied| {
            (copied.installed.is_none() && !project.root.join(path).exists())
                || copied.seal != seal(&folder.path.join(path))
        })
    };
    discard(lease, folder, is_altered)
}

/// Packages that were installed for other lock files than the tree's could stand in for ones that it lacks.
pub fn discard_foreign(lease: &Lease, folder: &Folder, installs: &[Install]) -> Result<()> {
    let wanted = std::cell::LazyCell::new(|| {
        Vec::from_iter(installs.iter().map(|it| (it.lock.clone(), it.fingerprint_in(&folder.path))))
    });
    discard(lease, folder, |_, copied| {
        copied.and_then(|copied| copied.installed.as_ref()).is_some_and(|it| !wanted.contains(it))
    })
}

fn discard(lease: &Lease, folder: &Folder, is_unfit: impl Fn(&Path, Option<&Copied>) -> bool) -> Result<()> {
    let mut record = Record::load(lease);
    for path in folder.survey.dependencies.iter().filter(|path| !is_build_output(&folder.path.join(path))) {
        // The tree may have put a link above it since the survey.
        let is_inside = || folder.dir().is_ok_and(|root| root.symlink_metadata(path).is_ok());
        if is_unfit(path, record.0.get(path)) && is_inside() {
            write::remove(&folder.path.join(path))?;
            record.0.remove(path).map(|_| record.save(lease)).transpose()?;
        }
    }
    Ok(())
}

/// The fingerprint for which Muster last ran this install here.
pub fn installed(lease: &Lease, install: &Install) -> Option<String> {
    let present = Record::load(lease).0.into_iter().filter(|(path, _)| lease.files().join(path).exists());
    present
        .filter_map(|(_, copied)| copied.installed)
        .find(|(lock, _)| *lock == install.lock)
        .map(|(_, fingerprint)| fingerprint)
}

/// With `is_vouched`, nothing but the package manager has touched the folders, so they may serve again.
pub fn note_installed(lease: &Lease, folder: &Folder, installs: &[Install], is_vouched: bool) -> Result<()> {
    let mut record = Record::load(lease);
    for path in folder.survey.dependencies.iter().filter(|path| !is_build_output(&folder.path.join(path))) {
        let fills =
            |install: &&Install| path.starts_with(install.dir()) && install.is_node == path.ends_with("node_modules");
        let Some(install) = installs.iter().rfind(fills) else { continue };
        let copied = record.0.entry(path.clone()).or_default();
        copied.installed = Some((install.lock.clone(), install.fingerprint_in(&folder.path)));
        copied.seal = if is_vouched { seal(&folder.path.join(path)) } else { Seal::default() };
    }
    record.save(lease)
}

/// Such a folder is kept however it changes, so no mark that a command can plant may make packages pass for one.
fn is_build_output(folder: &Path) -> bool {
    let holds_packages = ["node_modules", "vendor", ".venv", "venv"].iter().any(|name| folder.ends_with(name))
        || folder.join("pyvenv.cfg").exists();
    !holds_packages
        && (folder.join(".rustc_info.json").exists()
            || (folder.ends_with("target") && folder.join("CACHEDIR.TAG").exists()))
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
    std::fs::create_dir(&fresh)?;
    std::fs::set_permissions(&fresh, original.metadata()?.permissions())?;
    let entries = Vec::from_iter(original.read_dir()?.flatten().map(|entry| entry.path()));
    // One `cp` keeps one core busy.
    let share = entries.len().div_ceil(rayon::current_num_threads() * 2).clamp(1, 500);
    entries.par_chunks(share).try_for_each(|entries| copy_into(entries, &fresh))?;
    let slot = super::folder::open_dir(&lease.path)?;
    root.rename(path, &slot, "outgoing").ok();
    slot.rename("incoming", root, path)?;
    write::remove(&stale)
}

fn copy_into(entries: &[PathBuf], folder: &Path) -> Result<()> {
    let flags = if cfg!(target_os = "macos") { ["-Rp", "-c"] } else { ["-a", "--reflink=auto"] };
    let copied = std::process::Command::new("cp").args(flags).args(entries).arg(folder).env("LC_ALL", "C").output()?;
    let complaints = String::from_utf8_lossy(&copied.stderr);
    // A build that is running in the checkout makes files come and go.
    if let Some(complaint) = complaints.lines().find(|line| !line.ends_with("No such file or directory")) {
        return Err(Error::new(text::headline(complaint, 300)));
    }
    copied.status.code().map(drop).ok_or_else(|| Error::new(format!("cp ended with {}", copied.status)))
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
/// pnpm names its store, and will not go on with another.
pub fn relocate(lease: &Lease, folder: &Folder, plan: &Plan) -> Result<()> {
    let (root, mut record, seen_at) = (folder.dir()?, Record::load(lease), plan.root());
    let list = |path: &Path| -> Vec<PathBuf> {
        root.read_dir(path).into_iter().flatten().flatten().map(|entry| path.join(entry.file_name())).collect()
    };
    let mut moved = record.0.iter_mut().filter(|(_, copied)| copied.root != seen_at).peekable();
    if moved.peek().is_none() {
        return Ok(());
    }
    let store = regex::Regex::new(r#"(storeDir"?: ["']?).*(/v[0-9]+)"#)?;
    for (path, copied) in moved {
        let named = if copied.root == *"" { &plan.layout.checkout } else { &copied.root };
        let (modules, is_output) = (path.join(".modules.yaml"), is_build_output(&folder.path.join(path)));
        if is_output || (named == seen_at && !root.is_file(&modules)) {
            copied.root = seen_at.into();
            continue;
        }
        let was_intact = copied.seal == seal(&folder.path.join(path));
        if let Some(text) = root.is_file(&modules).then(|| root.read_to_string(&modules).ok()).flatten() {
            root.write(
                &modules,
                &*store.replace(&text, |found: &regex::Captures| {
                    format!("{}{}{}", &found[1], plan.pnpm_store().display(), &found[2])
                }),
            )?;
        }
        let packages = list(&path.join("lib")).into_iter().flat_map(|python| list(&python.join("site-packages")));
        let is_pointer =
            |name: &str| name.ends_with(".pth") || name.ends_with(".egg-link") || name.contains("editable");
        let pointers = packages.filter(|file| is_pointer(&file.file_name().unwrap_or_default().to_string_lossy()));
        let old = regex::Regex::new(&format!(r#"(?m){}(/|['"]|$)"#, regex::escape(&named.to_string_lossy())))?;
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
