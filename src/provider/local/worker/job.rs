//! One reply in the making: its prompt, its tokens so far, and what it tells Muster.

use super::drafter::Drafter;
use super::lexicon::{Lexicon, common_length};
use super::reader::{Cue, Reader};
use super::report;
use super::sampler::Sampler;
use super::template::{CHATML, Template};
use crate::config::LocalTable;
use crate::protocol::{Error, Pace, Result, Usage};
use crate::provider::fault::OVERFLOW_HINT;
use crate::provider::local::gguf::Header;
use crate::provider::local::wire::{Ask, News, Turn};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken as Token;
use std::time::{Duration, Instant};

const BETWEEN_REPORTS: Duration = Duration::from_millis(250);
/// A window with less room than this is full.
const LEAST_ROOM: usize = 32;
const LOOP: usize = 512;

/// What all replies of one model share.
pub struct Speaker<'m> {
    model: &'m LlamaModel,
    pub lexicon: Lexicon<'m>,
    template: Template,
    window: usize,
    table: &'m LocalTable,
    /// It sums the past up in a state, and so cannot take a token back.
    pub is_recurrent: bool,
}

impl<'m> Speaker<'m> {
    pub fn new(model: &'m LlamaModel, header: &Header, window: usize, table: &'m LocalTable) -> Result<Self> {
        let vocab = model.vocab();
        let text = |token: Token| {
            Some(token).filter(|it| it.0 >= 0).map(|it| vocab.token_to_piece(it, true, None)).unwrap_or_default()
        };
        let source = header.text("tokenizer.chat_template.tool_use").or(header.text("tokenizer.chat_template"));
        let (bos, eos) = (text(vocab.bos()), text(vocab.eos()));
        let template =
            Template::new(source.unwrap_or(CHATML), &String::from_utf8_lossy(&bos), &String::from_utf8_lossy(&eos))?;
        Ok(Self {
            model,
            lexicon: Lexicon::new(vocab),
            template,
            window,
            table,
            is_recurrent: model.is_recurrent() || model.is_hybrid(),
        })
    }
}

pub struct Job<'m> {
    pub id: u64,
    pub conversation: i64,
    /// The prompt, and the reply so far.
    pub tokens: Vec<Token>,
    /// Lengths that a later prompt may part from this one at.
    pub stops: Vec<usize>,
    pub answers_user: bool,
    pub reused: Option<usize>,
    pub drafter: Option<Drafter>,
    /// Tokens that a draft had right.
    pub drafted: usize,
    speaker: &'m Speaker<'m>,
    prompt: usize,
    limit: usize,
    reader: Reader,
    sampler: Sampler,
    /// A token may end in the middle of a character.
    decoder: encoding_rs::Decoder,
    began: Option<Instant>,
    reported: Option<(std::mem::Discriminant<Pace>, Instant)>,
}

impl<'m> Job<'m> {
    /// `computed` is what the cache holds of this conversation.
    pub fn new(speaker: &'m Speaker, id: u64, ask: Ask, computed: &[Token], needs_stops: bool) -> Result<Self> {
        let Speaker { model, lexicon, template, window, table, is_recurrent } = speaker;
        let render = |turns: &[Turn]| template.render(&ask, turns, |text| lexicon.defuse(text));
        let (mut text, answers_user) = (render(&ask.turns)?, matches!(ask.turns.last(), Some(Turn::User(_))));
        let mut reader =
            Reader::new(template.family, ask.preamble.tools.clone(), &text, |marker| lexicon.spell(marker));
        let mut sampler = Sampler::new(model, table.temperature.map(|it| it.0));
        if table.force_tool
            && answers_user
            && !ask.preamble.tools.is_empty()
            && let Cue::Grammar(grammar) = reader.open_call(&mut text)?
        {
            sampler.constrain(model, Some(&grammar))?;
        }
        let tokens = lexicon.keep_spelling(computed, lexicon.tokens(&text));
        let prompt = tokens.len();
        if prompt == 0 || prompt + LEAST_ROOM > *window {
            let error = Error::new(format!("the conversation has {prompt} tokens, and the model's window is {window}"))
                .kind(crate::protocol::ErrorKind::Overflow);
            let can_grow = (*window as u32) < model.n_ctx_train();
            return Err(
                error.hint(format!("{OVERFLOW_HINT}{}", if can_grow { " Or set a higher local.context." } else { "" }))
            );
        }
        let mut stops = Vec::new();
        if needs_stops {
            // Other conversations begin alike, and a template may write a finished reply otherwise than it opens one.
            stops.push(common_length(&tokens, &lexicon.tokens(&render(&[Turn::User("\u{1}".into())])?)));
            stops.push(
                (prompt.saturating_sub(12)..prompt)
                    .rfind(|at| lexicon.vocab.is_control(tokens[*at]))
                    .unwrap_or(prompt - 1),
            );
        }
        let limit = (*window).min(prompt.saturating_add(ask.max_output.map_or(usize::MAX, |limit| limit as usize)));
        Ok(Self {
            id,
            conversation: ask.conversation,
            tokens,
            stops,
            answers_user,
            reused: None,
            drafted: 0,
            drafter: (table.draft && !is_recurrent).then(Drafter::default),
            speaker,
            prompt,
            limit,
            reader,
            sampler,
            decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling(),
            began: None,
            reported: None,
        })
    }

