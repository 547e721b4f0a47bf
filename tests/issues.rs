//! The issue loop.

use crate::support::*;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

const ROLES: [(&str, &str); 7] = [
    ("Tell work from chat", "facing"),
    ("Plan\\n", "moderator"),
    ("Explore\\n", "explorer"),
    ("Implement the request", "implementer"),
    ("Test\\n", "tester"),
    ("Review\\n", "reviewer"),
    ("Report\\n", "reporter"),
];

fn role(request: &Request) -> &'static str {
    let opening = request.messages("user")[0].to_string();
    ROLES.iter().find(|(mark, _)| opening.contains(mark)).unwrap().1
}

/// Every role does its part, for a request that begins "make NAME".
fn agreeable(request: &Request) -> Vec<Step> {
    let (body, has_called) = (request.body["messages"].to_string(), !request.results().is_empty());
    // A kill may come between a call and its effect.
    let is_in_doubt = request.results().last().is_some_and(|it| it.contains("Not run") || it.contains("unknown"));
    let name = body.split("make ").last().unwrap().split(['\\', '"']).next().unwrap();
    vec![match role(request) {
        "facing" => text("WORK"),
        "implementer" if !has_called || is_in_doubt => write(name, "good"),
        "tester" if !has_called => write("scratch", "the tester's"),
        "tester" | "reviewer" => text("VERDICT: PASS"),
        role => text(&format!("The {role} has spoken.")),
    }]
}

fn world(terms: Value) -> World {
    let world = World::new(&[("README", "")]);
    world.model.respond(agreeable);
    set_terms(&world, terms);
    world
}

fn set_terms(world: &World, terms: Value) {
    let check = json!({"name": "quality", "command": "sh", "args": ["-c", "! grep -r --exclude-dir=.git bad ."]});
    let mut all =
        json!({"stateDir": "state", "workspaceRoot": ".", "requiredCleanCycles": 1, "acceptanceChecks": [check]});
    all.as_object_mut().unwrap().extend(terms.as_object().unwrap().clone());
    std::fs::write(world.outside.join("loop.json"), format!("\u{feff}{all:#}").replace('\n', "\r\n")).unwrap();
}

fn order(world: &World, words: &[&str]) -> Output {
    world.muster(&[&["loop"], words, &["--config", "../loop.json"]].concat())
}

fn roles(session: &Value) -> String {
    Vec::from_iter(session["steps"].as_array().unwrap().iter().map(|step| step["role"].as_str().unwrap())).join(" ")
}

#[test]
fn failures_go_back_until_the_checks_pass_and_enough_rounds_in_a_row_are_clean() {
    let world = world(
        json!({"requiredCleanCycles": 2, "roles": {"reviewer": {"provider": "other", "model": "critic"}}, "budget": {"maxUsd": null}}),
    );
    let attempts =
        [write("a", "bad"), text("First."), write("a", "fair"), text("Second."), write("a", "good"), text("Third.")];
    world.model.script("Implement the request", attempts.map(|step| vec![step]));
    let reviews = ["VERDICT: PASS", "a:1: only fair\nVERDICT: FAIL", "Nothing to add.", "VERDICT: PASS"];
    world.model.script("model critic", reviews.map(|words| vec![text(words)]));
    let request = json!({"requestId": "r1", "text": "make a", "requiredObligations": ["be brief"], "workspacePath": world.project});
    std::fs::write(world.outside.join("request.json"), request.to_string()).unwrap();
    let before = world.fingerprint();

    let session = order(&world, &["start", "--request", "../request.json"]).exits(0).json();
    assert_eq!(
        roles(&session),
        "facing moderator explorer implementer implementer tester reviewer tester reviewer implementer \
         tester reviewer reviewer tester reviewer reporter"
    );
    let facts = ["state", "verdict", "repairCycles", "cleanCycles", "report"].map(|key| session[key].clone());
    assert_eq!(facts, [json!("completed"), json!("verified"), json!(2), json!(2), json!("The reporter has spoken.")]);
    let told = world.model.last("Implement the request").body.to_string();
    for part in ["be brief", "The moderator has spoken", "The explorer has spoken", "./a:bad", "only fair"] {
        assert_has(&told, part);
    }
    assert_eq!(world.fingerprint(), before);

    let calls = world.model.take_requests().len();
    assert_eq!(order(&world, &["budget"]).json()["paidCalls"], calls);
    assert_eq!(order(&world, &["start", "--request", "../request.json"]).exits(0).json()["sessionId"], "1");
    std::fs::write(world.outside.join("request.json"), request.to_string().replace("make a", "make b")).unwrap();
    assert_has(order(&world, &["start", "--request", "../request.json"]).exits(1).stderr, "conflict");
    assert!(world.model.take_requests().is_empty());
    world.sh("muster task accept 1");
    assert_eq!((world.read("a"), world.has("scratch")), ("good".into(), false));
}

