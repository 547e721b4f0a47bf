//! The rules of what may be remembered, what supersedes what, and what forgetting takes along.

use super::search::{Bar, Query};
use crate::protocol::{
    Claim, Entry, Error, ErrorKind, Found, Item, ItemId, Memory, MemoryId, MemoryKind, Quote, REVIEWED, Reach, Realm,
    Result, Task, TaskId, now_ms,
};
use crate::store::Memories;
use std::path::PathBuf;

pub const MOST_PRINCIPLES: usize = 10;
const LONGEST: usize = 1200;
/// A longer message is mostly pasted.
const LONGEST_MESSAGE: usize = 6000;

/// The memories as one project and persona see them.
#[derive(Clone)]
pub struct Keeper {
    pub memories: Memories,
    pub root: PathBuf,
    pub persona: Option<String>,
}

/// An item that can be quoted.
pub struct Source {
    place: (TaskId, ItemId),
    whole: String,
    /// A fork has it under a later number, though it was not said again.
    is_copy: bool,
    /// The part that the user wrote themselves.
    users: Vec<String>,
}

impl Source {
    /// For an item of a root task. Below that, even the messages are an agent's.
    pub fn of(task: &Task, item: &Item) -> Option<Self> {
        let whole = item.entry.whole_text();
        let users = match &item.entry {
            Entry::User { text } if text.len() <= LONGEST_MESSAGE && !text.starts_with(REVIEWED) => {
                Vec::from_iter(pattern!(r"(?s:```.*?(?:```|\z))|(?m:^\s*>.*)").split(text).map(String::from))
            }
            Entry::User { .. } | Entry::Text { .. } => Vec::new(),
            // What Muster looked up in its own records is no new source.
            Entry::Call(call) if call.name != "use" || !call.subject().starts_with("history_") => Vec::new(),
            _ => return None,
        };
        Some(Self { place: (task.id, item.id), is_copy: item.id <= task.copied_to, whole, users })
    }

    pub fn is_users(&self) -> bool {
        self.users.iter().any(|part| !part.trim().is_empty())
    }

    /// The user's words grow to whole sentences, so that no "not" can be cut off.
    fn quote(&self, words: &regex::Regex) -> Option<Quote> {
        let sentences = |part: &String| {
            let (found, ends) = (words.find(part)?, pattern!(r"[.!?]\s|。|\n[ \t]*(?:\n|[-*•] |\d+[.)] )"));
            let start = ends.find_iter(&part[..found.start()]).last().map_or(0, |end| end.end());
            let end = ends
                .find_at(part, part.floor_char_boundary(found.end() - 1))
                .map_or(part.len(), |end| end.start() + end.as_str().find(char::is_whitespace).unwrap_or(end.len()));
            Some(part[start..end].trim().to_owned())
        };
        let users = self.users.iter().find_map(sentences);
        let (is_users, text) = (users.is_some(), users.or_else(|| Some(words.find(&self.whole)?.as_str().into()))?);
        Some(Quote { text, place: Some(self.place), is_users, source: super::digest(&self.whole) })
    }
}

impl Keeper {
    pub fn realms(&self) -> Vec<Realm> {
        let own = self.persona.iter().flat_map(|name| [Realm::Persona(name.clone()), Realm::Personas]);
        [Realm::User, Realm::Project(self.root.clone())].into_iter().chain(own).collect()
    }

    /// By default the persona's, or else the project's.
    pub fn realm(&self, reach: Option<Reach>) -> Result<Realm> {
        match (reach, self.persona.clone()) {
            (Some(Reach::User), _) => Ok(Realm::User),
            (Some(Reach::Project), _) | (None, None) => Ok(Realm::Project(self.root.clone())),
            (_, Some(name)) => Ok(Realm::Persona(name)),
            (_, None) => Err(Error::usage("no persona is named")),
        }
    }

    pub fn find(&self, query: &Query, bar: Bar, limit: usize) -> Result<Found<Memory>> {
        let Found { all, used_meaning, caveat } =
            query.find(&self.memories.index, &Memories::shelves(&self.realms()), bar, limit)?;
        Ok(Found {
            all: all.into_iter().filter_map(|id| self.memories.get(MemoryId(id)).ok()).collect(),
            used_meaning,
            caveat,
        })
    }

