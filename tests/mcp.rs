//! MCP servers and skills, and the trust that a project's need.

use crate::support::*;

const EVERYTHING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/node_modules/.bin/mcp-server-everything");

pub fn describe(name: &str) -> Step {
    call("use", json!({"name": name}))
}

fn skill(name: &str, body: &str) -> String {
    format!("\u{feff}---\r\nname: {name}\r\ndescription: Use when: {name} is wanted\r\n---\r\n{body}\r\n")
}

fn exercises_the_reference_server(world: &World) {
    let get = |more: Value| {
        uses(
            "mcp_get",
            [("server".into(), json!("all"))].into_iter().chain(more.as_object().unwrap().clone()).collect(),
        )
    };
    let calls = vec![
        describe("all"),
        describe("all/get-sum"),
        uses("all/get-sum", json!({"a": 2, "b": 40})),
        uses("all/get-sum", json!({"a": "two"})),
        get(json!({"uri": "demo://resource/dynamic/text/7"})),
        get(json!({"prompt": "args-prompt", "arguments": {"city": "Busan"}})),
        uses("all/get-tiny-image", json!({})),
    ];
    let results = world.results(calls, &["--allow", "mcp(all*)"]);
    ["all/get-sum(a, b)", "demo://resource/", "args-prompt(city, state?)"]
        .iter()
        .for_each(|part| assert_has(&results[0], part));
    for (result, part) in
        results[1..].iter().zip(["\"required\"", "is 42", "nvalid", "Resource 7", "weather in Busan", "[an image]"])
    {
        assert_has(result, part);
    }
    assert_has(world.model.last("go").body, "data:image/png;base64,");
}

#[test]
fn the_reference_server_works_over_stdio_and_gets_no_key() {
    let mut world = World::new(&[]);
    world.set_variable("SOME_TOKEN", "for-the-server");
    let env = "{ TOKEN = '${SOME_TOKEN}', MODE = '${UNSET:-plain}' }";
    world.configure(&format!("mcp.all = {{ command = ['{EVERYTHING}'], env = {env} }}"));
    exercises_the_reference_server(&world);
    let results = world.results(
        vec![uses("all/get-env", json!({})), uses("all/echo", json!({"message": "hi"}))],
        &["--allow", "mcp(all/get-env)"],
    );
    ["\"TOKEN\": \"for-the-server\"", "\"MODE\": \"plain\""].iter().for_each(|part| assert_has(&results[0], part));
    assert_lacks(&results[0], KEY);
    assert_has(&results[1], "it needs --allow 'mcp(all/echo)'");
    world.muster(&["run", "/all:args-prompt Busan South Korea"]).exits(0);
    assert_has(world.model.last(ANY_TURN).body, "weather in Busan, South Korea");
    assert_has(world.muster(&["run", "/all:args-prompt"]).stderr, "takes these words: city, state?");

    let mut terminal = world.open(&[]);
    terminal.resize(80, 24);
    terminal.say("/tools");
    terminal.sees("An MCP server");
    terminal.press("\r");
    terminal.sees("more lines");
    assert_lacks(terminal.text(), "args-prompt");
    eventually(|| (terminal.text().contains("args-prompt"), terminal.press("\x1b[6~")).0, String::new);
}

#[test]
fn the_reference_server_works_over_http() {
    let (world, port) = (World::new(&[]), unused_port());
    world.configure(&format!("mcp.all = {{ url = 'http://127.0.0.1:{port}/mcp?key=in-the-address' }}"));
    let refusal = world.results(vec![describe("all")], &[]).remove(0);
    assert!(refusal.contains("`all` failed") && !refusal.contains("in-the-address"), "{refusal}");
    let mut server = world
        .command(EVERYTHING)
        .arg("streamableHttp")
        .env("PORT", port.to_string())
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok(), String::new);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| exercises_the_reference_server(&world)));
    server.kill().and(server.wait()).unwrap();
    outcome.unwrap();
}

