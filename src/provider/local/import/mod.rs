//! Converts a Llama or BERT model from safetensors to GGUF.

pub mod gguf;
mod vocabulary;

use super::hub::File;
use crate::protocol::{Context, Error, Result};
use gguf::{Field, Tensor};
use llama_cpp_sys_2 as sys;
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;

pub const CONFIG: &str = "config.json";
const REQUIRED: [&str; 3] = [CONFIG, "tokenizer.json", "tokenizer_config.json"];
const OPTIONAL: [&str; 2] = ["chat_template.jinja", "1_Pooling/config.json"];

const QUANTS: [(&str, sys::llama_ftype); 6] = [
    ("F16", sys::LLAMA_FTYPE_MOSTLY_F16),
    ("Q8_0", sys::LLAMA_FTYPE_MOSTLY_Q8_0),
    ("Q6_K", sys::LLAMA_FTYPE_MOSTLY_Q6_K),
    ("Q5_K_M", sys::LLAMA_FTYPE_MOSTLY_Q5_K_M),
    ("Q4_K_M", sys::LLAMA_FTYPE_MOSTLY_Q4_K_M),
    ("Q4_0", sys::LLAMA_FTYPE_MOSTLY_Q4_0),
];

/// A tensor's name in safetensors, without its layer and its `.weight` or `.bias`, and its name in GGUF.
const NAMES: [(&str, &str); 24] = [
    ("embed_tokens", "token_embd"),
    ("norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("embeddings.word_embeddings", "token_embd"),
    ("embeddings.position_embeddings", "position_embd"),
    ("embeddings.token_type_embeddings", "token_types"),
    ("embeddings.LayerNorm", "token_embd_norm"),
    ("attention.self.query", "attn_q"),
    ("attention.self.key", "attn_k"),
    ("attention.self.value", "attn_v"),
    ("attention.output.dense", "attn_output"),
    ("attention.output.LayerNorm", "attn_output_norm"),
    ("intermediate.dense", "ffn_up"),
    ("output.dense", "ffn_down"),
    ("output.LayerNorm", "layer_output_norm"),
];
/// Heads for training, and constants that llama.cpp works out itself.
const UNUSED: [&str; 4] = ["pooler.", "cls.", "position_ids", "rotary_emb."];

#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    vocab_size: usize,
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: u32,
    #[serde(alias = "layer_norm_eps")]
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
    #[serde(default)]
    rope_scaling: Value,
    /// The newer name for both of those.
    #[serde(default)]
    rope_parameters: Value,
    type_vocab_size: Option<u32>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let (config, hint) =
            (read_json(path)?, "Pull a GGUF copy of it: the names of such repositories mostly end in -GGUF.");
        let kind = config["model_type"].as_str().unwrap_or("unknown");
        if !["llama", "mistral", "bert"].contains(&kind) || !config["quantization_config"].is_null() {
            return Err(Error::new(format!(
                "Muster converts only unquantised Llama and BERT models, and this one is `{kind}`"
            ))
            .hint(hint));
        }
        let config: Self = serde_json::from_value(config).context(|| CONFIG)?;
        match config.scaling() {
            "default" | "linear" | "llama3" => Ok(config),
            other => Err(Error::new(format!("Muster does not convert `{other}` position scaling")).hint(hint)),
        }
    }

    fn is_bert(&self) -> bool {
        self.model_type == "bert"
    }

    fn rope(&self) -> &Value {
        if self.rope_parameters.is_null() { &self.rope_scaling } else { &self.rope_parameters }
    }

    fn scaling(&self) -> &str {
        self.rope()["rope_type"].as_str().or(self.rope()["type"].as_str()).unwrap_or("default")
    }

    fn rope_number(&self, key: &str, default: f32) -> f32 {
        self.rope()[key].as_f64().map_or(default, |number| number as f32)
    }

    fn theta(&self) -> f32 {
        self.rope_number("rope_theta", self.rope_theta.unwrap_or(10_000.0))
    }

    fn head_size(&self) -> u32 {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads.max(1))
    }

    fn fields(&self, folder: &Path) -> Vec<(String, Field)> {
        let mut fields = vec![
            ("block_count", Field::Number(self.num_hidden_layers)),
            ("context_length", Field::Number(self.max_position_embeddings)),
            ("embedding_length", Field::Number(self.hidden_size)),
            ("feed_forward_length", Field::Number(self.intermediate_size)),
            ("attention.head_count", Field::Number(self.num_attention_heads)),
        ];
        if self.is_bert() {
            let pooling = read_json(&folder.join("1_Pooling-config.json")).unwrap_or_default();
            let is_first = pooling["pooling_mode_cls_token"] == true;
            fields.extend([
                ("attention.layer_norm_epsilon", Field::Real(self.rms_norm_eps)),
                ("attention.causal", Field::Flag(false)),
                (
                    "pooling_type",
                    Field::Number(
                        if is_first { sys::LLAMA_POOLING_TYPE_CLS } else { sys::LLAMA_POOLING_TYPE_MEAN } as u32
                    ),
                ),
            ]);
        } else {
            fields.extend([
                (
                    "attention.head_count_kv",
                    Field::Number(self.num_key_value_heads.unwrap_or(self.num_attention_heads)),
                ),
                ("attention.layer_norm_rms_epsilon", Field::Real(self.rms_norm_eps)),
                ("rope.freq_base", Field::Real(self.theta())),
            ]);
            let sizes = ["attention.key_length", "attention.value_length", "rope.dimension_count"];
            fields.extend(sizes.map(|key| (key, Field::Number(self.head_size()))));
        }
        if self.scaling() == "linear" {
            fields.push(("rope.scaling.type", Field::Text("linear".into())));
            fields.push(("rope.scaling.factor", Field::Real(self.rope_number("factor", 1.0))));
        }
        let architecture = if self.is_bert() { "bert" } else { "llama" };
        let fields = fields.into_iter().map(|(key, field)| (format!("{architecture}.{key}"), field));
        fields.chain([("general.architecture".into(), Field::Text(architecture.into()))]).collect()
    }

    /// Llama 3 slows the long waves of its position code by `factor`, leaves the short ones, and blends between.
    fn rope_factors(&self) -> Tensor<'static> {
        let (factor, size) = (self.rope_number("factor", 8.0), self.head_size());
        let (low, high) = (self.rope_number("low_freq_factor", 1.0), self.rope_number("high_freq_factor", 4.0));
        let of_pair = |pair: u32| {
            let wavelength = std::f32::consts::TAU * self.theta().powf(2.0 * pair as f32 / size as f32);
            let turns = self.rope_number("original_max_position_embeddings", 8192.0) / wavelength;
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            1.0 / ((1.0 - kept) / factor + kept)
        };
        let data = Vec::from_iter((0..size / 2).map(of_pair).flat_map(f32::to_le_bytes));
        let (name, shape) = ("rope_freqs.weight".into(), vec![size as usize / 2]);
        Tensor { name, kind: sys::GGML_TYPE_F32, shape, data: Box::new(move || data.clone()) }
    }
}

