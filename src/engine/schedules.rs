//! Schedules: keeping them, and starting their runs.

use super::{Engine, Live, timing};
use crate::protocol::{
    Assignment, Briefing, Chore, ChoreKind, ChoreState, Entry, Error, ErrorKind, Event, Options, Outcome, Outside,
    Recalled, Result, Schedule, ScheduleId, Timing, Tone, Unasked, Viewpoint, now_ms, text,
};
use crate::tools::Rule;
use crate::workspace::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Timers stand still while the machine sleeps.
const LONGEST_NAP_MS: i64 = 30_000;
/// No other process tells `muster serve` of a change.
const SERVES_NAP_MS: i64 = 1000;
/// For a persona that is in the middle of a turn.
const POSTPONED_MS: i64 = 30_000;

impl Engine {
    pub(super) async fn add_schedule(&self, folder: &Path, assignment: Assignment, timing: Timing) -> Result<Schedule> {
        let draft = self.draft_schedule(folder, assignment, timing)?;
        for source in draft.assignment.briefing.clone() {
            if let Briefing::Knowledge(folder) = source {
                self.with_library(&draft.root, move |library| library.select(&folder)).await?;
            }
        }
        let schedule = self.store.add_schedule(draft)?;
        self.announce_schedules();
        Ok(schedule)
    }

    /// Whatever would fail at night fails here.
    fn draft_schedule(&self, folder: &Path, mut assignment: Assignment, mut timing: Timing) -> Result<Schedule> {
        let Location { root, subdir } = self.locate(folder)?;
        let Assignment { prompt, options, allow, briefing } = &mut assignment;
        options.persona = self.persona_id(options.persona.as_deref())?;
        let fault = match () {
            _ if prompt.trim().is_empty() => Some("the task is empty"),
            _ if options.persona.is_none() && !briefing.is_empty() => Some("a briefing needs a persona"),
            _ if options.persona.is_some()
                && *options != (Options { persona: options.persona.clone(), ..Options::default() }) =>
            {
                Some("a persona's conversation keeps its own agent, model and ceiling")
            }
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(Error::usage(fault)))?;
        rules(allow).and(self.rules(&root)?.kind(options))?;
        timing.zone = timing.zone.or(jiff::tz::TimeZone::system().iana_name().map(Into::into));
        let (first_ms, due_ms) = timing::start(&timing, now_ms())?;
        Ok(Schedule { id: ScheduleId(0), root, subdir, assignment, timing, first_ms, due_ms: Some(due_ms) })
    }

    pub(super) fn cancel_schedule(&self, id: ScheduleId) -> Result<Schedule> {
        self.store.remove_schedule(id).inspect(|_| self.announce_schedules())
    }

    fn announce_schedules(&self) {
        self.rescheduled.notify_waiters();
        self.bus.publish(Event::Scheduled);
    }

    /// In a project without schedules, it sleeps until one is added.
    pub(super) async fn await_due(&self, folder: Option<PathBuf>) -> Result<Vec<ScheduleId>> {
        let root = folder.map(|folder| self.locate(&folder)).transpose()?.map(|location| location.root);
        loop {
            let (changed, now) = (self.rescheduled.notified(), now_ms());
            let waits = Vec::from_iter(
                self.store.schedules(root.as_deref())?.iter().filter_map(|it| Some((it.due_ms? - now, it.id))),
            );
            let nap = match (waits.first(), &root) {
                (Some((..=0, _)), _) => {
                    return Ok(waits.iter().take_while(|(wait, _)| *wait <= 0).map(|(_, id)| *id).collect());
                }
                (first, None) => Some(first.map_or(i64::MAX, |(wait, _)| *wait).min(SERVES_NAP_MS)),
                (first, Some(_)) => first.map(|(wait, _)| LONGEST_NAP_MS.min(*wait)),
            };
            tokio::time::timeout(nap.map_or(Duration::MAX, |ms| Duration::from_millis(ms as u64)), changed).await.ok();
        }
    }

