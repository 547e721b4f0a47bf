//! Guards on what an agent does to files and packages.

use super::shell_syntax;
use crate::process::protected::normal;
use crate::protocol::{Error, Outcome, Result};
use crate::verify::syntax;

const MANAGERS: &[&str] = &[
    "pip",
    "pip3",
    "uv",
    "poetry",
    "pdm",
    "pipenv",
    "conda",
    "mamba",
    "micromamba",
    "npm",
    "pnpm",
    "yarn",
    "bun",
    "cargo",
    "go",
];
const CHANGES: &[&str] = &["install", "i", "add", "get", "uninstall", "remove", "rm", "un", "update", "upgrade", "up"];

/// The syntax errors that an edit brings in, for its result.
pub fn syntax_errors(path: &str, before: &[u8], after: &[u8]) -> Vec<String> {
    syntax::new_errors(path, &String::from_utf8_lossy(before), &String::from_utf8_lossy(after)).unwrap_or_default()
}

/// The file is saved either way, since the next edit may complete it.
pub fn with_errors(outcome: Outcome, errors: &[String]) -> Outcome {
    if errors.is_empty() {
        return outcome;
    }
    Outcome::failed(
        "syntax error",
        format!("{} It is saved, with a new syntax error:\n{}", outcome.text, errors.join("\n")),
    )
}

/// This gives the reason early. At the `full` level the packages are read-only too, whatever the command.
pub fn check_packages(line: &str, protected: &[String]) -> Result<()> {
    let named = |command: &String| {
        let mut words = command.split(' ');
        let program = words.next()?;
        let is_manager =
            MANAGERS.contains(&program) || (program.starts_with("python") && words.any(|word| word == "pip"));
        (is_manager && words.any(|word| CHANGES.contains(&word))).then_some(())?;
        let package = |word: &str| pattern!(r"^@?[\w./-]+").find(word).map(|name| normal(name.as_str()));
        words.filter_map(package).find_map(|name| protected.iter().find(|it| normal(it) == name))
    };
    let commands = (!protected.is_empty()).then(|| shell_syntax::parts(line)).flatten().unwrap_or_default().possible;
    commands.iter().find_map(named).map_or(Ok(()), |name| {
        Err(Error::new(format!("{name} is protected, so it cannot be installed over or removed"))
            .hint("Nothing ran. Work with the version that is there."))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn commands_that_name_a_protected_package_are_refused() {
        let is_refused = |line| super::check_packages(line, &["llama-cpp-python".into(), "@scope/ui".into()]).is_err();
        for line in [
            "pip uninstall -y llama_cpp_python",
            "cd a && .venv/bin/python3 -m pip install -U 'Llama.Cpp-Python[server]>=1'",
            "bash -c 'uv pip install llama-cpp-python==0.2'",
            "npm i @scope/ui@2",
        ] {
            assert!(is_refused(line), "{line}");
        }
        for line in [
            "pip show llama-cpp-python",
            "pip install llama-cpp-python-extras",
            "npm i ui",
            "grep install llama-cpp-python",
        ] {
            assert!(!is_refused(line), "{line}");
        }
    }
}
