//! Each pane and dialog, when empty, loading, failing and overfull, at 80×24 and 160×45.

use crate::support::*;
use rustix::process::{Signal, kill_process};

const TOTAL: &str = "pub fn cents(price: f64, rate: f64) -> i64 {\n    (price * rate) as i64\n}\n";
const REPLY: &str = "## The cause\n\nThe cast **truncates**, so `1.999` became `1`.\n\n```rust\n(price * rate).round() as i64\n```\n\n\
                     | Price | Before | After |\n|---|---|---|\n| 1.999 | 1 | 2 |\n\n- [x] rounding\n- [ ] export\n\nThat is all.";

fn shop(settings: &str) -> World {
    let world = World::new(&[("src/total.rs", TOTAL)]);
    world.configure(&format!("repairs = 0\n{settings}"));
    world
}

fn mend() -> Step {
    edit("src/total.rs", "rate) as", "rate).round() as")
}

/// Opens something with `keys`, compares it, and closes it.
#[track_caller]
fn visit(terminal: &mut Terminal, keys: &str, title: &str, name: &str) {
    terminal.press(keys);
    terminal.sees(title);
    terminal.looks_like(name);
    terminal.press(ESC);
    terminal.loses(title);
}

#[test]
fn before_any_task() {
    let world = shop("");
    let mut terminal = world.open(&[]);
    terminal.looks_like("chat-empty");
    visit(&mut terminal, "\x10", "─ ▸ Commands", "palette");
    visit(&mut terminal, "\x1bOP", "─ ▸ Keys", "help");
    visit(&mut terminal, "\x18", "─ ▸ ctrl+x", "chord");
    visit(&mut terminal, "/theme\r", "Themes", "themes");
    visit(&mut terminal, "/conversations\r", "Conversations", "picker-empty");
    visit(&mut terminal, "/find\r", "Search all", "input");
    terminal.say("/modle");
    terminal.looks_like("toast-error");
    terminal.press(&format!(
        "\x15\x1b[200~{}\x1b[201~",
        "A line of a long message, which wraps on a narrow screen because it goes on and on.\n".repeat(12)
    ));
    terminal.looks_like("composer-overflow");
}

#[test]
fn a_project_card() {
    let world = shop("");
    world.put("compose.yaml", "services:\n  db:\n    ports: ['5432:5432']\n");
    world.put("Makefile", "test:\n\ttrue\n");
    let mut terminal = world.open(&[]);
    terminal.sees("Project card");
    terminal.looks_like("card");
    visit(&mut terminal, ANSWER, "space on or off", "card-editing");
}

#[test]
fn a_task_from_its_first_thought_to_the_accept() {
    let (world, gates) = (shop("checks.test = 'sh wait'"), [(); 2].map(|()| Gate::default()));
    let (stage, steps) = (
        world.stage(),
        json!([{"text": "Find the cause", "status": "done"}, {"text": "Mend it", "status": "in_progress"}]),
    );
    world.configure(&format!("checks.test = 'sh wait'\nsandbox.read = [{stage:?}]"));
    world.put("wait", "echo waiting; until [ -e ../stage/go ]; do sleep 0.05; done");
    let thought = Step::Thinking("The totals are a cent short, so something rounds down.".into());
    let second = vec![thought, gates[1].wait(), mend()];
    world
        .model
        .script("totals", [vec![gates[0].wait(), call("todo", json!({"items": steps}))], second, vec![text(REPLY)]]);
    let mut terminal = world.open(&["totals are a cent off"]);
    terminal.sees("Working");
    terminal.say("/pin-thinking");
    terminal.looks_like("thinking-empty");
    gates[0].open();
    terminal.sees("rounds down");
    terminal.looks_like("chat-working");
    terminal.say("/pin-thinking");
    gates[1].open();
    terminal.sees("  waiting");
    terminal.press("\t\t\t");
    terminal.looks_like("verify-loading");
    std::fs::write(stage.join("go"), "").unwrap();
    terminal.sees("✓ verified");
    terminal.looks_like("verify");
    terminal.press("i");
    terminal.looks_like("chat");
    terminal.press(&format!("{REVIEW}|"));
    terminal.looks_like("diff-split");
    terminal.press("|jjcWhy not half to even?\r");
    terminal.looks_like("diff-comment");
    visit(&mut terminal, "a", "Confirm", "confirm");
}

#[test]
fn failures() {
    let world = shop("checks.test = 'sh fail'");
    world.put("fail", "seq 80; printf '\\033[31mFAILED\\033[0m expected 2\\n'; ! grep -q round src/total.rs");
    world.model.script("totals", [vec![mend(), bash("sh fail")], vec![Step::Status(400, "", "No such model".into())]]);
    let mut terminal = world.open(&["totals are a cent off"]);
    terminal.sees("✗ failed");
    terminal.looks_like("chat-error");
    assert_ne!(terminal.cell_at("FAILED", "FAILED").fgcolor(), terminal.cell_at("FAILED", "expected").fgcolor());
    terminal.press("\t\t\t");
    terminal.looks_like("verify-error");
}

