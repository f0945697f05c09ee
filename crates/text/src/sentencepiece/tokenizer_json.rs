//! Recovers the SentencePiece model from which a Hugging Face `tokenizer.json` was converted.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use super::normalizer::{DummySpace, NormalizationRules, Normalizer};
use super::{Algorithm, ModelDefinition, Piece, UNKNOWN_TEXT};
use crate::ErrorKind;
use crate::token_table::{EOS_TOKEN, TokenKind};

#[derive(Deserialize)]
struct TokenizerJson {
    model: Value,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
}

/// The serialized form of a unigram model.
#[derive(Deserialize)]
struct UnigramJson {
    vocab: Vec<(String, f32)>,
    unk_id: Option<usize>,
    #[serde(default)]
    byte_fallback: bool,
}

/// The serialized form of a BPE model.
#[derive(Deserialize)]
struct BpeJson {
    vocab: HashMap<String, usize>,
    merges: Vec<Merge>,
    unk_token: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge of two pieces")]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

#[derive(Deserialize)]
struct AddedToken {
    id: usize,
    content: String,
    special: bool,
}

fn create_malformed_error(reason: impl ToString) -> ErrorKind {
    ErrorKind::malformed("tokenizer.json", reason)
}

pub(super) fn parse_tokenizer_json(text: &str) -> Result<ModelDefinition, ErrorKind> {
    let tokenizer: TokenizerJson = serde_json::from_str(text).map_err(create_malformed_error)?;
    let (algorithm, model) = parse_model(tokenizer.model)?;
    let mut normalizer = Normalizer {
        rules: NormalizationRules::default(),
        dummy_space: DummySpace::None,
        collapse_spaces: false,
        escape_spaces: false,
    };
    apply_step(&mut normalizer, &tokenizer.normalizer)?;
    apply_step(&mut normalizer, &tokenizer.pre_tokenizer)?;
    Ok(ModelDefinition {
        byte_fallback: model.byte_fallback,
        pieces: build_pieces(model, tokenizer.added_tokens)?,
        algorithm,
        normalizer,
        denormalizer: None,
        eos: EOS_TOKEN.into(),
        unknown_text: UNKNOWN_TEXT.into(),
    })
}

fn parse_model(model: Value) -> Result<(Algorithm, UnigramJson), ErrorKind> {
    // Early files leave the type out.
    let model_type = model["type"].as_str().unwrap_or(match (&model["vocab"], &model["merges"]) {
        (Value::Object(_), Value::Array(_)) => "BPE",
        (Value::Object(_), _) => "WordPiece",
        _ => "Unigram",
    });
    match model_type {
        "Unigram" => Ok((Algorithm::Unigram, serde_json::from_value(model).map_err(create_malformed_error)?)),
        // Only the conversion from SentencePiece joins runs of unknown characters.
        "BPE" if model["fuse_unk"] == true => Ok((
            Algorithm::Bpe,
            serde_json::from_value::<BpeJson>(model).map_err(create_malformed_error)?.into_unigram()?,
        )),
        _ => Err(ErrorKind::Unsupported(format!("the tokenizer model {model_type}"))),
    }
}

impl BpeJson {
    /// Recovers the piece scores from the merge ranks: the earlier the first merge that makes a piece, the higher its
    /// score.
    fn into_unigram(self) -> Result<UnigramJson, ErrorKind> {
        let mut vocab = vec![(String::new(), f32::MIN); self.vocab.len()];
        for (rank, merge) in self.merges.iter().enumerate().rev() {
            let piece = match merge {
                Merge::Joined(joined) => joined.replacen(' ', "", 1),
                Merge::Pair(parts) => parts.concat(),
            };
            if let Some((_, score)) = self.vocab.get(&piece).and_then(|&id| vocab.get_mut(id)) {
                *score = -(rank as f32);
            }
        }
        let unk_id = self.unk_token.and_then(|token| self.vocab.get(&token).copied());
        for (piece, id) in self.vocab {
            vocab.get_mut(id).ok_or_else(|| create_malformed_error(format!("its ids have a gap before {id}")))?.0 =
                piece;
        }
        Ok(UnigramJson { vocab, unk_id, byte_fallback: self.byte_fallback })
    }
}

fn build_pieces(model: UnigramJson, mut added_tokens: Vec<AddedToken>) -> Result<Vec<Piece>, ErrorKind> {
    let to_piece = |(text, score): (String, f32)| {
        let kind = TokenKind::from_byte_piece(&text).filter(|_| model.byte_fallback).unwrap_or(TokenKind::Normal);
        Piece { text, score, kind }
    };
    let mut pieces: Vec<Piece> = model.vocab.into_iter().map(to_piece).collect();
    added_tokens.sort_by_key(|token| token.id);
    for AddedToken { id, content: text, special } in added_tokens {
        let piece = Piece { text, score: 0.0, kind: if special { TokenKind::Control } else { TokenKind::UserDefined } };
        match id.cmp(&pieces.len()) {
            std::cmp::Ordering::Less => pieces[id] = piece,
            std::cmp::Ordering::Equal => pieces.push(piece),
            std::cmp::Ordering::Greater => {
                return Err(create_malformed_error(format!("no token has the id {}", pieces.len())));
            }
        }
    }
    if let Some(unknown) = model.unk_id.and_then(|id| pieces.get_mut(id)) {
        unknown.kind = TokenKind::Unknown;
    }
    Ok(pieces)
}

/// Applies a normalizer or pre-tokenizer `step` to the SentencePiece setting from which it was converted.
fn apply_step(normalizer: &mut Normalizer, step: &Value) -> Result<(), ErrorKind> {
    if step.is_null() {
        return Ok(());
    }
    match step["type"].as_str().ok_or_else(|| create_malformed_error("a step has no type"))? {
        "Sequence" => {
            let steps = ["normalizers", "pretokenizers"].into_iter().filter_map(|key| step[key].as_array());
            steps.flatten().try_for_each(|step| apply_step(normalizer, step))?;
        }
        "Precompiled" => {
            let blob = BASE64_STANDARD.decode(step["precompiled_charsmap"].as_str().unwrap_or_default());
            normalizer.rules = NormalizationRules::parse(&blob.map_err(create_malformed_error)?)?;
        }
        "Strip" | "WhitespaceSplit" => normalizer.collapse_spaces = true,
        "Replace" if step["pattern"]["Regex"] == " {2,}" => normalizer.collapse_spaces = true,
        "Metaspace" if step["replacement"] == "▁" => {
            normalizer.escape_spaces = true;
            if step["add_prefix_space"] != false && step["prepend_scheme"] != "never" {
                normalizer.dummy_space = DummySpace::Before;
            }
        }
        other => return Err(ErrorKind::Unsupported(format!("the tokenizer step {other}"))),
    }
    Ok(())
}
