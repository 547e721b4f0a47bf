//! The remote providers beyond Chat Completions and Messages, the catalogue, images, keys, and the commands around them.

use crate::support::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

/// One model on each protocol.
const MODELS: [&str; 5] =
    ["anthropic/claude-opus-5-5", "openai/gpt-5.5", "gemini/gemini-3.8-flash", "ollama/qwen", "xai/grok-4.7"];
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89";

/// Every preset leads to the scripted server, by the variables that users set.
fn world() -> World {
    let mut world = World::new(&[]);
    let url = format!("http://127.0.0.1:{}", world.model.port);
    for name in [
        "ANTHROPIC",
        "OPENAI",
        "GEMINI",
        "OPENROUTER",
        "DEEPSEEK",
        "XAI",
        "GROQ",
        "GLM",
        "LMSTUDIO",
        "VLLM",
        "LLAMA_SERVER",
    ] {
        world.set_variable(
            &format!("{name}_BASE_URL"),
            if matches!(name, "ANTHROPIC" | "GEMINI") { url.clone() } else { format!("{url}/v1") },
        );
    }
    for name in ["ANTHROPIC", "OPENAI", "GEMINI", "OPENROUTER", "AZURE_OPENAI", "DEEPSEEK", "XAI", "GROQ", "ZAI"] {
        world.set_variable(&format!("{name}_API_KEY"), format!("key-of-{name}"));
    }
    world.set_variable("AZURE_OPENAI_ENDPOINT", format!("{url}/"));
    world.set_variable("OLLAMA_HOST", url.trim_start_matches("http://"));
    world
}

fn run(world: &World, model: &str, replies: Vec<Vec<Step>>, flags: &[&str]) -> Output {
    world.model.script(ANY_REQUEST, replies);
    world.muster(&[&["run", "--json", "--model", model, "go"], flags].concat())
}

#[test]
fn each_preset_thinks_calls_a_tool_and_answers_at_its_own_address_with_its_own_key() {
    for (model, path, key) in [
        ("openai/gpt-5.5", "/v1/responses", "authorization: Bearer key-of-OPENAI"),
        ("azure/mine", "/openai/v1/responses", "api-key: key-of-AZURE_OPENAI"),
        (
            "gemini/gemini-3.8-flash",
            "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
            "x-goog-api-key: key-of-GEMINI",
        ),
        ("ollama/qwen:7b", "/api/chat", ""),
        ("openrouter/openai/gpt-6.2-sol", "/v1/chat/completions", "Bearer key-of-OPENROUTER"),
        ("deepseek/deepseek-v4-pro", "/v1/chat/completions", "Bearer key-of-DEEPSEEK"),
        ("xai/grok-4.7", "/v1/chat/completions", "Bearer key-of-XAI"),
        ("groq/openai/gpt-oss-120b", "/v1/chat/completions", "Bearer key-of-GROQ"),
        ("glm/glm-5.4", "/v1/chat/completions", "Bearer key-of-ZAI"),
        ("lmstudio/m", "/v1/chat/completions", ""),
        ("vllm/m", "/v1/chat/completions", ""),
        ("llama-server/m", "/v1/chat/completions", ""),
    ] {
        let world = world();
        let first = vec![Step::Thinking("Hm.".into()), text("Look"), bash("echo $((6*7))")];
        let report = run(&world, model, vec![first, vec![text("안녕")]], &[]).exits(0).json();
        let (request, evidence) = (world.model.last(ANY_REQUEST), &report["modelEvidence"]);
        assert_has(&request.head, &format!("POST {path} "));
        assert!(
            request.head.contains(key) && request.head.matches("key-of").count() == usize::from(!key.is_empty()),
            "{}",
            request.head
        );
        assert_has(&request.body, "42");
        assert_eq!((&report["answer"], &evidence["totalTokens"]), (&json!("안녕"), &json!(240)), "{model}");
        assert_eq!(evidence["costUsd"].is_null(), key.is_empty() || model == "azure/mine", "{model}");
        assert_eq!(world.show(1)["transcript"][1]["text"], "Hm.");
    }
}

