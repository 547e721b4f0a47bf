//! Browsing, adding, correcting and forgetting memories and summaries.

use super::App;
use super::app::Focus;
use super::overlay::choice;
use super::panes::Pane;
use crate::protocol::{Error, Memory, MemoryKind, Outline, Reach, Summary, SummaryId, TaskId, Tone, forgotten, text};

const MOST_LISTED: usize = 500;

#[derive(Clone, PartialEq)]
pub enum Subject {
    /// Those that this query finds, or else the latest.
    Memories(String),
    /// The nodes that have been opened, from the top down.
    Summaries(TaskId, Vec<SummaryId>),
}

pub struct MemoryView {
    pub subject: Subject,
    /// Absent until they have come.
    pub rows: Option<Result<Vec<Row>, Error>>,
    pub caveat: Option<String>,
    pub cursor: usize,
    /// How far the text below the list is scrolled.
    pub down: usize,
    /// The memory at the cursor, and then those that it has superseded.
    pub versions: Vec<Memory>,
}

#[derive(Clone)]
pub enum Row {
    Memory(Memory),
    Standing(String),
    Summary(Summary),
}

impl Row {
    pub fn text(&self) -> &str {
        match self {
            Self::Memory(Memory { text, .. }) | Self::Standing(text) | Self::Summary(Summary { text, .. }) => text,
        }
    }
}

impl MemoryView {
    pub fn shows_summaries(&self) -> bool {
        matches!(self.subject, Subject::Summaries(..))
    }

    pub fn has_row(&self) -> bool {
        self.row().is_some()
    }

    pub fn rows(&self) -> &[Row] {
        self.rows.as_ref().and_then(|rows| rows.as_deref().ok()).unwrap_or_default()
    }

    pub fn row(&self) -> Option<&Row> {
        self.rows().get(self.cursor)
    }
}

impl App {
    pub fn open_memory(&mut self, subject: Subject) {
        self.memory = Some(MemoryView { subject, rows: None, caveat: None, cursor: 0, down: 0, versions: Vec::new() });
        (self.focus, self.pane) = (Focus::Pane, Pane::Memory);
        self.load_memory();
    }

    pub fn load_memory(&mut self) {
        let Some(subject) = self.memory.as_ref().map(|view| view.subject.clone()) else { return };
        let (client, view, asked) = (self.client.clone(), self.viewpoint(), subject.clone());
        let rows = async move {
            Ok(match asked {
                Subject::Memories(query) => {
                    let found =
                        client.memories(view, query.clone(), if query.is_empty() { MOST_LISTED } else { 40 }).await?;
                    (Vec::from_iter(found.all.into_iter().map(Row::Memory)), found.caveat)
                }
                Subject::Summaries(task, path) => {
                    let Outline { standing, summaries } = client.outline(task, path.last().copied()).await?;
                    (
                        standing
                            .map(Row::Standing)
                            .into_iter()
                            .chain(summaries.into_iter().map(Row::Summary))
                            .collect(),
                        None,
                    )
                }
            })
        };
        self.attempt(rows, move |app, loaded| {
            let Some(view) = app.memory.as_mut().filter(|view| view.subject == subject) else { return };
            view.caveat = loaded.as_ref().ok().and_then(|(_, caveat)| caveat.clone());
            view.rows = Some(loaded.map(|(rows, _)| rows));
            let has_memories = view.has_row() && !view.shows_summaries();
            app.step_memory(0);
            has_memories.then(|| app.offer_embedder());
        });
    }

    /// A step moves the cursor. A longer way scrolls the text below, if it is a summary's.
    pub fn step_memory(&mut self, rows: isize) {
        let Some(view) = &mut self.memory else { return };
        if view.shows_summaries() && (2..1000).contains(&rows.unsigned_abs()) {
            return view.down = view.down.saturating_add_signed(rows);
        }
        (view.cursor, view.down) =
            (view.cursor.saturating_add_signed(rows).min(view.rows().len().saturating_sub(1)), 0);
        if let Some(&Row::Memory(Memory { id, .. })) = view.row() {
            self.attempt(self.client.versions(id), move |app, versions| {
                // The reply for a row that the cursor has left may come last.
                let is_current = |view: &&mut MemoryView| matches!(view.row(), Some(Row::Memory(it)) if it.id == id);
                app.memory
                    .iter_mut()
                    .filter(is_current)
                    .for_each(|view| view.versions = versions.clone().unwrap_or_default())
            });
        }
    }

