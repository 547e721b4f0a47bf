//! What each role is told, and which tools it has.

use crate::protocol::{Issue, Step, text};
use std::collections::HashMap;
use std::sync::LazyLock;

static BRIEFS: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| toml::from_str(include_str!("briefs.toml")).expect("the briefs are a constant"));

/// For Muster's own agent. Whatever an external one writes is thrown away with its workspace.
pub fn tools(step: Step) -> Vec<String> {
    let names = match step {
        Step::Facing | Step::Reporter => "",
        Step::Moderator => "read grep glob",
        Step::Explorer | Step::Reviewer => "read grep glob bash",
        Step::Tester => "read write edit bash grep glob job",
        Step::Implementer | Step::Checks => "read write edit bash grep glob delegate job todo use",
    };
    names.split_whitespace().map(String::from).collect()
}

/// In the user's own words.
pub fn request(issue: &Issue) -> String {
    let obligations = String::from_iter(issue.request.required_obligations.iter().map(|it| format!("\n- {it}")));
    let obligations = if obligations.is_empty() { obligations } else { format!("\n\nObligations:{obligations}") };
    format!("{}{obligations}", issue.request.text)
}

/// For the turn that is in progress. The implementer gets the request as a message of its own.
pub fn brief(issue: &Issue, patch: &str) -> String {
    let step = issue.step;
    let opening = match step {
        _ if issue.is_reminder() => return BRIEFS["reminder"].clone(),
        Step::Implementer if let Some(complaint) = &issue.complaint => return complaint.clone(),
        Step::Reviewer => format!("{}\n{}", super::super::review::BRIEF, BRIEFS["reviewer"]),
        _ => BRIEFS[&step.to_string()].clone(),
    };
    let answered = |(question, answer): &(String, Option<String>)| {
        format!("Question: {question}\nThe user: {}\n", answer.as_deref().unwrap_or_default())
    };
    let is_judge = matches!(step, Step::Tester | Step::Reviewer);
    let round = format!("Round {} after {}", issue.clean + 1, text::count(issue.repairs as usize, "repair"));
    let outcome =
        format!("{}: {}", issue.ending.unwrap_or_default().name(), issue.reason.as_deref().unwrap_or_default());
    let parts = [
        ("request", step != Step::Implementer, request(issue)),
        ("answers", true, issue.questions.iter().map(answered).collect()),
        ("plan", matches!(step, Step::Explorer | Step::Implementer | Step::Tester), issue.plan.clone()),
        ("findings", step == Step::Implementer, issue.findings.clone()),
        ("progress", is_judge, round),
        ("outcome", step == Step::Reporter, outcome),
        (
            "change",
            is_judge || step == Step::Reporter,
            if patch.is_empty() { "No file was changed." } else { patch }.into(),
        ),
    ];
    let parts = parts.into_iter().filter(|(_, is_due, text)| *is_due && !text.is_empty());
    parts.fold(opening, |brief, (tag, _, text)| format!("{brief}\n\n<{tag}>\n{}\n</{tag}>", text.trim_end()))
}