#[test]
fn responses_gets_its_reasoning_and_phases_back_and_another_model_does_not() {
    let world = world();
    let item = |kind: &str, index: u8, item: &Value| {
        event(json!({"type": format!("response.output_item.{kind}"), "output_index": index, "item": item}))
    };
    let thought = json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "WHOLE"});
    let said = json!({"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"type": "output_text", "text": "Looking."}]});
    let call = json!({"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "bash", "arguments": "{\"command\":\"true\"}"});
    let reply = vec![
        item("added", 0, &json!({"type": "reasoning", "id": "rs_1", "encrypted_content": "PART"})),
        item("done", 0, &thought),
        item("done", 1, &said),
        item("done", 2, &call),
        event(json!({"type": "response.completed", "response": {}})),
    ];
    run(&world, "openai/gpt-5.5", vec![reply], &[]).exits(0);
    let body = world.model.last(ANY_REQUEST).body;
    assert_eq!(
        (&body["store"], &body["input"][1], &body["input"][2]["phase"]),
        (&json!(false), &thought, &said["phase"])
    );
    assert_eq!((&body["input"][3], &body["input"][4]["call_id"]), (&call, &json!("call_1")));
    world.muster(&["task", "resume", "1", "more", "--model", "openai/gpt-5.4"]).exits(0);
    ["WHOLE", "msg_1", "fc_1"].iter().for_each(|own| assert_lacks(&world.model.last(ANY_REQUEST).body, own));
}

#[test]
fn gemini_gets_each_signature_on_its_own_part_and_a_placeholder_for_foreign_calls() {
    let world = world();
    run(&world, "xai/grok-4.7", vec![vec![bash("true")]], &[]).exits(0);
    let parts = |parts: Value| event(json!({"candidates": [{"content": {"parts": parts}}]}));
    let call =
        json!({"functionCall": {"name": "glob", "args": {"pattern": "*"}, "id": "g1"}, "thoughtSignature": "SIGNED"});
    let second = json!({"functionCall": {"name": "glob", "args": {"pattern": "x"}}});
    world.model.script(
        ANY_REQUEST,
        [vec![parts(json!([call, second])), event(json!({"candidates": [{"finishReason": "STOP"}]}))]],
    );
    world.muster(&["task", "resume", "1", "more", "--model", "gemini/gemini-3.8-flash"]).exits(0);
    let contents = &world.model.last(ANY_REQUEST).body["contents"];
    assert_eq!(contents[1]["parts"][0]["thoughtSignature"], "skip_thought_signature_validator");
    assert_eq!(contents[5]["parts"], json!([call, second]));
    let ids = [0, 1].map(|index| contents[6]["parts"][index]["functionResponse"]["id"].clone());
    assert_eq!(ids, [json!("g1"), Value::Null]);
}

#[test]
fn a_stream_that_fails_is_cut_or_just_ends_is_never_success_and_runs_nothing() {
    let line = |value: Value| Step::Raw(format!("{value}\n").into());
    let touch = json!({"command": "touch ran"});
    let called = [
        event(
            json!({"type": "response.output_item.done", "item": {"type": "function_call", "call_id": "c", "name": "bash", "arguments": touch.to_string()}}),
        ),
        event(json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": "bash", "args": touch}}]}}]})),
        line(json!({"message": {"tool_calls": [{"function": {"name": "bash", "arguments": touch}}]}})),
    ];
    let incomplete =
        |reason| event(json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}}));
    let finish = |reason| event(json!({"candidates": [{"finishReason": reason}]}));
    for (protocol, ending, code, said) in [
        (0, Some(incomplete("max_output_tokens")), 0, "cut off"),
        (0, Some(incomplete("content_filter")), 3, "content_filter"),
        (
            0,
            Some(event(
                json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oops"}}}),
            )),
            0,
            "Oops",
        ),
        (0, None, 0, "ended before the model did"),
        (1, Some(finish("MAX_TOKENS")), 0, "cut off"),
        (1, Some(finish("SAFETY")), 3, "SAFETY"),
        (1, None, 0, "ended before the model did"),
        (2, Some(line(json!({"done": true, "done_reason": "length"}))), 0, "cut off"),
        (2, Some(line(json!({"error": "the prompt is longer than the context length"}))), 3, "larger window"),
        (2, None, 0, "ended before the model did"),
    ] {
        let (world, reply) = (world(), [called[protocol].clone()].into_iter().chain(ending).collect());
        let output = run(&world, MODELS[protocol + 1], vec![reply], &[]).exits(code);
        assert_has(&output.stderr, said);
        assert_eq!(output.json()["filesChanged"], 0);
    }
}

