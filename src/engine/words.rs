//! A conversation's words apart from any turn: taking a message back, attaching files to one, and exporting all.

use super::{Engine, Live};
use crate::protocol::{Context, Entry, Error, Result, TaskId};
use crate::workspace::blocking;
use std::io::Write;
use std::path::{Path, PathBuf};

const MOST_FILES: usize = 100_000;

impl Live {
    pub(super) fn unsend(&self) -> Result<String> {
        if self.is_in_turn() && self.control().is_turn_new {
            return Err(Error::new("the agent has that message already"));
        }
        let taken = self.update(|task| {
            task.attached.clear();
            Some(std::mem::take(&mut task.queued).join("\n\n")).filter(|text| !text.is_empty())
        })?;
        // The turn that it asked for would have nothing to answer.
        let has_notes = !self.task().notes.is_empty();
        self.control().is_owed_turn &= taken.is_none() || has_notes;
        taken.ok_or_else(|| Error::new("the agent has that message already"))
    }
}

impl Engine {
    /// The files and folders below `folder`, without the ignored ones.
    pub(super) async fn files(&self, folder: PathBuf) -> Result<Vec<String>> {
        blocking(move || {
            let walk = ignore::WalkBuilder::new(&folder)
                .hidden(false)
                .require_git(false)
                .filter_entry(|it| it.file_name() != ".git")
                .build();
            let named = |file: ignore::DirEntry| {
                let slash = if file.file_type()?.is_dir() { "/" } else { "" };
                Some((file.depth(), format!("{}{slash}", file.path().strip_prefix(&folder).ok()?.to_str()?)))
            };
            let mut names = Vec::from_iter(walk.flatten().skip(1).take(MOST_FILES).filter_map(named));
            names.sort_unstable();
            Ok(names.into_iter().map(|(_, name)| name).collect())
        })
        .await
    }

    /// It overwrites nothing.
    pub(super) fn export(&self, id: TaskId, file: &Path) -> Result<PathBuf> {
        self.owned(id).map(|live| live.journal.flush()).transpose()?;
        if file.exists() {
            return Err(Error::new(format!("{} is there already", file.display())).hint("Choose another name."));
        }
        let mut parts = vec![format!("# {}", self.task(id)?.title)];
        parts.extend(self.store.items(id, None, usize::MAX)?.items.iter().map(|item| markdown(&item.entry)));
        let written = std::fs::File::create_new(file)
            .and_then(|mut file| writeln!(file, "{}", crate::protocol::text::inert(&parts.join("\n\n"))));
        written.context(|| format!("cannot write {}", file.display()))?;
        Ok(file.into())
    }
}

fn markdown(entry: &Entry) -> String {
    let text = entry.whole_text();
    let folded = |summary: &str| {
        let summary = summary.replace('&', "&amp;").replace('<', "&lt;");
        format!("<details><summary>{summary}</summary>\n\n{}\n\n</details>", crate::protocol::text::fenced(&text))
    };
    match entry {
        Entry::User { .. } => format!("## You\n\n{text}\n\n## Agent"),
        Entry::Text { .. } => text,
        Entry::Thinking { .. } => folded("Thinking"),
        Entry::Note { .. } => folded("Muster told the agent"),
        Entry::Recalled(it) => folded(&format!("Recalled memory {}", it.memory)),
        Entry::Call(call) => {
            let (name, subject) = call.caption();
            folded(&format!("{name} {}", crate::protocol::text::headline(&subject, 100)))
        }
        Entry::Image(_) => format!("> Attached {text}"),
        Entry::Notice { .. } => format!("> {}", text.replace('\n', "\n> ")),
    }
}
