//! What lands was checked; commits, branches and pushes; trials; conflicts; crashes; going back.

use crate::support::*;

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n13\n14\n15\n16\n";

fn commit_tool(arguments: Value) -> Step {
    call("use", json!({"name": "commit", "arguments": arguments}))
}

fn with_remote(files: &[(&str, &str)]) -> World {
    let world = World::new(files);
    world.sh("git init -q --bare ../remote; git remote add origin ../remote; git push -qu origin main");
    world
}

#[test]
fn accept_half_chat_on_accept_again_and_undo() {
    let world = World::new(&[("a", LINES), (".muster.toml", "checks.t = 'grep -q 8 a'")]);
    let with =
        |words: &[(&str, &str)]| words.iter().fold(LINES.to_owned(), |text, (from, to)| text.replacen(from, to, 1));
    let (one, fifteen, nine, mine) = (("1\n", "one\n"), ("15", "fifteen"), ("9", "nine"), ("5\n", "five\n"));
    world.model.script(
        "go",
        [
            vec![write("a", &with(&[one, fifteen]))],
            vec![text("First.")],
            vec![edit("a", "9", "nine")],
            vec![text("Second.")],
        ],
    );
    let mut terminal = world.open(&["go"]);
    terminal.sees("✓ verified");
    terminal.press(&format!("{REVIEW}y"));
    terminal.confirm_key("a", "the checks run on the result first");
    terminal.sees("The result was checked first: verified");
    assert_eq!(world.read("a"), with(&[one]));

    world.put("a", with(&[one, mine]));
    terminal.say("imore");
    terminal.sees("Second.");
    terminal.sees("✓ verified");
    assert_eq!(world.read("a"), with(&[one, mine]));
    terminal.confirm("/accept", "Accept 1 file (+2 −2)");
    terminal.sees("Accepted 1 file (+2 −2)");
    assert_eq!(world.read("a"), with(&[one, mine, nine, fifteen]));
    for (undone, left) in [("Undid 1 file (+2 −2)", &[one, mine][..]), ("Undid 1 file (+1 −1)", &[mine])] {
        terminal.confirm("/undo", "Undo the last accept?");
        terminal.sees(undone);
        assert_eq!(world.read("a"), with(left));
    }
}

#[test]
fn forcing_another_branch_still_takes_the_checks() {
    let world = World::new(&[(".muster.toml", "checks.t = 'test ! -e bad'")]);
    world.shell("touch bad", &[]).exits(2);
    world.sh("git switch -qc other");
    assert_has(world.muster(&["task", "try", "1"]).exits(1).stderr, "--force");
    assert_has(world.muster(&["task", "accept", "1", "--force"]).exits(2).stderr, "t failed (new)");
    world.muster(&["task", "try", "1", "--force"]).exits(0);
    assert_has(world.muster(&["task", "accept", "1", "--force", "--anyway"]).exits(0).stderr, "Its checks had failed");
}

/// A workstation with a verified task, whose accept must wait for a check that never ends.
fn before_a_slow_landing(sleeper: &Sleeper) -> (World, Terminal) {
    let world = World::new(&[(".muster.toml", &format!("checks.t = 'test ! -e slow || {sleeper}'"))]);
    let terminal = world.open(&["--agent", "shell", "touch a"]);
    terminal.sees("✓ verified");
    terminal.loses("esc stop");
    world.put("slow", "");
    (world, terminal)
}

#[test]
fn ctrl_c_stops_an_accept_that_the_workstation_carries_out() {
    let sleeper = Sleeper::new();
    let (world, _terminal) = before_a_slow_landing(&sleeper);
    let accept = world.spawn(&["task", "accept", "1"]);
    sleeper.await_count(1);
    signal(&accept, rustix::process::Signal::INT);
    assert_has(Output::of(accept).exits(2).stderr, "nothing was accepted: its checks were stopped");
    sleeper.await_count(0);
    assert!(!world.has("a"));
}

