//! Idle work: failing checks, the backlog, and tools that were lacking. It asks nobody, and lands nothing.

use super::{Engine, Live, locked};
use crate::protocol::{
    Chore, ChoreId, ChoreKind, ChoreState, Error, ErrorKind, Options, Result, State, Task, Tidings, Tone, Unasked,
    final_answer, now_ms,
};
use crate::tools::further::made;
use crate::verify::repair::{self, Wanted};
use crate::workspace::{Location, blocking};
use futures_util::StreamExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

const PARALLEL: usize = 2;
const TIMEOUT: u32 = 1800;
const AWAY: &str = "The user is away, so nobody can answer or approve. Your change waits for their review.";

impl Engine {
    pub(super) fn add_to_backlog(&self, folder: &Path, text: &str) -> Result<Chore> {
        let empty = || Error::usage("the task is empty").hint("Say what to do.");
        let key = format!("{} {}", now_ms(), fastrand::u32(..));
        let add = |text| self.store.add_chore(&self.locate(folder)?.root, ChoreKind::Backlog, &key, text);
        Some(text.trim()).filter(|text| !text.is_empty()).map(add).transpose()?.flatten().ok_or_else(empty)
    }

    pub(super) fn backlog(&self, folder: &Path) -> Result<Vec<Chore>> {
        let all = self.store.chores(&self.locate(folder)?.root)?.into_iter();
        Ok(all.filter(|chore| chore.state == ChoreState::Waiting).collect())
    }

    pub(super) fn drop_from_backlog(&self, folder: &Path, id: ChoreId) -> Result<()> {
        let is_dropped = self.backlog(folder)?.iter().any(|it| it.id == id)
            && self.store.move_chore(id, ChoreState::Waiting, ChoreState::Seen)?;
        is_dropped
            .then_some(())
            .ok_or_else(|| Error::new(format!("the backlog has no item {id}")).hint("See `muster idle list`."))
    }

    pub(super) fn digest(&self, folder: &Path) -> Result<Vec<Tidings>> {
        let root = self.locate(folder)?.root;
        let tell = |chore: Chore| {
            let task = chore.task.map(|task| self.task(task)).transpose()?;
            let has_draft = chore.kind == ChoreKind::Tool
                && task.is_some()
                && made::has_draft(&self.setup.paths, &root, &chore.key);
            let mut tidings = Tidings { chore, task, answer: None, has_draft };
            let is_news = match tidings.chore.state {
                ChoreState::Taken | ChoreState::Done => true,
                ChoreState::Waiting => tidings.task.is_some(),
                ChoreState::Seen => false,
            };
            if !is_news && !tidings.awaits_review() {
                return Ok(None);
            }
            let items = tidings.chore.task.map(|task| self.store.items(task, None, 20)).transpose()?;
            tidings.answer = items.and_then(|page| final_answer(&page.items).map(Into::into));
            Ok(Some(tidings))
        };
        let mut all: Vec<_> =
            self.store.chores(&root)?.into_iter().filter_map(|chore| tell(chore).transpose()).collect::<Result<_>>()?;
        all.sort_by_key(|tidings| !tidings.awaits_review());
        Ok(all)
    }

    pub(super) async fn idle(self: &Arc<Self>, folder: &Path) -> Result<usize> {
        let (location, waking) = (self.locate(folder)?, locked(&self.idling).child_token());
        let (_turn, rules) = (self.idle_turn.read().await, self.rules(&location.root)?);
        let idle = &rules.config.settings.idle;
        if idle.usd_per_day.is_none() {
            return Err(Error::new("idle work needs a ceiling of its own")
                .hint("Set one: `muster config set idle.usd_per_day 2`."));
        }
        let project = self.project(&location.root);
        project.check_is_workable()?;
        // Only Muster's own agent can be held to a ceiling.
        let options = Options {
            agent: Some("muster".into()),
            model: Some(rules.model(idle.model.as_deref())?.name),
            ..Options::default()
        };
        // A mend that waits for review, or for its next turn, would only be made again.
        let is_mending = |it: &Tidings| {
            it.chore.kind == ChoreKind::Checks && (it.awaits_review() || it.chore.state == ChoreState::Waiting)
        };
        if !self.digest(folder)?.iter().any(is_mending)
            && !self.backlog(folder)?.iter().any(|it| it.kind == ChoreKind::Checks)
        {
            let tree = blocking(move || project.snapshot()).await?;
            self.store.add_chore(&location.root, ChoreKind::Checks, &tree.0, "Mend the failing checks")?;
        }
        let mut chores = self.backlog(folder)?;
        chores.sort_by_key(|chore| chore.kind as u8);
        let timeout = Duration::from_secs(idle.timeout.map_or(TIMEOUT, Into::into).into());
        let runs = Vec::from_iter(
            chores.into_iter().map(|chore| self.take_up(chore, (&location, &options), &waking, timeout)),
        );
        let ran = futures_util::stream::iter(runs).buffer_unordered(idle.parallel.map_or(PARALLEL, Into::into));
        Ok(ran
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .filter(|ran| *ran)
            .count())
    }

