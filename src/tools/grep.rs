//! `grep`: lines that match a regular expression.

use super::{Context, Tool, files, parse};
use crate::protocol::{Outcome, Result, text};
use crate::workspace::blocking;
use futures_util::future::BoxFuture;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks::Lossy};
use rayon::prelude::*;
use serde_json::{Value, json};
use std::path::PathBuf;

const MOST_SHOWN: usize = 200;

pub struct Grep;

#[derive(serde::Deserialize)]
pub struct Arguments {
    pub pattern: String,
    pub path: Option<String>,
}

pub fn parameters() -> (Value, &'static [&'static str]) {
    (json!({"pattern": {"type": "string"}, "path": {"type": "string"}}), &["pattern"])
}

impl Tool for Grep {
    fn name(&self) -> &'static str {
        "grep"
    }

    fn description(&self) -> &'static str {
        "Search a file or folder with a regular expression. Skips what git ignores."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        parameters()
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { pattern, path } = parse(arguments)?;
            let matcher = grep_regex::RegexMatcher::new_line_matcher(&pattern)?;
            let place = files::reach_to_read(context, path.as_deref().unwrap_or(".")).await?;
            let (paths, subdir) = (files::walk(context, &place).await?, context.bench.workspace.subdir.clone());
            blocking(move || {
                let dir = place.dir()?;
                let searcher = || SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
                let search = |searcher: &mut grep_searcher::Searcher, path: &PathBuf| {
                    let mut found = Vec::new();
                    let sink = Lossy(|number, line: &str| {
                        let line = line.trim_end();
                        found.push(format!(
                            "{}:{number}:{}",
                            files::name(&place, path, &subdir),
                            &line[..line.floor_char_boundary(300)]
                        ));
                        Ok(found.len() <= MOST_SHOWN)
                    });
                    dir.open(path).and_then(|file| searcher.search_reader(&matcher, file.into_std(), sink)).ok();
                    found
                };
                // In batches, so that a pattern that matches everywhere ends early.
                let batches =
                    paths.chunks(512).flat_map(|batch| batch.par_iter().map_init(searcher, search).collect::<Vec<_>>());
                Ok(listing(batches.flatten(), "line"))
            })
            .await
        })
    }
}

pub fn listing(found: impl Iterator<Item = String>, noun: &str) -> Outcome {
    let mut found: Vec<_> = found.take(MOST_SHOWN + 1).collect();
    match found.len() {
        0 => Outcome::ok("nothing", "Nothing matches."),
        count @ ..=MOST_SHOWN => Outcome::ok(text::count(count, noun), found.join("\n")),
        _ => {
            found[MOST_SHOWN] = "[There are more. Narrow the pattern or the path.]".into();
            Outcome::ok(format!("over {}", text::count(MOST_SHOWN, noun)), found.join("\n"))
        }
    }
}
