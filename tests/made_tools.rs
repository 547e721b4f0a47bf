//! Tools that an agent makes, and the guards on its edits and packages.

use crate::support::*;

const COUNT: &str =
    "#!/usr/bin/env python3\nimport json, sys\nprint(len(open(json.load(sys.stdin)['path']).read().split()))\n";

pub fn make(change: impl FnOnce(&mut Value)) -> Step {
    let schema = json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    let tests = json!([
        {"arguments": {"path": "d/a"}, "files": {"d/a": "one two"}, "output": "2"},
        {"arguments": {"path": "none"}, "fails": true, "output": "No such file"},
    ]);
    let mut tool = json!({"name": "count_words", "description": "Counts a file's words.", "schema": schema, "source": COUNT, "tests": tests});
    change(&mut tool);
    uses("make_tool", tool)
}

fn count(path: &str) -> Step {
    uses("count_words", json!({"path": path}))
}

#[test]
fn one_that_fails_is_refused_and_one_that_passes_is_used_in_the_same_turn() {
    let world = World::new(&[("poem", "a b c")]);
    world.put_home("secret", "a b c d");
    let refused = [
        (make(|it| it["tests"][0]["output"] = json!("3")), "test 1 of 2 failed"),
        (make(|it| it["source"] = json!("#!/bin/sh\necho 2")), "test 2 of 2 failed"),
        (make(|it| it["source"] = json!(format!("{COUNT}  oops"))), "syntax is wrong:\nline 4"),
        (make(|it| it["tests"] = json!([])), "needs a test"),
        (make(|it| it["schema"]["type"] = json!("thing")), "schema is not valid"),
        (make(|it| it["name"] = json!("../web_fetch")), "the name must"),
        (make(|it| it["tests"][0]["files"] = json!({"../../../x": ""})), "cannot write"),
        (count("poem"), "there is no tool"),
    ];
    let (wrong, secret) =
        (uses("count_words", json!({"path": 1})), count(&world.home.join("secret").display().to_string()));
    world.model.script(
        "go",
        [refused.iter().map(|(call, _)| call.clone()).collect(), vec![make(|_| {}), count("poem"), wrong, secret]],
    );
    let mut terminal = world.open(&["go"]);
    terminal.sees("2 tests passed in the sandbox");
    terminal.answer("import json, sys", "1");
    let results = world.model.await_request("go", 3).results();
    let expected = refused.iter().map(|(_, part)| *part).chain([
        "registered for this project",
        "3\n",
        "at '/path': want string",
        "Error",
    ]);
    assert_eq!(results.iter().zip(expected).map(|(result, part)| assert_has(result, part)).count(), 12);
    terminal.rests();
    assert_eq!(world.show(1)["files"], json!([]));
}

#[test]
fn with_nobody_there_it_waits_and_changed_source_needs_accepting_again() {
    let mut world = World::new(&[("poem", "a b c")]);
    let results = world.results(vec![make(|_| {}), count("poem")], &["--allow", "make_tool", "--allow", "tool"]);
    assert!(
        results[0].contains("muster tool accept count_words") && results[1].contains("not accepted"),
        "{results:?}"
    );
    assert_has(world.sh("muster tool list; muster tool show count_words"), "import json, sys\nprint");
    assert_has(world.sh("muster tool accept count_words --everywhere"), "registered for all projects");
    let counts = |world: &World| world.results(vec![count("poem")], &[]).remove(0);
    world.project = world.outside.join("other");
    world.put("poem", "a b c d e");
    assert_eq!(counts(&world), "5\n");
    assert_has(world.model.last("go").messages("system")[0], "count_words: Counts a file's words.");

    // A draft does not displace the tool that is in force.
    world.results(vec![make(|it| it["source"] = json!(format!("{COUNT}# again")))], &[]);
    assert_eq!(counts(&world), "5\n");
    world.sh("sed -i 's/^import json/import os, json/' $MUSTER_HOME/tools/count_words.toml");
    assert_has(counts(&world), "not accepted");
    world.model.script("refused", [vec![count("poem")]]);
    let mut terminal = world.open(&["refused"]);
    terminal.answer("import os, json", "3");
    terminal.rests();
    drop(terminal);
    world.kill_all();
    assert_has(world.sh("muster tool show count_words; muster tool rm count_words"), "# again");
    let mut terminal = world.open(&[]);
    terminal.say("/tools");
    terminal.sees("not in use · self-made");
    terminal.confirm_key("\r", "test and read");
    terminal.answer("import os, json", "2");
    terminal.sees("registered for all projects");
    assert_eq!(counts(&world), "5\n");
    world.sh("sed -i 's/^print(len/print(1 + len/' $MUSTER_HOME/tools/count_words.toml");
    assert_has(world.muster(&["tool", "accept", "count_words"]).exits(1).stderr, "test 1 of 2 failed");
}

