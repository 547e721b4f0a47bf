//! The originals of a conversation, as text for a model: searched, or opened by number.

use crate::protocol::{Entry, Error, Item, ItemId, Outcome, Result, SummaryId, TaskId, text};
use crate::store::{Store, terms};

const PAGE: usize = 3500;
const MOST_FOUND: usize = 8;

/// Who wrote it, and what. Absent for what is no part of the conversation itself.
fn spoken(item: &Item) -> Option<(String, String)> {
    let speaker = match &item.entry {
        Entry::User { .. } => "user".into(),
        Entry::Text { .. } => "you".into(),
        Entry::Note { .. } => "Muster".into(),
        Entry::Image(_) => "image".into(),
        Entry::Call(call) => format!("tool {}", call.name),
        Entry::Notice { .. } | Entry::Thinking { .. } | Entry::Recalled(_) => return None,
    };
    Some((format!("[i{} {speaker}]", item.id), item.entry.whole_text()))
}

pub fn headline(item: &Item, limit: usize) -> Option<String> {
    spoken(item).map(|(lead, said)| format!("{lead} {}", text::headline(&said, limit)))
}

/// Its later lines are indented, so that none can pass for another speaker's.
pub fn written(item: &Item, limit: usize) -> Option<String> {
    spoken(item).map(|(lead, said)| format!("{lead} {}\n", text::abridge(said.trim(), limit).replace('\n', "\n  ")))
}

pub fn search(store: &Store, task: TaskId, query: &str) -> Result<Outcome> {
    let mut terms = terms::of_query(query);
    let found = store.items_by_terms(task, &mut terms, MOST_FOUND * 3)?;
    terms.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let excerpt = |item: Item| {
        // Earlier searches hold the same words, and would bury the originals.
        let is_lookup =
            matches!(&item.entry, Entry::Call(call) if call.name == "use" && call.subject().starts_with("history_"));
        let (lead, said) = spoken(&item).filter(|_| !is_lookup)?;
        let lower = said.to_ascii_lowercase();
        let at = terms.iter().find_map(|term| lower.find(&term.text)).unwrap_or(0);
        let start = said.floor_char_boundary(at.saturating_sub(120));
        Some(format!(
            "{lead} {}{}",
            if start > 0 { "…" } else { "" },
            text::headline(&said[start..].replace('\n', " "), 320)
        ))
    };
    let items = found.into_iter().map(|id| store.item(task, id)).collect::<Result<Vec<_>>>()?;
    match &Vec::from_iter(items.into_iter().flatten().filter_map(excerpt).take(MOST_FOUND))[..] {
        [] => Ok(Outcome::ok("nothing", "Nothing in this conversation has those words.")),
        lines => Ok(Outcome::ok(format!("{} found", lines.len()), lines.join("\n"))),
    }
}

/// A summary opens into those below it, or into its items. `offset` is in bytes.
pub fn expand(store: &Store, task: TaskId, id: &str, offset: usize) -> Result<Outcome> {
    let unknown =
        || Error::new(format!("this conversation has no `{id}`")).hint("Give a summary as s12, or an item as i345.");
    let whole = match id.trim().split_at_checked(1).and_then(|(kind, number)| Some((kind, number.parse().ok()?))) {
        Some(("i", number)) => {
            store.item(task, ItemId(number))?.and_then(|item| written(&item, usize::MAX)).ok_or_else(unknown)?
        }
        Some(("s", number)) => {
            let node = store.summary(task, SummaryId(number))?;
            let below = store.outline(task, Some(node.id))?.summaries;
            let mut whole = String::from_iter(below.iter().map(|it| format!("Summary s{}:\n{}\n\n", it.id, it.text)));
            let mut after = ItemId(node.first.0 - 1);
            while let items @ [.., last] =
                &store.items_after(task, after, if below.is_empty() && after < node.last { 200 } else { 0 })?[..]
            {
                whole.extend(items.iter().filter(|item| item.id <= node.last).filter_map(|item| written(item, 600)));
                after = last.id;
            }
            whole
        }
        _ => return Err(unknown()),
    };
    let (start, end) = (whole.floor_char_boundary(offset), whole.floor_char_boundary(offset.saturating_add(PAGE)));
    let rest =
        if end < whole.len() { format!("\n[More from offset {end}, of {}.]", whole.len()) } else { String::new() };
    Ok(Outcome::ok(id, format!("{}{rest}", &whole[start..end])))
}
