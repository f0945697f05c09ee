use serde::{Deserialize, Serialize};

use super::indexing::{compute_strides, copy_strided};
use crate::{Backward, Call, DType, Graph, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, Value, require};

/// Permutes dimensions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transpose {
    /// For each dimension of the result, the corresponding axis of the input.
    pub order: Vec<usize>,
}

impl Op for Transpose {
    const NAME: &str = "transpose";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype != DType::Opaque, "opaque tensors cannot be transposed");
        let is_permutation = self.order.len() == x.rank() && (0..x.rank()).all(|axis| self.order.contains(&axis));
        require!(is_permutation, "{:?} is not a permutation of the input's axes", self.order);
        Ok(vec![Type::new(x.dtype, self.order.iter().map(|&axis| x.dims[axis].clone()))])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let strides = compute_strides(call.inputs[0].shape());
        let strides: Vec<_> = self.order.iter().map(|&axis| strides[axis]).collect();
        Ok(vec![copy_strided(&call.inputs[0], 0, &call.result_shape()?, &strides)])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Permute(self.order.clone())
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let mut order: Vec<_> = (0..self.order.len()).collect();
        order.sort_by_key(|&axis| self.order[axis]);
        let dy = backward.gradient()?;
        backward.accumulate_results(Self { order }, &[dy])
    }
}

impl Graph {
    /// Transposes `matrix`. If it is already a transpose, returns the original value.
    pub fn transpose_matrix(&mut self, matrix: Value) -> Result<Value> {
        match self.match_producer::<Transpose>(matrix) {
            Some((transpose, &[original])) if transpose.order == [1, 0] => Ok(original),
            _ => self.apply(Transpose { order: vec![1, 0] }, &[matrix]),
        }
    }
}
