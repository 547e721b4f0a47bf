//! `write`: a whole file.

use super::{Context, Tool, files, guards, parse};
use crate::protocol::{Outcome, Result, text};
use crate::workspace::blocking;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

const MARK: &str = "\u{feff}";

pub struct Write;

#[derive(serde::Deserialize)]
struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    content: String,
}

impl Tool for Write {
    fn name(&self) -> &'static str {
        "write"
    }

    fn description(&self) -> &'static str {
        "Create a file and its folders, or replace a whole file. To change part of one, use edit."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        (json!({"path": {"type": "string"}, "content": {"type": "string"}}), &["path", "content"])
    }

    fn is_independent(&self, _: &Value) -> bool {
        false
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { path, mut content } = parse(arguments)?;
            let place = files::reach_to_write(context, &path).await?;
            let old = place.clone();
            // `read` shows neither line endings nor a byte-order mark, so the model cannot know to keep them.
            let old = blocking(move || files::load(&old)).await.unwrap_or_default();
            let count = |ending: &str| memchr::memmem::find_iter(&old, ending).count();
            if count("\n") > 0 && count("\n") == count("\r\n") && !content.contains('\r') {
                content = content.replace('\n', "\r\n");
            }
            if old.starts_with(MARK.as_bytes()) && !content.starts_with(MARK) {
                content.insert_str(0, MARK);
            }
            let length = text::count(content.lines().count(), "line");
            let name = place.path.to_string_lossy().into_owned();
            let (errors, content) =
                blocking(move || Ok((guards::syntax_errors(&name, &old, content.as_bytes()), content))).await?;
            files::save(context, place, content.into_bytes()).await?;
            Ok(guards::with_errors(Outcome::ok(&length, format!("Wrote {length} to {path}.")), &errors))
        })
    }
}
