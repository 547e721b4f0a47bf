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
    world.configure("memory.embedder = ''");
    world.sh("muster memory add Cents; echo Jam > a.md; muster knowledge add a.md");
    for (name, command) in [("knowledge", "knowledge list"), ("memory", "memory search cents"), ("muster", "task list")]
    {
        let file = world.home.join(format!("muster/{name}.db"));
        rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&file).unwrap();
        assert_has(world.muster(&Vec::from_iter(command.split(' '))).exits(1).stderr, "Upgrade Muster");
        assert!(
            std::fs::read(&file).unwrap() == before
                && world.sh(&format!("cat $MUSTER_HOME/{name}.db-wal 2> /dev/null || true")).is_empty()
        );
    }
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

#[test]
fn a_commit_that_a_crash_follows_reaches_the_index_and_can_be_undone() {
    let (world, sleeper) = (World::new(&[("a", "old\n")]), Sleeper::new());
    world.put(".git/hooks/pre-commit", "#!/bin/sh\necho > by-hook; git add by-hook");
    world.put(".git/hooks/post-commit", format!("#!/bin/sh\nexec {sleeper}"));
    world.sh("chmod +x .git/hooks/*-commit");
    world.prints("echo new > a");
    let child = world.spawn(&["task", "commit", "1", "-m", "Mend"]);
    sleeper.await_count(1);
    signal(&child, Signal::KILL);
    Output::of(child);
    world.sh(&format!("kill $(ps -A -o pid=,args= | awk '$3 == \"{}\" {{print $1}}')", &sleeper.to_string()[6..]));
    assert_has(&world.show(1)["transcript"], "Git had made the commit");
    assert_eq!(world.sh("git status --short"), "");
    assert_has(world.sh("muster task undo 1"), "is undone too");
}

/// With RECORD=1, it first stores a home folder of this version, unless there is one. Such a file never changes afterwards.
#[test]
fn the_home_folder_of_every_version_opens_whole() {
    let newest = format!("{ROOT}/tests/homes/{}.tar.gz", env!("CARGO_PKG_VERSION"));
    if std::env::var_os("RECORD").is_some() && !std::path::Path::new(&newest).exists() {
        let world = World::new(&[("a", "old\n"), ("notes.md", "Marmalade is bitter.")]);
        world.configure("memory.embedder = ''");
        world
            .run(
                [vec![Step::Thinking("Hm.".into()), write("a", "landed\n")], vec![text("It is mended.")]],
                &["--check", "t=true"],
            )
            .exits(0);
        world.prints("echo pending > b");
        world.sh(&format!(
            "muster memory add --everywhere 'Cents are integers'; muster knowledge add --everywhere notes.md
            muster persona create Bo --role Sings; muster schedule add 'Water the plants' --at '2999-01-01 09:00'
            muster checkpoint create 'the first'; cd $MUSTER_HOME
            tar czf '{newest}' --owner 0 --group 0 --exclude 'projects/*/agents' --exclude 'projects/*/checks' ."
        ));
    }
    assert!(std::path::Path::new(&newest).exists());
    for home in std::fs::read_dir(format!("{ROOT}/tests/homes")).unwrap() {
        let world = World::new(&[]);
        world.sh(&format!("tar xzf '{}' --no-same-owner -C $MUSTER_HOME", home.unwrap().path().display()));
        for (command, part) in [
            ("task show 1", "It is mended."),
            ("task show 1 --json", "\"verdict\":\"verified\""),
            ("task diff 1", "-old\n+landed\n"),
            ("task diff 2", "+pending\n"),
            ("memory search cents", "Cents are integers"),
            ("knowledge search marmalade", "Marmalade is bitter."),
            ("persona list", "Sings"),
            ("schedule list", "Water the plants"),
            ("budget verify", "The chain of 2 receipts holds"),
            ("checkpoint list", "the first"),
        ] {
            assert_has(world.sh(&format!("muster {command}")), part);
        }
        world.sh("muster checkpoint verify $(muster checkpoint list | head -c 8)");
    }
}

#[test]
fn a_sub_agent_that_had_finished_at_a_crash_is_offered_again() {
    let (world, gate) = (World::new(&[]), Gate::default());
    let start = call("delegate", json!({"task": "CHILD", "wait": false}));
    world.model.script("CHILD", [vec![gate.wait(), write("a", "made")]]);
    world.model.script("go", [vec![start], vec![Gate::default().wait()]]);
    let child = world.spawn(&["run", "go"]);
    world.model.await_request("go", 2);
    gate.open();
    eventually(|| world.show(2)["pending"] == true && world.show(2)["state"] == "idle", || world.show(2).to_string());
    signal(&child, Signal::KILL);
    Output::of(child);
    world.model.script("go", [vec![call("job", json!({"id": 2}))]]);
    world.muster(&["task", "resume", "1", "--accept", "unverified"]).exits(0);
    assert_has(&world.model.last("go").body, "Task 2 has finished, and is not merged");
    assert_eq!(world.read("a"), "made");
}
