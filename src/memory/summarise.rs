//! Has a model summarise the older part of a conversation, and merge the summaries into a tree.

use super::{context, history};
use crate::protocol::{Error, Item, ItemId, Result, Summary, TaskId, text};
use crate::provider::Door;
use crate::store::Store;

/// In force at one time.
const MOST_SUMMARIES: usize = 5;
const BYTES_A_WORD: usize = 7;

pub struct Summariser<'a> {
    pub store: &'a Store,
    pub door: &'a Door,
    pub task: TaskId,
    /// That of the conversation's own model.
    pub room: usize,
}

impl Summariser<'_> {
    /// Each node is stored as it is made, so this can be dropped at any moment. Returns whether it made any.
    pub async fn cover(&self, up_to: ItemId) -> Result<bool> {
        let mut has_made = false;
        loop {
            let revision = self.store.epoch(self.task)?.revision;
            let outline = self.store.outline(self.task, None)?;
            let covered = outline.covered();
            let (summary, standing) = if outline.summaries.len() > MOST_SUMMARIES {
                (self.merge(&outline.summaries).await?, None)
            } else {
                let mut items = self.store.items_after(self.task, covered, 5000)?;
                items.retain(|item| item.id <= up_to);
                if items.is_empty() {
                    return Ok(has_made);
                }
                let (leaf, standing) = self.leaf(&items, outline.standing.unwrap_or_default()).await?;
                (leaf, Some(standing))
            };
            has_made |= self.store.add_summary(self.task, revision, &summary, standing.as_deref())?;
        }
    }

    /// Of as many rounds as the model can read at once.
    async fn leaf(&self, items: &[Item], standing: String) -> Result<(Summary, String)> {
        let share = context::share(self.room);
        let intake =
            self.door.model.window().map_or(self.room, |window| context::room(window, 1000).min(self.room)) * 3 / 4;
        let (mut transcript, mut last) = (String::new(), items[0].id);
        for round in context::rounds(items) {
            let more = String::from_iter(round.iter().filter_map(|item| history::written(item, intake / 6)));
            if !transcript.is_empty() && transcript.len() + more.len() > intake {
                break;
            }
            transcript += &text::abridge(&more, intake);
            last = round[round.len() - 1].id;
        }
        let brief =
            brief(include_str!("summarise.md"), share).replace("{standing}", &(share * 2 / BYTES_A_WORD).to_string());
        let input = format!(
            "<standing>\n{}\n</standing>\n\n<transcript>\n{transcript}</transcript>",
            text::abridge(&standing, share * 3)
        );
        let reply = self.door.ask(&brief, &input).await?;
        let mut parts = pattern!(r"(?m)^[#*\s]*STANDING\b[:*\s]*").splitn(&reply, 2).map(str::trim);
        let leaf =
            Summary { first: items[0].id, last, text: filled(parts.next().unwrap_or_default())?, ..Summary::default() };
        Ok((leaf, parts.next().filter(|it| !it.is_empty()).map_or(standing, Into::into)))
    }

    async fn merge(&self, in_force: &[Summary]) -> Result<Summary> {
        let [a, b] = to_merge(in_force);
        let share = context::share(self.room);
        let part = |it: &Summary| {
            let mark = if it.is_corrected { " corrected-by=\"user\"" } else { "" };
            format!("<summary{mark}>\n{}\n</summary>\n", text::abridge(&it.text, share * 6))
        };
        let text = filled(&self.door.ask(&brief(include_str!("merge.md"), share), &(part(a) + &part(b))).await?)?;
        Ok(Summary { level: a.level.max(b.level) + 1, first: a.first, last: b.last, text, ..Summary::default() })
    }
}

/// Each merge loses detail. Equals go first, the lowest and oldest of them, which keeps the tree shallow.
fn to_merge(in_force: &[Summary]) -> &[Summary; 2] {
    in_force.array_windows().min_by_key(|[a, b]| (a.level != b.level, a.level.max(b.level))).expect("there are several")
}

fn brief(template: &str, share: usize) -> String {
    template.replace("{words}", &(share / BYTES_A_WORD).to_string())
}

fn filled(summary: &str) -> Result<String> {
    Some(summary.trim())
        .filter(|it| !it.is_empty())
        .map(Into::into)
        .ok_or_else(|| Error::new("the model's summary was empty"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_stays_shallow() {
        let mut top = Vec::new();
        for number in 0..10_000 {
            top.push(Summary { first: ItemId(number), ..Summary::default() });
            if top.len() > MOST_SUMMARIES {
                let [a, b] = to_merge(&top).clone();
                let place = top.iter().position(|it| it.first == a.first).unwrap();
                top.remove(place + 1);
                top[place].level = a.level.max(b.level) + 1;
            }
        }
        assert!(top.iter().all(|it| it.level < 20), "{top:?}");
    }
}