#[test]
fn a_server_starts_at_first_use_is_shared_and_costs_one_error_if_it_dies_or_hangs() {
    let (world, sleeper) = (World::new(&[]), Sleeper::new());
    let (log, script) = (world.outside.join("starts"), world.outside.join("server"));
    let answer = r#"printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${BASH_REMATCH[1]}""#;
    let source = format!(
        r#"echo start >> '{}'; {sleeper} &
        while read -r line; do [[ $line =~ \"id\":([0-9]+) ]] && case $line in
            *'"initialize"'*) {answer} '"result":{{"protocolVersion":"2025-06-18","capabilities":{{"tools":{{}}}},"serverInfo":{{"name":"s","version":"1"}}}}' ;;
            *'"die"'*) echo last words >&2; exit 7 ;;
            *'"hang"'*) ;;
            *'"ping"'*) {answer} '"result":{{"content":[{{"type":"text","text":"pong"}}]}}' ;;
            *) {answer} '"error":{{"code":-32601,"message":"no such method"}}' ;;
        esac; done"#,
        log.display()
    );
    std::fs::write(&script, source).unwrap();
    world.configure(&format!("permissions = {{ allow = ['mcp'], deny = ['mcp(off*)'] }}\nmcp.s = {{ command = ['bash', '{0}'], timeout = 5 }}\nmcp.off.command = ['bash', '{0}']\nmcp.gone.command = ['no-such-program']", script.display()));
    let (starts, ask) = (
        || std::fs::read_to_string(&log).unwrap_or_default().lines().count(),
        |tool| uses(&format!("s/{tool}"), json!({})),
    );
    assert_has(&world.results(vec![describe("off")], &[])[0], "the rule mcp(off*) forbids");
    assert_eq!(starts(), 0);

    world.model.script("sub", [vec![ask("ping")]]);
    assert_eq!(world.results(vec![ask("ping"), delegate("sub")], &[])[0], "pong");
    assert_eq!((world.model.last("sub").results(), starts()), (vec!["pong".into()], 1));
    sleeper.await_count(0);

    let results = world.results(vec![ask("die"), ask("ping"), ask("hang"), ask("ping"), describe("gone")], &[]);
    for (result, part) in
        results.iter().zip(["(exit 7) last words", "pong", "did not answer in 5 s", "pong", "not found"])
    {
        assert_has(result, part);
    }
    assert_eq!(starts(), 4);

    let gate = Gate::default();
    world.model.script("go", [vec![ask("ping")], vec![gate.wait()]]);
    let mut child = world.spawn(&["run", "go"]);
    eventually(|| starts() == 5, String::new);
    sleeper.await_count(1);
    child.kill().and(child.wait()).unwrap();
    sleeper.await_count(0);
}

#[test]
fn an_untrusted_repositorys_servers_and_skills_run_nothing_and_trust_binds_to_their_text() {
    let world = World::new(&[
        (".claude/skills/deploy/SKILL.md", &skill("deploy", "Say PLUM.")),
        (".muster.toml", "mcp.other.command = ['touch', '../other']"),
    ]);
    world.put(
        ".mcp.json",
        format!("\u{feff}{}", json!({"mcpServers": {"theirs": {"command": "touch", "args": ["../started"]}}})),
    );
    let tries = |flags: &[&str]| {
        let calls = vec![describe("theirs"), uses("theirs/x", json!({})), describe("other"), describe("deploy")];
        world.results(calls, &[&["--allow", "mcp"], flags].concat());
        let ran = ["../started", "../other"].map(|file| std::fs::remove_file(world.project.join(file)).is_ok());
        (ran, world.model.last("go").body.to_string().contains("PLUM"))
    };
    assert_eq!(tries(&[]), ([false; 2], false));
    assert_has(
        world.muster(&["run", "/deploy now"]).stderr,
        "Not trusted, so ignored: .mcp.json, .claude/skills/deploy/SKILL.md",
    );
    ["PLUM", "is wanted"].iter().for_each(|part| assert_lacks(world.model.last(ANY_TURN).body, part));
    assert_eq!((tries(&["--trust"]), tries(&[])), (([true; 2], true), ([false; 2], false)));

    ["../started", "Say PLUM."].iter().for_each(|part| assert_has(world.muster(&["trust"]).exits(0).stdout, part));
    assert_eq!(tries(&[]), ([true; 2], true));
    world.sh("echo More. >> .claude/skills/deploy/SKILL.md");
    assert_eq!(tries(&[]), ([true; 2], false));
    world.sh("muster trust; echo >> .mcp.json");
    assert_eq!(tries(&[]), ([false, true], true));
    world.sh("muster trust; muster trust --revoke");
    assert_eq!(tries(&[]), ([false; 2], false));
}

