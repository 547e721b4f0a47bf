//! Other makers' agents, each driven over its own two-way channel.

mod acp;
mod brief;
mod claude;
mod codex;
mod dialect;
pub mod knowledge;
mod pi;
mod profile;
mod scribe;
mod session;
mod turn;

pub use profile::Profile;

use super::{Agent, Rank};
use crate::protocol::{
    Conversation, Entry, Error, ErrorKind, Level, Options, Permission, Progress, Result, Tone, now_ms,
};
use crate::tools::Bench;
use crate::workspace::Role;
use dialect::{Signal, Start};
use futures_util::future::BoxFuture;
use profile::Channel;
use scribe::Scribe;
use session::Session;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

/// How long an agent has to wind up after the protocol's interrupt, before it gets signals.
const WINDING_UP: Duration = Duration::from_secs(2);
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct External {
    pub profile: Profile,
    pub options: Options,
    pub rank: Rank,
    /// The rules of its "always" options that the user has chosen in this project.
    pub standing: Vec<String>,
    pub guest: Arc<Guest>,
    /// The project has documents that are shared with it.
    pub has_knowledge: bool,
}

/// A task's external agent between two turns. Its process stays, and with it any server that it started.
#[derive(Default)]
pub struct Guest {
    stay: Mutex<Option<Stay>>,
    /// Ends the watch on an idle agent.
    watch: std::sync::Mutex<CancellationToken>,
}

type Terms = (Profile, Option<String>, Option<Vec<String>>, bool);

struct Stay {
    session: Session,
    /// What it was started with: another agent, model or set of tools needs another process.
    terms: Terms,
    is_in_turn: bool,
}

impl Agent for External {
    fn turn<'a>(&'a self, bench: &'a Arc<Bench>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.work(bench).await.map_err(|error| self.explain(error)) })
    }
}

impl Profile {
    /// Refuses, by name, what cannot reach this agent.
    pub fn check(&self, options: &Options) -> Result<()> {
        let name = &self.name;
        let refuse = |why: String, hint| Err(Error::usage(why).hint(hint));
        if options.tools.is_some() && matches!(self.maker.channel, Channel::Acp | Channel::Codex) {
            return refuse(
                format!("{name} cannot be run with --no-tools or --tools"),
                "Choose muster, claude-code or pi.",
            );
        }
        if options.effort.is_some() {
            return refuse(format!("--effort does not reach {name}"), "Set it in the agent's own settings.");
        }
        self.command().map(drop)
    }

    pub fn asks_before_commands(&self) -> bool {
        let maker = &self.maker;
        matches!(maker.channel, Channel::Claude | Channel::Codex)
            || maker.asking.len() + maker.asking_arguments.len() > 0
    }
}

impl External {
    async fn work(&self, bench: &Bench) -> Result<()> {
        bench.task.check_budget().await?;
        let mut slot = self.guest.claim().await;
        bench.workspace.set_up_for_guest(&bench.task).await?;
        // It is ready before any message is taken, so that one which never went out is not lost.
        let stay = match slot.take().filter(|stay| stay.session.is_alive() && stay.terms == self.terms()) {
            Some(stay) => slot.insert(stay),
            None => slot.insert(self.move_in(bench).await?),
        };
        let scribe = Scribe::new(&bench.task, &self.profile.name, bench.workspace.plan().await?.root().into());
        let opening = match bench.task.conversation().await?.is_some_and(|it| it.is_briefed) {
            true => Vec::new(),
            false => {
                let is_in_place = matches!(bench.workspace.role, Role::InPlace(_));
                brief::opening(&bench.task.history().await?, self.rank == Rank::Sub, is_in_place)
            }
        };
        let steers = self.profile.maker.steers || self.profile.maker.channel != Channel::Acp;
        turn::run(stay, scribe, bench, opening, steers).await
    }

