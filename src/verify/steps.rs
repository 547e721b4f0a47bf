//! Follows a check into the scripts that it calls, to see whether a failing test keeps a later step from running.

use super::command::{runner, words};
use super::detect::{JUSTFILES, MAKEFILES};
use super::pin::rule;
use crate::protocol::TreeId;
use crate::workspace::Objects;
use std::path::Path;

const DEEPEST: usize = 6;

/// Whether anything comes after the first test runner.
pub fn go_on_after_tests(objects: &Objects, tree: &TreeId, dir: &Path, command: &str) -> bool {
    let scripts = Scripts(&|file| objects.text(tree, file));
    let goes_on = |steps: Vec<String>| {
        steps.iter().position(|step| runner(step).is_some()).is_some_and(|first| first + 1 < steps.len())
    };
    let steps = scripts.steps(dir, command, 0);
    let is_recursive = |step: &String| {
        pattern!(r"\b(pnpm|npm|yarn|turbo|nx|lerna)\b.* (-r|--recursive|--workspaces|workspaces|run-many)\b|turbo ")
            .is_match(step)
    };
    let Some(all) = steps.iter().position(is_recursive) else { return goes_on(steps) };
    let manifests = objects.files(tree).into_iter().filter(|path| path.ends_with("/package.json"));
    let mut packages = manifests.map(|path| scripts.steps(Path::new(&path).parent().unwrap_or(dir), "npm test", 0));
    all + 1 < steps.len() || packages.any(goes_on)
}

/// Reads a file of the tree.
struct Scripts<'a>(&'a dyn Fn(&Path) -> Option<String>);

impl Scripts<'_> {
    /// The plain commands, in their order, without those that only print or set something.
    fn steps(&self, dir: &Path, text: &str, depth: usize) -> Vec<String> {
        let text = text.replace("\\\n", " ");
        let parts = pattern!(r"&&|;|\n").split(&text).map(|part| part.trim_start_matches([' ', '\t', '@']).trim());
        let parts =
            parts.filter(|part| !pattern!(r"^($|#|echo\b|printf\b|set |exit\b|fi$|done$|\}|\))").is_match(part));
        let expand = |part: &str| match self.definition(dir, part).filter(|_| depth < DEEPEST) {
            Some(body) => self.steps(dir, &body, depth + 1),
            None => vec![part.into()],
        };
        parts.flat_map(expand).take(100).collect()
    }

    fn definition(&self, dir: &Path, step: &str) -> Option<String> {
        let read = |name: &str| (self.0)(&dir.join(name.trim_start_matches("./")));
        let mut words = words(step).filter(|word| !word.contains('=') && *word != "run");
        let (program, arguments) = (words.next()?, Vec::from_iter(words));
        let mut names = arguments.iter().filter(|word| !word.starts_with('-'));
        match program {
            "npm" | "pnpm" | "yarn" | "bun"
                if !arguments.iter().any(|word| ["-r", "--recursive", "--workspaces"].contains(word)) =>
            {
                let (package, name) =
                    (serde_json::from_str::<serde_json::Value>(&read("package.json")?).ok()?, names.next()?);
                let script = |hook: &str| package["scripts"][format!("{hook}{name}")].as_str();
                Some([script("pre").unwrap_or_default(), script("")?, script("post").unwrap_or_default()].join("\n"))
            }
            "make" | "$" | "just" => {
                let file = if program == "just" { JUSTFILES } else { MAKEFILES }.into_iter().find_map(read)?;
                let recipe = |target: &&str| {
                    let text = rule(&file, target)?;
                    let (head, body) = text.split_once('\n').unwrap_or((&text, ""));
                    let needs = head.split_once(':')?.1.split_whitespace().map(|need| format!("{program} {need}\n"));
                    Some(format!("{}{body}\n", String::from_iter(needs)))
                };
                Some(names.filter_map(recipe).collect())
            }
            "sh" | "bash" => read(names.next()?),
            file => read(file).filter(|script| {
                script.lines().next().is_some_and(|line| line.starts_with("#!") && line.contains("sh"))
            }),
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn scripts_that_call_themselves_come_to_an_end(script in soup("make test test: sh a.sh ; && \n\t echo pytest")) {
            let steps = Scripts(&|_| Some(script.clone())).steps("".as_ref(), "make test && sh a.sh && cargo test", 0);
            assert!(steps.len() == 100 || steps.last().is_some_and(|last| last == "cargo test"), "{steps:?}");
            assert!(steps.iter().all(|step| !step.is_empty() && !step.contains(['\n', ';'])));
        }
    }
}
