//! Converts each tokenizer file format into the `tokenizer.json` description that transformers would build from it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::create_malformed_error;
use crate::vocabulary::decode_utf8;
use crate::{Error, ErrorKind};

/// A file's name, for messages, and its content.
type NamedBytes<'a> = (&'a Path, &'a [u8]);

/// The files that define a Hugging Face tokenizer.
#[derive(Clone, Copy)]
pub enum TokenizerFiles<'a> {
    /// `tokenizer.json`. Its truncation, padding and dropout are ignored.
    Json(NamedBytes<'a>),
    /// BERT's `vocab.txt`.
    WordPieces(NamedBytes<'a>),
    /// GPT-2's `vocab.json` and `merges.txt`.
    BytePairs(NamedBytes<'a>, NamedBytes<'a>),
}

/// The settings of `tokenizer_config.json`, named by their keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct TokenizerSettings {
    pub do_lower_case: Option<bool>,
    pub strip_accents: Option<bool>,
    pub tokenize_chinese_chars: Option<bool>,
    pub add_prefix_space: Option<bool>,
    pub bos_token: Option<AddedToken>,
    pub eos_token: Option<AddedToken>,
    pub cls_token: Option<AddedToken>,
    pub sep_token: Option<AddedToken>,
    pub unk_token: Option<AddedToken>,
    pub pad_token: Option<AddedToken>,
    pub mask_token: Option<AddedToken>,
    pub added_tokens_decoder: BTreeMap<u32, AddedToken>,
    /// Whether two separators go between the texts of a pair, as in RoBERTa. It depends on the model family and is in
    /// no file.
    #[serde(skip)]
    pub double_separator: bool,
}

/// A token that is matched in text before tokenization. A file may give a special token as a plain string.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "AddedTokenJson")]
pub struct AddedToken {
    pub(super) content: String,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: bool,
    special: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a token, as text or as an object with its `content`")]
enum AddedTokenJson {
    Bare(String),
    Full {
        content: String,
        #[serde(flatten)]
        flags: Map<String, Value>,
    },
}

impl From<AddedTokenJson> for AddedToken {
    fn from(json: AddedTokenJson) -> Self {
        let (content, flags) = match json {
            AddedTokenJson::Bare(content) => (content, Map::new()),
            AddedTokenJson::Full { content, flags } => (content, flags),
        };
        let get_flag = |name, default| flags.get(name).and_then(Value::as_bool).unwrap_or(default);
        let [single_word, lstrip, rstrip] = ["single_word", "lstrip", "rstrip"].map(|name| get_flag(name, false));
        let special = get_flag("special", true);
        Self { content, single_word, lstrip, rstrip, normalized: get_flag("normalized", !special), special }
    }
}

impl<'a> TokenizerFiles<'a> {
    pub(crate) fn path(self) -> &'a Path {
        let (Self::Json((name, _)) | Self::WordPieces((name, _)) | Self::BytePairs((name, _), _)) = self;
        name
    }
}

pub(super) fn read_description(files: TokenizerFiles<'_>, settings: &TokenizerSettings) -> Result<Value, Error> {
    let mut description = match files {
        TokenizerFiles::Json(file) => Value::Object(parse_json_object(file)?),
        TokenizerFiles::WordPieces(file) => describe_word_piece(file, settings)?,
        TokenizerFiles::BytePairs(vocabulary, merges) => describe_bpe(vocabulary, merges, settings)?,
    };
    // In transformers, the settings override the description.
    let overrides = [
        ("/normalizer/lowercase", settings.do_lower_case),
        ("/normalizer/strip_accents", settings.strip_accents),
        ("/normalizer/handle_chinese_chars", settings.tokenize_chinese_chars),
        ("/pre_tokenizer/add_prefix_space", settings.add_prefix_space),
    ];
    let declared = overrides.into_iter().filter_map(|(pointer, setting)| Some((pointer, Value::Bool(setting?))));
    for (pointer, value) in
        declared.chain(["/truncation", "/padding", "/model/dropout"].map(|pointer| (pointer, Value::Null)))
    {
        if let Some(entry) = description.pointer_mut(pointer) {
            *entry = value;
        }
    }
    Ok(description)
}

