//! A project's instructions for agents: AGENTS.md, or CLAUDE.md in a folder that has none.

use crate::workspace::Project;
use std::io::Read;
use std::path::Path;

const NAMES: [&str; 3] = ["AGENTS.override.md", "AGENTS.md", "CLAUDE.md"];
/// For each file.
const LARGEST: usize = 32 << 10;

/// The instructions of the wanted folders from `root` down to `leaf`, the nearest last.
pub fn down_to(project: &Project, root: &Path, leaf: &Path, mut is_wanted: impl FnMut(&Path) -> bool) -> String {
    // Through `Dir`, a repository cannot make AGENTS.md a link to the user's keys.
    let Ok(root) = cap_std::fs::Dir::open_ambient_dir(root, cap_std::ambient_authority()) else { return String::new() };
    let leads_to_secret =
        |file: &Path| root.canonicalize(file).map_or(true, |target| target != file && project.hides(&target));
    let section = |folder: &Path| {
        let present: Vec<_> =
            root.read_dir(Path::new(".").join(folder)).ok()?.flatten().map(|entry| entry.file_name()).collect();
        let named = NAMES.iter().filter_map(|name| present.iter().find(|present| present.eq_ignore_ascii_case(name)));
        let file = named.map(|name| folder.join(name)).find(|file| root.is_file(file) && !leads_to_secret(file))?;
        let mut bytes = Vec::new();
        root.open(&file).ok()?.take(LARGEST as u64 + 1).read_to_end(&mut bytes).ok()?;
        let cut = if bytes.len() > LARGEST { "\n[Cut at 32 KiB. Read the file for the rest.]" } else { "" };
        let text = crate::protocol::text::decode(&bytes).replace("\r\n", "\n");
        Some(format!("\n\n<instructions file=\"{}\">\n{}{cut}\n</instructions>", file.display(), text.trim()))
    };
    let folders: Vec<_> = leaf.ancestors().filter(|folder| is_wanted(folder)).collect();
    folders.into_iter().rev().filter_map(section).collect()
}
