//! Lends the user's package caches to a sandbox, which can add to its view of them but never alter them.

use super::Plan;
use crate::protocol::{Context, Result};
use cap_std::fs::Dir;
use std::path::{Path, PathBuf};

pub const GO_DOWNLOADS: &str = "go/pkg/mod/cache/download";
/// The parts of a Cargo home that hold packages. Its credentials lie beside them.
pub const CARGO_PARTS: [&str; 2] = ["registry", "git"];
/// Where a mounted sandbox sees those parts, since their own path shows the sandbox's cache.
pub const LENT_CARGO: &str = "/run/muster/cargo";

pub fn cargo_home(user_home: &Path) -> PathBuf {
    std::env::var_os("CARGO_HOME").map_or_else(|| user_home.join(".cargo"), PathBuf::from)
}

/// The user's Cargo settings, which name their mirrors, unless a token or a login is among them.
pub fn cargo_config(user_home: &Path) -> Option<PathBuf> {
    let file = cargo_home(user_home).join("config.toml");
    std::fs::read_to_string(&file).is_ok_and(|text| !pattern!(r#"token|://[^/\s"']*@"#).is_match(&text)).then_some(file)
}

/// Fills the sandbox's Cargo home with links to the user's packages. Cargo builds from cached
/// sources without checking them, so a writable cache would let an agent alter the user's own builds.
pub fn lend_cargo_cache(plan: &Plan) -> Result<()> {
    let theirs = &plan.cargo_home;
    let seen_at = if plan.is_mounted() { Path::new(LENT_CARGO) } else { theirs };
    let lend = || -> Result<()> {
        // Commands can plant links in this folder, and `Dir` follows none that leads out of it.
        let home = Dir::open_ambient_dir(&plan.layout.home, cap_std::ambient_authority())?;
        home.create_dir_all(".cargo")?;
        let ours = home.open_dir(".cargo")?;
        let loan = Loan { theirs, seen_at, ours: &ours };
        for (part, depth) in [("registry/cache", 2), ("registry/src", 2), ("git/db", 1), ("git/checkouts", 2)] {
            loan.link(Path::new(part), depth)?;
        }
        if let Some(config) = cargo_config(&plan.layout.user_home) {
            ours.remove_file("config.toml").ok();
            ours.write("config.toml", std::fs::read(config)?)?;
        }
        loan.copy(Path::new("registry/index"))
    };
    lend().context(|| "cannot share Cargo's cache with the sandbox")
}

struct Loan<'a> {
    theirs: &'a Path,
    seen_at: &'a Path,
    ours: &'a Dir,
}

impl Loan<'_> {
    fn link(&self, path: &Path, depth: u8) -> Result<()> {
        if depth > 0 {
            let Ok(entries) = std::fs::read_dir(self.theirs.join(path)) else { return Ok(()) };
            self.ours.create_dir_all(path)?;
            return entries.flatten().try_for_each(|entry| self.link(&path.join(entry.file_name()), depth - 1));
        }
        let target = self.seen_at.join(path);
        match self.ours.read_link_contents(path) {
            Ok(present) if present == target => return Ok(()),
            Ok(_) => self.ours.remove_file(path)?,
            // The sandbox downloaded this one itself.
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Ok(()),
            Err(_) => {}
        }
        Ok(self.ours.symlink_contents(target, path)?)
    }

    /// The index is copied, because Cargo rewrites its files when it has the network.
    fn copy(&self, folder: &Path) -> Result<()> {
        let Ok(entries) = std::fs::read_dir(self.theirs.join(folder)) else { return Ok(()) };
        self.ours.create_dir_all(folder)?;
        for entry in entries.flatten() {
            let (path, theirs) = (folder.join(entry.file_name()), entry.metadata()?);
            let ours = self.ours.symlink_metadata(&path).and_then(|ours| ours.modified()).ok();
            if theirs.is_dir() {
                self.copy(&path)?;
            } else if ours.map(|time| time.into_std()) < Some(theirs.modified()?) {
                self.ours.remove_file(&path).ok();
                std::io::copy(&mut std::fs::File::open(entry.path())?, &mut self.ours.create(&path)?.into_std())?;
            }
        }
        Ok(())
    }
}
