//! The errors in loading one tensor. The caller adds the file's path and the tensor's name.

use tolka_graph::SizeMismatch;

#[derive(Debug, thiserror::Error)]
pub(super) enum TensorError {
    /// Holds the file format's name for the type.
    #[error("elements of type {0} are not supported")]
    UnsupportedType(String),
    #[error(transparent)]
    SizeMismatch(#[from] SizeMismatch),
    #[error("its {byte_count} bytes are too few for the shape {shape:?}")]
    DataTooShort { byte_count: usize, shape: Vec<usize> },
    #[error("shape {0:?} is larger than the file")]
    ExceedsFileSize(Vec<usize>),
    #[error("truncated or corrupt ({0})")]
    Corrupt(Box<dyn std::error::Error + Send + Sync>),
    #[error("not a NumPy array")]
    NotNpy,
    #[error("invalid NumPy header: {0}")]
    NpyHeader(Box<serde_saphyr::Error>),
    #[error("Marian cannot pack the shape {0:?}; use the original .npz")]
    UnalignedPackedShape(Vec<usize>),
    #[error("the quantized tensor has no scale")]
    MissingScale,
    #[error("{scale_count} scales do not match the shape {shape:?}")]
    ScaleMismatch { scale_count: usize, shape: Vec<usize> },
}
