//! The output of `cargo test` and of nextest.

use super::{Reading, sections};

pub fn cargo(output: &str) -> Option<Reading> {
    let mut reading = Reading::default();
    // nextest shows each failing test's own run indented, so none of these patterns matches there.
    let summaries: Vec<_> = pattern!(r"(?m)^test result: \w+\. (.*)").captures_iter(output).collect();
    summaries.first()?;
    summaries.iter().for_each(|summary| reading.count(&summary[1]));
    let target = pattern!(r"(?m)\A|^ +(?:Running .*[/(]([\w-]+)-[0-9a-f]{16}|Doc-tests (\S+))");
    for (heading, text) in sections(output, target) {
        let suite = heading.get(1).or(heading.get(2)).map_or("", |name| name.as_str());
        let stories = sections(text, pattern!(r"(?m)^---- (.*) stdout ----$"));
        let lists = pattern!(r"(?m)^failures:\n((?:    .*\n)+)\ntest result").captures_iter(text);
        for name in lists.filter_map(|list| list.get(1)).flat_map(|list| list.as_str().lines()).map(str::trim) {
            let story = stories.iter().find(|(heading, _)| heading[1] == *name).map_or("", |(_, story)| story);
            // A documentation test is named by a line that moves with every edit above it.
            match pattern!(r"^((\S+) - .*?) ?\(line (\d+)\)").captures(name) {
                Some(doc) => reading.fail(suite, &doc[1], &format!("{}:{}", &doc[2], &doc[3])),
                None => reading.fail(suite, name, story),
            }
        }
        // A test that aborts takes the rest of its binary with it.
        reading.tests.is_cut_short |=
            text.contains("process didn't exit successfully") && !text.contains("test result");
    }
    let has_gone_on = pattern!(r"(?m)^error: \d+ targets? failed").is_match(output);
    reading.tests.is_cut_short |= output.contains("error: test failed, to rerun pass") && !has_gone_on;
    Some(reading)
}

pub fn nextest(output: &str) -> Option<Reading> {
    let summary = pattern!(r"(?m)^ +Summary \[.*\] (\d+/)?\d+ tests? run: (.*)").captures(output)?;
    let mut reading = Reading::default();
    reading.count(&summary[2]);
    reading.tests.is_cut_short = summary.get(1).is_some();
    let status = pattern!(r"(?m)^ +(?:TRY \d+ )?([A-Z+-]+) \[.*?\] (?:\([^)]*\) )?(\S+) (.+)$");
    let (run, recap) = output.split_at(summary.get_match().start());
    let stories = sections(run, status);
    for line in
        status.captures_iter(recap).filter(|line| !["PASS", "FLAKY", "SLOW", "LEAK", "SKIP"].contains(&&line[1]))
    {
        let story = stories.iter().rfind(|(heading, _)| heading[2] == line[2] && heading[3] == line[3]);
        reading.fail(&line[2], &line[3], story.map_or("", |(_, story)| story));
    }
    Some(reading)
}
