//! fairseq's multilingual models: M2M-100, NLLB-200 (which has M2M-100's model type) and mBART-50.
//!
//! They have BART's weight names, with pre-norm layers. The source and the target each start with a language token.

use serde_json::{Value, json};
use tolka_formats::Package;
use tolka_text::Vocabulary;

use super::added_tokens::AddedToken;
use super::generation::{self, TargetVocabulary};
use super::{ModelTraits, added_tokens, bart, marian_mt, read_tokenizer_settings};
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, ModelType, TextConfig, VocabSizes};
use crate::formats::read_vocabulary;
use crate::languages::{LanguageTokenFormat, iter_tokens};
use crate::layers::{PositionEncoding, ProcessStep, ProcessSteps};
use crate::settings::Settings;
use crate::transformer::Transformer;
use crate::weights::Name;
use crate::{Languages, Spec};

pub const TYPES: &[(ModelType, ModelTraits)] =
    &[(M2M, ModelTraits { get_defaults: get_m2m_defaults, ..TRAITS }), (MBART, TRAITS)];

const M2M: ModelType = ModelType {
    name: "m2m_100",
    encoders: &[("encoder", |checkpoint, scope| Ok(Box::new(create_m2m_stack(checkpoint, scope)?)))],
    decoder: Some(|checkpoint, scope| marian_mt::add_output_layer(checkpoint, create_m2m_stack(checkpoint, scope)?)),
    load_text_config,
    ..bart::MODEL_TYPE
};

const MBART: ModelType = ModelType {
    name: "mbart",
    encoders: &[("encoder", |checkpoint, scope| Ok(Box::new(create_mbart_stack(checkpoint, scope)?)))],
    decoder: Some(|checkpoint, scope| marian_mt::add_output_layer(checkpoint, create_mbart_stack(checkpoint, scope)?)),
    ..M2M
};

const TRAITS: ModelTraits = ModelTraits { read_languages, ..bart::TRAITS };

const SENTENCEPIECE_FILE: &str = "sentencepiece.bpe.model";
/// M2M-100's ids, which are not in the order of its pieces.
const VOCAB_JSON: &str = "vocab.json";
const TOKENIZER_JSON: &str = "tokenizer.json";
/// These replace the first three tokens of the SentencePiece model.
const FIRST_TOKENS: [&str; 4] = ["<s>", "<pad>", "</s>", "<unk>"];
/// fairseq pads its embedding tables with placeholder tokens.
const MAX_PADDING_ROWS: usize = 256;
/// The languages of M2M-100 and of mBART-50, in the order of their ids. Their tokenizers' files need not list them.
const M2M_CODES: &str = "\
    af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu hy \
    id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru \
    sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
const WMT21_CODES: &str = "en ha is ja cs ru zh de";
const MBART_CODES: &str = "\
    ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP \
    nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN \
    mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI";

fn get_m2m_defaults() -> Value {
    json!({
        "activation_function": "relu", "scale_embedding": true, "decoder_start_token_id": 2, "attention_dropout": 0.1,
    })
}

fn create_m2m_stack(checkpoint: &Checkpoint, scope: &Name) -> Result<Transformer> {
    let mut stack = marian_mt::create_stack(checkpoint, scope)?;
    let row_count =
        checkpoint.settings.get_count("max_position_embeddings", 1024, PositionEncoding::MAX_COMPUTED_ROWS)?;
    stack.embedding.positions = Some(PositionEncoding::OffsetSinusoids { row_count, offset: bart::POSITION_OFFSET });
    Ok(with_pre_norm(stack))
}

fn create_mbart_stack(checkpoint: &Checkpoint, scope: &Name) -> Result<Transformer> {
    bart::create_stack(checkpoint, scope).map(with_pre_norm)
}

fn with_pre_norm(mut stack: Transformer) -> Transformer {
    for layer in &mut stack.layers {
        layer.pre_steps = ProcessSteps(vec![marian_mt::NORM]);
        layer.post_steps = ProcessSteps(vec![ProcessStep::Dropout, ProcessStep::Residual]);
    }
    stack.final_steps = ProcessSteps(vec![marian_mt::NORM]);
    stack
}