#[test]
fn geminis_errors_give_their_wait_and_a_bad_key_is_named() {
    let world = world();
    let error = |status, details| {
        vec![vec![Step::Status(status, "", json!({"error": {"message": "No.", "details": [details]}}).to_string())]]
    };
    assert_has(
        run(&world, MODELS[2], error(429, json!({"retryDelay": "7200s"})), &[]).exits(3).stderr,
        "resets in 2 h",
    );
    assert_has(
        run(&world, MODELS[2], error(400, json!({"reason": "API_KEY_INVALID"})), &[]).exits(3).stderr,
        "Check the key in GEMINI_API_KEY",
    );
}

#[test]
fn effort_and_quirks_reach_each_protocol_in_its_own_words() {
    let world = world();
    for (model, pointer, expected) in [
        ("anthropic/claude-opus-5-5", "/output_config/effort", json!("medium")),
        ("anthropic/claude-haiku-4-5", "/thinking/budget_tokens", json!(8000)),
        ("openai/gpt-5.5", "/reasoning/effort", json!("medium")),
        ("gemini/gemini-3.8-flash", "/generationConfig/thinkingConfig/thinkingLevel", json!("MEDIUM")),
        ("gemini/gemini-2.5-pro", "/generationConfig/thinkingConfig/thinkingBudget", json!(8192)),
        ("ollama/qwen", "/think", json!("medium")),
        ("ollama/qwen", "/options/num_ctx", json!(65_536)),
        ("ollama/qwen", "/truncate", json!(false)),
        ("xai/grok-4.7", "/reasoning_effort", json!("medium")),
        ("openrouter/openai/gpt-6.2-sol", "/reasoning/effort", json!("medium")),
        ("deepseek/deepseek-v4-pro", "/messages/2/reasoning_content", json!("")),
    ] {
        run(&world, model, vec![vec![bash("true")]], &["--effort", "medium"]).exits(0);
        assert_eq!(world.model.last(ANY_REQUEST).body.pointer(pointer), Some(&expected), "{model}");
    }
    world.configure("effort = 'low'");
    for (model, expected) in [("openai/gpt-5.5", json!("low")), ("openai/gpt-4o", Value::Null)] {
        run(&world, model, vec![], &[]).exits(0);
        assert_eq!(world.model.last(ANY_REQUEST).body["reasoning"]["effort"], expected, "{model}");
    }
    assert_has(run(&world, MODELS[0], vec![], &["--effort", "huge"]).exits(64).stderr, "none, minimal");
}

#[test]
fn images_from_a_message_and_from_read_reach_every_protocol() {
    let count = |world: &World| world.model.last(ANY_REQUEST).body.to_string().matches("iVBORw0KGgo").count();
    for model in MODELS {
        let world = world();
        ["a shot.png", "b.PNG"].iter().for_each(|name| world.put(name, PNG));
        world.model.script(ANY_REQUEST, [vec![call("read", json!({"path": "b.PNG"}))]]);
        let dropped = format!("'{}/a shot.png'", world.project.display());
        world.muster(&["run", "--model", model, &format!("See @b.PNG, {dropped} and not b.PNG or @gone.png")]).exits(0);
        assert_eq!(count(&world), 3, "{model}");
        assert_lacks(world.show(1), "iVBORw0KGgo");
        world.muster(&["task", "resume", "1", "more", "--model", "groq/openai/gpt-oss-120b"]).exits(0);
        assert_eq!(count(&world), 0);
        assert_has(&world.model.last(ANY_REQUEST).body, "you cannot be shown images");
    }
    let world = world();
    world.put("text.png", "no image");
    world.put("huge.png", [PNG, &[0; 4_000_000]].concat());
    assert_has(world.muster(&["run", "@text.png"]).exits(1).stderr, "cannot attach text.png: it is no PNG");
    assert_has(&world.results(vec![call("read", json!({"path": "huge.png"}))], &[])[0], "Scale it down");
}

