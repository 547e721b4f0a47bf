//! A program in a pseudo-terminal. While a clock runs, its output is only stamped; the emulator reads it afterwards.

use crate::support::{World, eventually};
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};
use std::io::{Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

const SIZE: (u16, u16) = (45, 160);
/// What programs ask a terminal as they start, and what xterm would say.
const ANSWERS: [(&str, &str); 5] = [
    ("\x1b[6n", "\x1b[1;1R"),
    ("\x1b]10;?", "\x1b]10;rgb:d0d0/d0d0/d0d0\x1b\\"),
    ("\x1b]11;?", "\x1b]11;rgb:1010/1010/1010\x1b\\"),
    ("\x1b[?u", "\x1b[?0u"),
    ("\x1b[c", "\x1b[?62;22c"),
];

pub struct Probe {
    pub started: Instant,
    /// Each state of the screen so far, with when its last byte came.
    pub frames: Vec<(Instant, String)>,
    pub bytes: usize,
    output: mpsc::Receiver<(Instant, Vec<u8>)>,
    emulator: vt100::Parser,
    is_mid_update: bool,
    keyboard: Arc<Mutex<Box<dyn Write + Send>>>,
    master: Box<dyn MasterPty + Send>,
    _child: Box<dyn Child + Send + Sync>,
}

impl Probe {
    pub fn open(world: &World, words: &[&str]) -> Self {
        let pty = portable_pty::native_pty_system()
            .openpty(PtySize { rows: SIZE.0, cols: SIZE.1, ..PtySize::default() })
            .unwrap();
        let mut command = CommandBuilder::from_argv(words.iter().map(Into::into).collect());
        command.env_clear();
        world.variables.iter().for_each(|(name, value)| command.env(name, value));
        command.env("COLORTERM", "truecolor");
        command.cwd(&world.project);
        let (mut reader, keyboard) =
            (pty.master.try_clone_reader().unwrap(), Arc::new(Mutex::new(pty.master.take_writer().unwrap())));
        let ((stamped, output), answering) = (mpsc::channel(), keyboard.clone());
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let (at, bytes) = (Instant::now(), &buffer[..length]);
                for (_, answer) in
                    ANSWERS.iter().filter(|(query, _)| memchr::memmem::find(bytes, query.as_bytes()).is_some())
                {
                    answering.lock().unwrap().write_all(answer.as_bytes()).ok();
                }
                stamped.send((at, bytes.to_vec())).ok();
            }
        });
        let (started, child) = (Instant::now(), pty.slave.spawn_command(command).unwrap());
        let emulator = vt100::Parser::new(SIZE.0.try_into().unwrap(), SIZE.1.try_into().unwrap(), 0);
        Self {
            started,
            frames: Vec::new(),
            bytes: 0,
            output,
            emulator,
            is_mid_update: false,
            keyboard,
            master: pty.master,
            _child: child,
        }
    }

    pub fn press(&self, keys: &str) -> Instant {
        let at = Instant::now();
        self.keyboard.lock().unwrap().write_all(keys.as_bytes()).unwrap();
        at
    }

    pub fn replay(&mut self) {
        for (at, bytes) in self.output.try_iter() {
            self.bytes += bytes.len();
            self.emulator.process(&bytes);
            let [begun, ended] =
                ["\x1b[?2026h", "\x1b[?2026l"].map(|mark| memchr::memmem::rfind(&bytes, mark.as_bytes()));
            self.is_mid_update = if begun == ended { self.is_mid_update } else { begun > ended };
            let text = (!self.is_mid_update).then(|| self.emulator.screen().contents());
            self.frames.extend(
                text.filter(|text| self.frames.last().is_none_or(|(_, last)| last != text)).map(|text| (at, text)),
            );
        }
    }

    /// Milliseconds from `since` until the screen first passed `test`.
    #[track_caller]
    pub fn until(&mut self, since: Instant, test: impl Fn(&str) -> bool) -> f64 {
        let deadline = Instant::now() + Duration::from_secs(300);
        loop {
            // Emulating takes a core that the program could use.
            std::thread::sleep(Duration::from_millis(150));
            self.replay();
            if let Some((at, _)) = self.frames.iter().find(|(at, text)| *at >= since && test(text)) {
                return (*at - since).as_secs_f64() * 1000.0;
            }
            assert!(Instant::now() < deadline, "it never showed:\n{}", self.emulator.screen().contents());
        }
    }

    #[track_caller]
    pub fn sees(&mut self, since: Instant, part: &str) -> f64 {
        self.until(since, |text| text.contains(part))
    }

    /// Presses Z from the moment that the terminal is raw. Returns when the first showed, and leaves the line empty.
    pub fn ready(&mut self) -> f64 {
        while self.master.get_termios().is_none_or(|modes| modes.local_flags.bits() & libc::ICANON != 0) {
            std::thread::sleep(Duration::from_micros(200));
        }
        while !self.frames.iter().any(|(_, text)| typed(text) > 0) {
            self.press("Z");
            std::thread::sleep(Duration::from_millis(50));
            self.replay();
            assert!(self.started.elapsed().as_secs() < 60, "no key showed:\n{}", self.emulator.screen().contents());
        }
        let ready = self.until(self.started, |text| typed(text) > 0);
        self.clear();
        ready
    }

    pub fn clear(&mut self) {
        while let count @ 1.. =
            (std::thread::sleep(Duration::from_millis(150)), self.replay(), typed(&self.emulator.screen().contents())).2
        {
            (0..count).for_each(|_| (self.press("\x7f"), std::thread::sleep(Duration::from_millis(10))).1);
            assert!(self.started.elapsed().as_secs() < 120, "the line would not clear");
        }
    }

    /// An Enter right behind the text would be taken for part of a paste.
    pub fn say(&mut self, text: &str) -> Instant {
        self.press(text);
        std::thread::sleep(Duration::from_millis(400));
        self.press("\r")
    }

    /// Types for that long, at uneven gaps that no frame timer can lock on to. `quiet` follows. Returns each key's delay.
    pub fn echoes(&mut self, seconds: f64, quiet: impl FnOnce()) -> Vec<f64> {
        let (began, mut sent) = (Instant::now(), Vec::new());
        while began.elapsed().as_secs_f64() < seconds {
            sent.push(self.press("Z"));
            std::thread::sleep(Duration::from_millis(fastrand::u64(40..80)));
        }
        quiet();
        self.until(began, |text| typed(text) >= sent.len());
        let counts =
            Vec::from_iter(self.frames.iter().filter(|(at, _)| *at >= began).map(|(at, text)| (*at, typed(text))));
        let delay =
            |(before, key): (usize, &Instant)| counts.iter().find(|(_, count)| *count > before).unwrap().0 - *key;
        sent.iter().enumerate().map(delay).map(|delay| delay.as_secs_f64() * 1000.0).collect()
    }
}

