use serde::{Deserialize, Serialize};

use super::Where;
use super::indexing::{broadcast_dims, is_static_broadcast, require_same_dtype, truncate_integers};
use super::strided::{StridedRuns, compute_broadcast_strides};
use crate::{
    Backward, Call, DType, Element, Graph, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, Value, require,
};

/// An elementwise binary function with NumPy broadcasting. Integer arithmetic wraps, and comparisons return bool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero.
    Div,
    Pow,
    /// Returns NaN if either operand is NaN, as does `Max`.
    Min,
    Max,
    /// The remainder with the divisor's sign.
    Mod,
    /// The remainder with the dividend's sign.
    Rem,
    Equal,
    Less,
    LessOrEqual,
    /// Logical or bitwise, as are `Or` and `Xor`.
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

/// Sets each element of `result` to `function` of the corresponding elements of `a` and `b`, as `runs` indexes them.
fn apply_elementwise<T: Element, U: Element>(
    [a, b]: [&Tensor; 2],
    (runs, result): (StridedRuns<2>, &mut Tensor),
    function: impl Fn(T, T) -> U,
) {
    let (a, b, len, strides) = (a.as_slice::<T>(), b.as_slice::<T>(), runs.len, runs.strides);
    for (to, [i, j]) in result.as_mut_slice::<U>().chunks_exact_mut(len).zip(runs) {
        let (a, b) = (&a[i as usize..], &b[j as usize..]);
        match (strides, a[0], b[0]) {
            ([0, 1], a, _) => to.iter_mut().zip(b).for_each(|(to, &b)| *to = function(a, b)),
            ([1, 0], _, b) => to.iter_mut().zip(a).for_each(|(to, &a)| *to = function(a, b)),
            _ => to.iter_mut().zip(a).zip(b).for_each(|((to, &a), &b)| *to = function(a, b)),
        }
    }
}

macro_rules! apply_float {
    ($op:expr, $T:ty, $pair:expr, $destination:expr) => {
        match $op {
            Self::Add => apply_elementwise($pair, $destination, |a: $T, b| a + b),
            Self::Sub => apply_elementwise($pair, $destination, |a: $T, b| a - b),
            Self::Mul => apply_elementwise($pair, $destination, |a: $T, b| a * b),
            Self::Div => apply_elementwise($pair, $destination, |a: $T, b| a / b),
            Self::Min => apply_elementwise($pair, $destination, |a: $T, b| if a < b || a.is_nan() { a } else { b }),
            Self::Max => apply_elementwise($pair, $destination, |a: $T, b| if a > b || a.is_nan() { a } else { b }),
            Self::Pow => apply_elementwise($pair, $destination, <$T>::powf),
            Self::Rem => apply_elementwise($pair, $destination, |a: $T, b| a % b),
            Self::Mod => apply_elementwise($pair, $destination, |a: $T, b| match a % b {
                0.0 => <$T>::copysign(0.0, b),
                remainder => {
                    if (remainder < 0.0) == (b < 0.0) {
                        remainder
                    } else {
                        remainder + b
                    }
                }
            }),
            Self::Equal => apply_elementwise($pair, $destination, |a: $T, b| u8::from(a == b)),
            Self::Less => apply_elementwise($pair, $destination, |a: $T, b| u8::from(a < b)),
            Self::LessOrEqual => apply_elementwise($pair, $destination, |a: $T, b| u8::from(a <= b)),
            _ => unreachable!("the type rule rejects bitwise ops on floats"),
        }
    };
}

