//! The engine's end of a `TaskHandle`.

use super::Live;
use crate::protocol::{
    Conversation, Entry, Item, Progress, Responder, Result, State, Task, TaskRequest, is_slash_command,
};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

/// At most this much of a stream is lost if the process is killed.
const FLUSH_AFTER: Duration = Duration::from_millis(250);

pub async fn serve(live: Weak<Live>, mut requests: UnboundedReceiver<TaskRequest>) {
    let flush = tokio::time::sleep(Duration::ZERO);
    tokio::pin!(flush);
    let mut is_flush_due = false;
    loop {
        tokio::select! {
            request = requests.recv() => {
                let (Some(request), Some(live)) = (request, live.upgrade()) else { return };
                if !is_flush_due && matches!(request, TaskRequest::Append(..) | TaskRequest::Report(Progress::Output(..))) {
                    flush.as_mut().reset(Instant::now() + FLUSH_AFTER);
                    is_flush_due = true;
                }
                // What cannot be stored here fails the agent's next call that awaits the store.
                live.handle(request).ok();
            }
            _ = &mut flush, if is_flush_due => {
                is_flush_due = false;
                live.upgrade().map(|live| live.journal.flush());
            }
        }
    }
}

impl Live {
    fn handle(self: Arc<Self>, request: TaskRequest) -> Result<()> {
        let (store, id) = (&self.engine.store, self.id);
        match request {
            // A stopped turn's last requests must not reopen what has been sealed.
            TaskRequest::Add(entry, source, reply) if !reply.is_closed() => {
                drop(reply.send(self.journal.add(entry, source)))
            }
            TaskRequest::Replace(item, reply) if !reply.is_closed() => drop(reply.send(self.journal.replace(item))),
            TaskRequest::Delegate(brief, reply) if !reply.is_closed() => {
                finish(reply, async move { self.delegate(brief).await })
            }
            TaskRequest::Deliver(delivery, reply) if !reply.is_closed() => {
                finish(reply, async move { self.deliver_for_agent(delivery).await })
            }
            TaskRequest::Add(..) | TaskRequest::Replace(..) | TaskRequest::Delegate(..) | TaskRequest::Deliver(..) => {}
            TaskRequest::Append(item, text) => self.journal.append(item, text),
            TaskRequest::Remove(item) => self.journal.remove(item)?,
            TaskRequest::Report(progress) => self.take_in(progress)?,
            TaskRequest::Preamble(None, reply) => drop(reply.send(store.preamble(id))),
            TaskRequest::Preamble(Some(preamble), reply) => {
                drop(reply.send(store.freeze_preamble(id, &preamble).map(|()| None)))
            }
            TaskRequest::History(reply) => drop(reply.send(store.items(id, None, usize::MAX).map(|page| page.items))),
            TaskRequest::Context(asking, reply) => withdrawable(reply, async move { self.context(asking).await }),
            TaskRequest::Consult(consultation, reply) => {
                withdrawable(reply, async move { self.consult(consultation).await })
            }
            TaskRequest::Inbox(reply) => super::spawn_in_order(self.inbox(reply)),
            TaskRequest::AwaitMessage(reply) => withdrawable(reply, async move {
                while let message = self.messaged.notified()
                    && self.task().queued.first().is_none_or(|first| is_slash_command(first))
                {
                    message.await;
                }
                Ok(())
            }),
            TaskRequest::CheckBudget(reply) => drop(reply.send(self.check_budget())),
            TaskRequest::Interjections(reply) if reply.is_closed() => {}
            TaskRequest::Interjections(reply) => drop(reply.send(self.take_messages())),
            TaskRequest::KeepImage(name, bytes, reply) => drop(reply.send(store.add_image(&name, &bytes))),
            TaskRequest::Conversation(reply) => drop(reply.send(Ok(self.task().conversation))),
            TaskRequest::Petition(petition, reply) => withdrawable(reply, async move { self.rule_on(petition).await }),
            TaskRequest::Approve(permission, reply) => {
                withdrawable(reply, async move { self.approve(permission).await })
            }
            TaskRequest::CallHost(item, reply) => withdrawable(reply, async move { self.call_host(item).await }),
            TaskRequest::Ask(text, choices, reply) => {
                withdrawable(reply, async move { Ok(self.ask(text, choices).await) })
            }
            TaskRequest::Collect(child, mut reply) => drop(tokio::spawn(async move {
                tokio::select! {
                    ended = self.await_child(child) => drop(reply.send(async { self.collect(&*ended?).await }.await)),
                    _ = reply.closed() => {}
                }
            })),
            TaskRequest::StopChild(child, reply) => finish(reply, async move {
                self.child(child).await?.stop().await;
                Ok(())
            }),
        }
        Ok(())
    }

