//! Chooses each token, within the grammar while there is one.

use super::grammar;
use crate::protocol::{Error, Result};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::{LlamaToken as Token, data::LlamaTokenData, data_array::LlamaTokenDataArray};

pub struct Sampler {
    chain: LlamaSampler,
    grammar: Option<LlamaSampler>,
    /// The model must never write these.
    banned: Vec<Token>,
    /// Kept for its memory.
    candidates: LlamaTokenDataArray,
}

impl Sampler {
    /// The file may hold its publisher's settings.
    pub fn new(model: &LlamaModel, temperature: Option<f32>) -> Self {
        let setting = |name: &str, default: f32| {
            model
                .meta_val_str(&format!("general.sampling.{name}"))
                .ok()
                .and_then(|it| it.parse().ok())
                .unwrap_or(default)
        };
        let chain = match temperature.unwrap_or(setting("temp", 0.7)) {
            ..=0.0 => LlamaSampler::greedy(),
            temperature => LlamaSampler::chain_simple([
                LlamaSampler::top_k(setting("top_k", 40.0) as i32),
                LlamaSampler::top_p(setting("top_p", 0.95), 1),
                LlamaSampler::min_p(setting("min_p", 0.05), 1),
                LlamaSampler::temp(temperature),
                LlamaSampler::dist(fastrand::u32(..u32::MAX)),
            ]),
        };
        Self {
            chain,
            grammar: None,
            banned: model.vocab().suppress_tokens().into(),
            candidates: LlamaTokenDataArray::new(Vec::new(), false),
        }
    }

    pub fn constrain(&mut self, model: &LlamaModel, text: Option<&str>) -> Result<()> {
        let grammar = text.map(|text| LlamaSampler::grammar(model, text, grammar::ROOT)).transpose();
        self.grammar = grammar.map_err(|_| Error::agent("llama.cpp refused the grammar of a tool call"))?;
        Ok(())
    }

    /// Testing every token against a grammar takes as long as computing one, so that is done only after a wrong choice.
    pub fn sample(&mut self, logits: &[f32]) -> Result<Token> {
        let Self { chain, grammar, banned, candidates } = self;
        let mut choose = |grammar: Option<&mut LlamaSampler>| {
            candidates.data.clear();
            candidates.data.extend((0..).zip(logits).map(|(id, logit)| LlamaTokenData::new(Token(id), *logit, 0.0)));
            for token in &*banned {
                candidates.data.get_mut(token.0 as usize).into_iter().for_each(|it| it.set_logit(f32::NEG_INFINITY));
            }
            (candidates.selected, candidates.sorted) = (None, false);
            grammar.into_iter().for_each(|grammar| grammar.apply(candidates));
            chain.apply(candidates);
            let chosen =
                candidates.selected.and_then(|index| candidates.data.get(index)).filter(|it| it.logit().is_finite());
            let broken = || Error::agent("the model gave no usable token").hint("Its file may be damaged.");
            chosen.map(LlamaTokenData::id).ok_or_else(broken)
        };
        let mut token = choose(None)?;
        if let Some(grammar) = grammar {
            let alone =
                LlamaTokenDataArray::new(vec![LlamaTokenData::new(token, 0.0, 0.0)], false).with_sampler(grammar);
            if !alone.data[0].logit().is_finite() {
                token = choose(Some(grammar))?;
            }
            grammar.try_accept(token)?;
        }
        Ok(token)
    }
}
