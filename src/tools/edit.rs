//! `edit`: replaces text in a file.

use super::replace::{Reach, replace};
use super::{Context, Tool, files, guards, parse};
use crate::protocol::{Context as _, Outcome, Result, text};
use crate::workspace::blocking;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

pub struct Edit;

#[derive(serde::Deserialize)]
struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

impl Tool for Edit {
    fn name(&self) -> &'static str {
        "edit"
    }

    fn description(&self) -> &'static str {
        "Replace text in a file. Copy old_string exactly, without line numbers. It must occur once, unless replace_all is set."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        let text = json!({"type": "string"});
        let properties =
            json!({"path": text, "old_string": text, "new_string": text, "replace_all": {"type": "boolean"}});
        (properties, &["path", "old_string", "new_string"])
    }

    fn is_independent(&self, _: &Value) -> bool {
        false
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { path, old_string, new_string, replace_all } = parse(arguments)?;
            let place = files::reach_to_write(context, &path).await?;
            let (source, reach) = (place.clone(), if replace_all == Some(true) { Reach::All } else { Reach::Once });
            let edit = blocking(move || {
                let before = files::load(&source)?;
                let edited = replace(&before, &old_string, &new_string, reach)?;
                Ok((guards::syntax_errors(&source.path.to_string_lossy(), &before, &edited.content), edited))
            });
            let (errors, edited) = edit.await.context(|| format!("cannot edit {path}"))?;
            files::save(context, place, edited.content).await?;
            let summary = match edited.count {
                1 => format!("line {}", edited.line),
                count => text::count(count, "place"),
            };
            Ok(guards::with_errors(Outcome::ok(&summary, format!("Edited {path} ({summary}).")), &errors))
        })
    }
}
