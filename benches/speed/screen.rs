//! What any agent can be measured by: starting, resting, streaming a reply, and running without a screen.

use crate::inputs::{LAST_WORD, STREAM_SECONDS, stream};
use crate::probe::{Probe, cpu_seconds, end_all, memory_mib};
use crate::support::*;
use crate::{figure, heading, median, millis, percentile};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

const ROUNDS: usize = 20;
/// Each with its target. Only the screen's changes should be above theirs.
const ROWS: [(&str, Option<f64>); 15] = [
    ("First frame, ms", Some(4.0)),
    ("Input ready, ms", Some(10.0)),
    ("Idle memory (PSS), MiB", Some(14.0)),
    ("Of that, not backed by a file", None),
    ("Ten idle instances, MiB", Some(46.0)),
    ("Idle CPU, %", Some(0.0)),
    ("Idle output, bytes", Some(0.0)),
    ("Key echo while streaming, p50 ms", Some(0.9)),
    ("Key echo while streaming, p99 ms", Some(2.2)),
    ("CPU for the reply, s", Some(0.4)),
    ("Bytes to the terminal for it, kB", Some(115.0)),
    ("Screen changes during it", Some(300.0)),
    ("Headless, one reply, ms", Some(17.0)),
    ("Each shell tool round, ms", Some(9.0)),
    ("First request, bytes", Some(8000.0)),
];

/// By their rows.
type Figures = HashMap<usize, f64>;

/// `only` is one of start, stream and headless, or empty.
pub fn run(peers: &[String], only: &str) {
    let names = Vec::from_iter(["muster"].into_iter().chain(peers.iter().map(String::as_str)));
    let measure = |name: &&str| {
        let (mut world, mut figures) = (World::new(&[("README.md", "# Demo\n")]), Figures::new());
        (*name != "muster").then(|| world.real_agents());
        let program = if *name == "muster" { &MUSTER } else { *name };
        // The first run fills the home folder and the page cache.
        let mut first = Probe::open(&world, &[program]);
        first.ready();
        sleep(Duration::from_secs(2));
        end_all();
        "start".contains(only).then(|| starting(&world, program, &mut figures));
        "stream".contains(only).then(|| streaming(&world, program, &mut figures));
        "headless".contains(only).then(|| headless(&world, name, program, &mut figures));
        figures
    };
    let all = Vec::from_iter(names.iter().map(measure));
    heading(&[&["", "Target"], &names[..]].concat());
    for (index, (label, target)) in ROWS.iter().enumerate().filter(|(index, _)| all[0].contains_key(index)) {
        let is_missed =
            |target: f64| if label.starts_with("Screen") { all[0][&index] < target } else { all[0][&index] > target };
        let target = target.map(|target| format!("{target}{}", if is_missed(target) { ", missed" } else { "" }));
        let cells = Vec::from_iter(all.iter().map(|figures| figure(figures[&index])));
        println!("| {label} | {} | {} |", target.unwrap_or_default(), cells.join(" | "));
    }
    if "stream".contains(only) {
        println!("\nWith all three columns on screen, Muster sends {} kB for the reply.", figure(three_columns()));
    }
}

fn starting(world: &World, program: &str, figures: &mut Figures) {
    let start = || {
        let mut probe = Probe::open(world, &[program]);
        let (ready, first) = (probe.ready(), probe.until(probe.started, |text| !text.trim().is_empty()));
        (probe, [first, ready])
    };
    let runs = Vec::from_iter((0..9).map(|_| (start().1, end_all()).0));
    figures.extend([0, 1].map(|row| (row, percentile(runs.iter().map(|run| run[row]), 0.5))));

    let mut probe = start().0;
    sleep(Duration::from_secs(5));
    probe.replay();
    let (cpu, bytes) = (cpu_seconds(), probe.bytes);
    sleep(Duration::from_secs(5));
    probe.replay();
    figures.extend([
        (2, memory_mib("Pss")),
        (3, memory_mib("Pss_Anon")),
        (5, (cpu_seconds() - cpu) * 20.0),
        (6, (probe.bytes - bytes) as f64),
    ]);
    let _others = Vec::from_iter((1..10).map(|_| start()));
    sleep(Duration::from_secs(5));
    figures.insert(4, memory_mib("Pss"));
    end_all();
}

