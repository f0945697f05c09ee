use serde::{Deserialize, Serialize};

use super::indexing::to_dense_sizes;
use crate::{Backward, Call, DType, Dim, Inferred, Op, Operands, Result, Size, Tensor, Type, require};

/// Reshapes to `dims`. Ragged dimensions must be preserved, in the same order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reshape {
    /// The result's dimensions.
    pub dims: Vec<Dim>,
}

/// Splits `dims` into the product of its fixed sizes and its other dimensions. Returns `None` on overflow.
fn factorize_dims(dims: &[Dim]) -> Option<(usize, Vec<&Dim>)> {
    let fixed = dims.iter().filter_map(Dim::fixed).try_fold(1, usize::checked_mul)?;
    Some((fixed, dims.iter().filter(|dim| dim.fixed().is_none()).collect()))
}

impl Op for Reshape {
    const NAME: &str = "reshape";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x] = operands.exactly()?;
        require!(x.dtype != DType::Opaque, "opaque tensors cannot be reshaped");
        let result = Type { dtype: x.dtype, dims: self.dims.clone() };
        if !self.needs_shape_check(&[x]) {
            let split_at_ragged = |dims| <[Dim]>::split(dims, |dim| dim.sequences().is_some()).map(factorize_dims);
            require!(
                split_at_ragged(&x.dims).eq(split_at_ragged(&self.dims)),
                "it would mix the tokens of a ragged dimension"
            );
            return Ok(vec![result]);
        }
        let may_match = match (to_dense_sizes(&x.dims), to_dense_sizes(&self.dims)) {
            (Ok(from), Ok(to)) => (Size::product(&from) - Size::product(&to)).fixed().is_none_or(|excess| excess == 0),
            _ => false,
        };
        require!(may_match, "{result} has a different element count");
        Ok(vec![result])
    }

    fn needs_shape_check(&self, inputs: &[&Type]) -> bool {
        factorize_dims(&self.dims).is_none_or(|factors| Some(factors) != factorize_dims(&inputs[0].dims))
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, shape) = (&call.inputs[0], call.result_shape()?);
        if shape.iter().product::<usize>() != x.len() {
            return Err(Self::make_error(format!("{:?} cannot be reshaped to {shape:?}", x.shape())));
        }
        Ok(vec![x.clone().into_shape(shape)])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let (dy, dims) = (backward.gradient()?, backward.graph.ty(backward.inputs[0]).dims.clone());
        backward.accumulate_results(Self { dims }, &[dy])
    }
}