    /// What always goes along. The principles that sleep drew fill only the places that the user's own leave.
    pub fn pinned(&self) -> Result<Vec<Memory>> {
        let mut all = self.memories.pinned(&self.realms())?;
        let mut count = count_users_principles(&all);
        all.retain(|it| it.kind != MemoryKind::Principle || it.is_said || (count += 1, count <= MOST_PRINCIPLES).1);
        Ok(all)
    }

    /// What the user gives to Muster itself. `after` is the latest item.
    pub fn add(&self, realm: Realm, kind: MemoryKind, text: &str, after: ItemId) -> Result<Memory> {
        let memory = stated(realm, kind, text, after)?;
        if kind == MemoryKind::Principle && count_users_principles(&self.pinned()?) >= MOST_PRINCIPLES {
            return Err(Error::new(format!("you have {MOST_PRINCIPLES} principles already")).hint("Forget one first."));
        }
        self.keep(memory, None)
    }

    /// What a model wants remembered. `sources` are in the conversation's order.
    pub fn claim(&self, claim: &Claim, sources: &[Source]) -> Result<Memory> {
        let words = Vec::from_iter(claim.quote.split_whitespace().map(regex::escape)).join(r"\s+");
        if claim.quote.trim().len() < 4 || claim.quote.len() > LONGEST {
            return Err(Error::new("a memory needs a quote of a few words from its source"));
        }
        let words = regex::Regex::new(&words)?;
        let missing = || Error::new("that quote is not in this conversation").hint("Copy the words exactly.");
        let quote = sources
            .iter()
            .filter_map(|source| source.quote(&words))
            .max_by_key(|quote| quote.is_users)
            .ok_or_else(missing)?;
        let after = quote.place.unwrap_or_default().1;
        // Said again since, it is a new source.
        let is_latest = sources
            .iter()
            .rfind(|source| source.is_users())
            .is_some_and(|source| source.place.1 == after && !source.is_copy);
        let is_old = |since: ItemId| after <= since || !is_latest;
        if self.memories.forgotten_after(&quote.source)?.is_some_and(is_old) {
            return Err(Error::new("the user had what came from that source forgotten"));
        }
        let other = |id: Option<MemoryId>| id.filter(|id| id.0 > 0).map(|id| self.in_force(id)).transpose();
        if let Some(supported) = other(claim.supports)? {
            return self.support(supported, [quote], &[]);
        }
        let inference = claim.inference.as_deref().map(str::trim).filter(|it| !it.is_empty() && *it != quote.text);
        let (is_said, text) = (quote.is_users && inference.is_none(), inference.unwrap_or(&quote.text).to_owned());
        let had_it = |older: &Memory| is_old(older.after) && older.quotes.iter().any(|it| it.source == quote.source);
        if self.memories.superseded(&text)?.iter().any(had_it) {
            return Err(Error::new("that was remembered, and has been corrected since"));
        }
        let kind = if claim.kind.is_pinned() { MemoryKind::Preference } else { claim.kind };
        let realm = self.realm(match (claim.scope, &self.persona) {
            // What a persona hears stays with it, and what a project's files say stays there.
            (Some(Reach::Project), _) => claim.scope,
            (_, Some(_)) => None,
            _ if !quote.is_users => None,
            (Some(Reach::User), _) => claim.scope,
            _ => (kind == MemoryKind::Preference).then_some(Reach::User),
        })?;
        let memory = Memory { is_said, quotes: vec![quote], ..stated(realm, kind, &text, after)? };
        match other(claim.replaces)? {
            Some(older) if !may_supersede(&memory, &older) => Err(Error::new(format!(
                "memory {} has the user's word, and only their later word can replace it",
                older.id
            ))),
            Some(older) if self.persona.is_none() || older.realm == memory.realm => self.keep(
                Memory { realm: if is_said { older.realm.clone() } else { memory.realm.clone() }, ..memory },
                Some(older.id),
            ),
            _ => self.keep(memory, None),
        }
    }

    pub fn in_force(&self, id: MemoryId) -> Result<Memory> {
        let memory =
            Some(self.memories.get(id)?).filter(|it| it.superseded_by.is_none() && self.realms().contains(&it.realm));
        memory.ok_or_else(|| Error::new(format!("there is no memory {id} in force here")))
    }

