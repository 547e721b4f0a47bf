//! The full screen, through a pseudo-terminal.

use crate::support::*;

const SHOP: &[(&str, &str)] = &[
    ("Cargo.toml", "[package]\nname = 'shop'\nversion = '0.1.0'\nedition = '2021'\n[lib]\ndoctest = false\n"),
    (".gitignore", "target\nCargo.lock\n"),
    ("src/lib.rs", "pub mod export;\npub mod total;\n"),
    ("src/total.rs", "pub fn cents(x: f64) -> i64 { x as i64 }\n#[test] fn rounds() { assert_eq!(cents(1.6), 2); }\n"),
    ("src/export.rs", "pub fn rows(n: u32) -> u32 { n - 1 }\n#[test] fn all() { assert_eq!(rows(3), 3); }\n"),
];

fn script_both_fixes(world: &World, gate: &Gate) {
    let fix = |thought: &str, path, old, new| {
        [vec![Step::Thinking(thought.into()), gate.wait(), edit(path, old, new)], vec![text("Mended.")]]
    };
    world.model.script("Rounding", fix("the cast truncates", "src/total.rs", "x as", "x.round() as"));
    world.model.script("Export", fix("the loop stops early", "src/export.rs", "n - 1", "n"));
    let plan = vec![
        Step::Thinking("two separate faults".into()),
        text("One task for **each**."),
        delegate("Rounding"),
        delegate("Export"),
    ];
    world.model.script("totals", [plan, vec![text("Both are mended:\n\n```rust\nlet cents = 1;\n```\n")]]);
}

#[test]
fn the_main_job_from_the_prompt_to_the_undo() {
    let (world, gate) = (World::new(SHOP), Gate::default());
    script_both_fixes(&world, &gate);
    let before = world.fingerprint();
    let mut terminal = world.open(&[]);
    terminal.sees("mock/mock");
    ["Tasks", "Diff", "Verify"].iter().for_each(|pane| assert_lacks(terminal.text(), pane));
    terminal.say("totals are off, and the export drops a row");

    // Both sub-agents are held in mid-thought, so both transcripts are live at once.
    ["the cast truncates", "the loop stops early", "One task for each.", "▸ thought"]
        .iter()
        .for_each(|part| terminal.sees(part));
    assert_lacks(terminal.text(), "two separate faults");
    terminal.press(THINKING);
    terminal.sees("two separate faults");
    gate.open();

    ["Both are mended", "Diff · 2 files", "+ pub fn rows(n: u32) -> u32 { n }", "✓ verified", "✓ test  cargo test"]
        .iter()
        .for_each(|part| terminal.sees(part));
    assert_has(&world.show(1)["verification"]["checks"][0]["details"], "2 passed");
    let is_coloured = || terminal.cell_at("let cents", "let").fgcolor() != vt100::Color::Default;
    eventually(is_coloured, || "the code was never highlighted".into());
    assert_eq!(world.fingerprint(), before);

    terminal.press(&format!("{REVIEW}a"));
    terminal.sees("Verified: every check passed");
    terminal.press("\r");
    terminal.sees("Accepted 2 files");
    assert_eq!(world.sh("git --no-optional-locks status --short"), " M src/export.rs\n M src/total.rs\n");
    terminal.press("u");
    terminal.sees("Undo the last accept?");
    terminal.press("\r");
    terminal.sees("Undid 2 files");
    assert_eq!(world.fingerprint(), before);
    terminal.quit();
}

#[test]
fn the_main_job_without_a_screen() {
    let (world, gate) = (World::new(SHOP), Gate::default());
    script_both_fixes(&world, &gate);
    gate.open();
    let before = world.fingerprint();
    let report = world.muster(&["run", "--json", "totals are off"]).exits(0).json();
    assert_eq!(
        (&report["verdict"], files(&report)),
        (&json!("verified"), vec!["modified src/export.rs".into(), "modified src/total.rs".into()])
    );
    assert_has(world.read("src/total.rs"), "round()");
    world.muster(&["task", "undo", "1"]).exits(0);
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn tasks_run_side_by_side_and_each_takes_its_own_messages() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.model.script("first", [vec![text("Slow one"), gate.wait(), text(" ends.")]]);
    world.model.script("second", [vec![text("Quick one.")]]);
    let mut terminal = world.open(&["first"]);
    terminal.sees("Slow one");
    terminal.say(&format!("{NEW}second"));
    terminal.sees("Quick one.");
    terminal.press("for the \tk");
    terminal.sees("Chat · task 1");
    gate.open();
    terminal.sees("Slow one ends.");
    terminal.say(&format!("{NEXT_TASK}isecond"));
    assert_has(world.model.await_request("second", 2).last_said(), "for the second");
    terminal.rests();
    terminal.confirm("/close", "Put task 2 away?");
    terminal.loses("2 second");
    world.muster(&["task", "resume", "2", "from outside"]).exits(0);
}

