//! The theme and the keymap: where their files come from, and changing them while the screen is up.

use super::App;
use super::keymap::{KEYMAPS, Keymap};
use super::overlay::Overlay;
use super::picker::{Pick, Picker};
use super::theme::{THEMES, Theme};
use crate::config::files;
use crate::config::{Notify, Paths, Settings, variable};
use crate::protocol::{Appearance, Error, Preference, Result, text};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const DEEPEST: usize = 8;
/// The theme that follows the terminal's background.
const AUTO: &str = "auto";

pub struct Look {
    pub(super) theme: Theme,
    pub(super) keymap: Keymap,
    pub(super) notify: Notify,
    pub(super) source: Source,
}

#[derive(Clone)]
pub struct Source {
    /// It holds the user's `themes` and `keymaps`.
    folder: PathBuf,
    pub appearance: Appearance,
    pub is_light: bool,
}

/// The text of one file, and what to call it in a message.
pub struct Layer {
    pub name: String,
    pub text: String,
}

impl Layer {
    /// `at` is a byte of its text.
    pub fn fault(&self, at: usize, message: &str) -> Error {
        Error::new(format!("{}, line {}: {}", self.name, text::line_at(&self.text, at), message.trim()))
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        files::toml(&self.text, &self.name)
    }
}

struct Kind {
    noun: &'static str,
    /// The first is what the others inherit from, unless they say otherwise.
    built_in: &'static [(&'static str, &'static str)],
}

const THEME: Kind = Kind { noun: "theme", built_in: THEMES };
const KEYMAP: Kind = Kind { noun: "keymap", built_in: KEYMAPS };

impl Kind {
    fn folder(&self, parent: &Path) -> PathBuf {
        parent.join(format!("{}s", self.noun))
    }

    fn names(&self, parent: &Path) -> BTreeSet<String> {
        let files = self.folder(parent).read_dir().into_iter().flatten().flatten();
        let own = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        own.chain(self.built_in.iter().map(|(name, _)| name.to_string())).collect()
    }

    /// Lowest first. The user's file lies over the built-in one of its name.
    fn layers(&self, parent: &Path, name: &str) -> Result<Vec<Layer>> {
        #[derive(serde::Deserialize)]
        struct Head {
            inherits: Option<String>,
        }
        let (mut layers, mut name, mut seen, root) = (Vec::new(), name.to_owned(), BTreeSet::new(), self.built_in[0].0);
        while layers.len() < DEEPEST {
            let file = self.folder(parent).join(format!("{name}.toml"));
            let built_in = self.built_in.iter().find(|(known, _)| *known == name);
            // A project may choose the name, so it is no path.
            let is_own = !name.contains('/') && file.is_file() && seen.insert(name.clone());
            let layer = match built_in {
                _ if is_own => Layer { name: file.display().to_string(), text: files::read(&file)? },
                Some((_, text)) => Layer { name: format!("the {} {name}", self.noun), text: text.to_string() },
                None if seen.contains(&name) => break,
                None => {
                    let names = Vec::from_iter(self.names(parent));
                    let meant = text::nearest(&name, names.iter().map(String::as_str));
                    let hint =
                        meant.map_or(format!("There are: {}.", names.join(", ")), |it| format!("Did you mean {it}?"));
                    return Err(Error::new(format!("there is no {} `{name}`", self.noun)).hint(hint));
                }
            };
            let inherits = if is_own || name != root { layer.parse::<Head>()?.inherits } else { None };
            layers.insert(0, layer);
            name = match inherits {
                Some(parent) => parent,
                None if is_own && built_in.is_some() => name,
                None if name == root => return Ok(layers),
                None => root.into(),
            };
        }
        Err(Error::new(format!("the {} `{name}` inherits in a circle", self.noun)))
    }
}

impl Source {
    fn theme(&self) -> Result<Theme> {
        let name = match &*self.appearance.theme {
            AUTO if variable("NO_COLOR").is_some() => "plain",
            AUTO if self.is_light => "light",
            AUTO => "dark",
            name => name,
        };
        Theme::of(&THEME.layers(&self.folder, name)?)
    }

    fn keymap(&self) -> Result<Keymap> {
        Keymap::of(&KEYMAP.layers(&self.folder, &self.appearance.keymap)?)
    }

    pub fn follows_background(&self) -> bool {
        self.appearance.theme == AUTO && variable("NO_COLOR").is_none()
    }
}

/// Tells of each write to the user's themes and keymaps.
pub struct Watch {
    touch: tokio::sync::mpsc::Sender<()>,
    _watcher: Option<notify::RecommendedWatcher>,
}

impl Watch {
    /// Without a folder of either, it costs nothing.
    pub fn start(source: &Source, touch: tokio::sync::mpsc::Sender<()>) -> Self {
        use notify::Watcher;
        let folders = Vec::from_iter(
            [THEME, KEYMAP].map(|kind| kind.folder(&source.folder)).into_iter().filter(|it| it.is_dir()),
        );
        let (writes_only, sender) =
            (notify::Config::default().with_event_kinds(notify::EventKindMask::CORE), touch.clone());
        let new = || notify::RecommendedWatcher::new(move |_| _ = sender.try_send(()), writes_only).ok();
        let mut watcher = (!folders.is_empty()).then(new).flatten();
        for folder in &folders {
            watcher.iter_mut().for_each(|it| drop(it.watch(folder, notify::RecursiveMode::NonRecursive)));
        }
        Self { touch, _watcher: watcher }
    }
}

