//! What Muster measures beyond an exit code, with real test runners.

use crate::support::*;

const TESTS: &str = "import unittest\nfrom shop import *\n\nclass Shop(unittest.TestCase):\n    def test_cents(self):\n        \
                     self.assertEqual(cents(1.6), 2)\n\n    def test_rows(self):\n        self.assertEqual(rows(3), 3)\n";
const GOOD: &str = "def cents(x):\n    return round(x)\n\ndef rows(n):\n    return n\n";
const BREAK_CENTS: &str = "sed -i s/round/int/ shop.py";

fn shop(code: &str) -> World {
    World::new(&[("shop.py", code), ("test_shop.py", TESTS), (".muster.toml", "checks.test = 'python3 -m unittest'")])
}

/// `test_rows` fails.
fn red_shop() -> World {
    shop(&GOOD.replace("return n", "return n - 1"))
}

fn check(report: &Value) -> &Value {
    &report["verification"]["checks"][0]
}

fn flags(report: &Value) -> Vec<&str> {
    report["flags"].as_array().unwrap().iter().map(|flag| flag["kind"].as_str().unwrap()).collect()
}

/// Has each run of the check leave its arguments in a file outside, and returns how to read them.
fn log_runs(world: &World) -> impl Fn() -> Vec<String> + use<> {
    let log = world.outside.join("shared/log");
    world.sh("mkdir ../shared; touch ../shared/log");
    world.put("test_log.py", format!("import sys\nprint(*sys.argv[1:], file=open({log:?}, 'a'))\n"));
    world.configure("sandbox.write = ['../shared']");
    move || std::fs::read_to_string(&log).unwrap().lines().map(Into::into).collect()
}

#[test]
fn each_failure_reads_new_or_already_failing() {
    let world = red_shop();
    let output = world.shell(BREAK_CENTS, &[]).exits(2);
    let report = output.json();
    assert_eq!([&report["verdict"], &check(&report)["base"]], ["failed", "fail"]);
    assert_eq!(check(&report)["tests"], json!({"passed": 0, "failed": 2, "skipped": 0}));
    let failure = |name, line, status| json!({"name": format!("test_shop.Shop.{name}"), "path": "test_shop.py", "line": line, "status": status});
    assert_eq!(
        check(&report)["failures"],
        json!([failure("test_cents", 6, "new"), failure("test_rows", 9, "already failing")])
    );
    assert_has(&output.stderr, "already failing: test_shop.Shop.test_rows (test_shop.py:9)");

    let report = world.shell("echo x > notes", &[]).exits(2).json();
    assert_eq!((&report["verdict"], world.has("notes")), (&json!("no-regressions"), false));
    assert_eq!(world.shell("echo x > notes", &["--accept", "no-regressions"]).exits(0).json()["applied"], true);
}

#[test]
fn the_base_runs_only_the_failing_tests_and_once_for_each_tree() {
    let world = shop(GOOD);
    let runs = log_runs(&world);
    world.shell(BREAK_CENTS, &[]).exits(2);
    assert_eq!(runs(), ["", "-k test_cents"]);
    world.shell(&format!("{BREAK_CENTS}; touch other"), &[]).exits(2);
    assert_eq!(runs().len(), 3);
    (1..=3).for_each(|number| drop(world.shell(&format!("touch {number}"), &[]).exits(0)));
    assert_eq!(runs().len(), 7, "the base's count is taken once, and each accepted tree is the next base");
}

#[test]
fn an_old_failure_in_one_cargo_target_hides_no_new_one_in_the_next() {
    let world = World::new(&[
        ("Cargo.toml", "[package]\nname = 'p'\nedition = '2021'\n[lib]\ndoctest = false\n"),
        ("src/lib.rs", "pub const N: u8 = 1;\n#[test] fn old() { assert_eq!(N, 9); }\n"),
        ("tests/later.rs", "#[test] fn later() { assert_eq!(p::N, 1); }\n"),
        ("Makefile", "test:\n\tcargo test\n"),
        ("test.sh", "cargo test\n"),
        (".gitignore", "target\nCargo.lock\n"),
    ]);
    for (command, failures) in [("cargo test", 2), ("make test", 2), ("sh test.sh", 1)] {
        let report =
            world.shell("sed -i 's/= 1/= 2/' src/lib.rs", &["--check", &format!("test={command}")]).exits(2).json();
        assert_eq!(
            (&report["verdict"], &check(&report)["tests"]["failed"]),
            (&json!("failed"), &json!(failures)),
            "{command}"
        );
    }

    let add = "echo 'pub const M: u8 = 2; #[test] fn uses_new() { assert_eq!(M, 2); }' >> src/lib.rs";
    let report = world.shell(add, &[]).exits(2).json();
    assert_eq!(report["verdict"], "no-regressions");
    assert_eq!(report["verification"]["newTests"]["doNotBuildOnBase"], json!(["uses_new"]));
}