/// Lists the tokens that follow the SentencePiece tokens.
fn list_added_tokens(package: &Package, config: &Settings) -> Result<Vec<AddedToken>> {
    let tokenizer = read_tokenizer_settings(package)?.with_fallback(config);
    // mBART-25 and old settings of NLLB put the language's token after the text, and other classes have other rules.
    tokenizer.reject_enabled(&["legacy_behaviour", "auto_map"])?;
    let default_class = match &*config.get_string("model_type", "")? {
        "mbart" => "MBartTokenizer",
        _ if package.contains(VOCAB_JSON) => "M2M100Tokenizer",
        _ => "NllbTokenizer",
    };
    let class = tokenizer.get_string("tokenizer_class", default_class)?;
    let (token_format, codes) = match class.trim_end_matches("Fast") {
        "M2M100Tokenizer" if tokenizer.get_string("language_codes", "")? == "wmt21" => {
            (LanguageTokenFormat::Underscores, WMT21_CODES)
        }
        "M2M100Tokenizer" => (LanguageTokenFormat::Underscores, M2M_CODES),
        "MBart50Tokenizer" => (LanguageTokenFormat::Bare, MBART_CODES),
        "NllbTokenizer" => (LanguageTokenFormat::Bare, ""),
        _ => return Err(Error::unsupported(tokenizer.get_path("tokenizer_class"), format!("the tokenizer {class}"))),
    };
    let mut added = added_tokens::read_added_tokens(package)?;
    if added.iter().all(|token| token_format.parse_code(&token.content).is_none()) {
        added.splice(..0, codes.split_whitespace().map(|code| AddedToken::special(token_format.format_token(code))));
    }
    Ok(added)
}

fn read_languages(package: &Package, config: &Settings) -> Result<Languages> {
    let (tokenizer, key) = (read_tokenizer_settings(package)?, "additional_special_tokens");
    let languages = Languages::from_fairseq(list_added_tokens(package, config)?.iter().map(|token| &*token.content))
        .ok_or_else(|| tokenizer.make_invalid_error(key, "no file of the tokenizer lists its languages"))?;
    let [from, to] = ["src_lang", "tgt_lang"].map(|key| tokenizer.get::<String>(key));
    Ok(languages.with_defaults(from?.as_deref(), to?.as_deref()))
}

fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let vocab_size = vocab_sizes.target.expect("every usage of this model type has a decoder");
    let (languages, generation) =
        (read_languages(&checkpoint.package, &checkpoint.settings)?, generation::read_settings(checkpoint)?);
    let (name, vocabulary) = load_vocabulary(checkpoint)?;
    checkpoint.check_vocab_size(name, &vocabulary, vocab_size, MAX_PADDING_ROWS)?;

    // A model that was fine-tuned for one target forces its language token. Otherwise each request supplies it.
    let forced = generation.get("forced_bos_token_id")?.and_then(|id| vocabulary.get_token(id));
    let target = TargetVocabulary { vocabulary: &vocabulary, vocab_size };
    let spec = generation::build_spec(checkpoint, &generation, target, languages.with_defaults(None, forced))?;
    let spec = Spec { max_positions: Some(marian_mt::read_max_positions(&checkpoint.settings)?), ..spec };
    Ok(TextConfig { sources: vec![vocabulary.clone()], target: Some(vocabulary), spec })
}

/// Returns the name of the main vocabulary file, and the vocabulary.
fn load_vocabulary(Checkpoint { package, settings, .. }: &Checkpoint) -> Result<(&'static str, Vocabulary)> {
    if !package.contains(SENTENCEPIECE_FILE) && package.contains(TOKENIZER_JSON) {
        return Ok((TOKENIZER_JSON, read_vocabulary(package, TOKENIZER_JSON)?.with_unknown_text("")));
    }
    let pieces = read_vocabulary(package, SENTENCEPIECE_FILE)?;
    let ids = package.contains(VOCAB_JSON).then(|| read_vocabulary(package, VOCAB_JSON)).transpose()?;
    let (name, list): (_, Vec<_>) = match &ids {
        Some(ids) => (VOCAB_JSON, (0..ids.len() as u32).map(|id| ids.get_token(id).unwrap_or_default()).collect()),
        None => (SENTENCEPIECE_FILE, FIRST_TOKENS.into_iter().chain(iter_tokens(&pieces).skip(3)).collect()),
    };
    let added = list_added_tokens(package, settings)?;
    let table = added_tokens::extend_vocabulary(&package.get_path(name), list, &added)?;
    Ok((name, table.with_segmenter(&pieces)?.with_unknown_text("")))
}
