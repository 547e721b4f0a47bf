//! The report, the exit codes, and what bad input gets.

use crate::support::*;
use rustix::process::Signal;
use std::os::unix::fs::PermissionsExt;

#[test]
fn the_report_has_the_contracts_form() {
    let world = World::new(&[("a.txt", "1\n2\n")]);
    let mut report = world
        .run([vec![edit("a.txt", "2", "3\n4")], vec![text("Changed.")]], &["--check", "test=echo fine"])
        .exits(0)
        .json();
    assert_eq!(report["tree"].take(), world.sh("git add -A; git write-tree").trim());
    assert!(report["verification"]["checks"][0]["durationMs"].take().is_u64());
    let check = json!({"name": "test", "command": "echo fine", "status": "passed", "pass": true, "exitCode": 0, "durationMs": null,
        "base": "pass", "tests": null, "failures": [], "flaky": false, "details": "fine"});
    let evidence = json!({"provider": "mock", "selectedModel": "mock", "inputTokens": 200, "outputTokens": 40, "totalTokens": 240,
        "cachedTokens": 0, "costUsd": 0.0012, "costBasis": "estimated"});
    let expected = json!({"task": "1", "sessionOk": true, "verdict": "verified", "applied": true, "tree": null, "filesChanged": 1,
        "additions": 2, "deletions": 1, "files": [{"path": "a.txt", "status": "modified", "additions": 2, "deletions": 1}],
        "verification": {"ok": true, "checks": [check]}, "flags": [], "outputs": [], "agent": "muster", "denials": [], "sandbox": levels()[0],
        "modelEvidence": evidence, "answer": "Changed.", "error": null});
    assert_eq!(report, expected);
    assert_eq!(world.home.join("muster/muster.db").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn the_verdict_and_the_flags_decide_what_is_applied() {
    let cases: [(&str, &[&str], &str, bool, i32); 9] = [
        ("muster", &[], "unverified", false, 0),
        ("muster", &["--accept", "unverified"], "unverified", true, 0),
        ("muster", &["--check", "t=true", "--review"], "verified", false, 0),
        ("muster", &["--check", "t=true", "--check", "u=false"], "failed", false, 2),
        ("muster", &["--check", "t=false", "--accept", "failed"], "failed", true, 0),
        ("touch a", &[], "unverified", true, 0),
        ("touch a; false", &["--check", "t=true"], "verified", false, 3),
        ("touch a; false", &["--check", "t=false"], "failed", false, 3),
        ("touch a; sleep 60", &["--timeout", "0.5", "--accept", "failed"], "failed", false, 3),
    ];
    for (agent, flags, verdict, is_applied, code) in cases {
        let world = World::new(&[]);
        let output =
            if agent == "muster" { world.run([vec![write("a", "")]], flags) } else { world.shell(agent, flags) };
        let report = output.exits(code).json();
        assert_eq!(
            (&report["verdict"], &report["applied"], world.has("a")),
            (&json!(verdict), &json!(is_applied), is_applied),
            "{agent} {flags:?}"
        );
        assert_eq!(report["sessionOk"], code != 3);
    }
}

#[test]
fn stdout_carries_only_the_answer_and_nothing_that_drives_a_terminal() {
    let world = World::new(&[]);
    world
        .model
        .script("piped", [vec![text("Looking \x1b]0;title\x07"), bash("true")], vec![text("It is \x1b[2Jfine.")]]);
    assert_eq!(world.sh("echo piped | muster run - 2> ../stderr"), "It is ␛[2Jfine.\n");
    assert_has(world.read("../stderr"), "Looking ␛]0;title␇\n→ bash true");
}

#[test]
fn bad_input_gets_one_message_with_the_next_step_and_keeps_the_prompt() {
    let closed_port = unused_port();
    let down = format!("providers.down = {{ api = 'openai-chat', base_url = 'http://127.0.0.1:{closed_port}/v1' }}");
    let cases: [(&str, &[&str], i32, &str); 9] = [
        ("", &["--model", "mok/mock"], 1, "unknown model `mok/mock`. Did you mean mock/mock?"),
        ("", &["--model", "claude-opus-5-5"], 1, "Did you mean anthropic/claude-opus-5-5?"),
        ("", &["--model", "anthropic/claude-opus-5-5"], 1, "ANTHROPIC_API_KEY is not set. Set ANTHROPIC_API_KEY"),
        ("providers.openai.api_key_command = 'echo locked >&2; exit 1'", &["--model", "openai/x"], 78, "locked"),
        (&down, &["--model", "down/x"], 3, "Check that the server is up"),
        ("theme = ", &[], 1, "config.toml, line 2"),
        ("\n[sandbox]\nprots = [1]", &[], 1, "line 4: unknown field `prots`"),
        ("permissions.deny = ['bahs']", &[], 1, "did you mean `bash`?"),
        ("agent = 'mustre'", &[], 3, "Did you mean muster?"),
    ];
    for (config, flags, code, message) in cases {
        let world = World::new(&[]);
        world.configure(config);
        let output = world.muster(&[&["run", "--json", "go and keep this"], flags].concat()).exits(code);
        assert_has(output.json()["error"].as_str().unwrap(), message);
        assert_eq!(output.stderr.matches("muster: ").count(), 1, "{}", output.stderr);
        world.configure("");
        world.muster(&["task", "resume", "1", "--model", "mock/mock"]).exits(0);
        assert_eq!(world.model.last("go").body.to_string().matches("go and keep this").count(), 1);
    }
}

#[test]
fn usage_errors_and_missing_things_have_their_codes() {
    let world = World::new(&[]);
    let cases: [(&[&str], i32); 10] = [
        (&["run"], 64),
        (&["run", "x", "--check", "nameless"], 64),
        (&["run", "x", "--allow", "everything"], 64),
        (&["run", "x", "--tools=raed"], 64),
        (&["run", " "], 64),
        (&[], 64),
        (&["run", "x", "--workdir", "missing"], 1),
        (&["task", "show", "9"], 66),
        (&["session", "resume", "9"], 66),
        (&["--help"], 0),
    ];
    cases.into_iter().for_each(|(arguments, code)| drop(world.muster(arguments).exits(code)));
    assert_has(world.muster(&["tsak", "list"]).exits(64).stderr, "Did you mean `task`?");
    assert_has(world.muster(&["lopo"]).exits(64).stderr, "Did you mean `loop`?");
    assert_has(&world.muster(&["task", "undo", "9", "--json"]).exits(66).json()["error"], "no task 9");
    assert_eq!(world.muster(&["run", "x", "--workdir", "missing", "--json"]).json()["filesChanged"], Value::Null);
}

#[test]
fn ctrl_c_stops_the_task_and_still_reports() {
    let (world, sleeper) = (World::new(&[]), Sleeper::new());
    let child = world.spawn(&["run", "--json", "--agent", "shell", &format!("touch a; {sleeper}")]);
    sleeper.await_count(1);
    signal(&child, Signal::INT);
    let report = Output::of(child).exits(3).json();
    assert_eq!((files(&report).len(), &report["applied"], sleeper.count()), (1, &json!(false), 0));
}

#[test]
fn a_second_ctrl_c_exits_at_once() {
    let (world, stubborn, meek) = (World::new(&[]), Sleeper::new(), Sleeper::new());
    let mut child = world.spawn(&["run", "--agent", "shell", &format!("(trap '' TERM; exec {stubborn}) & {meek}")]);
    stubborn.await_count(1);
    let is_over = || {
        signal(&child, Signal::INT);
        child.try_wait().unwrap().is_some()
    };
    eventually(is_over, || "it did not exit".into());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    stubborn.await_count(0);
}

#[test]
fn watching_prints_a_change_while_the_command_still_runs() {
    for flags in [&["--watch"][..], &["--poll", "20"]] {
        let world = World::new(&[]);
        let command = format!("mkdir -p new/deep; echo x > new/deep/a; {}", Sleeper::new());
        let mut child = world.spawn(&[&["run", "--agent", "shell", "--timeout", "60", &command], flags].concat());
        let mut lines =
            std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap())).map(Result::unwrap);
        assert!(lines.by_ref().take_while(|line| !line.starts_with("✗")).any(|line| line == "A new/deep/a  +1 −0"));
        signal(&child, Signal::TERM);
        Output::of(child).exits(3);
    }
}

