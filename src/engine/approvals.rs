//! The one queue of things that wait for the user.

use super::agents::standing_mark;
use super::{Engine, Live, locked};
use crate::protocol::{
    Answer, Approval, ApprovalId, DENIED, Deed, Error, ErrorKind, Event, Permission, Petition, Request, Result, Ruling,
    State, TaskId, Tone, USER_SAID, text,
};
use crate::tools::Decision;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use tokio::sync::oneshot;

/// In a task's record. Its transcript has them all.
const MOST_DENIALS: usize = 100;

#[derive(Default)]
pub struct Queue {
    /// An id is never used twice, so an answer cannot reach a later request.
    last_id: AtomicU32,
    waiting: Mutex<BTreeMap<ApprovalId, (Approval, oneshot::Sender<Answer>)>>,
}

impl Queue {
    fn waiting(&self) -> Vec<Approval> {
        locked(&self.waiting).values().map(|(approval, _)| approval.clone()).collect()
    }
}

impl Engine {
    pub(super) fn answer(&self, id: ApprovalId, answer: Answer) -> Result<()> {
        let gone = || Error::new("that request no longer waits");
        if id.process() != self.setup.process && self.setup.paths.presence(id.process()).is_some() {
            return Err(gone().kind(ErrorKind::Elsewhere(id.process())));
        }
        let (approval, asker) = locked(&self.approvals.waiting).remove(&id).ok_or_else(gone)?;
        if let Request::Permission { permission, always } = &approval.request
            && (answer == Answer::Always || (answer == Answer::Once && permission.is_asked_once()))
        {
            let root = self.task(approval.task)?.root;
            always.iter().try_for_each(|rule| self.store.add_rule(&root, rule))?;
            // Others may be waiting for just what has now been granted.
            let is_granted = |other: &Approval| {
                matches!(&other.request, Request::Permission { always: needs, .. } if !needs.is_empty() && needs.iter().all(|rule| always.contains(rule)))
                    && self.task(other.task).is_ok_and(|task| task.root == root)
            };
            for other in self.approvals.waiting().into_iter().filter(is_granted) {
                locked(&self.approvals.waiting).remove(&other.id).map(|(_, asker)| asker.send(Answer::Once));
            }
        }
        asker.send(answer).map_err(|_| gone())
    }

    /// It is in the queue from this call until the future ends or is dropped.
    pub(super) fn put_to_user(&self, task: TaskId, request: Request) -> impl Future<Output = Option<Answer>> {
        let id = self.setup.process.approval(self.approvals.last_id.fetch_add(1, Ordering::Relaxed));
        let (approval, (asker, answer)) = (Approval { id, task, request }, oneshot::channel());
        locked(&self.approvals.waiting).insert(id, (approval.clone(), asker));
        self.bus.publish(Event::Asked { approval });
        let leave = Leave(self, id);
        async move {
            let _leave = leave;
            answer.await.ok()
        }
    }

    pub(super) fn announce_approvals(&self) {
        let waiting = locked(&self.approvals.waiting);
        waiting.values().for_each(|(approval, _)| self.bus.publish(Event::Asked { approval: approval.clone() }));
    }
}

impl Live {
    pub(super) async fn approve(&self, permission: Permission) -> Result<()> {
        self.decide(permission).await?.map(drop).map_err(Error::new)
    }

    pub(super) async fn rule_on(&self, petition: Petition) -> Result<Ruling> {
        let index = match self.decide(Permission::Agent(petition.clone())).await? {
            Ok(Answer::Standing(index)) if index < petition.always.len() => index,
            Ok(_) => return Ok(Ruling::Once),
            // Most agents' results do not repeat the user's reason.
            Err(denial) if denial.contains(USER_SAID) => {
                return self.notify(Tone::Info, &denial).map(|()| Ruling::Deny(denial));
            }
            Err(denial) => return Ok(Ruling::Deny(denial)),
        };
        if let Some((rule, agent)) = petition.always[index].rule.as_ref().zip(self.task().options.agent) {
            self.engine.store.add_rule(&self.workspace().project.root, &(standing_mark(&agent) + rule))?;
        }
        Ok(Ruling::Always(index))
    }

