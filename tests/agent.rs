//! What Muster's own agent is told, and how a turn is steered and stopped.

use crate::support::*;

fn system(world: &World) -> String {
    world.model.last("go").messages("system")[0]["content"].as_str().unwrap().into()
}

#[test]
fn instructions_are_read_from_root_to_leaf_and_then_frozen() {
    let world = World::new(&[
        ("AGENTS.md", "\u{feff}ROOT\r\n"),
        ("CLAUDE.md", "SHADOWED"),
        ("a/CLAUDE.md", "MIDDLE"),
        ("a/b/agents.md", "LEAF"),
        ("a/b/c/AGENTS.md", "DEEPER"),
        ("a/b/c/x.txt", "x"),
        ("other/AGENTS.md", "ELSEWHERE"),
    ]);
    let read = call("read", json!({"path": "c/x.txt"}));
    world.run([vec![read.clone()], vec![read]], &["--workdir", "a/b"]).exits(0);
    let (prompt, results) = (system(&world), world.model.last("go").results());
    let found: Vec<_> =
        prompt.lines().filter(|line| line.len() > 3 && line.chars().all(|c| c.is_ascii_uppercase())).collect();
    assert_eq!(found, ["ROOT", "MIDDLE", "LEAF"]);
    assert_eq!(results.iter().map(|result| result.contains("DEEPER")).collect::<Vec<_>>(), [true, false]);

    world.put("AGENTS.md", "CHANGED");
    world.muster(&["task", "resume", "1", "more"]).exits(0);
    assert_eq!(system(&world), prompt);
    assert_has(
        world.model.last("go").last_said(),
        "The user changed these files, and yours now include that: AGENTS.md",
    );
}

#[test]
fn instructions_may_link_only_to_a_file_that_the_agent_could_read() {
    for (target, is_read) in [("../key", false), (".env", false), (".git/description", false), ("rules.txt", true)] {
        let world = World::new(&[(".gitignore", ".env\n")]);
        world.sh(&format!("echo CONTENT > {target}; ln -s {target} AGENTS.md"));
        world.run([], &[]).exits(0);
        assert_eq!(system(&world).contains("CONTENT"), is_read, "{target}");
    }
}

#[test]
fn the_tools_on_offer_can_be_narrowed() {
    let world = World::new(&[]);
    let offered = || -> Vec<_> {
        let tools = world.model.last("go").body["tools"].as_array().cloned().unwrap_or_default();
        tools.iter().map(|tool| tool["function"]["name"].clone()).collect()
    };
    world.run([], &["--tools"]).exits(0);
    assert_eq!(offered(), ["read", "write", "edit", "bash", "grep", "glob", "delegate", "job", "todo", "ask", "use"]);
    let results = world.results(
        vec![bash("true"), call("delegate", json!({"task": "true", "agent": "shell"}))],
        &["--tools=read,delegate"],
    );
    assert_eq!(offered(), ["read", "delegate"]);
    assert_has(&results[0], "no tool `bash`");
    assert_has(&results[1], "may not run commands");
    world.run([], &["--no-tools"]).exits(0);
    assert!(offered().is_empty());
}

#[test]
fn a_message_steers_the_turn_at_its_next_step() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.model.script("go", [vec![text("Starting."), gate.wait(), bash("echo one")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("Starting.");
    terminal.say("use tabs");
    terminal.sees("goes in at the next step");
    gate.open();
    let request = world.model.await_request("go", 2);
    let roles: Vec<_> = request.body["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "user"]);
    assert_has(request.last_said(), "use tabs");
}

#[test]
fn a_message_typed_during_the_last_reply_is_answered_too() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.model.script("go", [vec![text("Nearly."), gate.wait()], vec![text("And that.")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("Nearly.");
    terminal.say("one more thing");
    terminal.sees("goes in at the next step");
    gate.open();
    terminal.sees("And that.");
}

#[test]
fn esc_stops_a_stream_and_a_command_and_keeps_what_they_did() {
    let (world, sleeper) = (World::new(&[]), Sleeper::new());
    let working = vec![bash(&format!("echo partial > a.txt; {sleeper}")), write("never.txt", "")];
    world.model.script("go", [vec![text("Half a sen"), Gate::default().wait()], working]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("Half a sen");
    terminal.press(ESC);
    terminal.sees("Stopped.");
    terminal.press("\r");
    sleeper.await_count(1);
    terminal.sees("+ partial");
    terminal.press(ESC);
    terminal.sees("Stopped.");
    assert_eq!(sleeper.count(), 0);
    terminal.say("what happened?");
    let request = world.model.await_request("go", 3);
    assert_eq!(request.messages("assistant")[0]["content"], "Half a sen");
    assert_has(&request.results()[0], "stopped before it ended");
    assert_has(&request.results()[1], "Not run");
    assert_eq!(files(&world.show(1)), ["added a.txt"]);
}

#[test]
fn the_plan_shows_and_a_question_waits_for_its_answer() {
    let world = World::new(&[]);
    let plan = call(
        "todo",
        json!({"items": [{"text": "Survey", "status": "done"}, {"text": "Decide", "status": "in_progress"}]}),
    );
    let ask = |question| call("ask", json!({"question": question, "choices": ["Red", "Blue"]}));
    world.model.script("go", [vec![plan, ask("Which colour?")], vec![ask("Which shade?")]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("▸ Decide");
    terminal.answer("2  Blue", "2");
    terminal.press("my draft");
    terminal.answer("Which shade?", "e");
    terminal.sees("Your answer");
    terminal.say("navy");
    assert_eq!(world.model.await_request("go", 3).results()[1..], ["Blue", "navy"]);
    terminal.sees("› my draft");
    assert_has(&World::new(&[]).results(vec![ask("Anyone?")], &[])[0], "There is no answer");
}
