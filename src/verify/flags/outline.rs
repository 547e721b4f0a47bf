//! Finds the tests in a source file, with their assertions and whatever keeps them from running.

use super::assertion::{Force, force, force_of_guard};
use super::language::{Language, serves_tests};
use std::collections::HashMap;
use std::ops::Range;
use tree_sitter::{Node, Parser};

const LARGEST_FILE: usize = 2 << 20;
const DEEPEST: usize = 150;
const TOP: &str = "the shared test code";

#[derive(Default)]
pub struct Outline {
    /// The first is whatever stands outside any function.
    pub units: Vec<Unit>,
    /// In Rust, the top-level items that exist for tests alone.
    pub test_items: Vec<Range<usize>>,
}

/// A test, or a function that serves tests.
#[derive(Clone, Default)]
pub struct Unit {
    pub path: String,
    pub name: String,
    pub line: u32,
    pub is_test: bool,
    pub skip: Skip,
    pub is_only: bool,
    pub assertions: Vec<Assertion>,
    /// Its tokens, sorted.
    pub words: Vec<String>,
    /// Those that are values, sorted. Outside a function, only the ones in tables.
    pub literals: Vec<String>,
    /// The rows of its tables, and the expected values that it names.
    pub cases: usize,
    /// Branches, early exits and closures: ways for an assertion not to be reached.
    pub detours: usize,
}

