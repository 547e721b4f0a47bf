//! What the benchmarks work on.

use crate::support::{Gate, Request, Step, World, dialects, json, text};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub const LAST_WORD: &str = "FINIS";
pub const STREAM_SECONDS: f64 = 10.0;
const DELTAS: usize = 4000;

/// 16,000 characters of Markdown in 4,000 deltas, at 400 a second, in the request's protocol.
pub fn stream(request: &Request) -> Vec<Step> {
    let part = |n: usize| {
        format!(
            "### Case {n}\n\nEach **order** is priced by `price_{n}`, which rounds *once* at the end, so that a long \
             invoice does not drift from the sum of its lines.\n\n1. add the lines\n2. apply the rate\n\n```rust\n\
             fn price_{n}(cents: &[i64]) -> i64 {{\n    let net: i64 = cents.iter().filter(|c| **c > {n}).sum();\n    \
             dbg!(\"net\", net);\n    net\n}}\n```\n\n"
        )
    };
    let mut whole = String::from_iter(
        (1..).map(part).scan(0, |size, part| (*size += part.len(), (*size < 15_950).then_some(part)).1),
    );
    whole += &"and so on ".repeat(50)[..DELTAS * 4 - whole.len() - LAST_WORD.len() - 3];
    whole += &format!("\n\n{LAST_WORD}\n");
    let (mut steps, quoted) = (dialects::encode(&request.head, vec![text(&whole)]), json!(whole).to_string());
    let raw = |step: &Step| {
        if let Step::Raw(bytes) = step { String::from_utf8_lossy(bytes).into_owned() } else { String::new() }
    };
    let place = steps.iter().position(|step| raw(step).contains(&quoted)).unwrap();
    let (event, gates) = (raw(&steps[place]), Vec::from_iter((0..DELTAS).map(|_| Gate::default())));
    let (before, after) = event.split_once(&quoted).unwrap();
    let delta = |(number, gate): (usize, &Gate)| {
        [gate.wait(), Step::Raw(format!("{before}{}{after}", json!(whole[number * 4..][..4])).into())]
    };
    steps.splice(place..=place, gates.iter().enumerate().flat_map(delta));
    std::thread::spawn(move || {
        let began = Instant::now();
        for (number, gate) in gates.iter().enumerate() {
            std::thread::sleep(
                Duration::from_secs_f64(STREAM_SECONDS * number as f64 / DELTAS as f64).saturating_sub(began.elapsed()),
            );
            gate.open();
        }
    });
    steps
}

/// The sources of Muster's own dependencies: real files that nothing was tuned to.
pub fn crates() -> PathBuf {
    let home =
        std::env::var_os("CARGO_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    std::fs::read_dir(home.join("registry/src")).unwrap().next().unwrap().unwrap().path()
}

/// Those of the crates' files that end like this, and are of an ordinary size.
pub fn real_files(ending: &str) -> Vec<PathBuf> {
    let all = ignore::WalkBuilder::new(crates()).standard_filters(false).sort_by_file_name(Ord::cmp).build().flatten();
    let is_usual = |file: &ignore::DirEntry| file.metadata().is_ok_and(|it| it.is_file() && it.len() < 200_000);
    all.filter(|file| file.file_name().to_string_lossy().ends_with(ending) && is_usual(file))
        .map(|file| file.into_path())
        .collect()
}

pub fn sentences() -> Vec<String> {
    let texts = real_files(".md").into_iter().filter_map(|file| std::fs::read_to_string(file).ok());
    let is_prose =
        |line: &&str| line.len() > 50 && line.starts_with(char::is_uppercase) && !line.contains(['|', '<', '[']);
    texts.flat_map(|text| Vec::from_iter(text.lines().filter(is_prose).map(String::from))).collect()
}

/// A committed and packed repository of that many files of about 1 kB, twenty to a folder.
pub fn repository(files: usize) -> World {
    let world = World::without_git(&[]);
    fill(&world.project, files, 1000);
    committed(world)
}

/// The same with the crates' own files and folders, of every kind.
pub fn real_repository(files: usize) -> World {
    let (world, all, top) = (World::without_git(&[]), real_files(""), crates());
    for file in all.iter().step_by((all.len() / files).max(1)).take(files) {
        world.put(file.strip_prefix(&top).unwrap().to_str().unwrap(), std::fs::read(file).unwrap());
    }
    fill(&world.project, 20, 1000);
    committed(world)
}

fn committed(world: World) -> World {
    world.sh("git init -qb main && git add -A && git -c gc.auto=0 commit -qm start && git repack -adq && sync");
    world
}

pub fn fill(folder: &Path, files: usize, bytes: usize) {
    for number in 0..files {
        let folder = folder.join(format!("part{}/unit{}", number / 1000, number / 20));
        (number % 20 == 0).then(|| std::fs::create_dir_all(&folder).unwrap());
        let line = format!("let value_{number} = compute({});\n", fastrand::u32(..));
        std::fs::write(folder.join(format!("file{number}.rs")), line.repeat(bytes / line.len())).unwrap();
    }
}

/// Makes task 1, whose transcript then has that many items more. The last says [`LAST_WORD`].
pub fn conversation(world: &World, items: usize) {
    world.muster(&["run", "hello"]).exits(0);
    let (mut database, sentences, mut random) = (world.database(), sentences(), fastrand::Rng::with_seed(1));
    let transaction = database.transaction().unwrap();
    let sql = "INSERT INTO items (task, entry, source) VALUES (1, json_object('kind', ?1, 'text', ?2), \
               iif(?1 = 'text', json_object('reply', -1, 'model', 'mock/mock'), NULL))";
    let mut insert = transaction.prepare(sql).unwrap();
    for number in (0..items).rev() {
        let words = if number == 0 { LAST_WORD } else { random.choice(&sentences).unwrap() };
        insert.execute([if number % 2 == 0 { "text" } else { "user" }, words]).unwrap();
    }
    drop(insert);
    transaction.commit().unwrap();
}
