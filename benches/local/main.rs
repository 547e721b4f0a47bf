//! Times the embedded model beside llama.cpp's own tools. `docs/performance.md` has the method.

#[path = "../../tests/support/worker.rs"]
mod worker;

use muster::embedded::wire::{Ask, Turn};
use muster::embedded::{Amount, LocalTable, Pace};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use worker::{Worker, ask, greedy};

const USAGE: &str = "usage: cargo bench --bench local -- MODEL.gguf FOLDER_OF_LLAMA_SERVER_AND_LLAMA_BENCH";
const RUNS: usize = 5;
const PROSE: &str = concat!(
    include_str!("../../docs/sandbox.md"),
    include_str!("../../docs/checks.md"),
    include_str!("../../docs/review.md")
);
/// Each with a name in it. SmolLM2 copies the first faithfully, and garbles the second every few lines.
const FILES: [(&str, &str); 2] =
    [(include_str!("inventory.txt"), "Inventory"), (include_str!("../../src/config/trust.rs"), "revoke")];

struct Bench {
    model: PathBuf,
    tools: PathBuf,
    threads: String,
    shelf: tempfile::TempDir,
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let [model, tools] = &arguments[..] else { return eprintln!("{USAGE}") };
    let threads = sysinfo::System::physical_core_count()
        .unwrap()
        .min(std::thread::available_parallelism().unwrap().get())
        .to_string();
    let bench = Bench { model: model.into(), tools: tools.into(), threads, shelf: tempfile::tempdir().unwrap() };
    println!("| Work | Muster | llama.cpp | Ratio |\n|---|---|---|---|");
    bench.raw_speed();
    bench.beside_server();
    bench.after_restart();
}

/// Each run's text begins differently, so that no cache of an earlier run has it.
fn prose(run: usize, words: usize) -> String {
    format!("Note {run}. {}", Vec::from_iter(PROSE.split_whitespace().cycle().skip(run * 50).take(words)).join(" "))
}

/// The two sides take turns, and each figure is a median.
fn row(work: &str, unit: &str, run: impl FnMut(usize) -> (f64, f64)) {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(run).unzip();
    let [ours, theirs] = [ours, theirs].map(|mut all| *all.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1);
    let (ratio, digits) = if unit == "s" { (theirs / ours, 2) } else { (ours / theirs, 0) };
    println!("| {work}, {unit} | {ours:.digits$} | {theirs:.digits$} | {ratio:.2}× |");
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let (started, result) = (Instant::now(), work());
    (started.elapsed().as_secs_f64(), result)
}

impl Bench {
    /// Loaded and warm, with nothing of use in its cache.
    fn worker(&self, table: LocalTable) -> Worker {
        let mut worker =
            Worker::start(&self.model, Path::new("/none"), LocalTable { saved_states_gb: Amount(0.0), ..table });
        worker.one(ask(1, &"Warm up. ".repeat(25), &["Hello."], 2));
        worker
    }

    fn raw_speed(&self) {
        let theirs = |prompt: u64, reply: u64| {
            let sizes =
                ["-p", &prompt.to_string(), "-n", &reply.to_string(), "-t", &self.threads, "-r", "1", "-o", "json"];
            let output =
                Command::new(self.tools.join("llama-bench")).arg("-m").arg(&self.model).args(sizes).output().unwrap();
            serde_json::from_slice::<Value>(&output.stdout).unwrap()[0]["avg_ts"].as_f64().unwrap()
        };
        for words in [340, 1350] {
            row(&format!("Prefill of {words} words"), "tokens/s", |run| {
                let said = self.worker(greedy()).one(ask(1, &prose(run, words), &["Sum it up."], 1));
                (
                    (said.usage.input - said.usage.cache_read) as f64 / said.first_token.as_secs_f64(),
                    theirs(said.usage.input, 0),
                )
            });
        }
        for (work, draft) in [("Decode, without drafts", false), ("Decode of prose, with drafts", true)] {
            row(work, "tokens/s", |run| {
                let request =
                    format!("Tell a long story about {}.", ["a ship", "a fox", "a clock", "winter", "two kings"][run]);
                let said =
                    self.worker(LocalTable { draft, temperature: None, ..greedy() }).one(ask(1, "", &[&request], 128));
                (said.pace.and_then(Pace::tokens_per_second).unwrap(), theirs(0, said.usage.output))
            });
        }
    }

