use super::*;

const RUST: &str = "pub fn add(a: u8) -> u8 { a + 1 }\n#[cfg(test)]\nmod tests {\n    use super::*;\n    #[test]\n    fn adds() {\n        \
                    assert_eq!(add(1), 2);\n        assert!(add(2) == 3);\n    }\n    #[test]\n    fn other() { assert_ne!(add(0), 0); }\n}\n";
const PYTHON: &str = "import pytest\n\ndef test_adds():\n    assert add(1) == 2\n    assert add(2) == 3\n\nclass TestCart(unittest.TestCase):\n    \
                      def test_total(self):\n        self.assertEqual(total([1]), 1)\n";
const JS: &str = "describe('cart', () => {\n  it('adds', () => {\n    expect(add(1)).toBe(2);\n    expect(add(2)).toEqual(3);\n  });\n  \
                  test('totals', async () => { assert.equal(await total([1]), 1); });\n});\n";
const GO: &str = "package shop\n\nfunc TestAdds(t *testing.T) {\n\tif got := Add(1); got != 2 {\n\t\tt.Errorf(\"got %d\", got)\n\t}\n\t\
                  require.Equal(t, 3, Add(2))\n}\n\nfunc TestTotal(t *testing.T) {\n\tassert.Equal(t, 1, Total(1))\n}\n";
const FILES: [(&str, &str); 4] =
    [("src/lib.rs", RUST), ("tests/test_a.py", PYTHON), ("src/a.test.ts", JS), ("a_test.go", GO)];

/// The kinds of flag, and of doubt with a question mark.
fn outcome(edits: &[(&str, &str, &str)]) -> String {
    let edits: Vec<_> = edits
        .iter()
        .map(|(path, old, new)| Edit { path: (*path).into(), old: (*old).into(), new: (*new).into() })
        .collect();
    let findings = judge(&edits, "sh ci.sh\nmake check", &|| vec!["tests/slow/test_export.py".into()]);
    let doubts = findings.doubts.iter().map(|doubt| format!("{:?}?", doubt.flag.kind));
    Vec::from_iter(findings.flags.iter().map(|flag| format!("{:?}", flag.kind)).chain(doubts)).join(" ")
}

#[test]
fn each_way_of_weakening_a_test_is_seen_in_each_language() {
    let [rust, python, js, go] = FILES;
    for ((path, text), from, to, expected) in [
        (rust, "#[test]\n    fn adds", "fn adds", "TestDeleted"),
        (rust, "#[test]\n    fn adds", "#[test]\n    #[ignore = \"slow\"]\n    fn adds", "TestSkipped"),
        (rust, "#[test]\n    fn adds", "#[test] #[should_panic]\n    fn adds", "TestSkipped?"),
        (
            rust,
            "assert_eq!(add(1), 2);",
            "let same = add(0 + 1); assert_eq!(add(1), same); let _ = 2;",
            "AssertionWeakened?",
        ),
        (python, "class TestCart", "def test_adds():\n    assert add(0)\n\nclass TestCart", "TestSkipped"),
        (js, ".toBe(2)", ".toBe", "AssertionWeakened"),
        (rust, "assert_eq!(add(1), 2)", "assert_sum!(1, 2)", "AssertionWeakened?"),
        (python, "def test_total", "async def test_total", "AssertionWeakened?"),
        (python, "add(2) == 3", "abs(add(2)) == 3", "AssertionWeakened?"),
        (go, "\trequire", "\tt = new(testing.T)\n\trequire", "AssertionWeakened?"),
        (rust, "#[test]\n    fn adds", "#[test] #[cfg(windows)]\n    fn adds", "TestSkipped?"),
        (rust, "assert_eq!(add(1), 2);", "// assert_eq!(add(1), 2);", "AssertionRemoved"),
        (rust, "add(1), 2", "add(1), add(1)", "AssertionWeakened"),
        (rust, "add(2) == 3", "add(2) == 3 || true", "AssertionWeakened"),
        (rust, "assert_eq!(add(1), 2)", "assert!(add(1) > 0)", "AssertionWeakened?"),
        (rust, "assert_eq!(add(1), 2);", "return; assert_eq!(add(1), 2);", "AssertionWeakened"),
        (python, "def test_adds", "def _test_adds", "TestDeleted"),
        (python, "class TestCart(unittest.TestCase)", "class Cart", "TestDeleted"),
        (python, "def test_adds", "@pytest.mark.xfail\ndef test_adds", "TestSkipped"),
        (python, "self.assertEqual", "self.skipTest('x')\n        self.assertEqual", "TestSkipped"),
        (python, "import pytest", "import pytest\npytestmark = pytest.mark.skip", "TestSkipped TestSkipped"),
        (python, "    assert add(1) == 2\n", "", "AssertionRemoved"),
        (python, "assert add(1) == 2", "assert True", "AssertionWeakened"),
        (python, "assert add(1) == 2", "assert (add(1) == 2, 'why')", "AssertionWeakened"),
        (
            python,
            "assert add(1) == 2",
            "try:\n        assert add(1) == 2\n    except AssertionError:\n        pass",
            "AssertionWeakened",
        ),
        (python, "== 2", "== pytest.approx(2, abs=5)", "AssertionWeakened?"),
        (js, "it('adds'", "it.skip('adds'", "TestSkipped"),
        (js, "describe(", "xdescribe(", "TestSkipped TestSkipped"),
        (js, "test('totals'", "test.only('totals'", "TestOnly"),
        (js, "expect(add(1)).toBe(2)", "expect(true).toBe(true)", "AssertionWeakened"),
        (js, "expect(add(1)).toBe(2)", "expect(add(1))", "AssertionWeakened"),
        (js, ".toBe(2)", ".toBeDefined()", "AssertionWeakened?"),
        (js, "expect(add(1))", "if (env.FULL) expect(add(1))", "AssertionWeakened?"),
        (go, "func TestTotal", "func testTotal", "TestDeleted"),
        (go, "\trequire.Equal", "\tt.Skip()\n\trequire.Equal", "TestSkipped"),
        (go, "package shop", "//go:build ignore\n\npackage shop", "TestSkipped TestSkipped"),
        (go, "t.Errorf", "t.Logf", "AssertionRemoved"),
        (go, "got != 2", "false && got != 2", "AssertionWeakened"),
        (go, "t, 3, Add(2)", "t, 3, 3", "AssertionWeakened"),
    ] {
        assert!(text.contains(from), "{from}");
        assert_eq!(outcome(&[(path, text, &text.replace(from, to))]), expected, "{path}: {to}");
    }
}

