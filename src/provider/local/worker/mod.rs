//! The process that runs llama.cpp. An abort there, or running out of memory, ends nothing else.

mod batches;
mod cache;
mod drafter;
mod embeddings;
mod family;
mod grammar;
mod job;
mod lexicon;
mod load;
mod needs;
mod reader;
mod sampler;
mod shelf;
mod template;
mod threads;

use super::wire::{Commission, News, Order, Report};
use crate::protocol::{Error, ErrorKind, Result};
use llama_cpp_sys_2 as sys;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// The first argument that makes the binary a worker.
pub const ARGUMENT: &str = "--model-worker";
/// What GPU drivers and OpenMP read. A worker gets no other variable, and so no key.
const VARIABLES: [&str; 10] = ["CUDA_", "GGML_", "VK_", "MESA_", "OMP_", "GOMP_", "LD_", "DYLD_", "XDG_", "HOME"];

static IS_DISMISSED: AtomicBool = AtomicBool::new(false);
/// The first of llama.cpp's errors since one was last taken. It names the cause, and the later ones its effects.
static COMPLAINT: Mutex<Option<String>> = Mutex::new(None);

pub fn command(program: &Path) -> Command {
    let is_passed = |name: &OsStr| VARIABLES.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()));
    let mut command = Command::new(program);
    // Threads that spin for long lose most of their speed beside a build.
    command.arg(ARGUMENT).env_clear().env("GOMP_SPINCOUNT", "1000");
    command.envs(std::env::vars_os().filter(|(name, _)| is_passed(name)));
    command
}

pub fn main() {
    if let Err(error) = work() {
        report((None, News::Failed(error.kind(ErrorKind::Agent))));
    }
}

fn work() -> Result<()> {
    // SAFETY: the callback is a plain function, and the mask is a number.
    unsafe {
        sys::llama_log_set(Some(log), std::ptr::null_mut());
        libc::umask(0o077);
    }
    // If memory runs out, this is the process to end.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    let mut first = String::new();
    std::io::stdin().read_line(&mut first)?;
    let commission = serde_json::from_str(&first)?;
    let (is_import, (sender, orders)) = (matches!(commission, Commission::Import { .. }), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        let mut orders = std::io::stdin().lines().map_while(|line| serde_json::from_str::<Order>(&line.ok()?).ok());
        orders.try_for_each(|order| sender.send(order)).ok();
        IS_DISMISSED.store(true, Ordering::Relaxed);
        if is_import {
            std::process::exit(1);
        }
    });
    match commission {
        Commission::Import { folder, file, quant } => super::import::import(&folder, &file, quant.as_deref()),
        Commission::Inspect(file) => {
            let header = super::gguf::Header::read(&file).ok_or_else(|| Error::new(complaint()))?;
            header.is_embedder().then(|| report((None, News::Embeds)));
            Ok(())
        }
        Commission::Serve(load) => load::serve(&load, &orders),
    }
}

fn report(report: Report) {
    let line = serde_json::to_string(&report).expect("it is plain data") + "\n";
    std::io::stdout().write_all(line.as_bytes()).ok();
}

pub(super) fn complaint() -> String {
    let taken = COMPLAINT.lock().expect("a panic ends the process").take().unwrap_or("llama.cpp gave no reason".into());
    // It begins with the name of a function.
    taken.split_once(": ").filter(|(name, _)| !name.contains(' ')).map_or(&*taken, |(_, rest)| rest).trim().into()
}

unsafe extern "C" fn log(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    if level == sys::GGML_LOG_LEVEL_ERROR {
        // SAFETY: llama.cpp passes a terminated string.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        COMPLAINT.lock().expect("a panic ends the process").get_or_insert(text.into());
    }
}
