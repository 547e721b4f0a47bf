//! The embedded llama.cpp, on a real model from Hugging Face and on tiny ones made here.

use crate::support::worker::{Worker, ask, greedy};
use crate::support::*;
use muster::embedded::wire::{Called, Turn};
use muster::embedded::{Amount, KvCache, LocalTable, Pace};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const SMOL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MODEL: &str = "local/SmolLM2-135M-Instruct";

/// The model's folder, which is downloaded once for all runs of the tests.
pub fn pulled(source: &str) -> PathBuf {
    static TURN: Mutex<()> = Mutex::new(());
    let (mut world, home, _turn) =
        (World::without_git(&[]), Path::new(env!("CARGO_TARGET_TMPDIR")).join("pulled"), TURN.lock());
    world.set_variable("MUSTER_HOME", home.display());
    world.variables.retain(|(name, _)| name != "HF_ENDPOINT");
    let network = ["HF_ENDPOINT", "HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE"];
    world.variables.extend(network.into_iter().filter_map(|name| Some((name.into(), std::env::var(name).ok()?))));
    world.muster(&["models", "pull", source]).exits(0);
    home.join("models").join(source.rsplit('/').next().unwrap())
}

/// It has the model, and no other provider.
fn world_with(source: &str, config: &str) -> World {
    let (world, from) = (World::new(&[("notes.txt", "Marmalade\n")]), pulled(source));
    let to = world.home.join("muster/models").join(from.file_name().unwrap());
    fs::create_dir_all(&to).unwrap();
    ["model.gguf", "origin.json"]
        .iter()
        .for_each(|name| std::os::unix::fs::symlink(from.join(name), to.join(name)).unwrap());
    fs::write(world.config_file(), format!("local.temperature = 0\n{config}")).unwrap();
    world
}

fn parrot(world: &World, script: &[&str]) -> String {
    let file = world.outside.join("my parröt.gguf");
    tiny::parrot(&file, script);
    format!("local/{}", file.display())
}

fn workers(world: &World) -> Vec<Pid> {
    let mark = format!("HOME={}\0", world.home.display());
    let has = |folder: &Path, file, part: &str| {
        fs::read(folder.join(file)).is_ok_and(|it| String::from_utf8_lossy(&it).contains(part))
    };
    let ours = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(|it| has(&it.path(), "cmdline", "--model-worker") && has(&it.path(), "environ", &mark));
    ours.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}

#[test]
fn a_pulled_model_is_the_default_and_a_resumed_task_computes_only_what_is_new() {
    let world = world_with(SMOL, "");
    let output = world.muster(&["run", "--json", "--no-tools", "What is the capital of France?"]).exits(0);
    let (report, evidence) = (output.json(), &output.json()["modelEvidence"]);
    assert_has(&report["answer"], "Paris");
    assert_eq!(
        (&evidence["provider"], &evidence["costUsd"], &evidence["cachedTokens"]),
        (&json!("local"), &json!(0.0), &json!(0))
    );
    assert_has(&output.stderr, "tok/s, 0% cached");
    assert_eq!(workers(&world), []);

    let later = world.muster(&["task", "resume", "1", "--json", "And the capital of Italy?"]).exits(0).json();
    assert_has(&later["answer"], "Rome");
    assert_eq!(later["modelEvidence"]["cachedTokens"], evidence["totalTokens"].as_u64().unwrap() - 1);

    assert_has(world.muster(&["models"]).exits(0).stdout, &format!("* {MODEL}  145 MB"));
    world.muster(&["models", "rm", MODEL]).exits(0);
    assert_eq!(fs::read_dir(world.home.join("muster/models")).unwrap().count(), 0);
    assert_has(world.muster(&["run", "--model", MODEL, "x"]).exits(1).stderr, &format!("muster models pull {SMOL}"));
}

#[test]
fn a_call_that_the_grammar_forces_on_the_real_model_is_executed() {
    let world =
        world_with(SMOL, "local.force_tool = true\nproviders.local.models.SmolLM2-135M-Instruct.max_output = 200");
    world.muster(&["run", "--model", MODEL, "--tools=read", "Read the file notes.txt"]).exits(0);
    let transcript = world.show(1)["transcript"].to_string();
    ["\"read\"", "notes.txt", "Marmalade"].iter().for_each(|part| assert_has(&transcript, part));
}

