//! The shapes that a checkout comes in, and the pool of workspaces.

use crate::support::*;

const FILES: &[(&str, &str)] = &[("a.txt", "a\n"), ("sub/b.txt", "b\n")];

#[test]
fn g1_any_checkout_works_isolated() {
    let commit = "git add -A; git commit -qm start";
    let plain = format!("git init -qb main; {commit}");
    for (name, prepare, workdir) in [
        ("no repository", ":".into(), "."),
        ("no commit", "git init -q".into(), "."),
        ("detached", format!("{plain}; git checkout -q --detach"), "."),
        (
            "mid-rebase",
            format!(
                "{plain}; echo 1 > c; {commit}; git checkout -qb side HEAD~; echo 2 > c; {commit}; ! git rebase main"
            ),
            ".",
        ),
        ("subfolder", plain.clone(), "sub"),
        ("ignored subfolder", format!("echo scratch > .gitignore; {plain}; mkdir scratch"), "scratch"),
        ("linked worktree", format!("{plain}; git worktree add -q ../linked"), "../linked"),
        ("split index", format!("{plain}; git update-index --split-index"), "."),
        (
            "shallow clone",
            format!("{plain}; echo 1 > c; {commit}; git clone -q --depth 1 \"file://$PWD\" ../shallow"),
            "../shallow",
        ),
        ("shared clone", format!("{plain}; git clone -q --shared . ../shared"), "../shared"),
        ("sha256", format!("git init -q --object-format=sha256; {commit}"), "."),
        ("nested repository with no commit", format!("{plain}; git init -q nested; echo n > nested/n"), "."),
    ] {
        let world = World::without_git(FILES);
        world.sh(&prepare);
        let git = "git status --short 2> /dev/null | grep -v nested; git log --oneline 2> /dev/null; true";
        let seen_by_user = world.sh(&format!("cd {workdir}; set +e; {git}"));
        let report =
            world.shell(&format!("{git}; echo new > new.txt"), &["--review", "--workdir", workdir]).exits(0).json();
        if name != "ignored subfolder" {
            assert_eq!(report["answer"], seen_by_user, "{name}");
        }
        let path = format!("{workdir}/new.txt");
        assert_eq!((&report["filesChanged"], world.has(&path)), (&json!(1), false), "{name}");
        world.muster(&["task", "accept", "1"]).exits(0);
        assert_eq!(world.read(&path), "new\n", "{name}");
    }
}

#[test]
fn the_home_folder_is_no_project() {
    let world = World::new(&[]);
    assert_has(world.shell("true", &["--workdir", "../home"]).exits(1).stderr, "holds your home folder");
}

#[test]
fn every_kind_of_ignore_rule_holds_and_tracked_files_stay() {
    let world = World::new(&[(".gitignore", "*.log\r\n!keep.log\r\nbuild/\r\n"), ("sub/.gitignore", "/local\n")]);
    world.sh("mkdir -p build ~/.config/git node_modules/x; echo excluded >> .git/info/exclude; echo global > ~/.config/git/ignore; \
              touch a.log keep.log forced.log build/out build/tracked excluded global local sub/local node_modules/x/i.js; git add -f forced.log build/tracked");
    let listing = world.prints("find . -type f -not -path './.git/*' -not -name .gitignore | sort");
    assert_eq!(listing, "./build/tracked\n./forced.log\n./keep.log\n./local\n./node_modules/x/i.js\n");
    let report = world.shell("echo x | tee forced.log new.log build/tracked build/new node_modules/x/i.js; mkdir __pycache__; touch __pycache__/x", &[]);
    assert_eq!(files(&report.exits(0).json()), ["modified build/tracked", "modified forced.log"]);
    assert_eq!(world.read("node_modules/x/i.js"), "");
}

#[test]
fn g5_submodules_are_present_and_their_edits_are_carried() {
    let world = World::new(FILES);
    world.sh("git init -q ../lib; (cd ../lib; echo old > l.txt; git add -A; git commit -qm lib); git submodule -q add ../lib lib; git commit -qm add");
    let report = world.shell("cat lib/l.txt; git status --short; echo new > lib/l.txt", &[]).exits(0).json();
    assert_eq!((&report["answer"], files(&report)), (&json!("old\n"), vec!["modified lib/l.txt".into()]));
    assert_eq!(world.sh("git -C lib status --short"), " M l.txt\n");
}

#[test]
fn g6_conversions_and_sparse_checkouts_cause_no_false_change() {
    let world = World::new(&[
        ("text.txt", "a\nb\n"),
        ("in/x", "x\n"),
        ("out/y", "y\n"),
        (".gitattributes", "*.big filter=pointer\n"),
    ]);
    world.sh("git config core.autocrlf true; rm text.txt; git checkout -q text.txt; git sparse-checkout set in; \
              git config filter.pointer.clean 'cksum'; head -c 3000000 /dev/zero > model.big; git add model.big; git commit -qm big");
    let report = world.shell("git status --short; ls; wc -c < model.big; sed -i s/a/A/ text.txt", &[]).exits(0).json();
    assert_eq!(
        (&report["answer"], files(&report)),
        (&json!("in\nmodel.big\ntext.txt\n19\n"), vec!["modified text.txt".into()])
    );
    assert_eq!(world.read("text.txt"), "A\r\nb\r\n");
    assert_has(world.shell("rm model.big", &[]).exits(1).stderr, "kept by a git filter");
    assert_eq!(world.read("model.big").len(), 3_000_000);
}

