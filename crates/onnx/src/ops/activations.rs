//! The activation functions that are both standalone operators and options of the recurrent operators.

use tolka_graph::ops::{Activation, Unary};
use tolka_graph::{DType, Value};

use super::super::builder::Builder;
use super::ImportResult;

/// An elementwise activation function, with ONNX's alpha and beta.
#[derive(Clone, Copy)]
pub enum ActivationFunction {
    Affine(f64, f64),
    /// `output_scale · (exp(x / input_scale) - 1)` for negative `x`.
    Elu {
        output_scale: f64,
        input_scale: f64,
    },
    HardSigmoid(f64, f64),
    LeakyRelu(f64),
    Relu,
    ScaledTanh(f64, f64),
    Sigmoid,
    Softplus,
    Softsign,
    Tanh,
    ThresholdedRelu(f64),
}

impl ActivationFunction {
    pub fn apply(self, builder: &mut Builder, x: Value) -> ImportResult<Value> {
        match self {
            Self::Affine(slope, offset) => builder.mul(x, slope).and_then(|x| builder.add(x, offset)),
            Self::Elu { output_scale, input_scale } => {
                let scaled = builder.div(x, input_scale)?;
                let exp_minus_one = builder.apply_unary(Unary::ExpM1, scaled)?;
                let negative_branch = builder.mul(exp_minus_one, output_scale)?;
                select_by_sign(builder, x, negative_branch)
            }
            Self::HardSigmoid(slope, offset) => {
                let affine = Self::Affine(slope, offset).apply(builder, x)?;
                builder.min(affine, 1.0).and_then(|x| builder.max(x, 0.0))
            }
            Self::LeakyRelu(slope) => {
                let slope = builder.add_scalar(slope, builder.dtype(x));
                apply_leaky_relu(builder, x, slope)
            }
            Self::Relu if builder.dtype(x) == DType::F32 => builder.apply_activation(Activation::Relu, x),
            Self::Relu => builder.max(x, 0.0),
            Self::ScaledTanh(output_scale, slope) => {
                let scaled = builder.mul(x, slope)?;
                Self::Tanh.apply(builder, scaled).and_then(|y| builder.mul(y, output_scale))
            }
            Self::Sigmoid => builder.apply_activation(Activation::Sigmoid, x),
            // As `max(x, 0) + ln(1 + exp(-|x|))`, which cannot overflow.
            Self::Softplus => {
                let log_term = [Unary::Abs, Unary::Neg, Unary::Exp, Unary::Log1p]
                    .into_iter()
                    .try_fold(x, |x, op| builder.apply_unary(op, x))?;
                builder.max(x, 0.0).and_then(|relu| builder.add(relu, log_term))
            }
            Self::Softsign => {
                let magnitude = builder.apply_unary(Unary::Abs, x)?;
                builder.add(magnitude, 1.0).and_then(|divisor| builder.div(x, divisor))
            }
            // Mish multiplies by the tanh of a softplus, which needs more relative precision near 0 than the fast
            // kernel has.
            Self::Tanh
                if builder
                    .graph
                    .producer(x)
                    .inputs()
                    .iter()
                    .any(|&term| matches!(builder.graph.match_producer(term), Some((Unary::Log1p, _)))) =>
            {
                builder.apply_unary(Unary::Tanh, x)
            }
            Self::Tanh => builder.apply_activation(Activation::Tanh, x),
            Self::ThresholdedRelu(threshold) => {
                builder.less(threshold, x).and_then(|is_above| builder.select(is_above, x, 0.0))
            }
        }
    }
}

/// Multiplies the negative elements of `x` by `slope`.
pub fn apply_leaky_relu(builder: &mut Builder, x: Value, slope: Value) -> ImportResult<Value> {
    let negative_branch = builder.mul(x, slope)?;
    let has_slope_in_unit_range = builder.get_scalar(slope).is_some_and(|slope| slope > 0.0 && slope <= 1.0);
    if has_slope_in_unit_range { builder.max(x, negative_branch) } else { select_by_sign(builder, x, negative_branch) }
}

/// Selects `negative_branch` where `x` is negative, and `x` elsewhere.
fn select_by_sign(builder: &mut Builder, x: Value, negative_branch: Value) -> ImportResult<Value> {
    let is_negative = builder.less(x, 0.0)?;
    builder.select(is_negative, negative_branch, x)
}