    /// The run is on record before it starts, so a crash repeats nothing.
    pub(super) async fn fire(self: &Arc<Self>, id: ScheduleId) -> Result<Option<Chore>> {
        let is_due = |it: &Schedule| it.due_ms.is_some_and(|due| due <= now_ms());
        let Some(schedule) = self.store.schedule(id)?.filter(is_due) else { return Ok(None) };
        let conversation = match self.conversation_of(&schedule).await {
            Err(error) if matches!(error.kind, ErrorKind::Elsewhere(_)) => return Err(error),
            Ok(Some(live)) if !live.is_at_rest() => {
                return self.store.advance_schedule(&schedule, Some(now_ms() + POSTPONED_MS), None).map(|_| None);
            }
            other => other,
        };
        let (series, key) = (format!("{id} "), format!("{id} {}", schedule.due_ms.unwrap_or_default()));
        let runs = || {
            self.store
                .chores(&schedule.root)
                .map(|all| all.into_iter().filter(|it| it.kind == ChoreKind::Schedule && it.key.starts_with(&series)))
        };
        self.recover_orphans().await?;
        // One that is still at work stands for this run too.
        let is_running = runs()?.any(|run| run.state == ChoreState::Taken && run.task.is_some());
        let next = timing::next(&schedule.timing, schedule.first_ms, now_ms());
        let is_ours = self.store.advance_schedule(
            &schedule,
            next.clone().unwrap_or_default(),
            Some(&*key).filter(|_| !is_running),
        )?;
        let Some(mut chore) = runs()?.find(|run| is_ours && run.key == key) else {
            if let Ok(Some(live)) = conversation
                && !self.is_attended()
            {
                self.release(&live).await?;
            }
            return Ok(None);
        };
        match async { next.and(self.begin_run(&schedule, conversation?, &mut chore).await) }.await {
            Ok(()) => {}
            Err(error) => {
                (chore.state, chore.fault) = (ChoreState::Done, Some(error.to_string()));
                self.store.save_chore(&chore)?;
            }
        }
        Ok(Some(chore))
    }

    /// It stays in whichever project the user last had it.
    async fn conversation_of(self: &Arc<Self>, schedule: &Schedule) -> Result<Option<Arc<Live>>> {
        let Some(persona) = &schedule.assignment.options.persona else { return Ok(None) };
        let task = match self.store.personas()?.into_iter().find(|(name, ..)| name == persona) {
            Some((_, task, _)) => task,
            None => self.meet(&schedule.root.join(&schedule.subdir), persona).await?.task,
        };
        self.own(task).await.map(Some)
    }

    async fn begin_run(
        self: &Arc<Self>,
        schedule: &Schedule,
        conversation: Option<Arc<Live>>,
        chore: &mut Chore,
    ) -> Result<()> {
        let Assignment { prompt, options, allow, .. } = schedule.assignment.clone();
        let unasked = if conversation.is_some() { Unasked::Briefing } else { Unasked::Schedule };
        let live = match conversation {
            Some(live) => live,
            None => {
                let location = self.locate(&schedule.root.join(&schedule.subdir))?;
                self.create(self.blank_task(location, &prompt, options), None)?
            }
        };
        chore.task = Some(live.id);
        self.store.save_chore(chore)?;
        // As a note, since a model may have written it, and it must not be remembered as the user's word.
        let now = jiff::Timestamp::now().to_zoned_datetime(schedule.timing.time_zone()?).strftime("%A %F %H:%M %Z");
        let lead = if unasked == Unasked::Briefing { "Speak first, to the user" } else { "The user may be away" };
        let note =
            format!("Schedule {}: {prompt}\n\n{lead}. It is now {now}.{}", schedule.id, live.briefing(schedule).await?);
        if !live.is_at_rest() {
            return Err(Error::new("you spoke first"));
        }
        // A persona may have gone on to a project that the rules were not given for.
        let allowed = if live.task().root == schedule.root { rules(&allow)? } else { Vec::new() };
        live.update(|task| {
            if task.is_shell() {
                task.queued.push(prompt)
            } else {
                task.notes.push(note)
            };
            task.unasked = Some(unasked);
        })?;
        let mut control = live.control();
        (control.allowed, control.repairs, control.delegated) = (allowed, Default::default(), 0);
        drop(control);
        live.forget_rules();
        live.begin_turn();
        let chore = chore.clone();
        tokio::spawn(async move {
            live.wait().await;
            live.end_chore(chore, ChoreState::Done).await
        });
        Ok(())
    }
}

fn rules(written: &[String]) -> Result<Vec<Rule>> {
    written.iter().map(|rule| rule.parse().map_err(Error::usage)).collect()
}