#[test]
fn more_than_fits() {
    let world = shop("");
    let long = format!("let text = \"{}\";\n", "a long line ".repeat(30)).repeat(60);
    let files = (0..14).map(|number| write(&format!("src/deep/in/the/tree/module_{number:02}.rs"), &long));
    let thought = Step::Thinking("There is much to weigh here. ".repeat(150));
    world.model.script("many", [[thought].into_iter().chain(files).collect(), vec![text(&[REPLY; 3].join("\n\n"))]]);
    world.muster(&["run", "many files"]).exits(0);
    (0..44)
        .for_each(|number| _ = world.shell(&format!("touch {number} # and a title that is too long"), &["--review"]));
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("That is all.");
    terminal.press("\x1b[Z\x1b[Z");
    terminal.looks_like("diff-overflow");
    // A page is as high as the screen.
    terminal.resize(80, 24);
    terminal.sees("[Diff +840");
    terminal.press(&format!("i{PAGE_UP}"));
    terminal.looks_like("chat-overflow");
    terminal.press("/pin-thinking\r\t\t\t");
    terminal.looks_like("thinking-overflow");
    terminal.press("i\tG");
    terminal.looks_like("tasks-overflow");
}

#[test]
fn while_the_engine_does_not_answer() {
    let (world, gate) = (shop(""), Gate::default());
    world.shell("echo new > a.txt", &["--review"]).exits(0);
    world.model.script("go", [vec![text("Halfway"), gate.wait()]]);
    let mut terminal = world.open(&["go"]);
    terminal.sees("Halfway");
    terminal.say("/detach");
    terminal.ends();
    eventually(|| world.processes().len() == 1, || "it never detached".into());
    let (engine, mut terminal) = (world.processes()[0], world.open(&["attach"]));
    ["Halfway", "1 echo new"].iter().for_each(|part| terminal.sees(part));
    kill_process(engine, Signal::STOP).unwrap();
    terminal.press(NEXT_TASK);
    terminal.looks_like("chat-loading");
    visit(&mut terminal, "@", "Looking…", "picker-loading");
    terminal.press(REVIEW);
    terminal.looks_like("diff-loading");
    terminal.press("\x18k");
    terminal.looks_like("memory-loading");
    terminal.press(REVIEW);
    kill_process(engine, Signal::CONT).unwrap();
    terminal.sees("+ new");
}

#[test]
fn a_diff_that_cannot_be_read_and_one_with_nothing_in_it() {
    let world = shop("");
    world.shell("echo new > a.txt", &["--review"]).exits(0);
    world.muster(&["task", "resume", "1", "true", "--review"]).exits(0);
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("+ new");
    terminal.press(&format!("{REVIEW}L"));
    terminal.looks_like("diff-empty");
    terminal.press("\t");
    terminal.looks_like("verify-empty");
    terminal.quit();
    let sql = format!("UPDATE tasks SET record = json_set(record, '$.change.head', '{}')", "1".repeat(40));
    world.database().execute(&sql, []).unwrap();
    let mut terminal = world.open(&["--resume", "1"]);
    terminal.sees("Diff ·");
    terminal.press(REVIEW);
    terminal.looks_like("diff-error");
    world.put_home("muster/memory.db", "damaged, ".repeat(500));
    terminal.press("\x18k");
    terminal.sees("not a database");
}

#[test]
fn several_agents() {
    let (world, gate) = (shop(""), Gate::default());
    let question = call("ask", json!({"question": "Which separator?", "choices": ["Comma", "Semicolon"]}));
    world.model.script(
        "Rounding",
        [
            vec![call("bash", json!({"command": "cargo add rust_decimal", "network": true}))],
            vec![text("Then without."), gate.wait(), question],
        ],
    );
    world.model.script("Export", [vec![text("The loop stops early."), Gate::default().wait()]]);
    world.model.script("totals", [vec![text("One task for each."), delegate("Rounding"), delegate("Export")]]);
    let mut terminal = world.open(&["totals"]);
    ["stops early", "^y answer"].iter().for_each(|part| terminal.sees(part));
    terminal.looks_like("approval");
    terminal.answer("wants to use the network", "n");
    terminal.sees("Then without.");
    terminal.say("/wall");
    terminal.looks_like("wall");
    gate.open();
    terminal.sees("^y answer");
    terminal.press(&format!("/wall\r{ANSWER}"));
    terminal.looks_like("question");
}

#[test]
fn a_race() {
    let world = shop("checks.test = 'grep -q round src/total.rs'");
    world.model.script("model right", [vec![mend()]]);
    world.model.script("model wrong", [vec![Step::Status(400, "", "No such model".into())]]);
    let mut terminal = world.open(&[]);
    terminal.say("/race mock/right,mock/wrong mend the totals");
    terminal.sees("✓ verified");
    terminal.press("\t\t\t");
    terminal.looks_like("race");
}

#[test]
fn memory_and_personas() {
    let world = shop("memory.embedder = ''");
    let mut terminal = world.open(&[]);
    terminal.say("/memory");
    terminal.looks_like("memory-empty");
    world.sh("for n in $(seq 30); do muster memory add \"Fact $n is so long that it takes more than the one line which the list has for it\"; done");
    world.sh("muster memory add 'Ask before pushing' --kind principle --everywhere; muster memory correct 30 'Cents are integers'");
    terminal.press("i/memory\r");
    terminal.sees("Cents are integers");
    terminal.press("j");
    terminal.looks_like("memory-overflow");
    terminal.press("i");
    visit(&mut terminal, "/persona\r", "Personas", "personas");
    visit(&mut terminal, "/persona daily\r", "1/4", "introduction");
    terminal.say("/summary");
    terminal.looks_like("summary-empty");
}
