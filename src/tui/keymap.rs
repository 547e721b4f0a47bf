//! Keys to actions, from the files in `keymaps/` and the user's own.

use super::actions::{ACTIONS, Action};
use super::look::Layer;
use crate::protocol::{Result, text};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde::Deserialize;
use std::collections::BTreeMap;
use toml::Spanned;

pub const KEYMAPS: &[(&str, &str)] = &[
    ("default", include_str!("../../keymaps/default.toml")),
    ("vim", include_str!("../../keymaps/vim.toml")),
    ("emacs", include_str!("../../keymaps/emacs.toml")),
];
const NAMED_KEYS: &str =
    "space enter esc tab backtab backspace delete insert up down left right home end pageup pagedown";
/// What the Russian and the Korean layout have on these keys.
const LAYOUTS: [(&str, &str); 3] = [
    ("йцукенгшщзхъфывапролдячсмить", "qwertyuiop[]asdfghjklzxcvbnm"),
    ("ЙЦУКЕНГШЩЗХЪФЫВАПРОЛДЯЧСМИТЬ", "QWERTYUIOP{}ASDFGHJKLZXCVBNM"),
    ("ㅂㅈㄷㄱㅅㅛㅕㅑㅐㅔㅁㄴㅇㄹㅎㅗㅓㅏㅣㅋㅌㅊㅍㅠㅜㅡㅃㅉㄸㄲㅆㅒㅖ", "qwertyuiopasdfghjklzxcvbnmQWERTOP"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Composer,
    Pane,
    Chat,
    Diff,
    Verify,
    Memory,
    Approval,
    Everywhere,
}

impl Scope {
    /// Narrowest first.
    fn and_wider(self) -> impl Iterator<Item = Self> {
        let pane = matches!(self, Self::Chat | Self::Diff | Self::Verify | Self::Memory).then_some(Self::Pane);
        [self].into_iter().chain(pane).chain((self != Self::Everywhere).then_some(Self::Everywhere))
    }
}

type Table = BTreeMap<Spanned<String>, Vec<Spanned<String>>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    #[serde(rename = "inherits")]
    _inherits: String,
    everywhere: Table,
    composer: Table,
    pane: Table,
    chat: Table,
    diff: Table,
    verify: Table,
    memory: Table,
    approval: Table,
}

#[derive(Default)]
pub struct Keymap(Vec<Binding>);

pub struct Binding {
    pub scope: Scope,
    /// A chord has several, with a space between.
    pub keys: String,
    pub action: Action,
}

impl Keymap {
    /// A layer's keys for an action replace those below it, and are taken from whatever had them.
    pub fn of(layers: &[Layer]) -> Result<Self> {
        use Scope::*;
        let mut bindings: Vec<Binding> = Vec::new();
        for layer in layers {
            let File { everywhere, composer, pane, chat, diff, verify, memory, approval, .. } = layer.parse()?;
            let tables = [
                (Everywhere, everywhere),
                (Composer, composer),
                (Pane, pane),
                (Chat, chat),
                (Diff, diff),
                (Verify, verify),
                (Memory, memory),
                (Approval, approval),
            ];
            let mut own: Vec<Binding> = Vec::new();
            for (scope, (name, chords)) in
                tables.into_iter().flat_map(|(scope, table)| table.into_iter().map(move |row| (scope, row)))
            {
                let Some(row) = ACTIONS.iter().find(|row| row.name == name.get_ref()) else {
                    let meant = text::nearest(name.get_ref(), ACTIONS.iter().map(|row| row.name))
                        .map(|it| format!("Did you mean {it}?"));
                    return Err(layer
                        .fault(name.span().start, &format!("there is no action `{name}`"))
                        .hint(meant.unwrap_or("/help lists them.".into())));
                };
                bindings.retain(|lower| (lower.scope, lower.action) != (scope, row.action));
                for chord in chords {
                    let fault = |message: String| layer.fault(chord.span().start, &message);
                    let keys = spell(chord.get_ref()).ok_or_else(|| {
                        fault(format!("`{chord}` is no key")).hint("Write them as in `ctrl+x`, `G` or `g g`.")
                    })?;
                    if matches!(scope, Composer | Everywhere)
                        && keys.split(' ').next().is_some_and(|first| first.chars().count() == 1 || first == "space")
                    {
                        return Err(fault(format!("`{chord}` could no longer be typed")).hint("Put it under [pane]."));
                    }
                    if let Some(other) = own.iter().find(|other| other.scope == scope && overlap(&other.keys, &keys)) {
                        return Err(fault(format!(
                            "`{chord}` clashes with `{}`, which is {}",
                            other.keys,
                            other.action.row().name
                        )));
                    }
                    bindings.retain(|lower| {
                        !overlap(&lower.keys, &keys) || lower.scope.and_wider().all(|wider| wider != scope)
                    });
                    own.push(Binding { scope, keys, action: row.action });
                }
            }
            bindings.extend(own);
        }
        Ok(Self(bindings))
    }

