//! Themes, keymaps, the mouse, and finding, copying and recalling text, in a pseudo-terminal.

use crate::support::*;
use base64::Engine;
use vt100::Color;

const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const CHORD: &str = "\x18";

/// With one finished turn, which thought, called a tool, changed a file and replied.
fn chatted(world: &World) -> Terminal {
    let first = vec![Step::Thinking("A private musing".into()), bash("echo tool-$((6*7)); echo new > a.txt")];
    world.model.script("go", [first, vec![text("Try 한글 this:\n```sh\nmake all\n```\nThe end.")]]);
    let terminal = world.open(&["go"]);
    terminal.sees("The end.");
    terminal.rests();
    terminal
}

#[track_caller]
fn copies(terminal: &Terminal, text: &str) {
    terminal.receives(&format!("\x1b]52;c;{}\x07", base64::prelude::BASE64_STANDARD.encode(text)));
}

#[track_caller]
fn turns(terminal: &Terminal, colour: Color) {
    let seen = || terminal.cell_at("muster", "muster").fgcolor();
    eventually(|| seen() == colour, || format!("{:?}, not {colour:?}", seen()));
}

/// The column and the row, from 1.
fn place(terminal: &Terminal, part: &str) -> (usize, usize) {
    let found = |(row, line): (usize, &str)| Some((line[..line.find(part)?].chars().count() + 1, row + 1));
    terminal.text().lines().enumerate().find_map(found).unwrap()
}

fn drag(from: (usize, usize), to: (usize, usize)) -> String {
    let moved = if from == to { String::new() } else { format!("\x1b[<32;{};{}M", to.0, to.1) };
    format!("\x1b[<0;{};{}M{moved}\x1b[<0;{};{}m", from.0, from.1, to.0, to.1)
}

#[test]
fn the_theme_follows_the_terminal_and_a_users_file_as_it_is_saved() {
    let mut world = World::new(&[]);
    world.set_variable("COLORTERM", "truecolor");
    let mut terminal = world.open(&[]);
    terminal.receives("\x1b]11;?");
    turns(&terminal, Color::Rgb(0x7a, 0xa2, 0xf7));
    terminal.press("be\x1b]11;rgb:ffff/fefe/f0f0\x1b\\fore");
    turns(&terminal, Color::Rgb(0x1f, 0x5f, 0xbf));
    terminal.sees("› before");

    world.put_home("muster/themes/mine.toml", "inherits = 'paper'\naccent = '#010203'");
    terminal.press("\x03/theme\r");
    terminal.sees("Themes");
    terminal.press("mine");
    turns(&terminal, Color::Rgb(1, 2, 3));
    terminal.press(ESC);
    turns(&terminal, Color::Rgb(0x1f, 0x5f, 0xbf));
    terminal.say("/theme mine");
    turns(&terminal, Color::Rgb(1, 2, 3));
    assert_eq!(terminal.cell_at("muster", "muster").bgcolor(), Color::Rgb(0xfa, 0xf5, 0xea));
    world.put_home("muster/themes/mine.toml", "\naccent = 'mauve'");
    terminal.sees("mine.toml, line 2: `mauve` is not a colour");
    world.put_home("muster/themes/mine.toml", "accent = '#040506'");
    turns(&terminal, Color::Rgb(4, 5, 6));
    terminal.loses("mauve");
    assert_eq!(world.muster(&["config", "get", "theme"]).stdout, "mine\n");
    world.put_home("muster/themes/mine.toml", "inherits = 'mine'");
    assert_has(world.muster(&["config", "set", "theme", "mine"]).exits(1).stderr, "in a circle");
}

#[test]
fn without_colour_or_unicode_nothing_but_ascii_is_drawn() {
    let mut world = World::new(&[]);
    world.set_variable("NO_COLOR", "1");
    world.configure("ascii = true");
    let mut terminal = chatted(&world);
    terminal.press("\x10");
    terminal.sees("Commands");
    assert!(terminal.text().is_ascii() && !terminal.text().contains("? make all"), "{}", terminal.text());
    assert!(terminal.cell_at("Start another task", "/new").inverse());
    assert_eq!(terminal.cell_at("muster", "muster").fgcolor(), Color::Default);
}