impl Look {
    pub fn of(paths: &Paths, settings: &Settings) -> Result<Self> {
        // Some terminals say it at once, as FOREGROUND;BACKGROUND. The others are asked after the first frame.
        let is_light =
            variable("COLORFGBG").is_some_and(|colours| matches!(colours.rsplit(';').next(), Some("7" | "15")));
        let source = Source { folder: paths.config.with_file_name(""), appearance: settings.appearance(), is_light };
        Ok(Self { theme: source.theme()?, keymap: source.keymap()?, notify: settings.notify, source })
    }

    /// A project can name a theme that only its author has, which must lock nobody out. Returns the fault too.
    pub fn or_usual(paths: &Paths, settings: &Settings) -> Result<(Self, Option<Error>)> {
        Self::of(paths, settings).map(|look| (look, None)).or_else(|error| {
            let nowhere = Paths { config: "/dev/null/config.toml".into(), ..paths.clone() };
            let mut usual = settings.clone();
            (usual.theme, usual.keymap) = (AUTO.into(), KEYMAPS[0].0.into());
            let mut look = Self::of(&nowhere, &usual)?;
            (look.source.folder, look.source.appearance) = (paths.config.with_file_name(""), settings.appearance());
            Ok((look, Some(error)))
        })
    }
}

impl App {
    /// If a file is faulty, the screen stays as it is and says why.
    pub fn reload_look(&mut self) {
        self.look_readings += 1;
        let (source, number) = (self.look.clone(), self.look_readings);
        self.off_the_loop(
            move || Ok((source.theme().and_then(|theme| Ok((theme, source.keymap()?))), source)),
            move |app, (read, source)| match read {
                _ if number != app.look_readings || source.appearance != app.look.appearance => {}
                Ok((theme, keymap)) => app.wear(theme, keymap),
                Err(error) => app.toast = Some((crate::protocol::Tone::Error, error.to_string())),
            },
        );
    }

    fn wear(&mut self, theme: Theme, keymap: Keymap) {
        self.toast.take_if(|(_, text)| text.contains(&*self.look.folder.to_string_lossy()));
        self.highlighter.restart(theme.clone());
        self.transcripts.values_mut().for_each(|transcript| transcript.forget_layout());
        (self.theme, self.keymap) = (theme, keymap);
    }

    fn off_the_loop<T: Send + 'static>(
        &mut self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        let reading = tokio::task::spawn_blocking(read);
        self.request(async { reading.await? }, then);
    }

    pub fn switch_look(&mut self, what: Preference, name: &str) {
        if name.is_empty() {
            return self.pick_look(what);
        }
        let (mut source, name, touch) =
            (self.look.clone(), name.to_owned(), self.watch.as_ref().map(|watch| watch.touch.clone()));
        *if what == Preference::Theme { &mut source.appearance.theme } else { &mut source.appearance.keymap } =
            name.clone();
        // The folder may be newer than this screen.
        let read = move || {
            Ok((source.theme()?, source.keymap()?, touch.map(|touch| Watch::start(&source, touch)), source.appearance))
        };
        self.off_the_loop(read, move |app, (theme, keymap, watch, chosen)| {
            (app.look.appearance.theme, app.look.appearance.keymap, app.watch) = (chosen.theme, chosen.keymap, watch);
            app.wear(theme, keymap);
            app.for_terminal += if app.look.follows_background() { super::background::QUESTION } else { "" };
            app.command(app.client.prefer(what, name));
        });
    }

    /// Each theme shows as the cursor reaches it.
    fn pick_look(&mut self, what: Preference) {
        let (Source { folder, appearance, .. }, is_theme) = (self.look.clone(), what == Preference::Theme);
        let (kind, current) = if is_theme { (THEME, appearance.theme) } else { (KEYMAP, appearance.keymap) };
        self.overlay = Some(Overlay::Picker(if is_theme {
            Picker::previewing("Themes", Self::preview_theme)
        } else {
            Picker::awaiting("Keymaps")
        }));
        self.off_the_loop(
            move || Ok(kind.names(&folder)),
            move |app, names| {
                let mut names = Vec::from_iter(names.into_iter().chain(is_theme.then(|| AUTO.into())));
                names.sort_by_key(|name| *name != current);
                let row = |name: String| {
                    let about = if name == AUTO { "Dark or light, as the terminal is" } else { "" };
                    Pick::new(name.clone(), about, "", move |app| app.switch_look(what, &name))
                };
                app.fill_picker(names.into_iter().map(row).collect());
            },
        );
    }

    fn preview_theme(&mut self, name: &str) {
        self.look.appearance.theme = name.into();
        self.reload_look();
    }
}

#[cfg(test)]
pub fn built_in(name: &str) -> (Result<Theme>, Result<Keymap>) {
    let none = Path::new("/none");
    (THEME.layers(none, name).and_then(|it| Theme::of(&it)), KEYMAP.layers(none, name).and_then(|it| Keymap::of(&it)))
}
