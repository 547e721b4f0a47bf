//! Tells which of the checkout's ignored modules a command went without.

use super::Project;
use super::furnish::parent;
use crate::protocol::Blocked;
use std::path::{Path, PathBuf};

/// An ignored source file of the checkout that `output` says cannot be imported, and that `files` lacks.
pub fn missed(project: &Project, files: &Path, output: &str) -> Option<Blocked> {
    let import =
        pattern!(r#"(?:No module named|cannot import name|Cannot find module|resolve import) ['"][./]*([\w./-]+)['"]"#);
    let names = Vec::from_iter(import.captures_iter(output).take(20).map(|found| found[1].to_owned()));
    // Also `NAME.cpython-312-x86_64-linux-gnu.so`.
    let extension = pattern!(r"\.(py|[cm]?[jt]sx?|json|node|([\w-]+\.)?so)$");
    let is_named = |path: &PathBuf| {
        let module = path.to_str().filter(|path| extension.is_match(path)).map(|path| extension.replace(path, ""));
        let is_it = |module: &Path, name: &String| module.ends_with(name) || module.ends_with(name.replace('.', "/"));
        module.is_some_and(|module| names.iter().any(|name| path.ends_with(name) || is_it(Path::new(&*module), name)))
    };
    let path = (!names.is_empty()).then(|| lacking(project, files, is_named))??;
    Some(if is_compiled(&path) { Blocked::Unbuilt(path) } else { Blocked::Ignored(path) })
}

/// A compiled module of the checkout that `files` lacks. Tests often skip themselves without it.
pub fn unbuilt(project: &Project, files: &Path) -> Option<Blocked> {
    lacking(project, files, |path| is_compiled(path)).map(Blocked::Unbuilt)
}

fn is_compiled(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "so" || extension == "node")
}

fn lacking(project: &Project, files: &Path, is_it: impl Fn(&PathBuf) -> bool) -> Option<PathBuf> {
    // A setup may build `a.so` for the checkout's `a.abi3.so`.
    let is_built = |path: &Path| {
        let mut siblings = files.join(parent(path)).read_dir().into_iter().flatten().flatten().map(|it| it.path());
        is_compiled(path) && siblings.any(|it| is_compiled(&it) && it.file_prefix() == path.file_prefix())
    };
    let mut ignored = project.survey().ignored.into_iter().filter(is_it);
    ignored.find(|path| files.join(path).symlink_metadata().is_err() && !is_built(path))
}
