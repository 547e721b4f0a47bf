//! The file and command tools, as a model uses them.

use crate::support::*;
use std::os::unix::fs::PermissionsExt;

#[test]
fn e1_e3_e4_e6_an_edit_changes_nothing_but_the_edit() {
    let world = World::new(&[
        ("crlf.txt", "a\r\nb\nc\r\n"),
        ("tabs.go", "f {\n\tif x {\n\t\ty()\n\t}\n}\n"),
        ("whole.txt", "x\r\n"),
    ]);
    world.put("latin.txt", b"caf\xe9\nx = 1\n");
    world.sh("printf '#!/bin/sh\\necho a\\n' > run.sh; chmod 750 run.sh; chmod 600 latin.txt");
    let calls = vec![
        edit("crlf.txt", "a\nb\nc", "A\nb\nC"),
        edit("tabs.go", "    if x {\n        y()", "    if x {\n        z()"),
        edit("latin.txt", "x = 1", "x = 2"),
        edit("run.sh", "echo a", "echo b"),
        write("whole.txt", "y\nz\n"),
        edit("tabs.go", "if xx {", "if w {"),
    ];
    assert_has(&world.results(calls, &[])[5], "The nearest text is:\n1\tf {\n2\t\tif x {");
    assert_eq!([world.read("crlf.txt"), world.read("whole.txt")], ["A\r\nb\nC\r\n", "y\r\nz\r\n"]);
    assert_eq!(world.read("tabs.go"), "f {\n\tif x {\n\t\tz()\n\t}\n}\n");
    assert_eq!(std::fs::read(world.project.join("latin.txt")).unwrap(), b"caf\xe9\nx = 2\n");
    let mode = |path| world.project.join(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((world.sh("./run.sh").as_str(), mode("run.sh"), mode("latin.txt")), ("b\n", 0o750, 0o600));
}

#[test]
fn reading_and_searching_see_the_workspace_and_skip_what_git_ignores() {
    let long: String = (1..=3000).map(|number| format!("line {number}\n")).collect();
    let world = World::new(&[
        (".gitignore", "*.log\n"),
        ("src/a.rs", "\u{feff}fn needle() {}\r\n"),
        ("src/deep/b.rs", ""),
        ("long.txt", &long),
        ("bin", "\0"),
    ]);
    let results = world.results(
        vec![
            bash("echo needle > src/noise.log; echo needle > new.txt; mkfifo pipe"),
            call("grep", json!({"pattern": "need+le"})),
            call("grep", json!({"pattern": "needle", "path": "src"})),
            call("glob", json!({"pattern": "*.rs"})),
            call("glob", json!({"pattern": format!("{}/src/*.rs", world.project.display())})),
            call("read", json!({"path": world.project.join("src/a.rs")})),
            call("read", json!({"path": "long.txt", "offset": 10, "limit": 2})),
            call("read", json!({"path": "src"})),
            call("grep", json!({"pattern": "line"})),
            call("read", json!({"path": "bin"})),
            call("read", json!({"path": "pipe"})),
            call("read", json!({})),
            call("remove", json!({})),
        ],
        &[],
    );
    let expected = [
        "new.txt:1:needle\nsrc/a.rs:1:fn needle() {}",
        "src/a.rs:1:fn needle() {}",
        "src/a.rs\nsrc/deep/b.rs",
        "src/a.rs",
        "1\tfn needle() {}\n",
        "10\tline 10\n11\tline 11\n[3000 lines in all; continue at offset 12]",
        "a.rs\ndeep/\nnoise.log",
    ];
    assert_eq!(results[1..8], expected);
    for (result, part) in results[8..].iter().zip([
        "There are more",
        "binary",
        "not a regular file",
        "missing field `path`",
        "no tool `remove`",
    ]) {
        assert_has(result, part);
    }
}

#[test]
fn a_file_that_the_agent_writes_shows_even_where_git_ignores_it() {
    let world = World::new(&[(".gitignore", ".env\n")]);
    assert_eq!(files(&world.run([vec![write(".env", "agent")]], &[]).exits(0).json()), ["added .env"]);
    world.put(".env", "the user's secrets");
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "overlaps other edits in .env");
    assert_eq!(world.read(".env"), "the user's secrets");
}

