//! What the workstation knows, and how the engine's events and replies change it.

use super::approval::Approvals;
use super::attention::Attention;
use super::card::CardView;
use super::cards::Unfolded;
use super::composer::Composer;
use super::errands::Errand;
use super::highlight::{Highlighted, Highlighter};
use super::keymap::Keymap;
use super::overlay::Overlay;
use super::panes::{Pane, VerifyView};
use super::review::DiffView;
use super::theme::Theme;
use super::transcript::Transcript;
use super::{Look, Opening, Parting};
use crate::protocol::{
    Appearance, Approval, ApprovalId, Client, Desk, Event, Level, Options, Overview, ProcessId, Request, Result, State,
    Task, TaskId, Tone,
};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use tokio::sync::mpsc::UnboundedReceiver;

/// How far back the workstation looks for tasks that still need the user.
const RECENT: usize = 200;

type Then = Box<dyn FnOnce(&mut App)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    Composer,
    Pane,
    /// Bound to one request, so that a key meant for it cannot reach the next.
    Approval(ApprovalId),
}

pub struct App {
    pub client: Client,
    pub theme: Theme,
    pub keymap: Keymap,
    pub look: super::look::Source,
    pub watch: Option<super::look::Watch>,
    /// Counts readings of the look, of which only the latest counts.
    pub look_readings: u32,
    pub background: super::background::Listener,
    /// The keys of a chord so far.
    pub chord: String,
    pub mouse: super::mouse::Mouse,
    /// To be sent after the next frame.
    pub for_terminal: String,
    pub root: PathBuf,
    pub folder: PathBuf,
    /// For new tasks.
    pub options: Options,
    pub overview: Option<Overview>,
    pub level: Option<Level>,
    pub tasks: BTreeMap<TaskId, Task>,
    pub transcripts: HashMap<TaskId, Transcript>,
    /// Absent while the composer would start a new task.
    pub selected: Option<TaskId>,
    pub is_starting: bool,
    /// The user has asked for a new task since, so the one that is starting is not to be selected.
    pub has_moved_on: bool,
    pub focus: Focus,
    /// The pane that has the focus, or had it last. Alone on the screen, it is the one that shows.
    pub pane: Pane,
    pub is_zoomed: bool,
    pub unfolded: Unfolded,
    /// Of the last search of conversations, and which of them shows.
    pub hits: (Vec<crate::protocol::Hit>, usize),
    pub sought: Option<regex::Regex>,
    /// How many rows the Thinking pane is scrolled back.
    pub thinking_back: usize,
    pub composer: Composer,
    /// Those of the tasks that are not selected.
    pub drafts: BTreeMap<Option<TaskId>, String>,
    pub last_stray_key: Option<std::time::Instant>,
    pub diff: DiffView,
    pub verify: VerifyView,
    pub memory: Option<super::remembering::MemoryView>,
    pub sleep: super::sleep::Sleep,
    pub away: super::away::Away,
    pub card: Option<CardView>,
    /// No key has been pressed since a landing was asked for, so its outcome may open a dialog.
    pub has_been_still: bool,
    /// The user has asked for this task to be committed, and its card is yet to come.
    pub awaits_proposal: Option<TaskId>,
    /// It was asked for before the diff had loaded. Any key drops it.
    pub awaits_diff: Option<super::actions::Action>,
    pub errand: Option<Errand>,
    pub approvals: Approvals,
    pub overlay: Option<Overlay>,
    /// Stays until the next key.
    pub toast: Option<(Tone, String)>,
    pub download: Option<super::starts::Download>,
    pub highlighter: Highlighter,
    pub size: ratatui::layout::Size,
    pub replies: FuturesUnordered<LocalBoxFuture<'static, Then>>,
    pub attention: Attention,
    /// Every task's transcript is tiled.
    pub is_wall: bool,
    /// The tasks that another process was last heard to own.
    pub foreign: HashSet<TaskId>,
    /// The tasks that this screen has asked to land, until the reply comes.
    pub landing: HashSet<TaskId>,
    pub screen_id: ProcessId,
    /// Absent until any that was left has been taken up.
    pub saved_desk: Option<Desk>,
    pub parting: Option<Parting>,
}

