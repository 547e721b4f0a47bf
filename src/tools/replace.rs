//! Finds what a model means by `old_string`, and replaces it without touching any other byte.

use crate::protocol::{Error, Result, text};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Once,
    All,
}

pub struct Edited {
    pub content: Vec<u8>,
    pub count: usize,
    /// Where the first replacement is.
    pub line: usize,
}

pub fn replace(content: &[u8], old: &str, new: &str, reach: Reach) -> Result<Edited> {
    if old.is_empty() || old == new {
        return Err(Error::new("old_string is empty, or the same as new_string"));
    }
    let (old, mut new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    let view = View::of(content);
    let mut places: Vec<_> =
        memchr::memmem::find_iter(&view.text, &old).map(|start| start..start + old.len()).collect();
    if let ([only], Reach::Once) = (&places[..], reach) {
        // A second place may overlap the first.
        let next = memchr::memmem::find(&view.text[only.start + 1..], old.as_bytes()).map(|at| at + only.start + 1);
        places.extend(next.map(|start| start..start + old.len()));
    } else if places.is_empty() {
        (places, new) = match &loose_matches(&view.text, &old, &new)[..] {
            [(place, new)] => (vec![place.clone()], new.clone()),
            [] => return Err(Error::new(format!("old_string is not in it.{}", nearest(&view.text, &old)))),
            _ => {
                return Err(Error::new("old_string is not in it exactly, and fits several places but for indentation"));
            }
        };
    }
    let line_of = |place: &Range<usize>| memchr::memchr_iter(b'\n', &view.text[..place.start]).count() + 1;
    if places.len() > 1 && reach == Reach::Once {
        let lines: Vec<_> = places.iter().take(12).map(|place| line_of(place).to_string()).collect();
        return Err(Error::new(format!("old_string occurs {} times (lines {})", places.len(), text::some_of(&lines)))
            .hint("Include more lines around it, or set replace_all."));
    }
    let (mut edited, mut done) = (Vec::with_capacity(content.len()), 0);
    for place in &places {
        let (range, bytes) = view.splice(place.clone(), new.as_bytes());
        edited.extend(&content[done..range.start]);
        edited.extend(bytes);
        done = range.end;
    }
    edited.extend(&content[done..]);
    Ok(Edited { content: edited, count: places.len(), line: line_of(&places[0]) })
}

/// A file with every CRLF read as LF, which is how the model saw it.
struct View {
    text: Vec<u8>,
    /// The offsets in `text` of the newlines that had a carriage return.
    returns: Vec<usize>,
}

impl View {
    fn of(content: &[u8]) -> Self {
        let mut view = Self { text: Vec::with_capacity(content.len()), returns: Vec::new() };
        for line in content.split_inclusive(|byte| *byte == b'\n') {
            let bare = line.strip_suffix(b"\r\n");
            view.text.extend(bare.unwrap_or(line));
            if bare.is_some() {
                view.returns.push(view.text.len());
                view.text.push(b'\n');
            }
        }
        view
    }

    /// The file's own range that changes, and its new bytes, with the line endings found there.
    fn splice(&self, place: Range<usize>, new: &[u8]) -> (Range<usize>, Vec<u8>) {
        let old = &self.text[place.clone()];
        let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(a, b)| a == b).count();
        let (start, end) = (place.start + head, place.end - tail);
        let newlines = memchr::memchr_iter(b'\n', &self.text[start..]).map(|offset| start + offset);
        let mut newlines = newlines.take(memchr::memchr_iter(b'\n', &self.text[start..end]).count() + 1);
        let mut newline = memchr::memrchr(b'\n', &self.text[..start]);
        let mut bytes = Vec::new();
        for byte in &new[head..new.len() - tail] {
            if *byte == b'\n' {
                newline = newlines.next().or(newline);
                bytes.extend(newline.filter(|offset| self.returns.binary_search(offset).is_ok()).map(|_| b'\r'));
            }
            bytes.push(*byte);
        }
        let original = |offset| offset + self.returns.partition_point(|newline| *newline < offset);
        (original(start)..original(end), bytes)
    }
}