#[test]
fn s2_endless_output_is_bounded_and_the_timeout_fires() {
    let world = World::new(&[]);
    let result = &world.results(vec![call("bash", json!({"command": "echo first; yes again", "timeout": 1}))], &[])[0];
    assert!(result.len() < 31_000 && result.starts_with("first\nagain\n"), "{}", result.len());
    assert_has(result, "bytes left out");
    assert_has(&result[result.len() - 200..], "again\n");
    assert_has(result, "[timed out]");
    let stored: u64 = ["muster.db", "muster.db-wal"]
        .iter()
        .map(|file| world.home.join("muster").join(file).metadata().unwrap().len())
        .sum();
    assert!(stored < 2 << 20, "{stored}");
}

#[test]
fn s4_a_grandchild_that_ignores_sigterm_or_leaves_the_group_ends_with_its_command() {
    for level in levels().iter().chain(&["none"]) {
        let (world, sleeper, gate) = (World::new(&[]), Sleeper::new(), Gate::default());
        world.configure(&format!("sandbox.level = '{level}'"));
        let command = format!("(trap '' TERM; exec {sleeper}) & (env -i setsid {sleeper} &); {sleeper}");
        let start = call("bash", json!({"command": command, "background": true}));
        let stop = vec![gate.wait(), call("job", json!({"id": "c1", "action": "stop"}))];
        world.model.script("go", [vec![start], stop, vec![Gate::default().wait()]]);
        let child =
            world.spawn(&[&["run", "go"][..], if *level == "none" { &["--no-sandbox"][..] } else { &[] }].concat());
        sleeper.await_count(3);
        gate.open();
        assert_has(&world.model.await_request("go", 3).results()[1], "[stopped]");
        assert_eq!(sleeper.count(), 0, "at level {level}, while the sandbox is still up");
        signal(&child, rustix::process::Signal::TERM);
        Output::of(child).exits(3);
    }
}

#[test]
fn a_background_result_waits_until_it_is_collected() {
    let world = World::new(&[]);
    let start =
        call("bash", json!({"command": "until [ -e go ]; do sleep 0.01; done; echo late; exit 4", "background": true}));
    let job = |action| call("job", json!({"id": "c1", "action": action}));
    let results =
        world.results(vec![start, job("peek"), write("go", ""), job("collect"), call("job", json!({"id": "c7"}))], &[]);
    assert_eq!([&results[0], &results[1], &results[3]], ["Started as job c1.", "[still running]", "late\n[exit 4]"]);
    assert_has(&results[4], "no job c7");
}

#[test]
fn independent_calls_run_together_and_the_others_in_order() {
    let world = World::new(&[]);
    // The writer opens the second pipe first, so neither reader can end unless both have started.
    let writer = bash("mkfifo a b; (echo two > b; echo one > a) > /dev/null 2>&1 &");
    let reader = |pipe: &str| call("bash", json!({"command": format!("cat {pipe}"), "timeout": 30}));
    let results = world.results(
        vec![writer, reader("a"), reader("b"), bash("sleep 0.1; echo 1 > f"), edit("f", "1", "2"), bash("cat f")],
        &[],
    );
    assert_eq!([&results[1], &results[2], &results[5]], ["one\n", "two\n", "2\n"]);
}

#[test]
fn a1_rules_judge_each_part_of_a_command() {
    let world = World::new(&[]);
    world.configure("permissions.deny = ['bash(rm *)']");
    let online = |command: &str| call("bash", json!({"command": command, "network": true}));
    let calls =
        vec![online("echo a && timeout 5 echo b"), online("echo $(touch made)"), bash("touch made; env rm -f x")];
    let report = world.run([calls], &["--allow", "network(echo *)"]).exits(0).json();
    let results = world.model.last("go").results();
    assert_eq!(results[0], "a\nb\n");
    assert_has(&results[1], "nobody is there to ask (it needs --allow 'network(touch made)')");
    assert_has(&results[2], "the rule bash(rm *) forbids it");
    assert_eq!((&report["filesChanged"], report["denials"].as_array().unwrap().len()), (&json!(0), 2));
}
