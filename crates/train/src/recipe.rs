//! A recommended [`TrainConfig`], derived from only the corpus files and an output directory.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tolka_models::Factory;
use tolka_runtime::optimizer::Optimizer as Algorithm;

use crate::base_model::{BaseModel, BaseModelCopy, FineTuningTask, SOURCE_AND_TARGET};
use crate::config::{
    BatchLimit, CheckpointingConfig, DataConfig, EarlyStoppingConfig, LoggingConfig, LossReduction, Metric,
    ModelConfig, ResumeConfig, ValidationConfig,
};
use crate::corpus::Corpus;
use crate::files::into_table;
use crate::output_directory::{self, DirectoryLock, EVENTS_DIRECTORY, InitialFiles, ModelOrigin, ReplacementPolicy};
use crate::transport::run_on_rank_zero;
use crate::{Error, Interval, Result, TrainConfig, Transport};

const MODEL_FILE: &str = "model.npz";
const VOCABULARY_FILE: &str = "vocab.spm";
/// The approximate number of lines that are held out if no validation set is given.
const HOLDOUT_LINE_COUNT: u64 = 1000;
/// At most one in this many lines is held out.
const MIN_HOLDOUT_PERIOD: u64 = 30;
/// No lines are held out of a corpus with fewer lines than this.
const MIN_LINES_FOR_HOLDOUT: u64 = 1000;

/// The training data, base model and output directory of a run with default options.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// Parallel files, or one whose fields are separated by tabs. Labels come last.
    pub files: Vec<PathBuf>,
    /// The validation files, in the same format. If there are none, some training lines are held out.
    pub validation: Vec<PathBuf>,
    /// The encoding of those files, unless they are UTF-8 or have a byte order mark.
    pub encoding: Option<tolka_text::Encoding>,
    /// The output directory, which opens as a model. A training run that it already holds is resumed.
    pub output: PathBuf,
    /// The model to fine-tune. Without one, a transformer is trained from scratch, in a size that suits the corpus.
    pub base: Option<PathBuf>,
    /// Whether an encoder is trained to give matching texts similar embeddings, instead of as a classifier.
    pub embeds: bool,
    /// Whether to continue on a changed corpus, and to move conflicting files in `output` to `previous-N`.
    pub force: bool,
}

/// The dimensions and hyperparameters of a new transformer.
struct ModelPreset {
    /// The minimum corpus size for this preset.
    min_line_count: u64,
    vocab_size: u32,
    hidden_size: u32,
    layer_counts: [u32; 2],
    batch_tokens: u64,
    learning_rate: f64,
    warmup_updates: u64,
    epoch_count: u64,
}

const MODEL_PRESETS: [ModelPreset; 3] = [
    ModelPreset {
        min_line_count: 2_000_000,
        vocab_size: 32_000,
        hidden_size: 512,
        layer_counts: [6, 6],
        batch_tokens: 16_000,
        learning_rate: 5e-4,
        warmup_updates: 8000,
        epoch_count: 10,
    },
    ModelPreset {
        min_line_count: 200_000,
        vocab_size: 16_000,
        hidden_size: 384,
        layer_counts: [6, 2],
        batch_tokens: 4000,
        learning_rate: 7e-4,
        warmup_updates: 3000,
        epoch_count: 15,
    },
    ModelPreset {
        min_line_count: 0,
        vocab_size: 4000,
        hidden_size: 256,
        layer_counts: [3, 2],
        batch_tokens: 1000,
        learning_rate: 1e-3,
        warmup_updates: 600,
        epoch_count: 20,
    },
];
/// Larger batches are split into micro-batches of at most this many tokens, which bounds memory use.
const MICRO_BATCH_TOKENS: u64 = 2000;
const TRANSLATION_METRICS: &[Metric] = &[Metric::CHRF, Metric::BLEU, Metric::CROSS_ENTROPY_PER_LABEL];

impl Recipe {
    /// Prepares the output directory, and returns the config of a [`Job`](crate::Job).
    pub fn prepare_config(&self, factory: &Factory, transport: &dyn Transport) -> Result<TrainConfig> {
        let (line_count, tsv_field_count, base_copy) = run_on_rank_zero(transport, || {
            let base = self.base.as_deref().map(|path| BaseModel::open(factory, path, self.embeds)).transpose()?;
            let corpus = self.open_corpus(base.as_ref())?;
            let line_count = corpus.compute_statistics()?.record_count;
            self.prepare_output_directory(base.as_ref(), &corpus)?;
            Ok((line_count, corpus.tsv_field_count, base.map(|base| base.describe_copy(&self.output)).transpose()?))
        })?;
        let mut config = self.build_common_config(line_count, tsv_field_count);
        match base_copy {
            None => self.configure_new_model(&mut config, line_count),
            Some(base_copy) => configure_fine_tuning(&mut config, base_copy, line_count),
        }
        Ok(config)
    }

