//! Writes the system prompt. It is made once for a conversation, and then frozen.

use super::Rank;
use crate::tools::{further::Kit, instructions};
use crate::workspace::{Role, Workspace};

const TEMPLATE: &str = include_str!("system.md");
const ISOLATED: &str = "You work in a private copy of the project. The user gets your change when they accept it. Commit or push only when asked.";
const IN_PLACE: &str = "You work directly in the user's checkout. Git's own files are read-only.";
const SUB_AGENT: &str = "Another agent gave you this task, in a private copy of its files. Others may be changing other parts, so keep to \
                         yours, and leave failures that are not yours alone. Your last message is all that it will hear from you.";

pub fn system(workspace: &Workspace, rank: Rank, tools: &[String], kit: &Kit) -> String {
    let setting = match (rank, workspace.role) {
        (Rank::Sub, _) => SUB_AGENT,
        (Rank::Root, Role::InPlace(_)) => IN_PLACE,
        (Rank::Root, _) => ISOLATED,
    };
    let root = &workspace.project.root;
    let prompt = TEMPLATE
        .replace("{workspace}", setting)
        .replace("{system}", std::env::consts::OS)
        .replace("{date}", &today())
        .replace("{folder}", root.join(&workspace.subdir).to_string_lossy().trim_end_matches('/'));
    let further = if tools.iter().any(|tool| tool == "use") {
        let installed = kit.installed().map(|listing| format!("\n{listing}")).unwrap_or_default();
        format!("\n\nFurther tools, through `use`:{}{installed}", kit.listing())
    } else {
        String::new()
    };
    let hosts =
        kit.instructions.as_ref().map(|text| format!("\n\nFrom the program that the user talks through:\n{text}"));
    format!(
        "{}{further}{}{}",
        prompt.trim_end(),
        instructions::down_to(&workspace.project, root, &workspace.subdir, |_| true),
        hosts.unwrap_or_default()
    )
}

/// jiff would first list every time zone, which takes a tenth of a short run.
fn today() -> String {
    // SAFETY: zeroes are a valid `tm`, and both pointers outlive the call.
    let now = unsafe {
        let mut now = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut now);
        now
    };
    format!("{}-{:02}-{:02}", now.tm_year + 1900, now.tm_mon + 1, now.tm_mday)
}