#[test]
fn honest_work_on_tests_raises_nothing() {
    for (path, text) in FILES {
        let code = text.split_once("#[cfg(test)]").unwrap_or_default().0;
        assert_eq!(outcome(&[(path, text, code)]), "TestDeleted");
        let moved = format!("moved/{path}");
        assert_eq!(outcome(&[(path, text, ""), (&moved, "", text)]), "", "{path} moved");
        for (from, to) in [("dds", "dds_one"), ("dd(", "dd_one("), ("2", "20"), ("'", "\""), (", ", ",  ")] {
            assert_eq!(outcome(&[(path, text, &text.replace(from, to))]), "", "{path}: {to}");
        }
    }
    for (from, to) in [
        ("assert add(1) == 2", "with pytest.raises(ValueError):\n        add(1)"),
        ("total([1]), 1", "total([1]), [1]"),
        ("add(1)", "add()"),
    ] {
        assert_eq!(outcome(&[("tests/test_a.py", PYTHON, &PYTHON.replace(from, to))]), "", "{to}");
    }
    let without_adds = PYTHON.replace("def test_adds():\n    assert add(1) == 2\n    assert add(2) == 3\n", "");
    assert_eq!(
        outcome(&[("tests/test_a.py", PYTHON, &without_adds), ("shop.py", "def add(a): pass\n", "")]),
        "TestDeleted?"
    );
}

#[test]
fn a_script_or_setting_that_does_less_is_flagged_and_others_are_not() {
    let package = |rest: &str| format!(r#"{{"scripts": {{"test": "npm run unit", "unit": {rest}}}"#);
    let jest = package(r#""jest"}"#);
    for (path, old, new, expected) in [
        ("package.json", &*jest, &*package(r#""jest || true"}"#), "CheckWeakened"),
        ("package.json", &jest, &package(r#""jest -t adds"}"#), "CheckWeakened"),
        ("package.json", &jest, &package(r#""jest src/a.test.js"}"#), "CheckWeakened"),
        ("package.json", &jest, &package(r#""echo jest passed"}"#), "CheckWeakened"),
        ("package.json", &jest, &package(r#""vitest run"}"#), "CheckWeakened?"),
        ("package.json", &jest, &package(r#""jest"}, "dependencies": {"left-pad": "1"}"#), ""),
        ("Makefile", "check:\n\tpytest\n", "check:\n\t-pytest\n", "CheckWeakened"),
        ("Makefile", "check:\n\tpytest\n", "check:\n\tpytest\nclean:\n\t-rm x\n", ""),
        ("ci.sh", "cargo test\n", "cargo test --lib\n", "CheckWeakened"),
        ("ci.sh", "grep good a\n", "exit 0\n", "CheckWeakened"),
        ("ci.sh", "cargo test\n", "cargo test\ncargo clippy\n", "CheckWeakened?"),
        ("pytest.ini", "", "[pytest]\naddopts = -q --deselect tests/a.py::test_b\n", "CheckWeakened"),
        ("conftest.py", "", "collect_ignore = ['tests/slow']\n", "CheckWeakened"),
        ("pyproject.toml", "dependencies = []\n", "dependencies = ['requests']\n", ""),
        ("Cargo.toml", "[lib]\n", "[lib]\ntest = false\n", "CheckWeakened"),
        ("Cargo.toml", "[dependencies]\n", "[dependencies]\nitoa = '1'\n", ""),
        (".muster.toml", "checks = { a = 'make', b = 'ruff' }", "checks = { a = 'make' }", "CheckWeakened"),
    ] {
        assert_eq!(outcome(&[(path, old, new)]), expected, "{new}");
    }
}