    /// Locks the output directory against other training runs. Only rank 0 gets the lock.
    pub fn lock_output(&self, transport: &dyn Transport) -> Result<Option<DirectoryLock>> {
        let mut acquired_lock = None;
        run_on_rank_zero(transport, || DirectoryLock::acquire(&self.output).map(|lock| acquired_lock = Some(lock)))?;
        Ok(acquired_lock)
    }

    /// Removes the files that [`Self::prepare_config`] created, unless an update has been saved. Hold the lock of
    /// [`Self::lock_output`] while calling it.
    pub fn discard_if_untrained(&self) -> Result<()> {
        output_directory::discard_if_untrained(&self.output)
    }

    /// Returns what training from scratch and fine-tuning have in common.
    fn build_common_config(&self, line_count: u64, tsv_field_count: Option<usize>) -> TrainConfig {
        let holds_out = self.validation.is_empty() && line_count >= MIN_LINES_FOR_HOLDOUT;
        TrainConfig {
            seed: Some(1),
            model: ModelConfig {
                settings: into_table(json!({ "beam-size": 4, "normalize": 1 })),
                saves_languages: true,
                ..ModelConfig::default()
            },
            data: DataConfig {
                files: self.files.clone(),
                is_tsv: tsv_field_count.is_some(),
                tsv_field_count,
                encoding: self.encoding,
                max_length: 256,
                ..DataConfig::default()
            },
            validation: ValidationConfig {
                files: self.validation.clone(),
                holdout_period: holds_out.then(|| compute_holdout_period(line_count)),
                intervals: vec![Interval::from_epochs(1), Interval::from_updates(2000)],
                early_stopping: EarlyStoppingConfig { max_stall_count: 5, ..EarlyStoppingConfig::default() },
                ..ValidationConfig::default()
            },
            checkpointing: CheckpointingConfig {
                intervals: vec![Interval::from_epochs(1)],
                max_delay: Some(Duration::from_mins(10)),
                keeps_copies: false,
                keeps_best_per_metric: false,
                keeps_only_best: true,
                resume: ResumeConfig {
                    allows_missing_model: true,
                    requires_same_corpus: !self.force,
                    ..ResumeConfig::default()
                },
            },
            logging: LoggingConfig {
                interval: Interval::from_updates(50),
                loss_reduction: LossReduction::PerLabel,
                tensorboard_directory: Some(self.output.join(EVENTS_DIRECTORY)),
                ..LoggingConfig::default()
            },
            ..TrainConfig::default()
        }
    }

    /// Opens the corpus. The field count of a single file is that of its first line, unless the model reads only one
    /// field.
    fn open_corpus(&self, base: Option<&BaseModel>) -> Result<Corpus> {
        let mut corpus = Corpus { files: self.files.clone(), encoding: self.encoding, ..Corpus::default() };
        if self.files.is_empty() || corpus.is_pipe() {
            return Err(Error::Other(
                "name the files to train on; they are read many times, so they cannot be pipes".into(),
            ));
        }
        let (field_counts, field_description) = base.map_or(SOURCE_AND_TARGET, BaseModel::get_expected_fields);
        let create_error = |actual: String| {
            Error::Other(format!(
                "the model learns from {field_description}, as parallel files or separated by tabs, but {actual}"
            ))
        };
        if self.files.len() == 1 && !field_counts.contains(&1) {
            let Some(first) = corpus.read_records()?.next().transpose()? else { return Ok(corpus) };
            let tab_count = first.text(0).matches('\t').count();
            if !field_counts.contains(&(tab_count + 1)) {
                return Err(create_error(format!(
                    "line {} of {} has {tab_count} tabs",
                    first.line,
                    self.files[0].display()
                )));
            }
            corpus.tsv_field_count = Some(tab_count + 1);
        } else if !field_counts.contains(&self.files.len()) {
            return Err(create_error(format!("{} files were given", self.files.len())));
        }
        Ok(corpus)
    }

