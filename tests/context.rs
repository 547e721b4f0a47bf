//! Conversations that outgrow their window.

use crate::support::*;

const WINDOW: usize = 8192;
const SUMMARISER: &str = "<transcript>";

fn small(files: &[(&str, &str)]) -> World {
    let world = World::new(files);
    let config = std::fs::read_to_string(world.config_file()).unwrap();
    std::fs::write(world.config_file(), config.replace("200000", &WINDOW.to_string())).unwrap();
    world
}

fn resume(world: &World, message: &str) -> Output {
    world.muster(&["task", "resume", "1", message]).exits(0)
}

/// Each takes about a sixth of the room.
fn talk(world: &World, turns: std::ops::Range<u32>) -> String {
    turns.map(|number| resume(world, &format!("turn {number}: {}", "some words ".repeat(220))).stderr).collect()
}

fn turn(world: &World) -> Request {
    world.model.last(ANY_TURN)
}

fn summaries(text: &str) -> impl Iterator<Item = Vec<Step>> {
    std::iter::repeat_n(vec![crate::support::text(text)], 5000)
}

#[track_caller]
fn assert_fit(requests: &[Request]) {
    for request in requests {
        assert!(request.body.to_string().len() < WINDOW * 3, "{}", request.body);
        let calls = request
            .messages("assistant")
            .iter()
            .filter_map(|it| it["tool_calls"].as_array())
            .map(Vec::len)
            .sum::<usize>();
        assert_eq!(calls, request.results().len());
    }
}

/// `TURNS=10000` gives the full length.
#[test]
fn d4_a_fact_from_the_third_turn_is_found_at_the_last_and_the_goal_and_rules_stay() {
    let turns: i64 = std::env::var("TURNS").map_or(300, |turns| turns.parse().unwrap());
    let world = small(&[("AGENTS.md", "Never use floats for money.")]);
    world.muster(&["run", "Port the shop to Rust"]).exits(0);
    world.model.script("<summary", summaries("Two parts, merged."));
    world.model.script(SUMMARISER, summaries("They talked.\nSTANDING:\nDecisions: keep the old schema."));
    let (database, mut terminal) = (world.database(), world.open(&["--resume", "1"]));
    let done = || {
        let sql = "SELECT (SELECT count(*) FROM turns) * (record ->> 'state' = 'idle') FROM tasks";
        database.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap()
    };
    // The screen may lag behind the store, and then asks first.
    let quit = |terminal: &mut Terminal| {
        terminal.press(&QUIT.repeat(2));
        assert_eq!(terminal.ends(), 0);
    };
    for number in 2..turns {
        terminal.say(&match number {
            3 => "The vault's code word is marzipan-41".into(),
            _ => format!("Step {number} is to look at {} and say what it does.", "the next module ".repeat(18)),
        });
        eventually(|| done() == number, || terminal.text());
        if number % (turns / 5) == 0 {
            if number % 2 == 0 {
                world.kill_all()
            } else {
                quit(&mut terminal)
            }
            world.await_processes(0);
            terminal = world.open(&["--resume", "1"]);
        }
        assert_fit(&world.model.take_requests());
    }
    quit(&mut terminal);

    let look = |step: Step| {
        world.model.script(ANY_TURN, [vec![step]]);
        resume(&world, "What opens the safe?");
        turn(&world).results().pop().unwrap()
    };
    let top = world.json(&["memory", "summary", "1"])["summaries"].as_array().unwrap().clone();
    assert!(top.len() <= 6 && top[0]["level"].as_u64().is_some_and(|level| (1..12).contains(&level)), "{top:?}");
    let mut opened = format!("Summary s{}", top[0]["id"]);
    while let Some(id) = opened.strip_prefix("Summary ").and_then(|rest| rest.split(':').next()) {
        opened = look(uses("history_expand", json!({"id": id})));
        let first = turn(&world).messages("user")[0].to_string();
        ["Port the shop to Rust", "keep the old schema"].iter().for_each(|part| assert_has(&first, part));
        assert_lacks(first, "marzipan");
    }
    assert_has(opened, "marzipan-41");
    assert_has(
        look(uses("history_search", json!({"query": "vault codes"}))),
        "user] The vault's code word is marzipan-41",
    );
    assert_has(turn(&world).messages("system")[0], "Never use floats for money.");
    assert_fit(&world.model.take_requests());
}

