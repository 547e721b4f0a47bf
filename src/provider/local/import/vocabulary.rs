//! Turns `tokenizer.json` into GGUF's description of the same tokenizer.

use super::gguf::Field;
use super::{Config, read_json};
use crate::protocol::{Error, Result};
use base64::Engine;
use llama_cpp_sys_2 as sys;
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;

/// llama.cpp knows each way of splitting text into words by a name. These are parts of their patterns, in JSON.
const SPLITTERS: [(&str, &str); 4] = [
    ("\\\\p{Lu}\\\\p{Lt}\\\\p{Lm}", "tekken"),
    ("\\\\p{L}+|\\\\p{N}{1,3}|", "llama-bpe"),
    ("\\\\p{L}+|\\\\p{N}|", "qwen2"),
    ("[{\"type\":\"Digits\",\"individual_digits\":true},{\"type\":\"ByteLevel\"", "smollm"),
];

pub fn fields(folder: &Path, config: &Config) -> Result<Vec<(String, Field)>> {
    let (tokenizer, habits) =
        (read_json(&folder.join("tokenizer.json"))?, read_json(&folder.join("tokenizer_config.json"))?);
    let model = &tokenizer["model"];
    let mut tokens = tokens(&tokenizer, config.vocab_size);
    let ids = HashMap::<String, usize>::from_iter(tokens.iter().map(|(text, _)| text.clone()).zip(0..));
    let named = |role: &str| {
        let token = &habits[format!("{role}_token")];
        ids.get(token.as_str().or(token["content"].as_str())?).copied()
    };
    // For BERT, a text begins and ends with these.
    let (first, last) = if config.is_bert() { ("cls", "sep") } else { ("bos", "eos") };
    let roles = [("bos", first), ("eos", last), ("seperator", "sep"), ("unknown", "unk"), ("padding", "pad")];
    let id = |(key, role)| Some((format!("{key}_token_id"), Field::Number(named(role)? as u32)));
    let mut fields = Vec::from_iter(roles.into_iter().filter_map(id));
    let mut set = |key: &str, field| fields.push((key.into(), field));

    let adds_first = tokenizer["post_processor"].to_string().contains("\"single\":[{\"SpecialToken\"");
    set("add_bos_token", Field::Flag(config.is_bert() || habits["add_bos_token"].as_bool().unwrap_or(adds_first)));
    let merge = |merge: &Value| {
        merge.as_str().map_or_else(|| [0, 1].map(|side| merge[side].as_str().unwrap_or_default()).join(" "), Into::into)
    };
    let merges = Vec::from_iter(model["merges"].as_array().into_iter().flatten().map(merge));
    let kind = if let Some(entries) = model["vocab"].as_array() {
        let score = |id| entries.get(id).and_then(|entry: &Value| entry[1].as_f64()).unwrap_or(-1e4) as f32;
        let normalizers =
            tokenizer["normalizer"]["normalizers"].as_array().into_iter().flatten().chain([&tokenizer["normalizer"]]);
        for map in normalizers.filter_map(|normalizer| normalizer["precompiled_charsmap"].as_str()) {
            set("precompiled_charsmap", Field::Bytes(base64::prelude::BASE64_STANDARD.decode(map)?));
        }
        set("scores", Field::Reals((0..tokens.len()).map(score).collect()));
        ["add_space_prefix", "remove_extra_whitespaces", "add_eos_token"]
            .into_iter()
            .for_each(|key| set(key, Field::Flag(true)));
        "t5"
    } else if model["continuing_subword_prefix"] == "##" {
        // llama.cpp marks where a word begins, and WordPiece where one goes on.
        for (text, _) in tokens.iter_mut().filter(|(_, kind)| *kind == sys::LLAMA_TOKEN_TYPE_NORMAL) {
            *text = text.strip_prefix("##").map_or_else(|| format!("▁{text}"), Into::into);
        }
        let lowers = tokenizer["normalizer"]["lowercase"].as_bool().unwrap_or(true);
        set("normalizer.lowercase", Field::Flag(lowers));
        set(
            "normalizer.strip_accents",
            Field::Flag(tokenizer["normalizer"]["strip_accents"].as_bool().unwrap_or(lowers)),
        );
        "bert"
    } else if model["byte_fallback"] == true {
        // SentencePiece joins the pair with the best score first, so an earlier merge scores higher.
        let mut scores = vec![-1e9; tokens.len()];
        for (rank, merge) in merges.iter().enumerate().rev() {
            ids.get(&merge.replace(' ', "")).into_iter().for_each(|id| scores[*id] = -(rank as f32));
        }
        set("scores", Field::Reals(scores));
        "llama"
    } else {
        let described = tokenizer["pre_tokenizer"].to_string();
        let known = SPLITTERS.iter().find(|(sign, _)| described.contains(sign)).map(|it| it.1);
        let splitter = known.or((tokenizer["pre_tokenizer"]["type"] == "ByteLevel").then_some("gpt-2"));
        let unknown =
            || Error::new("its tokenizer is of a kind that Muster does not convert").hint("Pull a GGUF copy of it.");
        set("pre", Field::Text(splitter.ok_or_else(unknown)?.into()));
        set("merges", Field::Texts(merges));
        "gpt2"
    };
    set("model", Field::Text(kind.into()));
    config.type_vocab_size.into_iter().for_each(|count| set("token_type_count", Field::Number(count)));
    let (texts, kinds) = tokens.into_iter().map(|(text, kind)| (text, kind as i32)).unzip();
    set("tokens", Field::Texts(texts));
    set("token_type", Field::Numbers(kinds));

    let listed = &habits["chat_template"];
    let default = listed
        .as_array()
        .and_then(|all| all.iter().find(|it| it["name"] == "default"))
        .map_or(listed, |it| &it["template"]);
    let template =
        std::fs::read_to_string(folder.join("chat_template.jinja")).ok().or(default.as_str().map(Into::into));
    let fields = fields.into_iter().map(|(key, field)| (format!("tokenizer.ggml.{key}"), field));
    Ok(fields.chain(template.map(|template| ("tokenizer.chat_template".into(), Field::Text(template)))).collect())
}

