use serde::{Deserialize, Serialize};

use super::indexing::to_dense_sizes;
use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Tensor, Type};

/// The vector 0, 1, 2, … of i64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Iota {
    pub len: Dim,
}

impl Op for Iota {
    const NAME: &str = "iota";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let ([], ty) = (operands.exactly()?, Type::new(DType::I64, [self.len.clone()]));
        to_dense_sizes(&ty.dims).map(|_| vec![ty])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::from_fn(call.result_shape()?, |index| index as i64)])
    }
}
