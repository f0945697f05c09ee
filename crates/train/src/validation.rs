//! Evaluates a model on the validation set, and implements early stopping.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;

use tolka_formats::write_file;
use tolka_graph::Tensor;
use tolka_models::{Description, Model, Objective, Usage};
use tolka_text::{Bleu, Chrf, Vocabulary};

use crate::config::{EarlyStoppingConfig, EarlyStoppingMode, Metric, MetricKind, ValidationConfig};
use crate::corpus::{CorpusStatistics, Dataset, derive_rng};
use crate::error::WithPath;
use crate::export::{CopyPurpose, ModelExporter};
use crate::progress::{BestResult, LossSums, TrainingProgress};
use crate::trainable_model::TrainableModel;
use crate::{Error, Job, Result};

pub(crate) struct Validator<'a> {
    config: &'a ValidationConfig,
    dataset: Dataset,
    /// The description of the model that is being trained.
    description: Description,
    target_vocabulary: Option<Vocabulary>,
    /// The shell command of the validation script, with its arguments.
    script: String,
}

/// The model state to validate.
pub(crate) struct ValidationInput<'a> {
    pub model: &'a mut TrainableModel,
    pub exporter: &'a ModelExporter,
    pub weights: &'a [(String, Tensor)],
    pub progress: &'a TrainingProgress,
}

struct TranslatedLine {
    line: u64,
    text: String,
    reference: String,
}

impl<'a> Validator<'a> {
    pub fn new(
        config: &'a ValidationConfig,
        dataset: Dataset,
        model: &Model,
        description: Description,
    ) -> Result<Self> {
        let script = Vec::from_iter(config.script.iter().chain(&config.script_arguments).cloned()).join(" ");
        let objective = model.training.as_ref().expect("it was opened for training").objective;
        for &Metric { name, kind } in &config.metrics {
            let requirement = match kind {
                MetricKind::ModelScript if script.is_empty() => "`valid-script-path`",
                MetricKind::MaskedTokenAccuracy if objective != Objective::MaskedLm => "masked tokens",
                MetricKind::Accuracy if matches!(objective, Objective::Ranking { .. }) => "labels",
                _ if kind.needs_translations() && (model.target.is_none() || model.sources.is_empty()) => {
                    "translations"
                }
                _ => continue,
            };
            return Err(Error::invalid_option("valid-metrics", format!("{name} needs {requirement}")));
        }
        Ok(Self { config, dataset, description, target_vocabulary: model.target.clone(), script })
    }

    /// The statistics that identify the validation set.
    pub fn statistics(&self) -> Option<CorpusStatistics> {
        self.dataset.statistics
    }

    /// Whether the early stopping condition is met.
    pub fn should_stop_early(&self, best_results: &BTreeMap<String, BestResult>) -> bool {
        let EarlyStoppingConfig { max_stall_count, mode, .. } = self.config.early_stopping;
        let has_stalled =
            |metric: &Metric| best_results.get(metric.name).is_some_and(|best| best.stalled >= max_stall_count);
        max_stall_count > 0
            && match mode {
                EarlyStoppingMode::First => has_stalled(&self.config.metrics[0]),
                EarlyStoppingMode::All => self.config.metrics.iter().all(has_stalled),
                EarlyStoppingMode::Any => self.config.metrics.iter().any(has_stalled),
            }
    }

    /// Returns the best result and stall count of the metric at `metric_index` after it measured `value`.
    fn update_best(&self, metric_index: usize, value: f64, previous: Option<BestResult>) -> BestResult {
        let min_improvements = &self.config.early_stopping.min_improvements;
        let min_improvement = min_improvements.get(metric_index).or(min_improvements.last()).copied().unwrap_or(0.0);
        let sign = self.config.metrics[metric_index].kind.get_sign();
        // The JSON state of a checkpoint cannot represent NaN or infinity.
        let value = if value.is_finite() { value } else { -sign * f64::from(f32::MAX) };
        match previous {
            Some(best) if sign * (value - best.last_best) <= min_improvement => {
                BestResult { stalled: best.stalled + 1, ..best }
            }
            _ => BestResult { last_best: value, stalled: 0 },
        }
    }

