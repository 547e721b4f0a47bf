//! Colours, from the files in `themes/` and the user's own.

use super::look::Layer;
use crate::config::variable;
use crate::protocol::{Result, Tone};
use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};
use serde::Deserialize;
use std::collections::BTreeMap;

macro_rules! themes {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../themes/", $name, ".toml")))),*] };
}

pub const THEMES: &[(&str, &str)] =
    themes!("dark" "light" "high-contrast" "terminal" "plain" "ember" "paper" "blue-orange");

macro_rules! inks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Default)]
        pub struct Theme {
            $($(#[$doc])* pub $name: Ink,)*
            /// By scope selector.
            pub syntax: BTreeMap<String, Ink>,
        }

        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(rename = "inherits")]
            _inherits: Option<String>,
            $($name: Option<Ink>,)*
            #[serde(default)]
            syntax: BTreeMap<String, Ink>,
        }

        impl Theme {
            pub fn of(layers: &[Layer]) -> Result<Self> {
                let mut theme = Self::default();
                for layer in layers {
                    let file: File = layer.parse()?;
                    $(theme.$name = file.$name.unwrap_or(theme.$name);)*
                    theme.syntax.extend(file.syntax);
                }
                Ok(theme)
            }
        }
    };
}

inks! {
    /// This and `text` are the terminal's own unless they are set.
    background,
    text,
    accent,
    muted,
    border,
    success,
    warning,
    error,
    code,
    selection,
    added,
    removed,
    /// Behind the words that changed within a line.
    added_words,
    removed_words,
}

/// A colour that this terminal can show, or an effect in place of one. As a style it colours the text.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Ink(Option<Color>, Modifier);

impl Ink {
    pub fn bold(self) -> Style {
        Style::from(self).bold()
    }

    pub fn behind(self) -> Style {
        Style { bg: self.0, ..Style::new().add_modifier(self.1) }
    }
}

impl From<Ink> for Style {
    fn from(ink: Ink) -> Self {
        Self { fg: ink.0, ..Self::new().add_modifier(ink.1) }
    }
}

impl TryFrom<String> for Ink {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let effect = if name == "none" { Some(Modifier::empty()) } else { Modifier::from_name(&name.to_uppercase()) };
        if let Some(effect) = effect {
            return Ok(Self(None, effect));
        }
        let has_true_colour =
            cfg!(test) || variable("COLORTERM").is_some_and(|depth| matches!(&*depth, "truecolor" | "24bit"));
        let colour = match name.parse().map_err(|_| format!("`{name}` is not a colour"))? {
            Color::Rgb(r, g, b) if !has_true_colour => {
                Color::Indexed(anstyle_lossy::rgb_to_xterm(anstyle::RgbColor(r, g, b)).0)
            }
            colour => colour,
        };
        Ok(Self(Some(colour), Modifier::empty()))
    }
}

impl Theme {
    /// No state is told by colour alone, so each tone has a mark too.
    pub fn tone(&self, tone: Tone) -> (&'static str, Ink) {
        match tone {
            Tone::Info => ("·", self.muted),
            Tone::Success => ("✓", self.success),
            Tone::Warning => ("!", self.warning),
            Tone::Error => ("✗", self.error),
        }
    }

    /// Its own ink for a program's colour, so that output is readable on any background. Greys have none.
    pub fn adopt(&self, colour: anstyle::Color) -> Option<Ink> {
        use anstyle::AnsiColor::*;
        let named = anstyle_lossy::color_to_ansi(colour, anstyle_lossy::palette::VGA).bright(false);
        match named {
            Black | White => None,
            _ if self.success.0 == Some(Color::Green) => {
                Some(Ink(Some(Color::Indexed(named as u8)), Modifier::empty()))
            }
            Magenta => self.syntax.get("keyword").copied(),
            Red => Some(self.error),
            Green => Some(self.success),
            Yellow => Some(self.warning),
            Blue => Some(self.accent),
            Cyan => Some(self.code),
            _ => None,
        }
    }

