//! `glob`: files whose paths match a pattern.

use super::grep::{Arguments, listing, parameters};
use super::{Context, Tool, files, parse};
use crate::protocol::{Outcome, Result};
use futures_util::future::BoxFuture;
use serde_json::Value;

pub struct Glob;

impl Tool for Glob {
    fn name(&self) -> &'static str {
        "glob"
    }

    fn description(&self) -> &'static str {
        "Find files by a pattern such as src/**/*.rs. One without a slash matches at any depth. Skips what git ignores."
    }

    fn parameters(&self) -> (Value, &'static [&'static str]) {
        parameters()
    }

    fn run<'a>(&self, arguments: Value, context: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Arguments { pattern, path } = parse(arguments)?;
            // The part before the first wildcard is a path like any other, and may be absolute.
            let literal = &pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())];
            let (folder, rest) = match literal.rfind('/') {
                Some(slash) => (&pattern[..=slash], pattern[slash + 1..].to_owned()),
                None if pattern.contains('/') => ("", pattern.clone()),
                None => ("", format!("**/{pattern}")),
            };
            let matcher = globset::GlobBuilder::new(&rest).literal_separator(true).build()?.compile_matcher();
            let start = std::path::Path::new(path.as_deref().unwrap_or(".")).join(folder);
            let place = files::reach_to_read(context, &start.to_string_lossy()).await?;
            let paths = files::walk(context, &place).await?;
            let found =
                paths.iter().filter(|path| path.strip_prefix(&place.path).is_ok_and(|below| matcher.is_match(below)));
            Ok(listing(found.map(|path| files::name(&place, path, &context.bench.workspace.subdir)), "file"))
        })
    }
}