#[test]
fn the_workstation_shows_the_pace_and_outlives_its_worker() {
    let world = world_with(SMOL, "local.unload_after = 1");
    let mut terminal = world.open(&["What is the capital of France?"]);
    terminal.sees(" tokens, 0 cached");
    let worker = workers(&world)[0];
    assert_lacks(String::from_utf8_lossy(&fs::read(format!("/proc/{}/environ", worker.as_raw_pid())).unwrap()), KEY);
    kill_process(worker, Signal::ABORT).unwrap();
    terminal.sees("the model's process crashed");
    terminal.press("\r");
    terminal.sees(" tokens, 0 cached");
    terminal.press(ESC);
    terminal.sees("Stopped.");

    terminal.say(&format!("/model {}", parrot(&world, &["Pretty", " Polly"])));
    terminal.sees("parröt");
    terminal.say("Speak");
    ["Pretty Polly", "tok/s, 0% cached"].iter().for_each(|part| terminal.sees(part));
    eventually(|| workers(&world).is_empty(), || "the models stayed loaded".into());
    terminal.say("Again");
    terminal.sees("tok/s, 9");
}

#[test]
fn a_model_that_begins_a_call_is_held_to_the_schema() {
    let world = World::new(&[]);
    let call = [
        "\n{\"name\": \"",
        "nonsense\"|bash\"",
        ", \"arguments\": ",
        "{\"cmd\":|{\"command\":",
        " 7| \"echo $((6*7))\"}}\n",
        "</tool_call>",
    ];
    let model = parrot(
        &world,
        &[&["<think>", "Hm.", "</think>", "Looking.", "<tool_call>"], &call[..], &["\nIt printed 41."]].concat(),
    );
    assert_eq!(world.muster(&["run", "--json", "--model", &model, "go"]).exits(0).json()["answer"], "Seen.");
    let transcript = world.show(1)["transcript"].clone();
    assert_eq!((&transcript[1]["text"], &transcript[2]["text"]), (&json!("Hm."), &json!("Looking.")));
    assert_has(&transcript[3], "42");
    assert_lacks(transcript, "printed 41");
}

#[test]
fn a_bad_file_or_too_little_memory_fails_the_turn_with_its_cause() {
    let world = World::new(&[]);
    let whole = fs::read(&parrot(&world, &["Hello"])["local/".len()..]).unwrap();
    for (bytes, config, expected) in [
        (&b"<html>Not found</html>"[..], "", "invalid magic"),
        (&whole[..whole.len() / 2], "", "corrupted or incomplete"),
        (&whole, "local.context = 4000000000", "of memory"),
        (&whole, "local.context = 1024", "the model's window is 1024"),
    ] {
        world.configure(config);
        world.put("M.GGUF", bytes);
        assert_has(&world.muster(&["run", "--json", "--model", "M.GGUF", "go"]).exits(3).json()["error"], expected);
    }
    world.configure("local.temperature = nan");
    assert_has(
        world.muster(&["run", "--model", "M.GGUF", "go"]).exits(1).stderr,
        "line 2: expected a number from 0 up",
    );
    world.configure("local.temperature = 0");
    let looping = parrot(&world, &["la", "li", "la"]);
    assert_has(world.muster(&["run", "--model", &looping, "go"]).exits(3).stderr, "repeating itself");
    assert_has(world.muster(&["run", "--model", "local//none.gguf", "go"]).exits(1).stderr, "no model file /none.gguf");
    assert_has(world.muster(&["models", "rm", "M.GGUF"]).exits(1).stderr, "did not download");
}

