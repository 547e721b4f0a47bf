//! How much memory a model needs, and so which window and cache it gets. Where its layers differ, this errs on the high side.

use crate::config::{KvCache, LocalTable};
use crate::protocol::{Error, Result, text};
use crate::provider::local::{gguf::Header, library};
use std::path::Path;

/// Unless more is asked for: the whole cache is claimed at the start.
const LARGEST_WINDOW: u64 = 65_536;
/// Below this, a longer window is worth a slower cache.
const SHORT_WINDOW: u64 = 16_384;
const SMALLEST_WINDOW: u64 = 2048;
/// For llama.cpp's working buffers.
const SPARE: u64 = 500_000_000;

#[derive(Clone, Copy)]
pub struct Needs {
    /// Conversations in memory at once.
    pub slots: usize,
    /// In bytes, whatever the window.
    fixed: u64,
    /// Numbers in the cache for each token.
    per_token: u64,
    trained_window: u64,
}

impl Needs {
    pub fn of(header: &Header, file: &Path) -> Self {
        let number = |key: &str| header.number(key).filter(|it| *it > 0);
        let head = number("embedding_length").unwrap_or(0) / number("attention.head_count").unwrap_or(32);
        let per_layer = |end: &str| {
            let size = |part| {
                number(&format!("attention.{part}_length{end}"))
                    .or(number(&format!("attention.{part}_length")))
                    .unwrap_or(head)
            };
            number("attention.head_count_kv").unwrap_or(8) * (size("key") + size("value"))
        };
        let layers =
            number("block_count").unwrap_or(1).saturating_sub(number("attention.shared_kv_layers").unwrap_or(0));
        let sliding = number("attention.sliding_window");
        let is_gemma = header
            .text("general.architecture")
            .is_some_and(|name| ["gemma3", "gemma4"].iter().any(|it| name.starts_with(it)));
        // Only one layer in so many keeps every token.
        let every = number("full_attention_interval").or(sliding.map(|_| if is_gemma { 5 } else { 2 })).unwrap_or(1);
        let recurrent = number("ssm.inner_size").zip(number("ssm.state_size")).map(|(inner, state)| 4 * inner * state);
        // The others keep a state of one size for each slot, and for each checkpoint.
        let state =
            (layers - layers / every) * recurrent.or(sliding.map(|tokens| 2 * tokens * per_layer("_swa"))).unwrap_or(0);
        let slots = if state > 20_000_000 { 4 } else { 8 };
        Self {
            slots,
            fixed: library::weight(file) + SPARE + state * (slots as u64 + 6),
            per_token: (layers.div_ceil(every) * per_layer("")).max(1),
            trained_window: number("context_length").unwrap_or(SMALLEST_WINDOW),
        }
    }

    /// It goes by the machine's `total`, so that a conversation finds the same window next time. Only what is not `free` lowers it.
    pub fn fit(self, total: u64, free: u64, table: &LocalTable) -> Result<(u64, KvCache)> {
        let usual = self.within(self.fixed + (total / 8 * 7).saturating_sub(self.fixed) / 2, table).ok();
        usual
            .filter(|(window, kind)| table.context.is_none() && self.bytes(*window, *kind) <= free)
            .map_or_else(|| self.within(free, table), Ok)
    }

    fn within(self, memory: u64, table: &LocalTable) -> Result<(u64, KvCache)> {
        let asked = table.context.map(|context| u64::from(context.get()));
        let wanted = asked.unwrap_or(self.trained_window.min(LARGEST_WINDOW));
        let fits = |window, kind| self.bytes(window, kind) <= memory;
        let is_roomy = fits(asked.unwrap_or(wanted.min(SHORT_WINDOW)), KvCache::F16);
        let kind = table.kv_cache.unwrap_or(if is_roomy { KvCache::F16 } else { KvCache::Q8_0 });
        let least = asked.unwrap_or(wanted.min(SMALLEST_WINDOW));
        (least..=wanted).rev().step_by(1024).find(|window| fits(*window, kind)).map(|window| (window, kind)).ok_or_else(
            || {
                let (needed, free) = (text::bytes(self.bytes(least, kind)), text::bytes(memory));
                let hint = if asked.is_some() && self.fixed < memory {
                    "Lower local.context."
                } else {
                    "Choose a smaller model, or free some."
                };
                Error::new(format!("with a window of {least} it needs {needed} of memory, and {free} is free"))
                    .hint(hint)
            },
        )
    }

    fn bytes(self, window: u64, kind: KvCache) -> u64 {
        self.fixed.saturating_add(window.saturating_mul(self.per_token * [64, 34, 18][kind as usize] / 32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_and_the_cache_follow_the_memory() {
        let needs = Needs { slots: 8, fixed: 5_500_000_000, per_token: 65_536, trained_window: 131_072 };
        for (total, free, context, expected) in [
            (64, 60.0, 0, Some((65_536, KvCache::F16))),
            (16, 15.0, 0, Some((31_744, KvCache::F16))),
            (16, 10.0, 0, Some((31_744, KvCache::F16))),
            (16, 7.0, 0, Some((21_504, KvCache::Q8_0))),
            (8, 7.5, 0, Some((10_240, KvCache::Q8_0))),
            (16, 5.0, 0, None),
            (32, 30.0, 131_072, Some((131_072, KvCache::F16))),
            (32, 16.0, 131_072, Some((131_072, KvCache::Q8_0))),
            (32, 12.0, 131_072, None),
        ] {
            let table = LocalTable { context: std::num::NonZero::new(context), ..LocalTable::default() };
            assert_eq!(
                needs.fit(total * 1_000_000_000, (free * 1e9) as u64, &table).ok(),
                expected,
                "{total} {free} {context}"
            );
        }
    }
}
