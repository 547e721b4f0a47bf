//! What the workstation knows, and how the engine's events and replies change it.

use super::approval::Approvals;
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
use super::transcript::{PAGE, Transcript};
use super::{Look, Opening};
use crate::protocol::{
    ApprovalId, Client, Event, Level, Options, Overview, Request, Result, State, Task, TaskId, Tone,
};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use std::collections::{BTreeMap, HashMap};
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
    pub focus: Focus,
    /// The pane that has the focus, or had it last. Alone on the screen, it is the one that shows.
    pub pane: Pane,
    pub is_zoomed: bool,
    pub unfolded: Unfolded,
    pub composer: Composer,
    /// Those of the tasks that are not selected.
    drafts: BTreeMap<Option<TaskId>, String>,
    pub last_stray_key: Option<std::time::Instant>,
    pub diff: DiffView,
    pub verify: VerifyView,
    pub card: Option<CardView>,
    /// No key has been pressed since a landing was asked for, so its outcome may open a dialog.
    pub has_been_still: bool,
    /// The user has asked for this task to be committed, and its card is yet to come.
    pub awaits_proposal: Option<TaskId>,
    pub errand: Option<Errand>,
    pub approvals: Approvals,
    pub overlay: Option<Overlay>,
    /// Stays until the next key.
    pub toast: Option<(Tone, String)>,
    pub highlighter: Highlighter,
    pub size: ratatui::layout::Size,
    pub replies: FuturesUnordered<LocalBoxFuture<'static, Then>>,
    pub has_quit: bool,
}

