//! Schedules and idle work.

use crate::support::*;
use rustix::process::Signal;

fn is_due_since(world: &World, days: i64) {
    let sql = "UPDATE schedules SET due_ms = due_ms - ?1, record = json_set(record, '$.first_ms', record ->> 'first_ms' - ?1)";
    world.database().execute(sql, [days * 86_400_000]).unwrap();
}

fn stop(serve: std::process::Child) -> String {
    signal(&serve, Signal::TERM);
    Output::of(serve).exits(0).stderr
}

#[track_caller]
fn await_digest(world: &World, part: &str) -> Value {
    let is_over = || {
        world
            .database()
            .query_row("SELECT count(*) > 0 AND count(*) = sum(state = '\"done\"') FROM chores", [], |row| row.get(0))
            .unwrap()
    };
    eventually(is_over, || world.muster(&["digest"]).stdout);
    let digest = world.json(&["digest"]);
    assert_has(&digest, part);
    digest
}

#[test]
fn a_missed_run_happens_once_among_several_musters_and_lands_nothing() {
    let mut world = World::new(&[("a", "old\n")]);
    world.configure("checks.test = 'grep -r new --include=a .'");
    world.set_variable("TZ", "Asia/Seoul");
    for (flags, why) in [
        (&["--every", "5s"][..], "a minute or more"),
        (&["--at", "2020-01-01 09:00"], "has passed"),
        (&["--cron", "0 0 30 2 *"], "never"),
        (&["--at", "soon"], "17:30"),
        (&[], "needs at"),
    ] {
        assert_has(world.muster(&[&["schedule", "add", "x"], flags].concat()).exits(64).stderr, why);
    }
    let added = world.json(&["schedule", "add", "Tidy up", "--every", "1d", "--at", "9:00", "--allow", "open_link"]);
    assert_has(&added["next"], "T09:00:00+09:00");
    is_due_since(&world, 5);
    let link = uses("open_link", json!({"url": "https://example.com"}));
    world.model.script("Tidy up", [vec![write("a", "new\n"), link, uses("weather", json!({"place": "x"}))]]);
    world.set_variable("TZ", "UTC");
    let (before, serves) = (world.fingerprint(), [(); 3].map(|()| world.spawn(&["serve"])));
    await_digest(&world, "verified, 1 file (+1 −1) pending · 1 request denied");
    assert_eq!(world.json(&["schedule", "list"])[0]["next"], added["next"]);
    assert_eq!(serves.map(stop).concat().matches("has begun").count(), 1);
    assert_eq!((world.model.requests("Tidy up").len(), world.fingerprint()), (2, before));

    // One that is added meanwhile is noticed, and is gone once it has run.
    let serve = world.spawn(&["serve"]);
    world.muster(&["schedule", "cancel", "1"]).exits(0);
    world.muster(&["schedule", "add", "echo rang", "--agent", "shell", "--at", "1s"]).exits(0);
    world.await_task(2, "rang\\n");
    stop(serve);
    assert_eq!(world.json(&["schedule", "list"]), json!([]));
    world.muster(&["task", "accept", "1"]).exits(0);
    assert_eq!(world.read("a"), "new\n");
}

#[test]
fn a_run_that_a_crash_cut_short_is_not_repeated_and_a_restore_restarts_no_schedule() {
    let (mut world, gate) = (World::new(&[]), Gate::default());
    world.muster(&["schedule", "add", "Slow", "--cron", "0 3 1 1 *"]).exits(0);
    is_due_since(&world, 400);
    world.model.script("Slow", [vec![gate.wait()]]);
    let mut serve = world.spawn(&["serve"]);
    world.model.await_request("Slow", 1);
    serve.kill().and(serve.wait()).unwrap();
    let serve = world.spawn(&["serve"]);
    await_digest(&world, "interrupted");
    stop(serve);
    assert_eq!(world.model.requests("Slow").len(), 1);
    world.sh("muster idle add 'Fell to a crash'");
    world.database().execute("UPDATE chores SET state = '\"taken\"' WHERE task IS NULL", []).unwrap();
    assert_has(world.sh("muster digest"), "did not start");
    world.database().execute("UPDATE chores SET state = '\"waiting\"' WHERE task NOT NULL", []).unwrap();
    let id = world.json(&["checkpoint", "create", "x"])["id"].as_str().unwrap().to_owned();
    world.muster(&["checkpoint", "restore", &id, "../copy"]).exits(0);
    world.set_variable("MUSTER_HOME", world.outside.join("copy").display().to_string());
    assert_has(world.sh("muster schedule list"), "stopped by a restore");
    assert_eq!(world.json(&["idle", "list"]), json!([]));
}

