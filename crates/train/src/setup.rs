//! Opens the model and the corpora that the config specifies.

use std::path::PathBuf;
use std::time::SystemTime;

use tolka_formats::has_extension;
use tolka_models::{Checkpoint, Description, Model, Objective, Settings, Usage};

use crate::config::{BatchLimit, DataConfig, FieldSource, ValidationConfig, model_settings};
use crate::corpus::{
    BatchCapacity, Batcher, Corpus, CorpusSplit, Dataset, ExampleEncoder, FieldRole, MAX_BATCH_COUNT, TextField,
};
use crate::export::SAFETENSORS_FILE;
use crate::files::append_suffix;
use crate::transport::run_on_rank_zero;
use crate::vocabularies::prepare_vocabularies;
use crate::{Error, Event, Job, Result, TrainConfig};

const MNIST_PIXELS: usize = 28 * 28;
const MNIST_DIGITS: u8 = 10;
/// Marian's memory use per token of a batch, as a multiple of the parameter count divided by the hidden size.
const BYTES_PER_TOKEN: f64 = 9.0;

pub(crate) struct PreparedTraining {
    /// Whether the model or its initial copy already existed and is to be trained further.
    pub exists: bool,
    pub seed: u64,
    pub description: Description,
    /// The opened model files. Their stored settings override those of the config.
    pub source: Checkpoint,
    pub model: Model,
    pub training: Dataset,
    pub validation: Option<Dataset>,
}

/// The training files and the meaning of their fields.
struct CorpusLayout {
    corpus: Corpus,
    /// The field index of each stream.
    stream_fields: Vec<usize>,
    /// The indices and roles of the alignment and weight fields.
    extra_fields: Vec<(usize, FieldRole)>,
}

impl PreparedTraining {
    pub fn new(job: &Job<'_>) -> Result<Self> {
        let (config, path) = (job.config, &job.config.model.path);
        let is_directory = path.is_dir();
        if !is_directory && !has_extension(path, &["npz", "bin"]) {
            return Err(Error::invalid(path, "a model's name must end in .npz or .bin"));
        }
        // Rank 0 checks for the model before any process writes.
        let existing_model: Option<PathBuf> = run_on_rank_zero(job.transport, || {
            let exists = if is_directory {
                path.join(SAFETENSORS_FILE).exists()
            } else {
                path.exists() && !config.checkpointing.resume.ignores_model
            };
            let initial_model = config.model.initial_path.clone().filter(|initial| initial.exists());
            Ok(if exists { Some(path.clone()) } else { initial_model })
        })?;
        let exists = existing_model.is_some();
        let settings = model_settings::read_settings(config, existing_model.as_deref().filter(|_| !is_directory))?;
        let type_name = if is_directory { String::new() } else { model_settings::get_type_name(&settings)? };
        let layout = CorpusLayout::new(config, &type_name)?;
        if layout.corpus.is_pipe() && job.transport.ranks() > 1 {
            return Err(Error::Other("distributed training cannot read from a pipe; use regular files".into()));
        }
        let statistics = (!layout.corpus.is_pipe()).then(|| layout.corpus.compute_statistics()).transpose()?;

        let (seed, vocabularies) = run_on_rank_zero(job.transport, || {
            let seed =
                config.seed.unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64);
            if is_directory || layout.corpus.is_idx {
                return Ok((seed, None));
            }
            let notify = |text| job.emit_event(Event::Notice(text));
            Ok((
                seed,
                Some(prepare_vocabularies(&config.data, &settings, &layout.corpus, &layout.stream_fields, notify)?),
            ))
        })?;
        let options = model_settings::build_factory_options(config, seed, layout.stream_fields.len(), vocabularies);
        // The factory creates a new model for a path that does not exist.
        let model_path =
            existing_model.unwrap_or_else(|| if is_directory { path.clone() } else { append_suffix(path, ".new.npz") });
        let description = Description { options, ..Description::new(model_path, Usage::Training) };
        let (model, source) = (job.factory.open(&description)?, job.factory.open_checkpoints(&description)?.remove(0));

        let roles = assign_field_roles(&model, layout.stream_fields.len(), &config.data)?;
        let validation = load_validation_set(&config.validation, &layout, &roles, &model)?;
        if let Some(Dataset { corpus: Corpus { split: CorpusSplit::Every(period), .. }, .. }) = &validation {
            job.emit_event(Event::Notice(format!("one line in {period} is held out for validation")));
        }
        let capacity = resolve_batch_limit(job, &source.settings, &model)?;
        let batcher = Batcher::new(&config.batching, capacity, job.thread_count);
        let encoder = create_training_encoder(&config.data, &layout, roles, &model);
        let training = Dataset { corpus: layout.corpus, statistics, encoder, batcher };
        run_on_rank_zero(job.transport, || {
            let omits_rare_characters =
                config.data.sentencepiece.character_coverage.is_some_and(|coverage| coverage < 1.0);
            let warnings = training.check_vocabulary_coverage(model.target.is_some(), omits_rare_characters)?;
            warnings.into_iter().for_each(|text| job.emit_event(Event::Warning(text)));
            Ok(())
        })?;
        Ok(Self { exists, seed, description, source, model, training, validation })
    }
}

