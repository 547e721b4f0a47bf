//! What follows from each step of an issue. Nothing here does I/O.

use crate::protocol::{Error, Issue, IssueState, LoopTerms, Result, Step, TreeId, Verdict, Verification, text};
use crate::verify::repair::{self, Wanted};

pub const CANCELLED: &str = "you cancelled it";
/// In bytes, of one role's words as the next one gets them.
const PASSED_ON: usize = 12_000;

impl Issue {
    pub(super) fn take_answer(&mut self, answer: &str, terms: &LoopTerms) {
        let whole = text::abridge(answer.trim(), PASSED_ON).into_owned();
        self.is_in_turn = false;
        match self.step {
            Step::Facing => match pattern!(r"(?s)\A[\s*#`]*CHAT\b[\s*`:.]*(.+)").captures(&whole) {
                Some(chat) => (self.state, self.report) = (IssueState::Chat, Some(chat[1].into())),
                None => self.step = Step::Moderator,
            },
            Step::Moderator => match pattern!(r"(?ms)^[ *#`]*QUESTION[*`]*:[\s*`]*(.+)").captures(&whole) {
                Some(question) => {
                    self.questions.push((question[1].into(), None));
                    self.state = IssueState::AwaitingUser;
                }
                None => (self.plan, self.step) = (whole, Step::Explorer),
            },
            Step::Explorer => (self.findings, self.step) = (whole, Step::Implementer),
            Step::Implementer | Step::Checks => self.step = Step::Checks,
            step @ (Step::Tester | Step::Reviewer) => match passes(answer) {
                Some(true) if step == Step::Tester => self.step = Step::Reviewer,
                Some(true) => self.count_clean_round(terms),
                Some(false) => {
                    let note = format!(
                        "The {step} asks for changes. Check each finding, since it is another agent's:\n{}",
                        text::fenced(&whole)
                    );
                    self.send_back(note, format!("the {step} asks for changes"), terms)
                }
                None if self.is_reminder() => self.end(IssueState::Failed, format!("the {step} gave no verdict")),
                None => {
                    self.turns.extend(self.turns.last().copied());
                    self.is_in_turn = true;
                }
            },
            Step::Reporter => (self.state, self.report) = (self.ending.unwrap_or(IssueState::Failed), Some(whole)),
        }
    }

    /// Its latest turn asks the same agent again, for the verdict that it left out.
    pub(super) fn is_reminder(&self) -> bool {
        matches!(self.turns[..], [.., before, last] if before == last && last.0 != Step::Implementer)
    }

    /// `run` is absent where the project has no checks.
    pub(super) fn take_checks(&mut self, tree: TreeId, run: Option<&Verification>, terms: &LoopTerms) {
        let verdict = run.and_then(Verification::verdict).unwrap_or(Verdict::Unverified);
        (self.tree, self.verdict, self.clean) = (Some(tree), Some(verdict), 0);
        match run {
            Some(run) if !run.is_complete() => self.end(IssueState::Cancelled, "its checks were stopped"),
            Some(run) if verdict.is_adverse() => match repair::note(run, Wanted::Everything) {
                Some(note) => self.send_back(note, run.shortfall(), terms),
                None => self.end(IssueState::Failed, run.shortfall()),
            },
            _ => self.step = Step::Tester,
        }
    }

    /// Checks that pass on the tree that it began with show nothing.
    pub(super) fn take_no_change(&mut self) {
        self.complaint = Some("No file is changed. Implement the request, or say what is in the way.".into());
        (self.tree, self.verdict, self.clean) = (None, None, 0);
        self.decide(IssueState::Failed, "no file is changed".into());
    }

    fn count_clean_round(&mut self, terms: &LoopTerms) {
        (self.clean, self.step) = (self.clean + 1, Step::Tester);
        if self.clean >= terms.required_clean_cycles.0 {
            let checks =
                if self.verdict == Some(Verdict::Verified) { "verified" } else { "unverified, as there is no check" };
            self.decide(
                IssueState::Completed,
                format!("{checks}, with {}", text::count(self.clean as usize, "clean round")),
            );
        }
    }

    fn send_back(&mut self, note: String, why: String, terms: &LoopTerms) {
        (self.complaint, self.clean) = (Some(note), 0);
        if self.repairs < terms.max_repair_cycles.0 {
            (self.repairs, self.step) = (self.repairs + 1, Step::Implementer);
        } else {
            self.decide(IssueState::Failed, format!("{why}, after {}", text::count(self.repairs as usize, "repair")));
        }
    }

    fn decide(&mut self, ending: IssueState, reason: String) {
        (self.ending, self.reason, self.step) = (Some(ending), Some(reason), Step::Reporter);
    }

    /// What is decided stands, whatever becomes of the reporter.
    pub(super) fn end(&mut self, state: IssueState, reason: impl Into<String>) {
        self.blocked = None;
        match self.ending {
            Some(ending) => (self.state, self.is_in_turn) = (ending, false),
            None => (self.state, self.reason) = (state, Some(reason.into())),
        }
    }

    pub(super) fn retry(&mut self) -> Result<()> {
        if !self.state.can_be_retried() {
            return Err(Error::new(format!(
                "issue {} is {}, so there is nothing to retry",
                self.id,
                self.state.name()
            )));
        }
        if self.ending.take().is_some() {
            (self.repairs, self.step, self.report) = (1, Step::Implementer, None);
        }
        let lacks_answer = self.questions.last().is_some_and(|(_, answer)| answer.is_none());
        self.state = if lacks_answer { IssueState::AwaitingUser } else { IssueState::Queued };
        (self.may_go_on, self.reason) = (true, None);
        Ok(())
    }
}

/// By the last line that gives a verdict.
fn passes(answer: &str) -> Option<bool> {
    let verdicts =
        pattern!(r"(?im-u)^[ *#`>_-]*verdict[ *`_]*:[ *`_]*(pass|fail)(?:ed)?[ *`_.]*\r?$").captures_iter(answer);
    verdicts.last().map(|found| found[1].eq_ignore_ascii_case("pass"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_line_of_its_own_is_a_verdict() {
        for (answer, verdict) in [
            ("Fine.\nVERDICT: PASS", Some(true)),
            ("**Verdict:** passed.\r\n", Some(true)),
            ("VERDICT: PASS\nOn second thought:\n`VERDICT: FAIL`\na.rs:1: wrong", Some(false)),
            ("VERDICT: PASS, once that is mended", None),
            ("I would say VERDICT: PASS", None),
        ] {
            assert_eq!(super::passes(answer), verdict, "{answer}");
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn the_last_verdict_decides(text in soup("\nVERDICT: PASS FAIL pass ** not .")) {
            assert_eq!(passes(&format!("{text}\nVERDICT: FAIL")), Some(false));
            assert_eq!(passes(&format!("{text}\nVERDICT: PASS\nNo verdict: FAIL")), Some(true));
        }
    }
}
