//! The model's worker process, spoken to directly. The benchmark uses this too.

use muster::embedded::wire::{Ask, Commission, News, Order, Piece, Report, Turn};
use muster::embedded::{Amount, Load, LocalTable, Pace, Preamble, Usage, worker};
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

pub struct Worker {
    child: Child,
    reports: Lines<BufReader<ChildStdout>>,
}

#[derive(Clone, Debug, Default)]
pub struct Said {
    pub text: String,
    pub usage: Usage,
    pub pace: Option<Pace>,
    pub first_token: Duration,
}

pub fn greedy() -> LocalTable {
    LocalTable {
        temperature: Some(Amount(0.0)),
        draft: true,
        unload_after: 600,
        saved_states_gb: Amount(1.0),
        ..LocalTable::default()
    }
}

/// `said` alternates between the user and the model.
pub fn ask(conversation: i64, system: &str, said: &[&str], max_output: u64) -> Ask {
    let turn = |(index, text): (usize, &&str)| match index % 2 {
        0 => Turn::User(text.to_string()),
        _ => Turn::Reply { thinking: String::new(), text: text.to_string(), calls: Vec::new() },
    };
    let (preamble, turns) =
        (Preamble { system: system.into(), tools: Vec::new() }, said.iter().enumerate().map(turn).collect());
    Ask { conversation, preamble, turns, max_output: Some(max_output), ..Ask::default() }
}

impl Worker {
    pub fn start(file: &Path, shelf: &Path, table: LocalTable) -> Self {
        let mut command = worker::command(env!("CARGO_BIN_EXE_muster").as_ref());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut worker = Self { reports: BufReader::new(child.stdout.take().unwrap()).lines(), child };
        worker.send(&[Commission::Serve(Load { file: file.into(), shelf: shelf.into(), table })]);
        worker
    }

    pub fn one(&mut self, ask: Ask) -> Said {
        self.all([ask]).remove(0)
    }

    /// All at once.
    pub fn all(&mut self, asks: impl IntoIterator<Item = Ask>) -> Vec<Said> {
        let (orders, started) =
            (Vec::from_iter((0..).zip(asks).map(|(id, ask)| Order::Ask(id, ask.into()))), Instant::now());
        self.send(&orders);
        let (mut all, mut open) = (vec![Said::default(); orders.len()], orders.len());
        while open > 0 {
            let (id, news): Report =
                serde_json::from_str(&self.reports.next().expect("the worker ended").unwrap()).unwrap();
            let said = &mut all[id.unwrap_or(0) as usize];
            match news {
                News::Piece(Piece::Text(text)) => said.text += &text,
                News::Pace(pace @ Pace::Writing { .. }) if said.pace.replace(pace).is_none() => {
                    said.first_token = started.elapsed()
                }
                News::Done { usage, .. } => (said.usage, open) = (usage, open - 1),
                News::Failed(error) => panic!("{error}"),
                _ => {}
            }
        }
        all
    }

    fn send(&mut self, messages: &[impl serde::Serialize]) {
        let lines = String::from_iter(messages.iter().map(|it| serde_json::to_string(it).unwrap() + "\n"));
        self.child.stdin.as_ref().unwrap().write_all(lines.as_bytes()).unwrap();
    }
}

/// It saves its conversations first.
impl Drop for Worker {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}