fn parse_json_object((name, bytes): NamedBytes<'_>) -> Result<Map<String, Value>, Error> {
    serde_json::from_str(decode_utf8(name, bytes)?).map_err(|error| create_malformed_error(error).in_file(name))
}

/// Iterates over the lines of `text`. Only ASCII white space is trimmed, since other white space may be a token.
fn iter_lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_ascii_end().lines().map(str::trim_ascii_end)
}

fn describe_word_piece((name, bytes): NamedBytes<'_>, settings: &TokenizerSettings) -> Result<Value, Error> {
    let vocabulary =
        iter_lines(decode_utf8(name, bytes)?).zip(0..).map(|(token, id)| (token.into(), json!(id))).collect();
    let steps = json!({
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": true,
            "strip_accents": null,
            "lowercase": true,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": settings.unk_token.as_ref().map_or("[UNK]", |token| &token.content),
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    complete_description(steps, vocabulary, settings).map_err(|cause| cause.in_file(name))
}

fn describe_bpe(
    vocabulary: NamedBytes<'_>,
    (name, bytes): NamedBytes<'_>,
    settings: &TokenizerSettings,
) -> Result<Value, Error> {
    let merges = iter_lines(decode_utf8(name, bytes)?)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with("#version"))
        .map(|(line, line_number)| {
            line.split_once(' ')
                .ok_or_else(|| ErrorKind::malformed("merge", "it needs two tokens").at_line(name, line_number))
        });
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let merges = merges.collect::<Result<Vec<_>, _>>()?;
    if merges.is_empty() {
        return Err(create_malformed_error("it has no merges; expected one per line").in_file(name));
    }
    let model = json!({"type": "BPE", "merges": merges});
    let steps = json!({"pre_tokenizer": byte_level, "model": model, "decoder": byte_level});
    complete_description(steps, parse_json_object(vocabulary)?, settings).map_err(|cause| cause.in_file(vocabulary.0))
}

/// Adds the vocabulary, the added tokens and the post-processor to the other `steps`.
fn complete_description(
    mut steps: Value,
    vocabulary: Map<String, Value>,
    settings: &TokenizerSettings,
) -> Result<Value, ErrorKind> {
    let TokenizerSettings { bos_token, eos_token, cls_token, sep_token, unk_token, pad_token, mask_token, .. } =
        settings;
    let specials = [bos_token, eos_token, cls_token, sep_token, unk_token, pad_token, mask_token].into_iter().flatten();
    let special_ids = specials.filter_map(|token| Some((vocabulary.get(&token.content)?.as_u64()? as u32, token)));
    let added: BTreeMap<_, _> =
        special_ids.chain(settings.added_tokens_decoder.iter().map(|(&id, token)| (id, token))).collect();

    if let (Some(first), Some(separator)) = (cls_token, sep_token) {
        let with_id = |AddedToken { content, .. }: &AddedToken| {
            let entry = added.iter().find(|(_, token)| token.content == *content);
            entry.map(|(id, _)| json!([content, id])).ok_or_else(|| ErrorKind::MissingToken(content.clone()))
        };
        steps["post_processor"] = json!({"type": "BertProcessing", "cls": with_id(first)?, "sep": with_id(separator)?});
        if settings.double_separator {
            let step = &mut steps["post_processor"];
            (step["type"], step["trim_offsets"], step["add_prefix_space"]) =
                ("RobertaProcessing".into(), true.into(), false.into());
        }
    }
    let added_json = added.into_iter().map(|(id, token)| {
        let mut token = json!(token);
        token["id"] = id.into();
        token
    });
    steps["added_tokens"] = added_json.collect();
    steps["model"]["vocab"] = vocabulary.into();
    Ok(steps)
}
