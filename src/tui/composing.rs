//! What helps to write a message: earlier ones, the editor, and the names of files.

use super::App;
use super::overlay::Overlay;
use super::picker::{Pick, Picker};
use crate::protocol::{Tone, text};
use std::path::PathBuf;

impl App {
    /// A message that still waits for the agent comes back to be edited. Otherwise 1 is an earlier message, and -1 a later one.
    pub fn recall(&mut self, step: isize) {
        if let Some(task) = self.task().filter(|task| step > 0 && self.composer.is_empty() && !task.queued.is_empty()) {
            let id = task.id;
            return self.request(self.client.unsend(id), move |app, text| match app.selected == Some(id) {
                true => app.composer.restore(&text),
                false => app.drafts.entry(Some(id)).or_default().insert_str(0, &text),
            });
        }
        self.request(self.client.said(self.folder.clone()), move |app, said| {
            let draft = app.composer.text();
            // A draft that the user wrote or changed is never replaced.
            let place = if draft.is_empty() {
                Some(0)
            } else {
                said.iter().position(|it| text::inert(it) == draft).map(|it| it + 1)
            };
            match place.and_then(|place| place.checked_add_signed(step)) {
                Some(0) => app.composer.replace(""),
                Some(place) if place <= said.len() => app.composer.replace(&said[place - 1]),
                _ => {}
            }
        });
    }

    pub fn pick_said(&mut self) {
        self.request(self.client.said(self.folder.clone()), |app, said| {
            let row = |said: String| {
                Pick::new(said[..said.floor_char_boundary(400)].replace('\n', " "), "", "", move |app| {
                    app.compose();
                    app.composer.insert(if app.composer.is_at_word_start() { "" } else { "\n" });
                    app.composer.insert(&said)
                })
            };
            app.pick_from("Earlier messages", said.into_iter().map(row).collect());
        });
    }

    pub fn edit_draft(&mut self) {
        let written = tempfile::Builder::new()
            .suffix(".md")
            .tempfile()
            .and_then(|file| std::fs::write(&file, self.composer.text()).map(|()| file));
        match written {
            Err(error) => self.toast = Some((Tone::Error, format!("Cannot hand the draft to the editor: {error}"))),
            Ok(file) => self.edit_file(&PathBuf::from(file.path()), 0, move |app| match std::fs::read(&file) {
                Ok(bytes) => app.composer.replace(crate::protocol::text::decode(&bytes).trim_end()),
                Err(error) => app.toast = Some((Tone::Error, format!("Cannot read the draft back: {error}"))),
            }),
        }
    }

    pub fn complete_file(&mut self, begun: &str) {
        self.overlay = Some(Overlay::Picker(Picker::completing("Attach a file", begun)));
        self.attempt(self.client.files(self.folder.clone()), |app, files| {
            let row = |path: String| {
                let written =
                    if path.contains(char::is_whitespace) { format!("\"{path}\" ") } else { format!("{path} ") };
                Pick::new(path, "", "", move |app| app.composer.insert(&written))
            };
            app.fill_picker(files.unwrap_or_default().into_iter().map(row).collect());
        });
    }
}