#[test]
fn chords_hint_at_their_ends_and_other_layouts_work_in_a_pane() {
    let world = World::new(&[]);
    world.configure("keymap = 'vim'");
    world.put_home("muster/keymaps/vim.toml", "[pane]\nthinking = ['space t']\n[chat]\nfold = ['z a']");
    let mut terminal = chatted(&world);
    terminal.press(ESC);
    terminal.sees("i message");
    terminal.press(" ");
    ["Unfold or fold all thinking", "Reopen an earlier conversation"].iter().for_each(|part| terminal.sees(part));
    terminal.press("е");
    terminal.sees("A private musing");
    terminal.press("z");
    terminal.sees("a  Unfold or fold the one at the cursor");
    terminal.press("qㅐ");
    terminal.sees("tool-42");
    terminal.press("?thinking");
    terminal.sees("pane: thinking");
    terminal.press(ESC);
    terminal.loses("pane: thinking");
    terminal.press("iе");
    terminal.sees("› е");
    terminal.press("\x03/keymap emacs\r");
    terminal.sees("alt+x commands");
    terminal.press("\x18\x03");
    assert_eq!(terminal.ends(), 0);
}

#[test]
fn t8_one_item_folds_and_is_copied_by_key_and_by_mouse() {
    let world = World::new(&[]);
    let mut terminal = chatted(&world);
    terminal.say("/copy-code");
    copies(&terminal, "make all");
    terminal.sees("Sent 1 line to the terminal's clipboard");
    terminal.press("\tKKf");
    terminal.sees("tool-42");
    assert_lacks(terminal.text(), "A private musing");
    terminal.press("Ky");
    copies(&terminal, "A private musing");

    terminal.press("JJvjy");
    copies(&terminal, "Try 한글 this:");
    terminal.press("vjj");
    terminal.sees("j extend");
    terminal.press("y");
    copies(&terminal, "Try 한글 this:\n\nmake all");

    let thought = place(&terminal, "thought");
    terminal.press(&drag(thought, thought));
    terminal.sees("A private musing");
    let start = place(&terminal, "Try ");
    terminal.press(&drag(start, (start.0 + 12, start.1)));
    copies(&terminal, "Try 한글 this");

    terminal.say("/export notes.md");
    terminal.sees("Wrote ");
    ["## You\n\ngo", "A private musing", "tool-42", "```sh\nmake all\n```"]
        .iter()
        .for_each(|part| assert_has(world.read("notes.md"), part));
    terminal.say("/export notes.md");
    terminal.sees("is there already");
    terminal.quit();
    assert_eq!(terminal.emulator.lock().unwrap().screen().mouse_protocol_mode(), vt100::MouseProtocolMode::None);
}

#[test]
fn panes_are_resized_and_hidden_and_stay_so() {
    let world = World::new(&[]);
    let mut terminal = chatted(&world);
    let await_column = |terminal: &Terminal, column| {
        eventually(|| terminal.text().contains("Diff ·") && place(terminal, "Diff ·").0 == column, || terminal.text())
    };
    await_column(&terminal, 84);
    terminal.press(&drag((81, 10), (101, 10)));
    await_column(&terminal, 104);
    terminal.press("\t\t>");
    await_column(&terminal, 102);
    terminal.quit();
    let mut terminal = world.open(&["--continue"]);
    await_column(&terminal, 100);
    terminal.say("/hide");
    terminal.loses("Diff ·");
    terminal.press(REVIEW);
    terminal.sees("+ new");
    terminal.quit();
    assert_eq!(world.muster(&["config", "get", "layout.hides_review"]).stdout, "true\n");
}

#[test]
fn earlier_messages_files_and_the_editor_help_with_a_draft() {
    let mut world = World::new(&[("src/my totals.rs", ""), ("src/other.rs", "")]);
    world.set_variable("EDITOR", "sed -i s/first/edited/");
    world.muster(&["run", "first words"]).exits(0);
    world.muster(&["run", "second words"]).exits(0);
    let mut terminal = world.open(&[]);
    for (keys, draft) in [
        (UP, "› second words"),
        (UP, "› first words"),
        (DOWN, "› second words"),
        ("\x03", "› Describe"),
        ("\x1f", "› second words"),
        ("\x03", "› Describe"),
    ] {
        terminal.press(keys);
        terminal.sees(draft);
    }
    terminal.press(&format!("{CHORD}r"));
    terminal.sees("Earlier messages");
    terminal.press(&format!("frst\r{CHORD}e"));
    terminal.sees("› edited words");
    terminal.press(" @mytot\tand @src on");
    terminal.sees("words @\"src/my totals.rs\" and @src on");

    let gate = Gate::default();
    world.model.script("edited", [vec![text("Slowly"), gate.wait()]]);
    terminal.press("\r");
    terminal.sees("Slowly");
    terminal.say("a wrong steer");
    terminal.sees("goes in at the next step");
    terminal.press(UP);
    terminal.loses("goes in at the next step");
    terminal.sees("› a wrong steer");
    terminal.press("\x17\x17right one\r");
    terminal.sees("goes in at the next step");
    gate.open();
    assert_eq!(world.model.await_request("edited", 2).last_said(), "\"a right one\"");

    let gate = Gate::default();
    world.model.script("edited", [vec![text("Again"), gate.wait()]]);
    terminal.rests();
    terminal.say("more");
    terminal.sees("Again");
    terminal.say("never mind");
    terminal.sees("goes in at the next step");
    terminal.press(UP);
    terminal.loses("goes in at the next step");
    gate.open();
    terminal.loses("esc stop");
    assert_eq!(world.model.requests("edited").len(), 3, "a message that was taken back costs no call");
}