impl App {
    pub fn new(client: Client, look: Look, opening: Opening) -> (Self, UnboundedReceiver<Highlighted>) {
        let (highlighter, highlighted) = Highlighter::new(look.theme.clone());
        let mut app = Self {
            client,
            theme: look.theme,
            keymap: look.keymap,
            root: opening.root,
            folder: opening.folder,
            options: opening.options,
            overview: None,
            level: None,
            tasks: BTreeMap::new(),
            transcripts: HashMap::new(),
            selected: None,
            is_starting: false,
            focus: Focus::Composer,
            pane: Pane::Chat,
            is_zoomed: false,
            unfolded: Unfolded::default(),
            composer: Composer::default(),
            drafts: BTreeMap::new(),
            last_stray_key: None,
            diff: DiffView::default(),
            verify: VerifyView::default(),
            card: None,
            has_been_still: false,
            awaits_proposal: None,
            errand: None,
            approvals: Approvals::default(),
            overlay: None,
            toast: None,
            highlighter,
            size: Default::default(),
            replies: FuturesUnordered::new(),
            has_quit: false,
        };
        app.load_overview();
        app.request(app.client.tasks(Some(app.folder.clone()), None, RECENT), |app, tasks| {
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
            app.reopen(task);
        }
        opening.prompt.into_iter().for_each(|prompt| app.send(prompt));
        (app, highlighted)
    }

    /// Runs `then` with the reply, when it comes. An error becomes a toast.
    pub fn request<T: 'static>(
        &mut self,
        reply: impl Future<Output = Result<T>> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        self.attempt(reply, |app, result| match result {
            Ok(value) => then(app, value),
            Err(error) => app.toast = Some((Tone::Error, error.to_string())),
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

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Task { task } if task.closed && !self.tasks.contains_key(&task.id) => {}
            Event::Task { task } if task.root == self.root => {
                // A task that begins under this screen is live from its first event; any other has items in the store.
                let is_new = task.turn_ms == 0;
                self.transcripts
                    .entry(task.id)
                    .or_insert_with(|| if is_new { Transcript::default() } else { Transcript::stored() });
                self.tasks.insert(task.id, *task);
            }
            Event::Task { .. } => {}
            Event::Item { task, item } => {
                self.transcripts.get_mut(&task).into_iter().for_each(|transcript| transcript.put(item.clone()))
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
            Event::Asked { approval } if approval.request == Request::Terminal => {
                self.errand = Some(Errand::Git(approval.id))
            }
            Event::Asked { approval } => {
                let is_awaited = matches!(approval.request, Request::Delivery(_))
                    && self.awaits_proposal.take() == Some(approval.task);
                let is_first = self.approvals.waiting().len() == 0;
                self.approvals.push(approval);
                if is_awaited && is_first && self.has_been_still {
                    self.focus_approval();
                }
            }
            Event::Reviewed { task } if self.selected == Some(task) => self.diff.forget_review(),
            Event::Rewound { task } => drop(self.transcripts.insert(task, Transcript::stored())),
            Event::Reviewed { .. } | Event::TerminalFree => {}
            Event::Settled { approval } => self.settle(approval),
            Event::Gap => self.transcripts.values_mut().for_each(|transcript| *transcript = Transcript::stored()),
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
    }

    pub fn task(&self) -> Option<&Task> {
        self.tasks.get(&self.selected?)
    }

    pub fn transcript(&mut self) -> Option<&mut Transcript> {
        self.transcripts.get_mut(&self.selected?)
    }

    pub fn select(&mut self, task: Option<TaskId>) {
        if self.selected != task {
            self.end_reply();
            self.drafts.insert(std::mem::replace(&mut self.selected, task), self.composer.take());
            self.composer.insert(&self.drafts.remove(&task).unwrap_or_default());
            self.diff.renew();
            self.verify = VerifyView::default();
        }
    }

    /// Each task with its depth, sub-agents under their parents.
    pub fn outline(&self) -> Vec<(usize, &Task)> {
        let is_top = |task: &&Task| task.parent.is_none_or(|parent| !self.tasks.contains_key(&parent));
        self.tasks.values().filter(is_top).flat_map(|task| self.family(task, 0)).collect()
    }

    pub fn family<'a>(&'a self, task: &'a Task, depth: usize) -> Vec<(usize, &'a Task)> {
        let children =
            self.tasks.range(task.id..).map(|(_, child)| child).filter(|child| child.parent == Some(task.id));
        [(depth, task)].into_iter().chain(children.flat_map(|child| self.family(child, depth + 1))).collect()
    }

    pub fn is_busy(&self) -> bool {
        self.tasks.values().any(|task| task.state.is_live() || task.is_checking())
    }

    pub fn is_animated(&self) -> bool {
        self.is_busy() || self.approvals.is_arming()
    }

    /// Asks for what the frame just drawn lacked.
    pub fn fetch_missing(&mut self) {
        let Some(id) = self.selected else { return };
        if let Some(before) = self.transcript().and_then(Transcript::wants_older) {
            self.request(self.client.items(id, before, PAGE), move |app, page| {
                app.transcripts.entry(id).or_default().take_page(page);
            });
        }
        self.fetch_review();
    }

    pub fn load_overview(&mut self) {
        self.request(self.client.overview(self.folder.clone()), |app, overview| {
            let before = app.overview.replace(overview.clone());
            if before.is_none() && !overview.has_seen_card {
                app.load_new_card();
            }
            if before.is_none_or(|before| before.warnings != overview.warnings) && !overview.warnings.is_empty() {
                app.toast = Some((Tone::Warning, overview.warnings.join("\n")));
            }
        });
    }

    fn load_family(&mut self, id: TaskId) {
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
        let Options { agent, model, .. } = self.options.clone();
        let options = Options {
            agent: agent.or(task.options.agent.clone()),
            model: model.or(task.options.model.clone()),
            ..task.options.clone()
        };
        // This also takes the task over, so another Muster that has it open is reported at once.
        self.command(self.client.configure(task.id, options));
        self.select(Some(task.id));
        self.load_family(task.id);
        self.learn_of(task);
    }

    /// Nothing that was typed or left pending goes unmentioned.
    pub fn farewell(&mut self) -> String {
        let roots = self.tasks.values().filter(|task| task.parent.is_none());
        let line = |task: &Task| match task.has_pending_change() {
            _ if task.trial.is_some() => Some(format!(
                "Task {0} is on trial in your checkout: muster task accept {0}, or muster task undo {0}\n",
                task.id
            )),
            true => Some(format!("Task {0} has a pending change to {1}: muster --resume {0}\n", task.id, task.stat)),
            false => (self.selected == Some(task.id) || task.state.is_live())
                .then(|| format!("To return to task {0}: muster --resume {0}\n", task.id)),
        };
        let lines: String = roots.filter_map(line).collect();
        self.end_reply();
        let drafts =
            self.drafts.values().cloned().chain([self.composer.text()]).filter(|draft| !draft.trim().is_empty());
        drafts.fold(lines, |lines, draft| format!("{lines}Your unsent message:\n{draft}\n"))
    }
}
