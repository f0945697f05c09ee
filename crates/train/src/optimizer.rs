//! Computes the parameters of each optimizer step: clipping, Adam, Adagrad or SGD, the weight average, and
//! quantization. The backend applies the step.

use std::collections::BTreeMap;

use tolka_runtime::optimizer::{Optimizer as Algorithm, OptimizerStep};
use tolka_runtime::training_state::StateArray;

use crate::config::OptimizerConfig;

// The optimizer state arrays, with their names in Marian's checkpoints.
const ADAM_FIRST_MOMENT: (&str, StateArray) = ("adam_mt", StateArray::FirstMoment);
const ADAM_SECOND_MOMENT: (&str, StateArray) = ("adam_vt", StateArray::SecondMoment);
const ADAGRAD_ACCUMULATOR: (&str, StateArray) = ("adagrad_gt", StateArray::FirstMoment);
const WEIGHT_AVERAGE: (&str, StateArray) = ("exp_smoothing", StateArray::Ema);
const QUANTIZATION_ERROR: (&str, StateArray) = ("quantization_error", StateArray::QuantizationError);

pub(crate) struct Optimizer {
    config: OptimizerConfig,
    /// The per-weight state arrays, by their names in a checkpoint.
    pub arrays: BTreeMap<&'static str, StateArray>,
    /// `1 - βⁿ`, for Adam's two moments.
    pub bias_corrections: [f64; 2],
}

/// The inputs of one optimizer step.
#[derive(Clone, Copy)]
pub(crate) struct UpdateParameters {
    pub learning_rate: f64,
    /// The factor by which the gradients are multiplied.
    pub gradient_scale: f64,
    /// The norm of the gradients before scaling.
    pub gradient_norm: f64,
    /// The number of preceding updates.
    pub completed_updates: u64,
}

impl Optimizer {
    pub fn new(config: OptimizerConfig) -> Self {
        let mut arrays = match config.algorithm {
            Algorithm::Adam { .. } => BTreeMap::from([ADAM_FIRST_MOMENT, ADAM_SECOND_MOMENT]),
            Algorithm::Adagrad { .. } => BTreeMap::from([ADAGRAD_ACCUMULATOR]),
            Algorithm::Sgd => BTreeMap::new(),
        };
        arrays.extend(config.quantization_bits.map(|_| QUANTIZATION_ERROR));
        arrays.extend((config.ema_rate > 0.0).then_some(WEIGHT_AVERAGE));
        Self { config, arrays, bias_corrections: [0.0; 2] }
    }

    pub fn has_array(&self, array: StateArray) -> bool {
        self.arrays.values().any(|&other| other == array)
    }

    /// Advances the bias corrections, and returns the step for the backend to apply.
    pub fn next_step(&mut self, update: UpdateParameters) -> OptimizerStep {
        let OptimizerConfig { algorithm, max_gradient_norm, ema_rate, quantization_bits, .. } = self.config;
        let norm = update.gradient_norm * update.gradient_scale;
        let scale = update.gradient_scale
            * if max_gradient_norm > 0.0 && norm > max_gradient_norm { max_gradient_norm / norm } else { 1.0 };
        if let Algorithm::Adam { beta1, beta2, .. } = algorithm {
            let pairs = self.bias_corrections.iter_mut().zip([beta1, beta2].map(f64::from));
            pairs.for_each(|(correction, beta)| *correction = beta * *correction + (1.0 - beta));
        }
        OptimizerStep {
            optimizer: algorithm,
            learning_rate: update.learning_rate as f32,
            gradient_scale: scale as f32,
            bias_correction: self.bias_corrections.map(|correction| correction.recip() as f32),
            // The rate is larger in early updates, so that the average tracks the weights closely.
            ema_rate: ema_rate.max(9.0 / (update.completed_updates as f64 + 10.0)) as f32,
            quantization_levels: quantization_bits.map(|bits| ((1 << (bits - 1)) - 1) as f32),
        }
    }
}
