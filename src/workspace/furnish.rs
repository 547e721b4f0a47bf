//! The user's ignored files that a workspace is given: copies of `.env` and the like, and large folders to read.

use super::folder::Folder;
use super::{Objects, Project};
use crate::process::Plan;
use crate::protocol::{Context, Openings, Result, TreeId};
use cap_std::fs::Dir;
use ignore::gitignore::GitignoreBuilder;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

/// Not `.env.production`: no test should meet that.
pub const ENV_FILES: [&str; 6] =
    [".env", ".env.local", ".env.test", ".env.test.local", ".env.development", ".env.development.local"];
/// Tools write these, and a project does not build alike without them. They hold no secret, and no code under test.
const ALWAYS: [&str; 5] = ["Cargo.lock", "_version.py", "version.py", "__version__.py", "_scm_version.py"];
pub const INCLUDE_FILE: &str = ".worktreeinclude";
const LANDED_INCLUDES: &str = "landed-includes";

/// What a workspace gets besides its tree and the dependency folders.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Provisions {
    pub openings: Openings,
    /// Patterns, as in an ignore file. Those of `.worktreeinclude` count too.
    pub copy: Vec<String>,
    pub setup: Option<String>,
}

/// Returns the paths that it gave, which belong to no snapshot.
pub fn give(project: &Project, folder: &Folder, patterns: &[String], plan: &Plan) -> Result<Vec<PathBuf>> {
    let (root, mut given) = (folder.dir()?, Vec::new());
    for path in plan.exposed() {
        if !plan.is_mounted() && root.symlink_metadata(path).is_err() {
            root.create_dir_all(parent(path))?;
            root.symlink_contents(project.root.join(path), path)?;
        }
        given.push(path.to_owned());
    }
    for path in chosen(project, patterns)? {
        if folder.find(path.as_os_str().as_encoded_bytes()).is_none()
            && !given.iter().any(|above| path.starts_with(above))
        {
            copy(&project.root, &path, &root)
                .context(|| format!("cannot copy {} into the workspace", path.display()))?;
            given.push(path);
        }
    }
    Ok(given)
}

/// The patterns of `.worktreeinclude`, each with whether it is the user's own. One that came with a landed change
/// waits for the project card, or an agent could give itself any of the user's ignored files.
pub fn includes(project: &Project) -> Vec<(String, bool)> {
    let file =
        Some(project.root.join(INCLUDE_FILE)).filter(|file| file.symlink_metadata().is_ok_and(|it| it.is_file()));
    let text = file.and_then(|file| crate::config::files::read(&file).ok()).unwrap_or_default();
    let landed = super::withheld::read_list(&project.state.join(LANDED_INCLUDES));
    let is_users = |line: &str| {
        landed.as_ref().is_ok_and(|all| !all.split(|byte| *byte == b'\n').any(|other| other == line.as_bytes()))
    };
    patterns(&text).map(|line| (line.into(), is_users(line))).collect()
}

pub fn note_landed_includes(project: &Project, objects: &Objects, from: &TreeId, to: &TreeId) -> Result<()> {
    let [old, new] = [from, to].map(|tree| objects.text(tree, INCLUDE_FILE.as_ref()).unwrap_or_default());
    // An exception that goes, or moves up, widens the other lines.
    let may_widen = old != new && patterns(&old).any(|line| line.starts_with('!'));
    let is_new = |line: &&str| may_widen || !patterns(&old).any(|known| known == *line);
    for line in patterns(&new).filter(|line| is_new(line) && !line.starts_with('!')) {
        writeln!(
            std::fs::File::options().append(true).create(true).open(project.state.join(LANDED_INCLUDES))?,
            "{line}"
        )?;
    }
    Ok(())
}

fn patterns(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn chosen(project: &Project, patterns: &[String]) -> Result<Vec<PathBuf>> {
    let included = includes(project);
    let own = patterns.iter().chain(included.iter().filter(|(_, is_users)| *is_users).map(|(line, _)| line));
    let lines = Vec::from_iter(ALWAYS.into_iter().chain(own.map(String::as_str)));
    let mut builder = GitignoreBuilder::new(".");
    lines.iter().for_each(|line| _ = builder.add_line(None, line));
    let (matcher, ignored) = (builder.build()?, project.fresh_survey()?.ignored);
    let is_match =
        |path: &&PathBuf| matcher.matched_path_or_any_parents(path, project.root.join(path).is_dir()).is_ignore();
    // A scan does not enter an ignored folder, so a file in one is found only by its full name.
    let named = lines.iter().map(|line| PathBuf::from(line.trim().trim_matches('/')));
    let is_inside = |path: &PathBuf| {
        let is_real =
            project.root.join(parent(path)).canonicalize().is_ok_and(|real| real == project.root.join(parent(path)));
        path.components().all(|part| matches!(part, Component::Normal(_)))
            && is_real
            && ignored.iter().any(|folder| parent(path).starts_with(Path::new(".").join(folder)))
    };
    Ok(ignored.iter().filter(is_match).cloned().chain(named.filter(is_inside)).collect())
}

/// A copy that is newer than its original is the task's own by now.
fn copy(checkout: &Path, path: &Path, root: &Dir) -> Result<()> {
    let source = checkout.join(path);
    if source.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return source.read_dir()?.flatten().try_for_each(|entry| copy(checkout, &path.join(entry.file_name()), root));
    }
    // An agent that worked in place may have planted a link to anything of the user's.
    let is_inside = source.canonicalize().is_ok_and(|real| real.starts_with(checkout));
    let Some(original) = source.metadata().ok().filter(|it| it.is_file() && is_inside) else { return Ok(()) };
    let copied = root.symlink_metadata(path).and_then(|copy| copy.modified()).ok();
    if copied.map(|time| time.into_std()) < Some(original.modified()?) {
        root.create_dir_all(parent(path))?;
        root.remove_file(path).ok();
        let mut file = root.create(path)?.into_std();
        std::io::copy(&mut std::fs::File::open(source)?, &mut file)?;
        file.set_permissions(original.permissions())?;
    }
    Ok(())
}

pub(super) fn parent(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// A check's output goes to the model, which was not given these files.
pub fn without_secrets(checkout: &Path, given: &[PathBuf], text: &str) -> String {
    let is_env = |path: &&PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"));
    let files: String = given
        .iter()
        .filter(is_env)
        .filter_map(|path| std::fs::read(checkout.join(path)).ok())
        .map(|bytes| format!("{}\n", crate::protocol::text::decode(&bytes)))
        .collect();
    let setting = pattern!(r#"(?m)^([^=\n]*)=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(.*?)(?: #.*)?$)"#);
    let values = setting.captures_iter(&files).map(|found| {
        let mut groups = found.iter().skip(1).flatten().map(|it| it.as_str());
        [groups.next(), groups.next()].map(Option::unwrap_or_default)
    });
    let values = values.flat_map(|[name, value]| {
        value.lines().flat_map(|line| line.split("\\n")).map(move |line| (name, line.trim()))
    });
    let secrets = values.filter_map(|(name, value)| {
        let password = || Some(value.split_once("://")?.1.rsplit_once('@')?.0.split_once(':')?.1);
        let is_secret =
            ["KEY", "SECRET", "TOKEN", "PASS", "CREDENTIAL"].iter().any(|word| name.to_uppercase().contains(word));
        password().or(is_secret.then_some(value)).filter(|secret| secret.len() >= 8)
    });
    secrets.fold(text.into(), |text: String, secret| text.replace(secret, "[secret]"))
}
