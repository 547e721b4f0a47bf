//! Loads a model, with a context that suits the hardware.

use super::batches::Batches;
use super::cache::Cache;
use super::job::Speaker;
use super::needs::Needs;
use super::shelf::Shelf;
use super::threads::Threads;
use super::{IS_DISMISSED, complaint, report};
use crate::protocol::{Context, Error, Pace, Result};
use crate::provider::local::gguf::{Header, c_path};
use crate::provider::local::wire::{News, Order};
use crate::provider::local::{Load, library};
use llama_cpp_2::context::params::{KvCacheType, LlamaContextParams};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::{LlamaModel, params::LlamaModelParams};
use llama_cpp_2::{LlamaBackendDeviceType, list_llama_ggml_backend_devices};
use std::num::NonZeroU32;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::Duration;

pub const BATCH: usize = 512;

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
        drop(header);
        let model = LlamaModel::load_from_file(&backend, file, &LlamaModelParams::default().with_n_gpu_layers(0));
        return super::embeddings::serve(&backend, &model.map_err(|_| damaged()).context(what)?, table, orders)
            .context(what);
    }
    let devices = list_llama_ggml_backend_devices();
    let has_gpu = table.gpu_layers != Some(0) && backend.supports_gpu_offload();
    let own_memory =
        devices.iter().filter(|it| it.device_type == LlamaBackendDeviceType::Gpu && !cfg!(target_os = "macos"));
    let on_gpu: u64 = own_memory.filter(|_| has_gpu).map(|it| it.memory_free as u64).sum();
    let ((total, free), needs) = (library::memory(), Needs::of(&header, file));
    let (window, kv_cache) = needs.fit(total + on_gpu, free + on_gpu, table).context(what)?;

    let threads = Threads::new(table.threads.map(NonZeroU32::get));
    let kind = [KvCacheType::F16, KvCacheType::Q8_0, KvCacheType::Q4_0][kv_cache as usize];
    let mut shape = LlamaContextParams::default()
        .with_n_ctx(NonZeroU32::new(window as u32))
        .with_n_batch(BATCH as u32)
        .with_n_ubatch(BATCH as u32)
        .with_n_seq_max(needs.slots as u32)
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
    let cache = Cache::new(context, needs.slots, reach.map(|it| it as usize), Shelf::open(load, kv_cache)?);
    drop(header);
    Batches::new(&speaker, cache, threads).run(orders, Duration::from_secs(table.unload_after.max(1).into()));
    Ok(())
}
