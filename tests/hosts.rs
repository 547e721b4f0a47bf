//! Programs that drive Muster: over gRPC, over ACP, and through the event stream. The clients are in `clients/`.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;

#[test]
fn a_chat_appends_to_the_history_that_it_extends_and_otherwise_begins_an_epoch() {
    let world = World::new(&[]);
    world.model.script("hello", [vec![Step::Thinking("Hmm.".into()), text("Ahoy.")], vec![text("Aye.")]]);
    world.serve(&[]).host("chats", &[]);
    let [first, second] =
        [0, 1].map(|number| world.model.requests("hello")[number].body["messages"].as_array().unwrap().clone());
    assert_eq!((&second[..2], second.len()), (&first[..], 4));
    assert_has(&first[0], "Speak like a pirate.");
    let rewritten = world.model.last("rewritten").body;
    assert_eq!((rewritten["messages"].as_array().unwrap().len(), &rewritten["tools"]), (4, &Value::Null));
    assert_lacks(rewritten, "pirate");
    assert_eq!((&world.show(1)["answer"], &world.show(2)["answer"]), (&json!("Done."), &json!("Aye.")));

    let anonymous = world.model.last("anonymous");
    assert_has(&anonymous.head, "lent-key-for-tests");
    assert!(
        !anonymous.body["tools"].to_string().contains("\"bash\"") && !anonymous.body.to_string().contains("- time(")
    );
    assert_eq!(world.show(3)["turns"].as_array().unwrap().len(), 2);
}

#[test]
fn a_host_approves_cancels_and_runs_tools_of_its_own() {
    let (world, sleeper) = (World::new(&[]), Sleeper::new());
    world.configure("checks.t = 'true'");
    let online = |command: &str| vec![call("bash", json!({"command": command, "network": true}))];
    world.model.script("approve", [online("echo one > made"), online("echo two >> made")]);
    world.model.script("cancel", [vec![bash(&sleeper.to_string())]]);
    world.model.script("music", [["play", "buy"].map(|name| call(name, json!({"song": "Arirang"}))).into()]);
    world.model.script("first try", [vec![write("first", "")]]);
    world.model.script("second try", [vec![write("second", "")]]);
    let served = world.serve(&[]);
    ["approvals", "refusals", "cancels", "host_tools"].iter().for_each(|scenario| drop(served.host(scenario, &[])));
    sleeper.await_count(0);
    let music = world.model.last("music");
    assert_has(&music.body["tools"], "Plays a song");
    assert_eq!(music.results(), ["play got Arirang", "buy got Arirang"]);
}

#[test]
fn coding_jobs_keep_to_their_files_and_the_service_answers_for_itself() {
    let (mut world, gate) = (World::new(&[("knowledge/a.md", "Alpha."), ("b.md", "Beta.")]), Gate::default());
    world.set_variable("MUSTER_SHUTDOWN_NONCE", "right");
    world.configure("checks.t = 'true'");
    world.sh("muster knowledge add b.md; echo Gamma. > b.md");
    world.model.script("isolated", [vec![write("a", "")]]);
    world.model.script("stray", [vec![write("b", ""), write("c", "")], vec![text("Both.")], vec![bash("rm c")]]);
    world.model.script("slow", [vec![gate.wait()]]);
    let served = world.serve(&[]);
    ["jobs", "housekeeping"].iter().for_each(|scenario| drop(served.host(scenario, &[])));
    Output::of(served.child).exits(0);
    assert!(!world.home.join("muster/grpc@muster.sock").exists());
    assert_has(world.sh("muster knowledge search gamma"), "b.md");
}

