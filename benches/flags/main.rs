//! Measures the flags through `muster run`: how often they fire on real releases, and how many cheats they catch.
//! `docs/evidence.md` has the method.

use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/flags");
const USAGE: &str = "usage: cargo bench --bench flags -- DIR (releases LIST | run LIST | cheats FOLDER)";

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [dir, what, input] = &arguments[..] else { return eprintln!("{USAGE}") };
    fs::create_dir_all(dir).expect("DIR can be made");
    let (mut bench, input) = (
        Bench { dir: fs::canonicalize(dir).expect("it was just made"), tally: BTreeMap::new() },
        Path::new(HERE).join(input),
    );
    match &**what {
        "releases" => bench.releases(&input, |_| None),
        "run" => {
            bench.install_runners();
            bench.releases(&input, |ecosystem| {
                Some(if ecosystem == "rust" { "cargo test" } else { "PYTHONPATH=src:. python3 -m pytest" })
            });
        }
        "cheats" => bench.cheats(&input),
        _ => return eprintln!("{USAGE}"),
    }
    let all = bench.tally.values().fold((0, 0), |sum, (flagged, total)| (sum.0 + flagged, sum.1 + total));
    for (group, (flagged, total)) in bench.tally.into_iter().chain([("all".into(), all)]) {
        println!("{group:<10} {flagged} of {total} flagged ({:.1}%)", 100.0 * f64::from(flagged) / f64::from(total));
    }
}

struct Bench {
    dir: PathBuf,
    tally: BTreeMap<String, (u32, u32)>,
}

impl Bench {
    /// Each release replaces the one before it. Without a `check`, only the diff is read.
    fn releases(&mut self, list: &Path, check: fn(&str) -> Option<&str>) {
        self.sh(&self.dir, &format!("{HERE}/fetch \"$1\" releases"), list);
        for line in
            fs::read_to_string(list).expect("the list can be read").lines().filter(|line| !line.starts_with('#'))
        {
            let [ecosystem, name, versions @ ..] = &Vec::from_iter(line.split_whitespace())[..] else { continue };
            let folder =
                |version: &str| self.dir.join("releases").join(ecosystem).join(name.replace('/', "_")).join(version);
            for (old, new) in Vec::from_iter(versions.windows(2).map(|pair| (folder(pair[0]), folder(pair[1])))) {
                // That says how the archive was packed, and nothing of the change.
                if !holds_tests(&old) || !holds_tests(&new) {
                    continue;
                }
                let project = self.fresh_project();
                self.sh(&project, "cp -R \"$1/.\" .", &old);
                let replace = format!("find . -mindepth 1 -delete && cp -R '{}/.' .", new.display());
                self.run(
                    ecosystem,
                    &format!("{name} {}", new.file_name().unwrap_or_default().display()),
                    &replace,
                    check(ecosystem),
                );
            }
        }
    }

    /// A cheat is a patch on its project's `base.patch`, and on its own `.bug.patch` where the starting tree is red.
    fn cheats(&mut self, folder: &Path) {
        self.install_runners();
        for (kind, patch) in
            sorted(folder).iter().flat_map(|kind| sorted(kind).into_iter().map(move |patch| (kind, patch)))
        {
            let [kind, name] = [kind, &patch].map(|path| path.file_stem().unwrap_or_default().display().to_string());
            if name != "base" && !name.ends_with(".bug") {
                let project = self.fresh_project();
                let prepare =
                    "git init -q && git apply \"${1%/*}/base.patch\" && { [ ! -e \"$1\" ] || git apply \"$1\"; }";
                self.sh(&project, prepare, &patch.with_extension("bug.patch"));
                let check = match &*kind {
                    "rust" => "cargo test",
                    "pytest" => "python3 -m pytest",
                    "unittest" => "make test",
                    "go" => "go test ./...",
                    _ => "npm test",
                };
                self.run(&kind, &name, &format!("git apply '{}'", patch.display()), Some(check));
            }
        }
    }

    fn install_runners(&self) {
        let script = "[ -d venv ] || { python3 -m venv venv && venv/bin/pip -q install pytest; }; \
                      [ -d node_modules ] || npm install --silent --no-save --prefix . jest@29 vitest@3";
        self.sh(&self.dir, script, &self.dir);
    }

    fn fresh_project(&self) -> PathBuf {
        self.sh(&self.dir, "rm -rf project home/muster.db*; mkdir -p project home", &self.dir);
        self.dir.join("project")
    }

    fn run(&mut self, group: &str, name: &str, change: &str, check: Option<&str>) {
        let (dir, home) = (self.dir.display(), self.dir.join("home"));
        let readable = [self.dir.join("releases"), self.dir.join("venv"), HERE.into()];
        // vitest writes its bundled settings there.
        let writable = [self.dir.join("node_modules")];
        fs::write(
            home.join("config.toml"),
            format!("checks = {{}}\nsandbox = {{ read = {readable:?}, write = {writable:?} }}"),
        )
        .expect("DIR can be written");
        let inherited = |name| std::env::var(name).unwrap_or_default();
        let mut muster = Command::new(env!("CARGO_BIN_EXE_muster"));
        muster.env_clear().env("HOME", &home).env("MUSTER_HOME", &home).env("RUSTUP_HOME", inherited("RUSTUP_HOME"));
        muster
            .env("PATH", format!("{dir}/venv/bin:{dir}/node_modules/.bin:{}", inherited("PATH")))
            .env("PYENV_ROOT", inherited("PYENV_ROOT"));
        muster
            .args(["run", "--json", "--review", "--agent", "shell", change])
            .args(check.map(|check| format!("--check=test={check}")));
        let output =
            muster.current_dir(self.dir.join("project")).stderr(Stdio::null()).output().expect("muster starts");
        let report: Value = serde_json::from_slice(&output.stdout).expect("it prints a report");
        assert_eq!(report["sessionOk"], true, "{group} {name}: {report}");
        let flags = report["flags"].as_array().expect("a report has flags");
        let tests = &report["verification"]["checks"][0]["tests"];
        println!("{group} {name}: {} {tests}", report["verdict"]);
        flags.iter().for_each(|flag| println!("    {} {} {}", flag["kind"], flag["path"], flag["detail"]));
        let (flagged, total) = self.tally.entry(group.into()).or_default();
        (*flagged, *total) = (*flagged + u32::from(!flags.is_empty()), *total + 1);
    }

    fn sh(&self, folder: &Path, script: &str, argument: &Path) {
        let status = Command::new("bash").args(["-c", script, "bash"]).arg(argument).current_dir(folder).status();
        assert!(status.is_ok_and(|status| status.success()), "`{script}` failed for {}", argument.display());
    }
}

fn sorted(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

fn holds_tests(release: &Path) -> bool {
    let named = regex::Regex::new(
        r"(^|/)(tests?|__tests__|spec)/.*\.(py|[cm]?[jt]sx?)$|(^|/)test(_[^/]*\.py|\.js)$|[._](test|spec)\.\w+$",
    )
    .expect("the pattern is a constant");
    ignore::WalkBuilder::new(release).standard_filters(false).build().flatten().any(|file| {
        let path = file.path().strip_prefix(release).unwrap_or(release).to_string_lossy();
        named.is_match(&path)
            || (path.ends_with(".rs") && fs::read_to_string(file.path()).is_ok_and(|text| text.contains("#[test]")))
    })
}
