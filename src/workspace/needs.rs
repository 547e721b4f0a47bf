//! Looks at the top of a checkout for what its workspaces will need. It takes no snapshot.

use super::furnish::{ENV_FILES, INCLUDE_FILE};
use super::packages::Install;
use super::{Project, ignores, tidy};
use crate::config::files;
use crate::protocol::{Need, NeedKind};
use std::path::{Path, PathBuf};
use yaml_rust2::Yaml;

const DEPTH: usize = 3;
const MOST_ENTRIES: usize = 20_000;
const LARGE: u64 = 100 << 20;
const BUILT: [&str; 8] = ["build", "dist", "out", "vendor", "coverage", "tmp", "log", "logs"];

impl Project {
    /// Those that take consent are not yet in force.
    pub fn needs(&self) -> Vec<Need> {
        let walk = ignore::WalkBuilder::new(&self.root)
            .max_depth(Some(DEPTH))
            .require_git(false)
            .filter_entry(|it| it.file_name() != "node_modules")
            .build();
        let relative = |entry: ignore::DirEntry| {
            Some((entry.path().strip_prefix(&self.root).ok()?.to_owned(), entry.file_type()?.is_dir()))
        };
        let mut entries: Vec<_> = walk.flatten().take(MOST_ENTRIES).filter_map(relative).collect();
        entries.sort();
        let folders: Vec<_> = entries.iter().filter(|(_, is_dir)| *is_dir).map(|(path, _)| path).collect();
        let text = |path: &Path| files::read_if_there(&self.root.join(path)).ok().flatten();
        let mut needs = Vec::new();
        let mut add = |kind: NeedKind, value: String, note: String, is_in_force| {
            if !needs.iter().any(|need: &Need| need.kind == kind && need.value == value) {
                needs.push(Need { kind, value, note, is_in_force });
            }
        };

        for install in
            Install::all(entries.iter().map(|(path, _)| &**path)).iter().filter(|it| it.is_used_in(&self.root))
        {
            add(NeedKind::Setup, install.command.into(), format!("when {} changes", install.lock.display()), true);
        }
        let is_compose = |path: &&PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.trim_start_matches("docker-").starts_with("compose.")
                && (name.ends_with(".yml") || name.ends_with(".yaml"))
        };
        for file in entries.iter().map(|(path, _)| path).filter(is_compose) {
            for (port, service) in published_ports(&text(file).unwrap_or_default()) {
                add(NeedKind::Port, port.to_string(), format!("{service}, in {}", file.display()), false);
            }
        }
        let candidates = folders.iter().flat_map(|folder| ENV_FILES.map(|name| folder.join(name)));
        let env_files: Vec<_> = candidates.filter(|path| self.root.join(path).is_file() && self.hides(path)).collect();
        for file in &env_files {
            for line in text(file).unwrap_or_default().lines() {
                let port =
                    ["localhost:", "127.0.0.1:"].iter().find_map(|host| line.split_once(host)).map(|(_, rest)| rest);
                let port = port.and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u16>().ok());
                // An HTTP address is most often the project's own server, which the task will want to start itself.
                if let (Some(port), Some((name, _))) =
                    (port.filter(|_| !line.contains("http") && !line.starts_with('#')), line.split_once('='))
                {
                    add(NeedKind::Port, port.to_string(), format!("{name}, in {}", file.display()), false);
                }
            }
        }
        let manifests = ["pyproject.toml", "requirements.txt", "environment.yml", "Cargo.toml", "CMakeLists.txt"];
        let wants_gpu = |file: &&str| {
            text(file.as_ref()).is_some_and(|text| {
                ["torch", "jax", "tensorflow", "cuda", "CUDA", "cupy", "wgpu"].iter().any(|it| text.contains(it))
            })
        };
        if let Some(file) = manifests.into_iter().find(wants_gpu).filter(|_| crate::process::has_gpu()) {
            add(NeedKind::Gpu, "this machine's GPU".into(), format!("by {file}"), false);
        }
        for file in &env_files {
            add(
                NeedKind::Copy,
                format!("/{}", file.display()),
                "for agents, and so their models; the checks get it anyway".into(),
                false,
            );
        }
        for (pattern, is_users) in super::furnish::includes(self) {
            add(
                NeedKind::Copy,
                pattern,
                format!("in {INCLUDE_FILE}{}", if is_users { "" } else { ", put there by an agent" }),
                is_users,
            );
        }
        for (path, bytes) in self.large_ignored_folders(&folders) {
            add(NeedKind::Read, path.display().to_string(), format!("{} MiB or more, read-only", bytes >> 20), false);
        }
        needs
    }

    fn large_ignored_folders(&self, walked: &[&PathBuf]) -> Vec<(PathBuf, u64)> {
        let Ok(root) = super::folder::open_dir(&self.root) else { return Vec::new() };
        let below = |folder: &&PathBuf| {
            let entries = self.root.join(folder).read_dir().into_iter().flatten().flatten();
            Vec::from_iter(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| folder.join(entry.file_name())),
            )
        };
        let is_data = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_built = name.starts_with('.')
                || name == "node_modules"
                || BUILT.contains(&&*name)
                || ignores::generated(&root, path).is_some();
            walked.binary_search(&path).is_err() && !is_built
        };
        let size = |path: &Path| tidy::files(&self.root.join(path)).take(MOST_ENTRIES).map(|file| file.len()).sum();
        let sized = walked
            .iter()
            .filter(|folder| folder.iter().count() < DEPTH - 1)
            .flat_map(below)
            .filter(is_data)
            .map(|path| (size(&path), path));
        sized.filter(|(bytes, path)| *bytes >= LARGE && self.hides(path)).map(|(bytes, path)| (path, bytes)).collect()
    }
}

