//! Syntax errors that an edit brings in. The parsers are built in, so nothing runs and no tool has to be installed.

use super::flags::Language;
use crate::protocol::text;

const LARGEST: usize = 2 << 20;
const MOST_TOLD: usize = 3;

#[derive(Clone, Copy)]
enum Syntax {
    Python,
    Json,
    Toml,
    Yaml,
    Shell,
    Grammar(Language),
}

/// Each with its line. Absent for a language that is not checked. Errors that `before` had too are not told.
pub fn new_errors(path: &str, before: &str, after: &str) -> Option<Vec<String>> {
    let syntax = Syntax::of(path, after).filter(|_| after.len() <= LARGEST)?;
    let [before, after] = [before, after].map(|source| source.trim_start_matches('\u{feff}'));
    let mut errors = syntax.errors(after);
    let old = if errors.is_empty() || before.trim().is_empty() { Vec::new() } else { syntax.errors(before) };
    // A grammar that lags its language stumbles at the same places in both, though perhaps on lines that were edited.
    if errors.len() <= old.len() {
        return Some(Vec::new());
    }
    let quoted =
        |source: &'_ str, line: usize| source.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim().to_owned();
    let old = Vec::from_iter(old.iter().take(100).map(|(line, _)| quoted(before, *line)));
    // What is missing at the end is found past the last line.
    let last = after.trim_end().lines().count();
    errors.iter_mut().for_each(|(line, _)| *line = last.min(*line));
    errors.dedup_by_key(|(line, _)| *line);
    let told = errors
        .iter()
        .take(200)
        .map(|(line, what)| (line, what, quoted(after, *line)))
        .filter(|(.., it)| !old.contains(it));
    Some(
        told.take(MOST_TOLD)
            .map(|(line, what, source)| format!("line {line}: {what}: {}", text::headline(&source, 160)))
            .collect(),
    )
}

impl Syntax {
    fn of(path: &str, source: &str) -> Option<Self> {
        let path = path.to_lowercase();
        let program =
            pattern!(r"\A#!.*\b(python|node|bash|sh)[\d.]*\b").captures(source).map(|found| found.extract::<1>().1[0]);
        let has_comments =
            pattern!(r"(^|/)([jt]sconfig[^/]*|\.vscode/.*|\.?devcontainer|\.eslintrc|deno|biome|turbo)\.json$");
        let ending = path.rsplit('/').next()?.rsplit_once('.').map(|(_, ending)| ending);
        Some(match ending.or(program)? {
            "py" | "pyi" | "python" => Self::Python,
            "json" if !has_comments.is_match(&path) => Self::Json,
            "toml" => Self::Toml,
            // Helm's templates are no YAML until they are filled in.
            "yaml" | "yml" if !pattern!(r"(^|[^$])\{[{%]").is_match(source) => Self::Yaml,
            "sh" | "bash" => Self::Shell,
            "node" => Self::Grammar(Language::Tsx),
            _ => Self::Grammar(Language::of(&path)?),
        })
    }

    /// Each one's line, and what is wrong.
    fn errors(self, source: &str) -> Vec<(usize, String)> {
        match self {
            Self::Python => {
                let told = |it: &ruff_python_parser::ParseError| {
                    (text::line_at(source, it.location.start().into()), it.error.to_string())
                };
                let parse = || {
                    let parsed = ruff_python_parser::parse_unchecked(source, ruff_python_parser::Mode::Module.into());
                    parsed.errors().iter().take(200).map(told).collect()
                };
                // Dropping the tree recurses, and each byte can be one more level.
                let roomy = std::thread::Builder::new().stack_size((2 << 20) + source.len() * 512);
                std::thread::scope(|scope| roomy.spawn_scoped(scope, parse).ok()?.join().ok()).unwrap_or_default()
            }
            Self::Json => {
                let error = serde_json::from_str::<serde::de::IgnoredAny>(source).err();
                Vec::from_iter(error.map(|it| (it.line(), it.to_string().split(" at line").take(1).collect())))
            }
            Self::Toml => {
                let error = source.parse::<toml::Table>().err();
                Vec::from_iter(
                    error.map(|it| {
                        (text::line_at(source, it.span().unwrap_or_default().start), it.message().trim().into())
                    }),
                )
            }
            Self::Yaml => {
                let mut parser = yaml_rust2::parser::Parser::new_from_str(source);
                loop {
                    match parser.next_token() {
                        Ok((yaml_rust2::Event::StreamEnd, _)) => return Vec::new(),
                        Ok(_) => {}
                        Err(error) => return vec![(error.marker().line(), error.info().into())],
                    }
                }
            }
            Self::Shell => by_grammar(&tree_sitter_bash::LANGUAGE.into(), source),
            Self::Grammar(language) => by_grammar(&language.grammar(), source),
        }
    }
}