    /// The yes, or the denial as the agent and the report get it.
    async fn decide(&self, permission: Permission) -> Result<Result<Answer, String>> {
        let deed = if let Permission::Agent(petition) = &permission { Some(petition.deed) } else { None };
        let (rules, store) = (self.rules()?, &self.engine.store);
        let mut decision = rules.policy.decide(&permission);
        if matches!(decision, Decision::Ask(_)) {
            let granted = store.rules(&self.workspace().project.root)?;
            let granted =
                granted.iter().filter_map(|rule| rule.parse().ok()).chain(self.root().control().allowed.clone());
            decision = rules.policy.clone().allowing(granted).decide(&permission);
        }
        let why = match decision {
            _ if self.lineage().any(|live| live.task().options.plans)
                && self.control().command.is_none()
                && !crate::tools::only_looks(&permission) =>
            {
                "plan mode allows only reading".into()
            }
            Decision::Allow => return Ok(Ok(Answer::Once)),
            // The sandbox keeps both to what Muster's own agent does unasked.
            Decision::Ask(_) if !self.is_attended() && matches!(deed, Some(Deed::Edit | Deed::Read)) => {
                return Ok(Ok(Answer::Once));
            }
            Decision::Deny(rule) => format!("the rule {rule} forbids it"),
            Decision::Ask(always) if !self.is_attended() => {
                let flags = always
                    .iter()
                    .map(|rule| format!(" --allow {}", shlex::try_quote(rule).unwrap_or_default()))
                    .collect::<String>();
                if flags.is_empty() {
                    "nobody is there to ask".into()
                } else {
                    format!("nobody is there to ask (it needs{flags})")
                }
            }
            Decision::Ask(always) => {
                // An external agent brings "always" options of its own.
                let always = if deed.is_some() { Vec::new() } else { always };
                match self.put_to_user(Request::Permission { permission: permission.clone(), always }).await {
                    Some(yes @ (Answer::Once | Answer::Always | Answer::Standing(_))) => return Ok(Ok(yes)),
                    Some(Answer::Deny { reason } | Answer::Reply(reason)) if !reason.trim().is_empty() => {
                        format!("{USER_SAID}{reason}")
                    }
                    _ => "the user said no".into(),
                }
            }
        };
        let denial = format!(
            "{DENIED}{} ({}) was denied: {why}",
            permission.action(),
            text::headline(&permission.subject(), 200)
        );
        self.lineage().try_for_each(|live| {
            live.update(|task| task.denials.extend((task.denials.len() < MOST_DENIALS).then(|| denial.clone())))
        })?;
        Ok(Err(denial))
    }

    pub(super) async fn ask(&self, text: String, choices: Vec<String>) -> Option<String> {
        match self.put_to_user(Request::Question { text, choices }).await? {
            Answer::Reply(text) => Some(text),
            _ => None,
        }
    }

    /// Dropping the future withdraws the request.
    pub(super) async fn put_to_user(&self, request: Request) -> Option<Answer> {
        self.is_attended().then_some(())?;
        let (answer, _waiting) = (self.engine.put_to_user(self.id, request), Waiting(self));
        self.update(|task| task.state.is_live().then(|| task.state = State::Waiting)).ok();
        answer.await
    }
}

struct Waiting<'a>(&'a Live);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Self(live) = *self;
        if !live.engine.approvals.waiting().iter().any(|other| other.task == live.id) {
            live.update(|task| (task.state == State::Waiting).then(|| task.state = State::Working)).ok();
        }
    }
}

struct Leave<'a>(&'a Engine, ApprovalId);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        let Self(engine, id) = *self;
        locked(&engine.approvals.waiting).remove(&id);
        engine.bus.publish(Event::Settled { approval: id });
    }
}
