//! A workstation outlives its terminal, and works beside other Musters.

use crate::support::*;
use rustix::process::Signal;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

/// A turn that has written a file and streamed a few words, and waits.
fn halfway(world: &World, rest: Vec<Step>) -> Gate {
    let gate = Gate::default();
    let first =
        [vec![write("a.txt", "kept\n")], [vec![text("Halfway thr"), gate.wait(), text("ough.")], rest].concat()];
    world.model.script("go", first.into_iter().chain([vec![text("Finished.")]]));
    gate
}

#[test]
fn d3_after_a_hang_up_the_work_goes_on_and_all_is_as_it_was() {
    let world = World::new(&[]);
    let gate = halfway(&world, vec![call("bash", json!({"command": "true", "network": true}))]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("Halfway thr");
    terminal.press("half a thought");
    terminal.sees("half a thought");
    terminal.signal(Signal::HUP);
    terminal.ends();

    let mut terminal = world.open(&[]);
    ["Halfway thr", "+ kept", "› half a thought", "Working"].iter().for_each(|part| terminal.sees(part));
    gate.open();
    ["Halfway through.", "wants to use the network"].iter().for_each(|part| terminal.sees(part));
    terminal.signal(Signal::HUP);
    terminal.ends();
    world.await_processes(1);

    let mut terminal = world.open(&["attach"]);
    terminal.answer("wants to use the network", "y");
    ["Finished.", "› half a thought"].iter().for_each(|part| terminal.sees(part));
    assert_eq!(world.model.requests("go").len(), 3);
    terminal.loses("esc stop");
    terminal.quit();
    world.await_processes(0);
    assert_has(world.muster(&["attach"]).exits(1).stderr, "none was left");
}

#[test]
fn a_detached_process_ends_with_its_work_and_attaching_reopens_it_from_anywhere() {
    let mut world = World::new(&[]);
    let gate = halfway(&world, vec![]);
    let mut terminal = world.open(&["--model", "mock/mock", "go"]);
    terminal.sees("Halfway thr");
    terminal.press(NEW);
    terminal.press("for later\x11");
    terminal.sees("Stop 1 working task and quit?");
    terminal.press("\t\r");
    assert_eq!(terminal.ends(), 0);
    terminal.sees("Detached, with 1 task at work");
    gate.open();
    world.await_processes(0);
    assert_eq!(world.show(1)["answer"], "Halfway through.");

    world.project = world.home.clone();
    let mut terminal = world.open(&["attach"]);
    ["my projèct", "› for later", "1 go"].iter().for_each(|part| terminal.sees(part));
    terminal.press(NEXT_TASK);
    ["Halfway through.", "+ kept"].iter().for_each(|part| terminal.sees(part));
}

#[test]
fn attaching_displaces_a_screen_that_still_seems_to_be_there_and_quitting_stops_the_work() {
    let world = World::new(&[]);
    let _gate = halfway(&world, vec![]);
    let mut first = world.open(&["go"]);
    first.sees("Halfway thr");
    let mut second = world.open(&["attach"]);
    assert_eq!(first.ends(), 0);
    first.sees("Another terminal has attached");
    second.sees("Halfway thr");
    second.confirm_key(QUIT, "Stop 1 working task and quit?");
    assert_eq!(second.ends(), 0);
    world.await_processes(0);
    assert_eq!(world.show(1)["state"], "stopped");
}

#[test]
fn after_attaching_git_has_the_new_login_and_the_new_terminal() {
    let mut world = World::new(&[]);
    world.set_variable("SSH_AUTH_SOCK", "/old/agent");
    world.set_variable("DISPLAY", ":old");
    let hook = "#!/bin/sh\n(: < /dev/tty) || exit 1\nprintf 'Passphrase: ' > /dev/tty; read -r word < /dev/tty\necho \"$word $SSH_AUTH_SOCK [$DISPLAY]\" > ../seen\n";
    world.put(".git/hooks/pre-commit", hook);
    world.sh("chmod +x .git/hooks/pre-commit");
    world.put(".git/hooks/pre-commit", hook.replace("../seen", &format!("'{}/seen'", world.outside.display())));
    let gate = halfway(&world, vec![]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("Halfway thr");
    terminal.say("/detach");
    terminal.ends();

    world.variables.retain(|(name, _)| name != "DISPLAY");
    world.set_variable("SSH_AUTH_SOCK", "/new/agent");
    let mut terminal = world.open(&["attach"]);
    terminal.sees("Halfway thr");
    gate.open();
    terminal.rests();
    terminal.say("/commit Keep it");
    terminal.sees("esc later");
    terminal.press("y");
    terminal.sees("Passphrase:");
    terminal.say("sesame");
    terminal.sees("Committed 1 file");
    assert_eq!(world.read("../seen"), "sesame /new/agent []\n");
}

#[test]
fn a_run_beside_the_workstation_shows_in_it_and_takes_its_commands() {
    let world = World::new(&[]);
    let (gate, mut terminal) = (halfway(&world, vec![]), world.open(&[]));
    let child = world.spawn(&["run", "--json", "go"]);
    terminal.sees("1 go");
    terminal.press(NEXT_TASK);
    terminal.sees("Halfway thr");
    let mut later = world.open(&["--resume", "1"]);
    ["Halfway thr", "+ kept"].iter().for_each(|part| later.sees(part));
    later.quit();
    terminal.say("and hurry");
    world.await_task(1, "and hurry");
    gate.open();
    assert_eq!(Output::of(child).exits(0).json()["answer"], "Finished.");
    ["Halfway through.", "Finished."].iter().for_each(|part| terminal.sees(part));
    terminal.confirm("/accept", "Accept 1 file");
    terminal.sees("Accepted 1 file");
}

#[test]
fn a_run_that_is_stopped_from_outside_has_failed_and_applies_nothing() {
    let world = World::new(&[]);
    let (_gate, child) = (halfway(&world, vec![]), world.spawn(&["run", "--json", "go", "--accept", "failed"]));
    world.await_task(1, "Halfway thr");
    assert_has(world.muster(&["task", "diff", "1"]).exits(0).stderr, "still at work");
    world.open(&["--resume", "1"]).sees("+ kept");
    world.muster(&["task", "stop", "1"]).exits(0);
    let report = Output::of(child).exits(3).json();
    assert_eq!((&report["sessionOk"], world.has("a.txt")), (&json!(false), false));
}

#[test]
fn ctrl_z_does_not_freeze_a_task_and_a_killed_workstation_gives_the_terminal_back() {
    let world = World::new(&[]);
    let (_gate, mut terminal) = (halfway(&world, vec![]), world.open(&["go"]));
    terminal.sees("Halfway thr");
    terminal.press("\x1a");
    terminal.sees("Detached, with 1 task at work");
    terminal.ends();
    world.kill_all();
    world.await_processes(0);

    let mut terminal = world.open(&[]);
    let is_child = |pid: &rustix::process::Pid| {
        world.sh(&format!("ps -o ppid= -p {}", pid.as_raw_pid())).trim() != std::process::id().to_string()
    };
    // The first frame comes before the fork.
    world.await_processes(2);
    rustix::process::kill_process(world.processes().into_iter().find(is_child).unwrap(), Signal::KILL).unwrap();
    assert_eq!(terminal.ends(), 137);
    terminal.sees("Muster was killed");
    eventually(|| !terminal.emulator.lock().unwrap().screen().alternate_screen(), || "the screen stayed".into());
}

#[test]
fn task_commands_reach_a_task_that_the_workstation_has_open() {
    let world = World::new(&[]);
    let (_gate, terminal) = (halfway(&world, vec![]), world.open(&["go"]));
    terminal.sees("Halfway thr");
    assert_has(world.muster(&["task", "resume", "1", "more"]).exits(1).stderr, "muster task steer 1");
    world.muster(&["task", "stop", "1"]).exits(0);
    terminal.sees("Stopped.");
    world.muster(&["task", "accept", "1"]).exits(0);
    terminal.sees("Accepted 1 file");
    world.muster(&["task", "resume", "1", "more"]).exits(0);
    terminal.sees("Finished.");
    world.muster(&["task", "commit", "1", "-m", "From outside"]).exits(0);
    terminal.sees("Committed 1 file");
    assert_has(world.muster(&["task", "steer", "1", "late"]).exits(1).stderr, "is not working");
}

#[test]
fn a_second_workstation_answers_the_firsts_requests_and_sees_it_die() {
    let world = World::new(&[]);
    let asks = || vec![call("bash", json!({"command": "true", "network": true}))];
    world.model.script("go", [asks(), asks()]);
    let first = world.open(&["go"]);
    first.sees("wants to use the network");
    let mut second = world.open(&["--resume", "1"]);
    second.answer("wants to use the network", "y");
    world.model.await_request("go", 2);
    second.sees("wants to use the network");
    first.crash();
    second.sees("Muster ended during this turn");
    second.loses("wants to use the network");
}

#[test]
fn a_dead_musters_task_is_recovered_though_its_lock_outlasts_its_socket() {
    let world = World::new(&[]);
    world.model.script("go", [vec![call("bash", json!({"command": "true", "network": true}))]]);
    let first = world.open(&["go"]);
    first.sees("wants to use the network");
    let second = world.open(&["--resume", "1"]);
    second.sees("wants to use the network");

    second.suspend(&world);
    first.crash();
    let lock = std::fs::File::open(world.home.join("muster/locks/task-1")).unwrap();
    eventually(|| lock.try_lock().is_ok(), || "the task stayed locked".into());
    second.resume();
    second.loses("wants to use the network");
    // Its first try leaves no sign to wait for.
    assert!(!second.has_within("Muster ended during this turn", 1));
    lock.unlock().unwrap();
    second.sees("Muster ended during this turn");
}

/// A workstation that is suspended while it shows a run, which then has more to tell than a socket holds.
fn suspended_beside_a_run(world: &World, last: Vec<Step>) -> (Terminal, std::process::Child) {
    let (gate, look) = (Gate::default(), |n: u32| call("glob", json!({"pattern": n.to_string()})));
    let rounds = (0..30).map(|round| Vec::from_iter((0..30).map(|n| look(30 * round + n))));
    world.model.script("go", [vec![gate.wait(), bash("true")]].into_iter().chain(rounds).chain([last]));
    let mut terminal = world.open(&["--agent", "shell", "touch a"]);
    terminal.sees("● unverified");
    let run = world.spawn(&["run", "go"]);
    terminal.sees("2 go");
    terminal.press(NEXT_TASK);
    terminal.sees("› go");
    terminal.suspend(world);
    gate.open();
    world.model.await_request("go", 32);
    (terminal, run)
}

#[test]
fn a_suspended_workstation_is_not_waited_for_and_catches_up_with_a_run() {
    let (world, end) = (World::new(&[]), Gate::default());
    let (terminal, run) = suspended_beside_a_run(&world, vec![text("Nearly thr"), end.wait(), text("ough.")]);
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "another Muster is suspended");
    terminal.resume();
    terminal.sees("Nearly thr");
    end.open();
    terminal.sees("Nearly through.");
    Output::of(run).exits(0);
    terminal.rests();
}

#[test]
fn a_suspended_workstation_catches_up_with_a_run_that_has_ended() {
    let world = World::new(&[]);
    let (terminal, run) = suspended_beside_a_run(&world, vec![text("All through.")]);
    Output::of(run).exits(0);
    terminal.resume();
    terminal.sees("All through.");
    terminal.rests();
}

#[test]
fn what_several_musters_did_during_a_suspension_ends_as_the_store_has_it() {
    let world = World::new(&[]);
    let mut terminal = world.open(&["--agent", "shell", "touch a"]);
    terminal.sees("● unverified");
    terminal.suspend(&world);
    let looks = (0..40).map(|n| call("glob", json!({"pattern": n.to_string()})));
    world.run([looks.collect(), vec![write("b", "")]], &["--review"]).exits(0);
    world.muster(&["task", "accept", "2"]).exits(0);
    terminal.resume();
    terminal.sees("2 go");
    terminal.press(NEXT_TASK);
    ["Done.", "Accepted 1 file"].iter().for_each(|part| terminal.sees(part));
    terminal.loses("Diff · 1 file");
}

#[test]
fn commands_work_on_after_thousands_have_called_a_suspended_workstation() {
    let world = World::new(&[]);
    let terminal = world.open(&["--agent", "shell", "touch a"]);
    terminal.sees("● unverified");
    terminal.suspend(&world);
    let socket = world.sh("echo \"$MUSTER_HOME\"/processes/*.sock");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    while runtime.block_on(tokio::net::UnixStream::connect(socket.trim())).is_ok() {}
    world.shell("touch b", &[]).exits(0);
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "does not answer");
}