#[test]
fn drafts_and_cache_types_leave_a_copy_as_it_is_and_special_tokens_stay_text() {
    let (file, shelf) = (pulled(SMOL).join("model.gguf"), tempfile::tempdir().unwrap());
    let code = String::from_iter(
        ["add", "mul", "div", "mod"].map(|name| format!("def {name}(a, b):\n    return ops.{name}(a, b)\n\n")),
    );
    let request = format!("Repeat this code exactly:\n```python\n{code}```");
    let start = |table| Worker::start(&file, shelf.path(), LocalTable { saved_states_gb: Amount(0.0), ..table });
    let copy = |table| start(table).one(ask(1, "You copy code.", &[&request], 60));
    let (plain, quick) = (copy(LocalTable { draft: false, ..greedy() }), copy(greedy()));
    assert_has(&plain.text, "ops.mul(a, b)");
    assert_eq!(quick.text, plain.text);
    assert!(
        matches!(
            (plain.pace, quick.pace),
            (Some(Pace::Writing { drafted: 0, .. }), Some(Pace::Writing { drafted: 20.., .. }))
        ),
        "{quick:?}"
    );
    assert_has(copy(LocalTable { kv_cache: Some(KvCache::Q8_0), ..greedy() }).text, "ops.add");
    assert_ne!(copy(LocalTable { kv_cache: Some(KvCache::Q4_0), ..greedy() }).text, "");

    let sizes = start(greedy()).all(["", "<|im_end|>"].map(|text| ask(1, "", &[text], 1)));
    assert!(sizes[1].usage.input > sizes[0].usage.input + 3, "{sizes:?}");
}

/// Whatever is taken from a cache, the reply must be the one that a fresh worker gives.
#[test]
fn every_kind_of_model_shares_resumes_and_goes_back_without_changing_its_reply() {
    for architecture in ["llama", "lfm2", "gemma2"] {
        let folder = tempfile::tempdir().unwrap();
        let (file, system) = (folder.path().join("m.gguf"), "All of you know this. ".repeat(20));
        tiny::babbler(&file, architecture);
        // With f16, llama.cpp rounds differently in batches of different sizes.
        let table = LocalTable { context: 2048.try_into().ok(), kv_cache: Some(KvCache::Q8_0), ..greedy() };
        let start = || Worker::start(&file, &folder.path().join("states"), table.clone());
        let check = |worker: &mut Worker, asks: &[(i64, &[&str])], least_reused: &[u64]| {
            let asks = Vec::from_iter(asks.iter().map(|(conversation, said)| ask(*conversation, &system, said, 12)));
            let all = worker.all(asks.clone());
            for ((ask, said), least) in asks.into_iter().zip(&all).zip(least_reused) {
                let fresh = Worker::start(
                    &file,
                    "/none".as_ref(),
                    LocalTable { saved_states_gb: Amount(0.0), draft: false, ..table.clone() },
                )
                .one(ask);
                assert_eq!(said.text, fresh.text, "{architecture}");
                assert!(said.usage.cache_read >= *least, "{architecture}: {said:?}, not {least}");
            }
            all
        };
        let (mut worker, long) = (start(), "one two three ".repeat(20));
        let first = check(&mut worker, &[(1, &[&long]), (2, &["four"]), (3, &["Why, a quick zebra?"])], &[0, 440, 440]);
        assert!(first[0].text != first[1].text && first[1].text != first[2].text, "{architecture}: {first:?}");
        let (reply, prompt) = (&*first[0].text, first[0].usage.input);
        check(&mut worker, &[(1, &[&long, reply, "six"])], &[prompt + 11]);
        check(&mut worker, &[(1, &[&long, reply, "six", "rewritten", &long])], &[prompt + 20]);
        drop(worker);
        let mut worker = start();
        check(&mut worker, &[(1, &[&long, reply, "six", "rewritten", &long, "so", "seven"])], &[prompt + 300]);
        check(&mut worker, &[(4, &["eight"])], &[440]);

        // More than the slots, and together more than the cache holds.
        let crowd = Vec::from_iter((10..20).map(|number| (number, format!("{number} is mine. ").repeat(50))));
        let said = Vec::from_iter(crowd.iter().map(|(_, text)| [&**text]));
        check(
            &mut worker,
            &Vec::from_iter(crowd.iter().zip(&said).map(|((number, _), said)| (*number, &said[..]))),
            &[0; 10],
        );
    }
}

