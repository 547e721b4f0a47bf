//! Splits `<think>` tags off the start of streamed text, wherever the chunks happen to end.

const OPEN: &str = "<think>";
pub const CLOSE: &str = "</think>";

#[derive(Default)]
pub struct ThinkTags {
    phase: Phase,
    /// What may still turn out to be a tag.
    held: String,
}

#[derive(Default, PartialEq)]
enum Phase {
    #[default]
    Start,
    Thinking,
    AfterThinking,
    Text,
}

/// What a chunk turned out to hold.
#[derive(Default)]
pub struct Split {
    pub thinking: String,
    pub text: String,
}

impl ThinkTags {
    pub fn push(&mut self, chunk: &str) -> Split {
        self.held.push_str(chunk);
        let mut split = Split::default();
        if self.phase == Phase::Start {
            if let Some(rest) = self.held.trim_start().strip_prefix(OPEN) {
                (self.held, self.phase) = (rest.into(), Phase::Thinking);
            } else if !OPEN.starts_with(self.held.trim_start()) {
                self.phase = Phase::Text;
            }
        }
        if self.phase == Phase::Thinking {
            if let Some((thinking, rest)) = self.held.split_once(CLOSE) {
                (split.thinking, self.held, self.phase) = (thinking.into(), rest.into(), Phase::AfterThinking);
            } else {
                let partial = (1..CLOSE.len()).find(|length| self.held.ends_with(&CLOSE[..*length])).unwrap_or(0);
                split.thinking = self.held.drain(..self.held.len() - partial).collect();
            }
        }
        if self.phase == Phase::AfterThinking && !self.held.trim_start().is_empty() {
            (self.held, self.phase) = (self.held.trim_start().into(), Phase::Text);
        }
        if self.phase == Phase::Text {
            split.text = std::mem::take(&mut self.held);
        }
        split
    }

    pub fn finish(&mut self) -> Split {
        let held = std::mem::take(&mut self.held);
        match self.phase {
            Phase::Thinking => Split { thinking: held, ..Split::default() },
            _ => Split { text: held.trim().into(), ..Split::default() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_chunking_gives_the_same_split() {
        for (input, thinking, text) in [
            ("\n<think>a < b 한</think>\n\nYes.", "a < b 한", "Yes."),
            ("<think>cut off </thi", "cut off </thi", ""),
            ("<b>bold</b>", "", "<b>bold</b>"),
            ("Use <think> tags</think>", "", "Use <think> tags</think>"),
        ] {
            let characters: Vec<_> = input.chars().collect();
            for size in 1..=characters.len() {
                let mut tags = ThinkTags::default();
                let mut splits: Vec<_> =
                    characters.chunks(size).map(|chunk| tags.push(&String::from_iter(chunk))).collect();
                splits.push(tags.finish());
                assert_eq!(splits.iter().map(|split| &*split.thinking).collect::<String>(), thinking);
                assert_eq!(splits.iter().map(|split| &*split.text).collect::<String>(), text);
            }
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn chunks_read_like_the_whole(text in soup("<think> </think> </th < a"), size in 1..9usize) {
            let read = |size| {
                let (mut tags, letters) = (ThinkTags::default(), Vec::from_iter(text.chars()));
                let mut parts = Vec::from_iter(letters.chunks(size).map(|chunk| tags.push(&String::from_iter(chunk))));
                parts.push(tags.finish());
                parts.into_iter().map(|part| (part.thinking, part.text)).collect::<(String, String)>()
            };
            assert_eq!(read(size), read(usize::MAX));
        }
    }
}