#[test]
fn quitting_asks_before_it_drops_an_accept() {
    let sleeper = Sleeper::new();
    let (world, mut terminal) = before_a_slow_landing(&sleeper);
    terminal.confirm("/accept", "Accept 1 file");
    terminal.sees("what would land");
    terminal.confirm_key(QUIT, "Stop 1 working task and quit?");
    terminal.ends();
    assert!(!world.has("a"));
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("✓ verified");

    terminal.confirm("/accept", "Accept 1 file");
    sleeper.await_count(1);
    terminal.crash();
    world.await_processes(0);
    world.open(&["--resume", "1"]).sees("Muster ended while the checks ran");
}

#[test]
fn a_moved_checkout_is_checked_first_and_the_user_can_land_anyway() {
    let world = World::new(&[(".muster.toml", "checks.t = 'test ! -e theirs -o ! -e mine'")]);
    world.prints("touch theirs");
    world.put("mine", "");
    assert_has(world.muster(&["task", "accept", "1"]).exits(2).stderr, "t failed (new)");
    assert!(!world.has("theirs"));
    assert_has(world.muster(&["task", "accept", "1", "--anyway"]).exits(0).stderr, "have not run on the result");
}

#[test]
fn a_commit_is_head_plus_the_accepted_work_with_the_users_hooks() {
    let world = World::new(&[
        ("a", LINES),
        ("other", "1\n"),
        (".gitignore", "secret\n"),
        (".gitattributes", "*.bat text eol=crlf\n"),
    ]);
    world.sh("sed -i s/^8/eight/ a; git add a; sed -i s/^12/twelve/ a; echo 2 > other; echo mine > untracked");
    world.sh(
        "printf '#!/bin/sh\\necho Hooked: yes >> \"$1\"\\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg",
    );
    let calls =
        vec![edit("a", "2\n3\n", "two\n3\n"), write("run.bat", "x\r\n"), write("secret", "s"), write("[odd] *", "o")];
    world.run([calls], &["--review"]).exits(0);
    world.muster(&["task", "accept", "1", "run.bat"]).exits(0);
    let output = world.muster(&["task", "commit", "1", "-m", "Say two"]).exits(0);
    assert_has(&output.stderr, "git ignores it: secret");
    assert_eq!(world.sh("git log -1 --format=%B --name-only"), "Say two\nHooked: yes\n\n\n[odd] *\na\nrun.bat\n");
    assert_eq!(world.sh("git show HEAD:a HEAD:run.bat"), format!("{}x\n", LINES.replacen('2', "two", 1)));
    assert_eq!(world.sh("git status --short"), "MM a\n M other\n?? untracked\n");
    assert_eq!(world.sh("git diff --cached -U0 | grep '^[+-][^+-]'"), "-8\n+eight\n");
    assert_has(world.muster(&["task", "commit", "1"]).exits(1).stderr, "nothing that is not committed");
}

