//! The optimizer step for one weight. It is generic over the scalar type: the CPU applies it to floats in loops that
//! the compiler vectorizes, and a GPU to symbolic values that generate a kernel's source.

use std::ops::{Add, Div, Mul, Sub};

/// A moment below this is flushed to 0. Otherwise the moments of rare tokens would decay to subnormal floats, which are
/// slow.
const FLUSH_THRESHOLD: f32 = 1e-30;

/// An `f32`, or a symbolic value that represents one.
#[allow(missing_docs)]
pub trait Scalar: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// Converts `value` to a constant of this type.
    fn constant(self, value: f32) -> Self;
    fn sqrt(self) -> Self;
    /// Rounds to the nearest integer, with ties away from zero.
    fn round(self) -> Self;
    fn clamp_min(self, min: f32) -> Self;
    /// Returns zero if the magnitude is below `min`, and otherwise `self`.
    fn flush_below(self, min: f32) -> Self;
}

impl Scalar for f32 {
    #[inline]
    fn constant(self, value: f32) -> Self {
        value
    }

    #[inline]
    fn sqrt(self) -> Self {
        self.sqrt()
    }

    #[inline]
    fn round(self) -> Self {
        self.round()
    }

    #[inline]
    fn clamp_min(self, min: f32) -> Self {
        self.max(min)
    }

    #[inline]
    fn flush_below(self, min: f32) -> Self {
        if self.abs() < min { 0.0 } else { self }
    }
}

/// The optimization algorithm and its hyperparameters.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Optimizer {
    Adam { beta1: f32, beta2: f32, epsilon: f32, weight_decay: f32 },
    Adagrad { epsilon: f32 },
    Sgd,
}

/// The parameters of one optimizer step. Those that change between steps have the type `T`.
#[derive(Clone, Copy, Debug)]
pub struct OptimizerStep<T = f32> {
    #[allow(missing_docs)]
    pub optimizer: Optimizer,
    /// The learning rate.
    pub learning_rate: T,
    /// Multiplies the gradients.
    pub gradient_scale: T,
    /// The bias-correction factors of Adam's two moments.
    pub bias_correction: [T; 2],
    /// The weight of the new values in the exponential moving average (EMA) of the weights.
    pub ema_rate: T,
    /// If matrices are quantized, the largest multiple of the quantization step.
    pub quantization_levels: Option<f32>,
}

impl OptimizerStep {
    /// Converts the step to another scalar type.
    pub fn map<T>(self, mut convert: impl FnMut(f32) -> T) -> OptimizerStep<T> {
        let Self { optimizer, learning_rate, gradient_scale, bias_correction, ema_rate, quantization_levels } = self;
        let [learning_rate, gradient_scale, ema_rate] = [learning_rate, gradient_scale, ema_rate].map(&mut convert);
        OptimizerStep {
            optimizer,
            learning_rate,
            gradient_scale,
            bias_correction: bias_correction.map(convert),
            ema_rate,
            quantization_levels,
        }
    }
}

impl<T: Scalar> OptimizerStep<T> {
    /// Updates `weight`. Adam uses both moments, Adagrad the first, and SGD neither.
    #[inline(always)]
    pub fn update_weight(self, weight: &mut T, gradient: T, [first_moment, second_moment]: [&mut T; 2]) {
        let (Self { learning_rate, bias_correction, .. }, scaled_gradient) = (self, gradient * self.gradient_scale);
        let constant = |value| scaled_gradient.constant(value);
        let change = match self.optimizer {
            Optimizer::Sgd => learning_rate * scaled_gradient,
            Optimizer::Adagrad { epsilon } => {
                *first_moment = *first_moment + scaled_gradient * scaled_gradient;
                learning_rate * scaled_gradient / (first_moment.sqrt() + constant(epsilon)).clamp_min(FLUSH_THRESHOLD)
            }
            Optimizer::Adam { beta1, beta2, epsilon, weight_decay } => {
                *first_moment = (constant(beta1) * *first_moment + constant(1.0 - beta1) * scaled_gradient)
                    .flush_below(FLUSH_THRESHOLD);
                *second_moment = (constant(beta2) * *second_moment
                    + constant(1.0 - beta2) * scaled_gradient * scaled_gradient)
                    .flush_below(FLUSH_THRESHOLD);
                let direction = *first_moment * bias_correction[0]
                    / ((*second_moment * bias_correction[1]).sqrt() + constant(epsilon));
                learning_rate * (direction + constant(weight_decay) * *weight)
            }
        };
        *weight = *weight - change;
    }

    /// Returns the next EMA of a `weight` that has just been updated.
    #[inline(always)]
    pub fn update_ema(self, average: T, weight: T) -> T {
        (weight.constant(1.0) - self.ema_rate) * average + self.ema_rate * weight
    }
}

/// Returns the quantized weight and its rounding error, which the next update adds back (error feedback).
///
/// `compensated` is the weight plus its previous rounding error, and `max_magnitude` the largest magnitude of those
/// values in the matrix.
#[inline(always)]
pub fn quantize<T: Scalar>(compensated: T, max_magnitude: T, quantization_levels: f32) -> [T; 2] {
    let step = (max_magnitude / max_magnitude.constant(quantization_levels)).clamp_min(FLUSH_THRESHOLD);
    let weight = (compensated / step).round() * step;
    [weight, compensated - weight]
}
