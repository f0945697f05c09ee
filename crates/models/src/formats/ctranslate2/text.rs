//! A converted model's vocabularies and special tokens, including those that CTranslate2 leaves to its caller to add.

use tolka_formats::Package;
use tolka_generation::{BeamRefill, GenerationConfig};
use tolka_text::{SlotContent, SpecialTokens, Template, TemplateSlot, Vocabulary};

use super::{argos, resolve_file_name, transformer};
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, TextConfig, VocabSizes};
use crate::formats::read_vocabulary;
use crate::languages::LanguageTokenFormat;
use crate::settings::Settings;
use crate::weights::{Name, WeightRole};
use crate::{Decoding, Languages, Spec};

/// The default beam size of CTranslate2's `translate_batch`.
const BEAM_SIZE: usize = 2;
/// Each side, with the substrings that identify it in the file name of a SentencePiece model.
const SIDE_MARKERS: [(&str, &[&str]); 2] = [("source", &["source", "src"]), ("target", &["target", "tgt", "trg"])];
const TOKENIZER_JSON: &str = "tokenizer.json";
/// The prefixes of the tokens that converters add to pad a vocabulary.
const PADDING_TOKEN_PREFIXES: [&str; 2] = ["<extra_id_", "madeupword"];

pub fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let Checkpoint { package, settings, .. } = checkpoint;
    let is_argos = argos::is_argos_package(package);
    let (source_list, target_list) = (read_token_list(package, "source")?, read_token_list(package, "target")?);
    let start = read_start_token(settings, &target_list.1)?;
    // The OpenNMT and Marian converters start the decoder with `<s>` and declare the source's special tokens. The
    // transformers converter leaves EOS to the tokenizer.
    let is_from_transformers = start != "<s>" && !is_argos && !settings.get_flag("add_source_eos")?;

    let [source_tokenizer, target_tokenizer] = SIDE_MARKERS.map(|(_, markers)| find_tokenizer_file(package, markers));
    let (source_tokenizer, target_tokenizer) = (source_tokenizer?, target_tokenizer?);
    let source = load_vocabulary(checkpoint, &source_list, source_tokenizer.as_deref(), vocab_sizes.sources[0])?;
    let vocab_size = vocab_sizes.target.expect("every usage of this model type has a decoder");
    let target =
        match (&source_list.0, &source_tokenizer, source.len()) == (&target_list.0, &target_tokenizer, vocab_size) {
            true => source.clone(),
            false => load_vocabulary(checkpoint, &target_list, target_tokenizer.as_deref(), vocab_size)?,
        };
    let target = if is_from_transformers { target.with_unknown_text("") } else { target };
    let find_id = |vocabulary: &Vocabulary, settings: &Settings, key, token: &str| {
        vocabulary
            .find_id(token)
            .ok_or_else(|| settings.make_invalid_error(key, format!("the vocabulary has no {token:?}")))
    };

    let bos = settings.get_string("bos_token", "<s>")?;
    let first =
        settings.get_flag("add_source_bos")?.then(|| find_id(&source, settings, "bos_token", &bos)).transpose()?;
    let last = (is_from_transformers || settings.get_flag("add_source_eos")?).then(|| source.eos());
    let contents = [first.map(SlotContent::Token), Some(SlotContent::Text(0)), last.map(SlotContent::Token)];
    let template =
        Template(contents.into_iter().flatten().map(|content| TemplateSlot { content, segment: 0 }).collect());

    let starts_from_zero = transformer::get_bool_attribute(settings, "decoder/start_from_zero_embedding", false)?;
    let start = if starts_from_zero { -1 } else { find_id(&target, settings, "decoder_start_token", &start)? as i32 };
    let mut decoding = Decoding {
        start,
        eos: target.eos(),
        banned: Vec::new(),
        normalized: false,
        search: read_search_defaults(checkpoint)?,
    };
    let languages = if is_argos {
        let (metadata, key) = (argos::read_metadata(package)?, "target_prefix");
        let prefix = Some(metadata.get_string(key, "")?).filter(|token| !token.is_empty());
        decoding.search.forced_start = prefix.map(|token| find_id(&target, &metadata, key, &token)).transpose()?;
        (decoding.search.beam, decoding.search.normalize) = (Some(argos::BEAM_SIZE), Some(argos::LENGTH_PENALTY));
        // Argos never outputs the unknown token either.
        decoding.banned.push(target.unknown_id());
        argos::read_languages(package)?
    } else {
        let is_t5 = checkpoint.has(&Name::ENCODER.with_role(WeightRole::RelativePositionBias));
        Some(detect_languages(&source_list.1))
            .filter(|declared| declared.declares_target() || !is_t5)
            .unwrap_or_else(Languages::with_user_prefix)
    };
    let max_positions = transformer::read_max_positions(checkpoint)?;
    let spec = Spec { max_positions, languages, decoding: Some(decoding), ..Spec::default() };
    Ok(TextConfig { sources: vec![source.with_template(template)], target: Some(target), spec })
}

