//! Converts Marian's training options, by their long names, to a [`TrainConfig`].

use std::time::Duration;

use serde::de::DeserializeOwned;
use tolka_models::Table;
use tolka_runtime::optimizer::Optimizer as Algorithm;

use super::optimization::{create_adagrad, create_adam};
use super::option_value::{NON_NEGATIVE, OptionValue};
use super::{
    BatchLimit, BatchingConfig, CheckpointingConfig, DataConfig, DecayStrategy, EarlyStoppingMode, FieldSource,
    LoggingConfig, Metric, MetricKind, OptimizerConfig, ScheduleConfig, SentencePieceConfig, ShuffleMode, SortOrder,
    TrainConfig, ValidationConfig,
};
use crate::corpus::MAX_BATCH_COUNT;
use crate::counters::Interval;
use crate::{Error, Result};

const MAX_LENGTH: usize = 1 << 20;
const MAX_TSV_FIELDS: f64 = 1024.0;
const MAX_MICRO_BATCHES: f64 = 65_536.0;
const MINUTES_PER_YEAR: f64 = 525_600.0;
const DEFAULT_WORKSPACE_MEGABYTES: f32 = 2048.0;

const SHUFFLE_MODES: [(&str, ShuffleMode); 3] =
    [("data", ShuffleMode::Examples), ("batches", ShuffleMode::Batches), ("none", ShuffleMode::None)];
const SORT_ORDERS: [(&str, SortOrder); 3] =
    [("trg", SortOrder::TargetLength), ("src", SortOrder::SourceLength), ("none", SortOrder::Input)];
const DECAY_STRATEGIES: [(&str, DecayStrategy); 5] = [
    ("epoch+stalled", DecayStrategy::EpochOrStalled),
    ("epoch", DecayStrategy::Epoch),
    ("batches", DecayStrategy::Updates),
    ("stalled", DecayStrategy::Stalled),
    ("epoch+batches", DecayStrategy::EpochOrUpdates),
];
const EARLY_STOPPING_MODES: [(&str, EarlyStoppingMode); 3] =
    [("first", EarlyStoppingMode::First), ("all", EarlyStoppingMode::All), ("any", EarlyStoppingMode::Any)];

impl TrainConfig {
    /// Creates a configuration from Marian's `options`, with Marian's defaults for the others.
    pub fn from_options(options: &Table) -> Result<Self> {
        Self::default().apply_options(options)
    }

    /// Overrides the fields that `options` sets. A null counts as absent, and an error names the key.
    ///
    /// Keys that have no field go to [`ModelConfig::settings`](super::ModelConfig::settings).
    pub fn apply_options(mut self, options: &Table) -> Result<Self> {
        let mut options = OptionReader(options.clone().into_iter().filter(|(_, value)| !value.is_null()).collect());
        options.read_with("seed", &mut self.seed, |value| Ok(Some(value.parse()?).filter(|&seed| seed != 0)))?;
        options.read("model", &mut self.model.path)?;
        options.read("initial-model", &mut self.model.initial_path)?;
        options.read_with("after", &mut self.limits.max_durations, OptionValue::parse_intervals)?;
        options.read("after-epochs", &mut self.limits.max_epochs)?;
        options.read("after-batches", &mut self.limits.max_updates)?;
        options.read_data(&mut self.data)?;
        options.read_batching(&mut self.batching)?;
        options.read_optimizer(&mut self.optimizer)?;
        options.read_schedule(&mut self.schedule)?;
        options.read_validation(&mut self.validation)?;
        options.read_checkpointing(&mut self.checkpointing)?;
        options.read_logging(&mut self.logging)?;
        self.model.settings.extend(options.0);
        Ok(self)
    }
}

/// The options that have not been read yet.
struct OptionReader(Table);

impl OptionReader {
    /// Removes the option `key`, and parses it if it was set.
    fn take<T>(&mut self, key: &'static str, parse: impl FnOnce(&OptionValue) -> Result<T>) -> Result<Option<T>> {
        self.0.remove(key).map(|value| parse(&OptionValue { key, value })).transpose()
    }

    /// Overwrites `field` if the option `key` is set.
    fn read_with<T>(
        &mut self,
        key: &'static str,
        field: &mut T,
        parse: impl FnOnce(&OptionValue) -> Result<T>,
    ) -> Result<()> {
        if let Some(value) = self.take(key, parse)? {
            *field = value;
        }
        Ok(())
    }

