//! Rejects descriptions on which the `tokenizers` crate, which trusts its input, would panic or exhaust memory.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use yada::unit::Unit;

use super::create_malformed_error;
use crate::ErrorKind;

/// The maximum factor by which all steps together may expand a text. Real tokenizers stay below 100.
const MAX_EXPANSION: usize = 4096;
/// The keys under which a `Sequence` of each stage lists its steps.
const SEQUENCE_KEYS: [&str; 4] = ["normalizers", "pretokenizers", "processors", "decoders"];

pub(super) fn validate_description(description: &Value) -> Result<(), ErrorKind> {
    let stages =
        ["normalizer", "pre_tokenizer", "post_processor", "decoder"].map(|stage| flatten_steps(&description[stage]));
    stages.iter().flatten().try_for_each(|step| check_step(step))?;
    let [normalizers, pre_tokenizers, processors, decoders] = stages;
    if processors.iter().filter(|step| step["type"] != "ByteLevel").count() > 1 {
        return Err(create_malformed_error("it has several templates"));
    }
    if estimate_expansion(&[normalizers, pre_tokenizers].concat()).max(estimate_expansion(&decoders)) > MAX_EXPANSION {
        return Err(create_malformed_error(format!("its steps could make a text over {MAX_EXPANSION} times longer")));
    }
    check_merges(&description["model"])
}

fn iter_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Returns the steps of `stage` in order, with nested sequences flattened.
fn flatten_steps(stage: &Value) -> Vec<&Value> {
    match SEQUENCE_KEYS.iter().find(|key| stage[key].is_array()) {
        Some(key) => iter_array(&stage[key]).flat_map(flatten_steps).collect(),
        None => vec![stage],
    }
}

fn check_step(step: &Value) -> Result<(), ErrorKind> {
    if step["type"] == "Precompiled" && step["precompiled_charsmap"].as_str().and_then(check_character_map).is_none() {
        return Err(create_malformed_error("its character map is corrupt"));
    }
    if step["type"] == "FixedLength" && step["length"] == 0 {
        return Err(create_malformed_error("its FixedLength pre-tokenizer has length 0"));
    }
    if step["stop"].as_u64() > Some(0) {
        return Err(ErrorKind::Unsupported("a decoder that strips the ends of tokens".into()));
    }
    let pieces = iter_array(&step["single"]).chain(iter_array(&step["pair"]));
    let mut special_tokens = pieces.filter_map(|piece| piece["SpecialToken"]["id"].as_str());
    if let Some(token) = special_tokens.find(|token| step["special_tokens"][token].is_null()) {
        return Err(ErrorKind::MissingToken(token.into()));
    }
    if iter_array(&step["single"]).any(|piece| piece["Sequence"]["id"] == "B") {
        return Err(create_malformed_error("its single-text template refers to sequence B"));
    }
    Ok(())
}

/// Checks that the children of every trie node are within the array, and that every value is the offset of a
/// replacement.
fn check_character_map(encoded: &str) -> Option<()> {
    let blob = BASE64_STANDARD.decode(encoded).ok()?;
    let (size, rest) = blob.split_first_chunk()?;
    let (units, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    let ((units, []), Ok(replacements)) = (units.as_chunks(), str::from_utf8(replacements)) else { return None };
    let get_unit = |index: usize| units.get(index).map(|bytes| Unit::from_u32(u32::from_le_bytes(*bytes)));
    // The root is read regardless of its label, even if the array is empty.
    for index in 0..units.len().max(1) {
        let node = get_unit(index)?;
        if index == 0 || node.label() <= 0xFF {
            let children = index ^ node.offset() as usize;
            get_unit(children | 0xFF)?;
            if node.has_leaf() {
                replacements.get(get_unit(children)?.value() as usize..)?;
            }
        }
    }
    Some(())
}

/// Returns an upper bound on the output bytes per input byte of `steps`. It ignores Unicode normalization, which
/// expands a text only once.
fn estimate_expansion(steps: &[&Value]) -> usize {
    let (mut expansion, mut inserted_characters) = (1_usize, BTreeSet::new());
    for step in steps {
        let (pattern, content) = (step["pattern"]["String"].as_str(), step["content"].as_str().unwrap_or_default());
        let regex = step["pattern"]["Regex"].as_str().and_then(|regex| regex_syntax::parse(regex).ok());
        let min_match_length =
            regex.and_then(|regex| regex.properties().minimum_len()).or(pattern.map(str::len)).unwrap_or(0);
        let factor = match step["type"].as_str() {
            Some("ByteLevel" | "Metaspace") => 2,
            // A pattern that matches the empty string matches between any two characters.
            Some("Replace") if min_match_length == 0 => content.len() + 1,
            _ => content.len().div_ceil(min_match_length.max(1)).max(1),
        };
        let compounds = pattern.is_none_or(|text| {
            text.is_empty() || text.chars().any(|character| inserted_characters.contains(&character))
        });
        expansion = if compounds { expansion.saturating_mul(factor) } else { expansion.max(factor) };
        inserted_characters.extend(content.chars());
    }
    expansion
}

/// Checks that each merge produces a vocabulary token, which fails if merges and vocabulary come from different models.
fn check_merges(model: &Value) -> Result<(), ErrorKind> {
    let prefix = model["continuing_subword_prefix"].as_str().unwrap_or_default();
    for merge in iter_array(&model["merges"]) {
        let pair = merge.as_str().and_then(|line| line.split_once(' ')).or(merge[0].as_str().zip(merge[1].as_str()));
        let Some((first, second)) = pair else { continue };
        if second.get(prefix.len()..).is_none_or(|rest| model["vocab"][&format!("{first}{rest}")].is_null()) {
            return Err(create_malformed_error(format!(
                "merging {first:?} and {second:?} makes no token of the vocabulary"
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn regex_expands_text_only_if_replacement_exceeds_shortest_match() {
        for (regex, content, expected) in [("[ﭐﭑ]", "ب", 1), (r"\s+", " ", 1), ("d", "dd", 8), ("d*", "d", 8)] {
            let step = json!({"type": "Replace", "pattern": {"Regex": regex}, "content": content});
            assert_eq!(estimate_expansion(&[&step; 3]), expected, "{regex}");
        }
    }
}
