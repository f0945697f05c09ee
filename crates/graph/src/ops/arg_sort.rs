use serde::{Deserialize, Serialize};

use super::indexing::require_dense;
use crate::{Call, DType, Dim, Element, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, check_memory};

/// The i64 indices of the first `count` elements of each row in sorted order. The sort is stable, and NaN comes first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArgSort {
    /// The result's last dimension.
    pub count: Dim,
    /// Whether the largest come first.
    pub largest: bool,
}

impl ArgSort {
    fn sort_rows<T: Element + PartialOrd>(&self, x: &Tensor, result: &mut Tensor) {
        let [size, count] = [x, &*result].map(|tensor| tensor.shape()[tensor.shape().len() - 1]);
        let mut order = Vec::new();
        for (row, to) in x.as_slice::<T>().chunks(size).zip(result.as_mut_slice::<i64>().chunks_mut(count)) {
            let compare = |&i: &usize, &j: &usize| {
                let [a, b] = if self.largest { [row[j], row[i]] } else { [row[i], row[j]] };
                let is_number = |index: usize| row[index].partial_cmp(&row[index]).is_some();
                let order = a.partial_cmp(&b).unwrap_or_else(|| is_number(i).cmp(&is_number(j)));
                order.then(i.cmp(&j))
            };
            order.clear();
            order.extend(0..size);
            order.select_nth_unstable_by(count - 1, compare);
            order[..count].sort_unstable_by(compare);
            to.iter_mut().zip(&order).for_each(|(to, &index)| *to = index as i64);
        }
    }
}

impl Op for ArgSort {
    const NAME: &str = "arg_sort";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        let last = require_dense(x)?.len().checked_sub(1).ok_or("expected rank 1 or higher")?;
        Ok(vec![Type { dtype: DType::I64, ..x.with_dim(last, self.count.clone()) }])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, count) = (&call.inputs[0], call.extents.resolve_size(&self.count)?);
        if let Some(size) = x.shape().last().filter(|&&size| size < count) {
            return Err(Self::make_error(format!("count ({count}) exceeds the row length ({size})")));
        }
        let mut result = Tensor::zeros(DType::I64, call.result_shape()?);
        // Memory for a 64-bit copy of the input and the permutation of one row.
        check_memory((x.len() + x.shape().last().unwrap_or(&0)) * size_of::<f64>())?;
        match x.dtype() {
            _ if result.is_empty() => {}
            dtype if dtype.is_float() => self.sort_rows::<f64>(&x.cast(DType::F64), &mut result),
            _ => self.sort_rows::<i64>(&x.cast(DType::I64), &mut result),
        }
        Ok(vec![result])
    }
}
