//! Finds where an agent says that the checks pass.

use crate::protocol::text;

/// The sentence that says so, unless the message also owns up to a failure.
pub fn claim(message: &str) -> Option<String> {
    let passes = pattern!(
        r"(?i)\b(tests?|suite|checks?|specs?|build|everything|ci)\b.*\b(pass(es|ed|ing)?|green|succe(ed|ss)\w*)\b|\ball green\b|\b\d+ pass(ed|ing)\b|\bpasses (all|the)\b"
    );
    let hedges =
        pattern!(r"(?i)\b(not|never|should|would|will|may|might|if|once|until|cannot|unable|except|but)\b|n['’]t\b|\?");
    let admits =
        pattern!(r"(?i)\b(still|already|remains?) (fail|red)|\b[1-9]\d* (tests? )?(fail(s|ed|ing)?)\b|pre-?existing");
    let mut sentences = pattern!(r"[^\n]+?(?:[.!?](?:\s|$)|\n|$)").find_iter(message).map(|sentence| sentence.as_str());
    let sentence = sentences.find(|sentence| passes.is_match(sentence) && !hedges.is_match(sentence))?;
    (!admits.is_match(message)).then(|| text::headline(sentence.trim_start_matches(['-', '*', ' ']), 160))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_plain_claim_counts() {
        for (message, claim) in [
            ("I fixed total.rs. All 41 tests pass now! Anything else?", Some("All 41 tests pass now!")),
            ("- cargo test: 12 passed, 0 failed\n- done", Some("cargo test: 12 passed, 0 failed")),
            ("The suite is green", Some("The suite is green")),
            ("The tests should pass.", None),
            ("The tests don't pass yet.", None),
            ("My tests pass. test_export still fails, as before.", None),
            ("I pass the rate to round().", None),
        ] {
            assert_eq!(super::claim(message).as_deref(), claim);
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_claim_is_found_unless_a_failure_is_owned(text in soup("all tests pass passing not . ! the checks green")) {
            assert!(claim(&format!("{text}\nAll tests pass.")).is_some());
            assert_eq!(claim(&format!("{text}\nAll tests pass. One test still failing.")), None);
        }
    }
}
