//! Several tasks on one project: clashes and races.

use crate::support::*;

#[test]
fn two_live_tasks_are_warned_as_soon_as_they_would_conflict() {
    let (world, gate) = (World::new(&[("a", "1\n2\n3\n4\n5\n6\n")]), Gate::default());
    world.model.script("first", [vec![edit("a", "1", "one")]]);
    world.model.script(
        "second",
        [
            vec![edit("a", "6", "six")],
            vec![text("Apart."), gate.wait(), edit("a", "1", "uno")],
            vec![Gate::default().wait()],
        ],
    );
    let mut terminal = world.open(&["first"]);
    terminal.sees("● unverified");
    terminal.say("/new second");
    ["Apart.", "+ six"].iter().for_each(|part| terminal.sees(part));
    assert_lacks(terminal.text(), "conflict");
    gate.open();
    terminal.sees("This change and task 1's would conflict in a.");
    terminal.press(NEXT_TASK);
    ["task 2's would conflict", "≠ ●"].iter().for_each(|part| terminal.sees(part));
    terminal.confirm("/reject", "Reject 1 file");
    terminal.loses("≠");
}

/// Three models: one fails the check, one is wordy, one is brief.
fn race() -> World {
    let world = World::new(&[(".muster.toml", "checks.t = 'grep -q right a'")]);
    world.configure("repairs = 0");
    for (model, content) in [("wrong", "wrong\n"), ("wordy", "right\nand\nmore\n"), ("brief", "right\n")] {
        world.model.script(&format!("model {model}"), [vec![write("a", content)]]);
    }
    world
}

#[test]
fn a_headless_race_applies_the_best_verified_result_and_reports_the_others() {
    let world = race();
    let report = world
        .muster(&["run", "--json", "go", "--model", "mock/wrong", "--model", "mock/wordy", "--model", "mock/brief"])
        .exits(0)
        .json();
    let row = |report: &Value| {
        format!("{} {} {}", report["modelEvidence"]["selectedModel"], report["verdict"], report["applied"])
            .replace('"', "")
    };
    let rows: Vec<_> = [&report].into_iter().chain(report["candidates"].as_array().unwrap()).map(row).collect();
    assert_eq!(rows, ["brief verified true", "wordy verified false", "wrong failed false"]);
    assert_eq!(world.read("a"), "right\n");

    let report = World::new(&[])
        .muster(&["run", "--json", "touch a", "--agent", "muster", "--agent", "shell", "--check", "t=ls a"])
        .exits(0)
        .json();
    assert_eq!([&report["agent"], &report["candidates"][0]["agent"]], ["shell", "muster"]);
    let world = World::new(&[]);
    world.muster(&["run", "touch a", "--agent", "shell", "--agent", "shell", "--check", "t=false"]).exits(2);
    world.muster(&["run", "touch a", "--agent", "shell", "--agent", "shell", "--in-place"]).exits(64);
    assert!(!world.has("a"));
}

#[test]
fn results_are_ranked_and_compared_and_one_is_kept() {
    let world = race();
    let mut terminal = world.open(&[]);
    terminal.say("/race mock/wrong,mock/wordy,mock/brief go");
    let order = |terminal: &Terminal| {
        let text = terminal.text();
        let rows =
            text.lines().skip_while(|line| !line.contains("Race · best first")).filter(|line| line.contains("ed  +"));
        rows.filter_map(|row| {
            ["wrong", "wordy", "brief"].into_iter().find(|name| row.contains(&format!("mock/{name}")))
        })
        .collect::<Vec<_>>()
    };
    eventually(|| order(&terminal) == ["brief", "wordy", "wrong"], || terminal.text());
    terminal.press(NEXT_TASK);
    terminal.say("/compare");
    ["from task 3's result", "1   right", "+ more"].iter().for_each(|part| terminal.sees(part));
    terminal.confirm_key("p", "Keep task 2's result?");
    terminal.loses("Race");
    terminal.sees("+ right");
    terminal.confirm_key("a", "Accept 1 file (+3 −0)");
    terminal.sees("Accepted");
    assert_eq!((world.read("a").as_str(), files(&world.show(3))), ("right\nand\nmore\n", vec!["added a".into()]));
}

#[test]
fn two_rivals_that_are_accepted_at_once_do_not_wait_for_each_other() {
    let world = World::new(&[]);
    world.model.script("model one", [vec![write("a", "")]]);
    world.model.script("model two", [vec![write("b", "")]]);
    let mut terminal = world.open(&[]);
    terminal.say("/race mock/one,mock/two go");
    [1, 2].into_iter().for_each(|task| world.await_task(task, "unverified"));
    terminal.rests();
    // Both landings begin before either may write.
    let checkout = std::fs::File::open(world.sh("find \"$MUSTER_HOME\" -name checkout.lock").trim()).unwrap();
    checkout.lock().unwrap();
    for _ in 0..2 {
        terminal.sees("Diff · 1 file");
        terminal.confirm("/accept", "Accept 1 file");
        terminal.press(NEXT_TASK);
    }
    checkout.unlock().unwrap();
    [1, 2].into_iter().for_each(|task| world.await_task(task, "Accepted 1 file"));
    assert!(world.has("a") && world.has("b"));
}
