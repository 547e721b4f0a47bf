//! A throw-away home folder, a project and a model, and `muster` run among them with a cleared environment.

use super::{Model, Step, Value};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

pub const KEY: &str = "fake-key-for-tests";

/// The binary under test. MUSTER_BINARY names another, such as the release build.
pub static MUSTER: LazyLock<String> =
    LazyLock::new(|| std::env::var("MUSTER_BINARY").unwrap_or(env!("CARGO_BIN_EXE_muster").into()));

pub struct World {
    /// Holds `home` and `project`, and is otherwise outside of both.
    pub outside: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    pub model: Model,
    pub variables: Vec<(String, String)>,
    _folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.stdout.lines().count(), 1, "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl World {
    /// The project is a repository with these files committed on `main`.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let world = Self::without_git(files);
        world.sh("git init -qb main && git add -A && git commit -qm start --allow-empty");
        world
    }

    pub fn without_git(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (outside, model) = (folder.path().canonicalize().unwrap(), Model::start());
        let (home, project) = (outside.join("home"), outside.join("my projèct"));
        fs::create_dir_all(home.join("muster")).unwrap();
        fs::create_dir(&project).unwrap();
        fs::write(
            home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.com\n[protocol.file]\nallow = always\n",
        )
        .unwrap();
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        let variables = [
            ("HOME", home.display().to_string()),
            ("MUSTER_HOME", home.join("muster").display().to_string()),
            ("PATH", format!("{toolchain}:/usr/bin:/bin")),
            ("LANG", "C.UTF-8".into()),
            ("TERM", "xterm-256color".into()),
            ("MOCK_API_KEY", KEY.into()),
        ];
        let mut variables: Vec<_> = variables.map(|(name, value)| (name.into(), value)).into();
        // Left unset, these would lead to this machine's own keyring and model servers.
        variables.push(("DBUS_SESSION_BUS_ADDRESS".into(), format!("unix:path={}/no-bus", outside.display())));
        let nowhere = |name| (format!("{name}_BASE_URL"), format!("http://127.0.0.1:{}/none", model.port));
        variables.extend(["LMSTUDIO", "VLLM", "LLAMA_SERVER"].map(nowhere));
        variables.extend(["OLLAMA_HOST", "HF_ENDPOINT"].map(|name| (name.into(), nowhere("").1)));
        let world = Self { outside, home, project, model, variables, _folder: folder };
        world.configure("");
        files.iter().for_each(|(path, content)| world.put(path, content));
        world
    }

    pub fn config_file(&self) -> PathBuf {
        self.home.join("muster/config.toml")
    }

    /// `extra` goes between the top-level keys and the providers' tables.
    pub fn configure(&self, extra: &str) {
        let url = format!("http://127.0.0.1:{}", self.model.port);
        let config = format!(
            "model = 'mock/mock'\n{extra}\n\
             [providers.mock]\napi = 'openai-chat'\nbase_url = '{url}/v1'\napi_key_env = 'MOCK_API_KEY'\n\
             models.mock = {{ context = 200000, input_usd_per_million = 3.0, output_usd_per_million = 15.0 }}\n\
             [providers.other]\napi = 'openai-chat'\nbase_url = '{url}/v1'\n\
             [providers.claude]\napi = 'anthropic'\nbase_url = '{url}'\napi_key_env = 'MOCK_API_KEY'\n"
        );
        fs::write(self.config_file(), config).unwrap();
    }

    pub fn set_variable(&mut self, name: &str, value: impl ToString) {
        self.variables.push((name.into(), value.to_string()));
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    /// Every byte and mode in the project, `.git` included.
    pub fn fingerprint(&self) -> String {
        self.sh("find . \\( -type f -o -type l \\) -exec ls -ld {} + | awk '{print $1, $NF}' | sort; find . -type f -exec cksum {} + | sort")
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(&self.project);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// As the user, in the project. `muster` is the binary under test.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let script = format!("set -e; muster() {{ '{}' \"$@\"; }}; {script}", &*MUSTER);
        Output::of(self.command("bash").args(["-c", &script]).spawn().unwrap()).exits(0).stdout
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(&MUSTER).args(arguments).spawn().unwrap()
    }

    pub fn muster(&self, arguments: &[&str]) -> Output {
        Output::of(self.spawn(arguments))
    }

    /// `muster run --json go`, with the model giving these replies.
    pub fn run(&self, replies: impl IntoIterator<Item = Vec<Step>>, flags: &[&str]) -> Output {
        self.model.script("go", replies);
        self.muster(&[&["run", "--json", "go"], flags].concat())
    }

    /// One reply of calls, and what the model is told of each.
    #[track_caller]
    pub fn results(&self, calls: Vec<Step>, flags: &[&str]) -> Vec<String> {
        self.run([calls], &[&["--accept", "unverified"], flags].concat()).exits(0);
        self.model.last("go").results()
    }

    /// What a command that succeeds prints with `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.muster(&[arguments, &["--json"]].concat()).exits(0).json()
    }

    pub fn shell(&self, command: &str, flags: &[&str]) -> Output {
        self.muster(&[&["run", "--json", "--agent", "shell", command], flags].concat())
    }

    /// What a command that succeeds prints in a workspace.
    #[track_caller]
    pub fn prints(&self, command: &str) -> String {
        self.shell(command, &["--review"]).exits(0).json()["answer"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn show(&self, task: u32) -> Value {
        self.muster(&["task", "show", &task.to_string(), "--json"]).exits(0).json()
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home.join("muster/muster.db")).unwrap()
    }
}

