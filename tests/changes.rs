//! Accept, reject, undo and sync.

use crate::support::*;

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n";

#[test]
fn the_diff_is_the_agents_alone_and_the_checkout_waits_for_the_accept() {
    let world = World::new(&[("a.txt", LINES), ("staged.txt", "old\n"), (".gitignore", "secret\n")]);
    world.sh("echo stashed >> a.txt; git stash -q; echo staged > staged.txt; git add staged.txt; echo mine >> a.txt; echo u > untracked; echo s > secret");
    let before = world.fingerprint();
    let report = world
        .shell(
            "cat staged.txt untracked; ls secret; sed -i 1d a.txt; git checkout -qb agent; git stash list",
            &["--review"],
        )
        .exits(0)
        .json();
    assert_has(&report["answer"], "staged\\nu\\nls: cannot access");
    assert_eq!(
        (files(&report), &report["additions"], &report["deletions"]),
        (vec!["modified a.txt".into()], &json!(0), &json!(1))
    );
    assert_eq!(world.fingerprint(), before);
    world.muster(&["task", "accept", "1"]).exits(0);
    assert_eq!(world.sh("git status --short"), " M a.txt\nM  staged.txt\n?? untracked\n");
    world.muster(&["task", "undo", "1"]).exits(0);
    assert_eq!(world.fingerprint(), before);
    assert_has(world.muster(&["task", "undo", "1"]).exits(1).stderr, "landed nothing");
}

#[test]
fn g2_accept_and_undo_merge_with_the_users_edits_or_do_nothing() {
    let world = World::new(&[("a.txt", LINES)]);
    world.shell("sed -i s/1/one/ a.txt; echo new > new.txt", &["--review", "--check", "t=true"]).exits(0);
    world.put("a.txt", LINES.replace('1', "uno"));
    let before = world.fingerprint();
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "overlaps other edits in a.txt");
    assert_eq!(world.fingerprint(), before);

    world.put("a.txt", LINES.replace('8', "eight"));
    assert_has(world.muster(&["task", "accept", "1"]).exits(0).stdout, "The result was checked first: verified");
    assert_eq!(world.read("a.txt"), "one\n2\n3\n4\n5\n6\n7\neight\n");
    world.sh("sed -i s/4/four/ a.txt; echo edited > new.txt");
    assert_has(world.muster(&["task", "undo", "1"]).exits(1).stderr, "overlaps other edits in new.txt");
    world.put("new.txt", "new\n");
    world.muster(&["task", "undo", "1"]).exits(0);
    assert_eq!((world.read("a.txt").as_str(), world.has("new.txt")), ("1\n2\n3\nfour\n5\n6\n7\neight\n", false));
}

#[test]
fn a_conflict_while_applying_exits_1_with_nothing_applied() {
    let (world, gate) = (World::new(&[("a.txt", "old\n")]), Gate::default());
    world.model.script("go", [vec![write("a.txt", "agent\n")], vec![gate.wait(), text("Done.")]]);
    let child = world.spawn(&["run", "go", "--json", "--check", "ok=true"]);
    world.model.await_request("go", 2);
    world.put("a.txt", "user\n");
    gate.open();
    let report = Output::of(child).exits(1).json();
    assert_eq!([&report["verdict"], &report["applied"]], [&json!("verified"), &json!(false)]);
    assert_eq!(world.read("a.txt"), "user\n");
}

#[test]
fn files_are_decided_one_by_one_and_the_agent_is_told() {
    let world = World::new(&[]);
    let report = world
        .run([vec![write("a", "a\n"), write("b", "b\n"), write("dir/c", "c\n"), write("d", "d\n")]], &[])
        .exits(0)
        .json();
    assert_has(world.muster(&["task", "accept", "1", "--tree", "0000"]).exits(1).stderr, "Review it again");
    assert_has(world.muster(&["task", "accept", "1", "e"]).exits(1).stderr, "It changes: a, b, d, dir/c");
    world.muster(&["task", "accept", "1", "a", "--tree", report["tree"].as_str().unwrap()]).exits(0);
    world.sh("mkdir here; cd here; muster task reject 1 ../b; rmdir ../here");
    world.muster(&["task", "accept", "1", "dir"]).exits(0);
    world.muster(&["task", "undo", "1"]).exits(0);
    assert_eq!((world.sh("ls").as_str(), files(&world.show(1))), ("a\n", vec!["added d".into()]));

    world.model.script("go", [vec![bash("ls")]]);
    world.muster(&["task", "resume", "1", "next"]).exits(0);
    let request = world.model.last("go");
    assert_has(request.last_said(), "The user rejected your changes to b.");
    assert_has(request.last_said(), "The user undid your accepted changes to dir/c.");
    assert_eq!(request.results().last().unwrap(), "a\nd\n");
    let shown = world.show(1);
    let rejected = shown["snapshots"].as_array().unwrap().iter().find(|saved| saved["before"] == "reject").unwrap();
    world.sh(&format!("muster task diff 1 --snapshot {} | git apply --include b", rejected["snapshot"]));
    assert_eq!(world.read("b"), "b\n");
}

