//! The broadcast op and the corresponding sum reduction. Each is the other's gradient.

use serde::{Deserialize, Serialize};

use super::indexing::{always_broadcasts, can_broadcast};
use super::strided::{StridedRuns, compute_broadcast_strides, copy_strided_signed};
use super::unary::infer_float_unary;
use crate::{
    Backward, Call, Continuation, ContinuationResult, DType, Dim, Graph, Inferred, LayoutRule, Op, Operands, Result,
    Tensor, Type, Value, require,
};

/// Broadcasts to `dims` by NumPy's rule. It does not copy if no element is repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broadcast {
    /// The result's dimensions.
    pub dims: Vec<Dim>,
}

impl Op for Broadcast {
    const NAME: &str = "broadcast";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype != DType::Opaque, "opaque tensors cannot be broadcast");
        require!(can_broadcast(&x.dims, &self.dims), "the input does not broadcast to `dims`");
        Ok(vec![Type { dtype: x.dtype, dims: self.dims.clone() }])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Aligned
    }

    fn needs_shape_check(&self, inputs: &[&Type]) -> bool {
        !always_broadcasts(&inputs[0].dims, &self.dims)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, shape) = (&call.inputs[0], call.result_shape()?);
        let strides = compute_broadcast_strides(x.shape(), &shape).map_err(Self::make_error)?;
        let repeats = shape.iter().product::<usize>() != x.len();
        Ok(vec![if repeats { copy_strided_signed(x, 0, &shape, &strides) } else { x.clone().into_shape(shape) }])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let dy = backward.gradient()?;
        backward.accumulate(0, dy)
    }
}

/// Sums over the dimensions along which `dims` [`Broadcast`] to the input's shape, including ragged ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SumTo {
    /// The result's dimensions.
    pub dims: Vec<Dim>,
}

impl Op for SumTo {
    const NAME: &str = "sum_to";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let x = infer_float_unary(operands)?.remove(0);
        require!(can_broadcast(&self.dims, &x.dims), "`dims` does not broadcast to the input");
        Ok(vec![Type { dims: self.dims.clone(), ..x }])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Aligned
    }

    fn needs_shape_check(&self, inputs: &[&Type]) -> bool {
        !always_broadcasts(&self.dims, &inputs[0].dims)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, mut sums) = (call.inputs[0].cast(DType::F64), Tensor::zeros(DType::F64, call.result_shape()?));
        let strides = compute_broadcast_strides(sums.shape(), x.shape()).map_err(Self::make_error)?;
        let (runs, totals) = (StridedRuns::new(x.shape(), [&strides]), sums.as_mut_slice::<f64>());
        let [stride] = runs.strides;
        for (run, [start]) in x.as_slice::<f64>().chunks_exact(runs.len).zip(runs) {
            run.iter().zip(0..).for_each(|(x, index)| totals[(start + index * stride) as usize] += x);
        }
        Ok(vec![sums.cast(call.results[0].dtype)])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (dy, dims) = (backward.gradient()?, backward.graph.ty(backward.inputs[0]).dims.clone());
        backward.accumulate_results(Broadcast { dims }, &[dy])
    }

    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        step.require_full_sequences(Self::NAME)
    }
}

impl Graph {
    /// The sum of all the elements, as a scalar.
    pub fn sum_all(&mut self, x: Value) -> Result<Value> {
        self.apply(SumTo { dims: Vec::new() }, &[x])
    }
}
