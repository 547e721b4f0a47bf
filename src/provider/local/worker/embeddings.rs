//! Serves a model that turns texts into vectors.

use super::threads::Threads;
use super::{complaint, report};
use crate::config::LocalTable;
use crate::protocol::{Error, Result};
use crate::provider::local::wire::{News, Order};
use llama_cpp_2::context::{LlamaContext, params::LlamaContextParams};
use llama_cpp_2::{llama_backend::LlamaBackend, llama_batch::LlamaBatch, model::LlamaModel};
use std::num::NonZeroU32;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// In tokens. The rest of a text is left out.
const LONGEST: usize = 256;
/// Attention costs by the square of a batch, so short texts share one of the same size.
const MOST_TEXTS: usize = 32;

pub fn serve(backend: &LlamaBackend, model: &LlamaModel, table: &LocalTable, orders: &Receiver<Order>) -> Result<()> {
    let threads = Threads::new(table.threads.map(NonZeroU32::get)).most() as i32;
    let shape = LlamaContextParams::default()
        .with_embeddings(true)
        .with_n_ctx(NonZeroU32::new(LONGEST as u32))
        .with_n_batch(LONGEST as u32)
        .with_n_ubatch(LONGEST as u32)
        .with_n_seq_max(MOST_TEXTS as u32)
        .with_kv_unified(true)
        .with_n_threads(threads)
        .with_n_threads_batch(threads);
    let mut context = model.new_context(backend, shape).map_err(|_| Error::new(complaint()))?;
    while let Ok(order) = orders.recv_timeout(Duration::from_secs(table.unload_after.max(1).into())) {
        match order {
            Order::Embed(id, texts) => report((Some(id), News::Vectors(embed(model, &mut context, &texts)?))),
            Order::Ask(..) => return Err(Error::new("it makes embeddings, and cannot chat")),
            Order::Cancel(_) => {}
        }
    }
    Ok(())
}

fn embed(model: &LlamaModel, context: &mut LlamaContext, texts: &[String]) -> Result<Vec<Vec<f32>>> {
    let tokenize = |text: &String| {
        let mut tokens = model.vocab().tokenize(&text.as_bytes()[..text.floor_char_boundary(LONGEST * 8)], true, false);
        // The last token marks the end.
        tokens.drain(tokens.len().min(LONGEST).saturating_sub(1)..tokens.len().saturating_sub(1));
        tokens
    };
    let (mut waiting, mut vectors) = (texts.iter().map(tokenize).peekable(), Vec::new());
    while waiting.peek().is_some() {
        let (mut batch, mut count) = (LlamaBatch::new(LONGEST, 1), 0);
        while let Some(tokens) =
            waiting.next_if(|it| count < MOST_TEXTS && batch.n_tokens() as usize + it.len() <= LONGEST)
        {
            batch.add_sequence(&tokens, count as i32, true)?;
            count += 1;
        }
        context.clear_kv_cache();
        context.decode(&mut batch)?;
        for sequence in 0..count {
            let vector = context.embeddings_seq_ith(sequence as i32)?;
            let length = vector.iter().map(|it| it * it).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            vectors.push(vector.iter().map(|it| it / length).collect());
        }
    }
    Ok(vectors)
}
