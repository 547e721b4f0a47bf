//! Gets a workspace's packages in step with its lock files: `setup`, and fetching what a command found missing.

use super::folder::open_dir;
use super::packages::Install;
use super::{Ran, Role, Workspace};
use crate::process::{Ending, Exit, Job, Plan, Sandbox};
use crate::protocol::{Blocked, Error, Level, Permission, Result, TaskHandle, text};
use std::path::Path;
use std::time::Duration;

/// These files can make a package manager run any program.
pub const TOOL_SETTINGS: [&str; 11] = [
    ".cargo/config",
    ".cargo/config.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".pnpmfile.cjs",
    ".pnpmfile.mjs",
    "pnpm-workspace.yaml",
    "bunfig.toml",
];

/// Whether a command can run the project's or its packages' own code.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    OnlyDownloads,
    RunsCode,
}

impl Workspace {
    /// Runs `setup` in a folder that is new to the task, and each package manager whose lock file has changed.
    /// Returns the run that failed, if one did.
    pub(super) async fn set_up(
        &self,
        configured: Option<String>,
        plan: &Plan,
        task: &TaskHandle,
    ) -> Result<Option<Ran>> {
        let (stale, is_new) = self.on_site(|site| Ok((site.stale_installs(), site.take_is_new()))).await?;
        // A setup of the user's may also compile, and a compiler's error is no reason to ask.
        let is_own = configured.is_some();
        let may_lack_network = |exit: &Exit| {
            let sign =
                pattern!(r"(?i-u)network|connect|download|fetch|resol|offline|https?:|registry|distribution|EAI_");
            exit.ending != Ending::Code(127) && (!is_own || sign.is_match(&exit.output))
        };
        let steps = match configured {
            Some(command) if command.trim().is_empty() || (stale.is_empty() && !is_new) => Vec::new(),
            Some(command) => vec![(job(&command, "".as_ref()), Reach::RunsCode)],
            None => {
                let reach = |install: &Install| if install.is_node { Reach::OnlyDownloads } else { Reach::RunsCode };
                stale.iter().map(|install| (job(install.command, install.dir()), reach(install))).collect()
            }
        };
        for (job, reach) in &steps {
            // Much of it needs no download, and then no question either.
            let offline = if plan.level == Level::None { None } else { Some(run_apart(plan, job).await?) };
            if offline.as_ref().is_some_and(|exit| exit.ending.is_success()) {
                continue;
            }
            let (mut exit, blocked) = match offline {
                Some(exit) if !may_lack_network(&exit) => (exit, None),
                offline => match self.run_online(plan, job, *reach, task).await {
                    Ok(exit) if exit.ending.is_success() => continue,
                    Ok(exit) => (exit, None),
                    Err(denial) => {
                        let output = format!("{}{denial}", offline.map(|exit| exit.output).unwrap_or_default());
                        let blocked = if *reach == Reach::RunsCode { Blocked::Setup } else { Blocked::Dependencies };
                        (Exit::new(Ending::Code(1), &output, 0), Some(blocked))
                    }
                },
            };
            exit.output = format!("The setup `{}` did not succeed:\n{}", job.command, exit.output);
            return Ok(Some(Ran { exit, blocked }));
        }
        if !steps.is_empty() {
            self.on_site(move |site| site.note_installed(&stale)).await?;
        }
        Ok(None)
    }

