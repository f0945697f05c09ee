use serde::{Deserialize, Serialize};

use super::indexing::{can_broadcast, infer_gradient_types, require_axis, truncate_integers};
use super::strided::{StridedRuns, compute_broadcast_strides};
use super::{Binary, Broadcast};
use crate::{
    Backward, Call, DType, Dim, Element, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, check_memory,
    require,
};

/// Reduces along some axes, which are kept with size 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduce {
    /// The reduction operator.
    pub reduction: Reduction,
    /// The axes to reduce, in increasing order. They must not be ragged, since that would mix unrelated sequences.
    pub axes: Vec<ReducedAxis>,
}

/// One axis of a [`Reduce`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ReducedAxis {
    pub axis: usize,
    /// The result's dimension, normally 1. If the axes depend on the run, it is a formula that evaluates either to 1 or
    /// to the input's size, which leaves the axis unreduced.
    pub len: Dim,
}

/// The operator of a [`Reduce`] or a [`CumulativeReduce`](super::CumulativeReduce). Floats accumulate in f64.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Reduction {
    Sum,
    /// The arithmetic mean, of floats only.
    Mean,
    Product,
    /// Ignores NaN, like [`f64::max`].
    Max,
    /// Propagates NaN, like IEEE 754's `maximum`.
    Maximum,
    /// Propagates NaN, like IEEE 754's `minimum`.
    Minimum,
}

/// Evaluates `$body` with `$start` as the identity element and `$join` as the binary operator.
macro_rules! with_reduction {
    ($reduction:expr, f64, $start:ident, $join:ident => $body:expr) => {
        with_reduction!(@ $reduction, $start, $join, $body;
            Sum | Mean => 0.0, |a: f64, b: f64| a + b;
            Product => 1.0, |a: f64, b: f64| a * b;
            Max => f64::NEG_INFINITY, f64::max;
            Maximum => f64::NEG_INFINITY, |a: f64, b: f64| if a > b || a.is_nan() { a } else { b };
            Minimum => f64::INFINITY, |a: f64, b: f64| if a < b || a.is_nan() { a } else { b })
    };
    ($reduction:expr, i64, $start:ident, $join:ident => $body:expr) => {
        with_reduction!(@ $reduction, $start, $join, $body;
            Sum | Mean => 0, i64::wrapping_add;
            Product => 1, i64::wrapping_mul;
            Max | Maximum => i64::MIN, i64::max;
            Minimum => i64::MAX, i64::min)
    };
    (@ $reduction:expr, $start:ident, $join:ident, $body:expr;
        $($($kind:ident)|+ => $first:expr, $function:expr);*) => {
        match $reduction { $($(Reduction::$kind)|+ => { let ($start, $join) = ($first, $function); $body })* }
    };
}
pub(super) use with_reduction;

impl Reduce {
    /// Reduces along one axis.
    pub fn new(reduction: Reduction, axis: usize) -> Self {
        Self { reduction, axes: vec![ReducedAxis { axis, len: Dim::Fixed(1) }] }
    }

    /// Reduces along the axes where the result's `dims` have size 1.
    pub fn from_result_dims(reduction: Reduction, dims: Vec<Dim>) -> Self {
        Self { reduction, axes: dims.into_iter().enumerate().map(|(axis, len)| ReducedAxis { axis, len }).collect() }
    }

    /// Returns the axis, if the op reduces exactly one axis of `input` in every run.
    pub fn get_single_axis(&self, input: &Type) -> Option<usize> {
        let is_reduced = |ReducedAxis { axis, len }: &&ReducedAxis| self.axes.len() == 1 || *len != input.dims[*axis];
        let mut reduced = self.axes.iter().filter(is_reduced);
        match (reduced.next(), reduced.next()) {
            (Some(&ReducedAxis { axis, len: Dim::Fixed(1) }), None) => Some(axis),
            _ => None,
        }
    }
}

fn reduce_runs<T: Element, U: Element + From<T>>(
    x: &[T],
    runs: StridedRuns<1>,
    mut totals: Tensor,
    join: impl Fn(U, U) -> U,
) -> Tensor {
    /// The number of independent accumulators, which break the dependency chain.
    const LANES: usize = 8;
    let (to, [stride]) = (totals.as_mut_slice::<U>(), runs.strides);
    for (run, [index]) in x.chunks_exact(runs.len).zip(runs) {
        let (to, (blocks, rest)) = (&mut to[index as usize..], run.as_chunks::<LANES>());
        if stride != 0 {
            to.iter_mut().zip(run).for_each(|(to, &x)| *to = join(*to, x.into()));
            continue;
        }
        let blocks = blocks.iter().map(|block| block.map(U::from));
        let lanes = blocks.reduce(|a, b| std::array::from_fn(|lane| join(a[lane], b[lane])));
        to[0] = lanes.into_iter().flatten().chain(rest.iter().map(|&x| x.into())).fold(to[0], &join);
    }
    totals
}

