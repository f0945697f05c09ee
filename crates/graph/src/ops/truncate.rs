use serde::{Deserialize, Serialize};

use super::indexing::truncate_integers;
use crate::{Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, require};

/// Converts integers by keeping their low bits, where [`Cast`](crate::ops::Cast) would saturate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Truncate {
    /// The result's dtype.
    pub to: DType,
}

impl Op for Truncate {
    const NAME: &str = "truncate";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype.is_integer() && self.to.is_integer(), "expected integer dtypes");
        Ok(vec![Type { dtype: self.to, dims: x.dims.clone() }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![truncate_integers(call.inputs[0].cast(DType::I64), self.to)])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Elementwise
    }
}