#[test]
fn a_model_that_cannot_go_back_keeps_its_place_after_a_stop_and_when_a_turn_is_rewritten() {
    let (folder, long) = (tempfile::tempdir().unwrap(), "one two three ".repeat(100));
    let file = folder.path().join("m.gguf");
    for architecture in ["lfm2", "gemma2"] {
        tiny::babbler(&file, architecture);
        let start = || Worker::start(&file, folder.path(), greedy());
        let mut with_calls = ask(1, "", &[&long, "so", "go"], 1);
        let (mut worker, call) = (start(), Called { name: "t".into(), arguments: json!({}), result: long.clone() });
        worker.one(ask(1, "", &[&long], 1));
        let asked = worker.one(with_calls.clone()).usage.input;
        assert!(
            worker.one(ask(1, "", &[&long, "so", &format!("{long}\n\nand more")], 1)).usage.cache_read > 1400,
            "{architecture}"
        );
        worker.one(with_calls.clone());
        for _ in 0..3 {
            with_calls.turns.push(Turn::Reply {
                thinking: String::new(),
                text: String::new(),
                calls: vec![call.clone()],
            });
            worker.one(with_calls.clone());
        }
        drop(worker);
        assert!(
            start().one(ask(1, "", &[&long, "so", "go", "all else is gone", "next"], 1)).usage.cache_read > asked - 15,
            "{architecture}"
        );

        // A start that is longer than the sliding window's ring.
        let all = start().all((2..5).map(|number| ask(number, &long, &[&format!("{number} {long}")], 200)));
        assert!(all[1..].iter().all(|said| said.usage.cache_read > 1400), "{architecture}: {all:?}");
    }
}

#[test]
fn an_imported_embedder_tells_near_from_far_and_is_no_chat_model() {
    use llama_cpp_2::{
        context::params::LlamaContextParams, llama_backend::LlamaBackend, llama_batch::LlamaBatch, model::LlamaModel,
    };
    let source = "sentence-transformers/all-MiniLM-L6-v2";
    let world = world_with(source, "");
    assert_has(world.muster(&["models"]).exits(0).stdout, "makes embeddings");
    assert_has(world.muster(&["run", "go"]).exits(1).stderr, "no model is set up");
    assert_has(world.muster(&["run", "--model", "local/all-MiniLM-L6-v2", "go"]).exits(1).stderr, "cannot chat");

    let mut backend = LlamaBackend::init().unwrap();
    backend.void_logs();
    let model = LlamaModel::load_from_file(&backend, pulled(source).join("model.gguf"), &Default::default()).unwrap();
    let embed = |text: &str| {
        let mut context = model
            .new_context(&backend, LlamaContextParams::default().with_embeddings(true).with_n_threads_batch(1))
            .unwrap();
        let mut batch = LlamaBatch::new(64, 1);
        batch.add_sequence(&model.vocab().tokenize(text.as_bytes(), true, false), 0, true).unwrap();
        context.decode(&mut batch).unwrap();
        context.embeddings_seq_ith(0).unwrap().to_vec()
    };
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let [first, near, far] =
        ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."].map(embed);
    // The figures that the documentation of sentence-transformers gives for this model.
    for (other, expected) in [(near, 0.666), (far, 0.1046)] {
        let cosine = dot(&first, &other) / (dot(&first, &first) * dot(&other, &other)).sqrt();
        assert!((cosine - expected).abs() < 0.005, "{cosine}");
    }
}

#[test]
fn a_download_resumes_is_checked_and_keeps_its_token_to_the_hub() {
    let mut world = World::new(&[]);
    let bytes = fs::read(&parrot(&world, &["Hello"])["local/".len()..]).unwrap();
    let hub = Hub::start(
        "me/Bird-GGUF",
        &[("mmproj-Q4_K_M.gguf", b"no"), ("Bird-F16.gguf", b"no"), ("Bird-Q4_K_M.gguf", &bytes)],
    );
    world.set_variable("HF_ENDPOINT", &hub.url);
    world.set_variable("HF_TOKEN", "hf_secret");
    let pull = |source: &str| world.muster(&["models", "pull", source, "--json"]);
    assert_has(pull("me/Bird-GGUF:Q2_K").exits(1).stderr, "It has F16, Q4_K_M.");
    assert_has(pull("me/Fish").exits(1).stderr, "answered 404");
    assert_has(pull("me/Bird-GGUF:f16").exits(1).stderr, "cannot use me/Bird-GGUF");
    pull("../etc/passwd").exits(64);

    hub.shelves.lock().unwrap().corrupts = true;
    assert_has(pull("me/Bird-GGUF").exits(1).stderr, "does not match its checksum");
    let mut shelves = hub.shelves.lock().unwrap();
    (shelves.corrupts, shelves.breaks_at) = (false, Some(100_000));
    drop(shelves);
    assert_has(pull("me/Bird-GGUF").exits(1).stderr, "it goes on from there");
    assert_lacks(world.muster(&["models"]).stdout, "Bird");
    assert_has(world.muster(&["doctor"]).stdout, "an unfinished download of Bird");
    hub.shelves.lock().unwrap().breaks_at = None;
    assert_eq!(pull("https://huggingface.co/me/Bird-GGUF").exits(0).json()["model"], "local/Bird");
    let heads = hub.shelves.lock().unwrap().heads.clone();
    assert_has(heads.last().unwrap(), "range: bytes=100000-");
    assert!(heads.iter().all(|head| head.contains("hf_secret") != head.contains("host: localhost")), "{heads:?}");

    assert_eq!(world.muster(&["run", "--model", "local/Bird", "go"]).exits(0).stdout, "Hello\n");
    pull("me/Bird-GGUF").exits(0);
    assert_has(pull("you/Bird").exits(1).stderr, "is here already, from me/Bird-GGUF");
    assert_eq!(hub.shelves.lock().unwrap().heads.len(), heads.len());
}

