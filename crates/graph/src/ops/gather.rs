use serde::{Deserialize, Serialize};

use super::indexing::{normalize_indices, require_axis, require_dense, split_shape_at};
use crate::{Call, DType, Inferred, Op, Operands, Result, Tensor, Type, require};

/// Gathers the slices along `axis` that an i64 index tensor selects. The dimensions of the indices replace that axis.
///
/// A negative index counts from the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Gather {
    pub axis: usize,
}

impl Op for Gather {
    const NAME: &str = "gather";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x, indices] = operands.exactly()?;
        require_axis(self.axis, require_dense(x)?.len())?;
        require!(indices.dtype == DType::I64, "the indices must be i64");
        Ok(vec![Type::new(x.dtype, [&x.dims[..self.axis], &indices.dims, &x.dims[self.axis + 1..]].concat())])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let mut result = Tensor::zeros(call.results[0].dtype, call.result_shape()?);
        self.compute_into(&call.inputs[0], &call.inputs[1], &mut result).map(|()| vec![result])
    }
}

impl Gather {
    /// Writes to `result`, which must already have the result's dtype and shape.
    pub fn compute_into(&self, x: &Tensor, indices: &Tensor, result: &mut Tensor) -> Result<()> {
        let [_, size, inner] = split_shape_at(x.shape(), self.axis);
        let (indices, block) = (normalize_indices::<Self>(indices, size)?, inner * x.dtype().size());
        if !result.is_empty() {
            for (to, from) in result.bytes_mut().chunks_mut(indices.len() * block).zip(x.bytes().chunks(size * block)) {
                for (to, index) in to.chunks_exact_mut(block).zip(&indices) {
                    to.copy_from_slice(&from[index * block..][..block]);
                }
            }
        }
        Ok(())
    }
}
