//! The first run's one screen, and downloading a model.

use super::App;
use super::overlay::Overlay;
use super::wrap::{span, spread, wrap};
use crate::protocol::{Options, Preference, Pull, PullStage, Start, StartKind, Tone, text};
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Style;
use ratatui::text::Line;

pub struct Starts {
    rows: Vec<Start>,
    index: usize,
    /// What is chosen becomes the default.
    is_first_run: bool,
    /// Why the last download failed.
    fault: Option<String>,
}

pub struct Download {
    pub pull: Pull,
    is_first_run: bool,
    /// The draft goes once the model is here.
    pub is_awaited: bool,
}

impl App {
    /// Whoever has begun to type is left to it.
    pub fn offer_starts(&mut self) {
        self.request(self.client.starts(self.folder.clone()), |app, rows| {
            let is_untouched =
                app.composer.is_empty() && app.selected.is_none() && !app.is_starting && app.overlay.is_none();
            if is_untouched && !rows.is_empty() && (&app.options.model, &app.options.agent) == (&None, &None) {
                app.overlay = Some(Overlay::Starts(Starts { rows, index: 0, is_first_run: true, fault: None }));
            }
        });
    }

    pub fn pull(&mut self, source: &str) {
        if !source.is_empty() {
            return self.download(source.into(), None);
        }
        self.request(self.client.downloads(self.folder.clone()), |app, rows| match rows.is_empty() {
            true => app.inform("Every suggested model is here. For another: /pull OWNER/REPO"),
            false => app.overlay = Some(Overlay::Starts(Starts { rows, index: 0, is_first_run: false, fault: None })),
        });
    }

    pub fn starts_key(&mut self, mut starts: Starts, key: KeyCode) {
        let (count, start) = (starts.rows.len(), starts.rows[starts.index].clone());
        match key {
            KeyCode::Up | KeyCode::BackTab => starts.index = (starts.index + count - 1) % count,
            KeyCode::Down | KeyCode::Tab => starts.index = (starts.index + 1) % count,
            KeyCode::Enter if start.kind == StartKind::Download => return self.download(start.name, Some(starts)),
            KeyCode::Enter => return self.adopt(start.kind, start.name, |_| {}),
            _ => {}
        }
        self.overlay = Some(Overlay::Starts(starts));
    }

    fn adopt(&mut self, kind: StartKind, name: String, then: impl FnOnce(&mut Self) + 'static) {
        self.request(
            self.client.prefer(if kind == StartKind::Agent { Preference::Agent } else { Preference::Model }, name),
            |app, ()| {
                app.load_overview();
                then(app)
            },
        );
    }

    /// A failure returns to `list`.
    fn download(&mut self, source: String, list: Option<Starts>) {
        if self.download.is_some() {
            return self.inform("One download at a time. Esc stops this one.");
        }
        let is_first_run = list.as_ref().is_some_and(|list| list.is_first_run);
        let pull = Pull { source: source.clone(), stage: PullStage::Downloading, done: 0, total: 0 };
        self.download = Some(Download { pull, is_first_run, is_awaited: false });
        self.attempt(self.client.pull(self.folder.clone(), source), move |app, pulled| {
            let is_awaited = app.download.take().is_some_and(|download| download.is_awaited);
            match (pulled, list) {
                (Ok(pulled), _) if pulled.is_embedder => app.inform(format!("{} is ready.", pulled.name)),
                (Ok(pulled), _) if is_first_run || app.overview.as_ref().is_some_and(|it| it.model.is_err()) => {
                    app.inform(format!("{} is ready.", pulled.name));
                    app.adopt(StartKind::Model, pulled.name, move |app| {
                        _ = (is_awaited && app.selected.is_none()).then(|| app.submit())
                    });
                }
                (Ok(pulled), _) => app.inform(format!("{0} is ready. To switch to it: /model {0}", pulled.name)),
                (Err(error), Some(list)) if app.overlay.is_none() => {
                    app.overlay = Some(Overlay::Starts(Starts { fault: Some(error.to_string()), ..list }))
                }
                (Err(error), _) => app.toast = Some((Tone::Error, error.to_string())),
            }
        });
    }