    fn prepare_output_directory(&self, base: Option<&BaseModel>, corpus: &Corpus) -> Result<()> {
        let inputs = [&self.files[..], &self.validation].concat();
        let model_files = base.map(BaseModel::list_files).unwrap_or_default();
        let policy = ReplacementPolicy { force: self.force, inputs, model_files };
        match base {
            Some(base) => output_directory::prepare_directory(&self.output, &base.compute_origin()?, &policy, || {
                base.build_initial_files(corpus)
            }),
            None => {
                let origin = ModelOrigin { name: "scratch".into(), fingerprint: 0, weights: MODEL_FILE };
                output_directory::prepare_directory(&self.output, &origin, &policy, || {
                    Ok(InitialFiles { generated_files: vec![VOCABULARY_FILE.into()], ..InitialFiles::default() })
                })
            }
        }
    }

    fn configure_new_model(&self, config: &mut TrainConfig, line_count: u64) {
        let preset = MODEL_PRESETS.iter().find(|preset| line_count >= preset.min_line_count);
        let preset = preset.expect("the last preset has no minimum");
        let ModelPreset { vocab_size, hidden_size, layer_counts, .. } = *preset;
        config.model.path = self.output.join(MODEL_FILE);
        config.model.settings.extend(into_table(json!({
            "type": "transformer", "dim-vocabs": [vocab_size, vocab_size], "dim-emb": hidden_size,
            "transformer-heads": hidden_size / 64, "transformer-dim-ffn": 4 * hidden_size,
            "enc-depth": layer_counts[0], "dec-depth": layer_counts[1], "tied-embeddings-all": true,
            "transformer-dropout": 0.1, "label-smoothing": 0.1,
        })));
        config.data.vocabularies = vec![self.output.join(VOCABULARY_FILE)];
        config.data.sentencepiece.character_coverage = Some(0.9999);

        // A tiny corpus would be exhausted before the warm-up ends.
        let batch_tokens = preset.batch_tokens.min(line_count.max(200));
        let warmup = Interval::from_updates(preset.warmup_updates.min(line_count / 5).max(20));
        config.batching.limit = BatchLimit::SourceTokens(batch_tokens as usize);
        config.batching.micro_batch_count = batch_tokens.div_ceil(MICRO_BATCH_TOKENS) as usize;
        config.batching.sort_window = batch_tokens.max(1000) as usize / 10;
        config.optimizer.algorithm = Algorithm::Adam { beta1: 0.9, beta2: 0.98, epsilon: 1e-9, weight_decay: 0.0 };
        config.optimizer.max_gradient_norm = 0.0;
        config.optimizer.ema_rate = 1.0 / batch_tokens.max(1000) as f64;
        config.schedule.learning_rate = preset.learning_rate;
        config.schedule.warmup = warmup;
        config.schedule.inverse_sqrt_decay = Some((warmup, warmup));
        config.limits.max_epochs = preset.epoch_count;
        config.validation.metrics = TRANSLATION_METRICS.into();
    }
}

/// Returns the period n such that every n-th line of a corpus of `line_count` lines is held out.
pub(crate) fn compute_holdout_period(line_count: u64) -> u64 {
    (line_count / HOLDOUT_LINE_COUNT).max(MIN_HOLDOUT_PERIOD)
}

/// Configures AdamW with a small learning rate, as in the examples of transformers.
fn configure_fine_tuning(config: &mut TrainConfig, base_copy: BaseModelCopy, line_count: u64) {
    let BaseModelCopy { task, path, initial_path, vocabularies, settings } = base_copy;
    config.model.path = path;
    config.model.initial_path = Some(initial_path);
    config.model.settings.extend(settings);
    config.data.vocabularies = vocabularies;
    config.data.truncates = task != FineTuningTask::Translation;

    let (learning_rate, batch_size, metrics): (_, usize, &[Metric]) = match task {
        FineTuningTask::Translation => (2e-4, 32, TRANSLATION_METRICS),
        FineTuningTask::Classification => (5e-5, 16, &[Metric::ACCURACY, Metric::CROSS_ENTROPY_PER_LABEL]),
        FineTuningTask::Embedding | FineTuningTask::LanguageModeling => (3e-5, 16, &[Metric::CROSS_ENTROPY_PER_LABEL]),
    };
    let warmup_updates = (line_count / batch_size as u64 / 10).clamp(2, 500);
    let decay_scale = Interval::from_updates(10 * warmup_updates);
    config.batching.batch_size = batch_size;
    config.optimizer.algorithm = Algorithm::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay: 0.01 };
    config.optimizer.normalizes_gradient = true;
    config.schedule.learning_rate = learning_rate;
    config.schedule.warmup = Interval::from_updates(warmup_updates);
    config.schedule.inverse_sqrt_decay = Some((decay_scale, decay_scale));
    config.limits.max_epochs = 3;
    config.validation.metrics = metrics.into();
    config.validation.validates_base_model = true;
}
