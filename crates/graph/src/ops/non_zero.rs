use serde::{Deserialize, Serialize};

use super::indexing::{compute_strides, require_dense};
use crate::{Call, DType, Dim, Inferred, Op, Operands, Result, Sizing, Symbol, Tensor, Type, check_memory, require};

/// The coordinates of the true elements, in order: `bool […]` → `i64 [rank, count]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NonZero {
    /// The symbol that is bound to the number of true elements.
    pub count: Symbol,
}

impl Op for NonZero {
    const NAME: &str = "non_zero";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype == DType::Bool, "expected bool");
        Ok(vec![Type::new(DType::I64, [Dim::Fixed(require_dense(x)?.len()), Dim::Symbolic(self.count.clone())])])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (shape, flags) = (call.inputs[0].shape(), call.inputs[0].bytes());
        check_memory(flags.iter().filter(|&&flag| flag != 0).count() * (shape.len() + 1) * size_of::<i64>())?;
        let (found, strides): (Vec<_>, _) =
            ((0..flags.len()).filter(|&offset| flags[offset] != 0).collect(), compute_strides(shape));
        Ok(vec![Tensor::from_fn([shape.len(), found.len()], |offset| {
            let axis = offset / found.len();
            (found[offset % found.len()] / strides[axis] % shape[axis]) as i64
        })])
    }

    fn sizing(&self) -> Sizing {
        Sizing::Decides
    }
}