    fn read<T: DeserializeOwned>(&mut self, key: &'static str, field: &mut T) -> Result<()> {
        self.read_with(key, field, OptionValue::parse)
    }

    /// Like [`Self::read_with`], but an empty list counts as absent.
    fn read_non_empty<T>(
        &mut self,
        key: &'static str,
        field: &mut Vec<T>,
        parse: impl FnOnce(&OptionValue) -> Result<Vec<T>>,
    ) -> Result<()> {
        if let Some(items) = self.take(key, parse)?.filter(|items| !items.is_empty()) {
            *field = items;
        }
        Ok(())
    }

    fn read_data(&mut self, data: &mut DataConfig) -> Result<()> {
        self.read_with("train-sets", &mut data.files, OptionValue::parse_paths)?;
        self.read("tsv", &mut data.is_tsv)?;
        self.read_with("tsv-fields", &mut data.tsv_field_count, |value| {
            Ok(Some(value.parse_number(0.0..=MAX_TSV_FIELDS)? as usize).filter(|&count| count > 0))
        })?;
        self.read("encoding", &mut data.encoding)?;
        self.read("from", &mut data.source_language)?;
        self.read("to", &mut data.target_language)?;
        self.read_with("vocabs", &mut data.vocabularies, OptionValue::parse_paths)?;
        let max_line_count = data.sentencepiece.max_line_count;
        self.read_with("sentencepiece-options", &mut data.sentencepiece, |value| {
            Ok(SentencePieceConfig { max_line_count, ..parse_sentencepiece_flags(&value.parse::<String>()?) })
        })?;
        self.read("sentencepiece-max-lines", &mut data.sentencepiece.max_line_count)?;
        self.read_with("sentencepiece-alphas", &mut data.sampling_alphas, |value| value.parse_numbers(NON_NEGATIVE))?;
        self.read_with("max-length", &mut data.max_length, |value| value.parse_count(MAX_LENGTH))?;
        self.read("max-length-crop", &mut data.truncates)?;
        let reads_tsv = data.reads_tsv();
        self.read_with("guided-alignment", &mut data.alignments, |value| parse_field_source(value, reads_tsv))?;
        self.read_with("data-weighting", &mut data.loss_weights, |value| parse_field_source(value, reads_tsv))?;
        self.read_with("data-weighting-type", &mut data.has_token_weights, |value| {
            value.parse_choice(&[("sentence", false), ("word", true)])
        })
    }

    fn read_batching(&mut self, batching: &mut BatchingConfig) -> Result<()> {
        self.read_with("mini-batch", &mut batching.batch_size, |value| value.parse_count(MAX_BATCH_COUNT))?;
        self.read_with("mini-batch-words", &mut batching.limit, |value| {
            Ok(match value.parse()? {
                0 => BatchLimit::Examples,
                token_count => BatchLimit::SourceTokens(token_count),
            })
        })?;
        // In Marian, a negative `workspace` is the GPU memory to leave free.
        let workspace = self.take("workspace", OptionValue::parse::<f32>)?.filter(|&megabytes| megabytes > 0.0);
        if self.take("mini-batch-fit", OptionValue::parse)? == Some(true) {
            batching.limit = BatchLimit::WorkspaceMegabytes(workspace.unwrap_or(DEFAULT_WORKSPACE_MEGABYTES));
        }
        self.read_with("maxi-batch", &mut batching.sort_window, |value| value.parse_count(MAX_BATCH_COUNT))?;
        self.read_with("maxi-batch-sort", &mut batching.sort_order, |value| value.parse_choice(&SORT_ORDERS))?;
        self.read_with("shuffle", &mut batching.shuffle, |value| value.parse_choice(&SHUFFLE_MODES))?;
        if self.take("no-shuffle", OptionValue::parse)? == Some(true) {
            batching.shuffle = ShuffleMode::None;
        }
        self.read_with("tempdir", &mut batching.temporary_directory, OptionValue::parse_optional_path)?;
        self.read_with("optimizer-delay", &mut batching.micro_batch_count, |value| {
            Ok((value.parse_number(0.0..=MAX_MICRO_BATCHES)?.ceil() as usize).max(1))
        })
    }