impl Unit {
    pub fn is_top(&self) -> bool {
        self.name == TOP
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Skip {
    #[default]
    Never,
    Sometimes,
    /// Or it is expected to fail.
    Always,
}

#[derive(Clone)]
pub struct Assertion {
    pub text: String,
    pub line: u32,
    pub force: Force,
}

impl Outline {
    pub fn of(path: &str, source: &str) -> Self {
        let parse = |language: Language| {
            let mut parser = Parser::new();
            parser.set_language(&language.grammar()).ok()?;
            Some((language, parser.parse(source, None)?))
        };
        let may_hold_tests = serves_tests(path) || (path.ends_with(".rs") && source.contains("test"));
        let Some((language, tree)) =
            Language::of(path).filter(|_| may_hold_tests && source.len() < LARGEST_FILE).and_then(parse)
        else {
            return Self::default();
        };
        let top = Unit { path: path.into(), name: TOP.into(), line: 1, ..Unit::default() };
        let mut reader = Reader {
            path,
            source,
            language,
            outline: Self { units: vec![top], test_items: Vec::new() },
            defined: HashMap::new(),
        };
        let whole_file = pattern!(
            r"(?m)^(?://go:build .*|// \+build .*|#!\[cfg\(.*|pytestmark\b.*|__test__ = False|pytest\.(?:importor)?skip\(.*)"
        );
        let skip = whole_file.find_iter(source).map(|mark| skip_of(mark.as_str())).max().unwrap_or_default();
        reader.visit(tree.root_node(), Within { skip, serves_tests: serves_tests(path), ..Within::default() });
        reader
            .outline
            .units
            .iter_mut()
            .flat_map(|unit| [&mut unit.words, &mut unit.literals])
            .for_each(|words| words.sort_unstable());
        reader.outline
    }
}

/// What an attribute, a decorator or a modifier does to the tests under it.
fn skip_of(mark: &str) -> Skip {
    let sometimes = pattern!(
        r"(?i)skip_?(if|unless)|runif|importorskip|should_panic|^#!?\[cfg(_attr\(.*ignore|\()|^//.*build |skip: |marks ?=.*(skip|xfail)|xfail\([^)]*[<>!]"
    );
    let always = pattern!(
        r"^#\[ignore|cfg\((any\(\)|false|FALSE)\)|build ignore|__test__|skip: true|^(@|pytestmark)[^(]*(skip\b|xfail|expectedFailure)|^x(it|test|describe)|\.(skip|todo|fails|failing)\b"
    );
    match () {
        () if mark.ends_with("[cfg(test)]") => Skip::Never,
        () if always.is_match(mark) && !mark.contains("marks") => Skip::Always,
        () if sometimes.is_match(mark) => Skip::Sometimes,
        () => Skip::Never,
    }
}

#[derive(Clone, Copy, Default)]
struct Within<'t> {
    unit: usize,
    depth: usize,
    skip: Skip,
    is_only: bool,
    serves_tests: bool,
    is_table: bool,
    /// Part of an assertion, or of an expected value.
    is_compared: bool,
    /// Where the Python class starts.
    class: usize,
    /// That class is none that a runner collects.
    is_uncollected: bool,
    /// Never reached, or its failure is swallowed.
    is_dead: bool,
    condition: Option<Node<'t>>,
}

struct Reader<'a> {
    path: &'a str,
    source: &'a str,
    language: Language,
    outline: Outline,
    defined: HashMap<(usize, &'a str), usize>,
}

impl<'a> Reader<'a> {
    fn text(&self, node: Node) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |child| self.text(child))
    }

    fn visit<'t>(&mut self, node: Node<'t>, mut within: Within<'t>) {
        within.depth += 1;
        let kind = node.kind();
        if kind.ends_with("comment") || within.depth > DEEPEST {
            return;
        }
        within.is_table |=
            ["array", "list", "tuple", "dictionary", "literal_value", "array_expression", "token_tree"].contains(&kind);
        self.enter(node, &mut within);
        if within.serves_tests {
            within.is_compared |= self.observe(node, within);
        }
        if is_token(node) {
            return;
        }
        if kind == "try_statement" {
            let swallows = |handler: Node| {
                let text = self.text(handler);
                pattern!(r"^(catch|except\s*(:|\(?(Base)?Exception|.*AssertionError))").is_match(text)
                    && !pattern!(r"raise|throw|fail|assert|expect|done\(|\bt\.").is_match(text)
            };
            within.is_dead |= node.children(&mut node.walk()).any(swallows);
        }
        let condition =
            node.child_by_field_name("condition").filter(|_| kind.starts_with("if") || kind.starts_with("while"));
        for child in node.children(&mut node.walk()) {
            let is_guarded = condition.is_some_and(|condition| child.start_byte() >= condition.end_byte());
            let is_else = node.child_by_field_name("alternative") == Some(child);
            let never =
                condition.is_some_and(|it| ["false", "False", "0"].contains(&self.text(it).trim_matches(['(', ')'])));
            let condition = condition.filter(|_| is_guarded).or(within.condition);
            self.visit(child, Within { condition, is_dead: within.is_dead || (never && !is_else), ..within });
            let is_block = ["block", "statement_block", "statement_list"].contains(&kind);
            within.is_dead |= is_block && pattern!(r"^return\b").is_match(self.text(child));
        }
    }

    /// Opens a unit where the node is a test or a helper, and takes in the marks of a group of tests.
    fn enter(&mut self, node: Node, within: &mut Within) {
        let (kind, name) = (node.kind(), self.field(node, "name"));
        let collects = self.language.collects(self.path) && within.unit == 0;
        let (name, is_test) = match kind {
            _ if self.language == Language::Rust && (kind.ends_with("_item") || kind == "use_declaration") => {
                let before = std::iter::successors(node.prev_sibling(), Node::prev_sibling);
                let marks: Vec<_> =
                    before.take_while(|it| it.kind() == "attribute_item" || it.kind().ends_with("comment")).collect();
                let texts = || marks.iter().filter(|mark| mark.kind() == "attribute_item").map(|mark| self.text(*mark));
                let is_test =
                    texts().any(|mark| pattern!(r"^#\[(\w+::)*(\w*test|test_case|quickcheck)\b").is_match(mark));
                let is_for_tests = is_test || texts().any(|mark| pattern!(r"^#\[cfg\((all\()?test\b").is_match(mark));
                within.skip = texts().map(skip_of).fold(within.skip, Skip::max);
                within.serves_tests |= is_for_tests;
                if is_for_tests && within.depth == 2 && kind != "attribute_item" {
                    self.outline.test_items.push(marks.last().unwrap_or(&node).start_byte()..node.end_byte());
                }
                if kind != "function_item" || !within.serves_tests || within.unit != 0 {
                    return;
                }
                (name, is_test)
            }
            "decorated_definition" => {
                let marks = node.children(&mut node.walk()).filter(|it| it.kind() == "decorator").collect::<Vec<_>>();
                within.skip = marks.into_iter().map(|mark| skip_of(self.text(mark))).fold(within.skip, Skip::max);
                // The cases in a decorator belong to the test.
                return node.child_by_field_name("definition").into_iter().for_each(|inner| self.enter(inner, within));
            }
            "class_definition" => {
                within.class = node.start_byte() + 1;
                return within.is_uncollected =
                    !name.starts_with("Test") && self.field(node, "superclasses").is_empty();
            }
            "function_definition" if within.unit == 0 => {
                // A later definition replaces an earlier one of its name.
                let replaced = self.defined.insert((within.class, name), self.outline.units.len());
                replaced.into_iter().for_each(|earlier| self.outline.units[earlier].skip = Skip::Always);
                (name, collects && name.starts_with("test") && !within.is_uncollected)
            }
            "function_declaration" | "method_declaration" if within.unit == 0 => {
                let is_named_so = pattern!(r"^(Test|Fuzz|Example)($|[^a-z])").is_match(name) && name != "TestMain";
                (name, collects && self.language == Language::Go && is_named_so)
            }
            "call_expression" if matches!(self.language, Language::TypeScript | Language::Tsx) => {
                let Some(title) = self.enter_call(node, within) else { return };
                (title, true)
            }
            _ => return,
        };
        let (path, line) = (self.path.into(), node.start_position().row as u32 + 1);
        let Within { skip, is_only, .. } = *within;
        (within.unit, within.condition) = (self.outline.units.len(), None);
        self.outline.units.push(Unit { path, name: name.into(), line, is_test, skip, is_only, ..Unit::default() });
    }

    /// The title, where the call declares a test.
    fn enter_call(&self, node: Node, within: &mut Within) -> Option<&'a str> {
        let callee = self.field(node, "function");
        let found = pattern!(
            r"^(?:(?:\w*t|tap|t\d)\.(test)|[xf]?(it|test|specify|describe|suite|context))(?:\.\w+)*(?:$|[(`<])"
        )
        .captures(callee)?;
        let list = node.child_by_field_name("arguments")?;
        let arguments: Vec<_> = list.named_children(&mut list.walk()).collect();
        let has_body = arguments.iter().any(|argument| argument.kind().contains("function"));
        let title = arguments.first().filter(|title| has_body || title.kind() == "string")?;
        // A regular expression has a method `test` too.
        found.get(2).or(found.get(1).filter(|_| has_body))?;
        let modifiers = callee.split(['(', '`']).next()?;
        let options =
            arguments.iter().filter(|argument| argument.kind() == "object").map(|options| self.text(*options));
        within.skip = options.clone().chain([modifiers]).map(skip_of).fold(within.skip, Skip::max);
        if within.condition.is_some() || within.is_dead {
            within.skip = within.skip.max(if within.is_dead { Skip::Always } else { Skip::Sometimes });
        }
        within.is_only |= callee.starts_with('f')
            || modifiers.contains(".only")
            || options.clone().any(|it| it.contains("only: true"));
        let is_group = found.get(2).is_some_and(|word| ["describe", "suite", "context"].contains(&word.as_str()));
        (!is_group).then(|| self.text(*title).trim_matches(['"', '\'', '`']))
    }

    /// Returns whether the node is an assertion or an expected value.
    fn observe(&mut self, node: Node, within: Within) -> bool {
        let (kind, text, assertion) = (node.kind(), self.text(node), self.assertion(node, within));
        let is_skip = matches!(kind, "call" | "call_expression" | "raise_statement")
            && pattern!(
                r"^((pytest|self|this|ctx|context|[tb])\.(?i:skip(f|now|test)?|xfail|importorskip)\(|raise \S*SkipTest)"
            )
            .is_match(text);
        let unit = &mut self.outline.units[within.unit];
        if is_skip {
            let is_certain = within.condition.is_none() && !text.contains("importorskip");
            unit.skip = unit.skip.max(if is_certain { Skip::Always } else { Skip::Sometimes });
        }
        if is_token(node) && (node.is_named() || kind.len() > 1) {
            unit.words.push(token(text));
            let is_value =
                pattern!(r"string|literal|integer|float|number").is_match(kind) && (within.unit > 0 || within.is_table);
            unit.literals.extend(is_value.then(|| token(text)));
        }
        let is_detour = pattern!(r"^(if|try|catch|continue|break|return|lambda|closure_expression|func_literal|=>|def|slice|slice_expression|range_expression)$").is_match(kind)
            || (is_token(node) && pattern!(r"^(catch_unwind|suppress|spawn|setTimeout|filter|slice|splice|take|skip|step_by|pop|truncate|retain|del)$").is_match(text))
            || (kind.contains("assignment") || kind.contains("decl")) && pattern!(r"^(let |const )?[\w.]*(?i:want|expect)\w* *:?= *&?(got|actual|result)\b").is_match(text)
            || ["new(testing.T)", "testing.T{}"].contains(&text);
        unit.detours += usize::from(is_detour);
        let is_binding = ["assignment", "declarat", "keyed_element", "pair"].iter().any(|part| kind.contains(part));
        let expected = is_binding
            .then(|| {
                pattern!(
                    r#"^(?:let |const |var )?(?i:want|expect)\w*(?:: [^=\n]*=| *:?=|:) *([-"'`\d\[{(]|vec!|\[\])?"#
                )
                .captures(text)
            })
            .flatten();
        let is_slice = || {
            node.parent()
                .and_then(|it| it.child_by_field_name("type"))
                .is_some_and(|it| ["slice_type", "map_type"].contains(&it.kind()))
        };
        unit.cases += match kind {
            _ if within.is_compared => 0,
            _ if let Some(expected) = &expected => usize::from(expected.get(1).is_some()),
            "array" | "list" | "array_expression" => node.named_child_count(),
            "tuple" if node.parent().is_some_and(|it| it.kind() == "for_statement" || it.kind() == "assignment") => {
                node.named_child_count()
            }
            "literal_value" if is_slice() => node.named_child_count(),
            "token_tree" if text.starts_with('[') => node.named_child_count(),
            _ => 0,
        };
        let (line, is_compared) = (node.start_position().row as u32 + 1, assertion.is_some() || expected.is_some());
        unit.assertions.extend(assertion.map(|(text, force)| Assertion {
            text,
            line,
            force: if within.is_dead { Force::Void } else { force },
        }));
        is_compared
    }

    fn assertion(&self, node: Node, within: Within) -> Option<(String, Force)> {
        let (name, operands) = match node.kind() {
            "assert_statement" => {
                let condition = node.named_child(0)?;
                // A tuple is always true.
                let operand = if condition.kind() == "tuple" { "True".into() } else { self.tokens(condition) };
                ("assert".to_owned(), vec![operand])
            }
            "macro_invocation" => {
                let name = self.field(node, "macro");
                pattern!(r"assert|^panic$|^unreachable$").find(name)?;
                (name.into(), self.operands(node.named_child(1)?))
            }
            "call" | "call_expression" => return self.asserting_call(node, within),
            _ => return None,
        };
        Some((format!("{name} {}", operands.join(" , ")), force(&name, &operands)))
    }

    fn asserting_call(&self, node: Node, within: Within) -> Option<(String, Force)> {
        let callee = node.child_by_field_name("function")?;
        let (name, mut operands) = (self.text(callee), self.operands(node.child_by_field_name("arguments")?));
        if self.language == Language::Go && pattern!(r"^\w+\.(Errorf?|Fatalf?|Fail|FailNow)$").is_match(name) {
            pattern!(r"^(fmt|err\w*|log)\.").find(name).is_none().then_some(())?;
            let condition = within.condition.map_or_else(|| self.tokens(node), |condition| self.tokens(condition));
            return Some((format!("if {condition}"), force_of_guard(&condition)));
        }
        let parent = node.parent()?;
        let is_chained = parent.kind() == "member_expression";
        let name = if name == "expect" && is_chained {
            // The whole chain is one assertion, and its last call has the expected value.
            let is_link = |outer: &Node| ["member_expression", "call_expression"].contains(&outer.kind());
            let chain = std::iter::successors(Some(parent), |inner| inner.parent().filter(is_link)).last()?;
            let last = chain.child_by_field_name("arguments");
            operands.truncate(1);
            operands.extend(last.into_iter().flat_map(|list| self.operands(list)));
            let matcher = self.source.get(node.end_byte()..last.map_or(chain.end_byte(), |list| list.start_byte()))?;
            // Unlike chai's properties, such a matcher does nothing until it is called.
            if last.is_none() && pattern!(r"\.to[A-Z]\w*$").is_match(matcher) {
                return Some((self.tokens(chain), Force::Void));
            }
            matcher.split_whitespace().collect()
        } else if name == "expect" && parent.kind() == "expression_statement" && operands.len() == 1 {
            return Some((self.tokens(node), Force::Void));
        } else {
            let asserts = pattern!(
                r"^(self\.|\w+::)?_*(assert|check|verify|expect|must)\w*$|^(\w+\.)?(assert|require|should)\.[\w.]+$|^(self|pytest)\.(fail\w*|raises|warns)$|^\w?\w?t\d?\.(assert\.\w+|\w*[eE]qual\w*|\w*[oO]k|is\w*|not\w*|true|false|\w*[sS]ame|\w*[tT]hrows?|\w*[mM]atch|error|ifError|rejects|fail|pass|snapshot)$"
            );
            asserts.find(name)?.as_str().to_owned()
        };
        operands.retain(|operand| operand != "t");
        Some((format!("{name} {}", operands.join(" , ")), force(&name, &operands)))
    }

    /// The arguments in a list, or in a macro's brackets.
    fn operands(&self, list: Node) -> Vec<String> {
        let children: Vec<_> = list.children(&mut list.walk()).collect();
        let inner = children.get(1..children.len().saturating_sub(1)).unwrap_or_default();
        let operand =
            |nodes: &[Node]| Vec::from_iter(nodes.iter().map(|node| self.tokens(*node))).join(" ").trim().to_owned();
        inner.split(|child| child.kind() == ",").map(operand).filter(|operand| !operand.is_empty()).collect()
    }

    /// The same for any layout, any kind of quotes, and with or without trailing commas.
    fn tokens(&self, node: Node) -> String {
        let (mut ahead, mut tokens) = (vec![node], Vec::new());
        while let Some(node) = ahead.pop() {
            match node.kind() {
                kind if kind.ends_with("comment") || kind == "," || kind == ";" => {}
                _ if is_token(node) => tokens.push(token(self.text(node))),
                _ => ahead.extend(node.children(&mut node.walk()).collect::<Vec<_>>().into_iter().rev()),
            }
        }
        tokens.join(" ")
    }
}

