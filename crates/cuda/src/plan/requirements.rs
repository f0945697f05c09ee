//! What a run needs besides its launches: memory, uploads and checks.

use tolka_graph::{DType, Dim, Type};
use tolka_runtime::{Bindings, Result};

use super::uploads::Upload;
use crate::driver::DeviceAddress;

/// Every section and constant starts at a multiple of this, which is best for cuBLASLt.
pub const ALIGNMENT: usize = 256;

/// A tensor as a row-major matrix over its last dimension, or a column range of such a matrix.
#[derive(Clone, Debug, PartialEq)]
pub struct MatrixView {
    pub location: DeviceLocation,
    pub dtype: DType,
    /// The offset of the first element, in elements.
    pub offset: usize,
    pub columns: Dim,
    /// The row stride in elements.
    pub stride: Dim,
}

impl MatrixView {
    /// Creates the view of a contiguous tensor.
    pub fn new_dense(location: DeviceLocation, ty: &Type) -> Self {
        let (_, columns) = split_matrix_dims(ty);
        Self { location, dtype: ty.dtype, offset: 0, stride: columns.clone(), columns }
    }

    /// Broadcasts the first row, by setting the stride to 0.
    pub fn into_broadcast_row(self) -> Self {
        Self { stride: 0.into(), ..self }
    }
}

/// Splits a type into its row dimensions and its column dimension. A vector of dynamic size is one column.
pub fn split_matrix_dims(ty: &Type) -> (&[Dim], Dim) {
    match ty.dims.split_last() {
        Some((last, rows)) if !rows.is_empty() || last.fixed().is_some() => (rows, last.clone()),
        _ => (&ty.dims, 1.into()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceLocation {
    /// An absolute address. Only the optimizer's kernels, which belong to no plan, have one.
    Fixed(DeviceAddress),
    /// The plan's constant at this byte offset.
    Constant(usize),
    /// The [`Section`] at this index.
    Section(usize),
    /// The cache table at this index.
    CacheTable(usize),
    /// The lists of cache rows that [`Upload::Spans`] point into.
    Histories,
    /// The f32 weights that are passed to a training or validation run.
    Weights,
    /// The bf16 copy of those weights.
    Bf16Weights,
    /// The f32 gradients that a training run writes.
    Gradients,
}

/// A region of an executor's arena, whose size is resolved at run time.
#[derive(Clone, PartialEq)]
pub struct Section {
    pub role: SectionRole,
    pub dtype: DType,
    /// The dimensions whose product is the element count.
    pub dims: Vec<Dim>,
}

#[derive(Clone, PartialEq)]
pub enum SectionRole {
    Upload(Upload),
    Download,
    /// Stays on the GPU, and is reused by values with disjoint lifetimes.
    Scratch,
}

/// A check of a run's inputs, which runs on the host so that kernels need no error handling.
pub type InputCheck = Box<dyn Fn(&Bindings) -> Result<()> + Send + Sync>;

#[derive(Default)]
pub struct RunRequirements {
    pub sections: Vec<Section>,
    pub checks: Vec<InputCheck>,
    /// The indices of the cache tables that the run uses.
    pub cache_tables: Vec<usize>,
    /// The dimensions whose sizes are resolved at run time.
    pub dynamic_dims: Vec<Dim>,
    /// The dimensions that may be padded, because every kernel treats their rows independently.
    pub paddable_dims: Vec<Dim>,
    /// The dimensions that scans run along.
    pub scanned_dims: Vec<Dim>,
}