#[test]
fn an_agent_schedules_with_approval_and_the_workstation_runs_it() {
    let world = World::new(&[]);
    let add = |at| uses("schedule", json!({"prompt": "Look at the logs", "at": at}));
    assert_has(&world.results(vec![add("1s")], &[])[0], "--allow 'schedule(add: *)'");
    world.model.script("go", [vec![add("3s"), add("3d"), uses("schedules", json!({"cancel": 2}))]]);
    let mut terminal = world.open(&["go"]);
    world.model.script("Schedule 1", [vec![add("3d")]]);
    terminal.answer("Look at the logs", "a");
    terminal.answer("cancel 2", "a");
    assert_has(&world.model.await_request("Schedule 1: Look at the logs", 2).results()[0], "cannot add a schedule");
    terminal.sees("3 Look at the logs");
    assert_has(&world.model.await_request("go", 4).results()[2], "Cancelled: 2");
    // No model's prompt counts as the user's word.
    assert_eq!(
        world.database().query_row(
            "SELECT count(*) FROM items WHERE task = 3 AND entry ->> 'kind' = 'user'",
            [],
            |row| row.get(0)
        ),
        Ok(0)
    );
    world.muster(&["schedule", "add", "From outside", "--at", "1s"]).exits(0);
    world.model.await_request("From outside", 1);
}

#[test]
fn a_persona_speaks_first_with_a_briefing_and_yields_to_a_key() {
    let (world, gate) = (World::new(&[("plans/week.md", "Dentist on Friday")]), Gate::default());
    world.configure(&format!("services.geocoding_url = 'http://127.0.0.1:{}'", world.model.port));
    world.model.script("/v1/search", [vec![Step::Status(503, "", "down".into())]]);
    world.sh("muster knowledge add plans; muster memory add 'I cycle to work'; muster persona say daily hello");
    let mut terminal = world.open(&["--persona", "daily", "hi"]);
    world.model.await_request("hello", 2);
    terminal.rests();
    world.model.script("hello", [vec![text("Good morning"), gate.wait()]]);
    let mistyped = ["schedule", "add", "x", "--persona", "daily", "--at", "1h", "--brief", "knowledge:plnas"];
    assert_has(world.muster(&mistyped).exits(1).stderr, "no document or folder `plnas`");
    let serve = world.spawn(&["serve"]);
    world.sh("muster schedule add 'Brief me' --persona daily --at 1s --brief weather:Busan --brief memory --brief knowledge:plans");
    let request = world.model.await_request("hello", 3);
    ["Speak first", "Dentist on Friday", "I cycle to work", "Not available: Open-Meteo failed"]
        .iter()
        .for_each(|part| assert_has(request.last_said(), part));
    ["Left out of the briefing", "Good morning"].iter().for_each(|part| terminal.sees(part));
    terminal.press("w");
    ["Stopped.", "› w"].iter().for_each(|part| terminal.sees(part));
    stop(serve);
}

#[test]
fn a_persona_keeps_its_limits_in_another_project_and_leaves_its_schedules_rules_behind() {
    let mut world = World::new(&[("plans/week.md", "Dentist on Friday")]);
    world.sh("muster knowledge add plans; muster persona say daily hello --max-usd 5");
    world.sh("muster schedule add 'Brief me' --persona daily --every 1d --allow open_link --brief knowledge:plans");
    world.project = world.stage();
    world.sh("muster persona say daily again");
    world.model.script("hello", [vec![uses("open_link", json!({"url": "https://example.com"}))]]);
    is_due_since(&world, 1);
    let serve = world.spawn(&["serve"]);
    assert_has(world.model.await_request("hello", 3).last_said(), "Dentist on Friday");
    let request = world.model.await_request("hello", 4);
    assert_has(&request.results()[0], "was denied");
    let ceiling = "SELECT record ->> '$.options.ceilings.usd' FROM tasks WHERE id = 2";
    assert_eq!(world.database().query_row(ceiling, [], |row| row.get(0)), Ok(5_000_000_000_i64));
    assert_has(world.sh("muster schedule list"), "allow open_link; brief knowledge:plans");
    stop(serve);
}

fn failing() -> World {
    World::new(&[
        ("calc.py", "def add(a, b):\n    return a - b\n"),
        ("test_calc.py", "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"),
    ])
}

const CHECKS: &str = "checks.test = 'python3 -m pytest -q -p no:cacheprovider'";

