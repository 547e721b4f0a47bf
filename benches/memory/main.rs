//! How well and how fast memory is searched. It uses the embedder of the usual settings, so pull that first.
//!
//! `cargo bench --bench memory -- quality [FILE]`, `-- scale FOLDER [COUNT]` or `-- messages FOLDER [COUNT]`.
//! The last two take their sentences from the Markdown and the documentation comments below FOLDER.

use muster::embedded::worker;
use muster::remembered::search::{PLAUSIBLE, Query, RELEVANT, catch_up};
use muster::remembered::{
    Config, Embedder, Entry, ItemId, Keeper, Memories, MemoryKind, Paths, Realm, Store, Task, Trust,
};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    if arguments.first().is_some_and(|first| first == worker::ARGUMENT) {
        return worker::main();
    }
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let config = Config::load(&Paths::discover().unwrap(), folder.path(), &Trust::default()).unwrap();
    let count = |usual| arguments.get(2).map_or(usual, |count| count.parse().unwrap());
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["scale", source, ..] => {
            runtime.block_on(scale(&config, folder.path(), sentences(source, count(100_000) + 200)))
        }
        ["messages", source, ..] => messages(folder.path(), &sentences(source, 200_000), count(1_000_000)),
        ["quality", file] => runtime.block_on(quality(&config, folder.path(), &std::fs::read_to_string(file).unwrap())),
        _ => runtime.block_on(quality(&config, folder.path(), include_str!("held-out.tsv"))),
    }
}

fn keeper(folder: &Path) -> Keeper {
    Keeper { memories: Memories::open(&folder.join("memory.db")).unwrap(), root: folder.into(), persona: None }
}

async fn fill(config: &Config, folder: &Path, texts: impl Iterator<Item = &str>) {
    let (keeper, began) = (keeper(folder), Instant::now());
    texts.for_each(|text| _ = keeper.add(Realm::User, MemoryKind::Fact, text, ItemId(0)));
    let added = began.elapsed();
    let count = catch_up(&keeper.memories.index, &Embedder::of(&config.settings).unwrap()).await.unwrap();
    println!("{count} memories: added in {added:.1?}, embedded in {:.1?}", began.elapsed() - added);
}

/// Each line is a memory and a message that should recall it. Without a memory, the message should recall none.
async fn quality(config: &Config, folder: &Path, labelled: &str) {
    let rows = Vec::from_iter(labelled.lines().filter_map(|line| line.split_once('\t')));
    fill(config, folder, rows.iter().map(|(memory, _)| *memory)).await;
    let (keeper, mut queries) = (keeper(folder), Vec::new());
    for (_, message) in &rows {
        queries.push(Query::of(message, &config.settings).await);
    }
    let is_korean = |text: &str| text.contains(|c| ('가'..='힣').contains(&c));
    let group = |(memory, message): &(&str, &str)| match (is_korean(memory), is_korean(message)) {
        _ if memory.is_empty() => "nothing is relevant",
        (false, false) => "English",
        (true, true) => "Korean",
        _ => "across the two",
    };
    println!("{:20} {:9} {:>8} {:>6} {:>9} {:>9} {:>7}", "", "", "messages", "first", "top five", "recalled", "others");
    for name in ["English", "Korean", "across the two", "nothing is relevant"] {
        for method in ["keywords", "fused"] {
            let mut sums = [0; 5];
            for ((memory, _), query) in rows.iter().zip(&queries).filter(|(row, _)| group(row) == name) {
                let query = if method == "fused" { query.clone() } else { Query::of_keywords(&query.text) };
                let [found, recalled] = [PLAUSIBLE, RELEVANT].map(|bar| keeper.find(&query, bar, 5).unwrap().all);
                let [place, hit] = [&found, &recalled].map(|all| all.iter().position(|it| it.text == memory.trim()));
                let counts = [
                    1,
                    usize::from(place == Some(0)),
                    place.iter().len(),
                    hit.iter().len(),
                    recalled.len() - hit.iter().len(),
                ];
                sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
            }
            println!("{name:20} {method:9} {:8} {:6} {:9} {:9} {:7}", sums[0], sums[1], sums[2], sums[3], sums[4]);
        }
    }
}

