//! `muster serve`

use super::{Printed, complain, interrupted, say, setup, with_engine};
use crate::protocol::{Client, Event, Result};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {}

pub fn run(_: Arguments) -> Result<Printed> {
    with_engine(setup()?, async |client| {
        let (ending, mut events, mut running) =
            (interrupted()?, client.subscribe(Client::NOW), std::collections::HashSet::new());
        say(format!(
            "Running the schedules, of which there are {}. Ctrl+C ends it.",
            client.schedules(None).await?.len()
        ));
        let log = |line: String| say(format!("{} {line}", jiff::ZonedDateTime::now().strftime("%F %T")));
        let clock = crate::host::keep_schedules(client.clone(), None, |fired| match fired {
            Ok(chore) => {
                let what = chore.fault.map_or(format!("Task {} has begun", chore.task.unwrap_or_default()), |fault| {
                    format!("Not started ({fault})")
                });
                log(format!("{what}: {}", crate::protocol::text::headline(&chore.text, 80)))
            }
            Err(error) => complain(&error),
        });
        let endings = async {
            while let Some((_, event)) = events.recv().await {
                let Event::Task { task } = event else { continue };
                if task.unasked.is_some() {
                    running.insert(task.id);
                } else if running.remove(&task.id) {
                    let digest = client.digest(task.root.clone(), false).await.unwrap_or_default();
                    digest
                        .iter()
                        .rfind(|it| it.chore.task == Some(task.id))
                        .into_iter()
                        .for_each(|it| log(it.to_string()));
                }
            }
        };
        tokio::select! { () = ending => {}, () = clock => {}, () = endings => {} }
        Ok(Printed::new("", serde_json::Value::Null))
    })
}
