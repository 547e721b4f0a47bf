//! What one sandbox may touch. Every level enforces the same plan by its own means.

use super::{caches, environment};
use crate::protocol::{Level, Openings};
use serde::{Deserialize, Serialize};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/sys",
    "/nix/store",
    "/snap",
    "/run/current-system",
    "/home/linuxbrew",
    "/etc/resolv.conf",
    "/System",
    "/Library",
    "/Applications/Xcode.app",
];

/// Toolchains that install under the home folder. None of these holds credentials.
const TOOLCHAINS: &[&str] = &[
    ".rustup",
    ".pyenv",
    ".nvm",
    ".volta",
    ".bun/bin",
    ".deno/bin",
    ".asdf",
    ".rbenv",
    ".sdkman/candidates",
    ".local/lib",
    ".local/pipx",
    ".local/share/pipx",
    ".local/share/mise",
    ".local/share/fnm",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".tool-versions",
    ".m2/repository",
    caches::GO_DOWNLOADS,
];

/// Where a workspace's parts are on the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The files to work on. In place, this is the checkout itself.
    pub files: PathBuf,
    pub checkout: PathBuf,
    /// Stands in for the home folder, and holds what is downloaded.
    pub home: PathBuf,
    pub tmp: PathBuf,
    /// What git needs to read, and may not write.
    pub git: Vec<PathBuf>,
    /// The project's Python environment, relative to the checkout.
    pub venv: Option<PathBuf>,
    pub user_home: PathBuf,
    /// Muster's own state and settings.
    pub private: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub level: Level,
    pub layout: Layout,
    pub has_network: bool,
    /// The user's own.
    pub(super) cargo_home: PathBuf,
    pub(super) read: Vec<PathBuf>,
    pub(super) write: Vec<PathBuf>,
    /// Withheld although a folder above is allowed.
    pub(super) hidden: Vec<PathBuf>,
    pub(super) devices: Vec<PathBuf>,
    pub(super) sockets: Vec<PathBuf>,
    pub(super) ports: Vec<u16>,
    /// Only an external agent's sandbox has these.
    pub(super) loans: Vec<Loan>,
    /// Its one job talks through the descriptor that the sandbox is started with.
    pub(super) is_host: bool,
    pub(super) protect: Vec<String>,
    #[serde(skip)]
    pub(super) environment: Vec<(String, std::ffi::OsString)>,
    pub(super) passed: Vec<String>,
}

/// A host path that goes before every other rule. Where there are mounts, it shows at `at`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Loan {
    pub at: PathBuf,
    pub from: PathBuf,
    pub is_writable: bool,
}

impl Plan {
    pub fn new(level: Level, layout: Layout, openings: &Openings) -> Self {
        let existing = |paths: &[PathBuf]| paths.iter().filter(|path| path.exists()).cloned().collect::<Vec<_>>();
        let mut read = allow_list(&layout);
        // A link cannot be mounted over itself, and the folder that is opened above it shows it already.
        read.retain(|path| {
            !(path.is_symlink()
                && openings
                    .read
                    .iter()
                    .chain(&openings.write)
                    .any(|opened| path.parent().is_some_and(|above| above.starts_with(opened))))
        });
        read.extend(existing(&openings.read));
        let mut hidden = system_secrets();
        hidden.extend(layout.private.iter().cloned());
        hidden.push(layout.checkout.clone());
        let mut plan = Self {
            level,
            has_network: level == Level::None,
            cargo_home: caches::cargo_home(&layout.user_home),
            read,
            write: existing(&openings.write),
            hidden,
            devices: if openings.gpu { gpu_devices() } else { Vec::new() },
            sockets: existing(&openings.sockets),
            ports: openings.ports.clone(),
            loans: Vec::new(),
            is_host: false,
            protect: openings.protect.clone(),
            environment: Vec::new(),
            passed: openings.env.clone(),
            layout,
        };
        plan.environment = environment::of(&plan, &plan.passed);
        plan
    }

    /// Confines nothing. It is for a program of the user's own choice, which still gets no keys and still ends with Muster.
    pub fn unconfined(folder: &Path, variables: Vec<(String, String)>) -> Self {
        let [files, checkout, home, tmp, user_home] = [(); 5].map(|()| folder.to_owned());
        let layout = Layout { files, checkout, home, tmp, git: Vec::new(), venv: None, user_home, private: Vec::new() };
        let given = variables.into_iter().map(|(name, value)| (name, value.into()));
        Self {
            environment: environment::of_user().chain(given).collect(),
            ..Self::new(Level::None, layout, &Openings::default())
        }
    }

    pub fn with_network(&self) -> Self {
        let mut plan = Self { has_network: true, ..self.clone() };
        plan.environment = environment::of(&plan, &plan.passed);
        plan
    }

    /// With the network, and with no program of the workspace on PATH to pose as the package manager.
    pub fn for_fetching(&self) -> Self {
        let mut plan = self.with_network();
        let root = self.root();
        plan.environment.retain(|(name, _)| !name.starts_with("BASH_FUNC_"));
        for (_, path) in plan.environment.iter_mut().filter(|(name, _)| name == "PATH") {
            let outside =
                std::env::split_paths(path).filter(|folder| folder.is_absolute() && !folder.starts_with(root));
            *path = std::env::join_paths(outside).unwrap_or_default();
        }
        plan
    }

