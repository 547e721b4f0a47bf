//! Inputs for the parsers' property tests. `PROPTEST_CASES` says how many each gets.

#[path = "../../tests/support/spoil.rs"]
mod spoil;

pub use spoil::spoil;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// What trips code that counts bytes, cells or lines.
const AWKWARD: [&str; 17] = [
    " ",
    " ",
    "\n",
    "\r\n",
    "\t",
    "\0",
    "\x1b[",
    "é",
    "e\u{301}",
    "한",
    "👩‍👩‍👧",
    "İ",
    "\u{feff}",
    "\u{202e}",
    "\\",
    "\"",
    "99999999999999999999",
];

/// A parser's own `words`, which have spaces between, in any order and among awkward ones.
pub fn soup(words: &'static str) -> impl Strategy<Value = String> {
    let word = prop_oneof![4 => select(Vec::from_iter(words.split(' '))), 2 => Just(" "), 1 => select(&AWKWARD[..])];
    vec(word, 0..24).prop_map(|words| words.concat())
}

/// One of the real `samples`, with parts cut out, repeated or replaced.
pub fn garbled(samples: &'static [&'static str]) -> impl Strategy<Value = String> {
    (select(samples), vec((any::<Index>(), 0..40usize, 0..3, select(&AWKWARD[..])), 1..6)).prop_map(
        |(sample, edits)| {
            let mut text = sample.to_owned();
            for (at, length, kind, awkward) in edits {
                let start = text.floor_char_boundary(at.index(text.len() + 1));
                let part = start..text.floor_char_boundary(start + length);
                let instead = [String::new(), text[part.clone()].repeat(2), awkward.into()];
                text.replace_range(part, &instead[kind as usize]);
            }
            text
        },
    )
}