    /// That of a key by itself.
    pub fn action(&self, scope: Scope, event: KeyEvent) -> Option<Action> {
        let key = name(event);
        self.beginning(scope, &key).first().filter(|binding| binding.keys == key).map(|binding| binding.action)
    }

    /// The one binding that `keys` are, or all that they begin.
    pub fn beginning(&self, scope: Scope, keys: &str) -> Vec<&Binding> {
        let mut found = Vec::from_iter(self.within(scope).filter(|binding| begins(&binding.keys, keys)));
        found.truncate(if found.first().is_some_and(|first| first.keys == keys) { 1 } else { usize::MAX });
        found
    }

    /// The short form of the first key that does `action` in this scope.
    pub fn label(&self, scope: Scope, action: Action) -> Option<String> {
        let is_heard = |binding: &&Binding| self.beginning(scope, &binding.keys)[0].action == action;
        self.within(scope)
            .filter(|binding| binding.action == action)
            .find(is_heard)
            .map(|binding| binding.keys.replace("ctrl+", "^"))
    }

    pub fn bindings(&self) -> &[Binding] {
        &self.0
    }

    fn within(&self, scope: Scope) -> impl Iterator<Item = &Binding> {
        scope.and_wider().flat_map(|scope| self.0.iter().filter(move |binding| binding.scope == scope))
    }
}

/// As a keymap writes it. A letter of another layout is named by its key.
pub fn name(event: KeyEvent) -> String {
    let latin = |letter| {
        LAYOUTS.iter().find_map(|(theirs, ours)| theirs.chars().zip(ours.chars()).find(|(it, _)| *it == letter))
    };
    let name = match event.code {
        KeyCode::Char(' ') => "space".into(),
        // Terminals send this for Ctrl+_ and Ctrl+/.
        KeyCode::Char('7') if event.modifiers == KeyModifiers::CONTROL => "_".into(),
        KeyCode::Char(letter) => latin(letter).map_or(letter, |(_, ours)| ours).to_string(),
        KeyCode::F(number) => format!("f{number}"),
        other => format!("{other:?}").to_lowercase(),
    };
    let held = |modifier, prefix| if event.modifiers.contains(modifier) { prefix } else { "" };
    // A letter's case, and the name of BackTab, already say that Shift is down.
    let shift = if matches!(event.code, KeyCode::Char(_) | KeyCode::BackTab) {
        ""
    } else {
        held(KeyModifiers::SHIFT, "shift+")
    };
    format!("{}{}{shift}{name}", held(KeyModifiers::CONTROL, "ctrl+"), held(KeyModifiers::ALT, "alt+"))
}

/// A chord as [`name`] would write it, from any letter case and order of modifiers.
fn spell(chord: &str) -> Option<String> {
    let key = |mut written: &str| {
        let mut modifiers = KeyModifiers::NONE;
        while let Some((held, rest)) = written.split_once('+').filter(|(_, rest)| !rest.is_empty()) {
            modifiers |= KeyModifiers::from_name(&held.to_uppercase().replace("CTRL", "CONTROL"))?;
            written = rest;
        }
        let lower = written.to_lowercase();
        let is_function = lower
            .strip_prefix('f')
            .and_then(|number| number.parse().ok())
            .is_some_and(|number: u8| (1..=24).contains(&number));
        let (key, has_shift) = match (written.chars().count(), modifiers.contains(KeyModifiers::SHIFT)) {
            (1, _) if modifiers.contains(KeyModifiers::CONTROL) => (lower, false),
            (1, has_shift) => (if has_shift { written.to_uppercase() } else { written.into() }, false),
            (_, true) if lower == "tab" => ("backtab".into(), false),
            (_, has_shift) => {
                (is_function || NAMED_KEYS.split(' ').any(|it| it == lower)).then_some((lower, has_shift))?
            }
        };
        // The other case of İ or ß has two characters, which no key sends.
        (written.chars().count() > 1 || key.chars().count() == 1).then_some(())?;
        let held = [
            (modifiers.contains(KeyModifiers::CONTROL), "ctrl+"),
            (modifiers.contains(KeyModifiers::ALT), "alt+"),
            (has_shift, "shift+"),
        ];
        let known = KeyModifiers::CONTROL | KeyModifiers::ALT | KeyModifiers::SHIFT;
        known.contains(modifiers).then(|| String::from_iter(held.iter().filter(|it| it.0).map(|it| it.1)) + &key)
    };
    Some(chord.split_whitespace().map(key).collect::<Option<Vec<_>>>()?.join(" ")).filter(|keys| !keys.is_empty())
}

