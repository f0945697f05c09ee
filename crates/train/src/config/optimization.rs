//! The configuration of the optimizer and of the learning rate schedule.

use tolka_runtime::optimizer::Optimizer as Algorithm;

use crate::counters::Interval;

/// Adam's default β₁, β₂, ε and weight decay.
const ADAM_DEFAULTS: [f32; 4] = [0.9, 0.999, 1e-8, 0.0];
const ADAGRAD_DEFAULT_EPSILON: f32 = 1e-8;

/// How a gradient updates the weights.
#[derive(Clone, Debug, PartialEq)]
pub struct OptimizerConfig {
    /// The update rule and its hyperparameters.
    pub algorithm: Algorithm,
    /// The norm to which a gradient is clipped. 0 disables clipping.
    pub max_gradient_norm: f64,
    /// Whether the gradient is that of the mean loss per label, instead of the summed loss.
    pub normalizes_gradient: bool,
    /// The weight of each update in the exponential moving average that is validated and saved. 0 disables it.
    pub ema_rate: f64,
    /// The number of bits, from 2 to 24, to which each matrix is quantized after every update.
    pub quantization_bits: Option<u32>,
    /// Whether the source embeddings are frozen.
    pub freezes_source_embeddings: bool,
    /// Whether the target embeddings are frozen.
    pub freezes_target_embeddings: bool,
}

impl Default for OptimizerConfig {
    fn default() -> Self {
        Self {
            algorithm: create_adam(&[]),
            max_gradient_norm: 1.0,
            normalizes_gradient: false,
            ema_rate: 0.0,
            quantization_bits: None,
            freezes_source_embeddings: false,
            freezes_target_embeddings: false,
        }
    }
}

/// Creates Adam from the leading values of β₁, β₂, ε and weight decay. The others have their defaults.
pub(super) fn create_adam(parameters: &[f64]) -> Algorithm {
    let [beta1, beta2, epsilon, weight_decay] =
        std::array::from_fn(|index| parameters.get(index).map_or(ADAM_DEFAULTS[index], |&value| value as f32));
    Algorithm::Adam { beta1, beta2, epsilon, weight_decay }
}

/// Creates Adagrad. Its ε is the first of `parameters`, if there is one.
pub(super) fn create_adagrad(parameters: &[f64]) -> Algorithm {
    Algorithm::Adagrad { epsilon: parameters.first().map_or(ADAGRAD_DEFAULT_EPSILON, |&value| value as f32) }
}

/// The learning rate of each update: linear warm-up, inverse square root decay, and step decay.
#[derive(Clone, Debug, PartialEq)]
pub struct ScheduleConfig {
    /// The peak learning rate, which the warm-up ends at.
    pub learning_rate: f64,
    /// The duration of the linear warm-up.
    pub warmup: Interval,
    /// The learning rate at the start of the warm-up.
    pub warmup_start_rate: f64,
    /// Whether the warm-up repeats cyclically.
    pub warms_up_in_cycles: bool,
    /// The scale and the start of the inverse square root decay, in the same unit. The scale must be above 0.
    pub inverse_sqrt_decay: Option<(Interval, Interval)>,
    /// The stepwise decay.
    pub step_decay: StepDecayConfig,
}

impl Default for ScheduleConfig {
    fn default() -> Self {
        Self {
            learning_rate: 1e-4,
            warmup: Interval::default(),
            warmup_start_rate: 0.0,
            warms_up_in_cycles: false,
            inverse_sqrt_decay: None,
            step_decay: StepDecayConfig::default(),
        }
    }
}

/// A stepwise decay of the learning rate.
#[derive(Clone, Debug, PartialEq)]
pub struct StepDecayConfig {
    /// The factor by which each step multiplies the learning rate. 0 disables the decay.
    pub factor: f64,
    /// When a step occurs.
    pub strategy: DecayStrategy,
    /// The threshold of each counter in the name of `strategy`.
    pub start_thresholds: Vec<u64>,
    /// The number of updates between steps, for [`DecayStrategy::Updates`].
    pub period: u64,
    /// Whether each step repeats the warm-up.
    pub repeats_warmup: bool,
    /// Whether each step resets the optimizer state.
    pub resets_optimizer: bool,
}

impl Default for StepDecayConfig {
    fn default() -> Self {
        Self {
            factor: 0.0,
            strategy: DecayStrategy::EpochOrStalled,
            start_thresholds: vec![10, 1],
            period: 50_000,
            repeats_warmup: false,
            resets_optimizer: false,
        }
    }
}

/// When a step of the decay occurs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecayStrategy {
    /// After each epoch, once the epoch number has reached the threshold.
    Epoch,
    /// Every [`StepDecayConfig::period`] updates, once their count has reached the threshold.
    Updates,
    /// Whenever the number of consecutive stalls is a multiple of the threshold.
    Stalled,
    /// After each epoch, once the epoch number or the update count has reached its threshold.
    EpochOrUpdates,
    /// After each epoch, once the epoch number or the maximum stall count has reached its threshold.
    EpochOrStalled,
}