    fn read_optimizer(&mut self, optimizer: &mut OptimizerConfig) -> Result<()> {
        self.read_algorithm(&mut optimizer.algorithm)?;
        self.read_with("clip-norm", &mut optimizer.max_gradient_norm, OptionValue::parse_non_negative)?;
        self.read("normalize-gradient", &mut optimizer.normalizes_gradient)?;
        self.read_with("exponential-smoothing", &mut optimizer.ema_rate, |value| value.parse_number(0.0..=1.0))?;
        self.read_with("quantize-bits", &mut optimizer.quantization_bits, |value| match value.parse::<u64>()? {
            0 => Ok(None),
            bits @ 2..=24 => Ok(Some(bits as u32)),
            _ => Err(value.create_error("expected 0, or 2 to 24")),
        })?;
        self.read("embedding-fix-src", &mut optimizer.freezes_source_embeddings)?;
        self.read("embedding-fix-trg", &mut optimizer.freezes_target_embeddings)
    }

    /// Naming the current algorithm keeps its hyperparameters, and naming another selects that one's defaults.
    fn read_algorithm(&mut self, algorithm: &mut Algorithm) -> Result<()> {
        let choices = [("adam", create_adam(&[])), ("sgd", Algorithm::Sgd), ("adagrad", create_adagrad(&[]))];
        if let Some(choice) = self.take("optimizer", |value| value.parse_choice(&choices))?
            && std::mem::discriminant(&choice) != std::mem::discriminant(algorithm)
        {
            *algorithm = choice;
        }
        let key = "optimizer-params";
        if let Some(parameters) = self.take(key, |value| value.parse_numbers(NON_NEGATIVE))? {
            *algorithm = match algorithm {
                Algorithm::Adam { .. } => create_adam(&parameters),
                Algorithm::Adagrad { .. } => create_adagrad(&parameters),
                Algorithm::Sgd => Algorithm::Sgd,
            };
        }
        match *algorithm {
            Algorithm::Adam { beta1, beta2, epsilon, .. } if beta1.max(beta2) >= 1.0 || epsilon == 0.0 => {
                Err(Error::invalid_option(key, "Adam needs betas below 1 and an epsilon above 0"))
            }
            _ => Ok(()),
        }
    }

    fn read_schedule(&mut self, schedule: &mut ScheduleConfig) -> Result<()> {
        self.read_with("learn-rate", &mut schedule.learning_rate, OptionValue::parse_non_negative)?;
        self.read_with("lr-warmup", &mut schedule.warmup, OptionValue::parse_interval)?;
        self.read_with("lr-warmup-start-rate", &mut schedule.warmup_start_rate, OptionValue::parse_non_negative)?;
        self.read("lr-warmup-cycle", &mut schedule.warms_up_in_cycles)?;
        self.read_with("lr-decay-inv-sqrt", &mut schedule.inverse_sqrt_decay, parse_inverse_sqrt_decay)?;
        let decay = &mut schedule.step_decay;
        self.read_with("lr-decay", &mut decay.factor, OptionValue::parse_non_negative)?;
        self.read_with("lr-decay-strategy", &mut decay.strategy, |value| value.parse_choice(&DECAY_STRATEGIES))?;
        self.read_non_empty("lr-decay-start", &mut decay.start_thresholds, |value| {
            Ok(value.parse_numbers(NON_NEGATIVE)?.into_iter().map(|threshold| threshold as u64).collect())
        })?;
        self.read("lr-decay-freq", &mut decay.period)?;
        self.read("lr-decay-repeat-warmup", &mut decay.repeats_warmup)?;
        self.read("lr-decay-reset-optimizer", &mut decay.resets_optimizer)
    }

    fn read_validation(&mut self, validation: &mut ValidationConfig) -> Result<()> {
        self.read_with("valid-sets", &mut validation.files, OptionValue::parse_paths)?;
        self.read("valid-every", &mut validation.holdout_period)?;
        self.read_non_empty("valid-freq", &mut validation.intervals, OptionValue::parse_intervals)?;
        self.read_non_empty("valid-metrics", &mut validation.metrics, |value| {
            let choices = Metric::ALL.map(|metric| (metric.name, metric));
            value.parse_strings()?.iter().map(|name| value.find_choice(name, &choices)).collect()
        })?;
        self.read_with("valid-mini-batch", &mut validation.batch_size, |value| value.parse_count(MAX_BATCH_COUNT))?;
        self.read_with("valid-max-length", &mut validation.max_length, |value| value.parse_count(MAX_LENGTH))?;
        self.read_with("valid-script-path", &mut validation.script, OptionValue::parse_optional_string)?;
        self.read_with("valid-script-args", &mut validation.script_arguments, OptionValue::parse_strings)?;
        self.read_with("valid-translation-output", &mut validation.output_pattern, OptionValue::parse_optional_string)?;
        let stopping = &mut validation.early_stopping;
        self.read("early-stopping", &mut stopping.max_stall_count)?;
        self.read_with("early-stopping-on", &mut stopping.mode, |value| value.parse_choice(&EARLY_STOPPING_MODES))?;
        self.read_with("early-stopping-epsilon", &mut stopping.min_improvements, |value| {
            value.parse_numbers(NON_NEGATIVE)
        })
    }