#[test]
fn a_summary_holds_up_no_turn_and_one_that_fails_costs_only_the_oldest_rounds() {
    let (world, gate) = (small(&[]), Gate::default());
    world.muster(&["run", "the goal"]).exits(0);
    world.model.script(
        SUMMARISER,
        [vec![text("The first summary.")]].into_iter().chain(vec![vec![Step::Status(400, "", "No".into())]; 50]),
    );
    talk(&world, 0..6);
    assert_has(turn(&world).body, "The first summary.");
    let said = talk(&world, 6..14);
    ["Summarising failed", "left out of the request"].iter().for_each(|part| assert_has(&said, part));
    ["The first summary.", "not summarised yet", "turn 13"].iter().for_each(|part| assert_has(turn(&world).body, part));

    world.model.script(SUMMARISER, [vec![gate.wait(), text("The late summary.")]]);
    world.model.script(ANY_TURN, [vec![text("Not held up.")]]);
    let mut terminal = world.open(&["--resume", "1", "go on"]);
    terminal.sees("Not held up.");
    gate.open();
    terminal.say("/summary");
    ["The first summary.", "The late summary."].iter().for_each(|part| terminal.sees(part));
    assert_fit(&world.model.take_requests());
}

#[test]
fn the_user_corrects_a_summary_and_forks_and_rewinds_keep_the_tree() {
    let world = small(&[]);
    world.muster(&["run", "the goal"]).exits(0);
    world.model.script(SUMMARISER, summaries("They chose MySQL.\n**STANDING:**\nOpen: the index."));
    talk(&world, 0..6);
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.say("/summary");
    terminal.sees("Open: the index.");
    terminal.press("je\x15They chose Postgres.\r");
    terminal.sees("corrected");
    terminal.press("\r");
    terminal.sees("▌› the goal");
    terminal.quit();
    world.muster(&["memory", "summary", "1", "standing", "Open: nothing."]).exits(0);
    resume(&world, "next");
    let before = turn(&world);
    ["corrected by the user:\\nThey chose Postgres.", "Open: nothing."]
        .iter()
        .for_each(|part| assert_has(&before.body, part));
    resume(&world, "again");
    assert_eq!(
        turn(&world).body["messages"].as_array().unwrap()[..3],
        before.body["messages"].as_array().unwrap()[..3]
    );

    world.muster(&["task", "fork", "1"]).exits(0);
    world.muster(&["task", "resume", "2", "in the fork"]).exits(0);
    assert_has(turn(&world).body, "They chose Postgres.");
    assert_lacks(turn(&world).body, "turn 0:");
    world.muster(&["task", "rewind", "1", "3"]).exits(0);
    resume(&world, "once more");
    assert_has(turn(&world).body, "turn 0:");
    assert_lacks(turn(&world).body, "Postgres");
}

#[test]
fn an_overflow_compacts_and_is_tried_once_more_without_signed_thinking() {
    let (world, refusal) = (World::new(&[]), || {
        vec![Step::Status(400, "", json!({"error": {"message": "prompt is too long"}}).to_string())]
    });
    world.model.script(ANY_TURN, vec![vec![Step::Thinking("A signed thought".into()), text("Yes.")]; 9]);
    world.muster(&["run", "--model", "claude/any", "the goal"]).exits(0);
    talk(&world, 0..8);
    assert_has(turn(&world).body, "A signed thought");
    world.model.script(SUMMARISER, summaries("Made on demand."));
    world.model.script(ANY_TURN, [refusal(), vec![text("It fits.")], refusal(), refusal()]);
    assert_has(resume(&world, "one too many").stdout, "It fits.");
    ["Made on demand.", "one too many"].iter().for_each(|part| assert_has(turn(&world).body, part));
    ["turn 0:", "A signed thought"].iter().for_each(|part| assert_lacks(turn(&world).body, part));
    world.model.take_requests();
    assert_has(world.muster(&["task", "resume", "1", "more"]).exits(3).stderr, "larger window");
    assert_eq!(world.model.requests(ANY_TURN).len(), 2);
}

#[test]
fn one_long_turn_of_a_sub_agent_keeps_its_remit_and_a_huge_result_is_shortened_not_lost() {
    let world = small(&[]);
    let steps = (0..12).map(|number| vec![bash(&format!("seq {number}000 {number}400"))]);
    let ending = [vec![bash("seq 100000 104000")], vec![uses("history_search", json!({"query": "102000"}))]];
    world.model.script("Count the rows", steps.chain(ending));
    world.model.script(SUMMARISER, summaries("It counted."));
    world.run([vec![delegate("Count the rows")]], &[]).exits(0);
    let requests = world.model.requests(ANY_TURN);
    let [.., long, searched, _] = &requests[..] else { panic!() };
    assert_has(long.results().pop().unwrap(), "Shortened to fit the window");
    assert_has(searched.results().pop().unwrap(), "101999 102000 102001");
    ["Count the rows", "It counted."].iter().for_each(|part| assert_has(searched.messages("user")[0], part));
    assert_fit(&requests);
}

#[test]
fn a_summary_that_was_cut_short_is_not_kept() {
    let world = small(&[]);
    world.model.script(SUMMARISER, vec![vec![delta(json!({"content": "Half a sum"})), finish("length")]; 50]);
    world.run([], &[]).exits(0);
    talk(&world, 0..7);
    assert!(!world.model.requests(SUMMARISER).is_empty());
    assert_lacks(turn(&world).body, "Half a sum");
}
