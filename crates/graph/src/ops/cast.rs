use serde::{Deserialize, Serialize};

use crate::{Backward, Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, require};

/// Converts each element, as [`Tensor::cast`] does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cast {
    /// The result's dtype.
    pub to: DType,
}

impl Op for Cast {
    const NAME: &str = "cast";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype != DType::Opaque && self.to != DType::Opaque, "opaque tensors have no elements to convert");
        Ok(vec![Type { dtype: self.to, dims: x.dims.clone() }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![call.inputs[0].cast(self.to)])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Elementwise
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (dy, to) = (backward.gradient()?, backward.graph.ty(backward.inputs[0]).dtype);
        backward.accumulate_results(Self { to }, &[dy])
    }
}