#[test]
fn a_tree_that_follows_file_events_is_the_one_that_git_makes() {
    let world = World::new(&[("a/b/c", "1\n"), ("a/b.c", "1\n"), ("a/bb/c", "1\n"), ("a/d", "1\n"), ("e/f", "1\n")]);
    let steps = [
        ("echo 2 >> a/b/c", "M a/b/c  +1 −0"),
        ("sed -i s/1/2/ a/b.c", "M a/b.c  +1 −1"),
        ("rm a/d; mkdir a/d; echo x > a/d/g; echo x > a/d.g", "A a/d.g  +1 −0"),
        ("rm -r e", "D e/f  +0 −1"),
        ("chmod +x a/bb/c; echo 2 >> a/bb/c", "M a/bb/c  +1 −0"),
    ];
    let gates = world.outside.join("gates");
    std::fs::create_dir(&gates).unwrap();
    world.configure(&format!("sandbox.read = [{gates:?}]"));
    let gated = |(number, (step, _)): (usize, &(&str, &str))| {
        format!("{step}; until [ -e {gates:?}/{number} ]; do sleep 0.02; done\n")
    };
    let command = String::from_iter(steps.iter().enumerate().map(gated));
    let mut child = world.spawn(&["run", "--agent", "shell", "--timeout", "60", "--watch", "--json", &command]);
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(child.stderr.take().unwrap())).map(Result::unwrap);
    for (number, (_, shown)) in steps.iter().enumerate() {
        assert!(lines.any(|line| line == *shown), "{shown}");
        std::fs::write(gates.join(number.to_string()), "").unwrap();
    }
    lines.for_each(drop);
    let report = Output::of(child).exits(0).json();
    assert_eq!(
        (report["tree"].as_str().unwrap(), &report["filesChanged"]),
        (world.sh("git add -A; git write-tree").trim(), &json!(7))
    );
}

