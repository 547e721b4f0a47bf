//! GGUF models that are small enough to make in a test, and that the real llama.cpp runs.

use muster::embedded::gguf::{self, Field, Tensor};
use std::path::Path;

const WIDTH: usize = 320;
const HEAD: usize = 64;
const END: &str = "</s>";
const TEMPLATE: &str = "{% for it in messages %}<s>{{ it.role }}:{{ it.content }}</s>{% endfor %}<s>assistant:";

/// Says `script`, one token each, and after a tool's result "Seen.". It has only a table from each token to the next.
/// Of `a|b`, it prefers `a` and takes `b` where a grammar forbids that.
pub fn parrot(file: &Path, script: &[&str]) {
    let template = format!("{TEMPLATE}{{{{ '<seen>' if '</tool_response>' in messages[-1].content else '<go>' }}}}");
    let pieces =
        Vec::from_iter(["<seen>", "Seen.", "<go>"].into_iter().chain(script.iter().flat_map(|it| it.split('|'))));
    let tokens = vocabulary(&Vec::from_iter(std::collections::BTreeSet::from_iter(pieces)));
    let id = |text: &str| tokens.iter().position(|(token, _)| token == text).unwrap();
    let mut next = vec![0.0; tokens.len() * WIDTH];
    for pair in
        [&["<seen>", "Seen.", END][..], &[&["<go>"], script, &[END]].concat()].iter().flat_map(|chain| chain.windows(2))
    {
        for (from, (to, weight)) in
            pair[0].split('|').flat_map(|from| pair[1].split('|').zip([4.0, 2.0]).map(move |to| (from, to)))
        {
            // A token that comes twice keeps its first successor, which makes a loop.
            next[id(to) * WIDTH + id(from)] += weight - 0.1 * f32::from(pair[1] == END);
        }
    }
    write(file, "llama", &template, &tokens, |name, index| match name {
        "token_embd" => f32::from(index / WIDTH == index % WIDTH),
        "output" => next[index],
        name => f32::from(name.ends_with("norm")),
    });
}

/// Writes letters that depend on all that went before. `lfm2` is recurrent in part, and `gemma2` has a sliding window.
pub fn babbler(file: &Path, architecture: &str) {
    let (tokens, random) = (vocabulary(&[]), std::cell::RefCell::new(fastrand::Rng::with_seed(7)));
    write(file, architecture, TEMPLATE, &tokens, |name, index| match name {
        "token_embd" | "output" if !(usize::from(b'a')..=usize::from(b'z')).contains(&(index / WIDTH)) => {
            random.borrow_mut().f32() * 1e-3
        }
        name if name.ends_with("norm") => 1.0,
        "attn_q" | "attn_k" => (random.borrow_mut().f32() - 0.5) * 0.5,
        "shortconv.out_proj" => (random.borrow_mut().f32() - 0.5) * 0.05,
        _ => (random.borrow_mut().f32() - 0.5) * 0.3,
    });
}

/// With each token's type. Any text can be spelled in its bytes.
fn vocabulary(pieces: &[&str]) -> Vec<(String, i32)> {
    let bytes = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let fixed = [("<s>", 3), (END, 3), ("<unk>", 2), ("▁", 1)].map(|(text, kind)| (text.into(), kind));
    bytes.chain(fixed).chain(pieces.iter().map(|piece| (piece.to_string(), 4))).collect()
}

fn write(
    file: &Path,
    architecture: &str,
    template: &str,
    tokens: &[(String, i32)],
    weight: impl Fn(&str, usize) -> f32,
) {
    let number = |count: usize| Field::Number(count as u32);
    let mut shape = vec![
        ("block_count", number(2)),
        ("context_length", number(8192)),
        ("embedding_length", number(WIDTH)),
        ("feed_forward_length", number(HEAD)),
        ("attention.head_count", number(WIDTH / HEAD)),
        ("attention.head_count_kv", if architecture == "lfm2" { Field::Numbers(vec![0, 1]) } else { number(1) }),
        ("attention.key_length", number(HEAD)),
        ("attention.value_length", number(HEAD)),
        ("attention.layer_norm_rms_epsilon", Field::Real(1e-6)),
        ("shortconv.l_cache", number(3)),
    ];
    shape.extend((architecture == "gemma2").then_some(("attention.sliding_window", number(32))));
    let fields = [
        ("general.architecture", Field::Text(architecture.into())),
        ("tokenizer.chat_template", Field::Text(template.into())),
        ("tokenizer.ggml.model", Field::Text("llama".into())),
        ("tokenizer.ggml.tokens", Field::Texts(tokens.iter().map(|it| it.0.clone()).collect())),
        ("tokenizer.ggml.token_type", Field::Numbers(tokens.iter().map(|it| it.1).collect())),
        ("tokenizer.ggml.bos_token_id", number(256)),
        ("tokenizer.ggml.eos_token_id", number(257)),
        ("tokenizer.ggml.unknown_token_id", number(258)),
        ("tokenizer.ggml.add_space_prefix", Field::Flag(false)),
    ];
    let shape = shape.into_iter().map(|(key, field)| (format!("{architecture}.{key}"), field));
    let fields = Vec::from_iter(fields.into_iter().map(|(key, field)| (key.into(), field)).chain(shape));

    let (whole, each) = match architecture {
        "lfm2" => (
            "token_embd token_embd_norm output",
            ["shortconv.conv shortconv.in_proj shortconv.out_proj", "attn_q_norm attn_k_norm"],
        ),
        "gemma2" => ("token_embd output_norm", ["post_attention_norm post_ffw_norm"; 2]),
        _ => ("token_embd output_norm output", [""; 2]),
    };
    let mut names = Vec::from_iter(whole.split(' ').map(|role| (String::new(), role)));
    for (layer, own) in each.into_iter().enumerate() {
        let attention = if own.contains("conv") { "" } else { "attn_q attn_k attn_v attn_output" };
        let roles =
            ["attn_norm ffn_norm ffn_gate ffn_up ffn_down", attention, own].into_iter().flat_map(str::split_whitespace);
        names.extend(roles.map(|role| (format!("blk.{layer}."), role)));
    }
    let weight = &weight;
    let tensor = |(block, role): (String, &'static str)| {
        let shape = match role {
            "token_embd" | "output" => vec![tokens.len(), WIDTH],
            "attn_q_norm" | "attn_k_norm" => vec![HEAD],
            "attn_k" | "attn_v" | "ffn_gate" | "ffn_up" => vec![HEAD, WIDTH],
            "ffn_down" => vec![WIDTH, HEAD],
            "shortconv.conv" => vec![WIDTH, 3],
            "shortconv.in_proj" => vec![3 * WIDTH, WIDTH],
            role if role.ends_with("norm") => vec![WIDTH],
            _ => vec![WIDTH, WIDTH],
        };
        let count = shape.iter().product();
        let data = Box::new(move || (0..count).flat_map(|index| weight(role, index).to_le_bytes()).collect());
        Tensor { name: format!("{block}{role}.weight"), kind: llama_cpp_sys_2::GGML_TYPE_F32, shape, data }
    };
    gguf::write(file, &fields, &Vec::from_iter(names.into_iter().map(tensor))).unwrap();
}