/// Whether `model` has a classifier whose weights `source` lacks, so that they are random.
pub(crate) fn has_new_classifier_head(model: &Model, source: &Checkpoint) -> bool {
    model.training.as_ref().is_some_and(|training| training.objective == Objective::Classes)
        && model.parameters.iter().any(|parameter| !source.weights.contains(&parameter.name))
}

impl CorpusLayout {
    /// `type_name` is that of a Marian model, or else empty.
    fn new(config: &TrainConfig, type_name: &str) -> Result<Self> {
        let (data, mut files) = (&config.data, config.data.files.clone());
        if files.is_empty() {
            return Err(Error::invalid_option("train-sets", "no training files are named"));
        }
        if data.is_tsv && files.len() > 1 {
            return Err(Error::invalid_option("tsv", "it takes one training file"));
        }
        let weight_role = if data.has_token_weights { FieldRole::TokenWeights } else { FieldRole::SentenceWeight };
        let extra_inputs = [
            data.alignments.as_ref().map(|source| ("guided-alignment", source, FieldRole::Alignment)),
            data.loss_weights.as_ref().map(|source| ("data-weighting", source, weight_role)),
        ];

        let default_stream_count =
            if type_name.starts_with("lm") { 1 } else { 2 + usize::from(type_name.contains("multi-")) };
        let inferred_field_count = default_stream_count.max(data.vocabularies.len())
            + extra_inputs.iter().flatten().filter(|(_, source, _)| matches!(source, FieldSource::TsvField(_))).count();
        let tsv_field_count = data.reads_tsv().then(|| data.tsv_field_count.unwrap_or(inferred_field_count));
        let mut stream_fields = Vec::from_iter(0..tsv_field_count.unwrap_or(files.len()));
        let (mut extra_fields, mut field_count) = (Vec::new(), stream_fields.len());
        for (key, source, role) in extra_inputs.into_iter().flatten() {
            match source {
                &FieldSource::TsvField(field) => {
                    let create_error =
                        || Error::invalid_option(key, format!("field index {field} is out of range or already in use"));
                    stream_fields
                        .remove(stream_fields.iter().position(|&other| other == field).ok_or_else(create_error)?);
                    extra_fields.push((field, role));
                }
                FieldSource::File(path) => {
                    files.push(path.clone());
                    extra_fields.push((field_count, role));
                    field_count += 1;
                }
            }
        }
        let holdout_period = config.validation.holdout_period.filter(|&period| period > 1);
        let split = holdout_period.map_or(CorpusSplit::All, CorpusSplit::AllButEvery);
        let corpus =
            Corpus { files, tsv_field_count, is_idx: type_name.starts_with("mnist"), encoding: data.encoding, split };
        Ok(Self { corpus, stream_fields, extra_fields })
    }
}

/// Returns the role of each of the `stream_count` streams for the model's objective.
fn assign_field_roles(model: &Model, stream_count: usize, data: &DataConfig) -> Result<Vec<FieldRole>> {
    let create_text_field = |vocabulary: &tolka_text::Vocabulary| TextField {
        vocabulary: vocabulary.clone(),
        prefix: None,
        eos_id: None,
        sampling_alpha: 0.0,
    };
    let sources = || model.sources.iter().map(create_text_field);
    let roles: Vec<_> = match model.training.as_ref().expect("it was opened for training").objective {
        Objective::Tokens => {
            let mut texts: Vec<_> = sources().collect();
            if let Some(first) = texts.first_mut() {
                let (from, to) = (data.source_language.as_deref(), data.target_language.as_deref());
                first.prefix = Some(model.spec.languages.build_prefix(from, to)?);
            }
            let prefix = texts.first().and_then(|first| first.prefix.as_ref()?.to_target_prefix());
            let eos_id = model.spec.decoding.as_ref().map(|decoding| decoding.eos);
            texts.extend(model.target.iter().map(|target| TextField {
                eos_id,
                prefix: prefix.clone(),
                ..create_text_field(target)
            }));
            texts.into_iter().map(FieldRole::Text).collect()
        }
        Objective::Classes | Objective::MaskedLm => {
            let second =
                (stream_count == 3 && model.sources[0].pair_template().is_some()).then_some(FieldRole::SecondText);
            let classes = FieldRole::Class(model.spec.labels.iter().cloned().zip(0..).collect());
            sources().take(1).map(FieldRole::Text).chain(second).chain([classes]).collect()
        }
        Objective::Images => vec![FieldRole::Pixels(MNIST_PIXELS), FieldRole::Digit(MNIST_DIGITS)],
        Objective::Ranking { stream_count } => {
            vec![FieldRole::Text(create_text_field(&model.sources[0])); stream_count]
        }
    };
    if roles.len() != stream_count {
        let cause = format!("the model learns from {} parallel streams, but there are {stream_count}", roles.len());
        return Err(Error::invalid_option("train-sets", cause));
    }
    Ok(roles)
}