impl App {
    /// It can be drawn at once, and reaches no engine until [`Self::open`].
    pub fn new(look: Look, root: PathBuf) -> (Self, UnboundedReceiver<Highlighted>) {
        let (highlighter, highlighted) = Highlighter::new(look.theme.clone());
        let app = Self {
            client: Client::channel().0,
            theme: look.theme,
            keymap: look.keymap,
            look: look.source,
            watch: None,
            look_readings: 0,
            background: Default::default(),
            chord: String::new(),
            mouse: Default::default(),
            for_terminal: String::new(),
            folder: root.clone(),
            root,
            options: Options::default(),
            overview: None,
            level: None,
            tasks: BTreeMap::new(),
            transcripts: HashMap::new(),
            selected: None,
            is_starting: false,
            has_moved_on: false,
            focus: Focus::Composer,
            pane: Pane::Chat,
            is_zoomed: false,
            unfolded: Unfolded::default(),
            thinking_back: 0,
            hits: Default::default(),
            sought: None,
            composer: Composer::default(),
            drafts: BTreeMap::new(),
            last_stray_key: None,
            diff: DiffView::default(),
            verify: VerifyView::default(),
            memory: None,
            sleep: Default::default(),
            away: Default::default(),
            card: None,
            has_been_still: false,
            awaits_proposal: None,
            awaits_diff: None,
            errand: None,
            approvals: Approvals::default(),
            overlay: None,
            toast: None,
            download: None,
            highlighter,
            size: Default::default(),
            replies: FuturesUnordered::new(),
            attention: Attention::default(),
            is_wall: false,
            foreign: HashSet::new(),
            landing: HashSet::new(),
            screen_id: ProcessId::random(),
            saved_desk: None,
            parting: None,
        };
        (app, highlighted)
    }

    pub fn open(&mut self, client: Client, opening: Opening) {
        (self.client, self.root, self.folder, self.options) = (client, opening.root, opening.folder, opening.options);
        self.sit_down();
        self.load_overview();
        self.greet();
        self.request(self.client.tasks(Some(self.folder.clone()), None, RECENT), |app, tasks| {
            let needs_user =
                |task: &&Task| task.has_pending_change() || task.state == State::Interrupted || !task.queued.is_empty();
            let unfinished = tasks
                .iter()
                .filter(|task| task.parent.is_none() && !task.closed && !task.state.is_live())
                .filter(needs_user);
            unfinished.for_each(|task| app.load_family(task.id));
            app.request(app.client.sandbox(app.folder.clone()), |app, level| app.level = Some(level));
        });
        if let Some(task) = opening.task {
            self.reopen(task);
        }
        self.has_been_still = opening.prompt.is_none();
        opening.met.into_iter().for_each(|met| self.welcome(met));
        opening.prompt.into_iter().for_each(|prompt| self.send(prompt));
    }