#[test]
fn a_search_finds_an_old_message_in_any_conversation_and_goes_there() {
    let world = World::new(&[]);
    let many = Vec::from_iter((0..250).map(|number| call("glob", json!({"pattern": format!("none{number}")}))));
    world.run([[vec![text("The \"Größe\" is wrong")], many].concat()], &[]).exits(0);
    world.muster(&["run", "another"]).exits(0);
    let mut terminal = world.open(&[]);
    terminal.say("/conversations");
    terminal.sees("just now");
    terminal.press("anoth\r");
    terminal.sees("Message task 2");
    terminal.say("/search GRÖßE");
    terminal.sees("Not found.");
    terminal.say("/find \"GRÖßE\"");
    terminal.sees("Found, latest first");
    terminal.press("\r");
    terminal.sees("▌The \"Größe\" is wrong");
    terminal.press("/none24\r");
    terminal.sees("Found in 11 items");
    terminal.press("n");
    terminal.sees("▌✓ glob none248");
    assert!(terminal.cell_at("none248", "none24").inverse() && !terminal.cell_at("none248", "glob").inverse());

    world.model.script("long", [vec![text(&String::from_iter((0..200).map(|number| format!("line {number}.\n\n"))))]]);
    terminal.say(&format!("{NEW}long"));
    terminal.sees("line 199.");
    terminal.rests();
    terminal.say("/search 60.");
    terminal.sees("line 160.");
    terminal.press("n");
    terminal.sees("line 60.");
}

#[test]
fn completions_and_the_manual_cover_every_command() {
    let world = World::new(&[]);
    let script = "source <(muster completions bash); COMP_WORDS=(muster models pu); COMP_CWORD=2; _muster muster pu models; echo $COMPREPLY";
    assert_eq!(world.sh(script), "pull\n");
    let page = world.muster(&["man"]).exits(0).stdout;
    [".TH muster 1", ".SH \"MUSTER TASK ACCEPT\"", "max\\-usd"].iter().for_each(|part| assert_has(&page, part));
}

