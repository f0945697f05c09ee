//! The tokenizers of the families that have no SentencePiece model of their own.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tolka_text::{TokenizerFiles, TokenizerSettings, Vocabulary};

use super::{read_optional_settings, read_tokenizer_settings, truncation};
use crate::error::{Error, Result};
use crate::factory::Checkpoint;
use crate::settings::Settings;

const TOKENIZER_JSON: &str = "tokenizer.json";
const ADDED_TOKENS_FILE: &str = "added_tokens.json";
/// Keys that indicate a tokenizer with custom code, though its files look like BERT's or GPT-2's.
const CUSTOM_TOKENIZER_KEYS: [&str; 2] = ["word_tokenizer_type", "auto_map"];
/// The classes that read a bare `vocab.txt` or `merges.txt` as tolka does.
const SUPPORTED_CLASSES: [&str; 6] = ["Bert", "DistilBert", "MPNet", "Roberta", "Bart", "GPT2"];
const SPECIAL_KEYS: [&str; 7] =
    ["bos_token", "eos_token", "cls_token", "sep_token", "unk_token", "pad_token", "mask_token"];

/// A family's default special tokens, in the order of [`SPECIAL_KEYS`]. An empty string means none.
#[derive(Clone, Copy)]
pub struct SpecialTokenDefaults([&'static str; 7]);

impl SpecialTokenDefaults {
    pub const BERT: Self = Self(["", "", "[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]"]);
    pub const MPNET: Self = Self(["<s>", "</s>", "<s>", "</s>", "[UNK]", "<pad>", "<mask>"]);
    pub const ROBERTA: Self = Self(["<s>", "</s>", "<s>", "</s>", "<unk>", "<pad>", "<mask>"]);
    pub const GPT2: Self = Self(["<|endoftext|>", "<|endoftext|>", "", "", "<|endoftext|>", "", ""]);
}

/// Loads the tokenizer of a model whose embedding table has `row_count` rows.
pub fn load_vocabulary(
    checkpoint: &Checkpoint,
    specials: SpecialTokenDefaults,
    row_count: usize,
) -> Result<Vocabulary> {
    let package = &checkpoint.package;
    let tokenizer_config = read_tokenizer_settings(package)?;
    tokenizer_config.reject_enabled(&CUSTOM_TOKENIZER_KEYS)?;
    tokenizer_config.reject_enabled(&["split_special_tokens", "add_bos_token", "add_eos_token"])?;
    tokenizer_config.reject_unless("truncation_side", |side| side == "right")?;

    let file_sets: [&[&str]; 3] = [&[TOKENIZER_JSON], &["vocab.txt"], &["vocab.json", "merges.txt"]];
    let names =
        file_sets.into_iter().find(|names| names.iter().all(|name| package.contains(name))).ok_or_else(|| {
            Error::invalid(
                &package.get_path(TOKENIZER_JSON),
                "no such file, nor a vocab.txt, nor a vocab.json with merges.txt",
            )
        })?;
    let contents =
        names.iter().map(|name| Ok((package.get_path(name), package.read(name)?))).collect::<Result<Vec<_>>>()?;
    let file = |index: usize| (&*contents[index].0, &*contents[index].1);
    let files = match names {
        [TOKENIZER_JSON] => TokenizerFiles::Json(file(0)),
        [_] => TokenizerFiles::WordPieces(file(0)),
        _ => TokenizerFiles::BytePairs(file(0), file(1)),
    };
    if names != [TOKENIZER_JSON] {
        let stem = |class: &Value| Some(class.as_str()?.trim_end_matches("Fast").strip_suffix("Tokenizer")?.to_owned());
        let is_supported = |class: &Value| stem(class).is_some_and(|stem| SUPPORTED_CLASSES.contains(&&*stem));
        tokenizer_config.clone().with_fallback(&checkpoint.settings).reject_unless("tokenizer_class", is_supported)?;
    }
    let settings = read_settings(checkpoint, tokenizer_config, specials)?;
    let vocabulary = Vocabulary::from_tokenizer(files, &settings)?;
    match files {
        TokenizerFiles::Json(_) => {}
        TokenizerFiles::WordPieces((path, _)) => truncation::check_token_count(path, &vocabulary, row_count)?,
        TokenizerFiles::BytePairs(_, (path, merges)) => truncation::check_merges(path, merges, &vocabulary, &settings)?,
    }

    // Some models were saved without the embedding of `<mask>`, which only pretraining needs.
    if vocabulary.len() == row_count + 1 && vocabulary.get_token(row_count as u32) == Some("<mask>") {
        return Ok(vocabulary.with_max_size(row_count));
    }
    checkpoint.check_vocab_size(names[0], &vocabulary, row_count, row_count)?;
    Ok(vocabulary)
}

fn read_settings(
    checkpoint: &Checkpoint,
    mut tokenizer_config: Settings,
    specials: SpecialTokenDefaults,
) -> Result<TokenizerSettings> {
    let package = &checkpoint.package;
    if let Some(map) = read_optional_settings(package, "special_tokens_map.json")? {
        tokenizer_config = tokenizer_config.with_fallback(&map);
    }
    let mut table = json!({});
    for key in ["do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space"] {
        table[key] = tokenizer_config.get::<bool>(key)?.into();
    }
    for (key, default_value) in SPECIAL_KEYS.into_iter().zip(specials.0) {
        // `<mask>` absorbs the preceding space, as the token that it replaces would.
        let default_value =
            (!default_value.is_empty()).then(|| json!({"content": default_value, "lstrip": default_value == "<mask>"}));
        table[key] = tokenizer_config.get_raw(key).cloned().or(default_value).into();
    }
    let mut added: BTreeMap<String, Value> = tokenizer_config.get("added_tokens_decoder")?.unwrap_or_default();
    if added.is_empty() && package.contains(ADDED_TOKENS_FILE) {
        let ids: BTreeMap<String, u32> = package.read_json(ADDED_TOKENS_FILE)?;
        added.extend(ids.into_iter().map(|(token, id)| (id.to_string(), json!({"content": token, "special": false}))));
    }
    table["added_tokens_decoder"] = json!(added);
    let settings =
        TokenizerSettings::deserialize(table).map_err(|error| Error::invalid(tokenizer_config.get_path(""), error))?;
    Ok(TokenizerSettings { double_separator: specials.0[3] == "</s>", ..settings })
}
