//! The verdict, and the evidence behind it: each check, its failing tests, the flags, and the output.

use super::{App, Pane, draw_lines};
use crate::protocol::{Age, Check, CheckState, Spot, Task, Tone, Verdict, Verification, When, now_ms, text};
use crate::tui::app::Focus;
use crate::tui::theme::spinner;
use crate::tui::wrap::{clip, hang, span, spread};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

#[derive(Default)]
pub struct VerifyView {
    /// How many rows the output is scrolled up from its end.
    pub back: usize,
    /// Among the failures and flags.
    cursor: usize,
}

/// The upper part of the pane.
#[derive(Default)]
struct Listing {
    lines: Vec<Line<'static>>,
    /// Each failure's and flag's row, and where it points.
    stops: Vec<(usize, Option<Spot>)>,
}

impl App {
    /// Those of a landing, while there are any. Otherwise those of the task's present tree.
    pub fn shown_checks(&self) -> Option<&Verification> {
        self.task().and_then(crate::protocol::Task::latest_checks)
    }

    pub fn draw_verify(&mut self, area: Rect, buffer: &mut Buffer) {
        let Some(task) = self.task() else { return };
        let title = match (&task.landing_checks, &task.verification) {
            (Some(_), _) => "Verify · what would land".into(),
            (_, Some(run)) => format!("Verify · tree {}", run.tree.short()),
            _ => "Verify".into(),
        };
        let note = match self.shown_checks() {
            Some(run) => Some(self.mark_of(run))
                .map(|mark| span(&format!("{} {}", mark.content, run.headline()), mark.style.bold())),
            None => Some(span(if task.verification.is_some() { "stale" } else { "not run" }, self.theme.warning)),
        };
        let inner = self.draw_box(area, buffer, &title, Vec::from_iter(note), self.emphasis(Pane::Verify));
        let (Listing { mut lines, stops }, mut output) =
            (self.listing(inner.width.into()), self.output_lines(inner.width.into()));
        let height = usize::from(inner.height);
        let listed = lines.len().min(height.saturating_sub(output.len().min(height / 3)));
        let [list, rest] = Layout::vertical([Length(listed as u16), Fill(1)]).areas(inner);
        self.verify.cursor = self.verify.cursor.min(stops.len().saturating_sub(1));
        let cursor = stops
            .get(self.verify.cursor)
            .map(|(row, _)| *row)
            .filter(|_| self.focus == Focus::Pane && self.pane == Pane::Verify);
        if let Some(row) = cursor {
            lines[row].spans[0] = span("▌", self.theme.accent);
            lines[row].style = self.theme.selection.behind();
        }
        let first = cursor.map_or(0, |row| (row + 2).saturating_sub(listed).min(lines.len() - listed));
        draw_lines(&lines[first..], list, buffer);

        // The output starts at its end, where the failure is.
        let hidden = output.len().saturating_sub(rest.height.into());
        self.verify.back = self.verify.back.min(hidden);
        if let above @ 2.. = hidden - self.verify.back + 1 {
            output.splice(
                ..above.min(output.len()),
                [Line::styled(format!("  ↑ {}", text::count(above, "more line")), self.theme.muted)],
            );
        }
        draw_lines(&output, rest, buffer);
    }

    pub fn verify_height(&self, width: usize) -> usize {
        self.listing(width).lines.len() + self.output_lines(width).len()
    }

    pub fn step_finding(&mut self, step: isize) {
        self.verify.cursor = self.verify.cursor.saturating_add_signed(step);
    }

    pub fn has_findings(&self) -> bool {
        self.shown_checks().is_some_and(|run| {
            run.all_flags().next().is_some()
                || run.checks.iter().filter_map(|check| check.tests.as_ref()).any(|tests| !tests.failures.is_empty())
        })
    }

    /// Where the failure or flag at the cursor points.
    pub fn finding_spot(&self) -> Option<Spot> {
        self.listing(80).stops.into_iter().nth(self.verify.cursor)?.1
    }

