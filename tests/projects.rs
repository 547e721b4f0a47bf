//! Workspaces that work: real kinds of project, the project card, setup, servers, outputs and room on disk.

use crate::support::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

fn fetch(port: u16) -> String {
    let (mut stream, mut page) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

/// Answers each connection on a new loopback port, given the request's first line and that port.
fn serve(answer: impl Fn(&str, u16) -> Vec<u8> + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = stream.read(&mut request).unwrap_or(0);
            let body = answer(String::from_utf8_lossy(&request[..length]).lines().next().unwrap_or_default(), port);
            write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())
                .and_then(|()| stream.write_all(&body))
                .ok();
        }
    });
    port
}

/// A pnpm workspace, installed, whose `web` uses its `core`. A registry on loopback offers `pad`.
fn pnpm_workspace() -> World {
    let test =
        |body: &str| format!("const {{ test }} = require('node:test'), assert = require('node:assert');\n{body}\n");
    let mut world = World::new(&[
        ("package.json", r#"{"private": true}"#),
        ("pnpm-workspace.yaml", "packages:\n  - packages/*\n"),
        (".gitignore", "node_modules\n.env\n"),
        ("packages/core/package.json", r#"{"name": "core", "version": "1.0.0", "scripts": {"test": "node --test"}}"#),
        ("packages/core/index.js", "exports.price = 1;\n"),
        (
            "packages/core/env.test.js",
            &test("test('env', () => assert.match(require('fs').readFileSync('../../.env', 'utf8'), /SHOP/));"),
        ),
        (
            "packages/web/package.json",
            r#"{"name": "web", "scripts": {"test": "node --test"}, "dependencies": {"core": "workspace:*"}}"#,
        ),
        ("packages/web/web.test.js", &test("test('price', () => assert.equal(require('core').price, 1));")),
    ]);
    world.sh("mkdir ../package; cd ..; echo '{\"name\": \"pad\", \"version\": \"1.0.0\"}' > package/package.json; echo 'module.exports = 1' > package/index.js; tar czf pad.tgz package");
    let (archive, sum) = (std::fs::read(world.outside.join("pad.tgz")).unwrap(), world.sh("sha1sum ../pad.tgz"));
    let registry = serve(move |request, port| {
        let dist = json!({"tarball": format!("http://127.0.0.1:{port}/pad/-/pad-1.0.0.tgz"), "shasum": sum[..40]});
        let listing = json!({"name": "pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "pad", "version": "1.0.0", "dist": dist}}});
        if request.contains(".tgz") { archive.clone() } else { listing.to_string().into() }
    });
    world.set_variable("npm_config_registry", format!("http://127.0.0.1:{registry}"));
    world.set_variable("npm_config_update_notifier", "false");
    world.set_variable("PATH", format!("{}/target/tools/node_modules/.bin:/usr/bin:/bin", env!("CARGO_MANIFEST_DIR")));
    world.sh("echo SHOP=1 > .env; pnpm install; git add -A; git commit -qm lock");
    world
}

#[test]
fn g12_a_pnpm_workspace_passes_on_the_workspaces_code_with_no_configuration() {
    let world = pnpm_workspace();
    for level in levels() {
        world.configure(&format!("sandbox.level = '{level}'"));
        let report = world.shell(&format!("echo {level} > notes"), &["--review"]).exits(0).json();
        assert_eq!(
            (&report["verdict"], &report["verification"]["checks"][0]["tests"]["passed"]),
            (&json!("verified"), &json!(2))
        );
        let report = world.shell("sed -i s/1/2/ packages/core/index.js", &[]).exits(2).json();
        let failure = json!({"name": "price", "path": "packages/web/web.test.js", "line": 2, "status": "new"});
        assert_eq!(report["verification"]["checks"][0]["failures"], json!([failure]));
    }
}

#[test]
fn behind_a_root_script_every_package_runs_and_a_failure_still_fails() {
    let world = pnpm_workspace();
    world.put("package.json", r#"{"private": true, "scripts": {"test": "pnpm -r test"}}"#);
    world.sh("echo OTHER=1 > .env");
    let report = world.shell("touch notes", &[]).exits(2).json();
    let check = &report["verification"]["checks"][0];
    assert_eq!(
        [&report["verdict"], &check["tests"]],
        [&json!("no-regressions"), &json!({"passed": 1, "failed": 1, "skipped": 0})],
        "{check}"
    );
}

#[test]
fn a_changed_lockfile_reruns_setup_and_landing_offers_the_same_install() {
    let world = pnpm_workspace();
    let add = call("bash", json!({"command": "pnpm --filter core add pad", "network": true}));
    world.model.script("go", [vec![add, edit("packages/core/index.js", "1", "require('pad')")]]);
    let mut terminal = world.open(&["go"]);
    terminal.answer("pnpm --filter core add pad", "y");
    terminal.answer("pnpm install --frozen-lockfile", "y");
    terminal.sees("✓ verified");
    terminal.confirm("/accept", "Accept 3 files");
    terminal.sees("pnpm-lock.yaml has changed");
    assert!(!world.has("packages/core/node_modules/pad"));
    terminal.answer("in your checkout, as you", "1");
    terminal.sees("Installed in your checkout");
    world.sh("pnpm -r test");
}

#[test]
fn a_configured_setup_runs_in_each_new_workspace_before_its_first_command() {
    let world = World::new(&[(".gitignore", "made\n")]);
    world.configure("workspace.setup = 'echo x >> made'");
    let report = world.shell("cat made; touch a", &["--check", "t=cat made", "--check", "u=cat made"]).exits(0).json();
    assert_eq!([&report["answer"], &report["verification"]["checks"][1]["details"]], ["x\n", "x"]);
    world.configure("workspace.setup = 'echo broken; false'");
    let report = world.shell("touch b", &["--check", "t=true"]).exits(2).json();
    assert_has(&report["verification"]["checks"][0]["details"], "did not succeed:\\nbroken");
    assert_eq!((&report["verification"]["checks"][0]["status"], &report["denials"]), (&json!("failed"), &json!([])));
    world.configure("workspace.setup = 'echo cannot connect; false'");
    let check = world.shell("touch b", &["--check", "t=true"]).exits(2).json()["verification"]["checks"][0].take();
    ["cannot connect", "--allow network", r#""status":"blocked""#].iter().for_each(|part| assert_has(&check, part));
}

#[test]
fn g12_a_python_project_with_an_editable_venv_passes_with_no_configuration() {
    let world = World::new(&[
        ("pyproject.toml", "[project]\nname = 'shop'\n"),
        ("lib/shop.py", "price = 1\n"),
        ("tests/test_shop.py", "import shop\n\ndef test_price():\n    assert shop.price == 2\n"),
        (".gitignore", ".venv\n"),
    ]);
    world.sh("python3 -m venv --without-pip --system-site-packages .venv; echo \"$PWD/lib\" > \"$(echo .venv/lib/*/site-packages)/__editable__.shop.pth\"");
    let report = world.shell("echo 'price = 2' > lib/shop.py", &[]).exits(0).json();
    let check = &report["verification"]["checks"][0];
    assert_eq!(
        [&report["verdict"], &check["base"], &check["tests"]["passed"]],
        [&json!("verified"), &json!("fail"), &json!(1)]
    );
}

#[test]
fn env_files_reach_the_checks_and_no_model_until_the_card_says_so() {
    let world = World::new(&[(".gitignore", ".env*\nlocal/\n"), (".worktreeinclude", "local/shared.json\n")]);
    world.sh("echo API_TOKEN=very-secret-value > .env; touch .env.production; mkdir local; touch local/{shared.json,private}");
    let look = || vec![bash("ls -A . local; echo > .gitignore")];
    let report = world.run([look()], &["--check", "t=ls -A; cat .env; false", "--repairs", "1"]).exits(2).json();
    let said = world.model.last("go").body.to_string();
    ["API_TOKEN=[secret]", "shared.json"].iter().for_each(|part| assert_has(&said, part));
    ["very-secret-value", ".env.production", "private\\n"].iter().for_each(|part| assert_lacks(&said, part));
    assert_lacks(&world.model.last("go").results()[0], ".env");
    assert_eq!(files(&report), ["modified .gitignore"]);

    world.muster(&["project", "--accept"]).exits(0);
    let report = world.run([look()], &[]).exits(0).json();
    assert_has(&world.model.last("go").results()[0], ".env");
    assert_eq!((files(&report), &report["outputs"]), (vec!["modified .gitignore".into()], &json!([])));
}

#[test]
fn an_agent_cannot_have_more_of_the_users_files_copied_in() {
    let world = World::new(&[(".gitignore", ".env*\nkeys\n")]);
    world.sh("echo private > keys; echo private > ~/diary");
    world.shell("echo keys > .worktreeinclude", &[]).exits(0);
    world.shell("ln -s ~/diary .env.test", &["--in-place"]).exits(0);
    assert_eq!(world.prints("ls -A"), ".git\n.gitignore\n.worktreeinclude\n");
    assert_has(world.muster(&["project"]).stdout, "[ ] copy   keys  (in .worktreeinclude, put there by an agent)");
    world.muster(&["project", "--accept"]).exits(0);
    assert_eq!(world.prints("cat keys; ls -A | grep -c env || true"), "private\n0\n");
}

#[test]
fn outputs_of_several_turns_add_up_and_outlast_a_clean_up() {
    let world = World::new(&[(".gitignore", "out\n")]);
    world.prints("mkdir out; echo a > out/a");
    world.prints("true");
    world.sh("muster task resume 1 'mkdir -p out; echo b > out/b'; muster task outputs 1 --to ../early; muster clean --all; muster task outputs 1");
    assert_eq!(world.sh("cat ../early/out/* out/*"), "a\nb\na\nb\n");
}

#[test]
fn what_a_command_plants_in_its_folder_neither_outlives_it_nor_hangs_muster() {
    let world = World::new(&[(".gitignore", "node_modules\n")]);
    world.put("node_modules/runner", "exit 1");
    world
        .shell(
            "touch a",
            &["--review", "--check", "t=echo 'exit 0' > node_modules/runner; touch node_modules/.rustc_info.json"],
        )
        .exits(0);
    world.shell("rm .git/config; mkfifo .git/config; touch b", &["--check", "t=sh node_modules/runner"]).exits(2);
    world.muster(&["task", "resume", "2", "git status"]).exits(2);
}

#[test]
fn the_card_shows_once_and_what_is_confirmed_opens_the_sandbox() {
    let (db, cache) = (serve(|_, _| "rows".into()), serve(|_, _| "hits".into()));
    let compose = format!("services:\n  cache:\n    ports: ['{cache}:6379']\n  db:\n    ports: ['{db}:5432']\n");
    let world = World::new(&[("compose.yaml", &compose), ("Makefile", "test:\n\ttrue\n"), (".gitignore", "data/\n")]);
    world.sh("mkdir data; echo samples > data/a; truncate -s 200M data/big");
    let mut terminal = world.open(&["--agent", "shell"]);
    ["Project card", "make test", "db, in compose.yaml", "read  data  200 MiB"]
        .iter()
        .for_each(|part| terminal.sees(part));
    terminal.press(ANSWER);
    terminal.sees("space on or off");
    terminal.press("j \r");
    terminal.sees("Saved.");
    terminal.quit();
    let terminal = world.open(&[]);
    terminal.sees("mock/mock");
    assert_lacks(terminal.text(), "Project card");

    for level in levels() {
        world.configure(&format!("sandbox.level = '{level}'"));
        let get = |port| {
            format!("(exec 3<>/dev/tcp/127.0.0.1/{port} && echo GET >&3 && tail -1 <&3) 2> /dev/null || echo closed")
        };
        let report = world
            .shell(
                &format!("{}; {}; cat data/a; (echo x > data/a) 2> /dev/null || echo read-only", get(db), get(cache)),
                &[],
            )
            .exits(0)
            .json();
        assert_eq!(
            (&report["answer"], &report["filesChanged"]),
            (&json!("rowsclosed\nsamples\nread-only\n"), &json!(0)),
            "{level}"
        );
        assert_has(&world.results(vec![call("read", json!({"path": "data/a"}))], &[])[0], "samples");
    }
}

#[test]
fn each_tasks_server_is_reachable_on_a_port_of_its_own() {
    if !levels().contains(&"full") {
        return;
    }
    let world = World::new(&[]);
    let mut terminal = world.open(&["--agent", "shell"]);
    let ports = ["one", "two"].map(|word| {
        terminal
            .say(&format!("/new echo {word} > page; python3 -m http.server 8123 --bind 127.0.0.1 > /dev/null 2>&1 &"));
        terminal.sees(&format!("+ {word}"));
        terminal.sees("Its server on port 8123 is at http://localhost:");
        let text = terminal.text();
        text.split("http://localhost:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    });
    assert!(fetch(ports[0]).ends_with("one\n") && fetch(ports[1]).ends_with("two\n"));
    terminal.confirm("/close", "Put task 2 away?");
    eventually(|| TcpStream::connect(("127.0.0.1", ports[1])).is_err(), || "the port stayed open".into());
}

#[test]
fn ignored_files_that_a_task_made_are_listed_kept_and_copied_out() {
    let world = World::new(&[(".gitignore", "dist\n*.log\n__pycache__\n")]);
    world.put("run.log", "mine");
    let make = "mkdir dist __pycache__; echo app > dist/app.js; ln -s /etc/hostname dist/link; echo theirs > run.log; touch __pycache__/a";
    assert_eq!(world.shell(make, &[]).exits(0).json()["outputs"], json!(["dist", "run.log"]));
    assert_eq!(world.prints("ls"), "", "the next task takes that folder");
    world.muster(&["task", "outputs", "1", "dist/../../x"]).exits(1);
    world.muster(&["task", "outputs", "1", "run.log", "--to", "../elsewhere"]).exits(0);
    assert_eq!(world.sh("cat ../elsewhere/*"), "theirs\n");

    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("Ignored files, for /copy-out: dist, run.log");
    terminal.confirm("/copy-out", "all of them");
    terminal.sees("Copied 1 file");
    assert_eq!(world.sh("ls dist; cat dist/* run.log"), "app.js\napp\nmine");
}

#[test]
fn past_the_disk_limit_idle_workspaces_go_and_what_they_held_is_saved_first() {
    let world = World::new(&[(".gitignore", "out\nnode_modules\n")]);
    world.sh("mkdir node_modules; head -c 5000000 /dev/urandom > node_modules/big");
    let megabytes = || world.sh("du -sm ~/muster/projects | cut -f1").trim().parse::<u32>().unwrap();
    world.prints("true");
    assert!(megabytes() >= 5);
    assert!(world.muster(&["clean", "--all", "--json"]).exits(0).json()["freedBytes"].as_u64() > Some(5_000_000));
    world.configure("disk_limit_gb = 0.001");
    world.sh("rm ~/muster/projects/tidied");
    world.prints("echo work > a; echo built > out");
    assert!(megabytes() < 3);
    world.sh("muster task outputs 2; muster task accept 2");
    assert_eq!(world.sh("cat a out"), "work\nbuilt\n");
}

#[test]
fn a_generated_version_file_comes_along_and_any_other_ignored_module_is_named() {
    let world = World::new(&[
        (".gitignore", "_version.py\nlocal.py\n"),
        ("app/__init__.py", "from app._version import number"),
    ]);
    world.sh("echo number = 7 > app/_version.py; touch app/local.py");
    let report = world
        .shell("python3 -c 'import app; print(app.number)'", &["--check", "t=python3 -c 'import app'"])
        .exits(0)
        .json();
    assert_eq!((&report["answer"], &report["filesChanged"]), (&json!("7\n"), &json!(0)));
    let check = |module: &str| {
        world.shell("true", &["--check", &format!("t=python3 -c 'import {module}'")]).json()["verification"]["checks"]
            [0]
        .take()
    };
    assert_has(check("app.local")["details"].as_str().unwrap(), r#"[workspace] copy = ["/app/local.py"]"#);
    assert_eq!([&check("app.local")["status"], &check("other.local")["status"]], ["blocked", "failed"]);
    world.configure("workspace.copy = ['/app/local.py']");
    assert_eq!(check("app.local")["status"], "passed");
}

#[test]
fn a_change_to_an_extension_module_is_not_verified_without_building_it() {
    let world =
        World::new(&[(".gitignore", "*.so\nCargo.lock\n"), ("fast.c", ""), ("test_a.py", "def test_a(): pass")]);
    world.sh("touch fast.abi3.so; echo pinned > Cargo.lock");
    assert_eq!(world.shell("cat Cargo.lock; touch notes", &[]).exits(0).json()["answer"], "pinned\n");
    assert_has(world.shell("echo broken > fast.c", &[]).exits(2).stdout, "lacks fast.abi3.so");
    world.configure("workspace.setup = 'touch fast.so'");
    world.shell("echo mended > fast.c", &[]).exits(0);
}

#[test]
fn a_comment_among_the_requirements_installs_nothing() {
    let world = World::new(&[("requirements.txt", "click\n"), (".gitignore", ".venv\n")]);
    world.sh("python3 -m venv --without-pip .venv");
    world.shell("printf '# tools\\nclick  # why\\n' > requirements.txt", &["--check", "t=true"]).exits(0);
    assert_has(world.shell("echo rich >> requirements.txt", &["--check", "t=true"]).exits(2).stdout, "The setup");
}
