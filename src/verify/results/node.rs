//! The output of jest, vitest, mocha and Node's own runner.

use super::{Reading, sections};
use regex::Regex;

/// Absent unless there is a summary, whose first group holds the counts.
fn summed(output: &str, summary: &Regex) -> Option<Reading> {
    let mut reading = Reading::default();
    summary.find(output)?;
    summary.captures_iter(output).for_each(|found| reading.count(&found[1]));
    Some(reading)
}

pub fn jest(output: &str) -> Option<Reading> {
    let mut reading = summed(output, pattern!(r"(?m)^(Tests: +\d.*|No tests found)"))?;
    let run = output.split("Summary of all failing tests").next()?;
    for (heading, text) in sections(run, pattern!(r"(?m)^ ?(PASS|FAIL) +(.+?)(?: \([\d.]+ s\))?$")) {
        let failures = sections(text, pattern!(r"(?m)^  ● (.+)$"));
        for (name, story) in failures.iter().filter(|(name, _)| heading[1] == *"FAIL" && name[1] != *"Console") {
            let (file, is_whole) = (&heading[2], name[1] == *"Test suite failed to run");
            reading.fail(file, if is_whole { file } else { &name[1] }, &format!("{story} {file}:1"));
        }
    }
    reading.tests.is_cut_short = pattern!(r"(?m)^Test Suites: .*\d+ of \d+ total").is_match(output);
    Some(reading)
}

pub fn vitest(output: &str) -> Option<Reading> {
    let mut reading = summed(output, pattern!(r"(?m)^( +Tests  (?:\d|no tests).*|No test files found)"))?;
    for (heading, story) in sections(output, pattern!(r"(?m)^ FAIL  (.+?)(?: > (.+)| \[ .* \])$")) {
        let (file, name) = (&heading[1], heading.get(2).map(|name| name.as_str()));
        reading.fail(file, name.unwrap_or(file), &format!("{story} {file}:1"));
    }
    for (heading, story) in
        sections(output, pattern!(r"(?m)^⎯+ (?:Unhandled (?:Rejection|Error)|Uncaught Exception) ⎯+\n(.*)"))
    {
        reading.fail("unhandled", &heading[1], story);
    }
    Some(reading)
}

/// As TAP, which is the default for a pipe up to Node 22, or in its `spec` form. tape ends alike.
pub fn built_in(output: &str) -> Option<Reading> {
    let mut reading = Reading::default();
    pattern!(r"(?m)^[#ℹ] tests \d+$").find(output)?;
    pattern!(r"(?m)^[#ℹ] (\w+) +(\d+)$").captures_iter(output).for_each(|found| reading.add(&found[1], &found[2]));
    for (heading, story) in sections(output, pattern!(r"(?m)^ *(not )?ok \d+ (?:- )?(.*)$")) {
        if heading.get(1).is_some() && !story.contains("subtestsFailed") && !heading[2].contains("# TODO") {
            // tape names an assertion only by its kind, so its line must tell it from the others.
            let of_tape = || pattern!(r"(?m)^ +at: .*/(.*?:\d+):\d+\)?$").captures(story);
            let file = pattern!(r"location: '.*/(.*?):").captures(story).or_else(of_tape);
            reading.fail(file.as_ref().map_or("", |file| &file[1]), &heading[2], story);
        }
    }
    for (heading, story) in sections(output, pattern!(r"(?m)^test at (.*?):\d+:\d+\n✖ (.*) \([\d.]+ms\)$")) {
        reading.fail(&heading[1], &heading[2], story);
    }
    Some(reading)
}

pub fn mocha(output: &str) -> Option<Reading> {
    let summary = pattern!(r"(?m)^  (\d+ passing \(\d+\w+\)(?:\n  \d+ (?:pending|failing))*)");
    let mut reading = summed(output, summary)?;
    let recap = &output[summary.find(output)?.end()..];
    for (heading, story) in sections(recap, pattern!(r"(?m)^  \d+\) ((?:.+\n)*?.+):$")) {
        reading.fail("", &Vec::from_iter(heading[1].lines().map(str::trim)).join(" "), story);
    }
    Some(reading)
}