impl Binary {
    /// Whether the op is a comparison, which returns bool.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual)
    }

    /// Whether the op is one of the four basic operators, which backends fuse with adjacent ops.
    pub fn is_arithmetic(self) -> bool {
        matches!(self, Self::Add | Self::Sub | Self::Mul | Self::Div)
    }

    /// Writes to `result`, which must already have the result's dtype and shape. `a` and `b` must satisfy the type
    /// rule.
    pub fn compute_into(self, a: &Tensor, b: &Tensor, result: &mut Tensor) -> Result<()> {
        let strides = |x: &Tensor| compute_broadcast_strides(x.shape(), result.shape()).map_err(Self::make_error);
        let (dtype, runs) = (a.dtype(), StridedRuns::new(result.shape(), [&strides(a)?, &strides(b)?]));
        let wide = match dtype {
            DType::Bool if matches!(self, Self::And | Self::Or) => DType::Bool,
            DType::F16 | DType::Bf16 => DType::F32,
            _ if dtype.is_float() => dtype,
            _ => DType::I64,
        };
        let (a, b) = (a.cast(wide), b.cast(wide));
        let divides = wide == DType::I64 && matches!(self, Self::Div | Self::Mod | Self::Rem);
        if divides && !result.is_empty() && b.as_slice::<i64>().contains(&0) {
            return Err(Self::make_error("an integer is divided by zero"));
        }
        let mut widened = (wide != dtype && !self.is_comparison()).then(|| Tensor::zeros(wide, result.shape()));
        let (pair, destination) = ([&a, &b], (runs, widened.as_mut().unwrap_or(result)));
        match (wide, self) {
            (DType::F32, _) => apply_float!(self, f32, pair, destination),
            (DType::F64, _) => apply_float!(self, f64, pair, destination),
            (DType::Bool, Self::And) => apply_elementwise(pair, destination, |a: u8, b| a & b),
            (DType::Bool, _) => apply_elementwise(pair, destination, |a: u8, b| a | b),
            _ if self.is_comparison() => apply_elementwise(pair, destination, |a, b| self.apply_integer(a, b) as u8),
            _ => apply_elementwise(pair, destination, |a, b| self.apply_integer(a, b)),
        }
        if let Some(widened) = widened {
            *result = if dtype.is_float() { widened.cast(dtype) } else { truncate_integers(widened, dtype) };
        }
        Ok(())
    }

    #[inline]
    fn apply_integer(self, a: i64, b: i64) -> i64 {
        let shift = || u32::try_from(b).unwrap_or(u32::MAX);
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.wrapping_div(b),
            Self::Pow => u32::try_from(b).map_or_else(|_| (a as f64).powf(b as f64) as i64, |b| a.wrapping_pow(b)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Mod => match a.wrapping_rem(b) {
                remainder if remainder != 0 && (remainder < 0) != (b < 0) => remainder + b,
                remainder => remainder,
            },
            Self::Rem => a.wrapping_rem(b),
            Self::Equal => (a == b).into(),
            Self::Less => (a < b).into(),
            Self::LessOrEqual => (a <= b).into(),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.unbounded_shl(shift()),
            Self::ShiftRight => a.unbounded_shr(shift()),
        }
    }
}

impl Op for Binary {
    const NAME: &str = "binary";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [a, b] = operands.exactly()?;
        require_same_dtype(a, b)?;
        let is_supported = match self {
            Self::ShiftLeft | Self::ShiftRight => a.dtype.is_integer(),
            Self::And | Self::Or | Self::Xor => a.dtype.is_integer() || a.dtype == DType::Bool,
            _ => a.dtype != DType::Opaque,
        };
        require!(is_supported, "{self:?} does not apply to {}", a.dtype);
        let dtype = if self.is_comparison() { DType::Bool } else { a.dtype };
        Ok(vec![Type { dtype, dims: broadcast_dims(&a.dims, &b.dims)? }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let mut result = Tensor::zeros(call.results[0].dtype, call.result_shape()?);
        self.compute_into(&call.inputs[0], &call.inputs[1], &mut result).map(|()| vec![result])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Elementwise
    }

    fn needs_shape_check(&self, inputs: &[&Type]) -> bool {
        !is_static_broadcast(&inputs[0].dims, &inputs[1].dims)
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (a, b, dy) = (backward.inputs[0], backward.inputs[1], backward.gradient()?);
        let graph = &mut *backward.graph;
        let (a_gradient, b_gradient) = match self {
            Self::Add => (dy, dy),
            Self::Sub => (dy, graph.negated(dy)?),
            Self::Mul => (graph.times(dy, b)?, graph.times(dy, a)?),
            Self::Div => {
                let a_gradient = graph.apply(Self::Div, &[dy, b])?;
                let scaled = graph.times(a_gradient, backward.results[0])?;
                (a_gradient, graph.negated(scaled)?)
            }
            Self::Min | Self::Max => {
                // If the operands are equal, the gradient flows to the first.
                let selects_a = graph.apply(Self::LessOrEqual, &if *self == Self::Min { [a, b] } else { [b, a] })?;
                let zero = graph.scalar_like(0.0, dy);
                (graph.apply(Where, &[selects_a, dy, zero])?, graph.apply(Where, &[selects_a, zero, dy])?)
            }
            _ => return Err(Self::make_error(format!("{self:?} has no gradient"))),
        };
        backward.accumulate(0, a_gradient)?;
        backward.accumulate(1, b_gradient)
    }
}

impl Graph {
    /// `a + b`.
    pub fn plus(&mut self, a: Value, b: Value) -> Result<Value> {
        self.apply(Binary::Add, &[a, b])
    }

    /// `a * b`, elementwise.
    pub fn times(&mut self, a: Value, b: Value) -> Result<Value> {
        self.apply(Binary::Mul, &[a, b])
    }

    /// `-x`, as a multiplication by -1, which backends can fuse with adjacent ops.
    pub fn negated(&mut self, x: Value) -> Result<Value> {
        let minus_one = self.scalar_like(-1.0, x);
        self.times(x, minus_one)
    }

    /// A constant of rank 0.
    pub fn scalar(&mut self, value: f32) -> Value {
        self.constant("", Tensor::scalar(value))
    }

    /// A constant of rank 0 with the dtype of `like`.
    pub(crate) fn scalar_like(&mut self, value: f64, like: Value) -> Value {
        self.constant("", Tensor::scalar(value).cast(self.ty(like).dtype))
    }
}