#[test]
fn only_attach_returns_to_a_workstation_without_a_sandbox() {
    let world = World::new(&[]);
    let _gate = halfway(&world, vec![]);
    let mut terminal = world.open(&["--no-sandbox", "go"]);
    terminal.sees("Halfway thr");
    terminal.say("/detach");
    terminal.ends();
    let mut other = world.open(&["--agent", "shell", "echo x > direct"]);
    other.sees("● unverified");
    assert_lacks(other.text(), "sandbox: none");
    other.quit();
    world.open(&["attach"]).sees("sandbox: none");
}

#[test]
fn a_draft_survives_a_crash() {
    let world = World::new(&[]);
    let mut terminal = world.open(&[]);
    terminal.press("long in the making");
    let is_saved =
        || world.database().query_row("SELECT 1 FROM desks WHERE record LIKE '%making%'", [], |_| Ok(())).is_ok();
    eventually(is_saved, || "the draft was never saved".into());
    world.kill_all();
    world.await_processes(0);
    world.open(&[]).sees("› long in the making");
}

#[test]
fn the_socket_is_the_users_alone_and_no_sandbox_can_use_it() {
    let mut world = World::new(&[]);
    let deep = world.home.join("d".repeat(120));
    std::fs::create_dir(&deep).unwrap();
    world.set_variable("MUSTER_HOME", deep.display());
    let mut terminal = world.open(&[]);
    let folder = deep.join("processes");
    let entries =
        || Vec::from_iter(std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    let is_final = |path: &std::path::PathBuf| !path.file_name().unwrap().as_encoded_bytes().starts_with(b".");
    eventually(
        || deep.join("muster.db").exists() && entries().into_iter().filter(is_final).count() == 2,
        || format!("{:?}", entries()),
    );
    assert!(entries().iter().chain([&folder]).all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0));

    let (open, socket) =
        (std::fs::File::open(&folder).unwrap(), entries().into_iter().find(|it| it.extension().is_some()).unwrap());
    let greet = |secret: &Value| {
        let short = format!(
            "/proc/self/fd/{}/{}",
            std::os::fd::AsRawFd::as_raw_fd(&open),
            socket.file_name().unwrap().display()
        );
        let (mut stream, mut answer) = (std::os::unix::net::UnixStream::connect(short).unwrap(), [0; 17]);
        writeln!(stream, "{}", json!({"secret": secret, "purpose": "Owner"})).unwrap();
        stream.read_exact(&mut answer).map(|()| answer).ok()
    };
    let presence: Value = serde_json::from_slice(&std::fs::read(socket.with_extension("")).unwrap()).unwrap();
    assert_eq!((greet(&json!("guess")), greet(&presence["secret"])), (None, Some(*br#"{"Admitted":true}"#)));
    for level in levels() {
        std::fs::write(deep.join("config.toml"), format!("sandbox.level = '{level}'")).unwrap();
        assert_lacks(
            world.prints(&format!("cat {} || true", socket.with_extension("").display())),
            presence["secret"].as_str().unwrap(),
        );
    }
    terminal.quit();
    assert_eq!(entries(), Vec::<std::path::PathBuf>::new());
}
