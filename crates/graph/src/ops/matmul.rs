use serde::{Deserialize, Serialize};

use super::indexing::{
    broadcast_dims, is_static_broadcast, require_numeric_dtype, require_same_dtype, truncate_integers,
};
use super::strided::{StridedRuns, compute_broadcast_strides};
use super::{FusedMatMul, Transpose};
use crate::{Backward, Call, Element, Graph, Inferred, Op, Operands, Result, Tensor, Type, Value, require};

/// The matmul `[…, m, k] × […, k, n] → […, m, n]` for any numeric dtype. Leading dimensions broadcast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MatMul;

impl MatMul {
    /// For each matrix of a result of `shape`, yields the batch indices of its operands in `a` and `b`.
    pub fn iter_batch_indices(
        a: &[usize],
        b: &[usize],
        shape: &[usize],
    ) -> Result<impl Iterator<Item = [usize; 2]> + use<>> {
        if a[a.len() - 1] != b[b.len() - 2] {
            return Err(Self::make_error(format!("{a:?} cannot be multiplied by {b:?}")));
        }
        let batch = &shape[..shape.len() - 2];
        let strides = |x: &[usize]| compute_broadcast_strides(&x[..x.len() - 2], batch).map_err(Self::make_error);
        let runs = StridedRuns::new(batch, [&strides(a)?, &strides(b)?]);
        let (len, [a_stride, b_stride]) = (if shape.contains(&0) { 0 } else { runs.len as isize }, runs.strides);
        let runs = runs.take_while(move |_| len > 0);
        Ok(runs.flat_map(move |[a, b]| {
            (0..len).map(move |index| [a + index * a_stride, b + index * b_stride].map(|index| index as usize))
        }))
    }

    fn multiply<T: Element>(call: &Call<'_>, multiply_add: impl Fn(T, T, T) -> T) -> Result<Tensor> {
        let ([a, b], shape) = ([0, 1].map(|index| call.inputs[index].cast(T::DTYPE)), call.result_shape()?);
        let (m, k, n) = (shape[shape.len() - 2], a.shape()[a.shape().len() - 1], shape[shape.len() - 1]);
        let (pairs, mut result) =
            (Self::iter_batch_indices(a.shape(), b.shape(), &shape)?, Tensor::zeros(T::DTYPE, shape));
        for ([i, j], product) in pairs.zip(result.as_mut_slice::<T>().chunks_mut((m * n).max(1))) {
            for (row, sums) in product.chunks_mut(n).enumerate() {
                let factors = a.as_slice::<T>()[(i * m + row) * k..][..k].iter();
                for (&factor, b_row) in factors.zip(b.as_slice::<T>()[j * k * n..].chunks(n)) {
                    sums.iter_mut().zip(b_row).for_each(|(sum, &b)| *sum = multiply_add(*sum, factor, b));
                }
            }
        }
        Ok(result)
    }
}

impl Op for MatMul {
    const NAME: &str = "matmul";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [a, b] = operands.exactly()?;
        require_same_dtype(a, b)?;
        require_numeric_dtype(a.dtype)?;
        let ([a_batch @ .., m, k], [b_batch @ .., inner, n]) = (&a.dims[..], &b.dims[..]) else {
            return Err("expected matrices".into());
        };
        require!(k.may_equal(inner), "the inner dimensions {k} and {inner} differ");
        Ok(vec![Type::new(a.dtype, broadcast_dims(a_batch, b_batch)?.into_iter().chain([m.clone(), n.clone()]))])
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        Ok(vec![match call.results[0].dtype {
            dtype if dtype.is_float() => Self::multiply(call, |sum: f64, a, b| sum + a * b)?.cast(dtype),
            dtype => {
                truncate_integers(Self::multiply(call, |sum: i64, a, b| sum.wrapping_add(a.wrapping_mul(b)))?, dtype)
            }
        }])
    }

    fn needs_shape_check(&self, inputs: &[&Type]) -> bool {
        let ([a_batch @ .., _, k], [b_batch @ .., inner, _]) = (&inputs[0].dims[..], &inputs[1].dims[..]) else {
            unreachable!("the type rule takes matrices")
        };
        k != inner || !is_static_broadcast(a_batch, b_batch)
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (a, b, dy) = (backward.inputs[0], backward.inputs[1], backward.gradient()?);
        if let Some((matmul, operands)) = FusedMatMul::from_matmul(backward.graph, a, b) {
            return backward.differentiate_decomposition(|graph, _| graph.apply_all(matmul, &operands, Vec::new()));
        }
        let mut transpose = |x| {
            let mut order: Vec<_> = (0..backward.graph.ty(x).rank()).collect();
            order.last_chunk_mut::<2>().expect("the type rule takes matrices").reverse();
            backward.graph.apply(Transpose { order }, &[x])
        };
        let (a, b) = (transpose(a)?, transpose(b)?);
        let (a_gradient, b_gradient) = (backward.graph.matmul(dy, b)?, backward.graph.matmul(a, dy)?);
        backward.accumulate(0, a_gradient)?;
        backward.accumulate(1, b_gradient)
    }
}

impl Graph {
    /// The matrix product of `a` and `b`.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.apply(MatMul, &[a, b])
    }
}
