//! Small forms of text that the screen, the command line and the agent's notes share.

use std::borrow::Cow;
use std::fmt::Write;
use unicode_width::UnicodeWidthStr;

/// Text that cannot drive a terminal: controls other than newline and tab become visible.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_bidi =
        |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200e}' | '\u{200f}' | '\u{61c}');
    let is_active = |c: char| (c.is_control() && c != '\n' && c != '\t') || is_bidi(c);
    if is_printable_ascii(text) || !text.contains(is_active) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            c if !is_active(c) => shown.push(c),
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + c as u32)),
            c => drop(write!(shown, "<U+{:04X}>", c as u32)),
        }
    }
    shown.into()
}

/// UTF-8, or what a byte-order mark says. The mark goes, and what is malformed becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub fn decode_exactly(bytes: &[u8]) -> super::Result<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        Err(super::Error::new("it is not in UTF-8 or UTF-16").hint("Save it as UTF-8."))
    } else {
        Ok(text)
    }
}

/// Then each byte is one cell on screen.
pub fn is_printable_ascii(text: &str) -> bool {
    // Without an early exit, this compiles to vector instructions.
    text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

/// Without escape sequences. One that is left open ends with its line.
pub fn plain(output: &str) -> String {
    let line =
        |line: &str| if line.contains('\x1b') { anstream::adapter::strip_str(line).collect() } else { line.to_owned() };
    output.split_inclusive('\n').map(line).collect()
}

/// The first line, cut to `limit` characters.
pub fn headline(text: &str, limit: usize) -> String {
    let text = text.trim();
    let line: String = text.lines().next().unwrap_or_default().chars().take(limit).collect();
    if line.len() < text.len() { format!("{}…", line.trim_end()) } else { line }
}

/// With spaces up to `cells` cells. Formatting would count a Korean letter as one.
pub fn padded(text: &str, cells: usize) -> String {
    format!("{text}{}", " ".repeat(cells.saturating_sub(text.width())))
}

/// At most about `limit` bytes: a third from the start and the rest from the end, where errors are.
pub fn abridge(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(limit / 3), text.ceil_char_boundary(text.len() - limit * 2 / 3));
    format!("{}\n[… {} bytes left out …]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

/// The number of the line that holds this byte.
pub fn line_at(text: &str, byte: usize) -> usize {
    text.bytes().take(byte).filter(|byte| *byte == b'\n').count() + 1
}

/// The paths that a message names: as `@PATH`, or whole, as a terminal writes a file that is dropped on it.
pub fn mentions(message: &str) -> impl Iterator<Item = String> {
    let mention = || pattern!(r#"(?:^|\s)(?:(?:@'|'/)([^'\n]+)'|(?:@"|"/)([^"\n]+)"|[@/]((?:\\.|\S)*[^\s,.;:!?)]))"#);
    let found = message.contains(['@', '/']).then(|| mention().captures_iter(message)).into_iter().flatten();
    found.map(|found| {
        let (whole, [path]) = found.extract();
        format!("{}{}", if whole.trim_start().starts_with('@') { "" } else { "/" }, path.replace("\\ ", " "))
    })
}

/// As a block of code that nothing in it can end.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

/// One page of a long text, and how to get the next.
pub fn page(text: &str, offset: usize, size: usize) -> String {
    let (start, end) = (text.floor_char_boundary(offset), text.floor_char_boundary(offset.saturating_add(size)));
    let more = (end < text.len()).then(|| format!("\n[{} more bytes: call again with offset {end}]", text.len() - end));
    format!("{}{}", &text[start..end], more.unwrap_or_default())
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

/// As Muster's word to an agent. Nothing that it quotes can end that.
pub fn from_muster(text: &str) -> String {
    format!("<muster>\n{}\n</muster>", text.replace("</muster", "<\\/muster"))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A list that stays short however many names there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 12;
    let list = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{list} and {} more", names.len() - SHOWN) } else { list }
}

pub fn bytes(count: u64) -> String {
    if count < 999_500_000 { format!("{:.0} MB", count as f64 / 1e6) } else { format!("{:.1} GB", count as f64 / 1e9) }
}

/// In RFC 3339, from milliseconds since the Unix epoch.
pub fn timestamp(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis).unwrap_or_default().to_string()
}

pub fn age(millis: i64) -> String {
    match millis / 60_000 {
        ..1 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

pub fn duration(millis: u64) -> String {
    match millis / 1000 {
        0 if millis < 100 => format!("{millis} ms"),
        0..10 => format!("{:.1} s", millis as f64 / 1000.0),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// The candidate that `given` most likely meant, if any is close.
pub fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        candidates.into_iter().map(|name| (strsim::jaro_winkler(&given.to_lowercase(), &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_become_visible() {
        for (text, shown) in [
            ("plain\ttext\n", "plain\ttext\n"),
            ("\x1b[2Jgone\r", "␛[2Jgone␍"),
            ("a\u{202e}b\u{9b}c", "a<U+202E>b<U+009B>c"),
        ] {
            assert_eq!(inert(text), shown);
        }
    }

    #[test]
    fn padding_counts_cells() {
        assert_eq!([padded("민수", 5), padded("long", 2)], ["민수 ", "long"]);
    }

    #[test]
    fn abridging_cuts_between_characters() {
        assert_eq!(abridge("가나다라마바사아", 10), "가\n[… 15 bytes left out …]\n사아");
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn nothing_that_is_inert_can_drive_a_terminal(text in soup("a \x07 \u{9b} \u{2066} \x7f")) {
            let shown = inert(&text);
            assert!(!shown.contains(|c: char| (c.is_control() && !"\n\t".contains(c)) || "\u{202e}\u{2066}".contains(c)));
            assert_eq!(inert(&shown), shown);
        }

        #[test]
        fn a_mention_needs_its_sign(text in soup("@ / ' a.png . ) @\" b")) {
            assert!(mentions(&text).filter(|path| !path.is_empty()).count() <= text.matches(['@', '/']).count());
        }
    }
}
