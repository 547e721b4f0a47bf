//! The terminal: entering and leaving it, and sending it only what changed.

use super::App;
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::{Buffer, Cell};
use ratatui::crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, KeyboardEnhancementFlags, PopKeyboardEnhancementFlags,
    PushKeyboardEnhancementFlags,
};
use ratatui::crossterm::style::Print;
use ratatui::crossterm::terminal::{self, BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate};
use ratatui::crossterm::{cursor, execute, queue};
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use std::io::{self, Write};
use std::ops::Range;

pub struct Screen {
    shown: Vec<Row>,
    next: Buffer,
    caret: Option<Position>,
    bytes: Vec<u8>,
    takes_mouse: bool,
}

/// One row as the terminal has it.
struct Row {
    print: Fingerprint,
    cells: Buffer,
}

impl Row {
    fn blank(width: usize) -> Self {
        Self {
            print: Fingerprint(vec![b' '; width], Vec::new()),
            cells: Buffer::empty(Rect::new(0, 0, width as u16, 1)),
        }
    }
}

/// A row's text and where its style changes, which compare far faster than its cells.
#[derive(PartialEq)]
struct Fingerprint(Vec<u8>, Vec<(usize, Style)>);

impl Fingerprint {
    fn of(cells: &[Cell]) -> Self {
        let (mut text, mut styles, mut last) = (Vec::with_capacity(cells.len()), Vec::new(), &Cell::EMPTY);
        for cell in cells {
            if (cell.fg, cell.bg, cell.modifier) != (last.fg, last.bg, last.modifier) {
                styles.push((text.len(), cell.style()));
                last = cell;
            }
            match cell.symbol().as_bytes() {
                [byte] => text.push(*byte),
                bytes => text.extend(bytes),
            }
        }
        Self(text, styles)
    }
}

/// What drawing a frame yields besides its cells.
#[derive(Default)]
pub struct Frame {
    pub caret: Option<Position>,
    /// Rows of the full width whose content may have moved up.
    pub scrolling: Option<Range<u16>>,
}

