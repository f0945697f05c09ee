use crate::BindingError;

/// An error in compiling or running a plan. [`Error::kind`] classifies it.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Graph(#[from] tolka_graph::Error),
    #[error(transparent)]
    Binding(#[from] BindingError),
    #[error(transparent)]
    Invalid(#[from] tolka_graph::VerificationError),
    #[error("the {backend} backend cannot run {op}: {reason}")]
    Unsupported { backend: &'static str, op: &'static str, reason: String },
    #[error("the device does not support {0}")]
    UnsupportedFeature(&'static str),
    /// The device is missing or has failed.
    #[error("{0}")]
    Device(String),
    /// A device allocation failed. [`Error::kind`] also recognizes a lack of host memory.
    #[error("the device is out of memory")]
    OutOfMemory,
}

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The graph or its inputs are invalid.
    InvalidInput,
    /// The request is valid, but this backend does not implement it.
    Unsupported,
    /// The host or the device has too little memory. A smaller batch may succeed.
    OutOfMemory,
    /// The device is missing or has failed.
    Device,
}

impl Error {
    /// The category of this error, whichever layer detected it.
    pub fn kind(&self) -> ErrorKind {
        use tolka_graph::Error::OutOfMemory as HostOutOfMemory;
        match self {
            Self::OutOfMemory
            | Self::Graph(HostOutOfMemory { .. })
            | Self::Binding(BindingError::Graph(HostOutOfMemory { .. })) => ErrorKind::OutOfMemory,
            Self::Graph(_) | Self::Binding(_) | Self::Invalid(_) => ErrorKind::InvalidInput,
            Self::Unsupported { .. } | Self::UnsupportedFeature(_) => ErrorKind::Unsupported,
            Self::Device(_) => ErrorKind::Device,
        }
    }
}

/// The result of compiling or running a plan.
pub type Result<T, E = Error> = std::result::Result<T, E>;

#[cfg(test)]
mod tests {
    use tolka_graph::{DType, Tensor, check_memory};

    use super::*;

    #[test]
    fn kind_distinguishes_host_out_of_memory_from_invalid_size() {
        let exhaust_memory = || check_memory(usize::MAX).unwrap_err();
        assert_eq!(Error::from(exhaust_memory()).kind(), ErrorKind::OutOfMemory);
        assert_eq!(Error::from(BindingError::from(exhaust_memory())).kind(), ErrorKind::OutOfMemory);
        let invalid_size = Tensor::scalar(0.0_f32).try_resize_for_reuse(DType::F32, &[usize::MAX, 2]).unwrap_err();
        assert_eq!(Error::from(invalid_size).kind(), ErrorKind::InvalidInput);
    }
}
