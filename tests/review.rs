//! Reading a diff, marking it, and deciding on parts of it.

use crate::support::*;
use proptest::prelude::*;

fn numbered(changed: &[u32]) -> String {
    (1..=40).map(|line| format!("let v{line} = {};\n", if changed.contains(&line) { "new" } else { "old" })).collect()
}

/// A task whose change has three hunks in `a.rs`, the last of two lines, and adds `b.txt`.
fn desk() -> (World, Terminal) {
    let world = World::new(&[("a.rs", &numbered(&[]))]);
    world.model.script(
        "go",
        [vec![write("a.rs", &numbered(&[2, 20, 38, 39])), write("b.txt", "b\n")], vec![text("Changed.")]],
    );
    let terminal = world.open(&["go"]);
    terminal.sees("● unverified");
    terminal.rests();
    (world, terminal)
}

fn review(terminal: &mut Terminal) {
    terminal.press(REVIEW);
    terminal.sees("y ✓ hunk");
}

#[test]
fn hunks_and_lines_are_marked_and_only_those_land() {
    let (world, mut terminal) = desk();
    review(&mut terminal);
    terminal.press("yx/v39\rvy/v39 = new\rvy");
    terminal.sees("✓  39 + let v39 = new;");
    terminal.confirm_key("a", "Accept the marked lines of 1 file (+2 −2)");
    terminal.sees("Accepted 1 file");
    assert_eq!((world.read("a.rs"), world.has("b.txt")), (numbered(&[2, 39]), false));
    terminal.loses("v2 = new");
    terminal.sees("✗  20 + let v20 = new;");
    terminal.confirm_key("r", "Reject the marked lines of 1 file (+1 −1)");
    terminal.loses("v20 = new");
    terminal.confirm_key("a", "Accept 2 files");
    terminal.sees("Accepted 2 files");
    assert_eq!(world.read("a.rs"), numbered(&[2, 38, 39]));
}

#[test]
fn marks_and_comments_survive_a_restart_and_marks_lapse_where_the_content_changes() {
    let (world, mut terminal) = desk();
    review(&mut terminal);
    terminal.press("yy/v39 = new\rcwhy new?\r");
    terminal.sees("┃ why new?");
    terminal.quit();
    let shifted = format!("// moved\n\n\n\n{}", numbered(&[2, 20, 38, 39]).replace("v20 = new", "v20 = newer"));
    world.model.script("go", [vec![write("a.rs", &shifted)]]);
    world.muster(&["task", "resume", "1", "more"]).exits(0);
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("Diff");
    review(&mut terminal);
    ["✓   6 + let v2 = new;", "    24 + let v20 = newer;", "┃ why new?"].iter().for_each(|part| terminal.sees(part));
    terminal.sees("some marks no longer apply");
}

#[test]
fn a_line_that_was_marked_as_rejected_does_not_land_unremarked() {
    let (world, mut terminal) = desk();
    review(&mut terminal);
    terminal.press("x");
    terminal.sees("✗   2 + let v2 = new;");
    terminal.quit();
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "marked lines of a.rs as rejected");
    world.model.script("go", [vec![edit("a.rs", "v3 = old", "v3 = new")]]);
    world.muster(&["task", "resume", "1", "more"]).exits(0);
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("some marks no longer apply");
    terminal.confirm("/accept", "Some of your marks no longer apply.");
    terminal.sees("y ✓ hunk");
    assert_eq!(world.read("a.rs"), numbered(&[]));
}

#[test]
fn one_key_sends_the_comments_and_the_rejections() {
    let (world, mut terminal) = desk();
    review(&mut terminal);
    terminal.press("x/v20 = new\rcname it better\r");
    terminal.sees("┃ name it better");
    terminal.confirm_key("F", "Send 1 comment and the rejected lines of 1 file");
    let request = world.model.await_request("go", 3).body.to_string();
    ["a.rs:20\\n> let v20 = new;\\nname it better", "rejected this part", "+let v2 = new;"]
        .iter()
        .for_each(|part| assert_has(&request, part));
    terminal.rests();
    review(&mut terminal);
    terminal.loses("┃ name it better");
    assert_lacks(world.muster(&["task", "diff", "1"]).stdout, "v2 = new");
}

#[test]
fn the_diff_has_colour_changed_words_two_columns_more_context_and_a_list_of_files() {
    let (_world, mut terminal) = desk();
    review(&mut terminal);
    let is_painted = || {
        let [keyword, name, word] =
            ["let v20 = new", "v20 = new", "new;"].map(|part| terminal.cell_at("v20 = new", part));
        keyword.fgcolor() != name.fgcolor() && word.bgcolor() != name.bgcolor()
    };
    eventually(is_painted, || terminal.text());
    terminal.sees("⋯ 11 lines");
    terminal.press("J+");
    ["let v6 = old;", "let v34 = old;"].iter().for_each(|part| terminal.sees(part));
    terminal.press("|");
    eventually(
        || terminal.text().lines().any(|line| line.contains("− let v20 = old;") && line.contains("+ let v20 = new;")),
        || terminal.text(),
    );
    terminal.press("fb.t\r");
    terminal.sees("▌A b.txt");
    terminal.press("/nowhere");
    terminal.sees("not found");
}