    /// Whether a new task must wait for the model that is on its way.
    pub fn awaits_download(&mut self) -> bool {
        let Options { model: None, agent: None, .. } = self.options else { return false };
        self.download.as_mut().filter(|it| it.is_first_run).map(|download| download.is_awaited = true).is_some()
    }

    pub fn download_line(&self, width: usize) -> Option<Line<'static>> {
        let (Download { pull, is_awaited, .. }, theme) = (self.download.as_ref()?, &self.theme);
        let (cells, name) = (width / 8, pull.source.rsplit('/').next().unwrap_or_default());
        let filled = (pull.done as f64 / pull.total.max(1) as f64 * cells as f64).min(cells as f64) as usize;
        let amount = match pull.stage {
            PullStage::Downloading if pull.total > 0 => {
                format!(" · {} of {}", text::bytes(pull.done), text::bytes(pull.total))
            }
            _ => String::new(),
        };
        let left = vec![
            span(&"█".repeat(filled), theme.accent),
            span(&"░".repeat(cells - filled), theme.border),
            span(&format!(" {:?} {name}{amount}", pull.stage), Style::new()),
            span(if *is_awaited { " · your message goes next" } else { "" }, theme.muted),
        ];
        Some(spread(left, self.key_hints([("esc".into(), "stop")]), width))
    }

    pub fn starts_lines(&self, starts: &Starts, width: usize, height: usize) -> (&'static str, Vec<Line<'static>>) {
        let (theme, Starts { rows, index, is_first_run, fault }) = (&self.theme, starts);
        let shown = |start: &Start| match start.kind {
            StartKind::Download => {
                start.name.rsplit('/').next().unwrap_or_default().trim_end_matches("-GGUF").to_owned()
            }
            _ => start.name.clone(),
        };
        // The end of a long name says most.
        let fitted = |name: String, column: usize| match name.chars().count().checked_sub(column) {
            Some(over @ 1..) => format!("…{}", String::from_iter(name.chars().skip(over + 1))),
            _ => name,
        };
        let column = rows.iter().map(|start| shown(start).chars().count()).max().unwrap_or(0).min(width / 3 + 4);
        let (mut lines, mut cursor) = (Vec::new(), 0);
        if *is_first_run && rows[0].kind == StartKind::Download {
            lines.extend(wrap(
                &[span("No key, local server or agent was found. For a key: muster auth login", theme.muted)],
                width,
            ));
        }
        for (position, start) in rows.iter().enumerate() {
            let is_download = start.kind == StartKind::Download;
            if position == 0 || (is_download && rows[position - 1].kind != StartKind::Download) {
                let heading = if is_download {
                    "Download a model that runs here, offline and with no account"
                } else {
                    "Found here"
                };
                lines.extend((!lines.is_empty()).then(Line::default));
                lines.push(Line::styled(heading, Style::new().bold()));
            }
            let name = span(
                &format!("{}{:<column$}  ", if position == *index { "▌" } else { " " }, fitted(shown(start), column)),
                theme.accent,
            );
            let line =
                spread(vec![name, span(&start.about, Style::new())], vec![span(&start.note, theme.muted)], width);
            cursor = if position == *index { lines.len() } else { cursor };
            lines.push(if position == *index { line.style(theme.selection.behind()) } else { line });
        }
        let verb = if rows[*index].kind == StartKind::Download { "download" } else { "start" };
        let mut foot = vec![Line::default()];
        foot.extend(fault.iter().flat_map(|fault| self.cards(width).notice(Tone::Error, fault)));
        foot.push(self.key_hints([("enter".into(), verb), ("↑↓".into(), "choose"), ("esc".into(), "later")]).into());
        let room = height.saturating_sub(foot.len()).max(1);
        let title = if *is_first_run { "Welcome to Muster" } else { "Get a model" };
        (title, lines.into_iter().skip((cursor + 1).saturating_sub(room)).take(room).chain(foot).collect())
    }
}
