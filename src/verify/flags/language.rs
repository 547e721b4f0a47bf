//! Which files hold tests, by the conventions of each language's runners.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Rust,
    Python,
    TypeScript,
    /// Also plain JavaScript, whose syntax it includes.
    Tsx,
    Go,
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "rs" => Self::Rust,
            "py" => Self::Python,
            "ts" | "mts" | "cts" => Self::TypeScript,
            "js" | "mjs" | "cjs" | "jsx" | "tsx" => Self::Tsx,
            "go" => Self::Go,
            _ => return None,
        })
    }

    pub fn grammar(self) -> tree_sitter::Language {
        match self {
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
            Self::Go => tree_sitter_go::LANGUAGE,
        }
        .into()
    }

    /// Whether a runner looks for tests in this file.
    pub fn collects(self, path: &str) -> bool {
        match self {
            Self::Rust => true,
            Self::Python => pattern!(r"(^|/)test[^/]*\.py$|_tests?\.py$").is_match(path),
            Self::Go => path.ends_with("_test.go"),
            Self::TypeScript | Self::Tsx => serves_tests(path),
        }
    }
}

/// Tests, their helpers and their data: all that is not the code under test. Rust also keeps tests among the code.
pub fn serves_tests(path: &str) -> bool {
    let folder = pattern!(r"(^|/)(tests?|specs?|__tests__|__snapshots__|__mocks__|testdata)/");
    let file = pattern!(
        r"(^|/)(test_[^/]*\.py|conftest\.py|tests?\.\w+|(jest|vitest)\.setup\.\w+|setupTests\.\w+)$|[._-](tests?|spec)\.(py|go|rs|[cm]?[jt]sx?)$"
    );
    folder.is_match(path) || file.is_match(path)
}
