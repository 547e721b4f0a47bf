//! What an agent is told of failing checks.

use crate::protocol::{Check, CheckState, Verification, text};
use std::fmt::Write;

const OUTPUT_SENT: usize = 8_000;
const FAILURES_NAMED: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// What the change broke.
    New,
    /// What was already failing too.
    AndOld,
    /// And the flags, at the user's request.
    Everything,
}

/// Absent unless something that is wanted has failed in a way that the agent could mend.
pub fn note(verification: &Verification, wanted: Wanted) -> Option<String> {
    let is_due = |check: &&Check| {
        matches!(check.state, CheckState::Failed | CheckState::TimedOut)
            && (wanted != Wanted::New || !check.is_already_failing())
    };
    let failed: Vec<_> = verification.checks.iter().filter(is_due).collect();
    let mut note = String::new();
    if !failed.is_empty() {
        note += match failed.iter().all(|check| check.is_already_failing()) {
            true => "The checks fail, and did before your change too. Mend the cause",
            false => "The checks failed on your change. Mend the cause",
        };
        note += match wanted {
            Wanted::Everything => "; do not weaken them.",
            _ => "; do not weaken them. What is already failing is yours only if it is part of your task.",
        };
    }
    for check in &failed {
        write!(note, "\n\n`{}` {}:", check.spec.command, check.result()).ok()?;
        for failure in check.tests.iter().flat_map(|tests| &tests.failures).take(FAILURES_NAMED) {
            write!(note, "\n- {failure}").ok()?;
        }
        let (details, room) = (check.details(), OUTPUT_SENT / failed.len());
        let stories = if details.len() > room { check.stories() } else { String::new() };
        let stories = text::abridge(&stories, room * 2 / 3);
        write!(note, "\n{stories}{}", text::abridge(&details, room.saturating_sub(stories.len()))).ok()?;
    }
    let flags: String = verification.all_flags().map(|flag| format!("\n- {flag}")).collect();
    if wanted == Wanted::Everything && !flags.is_empty() {
        write!(
            note,
            "\n\nYour change weakens the checks. Put these back and mend the code, or say why they must go:{flags}"
        )
        .ok()?;
    }
    Some(note.trim_start().to_owned()).filter(|note| !note.is_empty())
}