impl Op for Reduce {
    const NAME: &str = "reduce";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype != DType::Opaque, "opaque tensors cannot be reduced");
        require!(self.reduction != Reduction::Mean || x.dtype.is_float(), "a mean requires floats");
        require!(self.axes.is_sorted_by(|a, b| a.axis < b.axis), "the axes must be increasing");
        let mut result = x.clone();
        for ReducedAxis { axis, len } in &self.axes {
            require_axis(*axis, x.rank())?;
            require!(x.dims[*axis].sequences().is_none(), "axis {axis} is ragged");
            result.dims[*axis] = len.clone();
        }
        require!(can_broadcast(&result.dims, &x.dims), "the input cannot be reduced to {result}");
        Ok(vec![result])
    }

    fn needs_shape_check(&self, inputs: &[&Type]) -> bool {
        self.axes.iter().any(|ReducedAxis { axis, len }| *len != Dim::Fixed(1) && *len != inputs[0].dims[*axis])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, shape) = (&call.inputs[0], call.result_shape()?);
        let runs =
            StridedRuns::new(x.shape(), [&compute_broadcast_strides(&shape, x.shape()).map_err(Self::make_error)?]);
        check_memory(shape.iter().product::<usize>() * (size_of::<f64>() + x.dtype().size()))?;
        let mut totals = match x.dtype() {
            DType::F64 => with_reduction!(self.reduction, f64, start, join => {
                reduce_runs(x.as_slice::<f64>(), runs, Tensor::from_fn(shape, |_| start), join)
            }),
            dtype if dtype.is_float() => with_reduction!(self.reduction, f64, start, join => {
                reduce_runs(x.try_cast(DType::F32)?.as_slice::<f32>(), runs, Tensor::from_fn(shape, |_| start), join)
            }),
            dtype => with_reduction!(self.reduction, i64, start, join => {
                // The identity of min and max is the extreme value of `dtype`.
                let start = if dtype == DType::Bool { i64::from(start > 0) } else { start };
                let start = Tensor::scalar(start).cast(dtype).cast(DType::I64).as_slice::<i64>()[0];
                let totals = Tensor::from_fn(shape, |_| start);
                truncate_integers(reduce_runs(x.try_cast(DType::I64)?.as_slice::<i64>(), runs, totals, join), dtype)
            }),
        };
        if self.reduction == Reduction::Mean {
            let count = (x.len() / totals.len().max(1)) as f64;
            totals.as_mut_slice::<f64>().iter_mut().for_each(|sum| *sum /= count);
        }
        Ok(vec![totals.cast(x.dtype())])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (mut dy, dims) = (backward.gradient()?, backward.graph.ty(backward.inputs[0]).dims.clone());
        match (self.reduction, self.get_single_axis(backward.graph.ty(backward.inputs[0]))) {
            (Reduction::Sum, _) => {}
            (Reduction::Mean, _) if self.axes.iter().all(|reduced| reduced.len == Dim::Fixed(1)) => {
                // The sizes may be known only when the graph runs.
                let one = backward.graph.scalar_like(1.0, dy);
                let reduced_dims = self.axes.iter().map(|reduced| dims[reduced.axis].clone()).collect();
                let ones = backward.graph.apply(Broadcast { dims: reduced_dims }, &[one])?;
                let count = backward.graph.sum_all(ones)?;
                dy = backward.graph.apply(Binary::Div, &[dy, count])?;
            }
            (Reduction::Max | Reduction::Maximum, Some(axis)) => {
                return backward.accumulate_gradient_op(MaxGradient { axis });
            }
            (reduction, _) => return Err(Self::make_error(format!("{reduction:?} has no gradient along these axes"))),
        }
        backward.accumulate_results(Broadcast { dims }, &[dy])
    }
}

/// The gradient of a [`Reduction::Max`], which flows to the first maximal element.
///
/// Inputs: the reduction's input, and the gradient of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct MaxGradient {
    pub axis: usize,
}

impl Op for MaxGradient {
    const NAME: &str = "max_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_gradient_types(&Reduce::new(Reduction::Max, self.axis), operands)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, shape) = (call.inputs[0].as_slice::<f32>(), call.inputs[0].shape());
        let (size, inner) = (shape[self.axis], shape[self.axis + 1..].iter().product::<usize>());
        let mut result = Tensor::zeros(DType::F32, shape);
        for (index, &dy) in call.inputs[1].as_slice::<f32>().iter().enumerate() {
            let lane = (0..size).map(|step| (index / inner * size + step) * inner + index % inner);
            find_first_argmax(x, lane).into_iter().for_each(|best| result.as_mut_slice()[best] = dy);
        }
        Ok(vec![result])
    }
}

/// Returns the first of the `indices` at which `x` is maximal.
pub(super) fn find_first_argmax(x: &[f32], indices: impl Iterator<Item = usize>) -> Option<usize> {
    indices.reduce(|best, index| if x[index] > x[best] { index } else { best })
}
