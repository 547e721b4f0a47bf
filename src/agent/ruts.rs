//! Notices a model that is getting nowhere: tells it, and then stops it.

use crate::protocol::{Error, Result};

const TELL_AT: u32 = 3;
const STOP_AT: u32 = 5;

pub enum Step {
    /// Each call's name and arguments. `all_wrong` means that none could be carried out.
    Calls { calls: Vec<(String, String)>, all_wrong: bool },
    /// Nothing could be done with the reply. The model gets this advice.
    Unusable(&'static str),
}

#[derive(Default)]
pub struct Ruts {
    last: Vec<(String, String)>,
    repeats: u32,
    failures: u32,
}

impl Ruts {
    /// Returns what to tell the model, or the error that ends its turn.
    pub fn observe(&mut self, step: Step) -> Result<Option<String>> {
        let (calls, has_failed, advice) = match step {
            Step::Calls { calls, all_wrong } => (calls, all_wrong, None),
            Step::Unusable(advice) => (Vec::new(), true, Some(advice)),
        };
        // Waiting on a job is the one call that is rightly made again and again.
        let is_waiting = !calls.is_empty() && calls.iter().all(|(name, _)| name == "job");
        self.repeats = if calls == self.last && !is_waiting { self.repeats + 1 } else { 1 };
        self.failures = if has_failed { self.failures + 1 } else { 0 };
        self.last = calls;
        let (what, times) = if self.failures >= self.repeats {
            ("failed", self.failures)
        } else {
            ("made the same call", self.repeats)
        };
        match times {
            STOP_AT.. => Err(Error::agent(format!("the model {what} {times} times running, so it was stopped"))
                .hint("Tell it how to go on.")),
            TELL_AT if advice.is_none() => Ok(Some(format!(
                "You have {what} {times} times running. Try another way, or stop and say what is in your way."
            ))),
            _ => Ok(advice.map(Into::into)),
        }
    }
}