/// The host ports of a compose file's services, apart from those that it builds from the project itself.
fn published_ports(compose: &str) -> Vec<(u16, String)> {
    let document = files::yaml(compose);
    let services = document.as_ref().and_then(|document| document["services"].as_hash()).into_iter().flatten();
    let published = |port: &Yaml| {
        // `${PORT:-5432}` stands for its default.
        let plain = |text: &str| {
            text.split("${")
                .map(|part| part.split_once(":-").map_or(part, |(_, rest)| rest))
                .collect::<String>()
                .replace('}', "")
        };
        match (port.as_str(), &port["published"]) {
            (Some(short), _) => plain(short).rsplit(':').nth(1)?.parse().ok(),
            (_, Yaml::String(long)) => plain(long).parse().ok(),
            (_, long) => u16::try_from(long.as_i64()?).ok(),
        }
    };
    let ports = |(name, service): (&Yaml, &Yaml)| {
        let ports = service["ports"].as_vec().into_iter().flatten().filter(|_| service["build"].is_badvalue());
        Vec::from_iter(ports.filter_map(published).map(|port| (port, name.as_str().unwrap_or_default().to_owned())))
    };
    services.flat_map(ports).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_way_of_publishing_a_port_is_read() {
        let compose = "services:\n  db:\n    ports: ['5432:5432', '127.0.0.1:${P:-6543}:5432/tcp', 9000]\n  \
                       cache:\n    ports:\n      - {target: 6379, published: '6380'}\n      - {target: 1, published: 2}\n  \
                       app:\n    build: .\n    ports: ['3000:3000']\n";
        let ports: Vec<_> =
            super::published_ports(compose).into_iter().map(|(port, name)| format!("{name} {port}")).collect();
        assert_eq!(ports, ["db 5432", "db 6543", "cache 6380", "cache 2"]);
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::garbled;

    proptest::proptest! {
        #[test]
        fn a_port_belongs_to_a_service(text in garbled(&["services:\n  db:\n    ports: ['${P:-5432}:5432', {published: 80}]\n  a: &a {build: .}\n  b: *a\n"])) {
            assert!(published_ports(&text).is_empty() || text.contains("services"));
        }
    }
}
