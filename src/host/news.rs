//! Carries each process's events to the workstations of the same project.

use super::Host;
use super::backlog::Backlog;
use super::line::{self, Peer, Purpose, Reader, Writer};
use crate::protocol::{Event, ProcessId, TaskId};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use tokio::sync::mpsc::UnboundedReceiver;

#[derive(Serialize, Deserialize)]
enum News {
    Event(Box<Event>),
    /// Asks for the present state.
    RollCall,
    /// Every event has been sent.
    Farewell,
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
        let (mut roll_call, mut asked, mut tasks) = (self.roll_call.subscribe(), HashSet::new(), HashSet::new());
        self.presence.project.is_some().then(|| roll_call.mark_changed());
        let inward = async {
            while let Some(news) = reader.next().await {
                let event = match news {
                    News::Event(event) => *event,
                    News::RollCall => {
                        drop(self.engine.announce());
                        continue;
                    }
                    News::Farewell => return tasks.clear(),
                };
                match &event {
                    Event::Task { task } => drop(tasks.insert(task.id)),
                    Event::Asked { approval } => drop(asked.insert(approval.id)),
                    Event::Settled { approval } => drop(asked.remove(approval)),
                    Event::Scheduled | Event::Issue { .. } => drop(self.engine.reschedule()),
                    // The store lags behind what is streaming.
                    Event::Gap { .. } => self.roll_call.send_replace(()),
                    _ => {}
                }
                self.tell(event);
            }
        };
        let outward = async {
            let mut backlog = Backlog::new(peer.project);
            loop {
                let news = match backlog.take() {
                    Some(event) => News::Event(event.into()),
                    None => tokio::select! {
                        biased;
                        Some((_, event)) = events.recv() => {
                            backlog.add(event);
                            continue;
                        }
                        Ok(()) = roll_call.changed() => News::RollCall,
                        () = self.leaving.cancelled() => return drop(writer.send(&News::Farewell).await),
                    },
                };
                let mut sending = pin!(writer.send(&news));
                let sent = loop {
                    tokio::select! {
                        biased;
                        sent = &mut sending => break sent,
                        Some((_, event)) = events.recv() => backlog.add(event),
                    }
                };
                // What the other side wrote before it ended is still to be read.
                if sent.is_err() {
                    return self.leaving.cancelled().await;
                }
            }
        };
        self.feeds
            .track_future(async {
                tokio::select! { () = inward => {}, () = outward => {} }
            })
            .await;
        asked.into_iter().for_each(|approval| self.tell(Event::Settled { approval }));
        if !tasks.is_empty() && !self.leaving.is_cancelled() {
            self.catch_up(peer.process, tasks).await;
        }
    }

    /// That process was killed, or ended while this one was suspended. The store has what it did not send.
    async fn catch_up(&self, ended: ProcessId, tasks: HashSet<TaskId>) {
        self.engine.recover(ended).await.ok();
        for id in tasks {
            // One that is still busy has a new owner, which tells of it.
            for task in self.engine.family(id).await.into_iter().flatten().filter(|task| !task.is_busy()) {
                self.tell(Event::Gap { task: Some(task.id) });
                self.tell(Event::Task { task: task.into() });
            }
        }
    }

    /// Tells this process's front ends.
    pub fn tell(&self, event: Event) {
        self.listeners
            .lock()
            .expect("a panic ends the process")
            .retain(|listener| listener.send((0, event.clone())).is_ok());
    }
}
