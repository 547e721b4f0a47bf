//! Carries each process's events to the workstations of the same project.

use super::Host;
use super::line::{self, Peer, Purpose, Reader, Writer};
use crate::protocol::{Approval, Event, Request, TaskId};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use tokio::sync::mpsc::UnboundedReceiver;

#[derive(Serialize, Deserialize)]
enum News {
    Event(Box<Event>),
    /// Asks for the present state.
    RollCall,
}

impl Host {
    /// Of two processes, the later calls the earlier.
    pub(super) fn link_up(self: &Arc<Self>) {
        let others = self.paths.running().into_iter().filter(|(process, _)| *process != self.process);
        for (process, presence) in
            others.filter(|(_, other)| other.project.is_some() || self.presence.project.is_some())
        {
            let (host, events) = (self.clone(), self.engine.subscribe(0));
            tokio::spawn(self.feeds.track_future(async move {
                let caller = Peer { process: host.process, project: host.presence.project.clone() };
                if let Ok(Some((reader, writer))) = line::dial(&host.paths, process, Purpose::News(caller)).await {
                    host.exchange_news(reader, writer, Peer { process, project: presence.project }, events).await;
                }
            }));
        }
    }

    pub(super) async fn exchange_news(
        &self,
        mut reader: Reader,
        mut writer: Writer,
        peer: Peer,
        mut events: UnboundedReceiver<(u64, Event)>,
    ) {
        let (mut roll_call, mut asked, mut has_heard) = (self.roll_call.subscribe(), HashSet::new(), false);
        self.presence.project.is_some().then(|| roll_call.mark_changed());
        let inward = async {
            while let Some(news) = reader.next().await {
                let News::Event(event) = news else {
                    drop(self.engine.announce());
                    continue;
                };
                match &*event {
                    Event::Asked { approval } => drop(asked.insert(approval.id)),
                    Event::Settled { approval } => drop(asked.remove(approval)),
                    Event::Scheduled | Event::Issue { .. } => drop(self.engine.reschedule()),
                    _ => {}
                }
                has_heard = true;
                self.tell(*event);
            }
        };
        let outward = async {
            let mut tasks = HashSet::new();
            loop {
                let news = tokio::select! {
                    biased;
                    Some((_, event)) = events.recv() => match &peer.project {
                        Some(project) if concerns(&event, project, &mut tasks) => News::Event(event.into()),
                        _ => continue,
                    },
                    Ok(()) = roll_call.changed() => News::RollCall,
                    () = self.leaving.cancelled() => return,
                };
                // What the other side wrote before it ended is still to be read.
                if writer.send(&news).await.is_err() {
                    return self.leaving.cancelled().await;
                }
            }
        };
        self.feeds
            .track_future(async {
                tokio::select! { () = inward => {}, () = outward => {} }
            })
            .await;
        // It may have been killed.
        asked.into_iter().for_each(|approval| self.tell(Event::Settled { approval }));
        if has_heard && !self.leaving.is_cancelled() {
            drop(self.engine.recover(peer.process));
        }
    }

    fn tell(&self, event: Event) {
        self.listeners
            .lock()
            .expect("a panic ends the process")
            .retain(|listener| listener.send((0, event.clone())).is_ok());
    }
}

/// `tasks` gathers those of the project. The terminal is only ever lent by a process's own screen, and only a host runs its tools.
fn concerns(event: &Event, project: &Path, tasks: &mut HashSet<TaskId>) -> bool {
    match event {
        Event::Task { task } => task.root == project && (tasks.insert(task.id), true).1,
        Event::Asked { approval: Approval { request: Request::Terminal { .. } | Request::HostCall { .. }, .. } } => {
            false
        }
        Event::Issue { issue } => issue.root == project,
        Event::Settled { .. } | Event::Scheduled => true,
        other => other.task().is_some_and(|task| tasks.contains(&task)),
    }
}
