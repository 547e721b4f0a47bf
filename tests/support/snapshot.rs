//! Whole screens, compared with the files in `tests/screens`. With `RECORD=1` they are written.

use super::{Terminal, eventually};
use std::time::{Duration, Instant};

const SIZES: [(u16, u16); 2] = [(80, 24), (160, 45)];

impl Terminal {
    #[track_caller]
    pub fn looks_like(&self, name: &str) {
        let file = format!("{}/tests/screens/{name}.txt", env!("CARGO_MANIFEST_DIR"));
        let (known, mut all) = (std::fs::read_to_string(&file).unwrap_or_default(), String::new());
        let is_recording = std::env::var_os("RECORD").is_some();
        for (columns, rows) in SIZES {
            self.resize(columns, rows);
            let screen = || format!("=== {columns}x{rows}\n{}\n", without_chance(&self.text()));
            let mut last = (screen(), Instant::now());
            let has_settled = || {
                let now = screen();
                last = if now == last.0 { (now, last.1) } else { (now, Instant::now()) };
                if is_recording {
                    last.1.elapsed() > Duration::from_secs(1)
                } else {
                    known.split("=== ").any(|one| Some(one) == last.0.strip_prefix("=== "))
                }
            };
            eventually(has_settled, || format!("{file} lacks this screen:\n{}", screen()));
            all += &last.0;
        }
        is_recording.then(|| std::fs::write(file, all).unwrap());
    }
}

/// Each spinner, time and port becomes the same mark. The room that it took or left goes to its end, so nothing else moves.
fn without_chance(screen: &str) -> String {
    let chance =
        regex::Regex::new(r"( *)(exit \d+ · |[⠀-⣿] )?(?:[\d.]+ ?m?s\b|127.0.0.1:\d+)((?: ?[^ │─\n]+)* *)").unwrap();
    let fixed = |found: &regex::Captures| {
        let text = format!(" {}#{}", found.get(2).map_or("", |it| it.as_str()), found[3].trim_end());
        format!("{text:0$}", found[0].chars().count())
    };
    // A quick thought has no time to show.
    let screen = chance
        .replace_all(screen, fixed)
        .replace("thought for #", "thought      ")
        .replace(|c| ('⠀'..='⣿').contains(&c), "*");
    Vec::from_iter(screen.lines().map(str::trim_end)).join("\n").trim_end().into()
}
