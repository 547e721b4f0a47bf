//! Sub-agents.

use crate::support::*;

#[test]
fn sub_agents_work_side_by_side_in_copies_and_merge_into_their_parent() {
    let (world, gate) = (World::new(&[("f.txt", "1\n2\n3\n4\n5\n6\n7\n8\n")]), Gate::default());
    world.model.script("LEFT", [vec![edit("f.txt", "1", "one")], vec![gate.wait(), text("Left is done.")]]);
    world
        .model
        .script("RIGHT", [vec![edit("f.txt", "8", "eight")], vec![gate.wait(), bash("cat parent.txt; head -1 f.txt")]]);
    world.model.script(
        "go",
        [vec![write("parent.txt", "inherited\n"), delegate("LEFT"), delegate("RIGHT")], vec![bash("cat f.txt")]],
    );
    let child = world.spawn(&["run", "go", "--json", "--check", "both=grep one f.txt && grep eight f.txt"]);
    world.model.await_request("LEFT", 2);
    world.model.await_request("RIGHT", 2);
    gate.open();
    let report = Output::of(child).exits(0).json();

    assert_eq!(world.model.last("RIGHT").results()[1], "inherited\n1\n");
    let results = world.model.last("go").results();
    assert_has(&results[1], "Left is done.");
    assert_has(&results[1], "Merged into your files: f.txt");
    assert_eq!([&results[3], &world.read("f.txt")], ["one\n2\n3\n4\n5\n6\n7\neight\n"; 2]);
    assert_eq!(report["modelEvidence"]["inputTokens"], 800, "the parent's usage includes its sub-agents'");
    assert_eq!(files(&world.show(2)), ["modified f.txt"]);
}

#[test]
fn a_conflict_or_a_failure_comes_back_as_the_result_and_merges_nothing() {
    let (world, gate) = (World::new(&[("f.txt", "old\n")]), Gate::default());
    world.model.script("LATE", [vec![gate.wait(), write("f.txt", "late\n"), write("extra.txt", "")]]);
    world.model.script("BROKEN", [vec![write("broken.txt", "")], vec![Step::Status(401, "", "No".into())]]);
    let start = call("delegate", json!({"task": "LATE", "wait": false}));
    world.model.script(
        "go",
        [vec![start, write("f.txt", "mine\n")], vec![call("job", json!({"id": "2"})), delegate("BROKEN")]],
    );
    let child = world.spawn(&["run", "go", "--json"]);
    world.model.await_request("BROKEN", 1);
    gate.open();
    assert_eq!(files(&Output::of(child).exits(0).json()), ["modified f.txt"]);
    let results = world.model.last("go").results();
    assert_has(&results[2], "conflicts in f.txt, so none of it was merged");
    assert_has(&results[2], "+late");
    assert_has(&results[3], "Task 3 failed");
}

#[test]
fn a_parent_waits_for_a_sub_agent_in_the_background_and_is_told() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.model.script("LATER", [vec![gate.wait(), write("late.txt", "")], vec![text("Wrote it.")]]);
    let start = call("delegate", json!({"task": "LATER", "wait": false}));
    world.model.script("go", [vec![start], vec![text("Waiting.")], vec![call("job", json!({"id": 2}))]]);
    let child = world.spawn(&["run", "go", "--json"]);
    world.model.await_request("go", 2);
    gate.open();
    assert_eq!(files(&Output::of(child).exits(0).json()), ["added late.txt"]);
    assert_has(world.model.requests("go")[2].last_said(), "Task 2 finished. Merged into your files: late.txt");
    assert_has(&world.model.last("go").results()[1], "Wrote it.");
}

#[test]
fn d5_depth_and_number_are_capped() {
    let world = World::new(&[]);
    world.configure("delegation.count = 4");
    world.model.script("ONE", [vec![delegate("TWO")]]);
    world.model.script("TWO", [vec![delegate("THREE")]]);
    let shell = |word: &str| call("delegate", json!({"task": format!("echo {word}"), "agent": "shell"}));
    world.run([vec![delegate("ONE")], vec![shell("a"), shell("a"), shell("a")]], &[]).exits(0);
    assert_has(&world.model.last("TWO").results()[0], "no tool `delegate`");
    let results = world.model.last("go").results();
    assert_eq!(results.iter().filter(|result| result.starts_with("a\n")).count(), 2);
    assert_eq!(results.iter().filter(|result| result.contains("limit of 4 sub-agents")).count(), 1);
}

#[test]
fn a_sub_agents_change_can_be_rejected_by_itself() {
    let world = World::new(&[]);
    world.model.script("A", [vec![write("a.txt", "a\n")]]);
    world.model.script("B", [vec![write("b.txt", "b\n")]]);
    world.run([vec![delegate("A")], vec![delegate("B")]], &[]).exits(0);
    assert_has(world.muster(&["task", "accept", "2"]).exits(1).stderr, "Accept task 1");
    world.muster(&["task", "reject", "2"]).exits(0);
    world.muster(&["task", "accept", "1"]).exits(0);
    assert_eq!((world.has("a.txt"), world.has("b.txt")), (false, true));
}

#[test]
fn stopping_a_task_stops_its_sub_agents() {
    let (world, sleeper) = (World::new(&[]), Sleeper::new());
    world.model.script("SLOW", [vec![bash(&format!("touch half; {sleeper}"))]]);
    world.model.script("go", [vec![delegate("SLOW")]]);
    let mut terminal = world.open(&["go"]);
    sleeper.await_count(1);
    terminal.sees("2 SLOW");
    terminal.press(ESC);
    terminal.sees("Stopped.");
    assert_eq!(sleeper.count(), 0);
    assert_eq!(
        (&world.show(2)["state"], files(&world.show(2)).len(), files(&world.show(1)).len()),
        (&json!("stopped"), 1, 0)
    );
}
