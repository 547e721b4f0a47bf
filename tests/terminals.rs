//! What must hold on every way to a terminal: directly, through tmux, over SSH, and through both.

use crate::support::*;
use base64::Engine;

const SHELL: &str = "env 'PS1=muster$ ' bash --norc";
const WIDE: &str = "한글 e\u{301} 漢字";

fn in_tmux(world: &World) -> String {
    world.put_home("tmux.conf", "set -g set-clipboard on\nset -g status off\nset -s escape-time 0");
    format!("tmux -u -S ~/tmux -f ~/tmux.conf new {SHELL} \\; set destroy-unattached on")
}

#[test]
fn directly() {
    let world = World::new(&[]);
    let terminal = every_row(&world, world.open_program("sh", 160, 45, &["-c", SHELL]));
    ["\x1b[?2026h", "\x1b[?2026l"].iter().for_each(|synchronised| terminal.receives(synchronised));
}

#[test]
fn through_tmux() {
    let world = World::new(&[]);
    every_row(&world, world.open_program("sh", 160, 45, &["-c", &in_tmux(&world)]));
}

#[test]
#[ignore = "make test-agents"]
fn over_ssh_with_and_without_tmux() {
    for has_tmux in [false, true] {
        let world = World::new(&[]);
        let (sshd, line) = (Sshd::start(&world), if has_tmux { in_tmux(&world) } else { SHELL.into() });
        every_row(&world, sshd.connect(&world, &format!("cd '{}' && {line}", world.project.display())));
    }
}

/// `terminal` shows a shell.
fn every_row(world: &World, mut terminal: Terminal) -> Terminal {
    let (gate, numbered) =
        (Gate::default(), |rows: std::ops::Range<u32>| String::from_iter(rows.map(|it| format!("row {it}.\n\n"))));
    let noisy = bash(r"printf '10%%\r\033[32mgreen\033[0m rest\033[2J\033]0;title\007 \342\200\256end\n'; false");
    let stream = vec![text(&numbered(0..60)), gate.wait(), text(&numbered(60..90))];
    world.model.script("first", [vec![noisy], vec![text(&format!("{}|", "한".repeat(100)))], stream]);
    terminal.say(&format!("stty -g > ~/before; alias m={:?}", &*MUSTER));
    terminal.say("m");
    terminal.sees("Describe a task");

    // A paste is one draft, Ctrl+J breaks the line, and the cursor rests at the caret, counted in cells.
    terminal.press(&format!("\x1b[200~first\r/quit\x1b[201~\n{WIDE}"));
    ["   /quit", WIDE, "^j new line"].iter().for_each(|part| terminal.sees(part));
    let caret = |terminal: &Terminal| terminal.emulator.lock().unwrap().screen().cursor_position();
    eventually(|| caret(&terminal) == (43, 3 + 11), || format!("{:?}", caret(&terminal)));
    terminal.press("\r");
    assert_eq!(world.model.await_request("first", 1).last_said(), json!(format!("first\n/quit\n{WIDE}")).to_string());

    // Colour is kept for the user alone, the rest is inert, and wide letters wrap whole.
    ["green rest <U+202E>end", &format!("  {}|", "한".repeat(40))].iter().for_each(|part| terminal.sees(part));
    assert_ne!(terminal.cell_at("green rest", "green").fgcolor(), terminal.cell_at("green rest", "rest").fgcolor());
    assert!(world.model.last("first").results()[0].starts_with("green rest \u{202e}end"));
    terminal.rests();
    terminal.say("/copy");
    terminal.receives(&base64::prelude::BASE64_STANDARD.encode("한".repeat(100)));
    terminal.sees("Sent 1 line");

    // A view that is scrolled up stays put while text streams.
    terminal.say("more");
    terminal.sees("row 59.");
    terminal.press(PAGE_UP);
    terminal.sees("more below");
    terminal.loses("row 59.");
    terminal.press("x");
    terminal.sees("› x");
    let rows = |terminal: &Terminal| String::from_iter(terminal.text().lines().filter(|line| line.contains("row ")));
    let before = rows(&terminal);
    gate.open();
    terminal.loses("esc stop");
    assert_eq!(rows(&terminal), before);

    terminal.press("\x10");
    terminal.sees("Commands");
    terminal.resize(1, 1);
    terminal.loses("Commands");
    // Not the old size, since ssh may pass on only the second change.
    terminal.resize(158, 44);
    terminal.sees("Start another task");
    terminal.press(ESC);
    terminal.loses("Start another task");

    let is_as_it_was = |terminal: &mut Terminal, mark: &str| {
        terminal.loses("Chat · task");
        terminal.say(&format!("stty -g | cmp - ~/before && echo {mark}-$((6*7))"));
        terminal.sees(&format!("{mark}-42"));
        assert_eq!(terminal.emulator.lock().unwrap().screen().mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        assert!(!terminal.emulator.lock().unwrap().screen().hide_cursor());
    };
    terminal.press("\x1a");
    terminal.sees("Stopped");
    is_as_it_was(&mut terminal, "suspended");
    terminal.say("fg");
    terminal.sees("Chat · task");
    terminal.press(QUIT);
    terminal.sees("Your unsent message");
    is_as_it_was(&mut terminal, "quit");
    terminal.say("m --continue");
    terminal.sees("row 89.");
    world.processes().into_iter().for_each(|pid| _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM));
    world.await_processes(0);
    is_as_it_was(&mut terminal, "signalled");
    terminal
}