/// The files to fetch, [`CONFIG`] first.
pub fn inputs(files: &[File], quant: Option<&str>) -> Result<Vec<File>> {
    file_type(quant.unwrap_or("F16"))?;
    let named = |name: &str| files.iter().find(|file| file.path == name).cloned();
    let is_shard = |file: &&File| {
        file.path.starts_with("model-") && file.path.ends_with(".safetensors") && !file.path.contains('/')
    };
    let weights =
        named("model.safetensors").map_or_else(|| files.iter().filter(is_shard).cloned().collect(), |one| vec![one]);
    if weights.is_empty() {
        return Err(Error::new("it holds neither a GGUF file nor safetensors"));
    }
    let required = REQUIRED.iter().map(|name| named(name).ok_or_else(|| Error::new(format!("it has no {name}"))));
    required.chain(OPTIONAL.into_iter().filter_map(named).chain(weights).map(Ok)).collect()
}

/// `folder` holds the inputs, with a dash for a slash.
pub fn import(folder: &Path, file: &Path, quant: Option<&str>) -> Result<()> {
    let config = Config::read(&folder.join(CONFIG))?;
    let mut paths = Vec::from_iter(std::fs::read_dir(folder)?.flatten().map(|entry| entry.path()));
    paths.retain(|path| path.extension().is_some_and(|end| end == "safetensors"));
    // SAFETY: the folder is locked, so nothing changes these files.
    let maps = paths.iter().map(|path| unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) });
    let maps = maps.collect::<std::io::Result<Vec<_>>>()?;
    let mut tensors = Vec::from_iter((config.scaling() == "llama3").then(|| config.rope_factors()));
    for map in &maps {
        let used = SafeTensors::deserialize(map)?
            .tensors()
            .into_iter()
            .filter(|(name, _)| !UNUSED.iter().any(|it| name.contains(it)));
        for (name, view) in used {
            tensors.push(tensor(&name, view, &config).context(|| format!("the tensor {name}"))?);
        }
    }
    tensors.sort_by(|a, b| a.name.cmp(&b.name));
    let mut fields = config.fields(folder);
    fields.extend(vocabulary::fields(folder, &config)?);
    let exact = folder.join("exact.gguf");
    gguf::write(&exact, &fields, &tensors)?;

    let ftype = file_type(quant.unwrap_or(if config.is_bert() { "F16" } else { "Q8_0" }))?;
    let (from, to) = (gguf::c_path(&exact)?, gguf::c_path(file)?);
    // SAFETY: the paths outlive the call.
    let status = unsafe {
        let params = sys::llama_model_quantize_params { ftype, ..sys::llama_model_quantize_default_params() };
        sys::llama_model_quantize(from.as_ptr(), to.as_ptr(), &params)
    };
    if status == 0 { Ok(()) } else { Err(Error::new(super::worker::complaint())) }
}

