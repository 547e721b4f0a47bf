//! Kills at random moments, disks and providers that fail, and long work. `make soak` runs these at length.

use crate::support::*;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

fn is_soak() -> bool {
    std::env::var_os("SOAK").is_some()
}

/// SEED repeats a soak's choices. Where exactly a kill falls is still up to the scheduler.
fn random() -> fastrand::Rng {
    let fresh = || if is_soak() { fastrand::u64(..) } else { 1 };
    let seed = std::env::var("SEED").map_or_else(|_| fresh(), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

#[track_caller]
fn assert_intact(world: &World) {
    assert_eq!(world.database().query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
}

const FILES: usize = 60;

/// A command that changes, adds and removes files, so that all of them say `number`.
fn become_generation(number: usize) -> String {
    format!("rm -rf g*; mkdir g{number}; for n in $(seq {FILES}); do echo {number} | tee f$n > g{number}/$n; done")
}

/// It fails on a mixture, and on any stray file.
#[track_caller]
fn generation(world: &World) -> usize {
    let number = world.read("f1").trim().parse().unwrap();
    let mut expected =
        Vec::from_iter((1..=FILES).flat_map(|n| [format!("f{n}:{number}"), format!("g{number}/{n}:{number}")]));
    expected.sort();
    assert_eq!(Vec::from_iter(world.sh("grep -r '' --exclude-dir=.git | LC_ALL=C sort").lines()), expected);
    assert_eq!(world.sh("ls -A | wc -l").trim(), (FILES + 2).to_string());
    number
}

/// Any that names the world's folder: a sandbox, a command in one, git or a hook.
fn strays(world: &World) -> Vec<String> {
    let read = |process: std::fs::DirEntry| {
        let [line, variables] =
            ["cmdline", "environ"].map(|part| std::fs::read(process.path().join(part)).unwrap_or_default());
        let is_ours = String::from_utf8_lossy(&[&line[..], &variables].concat()).contains(world.outside.to_str()?);
        is_ours.then(|| String::from_utf8_lossy(&line).into())
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Turn,
    Snapshot,
    Accept,
    Undo,
    Commit,
    Sync,
    UndoInPlace,
    Compaction,
    Checkpoint,
}

/// Prepares and starts it. Returns the generations that the checkout may be in afterwards.
fn begin(world: &World, work: Work, number: usize) -> (Child, [usize; 2]) {
    let (now, command) = (generation(world), become_generation(number));
    let pending = |flags: &[&str]| world.shell(&command, flags).exits(0).json()["task"].as_str().unwrap().to_owned();
    match work {
        Work::Turn => {
            let mark = format!("turn {number}.");
            world
                .model
                .script(&mark, [vec![text("So far"), bash(&command)], vec![write("f1", &format!("{number}\n"))]]);
            (world.spawn(&["run", &mark, "--check", "t=test -s f1"]), [now, number])
        }
        Work::Snapshot => {
            world.sh(&command);
            (world.spawn(&["run", "--agent", "shell", "true"]), [number; 2])
        }
        Work::Accept => (world.spawn(&["task", "accept", &pending(&["--review"])]), [now, number]),
        Work::Undo => (world.spawn(&["task", "undo", &pending(&[])]), [now, number]),
        Work::Commit => {
            world.sh("git add -A; git commit -qm mine --allow-empty");
            (world.spawn(&["task", "commit", &pending(&["--review"]), "-m", "theirs"]), [now, number])
        }
        Work::Sync => {
            let task = world.shell("echo > own", &["--review"]).exits(0).json()["task"].as_str().unwrap().to_owned();
            world.sh(&command);
            (world.spawn(&["task", "resume", &task, "true", "--review"]), [number; 2])
        }
        Work::UndoInPlace => (world.spawn(&["task", "undo", &pending(&["--in-place"])]), [now, number]),
        Work::Compaction => {
            let message = format!("{number}: {}", "some words ".repeat(400));
            (world.spawn(&["task", "resume", "1", &message, "--review"]), [now; 2])
        }
        Work::Checkpoint => (world.spawn(&["checkpoint", "create", "now"]), [now; 2]),
    }
}

#[test]
fn a_kill_at_any_moment_leaves_everything_whole() {
    use Work::*;
    let (world, mut random) = (World::new(&[]), random());
    world.configure("memory.embedder = ''\n[providers.other.models.small]\ncontext = 8192");
    world.sh(&become_generation(0));
    world.muster(&["run", "talk", "--model", "other/small"]).exits(0);
    let kinds = [Turn, Snapshot, Accept, Undo, Commit, Sync, UndoInPlace, Compaction, Checkpoint];
    let (wanted, mut numbers) = (if is_soak() { 500 } else { 2 * kinds.len() }, 1..);
    let mut lengths = kinds.map(|work| {
        let (child, began) = (begin(&world, work, numbers.next().unwrap()).0, Instant::now());
        Output::of(child).exits(0);
        began.elapsed()
    });
    let (mut kills, mut rolled_back) = (0, 0);
    while kills < wanted {
        let (index, number) = (kills % kinds.len(), numbers.next().unwrap());
        let (mut child, allowed) = begin(&world, kinds[index], number);
        std::thread::sleep(lengths[index].mul_f64(random.f64()));
        child.kill().unwrap();
        match child.wait().unwrap().code() {
            None => (kills, lengths[index]) = (kills + 1, lengths[index].mul_f64(1.05)),
            Some(_) => lengths[index] = lengths[index].mul_f64(0.8),
        }
        eventually(|| strays(&world).is_empty(), || format!("left running: {:?}", strays(&world)));

        let latest: u32 = world.database().query_row("SELECT max(id) FROM tasks", [], |row| row.get(0)).unwrap();
        let shown = world.show(if kinds[index] == Compaction { 1 } else { latest });
        assert!(allowed.contains(&generation(&world)), "{:?} {number}: {shown}", kinds[index]);
        assert_ne!(shown["state"], "working");
        rolled_back += usize::from(shown.to_string().contains("has put that back"));
        match kinds[index] {
            Sync => assert_eq!(files(&shown), ["added own"], "the user's edits are no part of the change"),
            Commit => assert_eq!(world.sh("git diff --cached --name-only; ls .git | grep lock || true"), ""),
            _ => {}
        }
        assert_intact(&world);
        world.model.take_requests();
    }
    let count =
        |table| world.database().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap();
    (1..=count("tasks")).for_each(|task| drop(world.show(task)));
    for line in world.sh("muster checkpoint list").lines() {
        world.muster(&["checkpoint", "verify", &line[..8]]).exits(0);
    }
    assert!(!is_soak() || count("summaries") > 0, "nothing was compacted");
    println!("{kills} kills, {rolled_back} in the middle of a write to the checkout; {} tasks open", count("tasks"));
}

/// With mounts of its own, which takes user namespaces, as the `full` sandbox does.
fn with_mounts(world: &World, script: &str) -> Option<String> {
    std::fs::write(world.outside.join("script"), format!("set -e; muster() {{ '{}' \"$@\"; }}\n{script}", *MUSTER))
        .unwrap();
    (cfg!(target_os = "linux") && levels().contains(&"full")).then(|| world.sh("unshare -rm bash ../script 2>&1"))
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let world = World::new(&[("a", "old\n")]);
    // What is left decides which write fails.
    let script =
        "mkdir ../disk; mount -t tmpfs -o size=16m none ../disk; cp -a . ../disk/p; cp -a $MUSTER_HOME ../disk/m
        cd ../disk/p; export MUSTER_HOME=$PWD/../m
        muster run --agent shell --review 'echo new > a; seq 100000 > b'
        for left in 0 16 64 256 700; do
            cat /dev/zero > ../filler 2> /dev/null || truncate -s -${left}K ../filler
            if muster task accept 1 2> /tmp/$$.said; then exit 1; fi
            grep -c 'Free some space' /tmp/$$.said || { cat /tmp/$$.said; exit 1; }
            rm /tmp/$$.said ../filler; test \"$(git status --short)\" = ''
        done
        muster task accept 1; cat a; wc -l < b"
            .replace("/tmp/$$.said", "$HOME/said");
    with_mounts(&world, &script).into_iter().for_each(|said| assert_has(said, "new\n100000\n"));
}

#[test]
fn a_read_only_home_is_named() {
    let world = World::new(&[]);
    world.prints("echo > a");
    let script = "mount --bind $HOME $HOME; mount -o remount,bind,ro $HOME; muster task accept 1 || echo \"exit $?\"";
    if let Some(said) = with_mounts(&world, script) {
        ["home/muster", "Read-only file system", "exit 1"].iter().for_each(|part| assert_has(&said, part));
    }
    world.muster(&["task", "accept", "1"]).exits(0);
}

#[test]
fn a_damaged_database_is_named_and_left_as_it_is() {
    for damage in [
        "echo nonsense | dd of=muster.db conv=notrunc",
        "yes | head -c 60000 | dd of=muster.db bs=4096 seek=1 conv=notrunc",
    ] {
        let world = World::new(&[]);
        world.prints("echo > a");
        world.sh("muster checkpoint create before");
        world.database().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        let before = world.sh(&format!("cd $MUSTER_HOME; {damage}; cksum muster.db"));
        for command in [&["task", "list"][..], &["run", "go"]] {
            assert_has(world.muster(command).exits(1).stderr, "-wal and -shm");
        }
        assert_eq!(world.sh("cd $MUSTER_HOME; cksum muster.db"), before);
        let restore = "muster checkpoint restore $(muster checkpoint list | head -c 8) ../new; MUSTER_HOME=../new muster task diff 1";
        assert_has(world.sh(restore), "+++ b/a");
    }
}

#[test]
fn a_deleted_workspace_is_made_again_from_the_latest_snapshot() {
    for deleted in ["agents", "agents/*/files"] {
        let world = World::new(&[]);
        world.model.script(
            "go",
            [vec![bash("echo one > a")], vec![text("FIRST")], vec![bash("cp a b")], vec![text("SECOND")]],
        );
        let mut terminal = world.open(&["go"]);
        terminal.sees("FIRST");
        terminal.rests();
        world.sh(&format!("rm -r $MUSTER_HOME/projects/*/{deleted}"));
        world.prints("echo other > stranger");
        terminal.say("again");
        terminal.sees("SECOND");
        terminal.rests();
        terminal.quit();
        assert_has(&world.show(1)["transcript"], "workspace was deleted");
        assert_eq!(files(&world.show(1)), ["added a", "added b"]);
    }
}

#[test]
fn a_moved_repository_is_named_and_its_changes_can_be_had() {
    let world = World::new(&[("a", "old\n")]);
    world.prints("echo new > a");
    let said = world.sh("here=$PWD; mv \"$here\" ../moved; cd -P .; muster task accept 1 2>&1 || true
        muster task diff 1 | git apply; cat a; git checkout -q a; mv ../moved \"$here\"");
    ["is gone", "new\n"].iter().for_each(|part| assert_has(&said, part));
    world.muster(&["task", "accept", "1"]).exits(0);
}

#[test]
fn a_provider_that_only_pings_has_stalled() {
    let world = World::new(&[]);
    world.sh("muster config set providers.claude.silence 1");
    world.model.respond(|_| {
        let gates = Vec::from_iter((0..1000).map(|_| Gate::default()));
        let steps = gates.iter().flat_map(|gate| [gate.wait(), event(json!({"type": "ping"}))]).collect();
        std::thread::spawn(move || {
            gates.iter().for_each(|gate| (gate.open(), std::thread::sleep(Duration::from_millis(100))).0)
        });
        steps
    });
    assert_has(world.muster(&["run", "go", "--model", "claude/opus"]).exits(3).stderr, "nothing came for 1 s");
    assert_eq!(world.model.requests(ANY_REQUEST).len(), 3);
}

#[test]
fn work_under_way_outlasts_an_outage() {
    let world = World::new(&[]);
    let down = vec![vec![Step::Status(503, "retry-after-ms: 1\r\n", "Down".into())]; 5];
    world.run(down.clone(), &[]).exits(3);
    assert_eq!(world.run([vec![vec![bash("true")]], down].concat(), &[]).exits(0).json()["answer"], "Done.");
}

#[test]
fn no_nonsense_from_a_provider_ends_the_process() {
    let (world, mut random) = (World::new(&[]), random());
    let protocols = ["openai-chat", "openai-responses", "anthropic", "gemini", "ollama"];
    let table = |api| {
        format!(
            "providers.p-{api} = {{ api = '{api}', base_url = 'http://127.0.0.1:{}', models.m = {{ context = 99000, input_usd_per_million = 1.0, output_usd_per_million = 1.0 }} }}\n",
            world.model.port
        )
    };
    world.configure(&String::from_iter(protocols.map(table)));
    world.model.respond(move |request| {
        let calls = [call("glob", json!({"pattern": "*"}))].into_iter().filter(|_| random.bool());
        let reply = [Step::Thinking("Hm.".into()), text("Yes.")].into_iter().chain(calls).collect();
        let mut steps = dialects::encode(&request.head, reply);
        for _ in 0..3 {
            let [from, to] = [(); 2].map(|()| random.usize(..steps.len()));
            let Step::Raw(bytes) = &steps[from] else { continue };
            let event = String::from_utf8_lossy(bytes).into_owned();
            let Some((start, end)) = event.find('{').zip(event.rfind('}')) else { continue };
            let Ok(mut value) = serde_json::from_str(&event[start..=end]) else { continue };
            spoil(&mut value, &mut random);
            let spoilt = Step::Raw(format!("{}{value}{}", &event[..start], &event[end + 1..]).into());
            steps[if random.u8(..4) == 0 { to } else { from }] = spoilt;
        }
        steps
    });
    let rounds = if is_soak() { 200 } else { 5 };
    for _ in 0..rounds {
        for run in protocols.map(|api| world.spawn(&["run", "--json", "go", "--model", &format!("p-{api}/m")])) {
            let output = Output::of(run);
            assert!([0, 3].contains(&output.code) && output.json()["task"].is_string(), "{output:?}");
        }
    }
    assert_intact(&world);
    println!("{} runs, {} spoilt replies", rounds * protocols.len(), world.model.requests(ANY_REQUEST).len());
}

#[test]
fn twenty_musters_share_one_home_and_one_checkout() {
    let world = World::new(&[]);
    let run = |number| world.spawn(&["run", "--agent", "shell", &format!("echo {number} > f{number}")]);
    Vec::from_iter((10..30).map(run)).into_iter().for_each(|run| drop(Output::of(run).exits(0)));
    assert_eq!(world.sh("cat f*"), world.sh("seq 10 29"));
    assert_intact(&world);
}

#[test]
#[cfg(target_os = "linux")]
fn eight_agents_at_length_take_no_more_memory_descriptors_or_disk() {
    let (world, rounds) = (World::new(&[("a", "")]), Arc::new(AtomicUsize::new(0)));
    world.configure("memory.embedder = ''\n[providers.other.models.small]\ncontext = 16000");
    let (counted, pause) = (rounds.clone(), if is_soak() { 1.0 } else { 0.0 });
    world.model.respond(move |request| {
        let step = || {
            let number = counted.fetch_add(1, Ordering::Relaxed);
            bash(&format!("echo {} > a; seq {number} {}; sleep {pause}", number % 10, number + 200))
        };
        [text("Some **more** words.")].into_iter().chain(request.opens_with(ANY_TURN).then(step)).collect()
    });
    let mut terminal = world.open(&["--model", "other/small"]);
    for number in 1..=8 {
        terminal.press(NEW);
        terminal.say(&format!("keep going {number}"));
        world.await_task(number, "Some **more**");
    }
    let sample = || {
        let (began, until) = (Instant::now(), rounds.load(Ordering::Relaxed) + 200);
        while rounds.load(Ordering::Relaxed) < until || (is_soak() && began.elapsed().as_secs() < 600) {
            let before = rounds.load(Ordering::Relaxed);
            eventually(|| rounds.load(Ordering::Relaxed) > before, || terminal.text());
            world.model.take_requests();
            terminal.forget_output();
        }
        let each = |command: &str| {
            let of = |pid: &rustix::process::Pid| world.sh(&format!("cd /proc/{}; {command}", pid.as_raw_nonzero()));
            let numbers = world.processes().iter().map(of).collect::<Vec<_>>();
            numbers.iter().map(|number| number.trim().parse::<usize>().unwrap()).sum::<usize>()
        };
        let kilobytes = |path| {
            world
                .sh(&format!("du -kc $MUSTER_HOME/{path} 2> /dev/null | tail -1 | cut -f1"))
                .trim()
                .parse::<usize>()
                .unwrap()
        };
        let memory = each("awk '/RssAnon/ {print $2}' status");
        [rounds.load(Ordering::Relaxed), memory, each("ls fd | wc -l"), kilobytes("projects"), kilobytes("muster.db*")]
    };
    let samples = [(); 3].map(|()| sample());
    println!("Rounds, memory in kB, descriptors, workspaces and snapshots in kB, database in kB: {samples:?}");
    let [_, [_, memory, descriptors, disk, _], last] = samples;
    assert!(last[1] < memory + 8000 && last[2] < descriptors + 24 && last[3] < disk + 500, "{samples:?}");
}

#[test]
fn a_refusal_that_breaks_off_still_gives_its_reason() {
    let reason = json!({"error": {"message": "No such model"}}).to_string();
    let unfinished = Step::Status(400, "transfer-encoding: chunked\r\n", format!("{:x}\r\n{reason}\r\n", reason.len()));
    assert_has(World::new(&[]).run([vec![unfinished]], &[]).exits(3).stderr, "No such model");
}