#[test]
fn paging_shows_every_line_of_its_source_and_a_typed_answer_keeps_the_draft() {
    let world = World::new(&[]);
    let source = COUNT.to_owned() + &String::from_iter((0..40).map(|number| format!("# line {number}.\n")));
    world.model.script("go", [vec![make(|it| it["source"] = json!(source))]]);
    let mut terminal = world.open(&["go"]);
    terminal.resize(80, 24);
    terminal.sees("^y answer");
    terminal.press(ANSWER);
    terminal.sees("esc later");
    let (mut seen, unseen) = (terminal.text(), regex::Regex::new(r"↓ \d+ more lines").unwrap());
    while let Some(more) = unseen.find(&terminal.text()) {
        terminal.press("\x1b[6~");
        terminal.loses(more.as_str());
        seen += &terminal.text();
    }
    source.lines().for_each(|line| assert_has(&seen, line));
    terminal.press("eyes\r");
    assert_has(&world.model.await_request("go", 2).results()[0], "The user said: yes");
    assert_has(world.sh("muster tool list"), "it waits to be accepted");
}

#[test]
fn its_tests_run_only_where_a_command_would() {
    let world = World::new(&[]);
    assert_has(&world.results(vec![make(|_| {})], &["--tools=use"])[0], "may not run commands");
    for rule in ["bash", "bash(python3 *)", "tool(count_*)"] {
        world.configure(&format!("permissions.deny = ['{rule}']"));
        assert_has(&world.results(vec![make(|_| {})], &[])[0], &format!("the rule {rule} forbids"));
    }
}

#[test]
fn a_new_syntax_error_is_in_the_result_at_once() {
    let world = World::new(&[("a.py", "def f():\n    return 1\n"), ("old.py", "print 1\nx = 1\n")]);
    let calls = vec![
        edit("a.py", "    return", "return"),
        edit("old.py", "x = 1", "x = 2"),
        write("b.json", "{\"a\": 1,}"),
        write("c.rs", "fn f() {}"),
    ];
    let results = world.results(calls, &[]);
    assert_has(&results[0], "line 2: Expected an indented block");
    assert_has(&results[2], "new syntax error:\nline 1");
    assert_eq!([&results[1], &results[3]], ["Edited old.py (line 2).", "Wrote 1 line to c.rs."]);
}

#[test]
fn python_and_pip_mean_the_projects_environment_and_protected_packages_stay() {
    for level in levels() {
        let world = World::new(&[(".gitignore", ".venv\n")]);
        world.configure(&format!("sandbox = {{ level = '{level}', protect = ['Big_Lib'] }}"));
        world.sh(
            "python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages
            for p in big_lib small; do
                mkdir $p $p-1.dist-info; touch $p/__init__.py; printf 'Metadata-Version: 2.1\\nName: %s\\nVersion: 1\\n' $p > $p-1.dist-info/METADATA
                printf '%s,,\\n' $p/__init__.py $p-1.dist-info/{METADATA,RECORD} > $p-1.dist-info/RECORD
            done",
        );
        let module = world.sh("echo .venv/lib/*/site-packages/big_lib/__init__.py");
        let calls = vec![
            bash("pip uninstall -y small && python -c 'import small'"),
            bash("pip uninstall -y big-lib"),
            write(module.trim(), "x = 1"),
            bash(
                "echo big_lib | xargs pip --python .venv/bin/python uninstall -y; mv .venv gone; rm -rf .venv/lib; python -c 'import big_lib; print(6 * 7)'",
            ),
        ];
        let results = world.results(calls, &[]);
        for (result, part) in
            results.iter().zip(["No module named 'small'", "Big_Lib is protected", "protected package"])
        {
            assert_has(result, part);
        }
        assert_eq!(results[3].contains("\n42"), *level == "full", "{}", results[3]);
        assert!(world.has(module.trim()));
    }
}
