//! Numbers events, and hands them to every subscriber.

use super::locked;
use crate::protocol::Event;
use std::collections::VecDeque;
use std::sync::Mutex;
use tokio::sync::mpsc::UnboundedSender;

/// Enough to bridge the moment between the engine's start and a subscription, or a break in one.
const KEPT: usize = 256;

#[derive(Default)]
pub struct Bus(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    sequence: u64,
    recent: VecDeque<(u64, Event)>,
    subscribers: Vec<UnboundedSender<(u64, Event)>>,
}

impl Bus {
    pub fn publish(&self, event: Event) {
        let mut bus = locked(&self.0);
        bus.sequence += 1;
        let numbered = (bus.sequence, event);
        bus.subscribers.retain(|subscriber| subscriber.send(numbered.clone()).is_ok());
        if bus.recent.len() == KEPT {
            bus.recent.pop_front();
        }
        bus.recent.push_back(numbered);
    }

    pub fn subscribe(&self, after: u64, subscriber: UnboundedSender<(u64, Event)>) {
        let mut bus = locked(&self.0);
        let gap = bus
            .recent
            .front()
            .filter(|(oldest, _)| after < *oldest - 1)
            .map(|(oldest, _)| (oldest - 1, Event::Gap { task: None }));
        for event in gap.into_iter().chain(bus.recent.iter().filter(|(number, _)| *number > after).cloned()) {
            subscriber.send(event).ok();
        }
        bus.subscribers.push(subscriber);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ApprovalId;

    #[test]
    fn a_subscriber_gets_what_it_missed_or_learns_of_the_gap() {
        let bus = Bus::default();
        (0..300).for_each(|id| bus.publish(Event::Settled { approval: ApprovalId(id) }));
        let first_after = |sequence| {
            let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
            bus.subscribe(sequence, sender);
            events.try_recv().ok()
        };
        assert!(matches!(first_after(298), Some((299, Event::Settled { approval: ApprovalId(298) }))));
        assert!(matches!(first_after(44), Some((45, Event::Settled { .. }))));
        assert!(matches!(first_after(43), Some((44, Event::Gap { task: None }))));
        assert!(first_after(300).is_none());
    }
}
