//! Personas' files, and the templates for them.

use crate::config::files;
use crate::protocol::{Character, Context, Error, Persona, Result, text};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use unicode_normalization::UnicodeNormalization;

const LONGEST: usize = 4000;

fn templates() -> BTreeMap<String, Character> {
    toml::from_str(include_str!("personas.toml")).expect("the templates are a constant")
}

/// What its file is called.
pub fn id_of(name: &str) -> String {
    Vec::from_iter(
        String::from_iter(name.nfc())
            .to_lowercase()
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty()),
    )
    .join("-")
}

/// The user's own, and then the templates that have no file.
pub fn all(folder: &Path) -> Vec<Persona> {
    let persona = |id, character, file| Persona { id, character, file, conversation: None, tasks: Vec::new() };
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let files =
        files.filter(|file| file.is_file() && file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")));
    let mut all =
        Vec::from_iter(files.map(|file| {
            persona(id_of(&file.file_stem().unwrap_or_default().to_string_lossy()), read(&file), Some(file))
        }));
    all.sort_by(|a, b| a.id.cmp(&b.id));
    let unused = Vec::from_iter(templates().into_iter().filter(|(id, _)| all.iter().all(|it| it.id != *id)));
    all.into_iter().chain(unused.into_iter().map(|(id, character)| persona(id, Ok(character), None))).collect()
}

/// By its id or its name. A template gets its file.
pub fn find(folder: &Path, name: &str) -> Result<Persona> {
    let (all, id) = (all(folder), id_of(name));
    let is_named = |it: &&Persona| it.character.as_ref().is_ok_and(|character| id_of(&character.name) == id);
    match all.iter().find(|it| it.id == id).or(all.iter().find(is_named)) {
        Some(Persona { file: None, character: Ok(character), .. }) => create(folder, character.clone(), None),
        Some(persona) => Ok(persona.clone()),
        None => {
            let hint = text::nearest(&id, all.iter().map(|it| &*it.id)).map(|meant| format!("Did you mean {meant}?"));
            Err(Error::new(format!("there is no persona `{name}`"))
                .hint(hint.unwrap_or("See `muster persona list`.".into())))
        }
    }
}

/// It overwrites none.
pub fn create(folder: &Path, given: Character, template: Option<&str>) -> Result<Persona> {
    let mut templates = templates();
    let hint = format!("There are: {}.", Vec::from_iter(templates.keys().map(String::as_str)).join(", "));
    let unknown = |name| Error::usage(format!("there is no template `{name}`")).hint(hint);
    let template = template
        .map(|name| templates.remove(&id_of(name)).ok_or_else(|| unknown(name)))
        .transpose()?
        .unwrap_or_default();
    let or = |own: String, other: String| if own.trim().is_empty() { other } else { own.trim().into() };
    let character = check(Character {
        name: given.name.trim().into(),
        role: or(given.role, template.role),
        voice: or(given.voice, template.voice),
    })?;
    let id = id_of(&character.name);
    let file = folder.join(format!("{id}.toml"));
    if all(folder).iter().any(|it| it.id == id && it.file.is_some()) {
        return Err(
            Error::new(format!("the persona `{id}` is there already")).hint("Edit its file, or choose another name.")
        );
    }
    crate::config::Paths::create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(toml::to_string(&character)?.as_bytes())?;
    draft.persist_noclobber(&file).context(|| format!("cannot write {}", file.display()))?;
    Ok(Persona { id, character: Ok(character), file: Some(file), conversation: None, tasks: Vec::new() })
}

/// For the agent.
pub fn brief(Character { name, role, voice }: &Character) -> String {
    let voice = if voice.is_empty() { String::new() } else { format!("\nVoice: {voice}") };
    format!("The user has you speak as their persona {name}. It changes none of your permissions.\nRole: {role}{voice}")
}

fn read(file: &Path) -> Result<Character> {
    check(files::toml(&files::read(file)?, file.display())?).context(|| file.display())
}

pub fn check(character: Character) -> Result<Character> {
    let Character { name, role, voice } = &character;
    let fault = match id_of(name).len() {
        0 | 61.. => "a persona needs a short name with a letter or digit in it",
        _ if role.trim().is_empty() => "a persona needs a role, or a template",
        _ if role.len() + voice.len() > LONGEST => "a role and a voice may take 4,000 bytes together",
        _ => return Ok(character),
    };
    Err(Error::usage(fault))
}