    /// Records the value of each metric in `progress`, and returns each best result so far. That is the base model's
    /// until an update has reached its value.
    pub fn record_values(&self, values: &[f64], progress: &mut TrainingProgress) -> Vec<BestResult> {
        let TrainingProgress { counters, best_results, base_results, .. } = progress;
        let pairs = || self.config.metrics.iter().zip(values);
        // An update with a learning rate of 0, such as the first of the warm-up, leaves the base model unchanged.
        let is_unchanged =
            pairs().all(|(metric, &value)| base_results.get(metric.name).is_some_and(|base| base.last_best == value));
        let record_value = |(metric_index, (&Metric { name, kind }, &value)): (usize, (&Metric, &f64))| {
            let best = self.update_best(metric_index, value, best_results.get(name).copied());
            if counters.updates == 0 {
                base_results.insert(name.into(), best);
                return best;
            }
            best_results.insert(name.into(), best);
            match base_results.get_mut(name) {
                Some(base) if is_unchanged || kind.is_worse(best.last_best, base.last_best) => {
                    base.stalled += 1;
                    *base
                }
                _ => best,
            }
        };
        pairs().enumerate().map(record_value).collect()
    }

    /// Returns the value of each metric.
    pub fn compute_metrics(&self, job: &Job<'_>, mut input: ValidationInput<'_>) -> Result<Vec<f64>> {
        let any_metric = |test: fn(MetricKind) -> bool| self.config.metrics.iter().any(|metric| test(metric.kind));
        let needs_scoring = any_metric(|kind| {
            matches!(kind, MetricKind::Loss(_) | MetricKind::Accuracy | MetricKind::MaskedTokenAccuracy)
        });
        let (loss_sums, counts) =
            needs_scoring.then(|| self.compute_losses(&mut input)).transpose()?.unwrap_or_default();
        let (needs_translations, runs_script) =
            (any_metric(MetricKind::needs_translations), any_metric(|kind| kind == MetricKind::ModelScript));
        let ValidationInput { exporter, weights, progress, .. } = input;
        let saved = (needs_translations || runs_script)
            .then(|| exporter.save_copy(CopyPurpose::Validation, weights))
            .transpose()?;
        let translations = saved.as_deref().filter(|_| needs_translations).map(|model| self.translate_set(job, model));
        if let Some(model) = saved.filter(|_| !runs_script) {
            exporter.remove_copy(&model)?;
        }
        let translations = translations.transpose()?;

        let temporary_file = tempfile::NamedTempFile::new().with_path(&std::env::temp_dir())?;
        let file = self.format_output_path(progress).unwrap_or_else(|| temporary_file.path().into());
        if let Some(translations) = &translations {
            write_file(&file, self.format_translations(translations).as_bytes())?;
        }
        let pairs = || translations.iter().flatten().map(|pair| (&*pair.text, &*pair.reference));
        let compute_accuracy = |input: &str| counts[&format!("correct:{input}")] / counts[&format!("count:{input}")];
        let compute_value = |metric: &Metric| {
            let (mut bleu, mut chrf) = (Bleu::default(), Chrf::default());
            Ok(match metric.kind {
                MetricKind::Loss(reduction) => loss_sums.reduce(reduction),
                MetricKind::Accuracy => compute_accuracy("labels"),
                MetricKind::MaskedTokenAccuracy => compute_accuracy("masked_labels"),
                MetricKind::Bleu => {
                    pairs().for_each(|(text, reference)| bleu.add(text, reference));
                    bleu.score()
                }
                MetricKind::SegmentedBleu => {
                    let ids =
                        |text| self.target_vocabulary.as_ref().map(|target| target.encode(text)).unwrap_or_default();
                    pairs().for_each(|(text, reference)| bleu.add_tokens(&ids(text), &ids(reference)));
                    bleu.score()
                }
                MetricKind::Chrf => {
                    pairs().for_each(|(text, reference)| chrf.add(text, reference));
                    chrf.score()
                }
                MetricKind::TranslationScript if self.script.is_empty() => 0.0,
                MetricKind::TranslationScript => self.run_script(job, Some(&file))?,
                MetricKind::ModelScript => self.run_script(job, None)?,
            })
        };
        self.config.metrics.iter().map(compute_value).collect()
    }

