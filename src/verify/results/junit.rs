//! JUnit XML, which most other runners can write.

use super::{Files, Reading, combine};
use crate::protocol::Tests;
use roxmltree::{Document, Node};

/// Absent unless one of the documents is such a report.
pub fn read(documents: &[String], files: &Files) -> Option<Tests> {
    combine(documents.iter().filter_map(|text| Some(("", report(text)?))), files)
}

fn report(text: &str) -> Option<Reading> {
    let document = Document::parse(text).ok()?;
    document.root_element().tag_name().name().strip_prefix("testsuite")?;
    let mut reading = Reading::default();
    for case in document.descendants().filter(|node| node.has_tag_name("testcase")) {
        let child = |names: &[&str]| case.children().find(|node: &Node| names.contains(&node.tag_name().name()));
        let attribute = |name| case.attribute(name).unwrap_or_default();
        match child(&["failure", "error"]) {
            Some(failure) => {
                let name = format!("{}.{}", attribute("classname"), attribute("name"));
                let story =
                    format!("{} {}:{}", failure.text().unwrap_or_default(), attribute("file"), attribute("line"));
                reading.add("failed", "1");
                reading.fail(&attribute("classname").replace('.', "/"), name.trim_start_matches('.'), &story);
            }
            None => reading.add(if child(&["skipped"]).is_some() { "skipped" } else { "passed" }, "1"),
        }
    }
    Some(reading)
}