    /// Whether the workspace appears at the checkout's own path, and the stand-ins at `~` and `/tmp`.
    pub fn is_mounted(&self) -> bool {
        self.level == Level::Full && cfg!(target_os = "linux")
    }

    pub(super) fn hosts_agent(&self) -> bool {
        !self.loans.is_empty()
    }

    pub(super) fn lent(&self, is_writable: bool) -> Vec<PathBuf> {
        self.loans.iter().filter(|loan| loan.is_writable == is_writable).map(|loan| loan.from.clone()).collect()
    }

    /// The workspace, as commands see it.
    pub fn root(&self) -> &Path {
        if self.is_mounted() { &self.layout.checkout } else { &self.layout.files }
    }

    /// The private temporary folder, as commands see it.
    pub fn scratch(&self) -> &Path {
        if self.is_mounted() { Path::new("/tmp") } else { &self.layout.tmp }
    }

    pub fn pnpm_store(&self) -> PathBuf {
        if self.is_mounted() { &self.layout.user_home } else { &self.layout.home }.join(".cache/pnpm-store")
    }

    /// The checkout's own files and folders that commands may read, relative to it.
    pub fn exposed(&self) -> impl Iterator<Item = &Path> {
        self.read
            .iter()
            .filter_map(|path| path.strip_prefix(&self.layout.checkout).ok())
            .filter(|path| *path != "" && !path.iter().any(|name| name == ".."))
    }

    /// For a host path outside the workspace, with its links resolved.
    pub fn can_read(&self, path: &Path) -> bool {
        self.allows(&self.read, path) || self.can_write(path)
    }

    pub fn can_write(&self, path: &Path) -> bool {
        self.allows(&self.write, path)
    }

    pub fn is_private(&self, path: &Path) -> bool {
        self.layout.private.iter().any(|folder| path.starts_with(folder))
    }

    /// The nearest rule above `path` decides, as with mounts.
    fn allows(&self, list: &[PathBuf], path: &Path) -> bool {
        let nearest = |list: &[PathBuf]| {
            list.iter().filter(|above| path.starts_with(above)).map(|above| above.iter().count()).max()
        };
        !self.is_private(path) && nearest(list) > nearest(&self.hidden)
    }
}

fn allow_list(layout: &Layout) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = SYSTEM.iter().map(PathBuf::from).collect();
    paths.extend(TOOLCHAINS.iter().map(|folder| layout.user_home.join(folder)));
    paths.extend(environment::toolchain_folders());
    paths.extend(caches::cargo_config(&layout.user_home));
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        if let Some(prefix) = folder.parent().filter(|_| folder.ends_with("bin")) {
            let parts = ["lib", "lib64", "libexec", "include", "pyvenv.cfg", "ssl/openssl.cnf", "ssl/cacert.pem"];
            paths.extend(parts.map(|part| prefix.join(part)));
        }
        // Its programs are links into the packages beside it.
        paths.extend(folder.parent().filter(|_| folder.ends_with("node_modules/.bin")).map(Into::into));
        paths.push(folder);
    }
    let resolved: Vec<_> = paths
        .iter()
        .filter(|path| path.is_absolute())
        .filter_map(|path| Some((path, path.canonicalize().ok()?)))
        .collect();
    let is_too_wide = |real: &Path| layout.user_home.starts_with(real) || real == Path::new("/tmp");
    // What PATH names inside the checkout, such as an active virtual environment, means the workspace's copy.
    let wanted = resolved.into_iter().filter(|(_, real)| !is_too_wide(real) && !real.starts_with(&layout.checkout));
    let mut paths: Vec<_> = wanted.flat_map(|(path, real)| [path.clone(), real]).collect();
    paths.sort();
    paths.dedup_by(|path, above| path.starts_with(above));
    paths
}

/// File modes keep the system's secrets from an ordinary user, but not from root.
fn system_secrets() -> Vec<PathBuf> {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut secrets: Vec<_> = [PathBuf::from("/etc/environment")].into_iter().filter(|file| file.is_file()).collect();
    let mut folders = if rustix::process::geteuid().is_root() { vec![PathBuf::from("/etc")] } else { Vec::new() };
    while let Some(folder) = folders.pop() {
        for entry in entries(&folder).filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            match entry.metadata() {
                Ok(metadata) if metadata.permissions().mode() & 0o004 == 0 => secrets.push(entry.path()),
                Ok(metadata) if metadata.is_dir() => folders.push(entry.path()),
                _ => {}
            }
        }
    }
    secrets
}

/// One that computes, as opposed to only drawing the screen.
pub fn has_gpu() -> bool {
    gpu_devices().iter().any(|device| !device.ends_with("dri"))
}

fn gpu_devices() -> Vec<PathBuf> {
    let is_gpu = |name: &str| name.starts_with("nvidia") || matches!(name, "dri" | "kfd" | "dxg");
    let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten();
    devices.filter(|device| is_gpu(&device.file_name().to_string_lossy())).map(|device| device.path()).collect()
}
