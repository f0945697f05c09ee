use serde::{Deserialize, Serialize};

use super::Binary;
use super::indexing::{normalize_indices, require_dense};
use crate::{Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, require};

/// Writes rows into a copy of a table, in order: `table [n, w]`, `indices i64 [m]`, `rows [m, w]` → `[n, w]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scatter {
    /// The operator that combines a row with the existing one. With `None`, the row is overwritten.
    pub combine: Option<Binary>,
}

impl Op for Scatter {
    const NAME: &str = "scatter";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [table, indices, rows] = operands.exactly()?;
        require!(require_dense(table)?.len() == 2, "the table must be a matrix");
        require!(indices.dtype == DType::I64 && indices.rank() == 1, "the indices must be a vector of i64");
        require!(*rows == table.with_dim(0, indices.dims[0].clone()), "expected one table row per index");
        if let Some(combine) = self.combine {
            let combined = combine.infer(Operands { types: &[rows, rows], ..operands })?;
            require!(combined[0] == *rows, "a comparison cannot combine rows");
        }
        Ok(vec![table.clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (mut table, rows) = (call.inputs[0].clone(), &call.inputs[2]);
        let (dtype, width) = (table.dtype(), table.shape()[1]);
        let (indices, block) = (normalize_indices::<Self>(&call.inputs[1], table.shape()[0])?, width * dtype.size());
        let (bytes, mut pair) = (table.bytes_mut(), [0; 2].map(|_| Tensor::zeros(dtype, [width])));
        let mut combined = Tensor::zeros(dtype, [width]);
        for (index, row) in indices.into_iter().zip(rows.bytes().chunks(block.max(1))) {
            let to = &mut bytes[index * block..][..block];
            let Some(combine) = self.combine else {
                to.copy_from_slice(row);
                continue;
            };
            pair.iter_mut().zip([&*to, row]).for_each(|(operand, from)| operand.bytes_mut().copy_from_slice(from));
            combine.compute_into(&pair[0], &pair[1], &mut combined)?;
            to.copy_from_slice(combined.bytes());
        }
        Ok(vec![table])
    }
}
