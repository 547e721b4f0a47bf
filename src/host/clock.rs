//! Starts the schedules' runs as they come due. It goes through the client, which reaches whoever has a persona's conversation open.

use crate::protocol::{Chore, Client, Result};
use std::path::PathBuf;
use std::time::Duration;

const AFTER_FAULT: Duration = Duration::from_secs(5);

/// Those of one project, or all. It goes on until it is dropped, and tells of a lasting fault once.
pub async fn keep_schedules(client: Client, folder: Option<PathBuf>, tell: impl Fn(Result<Chore>)) {
    let mut told = Vec::new();
    loop {
        let mut outcomes = Vec::new();
        match client.await_due(folder.clone()).await {
            Ok(due) => outcomes = futures_util::future::join_all(due.into_iter().map(|id| client.fire(id))).await,
            Err(error) => outcomes.push(Err(error)),
        }
        let faults = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.as_ref().err().cloned()));
        let is_news = |outcome: &Result<Chore>| !outcome.as_ref().is_err_and(|error| told.contains(error));
        outcomes.into_iter().filter_map(Result::transpose).filter(is_news).for_each(&tell);
        told = faults;
        if !told.is_empty() {
            tokio::time::sleep(AFTER_FAULT).await;
        }
    }
}