fn create_encoder(model: &Model, roles: Vec<FieldRole>, max_length: usize) -> ExampleEncoder {
    let (preprocessing, right_left) = (model.spec.preprocessing.clone(), model.spec.right_left);
    let max_length = max_length.min(model.spec.max_positions.unwrap_or(usize::MAX));
    ExampleEncoder { roles, preprocessing, right_left, max_length, truncates: true, skips_empty: false }
}

fn create_training_encoder(
    data: &DataConfig,
    layout: &CorpusLayout,
    mut roles: Vec<FieldRole>,
    model: &Model,
) -> ExampleEncoder {
    for (role, &alpha) in roles.iter_mut().zip(&data.sampling_alphas) {
        if let FieldRole::Text(text) = role {
            text.sampling_alpha = alpha as f32;
        }
    }
    let mut fields: Vec<_> =
        layout.stream_fields.iter().copied().zip(roles).chain(layout.extra_fields.clone()).collect();
    fields.sort_by_key(|&(field, _)| field);
    let roles = fields.into_iter().map(|(_, role)| role).collect();
    ExampleEncoder { truncates: data.truncates, skips_empty: true, ..create_encoder(model, roles, data.max_length) }
}

fn load_validation_set(
    config: &ValidationConfig,
    layout: &CorpusLayout,
    roles: &[FieldRole],
    model: &Model,
) -> Result<Option<Dataset>> {
    let (files, stream_count) = (config.files.clone(), roles.len());
    let corpus = match (files.len(), layout.corpus.split) {
        (0, CorpusSplit::AllButEvery(period)) if layout.extra_fields.is_empty() => {
            Corpus { split: CorpusSplit::Every(period), ..layout.corpus.clone() }
        }
        (0, _) => return Ok(None),
        (count, _) if count == stream_count || count == 1 => Corpus {
            files,
            tsv_field_count: (count < stream_count).then_some(stream_count),
            is_idx: layout.corpus.is_idx,
            encoding: layout.corpus.encoding,
            split: CorpusSplit::All,
        },
        (count, _) => {
            return Err(Error::invalid_option("valid-sets", format!("expected {stream_count} files, not {count}")));
        }
    };
    if corpus.is_pipe() {
        return Err(Error::invalid_option("valid-sets", "they are read many times, so they cannot be pipes"));
    }
    let mut encoder = create_encoder(model, roles.into(), config.max_length);
    // An empty line that training would skip is also skipped if it is held out.
    encoder.skips_empty = matches!(corpus.split, CorpusSplit::Every(_));
    let batcher = Batcher::for_validation(config.batch_size);
    let dataset = Dataset { statistics: Some(corpus.compute_statistics()?), corpus, encoder, batcher };
    // Encode the whole set now, so that errors such as an unknown class are reported before training starts.
    let mut batches = dataset.iter_batches()?;
    while batches.next_batch()?.is_some() {}
    drop(batches);
    Ok(Some(dataset))
}

/// Converts the configured batch limit to a number of examples or tokens, over all micro-batches and processes.
fn resolve_batch_limit(job: &Job<'_>, settings: &Settings, model: &Model) -> Result<BatchCapacity> {
    let config = &job.config.batching;
    Ok(match config.limit {
        BatchLimit::Examples => BatchCapacity::Examples(config.batch_size),
        BatchLimit::SourceTokens(token_count) => BatchCapacity::SourceTokens(token_count),
        BatchLimit::WorkspaceMegabytes(megabytes) => {
            let parameter_count: usize =
                model.parameters.iter().map(|parameter| parameter.shape.iter().product::<usize>()).sum();
            let bytes_per_token =
                BYTES_PER_TOKEN * parameter_count as f64 / model_settings::get_hidden_size(settings)? as f64;
            let micro_batch_tokens = ((f64::from(megabytes) * 1e6 / bytes_per_token) as usize).min(MAX_BATCH_COUNT);
            BatchCapacity::Tokens(micro_batch_tokens * config.micro_batch_count * job.transport.ranks())
        }
    })
}