    /// Resumes the agent's conversation, or else begins one.
    async fn move_in(&self, bench: &Bench) -> Result<Stay> {
        let (task, name) = (&bench.task, &self.profile.name);
        self.check_trust(bench).await?;
        let conversation = task.conversation().await?;
        let mut lost = None;
        // Giving a conversation up cannot be undone, and the fault may pass.
        for conversation in conversation.iter().chain(&conversation) {
            match self.open(bench, self.start(bench, Some(conversation.clone())).await?).await {
                Ok((session, _)) => return Ok(self.stay(session)),
                Err(error) => lost = Some((&conversation.id, error)),
            }
        }
        let start = self.start(bench, None).await?;
        let is_unboxed = start.level == Level::Files && self.profile.maker.has_sandbox;
        let (session, _) = self.open(bench, start).await?;
        let lost = lost.map(|(id, error)| {
            format!(
                "{name} could not resume its conversation {id}, and gets a brief instead: {}",
                crate::protocol::text::headline(&error.message, 100)
            )
        });
        let unboxed = is_unboxed.then(|| {
            format!("At the `files` sandbox level {name}'s own sandbox cannot start, so it is off. Muster's holds.")
        });
        for warning in lost.into_iter().chain(unboxed) {
            task.emit(Entry::notice(Tone::Warning, warning), None).await?;
        }
        Ok(self.stay(session))
    }

    /// Over their channels, agents skip the question whether to trust a folder. Settings in it would then run with their key.
    async fn check_trust(&self, bench: &Bench) -> Result<()> {
        let (workspace, profile) = (&bench.workspace, &self.profile);
        if profile.trusts(&workspace.project.root, &workspace.plan().await?.layout.user_home) {
            return Ok(());
        }
        let mut files = workspace.tracked_names().await?;
        let is_armed = |path: &String| {
            let mut places =
                workspace.subdir.ancestors().flat_map(|folder| profile.maker.armed.iter().map(|it| folder.join(it)));
            places.any(|armed| std::path::Path::new(path).starts_with(armed))
        };
        files.retain(is_armed);
        if files.is_empty() {
            Ok(())
        } else {
            bench.task.approve(Permission::Trust { agent: profile.name.clone(), files }).await
        }
    }

    /// Also returns what it recalled of its conversation.
    async fn open(&self, bench: &Bench, start: Start) -> Result<(Session, Vec<Signal>)> {
        let mut scribe = Scribe::new(&bench.task, &self.profile.name, start.root.clone());
        let served =
            if self.has_knowledge && start.tools.is_none() { Some(knowledge::serve(&bench.task).await?) } else { None };
        let (relay, serving) = served.unzip();
        let (mut session, mut recalled) =
            (Session::launch(&self.profile, Start { relay, ..start }, &bench.workspace).await?, Vec::new());
        session.serving = serving;
        let since_ms = now_ms();
        loop {
            let Ok(signal) = tokio::time::timeout(QUIET, session.next()).await else {
                bench.task.report(Progress::Quiet { since_ms });
                continue;
            };
            match signal? {
                Signal::Ended(outcome) => outcome?,
                ready @ Signal::Ready(_) => {
                    bench.task.report(Progress::Working);
                    return scribe.write(ready).await.map(|()| (session, recalled));
                }
                // Such as those of an extension at its start. Nobody is asked before the turn.
                Signal::Questions { request, questions } => {
                    session.dialect.answer(request, vec![None; questions.len()], &mut session.out)
                }
                fact @ (Signal::Model(_) | Signal::Commands(_) | Signal::Context(_)) => scribe.write(fact).await?,
                past => recalled.push(past),
            }
        }
    }

    async fn start(&self, bench: &Bench, conversation: Option<Conversation>) -> Result<Start> {
        let (workspace, maker) = (&bench.workspace, &self.profile.maker);
        let plan = workspace.plan().await?;
        let bare = |model: &String| {
            maker.model_prefixes.iter().find_map(|it| model.strip_prefix(it)).unwrap_or(model).to_owned()
        };
        Ok(Start {
            root: plan.root().into(),
            folder: plan.root().join(&workspace.subdir).components().collect(),
            may_commit: matches!(workspace.role, Role::Agent(_)) && workspace.project.is_repository(),
            place: self.profile.place(&plan.layout.user_home),
            conversation,
            recalls: false,
            model: self.options.model.as_ref().map(bare),
            tools: self.options.tools.clone(),
            steers: maker.steers,
            undercounts: maker.undercounts,
            level: plan.level,
            standing: self.standing.clone(),
            relay: None,
        })
    }

