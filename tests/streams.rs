//! The providers on the wire, and the ways in which real model streams go wrong.

use crate::support::*;

const CLAUDE: &[&str] = &["--model", "claude/claude-opus-5-5"];

fn fragment(call: Value) -> Step {
    delta(json!({"tool_calls": [call]}))
}

fn echo(word: &str) -> Value {
    json!({"name": "bash", "arguments": json!({"command": format!("echo {word}")}).to_string()})
}

fn entries(world: &World, kind: &str) -> Vec<String> {
    let shown = world.show(1);
    let entries = shown["transcript"].as_array().unwrap().iter().filter(|entry| entry["kind"] == kind);
    entries.map(|entry| entry["text"].as_str().unwrap().into()).collect()
}

fn ledger(world: &World) -> String {
    world.database().query_row("SELECT group_concat(outcome, ' ') FROM calls", [], |row| row.get(0)).unwrap()
}

#[test]
fn a_key_alone_is_enough() {
    for (vendor, path, header, limit) in [
        ("ANTHROPIC", "", "x-api-key: only-a-key", "max_tokens"),
        ("OPENAI", "/v1", "authorization: Bearer only-a-key", "max_output_tokens"),
    ] {
        let mut world = World::new(&[]);
        std::fs::remove_file(world.config_file()).unwrap();
        world.set_variable(&format!("{vendor}_API_KEY"), "only-a-key");
        world.set_variable(&format!("{vendor}_BASE_URL"), format!("http://127.0.0.1:{}{path}", world.model.port));
        let report = world.run([], &[]).exits(0).json();
        assert_eq!(report["modelEvidence"]["provider"], vendor.to_lowercase());
        assert!(report["modelEvidence"]["costUsd"].as_f64().unwrap() > 0.0);
        let request = world.model.last(ANY_REQUEST);
        assert_has(&request.head, header);
        assert_eq!(request.body[limit], 32000);
        assert!(request.body.to_string().len() < 8000);
    }
}

#[test]
fn anthropic_gets_its_thinking_back_and_a_history_that_only_grows() {
    let world = World::new(&[]);
    let first = vec![Step::Thinking("hmm".into()), text("Looking."), bash("echo one"), bash("false")];
    let report = world.run([first, vec![bash("echo two")]], CLAUDE).exits(0).json();
    let evidence = &report["modelEvidence"];
    assert_eq!([&evidence["inputTokens"], &evidence["cachedTokens"], &evidence["outputTokens"]], [300, 180, 60]);
    assert_eq!(evidence["costUsd"], Value::Null, "a reseller's price is unknown");

    let requests = world.model.requests("go");
    assert_has(&requests[0].head, "anthropic-version: 2026-10-21");
    assert_eq!(requests[0].body["thinking"], json!({"type": "adaptive", "display": "summarized"}));
    let (reply, results) = (&requests[1].body["messages"][1]["content"], &requests[1].body["messages"][2]["content"]);
    assert_eq!(reply[0], json!({"type": "thinking", "thinking": "hmm", "signature": "SIGNED"}));
    assert_eq!(reply[2]["input"], json!({"command": "echo one"}));
    assert_eq!([&results[0]["tool_use_id"], &results[1]["is_error"]], [&reply[2]["id"], &json!(true)]);
    assert!(results[1]["cache_control"].is_object() && requests[1].body["system"][0]["cache_control"].is_object());
    let bare = |request: &Request| request.body.to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "");
    for pair in requests.windows(2) {
        assert!(bare(&pair[1]).starts_with(bare(&pair[0]).strip_suffix("]}").unwrap()));
        assert!(pair[1].body.to_string().matches("cache_control").count() <= 4);
    }
}

#[test]
fn thinking_that_no_longer_fits_is_dropped_by_the_server() {
    let world = World::new(&[]);
    let refusal =
        Step::Status(400, "", json!({"error": {"message": "block is bound to a different conversation"}}).to_string());
    world.run([vec![refusal], vec![bash("true")]], CLAUDE).exits(0);
    let last = world.model.last("go");
    assert_has(&last.head, "anthropic-beta: thinking-binding-controls");
    assert_eq!(last.body["thinking"]["block_binding"]["prefix_mismatch_behavior"], "drop_block");
}

