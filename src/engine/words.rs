//! A conversation's words apart from any turn: taking a message back, attaching files to one, and exporting all.

use super::{Engine, Live};
use crate::protocol::{Context, Entry, Error, Result, TaskId};
use crate::workspace::blocking;
use std::io::Write;
use std::path::{Path, PathBuf};

const MOST_FILES: usize = 100_000;

impl Live {
    pub(super) fn unsend(&self) -> Result<String> {
        let taken = self.update(|task| {
            let text = task.queued.pop()?;
            task.attached.retain(|image| !text.contains(&image.name));
            Some(text)
        })?;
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
                Some((file.depth(), file.path().strip_prefix(&folder).ok()?.to_str()?.to_owned()))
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
        let written = std::fs::File::create_new(file).and_then(|mut file| writeln!(file, "{}", parts.join("\n\n")));
        written.context(|| format!("cannot write {}", file.display()))?;
        Ok(file.into())
    }
}

fn markdown(entry: &Entry) -> String {
    let text = entry.whole_text();
    let folded = |summary: &str| {
        let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
        let summary = summary.replace('&', "&amp;").replace('<', "&lt;");
        format!("<details><summary>{summary}</summary>\n\n{fence}\n{}\n{fence}\n\n</details>", text.trim_end())
    };
    match entry {
        Entry::User { .. } => format!("## You\n\n{text}\n\n## Agent"),
        Entry::Text { .. } => text,
        Entry::Thinking { .. } => folded("Thinking"),
        Entry::Note { .. } => folded("Muster told the agent"),
        Entry::Call(call) => {
            folded(&format!("{} {}", call.name, crate::protocol::text::headline(&call.subject(), 100)))
        }
        Entry::Image(_) => format!("> Attached {text}"),
        Entry::Notice { .. } => format!("> {}", text.replace('\n', "\n> ")),
    }
}