    /// How many more tokens it may write.
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.tokens.len())
    }

    /// Writes one token. Returns whether that ended the reply.
    pub fn advance(&mut self, logits: &[f32]) -> Result<bool> {
        let Speaker { model, lexicon, window, .. } = self.speaker;
        let token = self.sampler.sample(logits)?;
        self.began.get_or_insert_with(Instant::now);
        self.tokens.push(token);
        if self.is_looping() {
            return Err(Error::agent("the model went on repeating itself").hint("Rephrase, or choose a larger model."));
        }
        let cue = if lexicon.vocab.is_eog(token) {
            Cue::End
        } else {
            let piece = lexicon.piece(token);
            let mut text = String::with_capacity(3 * piece.len() + 12);
            _ = self.decoder.decode_to_string(&piece, &mut text, false);
            self.reader.push(&text)?
        };
        match &cue {
            Cue::Grammar(grammar) => self.sampler.constrain(model, Some(grammar))?,
            Cue::Free => self.sampler.constrain(model, None)?,
            Cue::Same | Cue::End => {}
        }
        let is_over = cue == Cue::End || self.room() == 0;
        is_over.then(|| self.reader.finish());
        self.reader.pieces.drain(..).for_each(|piece| report((Some(self.id), News::Piece(piece))));
        if is_over {
            self.reported = None;
            self.report_pace(self.prompt);
            let (input, output) = (self.prompt as u64, (self.tokens.len() - self.prompt) as u64);
            let usage = Usage { input, output, cache_read: self.reused.unwrap_or(0) as u64, ..Usage::default() };
            report((Some(self.id), News::Done { is_cut: cue != Cue::End, usage, window: *window as u64 }));
        }
        Ok(is_over)
    }

    /// Its latest tokens are one short phrase over and over, and no copy of something in the prompt.
    fn is_looping(&self) -> bool {
        let (prompt, reply) = self.tokens.split_at(self.prompt);
        let Some(tail) = reply.last_chunk::<LOOP>().filter(|_| reply.len() % 64 == 0) else { return false };
        (1..LOOP / 6).any(|period| tail[period..] == tail[..LOOP - period])
            && !prompt.windows(LOOP / 2).any(|part| *part == tail[..LOOP / 2])
    }

    pub fn report_pace(&mut self, computed: usize) {
        let (prompt, reused) = (self.prompt, self.reused.unwrap_or(0));
        let pace = self.began.map_or(Pace::Reading { done: computed, prompt, reused }, |began| Pace::Writing {
            prompt,
            reused,
            written: self.tokens.len() - prompt,
            drafted: self.drafted,
            micros: began.elapsed().as_micros() as u64,
        });
        self.report(pace);
    }

    /// A change of phase is told at once, and progress now and then.
    pub fn report(&mut self, pace: Pace) {
        let phase = std::mem::discriminant(&pace);
        if self
            .reported
            .is_none_or(|(last, at)| last != phase || (at.elapsed() > BETWEEN_REPORTS && pace != Pace::Queued))
        {
            self.reported = Some((phase, Instant::now()));
            report((Some(self.id), News::Pace(pace)));
        }
    }
}
