//! Mutates graph text and JSON by whole words and numbers.

use fastrand::Rng;

use super::{mutate_bytes, sample_number};

/// Groups of interchangeable tokens.
const KINDS: [&[&str]; 2] = [
    &["f32", "f16", "bf16", "f64", "i8", "u8", "i16", "i32", "i64", "bool", "opaque"],
    &["true", "false", "none", "null", "[]", "0", "1"],
];

/// `text` with one of its tokens replaced, once or at every occurrence, or with an item of a list dropped or repeated.
pub fn mutate(text: &[u8], rng: &mut Rng) -> Vec<u8> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let tokens = Vec::from_iter(text.chunk_by(|a, b| is_word(a) && is_word(b)));
    // Node numbers are only names, so they are seldom mutated.
    let words = (1..tokens.len())
        .filter(|&index| is_word(&tokens[index][0]) && (tokens[index - 1] != b"%" || rng.u8(..8) == 0));
    let words = Vec::from_iter(words);
    let (Some(&index), Some(&other)) = (rng.choice(&words), rng.choice(&words)) else { return mutate_bytes(text, 16) };
    let (old, kind) =
        (tokens[index], KINDS.iter().find(|kind| kind.iter().any(|word| word.as_bytes() == tokens[index])));
    let new = match (rng.u8(..10), kind) {
        (0, _) => return [&tokens[..index], &tokens[(index + 2).min(tokens.len())..]].concat().concat(),
        (1, _) => [old, b",", old].concat(),
        (2, _) => tokens[other].into(),
        (3..6, Some(kind)) => kind[rng.usize(..kind.len())].into(),
        (6, _) if old[0].is_ascii_digit() => (sample_number(rng) as u64).to_string().into(),
        _ if old[0].is_ascii_digit() => sample_number(rng).to_string().into(),
        _ => mutate_bytes(old, 16),
    };
    let replaces_all = rng.bool();
    let is_replaced = |position: usize| {
        position == index || replaces_all && tokens[position] == old && words.binary_search(&position).is_ok()
    };
    (0..tokens.len())
        .flat_map(|position| if is_replaced(position) { &new } else { tokens[position] })
        .copied()
        .collect()
}
