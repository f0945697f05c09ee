//! Synthetic inputs, for measuring a graph without data.

use std::collections::BTreeMap;

use tolka_graph::{DType, Dim, Sequences, Tensor};
use tolka_runtime::Bindings;

use super::Compilation;
use crate::{Error, Result};

/// Sizes by the names of dimensions. That of a ragged dimension is the length of each sequence.
pub type Sizes = BTreeMap<String, usize>;

const SEQUENCE_COUNT: usize = 8;
const DEFAULT_SIZE: usize = 24;
/// The size of a symbolic dimension with `batch` in its name, and of a decoder's top-k dimension.
const MIN_SIZE: usize = 1;

impl Compilation {
    /// Creates bindings of synthetic inputs: 8 sequences along each ragged dimension, and 24 or the entry of `sizes`
    /// for each dynamic dimension.
    ///
    /// A dimension with `batch` in its name has 1. Integers are 0, or 1 in masks and counts.
    pub fn sample(&self, sizes: &Sizes) -> Result<Bindings> {
        let (mut bindings, mut dynamic_dims) = (Bindings::default(), Vec::new());
        for dim in self.runner.inputs().flat_map(|input| &input.ty.dims) {
            let (Dim::Symbolic(name) | Dim::Ragged(name) | Dim::Batch(name)) = dim else { continue };
            let default = if name.to_lowercase().contains("batch") { MIN_SIZE } else { DEFAULT_SIZE };
            let size = sizes.get(&**name).copied().unwrap_or(default);
            if size > u32::MAX as usize / SEQUENCE_COUNT {
                return Err(Error::Setting(format!("the size of {name:?} is too large")));
            }
            match dim {
                Dim::Symbolic(_) => bindings.extents.set_size(name, size),
                _ => *bindings.extents.sequences_mut(name) = Sequences::from_lengths([size; SEQUENCE_COUNT]),
            }
            crate::compile::find_or_insert(&mut dynamic_dims, &**name);
        }
        if let Some(unknown) = sizes.keys().find(|name| !dynamic_dims.contains(&name.as_str())) {
            return Err(Error::Setting(format!(
                "no input has a dimension {unknown:?}; the dynamic ones are {dynamic_dims:?}"
            )));
        }
        if !dynamic_dims.contains(&"max_top_k") {
            bindings.extents.set_size("max_top_k", MIN_SIZE);
        }
        for input in self.runner.inputs() {
            let (shape, dtype) = (bindings.extents.resolve_shape(&input.ty)?, input.ty.dtype);
            Tensor::check_size(DType::F64, &shape)?;
            let integer_value = u8::from(input.name == "counts" || input.name.contains("mask"));
            let tensor =
                if dtype.is_float() { generate_floats(shape) } else { Tensor::from_fn(shape, |_| integer_value) };
            bindings.insert(input, tensor.cast(dtype))?;
        }
        Ok(bindings)
    }
}

/// Generates deterministic, varied values between -1 and 1.
pub(super) fn generate_floats(shape: Vec<usize>) -> Tensor {
    Tensor::from_fn(shape, |index| (index * 7 % 23) as f32 / 16.0 - 0.7)
}
