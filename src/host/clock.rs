//! Starts the schedules' runs as they come due. It goes through the client, which reaches whoever has a persona's conversation open.

use crate::protocol::{Chore, Client, Result};
use std::path::PathBuf;
use std::time::Duration;

const AFTER_FAULT: Duration = Duration::from_secs(5);

/// Those of one project, or all. It goes on until it is dropped.
pub async fn keep_schedules(client: Client, folder: Option<PathBuf>, tell: impl Fn(Result<Chore>)) {
    loop {
        let mut outcomes = Vec::new();
        match client.await_due(folder.clone()).await {
            Ok(due) => outcomes = futures_util::future::join_all(due.into_iter().map(|id| client.fire(id))).await,
            Err(error) => outcomes.push(Err(error)),
        }
        let has_fault = outcomes.iter().any(Result::is_err);
        outcomes.into_iter().filter_map(Result::transpose).for_each(&tell);
        if has_fault {
            tokio::time::sleep(AFTER_FAULT).await;
        }
    }
}
