use serde::{Deserialize, Serialize};

use super::indexing::broadcast_dims;
use super::strided::{StridedRuns, compute_broadcast_strides};
use crate::{Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, require};

/// The elements of the second input where the first is true, and elsewhere those of the third.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Where;

impl Op for Where {
    const NAME: &str = "where";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [condition, a, b] = operands.exactly()?;
        require!(condition.dtype == DType::Bool, "the condition must be bool");
        require!(a.dtype == b.dtype && a.dtype != DType::Opaque, "both branches must have the same non-opaque dtype");
        Ok(vec![Type { dtype: a.dtype, dims: broadcast_dims(&condition.dims, &broadcast_dims(&a.dims, &b.dims)?)? }])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        fn select<const N: usize>(inputs: &[Tensor], runs: StridedRuns<3>, result: &mut [u8]) {
            let (condition, [a, b]) = (inputs[0].bytes(), [1, 2].map(|index| inputs[index].bytes().as_chunks::<N>().0));
            let strides = runs.strides;
            for (to, starts) in result.as_chunks_mut().0.chunks_exact_mut(runs.len).zip(runs) {
                for (to, index) in to.iter_mut().zip(0..) {
                    let offset = |input: usize| (starts[input] + index * strides[input]) as usize;
                    *to = if condition[offset(0)] != 0 { a[offset(1)] } else { b[offset(2)] };
                }
            }
        }
        let (shape, dtype) = (call.result_shape()?, call.results[0].dtype);
        let strides =
            |index: usize| compute_broadcast_strides(call.inputs[index].shape(), &shape).map_err(Self::make_error);
        let runs = StridedRuns::new(&shape, [&strides(0)?, &strides(1)?, &strides(2)?]);
        let mut result = Tensor::zeros(dtype, shape);
        let select = [select::<1>, select::<2>, select::<4>, select::<8>][dtype.size().ilog2() as usize];
        select(call.inputs, runs, result.bytes_mut());
        Ok(vec![result])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::Elementwise
    }
}