    /// For selected text, which must show even where lists need only a bold row.
    pub fn selected(&self) -> Style {
        if self.selection.0.is_some() { self.selection.behind() } else { Style::new().reversed() }
    }

    /// Gives its own text and background to the cells that have none.
    pub fn underlay(&self, buffer: &mut Buffer) {
        for cell in
            buffer.content.iter_mut().take(if self.text.0.or(self.background.0).is_some() { usize::MAX } else { 0 })
        {
            for (colour, ink) in [(&mut cell.fg, self.text), (&mut cell.bg, self.background)] {
                *colour = ink.0.filter(|_| *colour == Color::Reset).unwrap_or(*colour);
            }
        }
    }
}

pub fn spinner(now_ms: i64) -> &'static str {
    ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"][(now_ms / 100).rem_euclid(10) as usize]
}

/// For a terminal that has nothing else. Each cell stays one cell.
pub fn to_ascii(buffer: &mut Buffer) {
    const FROM: &str = "─│╭╮╰╯├└▌▸▾›✓✗○●•·…−↳↑↓↻≠█░⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏↵→┃‘’“”–—┊↪⚑■▏≈»╎⋯";
    const TO: &[u8] = br#"-|++++|`>>v>+xo**-~->^v@!#.|/-\|/-\|/<>|''""--:>!#|~>:~"#;
    for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
        let place = FROM.chars().position(|glyph| cell.symbol().starts_with(glyph));
        cell.set_char(place.map_or('?', |place| TO[place].into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_glyph_has_its_stand_in() {
        let mut buffer = Buffer::with_lines(["╭─ ▸ ✓ ✗ ⠹ ⋯ é"]);
        to_ascii(&mut buffer);
        assert_eq!(buffer, Buffer::with_lines(["+- > + x - ~ ?"]));
    }

    /// As WCAG 2 defines it.
    fn contrast(inks: [Ink; 2]) -> Option<f64> {
        let linear = |part: u8| {
            Some(f64::from(part) / 255.0)
                .map(|it| if it <= 0.04045 { it / 12.92 } else { ((it + 0.055) / 1.055).powf(2.4) })
        };
        let [a, b] = inks.map(|ink| match ink.0? {
            Color::Rgb(r, g, b) => Some(0.2126 * linear(r)? + 0.7152 * linear(g)? + 0.0722 * linear(b)? + 0.05),
            _ => None,
        });
        Some((a? / b?).max(b? / a?))
    }

    #[test]
    fn every_text_stands_out_from_all_that_can_be_behind_it() {
        let mut faults = Vec::new();
        for (name, _) in THEMES {
            let theme = super::super::look::built_in(name).0.unwrap();
            let or = |ink: Ink, usual: &str| if ink.0.is_some() { ink } else { usual.to_owned().try_into().unwrap() };
            let (page, text) = if *name == "light" { ("#ffffff", "#1f2328") } else { ("#1a1b20", "#d8dae0") };
            let (page, text, least) =
                (or(theme.background, page), or(theme.text, text), if *name == "high-contrast" { 7.0 } else { 4.5 });
            let inks = [text, theme.accent, theme.muted, theme.success, theme.warning, theme.error, theme.code];
            let all = || inks.into_iter().chain(theme.syntax.values().copied());
            let mut pairs = Vec::from_iter(all().map(|ink| (ink, page, least)));
            pairs.extend(
                [theme.added, theme.removed, theme.selection]
                    .into_iter()
                    .flat_map(|behind| all().map(move |ink| (ink, behind, least / 1.5))),
            );
            pairs.extend([theme.added_words, theme.removed_words].map(|behind| (text, behind, least)));
            let fault = |(ink, behind, least): (Ink, Ink, f64)| {
                contrast([ink, behind])
                    .filter(|it| *it < least)
                    .map(|it| format!("{name} {:?} on {:?}: {it:.2}", ink.0, behind.0))
            };
            faults.extend(pairs.into_iter().filter_map(fault));
        }
        assert_eq!(faults, [""; 0]);
    }
}
