//! Finds a project's test command in a tree.

use crate::protocol::{CheckSpec, TreeId};
use crate::workspace::{Objects, node_manager};
use std::path::{Path, PathBuf};

pub const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
pub const JUSTFILES: [&str; 3] = ["justfile", "Justfile", ".justfile"];

/// Where a project's files are read from.
pub enum Source<'a> {
    Tree(&'a Objects, &'a TreeId),
    /// For a first look, before there is any snapshot.
    Checkout(&'a Path),
}

impl Source<'_> {
    fn names(&self, dir: &Path) -> Vec<String> {
        match self {
            Self::Tree(objects, tree) => objects.names(tree, dir),
            Self::Checkout(root) => root
                .join(dir)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name().to_string_lossy().into())
                .collect(),
        }
    }

    fn text(&self, path: &Path) -> Option<String> {
        match self {
            Self::Tree(objects, tree) => objects.text(tree, path),
            Self::Checkout(root) => crate::config::files::read_if_there(&root.join(path)).ok().flatten(),
        }
    }
}

/// Looks in `subdir`, then in each folder above it, and takes the first that has any.
pub fn detect(source: &Source, subdir: &Path) -> Vec<CheckSpec> {
    let specs = |dir: &Path| -> Vec<_> {
        let runners = Folder { source, dir, names: source.names(dir) }.runners();
        let name = |kind: &str| if runners.len() == 1 { "test".into() } else { format!("test-{kind}") };
        runners
            .iter()
            .map(|(kind, command)| CheckSpec { dir: Some(dir.into()), ..CheckSpec::new(name(kind), command) })
            .collect()
    };
    subdir.ancestors().map(specs).find(|specs| !specs.is_empty()).unwrap_or_default()
}

struct Folder<'a> {
    source: &'a Source<'a>,
    dir: &'a Path,
    names: Vec<String>,
}

impl Folder<'_> {
    /// A language's own runner comes first, since `make test` often installs things or needs more tools.
    fn runners(&self) -> Vec<(&'static str, String)> {
        let go = self.has("go.mod").then(|| "go test ./...".into());
        let languages = [("cargo", self.cargo()), ("node", self.node()), ("python", self.pytest()), ("go", go)];
        let found: Vec<_> = languages.into_iter().filter_map(|(kind, command)| Some((kind, command?))).collect();
        if !found.is_empty() {
            return found;
        }
        let recipe = |(program, files): (&'static str, [&str; 3])| {
            let text = files.iter().find_map(|file| self.text(file))?;
            let target = ["test", "check"].into_iter().find(|target| super::pin::rule(&text, target).is_some())?;
            Some((program, format!("{program} {target}")))
        };
        [("make", MAKEFILES), ("just", JUSTFILES)].into_iter().find_map(recipe).into_iter().collect()
    }

    fn cargo(&self) -> Option<String> {
        let is_workspace = self.text("Cargo.toml")?.lines().any(|line| line.trim().starts_with("[workspace"));
        Some(if is_workspace { "cargo test --workspace" } else { "cargo test" }.into())
    }

    fn node(&self) -> Option<String> {
        let package: serde_json::Value = serde_json::from_str(&self.text("package.json")?).ok()?;
        // `npm init` writes a script that only fails.
        let script = package["scripts"]["test"]
            .as_str()
            .filter(|script| !script.contains("no test specified") && !script.trim().is_empty());
        if script.is_none() {
            let is_npm_workspace = package["workspaces"].is_array() && self.has("package-lock.json");
            let all = [
                (self.has("pnpm-workspace.yaml"), "pnpm -r --if-present run test"),
                (is_npm_workspace, "npm run test --workspaces --if-present"),
            ];
            return all
                .iter()
                .find(|(applies, _)| *applies && self.has_tested_package())
                .map(|(_, command)| format!("CI=true {command}"));
        }
        let declared = package["packageManager"].as_str().and_then(|manager| manager.split('@').next());
        let above: Vec<_> = self.dir.ancestors().flat_map(|dir| self.source.names(dir)).collect();
        let manager = declared.filter(|name| ["npm", "pnpm", "yarn", "bun"].contains(name));
        // Without CI, some runners watch for ever. `bun test` would be bun's own runner, not the script.
        Some(format!(
            "CI=true {} run test",
            manager.or_else(|| node_manager(|file| above.iter().any(|name| name == file)))?
        ))
    }

    /// Without one, a command for all packages would pass with nothing run.
    fn has_tested_package(&self) -> bool {
        let below = |dir: PathBuf| {
            self.source.names(&dir).into_iter().filter(|name| name != "node_modules").map(move |name| dir.join(name))
        };
        let mut folders = below(self.dir.into()).flat_map(|dir| below(dir.clone()).chain([dir]));
        let manifest = |dir: PathBuf| {
            serde_json::from_str::<serde_json::Value>(&self.source.text(&dir.join("package.json"))?).ok()
        };
        folders.any(|dir| manifest(dir).is_some_and(|package| package["scripts"]["test"].is_string()))
    }

    fn pytest(&self) -> Option<String> {
        let is_test =
            |name: &String| name.ends_with("_test.py") || (name.starts_with("test_") && name.ends_with(".py"));
        let mentions = |file: &str| self.text(file).is_some_and(|text| text.contains("pytest"));
        let is_configured = self.has("pytest.ini")
            || self.has("conftest.py")
            || ["pyproject.toml", "setup.cfg", "tox.ini"].into_iter().any(mentions);
        let is_package = ["pyproject.toml", "setup.py", "setup.cfg"].into_iter().any(|file| self.has(file));
        let holds_tests = |dir: &Path| {
            let names = self.source.names(dir);
            names.iter().any(is_test) || names.iter().any(|name| self.source.names(&dir.join(name)).iter().any(is_test))
        };
        let has_tests = self.names.iter().any(is_test)
            || ["tests", "test"].iter().any(|folder| holds_tests(&self.dir.join(folder)));
        // Started from inside a folder of tests, the project is further up.
        let is_inside_tests = self.dir.iter().any(|name| name == "tests" || name == "test") && !is_package;
        if is_inside_tests || !(is_configured || has_tests) {
            return None;
        }
        // A copy of the package that is installed elsewhere must not be the one under test.
        let sources = if is_package && self.has("src") { "PYTHONPATH=src " } else { "" };
        Some(format!("{sources}python3 -m pytest"))
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|present| present == name)
    }

    fn text(&self, name: &str) -> Option<String> {
        self.has(name).then(|| self.source.text(&self.dir.join(name)))?
    }
}