    fn listing(&self, width: usize) -> Listing {
        let (cards, theme, mut listing) = (self.cards(width), &self.theme, Listing::default());
        let Some(run) = self.shown_checks() else {
            let next = if self.task().is_some_and(|task| task.state.is_live()) {
                "They run when the turn ends."
            } else {
                "/verify runs them."
            };
            listing.lines =
                cards.notice(Tone::Info, &format!("The checks have not run on the files as they are now. {next}"));
            return listing;
        };
        let Listing { lines, stops } = &mut listing;
        if run.checks.is_empty() {
            lines.extend(cards.notice(Tone::Info, "No checks were found. Name them under [checks] in .muster.toml."));
        }
        for check in &run.checks {
            lines.push(self.check_row(check, width));
            let facts = [check.tests.as_ref().map(ToString::to_string), check.remark().map(Into::into)];
            let facts = Vec::from_iter(facts.into_iter().flatten()).join(" · ");
            lines.extend(
                (!facts.is_empty()).then(|| Line::from(clip(vec![span(&format!("  {facts}"), Style::new())], width))),
            );
            let mut failures = Vec::from_iter(check.tests.iter().flat_map(|tests| &tests.failures));
            failures.sort_by_key(|failure| failure.age == Some(Age::Old));
            for failure in failures {
                let ink = if failure.age == Some(Age::Old) { theme.warning } else { theme.error };
                let age = failure.age.map_or("fails", Age::name);
                let place = failure.spot.as_ref().map(|spot| span(&format!("  {spot}"), theme.muted));
                stops.push((lines.len(), failure.spot.clone()));
                lines.push(
                    clip(
                        [" ".into(), span(&format!(" {age}  "), ink), span(&failure.name, Style::new())]
                            .into_iter()
                            .chain(place)
                            .collect(),
                        width,
                    )
                    .into(),
                );
            }
        }
        for flag in run.all_flags() {
            stops.push((lines.len(), flag.path.clone().map(|path| Spot { path, line: flag.line.unwrap_or(1) })));
            let mut rows =
                hang(span("⚑ ", theme.warning), &[span(&flag.to_string(), theme.warning)], width.saturating_sub(1));
            rows.iter_mut().for_each(|row| row.spans.insert(0, " ".into()));
            lines.extend(rows);
        }
        let stage = run.stage.iter().map(|stage| {
            Line::from(clip(
                vec![span(spinner(now_ms()), theme.accent), span(&format!(" {stage}"), theme.muted)],
                width,
            ))
        });
        let bite = run
            .bite
            .iter()
            .flat_map(|bite| bite.findings())
            .map(|(is_good, text)| (if is_good { Tone::Success } else { Tone::Warning }, text));
        let claim =
            run.claim.iter().map(|claim| (Tone::Warning, format!("The agent says \"{claim}\" The checks do not.")));
        let parent = self.task().and_then(|task| task.parent).filter(|_| run.verdict() == Some(Verdict::Failed));
        let scope = parent.map(|parent| {
            (Tone::Info, format!("This is the sub-agent's change alone. Task {parent} has the verdict on the whole."))
        });
        lines.extend(stage.chain(claim.chain(bite).chain(scope).flat_map(|(tone, text)| cards.notice(tone, &text))));
        listing
    }

    /// That of the checks which have newly failed, or are running.
    fn output_lines(&self, width: usize) -> Vec<Line<'static>> {
        let (theme, checks) = (&self.theme, self.shown_checks().map_or(&[][..], |run| &run.checks));
        let buried = |check: &Check| (check.output.len() > 4000).then(|| check.stories()).filter(|it| !it.is_empty());
        let output = |check: &Check| {
            let is_told = check.is_already_failing() && check.tests.is_some();
            let shown = match check.state {
                CheckState::Running { .. } => check
                    .output
                    .trim_end()
                    .lines()
                    .last()
                    .map(|line| text::headline(line, width.saturating_sub(4)))
                    .unwrap_or_default(),
                _ if self.unfolded.details => check.details(),
                CheckState::Failed if !is_told && let Some(output) = buried(check) => {
                    Check { output, pinned: check.pinned.clone(), ..Check::default() }.details()
                }
                _ if check.has_failed() && !is_told => check.details(),
                _ => Check { pinned: check.pinned.clone(), ..Check::default() }.details(),
            };
            let title =
                (checks.len() > 1).then(|| Line::from(span(&format!("{}:", check.spec.name), Style::new().bold())));
            let lines = title.into_iter().chain(self.cards(width).output(
                shown.trim(),
                check.coloured.as_ref(),
                theme.muted.into(),
            ));
            lines.filter(move |_| !shown.trim().is_empty()).collect::<Vec<_>>()
        };
        checks.iter().flat_map(output).collect()
    }

    fn check_row(&self, check: &Check, width: usize) -> Line<'static> {
        let (theme, now) = (&self.theme, now_ms());
        let time = check.duration_ms.map(text::duration).unwrap_or_default();
        let ((mark, ink), note) = match &check.state {
            CheckState::Passed => (theme.tone(Tone::Success), time),
            CheckState::Failed => {
                let tone = if check.is_already_failing() { Tone::Warning } else { Tone::Error };
                (theme.tone(tone), check.exit_code.map_or(time.clone(), |code| format!("exit {code} · {time}")))
            }
            CheckState::Running { since_ms } => {
                ((spinner(now), theme.accent), format!("{} s", (now - since_ms) / 1000))
            }
            CheckState::Deferred => (
                ("○", theme.muted),
                match check.slow_ms {
                    Some(millis) => format!("takes {}: runs on accept", text::duration(millis)),
                    None if check.spec.when == Some(When::Accept) => "runs on accept".into(),
                    None => "runs on /verify".into(),
                },
            ),
            state @ (CheckState::Queued | CheckState::Cancelled) => (("○", theme.muted), state.name().into()),
            state => (theme.tone(Tone::Error), state.name().into()),
        };
        let left = vec![
            span(mark, ink),
            span(&format!(" {}  ", check.spec.name), Style::new()),
            span(&check.spec.command, theme.muted),
        ];
        spread(left, vec![span(&note, theme.muted)], width)
    }

    /// Absent unless the checks have run, or are running, on the task's present tree.
    pub(super) fn verdict_mark(&self, task: &Task) -> Option<Span<'static>> {
        task.latest_checks().map(|run| self.mark_of(run))
    }

    fn mark_of(&self, run: &Verification) -> Span<'static> {
        let theme = &self.theme;
        let (mark, ink) = match run.verdict() {
            None => (spinner(now_ms()), theme.accent),
            Some(Verdict::Verified) => theme.tone(Tone::Success),
            Some(Verdict::Unverified) => ("●", theme.warning),
            Some(Verdict::NoRegressions) => ("≈", theme.warning),
            Some(Verdict::Suspect) => ("⚑", theme.warning),
            Some(Verdict::Failed) => theme.tone(Tone::Error),
        };
        span(mark, ink)
    }
}
