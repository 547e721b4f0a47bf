//! Muster ends without warning, and its tasks go on afterwards.

use crate::support::*;
use rustix::process::Signal;

#[test]
fn p15_a_call_without_a_result_is_outcome_unknown_and_nothing_runs_again() {
    for level in levels() {
        let (world, sleeper) = (World::new(&[]), Sleeper::new());
        world.configure(&format!("sandbox.level = '{level}'"));
        world
            .model
            .script("go", [vec![bash(&format!("echo ran >> log; setsid {sleeper} & {sleeper}")), write("second", "")]]);
        let child = world.spawn(&["run", "go"]);
        sleeper.await_count(2);
        assert_has(world.muster(&["task", "resume", "1", "more"]).exits(1).stderr, "at work in another Muster");
        assert_eq!(world.show(1)["state"], "working");
        signal(&child, Signal::KILL);
        Output::of(child);
        sleeper.await_count(0);

        assert_eq!(world.prints("ls"), "", "another task does not get the folder with the unsaved work");
        assert_eq!((&world.show(1)["state"], files(&world.show(1))), (&json!("interrupted"), vec!["added log".into()]));
        world.muster(&["task", "resume", "1", "--accept", "unverified"]).exits(0);
        let results = world.model.last("go").results();
        assert_has(&results[0], "Outcome unknown");
        assert_has(&results[1], "Not run");
        assert_eq!((world.read("log").as_str(), world.has("second")), ("ran\n", false));
    }
}

#[test]
fn a_call_in_flight_at_a_crash_stays_on_record_as_unknown() {
    let world = World::new(&[]);
    world.model.script("go", [vec![text("So far"), Gate::default().wait()]]);
    let child = world.spawn(&["run", "go"]);
    world.model.await_request("go", 1);
    eventually(|| world.show(1)["answer"] == "So far", || "the open item was never stored".into());
    signal(&child, Signal::KILL);
    Output::of(child);
    assert_eq!(world.show(1)["state"], "interrupted");
    let outcome: String = world.database().query_row("SELECT outcome FROM calls", [], |row| row.get(0)).unwrap();
    assert_eq!((outcome.as_str(), world.model.requests("go").len()), ("unknown", 1));
}

#[test]
fn a_database_of_the_first_schema_opens_with_its_landings() {
    let world = World::new(&[]);
    let rows = "INSERT INTO tasks (root, record) VALUES ('/p', '{\"title\": \"kept\"}'); PRAGMA user_version = 1; \
                INSERT INTO landings VALUES (1, 1, 'landed', 'a', 'b', 'c', 'd'), (2, 1, 'undone', 'a', 'b', 'c', 'd')";
    world.database().execute_batch(&format!("{}{rows}", include_str!("../src/store/1.sql"))).unwrap();
    assert_has(world.muster(&["task", "list", "--all"]).exits(0).stdout, "kept");
    let live = world
        .database()
        .query_row("SELECT group_concat(id) FROM landings WHERE NOT is_undone", [], |row| row.get::<_, String>(0));
    assert_eq!(live.unwrap(), "1");
}

#[test]
fn a_database_from_a_newer_muster_is_left_alone() {
    let world = World::new(&[]);
    world.muster(&["task", "list"]).exits(0);
    let version = || world.database().pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(version(), 6);
    world.database().pragma_update(None, "user_version", 99).unwrap();
    assert_has(world.muster(&["task", "list"]).exits(1).stderr, "Upgrade Muster");
    assert_eq!(version(), 99);
}

#[test]
fn after_a_crash_in_place_the_users_later_work_cannot_be_rejected() {
    let (world, sleeper) = (World::new(&[]), Sleeper::new());
    let child = world.spawn(&["run", "--in-place", "--agent", "shell", &format!("echo a > agents; {sleeper}")]);
    sleeper.await_count(1);
    signal(&child, Signal::KILL);
    Output::of(child);
    world.put("mine", "work");
    world.muster(&["task", "reject", "1"]).exits(1);
    assert_has(world.sh("test -e mine; muster task diff 1 --snapshot 1"), "b/agents");
}
