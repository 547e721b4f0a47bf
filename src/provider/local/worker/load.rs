//! Loads a model, with a context that suits the hardware.

use super::batches::Batches;
use super::cache::Cache;
use super::job::Speaker;
use super::shelf::Shelf;
use super::threads::Threads;
use super::{IS_DISMISSED, complaint, report};
use crate::config::{KvCache, LocalTable};
use crate::protocol::{Context, Error, Pace, Result, text};
use crate::provider::local::gguf::{Header, c_path};
use crate::provider::local::wire::{News, Order};
use crate::provider::local::{Load, library};
use llama_cpp_2::context::params::{KvCacheType, LlamaContextParams};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::{LlamaModel, params::LlamaModelParams};
use llama_cpp_2::{LlamaBackendDeviceType, list_llama_ggml_backend_devices};
use std::num::{NonZero, NonZeroU32};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// Conversations that are in memory at once.
pub const SLOTS: usize = 8;
pub const BATCH: usize = 512;
/// Unless more is asked for: the whole cache is claimed at the start.
const LARGEST_WINDOW: u64 = 65_536;
/// Below this, a longer window is worth a slower cache.
const SHORT_WINDOW: u64 = 16_384;
const SMALLEST_WINDOW: u64 = 2048;
/// For llama.cpp's working buffers.
const SPARE: u64 = 500_000_000;

pub fn serve(load: &Load, orders: &Receiver<Order>) -> Result<()> {
    let Load { file, table, .. } = load;
    let (what, damaged) = (
        || format!("cannot load {}", file.display()),
        || {
            Error::new(complaint()).hint("The file is damaged, or is of a kind that this build does not know. Get it again, or choose another model.")
        },
    );
    report((None, News::Pace(Pace::Loading { percent: 0 })));
    let backend = LlamaBackend::init()?;
    let header = Header::read(file).ok_or_else(damaged).context(what)?;
    if header.is_embedder() {
        return Err(Error::new("it makes embeddings, and cannot chat")).context(what);
    }
    let devices = list_llama_ggml_backend_devices();
    let has_gpu = table.gpu_layers != Some(0) && backend.supports_gpu_offload();
    let own_memory =
        devices.iter().filter(|it| it.device_type == LlamaBackendDeviceType::Gpu && !cfg!(target_os = "macos"));
    let free = library::memory().1 + own_memory.filter(|_| has_gpu).map(|it| it.memory_free as u64).sum::<u64>();
    let (window, kv_cache) = size(Needs::of(&header, file), free, table).context(what)?;

    let threads = Threads::new(table.threads.map(|count| count.get().into()));
    let kind = [KvCacheType::F16, KvCacheType::Q8_0, KvCacheType::Q4_0][kv_cache as usize];
    let mut shape = LlamaContextParams::default()
        .with_n_ctx(NonZeroU32::new(window as u32))
        .with_n_batch(BATCH as u32)
        .with_n_ubatch(BATCH as u32)
        .with_n_seq_max(SLOTS as u32)
        .with_kv_unified(true)
        .with_swa_full(false)
        .with_n_threads(threads.most() as i32)
        .with_n_threads_batch(threads.most() as i32)
        .with_type_k(kind)
        .with_type_v(kind);
    let mut told = 0;
    let placing = LlamaModelParams::default().with_progress_callback(move |share| {
        if let percent = (share * 20.0) as u8 * 5
            && percent != std::mem::replace(&mut told, percent)
        {
            report((None, News::Pace(Pace::Loading { percent })));
        }
        !IS_DISMISSED.load(Ordering::Relaxed)
    });
    let mut placing = Box::pin(table.gpu_layers.into_iter().fold(placing, LlamaModelParams::with_n_gpu_layers));
    if has_gpu && table.gpu_layers.is_none() {
        let mut margins = vec![1 << 30; llama_cpp_2::max_devices()];
        let fitted = placing.as_mut().fit_params(
            &c_path(file)?,
            &mut shape,
            &mut margins,
            window as u32,
            llama_cpp_sys_2::GGML_LOG_LEVEL_ERROR,
        );
        fitted.map_err(|_| Error::new("it cannot be fitted to the GPU").hint("Set local.gpu_layers.")).context(what)?;
    }
    let model = LlamaModel::load_from_file(&backend, file, &placing).map_err(|_| damaged()).context(what)?;
    let speaker = Speaker::new(&model, &header, window as usize, table).context(what)?;
    let refused = |_| Error::new(complaint()).hint("Lower local.context, or change local.kv_cache.");
    let context = model.new_context(&backend, shape).map_err(refused).context(what)?;
    let reach =
        if speaker.is_recurrent { Some(0) } else { header.number("attention.sliding_window").filter(|it| *it > 0) };
    let cache = Cache::new(context, reach.map(|it| it as usize), Shelf::open(load, kv_cache)?);
    drop(header);
    Batches::new(&speaker, cache, threads).run(orders, Duration::from_secs(table.unload_after.max(1).into()));
    Ok(())
}

