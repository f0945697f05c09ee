use serde::{Deserialize, Serialize};

use crate::{Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, require};

/// The softmax along the last dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Softmax {
    /// Whether to compute the log-softmax.
    pub log: bool,
}

impl Op for Softmax {
    const NAME: &str = "softmax";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype.is_float() && x.rank() > 0, "expected rows of floats");
        Ok(vec![x.clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let mut x = call.inputs[0].cast(DType::F64);
        let width = x.shape()[x.shape().len() - 1];
        for row in x.as_mut_slice::<f64>().chunks_mut(width.max(1)) {
            let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            // The maximum's term is exactly 1. Leaving it to `ln_1p` preserves the precision of the other terms.
            let max_index = row.iter().position(|&x| x == max && x.is_finite());
            let others = (0..row.len()).filter(|&index| Some(index) != max_index).map(|index| (row[index] - max).exp());
            let log_sum = others.sum::<f64>().ln_1p();
            row.iter_mut().for_each(|x| *x = if self.log { *x - max - log_sum } else { (*x - max - log_sum).exp() });
        }
        Ok(vec![x.cast(call.results[0].dtype)])
    }
}
