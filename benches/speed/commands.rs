//! Every other feature, on a small input and on two large ones, of which the second is ten times the first.

use crate::inputs::{self, LAST_WORD};
use crate::probe::{Probe, end_all};
use crate::support::*;
use crate::{figure, heading, millis};
use std::thread::sleep;
use std::time::Duration;

/// They run in this order, and each may need what the ones before it left. A leading `!` marks one that only prepares.
const COMMANDS: &[&str] = &[
    "paths",
    "config list",
    "models",
    "doctor",
    "project",
    "!run --agent shell --review true",
    "run --agent shell --review 'echo one >> part0/unit0/file0.rs'",
    "task list",
    "task diff 3",
    "task fork 3",
    "!task fork 3",
    "!task fork 3",
    "task accept 3",
    "task undo 3",
    "task try 4",
    "task reject 4",
    "task rewind 6 1",
    "task commit 5 -m one",
    "task show 1",
    "task fork 1",
    "knowledge add ../documents",
    "knowledge search 'license of this crate'",
    "knowledge list",
    "memory add 'Totals round half up'",
    "memory search totals",
    "memory forget 1",
    "persona list",
    "tool list",
    "schedule add later --at 2h",
    "digest",
    "budget",
    "budget spending --by task",
    "budget verify",
    "loop list",
    "checkpoint create one",
    "checkpoint verify",
    "clean",
];

/// What is typed into the workstation, and what shows once it is done.
const KEYS: &[(&str, &str)] = &[
    ("\x10", "▸ Commands"),
    ("/conversations\r", "▸ Conversations"),
    ("/history\r", "▸ Earlier messages"),
    ("/model\r", "▸ Models"),
    ("/tools\r", "▸ Tools"),
    ("/theme\r", "▸ Themes"),
    ("/memory\r", "Memor"),
    ("/budget\r", "For today"),
    ("/export ../export.md\r", "export.md"),
    ("/detach\r", "muster attach"),
    // Last, since the desk keeps it as a draft.
    ("@unit0/file1", "file1.rs"),
];

pub fn run(only: &str) {
    let sizes = [20, crate::scale::scaled(5_000), crate::scale::scaled(50_000)];
    println!(
        "\nA project of N files, a conversation of 2N items, N/10 calls and documents, and N/100 skills. Times are in ms."
    );
    let mut all = Vec::from(sizes.map(|size| measure(inputs::repository(size), size, only)));
    all.push(measure(inputs::real_repository(sizes[1]), sizes[1], only));
    let [small, large, larger] = sizes.map(|size| size.to_string());
    heading(&["Work", &format!("N = {small}"), &large, &larger, &format!("{large} real files")]);
    for (index, (work, _)) in all[0].iter().enumerate() {
        println!(
            "| `{}` | {} |",
            work.trim().replace('\x10', "Ctrl+P"),
            Vec::from_iter(all.iter().map(|times| figure(times[index].1))).join(" | ")
        );
    }
}

fn measure(world: World, size: usize, only: &str) -> Vec<(&'static str, f64)> {
    world.configure("memory.embedder = ''");
    inputs::conversation(&world, size * 2);
    let documents = inputs::real_files(".md").into_iter().cycle().take(size / 10).enumerate();
    documents.for_each(|(number, file)| world.put(&format!("../documents/{number}.md"), std::fs::read(file).unwrap()));
    for number in 0..=size / 100 {
        world.put_home(
            &format!("muster/skills/skill{number}/SKILL.md"),
            format!("---\nname: skill{number}\ndescription: Does a thing\n---\nDo it.\n"),
        );
    }
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) \
               INSERT INTO calls (task, tree, model, started_ms, outcome, reserved, input, output, cost) \
               SELECT task, tree, model, started_ms, outcome, reserved, input, output, cost FROM calls, n WHERE id = 1";
    world.database().execute(sql, [size as i64 / 10]).unwrap();

    let mut times = Vec::new();
    for line in COMMANDS.iter().filter(|_| "commands".contains(only)) {
        let mut words = shlex::split(line.trim_start_matches('!')).unwrap();
        words.extend((*line == "checkpoint verify").then(|| world.sh("muster checkpoint list")[..8].into()));
        let run = || Output::of(world.command(&MUSTER).args(&words).spawn().unwrap());
        // Doctor finds no keyring here.
        let took = millis(|| if *line == "doctor" { run() } else { run().exits(0) });
        times.extend((!line.starts_with('!')).then_some((*line, took)));
    }
    for (keys, shown) in KEYS.iter().filter(|_| "keys".contains(only)) {
        let mut probe = Probe::open(&world, &[&MUSTER, "--resume", "1"]);
        probe.sees(probe.started, LAST_WORD);
        let (line, enter) = keys.strip_suffix('\r').map_or(("", *keys), |line| (line, "\r"));
        probe.press(line);
        sleep(Duration::from_millis(300));
        let pressed = probe.press(enter);
        times.push((
            keys,
            probe.until(pressed, |text| {
                text.contains(shown) && (line.is_empty() || !text.contains(&format!("› {line}")))
            }),
        ));
        end_all();
    }
    times
}
