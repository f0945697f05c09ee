use crate::{DType, Dim, Type};

const MB: usize = 1_000_000;

/// An error in building or interpreting a graph.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    /// An op's type rule rejected its inputs.
    #[error("{op} cannot take ({inputs}): {reason}")]
    Type { op: &'static str, inputs: String, reason: TypeError },
    /// An op rejected its input values at run time, such as an index that is out of range.
    #[error("{op} failed: {reason}")]
    Value { op: &'static str, reason: String },
    #[error("the graph already has a placeholder named `{0}`")]
    DuplicateName(String),
    #[error("the graph has no placeholder named `{0}`")]
    UnknownName(String),
    #[error("the run gives no extent for dimension {0}")]
    UnknownExtent(Dim),
    /// A size is undefined or too large in this run.
    #[error("{0}")]
    Size(String),
    /// An allocation would exceed the host's memory. `capacity_bytes` is `None` if a trial allocation failed instead.
    #[error(
        "out of memory: {} MB are needed in addition to the {} MB in use, and {}",
        requested_bytes.div_ceil(MB),
        allocated_bytes / MB,
        capacity_bytes
            .map_or("the allocation failed".into(), |total| format!("the total capacity is {} MB", total / MB))
    )]
    OutOfMemory { requested_bytes: usize, allocated_bytes: usize, capacity_bytes: Option<usize> },
    #[error("the graph takes {expected} inputs, but {found} were given")]
    InputCount { expected: usize, found: usize },
    #[error("input `{name}` should be {expected}, but is {found}")]
    InputMismatch { name: String, expected: Type, found: Type },
    /// A pass cannot transform the graph.
    #[error("{pass} does not apply: {reason}")]
    Pass { pass: &'static str, reason: String },
}

/// The reason why an op's type rule rejects its operands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum TypeError {
    #[error("expected {expected} inputs")]
    InputCount { expected: usize, found: usize },
    #[error("the dtypes differ: {0} and {1}")]
    DTypeMismatch(DType, DType),
    #[error("{0} elements are not numbers")]
    NotNumeric(DType),
    #[error("there is no axis {axis} in a tensor of rank {rank}")]
    AxisOutOfRange { axis: usize, rank: usize },
    #[error("dimensions {0} and {1} do not broadcast")]
    Broadcast(Dim, Dim),
    #[error("dimension {0} is not dense")]
    NotDense(Dim),
    /// A requirement that is specific to the op, as [`require!`](crate::require) reports it.
    #[error("{0}")]
    Requirement(String),
}

impl From<String> for TypeError {
    fn from(reason: String) -> Self {
        Self::Requirement(reason)
    }
}

impl From<&str> for TypeError {
    fn from(reason: &str) -> Self {
        Self::Requirement(reason.into())
    }
}

/// The result of building or interpreting a graph.
pub type Result<T, E = Error> = std::result::Result<T, E>;
