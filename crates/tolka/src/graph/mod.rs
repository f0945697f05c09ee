//! The graph layer: build a graph or open one, bind tensors to it, and run it.
//!
//! ```
//! use tolka::graph::ops::Activation;
//! use tolka::graph::{Bindings, DType, Dim, Graph, Runner, Tensor, Type};
//!
//! let mut graph = Graph::new();
//! let x = graph.input("x", Type::new(DType::F32, [Dim::symbolic("rows"), Dim::Fixed(2)]))?;
//! let weights = graph.constant("weights", Tensor::new([2, 2], [1.0_f32, -1.0, 2.0, -2.0]));
//! let projected = graph.matmul(x, weights)?;
//! let rectified = graph.apply(Activation::Relu, &[projected])?;
//! let y = graph.output("y", rectified)?;
//! let runner = Runner::builder(graph).threads(1).build()?;
//!
//! // By name, into new tensors.
//! let outputs = runner.call([("x", Tensor::new([1, 2], [1.0_f32, 1.0]))])?;
//! assert_eq!(outputs[0].as_slice::<f32>(), [3.0, 0.0]);
//!
//! // Through bindings, whose memory each run reuses.
//! let mut bindings = Bindings::default();
//! bindings.insert(runner.input("x")?, Tensor::new([1, 2], [-1.0_f32, 0.0]))?;
//! runner.run(&mut bindings)?;
//! assert_eq!(bindings.get(&y).unwrap().as_slice::<f32>(), [0.0, 1.0]);
//! # Ok::<(), tolka::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | build a graph | [`Graph`], [`ops`], [`Type`], [`Tensor`] |
//! | run it | [`Runner`], [`Bindings`], [`TensorPool`] |
//! | add an op | [`Op`], [`Registry`], [`attribute`] |
//! | save it | [`save`], [`load`], [`text`] |
//! | differentiate or transform it | [`differentiate`], [`passes`], [`layout`] |
//! | check it | [`verify`], [`interpret`], [`inspect`](crate::inspect) |

mod inputs;
mod runner;

pub use inputs::Input;
pub use runner::{Origin, Runner, RunnerBuilder, RunnerSettings};
pub use tolka_graph::{
    AnyOp, Application, Backward, Bytes, Call, Carry, Constant, Continuation, ContinuationResult, DType, Declaration,
    Diagnostic, DiagnosticKind, Dim, Element, Error, Extents, Graph, Inferred, InterpreterState, Layout, LayoutRule,
    Node, Op, OpRef, Operands, Placeholder, Registry, RegistryError, Result, Sequences, Size, SizeMismatch, Sizing,
    Source, Sweep, Symbol, Tensor, Type, TypeError, Value, VerificationError, attribute, differentiate, interpret,
    layout, ops, passes, require, text, verify,
};
pub use tolka_runtime::{BindingError, Bindings, TensorPool};

pub use crate::bundle::{load, save};

/// The backends that run a graph, and the gradient executor.
pub mod runtime {
    pub use tolka_cpu::CpuBackend;
    pub use tolka_runtime::{Backend, Batch, BatchLoss, Error, ErrorKind, Learner, Result, Step, bindings, pool};
}