#[test]
fn p1_a_new_id_starts_a_new_call() {
    let half = |text: &str| json!({"arguments": text});
    let cases = [
        vec![
            json!({"index": 0, "id": "a", "function": echo("one")}),
            json!({"index": 0, "id": "b", "function": echo("two")}),
        ],
        vec![json!({"id": "a", "function": echo("one")}), json!({"id": "b", "function": echo("two")})],
        vec![json!({"id": "", "function": echo("one")}), json!({"id": "", "function": echo("two")})],
        vec![
            json!({"index": 0, "id": "a", "function": {"name": "bash"}}),
            json!({"index": 1, "id": "b", "function": {"name": "bash", "arguments": "{\"command\":"}}),
            json!({"index": 0, "id": "a", "function": half("{\"command\":\"echo one\"}")}),
            json!({"index": 1, "function": half("\"echo two\"}")}),
        ],
    ];
    for fragments in cases {
        let reply = fragments.into_iter().map(fragment).chain([finish("tool_calls")]).collect();
        assert_eq!(World::new(&[]).results(reply, &[]), ["one\n", "two\n"]);
    }
}

#[test]
fn p2_calls_run_despite_a_stop_reason_and_an_empty_id() {
    let world = World::new(&[]);
    assert_eq!(
        world.results(vec![fragment(json!({"index": 0, "id": "", "function": echo("ran")})), finish("stop")], &[]),
        ["ran\n"]
    );
    let request = world.model.last("go");
    let id = &request.messages("assistant")[0]["tool_calls"][0]["id"];
    assert!(id.as_str().unwrap().len() > 3);
    assert_eq!(&request.messages("tool")[0]["tool_call_id"], id);
}

#[test]
fn p3_opaque_fields_are_stored_and_an_error_array_is_read() {
    let world = World::new(&[]);
    let extra = json!({"google": {"thought_signature": "opaque"}});
    let signed = vec![fragment(json!({"id": "a", "function": echo("x"), "extra_content": extra})), finish("stop")];
    let refusal = Step::Status(400, "", json!([{"error": {"code": 400, "message": "Bad part."}}]).to_string());
    assert_has(&world.run([signed, vec![refusal]], &[]).exits(3).json()["error"], "answered 400: Bad part.");
    world.muster(&["task", "resume", "1"]).exits(0);
    assert_eq!(world.model.last("go").messages("assistant")[0]["tool_calls"][0]["extra_content"], extra);
}

#[test]
fn p4_the_reasoning_field_goes_back_as_it_came_and_only_to_its_provider() {
    for (field, other) in [("reasoning", "reasoning_content"), ("reasoning_content", "reasoning")] {
        let world = World::new(&[]);
        let thought = vec![
            delta(json!({field: "hmm"})),
            fragment(json!({"id": "a", "function": echo("x")})),
            finish("tool_calls"),
        ];
        world.run([thought, vec![bash("true")]], &[]).exits(0);
        let request = world.model.last("go");
        let replies = request.messages("assistant");
        assert_eq!(
            [&replies[0][field], &replies[1][field], &replies[0][other]],
            [&json!("hmm"), &json!(""), &Value::Null]
        );
        world.muster(&["task", "resume", "1", "more", "--model", "other/mock"]).exits(0);
        assert_lacks(&world.model.last("go").body["messages"], "reasoning");
    }
}

#[test]
fn p5_thinking_is_one_block_however_it_comes() {
    let content = |text: &str| json!({"content": text});
    for deltas in [
        vec![json!({"reasoning": "we "}), json!({"reasoning": "think", "content": "An"}), content("swer")],
        vec![
            json!({"reasoning_content": "we ", "reasoning": "we "}),
            content("Answer"),
            json!({"reasoning_content": "think"}),
        ],
        vec![content("<th"), content("ink>we thi"), content("nk</"), content("think>\n\nAnswer")],
        vec![content("we think\n</th"), content("ink>\nAnswer")],
    ] {
        let world = World::new(&[]);
        let report = world.run([deltas.into_iter().map(delta).chain([finish("stop")]).collect()], &[]).exits(0).json();
        assert_eq!((&report["answer"], entries(&world, "thinking")), (&json!("Answer"), vec!["we think".into()]));
        assert_eq!(report["modelEvidence"]["inputTokens"], Value::Null, "no usage was reported");
    }
}

#[test]
fn p6_comments_are_keep_alives_and_a_syllable_survives_any_boundary() {
    let stream = format!(
        "\u{feff}: hello\r\n\r\ndata: {}\r\n\r\n:\n\n",
        json!({"choices": [{"delta": {"content": "안녕하세요"}}]})
    );
    let reply = stream.bytes().map(|byte| Step::Raw(vec![byte])).chain([finish("stop")]).collect();
    assert_eq!(World::new(&[]).run([reply], &[]).exits(0).json()["answer"], "안녕하세요");
}

