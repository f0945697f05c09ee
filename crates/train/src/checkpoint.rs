//! Checkpoints. One file, `MODEL.optimizer.npz`, holds all the state that resuming needs, and is replaced atomically.
//!
//! Its arrays have Marian's layout, so either program can resume the other's checkpoint. tolka's own state is an
//! additional entry. Marian stores its counters in `MODEL.progress.yml`, which is also written, and is read only if
//! that entry is absent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tolka_formats::{Package, Packing, Weights, write_weights};
use tolka_graph::{DType, Tensor};
use tolka_runtime::training_state::StateArray;

use crate::counters::TrainingCounters;
use crate::files::{append_suffix, into_table, write_yaml};
use crate::optimizer::Optimizer;
use crate::progress::{BestResult, TrainingProgress};
use crate::schedule::ScheduleState;
use crate::trainable_model::TrainableModel;
use crate::{Error, Result};

/// The checkpoint format version. Increment it whenever the meaning of a checkpoint changes.
const VERSION: u64 = 1;
const STATE_KEY: &str = "special:tolka.json";
const WEIGHTS_KEY: &str = "master_parameters";
const BIAS_CORRECTIONS_KEY: &str = "adam_denoms";

pub(crate) struct TrainingCheckpoint {
    pub path: PathBuf,
    pub progress_path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct CheckpointState {
    version: u64,
    /// The name and shape of each weight, in the order of the arrays.
    weights: Vec<(String, Vec<usize>)>,
    progress: TrainingProgress,
}

/// The fields of `MODEL.progress.yml` that both tolka and Marian use.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MarianProgress {
    epochs: u64,
    batches: u64,
    labels_total: u64,
    stalled_max: u64,
    #[serde(default)]
    validators: BTreeMap<String, BestResult>,
    eta_factor: f64,
    #[serde(default)]
    gradient_norm_avg: f64,
}

impl TrainingCheckpoint {
    pub fn for_model(model: &Path) -> Self {
        Self { path: append_suffix(model, ".optimizer.npz"), progress_path: append_suffix(model, ".progress.yml") }
    }

    /// Writes the checkpoint. `learning_rate` is that of the next update, which Marian reads from the progress file.
    pub fn save(
        &self,
        model: &TrainableModel,
        optimizer: &Optimizer,
        progress: &TrainingProgress,
        learning_rate: f64,
    ) -> Result<()> {
        let weights = model.state.read_array(StateArray::Weights)?;
        if !weights.as_slice::<f32>().iter().fold(true, |all, weight| all & weight.is_finite()) {
            return Err(Error::Diverged { update: progress.counters.updates });
        }
        let mut tensors = vec![
            (WEIGHTS_KEY.into(), weights),
            (BIAS_CORRECTIONS_KEY.into(), Tensor::new([1, 2], optimizer.bias_corrections)),
        ];
        for (&name, &array) in &optimizer.arrays {
            tensors.push((String::from(name), model.state.read_array(array)?));
        }
        let state =
            CheckpointState { version: VERSION, weights: model.list_weight_shapes(), progress: progress.clone() };
        let state = serde_json::to_vec(&state).expect("the state is serializable");
        tensors.push((STATE_KEY.into(), Tensor::from_fn([state.len()], |index| state[index] as i8)));
        write_weights(&self.path, &tensors, Packing::Float)?;
        write_yaml(&self.progress_path, &build_marian_progress(progress, learning_rate))
    }

