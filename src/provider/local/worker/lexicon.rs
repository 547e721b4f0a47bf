//! Between text and tokens. A special token in a prompt comes only from the template, never from a message.

use aho_corasick::AhoCorasick;
use llama_cpp_2::token::LlamaToken as Token;
use llama_cpp_2::token_type::LlamaTokenAttr;
use llama_cpp_2::vocab::LlamaVocab;

/// In a prompt, no token spans it. In a reply, a special token follows it. Unicode keeps it for a program's own use.
pub const MARK: &str = "\u{fdd0}";

pub struct Lexicon<'m> {
    pub vocab: LlamaVocab<'m>,
    specials: AhoCorasick,
}

impl<'m> Lexicon<'m> {
    pub fn new(vocab: LlamaVocab<'m>) -> Self {
        let texts = vocab
            .tokens()
            .filter(|token| is_special(&vocab, *token))
            .map(|token| vocab.token_to_piece(token, true, None));
        let specials = AhoCorasick::new(texts).expect("a vocabulary is far below its limits");
        Self { vocab, specials }
    }

    /// Splits whatever spells a special token, so that it stays text.
    pub fn defuse(&self, text: &str) -> String {
        let mut cuts = Vec::from_iter(
            self.specials.find_overlapping_iter(text).map(|found| text.ceil_char_boundary(found.start() + 1)),
        );
        cuts.sort_unstable();
        let (starts, ends) = (std::iter::once(0).chain(cuts.clone()), cuts.into_iter().chain([text.len()]));
        Vec::from_iter(starts.zip(ends).map(|(start, end)| &text[start..end])).join(MARK)
    }

    pub fn tokens(&self, prompt: &str) -> Vec<Token> {
        let mut tokens =
            Vec::from_iter(prompt.split(MARK).flat_map(|part| self.vocab.tokenize(part.as_bytes(), false, true)));
        if self.vocab.should_add_bos() && tokens.first() != Some(&self.vocab.bos()) {
            tokens.insert(0, self.vocab.bos());
        }
        tokens
    }

    pub fn piece(&self, token: Token) -> Vec<u8> {
        let mark = if is_special(&self.vocab, token) { MARK } else { "" };
        [mark.as_bytes(), &self.vocab.token_to_piece(token, true, None)].concat()
    }

    /// How a marker arrives in a reply.
    pub fn spell(&self, marker: &str) -> String {
        let mut spelled = String::new();
        self.specials.replace_all_with(marker, &mut spelled, |_, special, spelled| {
            spelled.extend([MARK, special]);
            true
        });
        spelled
    }

    /// A model may spell a word in other tokens than the tokenizer would. Where `computed` has the same text, its tokens stay.
    pub fn keep_spelling(&self, computed: &[Token], prompt: Vec<Token>) -> Vec<Token> {
        let same = common_length(computed, &prompt);
        let (mut ends, mut agreed, mut texts) = ([same; 2], [same; 2], [Vec::new(), Vec::new()]);
        loop {
            let behind = usize::from(texts[1].len() < texts[0].len());
            let Some(token) = [computed, &prompt][behind].get(ends[behind]) else { break };
            texts[behind].extend(self.piece(*token));
            ends[behind] += 1;
            if texts[0].iter().zip(&texts[1]).any(|(a, b)| a != b) {
                break;
            }
            if texts[0].len() == texts[1].len() {
                (agreed, texts) = (ends, Default::default());
            }
        }
        [&computed[..agreed[0]], &prompt[agreed[1]..]].concat()
    }
}

pub fn common_length(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Some vocabularies also define runs of spaces and HTML tags, which are plain text.
fn is_special(vocab: &LlamaVocab, token: Token) -> bool {
    let attributes = vocab.attr(token);
    let is_marker = || {
        let text = vocab.token_to_piece(token, true, None).to_ascii_lowercase();
        text.len() > 2
            && ["|", "tool", "think", "arg_"].iter().any(|sign| memchr::memmem::find(&text, sign.as_bytes()).is_some())
    };
    (attributes.contains(LlamaTokenAttr::Control) && vocab.text(token).is_some_and(|text| !text.is_empty()))
        || (attributes.contains(LlamaTokenAttr::UserDefined) && is_marker())
}
