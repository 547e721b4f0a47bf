//! The workstation in a pseudo-terminal, read through a terminal emulator.

use super::{MUSTER, World, eventually};
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

pub const ESC: &str = "\x1b";
pub const QUIT: &str = "\x11";
pub const NEW: &str = "\x0e";
pub const NEXT_TASK: &str = "\x07";
pub const REVIEW: &str = "\x12";
pub const THINKING: &str = "\x14";
pub const ANSWER: &str = "\x19";
pub const PAGE_UP: &str = "\x1b[5~";

pub struct Terminal {
    pub emulator: Arc<Mutex<vt100::Parser>>,
    raw: Arc<Mutex<Vec<u8>>>,
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
}

impl World {
    pub fn open(&self, arguments: &[&str]) -> Terminal {
        self.open_sized(160, 45, arguments)
    }

    pub fn open_sized(&self, cols: u16, rows: u16, arguments: &[&str]) -> Terminal {
        self.open_program(&MUSTER, cols, rows, arguments)
    }

    pub fn open_program(&self, program: &str, cols: u16, rows: u16, arguments: &[&str]) -> Terminal {
        let pty = portable_pty::native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(program);
        command.env_clear();
        self.variables.iter().for_each(|(name, value)| command.env(name, value));
        command.cwd(&self.project);
        command.args(arguments);
        let child = pty.slave.spawn_command(command).unwrap();
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(rows.try_into().unwrap(), cols.try_into().unwrap(), 0)));
        let raw = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shared, sent) = (pty.master.try_clone_reader().unwrap(), emulator.clone(), raw.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shared.lock().unwrap().process(&buffer[..length]);
                sent.lock().unwrap().extend(&buffer[..length]);
            }
        });
        let terminal =
            Terminal { emulator, raw, child, keyboard: pty.master.take_writer().unwrap(), master: pty.master };
        terminal.sees("muster");
        terminal
    }
}

impl Terminal {
    pub fn text(&self) -> String {
        let emulator = self.emulator.lock().unwrap();
        emulator.screen().rows(0, u16::MAX).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn sees(&self, part: &str) {
        eventually(|| self.text().contains(part), || format!("{part:?} never showed:\n{}", self.text()));
    }

    #[track_caller]
    pub fn loses(&self, part: &str) {
        eventually(|| !self.text().contains(part), || format!("{part:?} never left:\n{}", self.text()));
    }

    /// For what an emulator does not show.
    #[track_caller]
    pub fn receives(&self, bytes: &str) {
        eventually(
            || String::from_utf8_lossy(&self.raw.lock().unwrap()).contains(bytes),
            || format!("{bytes:?} never came"),
        );
    }

    /// Over a long run, the bytes that [`Self::receives`] looks through would fill the memory.
    pub fn forget_output(&self) {
        self.raw.lock().unwrap().clear();
    }

    /// The cell where `part` starts, on the row that shows `line`.
    pub fn cell_at(&self, line: &str, part: &str) -> vt100::Cell {
        let text = self.text();
        let (row, line) = text.lines().enumerate().find(|(_, row)| row.contains(line)).expect("the line is on screen");
        let column = line[..line.find(part).unwrap()].chars().count();
        self.emulator.lock().unwrap().screen().cell(row as u16, column as u16).unwrap().clone()
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// For a program that may not be reading yet, and that takes keys in a burst for a paste.
    #[track_caller]
    pub fn types(&mut self, text: &str) {
        let has_typed = |terminal: &mut Self| {
            terminal.press(&format!("\x15{text}"));
            terminal.has_within(text, 3)
        };
        assert!((0..10).any(|_| has_typed(self)), "{text:?} never showed:\n{}", self.text());
    }

    pub fn has_within(&self, part: &str, seconds: u64) -> bool {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(seconds);
        eventually(|| self.text().contains(part) || std::time::Instant::now() > deadline, String::new);
        self.text().contains(part)
    }

    pub fn say(&mut self, line: &str) {
        self.press(&format!("{line}\r"));
    }

    /// Runs a slash command, and confirms the dialog that shows `question`.
    #[track_caller]
    pub fn confirm(&mut self, command: &str, question: &str) {
        self.confirm_key(&format!("{command}\r"), question);
    }

    #[track_caller]
    pub fn confirm_key(&mut self, key: &str, question: &str) {
        self.press(key);
        self.sees(question);
        self.press("\r");
        self.loses(question);
    }

    /// Focuses the request that shows `part`, and presses `key` once the card takes answers.
    #[track_caller]
    pub fn answer(&mut self, part: &str, key: &str) {
        self.sees(part);
        self.sees("^y answer");
        self.press(ANSWER);
        self.sees("esc later");
        self.press(key);
        self.loses("esc later");
    }

    /// Waits until no task is working.
    #[track_caller]
    pub fn rests(&self) {
        self.sees("Message task");
        self.loses("esc stop");
    }

    pub fn resize(&self, cols: u16, rows: u16) {
        self.emulator.lock().unwrap().screen_mut().set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    /// Kills both of its processes at once. Otherwise the hang-up can reach the second first, and it stops in good order.
    pub fn crash(&self) {
        self.signal_both(rustix::process::Signal::KILL);
    }

    /// Returns once every thread has stopped, which on a busy machine is well after the signal.
    pub fn suspend(&self, world: &World) {
        // It must not stop in the middle of a write.
        let database = world.database();
        database.execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").unwrap();
        self.signal_both(rustix::process::Signal::STOP);
        let states = || {
            let threads = std::process::Command::new("ps").args(["-eLo", "pgid=,state="]).output().unwrap().stdout;
            let group = format!("{} ", self.pid().as_raw_pid());
            String::from_iter(String::from_utf8_lossy(&threads).lines().filter_map(|it| it.trim().strip_prefix(&group)))
        };
        // One that was starting a program stays in `D`, waiting for its stopped child.
        eventually(|| Some(states()).is_some_and(|all| all.contains('T') && !all.contains(['R', 'S'])), states);
    }

    pub fn resume(&self) {
        self.signal_both(rustix::process::Signal::CONT);
    }

    fn signal_both(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process_group(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn ends(&mut self) -> u32 {
        let emulator = self.emulator.clone();
        let failure = || format!("the workstation did not end:\n{}", emulator.lock().unwrap().screen().contents());
        eventually(|| self.child.try_wait().unwrap().is_some(), failure);
        self.child.wait().unwrap().exit_code()
    }

    #[track_caller]
    pub fn quit(&mut self) {
        self.press(QUIT);
        // A turn's last words show a moment before it ends.
        let has_ended = || {
            if self.text().contains("and quit?") {
                self.press(ESC);
                self.loses("and quit?");
                self.press(QUIT);
            }
            self.child.try_wait().unwrap().is_some()
        };
        eventually(has_ended, || "the workstation did not quit".into());
        assert_eq!(self.ends(), 0);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.child.kill().ok();
        }
    }
}
