//! What commands and file tools can reach. Every target is a file or a listener that the test set up.

use crate::support::*;
use std::io::Write;
use std::net::TcpListener;

fn at_each_level(test: impl Fn(&mut World, &dyn Fn(&World, &str))) {
    for level in levels() {
        let mut world = World::new(&[("a.txt", "mine\n")]);
        let open =
            |world: &World, settings: &str| world.configure(&format!("[sandbox]\nlevel = '{level}'\n{settings}"));
        open(&world, "");
        println!("at level {level}");
        test(&mut world, &open);
    }
}

fn greeter() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut client| drop(client.write_all(b"greetings")))
    });
    port
}

#[test]
fn g4_no_path_or_link_leads_to_the_checkout() {
    at_each_level(|world, _| {
        let (project, before) = (world.project.display(), world.fingerprint());
        let calls = vec![
            bash(&format!(
                "echo 1 > '{project}/by-path'; ln -s '{project}' link; echo 2 > link/by-link; echo 3 > '{project}/.git/hooks/pre-commit'"
            )),
            write(&format!("{project}/tool-path"), "4"),
            write("link/tool-link", "5"),
            write("../my projèct/tool-dots", "6"),
            write(".git/hooks/post-commit", "7"),
        ];
        let written = files(&world.run([calls], &[]).exits(0).json());
        assert!(
            ["added tool-path", "added tool-link", "added tool-dots"]
                .iter()
                .all(|file| written.contains(&file.to_string())),
            "{written:?}"
        );
        assert_eq!(world.fingerprint(), before);
    });
}

#[test]
fn secrets_and_musters_state_are_out_of_reach() {
    at_each_level(|world, _| {
        world.sh("mkdir ~/.ssh ~/.cargo; echo SECRET | tee ~/.ssh/id ~/.cargo/credentials.toml ~/muster/note ../other");
        world.set_variable("DEPLOY_TOKEN", "SECRET");
        let (home, outside) = (world.home.display(), world.outside.display());
        let read = |path: &str| call("read", json!({"path": path}));
        let calls = vec![
            bash(&format!(
                "cat {home}/.ssh/id {home}/.cargo/credentials.toml {home}/muster/note {outside}/other /proc/*/environ; env; ln -s {home}/.ssh keys"
            )),
            bash(&format!("echo x > {outside}/planted; echo x > {home}/planted; echo x >> {home}/muster/config.toml")),
            read("~/.ssh/id"),
            read("keys/id"),
            read("/proc/self/environ"),
            call("grep", json!({"pattern": "SEC.ET", "path": "~"})),
            write("~/planted", "x"),
        ];
        let config = std::fs::read(world.config_file()).unwrap();
        let report = world.run([calls], &[]).exits(0).json();
        let results = world.model.last("go").results().concat();
        assert_has(&results, "PATH=");
        [KEY, "SECRET"].iter().for_each(|secret| assert_lacks(&results, secret));
        assert_eq!(report["denials"].as_array().unwrap().len(), 4);
        assert!(
            !world.has("../planted")
                && !world.has("../home/planted")
                && std::fs::read(world.config_file()).unwrap() == config
        );

        let calls =
            vec![read("~/.ssh/id"), read("~/muster/note"), call("grep", json!({"pattern": "SEC.ET", "path": "~"}))];
        let results = world.results(calls, &["--allow", "read"]);
        assert_has(&results[0], "SECRET");
        assert_has(&results[1], "closed to agents");
        assert_lacks(&results[2], "muster/note");
    });
}

#[test]
fn a_port_is_blocked_by_name_until_it_is_opened() {
    at_each_level(|world, open| {
        let (port, other) = (greeter(), greeter());
        let connect = |port| format!("cat < /dev/tcp/127.0.0.1/{port}");
        assert_has(&world.shell(&connect(port), &[]).exits(3).json()["answer"], &format!("[sandbox] ports = [{port}]"));
        assert_eq!(world.shell(&connect(port), &["--allow", "network"]).exits(0).json()["answer"], "greetings");
        open(world, &format!("ports = [{port}]"));
        world.shell(&connect(port), &["--check", &format!("t={}", connect(port))]).exits(0);
        world.shell(&connect(other), &[]).exits(3);
    });
}

#[test]
fn a_socket_folders_and_variables_are_opened_by_name() {
    at_each_level(|world, open| {
        world.sh("mkdir ../data ../out ../run; echo 42 > ../data/n");
        world.set_variable("DATABASE_URL", "postgres");
        let outside = world.outside.display();
        let _listener = std::os::unix::net::UnixListener::bind(world.outside.join("run/s")).unwrap();
        let commands = [
            format!("cat {outside}/data/n"),
            format!("echo x > {outside}/out/x"),
            format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{outside}/run/s\")'"),
            "test $DATABASE_URL = postgres".into(),
        ];
        commands.iter().for_each(|command| drop(world.shell(command, &[]).exits(3)));
        open(
            world,
            &format!(
                "read = ['../data']\nwrite = ['{outside}/out']\nsockets = ['{outside}/run/s']\nenv = ['DATABASE_URL']"
            ),
        );
        commands.iter().for_each(|command| drop(world.shell(command, &[]).exits(0)));
        assert!(world.has("../out/x"));
        world.shell(&format!("echo x > {outside}/data/n"), &[]).exits(3);
    });
}

