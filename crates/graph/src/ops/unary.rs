use std::f64::consts::FRAC_2_SQRT_PI;

use serde::{Deserialize, Serialize};

use super::Binary;
use super::indexing::{map_elements, truncate_integers};
use crate::{Backward, Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, require};

/// An elementwise function. The variants up to `Round` also accept integers, and `Not` accepts only integers and bool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Unary {
    Abs,
    Neg,
    Sign,
    Floor,
    Ceil,
    /// Rounds to the nearest integer, with ties to even.
    Round,
    /// Logical or bitwise negation.
    Not,
    Sqrt,
    Exp,
    ExpM1,
    Log,
    Log1p,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
}

impl Unary {
    fn get_i64_function(self) -> Option<fn(i64) -> i64> {
        match self {
            Self::Abs => Some(i64::wrapping_abs),
            Self::Neg => Some(i64::wrapping_neg),
            Self::Sign => Some(i64::signum),
            Self::Floor | Self::Ceil | Self::Round => Some(|x| x),
            Self::Not => Some(|x| !x),
            _ => None,
        }
    }

    fn get_f64_function(self) -> Option<fn(f64) -> f64> {
        Some(match self {
            Self::Abs => f64::abs,
            Self::Neg => |x| -x,
            Self::Sign => |x| if x == 0.0 { 0.0 } else { x.signum() },
            Self::Floor => f64::floor,
            Self::Ceil => f64::ceil,
            Self::Round => f64::round_ties_even,
            Self::Not => return None,
            Self::Sqrt => f64::sqrt,
            Self::Exp => f64::exp,
            Self::ExpM1 => f64::exp_m1,
            Self::Log => f64::ln,
            Self::Log1p => f64::ln_1p,
            Self::Erf => libm::erf,
            Self::Sin => f64::sin,
            Self::Cos => f64::cos,
            Self::Tan => f64::tan,
            Self::Asin => f64::asin,
            Self::Acos => f64::acos,
            Self::Atan => f64::atan,
            Self::Sinh => f64::sinh,
            Self::Cosh => f64::cosh,
            Self::Tanh => f64::tanh,
            Self::Asinh => libm::asinh,
            Self::Acosh => libm::acosh,
            Self::Atanh => libm::atanh,
        })
    }

    /// The f32 fast path, for the functions that are exact in f32 and that the compiler vectorizes.
    fn try_apply_f32(self, x: &Tensor) -> Option<Tensor> {
        fn map_f32(x: &Tensor, function: impl Fn(f32) -> f32) -> Tensor {
            let mut result = Tensor::zeros(DType::F32, x.shape());
            result.as_mut_slice::<f32>().iter_mut().zip(x.as_slice()).for_each(|(to, &x)| *to = function(x));
            result
        }
        // Every f32 of at least 2^23 is an integer, so adding 2^23 rounds.
        const ROUNDING_BIAS: f32 = (1 << 23) as f32;
        match self {
            _ if x.dtype() != DType::F32 => None,
            Self::Abs => Some(map_f32(x, f32::abs)),
            Self::Neg => Some(map_f32(x, |x| -x)),
            Self::Sqrt => Some(map_f32(x, f32::sqrt)),
            Self::Round => Some(map_f32(x, |x| {
                if x.abs() < ROUNDING_BIAS { (x.abs() + ROUNDING_BIAS - ROUNDING_BIAS).copysign(x) } else { x }
            })),
            _ => None,
        }
    }
}

impl Op for Unary {
    const NAME: &str = "unary";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        let is_supported = match x.dtype {
            DType::Opaque => false,
            DType::Bool => *self == Self::Not,
            dtype if dtype.is_float() => self.get_f64_function().is_some(),
            _ => self.get_i64_function().is_some(),
        };
        require!(is_supported, "{self:?} does not apply to {}", x.dtype);
        Ok(vec![x.clone()])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let x = &call.inputs[0];
        Ok(vec![match (x.dtype(), self.get_f64_function(), self.get_i64_function()) {
            (dtype, Some(function), _) if dtype.is_float() => {
                self.try_apply_f32(x).unwrap_or_else(|| map_elements(x, function))
            }
            (DType::Bool, ..) => Tensor::from_predicate(x.shape(), |index| x.bytes()[index] == 0),
            (dtype, _, function) => {
                let (mut wide, function) = (x.cast(DType::I64), function.expect("the type rule requires it"));
                wide.as_mut_slice::<i64>().iter_mut().for_each(|x| *x = function(*x));
                truncate_integers(wide, dtype)
            }
        }])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Elementwise
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (x, y, dy) = (backward.inputs[0], backward.results[0], backward.gradient()?);
        let graph = &mut *backward.graph;
        // The gradient is `dy` multiplied or divided by `operand`.
        let (operator, operand) = match self {
            Self::Sign | Self::Floor | Self::Ceil | Self::Round => return Ok(()),
            Self::Neg => return backward.accumulate_results(Self::Neg, &[dy]),
            Self::Abs => (Binary::Mul, graph.apply(Self::Sign, &[x])?),
            Self::Sqrt => (Binary::Div, graph.plus(y, y)?),
            Self::Exp => (Binary::Mul, y),
            Self::ExpM1 => (Binary::Mul, graph.apply(Self::Exp, &[x])?),
            Self::Log => (Binary::Div, x),
            Self::Log1p => (Binary::Div, graph.apply(Self::Exp, &[y])?),
            Self::Sin => (Binary::Mul, graph.apply(Self::Cos, &[x])?),
            Self::Cos => (Binary::Mul, graph.apply(Self::Sin, &[x]).and_then(|sine| graph.negated(sine))?),
            Self::Tan => (Binary::Div, graph.apply(Self::Cos, &[x]).and_then(|cosine| graph.times(cosine, cosine))?),
            Self::Asin => (Binary::Div, graph.apply(Self::Cos, &[y])?),
            Self::Acos => (Binary::Div, graph.apply(Self::Sin, &[y]).and_then(|sine| graph.negated(sine))?),
            Self::Atan => (Binary::Mul, graph.apply(Self::Cos, &[y]).and_then(|cosine| graph.times(cosine, cosine))?),
            Self::Sinh => (Binary::Mul, graph.apply(Self::Cosh, &[x])?),
            Self::Cosh => (Binary::Mul, graph.apply(Self::Sinh, &[x])?),
            Self::Tanh => (Binary::Div, graph.apply(Self::Cosh, &[x]).and_then(|cosh| graph.times(cosh, cosh))?),
            Self::Asinh => (Binary::Div, graph.apply(Self::Cosh, &[y])?),
            Self::Acosh => (Binary::Div, graph.apply(Self::Sinh, &[y])?),
            Self::Atanh => (Binary::Mul, graph.apply(Self::Cosh, &[y]).and_then(|cosh| graph.times(cosh, cosh))?),
            Self::Erf => {
                let exponent = graph.times(x, x).and_then(|square| graph.negated(square))?;
                let (gaussian, scale) = (graph.apply(Self::Exp, &[exponent])?, graph.scalar_like(FRAC_2_SQRT_PI, x));
                (Binary::Mul, graph.times(gaussian, scale)?)
            }
            Self::Not => unreachable!("only floats have gradients"),
        };
        backward.accumulate_results(operator, &[dy, operand])
    }
}

/// The type rule of an op with one float input and a result of the same type.
pub(super) fn infer_float_unary(operands: Operands<'_>) -> Inferred {
    let [x] = operands.exactly()?;
    require!(x.dtype.is_float(), "expected floats");
    Ok(vec![x.clone()])
}
