//! The targets for large inputs. With SCALE=10, each input is ten times the size.

use crate::inputs::{self, LAST_WORD, STREAM_SECONDS};
use crate::probe::{Probe, end_all, memory_mib};
use crate::support::*;
use crate::{figure, heading, median, millis, percentile, row};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

pub fn scaled(size: usize) -> usize {
    (size as f64 * std::env::var("SCALE").map_or(1.0, |factor| factor.parse().unwrap())) as usize
}

pub fn run(only: &str) {
    heading(&["Work", "Muster", "Target", "Beside"]);
    let parts: [(&str, fn()); 6] = [
        ("files", files),
        ("packages", packages),
        ("diff", diff),
        ("resume", resume),
        ("agents", agents),
        ("search", search),
    ];
    parts.iter().filter(|(name, _)| name.contains(only)).for_each(|(_, measure)| (measure(), end_all()).1);
}

/// From the start of `muster run`: until the first request, and until the second, which follows one command.
fn first_command(world: &World) -> [f64; 2] {
    let (began, arrivals) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let noted = arrivals.clone();
    world.model.respond(move |request| {
        noted.lock().unwrap().push(began.elapsed().as_secs_f64() * 1000.0);
        vec![if request.results().is_empty() { bash("true") } else { text("Done.") }]
    });
    world.muster(&["run", "go"]).exits(0);
    arrivals.lock().unwrap()[..].try_into().unwrap()
}

fn files() {
    let (count, mut number) = (scaled(49_000).next_multiple_of(1000) + scaled(1000), 0..);
    let world = inputs::repository(count);
    let git =
        median(3, || millis(|| world.sh(&format!("git worktree add -q --detach ../tree{}", number.next().unwrap()))));
    first_command(&world);
    world.sh("sync");
    let ready = median(5, || first_command(&world)[1]);
    row(
        &format!("A ready workspace from the pool, {count} files, ms"),
        ready,
        git / 5.0,
        &format!("`git worktree add`: {}", figure(git)),
    );

    world.sh("echo edit >> part0/unit0/file0.rs; sleep 1; git status");
    let git = median(5, || millis(|| world.sh("git status --short; git diff")));
    // Each save holds the time at which it was made.
    let saves =
        "sleep 2; for n in 1 2 3 4 5 6 7; do echo saved$n=$(date +%s%6N) > part0/unit1/file20.rs; sleep 1; done";
    world.model.script("save", [vec![bash(saves)], vec![text(LAST_WORD)]]);
    let (mut probe, epoch) = (Probe::open(&world, &[&MUSTER, "save"]), SystemTime::UNIX_EPOCH.elapsed().unwrap());
    sleep(Duration::from_secs(10));
    probe.sees(probe.started, LAST_WORD);
    let delay = |number| {
        let mark = format!("+ saved{number}=");
        let (at, text) = probe.frames.iter().find(|(_, text)| text.contains(&mark))?;
        let saved = Duration::from_micros(text.split(&mark).nth(1)?[..16].parse().ok()?);
        Some((epoch + (*at - probe.started) - saved).as_secs_f64() * 1000.0)
    };
    let delay = percentile((1..=7).filter_map(delay), 0.5);
    row(
        "From a saved file to the updated diff, ms",
        delay,
        git / 2.0,
        &format!("`git status` and `git diff`: {}", figure(git)),
    );
}

fn packages() {
    let world = World::new(&[(".gitignore", "node_modules\n"), ("package.json", "{}")]);
    inputs::fill(&world.project.join("node_modules"), scaled(50_000), 20_000);
    world.sh("sync");
    let git = millis(|| world.sh("git worktree add -q --detach ../tree && cp -a node_modules ../tree"));
    world.sh("sync");
    let [asked, ready] = first_command(&world);
    let beside = format!("`git worktree add` and `cp -a`. The first request left after {}.", figure(asked));
    row(&format!("A first workspace with {} MB of `node_modules`, ms", scaled(1000)), ready, git, &beside);
}

