//! Downloads a project's dependencies into its workspace, after one approval for the project.

use super::{Network, Workspace};
use crate::process::{Ending, Exit, Job};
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

/// The package manager of a project that `has` these files.
pub fn node_manager(has: impl Fn(&str) -> bool) -> Option<&'static str> {
    NODE.iter().find(|(_, files, _)| files.iter().any(|file| has(file))).map(|(name, ..)| *name)
}

impl Workspace {
    /// Fetches for the project that `dir` lies in.
    pub async fn fetch(&self, dir: &Path, task: &TaskHandle) -> Result<()> {
        let files = self.plan().await?.layout.files.clone();
        let has = |name: &str| holds(&files, dir, name);
        let node = NODE.iter().find(|(name, ..)| Some(*name) == node_manager(has) && !has("node_modules"));
        let commands = [
            has("Cargo.toml").then_some("cargo fetch"),
            has("go.mod").then_some("go mod download"),
            node.map(|row| row.2),
        ];
        let command = commands.into_iter().flatten().collect::<Vec<_>>().join(" && ");
        if command.is_empty() {
            return Err(Error::new("this folder has no manifest to fetch dependencies for"));
        }
        task.approve(Permission::Fetch(command.clone())).await?;
        let job =
            Job { command: command.clone(), dir: dir.into(), timeout: Some(Duration::from_secs(900)), keep: 4000 };
        let exit = self.run(job, Network::On, task, drop).await?.exit;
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
    let wants_packages = || {
        let manifest =
            super::folder::open_dir(files).ok().and_then(|root| root.read_to_string(dir.join("package.json")).ok());
        manifest.is_some_and(|text| text.contains("ependencies\""))
    };
    looks_so && !holds(files, dir, "node_modules") && wants_packages()
}

fn holds(files: &Path, dir: &Path, name: &str) -> bool {
    dir.ancestors().any(|folder| files.join(folder).join(name).exists())
}