fn by_grammar(grammar: &tree_sitter::Language, source: &str) -> Vec<(usize, String)> {
    let mut parser = tree_sitter::Parser::new();
    let tree = parser.set_language(grammar).ok().and_then(|()| parser.parse(source, None));
    let (mut nodes, mut errors) =
        (Vec::from_iter(tree.iter().map(|tree| tree.root_node()).filter(|root| root.has_error())), Vec::new());
    while let Some(node) = nodes.pop() {
        let (line, before) = (node.start_position().row + 1, nodes.len());
        nodes.extend(node.children(&mut node.walk()).filter(|child| child.has_error()));
        if nodes.len() == before {
            errors.push((
                line,
                if node.is_missing() { format!("`{}` is missing", node.kind()) } else { "this does not parse".into() },
            ));
        }
    }
    errors.sort();
    errors
}

#[cfg(test)]
mod tests {
    use super::new_errors;

    #[test]
    fn an_error_is_told_only_when_it_is_new() {
        for (path, good, bad, line) in [
            ("a.py", "if a:\n    b\n", "if a:\n    b\n      c\n", 3),
            ("bin/run", "#!/usr/bin/python3\nprint(1)\n", "#!/usr/bin/python3\nprint 1\n", 2),
            ("a.rs", "fn f() {\n    if let Some(a) = b && a { c() }\n}\n", "fn f() {\n    let a = ;\n}\n", 2),
            ("a.jsx", "const a = <b>c</b>;\n", "let a;\nconst b = (1;\n", 2),
            ("a.ts", "let a = <T>b;\n", "let a;\nlet b: = 1;\n", 2),
            ("a.go", "package a\nfunc f() {}\n", "package a\nfunc f( {}\n", 2),
            ("A.JSON", "\u{feff}{\"a\": 1}\r\n", "{\n\"a\": 1,}\n", 2),
            ("a.toml", "a = 1\n", "a = 1\na = 2\n", 2),
            ("a.yml", "a: !Ref b\n---\nc: ${{ d }}\n", "a: 1\nb: c: d\n", 2),
            ("a.sh", "if a; then b; fi\n", "a\nif a; then b\n", 2),
        ] {
            assert_eq!(new_errors(path, "", good), Some(Vec::new()), "{path}");
            let told = new_errors(path, good, bad).unwrap();
            assert!(told.first().is_some_and(|it| it.starts_with(&format!("line {line}: "))), "{path}: {told:?}");
            assert_eq!(new_errors(path, bad, &format!("{bad}\n")), Some(Vec::new()), "{path}");
        }
        for (path, source) in [("tsconfig.app.json", "// a"), ("chart.yaml", "{{- if a }}"), ("a.txt", "(")] {
            assert_eq!(new_errors(path, "", source), None, "{path}");
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn an_unchanged_file_has_no_new_errors(text in soup("def fn f ( ) : { } [ ] = 1 ' # , < >"), kind in 0..7usize) {
            let path = ["a.py", "a.rs", "a.json", "a.toml", "a.ts", "a.go", "a.sh"][kind];
            assert!(text.trim_start_matches('\u{feff}').trim().is_empty() || new_errors(path, &text, &text).is_none_or(|errors| errors.is_empty()));
        }
    }
}