/// Detects the languages from the language tokens, since a CTranslate2 directory declares them nowhere else.
pub fn detect_languages(source_tokens: &[String]) -> Languages {
    let tokens = || source_tokens.iter().map(String::as_str);
    let multilingual = Languages::from_fairseq(tokens()).or_else(|| Languages::from_tags(tokens()));
    multilingual.unwrap_or_else(|| Languages::from_marian(tokens(), "", ""))
}

fn read_start_token(settings: &Settings, target_tokens: &[String]) -> Result<String> {
    let key = "decoder_start_token";
    match settings.get(key)? {
        Some(token) => Ok(token),
        // The converter can mistake mBART-50 for mBART-25. Only mBART-50 has Galician.
        None if target_tokens.iter().any(|token| token == "gl_ES") => settings.get_string("eos_token", "</s>"),
        None => Err(Error::unsupported(
            settings.get_path("bos_token"),
            "a model with no `decoder_start_token`, such as mBART-25,",
        )),
    }
}

fn read_search_defaults(checkpoint: &Checkpoint) -> Result<GenerationConfig> {
    let settings = &checkpoint.settings;
    let layer = settings.get::<isize>("decoder/alignment_layer")?.unwrap_or(-1);
    let layer_count = transformer::count_layers(checkpoint, "decoder");
    Ok(GenerationConfig {
        beam: Some(BEAM_SIZE),
        normalize: Some(1.0),
        refill: Some(BeamRefill { early_stopping: Some(true), forces_eos: false }),
        alignment_layer: if layer < 0 { layer_count.checked_add_signed(layer) } else { Some(layer.unsigned_abs()) },
        alignment_heads: Some(settings.get("decoder/alignment_heads")?.unwrap_or(1))
            .filter(|&head_count| head_count > 0),
        ..GenerationConfig::default()
    })
}

/// Returns the file name of the vocabulary of `side`, and its tokens in id order.
pub fn read_token_list(package: &Package, side: &str) -> Result<(String, Vec<String>)> {
    let names = ["shared", side].map(|stem| {
        ["json", "txt"].map(|extension| resolve_file_name(package, &format!("{stem}_vocabulary.{extension}")))
    });
    let Some(name) = names.as_flattened().iter().find(|name| package.contains(name)) else {
        let cause = format!("no such file, nor a {side}_vocabulary.json, nor either as .txt");
        return Err(Error::invalid(&package.get_path(&names[0][0]), cause));
    };
    if name.ends_with(".json") {
        return Ok((name.clone(), package.read_json(name)?));
    }
    let bytes = package.read(name)?;
    let text = str::from_utf8(&bytes).map_err(|_| Error::invalid(&package.get_path(name), "not valid UTF-8"))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    Ok((name.clone(), text.trim_ascii_end().lines().map(|token| token.trim_end_matches(' ').into()).collect()))
}