/// The keys leave out those that end the screen or lend it to another program.
#[test]
fn t5_no_keys_clicks_sizes_or_text_bring_it_down() {
    let hostile = "\x1b[2J\x1b]0;x\x07\r\u{202e}한e\u{301}👨‍👩‍👧\t|a|b|\n|-|-|\n|𝒳|\n```rust\nfn\u{0}(";
    let keys = Vec::from_iter("\t|\t|\x1b[Z|\x1b[A|\x1b[B|\x1b[5~|\x1b[6~|\x1bOP|\x10|\x12|\x14|\x0f|\x07|\x0e|\x7f|\x1f|\x18t|\x18h|\x18r|\x1b[27u| @|한|\r| |\x17|\x1b[3~|\x18k".split('|'));
    for seed in 0..6 {
        let world = World::new(&[]);
        world.configure(&format!("keymap = '{}'", ["default", "vim", "emacs"][seed as usize % 3]));
        world.sh("muster memory add 'one to browse'");
        world.model.script(
            "go",
            [vec![
                Step::Thinking(hostile.into()),
                text(hostile),
                write("a\u{202e}.rs", &hostile.replace('\0', "").repeat(30)),
            ]],
        );
        let (mut terminal, mut random) = (world.open(&["go"]), fastrand::Rng::with_seed(seed));
        terminal.sees("Done.");
        for _ in 0..1200 {
            let mut spot = || (random.usize(1..170), random.usize(1..50));
            let (from, to) = (spot(), spot());
            match random.u8(..40) {
                0 => terminal.resize(random.u16(1..200), random.u16(1..60)),
                1 => terminal.press(&format!("\x1b[200~{hostile}\x1b[201~")),
                2..5 => terminal.press(&drag(from, to)),
                5..8 => terminal.press(&drag(from, from)),
                8..11 => terminal.press(&format!("\x1b[<{};{};{}M", random.u8(64..66), from.0, from.1)),
                11..22 => terminal.press(random.choice(&keys).unwrap()),
                _ => terminal.press(
                    &random.choice(Vec::from_iter("jkhlJKgGfvyxYXzwto<>H+|[]nNic/".chars())).unwrap().to_string(),
                ),
            }
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
        terminal.resize(160, 45);
        // Once this shows, every key before it has been taken in.
        let is_through = || {
            terminal.press("\x1b[27u\x1b[27u\x1b[200~ the-last-word \x1b[201~");
            terminal.has_within("the-last-word", 1)
        };
        eventually(is_through, || format!("seed {seed} left it deaf"));
        terminal.signal(rustix::process::Signal::TERM);
        assert_eq!(terminal.ends(), 0, "seed {seed}:\n{}", terminal.text());
    }
}

#[test]
fn a_command_runs_in_the_workspace_and_calls_no_model_even_if_it_breaks_a_check() {
    let world = World::new(&[]);
    world.configure("checks.test = 'test ! -e broken'");
    let mut terminal = chatted(&world);
    terminal.say("/pin-thinking");
    terminal.sees("A private musing");
    terminal.say("!touch broken; sed s/new/seen-by-me/ a.txt; false");
    ["  seen-by-me", "The checks fail."].iter().for_each(|part| terminal.sees(part));
    assert_eq!((world.model.requests("go").len(), world.has("broken")), (2, false));
    terminal.say("and now?");
    let request = world.model.await_request("go", 3);
    assert_has(request.last_said(), "which is data:\\n```\\nseen-by-me");
    assert_eq!(request.results().len(), 1);
    terminal.press(NEW);
    terminal.say("!echo $((6*9))");
    terminal.sees("  54");
    terminal.rests();
    terminal.say("touch up the docs");
    assert_has(world.model.await_request("echo $((6*9))", 1).last_said(), "touch up the docs");
}

#[test]
fn t1_t2_a_long_paste_folds_shift_enter_breaks_the_line_and_a_named_file_goes_along() {
    let world = World::new(&[("my notes.txt", "Marmalade")]);
    let (mut terminal, long) = (world.open(&[]), String::from_iter((0..40).map(|number| format!("row {number}\r"))));
    terminal.receives("\x1b[>5u");
    terminal.press(&format!("go\x1b[13;2u\x1b[200~gone {long}\x1b[201~\x7f\x1b[200~{long}\x1b[201~"));
    terminal.sees("[paste 2: 40 lines]");
    terminal.press("\x1b[200~ @\"my notes.txt\", not @nothing or me@there\x1b[201~\r");
    terminal.sees("Attached my notes.txt (1 line)");
    let said = world.model.await_request("go", 1).last_said();
    assert!(
        said.starts_with("\"go\\nrow 0\\n") && said.contains("row 39\\n @") && said.contains("Marmalade"),
        "{said}"
    );
    assert_eq!(said.matches("Attached").count(), 1);
}

#[test]
fn plan_mode_lets_the_agent_and_its_sub_agents_only_look() {
    let world = World::new(&[("a.txt", "old")]);
    let tries = vec![bash("cat a.txt"), write("b", "x"), bash("echo new > a.txt"), delegate("help")];
    world.model.script("go", [tries, vec![text("My plan.")], vec![write("b", "x")]]);
    world.model.script("help", [vec![write("c", "x")]]);
    let mut terminal = world.open(&[]);
    terminal.press(&format!("{CHORD}pgo\r"));
    ["plan mode", "My plan."].iter().for_each(|part| terminal.sees(part));
    terminal.rests();
    let results = [world.model.last("go").results(), world.model.last("help").results()].concat();
    assert_eq!(
        Vec::from_iter(results.iter().map(|it| it.contains("plan mode allows only reading"))),
        [false, true, true, false, true]
    );
    assert_eq!(files(&world.show(1)), [""; 0]);
    terminal.say("!printf 'mine\\0too' | tee /tmp/x");
    terminal.sees("mine␀too");
    terminal.rests();
    terminal.say("/plan");
    terminal.loses("main  plan mode");
    terminal.say("do it");
    assert_has(world.model.await_request("go", 4).body, "Plan mode is off");
    terminal.sees("A b");
}

#[test]
fn an_accept_that_is_asked_for_before_the_diff_has_loaded_waits_for_it() {
    let world = World::new(&[]);
    world.shell("echo new > a.txt", &["--review"]).exits(0);
    let mut terminal = world.open(&[]);
    terminal.sees("1 echo new");
    terminal.confirm_key(&format!("{NEXT_TASK}/accept\r"), "Accept 1 file");
    terminal.sees("Accepted 1 file");
}