impl Screen {
    pub fn enter(takes_mouse: bool) -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report(panic);
        }));
        enter(takes_mouse)?;
        Ok(Self { shown: Vec::new(), next: Buffer::default(), caret: None, bytes: Vec::new(), takes_mouse })
    }

    /// The next frame is sent whole.
    pub fn forget(&mut self) {
        self.shown.clear();
    }

    /// Returns when the shell brings the job back.
    pub fn suspend(&mut self) {
        self.lend("");
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP).ok();
        self.take_back();
    }

    /// Puts the terminal back as it was, for another program.
    pub fn lend(&mut self, greeting: &str) {
        leave();
        self.send(greeting);
    }

    pub fn send(&mut self, text: &str) {
        io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()).ok();
    }

    pub fn take_back(&mut self) {
        enter(self.takes_mouse).ok();
        self.forget();
    }

    pub fn draw(&mut self, app: &mut App) -> io::Result<()> {
        let size = rustix::termios::tcgetwinsize(io::stdout())?;
        let area = Rect::new(0, 0, size.ws_col, size.ws_row);
        self.next.resize(area);
        self.next.reset();
        let frame = app.draw(&mut self.next);
        app.theme.underlay(&mut self.next);
        app.look.appearance.is_ascii.then(|| super::theme::to_ascii(&mut self.next));

        self.bytes.clear();
        queue!(self.bytes, BeginSynchronizedUpdate)?;
        let preamble = self.bytes.len();
        let (width, height) = (usize::from(area.width.max(1)), usize::from(area.height));
        let prints = Vec::from_iter(self.next.content.chunks(width).map(Fingerprint::of));
        if self.shown.len() != height || self.shown.iter().any(|row| row.cells.content.len() != width) {
            queue!(self.bytes, Clear(ClearType::All), cursor::Hide)?;
            (self.shown, self.caret) = (Vec::from_iter((0..height).map(|_| Row::blank(width))), None);
        } else if let Some(rows) = frame.scrolling {
            self.scroll(rows.start.into()..rows.end.into(), &prints)?;
        }
        let (mut changed, mut old) = (Vec::new(), Row::blank(width).cells);
        for (y, (cells, print)) in self.next.content.chunks_mut(width).zip(prints).enumerate() {
            if let row = &mut self.shown[y]
                && row.print != print
            {
                // Cells are slow to clone, and the next frame begins by blanking these.
                std::mem::swap(&mut old, &mut row.cells);
                row.cells.content.swap_with_slice(cells);
                row.print = print;
                changed.extend(changes(&old, &row.cells).into_iter().map(|x| (x, y)));
            }
        }
        if !changed.is_empty() {
            let cells = changed.into_iter().map(|(x, y)| (x, y as u16, &self.shown[y].cells.content[usize::from(x)]));
            CrosstermBackend::new(&mut self.bytes).draw(cells)?;
        }
        if self.bytes.len() == preamble && frame.caret == self.caret {
            return Ok(());
        }
        // The real cursor rests at the caret, where an input method opens its window.
        match (self.caret, frame.caret) {
            (None, Some(caret)) => queue!(self.bytes, cursor::MoveTo(caret.x, caret.y), cursor::Show)?,
            (_, Some(caret)) => queue!(self.bytes, cursor::MoveTo(caret.x, caret.y))?,
            (Some(_), None) => queue!(self.bytes, cursor::Hide)?,
            (None, None) => {}
        }
        queue!(self.bytes, EndSynchronizedUpdate)?;
        self.caret = frame.caret;
        let mut stdout = io::stdout().lock();
        stdout.write_all(&self.bytes)?;
        stdout.flush()
    }

    /// Has the terminal move the rows, if that leaves fewer to send.
    fn scroll(&mut self, rows: Range<usize>, prints: &[Fingerprint]) -> io::Result<()> {
        let (old, new) = (&mut self.shown[rows.clone()], &prints[rows.clone()]);
        let kept = |shift: usize| old.iter().skip(shift).zip(new).filter(|(old, new)| old.print == **new).count();
        let in_place = kept(0);
        let Some(shift) = (1..rows.len().saturating_sub(in_place + 2))
            .find(|shift| kept(*shift) > in_place.max((rows.len() - shift) / 2))
        else {
            return Ok(());
        };
        old.rotate_left(shift);
        old[rows.len() - shift..].fill_with(|| Row::blank(self.next.area.width.into()));
        write!(self.bytes, "\x1b[{};{}r\x1b[{shift}S\x1b[r", rows.start + 1, rows.end)
    }
}

/// The columns in which two rows differ, and short gaps between them, which take fewer bytes to write than to jump over.
fn changes(shown: &Buffer, next: &Buffer) -> Vec<u16> {
    const JUMP: u16 = 6;
    let mut columns: Vec<u16> = Vec::new();
    for (x, _, cell) in shown.diff_iter(next) {
        if let Some(&last) = columns.last().filter(|last| x > **last + 1 && x - **last <= JUMP) {
            let sides = [next[(last, 0)].style(), cell.style()];
            if (last..x).map(|x| &next[(x, 0)]).all(|gap| gap.symbol().is_ascii() && sides.contains(&gap.style())) {
                columns.extend(last + 1..x);
            }
        }
        columns.push(x);
    }
    columns
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

fn enter(takes_mouse: bool) -> io::Result<()> {
    terminal::enable_raw_mode()?;
    // Where the terminal knows it, this tells Shift+Enter from Enter.
    let keys = KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES | KeyboardEnhancementFlags::REPORT_ALTERNATE_KEYS;
    // Buttons and drags only: crossterm's own command would have every move wake the screen.
    let mouse = Print(if takes_mouse { "\x1b[?1002h\x1b[?1006h" } else { "" });
    execute!(
        io::stdout(),
        terminal::EnterAlternateScreen,
        EnableBracketedPaste,
        mouse,
        PushKeyboardEnhancementFlags(keys)
    )
}

fn leave() {
    execute!(
        io::stdout(),
        PopKeyboardEnhancementFlags,
        Print("\x1b[?1002l\x1b[?1006l"),
        DisableBracketedPaste,
        terminal::LeaveAlternateScreen,
        cursor::Show
    )
    .ok();
    terminal::disable_raw_mode().ok();
}