    /// The same words again support the memory that has them.
    fn keep(&self, memory: Memory, older: Option<MemoryId>) -> Result<Memory> {
        match self.memories.twin(&memory.realm, &memory.text)? {
            Some(twin) if (twin.is_said || !memory.is_said) && (twin.kind.is_pinned() || !memory.kind.is_pinned()) => {
                let older = older.filter(|id| *id != twin.id);
                self.support(Memory { after: twin.after.max(memory.after), ..twin }, memory.quotes, older.as_slice())
            }
            twin => self.memories.add(memory, &Vec::from_iter(twin.map(|it| it.id).into_iter().chain(older))),
        }
    }

    /// One source counts once.
    pub fn support(
        &self,
        mut memory: Memory,
        quotes: impl IntoIterator<Item = Quote>,
        older: &[MemoryId],
    ) -> Result<Memory> {
        for quote in quotes {
            check(&quote.text)?;
            memory.quotes.extend(memory.quotes.iter().all(|known| known.source != quote.source).then_some(quote));
        }
        self.memories.save(&memory, older).map(|()| memory)
    }
}

fn count_users_principles(pinned: &[Memory]) -> usize {
    pinned.iter().filter(|it| it.kind == MemoryKind::Principle && it.is_said).count()
}

/// Nothing inferred overwrites the user's word, and nothing older a newer.
pub fn may_supersede(newer: &Memory, older: &Memory) -> bool {
    let rank = |memory: &Memory| (memory.is_said, memory.quotes.iter().any(|quote| quote.is_users), memory.after);
    rank(newer) >= rank(older)
}

pub fn correct(memories: &Memories, id: MemoryId, text: &str, after: ItemId) -> Result<Memory> {
    let older = memories.get(id)?;
    match older.superseded_by {
        Some(newer) => {
            Err(Error::new(format!("memory {id} has been superseded")).hint(format!("Correct memory {newer}.")))
        }
        None => memories.add(stated(older.realm, older.kind, text, after)?, &[id]),
    }
}

/// It, its earlier versions and what was drawn from those, and the sources that must not teach it again.
pub fn to_forget(memories: &Memories, id: MemoryId) -> Result<(Vec<MemoryId>, Vec<String>)> {
    let versions = memories.versions(id)?;
    let mut ids = Vec::from_iter(versions.iter().map(|it| it.id));
    // A principle that is forgotten leaves its sources to the memories that it was drawn from.
    let sources = versions.iter().flat_map(|it| match it.drawn_from.is_empty() {
        true => Vec::from_iter(it.quotes.iter().map(|quote| quote.source.clone())),
        false => vec![principle_source(&it.drawn_from)],
    });
    let sources = sources.collect();
    ids.extend(memories.drawn_from(&ids)?.iter().map(|it| it.id));
    Ok((ids, sources))
}

pub fn principle_source(drawn_from: &[MemoryId]) -> String {
    super::digest(format!("{:?}", std::collections::BTreeSet::from_iter(drawn_from)))
}

pub fn stated(realm: Realm, kind: MemoryKind, text: &str, after: ItemId) -> Result<Memory> {
    let text = check(text.trim())?.to_owned();
    let quotes = vec![Quote { text: text.clone(), place: None, is_users: true, source: super::digest(&text) }];
    Ok(Memory {
        id: MemoryId(0),
        realm,
        kind,
        text,
        is_said: true,
        quotes,
        drawn_from: Vec::new(),
        at_ms: now_ms(),
        after,
        superseded_by: None,
    })
}

/// A memory may go to any model that the user talks to later.
fn check(text: &str) -> Result<&str> {
    let key = pattern!(
        r"(?-u)\b(?:sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|AKIA[A-Z0-9]{16}|AIza[\w-]{30,}|xox[abps]-[\w-]{10,}|hf_\w{30,})|PRIVATE KEY-----"
    );
    let fault = match text.len() {
        0 => Error::new("the memory is empty"),
        LONGEST.. => Error::new(format!("a memory must be under {LONGEST} bytes"))
            .hint("For a document: muster knowledge add PATH"),
        _ if key.is_match(text) => Error::new("that holds what looks like a key, so it is not remembered"),
        _ => return Ok(text),
    };
    Err(fault.kind(ErrorKind::Usage))
}