#[test]
fn the_list_has_what_can_be_used_and_the_catalogue_can_be_renewed() {
    let mut world = World::new(&[]);
    let url = format!("http://127.0.0.1:{}", world.model.port);
    world.set_variable("OLLAMA_HOST", &url);
    world.set_variable("XAI_API_KEY", "k");
    world.configure(&format!("catalogue_url = '{url}/prices'"));
    let body = |value: Value| vec![Step::Status(200, "", value.to_string())];
    let row = |name: &str| {
        world.model.script("/api/tags", [body(json!({"models": [{"name": "qwen:7b"}]}))]);
        let list = world.muster(&["models", "--json"]).exits(0).json();
        list.as_array().unwrap().iter().find(|row| row["model"] == name).cloned()
    };
    assert_eq!(
        (row("mock/mock").unwrap()["default"].clone(), row("ollama/qwen:7b").unwrap()["inputUsdPerMillion"].clone()),
        (json!(true), Value::Null)
    );
    assert!(row("xai/grok-4.7").is_some() && row("openai/gpt-5.5").is_none() && row("xai/new").is_none());
    assert!(!world.home.join("muster/catalogue.txt").exists());

    let entry = json!({"litellm_provider": "xai", "mode": "chat", "supports_function_calling": true, "input_cost_per_token": 2e-6, "output_cost_per_token": 1e-5});
    world.model.script(
        "/prices",
        [body(json!({"sample": 1, "xai/new": entry})), body(json!({})), vec![Step::Status(500, "", String::new())]],
    );
    assert_eq!(world.muster(&["models", "update", "--json"]).exits(0).json()["models"], 1);
    (0..2).for_each(|_| assert_has(world.muster(&["models", "update"]).exits(1).stderr, "cannot update the catalogue"));
    assert_eq!(row("xai/new").unwrap()["inputUsdPerMillion"], 2.0);

    let mut terminal = world.open(&["go"]);
    terminal.sees("Done.");
    terminal.say("/model");
    terminal.sees("Models");
    terminal.press("xai/new");
    terminal.sees("window unknown · $2 in, $10 out");
    terminal.press("\r");
    terminal.loses("mock/mock");
    terminal.say("/effort high");
    terminal.sees("xai/new   effort high");
}

#[test]
fn a_test_reports_the_reply_and_the_tool_call_apart() {
    let world = world();
    let report = world.muster(&["models", "test", "--json"]).exits(0).json();
    assert_eq!(
        (&report["answer"], &report["toolCall"], &report["toolError"]),
        (&json!("Done."), &json!(false), &json!("it called no tool"))
    );
    world.model.script(
        ANY_REQUEST,
        [vec![text("Yes")], vec![call("record", json!({"number": 4711}))], vec![Step::Status(401, "", "No".into())]],
    );
    assert_has(world.muster(&["models", "test", MODELS[1]]).exits(0).stdout, "✓ It called the tool as asked.");
    world.muster(&["models", "test"]).exits(3);
}

#[test]
fn without_a_keyring_a_file_takes_an_explicit_choice_and_the_key_shows_nowhere() {
    let mut world = world();
    world.variables.retain(|(name, _)| name != "XAI_API_KEY");
    let refusal = world.sh("echo kept-secret | muster auth login xai 2>&1 || echo exit $?");
    ["there is no keyring", "set XAI_API_KEY", "api_key_command", "--file", "exit 78"]
        .iter()
        .for_each(|part| assert_has(&refusal, part));
    assert_has(
        world.sh("printf '' | muster auth login xai --file 2>&1 || muster auth login xia 2>&1 || true"),
        "that is no key",
    );
    world.sh(r"printf '\xef\xbb\xbfkept-secret\r\n' | muster auth login xai --file");
    let file = world.home.join("muster/keys/xai.key");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let quoted = vec![Step::Status(401, "", "kept-secret is wrong".into())];
    let output =
        run(&world, MODELS[4], vec![vec![bash(&format!("env; cat {}", file.display()))], quoted], &[]).exits(3);
    assert_has(&world.model.last(ANY_REQUEST).head, "Bearer kept-secret");
    assert_lacks(
        format!(
            "{output:?}{}{}",
            world.model.last(ANY_REQUEST).body,
            world.sh("muster auth status; muster config list; muster doctor")
        ),
        "kept-secret",
    );
    assert_eq!(world.sh("grep -rl kept-secret ~").trim(), file.to_str().unwrap());
    world.muster(&["auth", "logout", "xai"]).exits(0);
    assert!(!file.exists());
    assert_has(run(&world, MODELS[4], vec![], &[]).exits(1).stderr, "muster auth login xai");
}

