//! Keys and slash commands become actions, and actions become commands to the engine.

use super::actions::Action;
use super::app::Focus;
use super::background::Heard;
use super::decisions::Extent;
use super::keymap::{self, Scope};
use super::overlay::Overlay;
use super::panes::Pane;
use super::pickers::Going;
use super::remembering::Subject;
use super::review::Range;
use super::screen::Screen;
use super::{App, Parting};
use crate::protocol::{Delivery, Mark, MemoryKind, Preference, Reach, Spot, TaskId, Tone};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use std::time::{Duration, Instant};

const TYPING_PAUSE: Duration = Duration::from_millis(1500);

impl App {
    pub fn input(&mut self, event: Event, screen: &mut Screen) {
        let event = match self.background.hear(event) {
            Heard::Other(event) => event,
            Heard::IsLight(is_light) if std::mem::replace(&mut self.look.is_light, is_light) != is_light => {
                return self.reload_look();
            }
            Heard::IsLight(_) | Heard::Part => return,
        };
        (!matches!(event, Event::Resize(..))).then(|| self.stay_awake());
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                let begun = std::mem::take(&mut self.chord);
                let keys = format!("{begun} {}", keymap::name(key)).trim_start().to_owned();
                let found =
                    self.keymap.beginning(self.scope(), &keys).first().map(|it| (it.keys == keys).then_some(it.action));
                match found {
                    Some(None)
                        if self.overlay.is_none()
                            && self.last_stray_key.is_none_or(|at| at.elapsed() > TYPING_PAUSE) =>
                    {
                        self.chord = keys
                    }
                    None if !begun.is_empty() => {}
                    Some(Some(Action::Redraw)) => screen.forget(),
                    // Suspending this process would freeze its tasks.
                    Some(Some(Action::Suspend)) if self.count_own(crate::protocol::Task::is_busy) > 0 => {
                        self.parting = Some(Parting::Detached)
                    }
                    Some(Some(Action::Suspend)) => screen.suspend(),
                    action => self.key(key, action.flatten()),
                }
            }
            Event::Mouse(event) => {
                self.chord.clear();
                self.point(event)
            }
            Event::Paste(text) => match self.overlay.take().filter(|overlay| !matches!(overlay, Overlay::Starts(_))) {
                Some(overlay) => self.paste_into(overlay, &text),
                None => {
                    (self.focus, self.has_been_still) = (Focus::Composer, false);
                    self.composer.paste(&text);
                }
            },
            Event::Resize(..) => screen.forget(),
            _ => {}
        }
    }

    pub fn scope(&self) -> Scope {
        match self.focus {
            Focus::Composer => Scope::Composer,
            Focus::Pane if self.pane == Pane::Diff => Scope::Diff,
            Focus::Pane if self.pane == Pane::Verify => Scope::Verify,
            Focus::Pane if self.pane == Pane::Chat => Scope::Chat,
            Focus::Pane if self.pane == Pane::Memory => Scope::Memory,
            Focus::Pane => Scope::Pane,
            Focus::Approval(_) => Scope::Approval,
        }
    }

    pub fn key(&mut self, key: KeyEvent, action: Option<Action>) {
        (self.toast, self.has_been_still, self.attention.last_key) = (None, false, Some(Instant::now()));
        self.awaits_diff = None;
        if self.is_typing_into_pane(key, action) {
            let back = self.keymap.label(Scope::Pane, Action::Compose).unwrap_or_default();
            return self.toast =
                Some((Tone::Warning, format!("In a pane, letters are commands. Press {back} to write a message.")));
        }
        // In the composer, typing over a confirmation cancels it and goes on.
        let is_typing = self.focus == Focus::Composer && action.is_none() && matches!(key.code, KeyCode::Char(_));
        if let Some(overlay) = self
            .overlay
            .take()
            .filter(|overlay| !(is_typing && matches!(overlay, Overlay::Confirm(_) | Overlay::Starts(_))))
        {
            return self.overlay_key(overlay, key, action);
        }
        match (action, self.focus, key.code) {
            (_, Focus::Composer, KeyCode::Tab) if let Some(begun) = self.composer.take_mention() => {
                self.complete_file(&begun)
            }
            (Some(action), ..) => self.perform(action, ""),
            (_, Focus::Approval(id), KeyCode::Char(digit @ '1'..='9')) => {
                self.choose(id, digit as usize - '1' as usize)
            }
            // Where Muster does not take the mouse, terminals send its wheel as these.
            (_, Focus::Composer, code @ (KeyCode::Up | KeyCode::Down))
                if !self.look.appearance.takes_mouse
                    && self.task().is_none_or(|task| task.queued.is_empty())
                    && self.composer.is_one_line(self.size.width) =>
            {
                self.scroll(if code == KeyCode::Up { -1 } else { 1 })
            }
            (_, Focus::Composer, code @ (KeyCode::Up | KeyCode::Down)) => {
                (!self.composer.step(key) && !self.approvals.is_replying())
                    .then(|| self.recall(if code == KeyCode::Up { 1 } else { -1 }));
            }
            (_, Focus::Composer, KeyCode::Char('@')) if self.composer.is_at_word_start() => {
                self.composer.key(key);
                self.complete_file("");
            }
            (_, Focus::Composer, _) => {
                self.composer.is_empty().then(|| drop(self.client.warm(self.folder.clone())));
                self.composer.key(key)
            }
            _ => {}
        }
    }

    /// A letter that means nothing here shows that words are being typed. The rest of them must not act.
    fn is_typing_into_pane(&mut self, key: KeyEvent, action: Option<Action>) -> bool {
        let is_letter = matches!(key.code, KeyCode::Char(_)) && (key.modifiers - KeyModifiers::SHIFT).is_empty();
        let goes_on = self.last_stray_key.take().is_some_and(|at| at.elapsed() < TYPING_PAUSE)
            && (is_letter || key.code == KeyCode::Enter);
        let begins = match self.overlay {
            Some(Overlay::Confirm(_)) => is_letter,
            Some(_) => false,
            // Digits pick among a request's choices.
            None if self.focus != Focus::Pane && matches!(key.code, KeyCode::Char('1'..='9')) => false,
            None => is_letter && action.is_none(),
        };
        let letters_act = self.focus == Focus::Pane || (self.focus != Focus::Composer && self.overlay.is_none());
        if letters_act && (goes_on || begins) {
            (self.last_stray_key, self.overlay) = (Some(Instant::now()), None);
        }
        self.last_stray_key.is_some()
    }

    /// `argument` is what followed a slash command.
    pub fn perform(&mut self, action: Action, argument: &str) {
        let page = match self.scope() {
            Scope::Diff => self.diff.page(),
            Scope::Approval => self.approvals.page(),
            _ => (self.size.height as isize / 2).max(1),
        };
        let message = Some(argument.to_owned()).filter(|text| !text.is_empty());
        match action {
            Action::Accept | Action::AcceptFile | Action::Reject | Action::RejectFile | Action::Try | Action::Files
                if self.diff.is_loading() && self.task().is_some_and(|task| task.has_pending_change()) =>
            {
                self.awaits_diff = Some(action)
            }
            Action::Send => self.submit(),
            Action::Compose | Action::Leave | Action::Left
                if self.scope() == Scope::Memory && self.back_in_memory() => {}
            Action::Memory => self.open_memory(Subject::Memories(argument.into())),
            Action::Search if self.scope() == Scope::Memory => {
                self.ask_for("Search the memories".into(), "", "search", |app, query| {
                    app.perform(Action::Memory, query.trim())
                })
            }
            Action::Summary => self.on_task(|app, id| app.open_memory(Subject::Summaries(id, Vec::new()))),
            Action::Remember => self.remember(argument, MemoryKind::Fact, None),
            Action::RememberEverywhere => self.remember(argument, MemoryKind::Fact, Some(Reach::User)),
            Action::Principle => self.remember(argument, MemoryKind::Principle, None),
            Action::Correct => self.edit_memory(),
            Action::Forget => self.confirm_forget(),
            Action::Jump if self.scope() == Scope::Memory => self.open_source(),
            Action::Sleep => self.fall_asleep(true),
            Action::Persona => self.open_persona(argument),
            Action::Assign => self.on_task(|app, id| app.assign(id, argument)),
            Action::Introduce => match self.viewpoint().persona {
                Some(persona) => self.introduce(persona, Vec::new()),
                None => self.inform("Open a persona first, with /persona."),
            },
            Action::Newline => self.composer.insert("\n"),
            Action::Compose if self.scope() == Scope::Diff && self.diff.end_modes() => {}
            Action::Compose | Action::Leave if self.transcript().and_then(|it| it.take_selection()).is_some() => {}
            Action::Compose => self.compose(),
            Action::Leave if self.end_reply() || (self.scope() == Scope::Diff && self.diff.end_modes()) => {}
            Action::Leave => self.focus = Focus::Pane,
            Action::UndoTyping => self.composer.undo(),
            Action::RedoTyping => self.composer.redo(),
            Action::History => self.pick_said(),
            Action::EditDraft => self.edit_draft(),
            Action::Tasks => self.pick_task(),
            Action::Conversations => self.pick_conversation(),
            Action::Find => self.find(None, argument),
            Action::Help => self.open_help(),
            Action::Theme => self.switch_look(Preference::Theme, argument),
            Action::Keymap => self.switch_look(Preference::Keymap, argument),
            Action::Copy => self.copy_message(),
            Action::CopyCode => self.copy_code(),
            Action::Export => self.on_task(|app, id| app.export(id, argument)),
            Action::NextItem => self.transcript().into_iter().for_each(|transcript| transcript.step(1)),
            Action::PreviousItem => self.transcript().into_iter().for_each(|transcript| transcript.step(-1)),
            Action::Fold => self.transcript().into_iter().for_each(|transcript| transcript.fold()),
            Action::Wider => self.resize(1),
            Action::Narrower => self.resize(-1),
            Action::PinThinking => self.pin_thinking(),
            Action::Hide => self.hide(),
            Action::Search if self.scope() != Scope::Diff => self.on_task(|app, id| app.find(Some(id), argument)),
            Action::New => self.new_task(argument),
            Action::NextTask => self.select_next(),
            Action::Stop if self.end_reply() => {}
            Action::Stop if self.is_task_busy() => self.on_task(|app, id| app.command(app.client.stop(id))),
            Action::Stop if self.download.is_some() => self.command(self.client.stop_pull()),
            Action::Stop => {}
            Action::Resume => self.on_task(|app, id| app.command(app.client.resume(id))),
            Action::Verify => self.on_task(|app, id| app.command(app.client.check(id))),
            Action::Sync => self.on_task(|app, id| app.request(app.client.sync(id), |app, ()| app.load_overview())),
            Action::Model => self.switch_model(argument),
            Action::Plan => self.switch_planning(),
            Action::Pull => self.pull(argument),
            Action::Title => self.on_task(|app, id| app.command(app.client.retitle(id, message))),
            Action::Effort => self.switch_effort(argument),
            Action::Agent => self.switch_agent(argument),
            Action::Client => self.on_task(|app, id| app.command(app.client.open_client(id))),
            Action::Wall => (self.is_wall, self.pane) = (!self.is_wall, Pane::Chat),
            Action::Detach => self.parting = Some(Parting::Detached),
            Action::Close => self.on_task(Self::confirm_close),
            Action::Accept => self.confirm_accept(Extent::Marked),
            Action::AcceptFile => self.confirm_accept(Extent::File),
            Action::Reject => self.confirm_reject(Extent::Marked),
            Action::RejectFile => self.confirm_reject(Extent::File),
            Action::Undo => self.on_task(Self::confirm_undo),
            Action::Try => self.confirm_try(),
            Action::Commit => self.commit(Delivery { message, ..Delivery::default() }),
            Action::Push => self.commit(Delivery { message, push: true, ..Delivery::default() }),
            Action::Branch => self.commit(Delivery { branch: Some(argument.into()), ..Delivery::default() }),
            Action::PullRequest => {
                self.commit(Delivery { message: None, branch: Some(argument.into()), push: true, pull_request: true })
            }
            Action::Issue => self.start_from_issue(argument),
            Action::Tools => self.pick_tool(),
            Action::Schedules => self.pick_schedule(),
            Action::Backlog => self.backlog(argument),
            Action::Budget => self.budget(argument),
            Action::Loop => self.issue_loop(argument),
            Action::Digest => self.open_digest(),
            Action::Feedback => self.on_task(Self::confirm_feedback),
            Action::Mend => self.on_task(Self::confirm_mend),
            Action::SecondOpinion => self.on_task(|app, id| app.command(app.client.ask_reviewer(id, message))),
            Action::Editor => self.on_task(|app, id| app.open_editor(id, app.spot())),
            Action::Shell => self.on_task(Self::open_shell),
            Action::CopyOut => self.on_task(Self::pick_output),
            Action::Rewind => self.on_task(|app, id| app.pick_turn(id, Going::Rewind)),
            Action::Fork => self.on_task(|app, id| app.pick_turn(id, Going::Fork)),
            Action::Race => self.start_race(argument),
            Action::Compare => self.compare(),
            Action::Pick => self.on_task(Self::confirm_pick),
            Action::Project => self.open_card(),
            Action::Files => self.pick_file(),
            Action::Search => self.open_search(),
            Action::Split if self.focus_diff() => self.diff.is_split ^= true,
            Action::LastTurn if self.focus_diff() => {
                self.set_range(if self.diff.range == Range::LastTurn { Range::Whole } else { Range::LastTurn })
            }
            Action::Split | Action::LastTurn => {}
            Action::NextHunk => self.diff.step_hunk(1),
            Action::PreviousHunk => self.diff.step_hunk(-1),
            Action::NextMatch => self.step_match(1),
            Action::PreviousMatch => self.step_match(-1),
            Action::Jump => self.on_task(Self::jump),
            Action::MoreContext => self.diff.widen(),
            Action::Select if self.scope() == Scope::Chat => {
                self.transcript().into_iter().for_each(|it| it.toggle_selection())
            }
            Action::Select => self.diff.toggle_selection(),
            Action::MarkAccept => self.mark(Some(Mark::Accept), Extent::Marked),
            Action::MarkReject => self.mark(Some(Mark::Reject), Extent::Marked),
            Action::MarkFileAccept => self.mark(Some(Mark::Accept), Extent::File),
            Action::MarkFileReject => self.mark(Some(Mark::Reject), Extent::File),
            Action::Unmark => self.unmark(),
            Action::Comment => self.comment(),
            Action::Answer => self.attend(),
            Action::Allow | Action::Always | Action::Deny | Action::Explain => self.answer(action),
            Action::Review => self.is_zoomed |= self.focus_diff(),
            Action::Zoom => self.is_zoomed = !self.is_zoomed,
            Action::Thinking => self.unfolded.thinking ^= true,
            Action::Details => self.unfolded.details ^= true,
            Action::NextPane => self.cycle_focus(1),
            Action::PreviousPane => self.cycle_focus(-1),
            Action::Up => self.scroll(-1),
            Action::Down => self.scroll(1),
            Action::PageUp => self.scroll(-page),
            Action::PageDown => self.scroll(page),
            Action::Top => self.scroll(isize::MIN / 2),
            Action::Bottom => self.scroll(isize::MAX / 2),
            Action::Left => self.diff.pan(-8),
            Action::Right => self.diff.pan(8),
            Action::NextFile => self.diff.step_file(1),
            Action::PreviousFile => self.diff.step_file(-1),
            Action::Commands => self.open_palette(),
            Action::Interrupt if self.is_task_busy() => self.on_task(|app, id| app.command(app.client.stop(id))),
            Action::Interrupt if !self.composer.is_empty() => self.composer.replace(""),
            Action::Interrupt | Action::Quit => self.quit(),
            Action::Redraw | Action::Suspend => {}
        }
    }

    pub fn is_task_busy(&self) -> bool {
        self.task().is_some_and(|task| self.family(task, 0).iter().any(|(_, task)| task.is_busy()))
    }

    /// Returns whether there is a diff.
    pub fn focus_diff(&mut self) -> bool {
        let is_there = self.panes().contains(&Pane::Diff);
        match is_there {
            true => (self.focus, self.pane, self.is_wall) = (Focus::Pane, Pane::Diff, false),
            false => self.inform("This task has no pending change."),
        }
        is_there
    }

    pub fn show_in_diff(&mut self, spot: &Spot) -> bool {
        self.diff.go_to(spot) && self.focus_diff()
    }

    /// The line that the focused pane is at.
    fn spot(&self) -> Option<Spot> {
        match self.scope() {
            Scope::Diff => self.diff.spot(),
            Scope::Verify => self.finding_spot(),
            _ => None,
        }
    }

    fn jump(&mut self, id: TaskId) {
        match self.finding_spot() {
            Some(spot) if self.show_in_diff(&spot) => {}
            Some(spot) => self.open_editor(id, Some(spot)),
            None if self.has_findings() => self.inform("That names no line of the project."),
            None => self.compose(),
        }
    }

    fn step_match(&mut self, step: isize) {
        if self.scope() == Scope::Chat {
            self.step_hit(step)
        } else if !self.diff.search(step) {
            self.inform(if self.diff.has_query() { "Not found." } else { "Nothing is being searched for." });
        }
    }

    pub fn on_task(&mut self, act: impl FnOnce(&mut Self, TaskId)) {
        match self.selected {
            Some(id) => act(self, id),
            None => self.toast = Some((Tone::Info, "No task is selected.".into())),
        }
    }

    pub fn compose(&mut self) {
        if self.focus == Focus::Pane || self.pane != Pane::Chat {
            (self.pane, self.is_zoomed) = (Pane::Chat, false);
        }
        self.focus = Focus::Composer;
    }

    fn new_task(&mut self, prompt: &str) {
        self.has_moved_on = true;
        self.select(None);
        (self.focus, self.pane, self.is_zoomed) = (Focus::Composer, Pane::Chat, false);
        if prompt.is_empty() { self.load_overview() } else { self.send(prompt.into()) }
    }

    fn select_next(&mut self) {
        let ids: Vec<_> = self.outline().iter().map(|(_, task)| task.id).collect();
        let after = ids.iter().skip_while(|id| Some(**id) != self.selected).nth(1);
        self.select(after.or(ids.first()).copied());
    }

    fn cycle_focus(&mut self, step: isize) {
        let stops: Vec<_> = [None].into_iter().chain(self.panes().into_iter().map(Some)).collect();
        let here =
            stops.iter().position(|stop| *stop == Some(self.pane).filter(|_| self.focus == Focus::Pane)).unwrap_or(0);
        match stops[(here as isize + step).rem_euclid(stops.len() as isize) as usize] {
            Some(pane) => (self.focus, self.pane) = (Focus::Pane, pane),
            None => self.compose(),
        }
    }

    fn scroll(&mut self, rows: isize) {
        match self.focus {
            Focus::Approval(_) => self.approvals.scroll(rows),
            Focus::Pane => self.scroll_pane(self.pane, rows),
            Focus::Composer => self.scroll_pane(Pane::Chat, rows),
        }
    }

    pub fn scroll_pane(&mut self, pane: Pane, rows: isize) {
        match pane {
            Pane::Tasks | Pane::Race => {
                let tasks = if pane == Pane::Race {
                    self.rivals()
                } else {
                    self.outline().into_iter().map(|(_, task)| task).collect()
                };
                let ids: Vec<_> = tasks.iter().map(|task| task.id).collect();
                let here = ids.iter().position(|id| Some(*id) == self.selected);
                let there = here.map_or(if rows < 0 { usize::MAX } else { 0 }, |here| here.saturating_add_signed(rows));
                self.select(ids.get(there).or(ids.last()).copied());
            }
            Pane::Thinking => self.thinking_back = self.thinking_back.saturating_add_signed(-rows),
            Pane::Memory => self.step_memory(rows),
            Pane::Diff => self.diff.step(rows),
            Pane::Verify if rows.abs() == 1 && self.has_findings() => self.step_finding(rows),
            Pane::Verify => self.verify.back = self.verify.back.saturating_add_signed(-rows),
            Pane::Chat => self.transcript().into_iter().for_each(|transcript| transcript.scroll(rows)),
        }
    }
}
