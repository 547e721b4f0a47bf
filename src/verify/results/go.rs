//! The output of `go test -v`. A test with subtests counts as those.

use super::Reading;

pub fn read(output: &str) -> Option<Reading> {
    let package = pattern!(r"(?m)^(ok  |FAIL|\?   )\t(\S+)(.*)$");
    let result = pattern!(r"(?m)^ *--- (PASS|FAIL|SKIP): (\S+) \(");
    let (mut reading, mut start) = (Reading::default(), 0);
    // Without -v, a package that passes says nothing of its tests.
    let is_verbose = output.contains("=== RUN") || !package.captures_iter(output).any(|end| has_passed_tests(&end));
    package.find(output).filter(|_| is_verbose)?;
    for end in package.captures_iter(output) {
        let text = &output[std::mem::replace(&mut start, end.get_match().end())..end.get_match().start()];
        let results: Vec<_> = result.captures_iter(text).collect();
        let before = reading.tests.failures.len();
        for (index, found) in results.iter().enumerate() {
            let below = format!("{}/", &found[2]);
            let mut subtests = results[index + 1..].iter().take_while(|next| next[2].starts_with(&below)).peekable();
            if subtests.peek().is_some() && (found[1] != *"FAIL" || subtests.any(|next| next[1] == *"FAIL")) {
                continue;
            }
            reading.add(&found[1].to_lowercase(), "1");
            if found[1] == *"FAIL" {
                let begins = text.find(&format!("=== RUN   {}\n", &found[2])).unwrap_or(found.get_match().start());
                reading.fail(&end[2], &found[2], &text[begins..]);
            }
        }
        if end[1] == *"FAIL" && reading.tests.failures.len() == before {
            let errors = output.find(&format!("# {}", &end[2])).map_or(text, |start| &output[start..]);
            reading.fail(&end[2], &end[2], errors);
        }
        reading.tests.is_cut_short |= end[1] == *"FAIL" && text.contains("\npanic: ");
    }
    Some(reading)
}

fn has_passed_tests(end: &regex::Captures) -> bool {
    end[1] == *"ok  " && !end[3].contains("no tests to run")
}
