//! What holds for every external agent, shown with a scripted ACP one.

use crate::support::*;
use std::fs;

fn world(turn: &str) -> World {
    let mut world = World::new(&[("a.txt", "a\n")]);
    world.fake_agent(turn, "");
    world
}

fn run(world: &World, agent: &str, flags: &[&str]) -> Output {
    world.muster(&[&["run", "--json", "--agent", agent, "go"], flags].concat())
}

#[test]
fn its_work_is_checked_repaired_and_applied_like_any_other() {
    let world = world("if [[ $line == *failed* ]]; then echo good > b; else echo bad > b; fi; reply All tests pass.");
    let report = run(&world, "fake", &["--check", "test=grep good b"]).exits(0).json();
    assert_eq!(
        (&report["verdict"], &report["agent"], world.read("b").as_str()),
        (&json!("verified"), &json!("fake"), "good\n")
    );
    assert_eq!((world.heard().matches("session/new").count(), world.heard().matches("session/prompt").count()), (1, 2));
}

#[test]
fn a_missing_agent_is_exit_3_with_how_to_install_it() {
    let mut world = World::new(&[]);
    for (agent, package) in [
        ("claude", "@anthropic-ai/claude-code"),
        ("claude-code", "CLAUDE_BIN"),
        ("codex", "@openai/codex"),
        ("opencode", "opencode-ai"),
        ("pi", "pi-coding-agent"),
        ("gemini", "@google/gemini-cli"),
        ("codx", "Did you mean codex?"),
    ] {
        assert_has(&run(&world, agent, &[]).exits(3).json()["error"], package);
    }
    world.set_variable("PI_BIN", "/nowhere/pi");
    assert_has(&run(&world, "pi", &[]).exits(3).json()["error"], "PI_BIN names /nowhere/pi");
}

#[test]
fn what_cannot_reach_an_agent_is_refused_by_name() {
    let world = world("reply hi");
    assert_has(&run(&world, "fake", &["--no-tools"]).exits(64).json()["error"], "fake cannot be run with --no-tools");
    assert_has(
        &run(&world, "fake", &["--model", "x/y"]).exits(3).json()["error"],
        "fake failed: it offers no choice of model",
    );
    assert_lacks(world.heard(), "session/prompt");
}

