//! The graph layer of tolka: tensors, types, layouts, ops, passes, a verifier, a text form and a reference interpreter.
//!
//! This crate is device-independent and has no optimized kernels. Backends take a [`Graph`] and must agree with
//! [`interpret`].

pub mod attribute;
pub mod cells;
mod continuation;
mod error;
mod extents;
mod gradient;
mod graph;
mod interpreter;
pub mod layout;
mod migration;
mod op;
pub mod ops;
pub mod passes;
mod placeholder;
mod recurrence;
mod registry;
mod size;
mod sweep;
mod tensor;
pub mod text;
mod types;
mod verify;

pub use continuation::{Continuation, ContinuationResult};
pub use error::{Error, Result, TypeError};
pub use extents::{Extents, Sequences};
pub use gradient::{Backward, differentiate};
pub use graph::{Application, Constant, Graph, Node, Source, Value};
pub use interpreter::{Call, InterpreterState, interpret};
pub use layout::{Layout, LayoutRule};
pub use op::{AnyOp, Inferred, Op, OpRef, Operands, Sizing};
pub use placeholder::{Declaration, Placeholder};
pub use recurrence::Carry;
pub use registry::{Registry, RegistryError};
pub use size::Size;
pub use sweep::Sweep;
pub use tensor::{ALIGNMENT, Bytes, DType, Element, SizeMismatch, Tensor, check_memory};
pub use types::{Dim, Symbol, Type};
pub use verify::{Diagnostic, DiagnosticKind, VerificationError, verify};