    fn read_checkpointing(&mut self, checkpointing: &mut CheckpointingConfig) -> Result<()> {
        self.read_non_empty("save-freq", &mut checkpointing.intervals, OptionValue::parse_intervals)?;
        self.read_with("save-minutes", &mut checkpointing.max_delay, |value| {
            let minutes = value.parse_number(0.0..=MINUTES_PER_YEAR)?;
            Ok((minutes > 0.0).then(|| Duration::from_secs_f64(minutes * 60.0)))
        })?;
        self.read_with("overwrite", &mut checkpointing.keeps_copies, |value| Ok(!value.parse::<bool>()?))?;
        self.read("keep-best", &mut checkpointing.keeps_best_per_metric)?;
        self.read("keep-only-best", &mut checkpointing.keeps_only_best)?;
        let resume = &mut checkpointing.resume;
        self.read("no-reload", &mut resume.ignores_model)?;
        self.read("resume-without-model", &mut resume.allows_missing_model)?;
        self.read("require-same-corpus", &mut resume.requires_same_corpus)?;
        self.read("no-optimizer-reload", &mut resume.resets_optimizer)?;
        self.read("no-restore-corpus", &mut resume.resets_corpus_position)?;
        self.read("valid-reset-all", &mut resume.resets_best_results)?;
        self.read("valid-reset-stalled", &mut resume.resets_stall_counts)?;
        self.read("lr-warmup-at-reload", &mut resume.repeats_warmup)
    }

    fn read_logging(&mut self, logging: &mut LoggingConfig) -> Result<()> {
        self.read_with("disp-freq", &mut logging.interval, OptionValue::parse_interval)?;
        self.read("disp-first", &mut logging.initial_report_count)?;
        self.read_with("cost-type", &mut logging.loss_reduction, |value| {
            let losses = Metric::ALL.into_iter().filter_map(|metric| match metric.kind {
                MetricKind::Loss(reduction) => Some((metric.name, reduction)),
                _ => None,
            });
            value.parse_choice(&Vec::from_iter(losses))
        })?;
        self.read("disp-label-counts", &mut logging.shows_label_counts)?;
        self.read("lr-report", &mut logging.shows_learning_rate)?;
        self.read_with("tensorboard", &mut logging.tensorboard_directory, OptionValue::parse_optional_path)
    }
}

/// Parses a file name, or a field index if the corpus is TSV.
fn parse_field_source(value: &OptionValue, reads_tsv: bool) -> Result<Option<FieldSource>> {
    Ok(value.parse_strings()?.pop().filter(|name| name != "none").map(|name| match name.parse() {
        Ok(index) if reads_tsv => FieldSource::TsvField(index),
        _ => FieldSource::File(name.into()),
    }))
}

fn parse_inverse_sqrt_decay(value: &OptionValue) -> Result<Option<(Interval, Interval)>> {
    let (scale, start) = match value.parse_intervals()?[..] {
        [] => return Ok(None),
        [scale] => (scale, scale),
        [scale, start] if scale.unit == start.unit => (scale, start),
        _ => return Err(value.create_error("expected one or two intervals in the same unit")),
    };
    Ok(scale.is_enabled().then_some((scale, start)))
}

/// Parses the flags of `spm_train`.
fn parse_sentencepiece_flags(flags: &str) -> SentencePieceConfig {
    let mut config = SentencePieceConfig::default();
    for flag in flags.split_whitespace() {
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        match (name.trim_start_matches('-'), value, value.parse()) {
            ("character_coverage", _, Ok(coverage @ 0.5..=1.0)) => config.character_coverage = Some(coverage),
            ("byte_fallback", "true" | "false", _) => config.byte_fallback = value == "true",
            ("split_digits", "true" | "false", _) => config.split_digits = value == "true",
            ("user_defined_symbols", ..) => {
                config.user_symbols = value.split(',').filter(|symbol| !symbol.is_empty()).map(String::from).collect();
            }
            ("model_type", "unigram", _) | ("hard_vocab_limit" | "num_threads", ..) => {}
            _ => config.unsupported_flags.push(flag.into()),
        }
    }
    config
}