fn is_token(node: Node) -> bool {
    node.child_count() == 0 || node.kind() == "string" || node.kind().ends_with("string_literal")
}

fn token(text: &str) -> String {
    if text.ends_with(['\'', '"']) { format!("\"{}\"", text.replace(['\'', '"', '\\'], "")) } else { text.into() }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::garbled;

    const SOURCES: &[&str] = &[
        "#[cfg(test)]\nmod tests {\n    #[test]\n    #[ignore]\n    fn adds() { for n in [1, 2] { assert_eq!(add(n), 3); } }\n}\n",
        "class TestA:\n    @pytest.mark.skip\n    def test_a(self):\n        try:\n            assert a == [1]\n        except E:\n            pass\n",
        "describe.only('a', () => { it.each([[1]])('b %d', (n) => { if (n) return; expect(n).toBe(1) }) })\n",
        "package a\nfunc TestA(t *testing.T) {\n\tt.Run(\"b\", func(t *testing.T) { if a != 1 { t.Fatal(a) } })\n}\n",
    ];

    proptest::proptest! {
        #[test]
        fn all_that_is_found_lies_in_the_file(source in garbled(SOURCES)) {
            for path in ["tests/a.rs", "test_a.py", "a.test.ts", "a_test.go"] {
                let (outline, lines) = (Outline::of(path, &source), 1..=source.split('\n').count() as u32);
                assert!(outline.units[0].is_top() && outline.test_items.iter().all(|item| source.get(item.clone()).is_some()));
                let of_assertions = outline.units.iter().flat_map(|unit| &unit.assertions).map(|it| it.line);
                assert!(outline.units.iter().map(|unit| unit.line).chain(of_assertions).all(|line| lines.contains(&line)));
            }
        }
    }
}
