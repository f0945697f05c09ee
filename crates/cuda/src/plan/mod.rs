//! Analyzes a lowered graph: rewrites it into the ops that have kernels, groups its nodes, and assigns memory.

pub mod groups;
pub mod lifetimes;
pub mod prepare;
pub mod requirements;
pub mod rounding;
pub mod shared;
pub mod storage;
pub mod uploads;

use std::collections::HashMap;

use tolka_graph::Node;
use tolka_runtime::Error;

use self::requirements::MatrixView;

/// The inputs and outputs that stay on the GPU, by name. A run neither binds nor transfers them.
pub type ResidentTensors = HashMap<String, MatrixView>;

pub fn build_unsupported_error(node: &Node, reason: impl Into<String>) -> Error {
    let op = node.application().map_or("an input or constant", |application| application.op.name());
    Error::Unsupported { backend: "CUDA", op, reason: reason.into() }
}

/// Whether a node's op is one of the listed types.
macro_rules! is_one_of {
    ($node:expr, $($op:ty),*) => { $($node.op::<$op>().is_some())||* };
}
pub(crate) use is_one_of;