    /// Loads the weights, and the optimizer state if `with_optimizer` is set. Returns the saved progress.
    pub fn load(
        &self,
        model: &mut TrainableModel,
        optimizer: &mut Optimizer,
        with_optimizer: bool,
    ) -> Result<TrainingProgress> {
        let package = Package::open(Path::new(""))?;
        let tensors = package.open_weights(&self.path.to_string_lossy())?;
        let progress = if tensors.contains(STATE_KEY) {
            self.read_progress(&tensors, model)?
        } else {
            let MarianProgress {
                epochs,
                batches,
                labels_total,
                stalled_max,
                validators,
                eta_factor,
                gradient_norm_avg,
            } = package.read_yaml(&self.progress_path.to_string_lossy())?;
            TrainingProgress {
                counters: TrainingCounters { updates: batches, labels: labels_total, epochs: epochs.saturating_sub(1) },
                schedule_state: ScheduleState { factor: eta_factor, ..ScheduleState::default() },
                best_results: validators,
                max_stall_count: stalled_max,
                batch_count: batches,
                gradient_norm: gradient_norm_avg,
                ..TrainingProgress::default()
            }
        };
        let read_array = |name: &str, dtype: DType, len: usize| match tensors.get(name)? {
            array if array.dtype() == dtype && array.len() == len => Ok(array),
            _ => Err(self.create_mismatch_error(format!("{name} does not have {len} elements of type {dtype}"))),
        };
        let TrainableModel { state, layout, .. } = model;
        let weights = read_array(WEIGHTS_KEY, DType::F32, layout.len)?;
        state.write_array(StateArray::Weights, weights.as_slice())?;
        for (name, &array_kind) in &optimizer.arrays {
            // An array is missing if its option was enabled after the checkpoint was saved.
            if with_optimizer && tensors.contains(name) {
                state.write_array(array_kind, read_array(name, DType::F32, layout.len)?.as_slice())?;
            } else if array_kind == StateArray::Ema {
                state.write_array(array_kind, weights.as_slice())?;
            }
        }
        if with_optimizer && tensors.contains(BIAS_CORRECTIONS_KEY) {
            optimizer.bias_corrections.copy_from_slice(read_array(BIAS_CORRECTIONS_KEY, DType::F64, 2)?.as_slice());
        }
        Ok(progress)
    }

    fn read_progress(&self, tensors: &Weights, model: &TrainableModel) -> Result<TrainingProgress> {
        let create_corrupt_error =
            |cause: String| Error::invalid(&self.path, format!("the checkpoint is corrupt ({cause})"));
        let state: Value = serde_json::from_slice(tensors.get(STATE_KEY)?.bytes())
            .map_err(|cause| create_corrupt_error(cause.to_string()))?;
        if state["version"] != VERSION {
            let cause = format!("the checkpoint has version {}, and this tolka reads {VERSION}", state["version"]);
            return Err(Error::invalid(&self.path, cause));
        }
        let state = CheckpointState::deserialize(state).map_err(|cause| create_corrupt_error(cause.to_string()))?;
        if state.weights != model.list_weight_shapes() {
            return Err(self.create_mismatch_error("its weights have other names or shapes".into()));
        }
        Ok(state.progress)
    }

    fn create_mismatch_error(&self, cause: String) -> Error {
        Error::invalid(
            &self.path,
            format!("the checkpoint belongs to another model ({cause}); delete it to restart training"),
        )
    }
}

/// Returns every key that Marian requires. tolka's corpus position has no equivalent in Marian, which restarts the
/// epoch.
fn build_marian_progress(progress: &TrainingProgress, learning_rate: f64) -> tolka_models::Table {
    let TrainingCounters { updates, labels, epochs } = progress.counters;
    let shared = MarianProgress {
        epochs: epochs + 1,
        batches: updates,
        labels_total: labels,
        stalled_max: progress.max_stall_count,
        validators: progress.best_results.clone(),
        eta_factor: progress.schedule_state.factor,
        gradient_norm_avg: progress.gradient_norm,
    };
    let first_metric = progress.best_results.iter().next();
    let marian_only = json!({
        "batches-epoch": 0, "samples": 0, "prev-labels-total": labels, "prev-batches": updates,
        "prev-epochs": epochs + 1, "stalled": first_metric.map_or(0, |(_, best)| best.stalled),
        "validator": first_metric.map_or("", |(name, _)| name),
        "reset": false, "eta": learning_rate, "warmup-start": "0u", "seed-batch": "", "seed-corpus": "",
        "cost-sum": 0, "cost-count": 0, "disp-updates": 0, "disp-samples": 0, "disp-words": 0,
        "loss-avg-slow": 0, "loss-avg-fast": 0, "loss-var-slow": 0,
        "gradient-norm-var": 0, "log-gradient-norm-avg": 0, "log-gradient-norm-var": 0,
    });
    [json!(shared), marian_only].into_iter().flat_map(into_table).collect()
}