#[test]
#[cfg(target_os = "linux")]
fn a_key_is_kept_in_a_real_secret_service() {
    let mut world = world();
    world.variables.retain(|(name, _)| name != "XAI_API_KEY");
    let muster = &*MUSTER;
    let script = format!(
        "set -e; printf password | gnome-keyring-daemon --foreground --unlock --components=secrets > /dev/null & trap 'kill $!' EXIT
         until dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.NameHasOwner string:org.freedesktop.secrets | grep -q true; do sleep 0.05; done
         echo ring-secret | {muster} auth login xai; {muster} run --model xai/grok-4.7 go; {muster} doctor | grep keyring
         cp ~/muster/config.toml ~/before; {muster} auth logout xai; cp ~/before ~/muster/config.toml
         {muster} run --model xai/grok-4.7 go || echo exit $?"
    );
    fs::create_dir(world.outside.join("run")).unwrap();
    let mut session = world.command("dbus-run-session");
    let output = Output::of(
        session.env("XDG_RUNTIME_DIR", world.outside.join("run")).args(["bash", "-c", &script]).spawn().unwrap(),
    )
    .exits(0);
    ["is in the keyring", "✓ keyring", "exit 78"].iter().for_each(|part| assert_has(&output.stdout, part));
    assert_has(&world.model.last(ANY_REQUEST).head, "Bearer ring-secret");
    assert_eq!(world.sh("grep -rl ring-secret ~ || true"), "");
}

#[test]
fn the_doctor_names_each_fault_with_its_remedy() {
    let world = world();
    let findings = world.muster(&["doctor", "--json"]).exits(0).json();
    for area in ["providers", "keyring", "sandbox", "git", "agents", "storage", "terminal"] {
        assert!(findings.as_array().unwrap().iter().any(|finding| finding["area"] == area), "{area}");
    }
    assert!(world.model.requests(ANY_REQUEST).is_empty());
    world.configure("agent = 'codex'\nsandbox.level = 'none'\nagents.claude-cod.env = ['X']");
    let report = world.muster(&["doctor"]).exits(1).stdout;
    [
        "✗ agents     codex is not installed",
        "npm install -g @openai/codex",
        "Raise sandbox.level",
        "Did you mean claude-code?",
    ]
    .iter()
    .for_each(|part| assert_has(&report, part));
    world.configure("modle = 1");
    assert_has(world.muster(&["doctor"]).exits(1).stdout, "Did you mean `model`?");
}

#[test]
fn a_tier_is_the_chats_own_model_until_it_is_set_and_is_never_substituted() {
    let world = World::new(&[]);
    let models_asked =
        |mark: &str| Vec::from_iter(world.model.requests(mark).iter().map(|it| it.body["model"].clone()));
    let deep = || vec![call("delegate", json!({"task": "dig", "model": "deep"}))];
    world.run([deep()], &["--model", "other/chat"]).exits(0);
    world.configure("tiers.deep = 'other/thinker'");
    world.run([deep()], &[]).exits(0);
    let elsewhere = vec![call("delegate", json!({"task": "dig", "model": "claude/x"}))];
    assert_has(&world.run([elsewhere], &[]).exits(0).json()["denials"], "send this project's code to claude");
    assert_has(world.muster(&["run", "--model", "quick", "dig"]).exits(1).stderr, "Set tiers.quick");
    assert_eq!(models_asked("dig"), ["chat", "thinker"]);

    let mut terminal = world.open(&["--model", "other/chat", "name me"]);
    terminal.sees("Done.");
    world.model.script("name me", [vec![text("\"A fine name\"")]]);
    terminal.say("/title");
    world.await_task(7, "\"title\":\"A fine name\"");
    assert_eq!(models_asked("name me"), ["chat", "chat"]);

    world.configure("tiers.standard = 'other/small'\nroles.titles = 'standard'");
    world.model.script("model small", [vec![text("Made unasked")]]);
    terminal.say("/new second");
    terminal.sees("Made unasked");
    world.configure("tiers.quick = 'local/gone'");
    terminal.say("/new third");
    terminal.sees("No title was made");
    terminal.rests();
    assert_eq!(models_asked("third"), ["chat"]);
}

#[test]
fn a_model_that_refuses_an_image_is_asked_without_it() {
    let world = world();
    world.put("shot.png", PNG);
    let refusal =
        Step::Status(500, "", json!({"error": {"message": "image input is not supported - hint: mmproj"}}).to_string());
    world.model.script(ANY_REQUEST, [vec![refusal]]);
    assert_has(world.muster(&["run", "--model", "llama-server/m", "see @shot.png"]).exits(0).stderr, "takes no images");
    assert_has(world.model.last(ANY_REQUEST).last_said(), "shot.png is left out");
}
