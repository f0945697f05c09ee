//! Marian's models: an `.npz` or `.bin` with embedded settings, vocabularies, and optionally a decoder config or an
//! enclosing OPUS-MT package.

mod bert;
mod files;
mod mnist;
mod names;
mod nematus;
mod opus;
mod recurrent;
mod shortlist;
pub mod transformer;

use std::fmt::Display;
use std::path::Path;

pub use names::STORAGE;
pub use shortlist::load_shortlist;
use tolka_formats::{Package, Weights};
use tolka_generation::{DEFAULT_MAX_LENGTH_FACTOR, GenerationConfig};
use tolka_graph::Value;
use tolka_text::Vocabulary;

use super::{Format, FormatReader, OpenRequest, has_extension, read_vocabulary};
use crate::builder::Builder;
use crate::error::Result;
use crate::factory::{Checkpoint, ModelType, TextConfig, VocabSizes};
use crate::languages::iter_tokens;
use crate::layers::{Dense, Embedding, OutputLayer, OutputMatrix};
use crate::settings::Settings;
use crate::spec::MAX_BEAM_SIZE;
use crate::weights::Name;
use crate::{Decoding, Languages, Spec, Usage};

/// The fallback reader. It accepts any package that no other format recognizes, and reports which files are missing.
pub const READER: FormatReader = FormatReader {
    format: Format::Marian,
    list_types: || TYPES.concat(),
    recognizes: |_, _| true,
    open: open_checkpoints,
    read_languages,
};

/// The model types of each family.
const TYPES: &[&[ModelType]] = &[bert::TYPES, mnist::TYPES, recurrent::TYPES, transformer::TYPES];

/// A model type with no parts, to which each type adds its own.
pub const BASE_TYPE: ModelType = ModelType {
    format: Format::Marian,
    name: "",
    encoders: &[],
    decoder: None,
    classifiers: &[],
    pooler: None,
    storage: STORAGE,
    load_text_config,
};

/// With this option, text reaches the vocabularies as it does in Marian: without the segmentation of an OPUS-MT
/// package, and without a language token.
const VERBATIM: &str = "verbatim";

/// Options that change the results whenever they are set.
const UNSUPPORTED_KEYS: &[&str] = &[
    "ulr",
    "factors-dim-emb",
    "lemma-dim-emb",
    "lemma-dependency",
    "output-sampling",
    "output-approx-knn",
    "force-decode",
    "no-spm-encode",
    "no-spm-decode",
];

/// `file` is the config or the weights, if the user named one.
fn open_checkpoints(request: &OpenRequest<'_>, package: Package, file: Option<&str>) -> Result<Vec<Checkpoint>> {
    let (config, models) = files::read_config_and_models(&package, file, &request.options)?;
    let open_member = |model: &String| {
        let is_new = request.description.usage == Usage::Training && !package.contains(model);
        let weights = match config.get_string("pretrained-model", "")? {
            _ if !is_new => package.open_weights(model)?,
            pretrained if pretrained.is_empty() => Weights::empty(package.get_path(model)),
            pretrained => package.open_weights(&files::resolve_path(&package, &config, &pretrained)?)?,
        };
        let stored =
            if is_new || config.get_flag("ignore-model-config")? { None } else { weights.parse_marian_config()? };
        let settings = Settings::new(weights.path().into(), stored.unwrap_or_default()).with_fallback(&config);
        let (name, requested) = (settings.get_string("type", "amun")?, request.resolve_usage(&settings)?);
        let (model_type, usage) =
            request.factory.find_type(Format::Marian, &name, settings.get_path("type"), requested)?;
        settings.reject_enabled(UNSUPPORTED_KEYS)?;
        // Skipping the softmax does not change the result of greedy search.
        settings.reject_unless("skip-cost", |skip| {
            skip == false || settings.get_raw("beam-size").is_some_and(|beam| beam == 1)
        })?;
        let is_known = |kind: &String| kind == "sequence" || kind == "class" && !model_type.classifiers.is_empty();
        if !settings.get_list::<String>("input-types")?.iter().all(is_known) {
            return Err(settings.make_unsupported_error("input-types"));
        }
        Ok(Checkpoint { model_type, usage, package: package.clone(), settings, weights, is_new })
    };
    models.iter().map(open_member).collect()
}

/// Creates the token embeddings of the stack `scope`, with no scale and no positions.
pub fn create_embedding(checkpoint: &Checkpoint, scope: &Name) -> Result<Embedding> {
    let settings = &checkpoint.settings;
    let table =
        scope.embeddings(settings.get_flag("tied-embeddings-src")? || settings.get_flag("tied-embeddings-all")?);
    let sizes = settings.get_list::<usize>("dim-vocabs")?;
    let declared = match scope.stack {
        Some("decoder") => sizes.last(),
        Some("encoder2") => sizes.get(1),
        _ => sizes.first(),
    };
    let vocab_size = checkpoint.get_row_count_or(&table, declared.copied().unwrap_or(0))?;
    Ok(Embedding {
        table,
        vocab_size,
        width: settings.size("dim-emb", 512)?,
        scale: None,
        positions: None,
        segment_count: None,
    })
}

