//! The Memory pane: long-term memories, or the summaries that stand for a conversation's older part.

use super::{App, Pane, draw_lines};
use crate::protocol::{
    Error, Memory, MemoryKind, Outline, Reach, Summary, SummaryId, TaskId, Tone, forgotten, now_ms, text,
};
use crate::tui::app::Focus;
use crate::tui::overlay::choice;
use crate::tui::wrap::{span, spread, wrap};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

const MOST_LISTED: usize = 500;

#[derive(Clone, PartialEq)]
pub enum Subject {
    /// Those that this query finds, or else the latest.
    Memories(String),
    /// The nodes that have been opened, from the top down.
    Summaries(TaskId, Vec<SummaryId>),
}

pub struct MemoryView {
    subject: Subject,
    /// Absent until they have come.
    rows: Option<Result<Vec<Row>, Error>>,
    caveat: Option<String>,
    cursor: usize,
    /// How far the text below the list is scrolled.
    down: usize,
    /// The memory at the cursor, and then those that it has superseded.
    versions: Vec<Memory>,
}

#[derive(Clone)]
enum Row {
    Memory(Memory),
    Standing(String),
    Summary(Summary),
}

impl Row {
    fn text(&self) -> &str {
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

    fn rows(&self) -> &[Row] {
        self.rows.as_ref().and_then(|rows| rows.as_deref().ok()).unwrap_or_default()
    }

    fn row(&self) -> Option<&Row> {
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
        let draft = text.to_owned();
        self.attempt(self.client.remember(self.viewpoint(), text.into(), kind, reach), move |app, kept| match kept {
            Ok(memory) => app.inform(format!("Remembered as memory {}, for {}.", memory.id, memory.realm.name())),
            Err(error) => app.give_back(draft, error),
        });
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
            app.attempt(saving, move |app, saved| saved.unwrap_or_else(|error| app.give_back(draft, error)));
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

    pub fn draw_memory(&mut self, area: Rect, buffer: &mut Buffer) {
        let (Some(view), theme) = (&self.memory, &self.theme) else { return };
        let (title, lack) = match &view.subject {
            Subject::Memories(query) if query.is_empty() => (
                "Memory".into(),
                "Nothing is remembered here yet. Add something, or let sleep find it in your conversations.",
            ),
            Subject::Memories(query) => (format!("Memory · {query}"), "Nothing was found."),
            Subject::Summaries(task, path) => (
                format!("Summary of task {task}{}", String::from_iter(path.iter().map(|id| format!(" › s{id}")))),
                "There is no summary yet: the agent gets the whole conversation.",
            ),
        };
        let (rows, count) = (
            view.rows(),
            view.has_row().then(|| span(&format!("{} of {}", view.cursor + 1, view.rows().len()), theme.muted)),
        );
        let inner = self.draw_box(area, buffer, &title, Vec::from_iter(count), self.emphasis(Pane::Memory));
        let (width, cards) = (usize::from(inner.width), self.cards(inner.width.into()));
        let state = match &view.rows {
            None => Some((Tone::Info, "Loading…".into())),
            Some(Err(error)) => Some((Tone::Error, error.to_string())),
            Some(Ok(rows)) => rows.is_empty().then(|| (Tone::Info, lack.into())),
        };
        let notices = state.into_iter().chain(view.caveat.clone().map(|caveat| (Tone::Warning, caveat)));
        let notices = Vec::from_iter(notices.flat_map(|(tone, text)| cards.notice(tone, &text)));
        let [top, list, below] = Layout::vertical([
            Length(notices.len() as u16),
            Length(rows.len().min(usize::from(inner.height / 2)) as u16),
            Fill(1),
        ])
        .areas(inner);
        draw_lines(&notices, top, buffer);
        let line = |(index, row): (usize, &Row)| {
            let (lead, note) = match row {
                Row::Memory(it) => {
                    (it.id.to_string(), format!("{} · {} · {}", it.realm.name(), it.kind, it.standing()))
                }
                Row::Standing(_) => (String::new(), "goal, decisions, open items".into()),
                Row::Summary(it) => (format!("s{}", it.id), if it.is_corrected { "corrected" } else { "" }.into()),
            };
            let lead = span(&format!("{}{lead:>4} ", if index == view.cursor { "▌" } else { " " }), theme.accent);
            let line = spread(
                vec![lead, span(&text::headline(row.text(), width), Style::new())],
                vec![span(&note, theme.muted)],
                width,
            );
            if index == view.cursor { line.style(theme.selection.behind()) } else { line }
        };
        let first = (view.cursor + 1).saturating_sub(list.height.into());
        draw_lines(
            &Vec::from_iter(rows.iter().enumerate().skip(first).take(list.height.into()).map(line)),
            list,
            buffer,
        );
        let Some(row) = view.row() else { return };
        let mut lines =
            [vec![Line::styled("─".repeat(width), theme.border)], wrap(&[span(row.text(), Style::new())], width)]
                .concat();
        if let Row::Memory(memory) = row {
            let is_for_it = view.versions.first().is_some_and(|first| first.id == memory.id);
            let older = view
                .versions
                .iter()
                .skip(1)
                .filter(|_| is_for_it)
                .map(|it| format!("Before, as memory {}: {}", it.id, it.text));
            let facts = memory
                .quotes
                .iter()
                .map(|quote| format!("From {quote}"))
                .chain([format!("Kept {}", text::age(now_ms() - memory.at_ms))]);
            lines.extend(
                [Line::default()]
                    .into_iter()
                    .chain(facts.chain(older).flat_map(|fact| cards.notice(Tone::Info, &fact))),
            );
        }
        let down = view.down.min(lines.len().saturating_sub(below.height.into()));
        draw_lines(&lines[down..], below, buffer);
        self.memory.iter_mut().for_each(|view| view.down = down);
    }
}
