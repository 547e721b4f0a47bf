//! `make bench`: each speed target, measured from outside the release binary. `docs/performance.md` has the method.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

mod commands;
mod hosts;
mod inputs;
mod order;
mod probe;
mod scale;
mod screen;

use std::time::Instant;

const PARTS: [&str; 4] = ["screen", "hosts", "scale", "commands"];

fn main() {
    // `cargo test --all-targets` would run it on the debug build.
    if std::env::var_os("MUSTER_BINARY").is_none() {
        return eprintln!("Run this with `make bench`.");
    }
    if std::env::args().nth(1).is_some_and(|word| word == "order") {
        return order::run();
    }
    let (parts, peers): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| PARTS.iter().any(|part| word.starts_with(part)));
    // Whatever a program leaves running stays among this one's descendants, and is counted.
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    for part in if parts.is_empty() { PARTS.map(String::from).into() } else { parts } {
        let (part, only) = part.split_once(':').unwrap_or((&part, ""));
        match part {
            "screen" => screen::run(&peers, only),
            "hosts" => hosts::run(),
            "scale" => scale::run(only),
            _ => commands::run(only),
        }
    }
}

fn millis<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(share * values.len() as f64).ceil() as usize - 1]
}

fn median(runs: usize, measure: impl FnMut() -> f64) -> f64 {
    percentile(std::iter::repeat_with(measure).take(runs), 0.5)
}

/// To about three digits.
fn figure(value: f64) -> String {
    format!("{value:.0$}", if value < 1.0 { 2 } else { usize::from(value < 100.0) })
}

fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// A row for a figure that should be at most `target`.
fn row(work: &str, measured: f64, target: f64, baseline: &str) {
    println!(
        "| {work} | {} | {}{} | {baseline} |",
        figure(measured),
        figure(target),
        if measured > target { ", missed" } else { "" }
    );
}
