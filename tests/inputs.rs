//! Files as people really save them, slips, and inputs past the limits.

use crate::support::*;

/// By editors on Windows, old and new.
fn savings(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [text.clone().into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
}

#[test]
fn every_kind_of_file_reads_like_a_clean_one() {
    for kind in 0..2 {
        let world = World::new(&[]);
        let save = |path: &str, text: &str| world.put(path, &savings(text)[kind]);
        world.configure("theme = 'café noir'\nkeymap = 'mine'\nmemory.embedder = ''");
        save("../home/muster/config.toml", &std::fs::read_to_string(world.config_file()).unwrap());
        save("../home/muster/themes/café noir.toml", "inherits = 'light'\n");
        save("../home/muster/keymaps/mine.toml", "[everywhere]\nquit = ['F9']\n");
        save("../home/muster/skills/My Skill/skill.md", "---\nname: brew\ndescription: Makes café\n---\nBoil.\n");
        save("../home/muster/personas/Bo.TOML", "name = 'Bo'\nrole = 'Sings'\nvoice = ''\n");
        save("agents.MD", "Use tabs, señor.\n");
        save(".muster.toml", "[checks]\nown = 'true'\n");
        save("my notes/résumé.MD", "# Jam\n\nMarmalade is bitter.\n");
        save("../task", "go, señora\n");

        assert_has(world.sh("muster run --json - < ../task"), "\"verdict\":\"verified\"");
        let request = world.model.last("go, señora").body.to_string();
        ["Use tabs, señor.\\n<", "brew"].iter().for_each(|part| assert_has(&request, part));
        ["\\r", "\u{feff}", "\\u0000"].iter().for_each(|part| assert_lacks(&request, part));
        assert_has(world.sh("muster persona list"), "Sings");
        assert_has(
            world.sh("muster knowledge add 'my notes'; muster knowledge search marmalade"),
            "Marmalade is bitter.",
        );
        let mut terminal = world.open(&[]);
        terminal.sees("mock/mock");
        terminal.press("\x1b[20~");
        assert_eq!(terminal.ends(), 0);
    }
}

#[test]
fn a_slip_gets_a_suggestion_and_locks_nobody_out() {
    let world = World::new(&[(".muster.toml", "keymap = 'mine'")]);
    world.put_home("muster/keymaps/mine.toml", "[Pane]\nzoom = ['z']");
    let mut terminal = world.open(&[]);
    terminal.sees("Did you mean `pane`?");
    terminal.say("/Comit the totals");
    terminal.sees("Try /commit.");
    terminal.quit();
    assert!(world.model.requests(ANY_REQUEST).is_empty());
    world.configure("Theme = 'dark'");
    assert_has(world.muster(&["run", "go"]).exits(1).stderr, "Did you mean `theme`?");
}

#[test]
fn what_is_past_a_limit_is_refused_by_name() {
    let world = World::new(&[]);
    world.configure("memory.embedder = ''");
    assert_has(world.sh("yes | muster run - 2>&1 || true"), "over 16 MiB");
    world.put("deep.html", "<div>".repeat(5000) + "text");
    assert_has(world.sh("muster knowledge add deep.html 2>&1 || true"), "depth");
    let deep = |path, start: &str, each: &str| write(path, &format!("{start}{}", each.repeat(300_000)));
    let calls =
        vec![deep("a.py", "x = ", "["), deep("b.py", "x = 1", "+1"), deep("a.json", "", "["), deep("a.rs", "", "(")];
    world.model.script("go", [calls]);
    let output = world.muster(&["run", "go", "--model", "other/any", "--json"]);
    assert_eq!(output.json()["filesChanged"], 4, "{}", output.stderr);
    world.put(".muster.toml", "#".repeat(1 << 21));
    assert_has(world.muster(&["run", "go"]).exits(1).stderr, "over 1 MiB");
    world.put(".muster.toml", "repairs\u{a0}= 1");
    assert_has(world.muster(&["run", "go"]).exits(1).stderr, "no-break space");
    world.put(".muster.toml", b"# caf\xe9");
    assert_has(world.muster(&["run", "go"]).exits(1).stderr, "Save it as UTF-8");
}

#[test]
fn a_rewritten_file_keeps_its_mark_and_its_line_endings() {
    let world = World::new(&[("a.csv", "\u{feff}a\r\n")]);
    world.results(vec![write("a.csv", "b\n")], &[]);
    assert_eq!(world.read("a.csv"), "\u{feff}b\r\n");
}

#[test]
fn a_path_means_what_it_means_in_the_shell() {
    let world = World::new(&[("a", ""), ("pkg/a", "")]);
    world.prints("echo 1 | tee a b pkg/a pkg/c");
    world.muster(&["task", "accept", "1", ""]).exits(1);
    world.sh("cd pkg; muster task accept 1 a; test ! -s ../a; muster task accept 1 .");
    assert_eq!(files(&world.show(1)), ["modified a", "added b"]);
}