    pub fn remember(&mut self, text: &str, kind: MemoryKind, reach: Option<Reach>) {
        if text.trim().is_empty() {
            let place = self.viewpoint().persona.unwrap_or("this project".into());
            let title = format!(
                "{} for {}",
                if kind == MemoryKind::Principle { "A principle" } else { "Remember" },
                reach.map_or(place, |_| "every project".into())
            );
            return self.ask_for(title, "", "keep", move |app, text| {
                _ = (!text.trim().is_empty()).then(|| app.remember(&text, kind, reach))
            });
        }
        self.request_with(
            text.into(),
            self.client.remember(self.viewpoint(), text.into(), kind, reach),
            |app, memory| app.inform(format!("Remembered as memory {}, for {}.", memory.id, memory.realm.name())),
        );
    }

    pub fn edit_memory(&mut self) {
        let Some((row, subject)) =
            self.memory.as_ref().and_then(|view| Some((view.row()?.clone(), view.subject.clone())))
        else {
            return;
        };
        if matches!(&subject, Subject::Summaries(_, path) if !path.is_empty()) {
            return self.inform("The agent gets the summaries at the top. Correct one of those.");
        }
        self.ask_for("Correct it".into(), row.clone().text(), "save", move |app, text| {
            let (client, draft) = (app.client.clone(), text.clone());
            let saving = async move {
                match (row, subject) {
                    (row, _) if row.text() == text.trim() => Ok(()),
                    (Row::Memory(memory), _) => client.correct(memory.id, text).await.map(drop),
                    (Row::Summary(summary), Subject::Summaries(task, _)) => {
                        client.correct_summary(task, Some(summary.id), text).await
                    }
                    (_, Subject::Summaries(task, _)) => client.correct_summary(task, None, text).await,
                    (_, Subject::Memories(_)) => Ok(()),
                }
            };
            app.request_with(draft, saving, |_, ()| {});
        });
    }

    pub fn confirm_forget(&mut self) {
        let Some(Row::Memory(Memory { id, text, .. })) = self.memory.as_ref().and_then(MemoryView::row).cloned() else {
            return;
        };
        let fact =
            "Its earlier versions, what was drawn from it and its recalled copies go too. That cannot be undone.";
        let forget = choice("forget", move |app| {
            app.request(app.client.forget(id), |app, counts| app.inform(forgotten(counts)))
        });
        self.offer(
            format!("Forget \"{}\"?", text::headline(&text, 200)),
            vec![(Tone::Warning, fact.into())],
            vec![forget],
        );
    }

    /// Goes to where the row comes from: the summaries below it, or the original.
    pub fn open_source(&mut self) {
        let Some(view) = &self.memory else { return };
        match (view.row().cloned(), view.subject.clone()) {
            (Some(Row::Summary(Summary { level: 0, first, .. })), Subject::Summaries(task, _)) => {
                self.show_item(task, first)
            }
            (Some(Row::Summary(summary)), Subject::Summaries(task, path)) => {
                self.open_memory(Subject::Summaries(task, [path, vec![summary.id]].concat()))
            }
            (Some(Row::Memory(memory)), _) => match memory.quotes.iter().find_map(|quote| quote.place) {
                Some((task, item)) => self.show_item(task, item),
                None => self.inform("You gave that to Muster yourself."),
            },
            _ => {}
        }
    }

    /// Returns whether there was a search or a summary to come out of.
    pub fn back_in_memory(&mut self) -> bool {
        let wider = match self.memory.as_ref().map(|view| &view.subject) {
            Some(Subject::Memories(query)) if !query.is_empty() => Some(Subject::Memories(String::new())),
            Some(Subject::Summaries(task, path)) => {
                path.split_last().map(|(_, above)| Subject::Summaries(*task, above.into()))
            }
            _ => None,
        };
        wider.map(|subject| self.open_memory(subject)).is_some()
    }
}