fn file_type(quant: &str) -> Result<sys::llama_ftype> {
    let unknown = || {
        Error::new(format!("Muster does not convert to {quant}"))
            .hint(format!("Choose from {}.", QUANTS.map(|it| it.0).join(", ")))
    };
    QUANTS.iter().find(|(name, _)| *name == quant).map(|it| it.1).ok_or_else(unknown)
}

fn tensor<'a>(name: &str, view: TensorView<'a>, config: &Config) -> Result<Tensor<'a>> {
    let bare = ["model.", "bert."].iter().fold(name, |name, start| name.trim_start_matches(start));
    let layer = ["layers.", "encoder.layer."].iter().find_map(|start| bare.strip_prefix(start)?.split_once('.'));
    let (block, bare) = layer.map_or((String::new(), bare), |(number, rest)| (format!("blk.{number}."), rest));
    let (role, end) = bare.rsplit_once('.').unwrap_or_default();
    let role = NAMES.iter().find(|(theirs, _)| *theirs == role).ok_or_else(|| Error::new("Muster does not know it"))?.1;
    let end = [("gamma", "weight"), ("beta", "bias")].iter().find(|it| it.0 == end).map_or(end, |it| it.1);
    let (kind, widen): (_, fn([u8; 2]) -> f32) = match view.dtype() {
        Dtype::F32 => (sys::GGML_TYPE_F32, |_| 0.0),
        Dtype::F16 => (sys::GGML_TYPE_F16, |bytes| half::f16::from_le_bytes(bytes).to_f32()),
        Dtype::BF16 => (sys::GGML_TYPE_BF16, |bytes| half::bf16::from_le_bytes(bytes).to_f32()),
        other => return Err(Error::new(format!("Muster does not convert {other}"))),
    };
    let shape = view.shape().to_vec();
    // llama.cpp adds these to 32-bit values as they are.
    let is_widened =
        kind != sys::GGML_TYPE_F32 && (shape.len() == 1 || ["position_embd", "token_types"].contains(&role));
    let rotated =
        (!config.is_bert() && ["attn_q", "attn_k"].contains(&role)).then(|| (config.head_size() as usize, shape[0]));
    let data = move || {
        let data = rotated.map_or_else(|| view.data().to_vec(), |(head, rows)| pair_up(view.data(), rows, head));
        if is_widened { data.as_chunks().0.iter().flat_map(|it| widen(*it).to_le_bytes()).collect() } else { data }
    };
    let kind = if is_widened { sys::GGML_TYPE_F32 } else { kind };
    Ok(Tensor { name: format!("{block}{role}.{end}"), kind, shape, data: Box::new(data) })
}

/// Within a head, transformers rotates each row with the one half a head on, and llama.cpp with its neighbour.
fn pair_up(data: &[u8], rows: usize, head: usize) -> Vec<u8> {
    let width = data.len() / rows;
    let row = |to: usize| &data[(to / head * head + to % 2 * head / 2 + to % head / 2) * width..][..width];
    Vec::from_iter((0..rows).map(row)).concat()
}

fn read_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}
