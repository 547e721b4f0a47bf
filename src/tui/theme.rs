//! Colours, from the files in `themes/`.

use crate::protocol::{Error, Result, Tone};
use ratatui::style::{Color, Style};
use serde::Deserialize;
use std::collections::BTreeMap;

const THEMES: [(&str, &str); 2] =
    [("dark", include_str!("../../themes/dark.toml")), ("light", include_str!("../../themes/light.toml"))];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Theme {
    pub accent: Ink,
    pub muted: Ink,
    pub border: Ink,
    pub success: Ink,
    pub warning: Ink,
    pub error: Ink,
    pub code: Ink,
    pub selection: Ink,
    pub added: Ink,
    pub removed: Ink,
    /// Behind the words that changed within a line.
    pub added_words: Ink,
    pub removed_words: Ink,
    /// By scope selector.
    pub syntax: BTreeMap<String, Ink>,
}

/// A colour that this terminal can show. As a style it colours the text.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Ink(pub Color);

impl Ink {
    pub fn bold(self) -> Style {
        Style::from(self).bold()
    }

    pub fn behind(self) -> Style {
        Style::new().bg(self.0)
    }
}

impl From<Ink> for Style {
    fn from(ink: Ink) -> Self {
        Self::new().fg(ink.0)
    }
}

impl TryFrom<String> for Ink {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let has_true_colour = std::env::var("COLORTERM").is_ok_and(|depth| matches!(&*depth, "truecolor" | "24bit"));
        Ok(Self(match name.parse().map_err(|_| format!("`{name}` is not a colour"))? {
            Color::Rgb(r, g, b) if !has_true_colour => {
                Color::Indexed(anstyle_lossy::rgb_to_xterm(anstyle::RgbColor(r, g, b)).0)
            }
            colour => colour,
        }))
    }
}

impl Theme {
    pub fn named(name: &str) -> Result<Self> {
        let unknown = || {
            Error::new(format!("there is no theme `{name}`"))
                .hint(format!("Set theme to {}.", THEMES.map(|(name, _)| name).join(" or ")))
        };
        Ok(toml::from_str(THEMES.iter().find(|(known, _)| *known == name).ok_or_else(unknown)?.1)?)
    }

    /// No state is told by colour alone, so each tone has a mark too.
    pub fn tone(&self, tone: Tone) -> (&'static str, Ink) {
        match tone {
            Tone::Info => ("·", self.muted),
            Tone::Success => ("✓", self.success),
            Tone::Warning => ("!", self.warning),
            Tone::Error => ("✗", self.error),
        }
    }
}

pub fn spinner(now_ms: i64) -> &'static str {
    ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"][(now_ms / 100).rem_euclid(10) as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_theme_loads() {
        THEMES.iter().for_each(|(name, _)| assert!(!Theme::named(name).unwrap().syntax.is_empty()));
    }
}