    /// Runs `then` with the reply, when it comes. An error becomes a toast.
    pub fn request<T: 'static>(
        &mut self,
        reply: impl Future<Output = Result<T>> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        self.request_with(String::new(), reply, then)
    }

    /// The same, for something that the user has written. On an error, `draft` returns to the composer.
    pub fn request_with<T: 'static>(
        &mut self,
        draft: String,
        reply: impl Future<Output = Result<T>> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        self.attempt(reply, |app, result| match result {
            Ok(value) => then(app, value),
            Err(error) => app.give_back(draft, error),
        });
    }

    pub fn attempt<T: 'static>(
        &mut self,
        reply: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        self.replies.push(Box::pin(async move {
            let value = reply.await;
            Box::new(move |app: &mut Self| then(app, value)) as Then
        }));
    }

    /// For a command whose effect arrives as events.
    pub fn command<T: 'static>(&mut self, reply: impl Future<Output = Result<T>> + 'static) {
        self.request(reply, |_, _| {});
    }

    pub fn apply(&mut self, (number, event): (u64, Event)) {
        match event {
            Event::Task { task } if task.closed && !self.tasks.contains_key(&task.id) => {}
            Event::Task { task } if task.root == self.root => {
                // A task that begins under this screen is live from its first event; any other has items in the store.
                let is_new = task.turn_ms == 0;
                self.transcripts
                    .entry(task.id)
                    .or_insert_with(|| if is_new { Transcript::default() } else { Transcript::stored() });
                _ = if number == 0 { self.foreign.insert(task.id) } else { self.foreign.remove(&task.id) };
                self.notice_change(&task);
                self.sleep
                    .tired_since
                    .iter_mut()
                    .filter(|_| task.turn_ms > 0 && self.sleep.stage.is_none())
                    .for_each(|since| *since = tokio::time::Instant::now());
                self.tasks.insert(task.id, *task);
            }
            Event::Task { .. } => {}
            Event::Item { task, item } => {
                if let Some(transcript) = self.transcripts.get_mut(&task) {
                    transcript.put(*item)
                }
            }
            Event::Append { task, item, offset, text } => {
                self.transcripts
                    .get_mut(&task)
                    .into_iter()
                    .for_each(|transcript| transcript.append(item, offset, &text));
            }
            Event::Removed { task, item } => {
                self.transcripts.get_mut(&task).into_iter().for_each(|transcript| transcript.remove(item))
            }
            Event::Asked { approval: Approval { id, request: Request::Terminal { greeting }, .. } } => {
                self.errand = Some(Errand::Console { request: id, greeting })
            }
            Event::Asked { approval } if self.approvals.waiting().any(|known| known.id == approval.id) => {}
            Event::Asked { approval } => {
                let is_awaited = matches!(approval.request, Request::Delivery(_))
                    && self.awaits_proposal.take() == Some(approval.task);
                let is_first = self.approvals.waiting().len() == 0;
                self.notice_request(&approval);
                self.approvals.push(approval);
                if is_awaited && is_first && self.has_been_still {
                    self.focus_approval();
                }
            }
            Event::Reviewed { task } if self.selected == Some(task) => self.diff.forget_review(),
            Event::Rewound { task } => self.transcripts.entry(task).or_default().reload(),
            Event::Attached { screen } if screen != self.screen_id => self.parting = Some(Parting::Displaced),
            Event::Scheduled
            | Event::Issue { .. }
            | Event::Compacted { .. }
            | Event::Reviewed { .. }
            | Event::Console { .. }
            | Event::TerminalFree
            | Event::Attached { .. } => {}
            Event::Pulling { pull } => self.download.iter_mut().for_each(|download| download.pull = pull.clone()),
            Event::Sleeping { stage } => self.sleep.stage = stage,
            Event::Remembered => self.load_memory(),
            Event::Settled { approval } => self.settle(approval),
            Event::Fault { error } => self.toast = Some((Tone::Error, error.to_string())),
            Event::Gap { task } => {
                let missed = self.transcripts.iter_mut().filter(|(id, _)| task.is_none_or(|task| task == **id));
                missed.for_each(|(_, transcript)| transcript.reload());
            }
        }
    }

    pub fn inform(&mut self, text: impl Into<String>) {
        self.toast = Some((Tone::Info, text.into()));
    }

    /// Takes a task and its sub-agents off the screen.
    pub fn forget(&mut self, id: TaskId) {
        let family = Vec::from_iter(
            self.tasks.get(&id).into_iter().flat_map(|task| self.family(task, 0)).map(|(_, task)| task.id),
        );
        self.tasks.retain(|id, _| !family.contains(id));
        self.transcripts.retain(|id, _| !family.contains(id));
        self.attention.unseen.remove(&id);
    }

    pub fn task(&self) -> Option<&Task> {
        self.tasks.get(&self.selected?)
    }

    pub fn transcript(&mut self) -> Option<&mut Transcript> {
        self.transcripts.get_mut(&self.selected?)
    }

    pub fn select(&mut self, task: Option<TaskId>) {
        self.attention.unseen.retain(|id| Some(*id) != task);
        if self.selected != task {
            self.end_reply();
            self.drafts.insert(std::mem::replace(&mut self.selected, task), self.composer.take());
            self.composer.insert(&self.drafts.remove(&task).unwrap_or_default());
            self.awaits_diff = None;
            self.diff.renew();
            self.verify = VerifyView::default();
        }
    }

    /// Each task with its depth, sub-agents under their parents.
    pub fn outline(&self) -> Vec<(usize, &Task)> {
        let is_top = |task: &&Task| task.parent.is_none_or(|parent| !self.tasks.contains_key(&parent));
        // The roles of an issue that have ended fold away, unless the user is at that issue.
        let here = self.task().map(|task| task.parent.unwrap_or(task.id));
        let is_shown = |(_, task): &(usize, &Task)| {
            !task.is_role() || task.state != State::Idle || task.parent == here || Some(task.id) == here
        };
        self.tasks.values().filter(is_top).flat_map(|task| self.family(task, 0)).filter(is_shown).collect()
    }

    pub fn family<'a>(&'a self, task: &'a Task, depth: usize) -> Vec<(usize, &'a Task)> {
        let children =
            self.tasks.range(task.id..).map(|(_, child)| child).filter(|child| child.parent == Some(task.id));
        [(depth, task)].into_iter().chain(children.flat_map(|child| self.family(child, depth + 1))).collect()
    }

    pub fn is_busy(&self) -> bool {
        self.tasks.values().any(Task::is_busy)
    }

    pub fn is_animated(&self) -> bool {
        self.is_busy() || self.approvals.is_arming()
    }

    /// Asks for what the frame just drawn lacked.
    pub fn fetch_missing(&mut self) {
        let wanted = self.transcripts.iter_mut().filter_map(|(id, transcript)| Some((*id, transcript.wants_older()?)));
        for (id, (before, count)) in Vec::from_iter(wanted) {
            let reloads = self.transcripts[&id].reloads;
            self.attempt(self.client.items(id, before, count), move |app, page| {
                app.toast = page.as_ref().err().map(|error| (Tone::Error, error.to_string())).or(app.toast.take());
                if let Some(transcript) = app.transcripts.get_mut(&id).filter(|it| it.reloads == reloads) {
                    transcript.take_page(page.ok());
                }
            });
        }
        if self.selected.is_some() {
            self.fetch_review();
        }
    }

    pub fn load_overview(&mut self) {
        self.request(self.client.overview(self.folder.clone()), |app, overview| {
            let before = app.overview.replace(overview.clone());
            if before.as_ref().is_some_and(|before| before.appearance != overview.appearance) {
                app.look.appearance =
                    Appearance { takes_mouse: app.look.appearance.takes_mouse, ..overview.appearance };
                app.reload_look();
            }
            if before.is_none() && !overview.has_chosen {
                app.offer_starts();
            }
            if before.is_none() && !overview.has_seen_card {
                app.load_new_card();
            }
            if before.is_none_or(|before| before.warnings != overview.warnings) && !overview.warnings.is_empty() {
                app.toast = Some((Tone::Warning, overview.warnings.join("\n")));
            }
        });
    }

    pub fn load_family(&mut self, id: TaskId) {
        self.request(self.client.family(id), |app, family| {
            family.iter().take(1).filter_map(|task| task.parent).for_each(|parent| app.load_family(parent));
            family.into_iter().for_each(|task| app.learn_of(task));
        });
    }

    /// An event that has arrived is fresher than any reply.
    fn learn_of(&mut self, task: Task) {
        self.transcripts.entry(task.id).or_insert_with(Transcript::stored);
        self.tasks.entry(task.id).or_insert(task);
    }

    fn reopen(&mut self, task: Task) {
        let Options { agent, model, effort, .. } = self.options.clone();
        let options = Options {
            agent: agent.or(task.options.agent.clone()),
            model: model.or(task.options.model.clone()),
            effort: effort.or(task.options.effort),
            ..task.options.clone()
        };
        self.command(self.client.configure(task.id, options));
        self.select(Some(task.id));
        self.load_family(task.id);
        self.learn_of(task);
    }
}