/// The queries are sentences that were not stored. Each search opens the database, as a turn's does.
async fn scale(config: &Config, folder: &Path, sentences: Vec<String>) {
    let (asked, stored) = sentences.split_at(200);
    fill(config, folder, stored.iter().map(String::as_str)).await;
    let database = rusqlite::Connection::open(folder.join("memory.db")).unwrap();
    let floats =
        |bytes: Vec<u8>| Vec::from_iter(bytes.as_chunks().0.iter().map(|it| half::f16::from_le_bytes(*it).to_f32()));
    let mut all = database.prepare("SELECT id, vector FROM entries").unwrap();
    let all =
        Vec::from_iter(all.query_map([], |row| Ok((row.get::<_, i64>(0)?, floats(row.get(1)?)))).unwrap().flatten());
    let (mut times, mut shared) = ([(); 3].map(|()| Vec::new()), 0);
    for text in asked {
        let query = timed_async(&mut times[0], Query::of(text, &config.settings)).await;
        timed(&mut times[1], || keeper(folder).find(&query, RELEVANT, 10).unwrap());
        let vector = &query.meaning.as_ref().unwrap().1;
        let exact = timed(&mut times[2], || {
            let mut scored = Vec::from_iter(
                all.iter().map(|(id, it)| (it.iter().zip(vector).map(|(a, b)| a * b).sum::<f32>(), *id)),
            );
            scored.select_nth_unstable_by(10, |a, b| b.0.total_cmp(&a.0)).0.to_vec()
        });
        let near = keeper(folder).memories.index.by_meaning(&Memories::shelves(&[Realm::User]), vector, 10).unwrap();
        shared += exact.iter().filter(|(_, id)| near.contains(id)).count();
    }
    ["embedding the query", "recall", "exact search, in memory"].into_iter().zip(times).for_each(report);
    println!("of the exact top ten: {:.1}%", shared as f64 * 10.0 / asked.len() as f64);
}

/// Each message is two sentences, in conversations of 10,000.
fn messages(folder: &Path, sentences: &[String], count: usize) {
    let (file, mut random) = (folder.join("muster.db"), fastrand::Rng::with_seed(2));
    let (store, mut task) = (Store::open(&file).unwrap(), Default::default());
    let mut sentence = || random.choice(sentences).unwrap();
    for number in 0..count {
        if number % 10_000 == 0 {
            task = store.create_task(&Task { root: folder.into(), ..Task::default() }).unwrap();
        }
        store.add_item(task, Entry::User { text: format!("{} {}", sentence(), sentence()) }, None).unwrap();
    }
    let began = Instant::now();
    while store.index_items(5000).unwrap() {}
    println!("{count} messages: indexed in {:.1?}", began.elapsed());
    for (name, length) in [("one word", 1), ("three words", 3)] {
        let mut times = Vec::new();
        for _ in 0..200 {
            let query = Vec::from_iter(sentence().split(' ').skip(1).take(length)).join(" ");
            timed(&mut times, || Store::open(&file).unwrap().search(folder, None, &query).unwrap());
        }
        report((name, times));
    }
}

/// Distinct, and in a fixed random order.
fn sentences(folder: &str, count: usize) -> Vec<String> {
    let mut all = BTreeSet::new();
    for file in ignore::Walk::new(folder).flatten() {
        let lead = match file.path().extension().and_then(|it| it.to_str()) {
            Some("md") => "",
            Some("rs") => "///",
            _ => continue,
        };
        let text = std::fs::read_to_string(file.path()).unwrap_or_default();
        let lines = text.lines().filter_map(|line| line.trim().strip_prefix(lead)).map(str::trim);
        let is_prose =
            |line: &&str| line.starts_with(char::is_uppercase) && line.split(' ').count() >= 6 && line.len() < 120;
        all.extend(lines.filter(is_prose).map(String::from));
    }
    let mut all = Vec::from_iter(all);
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    all.truncate(count);
    all
}

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let (began, value) = (Instant::now(), work());
    times.push(began.elapsed());
    value
}

async fn timed_async<T>(times: &mut Vec<Duration>, work: impl Future<Output = T>) -> T {
    let (began, value) = (Instant::now(), work.await);
    times.push(began.elapsed());
    value
}

fn report((name, mut times): (&str, Vec<Duration>)) {
    times.sort();
    println!(
        "{name}: median {:.1?}, 95th percentile {:.1?}, worst {:.1?}",
        times[times.len() / 2],
        times[times.len() * 95 / 100],
        times[times.len() - 1]
    );
}