#[test]
fn paths_creates_nothing() {
    let mut world = World::new(&[]);
    world.set_variable("MUSTER_HOME", "");
    let paths = world.muster(&["paths", "--json"]).exits(0).json();
    assert_eq!(paths["config"], json!(world.home.join(".config/muster/config.toml")));
    assert!(!world.home.join(".config").exists() && !world.home.join(".local").exists());
}

#[test]
fn d2_settings_are_changed_atomically_with_their_comments_kept() {
    let world = World::new(&[]);
    std::fs::write(world.config_file(), "\u{feff}# mine\r\ntheme = \"dark\" # why\r\n").unwrap();
    let writers: Vec<_> =
        (0..8).map(|number| world.spawn(&["config", "set", &format!("checks.c{number}"), "true"])).collect();
    writers.into_iter().for_each(|writer| drop(Output::of(writer).exits(0)));
    world.sh("muster config set theme light; muster config set sandbox.ports '[5432]'; muster config set repairs 5; muster config reset checks.c0");
    let text = std::fs::read_to_string(world.config_file()).unwrap();
    assert_has(&text, "# mine");
    assert_has(&text, "theme = \"light\" # why");
    assert_eq!(
        world.sh("muster config get checks | wc -l; muster config get repairs; muster config get theme"),
        "7\n5\nlight\n"
    );
    assert_eq!(world.muster(&["config", "list", "--json"]).json()["sandbox"]["ports"], json!([5432]));

    assert_has(world.muster(&["config", "set", "sandbox.prots", "[1]"]).exits(1).stderr, "Did you mean `ports`?");
    for (key, value) in [("repairs", "many"), ("theme", "neon"), ("agent", "nobody")] {
        world.muster(&["config", "set", key, value]).exits(1);
    }
    assert_eq!(std::fs::read_to_string(world.config_file()).unwrap(), text);
    std::fs::write(world.config_file(), "a = 1\n[broken").unwrap();
    assert_has(world.muster(&["config", "set", "theme", "dark"]).exits(1).stderr, "config.toml, line 2");
    let backup = world.muster(&["config", "reset", "--json"]).exits(0).json()["backup"].take();
    assert_eq!(std::fs::read_to_string(backup.as_str().unwrap()).unwrap(), "a = 1\n[broken");
}

#[test]
fn ctrl_c_stops_the_checks_of_a_checkout_that_has_moved() {
    let (world, sleeper, gate) = (World::new(&[]), Sleeper::new(), Gate::default());
    world.model.script("go", [vec![write("a", "")], vec![gate.wait(), text("Done.")]]);
    let child = world.spawn(&["run", "go", "--json", "--check", &format!("t=test ! -e mine || {sleeper}")]);
    world.model.await_request("go", 2);
    world.put("mine", "");
    gate.open();
    sleeper.await_count(1);
    signal(&child, rustix::process::Signal::INT);
    assert_eq!((Output::of(child).json()["applied"].clone(), world.has("a")), (json!(false), false));
}
