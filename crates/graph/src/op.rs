//! The `Op` trait, which both built-in and user-defined ops implement.

use std::any::Any;
use std::fmt::{Debug, Display};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::attribute::{self, AttributeError, Attributes};
use crate::{
    Backward, Call, Continuation, ContinuationResult, Error, Graph, LayoutRule, Result, Size, Tensor, Type, TypeError,
    Value,
};

/// An operation on tensors. The implementing type's fields are its attributes: serde saves, loads, prints and
/// compares them.
///
/// A primitive op implements [`reference`](Self::reference). A composite op implements [`decompose`](Self::decompose)
/// instead.
pub trait Op: Serialize + DeserializeOwned + Debug + Send + Sync + 'static {
    /// Its name in a [`Registry`](crate::Registry) and in the text form.
    const NAME: &'static str;
    /// Incremented when the op's attributes or semantics change.
    const VERSION: u32 = 1;
    /// Whether it reads or writes state, so that no pass may fold or merge it.
    const STATEFUL: bool = false;

    /// The type rule: returns the result types, or the reason why `operands` are invalid.
    fn infer(&self, operands: Operands<'_>) -> Inferred;

    /// Whether the `inputs`, which satisfy the type rule, may still have incompatible shapes in a run.
    ///
    /// The reference implementation checks the shapes. A fusion or a kernel that does not must decline such a node.
    fn needs_shape_check(&self, _inputs: &[&Type]) -> bool {
        false
    }

    /// The reference implementation, which is the test oracle for every optimized kernel.
    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        call.interpret_decomposition(|graph, inputs| self.decompose(graph, inputs))
    }

    /// Adds simpler ops with the same results to `graph`.
    fn decompose(&self, _graph: &mut Graph, _inputs: &[Value]) -> Result<Vec<Value>> {
        Err(Self::make_error("it has neither a reference nor a decomposition"))
    }

    /// Adds the ops that compute the gradients of the inputs from the gradients of the results.
    ///
    /// By default the op is replaced by its decomposition, which is differentiated.
    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let make_error = |_| Self::make_error("it has neither a gradient nor a decomposition");
        backward.differentiate_decomposition(|graph, inputs| self.decompose(graph, inputs).map_err(make_error))
    }

    /// Adds to the step graph the ops that compute the results for new tokens from the state of earlier runs.
    ///
    /// By default an op is assumed to process each token independently, unless it has a body.
    fn continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        if step.bodies.is_empty() { Ok(None) } else { step.require_full_sequences(Self::NAME) }
    }

    /// How it treats the layouts of its operands.
    fn layouts(&self) -> LayoutRule {
        LayoutRule::Free
    }

    /// How the op depends on or defines run-time sizes.
    fn sizing(&self) -> Sizing {
        Sizing::Static
    }

    /// Creates the error for input values that the op cannot process.
    fn make_error(reason: impl Display) -> Error {
        Error::Value { op: Self::NAME, reason: reason.to_string() }
    }
}

/// How an op depends on or defines run-time sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizing {
    /// The op depends on sizes only through its types.
    Static,
    /// The op's attributes contain size formulas, so it is not constant even if its inputs are.
    ReadsSizes,
    /// The op's results define the sizes of their symbolic dimensions. Any later node may use those, so passes must not
    /// move it.
    Decides,
}

impl Sizing {
    /// Returns the sizing of an op whose attributes contain `sizes`.
    pub fn from_sizes<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> Self {
        if sizes.into_iter().all(|size| size.fixed().is_some()) { Self::Static } else { Self::ReadsSizes }
    }
}

/// The result of a type rule. The graph adds the op's name and input types to an error.
pub type Inferred = Result<Vec<Type>, TypeError>;

/// The arguments of a type rule.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    /// The type of each input.
    pub types: &'a [&'a Type],
    /// The op's subgraphs, such as the body of a loop.
    pub bodies: &'a [Graph],
}

impl<'a> Operands<'a> {
    /// The types of exactly `N` inputs.
    pub fn exactly<const N: usize>(self) -> Result<[&'a Type; N], TypeError> {
        self.types.try_into().map_err(|_| TypeError::InputCount { expected: N, found: self.types.len() })
    }
}

/// Returns the formatted error from a type rule unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err(format!($($reason)+).into());
        }
    };
}

/// Any [`Op`], with its type erased.
pub type OpRef = Arc<dyn AnyOp>;

/// The dyn-compatible form of [`Op`], implemented for every op.
#[allow(missing_docs)]
pub trait AnyOp: Any + Debug + Send + Sync {
    fn name(&self) -> &'static str;
    fn version(&self) -> u32;
    fn is_stateful(&self) -> bool;
    /// The op's fields as attributes.
    fn attributes(&self) -> Result<Attributes, AttributeError>;
    fn infer_types(&self, operands: Operands<'_>) -> Result<Vec<Type>>;
    fn has_unproven_shapes(&self, inputs: &[&Type]) -> bool;
    fn evaluate(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>>;
    fn build_decomposition(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>>;
    fn differentiate(&self, backward: &mut Backward<'_>) -> Result<()>;
    fn build_continuation(&self, step: Continuation<'_>) -> ContinuationResult;
    fn layout_rule(&self) -> LayoutRule;
    fn sizing_rule(&self) -> Sizing;
}

impl dyn AnyOp {
    /// The op, if it is a `T`.
    pub fn downcast<T: Op>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

impl<T: Op> AnyOp for T {
    fn name(&self) -> &'static str {
        T::NAME
    }

    fn version(&self) -> u32 {
        T::VERSION
    }

    fn is_stateful(&self) -> bool {
        T::STATEFUL
    }

    fn attributes(&self) -> Result<Attributes, AttributeError> {
        attribute::to_attributes(self)
    }

    fn infer_types(&self, operands: Operands<'_>) -> Result<Vec<Type>> {
        self.infer(operands).map_err(|reason| {
            let inputs: Vec<_> = operands.types.iter().map(ToString::to_string).collect();
            Error::Type { op: T::NAME, inputs: inputs.join(", "), reason }
        })
    }

    fn has_unproven_shapes(&self, inputs: &[&Type]) -> bool {
        self.needs_shape_check(inputs)
    }

    fn evaluate(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        call.check_memory()?;
        let results = self.reference(call)?;
        if results.len() != call.results.len()
            || !call.results.iter().zip(&results).all(|(ty, tensor)| ty.matches_tensor(tensor))
        {
            let found: Vec<_> = results.iter().map(|tensor| Type::from_tensor(tensor).to_string()).collect();
            return Err(T::make_error(format!("its results ({}) violate its type rule", found.join(", "))));
        }
        Ok(results)
    }

    fn build_decomposition(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        self.decompose(graph, inputs)
    }

    fn differentiate(&self, backward: &mut Backward<'_>) -> Result<()> {
        self.gradient(backward)
    }

    fn build_continuation(&self, step: Continuation<'_>) -> ContinuationResult {
        self.continuation(step)
    }

    fn layout_rule(&self) -> LayoutRule {
        self.layouts()
    }

    fn sizing_rule(&self) -> Sizing {
        self.sizing()
    }
}
