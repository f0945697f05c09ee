use serde::{Deserialize, Serialize};

use super::indexing::{require_dense, truncate_integers};
use super::reduce::{Reduction, with_reduction};
use crate::{Call, DType, Element, Inferred, LayoutRule, Op, Operands, Result, Tensor, check_memory, require};

/// A cumulative reduction along axis 1 of a tensor of rank 3.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct CumulativeReduce {
    /// The operator, which must not be the mean.
    pub reduction: Reduction,
    /// Whether each result excludes the element at its own index.
    pub exclusive: bool,
    /// Whether it starts from the end.
    pub reverse: bool,
}

impl CumulativeReduce {
    fn accumulate<T: Element>(&self, mut x: Tensor, start: T, join: &dyn Fn(T, T) -> T) -> Tensor {
        let (size, inner) = (x.shape()[1], x.shape()[2]);
        for block in x.as_mut_slice::<T>().chunks_exact_mut((size * inner).max(1)) {
            for lane in 0..inner {
                let mut total = start;
                for step in 0..size {
                    let element = &mut block[if self.reverse { size - 1 - step } else { step } * inner + lane];
                    let next = join(total, *element);
                    *element = if self.exclusive { total } else { next };
                    total = next;
                }
            }
        }
        x
    }
}

impl Op for CumulativeReduce {
    const NAME: &str = "cumulative_reduce";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(require_dense(x)?.len() == 3, "expected an input of rank 3");
        require!(self.reduction != Reduction::Mean, "there is no cumulative mean");
        Ok(vec![x.clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, dtype) = (&call.inputs[0], call.inputs[0].dtype());
        check_memory(x.len() * size_of::<f64>() + x.bytes().len())?;
        Ok(vec![if dtype.is_float() {
            with_reduction!(self.reduction, f64, start, join => self.accumulate(x.cast(DType::F64), start, &join))
                .cast(dtype)
        } else {
            truncate_integers(
                with_reduction!(self.reduction, i64, start, join => self.accumulate(x.cast(DType::I64), start, &join)),
                dtype,
            )
        }])
    }
}
