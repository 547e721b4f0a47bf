//! `muster checkpoint`

use super::{Printed, VERIFICATION_FAILED, say};
use crate::config::Paths;
use crate::memory::checkpoint::{Checkpoints, Manifest, difference};
use crate::protocol::{Result, now_ms, text};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save Muster's conversations, pending changes, memories, documents and settings, without credentials
    Create {
        reason: String,
        /// Also commit its manifest to a local git repository
        #[arg(long)]
        git: bool,
    },
    /// List the checkpoints, oldest first
    List,
    /// Read every byte of one
    Verify { id: String },
    /// List the files that differ between two
    Diff { a: String, b: String },
    /// Write one into a new folder, for use as MUSTER_HOME
    Restore { id: String, new_dir: PathBuf },
}

pub fn run(arguments: Arguments) -> Result<Printed> {
    let paths = Paths::discover()?;
    let checkpoints = Checkpoints::of(&paths);
    match arguments.action {
        Action::Create { reason, git } => {
            let (id, manifest) = checkpoints.create(&paths, &reason)?;
            let (mut text, mut fields) = (row(&id, &manifest) + &omissions(&manifest), fields(&id, &manifest));
            if let Some(repository) = git.then(|| checkpoints.record_in_git(&id, &manifest.reason)).transpose()? {
                text += &format!("Its manifest is committed in {}.", repository.display());
                fields["git"] = json!(repository);
            }
            Ok(Printed::new(text, fields))
        }
        Action::List => {
            let all = checkpoints.list();
            all.is_empty().then(|| say("There is no checkpoint yet."));
            let (rows, fields): (String, Vec<_>) = all
                .iter()
                .map(|(id, manifest)| match manifest {
                    Ok(manifest) => (row(id, manifest), fields(id, manifest)),
                    Err(error) => (format!("{id:.12}  damaged\n"), json!({"id": id, "error": error.to_string()})),
                })
                .unzip();
            Ok(Printed::new(rows, fields.into()))
        }
        Action::Verify { id } => {
            let (id, manifest) = checkpoints.open(&id)?;
            let damaged = checkpoints.verify(&manifest);
            let (text, code) = match &damaged[..] {
                [] => (format!("{id:.12} is whole: {}.", text::count(manifest.files.len(), "file")), 0),
                files => (format!("{id:.12} is damaged in {}.", text::some_of(files)), VERIFICATION_FAILED),
            };
            Ok(Printed { code, ..Printed::new(text, json!({"id": id, "ok": code == 0, "damaged": damaged})) })
        }
        Action::Diff { a, b } => {
            let (from, to) = (checkpoints.open(&a)?.1, checkpoints.open(&b)?.1);
            let files = difference(&from, &to);
            files.is_empty().then(|| say("They hold the same."));
            let rows = String::from_iter(files.iter().map(|(status, path)| format!("{status:<8} {path}\n")));
            Ok(Printed::new(rows, files.iter().map(|(status, path)| json!({"path": path, "status": status})).collect()))
        }
        Action::Restore { id, new_dir } => {
            let ((id, manifest), folder) = (checkpoints.open(&id)?, std::path::absolute(new_dir)?);
            checkpoints.restore(&manifest, &folder)?;
            let home = shlex::try_quote(&folder.to_string_lossy())?.into_owned();
            let mut fields = fields(&id, &manifest);
            fields["folder"] = folder.to_string_lossy().into();
            Ok(Printed::new(format!("{}Restored. To use it: MUSTER_HOME={home} muster", omissions(&manifest)), fields))
        }
    }
}

fn size(manifest: &Manifest) -> u64 {
    manifest.files.values().map(|file| file.bytes).sum()
}

fn row(id: &str, manifest: &Manifest) -> String {
    let (age, files) = (text::age(now_ms() - manifest.at_ms), text::count(manifest.files.len(), "file"));
    format!(
        "{id:.12}  {}  ({age}, {files}, {:.1} MB)\n",
        text::headline(&manifest.reason, 200),
        size(manifest) as f64 / 1e6
    )
}

fn omissions(manifest: &Manifest) -> String {
    let mut reasons = std::collections::BTreeMap::<_, Vec<&str>>::new();
    manifest.omitted.iter().for_each(|(path, why)| reasons.entry(why).or_default().push(path));
    reasons.iter().map(|(why, paths)| format!("  left out: {} ({why})\n", paths.join(", "))).collect()
}

fn fields(id: &str, manifest: &Manifest) -> Value {
    let omitted = Vec::from_iter(manifest.omitted.iter().map(|(path, why)| json!({"path": path, "why": why})));
    json!({"id": id, "reason": manifest.reason, "createdMs": manifest.at_ms, "files": manifest.files.len(), "bytes": size(manifest), "omitted": omitted})
}
