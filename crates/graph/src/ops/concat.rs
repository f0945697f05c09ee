use serde::{Deserialize, Serialize};

use super::Slice;
use super::indexing::require_axis;
use crate::{Backward, Call, DType, Inferred, LayoutRule, Op, Operands, Result, Size, Tensor, require};

/// Concatenates its inputs along a dimension that is not ragged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Concat {
    /// The axis of concatenation.
    pub axis: usize,
}

impl Op for Concat {
    const NAME: &str = "concat";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let first = operands.types.first().ok_or("expected at least one input")?;
        require!(first.dtype != DType::Opaque, "opaque tensors cannot be concatenated");
        let mut size = Size::from(0);
        for part in operands.types {
            require_axis(self.axis, part.rank())?;
            require!(part.with_dim(self.axis, 0) == first.with_dim(self.axis, 0), "non-axis dimensions differ");
            size =
                size + Size::from_dim(&part.dims[self.axis]).ok_or("the axis needs a fixed size or a symbolic one")?;
        }
        require!(size.fixed().is_some() || !size.is_at_least(i64::MAX), "the size overflows");
        Ok(vec![first.with_dim(self.axis, size.to_dim())])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Aligned
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let mut result = Tensor::zeros(call.results[0].dtype, call.result_shape()?);
        let block_count: usize = result.shape()[..self.axis].iter().product();
        let mut unfilled = result.bytes_mut();
        for block in 0..block_count {
            for part in call.inputs {
                let len = part.bytes().len() / block_count;
                let (filled, rest) = unfilled.split_at_mut(len);
                filled.copy_from_slice(&part.bytes()[block * len..][..len]);
                unfilled = rest;
            }
        }
        Ok(vec![result])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (dy, mut start) = (backward.gradient()?, 0);
        for (index, &input) in backward.inputs.iter().enumerate() {
            let end = start
                + backward.graph.ty(input).dims[self.axis]
                    .fixed()
                    .ok_or_else(|| Self::make_error("its gradient needs fixed sizes"))?;
            let part = backward.graph.apply(Slice::new(self.axis, start..end), &[dy])?;
            backward.accumulate(index, part)?;
            start = end;
        }
        Ok(())
    }
}
