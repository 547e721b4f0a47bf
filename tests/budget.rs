//! Ceilings, spending, receipts and the comparison of two runs.

use crate::support::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

fn steps(count: usize) -> impl Iterator<Item = Vec<Step>> {
    (0..count).map(|number| vec![call("glob", json!({"pattern": format!("{number}")}))])
}

#[test]
fn eight_processes_share_the_days_dollars_though_the_server_charges_all_that_it_may() {
    let world = World::new(&[]);
    world.configure("budget.day.usd = 0.5");
    let charged = Arc::new(AtomicU64::new(0));
    let counter = charged.clone();
    world.model.respond(move |request| {
        let (input, output) =
            (request.body.to_string().len() as u64 / 2, request.body["max_tokens"].as_u64().unwrap() - 1);
        counter.fetch_add(input * 3 + output * 15, Ordering::SeqCst);
        billed(json!({"prompt_tokens": input, "completion_tokens": output}))
    });
    let runs = [(); 8].map(|()| world.spawn(&["run", "go"])).map(Output::of);
    let refused = Vec::from_iter(runs.iter().filter(|run| run.code == 3));
    assert!(runs.iter().all(|run| [0, 3].contains(&run.code)) && (1..8).contains(&refused.len()), "{runs:?}");
    assert_has(&refused[0].stderr, "the ceiling of $0.50 for today");
    let micro_usd = charged.load(Ordering::SeqCst);
    assert!((470_000..=500_000).contains(&micro_usd), "{micro_usd}");
    let day = world.json(&["budget"]);
    assert_eq!((&day["chargedUsd"], &day["costBasis"]), (&json!(micro_usd as f64 / 1e6), &json!("estimated")));
}

#[test]
fn sub_agents_wait_for_each_others_reservations_so_that_a_small_ceiling_serves() {
    let world = World::new(&[]);
    let parts = Vec::from_iter((0..6).map(|number| delegate(&format!("part {number}"))));
    world.run([parts], &["--max-usd", "0.04"]).exits(0);
    assert_eq!(world.model.last("go").results().iter().filter(|it| it.contains("finished")).count(), 6);
    assert_eq!(world.json(&["budget", "show", "3"])["paidCalls"], 8);
}

#[test]
fn calls_and_tokens_have_ceilings_too_which_can_be_raised_while_the_task_runs_or_after() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.configure("budget.task.calls = 2");
    world.model.script("go", [vec![gate.wait(), bash("true")]].into_iter().chain(steps(20)));
    let run = world.spawn(&["run", "go"]);
    world.model.await_request("go", 1);
    assert_has(world.sh("muster budget set 1 '4 calls'"), "Up to 4 calls");
    gate.open();
    assert_has(Output::of(run).exits(3).stderr, "the ceiling of 4 calls for task 1, with 4 calls spent");
    assert_eq!(world.model.requests("go").len(), 4);
    world.muster(&["task", "resume", "1", "--max-calls", "5"]).exits(3);
    assert_eq!(world.model.take_requests().len(), 5);

    world.run([], &["--max-tokens", "7000"]).exits(0);
    assert!(world.model.last("go").body["max_tokens"].as_u64().unwrap() < 3500);
    // Digits take a token each.
    assert_has(world.muster(&["run", &"1".repeat(4000), "--max-tokens", "7000"]).exits(3).stderr, "7000 tokens");
    assert_eq!(world.model.take_requests().len(), 1);

    world.put(".muster.toml", "budget.task.calls = 99");
    assert_has(world.sh("muster trust; muster run hello 2>&1"), "Ignored in .muster.toml: budget");
    assert_has(world.muster(&["budget", "set", "day", "lots"]).exits(64).stderr, "is no amount");
    assert_eq!(
        world.json(&["budget", "set", "day", "2.5", "1M tokens"])["ceilings"],
        json!({"usd": 2.5, "tokens": 1_000_000})
    );
    assert_eq!(world.json(&["budget", "set", "day", "off"])["ceilings"], json!({}));
}

