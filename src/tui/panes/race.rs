//! A race: starting one, its results in their order, comparing two, and keeping one.

use super::{App, Pane, draw_lines};
use crate::protocol::{self, Task, TaskId, Tone, text};
use crate::tui::overlay::choice;
use crate::tui::review::Range;
use crate::tui::wrap::{span, spread};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

impl App {
    /// The tasks of the selected one's race, itself included, best first.
    pub fn rivals(&self) -> Vec<&Task> {
        let race = self.task().and_then(|task| task.race);
        let mut rivals =
            Vec::from_iter(self.tasks.values().filter(|task| race.is_some() && task.race == race && !task.closed));
        protocol::rank(&mut rivals);
        rivals
    }

    pub fn draw_race(&self, area: Rect, buffer: &mut Buffer) {
        let (theme, inner) =
            (&self.theme, self.draw_box(area, buffer, "Race · best first", Vec::new(), self.emphasis(Pane::Race)));
        let row = |task: &Task| {
            let is_selected = self.selected == Some(task.id);
            let run = task.current_verification().filter(|_| !task.state.is_live());
            let flags = run.map_or(0, |run| run.all_flags().count());
            let facts = [
                run.and_then(|run| run.verdict()).map(|verdict| verdict.name().into()),
                (flags > 0).then(|| text::count(flags, "flag")),
                Some(format!("+{} −{}", task.stat.additions, task.stat.deletions)),
                task.cost(),
            ];
            let lead = span(&format!("{}{} ", if is_selected { "▌" } else { " " }, task.id), theme.accent);
            let right = vec![
                self.status(task),
                span(&format!(" {}", Vec::from_iter(facts.into_iter().flatten()).join("  ")), theme.muted),
            ];
            let line = spread(
                vec![lead, span(task.options.entrant().unwrap_or("muster"), Style::new())],
                right,
                inner.width.into(),
            );
            if is_selected { line.style(theme.selection.behind()) } else { line }
        };
        draw_lines(&Vec::from_iter(self.rivals().into_iter().map(row)), inner, buffer);
    }

    pub fn start_race(&mut self, argument: &str) {
        let Some((entrants, prompt)) =
            argument.split_once(char::is_whitespace).filter(|(entrants, _)| entrants.contains(','))
        else {
            self.compose();
            self.composer.restore(&format!("/race {argument}"));
            return self.inform(
                "Name the models or agents with commas between, then the task: /race a/one,b/two fix the totals",
            );
        };
        let entrants =
            entrants.split(',').filter(|name| !name.is_empty()).map(|name| self.options.for_entrant(name)).collect();
        let started = self.client.race(self.folder.clone(), prompt.trim().into(), entrants);
        self.request_with(format!("/race {argument}"), started, |app, tasks| {
            app.select(tasks.first().map(|task| task.id))
        });
    }

    /// Goes through the rivals, and then back to the task's own change.
    pub fn compare(&mut self) {
        let others = Vec::from_iter(self.rivals().iter().map(|task| task.id).filter(|id| Some(*id) != self.selected));
        if others.is_empty() {
            return self.inform("This task has no rivals. /race starts some.");
        }
        let here = others.iter().position(|id| self.diff.range == Range::Against(*id));
        self.set_range(others.get(here.map_or(0, |here| here + 1)).map_or(Range::Whole, |id| Range::Against(*id)));
        self.focus_diff();
    }

    pub fn confirm_pick(&mut self, id: TaskId) {
        if self.rivals().len() < 2 {
            return self.inform("This task has no rivals. /race starts some.");
        }
        let pick = choice("keep this one", move |app| {
            app.request(app.client.pick(id), move |app, ()| app.drop_closed_rivals(id))
        });
        let facts =
            vec![(Tone::Info, "The others stop and are put away, with their changes kept. Nothing lands yet.".into())];
        self.offer(format!("Keep task {id}'s result?"), facts, vec![pick]);
    }

    /// The engine has closed them by now.
    pub fn drop_closed_rivals(&mut self, id: TaskId) {
        let race = self.tasks.get(&id).and_then(|task| task.race);
        let rivals = Vec::from_iter(
            self.tasks.values().filter(|task| race.is_some() && task.race == race && task.id != id).map(|task| task.id),
        );
        if rivals.iter().any(|rival| self.selected == Some(*rival) || self.diff.range == Range::Against(*rival)) {
            self.select(Some(id));
            self.set_range(Range::Whole);
        }
        rivals.into_iter().for_each(|rival| self.forget(rival));
    }
}