/// Finds the tokenizer file of the side that `markers` identify, if there is one.
fn find_tokenizer_file(package: &Package, markers: &[&str]) -> Result<Option<String>> {
    if argos::is_argos_package(package) {
        return Ok(Some(argos::SENTENCEPIECE_FILE.into()));
    }
    let mut candidates = package.list_files();
    candidates.retain(|name| crate::formats::has_extension(name, &["spm", "model"]));
    let marked: Vec<_> = candidates.iter().filter(|name| markers.iter().any(|marker| name.contains(marker))).collect();
    let is_marked = |name: &String| SIDE_MARKERS.iter().flat_map(|side| side.1).any(|marker| name.contains(marker));
    match (&candidates[..], &marked[..]) {
        ([], _) => Ok(package.contains(TOKENIZER_JSON).then(|| TOKENIZER_JSON.into())),
        (_, &[name]) => Ok(Some(name.clone())),
        ([name], _) if !is_marked(name) => Ok(Some(name.clone())),
        _ => {
            let cause = format!(
                "cannot tell which of {candidates:?} tokenizes the {}; name them source.spm and target.spm",
                markers[0]
            );
            Err(Error::invalid(&package.get_path(""), cause))
        }
    }
}

fn load_vocabulary(
    checkpoint: &Checkpoint,
    (name, list): &(String, Vec<String>),
    tokenizer_file: Option<&str>,
    vocab_size: usize,
) -> Result<Vocabulary> {
    let Checkpoint { package, settings, .. } = checkpoint;
    let [eos, unknown, bos] = [("eos_token", "</s>"), ("unk_token", "<unk>"), ("bos_token", "<s>")]
        .map(|(key, default_value)| settings.get_string(key, default_value));
    let (eos, unknown, bos) = (eos?, unknown?, bos?);
    let mut tokens: Vec<_> = list.iter().map(String::as_str).collect();
    if !tokens.contains(&&*unknown) {
        tokens.push(&unknown);
    }
    let is_control = |token: &&str| {
        [&bos, "<blank>", "<pad>", "<mask>"].contains(token)
            || PADDING_TOKEN_PREFIXES.iter().any(|prefix| token.starts_with(prefix))
            || [LanguageTokenFormat::Bare, LanguageTokenFormat::Underscores]
                .iter()
                .any(|format| format.parse_code(token).is_some())
    };
    let controls: Vec<_> = tokens.iter().copied().filter(is_control).collect();
    let path = package.get_path(name);
    let table =
        Vocabulary::from_list(&path, &tokens, SpecialTokens { eos: &eos, unknown: &unknown, controls: &controls })?;
    checkpoint.check_vocab_size(name, &table, vocab_size, 0)?;
    match tokenizer_file {
        Some(tokenizer_file) => {
            let model = read_vocabulary(package, tokenizer_file)?;
            // A model's vocabulary may be far smaller than its SentencePiece model, or the reverse.
            let shared_count = tokens.iter().filter(|token| model.find_id(token).is_some()).count();
            if shared_count < tokens.len().min(model.len()) / 4 {
                let cause = format!("only {shared_count} of its pieces are in {name}, so it belongs to another model");
                return Err(Error::invalid(&package.get_path(tokenizer_file), cause));
            }
            Ok(table.with_segmenter(&model)?)
        }
        None if tokens.iter().any(|token| token.ends_with("@@") || token.contains('￭')) => {
            Err(Error::unsupported(&path, "a model that needs BPE with Moses or OpenNMT tokenization"))
        }
        None if tokens.iter().any(|token| token.starts_with(['▁', 'Ġ'])) => {
            let required = "the original's SentencePiece model (.spm or .model) or tokenizer.json";
            Err(Error::invalid(
                &package.get_path(""),
                format!("the converter left out the tokenizer; copy {required} here"),
            ))
        }
        None => Ok(table),
    }
}