#[test]
fn g13_every_kind_of_change_is_patched_accepted_and_undone_exactly() {
    let world = World::new(&[
        ("moved.txt", LINES),
        ("gone/x", "x\n"),
        ("mode.sh", "x\n"),
        ("was-file", "f\n"),
        ("was-dir/f", "d\n"),
        ("to-link", "t\n"),
    ]);
    world.sh("git config diff.noprefix true; cp -a . ../patched");
    let before = world.fingerprint();
    let command = "mv moved.txt 'new nàme.txt'; rm -r gone was-file was-dir to-link; chmod +x mode.sh; mkdir was-file; echo in > was-file/f; \
                   echo now > was-dir; ln -s mode.sh to-link; printf 'no newline' > bare; printf '\\0\\1\\2' > binary; touch empty; \
                   printf 'caf\\xe9\\r\\n' > latin; seq 7000000 > generated";
    let report = world.shell(command, &["--review"]).exits(0).json();
    assert!(files(&report).contains(&"renamed new nàme.txt".into()), "{report}");
    assert_eq!(report["additions"], 7_000_005);
    world.sh("muster task diff 1 | (cd ../patched && git apply --whitespace=nowarn); muster task accept 1");
    world.sh("diff -r --no-dereference -x .git . ../patched; test -x mode.sh -a -x ../patched/mode.sh -a -L to-link -a ! -e gone; seq 7000000 | cmp - generated");
    world.muster(&["task", "undo", "1"]).exits(0);
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn a_landing_that_cannot_finish_is_rolled_back() {
    let world = World::new(&[(".gitignore", "*.o\n"), ("a.txt", "old\n"), ("z/keep", "")]);
    world.prints("echo new > a.txt; rm -r z; echo file > z");
    world.put("z/ignored.o", "the user's");
    let before = world.fingerprint();
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "The checkout is as it was");
    assert_eq!((world.fingerprint(), &world.show(1)["landings"]), (before, &json!(0)));
}

#[test]
fn a_message_brings_the_users_edits_and_a_conflict_asks_first() {
    let world = World::new(&[("a.txt", LINES)]);
    world.model.script(
        "go",
        [
            vec![edit("a.txt", "1", "one")],
            vec![text("First.")],
            vec![bash("cat a.txt")],
            vec![text("Second.")],
            vec![text("Third.")],
            vec![bash("cat a.txt")],
        ],
    );
    let mut terminal = world.open(&["go"]);
    terminal.sees("First.");
    terminal.rests();
    world.put("a.txt", LINES.replace('8', "eight"));
    terminal.say("again");
    assert_eq!(world.model.await_request("go", 4).results()[1], "one\n2\n3\n4\n5\n6\n7\neight\n");
    terminal.sees("Second.");
    terminal.rests();
    assert_eq!(world.show(1)["additions"], 1);

    world.put("a.txt", LINES.replace('1', "uno"));
    terminal.say("once more");
    terminal.answer("Your edits overlap this task's in a.txt", "2");
    terminal.sees("Third.");
    terminal.rests();
    terminal.say("/sync");
    terminal.answer("Bring the task up to date?", "1");
    let request = world.model.await_request("go", 7);
    assert_has(request.last_said(), "conflict with yours in a.txt");
    assert_has(&request.results()[2], "<<<<<<< agent\none\n=======\nuno\n>>>>>>> user\n");
}

#[test]
fn g3_a_task_keeps_to_its_branch() {
    let world = World::new(&[]);
    world.sh("git checkout -qb feature");
    assert_eq!(world.prints("git branch --show-current; touch a"), "feature\n");
    assert_eq!(world.show(1)["branch"], "feature");
    world.sh("git checkout -q main");
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "now on main, and this task started on feature");
    assert_has(world.muster(&["task", "resume", "1", "git branch"]).exits(0).stderr, "Not synced");
    assert_has(world.muster(&["task", "accept", "1", "--anyway"]).exits(1).stderr, "pass --force on the command line");
    world.muster(&["task", "accept", "1", "--force"]).exits(0);
    assert!(world.has("a"));
}

#[test]
fn in_place_work_shows_at_once_and_can_be_undone() {
    let world = World::new(&[("a.txt", LINES)]);
    let report = world.shell("sed -i s/1/one/ a.txt", &["--in-place", "--check", "no=false"]).exits(2).json();
    assert_eq!([&report["applied"], &report["verdict"]], [&json!(true), &json!("failed")]);
    world.sh("sed -i s/8/eight/ a.txt; muster task undo 1");
    assert_eq!((world.read("a.txt"), &world.show(1)["pending"]), (LINES.replace('8', "eight"), &json!(false)));
}