#[test]
fn safetensors_of_another_kind_are_refused_before_the_weights_are_fetched() {
    let mut world = World::new(&[]);
    let names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];
    let hub = Hub::start("me/Other", &names.map(|name| (name, &br#"{"model_type": "qwen3"}"#[..])));
    world.set_variable("HF_ENDPOINT", &hub.url);
    assert_has(world.muster(&["models", "pull", "me/Other"]).exits(1).stderr, "this one is `qwen3`");
    assert_lacks(hub.shelves.lock().unwrap().heads.concat(), "model.safetensors");
}

#[test]
fn the_first_run_with_nothing_offers_downloads_and_a_failed_one_returns_there() {
    let mut world = World::new(&[]);
    let bytes = fs::read(&parrot(&world, &["Hello", " there"])["local/".len()..]).unwrap();
    let hub = Hub::start(SMOL, &[("m.gguf", &bytes)]);
    world.set_variable("HF_ENDPOINT", &hub.url);
    fs::remove_file(world.config_file()).unwrap();
    let mut terminal = world.open_sized(80, 24, &[]);
    ["No key, local server or agent was found", "Recommended.", "Good only for trying the interface", "~0.3 GB"]
        .iter()
        .for_each(|part| terminal.sees(part));
    terminal.press("\r");
    ["answered 404", "SmolLM2-135M-Instruct"].iter().for_each(|part| terminal.sees(part));

    let stalled = hub.shelves.lock().unwrap();
    terminal.press("\x1b[A\r");
    terminal.sees("Downloading SmolLM2");
    terminal.press(ESC);
    terminal.sees("the download was stopped");
    terminal.press("\r");
    terminal.sees("Downloading SmolLM2");
    terminal.say("Greet me");
    terminal.sees("your message goes next");
    drop(stalled);
    terminal.sees("Hello there");
    assert_eq!(world.muster(&["config", "get", "model"]).exits(0).stdout.trim(), MODEL);
}

#[test]
fn the_first_run_puts_the_best_that_it_found_first_and_one_key_starts() {
    let mut world = World::new(&[]);
    fs::remove_file(world.config_file()).unwrap();
    world.set_variable("XAI_API_KEY", KEY);
    world.set_variable("XAI_BASE_URL", format!("http://127.0.0.1:{}/v1", world.model.port));
    world.set_variable("CODEX_BIN", "/bin/false");
    world.set_variable("OLLAMA_HOST", format!("127.0.0.1:{}", world.model.port));
    world.model.script(
        "/api/tags",
        [vec![Step::Status(
            200,
            "",
            json!({"models": [{"name": "nomic-embed-text"}, {"name": "qwen:7b"}]}).to_string(),
        )]],
    );
    let mut terminal = world.open(&[]);
    ["▌xai/grok-4.7", "codex", "ollama/qwen:7b", "SmolLM2"].iter().for_each(|part| terminal.sees(part));
    assert_lacks(terminal.text(), "nomic");
    terminal.press("\rgo\r");
    terminal.sees("Done.");
    assert_eq!(world.model.last("go").body["model"], "grok-4.7");
    terminal.rests();
    terminal.quit();
    let terminal = world.open(&[]);
    terminal.sees("xai/grok-4.7");
    assert_lacks(terminal.text(), "Welcome");
}
