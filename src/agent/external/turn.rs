//! One turn of an external agent: the message out, and its signals in until it has ended.

use super::dialect::{Passage, Signal};
use super::scribe::Scribe;
use super::{QUIET, Stay, brief};
use crate::protocol::{
    Deed, Error, Petition, Progress, Result, Ruling, Standing, TaskHandle, is_slash_command, now_ms, text,
};
use crate::tools::Bench;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use std::collections::HashMap;
use std::time::Duration;
use tokio::time::Instant;

pub const TICK: Duration = Duration::from_millis(250);
/// How long an agent that has paused gets to take up a message that crossed the end of its turn.
const PAUSE: Duration = Duration::from_secs(2);

enum Asked {
    Petition(Petition),
    Questions(Vec<(String, Vec<String>)>),
}

enum Answered {
    Ruling(Ruling),
    Answers(Vec<Option<String>>),
}

#[derive(PartialEq)]
enum Shown {
    Working,
    Retrying,
    Quiet,
}

pub async fn run(
    stay: &mut Stay,
    mut scribe: Scribe<'_>,
    bench: &Bench,
    opening: Vec<String>,
    steers: bool,
) -> Result<()> {
    let (task, Stay { session, is_in_turn, .. }) = (&bench.task, stay);
    bench.workspace.align_logins().await;
    let prompt = brief::prompt(task.inbox().await?, opening);
    let is_command = prompt.as_deref().is_some_and(is_slash_command);
    // A command may print nothing, and an agent that has stirred by itself owes nothing.
    let mut owes_reply = prompt.is_some() && !is_command;
    if let Some(prompt) = &prompt {
        *is_in_turn = true;
        owes_reply.then(|| task.report(Progress::Briefed));
        session.dialect.say(prompt, &mut session.out);
    }
    let (mut asking, mut withdrawals) = (FuturesUnordered::new(), HashMap::<String, AbortHandle>::new());
    let (mut shown, mut heard_ms, mut paused) = (Shown::Working, now_ms(), prompt.is_none().then(Instant::now));
    let (mut message, mut tick) = (Box::pin(task.await_message()), tokio::time::interval(TICK));
    let (mut outcome, mut has_spent) = (Ok(()), false);
    while *is_in_turn {
        let Some(signal) = session.out.signals.pop_front() else {
            // A report that comes with the turn's end stops nothing.
            if std::mem::take(&mut has_spent) && paused.is_none() {
                task.check_budget().await?;
            }
            tokio::select! {
                heard = session.listen() => {
                    heard?;
                    heard_ms = now_ms();
                }
                Some(answered) = asking.next() => if let Ok(answered) = answered {
                    (heard_ms, paused) = (now_ms(), paused.map(|_| Instant::now()));
                    match answered? {
                        (request, Answered::Ruling(ruling)) => session.dialect.rule(request, ruling, &mut session.out),
                        (request, Answered::Answers(answers)) => session.dialect.answer(request, answers, &mut session.out),
                    }
                },
                // A new prompt makes some agents forget what they were asking.
                waits = &mut message, if steers && !is_command && asking.is_empty() && paused.is_none() => {
                    waits?;
                    scribe.break_off();
                    let prompt = brief::prompt(task.interjections().await?, Vec::new());
                    prompt.iter().for_each(|prompt| session.dialect.say(prompt, &mut session.out));
                    message.set(task.await_message());
                }
                now = tick.tick() => {
                    bench.workspace.align_logins().await;
                    *is_in_turn = !asking.is_empty() || paused.is_none_or(|since| now < since + PAUSE);
                    if shown == Shown::Working && asking.is_empty() && now_ms() - heard_ms > QUIET.as_millis() as i64 {
                        shown = Shown::Quiet;
                        task.report(Progress::Quiet { since_ms: heard_ms });
                    }
                }
            }
            continue;
        };
        let is_report = matches!(signal, Signal::Spent(_) | Signal::Advanced(_));
        has_spent |= is_report;
        let is_progress =
            !is_report && !matches!(signal, Signal::Retract | Signal::Retrying { .. } | Signal::Context(_));
        if is_progress && std::mem::replace(&mut shown, Shown::Working) != Shown::Working {
            task.report(Progress::Working);
        }
        paused = paused.map(|_| Instant::now());
        owes_reply &= match &signal {
            Signal::More { kind, text, .. } | Signal::Whole { kind, text, .. } => {
                *kind != Passage::Text || text.trim().is_empty()
            }
            other => !matches!(other, Signal::Call { .. } | Signal::Petition { .. }),
        };
        let is_asking = !asking.is_empty();
        let mut ask = |request: Value, asked| {
            let id = request["id"].to_string();
            let (answer, withdrawal) = abortable(put(task, request, asked));
            withdrawals.insert(id, withdrawal);
            asking.push(answer);
        };
        match signal {
            // Something in its background still waits for an answer.
            Signal::Ended(Ok(())) if is_asking => (outcome, paused) = (Ok(()), Some(Instant::now())),
            Signal::Ended(ended) => (outcome, *is_in_turn) = (ended, false),
            Signal::Paused(ended) => (outcome, paused) = (ended, Some(Instant::now())),
            Signal::Began => paused = None,
            Signal::Petition { request, petition } => {
                let (subject, detail) =
                    (scribe.shorten(&petition.subject), text::abridge(&petition.detail, 20_000).into());
                let subject = if petition.deed == Deed::Command { petition.subject } else { subject };
                let always = petition
                    .always
                    .into_iter()
                    .map(|it| Standing { label: scribe.name_workspace(&it.label), ..it })
                    .collect();
                ask(request, Asked::Petition(Petition { deed: petition.deed, subject, detail, always }));
            }
            Signal::Questions { request, questions } => ask(request, Asked::Questions(questions)),
            Signal::Withdrawn(id) => withdrawals.remove(&id.to_string()).iter().for_each(AbortHandle::abort),
            Signal::Retrying { in_ms, reason } => {
                shown = Shown::Retrying;
                task.report(Progress::Retrying {
                    at_ms: now_ms() + in_ms as i64,
                    reason: text::headline(&reason, 300),
                });
            }
            other => scribe.write(other).await?,
        }
    }
    bench.workspace.align_logins().await;
    outcome?;
    if owes_reply {
        return Err(Error::agent("it ended its turn without a reply"));
    }
    scribe.finish().await
}

async fn put(task: &TaskHandle, request: Value, asked: Asked) -> Result<(Value, Answered)> {
    let answered = match asked {
        Asked::Petition(petition) => Answered::Ruling(task.petition(petition).await?),
        Asked::Questions(questions) => {
            let mut answers = Vec::new();
            for (question, choices) in questions {
                answers.push(task.ask(question, choices).await?);
            }
            Answered::Answers(answers)
        }
    };
    Ok((request, answered))
}
