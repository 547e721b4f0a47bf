//! Work that begins without the user: schedules, idle work, and the digest of both.

use super::{ChoreId, Options, ScheduleId, Task, TaskId, Tone, Verdict, text};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Why a task is at work, where the user has not just asked it to be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unasked {
    Schedule,
    /// A persona speaks first, and yields to a key.
    Briefing,
    /// It asks nobody, has a ceiling of its own, and yields to a key.
    Idle,
}

/// A time as people write it. With `every`, `at` is the first run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    pub at: Option<String>,
    pub every: Option<String>,
    pub cron: Option<String>,
    /// An IANA name. Absent means the system's.
    pub zone: Option<String>,
}

/// What a schedule does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    pub prompt: String,
    /// With a persona, it goes into that one's conversation.
    pub options: Options,
    /// Rules that hold for its runs alone.
    pub allow: Vec<String>,
    pub briefing: Vec<Briefing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Briefing {
    Weather(String),
    Memory,
    /// A logical folder.
    Knowledge(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub id: ScheduleId,
    pub root: PathBuf,
    pub subdir: PathBuf,
    pub assignment: Assignment,
    pub timing: Timing,
    /// The moment from which `every` counts.
    pub first_ms: i64,
    /// Absent in a restored checkpoint, where nothing restarts.
    pub due_ms: Option<i64>,
}

impl Timing {
    pub fn time_zone(&self) -> super::Result<jiff::tz::TimeZone> {
        Ok(self.zone.as_deref().map_or_else(|| Ok(jiff::tz::TimeZone::system()), jiff::tz::TimeZone::get)?)
    }
}

impl Schedule {
    /// Such as "every 1d; next Tue 2031-03-04 09:00 CET".
    pub fn when(&self) -> String {
        let rhythm = match &self.timing {
            Timing { every: Some(span), .. } => format!("every {span}"),
            Timing { cron: Some(pattern), .. } => format!("cron {pattern}"),
            _ => "once".into(),
        };
        match self.next() {
            Some(next) => format!("{rhythm}; next {}", next.strftime("%a %F %H:%M %Z")),
            None => format!("{rhythm}; stopped by a restore"),
        }
    }

    /// When it runs, and with what.
    pub fn terms(&self) -> String {
        let Assignment { options, allow, briefing, .. } = &self.assignment;
        let source = |source: &Briefing| match source {
            Briefing::Weather(place) => format!("brief weather:{place}"),
            Briefing::Memory => "brief memory".into(),
            Briefing::Knowledge(folder) => format!("brief knowledge:{folder}"),
        };
        let terms = [self.when()].into_iter().chain(options.agent.clone()).chain(options.model.clone());
        let terms =
            terms.chain(options.ceilings.iter().map(|(measure, most)| format!("up to {}", measure.show(*most))));
        Vec::from_iter(terms.chain(allow.iter().map(|rule| format!("allow {rule}"))).chain(briefing.iter().map(source)))
            .join("; ")
    }

    pub fn next(&self) -> Option<jiff::ZonedDateTime> {
        Some(jiff::Timestamp::from_millisecond(self.due_ms?).ok()?.to_zoned_datetime(self.timing.time_zone().ok()?))
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let persona = self.assignment.options.persona.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        write!(f, "{}  {persona}{}  ({})", self.id, text::headline(&self.assignment.prompt, 100), self.terms())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChoreKind {
    Checks,
    Backlog,
    /// One that an agent called, and that was not there.
    Tool,
    Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChoreState {
    /// If it has a task already, that yielded, and goes on next time.
    Waiting,
    Taken,
    Done,
    /// The user has read of it, or there was nothing to tell.
    Seen,
}

/// One piece of work for the time when the user is away.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chore {
    pub id: ChoreId,
    pub kind: ChoreKind,
    /// No two of a kind in a project share it: a tree, a tool's name, or the text.
    pub key: String,
    pub text: String,
    pub state: ChoreState,
    pub task: Option<TaskId>,
    /// Why it could not start.
    pub fault: Option<String>,
}

/// One line of the digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tidings {
    pub chore: Chore,
    pub task: Option<Task>,
    /// The agent's last words.
    pub answer: Option<String>,
    /// A tool of its making waits to be accepted.
    pub has_draft: bool,
}

impl Tidings {
    pub fn awaits_review(&self) -> bool {
        self.has_draft
            || self
                .task
                .as_ref()
                .is_some_and(|task| task.has_pending_change() && !task.closed && task.shipped_to().is_none())
    }

    /// What was measured, and nothing that the agent says.
    pub fn outcome(&self) -> (Tone, String) {
        let Some(task) = self.task.as_ref().filter(|_| self.chore.fault.is_none()) else {
            return (Tone::Error, format!("did not start: {}", self.chore.fault.as_deref().unwrap_or("Muster ended")));
        };
        let (tone, what) = match (&task.state, task.verdict()) {
            (super::State::Failed(error), _) => {
                (Tone::Error, format!("failed: {}", text::headline(&error.message, 200)))
            }
            _ if task.is_busy() => (Tone::Info, "at work".into()),
            _ if self.chore.state == ChoreState::Waiting => (Tone::Info, "yielded, and goes on next time".into()),
            (state, _) if *state != super::State::Idle => (Tone::Warning, state.name().into()),
            _ if self.has_draft => {
                (Tone::Success, format!("the tool {} passes its tests, and waits for you", self.chore.key))
            }
            (_, verdict) if task.has_pending_change() => (
                if verdict == Some(Verdict::Verified) { Tone::Success } else { Tone::Warning },
                format!("{}, {} pending", verdict.unwrap_or(Verdict::Unverified).name(), task.stat),
            ),
            _ => (Tone::Info, if task.landings > 0 { "accepted" } else { "no pending change" }.into()),
        };
        let denied =
            (!task.denials.is_empty()).then(|| format!(" · {} denied", text::count(task.denials.len(), "request")));
        // A persona's task has the cost of its whole conversation.
        let cost = task.cost().filter(|_| task.options.persona.is_none()).map(|cost| format!(" · {cost}"));
        (tone, format!("{what}{}{}", denied.unwrap_or_default(), cost.unwrap_or_default()))
    }

    pub fn title(&self) -> String {
        let task = self.chore.task.map(|task| format!("Task {task}: ")).unwrap_or_default();
        format!("{task}{}", text::headline(&self.chore.text, 60))
    }
}

impl std::fmt::Display for Tidings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({})", self.title(), self.outcome().1)
    }
}
