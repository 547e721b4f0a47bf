//! Keys to actions, from the files in `keymaps/`.

use super::actions::{ACTIONS, Action};
use crate::protocol::{Error, Result};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde::Deserialize;
use std::collections::BTreeMap;

const DEFAULT: &str = include_str!("../../keymaps/default.toml");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Composer,
    Pane,
    Diff,
    Verify,
    Approval,
    Everywhere,
}

pub struct Keymap(Vec<Binding>);

struct Binding {
    scope: Scope,
    key: String,
    action: Action,
}

impl Keymap {
    pub fn named(name: &str) -> Result<Self> {
        if name != "default" {
            return Err(Error::new(format!("there is no keymap `{name}`")).hint("Set keymap to default."));
        }
        let mut bindings = Vec::new();
        for (scope, table) in toml::from_str::<BTreeMap<Scope, BTreeMap<String, Vec<String>>>>(DEFAULT)? {
            for (name, keys) in table {
                let row = ACTIONS
                    .iter()
                    .find(|row| row.name == name)
                    .ok_or_else(|| Error::new(format!("there is no action `{name}`")))?;
                bindings.extend(keys.into_iter().map(|key| Binding { scope, key, action: row.action }));
            }
        }
        Ok(Self(bindings))
    }

    pub fn action(&self, scope: Scope, event: KeyEvent) -> Option<Action> {
        let name = match event.code {
            KeyCode::Char(' ') => "space".into(),
            KeyCode::Char(letter) => letter.to_string(),
            other => format!("{other:?}").to_lowercase(),
        };
        let held = |modifier, prefix| if event.modifiers.contains(modifier) { prefix } else { "" };
        // A letter's case, and the name of BackTab, already say that Shift is down.
        let shift = if matches!(event.code, KeyCode::Char(_) | KeyCode::BackTab) {
            ""
        } else {
            held(KeyModifiers::SHIFT, "shift+")
        };
        let key = format!("{}{}{shift}{name}", held(KeyModifiers::CONTROL, "ctrl+"), held(KeyModifiers::ALT, "alt+"));
        self.within(scope).find(|binding| binding.key == key).map(|binding| binding.action)
    }

    /// The short form of the first key that does `action` in this scope.
    pub fn label(&self, scope: Scope, action: Action) -> Option<String> {
        self.within(scope).find(|binding| binding.action == action).map(|binding| binding.key.replace("ctrl+", "^"))
    }

    /// Whether this scope itself has a key for it.
    pub fn is_own(&self, scope: Scope, action: Action) -> bool {
        self.0.iter().any(|binding| binding.scope == scope && binding.action == action)
    }

    fn within(&self, scope: Scope) -> impl Iterator<Item = &Binding> {
        let wider = matches!(scope, Scope::Diff | Scope::Verify).then_some(Scope::Pane);
        let scopes = [scope].into_iter().chain(wider).chain([Scope::Everywhere]);
        scopes.flat_map(|scope| self.0.iter().filter(move |binding| binding.scope == scope))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_has_two_meanings_in_one_place() {
        let keymap = Keymap::named("default").unwrap();
        for scope in [Scope::Composer, Scope::Diff, Scope::Approval] {
            let mut keys: Vec<_> = keymap.within(scope).map(|binding| &binding.key).collect();
            keys.sort();
            assert_eq!(keys.windows(2).find(|pair| pair[0] == pair[1]), None, "{scope:?}");
        }
    }

    #[test]
    fn the_manual_lists_every_action_with_its_keys() {
        let (keymap, manual) = (Keymap::named("default").unwrap(), include_str!("../../docs/workstation.md"));
        let row = |row: &super::super::actions::Row| {
            let keys = |scopes: &[Scope]| {
                let bound =
                    keymap.0.iter().filter(|binding| binding.action == row.action && scopes.contains(&binding.scope));
                let mut keys: Vec<_> = bound.map(|binding| format!("`{}`", binding.key.replace('|', "\\|"))).collect();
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
                keys(&[Scope::Pane, Scope::Diff, Scope::Verify, Scope::Approval])
            )
        };
        let table: String = ACTIONS.iter().map(row).collect();
        assert!(manual.contains(&table), "docs/workstation.md should hold:\n{table}");
    }
}