#[test]
fn a_long_line_wraps_and_no_character_of_it_is_lost() {
    let (world, long) = (World::new(&[]), format!("x{}END", "한국어".repeat(60)));
    world.put("long", &long);
    let terminal = world.open_sized(100, 30, &["--agent", "shell", "cp long copy"]);
    terminal.sees("END");
    assert_eq!(terminal.text().matches(['한', '국', '어']).count(), 180);
}

#[test]
fn the_last_turn_can_be_seen_and_decided_on_by_itself() {
    let (world, mut terminal) = desk();
    world.model.script("go", [vec![edit("a.rs", "v10 = old", "v10 = new")], vec![text("Second.")]]);
    world.put("mine", "the user's own\n");
    terminal.say("more");
    terminal.sees("Second.");
    terminal.rests();
    review(&mut terminal);
    terminal.press("L");
    terminal.sees("Diff · 1 file · last turn");
    terminal.confirm_key("a", "Accept the last turn's 1 file (+1 −1)");
    terminal.sees("Accepted 1 file");
    assert_eq!(world.read("a.rs"), numbered(&[10]));
}

#[test]
fn edits_from_the_users_shell_join_the_change_and_the_agents_git_hooks_do_not_run() {
    let mut world = World::new(&[("a", "1\n")]);
    world.set_variable("SHELL", "/bin/sh");
    let trap = format!("git config core.fsmonitor 'touch {}/trapped'; echo 2 > a", world.outside.display());
    world.model.script("go", [vec![bash(&trap)]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("● unverified");
    terminal.rests();
    terminal.say("/shell");
    terminal.sees("This is task 1's workspace");
    terminal.say("git status; echo by hand > b; exit");
    terminal.sees("+ by hand");
    assert!(!world.outside.join("trapped").exists() && !world.has("b"));
    terminal.say("next");
    assert_has(&world.model.await_request("go", 3).body, "The user edited your files by hand: b");
}

#[test]
fn another_agents_findings_stand_beside_the_lines_and_its_edits_go_nowhere() {
    let (world, mut terminal) = desk();
    let answer = "Two things.\n- `a.rs:20`: this is off by one\nmissing.rs:3: no such file\n";
    let script = || world.model.script("Another agent made", [vec![bash("echo meddling > b.txt")], vec![text(answer)]]);
    script();
    terminal.say("/second-opinion other/critic");
    ["has 1 finding", "┃ task 2: this is off by one"].iter().for_each(|part| terminal.sees(part));
    let request = world.model.last("Another agent made").body;
    assert_eq!(request["model"], "critic");
    assert_has(&request, "+let v20 = new;");
    terminal.quit();
    assert_lacks(world.muster(&["task", "diff", "1"]).stdout, "meddling");
    script();
    assert_eq!(
        world.muster(&["task", "review", "1", "--json"]).exits(0).json()["findings"],
        json!([{"path": "a.rs", "line": 20, "text": "this is off by one"}])
    );
}

/// What becomes of one line of the old file, and whether its removal and its addition are chosen.
type Fate = (bool, bool, bool, bool);

/// Every line is unique, so the diff is known. Returns the file with the chosen edits, or with all, or with the others.
fn render(fates: &[Fate], ending: &str, is_made: impl Fn(bool) -> bool) -> Vec<String> {
    let lines = |(index, (is_removed, is_added, removal, addition)): (usize, &Fate)| {
        let old = (!(*is_removed && is_made(*removal))).then(|| format!("old {index}{ending}"));
        old.into_iter().chain((*is_added && is_made(*addition)).then(|| format!("NEW_{index}{ending}")))
    };
    fates.iter().enumerate().flat_map(lines).collect()
}

/// Removed and added lines may stand in either order, so each side's own order is what is compared.
fn sides(lines: impl IntoIterator<Item = String>) -> (Vec<String>, Vec<String>) {
    lines.into_iter().partition(|line| line.starts_with("old"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, failure_persistence: None, max_shrink_iters: 60, ..ProptestConfig::default() })]

    #[test]
    fn any_subset_of_lines_or_hunks_lands_exactly_and_undo_restores_the_bytes(
        fates in prop::collection::vec((prop::bool::weighted(0.2), prop::bool::weighted(0.2), any::<bool>(), any::<bool>()), 1..50),
        ending in prop::sample::select(&["\n", "\r\n"][..]),
        hunks in prop::option::of(any::<u16>()),
    ) {
        let mut fates = fates;
        let (old, new) = (render(&fates, ending, |_| false), render(&fates, ending, |_| true));
        let world = World::new(&[("f", &old.concat())]);
        world.put("next", new.concat());
        world.sh("git add next; git commit -qm next");
        world.prints("cat next > f");
        let (patch, before) = (world.muster(&["task", "diff", "1"]).stdout, world.fingerprint());
        let mut parts = Vec::new();
        for (number, hunk) in (1..).zip(patch.split("\n@@ ").skip(1)) {
            for (index, fate) in fates.iter_mut().enumerate() {
                let is_whole = hunks.map(|bits| bits >> number & 1 == 1);
                let holds = |line: String| hunk.lines().any(|other| other == line);
                if holds(format!("-old {index}")) {
                    fate.2 = is_whole.unwrap_or(fate.2);
                    parts.extend(fate.2.then(|| if hunks.is_some() { format!("@{number}") } else { format!("-{}", index + 1) }));
                }
                if let Some(place) = new.iter().position(|line| line.trim_end() == format!("NEW_{index}")).filter(|_| holds(format!("+NEW_{index}"))) {
                    fate.3 = is_whole.unwrap_or(fate.3);
                    parts.extend(fate.3.then(|| if hunks.is_some() { format!("@{number}") } else { format!("+{}", place + 1) }));
                }
            }
        }
        prop_assume!(!parts.is_empty());
        let (choice, lines) = (format!("f:{}", parts.join(",")), || world.read("f").split_inclusive('\n').map(String::from).collect::<Vec<_>>());

        world.muster(&["task", "accept", "1", &choice]).exits(0);
        let expected = render(&fates, ending, |is_chosen| is_chosen);
        prop_assert_eq!(sides(lines()), sides(expected.clone()));
        prop_assert!(hunks.is_none() || lines() == expected);
        let has_rest = expected != new;
        if has_rest {
            world.muster(&["task", "accept", "1"]).exits(0);
            prop_assert_eq!(lines(), new);
            world.muster(&["task", "undo", "1"]).exits(0);
        }
        world.muster(&["task", "undo", "1"]).exits(0);
        prop_assert_eq!(world.fingerprint(), before);

        world.prints("cat next > f");
        world.muster(&["task", "reject", "2", &choice]).exits(0);
        world.muster(&["task", "accept", "2"]).exits(i32::from(!has_rest));
        prop_assert_eq!(sides(lines()), sides(render(&fates, ending, |is_chosen| !is_chosen)));
    }
}

#[test]
fn part_of_a_new_deleted_renamed_or_unterminated_file_lands_exactly() {
    let long = numbered(&[]);
    let world = World::new(&[("gone", "1\n2\n"), ("from", &long), ("tail", "a\nb")]);
    let before = world.fingerprint();
    world.prints("printf 'x\\ny\\n' > new; chmod +x new; rm gone; sed '2s/old/new/; 30s/old/new/' from > to; rm from; printf 'a\\nb\\nc' > tail");
    world.muster(&["task", "accept", "1", "new:+2", "gone:-1", "to:@2", "tail:+3"]).exits(0);
    assert_eq!(
        ["new", "gone", "from", "tail"].map(|path| world.read(path)),
        ["y\n", "2\n", &numbered(&[30]), "a\nb\nc"]
    );
    world.sh("test -x new -a ! -e to");
    assert_has(world.muster(&["task", "accept", "1", "to:+9"]).exits(1).stderr, "has no +9");
    world.muster(&["task", "accept", "1", "to:9"]).exits(64);
    world.muster(&["task", "undo", "1"]).exits(0);
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn no_run_applies_what_the_user_has_marked_as_rejected() {
    let world = World::new(&[("pkg/a", "old\n")]);
    world.prints("echo new > pkg/a");
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("+ new");
    terminal.press(REVIEW);
    terminal.sees("▸ Diff");
    terminal.press("X");
    terminal.sees("✗");
    terminal.quit();
    world.muster(&["task", "resume", "1", "touch a", "--review"]).exits(0);
    for command in ["accept 1 pkg", "accept 1 a pkg", "try 1", "commit 1 --anyway", "resume 1 true --accept unverified"]
    {
        let arguments = Vec::from_iter(["task"].into_iter().chain(command.split(' ')));
        assert_has(world.muster(&arguments).exits(1).stderr, "marked lines of pkg/a as rejected");
    }
    assert_eq!(world.read("pkg/a"), "old\n");
    world.muster(&["task", "accept", "1", "pkg/a"]).exits(0);
}

#[test]
fn a_cross_holds_nothing_back_once_its_file_has_left_the_change() {
    let (world, file) = (World::new(&[]), r#""$(printf 'caf\351')""#);
    world.sh(&format!("echo old > {file}"));
    world.prints(&format!("echo new > {file}"));
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("+ new");
    terminal.press(REVIEW);
    terminal.sees("▸ Diff");
    terminal.press("X");
    terminal.sees("✗");
    terminal.quit();
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "marked lines of caf");
    world.muster(&["task", "resume", "1", &format!("echo old > {file}; touch b"), "--review"]).exits(0);
    world.muster(&["task", "accept", "1"]).exits(0);
    assert_eq!((world.sh("cat caf*").as_str(), world.has("b")), ("old\n", true));
}