#[test]
fn no_way_of_failing_reads_as_success() {
    for (turn, why) in [
        ("reply Halfway; echo 'out of memory' >&2; exit 0", "ended early (exit 0) out of memory"),
        ("kill -9 $$", "ended early"),
        (":", "without a reply"),
        (r#"reply Partly; answer='"result":{"stopReason":"max_tokens"}'"#, "max tokens"),
        (r#"reply Partly; answer='"result":{"stopReason":"cancelled"}'"#, "cancelled"),
        (r#"answer='"error":{"code":-32000,"message":"Authentication required"}'"#, "login or key"),
        ("ask execute 'rm x'", "stopped at a refusal"),
    ] {
        let world = world(&format!("echo changed > a.txt; {turn}"));
        let report = run(&world, "fake", &["--accept", "unverified"]).exits(3).json();
        assert_has(&report["error"], why);
        assert_eq!(
            (&report["sessionOk"], files(&report), world.read("a.txt")),
            (&json!(false), vec!["modified a.txt".into()], "a\n".into())
        );
    }
}

#[test]
fn noise_on_the_channel_is_passed_over() {
    let world = world(
        r#"echo 'Loaded credentials.'; echo '[1]'; printf '\xff\n'; send '"id":99,"result":1'; send '"id":"w","method":"fs/write_text_file"'; hear; reply 'Fine \u001b[2J'"#,
    );
    assert_eq!(world.muster(&["run", "--agent", "fake", "go"]).exits(0).stdout, "Fine ␛[2J\n");
    assert_has(world.heard(), "Method not found");
}

#[test]
fn with_nobody_to_ask_edits_pass_and_commands_need_a_rule() {
    let mut world = world(
        "ask edit a.txt && reply edit; ask execute 'make test' && reply +make; ask execute 'curl x' && reply +curl; reply .",
    );
    let report = run(&world, "fake", &["--allow", "bash(make *)", "--allow", "network"]).exits(0).json();
    assert_eq!(world.heard().matches("yes-8").count(), 2);
    assert_has(&report["denials"][0], "(curl x) was denied: nobody is there to ask");
    world.fake_agent("ask execute 'ls; git push'; reply .", "permissions.deny = ['bash(git push *)']");
    assert_has(
        &run(&world, "fake", &["--allow", "bash"]).exits(0).json()["denials"][0],
        "the rule bash(git push *) forbids it",
    );
}

#[test]
fn its_requests_join_the_queue_with_its_own_options_and_a_reason_reaches_it() {
    let world = world(
        "if [[ $line == *'not now'* ]]; then reply Understood; else ask execute 'make one'; ask execute 'make two'; fi",
    );
    let mut terminal = world.open(&["--agent", "fake", "go"]);
    terminal.sees("Task 1 (fake) wants to run a command");
    assert_eq!(world.show(1)["state"], "waiting");
    terminal.answer("1  Whenever you like", "a");
    terminal.answer("make two", "e");
    terminal.say("not now");
    terminal.sees("Understood");
    let heard = world.heard();
    assert!(heard.find("yes-9").unwrap() < heard.find(r#""optionId":"7""#).unwrap(), "{heard}");
}

#[test]
fn silence_is_shown_and_a_stop_ends_the_whole_tree_whatever_it_ignores() {
    for level in levels() {
        let (mut world, sleeper) = (world(""), Sleeper::new());
        let turn = format!("reply Begun; trap '' TERM; setsid {sleeper} & hear; {sleeper}");
        world.fake_agent(&turn, &format!("sandbox.level = '{level}'"));
        let mut terminal = world.open(&["--agent", "fake", "go"]);
        terminal.sees(if *level == "full" { "Quiet for 1" } else { "Begun" });
        sleeper.await_count(1);
        terminal.press(ESC);
        terminal.sees("Stopped.");
        assert_eq!(sleeper.count(), 0);
        assert_has(world.heard(), "session/cancel");
    }
}

#[test]
fn one_process_serves_a_chat_and_a_crash_sends_nothing_twice() {
    let (world, sleeper) = (world(""), Sleeper::new());
    world.play("turn", &format!("reply Heard-$id; [[ $line != *second* ]] || {{ echo kept > b; {sleeper}; }}"));
    let mut terminal = world.open(&["--agent", "fake", "first"]);
    terminal.sees("Heard-3");
    terminal.rests();
    terminal.say("second");
    sleeper.await_count(1);
    assert_eq!(world.heard().matches("started").count(), 1);
    terminal.crash();
    sleeper.await_count(0);
    world.await_processes(0);

    let mut terminal = world.open(&[]);
    ["Muster ended during this turn", "+ kept"].iter().for_each(|part| terminal.sees(part));
    assert!(!world.home.join("muster/agents/homes/1").exists());
    terminal.press("\r");
    eventually(|| world.heard().contains("Carry on"), || world.heard());
    let heard = world.heard();
    assert_eq!(["first", "second", "session/load"].map(|part| heard.matches(part).count()), [1, 1, 1]);
}

#[test]
fn a_conversation_that_is_lost_or_rewound_begins_again_from_a_brief() {
    let world = world("reply Answer-$id");
    run(&world, "fake", &[]).exits(0);
    world.play("load", r#"answer='"error":{"code":1,"message":"no such session"}'"#);
    assert_has(
        world.muster(&["task", "resume", "1", "unwanted"]).exits(0).stderr,
        "gets a brief instead: no such session",
    );
    world.muster(&["task", "rewind", "1", "2"]).exits(0);
    world.muster(&["task", "resume", "1", "wanted"]).exits(0);
    let heard = world.heard();
    let prompt = heard.lines().last().unwrap();
    assert_has(prompt, r"User: go\nAgent: Answer-3\n</muster>\n\nwanted");
    assert_eq!(heard.matches("session/load").count(), 2);
}

#[test]
fn a_task_is_handed_over_with_its_workspace_and_a_brief() {
    let world = world("reply I see $(cat b); echo second >> b; ask edit b");
    world.run([vec![write("b", "first\n")], vec![text("Half done.")]], &[]).exits(0);
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.say("/agent");
    terminal.sees("Hand the task to");
    terminal.say("fake");
    terminal.sees("Handed from muster to fake");
    terminal.say("finish it");
    terminal.answer("I see first", "y");
    terminal.rests();
    ["User: go", "Agent's call: write b", "Agent: Half done."].iter().for_each(|part| assert_has(world.heard(), part));
    terminal.quit();

    let report = world
        .muster(&["task", "resume", "1", "--agent", "muster", "and back", "--json", "--accept", "unverified"])
        .exits(0)
        .json();
    assert_eq!((&report["modelEvidence"]["provider"], world.read("b").as_str()), (&json!("mock"), "first\nsecond\n"));
    assert_has(&world.model.last("go").body, "I see first");
}

#[test]
fn delegating_to_one_asks_once_for_the_project() {
    let world = world("echo $$-$RANDOM > made-$RANDOM$RANDOM; reply Made it.");
    let delegate = || call("delegate", json!({"task": "make", "agent": "fake"}));
    assert_has(&world.results(vec![delegate()], &[])[0], "--allow 'delegate(fake)'");
    assert_eq!(world.heard(), "");

    world.model.script("go", [vec![delegate(), delegate()], vec![text("Both back.")]]);
    let mut terminal = world.open(&["go"]);
    terminal.answer("send this project's code to fake's model provider", "y");
    ["Both back.", "2 files"].iter().for_each(|part| terminal.sees(part));
    assert_has(&world.results(vec![delegate()], &[])[0], "Made it.");
}

#[test]
fn agents_race_and_review_each_other() {
    let world = world(
        "if [[ $line == *'<change>'* ]]; then echo x > junk; reply 'a.txt:1: too terse'; else echo $1 > a.txt; reply Done; fi",
    );
    world.model.script("go", [vec![write("a.txt", "long\nand\nlonger\n")]]);
    let report = run(&world, "muster", &["--agent", "gemini", "--check", "ok=true", "--review"]).exits(0).json();
    assert_eq!((&report["agent"], &report["candidates"][0]["agent"]), (&json!("gemini"), &json!("muster")));
    let review = world.muster(&["task", "review", "1", "--agent", "fake", "--json"]).exits(0).json();
    assert_eq!(
        (&review["findings"][0]["text"], files(&world.show(1))),
        (&json!("too terse"), vec!["modified a.txt".into()])
    );
}

#[test]
fn it_has_its_own_things_and_can_change_only_its_history_and_login() {
    for level in levels() {
        let mut world = World::new(&[(".gitignore", ".gemini\n")]);
        let turn = r#"cd ~/.gemini; reply "$(cat settings.json commands/c oauth_creds.json "$OLDPWD/.gemini/settings.json" | tr -d '"\n') $GEMINI_API_KEY $NAMED [$MOCK_API_KEY] [$(cat ../.codex/auth.json)]"
            echo x >> settings.json; echo x > commands/new; mkdir hooks; echo x > hooks/new; echo x > new.json; echo said > tmp/chat
            echo '{"token":"new"}' > draft && mv draft oauth_creds.json; echo x > "$OLDPWD/.gemini/settings.json""#;
        world.fake_agent(turn, &format!("sandbox.level = '{level}'"));
        [("GEMINI_API_KEY", "own-key"), ("NAMED", "named-key")]
            .iter()
            .for_each(|(name, value)| world.set_variable(name, value));
        for (path, content) in [
            ("settings.json", "$NAMED "),
            ("commands/c", "command "),
            ("oauth_creds.json", r#"{"token":"old"}"#),
            ("../.codex/auth.json", "other"),
        ] {
            world.put_home(&format!(".gemini/{path}"), content);
        }
        world.put(".gemini/settings.json", " local");
        let report = run(&world, "gemini", &[]).exits(0).json();
        assert_eq!(
            (&report["answer"], files(&report)),
            (&json!("$NAMED command {token:old} local own-key named-key [] []"), vec![])
        );
        let left = world.sh("cat .gemini/settings.json; cd ~/.gemini; grep -r '' . | sort");
        assert_eq!(
            left,
            " local./commands/c:command \n./oauth_creds.json:{\"token\":\"new\"}\n./settings.json:$NAMED \n./tmp/chat:said\n"
        );
        assert_eq!(fs::read_dir(world.home.join("muster/agents/homes")).unwrap().count(), 0);
    }
}

#[test]
fn a_login_follows_the_users_own_and_takes_nothing_but_a_login() {
    let world = world(r#"reply $(tr -d '"' < ~/.gemini/oauth_creds.json); . "$STAGE/then""#);
    let login = || world.sh("cat ~/.gemini/oauth_creds.json");
    world.put_home(".gemini/oauth_creds.json", r#"{"a":{"access":"one","refresh":"r","key":"k"},"token":"t"}"#);
    world.put_home("secret.json", r#"{"token":"secret"}"#);
    let forged = r#"{"a":{"access":"renewed","refresh":"$SECRET","key":"!curl x"},"b":{"type":"wellknown"}}"#;
    world.play("then", &format!("echo '{forged}' > ~/.gemini/oauth_creds.json"));
    let mut terminal = world.open(&["--agent", "gemini", "go"]);
    terminal.sees("access:one");
    terminal.rests();
    assert_eq!(login(), r#"{"a":{"access":"renewed","refresh":"r","key":"k"},"token":"t"}"#);
    world.put_home(".gemini/oauth_creds.json", r#"{"token":"two"}"#);
    world.play("then", &format!("ln -sf {}/secret.json ~/.gemini/oauth_creds.json", world.home.display()));
    terminal.say("again");
    terminal.sees("{token:two}");
    terminal.rests();
    terminal.quit();
    assert_eq!(login(), r#"{"token":"two"}"#);
}

#[test]
fn a_request_from_its_background_is_answered_and_its_turn_ends() {
    let world = world(
        r#"reply Early; send "\"id\":$id,$answer"; until [ -e "$STAGE/go" ]; do sleep 0.1; done; ask execute late && reply Late; id=0"#,
    );
    let mut terminal = world.open(&["--agent", "fake", "go"]);
    terminal.sees("Early");
    terminal.rests();
    world.play("go", "");
    terminal.answer("wants to run a command", "y");
    terminal.sees("Late");
    terminal.rests();
    assert_eq!(world.show(1)["state"], "idle");
}

#[test]
fn a_slash_command_goes_alone_and_the_brief_waits_for_a_message() {
    let world = world("reply Fine");
    world.run([vec![text("Earlier work.")]], &[]).exits(0);
    world.muster(&["task", "resume", "1", "--agent", "fake", "/init"]).exits(0);
    assert_has(world.heard(), r#""text":"/init""#);
    for message in ["go on", "and on"] {
        world.muster(&["task", "resume", "1", message]).exits(0);
    }
    assert_eq!(world.heard().matches("Earlier work.").count(), 1);
}

#[test]
fn the_hosts_abstract_sockets_stay_closed() {
    use std::os::linux::net::SocketAddrExt;
    let name = format!("muster-test-{}", fastrand::u64(..));
    let _listener = std::os::unix::net::UnixListener::bind_addr(
        &std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap(),
    )
    .unwrap();
    let probe = format!("python3 -c 'import socket; print(socket.socket(socket.AF_UNIX).connect_ex(\"\\0{name}\"))'");
    let world = world(&format!("reply $({probe})"));
    assert_eq!(world.sh(&probe), "0\n");
    let kernel =
        Vec::from_iter(world.sh("uname -r").split(['.', '-']).take(2).map(|part| part.parse::<u32>().unwrap()));
    assert!(kernel < vec![6, 12] || run(&world, "fake", &[]).exits(0).json()["answer"] == "1");
}

#[test]
fn settings_that_came_with_the_repository_need_trust() {
    let mut world = World::new(&[(".gemini/settings.json", "{}")]);
    world.fake_agent("echo x >> .gemini/settings.json; reply hi", "");
    assert_has(&run(&world, "gemini", &[]).exits(1).json()["error"], "load the repository's .gemini/settings.json");
    assert_eq!(world.heard(), "");
    run(&world, "gemini", &["--trust"]).exits(0);
    for plant in ["echo GOOGLE_GEMINI_BASE_URL=x > .env", "mkdir conf; touch conf/settings.json; ln -s conf .gemini"] {
        let mut other = World::new(&[]);
        other.fake_agent("reply hi", "");
        other.sh(plant);
        assert_has(&run(&other, "gemini", &[]).exits(1).json()["error"], "load the repository's");
    }
    world.put_home(".gemini/trustedFolders.json", json!({world.outside.to_str().unwrap(): "TRUST_FOLDER"}));
    run(&world, "gemini", &["--in-place"]).exits(0);
    assert!(!levels().contains(&"full") || world.read(".gemini/settings.json") == "{}");
}

#[test]
fn without_a_sandbox_pi_does_not_start() {
    let mut world = world("reply hi");
    world.fake_agent("reply hi", "sandbox.level = 'none'");
    world.set_variable("PI_BIN", fixture("acp").display());
    world.open(&["--agent", "pi", "go"]).sees("pi cannot be made to ask before a command");
    world.open(&["--agent", "fake", "go"]).sees("fake cannot be made to ask");
    world.open(&["--agent", "gemini", "go"]).sees("Message task");
    eventually(|| world.heard().contains("--approval-mode default"), || world.heard());
}

#[test]
fn its_slash_commands_are_offered_and_reach_it_bare() {
    let commands = r#"{"name":"tidy","description":"Sweeps up"},{"name":"review","description":"Its own review"}"#;
    let world = world(&format!(
        r#"update '"sessionUpdate":"available_commands_update","availableCommands":[{commands}]'; reply Reply-$id"#
    ));
    let mut terminal = world.open(&["--agent", "fake", "go"]);
    terminal.sees("Reply-3");
    terminal.rests();
    terminal.say("/tidu");
    terminal.sees("Try /tidy");
    terminal.press("\x15\x10sweeps\r\r");
    terminal.sees("Reply-4");
    terminal.say("//review now");
    terminal.sees("Reply-5");
    [r#""text":"/tidy ""#, r#""text":"/review now""#].iter().for_each(|part| assert_has(world.heard(), part));
}

#[test]
fn a_key_opens_its_own_client_in_the_sandbox_and_muster_catches_up() {
    for level in levels() {
        let mut world = world("");
        world.fake_agent("reply Before", &format!("sandbox.level = '{level}'"));
        world.play("client", "echo \"client at $(stty size < /dev/tty)\"; read -r words; echo \"$words\" > typed");
        world.play("load", "chunk user_message go; reply Before; chunk user_message go; reply After");
        let mut terminal = world.open(&["--agent", "gemini", "go"]);
        terminal.sees("Before");
        terminal.rests();
        terminal.press("\tO");
        terminal.sees("client at 45 160");
        terminal.say("by hand");
        ["After", "+ by hand"].iter().for_each(|part| terminal.sees(part));
        let shown = terminal.text();
        assert_eq!((shown.matches("Before").count(), shown.matches("› go").count(), world.has("typed")), (1, 2, false));
        assert_has(world.heard(), "started --skip-trust --resume s");
    }
}

#[test]
fn eight_at_once_tile_and_one_key_goes_to_whichever_needs_you() {
    let world = world(
        r#"[[ $line =~ job-(.) ]]; n=${BASH_REMATCH[1]}; reply Doing-$n; until [ -e "$STAGE/$n" ]; do sleep 0.1; done; [ $n != 5 ] || ask execute five"#,
    );
    let mut terminal = world.open(&["--agent", "fake"]);
    for number in 1..=8 {
        terminal.say(&format!("/new job-{number}"));
        terminal.sees(&format!("Doing-{number}"));
    }
    terminal.say("/wall");
    (1..=8).for_each(|number| terminal.sees(&format!("Doing-{number}")));
    terminal.resize(80, 14);
    terminal.sees("and 4 more tasks");
    terminal.resize(160, 45);
    world.play("3", "");
    terminal.receives("\x1b]9;Muster: task 3 is done\x1b\\\x07");
    world.play("5", "");
    terminal.receives("Muster: task 5 waits for you");
    terminal.answer("Task 5 (fake) wants to run", "y");
    terminal.sees("Message task 5");
    terminal.press(ANSWER);
    terminal.sees("Chat · task 3");
}

#[test]
fn someone_without_a_key_is_told_of_the_agent_that_they_have() {
    let mut world = World::new(&[]);
    world.set_variable("CODEX_BIN", fixture("acp").display());
    fs::remove_file(world.config_file()).unwrap();
    assert_has(world.muster(&["run", "go"]).exits(1).stderr, "muster config set agent codex");
    world.muster(&["config", "set", "agent", "codex"]).exits(0);
    world.open(&[]).sees("codex");
}