#[test]
fn a4_requests_queue_and_a_key_never_answers_the_one_that_follows() {
    let (world, gate) = (World::new(&[]), Gate::default());
    let online = |command: &str| call("bash", json!({"command": command, "network": true}));
    world.model.script("ONE", [vec![online("echo first-request")], vec![online("echo first-request")]]);
    world.model.script("TWO", [vec![gate.wait(), online("echo second-request")]]);
    world.model.script("go", [vec![delegate("ONE"), delegate("TWO")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("Task 2 wants to use the network");
    terminal.press("yay");
    terminal.sees("› yay");
    gate.open();
    terminal.sees("1 more waiting");
    terminal.answer("network(echo first-request)", &format!("ay{ANSWER}y"));
    terminal.sees("Task 3 wants to use the network");
    assert_eq!(world.model.await_request("ONE", 3).results(), ["first-request\n"; 2], "always holds for the repeat");
    terminal.sees("esc later");
    assert_eq!(world.model.requests("TWO").len(), 1);
    terminal.press("e");
    terminal.sees("Your answer");
    terminal.say("use the cache");
    assert_has(&world.model.await_request("TWO", 2).results()[0], "the user said: use the cache");
}

#[test]
fn an_accept_lands_what_was_on_screen_and_later_work_stays_pending() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.model.script("go", [vec![write("seen", "seen\n")], vec![gate.wait(), write("later", "later\n")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("+ seen");
    terminal.say("/accept");
    terminal.sees("Accept 1 file");
    gate.open();
    terminal.sees("Diff · 2 files");
    terminal.press("\r");
    terminal.sees("Accepted 1 file");
    assert_eq!((world.sh("ls").as_str(), files(&world.show(1))), ("seen\n", vec!["added later".into()]));
}

#[test]
fn a_failure_keeps_the_prompt_and_says_what_to_do() {
    let world = World::new(&[]);
    world
        .model
        .script("precious", [vec![Step::Status(503, "retry-after: 59\r\n", "Busy".into())], vec![text("Got it.")]]);
    let mut terminal = world.open(&["--model", "mok/mock"]);
    terminal.say("precious words");
    ["Did you mean mock/mock?", "› precious words"].iter().for_each(|part| terminal.sees(part));
    terminal.say("/modle");
    terminal.sees("Try /model.");
    terminal.say("\x15/model mock/mock");
    terminal.sees("mock/mock\n");
    terminal.press("\r");
    terminal.sees("answered 503: Busy. Trying again in");
    let countdown = terminal.text().lines().find(|line| line.contains("Trying again")).unwrap().to_owned();
    terminal.loses(&countdown);
    terminal.press(ESC);
    terminal.sees("Stopped.");
    terminal.press("\r");
    terminal.sees("Got it.");
    terminal.rests();
    terminal.press("never sent");
    terminal.quit();
    terminal.sees("Your unsent message:\nnever sent");
    assert!(!terminal.emulator.lock().unwrap().screen().alternate_screen());
}

#[test]
fn at_80_by_24_the_panes_are_tabs_and_no_size_is_fatal() {
    let world = World::new(&[(".muster.toml", "checks.t = 'echo start; seq 99; echo the-$0-reason; false'")]);
    world.configure("repairs = 0");
    world.model.script(
        "go",
        [
            vec![write("a\x1b[2J.txt", "한국어 \x1b]0;x\x07\u{202e}\r\n")],
            vec![text("| a | b |\n|-|-|\n| 한국어 | 2 |\n\n> - `x`\n\nEnd.")],
        ],
    );
    let mut terminal = world.open_sized(80, 24, &["go"]);
    terminal.sees("[Chat]  Diff +1 −0   Verify ✗");
    terminal.press("\t\t");
    ["A a␛[2J.txt", "+ 한국어 ␛]0;x␇<U+202E>␍"].iter().for_each(|part| terminal.sees(part));
    terminal.press("\t");
    terminal.sees("the-bash-reason");
    terminal.press("g");
    terminal.sees("   start ");
    terminal.press("a");
    for (columns, rows) in [(2, 2), (20, 6), (21, 9), (33, 7), (300, 80), (80, 24)] {
        terminal.resize(columns, rows);
        terminal.sees(if rows < 6 {
            "To"
        } else if rows < 24 {
            "Confirm"
        } else {
            "accept anyway"
        });
    }
    terminal.press("\r");
    terminal.sees("Accepted 1 file");
}

#[test]
fn a_paste_is_one_draft_and_a_scrolled_view_stays_put() {
    let (world, gate) = (World::new(&[]), Gate::default());
    let lines =
        |range: std::ops::Range<u32>| text(&range.map(|number| format!("row {number}.\n\n")).collect::<String>());
    world.model.script("go", [vec![lines(0..60), gate.wait(), lines(60..120)]]);
    let mut terminal = world.open(&[]);
    terminal.press("\x1b[200~go\r/quit\rthird\x1b[201~");
    terminal.sees("   third");
    terminal.press("\r");
    terminal.sees("row 59.");
    assert_has(world.model.last("go").last_said(), "go\\n/quit\\nthird");
    terminal.press(PAGE_UP);
    terminal.sees("more below");
    terminal.loses("row 59.");
    let rows = |terminal: &Terminal| terminal.text().lines().filter(|line| line.contains("row ")).collect::<String>();
    let before = rows(&terminal);
    gate.open();
    terminal.rests();
    assert_eq!(rows(&terminal), before);
    terminal.press("\tG");
    terminal.sees("row 119.");
}

#[test]
fn a_pending_task_is_listed_at_the_next_start_and_pages_in_from_the_store() {
    let world = World::new(&[]);
    let reads = (0..150).map(|number| call("glob", json!({"pattern": format!("p{number}")})));
    world.run([reads.chain([write("a", "a\n")]).collect()], &[]).exits(0);
    let mut terminal = world.open(&[]);
    terminal.sees("1 go");
    terminal.press(NEXT_TASK);
    terminal.sees("glob p149");
    terminal.press("\t");
    let reaches_start = || {
        terminal.press("g");
        terminal.text().contains("› go")
    };
    eventually(reaches_start, || "the first message never showed".into());
}

#[test]
fn words_typed_into_a_pane_decide_nothing() {
    let world = World::new(&[]);
    world.model.script("go", [vec![write("a", "a\n")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("● unverified");
    terminal.rests();
    for words in ["too wordy", "also a", "rather", "Try again", "Please Commit"] {
        terminal.press(REVIEW);
        terminal.sees("[Diff");
        terminal.say(words);
        terminal.sees("letters are commands");
        terminal.press(ESC);
        terminal.loses("letters are commands");
    }
    terminal.quit();
    assert_eq!((files(&world.show(1)).len(), world.has("a")), (1, false));
}

#[test]
fn a_new_task_that_is_asked_for_at_once_gets_the_next_message() {
    let world = World::new(&[]);
    let mut terminal = world.open(&[]);
    terminal.sees("Describe a task");
    terminal.press(&format!("first\r{NEW}"));
    terminal.sees("idle");
    terminal.say("second");
    world.await_task(2, "second");
}

#[test]
fn typed_words_answer_no_request_and_a_yes_first_shows_the_rest_of_a_long_one() {
    let world = World::new(&[]);
    let command = format!("echo start{}echo hidden > a", "\n".repeat(30));
    world.model.script("go", [vec![call("bash", json!({"command": command, "network": true}))], vec![text("OVER")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("more lines");
    terminal.press(ANSWER);
    terminal.sees("y read on");
    terminal.press("why say yes\x1b[A");
    terminal.press("y");
    terminal.sees("y allow");
    assert_eq!(world.model.requests("go").len(), 1);
    terminal.press("y");
    terminal.sees("OVER");
}