/// Creates the output layer of a decoder with `embedding`. If it is not tied, its matrix is `rows`, or `columns` in a
/// file from an old version of Marian.
fn create_output_layer(
    checkpoint: &Checkpoint,
    embedding: &Embedding,
    [rows, columns, bias]: [Name; 3],
) -> Result<OutputLayer> {
    let settings = &checkpoint.settings;
    let matrix = if settings.get_flag("tied-embeddings")? || settings.get_flag("tied-embeddings-all")? {
        OutputMatrix::Rows(embedding.table.clone())
    } else if checkpoint.has(&columns) {
        OutputMatrix::Columns(columns)
    } else {
        OutputMatrix::Rows(rows)
    };
    Ok(OutputLayer { matrix, bias: (!settings.get_flag("output-omit-bias")?).then_some(bias), scale: None })
}

/// Applies a dense layer that has no role. Its weights in `scope` are `W` and `b`, each followed by `suffix`.
fn apply_dense(
    builder: &mut Builder<'_>,
    scope: &Name,
    suffix: impl Display,
    x: Value,
    output_dim: usize,
) -> Result<Value> {
    let matrix = builder.load_matrix(&scope.join(format_args!("W{suffix}")), builder.get_width(x), output_dim)?;
    Dense::apply_matrix(builder, matrix, Some(&scope.join(format_args!("b{suffix}"))), x)
}

pub fn load_text_config(checkpoint: &Checkpoint, vocab_sizes: &VocabSizes) -> Result<TextConfig> {
    let Checkpoint { package, settings, .. } = checkpoint;
    // A language model uses the last of any number of vocabularies, and an encoder-only model uses the first.
    let required_count =
        (vocab_sizes.target.is_some() && !vocab_sizes.sources.is_empty()).then_some(vocab_sizes.sources.len() + 1);
    let names = files::find_vocabularies(package, settings, required_count)?;
    let source = |(index, &vocab_size)| {
        load_vocabulary(checkpoint, "source", &names[if required_count.is_some() { index } else { 0 }], vocab_size)
    };
    let sources: Vec<_> = vocab_sizes.sources.iter().enumerate().map(source).collect::<Result<_>>()?;

    let mut spec = Spec { right_left: settings.get_flag("right-left")?, ..Spec::default() };
    let Some(vocab_size) = vocab_sizes.target else { return Ok(TextConfig { sources, target: None, spec }) };
    let target = load_vocabulary(checkpoint, "target", &names[names.len() - 1], vocab_size)?;
    spec.decoding = Some(read_decoding(settings, &target, vocab_size)?);
    if let (Some(source), false) = (sources.first(), settings.get_flag(VERBATIM)?) {
        spec.languages = read_declared_languages(package, checkpoint.weights.path(), source)?;
    }
    Ok(TextConfig { sources, target: Some(target), spec })
}

fn read_languages(request: &OpenRequest<'_>, package: &Package, file: Option<&str>) -> Result<Languages> {
    let (config, models) = files::read_config_and_models(package, file, &request.options)?;
    let source = read_vocabulary(package, &files::find_vocabularies(package, &config, None)?[0])?;
    read_declared_languages(package, models[0].as_ref(), &source)
}

fn read_declared_languages(package: &Package, weights: &Path, source: &Vocabulary) -> Result<Languages> {
    let [from, to] = files::parse_firefox_pair(weights).map_or_else(|| opus::read_declared_languages(package), Ok)?;
    Ok(Languages::from_marian(iter_tokens(source), &from, &to))
}

fn read_decoding(settings: &Settings, target: &Vocabulary, vocab_size: usize) -> Result<Decoding> {
    // The padding rows that `dim-vocabs` added have no token.
    let mut banned: Vec<_> = (target.len() as u32..vocab_size as u32).collect();
    if !settings.get_flag("allow-unk")? {
        banned.push(target.unknown_id());
    }
    if !settings.get_flag("allow-special")? {
        banned.extend(target.list_control_byte_ids());
    }
    Ok(Decoding { start: -1, eos: target.eos(), banned, normalized: false, search: read_search_defaults(settings)? })
}

fn load_vocabulary(checkpoint: &Checkpoint, side: &str, name: &str, vocab_size: usize) -> Result<Vocabulary> {
    let listed = checkpoint.load_vocabulary(name)?;
    let (vocabulary, max_padding_rows) = if has_extension(name, &["spm"]) {
        (listed, 0)
    } else if !checkpoint.settings.get_flag(VERBATIM)?
        && let Some(segmented) = opus::attach_segmenter(checkpoint, side, &listed)?
    {
        (segmented, 0)
    } else {
        // `dim-vocabs` truncates or pads a token list.
        (listed.with_max_size(vocab_size), vocab_size)
    };
    checkpoint.check_vocab_size(name, &vocabulary, vocab_size, max_padding_rows)?;
    Ok(vocabulary)
}

fn read_search_defaults(settings: &Settings) -> Result<GenerationConfig> {
    // `normalize` was a boolean in old versions of Marian.
    let normalize = settings.get_raw("normalize").and_then(|value| value.as_bool());
    // The value is `last` or a number, which may be quoted.
    let layer = settings
        .get_raw("transformer-guided-alignment-layer")
        .and_then(|value| value.to_string().trim_matches('"').parse().ok());
    Ok(GenerationConfig {
        beam: Some(settings.get_count("beam-size", 12, MAX_BEAM_SIZE)?),
        normalize: Some(normalize.map_or_else(|| settings.get_f32("normalize", 0.0), |on| Ok(on.into()))?),
        word_penalty: Some(settings.get_f32("word-penalty", 0.0)?),
        max_length_factor: Some(settings.get_positive_f32("max-length-factor", DEFAULT_MAX_LENGTH_FACTOR)?),
        alignment_layer: layer.and_then(|number: usize| number.checked_sub(1)),
        alignment_heads: Some(1),
        ..GenerationConfig::default()
    })
}