/// One for each row of the model's table, which may have more rows than the tokenizer has tokens.
fn tokens(tokenizer: &Value, count: usize) -> Vec<(String, sys::llama_token_type)> {
    let mut tokens = Vec::from_iter((0..count).map(|id| (format!("[PAD{id}]"), sys::LLAMA_TOKEN_TYPE_UNUSED)));
    let model = &tokenizer["model"];
    let by_name = model["vocab"].as_object().into_iter().flatten().map(|(text, id)| (id.as_u64(), Some(&**text), None));
    let by_place =
        model["vocab"].as_array().into_iter().flatten().zip(0..).map(|(it, id)| (Some(id), it[0].as_str(), None));
    let added = tokenizer["added_tokens"].as_array().into_iter().flatten();
    let added = added.map(|it| (it["id"].as_u64(), it["content"].as_str(), Some(it["special"] == true)));
    for (id, text, is_special) in by_name.chain(by_place).chain(added) {
        let Some((token, text)) = id.and_then(|id| tokens.get_mut(id as usize)).zip(text) else { continue };
        let kind = match is_special {
            _ if id == model["unk_id"].as_u64() => sys::LLAMA_TOKEN_TYPE_UNKNOWN,
            Some(true) => sys::LLAMA_TOKEN_TYPE_CONTROL,
            Some(false) => sys::LLAMA_TOKEN_TYPE_USER_DEFINED,
            None if model["byte_fallback"] == true && text.len() == 6 && text.starts_with("<0x") => {
                sys::LLAMA_TOKEN_TYPE_BYTE
            }
            None => sys::LLAMA_TOKEN_TYPE_NORMAL,
        };
        *token = (text.into(), kind);
    }
    tokens
}