/// Real code: every file is rewritten, or new.
fn diff() {
    let (mut lines, mut sources) = (0, Vec::new());
    for text in
        inputs::real_files(".rs").iter().cycle().step_by(7).filter_map(|file| std::fs::read_to_string(file).ok())
    {
        lines += text.lines().count();
        sources.push(text);
        if lines >= scaled(100_000) {
            break;
        }
    }
    let world = World::new(&[]);
    sources.iter().enumerate().for_each(|(number, text)| world.put(&format!("../new/source{number:04}.rs"), text));
    world
        .muster(&[
            "run",
            "--agent",
            "shell",
            "--review",
            "--no-sandbox",
            &format!("cp '{}'/new/* .", world.outside.display()),
        ])
        .exits(0);
    let open = || {
        let mut probe = Probe::open(&world, &[&MUSTER, "--resume", "1"]);
        (probe.sees(probe.started, "    1 + "), probe)
    };
    let opening = median(5, || (open().0, end_all()).0);
    row(
        &format!("Opening a diff of {lines} lines, from the program's start, ms"),
        opening,
        50.0,
        &format!("{} files", sources.len()),
    );
    let mut probe = open().1;
    probe.press(REVIEW);
    sleep(Duration::from_secs(1));
    let keys = ["\x1b[6~"; 100].into_iter().chain(["\x1b[B"; 100]).chain(["\x1b[F"]).chain([PAGE_UP; 100]);
    let pressed = Vec::from_iter(keys.map(|key| (probe.press(key), sleep(Duration::from_millis(30))).0));
    probe.replay();
    let shown =
        |key: &Instant| probe.frames.iter().find(|(at, _)| at > key).map(|(at, _)| (*at - *key).as_secs_f64() * 1000.0);
    let delays = Vec::from_iter(pressed.iter().filter_map(shown).filter(|delay| *delay < 30.0));
    row(
        "A scroll step in it, p99 ms",
        percentile(delays.clone(), 0.99),
        2.0,
        &format!("median {}", figure(percentile(delays, 0.5))),
    );
}

fn resume() {
    let [short, long] = [2, scaled(100_000)].map(|items| {
        let world = World::new(&[]);
        inputs::conversation(&world, items);
        let open = || {
            let mut probe = Probe::open(&world, &[&MUSTER, "--resume", "1"]);
            (
                [probe.sees(probe.started, LAST_WORD), (sleep(Duration::from_millis(500)), memory_mib("Pss")).1],
                end_all(),
            )
                .0
        };
        let runs = Vec::from_iter(std::iter::repeat_with(open).take(5));
        [0, 1].map(|figure| percentile(runs.iter().map(|run| run[figure]), 0.5))
    });
    row(
        &format!("Resuming a conversation of {} items, ms", scaled(100_000)),
        long[0],
        50.0,
        &format!("of one turn: {}", figure(short[0])),
    );
    row("Its memory, MiB", long[1], short[1] * 1.1, &format!("of one turn: {}", figure(short[1])));
}

fn agents() {
    let world = World::new(&[("README.md", "# Demo\n")]);
    world.model.script(
        "split",
        [Vec::from_iter((0..10).map(|number| delegate(&format!("part {number}")))), vec![text("All are back.")]],
    );
    world.model.respond(inputs::stream);
    let mut probe = Probe::open(&world, &[&MUSTER, "split"]);
    sleep(Duration::from_secs(2));
    let mut memory = 0.0;
    let delays = probe.echoes(STREAM_SECONDS - 2.5, || (memory = memory_mib("Pss"), sleep(Duration::from_secs(2))).1);
    row("Ten agents streaming at once, MiB", memory, 40.0, "");
    row(
        "Key echo meanwhile, p99 ms",
        percentile(delays.clone(), 0.99),
        5.0,
        &format!("median {}", figure(percentile(delays, 0.5))),
    );
}

fn search() {
    let (world, sentences) = (World::new(&[]), inputs::sentences());
    inputs::conversation(&world, scaled(1_000_000));
    let mut probe = Probe::open(&world, &[&MUSTER]);
    probe.ready();
    let mut find = |query: &str| {
        probe.press(&format!("/find {query}"));
        sleep(Duration::from_millis(100));
        let took = probe.until(probe.press("\r"), |text| text.contains("Found, latest") || text.contains("Not found."));
        probe.frames.clear();
        (probe.press("\x1b"), sleep(Duration::from_millis(100)), took).2
    };
    let indexing = find("warm");
    let mut random = fastrand::Rng::with_seed(2);
    let query = |number: usize| {
        Vec::from_iter(random.choice(&sentences).unwrap().split(' ').skip(1).take(1 + number % 3)).join(" ")
    };
    let times = Vec::from_iter((0..100).map(query).map(|query| find(&query)));
    let beside = format!(
        "median {}; indexing them all took {} s",
        figure(percentile(times.clone(), 0.5)),
        figure(indexing / 1000.0)
    );
    row(&format!("`/find` in {} messages, p95 ms", scaled(1_000_000)), percentile(times, 0.95), 50.0, &beside);
}
