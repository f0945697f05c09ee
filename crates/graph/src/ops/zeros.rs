use serde::{Deserialize, Serialize};

use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Tensor, Type};

/// An f32 tensor of zeros, whose shape may depend on run-time sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Zeros {
    /// The result's dimensions.
    pub dims: Vec<Dim>,
}

impl Op for Zeros {
    const NAME: &str = "zeros";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [] = operands.exactly()?;
        Ok(vec![Type { dtype: DType::F32, dims: self.dims.clone() }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::zeros(DType::F32, call.result_shape()?)])
    }
}
