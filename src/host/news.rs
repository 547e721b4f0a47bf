//! Carries each process's events to the workstations of the same project.

use super::Host;
use super::backlog::Backlog;
use super::line::{self, Peer, Purpose, Reader, Writer};
use crate::protocol::{Error, Event, ProcessId, TaskId};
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

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Farewell,
    /// The other side was killed, or ended while this one was suspended.
    Cut,
}

/// Of the tasks that it began and never told of.
const MOST_UNHEARD: usize = 200;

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
                let peer = Peer { process, project: presence.project };
                match line::dial(&host.paths, process, Purpose::News(caller)).await {
                    Ok(Some((reader, writer))) => host.exchange_news(reader, writer, peer, events).await,
                    // It was dying as this one started.
                    Ok(None) if host.presence.project.is_some() => drop(host.engine.recover(process)),
                    _ => {}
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
        peer.project.iter().for_each(|project| drop(self.engine.observe(project.clone())));
        let inward = async {
            while let Some(news) = reader.next().await {
                let event = match news {
                    News::Event(event) => *event,
                    News::RollCall => {
                        drop(self.engine.announce());
                        continue;
                    }
                    News::Farewell => return Ending::Farewell,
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
            Ending::Cut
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
        let exchange = async {
            tokio::select! { ending = inward => Some(ending), () = outward => None }
        };
        let ending = self.feeds.track_future(exchange).await;
        asked.into_iter().for_each(|approval| self.tell(Event::Settled { approval }));
        if let Some(ending) = ending.filter(|ending| *ending == Ending::Cut || !tasks.is_empty()) {
            self.leaving.run_until_cancelled(self.catch_up(peer.process, tasks, ending)).await;
        }
    }

    /// The store has the last word on a process that has ended: after a suspension, several are heard in any order.
    async fn catch_up(&self, ended: ProcessId, heard: HashSet<TaskId>, ending: Ending) {
        let Some(project) = &self.presence.project else { return };
        self.engine.recover(ended).await.ok();
        let mut tasks = Vec::new();
        for id in &heard {
            tasks.extend(self.engine.family(*id).await.into_iter().flatten());
        }
        if ending == Ending::Cut {
            drop(self.engine.reschedule());
            let latest = self.engine.tasks(Some(project.clone()), None, MOST_UNHEARD).await.into_iter().flatten();
            tasks.extend(latest.filter(|task| task.turn_ms >= self.opened_ms && !heard.contains(&task.id)));
        }
        for task in tasks.into_iter().filter(|task| !task.is_busy()) {
            if ending == Ending::Cut && heard.contains(&task.id) {
                self.tell(Event::Gap { task: Some(task.id) });
            }
            self.tell(Event::Task { task: task.into() });
        }
        // Whoever owns one of them now knows better still.
        self.roll_call.send_replace(());
        drop(self.engine.announce());
    }

    /// It shows now, and to the next screen, since there may be none yet.
    pub fn report(&self, error: Error) {
        *self.fault.lock().expect("a panic ends the process") = Some(error.clone());
        self.tell(Event::Fault { error });
    }

    /// For a screen that has just sat down.
    pub(super) fn announce(&self) {
        self.roll_call.send_replace(());
        let fault = self.fault.lock().expect("a panic ends the process").take();
        fault.into_iter().for_each(|error| self.tell(Event::Fault { error }));
    }

    fn tell(&self, event: Event) {
        self.listeners
            .lock()
            .expect("a panic ends the process")
            .retain(|listener| listener.send((0, event.clone())).is_ok());
    }
}
