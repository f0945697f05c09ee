//! The type checks that the control-flow ops share.

use super::indexing::require_dense;
use crate::{DType, Graph, Type};

pub fn make_scalar_type(dtype: DType) -> Type {
    Type { dtype, dims: Vec::new() }
}

pub fn get_input_types(body: &Graph) -> Vec<&Type> {
    body.inputs().iter().map(|(input, _)| &input.ty).collect()
}

pub fn get_output_types(body: &Graph) -> Vec<&Type> {
    body.outputs().iter().map(|(output, _)| &output.ty).collect()
}

/// Whether the two lists of types differ at most in their sizes.
pub fn have_same_dtypes_and_ranks<'a>(a: &[&Type], b: impl IntoIterator<Item = &'a Type>) -> bool {
    let signature = |ty: &Type| (ty.dtype, ty.rank());
    a.iter().all(|ty| require_dense(ty).is_ok()) && a.iter().map(|ty| signature(ty)).eq(b.into_iter().map(signature))
}
