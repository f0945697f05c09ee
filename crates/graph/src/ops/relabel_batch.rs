use serde::{Deserialize, Serialize};

use crate::{Backward, Call, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Tensor, require};

/// Reinterprets one row per sequence of `a` as one row per sequence of the parallel batch `b`: `[@a, …]` → `[@b, …]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RelabelBatch {
    /// The result's first dimension, which must have the same size as the input's.
    pub rows: Dim,
}

impl Op for RelabelBatch {
    const NAME: &str = "relabel_batch";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        let are_batches = matches!((x.dims.first(), &self.rows), (Some(Dim::Batch(_)), Dim::Batch(_)));
        require!(are_batches && x.dtype != DType::Opaque, "the input and result must have one row per sequence");
        Ok(vec![x.with_dim(0, self.rows.clone())])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        match [call.inputs[0].shape()[0], call.extents.resolve_size(&self.rows)?] {
            [rows, sequences] if rows == sequences => Ok(call.inputs.to_vec()),
            [rows, sequences] => Err(Self::make_error(format!("{rows} rows do not match {sequences} sequences"))),
        }
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (dy, rows) = (backward.gradient()?, backward.graph.ty(backward.inputs[0]).dims[0].clone());
        backward.accumulate_results(Self { rows }, &[dy])
    }
}