#[test]
fn a_commit_is_checked_as_it_will_be_and_refused_where_it_cannot_stand_alone() {
    let world = World::new(&[("a", "1\n"), (".muster.toml", "checks.t = 'test ! -e uses -o -e helper'")]);
    world.sh("touch helper; echo mine > a");
    world.prints("touch uses");
    let before = world.fingerprint();
    assert_has(world.muster(&["task", "commit", "1"]).exits(2).stderr, "t failed");
    world.prints("echo more > a");
    assert_has(world.muster(&["task", "commit", "2"]).exits(1).stderr, "builds on your uncommitted edits in a");
    world.sh("touch .git/MERGE_HEAD");
    assert_has(world.muster(&["task", "commit", "1"]).exits(1).stderr, "in the middle of a merge");
    world.sh("rm .git/MERGE_HEAD");
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn edits_that_git_is_told_to_overlook_stay_out_of_a_commit_and_the_agents_go_in() {
    for option in ["--skip-worktree", "--assume-unchanged"] {
        let world = World::new(&[("conf", LINES)]);
        world.sh(&format!("git update-index {option} conf; sed -i s/^16/local/ conf"));
        world.prints("sed -i s/^2/two/ conf");
        world.sh("muster task commit 1 --branch topic; muster task commit 1");
        assert_eq!(world.sh("git show topic:conf HEAD:conf"), LINES.replacen('2', "two", 1).repeat(2), "{option}");
        assert_has(world.read("conf"), "local");
    }
}

#[test]
fn parts_that_land_on_one_branch_add_up() {
    let world = World::new(&[]);
    world.prints("touch a b c");
    world.sh("muster task commit 1 a --branch topic; muster task commit 1 b --branch topic");
    assert_eq!(world.sh("git ls-tree --name-only topic"), "a\nb\n");
}

#[test]
fn what_changes_while_the_checks_run_is_noticed() {
    let world = World::new(&[]);
    let (begun, go_on) = (world.outside.join("shared/begun"), world.outside.join("shared/go"));
    world.sh("mkdir ../shared");
    world.configure("checks.t = 'true'");
    world.prints("touch a");
    let wait = format!("touch {}; until test -e {}; do sleep 0.05; done", begun.display(), go_on.display());
    world.configure(&format!("sandbox.write = ['../shared']\nchecks = {{ t = 'true', added = '{wait}' }}"));
    let accept = world.spawn(&["task", "accept", "1"]);
    eventually(|| begun.exists(), || "the check that was added never ran".into());
    world.sh("git switch -qc other; touch ../shared/go");
    assert_has(Output::of(accept).exits(1).stderr, "now on other");
    assert!(!world.has("a"));
}

#[test]
fn nothing_is_taken_back_under_a_waiting_commit_and_a_changed_hook_is_pointed_out() {
    let world = World::new(&[(".hooks/pre-commit", "#!/bin/sh\n")]);
    world.sh("git config core.hooksPath .hooks");
    let calls =
        || [vec![write(".hooks/pre-commit", "#!/bin/sh\ntrue\n")], vec![commit_tool(json!({"message": "Hook"}))]];
    for (flags, said) in [
        (&["--allow", "commit"][..], "has no checks"),
        (&["--allow", "commit", "--check", "t=true"], "must first see it"),
    ] {
        world.run(calls(), flags);
        assert_has(&world.model.last("go").results()[1], said);
        world.sh("git checkout -q .");
    }
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("Diff");
    terminal.sees("+ true");
    terminal.say("/commit");
    terminal.sees("It changes .hooks/pre-commit, which git will run as you");
    terminal.sees("esc later");
    terminal.press(ESC);
    terminal.loses("esc later");
    terminal.confirm("/reject", "Reject 1 file");
    terminal.sees("task 1 is landing a change");
}

#[test]
fn a_failing_hook_leaves_the_work_accepted_and_undo_takes_an_unpushed_commit_back() {
    let world = World::without_git(&[("mine", "")]);
    world.sh("git init -qb main; printf '#!/bin/sh\\necho no good; false\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit");
    world.prints("touch a");
    assert_has(
        world.muster(&["task", "commit", "1"]).exits(1).stderr,
        "accepted, but not committed. git commit failed: no good",
    );
    let sleeper = Sleeper::new();
    world.sh(&format!(
        "printf '#!/bin/sh\\n{sleeper} &\\necho $! > ~/pid\\n' > .git/hooks/pre-commit; muster task commit 1"
    ));
    world.sh("kill $(cat ~/pid); rm .git/hooks/pre-commit");
    world.prints("touch b");
    world.muster(&["task", "commit", "2"]).exits(0);
    assert_eq!(world.sh("git log --format=%s; git status --short"), "Touch b\nTouch a\n?? mine\n");
    assert_has(world.muster(&["task", "undo", "2"]).exits(0).stdout, "is undone too");
    assert_eq!(world.sh("git log --format=%s; git status --short"), "Touch a\n?? mine\n");
}

#[test]
fn a_branch_keeps_the_agents_commits_and_nothing_of_the_users_or_what_was_rejected() {
    let world = with_remote(&[("a", LINES)]);
    world.sh("sed -i s/^16/mine/ a; echo mine > untracked");
    world.prints("sed -i s/^2/two/ a; git add -A; git commit -qm First; printf 'b\\nleak\\n' > b; git add b; git commit -qm Second; echo c > c");
    world.prints("echo another task takes the folder");
    world.muster(&["task", "reject", "1", "b:+2"]).exits(0);
    let files = || world.sh("cat a untracked; git status --short --branch");
    let before = files();
    assert_has(world.muster(&["task", "commit", "1", "--branch", "main"]).exits(1).stderr, "already a branch main");
    world.muster(&["task", "commit", "1", "--branch", "topic", "-m", "Rest"]).exits(0);
    assert_eq!(world.sh("git log --format=%s --name-only main..topic"), "Rest\n\nc\nSecond\n\nb\nFirst\n\na\n");
    ["mine", "leak"].iter().for_each(|word| assert_lacks(world.sh("git log -p topic"), word));
    assert_eq!(files(), before);
    assert_has(world.muster(&["task", "undo", "1"]).exits(0).stdout, "deleted the branch");
    world.muster(&["task", "commit", "1", "--branch", "topic", "--push"]).exits(0);
    assert_eq!(world.sh("git -C ../remote rev-parse topic"), world.sh("git rev-parse topic"));
}

#[test]
fn commit_this_and_push_takes_one_confirmation_also_for_work_already_accepted() {
    let world = with_remote(&[(".muster.toml", "checks.t = 'true'")]);
    let ask = |message: &str| vec![commit_tool(json!({"message": message, "push": true}))];
    world.model.script(
        "go",
        [
            vec![write("a", "a\n")],
            vec![text("Written.")],
            ask("Refused"),
            vec![text("Left.")],
            vec![write("b", "b\n")],
            ask("Add a"),
        ],
    );
    let mut terminal = world.open(&["go"]);
    terminal.sees("✓ verified");
    terminal.confirm("/accept", "Accept 1 file");
    terminal.say("commit this and push");
    terminal.answer("commit to main, and push it to origin?", "n");
    assert_has(&world.model.await_request("go", 4).results()[1], "the user said no");
    terminal.sees("Left.");
    terminal.say("add b, then commit and push");
    ["2 files (+2 −0): a, b", "Verified"].iter().for_each(|part| terminal.sees(part));
    terminal.answer("Add a", "e");
    terminal.say(" and b");
    terminal.sees("Pushed main to origin.");
    assert_eq!(
        world.sh("git -C ../remote log -1 --format='%s by %an' --name-only main; git status --short"),
        "Add a and b by Test\n\na\nb\n"
    );
    terminal.rests();
    terminal.confirm("/undo", "Undo the last accept?");
    terminal.sees("stays, since it is");
    assert_eq!(world.sh("git status --short"), " D b\n");
}

#[test]
fn without_a_screen_the_agent_commits_only_with_leave_and_a_pass() {
    let script = || [vec![write("a", "a\n")], vec![commit_tool(json!({"message": "Add a", "push": true}))]];
    let allowed = ["--allow", "commit", "--allow", "push"];
    for (flags, check, said) in [
        (&[][..], "t=true", "--allow 'commit(main)'"),
        (&allowed, "t=test ! -e a", "would be failed"),
        (&allowed, "t=true", "Pushed"),
    ] {
        let world = with_remote(&[]);
        let report = world.run(script(), &[flags, &["--check", check, "--repairs", "0"]].concat()).json();
        assert_has(&world.model.last("go").results()[1], said);
        assert_eq!(world.sh("git -C ../remote log --format=%s main") == "Add a\nstart\n", said == "Pushed");
        assert_eq!((report["applied"] == true, files(&report)), (check == "t=true", vec!["added a".into()]));
    }
}

#[test]
fn signing_gets_the_terminal_for_its_passphrase() {
    let world = World::new(&[]);
    world.sh("ssh-keygen -q -t ed25519 -N sesame -f ~/key; git config gpg.format ssh; git config user.signingkey ~/key; git config commit.gpgsign true");
    let mut terminal = world.open(&["--agent", "shell", "touch a"]);
    terminal.sees("● unverified");
    terminal.say("/commit Sign it");
    terminal.sees("y do it");
    terminal.press("y");
    terminal.sees("passphrase");
    terminal.say("sesame");
    terminal.sees("Committed 1 file");
    assert_has(world.sh("git cat-file commit HEAD"), "BEGIN SSH SIGNATURE");
}

#[test]
fn a_trial_shows_at_once_follows_the_chat_and_is_kept_or_taken_back() {
    let world = World::new(&[("a", LINES), (".muster.toml", "checks.t = { command = 'test -e b', when = 'accept' }")]);
    world.model.script(
        "go",
        [
            vec![edit("a", "3\n4\n5\n", "3\nfour\n5\n")],
            vec![text("First.")],
            vec![write("b", "b\n")],
            vec![text("Second.")],
        ],
    );
    let mut terminal = world.open(&["go"]);
    terminal.sees("runs on accept");
    terminal.confirm("/try", "Try 1 file");
    terminal.sees("task 1 is on trial");
    assert_has(world.read("a"), "four");
    world.sh("sed -i s/^12/mine/ a");
    terminal.say("more");
    ["Second.", "Diff · 2 files"].iter().for_each(|part| terminal.sees(part));
    terminal.rests();
    terminal.say("/try");
    terminal.sees("Trying 2 files");
    terminal.confirm("/undo", "Take back what is on trial?");
    terminal.loses("is on trial");
    assert_eq!((world.read("a"), world.has("b")), (LINES.replace("12", "mine"), false));

    terminal.confirm("/try", "Try 2 files");
    terminal.sees("is on trial");
    terminal.confirm("/accept", "Keep 2 files");
    terminal.sees("Accepted 2 files");
    terminal.quit();
    assert_eq!(world.show(1)["verification"]["checks"][0]["status"], "passed");
    world.muster(&["task", "undo", "1"]).exits(0);
    assert_eq!((world.read("a"), world.has("b")), (LINES.replace("12", "mine"), false));
}

#[test]
fn a_trial_that_the_user_has_removed_or_edited_still_lands_right() {
    let world = World::new(&[("a", "1\n"), ("b", "1\n")]);
    world.prints("echo 2 | tee a b");
    world.sh("muster task try 1; git restore .; muster task try 1");
    assert_eq!(world.sh("cat a b"), "2\n2\n");
    world.sh("muster task fork 1");
    assert_has(world.muster(&["task", "accept", "2"]).exits(1).stderr, "task 1 has a, b on trial");
    world.sh("git restore a; echo 3 > b; muster task accept 1");
    assert_eq!(world.sh("cat a b"), "2\n3\n");
}

#[test]
fn a_hook_that_changes_the_commit_is_reported() {
    let world = World::new(&[("a", LINES)]);
    world.sh("sed -i s/^16/mine/ a; printf '#!/bin/sh\\ngit add a\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit");
    world.prints("sed -i s/^2/two/ a");
    assert_has(world.muster(&["task", "commit", "1"]).exits(0).stderr, "A hook changed the commit in a");
}

#[test]
fn a_conflict_is_shown_and_handed_to_the_agent() {
    let world = World::new(&[("a", "old\n")]);
    world.model.script(
        "go",
        [
            vec![write("a", "theirs\n")],
            vec![text("First.")],
            vec![bash("cat a; echo both > a")],
            vec![text("Resolved.")],
        ],
    );
    let mut terminal = world.open(&["go"]);
    terminal.sees("● unverified");
    world.put("a", "mine\n");
    terminal.confirm("/accept", "Accept 1 file");
    ["<<<<<<< agent", ">>>>>>> user", "enter hand it to the agent"].iter().for_each(|part| terminal.sees(part));
    terminal.press("\r");
    ["Resolved.", "+ both"].iter().for_each(|part| terminal.sees(part));
    assert_has(world.model.last("go").results().last().unwrap(), "theirs\n=======\nmine");
    terminal.quit();
    world.put("a", "mine again\n");
    assert_has(world.muster(&["task", "accept", "1"]).exits(1).stderr, "task resume 1 --resolve");
    world.model.script("go", [vec![write("a", "all\n")]]);
    world.muster(&["task", "resume", "1", "--resolve", "--accept", "unverified"]).exits(0);
    assert_eq!(world.read("a"), "all\n");
}

#[test]
fn a_landing_that_a_crash_cuts_short_is_rolled_back_at_the_next_start() {
    let world = World::new(&[("a", "old\n")]);
    let before = world.fingerprint();
    world.prints("echo new > a; mkdir many; cd many; seq 4000 | split -l 1 -a 4");
    let mut accept = world.spawn(&["task", "accept", "1"]);
    while !world.has("many/xaaab") && accept.try_wait().unwrap().is_none() {}
    accept.kill().ok();
    accept.wait().unwrap();
    assert_ne!(world.sh("ls many | wc -l").trim(), "4000", "the landing ended before it could be killed");
    assert_has(&world.show(1)["transcript"], "has put that back as it was");
    assert_eq!((world.fingerprint(), world.has("many")), (before, false));
    world.muster(&["task", "accept", "1"]).exits(0);
    assert_eq!(world.read("a"), "new\n");
}

#[test]
fn rewinding_takes_files_and_conversation_back_together_and_loses_nothing() {
    let world = World::new(&[]);
    let turn = |path, word| [vec![Step::Thinking("hm".into()), write(path, "x\n")], vec![text(word)]];
    world.model.script("go", [turn("a", "ONE"), turn("b", "TWO"), turn("c", "THREE")].concat());
    let mut terminal = world.open(&["go", "--model", "claude/opus"]);
    for (word, next) in [("ONE", "second wish"), ("TWO", "/rewind")] {
        terminal.sees(word);
        terminal.rests();
        terminal.say(next);
    }
    terminal.sees("Rewind to before which message?");
    terminal.confirm_key("\r", "Rewind to before \"second wish\"?");
    ["Rewound to before turn 2", "Diff · 1 file", " › second wish"].iter().for_each(|part| terminal.sees(part));
    terminal.loses("TWO");
    terminal.say(", better");
    terminal.sees("THREE");
    terminal.rests();
    let request = world.model.last("go").body;
    assert_lacks(&request, "TWO");
    assert_eq!(request.to_string().matches("SIGNED").count(), 1, "only the thinking since the rewind is signed");
    terminal.quit();
    assert_eq!([1, 2].map(|task| files(&world.show(task)).join(", ")), ["added a, added c", "added a, added b"]);

    assert_eq!(world.muster(&["task", "fork", "1", "2", "--json"]).exits(0).json()["task"], "3");
    let fork = world.show(3);
    assert_eq!((files(&fork), &fork["turns"]), (vec!["added a".into()], &json!([{"turn": 1, "message": "go"}])));
    world.muster(&["task", "rewind", "1", "9"]).exits(1);
    world.muster(&["task", "rewind", "1", "1"]).exits(0);
    assert_eq!(world.show(1)["pending"], false);
}

#[test]
fn a_file_that_a_hook_links_to_counts_as_a_hook() {
    let world = World::new(&[("tools/check", "#!/bin/sh\n")]);
    world.sh("ln -s ../../tools/check .git/hooks/pre-commit");
    let calls = [vec![write("tools/check", "#!/bin/sh\ntrue\n")], vec![commit_tool(json!({"message": "Hook"}))]];
    world.run(calls, &["--allow", "commit", "--check", "t=true"]);
    assert_has(&world.model.last("go").results()[1], "must first see it");
}

#[test]
fn a_command_that_fails_gives_its_words_back() {
    let world = World::without_git(&[]);
    world.prints("touch a");
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("A a");
    terminal.say("/commit Words worth keeping");
    ["git repository", "› /commit Words worth keeping"].iter().for_each(|part| terminal.sees(part));
}
