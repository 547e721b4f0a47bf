//! What of a conversation goes into a request: the recent items, after an opening that stands for the older ones.
//!
//! All sizes are in bytes, at three to a token. That is cautious for English and code, and right for Korean.

use super::history::headline;
use crate::protocol::{CallState, Entry, Item, ItemId, Result, Task, TodoStatus, text};
use crate::store::Store;

const PER_TOKEN: usize = 3;
const IMAGE: usize = 1500 * PER_TOKEN;
/// With less than this, no opening and no round would fit.
pub const LEAST_ROOM: usize = 4000;

/// What a window leaves for the conversation, after the fixed part and the reply.
pub fn room(window: u64, fixed: usize) -> usize {
    (window as usize * PER_TOKEN / 8 * 7).saturating_sub(fixed).max(LEAST_ROOM)
}

/// How long one summary may be in the opening.
pub fn share(room: usize) -> usize {
    (room / 24).clamp(160, 6000)
}

pub fn weight(items: &[Item]) -> usize {
    // A line's end is a token of its own.
    let size = |text: &str| text.len() + (PER_TOKEN - 1) * memchr::memchr_iter(b'\n', text.as_bytes()).count();
    let weigh = |item: &Item| match &item.entry {
        Entry::Notice { .. } => 0,
        Entry::Thinking { .. } if item.source.as_ref().is_none_or(|source| source.opaque.is_none()) => 0,
        Entry::Image(_) => IMAGE,
        Entry::Recalled(recalled) => recalled.text.len() + 110,
        Entry::Call(call) => match &call.state {
            CallState::Done(outcome) => {
                call.arguments.len() + size(&outcome.text) + outcome.image.iter().len() * IMAGE + 80
            }
            _ => call.arguments.len() + 80,
        },
        Entry::User { text } | Entry::Note { text } | Entry::Text { text } | Entry::Thinking { text, .. } => {
            size(text) + 20
        }
    };
    items.iter().map(weigh).sum()
}

/// A reply with its calls and their results, or all that was said between two replies. None is ever split.
pub fn rounds(items: &[Item]) -> impl DoubleEndedIterator<Item = &[Item]> {
    items.chunk_by(is_same_round)
}

fn is_same_round(a: &Item, b: &Item) -> bool {
    let reply = |item: &Item| item.source.as_ref().map(|source| source.reply);
    reply(a) == reply(b) || matches!(b.entry, Entry::Notice { .. })
}

/// How many items must go from the start to leave at most `kept`. The last round stays, whatever its size.
pub fn surplus(items: &[Item], kept: usize) -> usize {
    let (mut sum, mut count) = (0, items.len());
    for round in rounds(items).rev() {
        let is_needed =
            items[count..].iter().all(|item| item.source.is_none() && !matches!(item.entry, Entry::User { .. }));
        sum += weight(round);
        if sum > kept && !is_needed {
            break;
        }
        count -= round.len();
    }
    count
}

/// Shortens what tools brought into a round that would take over half the room. The user's words stay whole.
pub fn trim(items: &mut [Item], room: usize) {
    for round in items.chunk_by_mut(is_same_round).filter(|round| weight(round) > room / 2) {
        let count = round.iter().filter(|item| matches!(item.entry, Entry::Call(_) | Entry::Note { .. })).count();
        let limit = (room * 2 / 5 / count.max(1)).max(100);
        for Item { id, entry, .. } in round {
            let long = match entry {
                Entry::Call(crate::protocol::Call { state: CallState::Done(outcome), .. }) => &mut outcome.text,
                Entry::Note { text } => text,
                _ => continue,
            };
            if long.len() > limit + 100 {
                *long = format!(
                    "{}\n[Shortened to fit the window. history_expand i{id} has all of it.]",
                    text::abridge(long, limit)
                );
            }
        }
    }
}

/// What stands for the items up to `horizon`. `pinned` is whatever else must stay.
pub fn opening(store: &Store, task: &Task, horizon: ItemId, room: usize, pinned: &[String]) -> Result<String> {
    let (outline, share) = (store.outline(task.id, None)?, share(room));
    let mut parts = vec![
        "The earlier part of this conversation is summarised here. The originals are kept: through `use`, \
         history_search finds them and history_expand opens any s or i number."
            .to_owned(),
    ];
    for (item, which) in
        store.first_and_latest_message(task.id)?.iter().zip(["first", "latest"]).filter(|(item, _)| item.id <= horizon)
    {
        parts.push(format!(
            "The user's {which} message (i{}):\n{}",
            item.id,
            text::abridge(&item.entry.whole_text(), share * 2)
        ));
    }
    parts.extend(outline.summaries.iter().map(|it| {
        let mark = if it.is_corrected { ", corrected by the user" } else { "" };
        format!(
            "Summary s{}{mark}:\n{}",
            it.id,
            if it.is_corrected { (&it.text).into() } else { text::abridge(&it.text, share) }
        )
    }));
    if outline.covered() < horizon {
        let covered = outline.covered();
        let left_out = store.items(task.id, Some(ItemId(horizon.0 + 1)), share / 40)?.items;
        let lines =
            Vec::from_iter(left_out.iter().filter(|item| item.id > covered).filter_map(|item| headline(item, 60)));
        parts.push(format!(
            "The items up to i{horizon} are left out, and not summarised yet. The last of them:\n{}",
            lines.join("\n")
        ));
    }
    let standing = outline.standing.filter(|it| !it.is_empty());
    parts.extend(
        standing.map(|it| format!("The goal, the decisions and the open items:\n{}", text::abridge(&it, share * 3))),
    );
    let open = Vec::from_iter(task.plan.iter().filter(|todo| todo.status != TodoStatus::Done).map(|todo| &*todo.text));
    parts.extend((!open.is_empty()).then(|| format!("Open on your to-do list: {}", open.join("; "))));
    Ok([&parts[..], pinned].concat().join("\n\n"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Source;

    #[test]
    fn a_cut_never_splits_a_reply_and_keeps_what_is_to_be_answered() {
        // Each letter is an item of 100 bytes: u from the user, n a note, and a digit a part of that reply.
        let items = |shape: &str| {
            let item = |(id, letter): (i64, char)| {
                let (text, reply) = ("x".repeat(80), letter.to_digit(10));
                let entry = if letter == 'u' { Entry::User { text } } else { Entry::Note { text } };
                Item { id: ItemId(id), entry, source: reply.map(|it| Source { reply: it.into(), ..Source::default() }) }
            };
            Vec::from_iter((1..).zip(shape.chars()).map(item))
        };
        for (shape, kept, expected) in [
            ("u11u222u", 450, 4),
            ("u11u222u", 350, 7),
            ("u11u222", 0, 4),
            ("u11u222n", 0, 4),
            ("u1nu", 0, 2),
            ("u1u", 999, 0),
        ] {
            assert_eq!(surplus(&items(shape), kept), expected, "{shape} {kept}");
        }
    }
}
