//! Which ceilings bind a task, and the pause at one.

use super::{Engine, Live};
use crate::config::{self, Settings};
use crate::protocol::{
    Balance, Ceilings, Error, ErrorKind, LoopId, LoopTerms, Measure, Purse, Reached, Result, Task, TaskId, Tone,
    Unasked,
};
use crate::store::Payer;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// How soon a paused task notices a ceiling that was raised elsewhere, or a new day.
const RECHECK: Duration = Duration::from_millis(500);

/// What a task has been told, or has said, about its ceilings.
#[derive(Default)]
pub struct Thrift {
    /// The user would not raise this one. No sub-agent asks again before their next message.
    pub declined: Option<Reached>,
    /// An external agent has been given a message, and has reported nothing since.
    pub owes_report: bool,
    pub told: Vec<String>,
}

impl Engine {
    /// With the settings as they are now, so that a changed ceiling binds the very next call.
    pub(super) fn payer(&self, task: TaskId, root: TaskId) -> Result<Payer> {
        let root = self.task(root)?;
        // Someone may be halfway through editing the file.
        let rules = self.rules(&root.root).map(Arc::new).or_else(|error| self.owned(root.id).ok_or(error)?.rules())?;
        let (settings, is_idle) = (&rules.config.settings, root.unasked == Some(Unasked::Idle));
        let purses = [Purse::Task(root.id), Purse::Day].into_iter();
        let purses = purses.chain(root.looped.map(Purse::Loop)).chain(is_idle.then_some(Purse::Idle));
        let mut limits: Vec<_> = purses.map(|it| Ok((it, self.ceilings(it, settings)?))).collect::<Result<_>>()?;
        limits.retain(|(_, ceilings)| !ceilings.is_empty());
        let allowance = root
            .looped
            .map(|id| self.terms_of(id, settings))
            .transpose()?
            .map(|terms| terms.allowance())
            .unwrap_or_default();
        Ok(Payer { task, root: root.id, process: self.setup.process, looped: root.looped, is_idle, limits, allowance })
    }

    /// As they are configured, before any raise.
    fn ceilings(&self, purse: Purse, settings: &Settings) -> Result<Ceilings> {
        Ok(match purse {
            Purse::Task(root) => {
                settings.budget.task.ceilings().into_iter().chain(self.task(root)?.options.ceilings).collect()
            }
            Purse::Day => settings.budget.day.ceilings(),
            Purse::Loop(id) => self.terms_of(id, settings)?.ceilings(),
            Purse::Idle => {
                crate::protocol::ceilings([(Measure::Usd, settings.idle.usd_per_day.or(Some(<_>::default())))])
            }
        })
    }

    pub(super) fn terms_of(&self, looped: LoopId, settings: &Settings) -> Result<LoopTerms> {
        if looped == LoopId::OWN { Ok(settings.looped.clone()) } else { self.store.loop_terms(looped) }
    }

    /// The configured ceiling, the one in force and what is spent, while that still leaves no room.
    pub(super) fn shortfall(&self, reached: Reached, root: &Path) -> Result<Option<(i64, i64, i64)>> {
        let Reached { purse, measure, needed, ceiling } = reached;
        // Someone may be halfway through editing the file.
        let configured = match self.rules(root) {
            Ok(rules) => self.ceilings(purse, &rules.config.settings)?.remove(&measure),
            Err(_) => Some(ceiling),
        };
        let Some(configured) = configured else { return Ok(None) };
        let balance = self.store.balances(&[(purse, [(measure, configured)].into())])?.remove(0);
        let (ceiling, spent) = (balance.ceilings[&measure], balance.spending.settled(measure));
        Ok((spent.saturating_add(needed) > ceiling).then_some((configured, ceiling, spent)))
    }

    pub(super) fn balance(&self, folder: &Path, purse: Purse) -> Result<Balance> {
        let (purse, root) = match purse {
            Purse::Task(task) => self.top_of(task).map(|top| (Purse::Task(top.id), top.root))?,
            other => (other, folder.into()),
        };
        let root = self.locate(&root).map_or(root, |location| location.root);
        let ceilings = self.ceilings(purse, &self.rules(&root)?.config.settings)?;
        Ok(self.store.balances(&[(purse, ceilings)])?.remove(0))
    }

    pub(super) fn top_of(&self, task: TaskId) -> Result<Task> {
        let task = self.task(task)?;
        task.parent.map_or(Ok(task), |parent| self.top_of(parent))
    }

