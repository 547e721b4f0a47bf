//! The project card: what was detected, and the user's answers to it.

use super::Engine;
use crate::config;
use crate::protocol::{Card, Need, NeedKind, Result};
use crate::verify::{self, Source};
use crate::workspace::{Location, blocking};
use std::path::Path;

impl Engine {
    pub(super) async fn card(&self, folder: &Path) -> Result<Card> {
        let Location { root, subdir } = self.locate(folder)?;
        let (project, settings, file) =
            (self.project(&root), self.rules(&root)?.config.settings, self.setup.paths.card(&root));
        project.check_is_workable()?;
        blocking(move || {
            let known = |kind, value, note: &str| Need { kind, value, note: note.into(), is_in_force: true };
            let checks = settings.checks().unwrap_or_else(|| verify::detect(&Source::Checkout(&root), &subdir));
            let mut needs =
                Vec::from_iter(checks.into_iter().map(|check| known(NeedKind::Check, check.command, &check.name)));
            let setup = settings.workspace.setup.as_ref();
            needs.extend(
                setup
                    .filter(|setup| !setup.is_empty())
                    .map(|setup| known(NeedKind::Setup, setup.clone(), "as you set it")),
            );
            for mut need in project.needs().into_iter().filter(|need| need.kind != NeedKind::Setup || setup.is_none()) {
                need.is_in_force |= match need.kind {
                    NeedKind::Port => settings.sandbox.ports.iter().any(|port| port.to_string() == need.value),
                    NeedKind::Gpu => settings.sandbox.gpu,
                    NeedKind::Copy => settings
                        .workspace
                        .copy
                        .iter()
                        .flatten()
                        .any(|it| it.trim_matches('/') == need.value.trim_matches('/')),
                    NeedKind::Read => settings.sandbox.read.contains(&root.join(&need.value)),
                    NeedKind::Check | NeedKind::Setup => false,
                };
                needs.push(need);
            }
            Ok(Card { needs, file })
        })
        .await
    }

    pub(super) fn save_card(&self, folder: &Path, needs: Vec<Need>) -> Result<()> {
        let file = config::start_card(&self.setup.paths, &self.locate(folder)?.root)?;
        needs.into_iter().try_for_each(|Need { kind, value, is_in_force, .. }| match kind {
            NeedKind::Port => config::set_member(&file, "sandbox.ports", value.parse::<i64>()?.into(), is_in_force),
            NeedKind::Copy => config::set_member(&file, "workspace.copy", value.into(), is_in_force),
            NeedKind::Read => config::set_member(&file, "sandbox.read", value.into(), is_in_force),
            NeedKind::Gpu => config::set(&file, "sandbox.gpu", &is_in_force.to_string()),
            NeedKind::Check | NeedKind::Setup => Ok(()),
        })
    }
}
