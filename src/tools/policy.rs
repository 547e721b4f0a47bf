//! The permission policy: what is allowed, what is denied, and what the user is asked about.

use super::shell_syntax;
use crate::protocol::{Deed, Error, Outside, Permission, Result, text};
use globset::{GlobBuilder, GlobMatcher, escape};

/// For these, "always" covers the subcommand with any arguments. For others it covers one exact command.
const WITH_SUBCOMMANDS: &[&str] = &["cargo", "npm", "pnpm", "yarn", "bun", "go", "pip", "uv", "git", "make"];

/// The names of rules, beside those of the tools.
const KINDS: [&str; 9] = ["network", "fetch", "push", "pull_request", "trust", "private", "mcp", "tool", "host"];

/// `NAME` or `NAME(GLOB)`.
#[derive(Clone, Debug)]
pub struct Rule {
    source: String,
    name: String,
    glob: Option<GlobMatcher>,
}

impl std::str::FromStr for Rule {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let (name, glob) = source
            .strip_suffix(')')
            .and_then(|rest| rest.split_once('('))
            .map_or((source, None), |(name, glob)| (name, Some(glob)));
        let names = || super::names().chain(super::further::names()).chain(KINDS);
        if !names().any(|known| known == name) {
            let meant = text::nearest(name, names()).map_or(String::new(), |name| format!(" (did you mean `{name}`?)"));
            return Err(format!("`{source}` is not {}, a tool's name or NAME(GLOB){meant}", KINDS.join(", ")));
        }
        let glob = glob
            .map(|glob| GlobBuilder::new(glob).backslash_escape(false).build())
            .transpose()
            .map_err(|error| error.to_string())?;
        Ok(Self { source: source.into(), name: name.into(), glob: glob.map(|glob| glob.compile_matcher()) })
    }
}