#[test]
fn the_checks_decide_whatever_the_reporter_says() {
    let world = world(json!({"maxRepairCycles": 1}));
    world
        .model
        .script("Implement the request", [vec![write("a", "bad")], vec![text("All pass.")], vec![text("Still.")]]);
    world.model.script("Report\\n", [vec![text("A complete success.")]]);
    let session = order(&world, &["start", "make a"]).exits(2).json();
    assert_eq!((&session["state"], &session["verdict"]), (&json!("failed"), &json!("failed")));
    assert_has(&session["reason"], "after 1 repair");
    assert_lacks(roles(&session), "tester");

    world.model.script("Implement the request", [vec![write("a", "good")]]);
    assert_eq!(order(&world, &["retry", "--session", "1"]).exits(0).json()["state"], "completed");
}

#[test]
fn the_control_channel_takes_questions_chats_and_cancels_and_drains_at_its_end() {
    let (world, gate) = (world(json!({"concurrency": 1})), Gate::default());
    world.model.script("Plan\\n", [vec![text("Unclear.\nQUESTION: Which colour?")]]);
    world.model.script("hello", [vec![text("CHAT\nHello to you.")]]);
    world.model.script("stuck", [vec![gate.wait()]]);
    let mut serve = world.command(&MUSTER);
    let mut serve =
        serve.args(["loop", "serve", "--config", "../loop.json"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let (mut stdin, mut lines) = (serve.stdin.take().unwrap(), BufReader::new(serve.stdout.take().unwrap()).lines());
    let mut send = |line: String| {
        writeln!(stdin, "{line}").unwrap();
        serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()
    };
    let start = |text: &str, path: &std::path::Path| {
        json!({"id": text, "command": "start", "request": {"text": text, "workspacePath": path}}).to_string()
    };
    assert_eq!(send(start("make a", &world.project))["id"], "make a");
    send(start("hello", &world.project));
    let pumped = send(json!({"id": 3, "command": "pump"}).to_string())["result"].take();
    assert_eq!(
        (&pumped["counts"]["awaiting_user"], &pumped["sessions"][1]["report"]),
        (&json!(1), &json!("Hello to you."))
    );
    assert_eq!(pumped["sessions"][0]["question"], json!({"questionId": "1", "text": "Which colour?"}));
    for (line, error) in [
        (start("make b", "/usr".as_ref()), "outside the loop's workspaceRoot"),
        (json!({"command": "anser"}).to_string(), "Did you mean `answer`?"),
        (json!({"command": "answer", "session": 1, "question": 2, "text": "x"}).to_string(), "not waiting"),
        (json!({"command": "show", "session": "9"}).to_string(), "no issue 9"),
        ("{".into(), "cannot read the command"),
        ("x".repeat(3 << 20), "over 1 MiB"),
    ] {
        let answer = send(line);
        assert_eq!(answer["ok"], false);
        assert_has(&answer["error"], error);
    }

    send(start("stuck", &world.project));
    world.model.await_request("stuck", 1);
    assert_eq!(send(json!({"command": "reservations"}).to_string())["result"][0]["outcome"], "sent");
    assert_eq!(
        send(json!({"command": "answer", "session": "1", "question": "1", "text": "Blue"}).to_string())["result"]["state"],
        "queued"
    );
    // From another process, it reaches this one.
    assert_eq!(order(&world, &["cancel", "--session", "3"]).exits(0).json()["state"], "cancelled");
    drop(stdin);
    assert!(serve.wait().unwrap().success());
    assert_eq!(order(&world, &["show", "--session", "1"]).json()["state"], "completed");
    assert_has(world.model.last("Implement the request").body, "The user: Blue");
    assert_has(world.muster(&["loop", "show", "--session", "1"]).exits(66).stderr, "another loop");
}

#[test]
fn a_mistake_in_the_terms_is_named_before_anything_is_queued() {
    let world = world(json!({}));
    for (terms, error) in [
        (json!({"concurency": 2}), "Did you mean `concurrency`?"),
        (json!({"requiredCleanCycles": 9}), "from 1 to 8"),
        (json!({"budget": {"maxUsd": -1}}), "from 0 up"),
        (json!({"roles": {"tester": {"provider": "nobody", "model": "x"}}}), "the tester cannot start"),
        (json!({"acceptanceChecks": [{"name": "t", "command": " "}]}), "needs a command"),
    ] {
        set_terms(&world, terms);
        assert_has(&order(&world, &["start", "make a"]).json()["error"], error);
    }
    assert_eq!(order(&world, &["list"]).json()["sessions"], json!([]));
}

#[test]
fn a_call_in_flight_at_a_crash_is_not_repeated_but_one_that_was_stopped_goes_on() {
    let (world, gate) =
        (world(json!({"callAllowance": {"reservedUsd": 0.25, "reservedOutputTokens": 500}})), Gate::default());
    world.model.script("Explore\\n", [vec![gate.wait()], vec![gate.wait()]]);
    let start = world.spawn(&["loop", "start", "make a", "--config", "../loop.json"]);
    assert_eq!(world.model.await_request("Explore\\n", 1).body["max_tokens"], 500);
    assert_eq!(order(&world, &["list"]).json()["activeReservationsUsd"], 0.25);
    signal(&start, rustix::process::Signal::TERM);
    Output::of(start).exits(3);

    let mut pump = world.spawn(&["loop", "pump", "--config", "../loop.json"]);
    world.model.await_request("Explore\\n", 2);
    pump.kill().and(pump.wait()).unwrap();
    assert_eq!(order(&world, &["pump"]).exits(0).json()["counts"]["outcome_unknown"], 1);
    assert_eq!(world.model.requests("Explore\\n").len(), 2);
    assert_eq!(order(&world, &["reservations"]).json()[1]["outcome"], "unknown");
    assert_eq!(order(&world, &["budget"]).json()["costBasis"], "mixed");
    let session = order(&world, &["retry", "--session", "1"]).exits(0).json();
    assert_eq!(roles(&session), "facing moderator explorer implementer tester reviewer reporter");
}

#[test]
fn an_external_agent_can_take_a_role() {
    let mut world = world(json!({"roles": {"implementer": {"agent": "fake"}}}));
    world.fake_agent("echo good > theirs; reply done", "");
    assert_eq!(order(&world, &["start", "make a"]).exits(0).json()["state"], "completed");
    assert_has(world.heard(), "The explorer has spoken");
    assert_eq!(files(&world.show(1)), ["added theirs"]);
}

#[test]
fn the_workstation_queues_an_issue_takes_its_question_and_has_it_at_the_desk() {
    let world = world(json!({}));
    world.configure("checks.t = 'test -f a'\nloop.required_clean_cycles = 1");
    world.model.script("Plan\\n", [vec![text("QUESTION: Which colour?")]]);
    let mut screen = world.open_sized(160, 45, &[]);
    let _served = world.serve(&[]);
    screen.say("/budget 90 calls");
    screen.say("/loop make a");
    screen.answer("Issue 1: Which colour?", "e");
    screen.say("Blue");
    screen.sees("reporter");
    world.await_task(1, "Issue 1 completed: verified");
    assert!(!world.has("a"));
    assert_has(world.sh("muster budget show 1"), "Up to 90 calls");
    assert_lacks(world.sh("muster task list"), "tester");
    screen.say("/loop list");
    screen.sees("2 of 2");
    screen.confirm_key("\r", "[review]");
    screen.sees("a accept");
    screen.confirm_key("a", "Confirm");
    eventually(|| world.has("a"), || screen.text());
    // One from the command line reaches it too.
    world.sh("muster loop start --queue 'make b'");
    eventually(|| world.json(&["loop", "show", "--session", "2"])["state"] == "completed", || screen.text());
}

#[test]
fn twenty_issues_outlast_fifty_kills_with_no_call_sent_twice_and_no_ceiling_passed() {
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    let (mut random, mut ceiling, world) = (fastrand::Rng::with_seed(seed), 40, world(json!({})));
    println!("SEED={seed}");
    let set_ceiling = |calls: usize| {
        set_terms(&world, json!({"concurrency": 2, "requiredCleanCycles": 3, "budget": {"maxPaidCalls": calls}}))
    };
    set_ceiling(ceiling);
    (0..20).for_each(|number| drop(order(&world, &["start", "--queue", &format!("make f{number}")]).exits(0)));
    let (sent, mut kills, mut latest_us) = (|| world.model.requests(ANY_REQUEST).len(), 0, 60_000);
    loop {
        let (mut pump, before) = (world.spawn(&["loop", "pump", "--config", "../loop.json"]), sent());
        // Some fall on the start and the recovery, and the others among the calls.
        let more = usize::from(random.u8(..3) == 0);
        while kills < 50 && sent() < before + more && pump.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(random.u64(..=latest_us)));
        if kills < 50 && pump.try_wait().unwrap().is_none() {
            kills += 1;
            pump.kill().unwrap();
        }
        let ended = Output::of(pump);
        assert!(sent() <= ceiling, "{} calls under a ceiling of {ceiling}", sent());
        match ended.code {
            0 if kills == 50 => break,
            // A fast build can drain the queue first, and then ends before most kills would fall.
            0 => latest_us = 2000,
            3 => {
                assert_eq!(ended.json()["budgetBlocked"], true);
                ceiling += 60;
                set_ceiling(ceiling);
            }
            code => assert_eq!(code, -1, "{ended:?}"),
        }
    }
    let listed = order(&world, &["list"]).json();
    let count = |state: &str| listed["counts"][state].as_u64().unwrap();
    println!("{kills} kills, {} calls, ceiling {ceiling}: {}", sent(), listed["counts"]);
    assert_eq!((kills, count("completed") + count("outcome_unknown")), (50, 20), "{listed}");
    // A call is the same if it is in the same conversation, after as many replies, whatever note was added.
    let mut seen = HashSet::new();
    for request in world.model.requests(ANY_REQUEST) {
        let opening = request.messages("user")[0]["content"].to_string();
        let brief = HashSet::<_>::from_iter(
            opening
                .split("\\n")
                .map(|line| line.trim_matches('"'))
                .filter(|line| line.contains("make f") || line.contains("Round")),
        );
        let place = (
            role(&request),
            std::collections::BTreeSet::from_iter(brief.into_iter().map(String::from)),
            request.messages("assistant").len(),
        );
        assert!(seen.insert(place.clone()), "sent twice: {place:?}");
    }
    assert!(order(&world, &["budget"]).json()["paidCalls"].as_u64().unwrap() >= sent() as u64);
    world.sh("muster budget verify");
}

#[test]
fn an_issue_that_changes_nothing_fails_and_names_what_was_denied() {
    let world = world(json!({}));
    let online = call("bash", json!({"command": "echo good > a", "network": true}));
    world.model.script("Implement the request", [vec![online], vec![text("It is done.")]]);
    let session = order(&world, &["start", "make a"]).exits(2).json();
    assert_eq!((&session["state"], &session["reason"]), (&json!("failed"), &json!("no file is changed")));
    assert_has(&session["denials"][0], "use the network");
    assert_lacks(roles(&session), "tester");
}

#[test]
fn a_message_to_an_issue_that_asks_is_its_answer() {
    let world = world(json!({}));
    world.model.script("Plan\\n", [vec![text("QUESTION: Which colour?")]]);
    world.sh("muster budget set loop '70 calls' && muster loop start 'make a'");
    let mut screen = world.open_sized(160, 45, &["--resume", "1"]);
    screen.sees("Issue 1: Which colour?");
    screen.say("Blue");
    world.await_task(1, "Issue 1 completed");
    assert_has(&world.model.last("Implement the request").body, "The user: Blue");
    assert_has(world.sh("muster budget show loop"), "70 calls");
}
