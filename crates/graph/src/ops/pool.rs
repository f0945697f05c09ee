use std::iter;

use serde::{Deserialize, Serialize};

use super::RelabelBatch;
use super::indexing::infer_gradient_types;
use super::reduce::find_first_argmax;
use crate::{
    Backward, Call, Continuation, ContinuationResult, DType, Dim, Inferred, LayoutRule, Op, Operands, Result,
    Sequences, Tensor, Type, require,
};

/// Reduces the rows of each sequence: `f32 [~name, width]` → `[@name, width]`. An empty sequence produces zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    /// The reduction.
    pub pooling: Pooling,
}

/// The reductions of a [`Pool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Pooling {
    First,
    Last,
    Max,
    Mean,
    Sum,
}

impl Op for Pool {
    const NAME: &str = "pool";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        let (DType::F32, [Dim::Ragged(name), _]) = (x.dtype, &x.dims[..]) else {
            return Err("expected a ragged matrix of f32".into());
        };
        Ok(vec![x.with_dim(0, Dim::Batch(name.clone()))])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, width) = (call.inputs[0].as_slice::<f32>(), call.inputs[0].shape()[1]);
        let sequences = call.extents.sequences(&call.types[0].dims[0])?;
        Ok(vec![Tensor::from_fn([sequences.len(), width], |index| {
            let rows = sequences.token_range(index / width);
            let (count, mut column) = (rows.len() as f64, rows.map(|row| f64::from(x[row * width + index % width])));
            let pooled = match self.pooling {
                Pooling::First => column.next(),
                Pooling::Last => column.next_back(),
                Pooling::Max => column.reduce(f64::max),
                Pooling::Mean => Some(column.sum::<f64>() / count.max(1.0)),
                Pooling::Sum => Some(column.sum()),
            };
            pooled.unwrap_or(0.0) as f32
        })])
    }

    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        step.require_full_sequences(Self::NAME)
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        backward.accumulate_gradient_op(PoolGradient { pooling: self.pooling })
    }
}

/// The gradient of a [`Pool`]. Inputs: its input, and the gradient of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct PoolGradient {
    pub pooling: Pooling,
}

impl Op for PoolGradient {
    const NAME: &str = "pool_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_gradient_types(&Pool { pooling: self.pooling }, operands)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, width) = (call.inputs[0].as_slice::<f32>(), call.inputs[0].shape()[1]);
        let sequences = call.extents.sequences(&call.types[0].dims[0])?;
        let mut result = Tensor::zeros(DType::F32, call.inputs[0].shape());
        let dx = result.as_mut_slice::<f32>();
        for (index, &dy) in call.inputs[1].as_slice::<f32>().iter().enumerate() {
            let mut column = sequences.token_range(index / width).map(|row| row * width + index % width);
            let chosen = match self.pooling {
                Pooling::First => column.next(),
                Pooling::Last => column.next_back(),
                Pooling::Max => find_first_argmax(x, column),
                Pooling::Mean | Pooling::Sum => {
                    let gradient = if self.pooling == Pooling::Mean { dy / column.len() as f32 } else { dy };
                    column.for_each(|index| dx[index] = gradient);
                    None
                }
            };
            chosen.into_iter().for_each(|index| dx[index] = dy);
        }
        Ok(vec![result])
    }
}

/// Broadcasts each sequence's row to all its tokens: `f32 [@any, width]`, `[~name, …]` → `[~name, width]`.
///
/// Only the first dimension of the second input is used. It must have one sequence per row of the first input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SegmentBroadcast;

impl SegmentBroadcast {
    /// Yields the input row index for each token of `sequences`.
    pub fn iter_source_rows(row_count: usize, sequences: &Sequences) -> Result<impl Iterator<Item = usize>> {
        if row_count != sequences.len() {
            return Err(Self::make_error(format!("{row_count} rows do not match {} sequences", sequences.len())));
        }
        Ok((0..row_count).flat_map(|row| iter::repeat_n(row, sequences.token_range(row).len())))
    }
}

impl Op for SegmentBroadcast {
    const NAME: &str = "segment_broadcast";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x, like] = operands.exactly()?;
        require!(
            x.dtype == DType::F32 && matches!(x.dims[..], [Dim::Batch(_), _]),
            "expected one f32 row per sequence"
        );
        require!(matches!(like.dims.first(), Some(Dim::Ragged(_))), "the second input must be ragged");
        Ok(vec![Type::new(DType::F32, [like.dims[0].clone(), x.dims[1].clone()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, width) = (&call.inputs[0], call.inputs[0].shape()[1]);
        let rows = Self::iter_source_rows(x.shape()[0], call.extents.sequences(&call.types[1].dims[0])?)?;
        let values: Vec<f32> = rows.flat_map(|row| &x.as_slice()[row * width..][..width]).copied().collect();
        Ok(vec![Tensor::new(call.result_shape()?, values)])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (dy, rows) = (backward.gradient()?, backward.graph.ty(backward.inputs[0]).dims[0].clone());
        let sums = backward.graph.apply(Pool { pooling: Pooling::Sum }, &[dy])?;
        backward.accumulate_results(RelabelBatch { rows }, &[sums])
    }
}
