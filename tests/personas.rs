//! Personas: their files, their one conversation, their memories and tasks, and the introduction.

use crate::support::*;

fn body(world: &World) -> String {
    world.model.last(ANY_TURN).body.to_string()
}

#[test]
fn a_persona_has_one_conversation_across_projects_and_its_own_memories() {
    let mut world = World::new(&[]);
    assert_eq!(world.json(&["persona", "list"]).as_array().unwrap().len(), 8);
    world.json(&["persona", "create", "Ada L", "--template", "verification", "--voice", "Dry"]);
    assert_has(world.muster(&["persona", "create", "ada-l", "--role", "x"]).exits(1).stderr, "is there already");
    world.model.script(
        ANY_TURN,
        [vec![write("a", "a\n"), uses("remember", json!({"quote": "I fear regressions", "scope": "user"}))]],
    );
    world.muster(&["persona", "say", "Ada L", "I fear regressions"]).exits(0);
    ["persona Ada L", "Checks others' work", "Voice: Dry"].iter().for_each(|part| assert_has(body(&world), part));
    for arguments in [&["persona", "say", "daily"][..], &["run"]] {
        world.muster(&[arguments, &["Do I fear regressions?"]].concat()).exits(0);
        assert_lacks(body(&world), "Memory 1");
    }

    world.put_home("muster/personas/ada-l.toml", "\u{feff}name = 'Ada'\r\nrole = 'Audits'\r\n");
    let stage = world.stage();
    let first = std::mem::replace(&mut world.project, stage);
    world.muster(&["persona", "say", "ada", "Here again"]).exits(0);
    ["I fear regressions", "Role: Audits", "another project", "stage\\nSystem"]
        .iter()
        .for_each(|part| assert_has(body(&world), part));
    world.muster(&["task", "accept", "1"]).exits(0);
    assert!(first.join("a").exists() && !world.has("a"));

    world.put_home("muster/personas/ada-l.toml", "name = 'Ada'\nrole = 'Audits'\nallow = ['network']");
    assert_has(
        world.muster(&["persona", "say", "ada-l", "Hi"]).exits(1).stderr,
        "ada-l.toml, line 3: unknown field `allow`",
    );
    assert_has(world.muster(&["persona", "say", "dialy", "Hi"]).exits(1).stderr, "Did you mean daily?");
}

#[test]
fn a_task_is_reassigned_with_nothing_of_its_last_owners() {
    let world = World::new(&[]);
    world.json(&["memory", "add", "The lease ends in March", "--persona", "legal"]);
    world.muster(&["run", "When does the lease end?", "--persona", "legal"]).exits(0);
    assert_has(body(&world), "in March");
    world.muster(&["persona", "assign", "1", "visual"]).exits(0);
    world.muster(&["task", "resume", "1", "When does the lease end?"]).exits(0);
    assert_has(world.model.last(ANY_TURN).last_said(), "persona Visual");
    assert_lacks(body(&world), "in March");
    let tasks =
        Vec::from_iter(world.json(&["persona", "list"]).as_array().unwrap()[..2].iter().map(|it| it["tasks"].clone()));
    assert_eq!(tasks, [json!([]), json!(["1"])]);
}

#[test]
fn one_that_is_drafted_in_conversation_exists_only_once_its_summary_is_confirmed() {
    let (world, draft) = (World::new(&[]), || {
        vec![uses("create_persona", json!({"name": "Chef", "role": "Plans meals", "voice": "Merry"}))]
    });
    assert_has(&world.results(draft(), &[])[0], "nobody confirmed");
    world.model.script("cook", [draft()]);
    let mut terminal = world.open(&["I want a cook"]);
    terminal.sees("Role: Plans meals");
    assert!(!world.home.join("muster/personas").exists());
    terminal.answer("Create the persona Chef?", "1");
    terminal.rests();
    terminal.say("/persona");
    terminal.sees("▌chef");
}

#[test]
fn the_introduction_resumes_applies_what_is_confirmed_and_never_repeats_or_blocks() {
    let world = World::new(&[]);
    let mut terminal = world.open(&["--persona", "daily", "straight to work"]);
    terminal.sees("Done.");
    assert_lacks(terminal.text(), "call you");
    terminal.say("/persona daily");
    terminal.sees("1/4 What should I call you?");
    terminal.press("Kim\r\r");
    terminal.sees("3/4");
    terminal.press(ESC);
    terminal.loses("3/4");
    terminal.say("not yet");
    assert_lacks(world.model.await_request(ANY_TURN, 2).body, "Kim");
    eventually(|| terminal.text().matches("Done.").count() == 2, || terminal.text());
    terminal.rests();
    terminal.press("my draft");
    terminal.quit();

    let mut terminal = world.open(&["--persona", "daily"]);
    terminal.sees("3/4 What are you interested in?");
    terminal.press("Bees\r\r");
    ["Call me Kim", "My interests: Bees", "share\u{a0}with\u{a0}all"].iter().for_each(|part| terminal.sees(part));
    terminal.press("\r");
    eventually(|| world.muster(&["memory", "list", "--persona", "daily"]).stdout.contains("Bees"), String::new);
    terminal.sees("› my draft");
    terminal.press("\r");
    assert_has(world.model.await_request(ANY_TURN, 3).last_said(), "Call me Kim");
    terminal.say("/persona legal");
    terminal.sees("Message task 2");
    terminal.say("hello");
    assert_lacks(world.model.await_request(ANY_TURN, 4).body, "Kim");

    terminal.rests();
    terminal.press("/introduce\rLee\r\r\r\r\t\r");
    eventually(
        || world.muster(&["memory", "list", "--persona", "visual"]).stdout.contains("Call me Lee"),
        || terminal.text(),
    );
    assert_eq!(world.json(&["memory", "list"]), json!([]));
}
