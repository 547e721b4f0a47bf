//! Keeps the head and the tail of a command's output in bounded memory.

use crate::protocol::text;
use std::collections::VecDeque;

pub struct Capture {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.limit / 3 - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.limit - self.limit / 3);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    /// The last `bytes` or so.
    pub fn recent(&self, bytes: usize) -> String {
        let all = self.head.iter().chain(&self.tail);
        text::plain(&settled(all.skip((self.head.len() + self.tail.len()).saturating_sub(bytes))))
    }

    /// With its escape sequences.
    pub fn text(&self) -> String {
        match self.dropped {
            0 => settled(self.head.iter().chain(&self.tail)),
            count => format!("{}\n[… {count} bytes left out …]\n{}", settled(&self.head), settled(&self.tail)),
        }
    }
}

/// Keeps what a progress bar wrote last on its line.
fn settled<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> String {
    let bytes: Vec<u8> = bytes.into_iter().copied().collect();
    let line = |line: &str| line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default().to_owned();
    String::from_utf8_lossy(&bytes).split('\n').map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_head_and_the_tail() {
        let mut capture = Capture::new(9);
        for piece in ["ab", "cdefghijklm", "nopqrstuvwxyz"] {
            capture.push(piece.as_bytes());
        }
        assert_eq!(capture.text(), "abc\n[… 17 bytes left out …]\nuvwxyz");
        assert_eq!(capture.recent(2), "yz");
    }

    #[test]
    fn reads_like_a_terminal_would_show_it() {
        let mut capture = Capture::new(300);
        capture.push(b"10%\r100%\r\n\x1b[31mred\x1b[0m\tcell\n");
        assert_eq!(capture.recent(300), "100%\nred\tcell\n");
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn output_reads_the_same_however_it_is_cut(text in soup("line \r a"), size in 1..9usize) {
            let read = |size| {
                let mut capture = Capture::new(30);
                text.as_bytes().chunks(size).for_each(|chunk| capture.push(chunk));
                (capture.text(), capture.recent(7))
            };
            assert_eq!(read(size), read(usize::MAX));
        }
    }
}