    fn terms(&self) -> Terms {
        (self.profile.clone(), self.options.model.clone(), self.options.tools.clone(), self.has_knowledge)
    }

    fn stay(&self, session: Session) -> Stay {
        Stay { session, terms: self.terms(), is_in_turn: false }
    }

    pub fn has_client(&self) -> bool {
        !self.profile.maker.resume.is_empty()
    }

    /// Runs the agent's own client on `terminal`, until the user leaves it.
    pub async fn run_client(&self, bench: &Bench, terminal: OwnedFd) -> Result<()> {
        self.guest.claim().await.take();
        let start = self.start(bench, bench.task.conversation().await?).await?;
        let ending = session::run_client(&self.profile, &start, &bench.workspace, terminal).await?.ending;
        if !ending.is_success() {
            bench
                .task
                .emit(Entry::notice(Tone::Warning, format!("{}'s client ended: {ending}.", self.profile.name)), None)
                .await?;
        }
        Ok(())
    }

    /// Brings what was said in the agent's own client into the transcript.
    pub async fn catch_up(&self, bench: &Bench) -> Result<()> {
        let (task, mut slot) = (&bench.task, self.guest.claim().await);
        let start = Start { recalls: true, ..self.start(bench, task.conversation().await?).await? };
        let mut scribe = Scribe::new(task, &self.profile.name, start.root.clone());
        let (session, recalled) = self.open(bench, start).await.map_err(|error| self.explain(error))?;
        *slot = Some(self.stay(session));
        for signal in brief::unseen(recalled, &task.history().await?) {
            scribe.write(signal).await?;
        }
        scribe.finish().await
    }

    fn explain(&self, error: Error) -> Error {
        let name = &self.profile.name;
        let is_refusal = regex::Regex::new(r"(?i)\b401\b|authenticat|unauthorized|api.key|/login")
            .is_ok_and(|it| it.is_match(&error.message));
        let hint = error.hint.or(is_refusal.then(|| format!("Check {name}'s login or key: run it by itself once.")));
        match error.kind {
            ErrorKind::Agent => Error { message: format!("{name} failed: {}", error.message), hint, ..error },
            _ => Error { hint, ..error },
        }
    }
}

impl Guest {
    async fn claim(&self) -> MutexGuard<'_, Option<Stay>> {
        self.watch.lock().expect("a panic ends the process").cancel();
        self.stay.lock().await
    }

    /// Resolves to true if the idle agent sets to work by itself, as when a command in its background has ended.
    pub fn stirs(self: &Arc<Self>) -> impl Future<Output = bool> + use<> {
        let (guest, watch) = (self.clone(), CancellationToken::new());
        std::mem::replace(&mut *self.watch.lock().expect("a panic ends the process"), watch.clone()).cancel();
        let listen = async move {
            let mut slot = guest.stay.lock().await;
            let stay = slot.as_mut()?;
            let is_work =
                |signal: &Signal| matches!(signal, Signal::Began | Signal::Petition { .. } | Signal::Questions { .. });
            while !stay.session.out.signals.iter().any(is_work) {
                stay.session.listen().await.ok()?;
            }
            stay.is_in_turn = true;
            Some(())
        };
        async { watch.run_until_cancelled_owned(listen).await.flatten().is_some() }
    }

    /// The protocol's interrupt, and then signals for the whole tree, since its commands outlive that.
    pub async fn dismiss(&self, bench: &Bench) {
        if let Some(Stay { mut session, is_in_turn: true, .. }) = self.claim().await.take() {
            session.dialect.interrupt(&mut session.out);
            let wind_up = async {
                while let Ok(signal) = session.next().await {
                    match signal {
                        Signal::Spent(total) => bench.task.report(Progress::Spent(total)),
                        Signal::Advanced(spent) => bench.task.report(Progress::Advanced(spent)),
                        Signal::Ended(_) | Signal::Paused(_) => return,
                        _ => {}
                    }
                }
            };
            tokio::time::timeout(WINDING_UP, wind_up).await.ok();
            session.dialect.unheard().iter().for_each(|text| bench.task.report(Progress::Unheard(text.clone())));
        }
        bench.workspace.end_guest().await;
    }
}