fn begins(chord: &str, start: &str) -> bool {
    chord.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
}

fn overlap(a: &str, b: &str) -> bool {
    begins(a, b) || begins(b, a)
}

#[cfg(test)]
mod tests {
    use super::super::look::built_in;
    use super::*;

    #[test]
    fn every_keymap_can_send_stop_review_answer_and_quit() {
        for (name, _) in KEYMAPS {
            let keymap = built_in(name).1.unwrap();
            let needed =
                [Action::Send, Action::Interrupt, Action::Review, Action::Answer, Action::Commands, Action::Quit];
            let in_diff =
                [Action::Compose, Action::Down, Action::Accept, Action::NextHunk, Action::MarkAccept, Action::Quit];
            for (scope, action) in
                needed.map(|it| (Scope::Composer, it)).into_iter().chain(in_diff.map(|it| (Scope::Diff, it)))
            {
                assert!(keymap.label(scope, action).is_some(), "{name} {action:?}");
            }
        }
        LAYOUTS.iter().for_each(|(theirs, ours)| assert_eq!(theirs.chars().count(), ours.len()));
    }

    #[test]
    fn a_users_file_is_merged_or_refused_with_its_line() {
        let with =
            |text: &str| Keymap::of(&[KEYMAPS[0].1, text].map(|text| Layer { name: "mine".into(), text: text.into() }));
        let keymap =
            with("\u{feff}[pane]\r\nundo = ['Shift+A', 'Alt+CTRL+U f5']\r\nzoom = ['y']\r\nwall = []").unwrap();
        let labels = [Action::Undo, Action::AcceptFile, Action::Wall, Action::MarkAccept, Action::Accept]
            .map(|it| keymap.label(Scope::Diff, it).unwrap_or_default());
        assert_eq!(labels, ["A", "", "", "", "a"]);
        assert_eq!(keymap.beginning(Scope::Diff, "ctrl+alt+u")[0].keys, "ctrl+alt+u f5");
        for (text, expected) in [
            ("[pane]\n\nacept = ['a']", "mine, line 3: there is no action `acept`. Did you mean accept?"),
            ("[pane]\ntop = ['g']\nundo = ['g g']", "mine, line 3: `g g` clashes with `g`, which is top"),
            ("[pane]\nundo = ['hyper+u']", "mine, line 2: `hyper+u` is no key"),
            ("[everywhere]\nquit = ['q']", "mine, line 2: `q` could no longer be typed"),
            ("[panes]", "mine, line 1: unknown field `panes`"),
        ] {
            let error = with(text).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn the_manual_lists_every_action_with_its_keys() {
        let (keymap, manual) = (built_in("default").1.unwrap(), include_str!("../../docs/workstation.md"));
        let row = |row: &super::super::actions::Row| {
            let keys = |scopes: &[Scope]| {
                let bound =
                    keymap.0.iter().filter(|binding| binding.action == row.action && scopes.contains(&binding.scope));
                let mut keys: Vec<_> = bound.map(|binding| format!("`{}`", binding.keys.replace('|', "\\|"))).collect();
                let mut seen = std::collections::HashSet::new();
                keys.retain(|key| seen.insert(key.clone()));
                keys.join(" ")
            };
            let slash = if row.kind == super::super::actions::Kind::Command {
                format!("`/{}`", row.name)
            } else {
                String::new()
            };
            format!(
                "| {} | {slash} | {} | {} |\n",
                row.about,
                keys(&[Scope::Composer, Scope::Everywhere]),
                keys(&[Scope::Pane, Scope::Chat, Scope::Diff, Scope::Verify, Scope::Memory, Scope::Approval])
            )
        };
        let table: String = ACTIONS.iter().map(row).collect();
        assert!(manual.contains(&table), "docs/workstation.md should hold:\n{table}");
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_key_keeps_its_spelling(text in soup("ctrl+ alt+ shift+ + a A f5 tab space Enter -")) {
            assert!(spell(&text).is_none_or(|keys| spell(&keys) == Some(keys)));
        }
    }
}
