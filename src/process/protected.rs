//! Where the protected packages are installed in a workspace.

use super::Plan;
use std::path::{Path, PathBuf};

/// Python's packaging tells no `-`, `_` and `.` apart, and no letter case.
pub fn normal(package: &str) -> String {
    package.to_lowercase().replace(['_', '.'], "-")
}

/// Relative to the workspace, with links resolved. What leads out of it is left out.
pub fn folders(plan: &Plan) -> Vec<PathBuf> {
    let Some(files) = plan.layout.files.canonicalize().ok().filter(|_| !plan.protect.is_empty()) else {
        return Vec::new();
    };
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found = Vec::from_iter(plan.protect.iter().map(|name| files.join("node_modules").join(name)));
    let pythons = plan.layout.venv.iter().flat_map(|venv| entries(&files.join(venv).join("lib")));
    for record in pythons.flat_map(|python| entries(&python.join("site-packages"))) {
        let name = record.file_name().unwrap_or_default().to_string_lossy();
        let package = name.strip_suffix(".dist-info").and_then(|name| name.split('-').next()).map(normal);
        if plan.protect.iter().any(|name| Some(normal(name)) == package) && record.join("RECORD").is_file() {
            let listed = std::fs::read_to_string(record.join("RECORD")).unwrap_or_default();
            let tops = listed.lines().filter_map(|line| line.split([',', '/']).next());
            found.extend(
                tops.filter(|top| !["", "..", "__pycache__"].contains(top)).map(|top| record.with_file_name(top)),
            );
            found.push(record.clone());
        }
    }
    found.sort();
    found.dedup();
    let within = |path: PathBuf| Some(path.canonicalize().ok()?.strip_prefix(&files).ok()?.to_owned());
    found.into_iter().filter_map(within).filter(|path| *path != *"").collect()
}
