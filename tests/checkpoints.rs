//! Checkpoints of Muster's home.

use crate::support::*;

fn create(world: &World, arguments: &[&str]) -> String {
    world.json(&[&["checkpoint", "create"], arguments].concat())["id"].as_str().unwrap()[..8].into()
}

#[test]
fn one_that_is_made_in_mid_turn_restores_whole_without_credentials_and_starts_nothing() {
    let (mut world, gate) = (World::new(&[("a", "old\n"), ("notes.md", "Marmalade")]), Gate::default());
    world.configure("# sk-in-a-comment\nproviders.far = { api = 'anthropic', base_url = 'https://u:sk-in-a-url@x', api_key_command = 'echo sk-in-a-command' }
        mcp.db.command = ['server', 'postgresql://me:sk-in-a-word@db/x']\nservices.searxng_url = 'https://me:sk-in-a-service@x'");
    world.sh("mkdir -p $MUSTER_HOME/skills/go; install /bin/true $MUSTER_HOME/skills/go/run");
    ["keys/far.key", "agents/homes/9/auth.json", "stray"]
        .iter()
        .for_each(|file| world.put_home(&format!("muster/{file}"), "sk-in-a-file"));
    world.sh(
        "muster memory add 'Cents are integers'; muster knowledge add notes.md; muster persona create Bo --role Sings",
    );
    world.shell("echo new > a", &["--review"]).exits(0);
    world.model.script("go", [vec![text("Halfway"), gate.wait()]]);
    let terminal = world.open(&["go"]);
    world.await_task(2, "Halfway");
    let made = world.muster(&["checkpoint", "create", "before the move"]).exits(0).stdout;
    ["keys (credentials)", "providers.far.api_key_command", "providers.far.base_url", "stray", "agents"]
        .iter()
        .for_each(|part| assert_has(&made, part));
    drop(terminal);
    world.kill_all();

    let copy = world.outside.join("new home").display().to_string();
    world.muster(&["checkpoint", "restore", &made[..12], &copy]).exits(0);
    assert_eq!(
        world.sh(&format!(
            "grep -rl sk-in-a '{copy}' $MUSTER_HOME/checkpoints || true; stat -c %a '{copy}'{{,/skills/go/run}}"
        )),
        "700\n700\n"
    );
    assert_has(world.muster(&["checkpoint", "restore", &made[..12], &copy]).exits(1).stderr, "is there already");
    world.set_variable("MUSTER_HOME", &copy);
    assert_eq!((&world.show(2)["state"], world.model.requests("go").len()), (&json!("interrupted"), 1));
    let known = world
        .sh("muster memory search cents; muster knowledge search marmalade; muster persona list; muster task diff 1");
    ["Cents are integers", "doc:1#L1-1", "Sings", "-old\n+new"].iter().for_each(|part| assert_has(&known, part));
    world.muster(&["task", "accept", "1"]).exits(0);
    assert_eq!(world.read("a"), "new\n");
}

#[test]
fn one_flipped_byte_is_caught_and_git_gets_only_the_manifest() {
    let world = World::new(&[]);
    world.json(&["memory", "add", "First"]);
    let first = create(&world, &["one", "--git"]);
    world.sh("muster memory add Second; muster persona create Bo --role Sings");
    let (before, second) = (world.fingerprint(), create(&world, &["two", "--git"]));
    assert_eq!(
        world.muster(&["checkpoint", "diff", &first, &second]).exits(0).stdout,
        "changed  memory.db\nadded    personas/bo.toml\n"
    );
    let recorded = world.sh("cd $MUSTER_HOME/checkpoints/manifests.git; git log --format=%s; git ls-tree --name-only HEAD | grep -vc '.json$' || true; git remote");
    assert_eq!((recorded.as_str(), world.fingerprint()), ("two\none\n0\n", before));

    let files = world.sh("find $MUSTER_HOME/checkpoints/{objects,manifests} -type f -exec chmod u+w {} + -print");
    for file in files.lines() {
        let (whole, mut flipped) = (std::fs::read(file).unwrap(), std::fs::read(file).unwrap());
        flipped[whole.len() / 2] ^= 1;
        std::fs::write(file, flipped).unwrap();
        let damaged =
            [&first, &second].into_iter().find(|id| world.muster(&["checkpoint", "verify", id]).code == 2).expect(file);
        world.muster(&["checkpoint", "restore", damaged, "copy"]).exits(2);
        assert_eq!(world.sh("ls -A"), ".git\n");
        std::fs::write(file, whole).unwrap();
    }
    assert_eq!(world.json(&["checkpoint", "verify", &second])["ok"], true);
    assert_eq!(world.json(&["checkpoint", "list"])[1]["reason"], "two");
}

#[test]
fn the_draft_that_a_crash_left_is_cleared_away() {
    let world = World::new(&[]);
    world.put_home("muster/checkpoints/.tmpLeft/muster.db", "a whole copy");
    create(&world, &["next"]);
    assert!(!world.home.join("muster/checkpoints/.tmpLeft").exists());
}