fn streaming(world: &World, program: &str, figures: &mut Figures) {
    world.model.respond(|request| {
        if request.opens_with(ANY_TURN) { stream(request) } else { vec![text("{\"title\": \"A title\"}")] }
    });
    let mut probe = Probe::open(world, &[program]);
    probe.ready();
    sleep(Duration::from_secs(2));
    let (cpu, kilobytes, changes) = one_reply(&mut probe);
    figures.extend([(9, cpu), (10, kilobytes), (11, changes)]);
    // Typing would spoil those counts.
    probe.say("explain it again");
    sleep(Duration::from_secs(2));
    let delays = probe.echoes(STREAM_SECONDS - 2.5, || sleep(Duration::from_secs(1)));
    figures.extend([(7, percentile(delays.clone(), 0.5)), (8, percentile(delays, 0.99))]);
    end_all();
}

fn one_reply(probe: &mut Probe) -> (f64, f64, f64) {
    probe.replay();
    let (entered, cpu, bytes) = (probe.say("explain the pricing"), cpu_seconds(), probe.bytes);
    sleep(Duration::from_secs_f64(STREAM_SECONDS + 1.0));
    let took = probe.sees(entered, LAST_WORD);
    let changes =
        probe.frames.iter().filter(|(at, _)| *at > entered && (*at - entered).as_secs_f64() * 1000.0 <= took).count();
    (cpu_seconds() - cpu, (probe.bytes - bytes) as f64 / 1000.0, changes as f64)
}

fn three_columns() -> f64 {
    let world = World::new(&[]);
    world.model.script("first", [vec![delegate("part"), write("a.txt", "changed\n")], vec![text("Both are made.")]]);
    let mut probe = Probe::open(&world, &[&MUSTER, "first"]);
    probe.sees(probe.started, "Both are made.");
    world.model.respond(stream);
    (one_reply(&mut probe).1, end_all()).0
}

fn headless(world: &World, name: &str, program: &str, figures: &mut Figures) {
    let flags = match name {
        "muster" => "run --json",
        "codex" => "exec --json --sandbox workspace-write",
        "claude" => "-p --allowedTools Bash --output-format stream-json --verbose",
        "opencode" => "run --format json",
        "gemini" => "-o stream-json --approval-mode yolo -p",
        _ => "--mode json",
    };
    let run = |rounds: usize| {
        let (arrivals, name) = (Arc::new(Mutex::new(Vec::new())), name.to_owned());
        let noted = arrivals.clone();
        world.model.respond(move |request| {
            let mut noted = noted.lock().unwrap();
            noted.extend(request.opens_with(ANY_TURN).then(|| (Instant::now(), request.clone())));
            let command = format!("echo round-$((1000+{}))", noted.len());
            vec![match &*name {
                _ if !request.opens_with(ANY_TURN) || noted.len() > rounds => text("All done."),
                "codex" => script("exec_command", json!({"cmd": command})),
                "muster" => bash(&command),
                _ => runs(&name, &command),
            }]
        });
        let took = millis(|| {
            Output::of(world.command(program).args(flags.split(' ')).arg("do the task").spawn().unwrap()).exits(0)
        });
        let arrivals = arrivals.lock().unwrap();
        assert!(
            rounds == 0 || arrivals[rounds].1.body.to_string().contains(&format!("round-{}", 1000 + rounds)),
            "no command ran"
        );
        world.model.take_requests();
        (
            took,
            (arrivals[rounds].0 - arrivals[0].0).as_secs_f64() * 1000.0 / ROUNDS as f64,
            arrivals[0].1.body.to_string().len() as f64,
        )
    };
    figures.extend([(14, run(0).2), (12, median(9, || run(0).0)), (13, median(5, || run(ROUNDS).1))]);
    end_all();
}