/// The letters in words that are all Z.
fn typed(screen: &str) -> usize {
    let words = screen.split(|letter: char| !letter.is_ascii_alphanumeric());
    words.filter(|word| word.bytes().all(|letter| letter == b'Z')).map(str::len).sum()
}

/// This process's descendants, each with its CPU seconds and those of the children that it has waited for.
fn descendants() -> Vec<(i32, f64)> {
    let read = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields =
            Vec::from_iter(stat.rsplit_once(") ")?.1.split(' ').map(|field| field.parse::<i32>().unwrap_or(0)));
        Some((
            entry.file_name().to_str()?.parse::<i32>().ok()?,
            fields[1],
            f64::from(fields[11..15].iter().sum::<i32>()) / 100.0,
        ))
    };
    let (all, mut found) = (Vec::from_iter(std::fs::read_dir("/proc").unwrap().flatten().filter_map(read)), Vec::new());
    let mut parents = vec![std::process::id() as i32];
    while let Some(parent) = parents.pop() {
        for (pid, _, seconds) in all.iter().filter(|(_, of, _)| *of == parent) {
            parents.push(*pid);
            found.push((*pid, *seconds));
        }
    }
    found
}

pub fn cpu_seconds() -> f64 {
    descendants().iter().map(|(_, seconds)| seconds).sum()
}

/// `field` is one of `smaps_rollup`, summed over the descendants.
pub fn memory_mib(field: &str) -> f64 {
    let kib = |(pid, _): &(i32, f64)| {
        let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        rollup.lines().find_map(|line| {
            line.strip_prefix(field)?.strip_prefix(':')?.trim_end_matches("kB").trim().parse::<f64>().ok()
        })
    };
    descendants().iter().filter_map(kib).sum::<f64>() / 1024.0
}

/// Gently first, since some programs start otherwise after a crash.
pub fn end_all() {
    use rustix::process::{Pid, Signal, WaitOptions};
    let (began, signal) = (Instant::now(), |signal| {
        descendants()
            .iter()
            .for_each(|(pid, _)| _ = rustix::process::kill_process(Pid::from_raw(*pid).unwrap(), signal))
    });
    signal(Signal::TERM);
    let is_over = || {
        (began.elapsed().as_secs() >= 3).then(|| signal(Signal::KILL));
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        descendants().is_empty()
    };
    eventually(is_over, || "a process would not end".into());
}
