//! Splits a command line into the commands that it would run, so that each can be judged by itself.

use tree_sitter::{Node, Parser};

/// Programs that run the rest of their arguments, and add no power of their own.
const WRAPPERS: &[&str] = &["timeout", "env", "nohup", "nice", "time", "command", "exec", "setsid", "stdbuf"];
/// Programs that may run any of their arguments.
const RUNNERS: &[&str] = &["bash", "sh", "zsh", "dash", "eval", "xargs", "sudo", "doas", "find", "watch", "trap"];
/// Programs that change no file, whatever their options.
const LOOKERS: &[&str] = &[
    "cat", "cd", "cut", "diff", "du", "echo", "grep", "head", "ls", "nl", "pwd", "sleep", "stat", "tail", "tr", "true",
    "wc", "which",
];
const GIT_LOOKERS: &[&str] = &["blame", "diff", "grep", "log", "ls-files", "show", "status"];
const DEEPEST: usize = 4;
/// After a program that may run any of them.
const MOST_WORDS: usize = 500;

#[derive(Default)]
pub struct Parts {
    /// Each must be allowed: a command without its wrappers, an assignment, or `> FILE`.
    pub plain: Vec<String>,
    /// None may be denied: these, and whatever a wrapper or a runner might start.
    pub possible: Vec<String>,
}

/// Absent if the line does not parse, or builds a command's name as it runs.
pub fn parts(line: &str) -> Option<Parts> {
    split(line, 0)
}

pub fn only_looks(line: &str) -> bool {
    let looks = |part: &String| match part.split(' ').collect::<Vec<_>>()[..] {
        ["git", action, ..] => GIT_LOOKERS.contains(&action) && !pattern!(r" (--ou|--op|-[a-zA-Z]*O)").is_match(part),
        ["rg", ..] => !pattern!(r" --(pre|hostname-bin)\b").is_match(part),
        [program, ..] => LOOKERS.contains(&program),
        [] => false,
    };
    parts(line).is_some_and(|parts| parts.plain.iter().all(looks))
}

fn split(line: &str, depth: usize) -> Option<Parts> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(line, None).filter(|tree| !tree.root_node().has_error() && depth < DEEPEST)?;
    let (mut parts, mut nodes) = (Parts::default(), vec![tree.root_node()]);
    while let Some(node) = nodes.pop() {
        let source = &line[node.byte_range()];
        match node.kind() {
            "command" => command(node, line, depth, &mut parts)?,
            "variable_assignment" | "declaration_command" | "unset_command" => parts.plain.push(source.into()),
            "file_redirect" => {
                // The grammar takes arguments that follow a redirection for more of its targets.
                let targets: Vec<_> = node
                    .children_by_field_name("destination", &mut node.walk())
                    .map(|target| &line[target.byte_range()])
                    .collect();
                let is_harmless =
                    |target: &str| target == "/dev/null" || (source.contains(">&") && target.parse::<u8>().is_ok());
                match targets[..] {
                    [target] if (source.contains('>') && !is_harmless(target)) || target.starts_with("/dev/tcp") => {
                        parts.plain.push(format!("> {target}"))
                    }
                    [] | [_] => {}
                    _ => return None,
                }
            }
            _ => {}
        }
        nodes.extend(node.named_children(&mut node.walk()).collect::<Vec<_>>().into_iter().rev());
    }
    parts.possible.extend(parts.plain.clone());
    Some(parts)
}

fn command(node: Node, line: &str, depth: usize, parts: &mut Parts) -> Option<()> {
    let word = |node: Node| {
        let source = &line[node.byte_range()];
        shlex::split(source).map_or_else(|| source.into(), |words| words.join(" "))
    };
    let name = node.child_by_field_name("name")?;
    let words: Vec<String> =
        [name].into_iter().chain(node.children_by_field_name("argument", &mut node.walk())).map(word).collect();
    let mut inner = &words[..];
    while let [wrapper, rest @ ..] = inner
        && WRAPPERS.contains(&wrapper.as_str())
        && let duration = usize::from(wrapper == "timeout")
        && rest
            .get(duration)
            .is_some_and(|next| !next.contains('=') && !next.starts_with('-') && !rest[0].starts_with('-'))
    {
        inner = &rest[duration..];
    }
    if inner[0].contains(['$', '`', '*', '?', '{']) {
        return None;
    }
    parts.plain.push(inner.join(" "));
    let program = |word: &str| word.rsplit('/').next().unwrap_or(word).to_owned();
    let runs_more = [WRAPPERS, RUNNERS].concat().contains(&program(&words[0]).as_str());
    if runs_more && words.len() > MOST_WORDS {
        return None;
    }
    for start in 0..if runs_more { words.len() } else { 1 } {
        parts.possible.push([&[program(&words[start])], &words[start + 1..]].concat().join(" "));
        if start > 0 && words[start].contains([' ', ';', '|', '&']) {
            parts.possible.extend(split(&words[start], depth + 1)?.possible);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_option_that_runs_or_writes_something_does_more_than_look() {
        for (line, looks) in
            [("rg -n a", true), ("rg --pre ./x a", false), ("git diff", true), ("git diff --output=a", false)]
        {
            assert_eq!(super::only_looks(line), looks, "{line}");
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_line_that_ends_by_removing_never_only_looks(line in soup("ls cat a | ; && $( ) ` ' < ( { } env timeout 1 X=1")) {
            assert!(!only_looks(&format!("{line} \n\nrm -r a")));
        }
    }
}