#[test]
fn a_call_in_flight_at_a_crash_keeps_its_reservation_and_holds_up_nobody() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.configure("budget.day.calls = 1");
    world.model.script("go", [vec![gate.wait()]]);
    let mut run = world.spawn(&["run", "go"]);
    world.model.await_request("go", 1);
    let waiting = world.spawn(&["run", "second"]);
    world.await_task(2, "second");
    assert_eq!(world.json(&["budget"])["activeReservations"], 1);
    run.kill().and(run.wait()).unwrap();
    Output::of(waiting).exits(3);
    let day = world.json(&["budget"]);
    assert_eq!(
        (&day["paidCalls"], &day["activeReservations"], &day["costBasis"]),
        (&json!(1), &json!(0), &json!("reserved"))
    );
    assert!(day["chargedUsd"].as_f64().unwrap() > 0.12);
    assert_has(world.sh("muster budget receipts; muster budget verify"), "unknown: $0.");
    assert_eq!(world.model.take_requests().len(), 1);
}

#[test]
fn the_workstation_pauses_at_a_ceiling_and_asks() {
    let world = World::new(&[]);
    world.configure("budget.day.calls = 3");
    world.model.script("go", steps(20));
    let mut screen = world.open(&[]);
    screen.say("/budget 1 call");
    screen.sees("each task that you start");
    screen.say("go");
    screen.answer("ceiling of 1 call for task 1", "1");
    screen.sees("ceiling of 2 calls for task 1");
    // Raised from elsewhere, it asks no longer.
    world.sh("muster budget set 1 '$3' '50 calls'");
    screen.answer("ceiling of 3 calls for today", "1");
    screen.answer("ceiling of 6 calls for today", "2");
    screen.sees("Wait for midnight");
    screen.sees("~$0.0036 / $3.00");
    assert_eq!(world.model.requests("go").len(), 6);
    screen.say("/budget");
    screen.sees("For today: $0.0036 estimated; 6 calls; 720 tokens measured. Up to 6 calls a day.");
    assert_has(std::fs::read_to_string(world.config_file()).unwrap(), "calls = 3");
}

#[test]
fn an_external_agent_is_stopped_by_its_reports_and_without_any_muster_says_so() {
    let (mut world, sleeper) = (World::new(&[]), Sleeper::new());
    let report = r#"spend() { update "\"sessionUpdate\":\"usage_update\",\"used\":1,\"size\":9,\"cost\":{\"amount\":$1,\"currency\":\"USD\"}"; }"#;
    world.fake_agent(&format!("{report}\nspend 0.6; reply working; spend 1.2; {sleeper}"), "");
    let run = world.muster(&["run", "--agent", "fake", "--max-usd", "1", "go"]).exits(3);
    assert_has(&run.stderr, "may overshoot by one report");
    assert_has(&run.stderr, "the ceiling of $1.00 for task 1, with $1.20 spent");
    sleeper.await_count(0);
    let prompts = || world.heard().matches("session/prompt").count();
    world.muster(&["task", "resume", "1"]).exits(3);
    assert_eq!(prompts(), 1);

    world.play("turn", "reply done");
    let run = world.muster(&["run", "--agent", "fake", "--max-usd", "1", "go"]).exits(0);
    assert_has(run.stderr, "Muster cannot enforce dollars: fake reported no usage");
    let spent = world.json(&["budget", "show", "2"]);
    assert_eq!((&spent["chargedUsd"], &spent["costBasis"]), (&Value::Null, &json!("unknown")));
}