#[test]
fn in_place_a_reject_keeps_what_the_user_did_meanwhile() {
    let world = World::new(&[("a.txt", LINES)]);
    world.model.script("go", [vec![edit("a.txt", "1", "one")]]);
    let mut terminal = world.open(&["--in-place", "go"]);
    terminal.sees("+ one");
    terminal.rests();
    assert!(world.read("a.txt").starts_with("one"));
    world.sh("sed -i s/8/eight/ a.txt; touch mine");
    terminal.confirm("/reject", "Reject 1 file");
    terminal.sees("Rejected 1 file");
    terminal.loses("Diff");
    assert_eq!((world.read("a.txt"), world.has("mine")), (LINES.replace('8', "eight"), true));
}

#[test]
fn a_sync_keeps_the_users_side_of_every_kind_of_conflict() {
    let world = World::new(&[("edited", "old\n"), ("binary", "\0old")]);
    let mut terminal = world.open(&["--agent", "shell", "echo agent > both; rm edited; printf '\\0agent' > binary"]);
    terminal.sees("● unverified");
    terminal.loses("esc stop");
    world.sh("echo user | tee both edited; printf '\\0user' > binary");
    terminal.say("/sync");
    terminal.answer("Bring the task up to date?", "1");
    terminal.sees("Diff · 1 file");
    assert_has(world.sh("muster task diff 1"), "+<<<<<<< agent\n+agent\n+=======\n user\n+>>>>>>> user\n");
    terminal.sees("Synced. Conflicts: binary, both, edited");
    terminal.confirm("/accept", "Accept 1 file");
    terminal.sees("conflict markers are still in both");
    assert_has(
        world.muster(&["task", "commit", "1", "--anyway"]).exits(1).stderr,
        "conflict markers are still in both",
    );
    world.muster(&["task", "accept", "1", "--force"]).exits(0);
    assert_has(world.read("both"), "<<<<<<< agent");
}

#[test]
fn an_accepted_ignored_file_stays_in_the_task_as_it_was_accepted() {
    let world = World::new(&[(".gitignore", ".env\n")]);
    world.run([vec![write(".env", "KEY=")]], &["--accept", "unverified"]).exits(0);
    world.put(".env", "KEY=SECRET");
    world.model.script("go", [vec![bash("cat .env")]]);
    world.muster(&["task", "resume", "1", "more"]).exits(0);
    assert_eq!(world.model.last("go").results()[1], "KEY=");
}

#[test]
fn no_flag_for_a_verdict_lands_on_another_branch_and_no_undo_is_spent_there() {
    let (world, gate) = (World::new(&[]), Gate::default());
    world.model.script("go", [vec![write("a", "a")], vec![gate.wait(), text("Done.")]]);
    let child = world.spawn(&["run", "go", "--accept", "unverified"]);
    world.model.await_request("go", 2);
    world.sh("git checkout -qb release");
    gate.open();
    assert_has(Output::of(child).exits(1).stderr, "now on release");
    world.sh("git checkout -q main; muster task accept 1; git add a; git commit -qm a; git checkout -q release");
    assert_has(world.muster(&["task", "undo", "1"]).exits(1).stderr, "Switch back");
    world.sh("git checkout -qb new main; muster task undo 1; test ! -e a");
}

#[test]
fn undo_brings_an_owner_only_file_back_owner_only() {
    let world = World::new(&[("key.pem", "secret")]);
    world.sh("chmod 600 key.pem");
    let before = world.fingerprint();
    for flags in [&[][..], &["--in-place"]] {
        let task = world.shell("rm key.pem", flags).exits(0).json()["task"].take();
        world.muster(&["task", "undo", task.as_str().unwrap()]).exits(0);
        assert_eq!(world.fingerprint(), before);
    }
}

#[test]
fn in_place_the_users_ignored_files_never_become_the_agents() {
    let world = World::new(&[(".gitignore", ".env\ndata/\n")]);
    world.sh("mkdir data empty; echo s | tee .env data/rows");
    let report = world.shell("echo '*.log' > .gitignore; touch empty/new", &["--in-place"]).exits(0).json();
    assert_eq!(files(&report), ["modified .gitignore", "added empty/new"]);
    world.sh("muster task undo 1; test -e .env -a -e data/rows");
}

#[test]
fn a_headless_result_must_pass_on_the_checkout_as_it_has_become() {
    for (edit, code) in [("harmless", 0), ("clashes", 2)] {
        let (world, gate) = (World::new(&[]), Gate::default());
        world.model.script("go", [vec![write("a", "")], vec![gate.wait(), text("Done.")]]);
        let child = world.spawn(&["run", "go", "--json", "--check", "t=ls; test ! -e clashes"]);
        world.model.await_request("go", 2);
        world.put(edit, "");
        gate.open();
        let report = Output::of(child).exits(code).json();
        assert_has(&report["verification"]["checks"][0]["details"], edit);
        assert_eq!((files(&report), world.has("a")), (vec!["added a".into()], code == 0));
    }
}
