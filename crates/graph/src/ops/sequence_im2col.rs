use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::indexing::infer_gradient_types;
use crate::{
    Backward, Call, Continuation, ContinuationResult, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Tensor,
    Type, require,
};

/// The im2col of a 1-D convolution over ragged sequences. It concatenates the rows around each token, padding each
/// sequence with zeros: `f32 [~t, width]` → `[~t, (before + 1 + after) · width]`. A matmul with the result is the
/// convolution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SequenceIm2Col {
    /// The number of preceding tokens in the window.
    pub before: usize,
    /// The number of following tokens in the window.
    pub after: usize,
    /// The step between windows, starting at each sequence's first token. Above 1, the result has a [`Dim::thinned`].
    pub stride: usize,
}

impl SequenceIm2Col {
    /// Calls `visit` for each window, with its range of input elements and its offset in the result.
    fn for_each_window(&self, call: &Call<'_>, mut visit: impl FnMut(Range<usize>, usize)) -> Result<()> {
        let (sequences, width) = (call.extents.sequences(&call.types[0].dims[0])?, call.inputs[0].shape()[1]);
        let mut rows = (0..).step_by(self.before + 1 + self.after);
        for tokens in (0..sequences.len()).map(|sequence| sequences.token_range(sequence)) {
            for (token, row) in tokens.clone().step_by(self.stride).zip(&mut rows) {
                let (before, end) = (self.before.min(token - tokens.start), tokens.end.min(token + self.after + 1));
                visit((token - before) * width..end * width, (row + self.before - before) * width);
            }
        }
        Ok(())
    }
}

impl Op for SequenceIm2Col {
    const NAME: &str = "sequence_im2col";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        let (DType::F32, [Dim::Ragged(name), Dim::Fixed(width @ 1..)]) = (x.dtype, &x.dims[..]) else {
            return Err("expected ragged rows of f32".into());
        };
        require!(self.stride > 0, "the stride must be positive");
        let len = self.before.saturating_add(self.after).saturating_add(1).checked_mul(*width);
        Ok(vec![Type::new(DType::F32, [Dim::thinned(name, self.stride), len.ok_or("the size overflows")?.into()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, mut result) = (call.inputs[0].as_slice::<f32>(), Tensor::zeros(DType::F32, call.result_shape()?));
        self.for_each_window(call, |from, to| result.as_mut_slice()[to..][..from.len()].copy_from_slice(&x[from]))?;
        Ok(vec![result])
    }

    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        step.require_full_sequences(Self::NAME)
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        backward.accumulate_gradient_op(SequenceIm2ColGradient { im2col: self.clone() })
    }
}

/// The gradient of [`SequenceIm2Col`]. Inputs: its input, and the gradient of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct SequenceIm2ColGradient {
    pub im2col: SequenceIm2Col,
}

impl Op for SequenceIm2ColGradient {
    const NAME: &str = "sequence_im2col_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        infer_gradient_types(&self.im2col, operands)
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (dy, mut result) = (call.inputs[1].as_slice::<f32>(), Tensor::zeros(DType::F32, call.inputs[0].shape()));
        self.im2col.for_each_window(call, |from, to| {
            result.as_mut_slice::<f32>()[from].iter_mut().zip(&dy[to..]).for_each(|(sum, dy)| *sum += dy);
        })?;
        Ok(vec![result])
    }
}