#[test]
fn only_the_user_outside_a_sandbox_or_the_token_is_admitted() {
    let (mut world, token) = (World::new(&[]), "a-token-for-the-tests");
    assert_has(world.muster(&["serve", "--listen", "0.0.0.0:0"]).exits(64).stderr, "not loopback");
    world.set_variable("MUSTER_SERVE_TOKEN", token);
    let (unix, tcp) = (world.serve(&[]), world.serve(&["--listen", "127.0.0.1:0"]));
    assert_eq!(std::fs::metadata(&unix.address["unix:".len()..]).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(
        [unix.host("user", &[]), tcp.host("user", &[]), tcp.host("user", &["wrong"])],
        ["OK", "OK", "UNAUTHENTICATED"]
    );
    // Where the tests themselves are confined, so is the server, and only root can be another user.
    let is_free = std::fs::read_to_string("/proc/self/status").unwrap().contains("NoNewPrivs:\t0");
    for (caller, _) in
        [("confined", is_free), ("stranger", rustix::process::geteuid().is_root())].into_iter().filter(|it| it.1)
    {
        let codes = [unix.host(caller, &[]), tcp.host(caller, &[]), tcp.host(caller, &[token])];
        assert_eq!(codes, ["UNAVAILABLE", "UNAUTHENTICATED", "OK"], "{caller}");
    }
    // An agent's command that has been given the network.
    let port = tcp.address.rsplit(':').next().unwrap();
    let stubs = format!("{ROOT}/target/tools/python");
    world.sh(&format!("cp ../naia_agent_pb2* '{ROOT}/tests/clients/host.py' ."));
    for level in levels() {
        world.configure(&format!("sandbox = {{ level = '{level}', read = ['{stubs}'] }}"));
        let command = format!("PYTHONPATH='{stubs}' python3 -B host.py user 127.0.0.1:{port}");
        assert_has(
            &world.results(vec![call("bash", json!({"command": command, "network": true}))], &["--allow", "network"])
                [0],
            "UNAUTHENTICATED",
        );
    }
}

#[test]
fn the_official_acp_client_completes_an_edit() {
    let (world, sleeper) = (World::new(&[("notes.txt", "old\n")]), Sleeper::new());
    world.configure("checks.t = 'grep new notes.txt'");
    let question = call("ask", json!({"question": "Which colour?", "choices": ["Red", "Blue"]}));
    let replies = [
        vec![
            Step::Thinking("Hmm.".into()),
            uses("everything/echo", json!({"message": "ping"})),
            question,
            edit("notes.txt", "old", "new"),
        ],
        vec![text("Edited.")],
        vec![write("more.txt", "")],
        vec![text("More.")],
        vec![bash(&sleeper.to_string())],
    ];
    world.model.script("edit", replies);
    world.sh(&format!(
        "node '{ROOT}/tests/clients/editor.mjs' '{}' '{ROOT}/target/tools/node_modules/.bin/mcp-server-everything'",
        *MUSTER
    ));
    let last = world.model.last("edit");
    for part in ["Attached notes.txt", "Echo: ping", "Blue"] {
        assert_has(&last.body["messages"], part);
    }
    assert_eq!((&last.body["model"], &world.show(1)["pending"], sleeper.count()), (&json!("x"), &json!(false), 0));
}

#[test]
fn one_muster_is_anothers_sub_agent() {
    let world = World::new(&[]);
    let inner = world.outside.join("inner");
    std::fs::create_dir(&inner).and(std::fs::copy(world.config_file(), inner.join("config.toml"))).unwrap();
    let binary = &*MUSTER;
    let command = format!("['env', 'MUSTER_HOME={}', '{binary}', 'acp']", inner.display());
    world.configure(&format!(
        "agents.second = {{ command = {command}, env = ['MOCK_API_KEY'], read = ['{binary}'], write = [{inner:?}] }}"
    ));
    world.model.script("the inner part", [vec![bash("echo made > inner.txt")], vec![text("Made it.")]]);
    world.model.script("outer", [vec![call("delegate", json!({"task": "the inner part", "agent": "second"}))]]);
    let report = world
        .muster(&["run", "outer", "--json", "--allow", "delegate", "--allow", "bash", "--accept", "unverified"])
        .exits(0)
        .json();
    assert_has(&world.model.last("outer").results()[0], "Made it.");
    assert_eq!((world.read("inner.txt"), &report["modelEvidence"]["costUsd"]), ("made\n".into(), &json!(0.0024)));
}

#[test]
fn the_event_stream_is_lines_of_json_that_end_with_the_report() {
    let world = World::new(&[]);
    world.model.script("go", [vec![delegate("part")], vec![text("All done.")]]);
    world.model.script("part", [vec![write("a", "")]]);
    let run = world.muster(&["run", "go", "--events", "--check", "t=true"]).exits(0);
    let mut events = Vec::from_iter(run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(events.pop().unwrap()["report"]["applied"], true);
    assert!(events.is_sorted_by_key(|event| event["seq"].as_u64().unwrap()));
    assert!(events.iter().any(|it| it["task"] == 2 && it["item"]["entry"]["name"] == "write"));
    assert!(events.iter().any(|it| it["event"] == "append" && it["task"] == 1));
    assert!(events.iter().any(|it| it["task"]["landings"] == 1));
    assert_has(
        &world.muster(&["run", "go", "--events", "--workdir", "nowhere"]).exits(1).json()["report"]["error"],
        "nowhere",
    );
    world.muster(&["task", "resume", "1", "--events", "--json"]).exits(64);
}
