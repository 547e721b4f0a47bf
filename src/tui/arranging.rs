//! Resizing, hiding and pinning panes. Each change is kept in the user's settings.

use super::App;
use super::mouse::Target;
use super::panes::Pane;
use crate::protocol::{Arrangement, Preference};

impl App {
    /// `pane` is Tasks, or one of the review's.
    pub fn set_width(&mut self, pane: Pane, cells: u16) {
        let (layout, share) =
            (&mut self.look.appearance.layout, f32::from(cells) * 1000.0 / f32::from(self.size.width.max(1)));
        *if pane == Pane::Tasks { &mut layout.tasks } else { &mut layout.review } = Some(share.round() / 10.0);
    }

    /// The chat grows at the cost of the pane beside it.
    pub fn resize(&mut self, step: i16) {
        let width = |pane| {
            self.mouse
                .targets
                .iter()
                .find(|(area, it)| *it == Target::Pane(pane) && area.width < self.size.width)
                .map(|(area, _)| (pane, area.width))
        };
        let found = match self.pane {
            Pane::Chat | Pane::Thinking | Pane::Race => {
                [Pane::Diff, Pane::Verify, Pane::Tasks].into_iter().find_map(width).map(|it| (it, -step))
            }
            pane => width(pane).map(|it| (it, step)),
        };
        let Some(((pane, cells), step)) = found else { return self.inform("No pane is beside this one.") };
        self.set_width(pane, cells.saturating_add_signed(4 * step));
        self.save_layout();
    }

    pub fn hide(&mut self) {
        let layout = &mut self.look.appearance.layout;
        match self.pane {
            Pane::Tasks => layout.hides_tasks ^= true,
            Pane::Diff | Pane::Verify => layout.hides_review ^= true,
            Pane::Memory => {}
            Pane::Thinking => layout.pins_thinking = false,
            Pane::Chat | Pane::Race => {
                [layout.hides_tasks, layout.hides_review] = [!(layout.hides_tasks || layout.hides_review); 2]
            }
        }
        self.compose();
        self.save_layout();
    }

    pub fn save_layout(&mut self) {
        let Arrangement { tasks, review, hides_tasks, hides_review, pins_thinking } = &self.look.appearance.layout;
        let widths = [("tasks", tasks), ("review", review)]
            .map(|(name, share)| share.map(|it| format!("{name} = {it:.1}, ")).unwrap_or_default());
        let value = format!(
            "{{ {}hides_tasks = {hides_tasks}, hides_review = {hides_review}, pins_thinking = {pins_thinking} }}",
            widths.concat()
        );
        self.command(self.client.prefer(Preference::Layout, value));
    }

    pub fn pin_thinking(&mut self) {
        self.look.appearance.layout.pins_thinking ^= true;
        self.save_layout();
    }
}
