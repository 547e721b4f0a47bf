//! Downloads a project's dependencies into its workspace, after one approval for the project.

use super::Workspace;
use super::folder::open_dir;
use crate::process::{Ending, Exit, Job, Sandbox};
use crate::protocol::{Error, Permission, Result, TaskHandle, text};
use std::path::Path;
use std::time::Duration;

/// Each package manager for Node, its lock files, and how it installs without running packages' scripts.
const NODE: [(&str, &[&str], &str); 4] = [
    ("pnpm", &["pnpm-lock.yaml"], "pnpm install --frozen-lockfile --ignore-scripts"),
    ("yarn", &["yarn.lock"], "YARN_ENABLE_SCRIPTS=false YARN_IGNORE_SCRIPTS=true yarn install"),
    ("bun", &["bun.lock", "bun.lockb"], "bun install --frozen-lockfile --ignore-scripts"),
    ("npm", &["package-lock.json", "package.json"], "npm install --no-save --ignore-scripts --no-audit --no-fund"),
];

const TOOL_SETTINGS: [&str; 10] = [
    ".cargo/config",
    ".cargo/config.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".pnpmfile.cjs",
    ".pnpmfile.mjs",
    "bunfig.toml",
];

/// The package manager of a project that `has` these files.
pub fn node_manager(has: impl Fn(&str) -> bool) -> Option<&'static str> {
    NODE.iter().find(|(_, files, _)| files.iter().any(|file| has(file))).map(|(name, ..)| *name)
}

impl Workspace {
    /// Fetches for the project that `dir` lies in.
    pub async fn fetch(&self, dir: &Path, task: &TaskHandle) -> Result<()> {
        let plan = self.plan().await?;
        let files = plan.layout.files.clone();
        let has = |name: &str| holds(&files, dir, name);
        let node = NODE.iter().find(|(name, ..)| Some(*name) == node_manager(has) && lacks_packages(&files, dir));
        let commands = [
            has("Cargo.toml").then_some("cargo fetch"),
            has("go.mod").then_some("go mod download"),
            node.map(|row| row.2),
        ];
        let command = commands.into_iter().flatten().collect::<Vec<_>>().join(" && ");
        if command.is_empty() {
            return Err(Error::new("this folder has no manifest to fetch dependencies for"));
        }
        // These files can make a package manager run any program, so a changed one voids the standing approval.
        let read = |root: &Path, path: &Path| open_dir(root).ok().filter(|root| root.is_file(path))?.read(path).ok();
        let mut settings = dir.ancestors().flat_map(|folder| TOOL_SETTINGS.map(|name| folder.join(name)));
        let altered = settings.find(|path| {
            files.join(path).symlink_metadata().is_ok()
                && read(&files, path).is_none_or(|ours| Some(ours) != read(&self.project.root, path))
        });
        task.approve(match altered {
            Some(path) => Permission::Network(format!("{command} # with the agent's {}", path.display())),
            None => Permission::Fetch(command.clone()),
        })
        .await?;
        let job =
            Job { command: command.clone(), dir: dir.into(), timeout: Some(Duration::from_secs(900)), keep: 4000 };
        let sandbox = Sandbox::start(&plan.for_fetching()).await?;
        let exit = sandbox.run(job, drop).await;
        sandbox.close().await;
        let exit = exit?;
        match exit.ending.is_success() {
            true => Ok(()),
            false => {
                Err(Error::new(format!("`{command}` failed ({}):\n{}", exit.ending, text::abridge(&exit.output, 2000))))
            }
        }
    }
}

/// Node's tools never try to download what is missing, so nothing in their output blames the network.
pub(super) fn lacks_node_modules(files: &Path, dir: &Path, exit: &Exit) -> bool {
    let looks_so = exit.ending == Ending::Code(127)
        || ["Cannot find module", "Cannot find package"].iter().any(|words| exit.output.contains(words));
    looks_so && lacks_packages(files, dir)
}

/// Whether `package.json` names a package that is not installed.
fn lacks_packages(files: &Path, dir: &Path) -> bool {
    let root = open_dir(files).ok().filter(|root| root.is_file(dir.join("package.json")));
    let manifest = root.and_then(|root| root.read(dir.join("package.json")).ok()).unwrap_or_default();
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let mut names = ["dependencies", "devDependencies"]
        .into_iter()
        .filter_map(|kind| manifest[kind].as_object())
        .flat_map(|names| names.keys());
    names.any(|name| !holds(files, dir, &format!("node_modules/{name}")))
}

fn holds(files: &Path, dir: &Path, name: &str) -> bool {
    dir.ancestors().any(|folder| files.join(folder).join(name).exists())
}