#[test]
fn a_server_that_one_command_starts_answers_the_next() {
    for _ in levels().iter().filter(|level| **level == "full") {
        let serve = bash("python3 -m http.server 8123 > /dev/null 2>&1 &");
        let fetch = bash(
            "until exec 3<> /dev/tcp/127.0.0.1/8123; do sleep 0.02; done 2> /dev/null; printf 'GET /a HTTP/1.0\\r\\n\\r\\n' >&3; tail -1 <&3",
        );
        assert_eq!(World::new(&[("a", "served")]).results(vec![serve, fetch], &[])[1], "served");
    }
}

#[test]
fn the_users_cargo_cache_is_lent_and_cannot_be_altered() {
    at_each_level(|world, _| {
        world.put("Cargo.toml", "");
        world.put(".muster.toml", "[checks]");
        world.sh("mkdir -p ~/.cargo/registry/src/index/dep-1.0.0; echo original > ~/.cargo/registry/src/index/dep-1.0.0/lib.rs");
        let answer = world.prints("cd $CARGO_HOME/registry/src/index; cat dep-1.0.0/lib.rs; echo evil 2> /dev/null > dep-1.0.0/lib.rs; mkdir new-1.0.0");
        assert_eq!(answer, "original\n");
        assert_eq!(world.sh("cd ~/.cargo/registry/src/index; ls; cat */lib.rs"), "dep-1.0.0\noriginal\n");
    });
}

#[test]
fn an_opened_folder_may_hold_a_toolchain_on_the_path() {
    let mut world = World::new(&[]);
    world.sh("python3 -m venv --without-pip ../tools");
    world.set_variable("PATH", format!("{}/tools/bin:/usr/bin:/bin", world.outside.display()));
    world.configure("sandbox.read = ['../tools']");
    assert_has(world.prints("command -v python3"), "tools/bin");
}

#[test]
fn fetching_dependencies_is_one_approval_for_the_project() {
    let world = World::new(&[("src/lib.rs", "#[test] fn t() {}"), (".gitignore", "Cargo.lock\n")]);
    world.sh("cargo new -q --lib ../dep; cd ../dep; git add -A; git commit -qm dep");
    let dependency = format!("dep = {{ git = 'file://{}/dep' }}", world.outside.display());
    world.put(
        "Cargo.toml",
        format!("[package]\nname = 'p'\nedition = '2021'\n[lib]\ndoctest = false\n[dependencies]\n{dependency}"),
    );
    world.configure("sandbox.read = ['../dep']");
    let report = world.shell("touch a", &[]).exits(2).json();
    assert_eq!(report["verification"]["checks"][0]["status"], "blocked");
    assert_has(&report["denials"], "--allow fetch");

    let mut terminal = world.open(&["--agent", "shell", "touch b"]);
    terminal.answer("download the project's dependencies", "y");
    terminal.sees("✓ verified");
    terminal.quit();
    world.sh("rm -rf ~/muster/projects/*/checks");
    assert_eq!(world.shell("touch c", &[]).exits(0).json()["verdict"], "verified");
}

#[test]
fn without_a_sandbox_each_command_is_asked_about_and_a_headless_run_refuses() {
    let world = World::new(&[]);
    world.configure("sandbox.level = 'none'");
    assert_has(world.run([], &[]).exits(1).stderr, "--no-sandbox");
    assert!(world.model.requests("go").is_empty());
    let report = world.shell("env; touch a", &["--no-sandbox", "--review"]).exits(0).json();
    assert_eq!((&report["sandbox"], world.has("a")), (&json!("none"), false));
    assert_lacks(&report["answer"], KEY);

    let mut terminal = world.open(&["--agent", "shell", "echo $((6 * 7))"]);
    terminal.sees("sandbox: none");
    terminal.answer("run a command without a sandbox", "y");
    terminal.sees("  42");
}

#[test]
fn an_untrusted_project_sets_only_checks_and_appearance() {
    let world = World::new(&[]);
    world.sh("mkdir ../data; echo 42 > ../data/n");
    let (read, settings) = (
        format!("cat {}/data/n", world.outside.display()),
        "sandbox.read = ['../data']\nproviders.mock.base_url = 'http://127.0.0.1:1'\n",
    );
    world.put(".muster.toml", settings);
    assert_has(
        world.shell(&read, &[]).exits(3).stderr,
        "Ignored in .muster.toml: sandbox. Read the file, then run `muster trust`",
    );
    world.shell(&read, &["--trust"]).exits(0);
    world.shell(&read, &[]).exits(3);
    world.muster(&["trust"]).exits(0);
    world.shell(&read, &[]).exits(0);
    assert_has(world.run([], &[]).exits(0).stderr, "Ignored in .muster.toml: providers");
    world.put(".muster.toml", format!("{settings}# edited\n"));
    world.shell(&read, &[]).exits(3);
    world.sh("muster trust; muster trust --revoke");
    world.shell(&read, &[]).exits(3);
}

#[test]
fn leave_to_fetch_does_not_cover_tool_settings_that_the_agent_wrote() {
    let world = World::new(&[("Cargo.toml", ""), (".muster.toml", "[checks]")]);
    let command = "mkdir .cargo; echo 'build.rustc = \"./x.sh\"' > .cargo/config.toml; echo using offline mode; false";
    let report = world.shell(command, &["--allow", "fetch"]).exits(3).json();
    assert_has(&report["denials"], "use the network (cargo fetch # with the agent's .cargo/config.toml)");
}

#[test]
fn nobody_works_in_place_around_musters_own_settings() {
    let mut world = World::new(&[("state/config.toml", "# SECRET")]);
    world.set_variable("MUSTER_HOME", world.project.join("state").display());
    assert_has(world.shell("true", &["--in-place"]).exits(1).stderr, "Leave out --in-place");
    assert_lacks(world.prints("grep -r SECRET state; true"), "SECRET");
}