    fn compute_losses(&self, input: &mut ValidationInput<'_>) -> Result<(LossSums, BTreeMap<String, f64>)> {
        let (mut loss_sums, mut counts) = (LossSums::default(), BTreeMap::new());
        let mut batches = self.dataset.iter_batches()?;
        while let Some(examples) = batches.next_batch()? {
            // The same tokens are masked in every validation, so that the results are comparable.
            let batch = input.model.input_builder.build_batch(&examples, derive_rng(&[loss_sums.example_count]));
            let batch_loss = input.model.state.compute_validation_loss(&batch)?;
            loss_sums += LossSums {
                loss: batch_loss.loss,
                count: batch_loss.label_count,
                example_count: examples.len() as u64,
                label_count: 0,
            };
            batch_loss.other_outputs.into_iter().for_each(|(name, value)| *counts.entry(name).or_default() += value);
        }
        Ok((loss_sums, counts))
    }

    fn translate_set(&self, job: &Job<'_>, model: &Path) -> Result<Vec<TranslatedLine>> {
        let records = self.dataset.corpus.read_records()?.collect::<Result<Vec<_>>>()?;
        let last_field = self.dataset.corpus.field_count() - 1;
        let sources =
            records.iter().map(|record| (0..last_field).map(|field| record.text(field)).collect::<Vec<_>>().join("\t"));
        let description =
            Description { models: vec![model.into()], usage: Usage::Translation, ..self.description.clone() };
        let texts = (job.translate)(&description, &sources.collect::<Vec<_>>())?;
        let pairs = records.iter().zip(texts);
        Ok(pairs
            .map(|(record, text)| TranslatedLine { line: record.line, text, reference: record.text(last_field).into() })
            .collect())
    }

    /// Formats each translation at the line number of its source.
    fn format_translations(&self, translations: &[TranslatedLine]) -> String {
        let previous = [0].into_iter().chain(translations.iter().map(|pair| pair.line));
        let line = |(pair, previous): (&TranslatedLine, u64)| {
            "\n".repeat((pair.line - previous - 1) as usize) + &pair.text + "\n"
        };
        translations.iter().zip(previous).map(line).collect()
    }

    fn format_output_path(&self, TrainingProgress { counters, epoch, .. }: &TrainingProgress) -> Option<PathBuf> {
        let fields = [
            ("{E}", counters.epochs + 1),
            ("{U}", counters.updates),
            ("{B}", epoch.batch_count),
            ("{T}", counters.labels),
        ];
        let pattern = self.config.output_pattern.clone()?;
        Some(fields.iter().fold(pattern, |path, (name, value)| path.replace(name, &value.to_string())).into())
    }

    /// Runs the validation script, and parses the number at the start of its output.
    fn run_script(&self, job: &Job<'_>, file: Option<&Path>) -> Result<f64> {
        let create_error = |cause: String| Error::Other(format!("the validation script `{}` {cause}", self.script));
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("{} \"$@\"", self.script), "sh"])
            .args(file)
            .stdin(Stdio::null())
            .stderr(Stdio::inherit());
        let output = shell.output().map_err(|cause| create_error(format!("cannot start: {cause}")))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        match stdout.split_whitespace().next().and_then(|word| word.parse::<f64>().ok()) {
            // Ctrl-C also terminates the script. The validation remains pending.
            _ if !output.status.success() && job.stop.load(Ordering::Relaxed) => Err(Error::Interrupted),
            _ if !output.status.success() => Err(create_error(format!("failed with {}", output.status))),
            Some(value) if value.is_finite() => Ok(value),
            _ => Err(create_error(format!("printed {:?}, which is not a number", stdout.trim()))),
        }
    }
}

impl MetricKind {
    /// Returns 1 if higher values are better, and otherwise -1.
    fn get_sign(self) -> f64 {
        if matches!(self, Self::Loss(_)) { -1.0 } else { 1.0 }
    }

    pub(crate) fn is_worse(self, value: f64, reference: f64) -> bool {
        self.get_sign() * (value - reference) < 0.0
    }

    fn needs_translations(self) -> bool {
        matches!(self, Self::Bleu | Self::SegmentedBleu | Self::Chrf | Self::TranslationScript)
    }
}