impl World {
    /// The Musters of this world that are running, sandboxes aside.
    pub fn processes(&self) -> Vec<rustix::process::Pid> {
        let mark = format!("MUSTER_HOME={}/muster\0", self.home.display());
        let is_ours = |folder: &Path| {
            fs::read_link(folder.join("exe")).is_ok_and(|program| program == Path::new(&**MUSTER))
                && fs::read(folder.join("environ")).is_ok_and(|all| String::from_utf8_lossy(&all).contains(&mark))
        };
        let ours = fs::read_dir("/proc").into_iter().flatten().flatten().filter(|entry| is_ours(&entry.path()));
        ours.filter_map(|entry| rustix::process::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    #[track_caller]
    pub fn await_processes(&self, count: usize) {
        let running = || self.processes().len();
        super::eventually(|| running() == count, || format!("{} Musters run, not {count}", running()));
    }

    pub fn kill_all(&self) {
        self.processes()
            .into_iter()
            .for_each(|pid| _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL));
    }

    /// Waits until a task's record, as `task show --json` has it, holds `part`.
    #[track_caller]
    pub fn await_task(&self, task: u32, part: &str) {
        let shown = || self.muster(&["task", "show", &task.to_string(), "--json"]).stdout;
        super::eventually(|| shown().contains(part), || format!("{part:?} never came: {}", shown()));
    }
}

/// A test that fails may leave a detached process.
impl Drop for World {
    fn drop(&mut self) {
        self.kill_all();
    }
}

/// The confining levels that this machine offers. In CI it must offer both.
pub fn levels() -> &'static [&'static str] {
    static LEVELS: std::sync::OnceLock<Vec<&str>> = std::sync::OnceLock::new();
    LEVELS.get_or_init(|| {
        let is_offered = |level: &&str| {
            let world = World::without_git(&[]);
            world.configure(&format!("sandbox.level = '{level}'"));
            world.shell("true", &[]).json()["sandbox"] == *level
        };
        let offered: Vec<_> = ["full", "files"].into_iter().filter(is_offered).collect();
        assert!(
            offered.len() >= if std::env::var_os("CI").is_some() { 2 } else { 1 },
            "sandbox levels here: {offered:?}"
        );
        offered
    })
}

/// Each file of a report as `STATUS PATH`.
pub fn files(report: &Value) -> Vec<String> {
    let row = |file: &Value| format!("{} {}", file["status"].as_str().unwrap(), file["path"].as_str().unwrap());
    report["files"].as_array().unwrap().iter().map(row).collect()
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}