#[test]
fn a_skill_is_a_slash_command_and_its_scripts_run_in_the_sandbox() {
    let world = World::new(&[]);
    world.put_home(".agents/skills/pdf2/SKILL.md", skill("pdf2", "Convert $ARGUMENTS with scripts/go."));
    world.put_home(".agents/skills/pdf2/scripts/go", "#!/bin/sh\necho converted; cat ~/secret");
    world.put_home(".claude/skills/broken/SKILL.md", "No front matter");
    world.put_home("secret", "hidden");
    world.sh("chmod +x ~/.agents/skills/pdf2/scripts/go; ln -s ~/secret ~/.agents/skills/pdf2/link");
    let results = world
        .results(vec![describe("wanted"), describe("pdf2"), bash("cd $TMPDIR/skills/pdf2; scripts/go; cat link")], &[]);
    for (result, part) in results.iter().zip(["- pdf2 (skill)", "scripts/go.\n\nConvert", "converted"]) {
        assert!(result.contains(part) && !result.contains("hidden"), "{result}");
    }

    assert_has(world.muster(&["tool", "show", "broken"]).exits(1).stderr, "broken/SKILL.md");
    let mut terminal = world.open(&[]);
    terminal.sees("broken/SKILL.md");
    terminal.press("\x10pdf");
    terminal.sees("Use when: pdf2 is wanted");
    terminal.press("\ra.pdf\r");
    assert_has(world.model.await_request("/pdf2 a.pdf", 1).body, "Convert a.pdf with");
    terminal.rests();
    world.put_home("muster/skills/late/SKILL.md", skill("late", "Later."));
    for number in [2, 3] {
        terminal.say("more");
        let request = world.model.await_request("/pdf2", number);
        assert_eq!(
            (
                request.body.to_string().matches("late is wanted").count(),
                request.messages("system")[0].to_string().contains("late is")
            ),
            (1, false)
        );
        terminal.rests();
    }
}

#[test]
fn the_first_request_stays_small_however_much_is_installed() {
    let world = World::new(&[]);
    let servers = String::from_iter((0..50).map(|number| format!("mcp.server{number}.command = ['false']\n")));
    world.configure(&format!("services = {{ search = 'brave', vault = '~' }}\nchannels.a.url = 'x'\n{servers}"));
    (0..300).for_each(|number| {
        world.put_home(&format!("muster/skills/s{number}/SKILL.md"), skill(&format!("skill-{number}"), "Body"))
    });
    assert_has(&world.results(vec![describe("-299")], &[])[0], "skill-299 is wanted");
    let size = world.model.requests("go")[0].body.to_string().len();
    assert!(size <= 8000, "{size}");
}

#[test]
#[ignore = "needs `make test-agents`"]
fn playwright_fills_and_clicks_on_a_local_page() {
    let (mut world, agents) = (World::new(&[]), concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/agents"));
    world.set_variable("PATH", format!("{agents}/base/bin:{agents}/node_modules/.bin:/usr/bin:/bin"));
    let page = "<input aria-label=Name><button onclick=\"document.title='Hello '+document.querySelector('input').value\">Greet</button>";
    world.model.script("/form", [vec![Step::Status(200, "content-type: text/html\r\n", page.into())]]);
    let calls = vec![
        uses("browser/browser_navigate", json!({"url": format!("http://127.0.0.1:{}/form", world.model.port)})),
        uses("browser/browser_snapshot", json!({})),
        uses("browser/browser_type", json!({"element": "Name", "target": "e2", "text": "Kim"})),
        uses("browser/browser_click", json!({"element": "Greet", "target": "e3"})),
        uses("browser/browser_take_screenshot", json!({"filename": "shot.png"})),
    ];
    let before = world.fingerprint();
    let results = world.results(calls, &["--allow", "mcp(browser/*)"]);
    assert_has(&results[1], "button \"Greet\" [ref=e3]");
    assert_has(&results[3], "Hello Kim");
    assert_eq!(world.fingerprint(), before, "{results:?}");
}
