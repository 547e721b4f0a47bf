//! The terms that text is indexed and searched by, and the search for them in a table `words`.
//!
//! Korean joins particles to its words, and Chinese and Japanese leave out spaces, so there a term is two neighbouring letters.

use super::Store;
use crate::protocol::Result;
use rust_stemmers::{Algorithm, Stemmer};
use std::borrow::Cow;
use unicode_normalization::UnicodeNormalization;

const LONGEST_WORD: usize = 48;
const MOST_TERMS: usize = 48;
/// A term in more rows than this is not counted further.
const COMMON: usize = 1500;
/// The rarest terms are ranked by, up to this many rows in all.
const MOST_RANKED: usize = 3000;
const FILLERS: &str = " a about after again all also am an and any are as at be been before but by can could did do does \
    for from get had has have he her here his how i if in into is it its just let me my no not now of on one or our out \
    please s she should so some t than that the their them then there these they this those to up us user was we were \
    what when where which who why will with would you your 그거 그리 나는 내가 뭐야 뭐였 사용 어디 어떤 어떻 언제 우리 이거 있는 있다 있어 좀 주세 하는 한다 해야 해줘 ";

#[derive(Debug, PartialEq)]
pub struct Term {
    pub text: String,
    /// From 0 to 1: how much it says that a text has it.
    pub weight: f32,
}

/// Each word in lower case, and whether it is a later part of another.
fn split(text: &str, mut take: impl FnMut(&str, bool)) {
    let is_paired = |c: char| matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}');
    let text: Cow<str> = if text.is_ascii() { text.into() } else { text.nfkc().collect() };
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        if word.len() <= LONGEST_WORD && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) {
            take(word, false);
            continue;
        }
        let letters = Vec::from_iter(word.chars());
        for (place, run) in letters.chunk_by(|a, b| is_paired(*a) == is_paired(*b)).enumerate() {
            let lower = |part: &[char]| String::from_iter(part).to_lowercase();
            if is_paired(run[0]) {
                run.windows(run.len().min(2)).enumerate().for_each(|(at, pair)| take(&lower(pair), place + at > 0));
            } else if run.len() <= LONGEST_WORD {
                take(&lower(run), false);
                let humps = run.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
                humps.filter(|hump| hump.len() < run.len()).for_each(|hump| take(&lower(hump), true));
            }
        }
    }
}

/// For a search by the letters as they are. The parts of `camelCase` are left out, since the text may have another case.
pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    split(&text.to_lowercase(), |word, _| words.push(word.into()));
    words
}

/// Each word, followed by its stem where that differs, with spaces around all.
pub fn indexed(text: &str) -> String {
    let (stemmer, mut terms) = (Stemmer::create(Algorithm::English), String::from(" "));
    split(text, |word, _| {
        let stem = Some(stemmer.stem(word)).filter(|stem| stem != word);
        [word].into_iter().chain(stem.as_deref()).for_each(|term| terms.extend([term, " "]));
    });
    terms
}

pub fn of_query(query: &str) -> Vec<Term> {
    let (stemmer, mut terms) = (Stemmer::create(Algorithm::English), Vec::<Term>::new());
    split(query, |word, is_part| {
        let text = stemmer.stem(word).into_owned();
        if terms.len() < MOST_TERMS && !FILLERS.contains(&format!(" {word} ")) && terms.iter().all(|it| it.text != text)
        {
            terms.push(Term { text, weight: if is_part { 0.25 } else { 1.0 } });
        }
    });
    terms
}

impl Store {
    /// The ids of up to `limit` rows, best first. `within` joins and filters `words`, with `?2` for `argument`.
    /// Each term's weight shrinks by how common it is.
    pub(super) fn by_terms(
        &self,
        terms: &mut [Term],
        within: &str,
        argument: &dyn rusqlite::ToSql,
        limit: usize,
    ) -> Result<Vec<i64>> {
        let number = |row: &rusqlite::Row| row.get::<_, i64>(0).map(|number| number as usize);
        let total = self.query("SELECT coalesce(max(id), 0) FROM words_docsize", [], number)?[0].max(20) as f32;
        let mut known = Vec::new();
        for term in terms {
            let quoted = format!("\"{}\"", term.text);
            let rows = self.query(
                "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)",
                (&quoted, COMMON as i64 + 1),
                number,
            )?[0];
            term.weight *= (total / rows.max(1) as f32).ln_1p() / total.ln_1p();
            known.extend((rows > 0).then_some((rows, quoted)));
        }
        known.sort_unstable();
        let sums = known.iter().scan(0, |sum, (rows, _)| Some((*rows, *sum += rows, *sum)));
        let (rare, common) =
            known.split_at(sums.take_while(|(rows, (), sum)| *rows <= COMMON && *sum <= MOST_RANKED).count());
        let mut found = Vec::new();
        for (terms, joint, order) in
            [(rare, " OR ", "bm25(words)"), (&common[..common.len().min(3)], " AND ", "words.rowid DESC")]
        {
            if !terms.is_empty() && found.len() < limit {
                let sql =
                    format!("SELECT words.rowid FROM words {within} AND words MATCH ?1 ORDER BY {order} LIMIT ?3");
                let pattern = Vec::from_iter(terms.iter().map(|(_, quoted)| &**quoted)).join(joint);
                let more: Vec<i64> =
                    self.query(&sql, rusqlite::params![pattern, argument, limit as i64], |row| row.get(0))?;
                found.extend(Vec::from_iter(more.into_iter().filter(|id| !found.contains(id))));
            }
        }
        found.truncate(limit);
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_meets_its_words_in_other_forms() {
        for (text, query) in [
            ("We deployed it", "deploying"),
            ("금요일에는 배포를 하지 않는다", "배포"),
            ("회의는 화요일", "회의가"),
            ("Redis를 쓴다", "redis"),
            ("call parseConfig", "config"),
            ("\u{1107}\u{1162}\u{1111}\u{1169}", "배포"),
        ] {
            assert!(indexed(text).contains(&format!(" {} ", of_query(query)[0].text)), "{text}");
        }
        assert_eq!(of_query("what is \"the\" * OR"), []);
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_text_is_found_by_its_own_terms(text in soup("Deploying parseConfig 배포를 ß ＡＢ * OR -")) {
            let all = indexed(&text);
            assert!(of_query(&text).iter().all(|term| all.contains(&format!(" {} ", term.text))));
            assert!(!words(&text).concat().contains(['"', '*', '\0']));
        }
    }
}