#[test]
fn p7_an_error_after_200_is_retried_without_doubled_text() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let begun =
        event(json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hel"}}));
    for (broken, flags) in [
        (
            vec![delta(json!({"content": "Hel"})), event(json!({"error": {"code": "502", "message": "upstream"}}))],
            &[][..],
        ),
        (vec![delta(json!({"content": "Hel"})), Step::Raw("data: [DONE]\n\n".into())], &[]),
        (vec![text("Hel"), Step::HangUp], &[]),
        (vec![begun, event(overloaded)], CLAUDE),
    ] {
        let world = World::new(&[]);
        let output = world.run([broken, vec![text("Hello")]], flags).exits(0);
        assert_has(&output.stderr, "trying again in");
        assert_eq!(entries(&world, "text"), ["Hello"]);
        assert_eq!(ledger(&world), "broken answered");
    }
}

#[test]
fn p7_an_error_after_200_is_never_a_success() {
    let invalid = json!({"error": {"type": "invalid_request_error", "message": "No such thing"}});
    for (reply, message) in [
        (vec![delta(json!({"content": "Hel"})), event(invalid.clone()), finish("stop")], "No such thing"),
        (vec![Step::Status(200, "", invalid.to_string())], "No such thing"),
        (vec![delta(json!({"content": "Hel"})), finish("content_filter")], "content filter"),
        (vec![finish("stop")], "empty"),
    ] {
        let report = World::new(&[]).run([reply], &[]).exits(3).json();
        assert_eq!(report["sessionOk"], false);
        assert_has(&report["error"], message);
    }
}

#[test]
fn a_server_that_gives_up_is_asked_again() {
    let world = World::new(&[]);
    let replies =
        [vec![delta(json!({"content": "Hal"})), finish("insufficient_system_resource")], vec![text("Whole.")]];
    assert_eq!(world.run(replies, &[]).exits(0).json()["answer"], "Whole.");
    assert_has(world.muster(&["config", "set", "providers.mock.silence", "3601"]).exits(1).stderr, "1 to 3600");
}