#[test]
fn g8_the_agents_commits_are_part_of_the_diff_and_outlive_the_users_gc() {
    let world = World::new(FILES);
    world.prints("echo more >> a.txt; git commit -qam agent; echo loose > loose.txt");
    world.sh("git rm -q sub/b.txt; git commit -q --amend -m amended; git reflog expire --expire=now --all; git gc -q --prune=now");
    assert_eq!(
        world.prints("git log --format=%s; ls"),
        "amended\na.txt\n",
        "the pooled folder shows nothing of the first task"
    );
    world.muster(&["task", "accept", "1"]).exits(0);
    assert_eq!([world.read("a.txt"), world.read("loose.txt")], ["a\nmore\n", "loose\n"]);
}

#[test]
fn g9_the_users_index_lock_is_neither_taken_nor_needed() {
    let world = World::new(FILES);
    world.sh("touch .git/index.lock a.txt");
    let index = std::fs::read(world.project.join(".git/index")).unwrap();
    assert_eq!(world.shell("git add -A; echo x > a.txt", &["--watch"]).exits(0).json()["applied"], true);
    assert!(world.has(".git/index.lock") && std::fs::read(world.project.join(".git/index")).unwrap() == index);
}

#[test]
fn a_rewrite_of_the_same_size_and_time_is_still_seen() {
    let world = World::new(FILES);
    let report =
        world.shell("cp -p a.txt $TMPDIR/t; echo z > a.txt; touch -r $TMPDIR/t a.txt", &["--review"]).exits(0).json();
    assert_eq!(files(&report), ["modified a.txt"]);
}

#[test]
fn a_reused_folder_keeps_its_build_output_and_nothing_else() {
    let world = World::new(&[(".gitignore", "*.log\ntarget\nnode_modules\n")]);
    world.put("node_modules/x/i.js", "the user's");
    world.prints(
        "mkdir target empty; touch target/CACHEDIR.TAG target/warm left.log $TMPDIR/left; mkdir node_modules/added",
    );
    assert_eq!(
        world.prints("ls . node_modules target $TMPDIR | grep -v : | grep ."),
        "node_modules\ntarget\nx\nCACHEDIR.TAG\nwarm\n"
    );
}

#[test]
fn a_reused_folder_is_writable_again() {
    let world = World::new(FILES);
    world.prints("chmod -R a-w sub a.txt");
    assert_eq!(world.prints("touch sub/new; echo x >> a.txt && echo x >> sub/b.txt && ls sub"), "b.txt\nnew\n");
}

#[test]
fn a_file_too_large_for_a_snapshot_is_reported_and_never_overwritten() {
    let world = World::new(&[]);
    world.sh("truncate -s 300M data.bin");
    let output = world.shell("echo small > data.bin", &[]).exits(1);
    assert_has(&output.stderr, "Left out of snapshots and diffs: data.bin is over 256 MiB");
    assert_eq!(world.project.join("data.bin").metadata().unwrap().len(), 300 << 20);
}

#[test]
fn what_a_workspaces_snapshot_omits_is_not_deleted_and_does_not_spoil_the_pool() {
    let world = World::new(&[("db", "small\n")]);
    let nest = "mkdir -p $(printf 'd/%.0s' {1..105})";
    let output =
        world.shell(&format!("truncate -s 300M db; {nest}; touch new"), &["--check", &format!("t={nest}")]).exits(0);
    assert_has(&output.stderr, "db is over 256 MiB");
    assert_eq!((files(&output.json()), world.read("db")), (vec!["added new".into()], "small\n".into()));
    assert_eq!(world.shell("cat db; ls", &["--check", "t=test ! -e d"]).exits(0).json()["answer"], "small\ndb\nnew\n");
}

#[test]
fn altered_or_removed_packages_do_not_reach_the_next_task_or_check() {
    let world = World::new(&[]);
    world.put("node_modules/x/i.js", "original");
    let use_and_alter = "grep original node_modules/x/i.js && echo altered > node_modules/x/i.js";
    for _ in 0..2 {
        world.shell(use_and_alter, &["--check", &format!("t={use_and_alter}")]).exits(0);
    }
    world.shell("true", &["--check", "t=true"]).exits(0);
    world.sh("rm -r node_modules");
    world.shell("test ! -e node_modules", &["--check", "t=test ! -e node_modules"]).exits(0);
}

#[test]
fn ignore_rules_follow_gits_view_of_letter_case() {
    let world = World::new(&[(".gitignore", "secret.txt\n")]);
    world.put("Secret.TXT", "");
    for (setting, listing) in [("false", "Secret.TXT\n"), ("true", "")] {
        world.sh(&format!("git config core.ignoreCase {setting}"));
        assert_eq!(
            [world.prints("ls | cat; echo ."), world.sh("git ls-files -o --exclude-standard; echo .")],
            [0, 1].map(|_| format!("{listing}.\n"))
        );
    }
}
