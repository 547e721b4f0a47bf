//! Sleep's two questions to a model: what to remember from a conversation, and how the memories fit together.
//!
//! The model only proposes. Each answer passes the same rules as any other claim, and is saved before the next question.

use super::keeping::{self, Keeper, MOST_PRINCIPLES, Source};
use super::search::{PLAUSIBLE, Query};
use super::{context, history};
use crate::protocol::{Claim, Entry, Error, ItemId, Memory, MemoryId, MemoryKind, Result, Slept, Task, Verdict, text};
use crate::provider::Door;
use crate::store::Store;
use serde::Deserialize;
use serde_json::Value;

const MOST_READ: usize = 40_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settlement {
    duplicates: Vec<Vec<MemoryId>>,
    contradictions: Vec<Vec<MemoryId>>,
    principles: Option<Vec<Principle>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Principle {
    text: String,
    from: Vec<MemoryId>,
}

fn mark(task: &Task) -> String {
    format!("task {}", task.id)
}

impl Keeper {
    pub fn has_unread(&self, store: &Store, task: &Task) -> Result<bool> {
        let read = self.memories.slept(&mark(task))?;
        Ok(store.first_and_latest_message(task.id)?.last().is_some_and(|item| item.id.0 > read))
    }

    /// For a conversation that goes on in another task, with the same items.
    pub fn hand_on_reading(&self, from: &Task, to: &Task) -> Result<()> {
        self.memories.set_slept(&mark(to), self.memories.slept(&mark(from))?)
    }

    /// Reads the user's messages, and the agent's last word on a change that passed its checks.
    pub async fn extract(&self, store: &Store, task: &Task, door: &Door, slept: &mut Slept) -> Result<()> {
        let (intake, is_proven) = (intake(door), task.verdict() == Some(Verdict::Verified));
        let last = store.items(task.id, None, 50)?.items;
        let answer = last
            .iter()
            .rfind(|item| matches!(item.entry, Entry::Text { .. }))
            .filter(|_| is_proven)
            .map(|item| item.id);
        while let items @ [_, ..] = &store.items_after(task.id, ItemId(self.memories.slept(&mark(task))?), 2000)?[..] {
            let (mut sources, mut transcript, mut read) = (Vec::new(), String::new(), ItemId(0));
            for item in items {
                if transcript.len() > intake / 2 {
                    break;
                }
                if let Some(source) =
                    Source::of(task, item).filter(|source| source.is_users() || answer == Some(item.id))
                {
                    transcript += if source.is_users() { "" } else { "The checks passed after this:\n" };
                    transcript.extend(history::written(item, intake / 4));
                    sources.push(source);
                }
                read = item.id;
            }
            if !sources.is_empty() {
                let known = self.listing(transcript.lines().take(200), intake / 4)?;
                let input = format!("<known>\n{known}</known>\n\n<conversation>\n{transcript}</conversation>");
                let reply = match door.ask(include_str!("extract.md"), &input).await {
                    Err(error) if error.kind != crate::protocol::ErrorKind::Overflow => return Err(error),
                    answer => answer.and_then(|answer| json::<Value>(&answer)),
                };
                // A part that no model can answer for must not be paid for at every sleep, nor hold up what follows it.
                let failures = format!("{}: failed at", mark(task));
                if reply.is_err() {
                    let is_second = self.memories.slept(&failures)? == read.0;
                    self.memories.set_slept(&if is_second { mark(task) } else { failures }, read.0)?;
                }
                let reply = reply?;
                for claim in reply["memories"].as_array().into_iter().flatten() {
                    let kept =
                        Claim::deserialize(claim).map_err(Error::from).and_then(|claim| self.claim(&claim, &sources));
                    *if kept.is_ok() { &mut slept.learned } else { &mut slept.refused } += 1;
                }
            }
            self.memories.set_slept(&mark(task), read.0)?;
        }
        Ok(())
    }

    /// The memories that have come since they were last settled.
    pub fn unsettled(&self) -> Result<Vec<Memory>> {
        let settled = self.memories.slept(&format!("{:?}", self.realms()))?;
        Ok(self.memories.latest(&self.realms(), 60)?.into_iter().take_while(|memory| memory.id.0 > settled).collect())
    }

    pub async fn settle(&self, door: &Door, slept: &mut Slept) -> Result<()> {
        let (new, realm) = (self.unsettled()?, self.realm(None)?);
        let is_ours = |it: &Memory| it.kind == MemoryKind::Principle && !it.is_said && it.realm == realm;
        let free = || {
            let others = self
                .memories
                .pinned(&self.realms())?
                .into_iter()
                .filter(|it| it.kind == MemoryKind::Principle && !is_ours(it));
            Ok::<_, Error>(MOST_PRINCIPLES.saturating_sub(others.count()))
        };
        let brief = include_str!("settle.md").replace("{count}", &free()?.to_string());
        let reply: Settlement =
            json(&door.ask(&brief, &self.listing(new.iter().map(|it| &*it.text), intake(door))?).await?)?;
        for group in &reply.duplicates {
            slept.merged += self.unite(group, |older| older.quotes.clone())?;
        }
        for group in &reply.contradictions {
            slept.settled += self.unite(group, |_| Vec::new())?;
        }
        if let Some(principles) = reply.principles {
            let drafted = Vec::from_iter(principles.iter().filter_map(|it| self.draft(it).ok()).take(free()?));
            let present = Vec::from_iter(self.memories.pinned(&self.realms())?.into_iter().filter(is_ours));
            slept.refused += principles.len() - drafted.len();
            *slept.principles.get_or_insert(0) += drafted.len();
            for gone in present.iter().filter(|old| drafted.iter().all(|new| new.text != old.text)) {
                self.memories.save(gone, &[gone.id])?;
            }
            for principle in drafted {
                if self.memories.twin(&realm, &principle.text)?.is_none() {
                    self.memories.add(principle, &[])?;
                }
            }
        }
        new.first().map_or(Ok(()), |latest| self.memories.set_slept(&format!("{:?}", self.realms()), latest.id.0))
    }

    /// The best founded of a group supersedes the others of its realm. Returns how many those were.
    fn unite(&self, group: &[MemoryId], kept_of: impl Fn(&Memory) -> Vec<crate::protocol::Quote>) -> Result<usize> {
        let mut group =
            Vec::from_iter(group.iter().filter_map(|id| self.in_force(*id).ok()).filter(|it| !it.kind.is_pinned()));
        group.sort_by_key(|it| it.id);
        group.dedup_by_key(|it| it.id);
        let Some(best) = group.iter().reduce(|best, next| if keeping::may_supersede(next, best) { next } else { best })
        else {
            return Ok(0);
        };
        let older = Vec::from_iter(group.iter().filter(|it| it.id != best.id && it.realm == best.realm));
        let ids = Vec::from_iter(older.iter().map(|it| it.id));
        self.support(best.clone(), older.into_iter().flat_map(kept_of), &ids).map(|_| ids.len())
    }

    /// It must rest on memories that are more than provisional, so no file or tool can plant one.
    fn draft(&self, Principle { text, from }: &Principle) -> Result<Memory> {
        let mut grounds = Vec::new();
        for memory in from.iter().filter_map(|id| self.in_force(*id).ok()) {
            let own = if memory.drawn_from.is_empty() { vec![memory.id] } else { memory.drawn_from };
            grounds.extend(own.into_iter().filter_map(|id| self.in_force(id).ok()).filter(|it| !it.is_provisional()));
        }
        let drawn_from = Vec::from_iter(grounds.iter().map(|it| it.id));
        if grounds.is_empty()
            || text.len() > 300
            || self.memories.forgotten_after(&keeping::principle_source(&drawn_from))?.is_some()
        {
            return Err(Error::new("it is unfounded"));
        }
        let quotes = grounds.iter().flat_map(|it| it.quotes.first().cloned()).collect();
        Ok(Memory {
            is_said: false,
            quotes,
            drawn_from,
            ..keeping::stated(self.realm(None)?, MemoryKind::Principle, text, ItemId(0))?
        })
    }

    /// The pinned memories, those that share words with `texts`, and then the latest.
    fn listing<'a>(&self, texts: impl Iterator<Item = &'a str>, limit: usize) -> Result<String> {
        let mut all = self.memories.pinned(&self.realms())?;
        for text in texts {
            all.extend(self.find(&Query::of_keywords(text), PLAUSIBLE, 4)?.all);
        }
        all.extend(self.memories.latest(&self.realms(), 200)?);
        let (mut seen, mut size) = (std::collections::HashSet::new(), 0);
        let lines = all.iter().filter(|it| seen.insert(it.id)).map(|it| {
            format!("{} ({}, {}, {}): {}\n", it.id, it.realm.name(), it.kind, it.standing(), it.text.replace('\n', " "))
        });
        Ok(lines.take_while(|line| (size += line.len(), size <= limit).1).collect())
    }
}

fn intake(door: &Door) -> usize {
    door.model.window().map_or(8000, |window| context::room(window, 1000) * 3 / 4).min(MOST_READ)
}

/// Models put fences and words around it.
fn json<T: serde::de::DeserializeOwned>(reply: &str) -> Result<T> {
    let object = reply.find('{').and_then(|start| reply.get(start..=reply.rfind('}')?)).unwrap_or(reply);
    serde_json::from_str(object).map_err(|_| {
        Error::new(format!("the model did not answer in the form asked for: {}", text::headline(reply, 80)))
    })
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn an_object_is_found_among_any_words(around in soup("``` json Here: [ ]"), text in soup("{ } ``` a")) {
            let object = serde_json::json!({"a": text});
            assert_eq!(json::<Value>(&format!("{around}{object}{around}")).unwrap(), object);
        }
    }
}
