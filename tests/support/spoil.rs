//! Nonsense in a message of a protocol. The parsers' own tests use it too.

use serde_json::{Value, json};

/// Somewhere in it, a value of another kind takes the place of the right one.
pub fn spoil(value: &mut Value, random: &mut fastrand::Rng) {
    let inner: Vec<_> = match value {
        Value::Array(all) => all.iter_mut().collect(),
        Value::Object(all) => all.values_mut().collect(),
        _ => Vec::new(),
    };
    let odd = json!([null, -1, u64::MAX, 1e300, "", "한\u{1b}[", [], [[]], {}, true]);
    match random.choice(inner).filter(|_| random.u8(..8) > 0) {
        Some(inner) => spoil(inner, random),
        None => *value = odd[random.usize(..10)].clone(),
    }
}
