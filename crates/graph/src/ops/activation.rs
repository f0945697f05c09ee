use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, TAU};

use serde::{Deserialize, Serialize};

use super::indexing::{infer_gradient_types, map_elements};
use super::unary::infer_float_unary;
use crate::{Backward, Call, Inferred, LayoutRule, Op, Operands, Result, Tensor};

/// An elementwise activation function.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    /// max(x, 0).
    Relu,
    /// x·σ(x), also called SiLU.
    Swish,
    /// x·Φ(x), with the exact error function.
    Gelu,
    /// GELU approximated with tanh, as in GPT-2 and T5 1.1.
    GeluTanh,
    /// x·σ(1.702x), Marian's GELU before version 1.12.3.
    GeluSigmoid,
    /// σ(x).
    Sigmoid,
    /// tanh(x).
    Tanh,
}

impl Op for Activation {
    const NAME: &str = "activation";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_float_unary(operands)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![map_elements(&call.inputs[0], |x| match self {
            Self::Relu => x.max(0.0),
            Self::Swish => x * sigmoid(x),
            Self::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
            Self::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
            Self::GeluSigmoid => x * sigmoid(1.702 * x),
            Self::Sigmoid => sigmoid(x),
            Self::Tanh => x.tanh(),
        })])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Elementwise
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        backward.accumulate_gradient_op(ActivationGradient { activation: *self })
    }
}

/// The gradient of an [`Activation`]. Inputs: its input, and the gradient of its result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ActivationGradient {
    pub activation: Activation,
}

impl Op for ActivationGradient {
    const NAME: &str = "activation_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_gradient_types(&self.activation, operands)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Aligned
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        // The derivative of x·σ(u), given u and x·du/dx.
        let gated_derivative = |u: f64, x_du: f64| sigmoid(u) * (1.0 + x_du * sigmoid(-u));
        let derivative = |x: f64| match self.activation {
            Activation::Relu => f64::from(x > 0.0),
            Activation::Swish => gated_derivative(x, x),
            Activation::Gelu => 0.5 * (1.0 + libm::erf(x * FRAC_1_SQRT_2)) + x * (-0.5 * x * x).exp() / TAU.sqrt(),
            Activation::GeluTanh => {
                let [u, x_du] = [1.0, 3.0].map(|power| 2.0 * FRAC_2_PI.sqrt() * (x + power * 0.044715 * x.powi(3)));
                gated_derivative(u, x_du)
            }
            Activation::GeluSigmoid => gated_derivative(1.702 * x, 1.702 * x),
            Activation::Sigmoid => sigmoid(x) * sigmoid(-x),
            Activation::Tanh => 1.0 - x.tanh().powi(2),
        };
        let [x, dy] = [0, 1].map(|input| call.inputs[input].as_slice::<f32>());
        Ok(vec![Tensor::from_fn(call.inputs[0].shape(), |index| {
            (derivative(x[index].into()) * f64::from(dy[index])) as f32
        })])
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}
