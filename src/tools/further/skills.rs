//! Hands a skill to an agent, and expands the slash commands that name a skill or a server's prompt.

use super::{Context, mcp};
use crate::config::extensions::Skill;
use crate::protocol::{Error, Result, text};
use crate::tools::Bench;
use crate::workspace::blocking;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const MOST_FILES: usize = 2000;
const LARGEST: u64 = 50 << 20;

/// Its other files are copied to where the sandbox sees them, so its scripts run confined. Links stay behind.
pub async fn open(name: &str, skill: &Skill, arguments: &str, bench: &Bench) -> Result<String> {
    let (plan, from, to) = (bench.workspace.plan().await?, skill.folder.clone(), Path::new("skills").join(name));
    let seen_at = plan.scratch().join(&to).display().to_string();
    let copy = move || {
        let (scratch, mut names, mut size) =
            (Dir::open_ambient_dir(&plan.layout.tmp, cap_std::ambient_authority())?, Vec::new(), 0);
        let files =
            ignore::WalkBuilder::new(&from).standard_filters(false).hidden(true).sort_by_file_name(Ord::cmp).build();
        for file in files.flatten().filter(|it| it.file_type().is_some_and(|kind| kind.is_file())) {
            let (name, metadata) = (file.path().strip_prefix(&from)?, file.metadata()?);
            size += metadata.len();
            if size > LARGEST || names.len() > MOST_FILES {
                return Err(Error::new("the skill has over 2,000 files or 50 MiB"));
            }
            scratch.create_dir_all(to.join(name).with_file_name(""))?;
            scratch.remove_file(to.join(name)).ok();
            let mut copy = scratch.open_with(
                to.join(name),
                OpenOptions::new().write(true).create_new(true).mode(metadata.permissions().mode() & 0o700 | 0o600),
            )?;
            std::io::copy(&mut std::fs::File::open(file.path())?, &mut copy)?;
            names.extend(name.to_str().filter(|name| !name.eq_ignore_ascii_case("skill.md")).map(String::from));
        }
        Ok(names)
    };
    let names = blocking(copy).await?;
    let files = if names.is_empty() {
        String::new()
    } else {
        format!(" Its files are in {seen_at}: {}.", text::some_of(&names))
    };
    let body = skill.body.replace("${CLAUDE_SKILL_DIR}", &seen_at).replace("$ARGUMENTS", arguments);
    Ok(format!("The user's skill {name}.\nFollow it.{files}\n\n{}", text::abridge(&body, 100_000)))
}

/// What goes with a message of the user's that begins with `/SKILL` or `/SERVER:PROMPT`.
pub async fn expand_command(message: &str, context: &Context) -> Option<Result<String>> {
    let (extensions, command) = (&context.kit.extensions, message.trim().strip_prefix('/')?);
    let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    if let Some(skill) = extensions.skills.get(name) {
        return Some(open(name, skill, arguments.trim(), &context.bench).await);
    }
    let (server, prompt) = name.split_once(':').filter(|(server, _)| extensions.servers.contains_key(*server))?;
    let outcome = mcp::prompt_by_words(server, prompt, arguments, context).await;
    Some(outcome.map(|outcome| format!("The prompt {name}, which the user has chosen.\n\n{}", outcome.text)))
}