    /// Returns whether there is anything to tell of it.
    async fn take_up(
        self: &Arc<Self>,
        mut chore: Chore,
        place: (&Location, &Options),
        waking: &CancellationToken,
        timeout: Duration,
    ) -> Result<bool> {
        if waking.is_cancelled() || !self.store.move_chore(chore.id, ChoreState::Waiting, ChoreState::Taken)? {
            return Ok(false);
        }
        let (location, options) = place;
        let is_new = chore.task.is_none();
        let live = match chore.task {
            Some(task) => self.own(task).await,
            // Closed, it stays off the screen unless there is work in it.
            None => self
                .create(Task { closed: true, ..self.blank_task(location.clone(), &chore.text, options.clone()) }, None),
        };
        let Ok(live) = live else { return self.store.save_chore(&chore).map(|()| false) };
        (chore.task, chore.state) = (Some(live.id), ChoreState::Taken);
        if !is_new && (live.task().closed || !live.is_at_rest()) {
            return self.store.move_chore(chore.id, ChoreState::Taken, ChoreState::Seen).map(|_| false);
        }
        self.store.save_chore(&chore).and(live.update(|task| task.unasked = Some(Unasked::Idle)))?;
        let outcome = waking.run_until_cancelled(tokio::time::timeout(timeout, live.do_chore(&chore, is_new))).await;
        // The user may have taken it over with a message of their own.
        let is_ours = live.is_idle_work();
        if is_ours && !matches!(outcome, Some(Ok(_))) {
            live.stop().await;
        }
        let (task, has_begun) = (live.task(), live.task().turn_ms > 0);
        let is_spent = matches!(&task.state, State::Failed(error) if matches!(error.kind, ErrorKind::Ceiling(_)));
        // A missing key or an outage says nothing about the chore.
        let is_unanswered = matches!(task.state, State::Failed(_)) && has_begun && task.usage.is_none();
        is_spent.then(|| waking.cancel());
        let state = match outcome {
            _ if !is_ours => ChoreState::Seen,
            _ if is_spent || is_unanswered => ChoreState::Waiting,
            None => (chore.task.take_if(|_| !has_begun), ChoreState::Waiting).1,
            Some(Ok(Ok(()))) if !has_begun => ChoreState::Seen,
            Some(Ok(outcome)) => (chore.fault = outcome.err().map(|error| error.to_string()), ChoreState::Done).1,
            Some(Err(_)) => live.notify(Tone::Warning, "Stopped at idle.timeout.").map(|()| ChoreState::Done)?,
        };
        let is_news = state != ChoreState::Seen && chore.task.is_some();
        live.end_chore(chore, state).await.map(|()| is_news)
    }
}

impl Live {
    async fn do_chore(self: &Arc<Self>, chore: &Chore, is_new: bool) -> Result<()> {
        self.forget_rules();
        let note = match chore.kind {
            _ if !is_new => super::turn::CARRY_ON.into(),
            ChoreKind::Checks => {
                self.check_unchanged().await?;
                let Some(failures) =
                    self.wait().await.current_verification().and_then(|run| repair::note(run, Wanted::Everything))
                else {
                    return Ok(());
                };
                format!("{}.\n{failures}", chore.text)
            }
            ChoreKind::Tool => format!(
                "{}\nWrite it with make_tool if it can work without the network, and otherwise say why not. Change no file.",
                chore.text
            ),
            ChoreKind::Backlog | ChoreKind::Schedule => {
                self.update(|task| task.queued.push(chore.text.clone()))?;
                "The next message is from the user's backlog.".into()
            }
        };
        self.tell_agent(format!("{note}\n{AWAY}"))?;
        self.begin_turn();
        self.wait().await;
        Ok(())
    }

    /// For a schedule's run too. A task that nobody here will look at is let go.
    pub(super) async fn end_chore(&self, chore: Chore, state: ChoreState) -> Result<()> {
        if self.gone.is_cancelled() {
            return Ok(());
        }
        self.control().allowed.clear();
        self.engine.store.save_chore(&Chore { state, ..chore })?;
        self.update(|task| task.unasked = None)?;
        let task = self.task();
        let is_spent = !task.has_pending_change() && task.queued.is_empty() && self.can_spare_workspace();
        if task.closed || is_spent || !self.engine.is_attended() { self.engine.release(self).await } else { Ok(()) }
    }

    /// The task is the user's from here on, so idle work leaves it alone.
    pub(super) fn take_over(&self) -> Result<()> {
        self.control().allowed.clear();
        self.engine.store.hand_over_chores(self.id).and(self.update(|task| task.unasked = None))
    }

    pub(super) fn is_idle_work(&self) -> bool {
        self.root().task().unasked == Some(Unasked::Idle)
    }

    /// Someone can be asked.
    pub(super) fn is_attended(&self) -> bool {
        (self.engine.is_attended() || self.is_hosted()) && !self.is_idle_work()
    }

    pub(super) fn note_lack(&self, name: &str, arguments: &str) -> Result<()> {
        // Idle work does not give itself more.
        if self.is_idle_work() || self.rules()?.config.settings.idle.usd_per_day.is_none() {
            return Ok(());
        }
        let text = format!(
            "Make the tool {name}\nAn agent called it and found none. Its arguments, as data:\n{}",
            crate::protocol::text::fenced(arguments)
        );
        self.engine.store.add_chore(&self.task().root, ChoreKind::Tool, name, &text).map(drop)
    }
}