    fn take_in(&self, progress: Progress) -> Result<()> {
        let set_state = |state| {
            self.update(|task| {
                if task.state.is_live() && task.state != State::Waiting {
                    task.state = state;
                }
            })
        };
        match progress {
            Progress::Retrying { at_ms, reason } => set_state(State::Retrying { at_ms, reason }),
            Progress::Working => set_state(State::Working),
            Progress::Quiet { since_ms } => set_state(State::Quiet { since_ms }),
            Progress::Conversing(id) => self.update(|task| {
                task.conversation.take_if(|known| known.id != id);
                task.conversation.get_or_insert(Conversation { id, ..Conversation::default() });
            }),
            Progress::Unheard(text) => {
                self.tell_agent(format!("This was sent to you before the stop, and did not arrive:\n{text}"))
            }
            Progress::Briefed => self.update(|task| task.conversation.get_or_insert_default().is_briefed = true),
            Progress::Renamed(id) => self.update(|task| task.conversation.get_or_insert_default().id = id),
            Progress::Model(model) => {
                self.update(|task| task.agents_model = Some(model).filter(|name| !name.is_empty()))
            }
            Progress::Commands(commands) => self.update(|task| task.agents_commands = commands),
            Progress::Spent(total) => self.take_total(total),
            Progress::Advanced(spent) => self.take_advance(spent),
            Progress::Lacked(name, arguments) => self.note_lack(&name, &arguments),
            Progress::Pace(pace) => self.update(|task| task.pace = Some(pace)),
            Progress::Plan(plan) => self.update(|task| task.plan = plan),
            Progress::Output(item, output) => {
                self.journal.set_output(item, output);
                Ok(())
            }
            Progress::Replied(context) => {
                let call = self.engine.store.latest_call(self.id)?;
                self.count_usage_and(|task| (task.context, task.heard_call) = (context.or(task.context), call))
            }
        }
    }

    pub(super) fn count_usage(&self) -> Result<()> {
        self.count_usage_and(|_| {})
    }

    /// `more` changes this task's record in the same write.
    fn count_usage_and(&self, more: impl Fn(&mut Task)) -> Result<()> {
        self.lineage().try_for_each(|live| {
            let (usage, basis) = self.engine.store.usage(live.id)?.unzip();
            live.update(|task| {
                (task.usage, task.basis) = (usage, basis.unwrap_or_default());
                (live.id == self.id).then(|| more(task));
            })
        })
    }

    /// The gap between two steps, when no tool is running.
    async fn inbox(self: Arc<Self>, reply: Responder<Vec<Item>>) {
        let Some(turn) = self.control().turn.clone() else { return };
        let _busy = self.busy(|activity| &mut activity.turns);
        let deliver = async {
            self.journal.end_step()?;
            self.hear_from_children().await?;
            let is_fresh = std::mem::take(&mut self.control().is_fresh);
            if !is_fresh && !self.task().queued.is_empty() {
                self.sync_if_isolated_root(&turn).await?;
            }
            let recalled = self.recall().await;
            if reply.is_closed() {
                return Ok(Vec::new());
            }
            let messages = self.take_messages()?.into_iter().map(Ok);
            messages.chain(recalled.into_iter().map(|it| self.journal.add(Entry::Recalled(it), None))).collect()
        };
        let items = deliver.await;
        reply.send(items).ok();
    }

    /// Moves the waiting notes and messages into the transcript. Only then can they reach the agent, so none does twice.
    fn take_messages(&self) -> Result<Vec<Item>> {
        self.control().is_owed_turn = false;
        let mut waiting = self.task();
        // An external agent's slash command must come alone. The rest waits for its end.
        match waiting.queued.iter().position(|text| waiting.options.external().is_some() && is_slash_command(text)) {
            Some(0) => (waiting.notes, waiting.queued) = (Vec::new(), waiting.queued[..1].into()),
            Some(place) => waiting.queued.truncate(place),
            None => {}
        }
        let (notes, messages) = (waiting.notes.len(), waiting.queued.len());
        self.control().thrift.owes_report |= notes + messages > 0 && waiting.options.external().is_some();
        let entries = waiting
            .notes
            .into_iter()
            .map(|text| Entry::Note { text })
            .chain(waiting.queued.into_iter().map(|text| Entry::User { text }))
            .chain(waiting.attached.into_iter().map(Entry::Image));
        // Into the transcript first: a crash in between loses no message.
        let items: Vec<_> = entries.map(|entry| self.journal.add(entry, None)).collect::<Result<_>>()?;
        let opening = items.get(notes).filter(|_| std::mem::take(&mut self.control().is_turn_new));
        self.control().is_turn_new = false;
        opening.map(|item| self.engine.store.add_turn(self.id, item.id, waiting.change.as_ref())).transpose()?;
        self.update(|task| {
            if opening.is_some() {
                task.turn_base = waiting.change.map(|change| change.head);
            }
            task.attached.clear();
            task.notes.drain(..notes.min(task.notes.len()));
            task.queued.drain(..messages.min(task.queued.len()));
        })?;
        Ok(items)
    }
}

/// For work that must not be cut short once it has begun.
fn finish<T: Send + 'static>(reply: Responder<T>, work: impl Future<Output = Result<T>> + Send + 'static) {
    super::spawn_in_order(async move { drop(reply.send(work.await)) });
}

/// For a question that leaves the queue when its asker is stopped.
fn withdrawable<T: Send + 'static>(mut reply: Responder<T>, work: impl Future<Output = Result<T>> + Send + 'static) {
    super::spawn_in_order(async move {
        tokio::select! {
            biased;
            _ = reply.closed() => {}
            answer = work => drop(reply.send(answer)),
        }
    });
}