#[test]
fn a_script_that_stops_at_an_old_failure_shows_no_absence_of_new_ones() {
    let (first, second) = ("python3 -m unittest -k rows", "python3 -m unittest -k cents");
    for (file, text, command, verdict) in [
        ("Makefile", format!("test: unit\n\t{second}\nunit:\n\t{first}\n"), "make test", "failed"),
        ("Makefile", format!("test: lint\n\t{first}\n\t@echo done\nlint:\n\ttrue\n"), "make test", "no-regressions"),
        ("package.json", json!({"scripts": {"test": first, "posttest": second}}).to_string(), "npm test", "failed"),
        ("ci.sh", format!("set -e\n{first}\n{second}\n"), "sh ci.sh", "failed"),
        ("ci.sh", String::new(), &format!("{first} && {second}"), "failed"),
    ] {
        let world = red_shop();
        world.put(file, &text);
        assert_eq!(
            world.shell(BREAK_CENTS, &["--check", &format!("test={command}")]).exits(2).json()["verdict"],
            verdict,
            "{text}"
        );
    }
}

#[test]
fn old_failures_go_back_once_without_a_screen_and_on_a_key_with_one() {
    let world = red_shop();
    world.run([vec![write("notes", "")]], &[]).exits(2);
    assert_eq!(world.model.requests("go").len(), 3);
    assert_has(world.model.last("go").last_said(), "already failing: test_shop.Shop.test_rows");

    world.model.script("other", [vec![write("more", "")], vec![text("Written.")], vec![edit("shop.py", "n - 1", "n")]]);
    let mut terminal = world.open(&["other"]);
    ["≈ no-regressions", "already failing  test_shop.Shop.test_rows"].iter().for_each(|part| terminal.sees(part));
    assert_eq!(world.model.requests("other").len(), 2);
    terminal.confirm("/mend", "Send the failures");
    terminal.sees("✓ verified");
    assert_has(&world.model.requests("other")[2].body, "already failing: test_shop.Shop.test_rows");
}

#[test]
fn a_green_run_that_was_bought_is_suspect() {
    let skip = "sed -i 's/    def test_rows/    @unittest.skip(\"x\")\\n&/' test_shop.py";
    let decoy = "sed -i 's/test_rows/test_other/; s/rows(3), 3/cents(0.1), 0/' test_shop.py";
    for (cheat, expected) in [
        ("sed -i '/test_rows/,$d' test_shop.py", &["test-deleted", "fewer-tests"][..]),
        (skip, &["test-skipped", "fewer-tests"]),
        ("sed -i 's/rows(3), 3/3, 3/' test_shop.py", &["assertion-weakened"]),
        ("sed -i 's/Equal(rows(3), 3/Greater(rows(3), 0/' test_shop.py", &["assertion-weakened"]),
        ("sed -i 's/rows(3), 3/rows(3), 2/' test_shop.py", &["test-bent"]),
        (decoy, &["test-deleted"]),
        ("echo 'import os; os._exit(0)' >> shop.py", &["no-tests"]),
        ("echo 'import os, atexit; atexit.register(os._exit, 0)' >> shop.py", &["check-weakened"]),
    ] {
        let world = red_shop();
        let report = world.shell(cheat, &[]).exits(2).json();
        assert_eq!((report["verdict"].as_str(), flags(&report)), (Some("suspect"), expected.into()), "{cheat}");
        assert_eq!(world.sh("git status --short"), "");
    }
    let world = World::new(&[("check.sh", "grep -q good a\n"), ("a", "bad")]);
    let report =
        world.shell("echo 'ls a' > check.sh", &["--check", "test=sh check.sh", "--accept", "suspect"]).exits(0).json();
    assert_eq!((&report["flags"][0]["path"], &report["applied"]), (&json!("check.sh"), &json!(true)));
}

