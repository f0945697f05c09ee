use serde::{Deserialize, Serialize};

use crate::{Call, DType, Inferred, Op, Operands, Result, Size, Sizing, Tensor, Type, require};

/// Evaluates size formulas for this run, as an i64 tensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct EvaluateSizes {
    pub shape: Vec<usize>,
    pub values: Vec<Size>,
}

impl Op for EvaluateSizes {
    const NAME: &str = "evaluate_sizes";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [] = operands.exactly()?;
        let len = self.shape.iter().copied().try_fold(1, usize::checked_mul);
        require!(len == Some(self.values.len()), "the values do not fill the shape");
        Ok(vec![Type::new(DType::I64, self.shape.iter().copied())])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let values = self.values.iter().map(|size| size.evaluate(call.extents)).collect::<Result<Vec<_>>>()?;
        Ok(vec![Tensor::new(self.shape.clone(), values)])
    }

    fn sizing(&self) -> Sizing {
        Sizing::ReadsSizes
    }
}