impl Rule {
    /// `git push *` covers a bare `git push` too.
    fn covers(&self, subject: &str) -> bool {
        self.glob
            .as_ref()
            .is_none_or(|glob| glob.is_match(subject) || glob.glob().glob().strip_suffix(" *") == Some(subject))
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Allow,
    /// By this rule.
    Deny(String),
    /// With the rules that would allow it from now on.
    Ask(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    allow: Vec<Rule>,
    deny: Vec<Rule>,
}

/// What plan mode allows.
pub fn only_looks(permission: &Permission) -> bool {
    match permission {
        Permission::Confined { tool, subject } if tool == "bash" => shell_syntax::only_looks(subject),
        Permission::Confined { tool, .. } => {
            super::further::only_looks(tool).unwrap_or(!["write", "edit", "tool"].contains(&tool.as_str()))
        }
        // A tool's name follows a slash, and nothing says what that tool does.
        Permission::Outside { errand: Outside::Mcp, subject, .. } => !subject.contains('/'),
        Permission::Outside { errand, .. } => {
            matches!(
                errand,
                Outside::WebFetch | Outside::PrivateAddress | Outside::WebSearch | Outside::Github | Outside::Weather
            )
        }
        other => matches!(other, Permission::Read(_) | Permission::Unconfined(_) | Permission::Delegate { .. }),
    }
}

impl Policy {
    pub fn new(allow: &[String], deny: &[String]) -> Result<Self> {
        let parse =
            |rule: &String| rule.parse().map_err(|why| Error::new(format!("bad rule under [permissions]: {why}")));
        Ok(Self {
            allow: allow.iter().map(parse).collect::<Result<_>>()?,
            deny: deny.iter().map(parse).collect::<Result<_>>()?,
        })
    }

    pub fn allowing(mut self, rules: impl IntoIterator<Item = Rule>) -> Self {
        self.allow.extend(rules);
        self
    }

    pub fn decide(&self, permission: &Permission) -> Decision {
        let subject = permission.subject();
        let (names, is_command): (&[&str], _) = match permission {
            Permission::Confined { tool, .. } => (&[tool.as_str()], tool == "bash"),
            Permission::Unconfined(_) => (&["bash"], true),
            Permission::Network(_) => (&["network"], true),
            Permission::Fetch(_) => (&["fetch", "network"], false),
            Permission::Read(_) => (&["read"], false),
            Permission::Write(_) => (&["write", "edit"], false),
            Permission::Commit(_) => (&["commit"], false),
            Permission::Push(_) => (&["push"], false),
            Permission::Delegate { .. } => (&["delegate"], false),
            Permission::Trust { .. } => (&["trust"], false),
            Permission::Outside { errand, .. } => (errand.rules(), false),
            Permission::Agent(petition) => match petition.deed {
                Deed::Command => (&["bash"], true),
                Deed::Edit => (&["edit", "write"], false),
                Deed::Read => (&["read"], false),
                Deed::Web => (&["network"], false),
                Deed::Other => (&["use"], false),
            },
        };
        let named = |rules: &'_ [Rule]| {
            rules.iter().filter(|rule| names.contains(&rule.name.as_str())).cloned().collect::<Vec<_>>()
        };
        let (allow, deny) = (named(&self.allow), named(&self.deny));
        let is_free = matches!(permission, Permission::Confined { .. }) || allow.iter().any(|rule| rule.glob.is_none());
        if is_free && deny.is_empty() {
            return Decision::Allow;
        }
        let parts = match is_command {
            true => shell_syntax::parts(&subject),
            false => {
                let is_list = matches!(permission, Permission::Agent(_));
                let plain = Vec::from_iter(subject.split(|c| is_list && c == '\n').map(String::from));
                Some(shell_syntax::Parts { possible: plain.clone(), plain })
            }
        };
        let denies = |rule: &&Rule| {
            rule.covers(&subject) || parts.iter().flat_map(|parts| &parts.possible).any(|part| rule.covers(part))
        };
        if let Some(rule) = deny.iter().find(denies) {
            return Decision::Deny(rule.source.clone());
        }
        let Some(parts) = parts else { return Decision::Ask(Vec::new()) };
        let mut open: Vec<_> =
            parts.plain.iter().filter(|part| !is_free && !allow.iter().any(|rule| rule.covers(part))).collect();
        open.dedup();
        let always = |part: &&String| match part.split(' ').collect::<Vec<_>>()[..] {
            _ if matches!(permission, Permission::Fetch(_) | Permission::Outside { errand: Outside::Weather, .. }) => {
                names[0].into()
            }
            [action, ..] if matches!(permission, Permission::Outside { errand: Outside::Schedule, .. }) => {
                format!("{}({action} *)", names[0])
            }
            [program, action, ..]
                if is_command && WITH_SUBCOMMANDS.contains(&program) && action.chars().all(char::is_alphabetic) =>
            {
                format!("{}({program} {action} *)", names[0])
            }
            _ => format!("{}({})", names[0], escape(part)),
        };
        if open.is_empty() { Decision::Allow } else { Decision::Ask(open.iter().map(always).collect()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(allow: &[&str], deny: &[&str]) -> Policy {
        let owned = |rules: &[&str]| rules.iter().map(|rule| rule.to_string()).collect::<Vec<_>>();
        Policy::new(&owned(allow), &owned(deny)).unwrap()
    }

    #[test]
    fn a1_each_part_of_a_command_line_is_judged() {
        let policy = policy(&["bash(git *)", "bash(ls *)"], &["bash(git push *)", "bash(rm *)"]);
        let allowed = [
            "git status",
            "ls",
            "git log | ls -l && ls",
            "timeout 5 nohup git diff",
            "ls 2>&1 >/dev/null",
            "ls 'a; rm b'",
        ];
        let asked = [
            "git status; curl x",
            "ls | sh",
            "ls $(curl x)",
            "ls `curl x`",
            "ls <(curl x)",
            "ls \"$(curl x)\"",
            "timeout 5 curl x",
            "env PATH=. ls",
            "LD_PRELOAD=x ls",
            "export PATH=.; ls",
            "ls > ~/.bashrc",
            "ls 'unclosed",
            "$CMD x",
            "ls &\ncurl x",
            "git >/dev/null push",
            "cat <<E\n$(curl x)\nE",
            "./ls",
            "timeout -s KILL 5 ls",
        ];
        let denied = [
            "git push",
            "ls && rm -rf x",
            "ls $(rm x)",
            "env A=1 rm x",
            "nohup timeout -s KILL 5 rm x",
            "/bin/rm x",
            "'rm' x",
            "r\\m x",
            "bash -c 'ls; git push origin'",
            "ls | xargs rm",
            "if ls; then (rm x); fi",
            "find . -exec rm {} +",
        ];
        let decide = |line: &str| policy.decide(&Permission::Unconfined(line.into()));
        allowed.iter().for_each(|line| assert_eq!(decide(line), Decision::Allow, "{line}"));
        asked.iter().for_each(|line| assert!(matches!(decide(line), Decision::Ask(_)), "{line}: {:?}", decide(line)));
        denied.iter().for_each(|line| assert!(matches!(decide(line), Decision::Deny(_)), "{line}: {:?}", decide(line)));
    }

    #[test]
    fn what_always_saves_allows_the_same_request_and_no_wider_one() {
        for (request, wider) in [
            (
                Permission::Network("npm install left-pad && curl 'x?a=[1]{2}*'".into()),
                Permission::Network("curl x".into()),
            ),
            (Permission::Read("/data/a*.csv".into()), Permission::Read("/data/ab.csv".into())),
            (Permission::Fetch("cargo fetch".into()), Permission::Network("cargo fetch".into())),
            (Outside::Schedule.on("add: once; next Tue", ""), Outside::Schedule.on("cancel 1", "")),
        ] {
            let Decision::Ask(always) = Policy::default().decide(&request) else { panic!("{request:?}") };
            let policy = Policy::new(&always, &[]).unwrap();
            assert_eq!(policy.decide(&request), Decision::Allow, "{always:?}");
            assert!(matches!(policy.decide(&wider), Decision::Ask(_)), "{always:?}");
        }
    }
}
