use serde::{Deserialize, Serialize};

use super::indexing::{require_axis, require_dense, split_shape_at};
use crate::{Call, Inferred, LayoutRule, Op, Operands, Result, Size, Sizing, Tensor, Type, require};

/// Pads one dimension at both ends. Inputs: `x`, and for [`Padding::Constant`] the scalar fill value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Pad {
    pub axis: usize,
    pub before: Size,
    pub after: Size,
    pub padding: Padding,
}

/// The padding mode of [`Pad`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Padding {
    /// A constant fill value.
    Constant,
    /// The nearest element.
    Edge,
    /// The elements mirrored about the first and the last.
    Reflect,
    /// The elements from the other end.
    Wrap,
}

impl Op for Pad {
    const NAME: &str = "pad";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let (x, rest) = operands.types.split_first().ok_or("too few inputs")?;
        let fill = (self.padding == Padding::Constant).then(|| Type { dtype: x.dtype, dims: Vec::new() });
        require!(rest.iter().copied().eq(&fill), "only constant padding takes a scalar, of the input's dtype");
        require_axis(self.axis, x.rank())?;
        Ok(vec![x.with_dim(self.axis, (&require_dense(x)?[self.axis] + &self.before + &self.after).to_dim())])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, before) = (&call.inputs[0], self.before.evaluate(call.extents)?);
        let mut result = Tensor::zeros(x.dtype(), call.result_shape()?);
        let (len, [_, size, inner]) = (result.shape()[self.axis], split_shape_at(x.shape(), self.axis));
        if result.is_empty() {
            return Ok(vec![result]);
        }
        if before < 0 || before as usize + size > len || size == 0 && self.padding != Padding::Constant {
            return Err(Self::make_error(format!("a dimension of {size} cannot be padded to {len}")));
        }
        let (block, first, last) = (inner * x.dtype().size(), before as usize, size as i64 - 1);
        let fill = call.inputs.get(1).map(|fill| fill.bytes().repeat(inner)).unwrap_or_default();
        for (outer_index, to) in result.bytes_mut().chunks_exact_mut(len * block).enumerate() {
            let from = &x.bytes()[outer_index * size * block..][..size * block];
            to[first * block..][..from.len()].copy_from_slice(from);
            for position in (0..first).chain(first + size..len) {
                let (offset, source) =
                    (position as i64 - before, |offset: i64| &from[offset as usize * block..][..block]);
                to[position * block..][..block].copy_from_slice(match self.padding {
                    Padding::Constant => &fill,
                    Padding::Edge => source(offset.clamp(0, last)),
                    Padding::Reflect => source(last - (offset.rem_euclid((2 * last).max(1)) - last).abs()),
                    Padding::Wrap => source(offset.rem_euclid(last + 1)),
                });
            }
        }
        Ok(vec![result])
    }

    fn sizing(&self) -> Sizing {
        Sizing::from_sizes([&self.before])
    }
}
