//! What cuts a run short: a signal, or its time limit.

use crate::protocol::{Client, Result, TaskId};
use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until};

const SECOND_INTERRUPT: i32 = 130;

pub struct Interruptions {
    signals: [Signal; 3],
    began: Instant,
    seconds: Option<f64>,
    /// Why the run was stopped.
    pub first: Option<String>,
}

impl Interruptions {
    pub fn listen(seconds: Option<f64>) -> Result<Self> {
        let signals =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        Ok(Self { signals, began: Instant::now(), seconds, first: None })
    }

    /// Waits for the next. The first stops the tasks, and a second ends the process.
    pub async fn stop(&mut self, client: &Client, tasks: &[TaskId]) {
        self.next().await;
        tasks.iter().for_each(|id| drop(client.stop(*id)));
    }

    /// Returns on the first. A second ends the process.
    pub async fn next(&mut self) {
        let ([interrupt, terminate, hangup], seconds) = (&mut self.signals, self.seconds.unwrap_or_default());
        let why = tokio::select! {
            biased;
            _ = interrupt.recv() => "it was interrupted".to_owned(),
            _ = terminate.recv() => "it was terminated".to_owned(),
            _ = hangup.recv(), if self.first.is_none() => "its terminal went away".to_owned(),
            () = sleep_until(self.began + Duration::from_secs_f64(seconds)), if self.first.is_none() && self.seconds.is_some() => format!("it timed out after {seconds} s"),
        };
        if self.first.replace(why).is_some() {
            std::process::exit(SECOND_INTERRUPT);
        }
    }
}
