use serde::{Deserialize, Serialize};

use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Tensor, Type};

/// The f32 identity matrix. Its size may be dynamic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdentityMatrix {
    /// The row count and the column count.
    pub size: Dim,
}

impl Op for IdentityMatrix {
    const NAME: &str = "identity_matrix";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [] = operands.exactly()?;
        Ok(vec![Type::new(DType::F32, [self.size.clone(), self.size.clone()])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let size = call.extents.resolve_size(&self.size)?;
        Ok(vec![Tensor::from_fn([size, size], |index| f32::from(index / size == index % size))])
    }
}
