//! Taking text out of a transcript: a message, a code block, or all of it.

use super::App;
use super::picker::Pick;
use crate::protocol::{Entry, TaskId, text};
use base64::Engine;
use pulldown_cmark::{Event, Parser, Tag, TagEnd};

/// Terminals and tmux drop a longer sequence.
const MOST_COPIED: usize = 74_000;

impl App {
    /// Only the terminal knows whether that worked.
    pub fn copy(&mut self, text: &str) {
        if text.len() > MOST_COPIED {
            return self.inform("That is more than a terminal's clipboard takes. Use /export.");
        }
        self.for_terminal += &format!("\x1b]52;c;{}\x07", base64::prelude::BASE64_STANDARD.encode(&*text::inert(text)));
        self.inform(format!("Sent {} to the terminal's clipboard.", text::count(text.lines().count(), "line")));
    }

    pub fn copy_message(&mut self) {
        match self.transcript().and_then(|it| it.take_selection().or_else(|| it.chosen().map(Entry::whole_text))) {
            Some(text) => self.copy(&text),
            None => self.inform("There is no message to copy."),
        }
    }

    pub fn copy_code(&mut self) {
        let Some(Entry::Text { text } | Entry::User { text }) =
            self.transcript().and_then(|transcript| transcript.chosen())
        else {
            return self.inform("There is no code block to copy.");
        };
        let (mut blocks, mut open) = (Vec::new(), None);
        for event in Parser::new(text) {
            match event {
                Event::Start(Tag::CodeBlock(_)) => open = Some(String::new()),
                Event::Text(code) => open.iter_mut().for_each(|block| block.push_str(&code)),
                Event::End(TagEnd::CodeBlock) => blocks.extend(open.take()),
                _ => {}
            }
        }
        // With its last line break, a pasted command would run at once.
        let row = |block: String| {
            Pick::new(text::headline(&block, 200), "", text::count(block.lines().count(), "line"), move |app| {
                app.copy(block.trim_end())
            })
        };
        match &blocks[..] {
            [] => self.inform("That message has no code block."),
            [block] => self.copy(block.trim_end()),
            _ => self.pick_from("Copy which block?", blocks.into_iter().map(row).collect()),
        }
    }

    pub fn export(&mut self, id: TaskId, file: &str) {
        if file.is_empty() {
            let suggested = format!("~/muster-task-{id}.md");
            return self.ask_for("Export to".into(), &suggested, "write", move |app, file| {
                _ = (!file.trim().is_empty()).then(|| app.export(id, file.trim()))
            });
        }
        let file = crate::config::resolve(file, &self.folder);
        self.request(self.client.export(id, file), |app, file| app.inform(format!("Wrote {}.", file.display())));
    }
}
