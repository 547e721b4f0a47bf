//! Finding things: actions, keys, tasks, and what was said in any conversation.

use super::App;
use super::actions::{self, ACTIONS, Action, Kind};
use super::app::Focus;
use super::keymap::Scope;
use super::panes::Pane;
use super::picker::Pick;
use crate::protocol::{Hit, Task, TaskId, now_ms, text};

const MOST_CONVERSATIONS: usize = 2000;

impl App {
    pub fn open_palette(&mut self) {
        let row = |row: &'static actions::Row| {
            let scopes = [Scope::Composer, if self.focus == Focus::Pane { self.scope() } else { Scope::Diff }];
            let mut keys = Vec::from_iter(scopes.into_iter().filter_map(|scope| self.keymap.label(scope, row.action)));
            keys.dedup();
            let name = format!("{}{}", if row.kind == Kind::Command { "/" } else { "" }, row.name);
            Pick::new(name, row.about, keys.join(", "), |app| app.perform(row.action, ""))
        };
        let is_here = |row: &&actions::Row| {
            row.kind == Kind::Key
                && !matches!(row.action, Action::Redraw | Action::Suspend)
                && self.keymap.label(self.scope(), row.action).is_some()
        };
        let theirs = self
            .task()
            .into_iter()
            .flat_map(|task| task.agents_commands.iter().map(|it| (task.options.agent.as_deref(), it)));
        let theirs = theirs.chain(self.skills().iter().map(|it| (Some("skill"), it))).map(|(owner, command)| {
            let name = actions::their_command(&command.name);
            Pick::new(name.clone(), &command.about, owner.unwrap_or_default(), move |app| app.begin_command(&name))
        });
        let rows = actions::commands().map(row).chain(theirs).chain(ACTIONS.iter().filter(is_here).map(row)).collect();
        self.pick_from("Commands", rows);
    }

    /// The keys that work where the focus is come first.
    pub fn open_help(&mut self) {
        let mut groups =
            Vec::from_iter(self.keymap.bindings().chunk_by(|a, b| (a.scope, a.action) == (b.scope, b.action)));
        groups.sort_by_key(|group| {
            (
                group[0].scope != self.scope(),
                self.keymap.label(self.scope(), group[0].action).is_none(),
                group[0].action as usize,
            )
        });
        let row = |group: &[super::keymap::Binding]| {
            let (keys, row) = (Vec::from_iter(group.iter().map(|it| &*it.keys)).join(", "), group[0].action.row());
            Pick::new(
                keys,
                row.about,
                format!("{:?}: {}", group[0].scope, row.name).to_lowercase().replace("everywhere: ", ""),
                |_| {},
            )
        };
        self.pick_from("Keys", groups.into_iter().map(row).collect());
    }

    pub fn pick_task(&mut self) {
        let row = |(depth, task): (usize, &Task)| {
            let (id, name) = (task.id, format!("{}{} {}", "  ".repeat(depth), task.id, task.title));
            Pick::new(name, "", task.state.name(), move |app| app.select(Some(id)))
        };
        self.pick_from("Open tasks", self.outline().into_iter().map(row).collect());
    }

    pub fn pick_conversation(&mut self) {
        self.request(self.client.tasks(Some(self.folder.clone()), None, MOST_CONVERSATIONS), |app, mut tasks| {
            tasks.retain(|task| task.parent.is_none() && task.turn_ms > 0);
            tasks.sort_by_key(|task| -task.turn_ms);
            let row = |task: Task| {
                let pending = if task.has_pending_change() { "pending · " } else { "" };
                let (id, note) = (task.id, format!("{pending}{}", text::age(now_ms() - task.turn_ms)));
                Pick::new(format!("{id} {}", task.title), "", note, move |app| app.bring_up(id))
            };
            app.pick_from("Conversations", tasks.into_iter().map(row).collect());
        });
    }

    /// In `task`, or else in all of this project's conversations.
    pub fn find(&mut self, task: Option<TaskId>, query: &str) {
        if query.trim().is_empty() {
            let title = if task.is_some() { "Search this conversation" } else { "Search all conversations" };
            return self.ask_for(title.into(), "", "search", move |app, query| {
                _ = (!query.trim().is_empty()).then(|| app.find(task, &query))
            });
        }
        self.sought = regex::RegexBuilder::new(&regex::escape(query.trim())).case_insensitive(true).build().ok();
        self.request(self.client.search(self.folder.clone(), task, query.trim().into()), move |app, hits| {
            let row = |(index, hit): (usize, &Hit)| {
                let title = app.tasks.get(&hit.task).map(|task| text::headline(&task.title, 20)).unwrap_or_default();
                let note = format!("task {} {title}", hit.task);
                Pick::new(&hit.excerpt, "", note.trim_end(), move |app| app.show_hit(index))
            };
            let rows = Vec::from_iter(hits.iter().enumerate().map(row));
            app.hits = (hits, 0);
            match task {
                _ if rows.is_empty() => app.inform("Not found."),
                Some(_) => app.show_hit(0),
                None => app.pick_from("Found, latest first", rows),
            }
        });
    }

    pub fn step_hit(&mut self, step: isize) {
        match self.hits.0.len() {
            0 => self.inform("Nothing is being searched for."),
            _ if self.transcript().is_some_and(|transcript| transcript.step_within(step)) => {}
            count => self.show_hit((self.hits.1 as isize + step).rem_euclid(count as isize) as usize),
        }
    }

    fn show_hit(&mut self, index: usize) {
        let Some(&Hit { task, item, .. }) = self.hits.0.get(index) else { return };
        self.show_item(task, item);
        self.hits.1 = index;
        self.transcripts.entry(task).or_default().sought = self.sought.clone().map(|pattern| (pattern, 0));
        self.inform(format!(
            "Found in {}. This is {}, from the latest.",
            text::count(self.hits.0.len(), "item"),
            index + 1
        ));
    }

    pub fn show_item(&mut self, task: TaskId, item: crate::protocol::ItemId) {
        self.bring_up(task);
        (self.focus, self.pane, self.is_wall) = (Focus::Pane, Pane::Chat, false);
        self.transcripts.entry(task).or_insert_with(super::transcript::Transcript::stored).reveal(item);
    }

    pub fn bring_up(&mut self, id: TaskId) {
        self.select(Some(id));
        self.load_family(id);
    }
}
