//! `read`: a file's lines, numbered.

use super::{Context, Tool, files, instructions, parse};
use crate::protocol::{Context as _, Error, Outcome, Result, is_image_name, text};
use crate::workspace::{Place, Zone, blocking};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use std::fmt::Write;

const MOST_LINES: usize = 2000;
const MOST_BYTES: usize = 60_000;
const LONGEST_LINE: usize = 2000;

pub struct Read;

#[derive(serde::Deserialize)]
struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Tool for Read {
    fn name(&self) -> &'static str {
        "read"
    }

    fn description(&self) -> &'static str {
        "Read a text file as numbered lines, up to 2000 at a time. Also shows an image, or lists a folder."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        let offset = json!({"type": "integer", "description": "First line, from 1"});
        (json!({"path": {"type": "string"}, "offset": offset, "limit": {"type": "integer"}}), &["path"])
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let arguments: Arguments = parse(arguments)?;
            let (place, bench) = (files::reach_to_read(context, &arguments.path).await?, context.bench.clone());
            if is_image_name(&arguments.path) {
                let image = async {
                    bench.task.keep_image(arguments.path.clone(), blocking(move || files::load(&place)).await?).await
                };
                let image = image.await.context(|| format!("cannot read {}", arguments.path))?;
                return Ok(Outcome { image: Some(image), ..Outcome::ok("image", "The image follows.") });
            }
            blocking(move || {
                let mut outcome = read(&place, &arguments).context(|| format!("cannot read {}", arguments.path))?;
                if place.zone == Zone::Workspace {
                    let mut introduced = bench.introduced.lock().expect("a panic ends the process");
                    let is_new = |folder: &std::path::Path| {
                        !bench.workspace.subdir.starts_with(folder) && introduced.insert(folder.into())
                    };
                    outcome.text.push_str(&instructions::down_to(
                        &bench.workspace.project,
                        &place.top,
                        place.path.parent().unwrap_or(&place.path),
                        is_new,
                    ));
                }
                Ok(outcome)
            })
            .await
        })
    }
}

fn read(place: &Place, arguments: &Arguments) -> Result<Outcome> {
    if let Ok(entries) = place.dir()?.read_dir(std::path::Path::new(".").join(&place.path)) {
        let slash =
            |entry: &cap_std::fs::DirEntry| if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        let mut names: Vec<_> =
            entries.flatten().map(|entry| format!("{}{}", entry.file_name().display(), slash(&entry))).collect();
        names.sort();
        return Ok(Outcome::ok(text::count(names.len(), "name"), text::abridge(&names.join("\n"), MOST_BYTES)));
    }
    let bytes = files::load(place)?;
    if bytes.iter().take(8000).any(|byte| *byte == 0) {
        return Err(Error::new(format!("it is binary or UTF-16 ({} bytes)", bytes.len())));
    }
    let content = String::from_utf8_lossy(&bytes);
    let (total, first) = (content.lines().count(), arguments.offset.unwrap_or(1).max(1));
    if total == 0 {
        return Ok(Outcome::ok("empty", "(empty file)"));
    }
    if first > total {
        return Err(Error::new(format!("it has only {}", text::count(total, "line"))));
    }
    let (mut shown, mut last) = (String::new(), first);
    let lines = (1..).zip(content.trim_start_matches('\u{feff}').lines()).skip(first - 1);
    for (number, line) in lines.take(arguments.limit.unwrap_or(MOST_LINES).clamp(1, MOST_LINES)) {
        let cut = line.floor_char_boundary(LONGEST_LINE);
        writeln!(shown, "{number}\t{}{}", &line[..cut], if cut < line.len() { " [line cut]" } else { "" })?;
        last = number;
        if shown.len() > MOST_BYTES {
            break;
        }
    }
    if last < total {
        write!(shown, "[{total} lines in all; continue at offset {}]", last + 1)?;
    }
    let summary =
        if (first, last) == (1, total) { text::count(total, "line") } else { format!("{first}–{last} of {total}") };
    Ok(Outcome::ok(summary, shown))
}