    fn beside_server(&self) {
        let compare = |slots: Option<&str>, asks: Vec<Ask>| {
            let mut worker = self.worker(greedy());
            let (ours, said) = timed(|| worker.all(asks.clone()));
            let server = Server::start(self, slots);
            let (theirs, replies) = timed(|| server.all(&asks));
            let their_tokens =
                replies.iter().map(|reply| reply["usage"]["completion_tokens"].as_u64().unwrap()).sum::<u64>();
            let same = said
                .iter()
                .zip(&replies)
                .filter(|(ours, theirs)| theirs["choices"][0]["message"]["content"] == *ours.text)
                .count();
            let (prompt, written) = (said[0].usage.input, said.iter().map(|it| it.usage.output).sum::<u64>());
            eprintln!("prompt {prompt}, written {written} and {their_tokens}, {same} of {} replies alike", asks.len());
            (ours, theirs)
        };
        for (index, (file, name)) in FILES.into_iter().enumerate() {
            row(&format!("Rewriting file {}", index + 1), "s", |_| {
                let request =
                    format!("```\n{file}```\nRepeat this whole file exactly, with `{name}` renamed to `Other`.");
                compare(None, vec![ask(1, "You edit code.", &[&request], 316)])
            });
        }
        row("Four agents with a common start", "s", |run| {
            let one =
                |(index, topic)| ask(index, &prose(run, 1350), &[&format!("Tell a long story about {topic}.")], 100);
            compare(Some("4"), (1..).zip(["a ship", "a fox", "a clock", "winter"]).map(one).collect())
        });
    }

    /// From the start of the process.
    fn after_restart(&self) {
        row("First token after a restart", "s", |run| {
            let (start, system) = (|| Worker::start(&self.model, self.shelf.path(), greedy()), prose(run, 1350));
            let reply = start().one(ask(run as i64, &system, &["Sum it up."], 20)).text;
            let next = ask(run as i64, &system, &["Sum it up.", &reply, "Go on."], 1);
            let (ours, worker) = timed(|| Some(start()).map(|mut worker| (worker.one(next.clone()), worker)));
            drop(worker);
            (ours, timed(|| Some(Server::start(self, None)).map(|server| (server.all(&[next]), server))).0)
        });
    }
}

struct Server {
    child: Child,
    url: String,
    http: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

impl Server {
    fn start(bench: &Bench, slots: Option<&str>) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let mut command = Command::new(bench.tools.join("llama-server"));
        command.env_clear().arg("-m").arg(&bench.model).args(["--port", &port, "-t", &bench.threads]);
        command
            .args(slots.iter().flat_map(|slots| ["-np", slots, "-c", "16384"]))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let server = Self { child: command.spawn().unwrap(), url: format!("http://127.0.0.1:{port}"), http, runtime };
        let is_ready = || async {
            server.http.get(format!("{}/health", server.url)).send().await.is_ok_and(|it| it.status().is_success())
        };
        while !server.runtime.block_on(is_ready()) {
            std::thread::sleep(Duration::from_millis(5));
        }
        server
    }

    fn all(&self, asks: &[Ask]) -> Vec<Value> {
        let one = async |ask: &Ask| {
            let message = |turn: &Turn| match turn {
                Turn::User(text) => json!({"role": "user", "content": text}),
                Turn::Reply { text, .. } => json!({"role": "assistant", "content": text}),
            };
            let messages = [json!({"role": "system", "content": ask.preamble.system})]
                .into_iter()
                .chain(ask.turns.iter().map(message));
            let body = json!({"messages": Vec::from_iter(messages), "temperature": 0, "max_tokens": ask.max_output});
            let response = self
                .http
                .post(format!("{}/v1/chat/completions", self.url))
                .body(body.to_string())
                .send()
                .await
                .unwrap();
            serde_json::from_slice(&response.bytes().await.unwrap()).unwrap()
        };
        self.runtime.block_on(futures_util::future::join_all(asks.iter().map(one)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
