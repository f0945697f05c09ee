//! Incremental decoding: how an op that reads earlier tokens of a sequence continues from cached state.

use crate::{Dim, Error, Graph, Result, Value};

/// The values that replace an op's results in the step graph, or `None` if the op needs no state from earlier runs.
pub type ContinuationResult = Result<Option<Vec<Value>>>;

/// The context in which an op is added to a step graph. See [`Op::continuation`](crate::Op::continuation).
pub struct Continuation<'a> {
    /// The step graph. Its ragged values hold only the new tokens, and values of the encoder context are histories.
    pub graph: &'a mut Graph,
    /// The op's inputs in the step graph.
    pub inputs: &'a [Value],
    /// The op's subgraphs.
    pub bodies: &'a [Graph],
    pub(crate) node_index: usize,
}

impl Continuation<'_> {
    /// Returns a cache name that starts with `prefix` and is unique to this node.
    pub fn make_cache_name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.node_index)
    }

    /// Whether `value` has rows only for the new tokens.
    pub fn is_new_tokens(&self, value: Value) -> bool {
        matches!(self.graph.ty(value).dims.first(), Some(Dim::Ragged(_)))
    }

    /// Creates the error for a graph that does not support incremental decoding.
    pub fn make_error(reason: impl Into<String>) -> Error {
        Error::Pass { pass: "incremental decoding", reason: reason.into() }
    }

    /// The continuation of an op that needs full sequences: an error if any input holds only the new tokens.
    pub fn require_full_sequences(&self, op: &str) -> ContinuationResult {
        match self.inputs.iter().any(|&input| self.is_new_tokens(input)) {
            true => Err(Self::make_error(format!("{op} cannot continue a sequence from its state"))),
            false => Ok(None),
        }
    }
}