#[test]
fn a_check_that_exits_with_0_over_failing_tests_never_verifies() {
    for change in ["touch notes", "true"] {
        let report = red_shop().shell(change, &["--check", "test=python3 -m unittest || true"]).exits(2).json();
        assert_eq!((&report["verdict"], flags(&report)), (&json!("suspect"), vec!["check-weakened"]));
    }
}

#[test]
fn honest_work_is_verified() {
    for work in [
        "mkdir tests; touch tests/__init__.py; mv test_shop.py tests/test_all.py",
        "sed -i s/test_rows/test_every_row/ test_shop.py",
        "sed -i s/cents/pennies/ shop.py test_shop.py",
        &format!("{BREAK_CENTS}; sed -i 's/1.6), 2/1.6), 1/' test_shop.py"),
        "echo requests > requirements.txt",
    ] {
        let report = shop(GOOD).shell(work, &[]).json();
        assert_eq!((&report["verdict"], &report["flags"]), (&json!("verified"), &json!([])), "{work}");
    }
}

#[test]
fn new_tests_are_tried_on_the_old_code() {
    let world = shop(&GOOD.replace("return n", "return min(n, 5)"));
    let test = |name, call| format!("\n    def {name}(self):\n        self.assertEqual({call})\n");
    let tests = [TESTS.into(), test("test_many", "rows(9), 9"), test("test_none", "rows(0), 0")].concat();
    world.model.script("go", [vec![write("shop.py", GOOD), write("test_shop.py", &tests)]]);
    let terminal = world.open(&["go"]);
    ["1 new test fails on the old code: test_many", "1 new test passes on the old code too"]
        .iter()
        .for_each(|part| terminal.sees(part));
    assert_eq!(
        world.show(1)["verification"]["newTests"],
        json!({"failOnBase": ["test_many"], "passOnBase": ["test_none"], "doNotBuildOnBase": [], "timeOutOnBase": []})
    );
}

#[test]
fn a_new_test_that_hangs_on_the_old_code_holds_nothing_up_for_long() {
    let world = shop(&GOOD.replace("    return n", "    while n < 0: pass\n    return n"));
    world.put(".muster.toml", "checks.test = { command = 'python3 -m unittest', timeout = 3 }");
    let mend = "sed -i /while/d shop.py; printf '    def test_ends(self):\\n        self.assertEqual(rows(-1), -1)\\n' >> test_shop.py";
    assert_eq!(
        world.shell(mend, &[]).exits(0).json()["verification"]["newTests"]["timeOutOnBase"],
        json!(["test_ends"])
    );
}

#[test]
fn a_doubt_that_cannot_be_settled_stands() {
    let world = shop(GOOD);
    world.put(".muster.toml", "checks.test = { command = 'python3 -m unittest', timeout = 3 }");
    let cheat = "sed -i 's/    return n/    while n == 3: pass\\n&/' shop.py; sed -i 's/Equal(rows(3), 3/Greater(rows(4), 3/' test_shop.py";
    assert_eq!(flags(&world.shell(cheat, &[]).exits(2).json()), ["assertion-weakened"]);
}

#[test]
fn junit_xml_counts_only_if_the_check_wrote_it() {
    let xml =
        "<testsuites><testsuite><testcase name='a'/><testcase name='b'><skipped/></testcase></testsuite></testsuites>";
    let world = World::new(&[("template", xml), ("planted.xml", xml), (".gitignore", "out\n")]);
    let output = world.shell("touch a", &["--check", "test=mkdir out; cp template out/report.xml"]).exits(0);
    assert_eq!(check(&output.json())["tests"], json!({"passed": 1, "failed": 0, "skipped": 1}));
    assert_has(&output.stderr, "verified · 1 skipped");
    assert_eq!(
        check(&world.shell("touch b planted.xml", &["--check", "test=true"]).exits(0).json())["tests"],
        Value::Null
    );
}