    pub(super) async fn set_ceilings(self: &Arc<Self>, purse: Purse, changes: Option<Ceilings>) -> Result<()> {
        let file = &self.setup.paths.config;
        match (purse, changes) {
            (Purse::Task(task), changes) => self.own(task).await?.root().update(|task| match changes {
                Some(changes) => task.options.ceilings.extend(changes),
                None => task.options.ceilings.clear(),
            }),
            (Purse::Day, Some(changes)) => changes.into_iter().try_for_each(|(measure, amount)| {
                config::set(file, &format!("budget.day.{}", measure.name()), &measure.written(amount).to_string())?;
                self.store.drop_raise(purse, measure)
            }),
            (Purse::Day, None) => config::unset(file, "budget.day"),
            (Purse::Loop(LoopId::OWN), Some(changes)) => changes.into_iter().try_for_each(|(measure, amount)| {
                let key = measure
                    .loop_key()
                    .ok_or_else(|| Error::usage("the loop counts input tokens and output tokens apart"))?;
                config::set(file, &format!("loop.budget.{key}"), &measure.written(amount).to_string())?;
                self.store.drop_raise(purse, measure)
            }),
            _ => Err(Error::new(format!("the ceilings for {purse} are set in its configuration"))),
        }
    }
}

impl Live {
    /// Returns once the turn that ended in `error` can go on, and gives the error back if it cannot.
    pub(super) async fn pause_at_ceiling(&self, error: Error) -> Result<()> {
        let ErrorKind::Ceiling(reached) = error.kind else { return Err(error) };
        if self.task().options.external().is_some() {
            self.guest.dismiss(&self.bench).await;
            self.journal.seal("stopped", "The call was stopped at a ceiling, and may have had part of its effect.")?;
            self.carry_on_later()?;
        }
        // A host's client may say yes to whatever it is asked.
        if !self.engine.is_attended() || !self.is_attended() {
            return Err(error);
        }
        let _asking = self.root().raising.lock().await;
        let is_same = |it: Reached| Reached { needed: reached.needed, ..it } == reached;
        let has_room = async {
            while self.engine.shortfall(reached, &self.task().root)?.is_some() {
                tokio::time::sleep(RECHECK).await;
            }
            Ok(())
        };
        let asking = async {
            if self.root().control().thrift.declined.is_some_and(is_same) || !self.ask_to_raise(reached).await? {
                self.root().control().thrift.declined = Some(reached);
                let now = self.engine.shortfall(reached, &self.task().root)?;
                return Err(now.map_or(error, |(_, ceiling, spent)| Reached { ceiling, ..reached }.error(spent)));
            }
            Ok(())
        };
        tokio::select! { biased; outcome = has_room => outcome, outcome = asking => outcome }
    }

    async fn ask_to_raise(&self, reached: Reached) -> Result<bool> {
        let (Reached { purse, measure, needed, .. }, mut preface) = (reached, String::new());
        while let Some((configured, ceiling, spent)) = self.engine.shortfall(reached, &self.task().root)? {
            let mut offer = ceiling.max(measure.amount(0.01)).max(1).saturating_mul(2);
            while offer < spent.saturating_add(needed) {
                offer = offer.saturating_mul(2);
            }
            let (raise, stop) = (format!("Raise it to {}", measure.show(offer)), "Stop here".to_owned());
            let outdated = async {
                while self
                    .engine
                    .shortfall(reached, &self.task().root)
                    .is_ok_and(|now| now.is_some_and(|now| now.1 == ceiling))
                {
                    tokio::time::sleep(RECHECK).await;
                }
            };
            let [ceiling, spent] = [ceiling, spent].map(|amount| measure.show(amount));
            let question = format!(
                "{preface}The next call could pass the ceiling of {ceiling} for {purse}, with {spent} spent. Raise it, or type a new one."
            );
            let answer = tokio::select! {
                answer = self.ask(question, vec![raise.clone(), stop.clone()]) => answer,
                () = outdated => continue,
            };
            let Some(answer) = answer.filter(|it| *it != stop) else { return Ok(false) };
            let read = if answer == raise { Ok((measure, offer)) } else { measure.read(&answer) };
            let Some((_, amount)) = read.ok().filter(|(of, _)| *of == measure) else {
                preface = format!("Write an amount like {ceiling}. ");
                continue;
            };
            match purse {
                Purse::Task(_) => self.root().update(|task| _ = task.options.ceilings.insert(measure, amount))?,
                _ => self.engine.store.raise(purse, measure, configured, amount)?,
            }
            self.notify(Tone::Info, format!("The ceiling for {purse} is now {}.", measure.show(amount)))?;
            preface = "That is too little. ".into();
        }
        Ok(true)
    }
}