/// The runs of lines that equal `old` but for the space around each, with `new` indented to suit.
fn loose_matches(text: &[u8], old: &str, new: &str) -> Vec<(Range<usize>, String)> {
    let wanted: Vec<_> = old.lines().collect();
    let mut offset = 0;
    let place = |line: &[u8]| {
        offset += line.len() + 1;
        offset - line.len() - 1..offset - 1
    };
    let lines: Vec<_> = text.split(|byte| *byte == b'\n').map(place).collect();
    let candidate = |window: &[Range<usize>]| {
        let pairs = || wanted.iter().zip(window).map(|(sent, line)| (*sent, &text[line.clone()]));
        pairs().all(|(sent, line)| sent.as_bytes().trim_ascii() == line.trim_ascii()).then_some(())?;
        let filled = pairs().filter(|(sent, _)| !sent.trim().is_empty());
        let indents: Vec<_> = filled
            .map(|(sent, line)| Some((indent(sent), indent(str::from_utf8(line).ok()?))))
            .collect::<Option<_>>()?;
        let end = (window[window.len() - 1].end + usize::from(old.ends_with('\n'))).min(text.len());
        Some((window[0].start..end, reindent(new, &indents)?))
    };
    lines.windows(wanted.len().max(1)).filter_map(candidate).collect()
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// `known` pairs the indentation that was sent with the file's. Absent if they do not correspond.
fn reindent(new: &str, known: &[(&str, &str)]) -> Option<String> {
    let is_consistent =
        known.iter().all(|a| known.iter().all(|b| a.0.len().cmp(&b.0.len()) == a.1.len().cmp(&b.1.len())));
    let (shallow, deep) =
        (known.iter().min_by_key(|pair| pair.0.len())?, known.iter().max_by_key(|pair| pair.0.len())?);
    // How many of the sent characters make how many of the file's.
    let (sent_step, file_step) = match (deep.0.len() - shallow.0.len(), deep.1.len().checked_sub(shallow.1.len())?) {
        (0, _) if deep.1.starts_with('\t') && !deep.0.starts_with('\t') => {
            (if deep.0.is_empty() { 4 } else { deep.0.len() / deep.1.len() }.max(1), 1)
        }
        (0, _) if deep.0.starts_with('\t') && !deep.1.starts_with('\t') => {
            (deep.0.len(), deep.1.len().max(deep.0.len()))
        }
        (0, _) => (1, 1),
        steps => steps,
    };
    let unit = deep.1.get(..1).unwrap_or(" ");
    let line = |line: &str| {
        let sent = indent(line);
        let extra = (sent.len() as isize - shallow.0.len() as isize) * file_step as isize / sent_step as isize;
        let computed = || unit.repeat(shallow.1.len().saturating_add_signed(extra));
        let ours = known.iter().find(|pair| pair.0 == sent).map_or_else(computed, |pair| pair.1.into());
        if line.trim().is_empty() { line[sent.len()..].into() } else { ours + &line[sent.len()..] }
    };
    is_consistent.then(|| new.split_inclusive('\n').map(line).collect())
}

/// The lines most like `old`, so that the next try can copy them.
fn nearest(text: &[u8], old: &str) -> String {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    let Some((anchor, wanted)) = old.lines().map(str::trim).enumerate().max_by_key(|(_, line)| line.len().min(60))
    else {
        return String::new();
    };
    let score = |line: &str| if line.len() > wanted.len() * 4 + 80 { 0.0 } else { strsim::sorensen_dice(line, wanted) };
    let best = lines
        .iter()
        .map(|line| score(line))
        .enumerate()
        .filter(|(_, score)| *score > 0.4)
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let Some((found, _)) = best else { return " Read the file again.".into() };
    let shown = lines.iter().enumerate().skip(found.saturating_sub(anchor + 1)).take(old.lines().count().min(40) + 2);
    shown.fold(" The nearest text is:".into(), |all, (index, line)| format!("{all}\n{}\t{line}", index + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_leave_every_other_byte() {
        let cases: [(_, &[u8], _, _, &[u8]); _] = [
            ("E1 CRLF", b"a\r\nb\r\nc\r\n", "a\nb\n", "a\nx\ny\n", b"a\r\nx\r\ny\r\nc\r\n"),
            ("E1 mixed", b"a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "A\nb\nc\nD", b"A\nb\r\nc\nD\r\n"),
            ("E1 one line grows", b"a\nb\r\nc\n", "b", "b\nb2", b"a\nb\r\nb2\r\nc\n"),
            ("E1 no final newline", b"\xef\xbb\xbfa\r\nb", "b", "b\nc", b"\xef\xbb\xbfa\r\nb\r\nc"),
            ("E1 CRLF sent for LF", b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
            (
                "E3 tabs",
                b"f {\n\tif x {\n\t\ty\n\t}\n}\n",
                "    if x {\n        y\n",
                "    if x {\n        if z {\n            y\n",
                b"f {\n\tif x {\n\t\tif z {\n\t\t\ty\n\t}\n}\n",
            ),
            ("E3 one level", b"\t\ty\r\n", "    y", "    y\n      z\n  w", b"\t\ty\r\n\t\t\tz\r\n\tw\r\n"),
            ("E3 tabs for spaces", b"    a\n", "\ta", "\ta\n\t\tb", b"    a\n        b\n"),
            ("E3 indentation left off", b"    a\n      b\n", "a\n  b", "a\n  b\n    c", b"    a\n      b\n        c\n"),
            ("E4 Latin-1", b"caf\xe9 = 1\nx = 2\n\xff", "x = 2", "x = 3", b"caf\xe9 = 1\nx = 3\n\xff"),
            ("deletion", b"a\r\nb\r\nc\r\n", "b\n", "", b"a\r\nc\r\n"),
        ];
        for (name, before, old, new, after) in cases {
            let edited = replace(before, old, new, Reach::Once).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(edited.content.escape_ascii().to_string(), after.escape_ascii().to_string(), "{name}");
        }
    }

    #[test]
    fn doubtful_edits_are_refused_with_what_to_do() {
        for (before, old, message) in [
            ("x\ny\nx\n", "x", "occurs 2 times (lines 1, 3)"),
            ("\tx\n\ty\n\t\tx\n\t\ty\n", "  x\n  y", "fits several places"),
            ("a\n\tlet total = price * qty;\n", "let total = price * quantity;", "2\t\tlet total = price * qty;"),
            ("if a:\n    b\nc\n", "if a:\n  b\n  c", "is not in it"),
        ] {
            let error = replace(before.as_bytes(), old, "new", Reach::Once).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn replace_all_takes_every_place() {
        let edited = replace(b"x\r\ny x\n", "x", "zz", Reach::All).unwrap();
        assert_eq!((edited.content.as_slice(), edited.count), (&b"zz\r\ny zz\n"[..], 2));
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn an_edit_leaves_the_rest_as_it_was(before in soup("a b"), after in soup("a b"), old in soup("a b")) {
            let content = format!("{before}<old>{after}");
            let edited = replace(content.as_bytes(), "<old>", "<new>", Reach::Once).unwrap().content;
            assert_eq!(edited, format!("{before}<new>{after}").as_bytes());
            let any = replace(content.as_bytes(), &old, "<new>", Reach::Once);
            assert!(any.is_err() || any.is_ok_and(|edited| String::from_utf8(edited.content).unwrap().contains("<new>")));
        }
    }
}
