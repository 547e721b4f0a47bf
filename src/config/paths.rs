//! Where Muster keeps things. Finding them creates nothing.

use crate::protocol::{Context, Presence, ProcessId, Result, TaskId};
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Paths {
    /// The user's home folder.
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
}

impl Paths {
    pub fn discover() -> Result<Self> {
        let folders = etcetera::choose_base_strategy().context(|| "cannot find your home folder; set HOME")?;
        let (config, state) = match std::env::var_os("MUSTER_HOME").filter(|home| !home.is_empty()) {
            Some(home) => (std::path::absolute(&home)?, std::path::absolute(&home)?),
            None => (folders.config_dir().join("muster"), folders.data_dir().join("muster")),
        };
        Ok(Self { home: folders.home_dir().into(), config: config.join("config.toml"), state })
    }

    pub fn database(&self) -> PathBuf {
        self.state.join("muster.db")
    }

    pub fn memories(&self) -> PathBuf {
        self.state.join("memory.db")
    }

    pub fn knowledge(&self) -> PathBuf {
        self.state.join("knowledge.db")
    }

    pub fn personas(&self) -> PathBuf {
        self.config.with_file_name("personas")
    }

    pub fn skills(&self) -> PathBuf {
        self.config.with_file_name("skills")
    }

    /// The self-made tools of one project, or those for all.
    pub fn tools(&self, root: Option<&Path>) -> PathBuf {
        root.map_or_else(|| self.config.with_file_name("tools"), |root| self.project(root).join("tools"))
    }

    pub fn memos(&self) -> PathBuf {
        self.state.join("memos")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.state.join("checkpoints")
    }

    pub fn models(&self) -> PathBuf {
        self.state.join("models")
    }

    pub fn locks(&self) -> PathBuf {
        self.state.join("locks")
    }

    /// Each running Muster's socket, and the file that says how to reach it.
    pub fn processes(&self) -> PathBuf {
        self.state.join("processes")
    }

    /// Absent once the process has ended, since it holds a lock on that file.
    pub fn presence(&self, process: ProcessId) -> Option<Presence> {
        let file = std::fs::File::open(self.processes().join(process.to_string())).ok()?;
        file.try_lock_shared().err()?;
        serde_json::from_str(&std::io::read_to_string(file).ok()?).ok()
    }

    /// Latest first. It clears away what the dead have left.
    pub fn running(&self) -> Vec<(ProcessId, Presence)> {
        let read = |entry: std::fs::DirEntry| {
            let process = ProcessId(entry.file_name().to_str()?.parse().ok()?);
            let presence = self.presence(process);
            presence.is_none().then(|| Self::clear_presence(&entry.path()));
            Some((entry.metadata().ok()?.modified().ok()?, process, presence?))
        };
        let mut found =
            Vec::from_iter(std::fs::read_dir(self.processes()).into_iter().flatten().flatten().filter_map(read));
        found.sort_by_key(|(started, ..)| std::cmp::Reverse(*started));
        found.into_iter().map(|(_, process, presence)| (process, presence)).collect()
    }

    /// Each running workstation and its project, latest first.
    pub fn workstations(&self) -> Vec<(ProcessId, PathBuf)> {
        self.running().into_iter().filter_map(|(process, presence)| Some((process, presence.project?))).collect()
    }

    pub fn clear_presence(file: &Path) {
        std::fs::remove_file(file.with_extension("sock")).ok();
        std::fs::remove_file(file).ok();
    }

    /// The home folder of a task's external agent, while that runs.
    pub fn lodging(&self, task: TaskId) -> PathBuf {
        self.state.join("agents/homes").join(task.to_string())
    }

    pub fn agent_caches(&self, agent: &str) -> PathBuf {
        self.state.join("agents/caches").join(agent.replace(['/', '.'], "-"))
    }

    pub fn projects(&self) -> PathBuf {
        self.state.join("projects")
    }

    /// One project's snapshots, workspaces and trust.
    pub fn project(&self, root: &Path) -> PathBuf {
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        // Tools that run in a workspace stumble over colons, spaces and the like in its path.
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
        let digest = Sha256::digest(root.as_os_str().as_encoded_bytes());
        self.projects().join(format!("{name}-{}", hex::encode(&digest[..8])))
    }

    /// The user's own settings for one project.
    pub fn card(&self, root: &Path) -> PathBuf {
        self.project(root).join("card.toml")
    }

    /// The folders that no agent may read or write.
    pub fn private(&self) -> Vec<PathBuf> {
        let folders = self.config.parent().into_iter().chain([self.state.as_path()]);
        folders.map(|folder| folder.canonicalize().unwrap_or_else(|_| folder.into())).collect()
    }

    /// Creates a folder, and those above it, for the owner alone.
    pub fn create(folder: &Path) -> Result<()> {
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created.context(|| format!("cannot create {}", folder.display()))
    }
}

/// A path as a user writes it: from `folder`, or with `~` from their home.
pub fn resolve(path: impl AsRef<Path>, folder: &Path) -> PathBuf {
    let in_home = |rest| std::env::home_dir().unwrap_or_default().join(rest);
    path.as_ref().strip_prefix("~").map_or_else(|_| folder.join(&path), in_home)
}

/// In bytes. Some network file systems do not say, and count as endless.
pub fn free_disk(folder: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
}