    /// Fetches for the project that `dir` lies in, after one approval for the project.
    pub async fn fetch(&self, dir: &Path, task: &TaskHandle) -> Result<()> {
        let (plan, folder) = (self.plan().await?, dir.to_owned());
        let (files, installs) = (&plan.layout.files, self.on_site(|site| site.installs()).await?);
        let node = installs.into_iter().rfind(|install| install.is_node && folder.starts_with(install.dir()));
        let node = node.filter(|install| lacks_packages(files, dir) || !install.is_used_in(files));
        let has = |name: &str| holds(files, dir, name);
        let commands = [
            has("Cargo.toml").then_some("cargo fetch"),
            has("go.mod").then_some("go mod download"),
            node.as_ref().map(|it| it.command),
        ];
        let command = commands.into_iter().flatten().collect::<Vec<_>>().join(" && ");
        if command.is_empty() {
            return Err(Error::new("this folder has no manifest to fetch dependencies for"));
        }
        // What is installed here stays for later checks, so it must not build on anything that a test has altered.
        let is_kept = self.role == Role::Checks && node.is_some();
        if is_kept {
            self.end_commands().await;
            self.on_site(|site| site.discard_altered_packages()).await?;
            self.equip(plan.clone()).await?;
        }
        let exit = self.run_online(&plan, &job(&command, dir), Reach::OnlyDownloads, task).await?;
        if !exit.ending.is_success() {
            return Err(Error::new(format!(
                "`{command}` failed ({}):\n{}",
                exit.ending,
                text::abridge(&exit.output, 2000)
            )));
        }
        if is_kept { self.on_site(move |site| site.note_installed(node.as_slice())).await } else { Ok(()) }
    }

    /// Fails if the network is denied.
    async fn run_online(&self, plan: &Plan, job: &Job, reach: Reach, task: &TaskHandle) -> Result<Exit> {
        // A change to the tool's settings voids the standing approval.
        let files = &plan.layout.files;
        let read = |root: &Path, path: &Path| open_dir(root).ok().filter(|root| root.is_file(path))?.read(path).ok();
        let mut settings = job.dir.ancestors().flat_map(|folder| TOOL_SETTINGS.map(|name| folder.join(name)));
        let altered = settings.find(|path| {
            files.join(path).symlink_metadata().is_ok()
                && read(files, path).is_none_or(|ours| Some(ours) != read(&self.project.root, path))
        });
        let (permission, plan) = match (reach, altered) {
            (Reach::RunsCode, _) => (Permission::Network(job.command.clone()), plan.with_network()),
            (_, Some(path)) => (
                Permission::Network(format!("{} # with the agent's {}", job.command, path.display())),
                plan.for_fetching(),
            ),
            (_, None) => (Permission::Fetch(job.command.clone()), plan.for_fetching()),
        };
        task.approve(permission).await?;
        run_apart(&plan, job).await
    }
}

fn job(command: &str, dir: &Path) -> Job {
    Job::new(command, dir, Some(Duration::from_secs(900)), 4000)
}

async fn run_apart(plan: &Plan, job: &Job) -> Result<Exit> {
    let sandbox = Sandbox::start(plan, None).await?;
    let exit = sandbox.run(job.clone(), drop).await;
    sandbox.close().await;
    exit
}

/// Node's tools never try to download what is missing, so nothing in their output blames the network.
pub(super) fn lacks_node_modules(files: &Path, dir: &Path, exit: &Exit) -> bool {
    let looks_so = exit.ending == Ending::Code(127)
        || ["Cannot find module", "Cannot find package"].iter().any(|words| exit.output.contains(words));
    // pnpm says so of a workspace that was never installed, whose root may name no package.
    let is_bare = exit.output.contains("but node_modules missing") && !holds(files, dir, "node_modules");
    is_bare || (looks_so && lacks_packages(files, dir))
}

/// Whether `package.json` names a package that is not installed.
fn lacks_packages(files: &Path, dir: &Path) -> bool {
    let root = open_dir(files).ok().filter(|root| root.is_file(dir.join("package.json")));
    let manifest = root.and_then(|root| root.read(dir.join("package.json")).ok()).unwrap_or_default();
    let manifest: serde_json::Value =
        serde_json::from_str(&crate::protocol::text::decode(&manifest)).unwrap_or_default();
    let mut names = ["dependencies", "devDependencies"]
        .into_iter()
        .filter_map(|kind| manifest[kind].as_object())
        .flat_map(|names| names.keys());
    names.any(|name| !holds(files, dir, &format!("node_modules/{name}")))
}

fn holds(files: &Path, dir: &Path, name: &str) -> bool {
    dir.ancestors().any(|folder| files.join(folder).join(name).exists())
}
