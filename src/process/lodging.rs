//! The home folder that an external agent sees: a stand-in, into which the user's own things are brought.
//!
//! It is an allow-list. Whatever else the agent writes there ends with it, so it can leave no hook or setting behind.

use super::Plan;
use super::plan::Loan;
use crate::protocol::{Context, Result};
use cap_std::fs::Dir;
use serde_json::Value;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// Each path is the one that the agent has outside Muster.
#[derive(Default)]
pub struct Belongings {
    /// Empty and writable, but for what follows.
    pub folders: Vec<PathBuf>,
    /// Files whose changes are thrown away.
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    pub settings: Vec<PathBuf>,
    pub history: Vec<PathBuf>,
    /// Folders that last from one start to the next, apart from the user's.
    pub caches: Vec<PathBuf>,
    /// Files that are kept in step with the user's, since a refreshed token voids the old one.
    pub logins: Vec<PathBuf>,
    /// The program itself, and what the user opened to it.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub variables: Vec<(String, OsString)>,
    /// Variables that say where one of the folders is.
    pub locations: Vec<(String, PathBuf)>,
}

/// Dropping it removes the stand-in.
pub struct Lodging {
    home: PathBuf,
    logins: Mutex<Vec<Login>>,
}

struct Login {
    real: PathBuf,
    /// Within the stand-in.
    copy: PathBuf,
    /// What both held when they were last alike.
    agreed: Option<Vec<u8>>,
}

impl Lodging {
    /// Returns the plan for the agent's sandbox too. `caches` is where those of `belongings` are kept.
    pub fn prepare(plan: &Plan, home: PathBuf, caches: &Path, belongings: Belongings) -> Result<(Self, Plan)> {
        let (mut plan, user_home) = (plan.with_network(), &plan.layout.user_home);
        let within = |path: &Path| -> PathBuf {
            path.strip_prefix(user_home)
                .map_or_else(|_| Path::new(".elsewhere").join(path.strip_prefix("/").unwrap_or(path)), Into::into)
        };
        let create = |folder: &Path| {
            let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
            created.context(|| format!("cannot create {}", folder.display()))
        };
        let place = |path: &Path| {
            let inside = home.join(within(path));
            create(inside.parent().unwrap_or(&home)).map(|()| inside)
        };
        std::fs::remove_dir_all(&home).ok();
        create(&home)?;
        let mut loans = vec![Loan { at: user_home.clone(), from: home.clone(), is_writable: true }];
        for folder in &belongings.folders {
            let from = place(folder)?;
            create(&from)?;
            loans.extend((!folder.starts_with(user_home)).then(|| Loan {
                at: folder.clone(),
                from,
                is_writable: true,
            }));
        }
        for (path, bytes) in &belongings.copies {
            let copy = place(path)?;
            std::fs::write(&copy, bytes)?;
            path.metadata().ok().map(|it| std::fs::set_permissions(copy, it.permissions())).transpose()?;
        }
        let settings = belongings.settings.iter().filter(|path| path.exists()).map(|path| (path, path.clone(), false));
        let history = belongings.history.iter().map(|path| (path, path.clone(), true));
        let kept = belongings.caches.iter().map(|path| (path, caches.join(within(path)), true));
        for (at, from, is_writable) in settings.chain(history).chain(kept) {
            is_writable.then(|| create(&from)).transpose()?;
            if !plan.is_mounted() && !at.starts_with(&plan.layout.checkout) {
                std::os::unix::fs::symlink(&from, place(at)?)?;
            }
            loans.push(Loan { at: at.clone(), from, is_writable });
        }
        plan.read.extend(belongings.read.into_iter().filter(|path| path.exists()));
        plan.read.sort();
        plan.read.dedup_by(|path, above| path.starts_with(above) && !path.starts_with(&plan.layout.checkout));
        plan.write.extend(belongings.write.into_iter().filter(|path| path.exists()));

        let is_mounted = plan.is_mounted();
        let locations = belongings.locations.into_iter().chain([("HOME".into(), user_home.clone())]);
        let locate = |(name, path): (_, PathBuf)| {
            (name, if is_mounted { path } else { home.join(within(&path)).components().collect() }.into())
        };
        plan.environment.extend(belongings.variables.into_iter().chain(locations.map(locate)));
        plan.loans = loans;

        let logins = belongings.logins.into_iter().map(|real| Login { copy: within(&real), real, agreed: None });
        let lodging = Self { logins: Mutex::new(logins.collect()), home };
        lodging.align_logins();
        Ok((lodging, plan))
    }

    /// The agent gets the user's login when that has changed. Otherwise the user gets the tokens that it has renewed.
    pub fn align_logins(&self) {
        // The agent can plant links here, and `Dir` follows none that leads out.
        let Ok(home) = Dir::open_ambient_dir(&self.home, cap_std::ambient_authority()) else { return };
        for Login { real, copy, agreed } in self.logins.lock().expect("a panic ends the process").iter_mut() {
            let theirs = std::fs::read(&real).ok();
            let is_plain = home.symlink_metadata(&copy).is_ok_and(|it| it.is_file() && it.len() < 1 << 20);
            let ours = is_plain.then(|| home.read(&copy).ok()).flatten();
            if theirs != *agreed {
                let draft = copy.with_extension("muster");
                home.remove_file(&draft).ok();
                let given = match &theirs {
                    Some(bytes) => home.write(&draft, bytes).and_then(|()| home.rename(&draft, &home, &copy)),
                    None => home.remove_file(&copy),
                };
                given.map(|()| *agreed = theirs).ok();
            } else if let Some(renewed) = ours.zip(theirs).and_then(|(ours, theirs)| renewed(&theirs, &ours)) {
                replace(real, &renewed).map(|()| *agreed = Some(renewed)).ok();
            }
        }
    }
}

impl Drop for Lodging {
    fn drop(&mut self) {
        self.align_logins();
        std::fs::remove_dir_all(&self.home).ok();
    }
}

/// The user's login with the agent's new tokens, if it has any. Other fields can name commands and servers, so they stay.
fn renewed(users: &[u8], agents: &[u8]) -> Option<Vec<u8>> {
    fn take(login: &mut Value, from: &Value) {
        for (key, old) in login.as_object_mut().into_iter().flatten() {
            let is_token = ["token", "access", "refresh", "expir"].iter().any(|word| key.to_lowercase().contains(word));
            // Some agents expand a value that looks like a variable or a command.
            let is_inert = |text: &str| !text.is_empty() && !text.contains(['$', '!', '{']);
            match (&*old, &from[key]) {
                (Value::Object(_), new) => take(old, new),
                (Value::Number(_), new @ Value::Number(_)) if is_token => *old = new.clone(),
                (Value::String(_), new @ Value::String(text)) if is_token && is_inert(text) => *old = new.clone(),
                _ => {}
            }
        }
    }
    let before: Value = serde_json::from_slice(users).ok()?;
    let mut after = before.clone();
    take(&mut after, &serde_json::from_slice(agents).ok()?);
    (after != before).then(|| after.to_string().into())
}

fn replace(file: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let file = file.canonicalize().unwrap_or_else(|_| file.into());
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    draft.write_all(bytes)?;
    Ok(draft.persist(file).map(drop)?)
}