#[test]
fn p8_a_cut_call_never_runs() {
    let writing = |arguments: &str| {
        fragment(json!({"index": 0, "id": "a", "function": {"name": "write", "arguments": arguments}}))
    };
    let whole = r#"{"path": "a.txt", "content": "half"}"#;
    let at_limit = event(json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 32000}}));
    for reply in [
        vec![writing(r#"{"path": "a.txt", "content": "half"#), finish("tool_calls")],
        vec![writing(whole), finish("length")],
        vec![writing(whole), finish("tool_calls"), at_limit],
    ] {
        let world = World::new(&[]);
        assert_eq!(world.run([reply], &["--model", "mock/gpt-5.5"]).exits(0).json()["filesChanged"], 0);
        let request = world.model.last("go");
        assert!(
            ["Nothing ran", "Not run"].iter().any(|words| request.results()[0].contains(words)),
            "{:?}",
            request.results()
        );
        let replayed = request.messages("assistant")[0]["tool_calls"][0]["function"]["arguments"].as_str().unwrap();
        assert!(serde_json::from_str::<Value>(replayed).is_ok());
    }
}

#[test]
fn p11_a_written_call_is_recovered_under_normal_permissions_or_asked_for_again() {
    let world = World::new(&[]);
    let written = |arguments: Value| {
        text(&format!("On it.\n<tool_call>{}</tool_call>", json!({"name": "bash", "arguments": arguments})))
    };
    let unclosed = text(r#"<tool_call>{"name": "bash", "arguments": {"command": "echo x""#);
    let replies =
        [written(json!({"command": "echo ran"})), written(json!({"command": "echo y", "network": true})), unclosed];
    world.run(replies.map(|step| vec![step]), &[]).exits(0);
    let request = world.model.last("go");
    assert_eq!(request.results()[0], "ran\n");
    assert_has(&request.results()[1], "was denied");
    assert_has(request.last_said(), "Make it as a real tool call");
    assert_eq!(request.messages("assistant")[0]["content"], "On it.");
}

#[test]
fn p12_a_server_that_cuts_the_prompt_is_found_out() {
    let prompt = format!("go {}", "word ".repeat(10_000));
    let reading = |tokens: u32| {
        let usage = event(json!({"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 2}}));
        vec![delta(json!({"content": "Sure."})), finish("stop"), usage]
    };
    let loaded =
        Step::Status(200, "", json!({"models": [{"name": "mock:latest", "context_length": 4096}]}).to_string());
    for (tokens, says_so) in [(4096, None), (2500, Some(vec![loaded]))] {
        let world = World::new(&[]);
        world.model.script("go", [reading(tokens)]);
        world.model.script("/api/ps", says_so);
        assert_has(world.muster(&["run", &prompt]).exits(3).stderr, "the window of mock/mock is 4096");
    }
    let world = World::new(&[]);
    world.model.script("go", [reading(2500)]);
    assert_has(world.muster(&["run", &prompt]).exits(0).stderr, "may have dropped part");
    world.muster(&["config", "set", "providers.mock.models.mock.context", "4096"]).exits(0);
    assert_has(world.muster(&["run", &prompt]).exits(3).stderr, "the window of mock/mock is 4096");
    assert_eq!(world.model.requests("go").len(), 1, "a prompt that cannot fit is not sent");
}

#[test]
fn p14_signatures_go_only_to_the_model_that_made_them() {
    let world = World::new(&[]);
    world.run([vec![Step::Thinking("hmm".into()), bash("true")]], CLAUDE).exits(0);
    for (model, has_signature) in [("claude/claude-sonnet-5-5", false), ("mock/mock", false), (CLAUDE[1], true)] {
        world.muster(&["task", "resume", "1", "more", "--model", model]).exits(0);
        let body = world.model.last("go").body.to_string();
        assert_eq!((body.contains("SIGNED"), body.contains("hmm")), (has_signature, has_signature), "{model}");
    }
}

#[test]
fn p17_hopeless_errors_fail_at_once_and_say_why() {
    let error = |message: &str| json!({"error": {"message": message}}).to_string();
    for (step, message) in [
        (
            Step::Status(401, "", error(&format!("Incorrect key {KEY}"))),
            "Incorrect key [key]. Check the key in MOCK_API_KEY",
        ),
        (Step::Status(429, "retry-after: 259200\r\n", error("Slow down")), "resets in 72 h"),
        (Step::Status(429, "", json!({"error": {"code": "insufficient_quota"}}).to_string()), "out of credit"),
        (Step::Status(500, "x-should-retry: false\r\n", error("Broken")), "answered 500: Broken"),
        (Step::Status(404, "", error("No such model")), "Check the model's name"),
        (Step::Status(400, "", error("Prompt is too long")), "larger window"),
        (Step::Status(307, "location: /v1/elsewhere\r\n", String::new()), "answered 307"),
    ] {
        let world = World::new(&[]);
        assert_has(&world.run([vec![step]], &[]).exits(3).json()["error"], message);
        assert_eq!(ledger(&world), "refused");
    }
}

#[test]
fn p17_other_retries_are_bounded() {
    let world = World::new(&[]);
    let busy = vec![Step::Status(529, "retry-after-ms: 1\r\n", "Overloaded".into())];
    let output = world.run(vec![busy; 9], &[]).exits(3);
    assert_eq!((world.model.requests("go").len(), output.stderr.matches("trying again").count()), (5, 4));
}

#[test]
fn p20_a_model_in_a_rut_is_told_and_then_stopped() {
    let repeating = vec![vec![bash("echo same")]; 9];
    let failing = (0..9).map(|number| vec![call("read", json!({"path": format!("missing{number}")}))]).collect();
    for (replies, what) in [(repeating, "made the same call"), (failing, "failed")] {
        let world = World::new(&[]);
        assert_has(&world.run(replies, &[]).exits(3).json()["error"], &format!("{what} 5 times running"));
        let requests = world.model.requests("go");
        assert_eq!(requests.len(), 5);
        assert_has(requests[3].last_said(), &format!("You have {what} 3 times running"));
    }
}

#[test]
fn a_ceiling_lowers_the_output_limit_and_then_stops_the_task() {
    let world = World::new(&[]);
    let replies = (0..40).map(|number| vec![bash(&format!("echo {number}"))]);
    let report = world.run(replies, &["--max-usd", "0.02"]).exits(3).json();
    assert_has(&report["error"], "ceiling of $0.0200");
    assert!((0.001..=0.02).contains(&report["modelEvidence"]["costUsd"].as_f64().unwrap()));
    assert!(world.model.requests("go")[0].body["max_tokens"].as_u64().unwrap() < 1000);
    assert_has(
        world.run([], &["--max-usd", "1", "--model", "other/x"]).exits(1).stderr,
        "the price of other/x is unknown",
    );
}
