//! Changes a settings file: under a lock, atomically, with its comments kept, and only into a valid one.

use super::{Paths, files, parse, read};
use crate::protocol::{Context, Error, Result};
use std::path::{Path, PathBuf};
use toml_edit::{DocumentMut, Item, Key, TableLike, Value};

/// `value` is TOML where the setting takes that, and otherwise plain text.
pub fn set(file: &Path, key: &str, value: &str) -> Result<()> {
    let put = |mut value: Value| {
        rewrite(file, key, |table, name| match table.get_mut(name).and_then(Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => drop(table.insert(name, value.into())),
        })
    };
    match value.parse::<Value>() {
        Ok(typed) if typed.is_array() || typed.is_inline_table() => put(typed),
        Ok(typed) => put(typed).or_else(|error| put(value.into()).map_err(|_| error)),
        Err(_) => put(value.into()),
    }
}

/// Puts a value into a list, or takes it out. A list that this empties goes too.
pub fn set_member(file: &Path, key: &str, member: Value, is_in: bool) -> Result<()> {
    rewrite(file, key, |table, name| {
        let Some(list) = table.entry(name).or_insert(toml_edit::Array::new().into()).as_array_mut() else { return };
        list.retain(|other| (other.as_str(), other.as_integer()) != (member.as_str(), member.as_integer()));
        list.extend(is_in.then_some(member));
        list.fmt();
        list.is_empty().then(|| table.remove(name));
    })
}

/// Makes the project card's file unless it is there, and returns where it is.
pub fn start_card(paths: &Paths, root: &Path) -> Result<PathBuf> {
    let file = paths.card(root);
    if !file.exists() {
        files::write(&file, include_str!("card.toml"))?;
    }
    Ok(file)
}

pub fn unset(file: &Path, key: &str) -> Result<()> {
    rewrite(file, key, |table, name| drop(table.remove(name)))
}

/// Moves the whole file aside, and returns where to.
pub fn reset(file: &Path) -> Result<Option<PathBuf>> {
    if !file.exists() {
        return Ok(None);
    }
    let backup = (1..).map(|number| file.with_added_extension(format!("{number}.bak"))).find(|path| !path.exists());
    backup.map(|backup| Ok(std::fs::rename(file, &backup).map(|()| backup)?)).transpose()
}

/// The parts of a dotted key, which may be quoted as in TOML.
pub fn key_path(key: &str) -> Result<Vec<String>> {
    let invalid = |_| Error::usage(format!("`{key}` is not a key")).hint("Write it like sandbox.ports.");
    Ok(Key::parse(key).map_err(invalid)?.iter().map(|part| part.get().into()).collect())
}

fn rewrite(file: &Path, key: &str, change: impl FnOnce(&mut dyn TableLike, &str)) -> Result<()> {
    let mut path = key_path(key)?;
    let name = path.pop().unwrap_or_default();
    // A settings file is often a link into a dotfiles repository.
    let file = &file.canonicalize().unwrap_or_else(|_| file.into());
    let folder = file.parent().unwrap_or(file);
    Paths::create(folder)?;
    let lock = std::fs::File::open(folder)?;
    lock.lock()?;

    let text = read(file)?.unwrap_or_default();
    let mut document: DocumentMut =
        text.parse().map_err(|error| parse(&text, file).err().unwrap_or(Error::from(error)))?;
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for part in &path {
        let mut implicit = toml_edit::Table::new();
        implicit.set_implicit(true);
        let item = table.entry(part).or_insert(implicit.into());
        table = item.as_table_like_mut().ok_or_else(|| Error::new(format!("`{part}` is a value, not a table")))?;
    }
    change(table, &name);
    let text = document.to_string();
    parse(&text, file)
        .map_err(|error| {
            let hint = error.hint.clone().filter(|hint| hint.ends_with('?'));
            Error { hint, ..error }
        })
        .context(|| format!("`{key}` was not changed, since this would be wrong"))?;

    let permissions = file.metadata().map(|old| old.permissions());
    files::write(file, text)?;
    Ok(permissions.into_iter().try_for_each(|old| std::fs::set_permissions(file, old))?)
}