#[derive(Clone, Copy)]
struct Needs {
    weights: u64,
    /// Numbers in the cache for each token. Where layers differ, it errs on the high side.
    per_token: u64,
    trained_window: u64,
}

impl Needs {
    fn of(header: &Header, file: &Path) -> Self {
        let number = |key| header.number(key).filter(|it| *it > 0);
        let head = number("embedding_length").unwrap_or(0) / number("attention.head_count").unwrap_or(32);
        let sizes: u64 =
            ["attention.key_length", "attention.value_length"].map(|key| number(key).unwrap_or(head)).iter().sum();
        // Layers with a sliding window keep little, and are at least every other one.
        let every = number("full_attention_interval").or(number("attention.sliding_window").map(|_| 2)).unwrap_or(1);
        let per_token =
            number("block_count").unwrap_or(1) / every * number("attention.head_count_kv").unwrap_or(8) * sizes;
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.split_once("-00001-of-").map(|(stem, _)| format!("{stem}-0"));
        let siblings = file.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let is_part = |other: &std::fs::DirEntry| {
            stem.as_ref().is_some_and(|stem| other.file_name().to_string_lossy().starts_with(stem))
        };
        let parts = Vec::from_iter(siblings.filter(is_part).map(|part| part.path()));
        let length = |file: &Path| file.metadata().map_or(0, |it| it.len());
        let weights = parts.iter().map(|part| length(part)).sum::<u64>().max(length(file));
        Self {
            weights,
            per_token: per_token.max(1),
            trained_window: number("context_length").unwrap_or(SMALLEST_WINDOW),
        }
    }
}

/// A window that the user did not set leaves half of the remaining memory to builds and tests.
fn size(needs: Needs, free: u64, table: &LocalTable) -> Result<(u64, KvCache)> {
    let bytes_per_token = |kind| (needs.per_token * [64, 34, 18][kind as usize]).div_ceil(32);
    let (left, asked) = (free.saturating_sub(needs.weights + SPARE), table.context.map(NonZero::get).map(u64::from));
    let wanted = asked.unwrap_or(needs.trained_window.min(LARGEST_WINDOW));
    let fitting = |kind| wanted.min(left / if asked.is_some() { 1 } else { 2 } / bytes_per_token(kind) / 256 * 256);
    let is_enough = |kind| fitting(kind) >= asked.unwrap_or(wanted.min(SHORT_WINDOW));
    let kind = table.kv_cache.unwrap_or(if is_enough(KvCache::F16) { KvCache::F16 } else { KvCache::Q8_0 });
    let least = asked.unwrap_or(wanted.min(SMALLEST_WINDOW));
    if left / bytes_per_token(kind) < least {
        let needed = text::bytes(needs.weights + SPARE + least * bytes_per_token(kind));
        let hint =
            if asked.is_some() && left > 0 { "Lower local.context." } else { "Choose a smaller model, or free some." };
        return Err(Error::new(format!(
            "with a window of {least} it needs {needed} of memory, and {} is free",
            text::bytes(free)
        ))
        .hint(hint));
    }
    Ok((fitting(kind).max(least), kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_and_the_cache_follow_the_memory() {
        let needs = Needs { weights: 5_000_000_000, per_token: 65_536, trained_window: 131_072 };
        for (gigabytes, context, expected) in [
            (64.0, 0, Some((65_536, KvCache::F16))),
            (12.0, 0, Some((24_576, KvCache::F16))),
            (8.0, 0, Some((17_920, KvCache::Q8_0))),
            (5.7, 0, Some((2048, KvCache::Q8_0))),
            (5.0, 0, None),
            (64.0, 131_072, Some((131_072, KvCache::F16))),
            (16.0, 131_072, Some((131_072, KvCache::Q8_0))),
            (12.0, 131_072, None),
        ] {
            let table = LocalTable { context: NonZero::new(context), ..LocalTable::default() };
            assert_eq!(size(needs, (gigabytes * 1e9) as u64, &table).ok(), expected, "{gigabytes} {context}");
        }
    }
}
