//! The output of pytest and of unittest.

use super::{Reading, sections};
use std::collections::HashSet;

pub fn pytest(output: &str) -> Option<Reading> {
    let summary = pattern!(r"(?m)^(?:=+ )?((?:\d+ [a-z ]+?,? )+|no tests ran )in [\d.]+s\b");
    let mut reading = Reading::default();
    summary.find(output)?;
    summary.captures_iter(output).for_each(|summary| reading.count(&summary[1]));
    let stories = sections(output, pattern!(r"(?m)^(?:_+ (.+?) _+|=+ .* =+)$"));
    let line =
        pattern!(r"(?m)^(?:FAILED|ERROR|SUBFAILED(\(.*?\)|\[.*?\])) ([^\s\[]+\.\w+[^\s\[]*(?:\[.*?\])?)(?: - |$)");
    for found in line.captures_iter(output) {
        let name = format!("{}{}", &found[2], found.get(1).map_or(String::new(), |case| format!(" {}", case.as_str())));
        let title = name.split_once("::").map_or(name.clone(), |(_, test)| test.replace("::", "."));
        let story = stories.iter().find(|(heading, _)| heading.get(1).is_some_and(|it| it.as_str().ends_with(&title)));
        let file = name.split("::").next().unwrap_or_default();
        reading.fail("", &name, &format!("{} {file}:1", story.map_or("", |(_, story)| story)));
    }
    reading.tests.is_cut_short = pattern!(r"(?m)^!+ (stopping after|Interrupted)").is_match(output);
    Some(reading)
}

pub fn unittest(output: &str) -> Option<Reading> {
    let summary = pattern!(r"(?m)^Ran (\d+) tests? in .*\n\n(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?");
    let mut reading = Reading::default();
    summary.find(output)?;
    // One test can fail several times, in its subtests.
    let mut failed = HashSet::new();
    for (heading, story) in
        sections(output, pattern!(r"(?m)^=+\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \((\S+)\)(.*)"))
    {
        // Before Python 3.11 the brackets hold the class alone.
        let test = format!("{}.{}", heading[2].trim_end_matches(&format!(".{}", &heading[1])), &heading[1]);
        reading.fail("", &format!("{test}{}", &heading[3]), story);
        failed.insert(test);
    }
    for found in summary.captures_iter(output) {
        reading.add("passed", &found[1]);
        let counts = found.get(2).map_or("", |counts| counts.as_str());
        pattern!(r"(?:skipped|expected failures)=(\d+)")
            .captures_iter(counts)
            .for_each(|count| reading.add("skipped", &count[1]));
    }
    let tests = &mut reading.tests;
    tests.failed = failed.len() as u32;
    tests.passed = tests.passed.saturating_sub(tests.failed).saturating_sub(tests.skipped);
    Some(reading)
}