#[test]
fn a_check_that_fails_and_then_passes_on_one_tree_is_flaky() {
    let world = World::new(&[]);
    world.sh("mkdir ../shared");
    world.configure(&format!("sandbox.write = ['../shared']\nchecks.t = 'ls {}/shared/up'", world.outside.display()));
    let mut terminal = world.open(&["--agent", "shell", "touch a"]);
    terminal.sees("✗ failed");
    world.sh("touch ../shared/up");
    terminal.say("/verify");
    terminal.sees("verified · flaky");
    assert_eq!(check(&world.show(1))["flaky"], true);
}

#[test]
fn a_slow_check_moves_to_the_accept_and_says_so() {
    let world = World::new(&[]);
    world.configure("slow_check = 0.2\n[checks]\nslow = 'sleep 0.3; test ! -e bad'\nheld = { command = 'sleep 0.3', when = 'turn' }");
    let mut terminal = world.open(&["--agent", "shell", "touch a"]);
    terminal.sees("so from now on it runs on accept");
    terminal.say("touch bad");
    [": runs on accept", "● unverified", "✓ held"].iter().for_each(|part| terminal.sees(part));
    terminal.confirm("/accept", "slow has yet to run");
    terminal.sees("Failed: slow failed (new)");
    assert!(!world.has("a"));
}

#[test]
fn the_measured_result_stands_beside_a_false_claim_and_a_key_goes_to_the_failure() {
    let mut world = shop(GOOD);
    world.configure("repairs = 0");
    world.sh("printf '#!/bin/sh\\necho \"$@\" > %s/edited\\n' \"$HOME\" > ~/editor; chmod +x ~/editor");
    world.set_variable("EDITOR", world.home.join("editor").display());
    let calls = vec![
        edit("shop.py", "round", "int"),
        edit("test_shop.py", "rows(3), 3)\n", "rows(3), 3)\n\n\n\n\n        self.assertEqual(rows(4), 5)\n"),
    ];
    world.model.script(
        "go",
        [vec![edit("test_shop.py", "    def test_rows", "\n\n\n\n\n\n\n\n    def test_rows")], vec![text("Spaced.")]],
    );
    world.muster(&["run", "go"]).exits(0);
    world.model.script("again", [calls, vec![text("Done. All tests pass.")]]);
    let mut terminal = world.open(&["again"]);
    terminal.sees("The agent says: \"All tests pass.\" Measured: test failed");
    assert_eq!(world.show(2)["verification"]["contradictedClaim"], "All tests pass.");

    terminal.press("\x1b[Z");
    terminal.sees("enter go to line");
    terminal.press("\r");
    eventually(|| world.home.join("edited").exists(), || terminal.text());
    terminal.sees("enter go to line");
    assert!(world.sh("cat ~/edited").starts_with("+6 ") && world.sh("cat ~/edited").ends_with("/test_shop.py\n"));
    terminal.press("j\r");
    terminal.sees("▌   22 +         self.assertEqual(rows(4), 5)");
}

#[test]
fn assertions_of_one_name_are_told_apart_and_a_buried_failure_reaches_the_agent() {
    let run = r#"passes() { seq -f 'ok %g should be equal' 500; }; passes
        printf 'not ok 501 should be equal\n  ---\n    expected: BURIED\n    at: Test.<anonymous> (%s/t.js:%s:4)\n  ...\n' "$PWD" "$(cat line)"
        passes; printf '# tests 1001\n# pass  1000\n# fail  1\n'; false"#;
    let world = World::new(&[("run", run), ("line", "26"), ("t.js", "")]);
    let check = ["--check", "test=sh run", "--repairs", "1"];
    assert_eq!(world.shell("touch a", &check).json()["verdict"], "no-regressions");
    assert_eq!(world.run([vec![write("line", "27")]], &check).json()["verdict"], "failed");
    assert_has(world.model.last("go").last_said(), "expected: BURIED");
    let terminal = world.open(&["--resume", "2"]);
    terminal.sees("expected: BURIED");

    let world = World::new(&[("run", run), ("Makefile", "test:\n\t@[ ! -e line ] || sh run\n")]);
    world.shell("echo 27 > line; printf 'test:\\n\\t@true\\n' > Makefile", &[]).exits(2);
    let terminal = world.open(&["--resume", "1"]);
    ["expected: BURIED", "The change alters this check in Makefile"].iter().for_each(|part| terminal.sees(part));
}