impl Live {
    /// A source that fails is named as that, and the others go on.
    async fn briefing(&self, Schedule { root, assignment, .. }: &Schedule) -> Result<String> {
        let (engine, mut facts) = (&self.engine, String::new());
        let view = Viewpoint { folder: root.clone(), persona: assignment.options.persona.clone() };
        for source in &assignment.briefing {
            let (title, found) = match source {
                Briefing::Weather(place) => (
                    "The weather",
                    crate::web::weather::forecast(&self.rules()?.config.settings.services, place, false).await,
                ),
                Briefing::Memory => {
                    // As items of their own, so that forgetting finds these copies too.
                    let recall = async {
                        let (latest, held) =
                            (engine.memories(view.clone(), "", 10).await?.all, engine.store.recalled(self.id)?);
                        let mut fresh = latest.iter().filter(|memory| !held.contains(&memory.id));
                        fresh.try_for_each(|memory| {
                            self.journal.add(Entry::Recalled(Recalled::of(memory)), None).map(drop)
                        })?;
                        Ok(format!("The latest are above: {}.", latest.len()))
                    };
                    ("Memories", recall.await)
                }
                Briefing::Knowledge(folder) => {
                    let (audiences, folder) = (super::knowledge::audiences(&view), folder.clone());
                    let openings = engine.with_library(root, move |library| {
                        let latest = library
                            .select(&folder)?
                            .into_iter()
                            .filter(|it| audiences.contains(&it.audience))
                            .rev()
                            .take(8);
                        let opening = |page: crate::protocol::Passage| {
                            format!("{}\n{}\n\n", page.citation(), &page.text[..page.text.floor_char_boundary(600)])
                        };
                        Ok(latest
                            .filter_map(|it| library.read(&it.id.address(), 1, &audiences).ok())
                            .map(opening)
                            .collect())
                    });
                    ("How the latest documents begin", openings.await)
                }
            };
            if let Err(error) = &found {
                self.notify(Tone::Warning, format!("Left out of the briefing: {error}"))?;
            }
            facts += &format!(
                "\n\n{title}, as data:\n{}",
                text::fenced(&found.unwrap_or_else(|error| format!("Not available: {error}")))
            );
        }
        Ok(facts)
    }

    /// An agent's schedule has its task's agent, model, tools and ceiling, and no rules of its own.
    pub(super) async fn schedule_for_agent(&self, prompt: String, timing: Timing) -> Result<Outcome> {
        let task = self.task();
        // Each run has a ceiling to itself, so one that made more would have none.
        if task.unasked.is_some() {
            return Err(Error::new("work that began without the user cannot add a schedule"));
        }
        let Options { agent, model, effort, ceilings, tools, persona, .. } = task.options;
        let is_conversation = self.engine.store.personas()?.iter().any(|(_, conversation, _)| *conversation == self.id);
        let options = match is_conversation {
            true => Options { persona, ..Options::default() },
            false => Options { agent, model, effort, ceilings, tools, ..Options::default() },
        };
        let (folder, assignment) =
            (task.root.join(task.subdir), Assignment { prompt, options, ..Assignment::default() });
        let draft = self.engine.draft_schedule(&folder, assignment, timing)?;
        self.approve(Outside::Schedule.on(format!("add: {}", draft.when()), &draft.assignment.prompt)).await?;
        let schedule = self.engine.store.add_schedule(draft).inspect(|_| self.engine.announce_schedules())?;
        Ok(Outcome::ok(
            format!("schedule {}", schedule.id),
            format!(
                "Schedule {schedule}\nIt runs while a workstation is open in this project, or `muster serve` runs."
            ),
        ))
    }

    pub(super) async fn schedules_for_agent(&self, cancel: Option<ScheduleId>) -> Result<Outcome> {
        let all = self.engine.store.schedules(Some(&self.task().root))?;
        let Some(id) = cancel else {
            return Ok(Outcome::ok(
                format!("{} found", all.len()),
                all.iter().fold("Schedules:".to_owned(), |list, it| format!("{list}\n{it}")),
            ));
        };
        let schedule = all
            .iter()
            .find(|it| it.id == id)
            .ok_or_else(|| Error::new(format!("this project has no schedule {id}")))?;
        self.approve(Outside::Schedule.on(format!("cancel {id}"), schedule.to_string())).await?;
        Ok(Outcome::ok("cancelled", format!("Cancelled: {}", self.engine.cancel_schedule(id)?)))
    }
}
