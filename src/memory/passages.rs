//! Reads a file as text, and cuts that into passages.

use crate::protocol::{Error, Result, text};
use crate::store::{Piece, terms};
use htmd::options::{NestingDepthLimit, Options};
use std::path::Path;

/// A passage ends at a blank line from the first size on, and at any line from the second.
const SIZES: (usize, usize) = (500, 1100);
const DEEPEST: usize = 256;

pub fn text_of(file: &Path, bytes: &[u8]) -> Result<String> {
    if text::decode(bytes).contains('\0') || bytes.starts_with(b"%PDF") {
        return Err(Error::new("it is no text file").hint("Muster reads Markdown, text, source code and HTML."));
    }
    let text = text::decode_exactly(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
    if has_ending(file, &["html", "htm", "xhtml"]) { markdown(&text) } else { Ok(text) }
}

pub fn markdown(html: &str) -> Result<String> {
    let unseen = vec!["script", "style", "noscript", "template", "svg", "nav", "img"];
    // The converter recurses.
    let options = Options { nesting_depth_limit: NestingDepthLimit::Error(DEEPEST), ..Options::default() };
    Ok(htmd::HtmlToMarkdown::builder().options(options).skip_tags(unseen).build().convert(html)?)
}

/// Each is found by its own words, and by the file's name and the heading that it stands under.
pub fn pieces(file: &Path, text: &str) -> Vec<Piece> {
    let (is_prose, name) =
        (has_ending(file, &["md", "markdown", "mdx", "html", "htm", "xhtml"]), file.file_stem().unwrap_or_default());
    let (mut pieces, mut open, mut heading, mut is_fenced) = (Vec::new(), (0, String::new()), "", false);
    let mut end = |(first, text): &mut (usize, String), heading: &str| {
        let text = std::mem::take(text).trim_end().to_owned();
        let terms = terms::indexed(&format!("{} {heading} {text}", name.display()));
        pieces.extend((!text.is_empty()).then(|| Piece {
            lines: (*first, *first + text.matches('\n').count()),
            terms,
            text,
        }));
    };
    for (number, mut line) in (1..).zip(text.split_inclusive('\n')) {
        is_fenced ^= line.trim_start().starts_with("```");
        let is_heading =
            is_prose && !is_fenced && line.starts_with('#') && line.trim_start_matches('#').starts_with(' ');
        let has_body = open.1.lines().any(|line| !line.is_empty() && !line.starts_with('#'));
        if (is_heading && has_body)
            || (line.trim().is_empty() && open.1.len() >= SIZES.0)
            || open.1.len() + line.len() > SIZES.1
        {
            end(&mut open, heading);
        }
        heading = if is_heading { &line[..line.floor_char_boundary(200)] } else { heading };
        while line.len() > SIZES.1 {
            let most = line.floor_char_boundary(SIZES.1);
            let (start, rest) = line.split_at(line[..most].rfind(' ').map_or(most, |space| space + 1));
            end(&mut (number, start.into()), heading);
            line = rest;
        }
        if !open.1.is_empty() || !line.trim().is_empty() {
            open = (if open.1.is_empty() { number } else { open.0 }, open.1 + line);
        }
    }
    end(&mut open, heading);
    pieces
}

fn has_ending(file: &Path, endings: &[&str]) -> bool {
    file.extension().is_some_and(|ending| endings.iter().any(|it| ending.eq_ignore_ascii_case(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_follow_headings_and_lose_no_word() {
        let text =
            format!("# Top\n\n## One\nfirst\n```sh\n# no heading\n```\n\n## Two\n{}\nlast\n", "한글 word ".repeat(150));
        let pieces = pieces("a.md".as_ref(), &text);
        assert_eq!(Vec::from_iter(pieces.iter().map(|it| it.lines)), [(1, 7), (9, 9), (10, 10), (10, 11)]);
        assert!(pieces.iter().flat_map(|it| it.text.split_whitespace()).eq(text.split_whitespace()));
        assert!(pieces[3].terms.contains(" two "));
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn passages_lose_no_letter(text in soup("# ``` word \n\n - <p> a"), copies in 1..40usize) {
            let (text, letters) = (text.repeat(copies), |text: &str| text.replace(char::is_whitespace, ""));
            let joined = String::from_iter(pieces("a.md".as_ref(), &text).into_iter().map(|piece| piece.text));
            assert_eq!(letters(&joined), letters(&text));
        }
    }
}
