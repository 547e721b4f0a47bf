//! Reads and writes the files that people edit: in the encodings that editors save, and within limits.

use super::Paths;
use crate::protocol::{Context, Error, Result, text};
use serde::de::DeserializeOwned;
use std::io::{Read, Write};
use std::path::Path;
use yaml_rust2::{Event, Yaml, YamlLoader, parser::Parser};

/// For settings, themes, keymaps, skills and the like.
const LARGEST_MIB: u64 = 1;

/// It may be a pipe.
pub fn read(file: &Path) -> Result<String> {
    let read = || read_from(std::fs::File::open(file)?, LARGEST_MIB);
    read().context(|| format!("cannot read {}", file.display()))
}

/// For a path that a repository controls, which could lead to a pipe that never ends.
pub fn read_if_there(file: &Path) -> Result<Option<String>> {
    file.is_file().then(|| read(file)).transpose()
}

pub fn read_from(source: impl Read, mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    if source.take((mib << 20) + 1).read_to_end(&mut bytes)? as u64 > mib << 20 {
        return Err(Error::new(format!("it is over {mib} MiB")));
    }
    text::decode_exactly(&bytes).map(Into::into)
}

/// A crash leaves the old file or the new. It is the owner's alone from its first byte.
pub fn write(file: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> Result<()> {
        let folder = file.parent().unwrap_or(file);
        Paths::create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.as_file_mut().write_all(bytes.as_ref())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(file).map(drop)?)
    };
    write().context(|| format!("cannot write {}", file.display()))
}

/// A fault names its line in `place`.
pub fn toml<T: DeserializeOwned>(text: &str, place: impl std::fmt::Display) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let line = text::line_at(text, error.span().map_or(0, |span| span.start));
        let fault = fault(format!("{place}, line {line}"), error.message());
        // Text that is copied from a web page has them, and no editor shows one.
        let is_pasted = text.lines().nth(line.saturating_sub(1)).is_some_and(|line| line.contains('\u{a0}'));
        if is_pasted { fault.hint("That line has a no-break space. Type a plain one.") } else { fault }
    })
}

pub fn read_json<T: DeserializeOwned>(file: &Path) -> Result<T> {
    serde_json::from_str(&read(file)?).map_err(|error| {
        let message = error.to_string();
        fault(
            format!("{}, line {}", file.display(), error.line()),
            message.rsplit_once(" at line").map_or(&message, |it| it.0),
        )
    })
}

/// With a suggestion, where serde's `message` is about a mistyped key.
pub fn fault(place: String, message: &str) -> Error {
    let mut names = message.split('`').skip(1).step_by(2);
    let meant = names.next().filter(|_| message.starts_with("unknown")).and_then(|given| text::nearest(given, names));
    let error = |message: &str| Error::new(format!("{place}: {}", message.trim()));
    match meant {
        Some(name) => {
            error(message.split(", expected").next().unwrap_or(message)).hint(format!("Did you mean `{name}`?"))
        }
        None => error(message).hint("Correct that line and try again."),
    }
}

/// The first document. Absent too where nesting or aliases, which the loader copies out, would exhaust memory.
pub fn yaml(text: &str) -> Option<Yaml> {
    const MOST_BYTES: usize = 16 << 20;
    const DEEPEST: usize = 64;
    let (mut parser, mut size) = (Parser::new_from_str(text), 0);
    let (mut open, mut anchored) = (Vec::new(), std::collections::HashMap::new());
    while size <= MOST_BYTES && open.len() <= DEEPEST {
        size += size_of::<Yaml>();
        match parser.next_token().ok()?.0 {
            Event::StreamEnd => return YamlLoader::load_from_str(text).ok()?.into_iter().next(),
            Event::Scalar(value, _, anchor, _) => size += *anchored.entry(anchor).insert_entry(value.len()).get(),
            Event::Alias(anchor) => size += anchored.get(&anchor).unwrap_or(&0),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => open.push((anchor, size)),
            Event::SequenceEnd | Event::MappingEnd => anchored.extend(open.pop().map(|(id, start)| (id, size - start))),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn yaml_that_would_explode_is_not_loaded() {
        let level = |n: usize| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        let levels = |count| format!("a0: &a0 x\n{}", String::from_iter((1..count).map(level)));
        assert_eq!(super::yaml(&levels(3)).unwrap()["a2"][1][0].as_str(), Some("x"));
        assert!(super::yaml(&levels(60)).is_none() && super::yaml(&"- ".repeat(100_000)).is_none());
    }
}
