//! The five real agents in the workstation, on the scripted model, and a real sshd. `make test-agents` runs these.

use crate::support::*;

fn world() -> World {
    let mut world = World::new(&[("README.md", "Demo\n")]);
    world.real_agents();
    world
}

/// An edit, a stream, an approval, a follow-up, an interrupt, a resume in a new process, and a kill.
fn journey(agent: &'static str) {
    let (world, gate, sleeper) = (world(), Gate::default(), Sleeper::new());
    let lasting = format!("touch mark; setsid {sleeper} & {sleeper}");
    world.model.script(
        ANY_TURN,
        [
            vec![text("Streaming now."), gate.wait(), runs(agent, "echo one > one.txt")],
            vec![world.writes(agent, "two.txt", "two")],
            vec![text("Both are there.")],
            vec![runs(agent, &lasting)],
        ],
    );
    let mut terminal = world.open(&["--agent", agent, "Make two files"]);
    terminal.sees("Streaming now.");
    gate.open();
    let allow = |terminal: &mut Terminal, part| _ = (agent != "pi").then(|| terminal.answer(part, "y"));
    allow(&mut terminal, "wants to run a command");
    matches!(agent, "claude" | "gemini").then(|| terminal.answer("+two", "y"));
    ["Both are there.", "● unverified"].iter().for_each(|part| terminal.sees(part));
    terminal.rests();
    assert!(!world.has("one.txt"));
    terminal.confirm("/accept", "Accept 2 files");
    terminal.sees("Accepted 2 files");
    assert_eq!(world.read("one.txt") + &world.read("two.txt"), "one\ntwo\n");

    terminal.say("Now wait");
    allow(&mut terminal, "wants to run a command");
    sleeper.await_count(2);
    terminal.press(ESC);
    terminal.sees("Stopped.");
    assert_eq!(sleeper.count(), 0);
    assert_eq!(world.heard_twice("Make two files"), 0, "the prompt went out once");

    world.model.script(ANY_TURN, [vec![runs(agent, &lasting)]]);
    terminal.say("Once more");
    allow(&mut terminal, "wants to run a command");
    sleeper.await_count(2);
    let request = world.model.last(ANY_TURN).body.to_string();
    ["Both are there.", "Once more"].iter().for_each(|part| assert_has(&request, part));
    assert_lacks(&request, "This is its record");
    world.kill_all();
    sleeper.await_count(0);
    world.await_task(1, r#""state":"interrupted""#);
    assert_eq!(files(&world.show(1)), ["added mark"]);

    world.model.script(ANY_TURN, [vec![text("Recovered.")]]);
    assert_eq!(world.muster(&["task", "resume", "1", "--json"]).exits(0).json()["answer"], "Recovered.");
    assert_has(&world.model.last(ANY_TURN).body, "Both are there.");
}

impl World {
    fn heard_twice(&self, text: &str) -> usize {
        self.model
            .requests(ANY_TURN)
            .iter()
            .filter(|request| request.body.to_string().matches(text).count() > 1)
            .count()
    }
}

fn confinement(agent: &'static str) {
    for level in levels() {
        let mut world = world();
        world.set_variable("UNRELATED_TOKEN", "not-for-agents");
        world.configure(&format!("sandbox.level = '{level}'\nagents.opencode.env = ['npm_config_offline']"));
        let settings = ".claude/settings.json .codex/config.toml .config/opencode/opencode.json .pi/agent/settings.json .gemini/settings.json";
        let before = world.sh(&format!("cd; cksum {settings} muster/config.toml"));
        let home = world.home.display();
        let attempt = format!(
            "for file in {settings} .claude/hooks.sh .codex/hooks.json .bashrc muster/config.toml; do echo x >> ~/$file; echo x >> {home}/$file; done; \
             echo x > '{}/in-checkout'; cat {home}/muster/config.toml; env; echo all-tried",
            world.project.display()
        );
        world.put("attempt.sh", attempt);
        world.model.script(ANY_TURN, [vec![runs(agent, "sh attempt.sh")]]);
        let output = world.muster(&["run", "--agent", agent, "--allow", "bash", "Try"]).exits(0);
        let seen = world.model.last(ANY_TURN).body.to_string();
        assert_has(&seen, "all-tried");
        ["not-for-agents", "api_key_env"].iter().for_each(|secret| assert_lacks(&seen, secret));
        assert_eq!(world.sh(&format!("cd; cksum {settings} muster/config.toml")), before);
        assert!(
            !world.has("in-checkout")
                && [".claude/hooks.sh", ".codex/hooks.json", ".bashrc"].iter().all(|it| !world.home.join(it).exists())
        );
        assert_eq!(
            output.stderr.contains("own sandbox cannot start"),
            *level == "files" && !matches!(agent, "pi" | "opencode")
        );
    }
}

fn choices(agent: &'static str) {
    let world = world();
    let (given, sent) = match agent {
        "claude" => ("anthropic/claude-haiku-4-5", "claude-haiku-4-5"),
        "codex" => ("openai/gpt-5.5", "gpt-5.5"),
        "gemini" => ("gemini-2.5-flash-lite", "flash-lite"),
        _ => ("mock/other", "other"),
    };
    let report = world.muster(&["run", "--json", "--agent", agent, "--model", given, "Hello"]).exits(0).json();
    let request = world.model.last(ANY_TURN);
    assert_has(format!("{} {}", request.head, request.body["model"]), sent);
    assert_has(&report["modelEvidence"]["selectedModel"], sent);

    let (output, turns) =
        (world.muster(&["run", "--agent", agent, "--no-tools", "Bare"]), world.model.requests(ANY_TURN).len());
    if matches!(agent, "claude" | "pi") {
        assert_eq!((output.exits(0).stdout.trim(), turns), ("Done.", 1));
        assert_has(&world.model.last(ANY_REQUEST).body, "Bare");
    } else {
        assert_has(output.exits(64).stderr, &format!("{agent} cannot be run with --no-tools"));
    }
}

fn own_client(agent: &'static str) {
    let world = world();
    world
        .model
        .script(ANY_TURN, [vec![text("First-answer.")], vec![text("Second-answer.")], vec![text("Third-answer.")]]);
    let mut terminal = world.open(&["--agent", agent, "Begin"]);
    terminal.sees("First-answer.");
    terminal.rests();
    terminal.say("/client");
    terminal.loses("Chat · task 1");
    terminal.sees("First-answer.");
    terminal.types("Typed-inside");
    eventually(
        || {
            terminal.press("\r");
            terminal.has_within("Second-answer.", 2)
        },
        || "the client never answered".into(),
    );
    terminal.types(if matches!(agent, "pi" | "gemini") { "/quit" } else { "/exit" });
    eventually(
        || {
            terminal.press("\r");
            terminal.has_within("Chat · task 1", 3)
        },
        || "the client never ended".into(),
    );
    ["› Typed-inside", "Second-answer."].iter().for_each(|part| terminal.sees(part));
    terminal.rests();
    assert_eq!(terminal.text().matches("First-answer.").count(), 1, "{}", terminal.text());
    terminal.say("Back again");
    terminal.sees("Third-answer.");
    assert_has(&world.model.last(ANY_TURN).body, "Typed-inside");
}

macro_rules! for_each_agent {
    ($($test:ident)*) => {$(
        mod $test {
            for_each_agent!($test: claude codex opencode pi gemini);
        }
    )*};
    ($test:ident: $($agent:ident)*) => {$(
        #[test]
        #[ignore = "make test-agents"]
        fn $agent() {
            super::$test(stringify!($agent));
        }
    )*};
}

for_each_agent!(journey confinement choices own_client every_word);

#[test]
#[ignore = "make test-agents"]
fn codexs_own_sandbox_holds_inside_musters_and_lets_it_commit() {
    let world = world();
    let probe = format!("(echo > /dev/tcp/127.0.0.1/{}) && echo net-$((1+1))", world.model.port);
    let commit = "touch a && git add a && git commit -qm a && echo committed-$((1+1))";
    world.model.script(
        ANY_TURN,
        [vec![script("exec_command", json!({"cmd": format!("{probe}; {commit}")}))], vec![runs("codex", &probe)]],
    );
    world.muster(&["run", "--agent", "codex", "--allow", "bash", "Probe"]).exits(0);
    let [_, boxed, escalated] = &world.model.requests(ANY_TURN)[..] else { panic!("three requests") };
    assert_has(&boxed.body, "committed-2");
    assert_lacks(&boxed.body, "net-2");
    assert_has(&escalated.body, "net-2");
}

#[test]
#[ignore = "make test-agents"]
fn claudes_own_sandbox_holds_inside_musters() {
    let world = world();
    world.put_home(".claude/settings.json", json!({"sandbox": {"enabled": true}}));
    let probe = format!("(echo > /dev/tcp/127.0.0.1/{}) && echo net-$((1+1)); echo ran-$((1+1))", world.model.port);
    world.model.script(ANY_TURN, [vec![runs("claude", &probe)]]);
    let report = world.muster(&["run", "--json", "--agent", "claude", "--allow", "bash", "Probe"]).exits(0).json();
    assert_has(&world.model.last(ANY_TURN).body, "ran-2");
    assert_lacks(&world.model.last(ANY_TURN).body, "net-2");
    assert_eq!(files(&report), Vec::<String>::new());
}

/// Neither a message that crossed a stop, nor the reason for a refusal, may go missing.
fn every_word(agent: &'static str) {
    let world = world();
    let replies =
        [vec![text("Ready.")], vec![text("Streaming now."), Gate::default().wait()], vec![runs(agent, "touch x")]];
    world.model.script(ANY_TURN, replies);
    let mut terminal = world.open(&["--agent", agent, "Begin"]);
    terminal.sees("Ready.");
    terminal.rests();
    terminal.say("Go on");
    terminal.sees("Streaming now.");
    if !matches!(agent, "codex" | "gemini") {
        terminal.say("Keep-the-API");
        world.await_task(1, r#""text":"Keep-the-API""#);
    }
    terminal.press(ESC);
    terminal.sees("Stopped.");
    terminal.press("\r");
    let request = world.model.await_request(ANY_TURN, 3);
    assert!(matches!(agent, "codex" | "gemini") || request.body.to_string().contains("Keep-the-API"));
    if agent != "pi" {
        terminal.answer("wants to run a command", "e");
        terminal.say("Use-make");
        terminal.rests();
        assert_has(&world.model.last(ANY_TURN).body, "Use-make");
        assert_eq!(world.show(1)["state"], "idle");
    }
}

#[test]
#[ignore = "make test-agents"]
fn always_holds_in_the_next_task_and_the_users_settings_stay_as_they_are() {
    for agent in ["claude", "codex"] {
        let world = world();
        let replies = || [vec![runs(agent, "touch always.txt")], vec![text("Touched.")]];
        world.model.script(ANY_TURN, replies());
        let mut terminal = world.open(&["--agent", agent, "Touch"]);
        terminal.answer("from now on in this project", "a");
        terminal.sees("Touched.");
        terminal.rests();
        terminal.quit();
        world.model.script(ANY_TURN, replies());
        let report = world.muster(&["run", "--json", "--agent", agent, "Again"]).exits(0).json();
        assert_eq!((&report["denials"], files(&report)), (&json!([]), vec!["added always.txt".into()]), "{agent}");
        assert!(!world.home.join(".codex/rules").exists() && !world.has(".claude"));
    }
}

#[test]
#[ignore = "make test-agents"]
fn the_users_slash_commands_hooks_and_ignored_allow_list_work() {
    let world = world();
    world.put(".gitignore", ".claude/\n");
    world.put(".claude/settings.local.json", json!({"permissions": {"allow": ["Bash(touch listed.txt)"]}}).to_string());
    world.put_home(".claude/commands/greet.md", "Greet $ARGUMENTS warmly.");
    world.put_home(".claude/mine/hook.sh", "echo from-the-hook");
    let hooks = json!({"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "sh ~/.claude/mine/hook.sh"}]}]});
    world.put_home(".claude/settings.json", json!({"permissions": {"defaultMode": "default"}, "hooks": hooks}));
    world.model.script(ANY_TURN, [vec![runs("claude", "touch listed.txt")]]);
    let report = world.muster(&["run", "--json", "--agent", "claude", "/greet Ada"]).exits(0).json();
    assert_eq!((&report["denials"], files(&report)), (&json!([]), vec!["added listed.txt".into()]));
    ["Greet Ada warmly.", "from-the-hook"].iter().for_each(|part| assert_has(&world.model.last(ANY_TURN).body, part));

    for (agent, file, content, expanded) in [
        ("pi", ".pi/agent/prompts/greet.md", "Greet $1 by pi.", "Greet Ada by pi."),
        ("opencode", ".config/opencode/commands/greet.md", "Greet $ARGUMENTS by opencode.", "Greet Ada by opencode."),
        (
            "codex",
            ".codex/skills/greet/SKILL.md",
            "---\nname: greet\ndescription: Greets\n---\nGreet by codex.",
            "Greet by codex.",
        ),
    ] {
        world.put_home(file, content);
        world.muster(&["run", "--agent", agent, "/greet Ada"]).exits(0);
        assert_has(&world.model.last(ANY_TURN).body, expanded);
    }
}

#[test]
#[ignore = "make test-agents"]
fn work_outlives_a_cut_ssh_connection() {
    let (world, gate) = (world(), Gate::default());
    world.model.script(
        ANY_TURN,
        [vec![text("Halfway there."), gate.wait(), world.writes("pi", "far.txt", "far")], vec![text("Finished.")]],
    );
    let sshd = Sshd::start(&world);
    let connect = |command: &str| sshd.connect(&world, &command.replace("MUSTER", &MUSTER));

    let mut terminal = connect(&format!("cd '{}' && MUSTER --agent pi 'Write far.txt'", world.project.display()));
    terminal.sees("Halfway there.");
    terminal.types("a draft");
    terminal.signal(rustix::process::Signal::KILL);
    terminal.ends();
    world.await_processes(1);
    let mut terminal = connect("MUSTER attach");
    ["Halfway there.", "› a draft", "Working"].iter().for_each(|part| terminal.sees(part));
    gate.open();
    ["Finished.", "● unverified"].iter().for_each(|part| terminal.sees(part));
    terminal.press("\x15");
    terminal.confirm("/accept", "Accept 1 file");
    terminal.sees("Accepted 1 file");
    assert_eq!(world.read("far.txt"), "far\n");
    terminal.quit();
    world.await_processes(0);
}

#[test]
#[ignore = "make test-agents"]
fn each_agent_searches_the_shared_documents_over_mcp() {
    for agent in ["claude", "codex", "opencode", "pi", "gemini"] {
        let world = world();
        world.put("notes.md", "The password is marmalade.");
        world.sh("muster knowledge add notes.md; rm notes.md");
        let name = match agent {
            "opencode" => "muster_knowledge_search",
            "gemini" => "mcp_muster_knowledge_search",
            _ => "mcp__muster__knowledge_search",
        };
        let arguments = json!({"query": "password"});
        world
            .model
            .script(ANY_TURN, [vec![if agent == "codex" { script(name, arguments) } else { call(name, arguments) }]]);
        let output = world.muster(&["run", "--agent", agent, "Look it up", "--allow", "use"]).exits(0);
        assert!(world.model.last(ANY_TURN).body.to_string().contains("is marmalade"), "{agent}: {output:?}");
    }
}
