//! The one queue of things that wait for the user.

use super::{Engine, Live, locked};
use crate::protocol::{Answer, Approval, ApprovalId, Error, Event, Permission, Request, Result, text};
use crate::tools::Decision;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Queue {
    /// An id is never used twice, so an answer cannot reach a later request.
    last_id: AtomicI64,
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
        let (approval, asker) = locked(&self.approvals.waiting).remove(&id).ok_or_else(gone)?;
        if let Request::Permission { permission, always } = &approval.request
            && (answer == Answer::Always || (answer == Answer::Once && matches!(permission, Permission::Fetch(_))))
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
}

impl Live {
    pub(super) async fn approve(&self, permission: Permission) -> Result<()> {
        let (rules, store) = (self.rules()?, &self.engine.store);
        let mut decision = rules.policy.decide(&permission);
        if matches!(decision, Decision::Ask(_)) {
            let granted = store.rules(&self.workspace().project.root)?;
            decision =
                rules.policy.clone().allowing(granted.iter().filter_map(|rule| rule.parse().ok())).decide(&permission);
        }
        let why = match decision {
            Decision::Allow => return Ok(()),
            Decision::Deny(rule) => format!("the rule {rule} forbids it"),
            Decision::Ask(always) if !self.engine.is_attended() => {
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
                match self.put_to_user(Request::Permission { permission: permission.clone(), always }).await {
                    Some(Answer::Once | Answer::Always) => return Ok(()),
                    Some(Answer::Deny { reason } | Answer::Reply(reason)) if !reason.trim().is_empty() => {
                        format!("the user said: {reason}")
                    }
                    _ => "the user said no".into(),
                }
            }
        };
        let denial = format!(
            "Permission to {} ({}) was denied: {why}",
            permission.action(),
            text::headline(&permission.subject(), 200)
        );
        self.lineage().try_for_each(|live| live.update(|task| task.denials.push(denial.clone())))?;
        Err(Error::new(denial))
    }

    pub(super) async fn ask(&self, text: String, choices: Vec<String>) -> Option<String> {
        match self.put_to_user(Request::Question { text, choices }).await? {
            Answer::Reply(text) => Some(text),
            _ => None,
        }
    }

    /// Dropping the future withdraws the request.
    pub(super) async fn put_to_user(&self, request: Request) -> Option<Answer> {
        let engine = &*self.engine;
        if !engine.is_attended() {
            return None;
        }
        let id = ApprovalId(engine.approvals.last_id.fetch_add(1, Ordering::Relaxed) + 1);
        let (approval, (asker, answer)) = (Approval { id, task: self.id, request }, oneshot::channel());
        locked(&engine.approvals.waiting).insert(id, (approval.clone(), asker));
        engine.bus.publish(Event::Asked { approval });
        let _leave = Leave(engine, id);
        answer.await.ok()
    }
}

struct Leave<'a>(&'a Engine, ApprovalId);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        locked(&self.0.approvals.waiting).remove(&self.1);
        self.0.bus.publish(Event::Settled { approval: self.1 });
    }
}
