//! What a path means to a file tool. It means what it would to a command: the checkout's path is the workspace.

use super::folder::open_dir;
use super::{Role, Workspace};
use crate::process::Plan;
use crate::protocol::{Error, Result};
use cap_std::fs::Dir;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    Workspace,
    /// The task's private temporary folder.
    Scratch,
    Outside,
}

/// A path with its links resolved.
#[derive(Clone, Debug)]
pub struct Place {
    pub zone: Zone,
    /// The zone's folder on the host.
    pub top: PathBuf,
    /// Relative to `top`.
    pub path: PathBuf,
    /// What the agent calls the zone's folder.
    pub top_name: PathBuf,
}

impl Place {
    /// Open `path` through this, and no link that appears later can lead out of the zone.
    pub fn dir(&self) -> Result<Dir> {
        open_dir(&self.top)
    }

    pub fn on_host(&self) -> PathBuf {
        self.top.join(&self.path)
    }

    pub fn is_in_git_directory(&self) -> bool {
        self.zone == Zone::Workspace && self.path.iter().any(super::ignores::is_git_directory)
    }
}

impl Workspace {
    pub async fn locate(&self, given: &str) -> Result<Place> {
        let plan = self.plan().await?;
        let given = Path::new(given);
        let path = match given.strip_prefix("~") {
            Ok(rest) => plan.layout.user_home.join(rest),
            Err(_) => self.project.root.join(&self.subdir).join(given),
        };
        let place = resolve(&plan, &path)?;
        // Reading a package's source is as good a reason to bring the dependency folders as running it.
        if place.zone == Zone::Workspace
            && matches!(self.role, Role::Agent(_))
            && !place.on_host().exists()
            && self.project.survey().dependencies.iter().any(|folder| place.path.starts_with(folder))
        {
            self.equip(plan.clone()).await?;
            return resolve(&plan, &path);
        }
        Ok(place)
    }
}

fn resolve(plan: &Plan, path: &Path) -> Result<Place> {
    let mut ahead: Vec<PathBuf> = path.iter().rev().map(Into::into).collect();
    let (mut current, mut links) = (PathBuf::new(), 0);
    while let Some(part) = ahead.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => drop(current.pop()),
            Some(Component::Normal(_) | Component::RootDir) => current.push(part),
            _ => {}
        }
        if let Ok(target) = classify(plan, &current).on_host().read_link() {
            links += 1;
            if links > 40 {
                return Err(Error::new(format!("the links at {} form a loop", path.display())));
            }
            current.pop();
            ahead.extend(target.iter().rev().map(Into::into));
        }
    }
    let place = classify(plan, &current);
    if place.zone == Zone::Outside
        && (plan.is_private(&current) || current.starts_with("/proc") || current.starts_with("/dev"))
    {
        return Err(Error::new(format!("{} is closed to agents", current.display())));
    }
    Ok(place)
}

fn classify(plan: &Plan, path: &Path) -> Place {
    let layout = &plan.layout;
    let within = |zone, name: &Path, top: &Path| {
        let rest = path.strip_prefix(name).ok()?;
        Some(Place { zone, top: top.into(), path: rest.into(), top_name: name.into() })
    };
    // A file that the user names in their own /tmp is theirs, though commands see another /tmp.
    let private_tmp = || {
        let place = within(Zone::Scratch, Path::new("/tmp"), &layout.tmp)
            .filter(|_| plan.is_mounted() && !plan.can_read(path) && !path.starts_with(&layout.user_home))?;
        (place.on_host().symlink_metadata().is_ok() || path.symlink_metadata().is_err()).then_some(place)
    };
    let outside =
        || Place { zone: Zone::Outside, top: "/".into(), path: path.iter().skip(1).collect(), top_name: "/".into() };
    if plan.exposed().any(|exposed| path.starts_with(layout.checkout.join(exposed))) && layout.files != layout.checkout
    {
        return outside();
    }
    within(Zone::Workspace, &layout.files, &layout.files)
        .or_else(|| within(Zone::Scratch, &layout.tmp, &layout.tmp))
        .filter(|_| !plan.is_private(path) || layout.files != layout.checkout || path.starts_with(&layout.tmp))
        .or_else(|| within(Zone::Workspace, &layout.checkout, &layout.files).filter(|_| !plan.is_private(path)))
        .or_else(private_tmp)
        .unwrap_or_else(outside)
}
