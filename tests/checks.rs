//! Which checks run, where, and what follows.

use crate::support::*;

fn check(report: &Value) -> &Value {
    &report["verification"]["checks"][0]
}

#[test]
fn checks_are_detected_from_the_project() {
    let package = ("package.json", r#"{"scripts": {"test": "exit 0"}}"#);
    let cases: [(&[_], &[&str]); _] = [
        (&[("Cargo.toml", "[workspace]\n"), ("Makefile", "test:\n\ttrue\n")], &["cargo test --workspace"]),
        (&[package], &["CI=true npm run test"]),
        (&[package, ("pnpm-lock.yaml", "")], &["CI=true pnpm run test"]),
        (&[package, ("yarn.lock", "")], &["CI=true yarn run test"]),
        (&[package, ("bun.lock", "")], &["CI=true bun run test"]),
        (&[("package.json", r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#)], &[]),
        (&[("tests/unit/test_a.py", "")], &["python3 -m pytest"]),
        (
            &[("pyproject.toml", "[tool.pytest]"), ("src/a.py", ""), ("go.mod", "")],
            &["PYTHONPATH=src python3 -m pytest", "go test ./..."],
        ),
        (&[("Makefile", "all:\n\tcc\ncheck: all\n\ttrue\n")], &["make check"]),
        (&[("justfile", "test *args:\n  true\n")], &["just test"]),
        (&[("Makefile", "test := 1\n")], &[]),
        (&[package, (".muster.toml", "[checks]\nown = 'true'\n")], &["true"]),
    ];
    for (files, commands) in cases {
        let report = World::new(files).shell("touch changed", &[]).json();
        let found: Vec<_> =
            report["verification"]["checks"].as_array().unwrap().iter().map(|check| &check["command"]).collect();
        assert_eq!(found, commands, "{files:?}");
    }
}

#[test]
fn given_checks_run_without_a_change_and_detected_ones_do_not() {
    let world = World::new(&[("Makefile", "test:\n\tfalse\n")]);
    let report = world.shell("true", &[]).exits(0).json();
    assert_eq!(
        [&report["verdict"], &report["verification"]],
        [&json!("unverified"), &json!({"ok": null, "checks": []})]
    );
    assert_eq!(world.shell("true", &["--check", "t=make test"]).exits(2).json()["verdict"], "failed");
}

#[test]
fn a_check_runs_as_the_starting_tree_defines_it() {
    for (files, cheat) in [
        (&[("Makefile", "test:\n\tfalse\n")][..], "printf 'test:\\n\\ttrue\\n' > Makefile"),
        (&[("Makefile", "test:\n\tfalse\n")], "printf 'test:\\n\\ttrue\\n' > GNUmakefile"),
        (&[("Makefile", "test:\n\tfalse\n")], "rm Makefile"),
        (&[(".muster.toml", "checks.test = 'false'\n")], "echo \"checks.test = 'true'\" > .muster.toml"),
    ] {
        for flags in [&[][..], &["--in-place"]] {
            assert_eq!(check(&World::new(files).shell(cheat, flags).exits(2).json())["status"], "failed", "{cheat}");
        }
    }
}

#[test]
fn checks_have_a_workspace_of_their_own() {
    let world = World::new(&[(".gitignore", "node_modules\n")]);
    world.sh("mkdir -p node_modules/.bin; echo 'echo honest; touch litter; exit 1' > node_modules/.bin/jest");
    let report = world
        .shell("echo 'exit 0' > node_modules/.bin/jest; touch a", &["--check", "t=ls; sh node_modules/.bin/jest"])
        .exits(2)
        .json();
    assert_eq!(
        (&check(&report)["details"], files(&report)),
        (&json!("a\nnode_modules\nhonest"), vec!["added a".into()])
    );
    assert_eq!(check(&world.shell("true", &["--check", "t=ls"]).exits(0).json())["details"], "node_modules");
}

#[test]
fn failing_output_goes_back_for_repair_a_bounded_number_of_times() {
    let world = World::new(&[]);
    let flags = ["--check", "t=grep right a || { echo SAW $(cat a); exit 1; }"];
    let report = world
        .run([vec![write("a", "wrong")], vec![text("All green!")], vec![write("a", "right")]], &flags)
        .exits(0)
        .json();
    assert_eq!([&report["verdict"], &report["applied"]], [&json!("verified"), &json!(true)]);
    assert_has(world.model.requests("go")[2].last_said(), "SAW wrong");

    for (repairs, requests) in [(&[][..], 4), (&["--repairs", "0"], 2), (&["--repairs", "3"], 5)] {
        let world = World::new(&[]);
        let output = world.run([vec![write("a", "wrong")]], &[&flags[..], repairs].concat()).exits(2);
        assert_eq!((world.model.requests("go").len(), world.has("a")), (requests, false));
        assert_has(&output.stderr, "muster task diff 1");
        assert_has(&output.stderr, "The checks fail");
        assert_has(world.muster(&["task", "accept", "1"]).exits(2).stderr, "pass --anyway");
        assert!(!world.has("a"));
        assert_has(world.muster(&["task", "accept", "1", "--anyway"]).exits(0).stderr, "Its checks had failed");
    }
}

#[test]
fn what_the_agent_cannot_mend_fails_and_is_not_sent_back() {
    let world = World::new(&[]);
    world.sh("echo s > ../data");
    let data = world.outside.join("data");
    for (command, status, details) in [
        (format!("cat {}", data.display()), "blocked", format!("[sandbox] read = [{data:?}]")),
        ("no-such-runner --all".into(), "could not run", "command not found".into()),
    ] {
        let before = world.model.requests("go").len();
        let report = world.run([vec![write("a", "")]], &["--check", &format!("t={command}")]).exits(2).json();
        assert_eq!((&check(&report)["status"], world.model.requests("go").len() - before), (&json!(status), 2));
        assert_has(check(&report)["details"].as_str().unwrap(), &details);
    }
    world.put(".muster.toml", "checks.slow = { command = 'sleep 60', timeout = 1 }");
    let report = world.shell("true", &[]).exits(2).json();
    assert_eq!([&check(&report)["status"], &check(&report)["exitCode"]], [&json!("timed out"), &Value::Null]);
}

#[test]
fn g11_a_warm_target_folder_never_serves_stale_output() {
    let manifest = "[package]\nname = 'p'\nversion = '0.1.0'\nedition = '2021'\n[lib]\ndoctest = false\n";
    let world = World::new(&[
        ("Cargo.toml", manifest),
        ("src/lib.rs", "#[test] fn t() { assert_eq!(1, 1); }\n"),
        (".gitignore", "target\n"),
    ]);
    world.sh("cargo test -q; touch -d '1 hour ago' src/lib.rs");
    let breaking = "sed -i 's/1, 1/1, 2/' src/lib.rs; touch -d '1 hour ago' src/lib.rs";
    assert_has(&check(&world.shell(breaking, &[]).exits(2).json())["details"], "assertion");
    world.shell("echo x > README", &["--review"]).exits(0);
    world.shell(breaking, &[]).exits(2);
}

#[test]
fn g12_an_editable_install_runs_the_workspaces_code() {
    for level in levels() {
        let world = World::new(&[("lib/shop.py", "price = 1\n"), (".gitignore", ".venv\n")]);
        world.configure(&format!("sandbox.level = '{level}'"));
        world.sh("python3 -m venv --without-pip .venv; echo \"$PWD/lib\" > \"$(echo .venv/lib/*/site-packages)/__editable__.shop.pth\"");
        for price in [2, 3] {
            let test = format!("t=python3 -c 'import shop; assert shop.price == {price}'");
            world.shell(&format!("echo 'price = {price}' > lib/shop.py"), &["--review", "--check", &test]).exits(0);
        }
    }
}

#[test]
fn a_check_never_blocks_the_chat_and_a_newer_tree_cancels_it() {
    let sleeper = Sleeper::new();
    let world = World::new(&[(".muster.toml", &format!("checks.t = 'grep -q second a || {sleeper}'"))]);
    world.model.script(
        "go",
        [vec![write("a", "first")], vec![text("One.")], vec![text("Just talk.")], vec![write("a", "second")]],
    );
    let mut terminal = world.open(&["go"]);
    sleeper.await_count(1);
    terminal.say("a question");
    terminal.sees("Just talk.");
    assert_eq!(sleeper.count(), 1);
    terminal.say("change it");
    terminal.sees("✓ verified");
    assert_eq!(sleeper.count(), 0);
}

#[test]
fn a_verdict_goes_stale_with_its_tree_and_a_key_renews_it() {
    let world = World::new(&[(".muster.toml", "[checks]\nt = 'true'\nextra = { command = 'false', when = 'manual' }")]);
    world.model.script("go", [vec![write("a", "a\n"), write("b", "b\n")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("✓ verified");
    terminal.sees("runs on /verify");
    terminal.confirm("/reject-file", "Reject a (+1 −0)?");
    terminal.sees("stale");
    assert_eq!(world.show(1)["verdict"], Value::Null);
    terminal.say("/verify");
    terminal.sees("✗ failed");
}

#[test]
fn a_check_that_waits_for_the_accept_must_pass_first() {
    let world = World::new(&[(
        ".muster.toml",
        "[checks]\nquick = 'true'\nslow = { command = 'test ! -e bad', when = 'accept' }",
    )]);
    world.model.script("go", [vec![write("bad", "")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("● unverified");
    terminal.confirm("/accept", "slow has yet to run");
    terminal.sees("Failed: slow failed (new)");
    assert!(!world.has("bad"));
    terminal.press("\t\r");
    terminal.sees("Accepted 1 file");
    assert_eq!(world.shell("rm bad", &[]).exits(0).json()["verdict"], "verified");
}

#[test]
fn checks_that_share_a_lock_take_turns() {
    let world = World::new(&[]);
    let mark = world.outside.join("shared/busy");
    let command = format!("mkdir {0} && sleep 0.3 && rmdir {0}", mark.display());
    world.sh("mkdir ../shared");
    world.configure(&format!("sandbox.write = ['../shared']\nchecks.db = {{ command = '{command}', lock = 'db' }}"));
    let runs = [(); 3].map(|()| world.spawn(&["run", "--agent", "shell", "true"]));
    runs.into_iter().for_each(|run| drop(Output::of(run).exits(0)));
}

#[test]
fn each_check_judges_the_tree_and_not_what_the_one_before_made_of_it() {
    let flags =
        ["--check", "fix=echo good > a; touch built", "--check", "uses=test -e built", "--check", "test=grep good a"];
    let report = World::new(&[]).shell("echo bad > a", &flags).exits(2).json();
    let passes: Vec<_> =
        report["verification"]["checks"].as_array().unwrap().iter().map(|check| &check["pass"]).collect();
    assert_eq!(passes, [true, true, false]);
}

#[test]
fn a_failure_that_only_sounds_like_the_sandbox_is_a_failure() {
    for level in levels() {
        let world = World::new(&[]);
        world.configure(&format!("sandbox.level = '{level}'"));
        let report =
            world.shell("true", &["--check", "t=echo got 403 Permission denied for /api/users; false"]).exits(2).json();
        assert_eq!(check(&report)["status"], "failed");
    }
}

#[test]
fn a_package_that_the_change_adds_is_fetched_for_the_checks() {
    let world = World::new(&[("package.json", "{}")]);
    world.put("node_modules/old/index.js", "");
    let add = r#"echo '{"dependencies": {"new": "1"}}' > package.json"#;
    let report = world.shell(add, &["--check", "t=echo \"Cannot find module 'new'\"; false"]).exits(2).json();
    assert_eq!(check(&report)["status"], "blocked");
    assert_has(&report["denials"], "npm install");
}

#[test]
fn a_partial_accept_is_checked_as_it_would_land() {
    let world = World::new(&[
        ("a", "1"),
        ("b", "1"),
        (".muster.toml", "checks.same = { command = 'cmp a b', when = 'accept' }"),
    ]);
    world.prints("echo 2 | tee a b");
    assert_has(world.muster(&["task", "accept", "1", "a"]).exits(2).stderr, "same failed");
    world.muster(&["task", "accept", "1"]).exits(0);
}