#[test]
fn a_saving_is_claimed_only_between_measured_runs_that_passed_the_same_checks() {
    let world = World::new(&[]);
    let usage =
        |tokens: u32, cost: Value| billed(json!({"prompt_tokens": tokens, "completion_tokens": 10, "cost": cost}));
    world.run([usage(900, json!(0.5))], &["--check", "t=true"]).exits(0);
    world.run([usage(400, json!(0.2))], &["--check", "t=true"]).exits(0);
    world.run([usage(300, Value::Null)], &["--check", "t=true"]).exits(0);
    world.run([usage(100, json!(0.1))], &["--check", "t=test 1"]).exits(0);
    world.run([usage(100, json!(0.1))], &["--check", "t=false", "--repairs", "0"]).exits(2);
    world.run([billed(Value::Null)], &["--check", "t=true", "--model", "other/x"]).exits(0);
    for (candidate, usd, tokens, reason) in [
        ("2", json!(0.3), json!(500), ""),
        ("3", Value::Null, json!(600), "not all of task 3's receipts are measured"),
        ("4", Value::Null, Value::Null, "they passed different checks"),
        ("5", Value::Null, Value::Null, "task 5 did not finish with its checks passed"),
        ("6", Value::Null, Value::Null, "not all of task 6's receipts are measured"),
    ] {
        let answer = world.json(&["budget", "compare", "1", candidate]);
        assert_eq!((&answer["savedUsd"], &answer["savedTokens"]), (&usd, &tokens), "{answer}");
        assert_eq!(answer["reason"].as_str().unwrap_or_default(), reason);
        assert_eq!(answer["status"], if usd.is_null() { "unavailable" } else { "measured" });
    }
    assert_eq!(world.show(1)["modelEvidence"]["costBasis"], "measured");
    let by_model = world.sh("muster budget spending --by model");
    assert_has(&by_model, "mock/mock  $0.90 measured + $0.0010 estimated; 5 calls; 1850 tokens measured");
    assert_has(&by_model, "other/x    1 call of unknown price");
    assert_eq!(world.json(&["budget", "spending", "--by", "task"])[0]["task"], "1");
    assert_eq!(world.json(&["budget", "spending"])[0]["costBasis"], "mixed");
}

#[test]
fn the_chain_of_receipts_shows_each_kind_of_tampering() {
    let signed = |world: &World, key: &str, flags: &str| {
        world.sh(&format!("MUSTER_RECEIPT_KEY={key} muster budget verify {flags} || echo exit $?"))
    };
    let mut world = World::new(&[]);
    world.run([], &[]).exits(0);
    world.set_variable("MUSTER_RECEIPT_KEY", "secret");
    assert_lacks(world.results(vec![bash("env")], &[]).concat(), "secret");
    world.run(steps(1), &[]).exits(0);
    assert_has(signed(&world, "secret", ""), "receipt 1 is not signed");
    assert_has(signed(&world, "secret", "--signed-from 2"), "The chain of 5 receipts holds. The key confirms 4");
    assert_has(signed(&world, "other", "--signed-from 2"), "receipt 2 was not signed with this key");
    assert_has(signed(&world, "", ""), "No signature was checked");

    // Anyone can check it, by the manual.
    let script = "import hashlib, hmac, json, sys\nlast = ''\nfor r in json.load(sys.stdin):\n  last = hashlib.sha256((last + r['body']).encode()).hexdigest()\n  \
                  assert last == r['hash']\nassert r['mac'] == hmac.new(b'secret', last.encode(), 'sha256').hexdigest()\nprint(last)";
    let head = world.sh(&format!("muster budget receipts --json | python3 -c \"{script}\""));
    for (forgery, fault) in [
        ("DELETE FROM calls WHERE receipt = 5", "no receipt has the hash"),
        ("UPDATE calls SET receipt = NULL WHERE receipt = 4", "call 4 has no receipt"),
        ("UPDATE calls SET cost = 1 WHERE receipt = 3", "receipt 3 does not match its hash"),
        ("DELETE FROM calls WHERE receipt = 2", "receipt 2 is missing"),
    ] {
        world.database().execute(forgery, []).unwrap();
        let said = signed(&world, "secret", &format!("--signed-from 2 --head {}", head.trim()));
        assert!(said.contains(fault) && said.contains("exit 2"), "{said}");
    }
}