#[test]
fn idle_work_turns_a_failing_suite_into_a_verified_pending_diff() {
    let (world, gates) = (failing(), [Gate::default(), Gate::default()]);
    world.configure(&format!("{CHECKS}\nidle = {{ after = 1, usd_per_day = 5 }}"));
    world.muster(&["idle", "add", "Write the notes"]).exits(0);
    let asks = [
        call("bash", json!({"command": "true", "network": true})),
        call("ask", json!({"question": "Well?"})),
        uses("commit", json!({"message": "x"})),
    ];
    world
        .model
        .script("Mend the failing", [[vec![gates[0].wait(), edit("calc.py", "a - b", "a + b")], asks.into()].concat()]);
    world.model.script("Write the notes", [vec![gates[1].wait(), write("NOTES", "notes\n")]]);
    let (before, mut terminal) = (world.fingerprint(), world.open(&[]));
    assert_has(world.model.await_request("Mend the failing", 1).last_said(), "test_add");
    world.model.await_request("Write the notes", 1);
    terminal.sees("main  idle work");
    gates.iter().for_each(Gate::open);
    ["While you were away", "Mend the failing checks (verified, 1 file (+1 −1) pending", "main  waiting"]
        .iter()
        .for_each(|part| terminal.sees(part));
    let results = world.model.last("Mend the failing").results();
    assert!(results[1].contains("nobody is there") && results[3].contains("nothing can be committed"), "{results:?}");
    assert_eq!(world.fingerprint(), before);
    terminal.press("\r");
    terminal.sees("2 of 2");
    terminal.press("Mend\r");
    terminal.sees("return a + b");
    terminal.confirm_key("a", "Verified");
    eventually(|| world.read("calc.py").contains("a + b"), || terminal.text());
}

#[test]
fn idle_work_yields_to_a_key_and_goes_on_later() {
    let (world, sleeper) = (World::new(&[]), Sleeper::new());
    world.configure("idle = { after = 1, usd_per_day = 5 }");
    world.muster(&["idle", "add", "Slow chore"]).exits(0);
    world.model.script("Slow chore", [vec![write("half", ""), bash(&sleeper.to_string())]]);
    let mut terminal = world.open(&[]);
    sleeper.await_count(1);
    terminal.press("x");
    sleeper.await_count(0);
    terminal.sees("› x");
    assert_has(world.model.await_request("Slow chore", 2).last_said(), "Carry on");
    terminal.sees("Slow chore (unverified, 1 file");
}

#[test]
fn a_chore_whose_model_never_answered_stays_in_the_backlog() {
    let world = World::new(&[]);
    world.configure("idle.usd_per_day = 5");
    world.model.script("Write the notes", [vec![Step::Status(401, "", "no".into())], vec![write("NOTES", "notes\n")]]);
    assert_has(world.sh("muster idle add 'Write the notes' > /dev/null; muster idle run"), "failed");
    assert_has(world.sh("muster idle run"), "unverified, 1 file");
}

#[test]
fn idle_work_is_off_until_it_has_a_ceiling_keeps_to_that_and_does_nothing_twice() {
    let world = failing();
    world.put(".muster.toml", "idle = { after = 1, usd_per_day = 100 }");
    assert_has(world.sh("muster trust; muster idle run 2>&1 || true"), "needs a ceiling");
    world.configure(&format!("{CHECKS}\nidle = {{ usd_per_day = 0.001 }}"));
    assert_has(world.sh("muster idle run"), "ceiling of $0.0010");
    assert!(world.model.take_requests().is_empty());

    world
        .results(vec![uses("count_words", json!({"path": "a"})), uses("web_fech", json!({}))], &["--check", "ok=true"]);
    world.configure(&format!("{CHECKS}\nidle = {{ usd_per_day = 5 }}"));
    world.model.script("Mend the failing", [vec![edit("calc.py", "a - b", "a + b")]]);
    world.model.script("Make the tool count_words", [vec![crate::made_tools::make(|_| {})]]);
    let digest = world.sh("muster idle run");
    ["(verified, 1 file", "count_words passes its tests, and waits for you"]
        .iter()
        .for_each(|part| assert_has(&digest, part));
    assert_lacks(&digest, "web_fech");
    world.model.take_requests();
    world.put("unrelated", "");
    assert_eq!(world.sh("muster idle run"), digest);
    assert_eq!(
        world.sh("muster task accept 1 > /dev/null; muster tool accept count_words > /dev/null; muster idle run"),
        "Nothing has happened, and nothing waits.\n"
    );
    assert!(world.model.take_requests().is_empty());
}

#[test]
fn the_workstation_says_when_its_schedules_cannot_run() {
    let world = World::new(&[]);
    world.muster(&["schedule", "add", "Tidy up", "--every", "1d"]).exits(0);
    world.database().execute("UPDATE schedules SET record = 'damaged'", []).unwrap();
    world.open(&[]).sees("a schedule cannot run");
}
