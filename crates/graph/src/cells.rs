//! One time step of an LSTM or a GRU, built from primitive ops.
//!
//! A cell takes the pre-activations of its gates, so it is independent of how weights are stored and normalized. The
//! [`Lstm`](crate::ops::Lstm) op, the ONNX importer and the Marian models share it.

use crate::ops::{Activation, Binary, Slice};
use crate::{Graph, Op, Result, Value};

/// The value to which a cell applies an activation function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActivationRole {
    /// The pre-activation of a gate.
    Gate,
    /// The pre-activation of the candidate state.
    Candidate,
    /// The cell state of an LSTM, before the output gate.
    CellState,
}

/// Adds the activation function for a role to the graph.
pub type ActivationFn<'a> = &'a dyn Fn(&mut Graph, ActivationRole, Value) -> Result<Value>;

/// Applies the sigmoid to gates and tanh to everything else.
fn apply_default_activation(graph: &mut Graph, role: ActivationRole, x: Value) -> Result<Value> {
    graph.apply(if role == ActivationRole::Gate { Activation::Sigmoid } else { Activation::Tanh }, &[x])
}

/// The recurrent state of an LSTM.
#[derive(Clone, Copy, Debug)]
pub struct LstmState {
    /// The hidden state, `h`.
    pub hidden: Value,
    /// The cell state, `c`.
    pub cell: Value,
}

/// The pre-activations of an LSTM's gates: the sums of its matmuls and biases.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct LstmPreactivations {
    pub input: Value,
    pub output: Value,
    pub forget: Value,
    pub candidate: Value,
}

impl LstmPreactivations {
    /// Splits the last dimension of `preactivations` in ONNX's order: input, output, forget, candidate.
    pub fn split(graph: &mut Graph, preactivations: Value) -> Result<Self> {
        let [input, output, forget, candidate] = graph.split_last_dim(preactivations)?;
        Ok(Self { input, output, forget, candidate })
    }
}

/// A long short-term memory cell. The default has sigmoid and tanh activations, no peepholes and no coupling.
#[derive(Clone, Copy)]
pub struct LstmCell<'a> {
    /// The activation functions.
    pub activation: ActivationFn<'a>,
    /// The peephole weights from the cell state to the input, output and forget gates.
    pub peepholes: Option<[Value; 3]>,
    /// Whether the forget gate is `1 - input gate`, in which case its pre-activation is ignored.
    pub coupled: bool,
}

impl Default for LstmCell<'_> {
    fn default() -> Self {
        Self { activation: &apply_default_activation, peepholes: None, coupled: false }
    }
}

impl LstmCell<'_> {
    /// Adds one time step to `graph` and returns the next state.
    pub fn build_step(&self, graph: &mut Graph, preactivations: LstmPreactivations, cell: Value) -> Result<LstmState> {
        let gate = |graph: &mut Graph, preactivation, peephole: usize, cell| {
            let peephole_term = self.peepholes.map(|weights| graph.times(cell, weights[peephole])).transpose()?;
            let preactivation = graph.add_optional(preactivation, peephole_term)?;
            (self.activation)(graph, ActivationRole::Gate, preactivation)
        };
        let (input, candidate) = (
            gate(graph, preactivations.input, 0, cell)?,
            (self.activation)(graph, ActivationRole::Candidate, preactivations.candidate)?,
        );
        let cell = if self.coupled {
            graph.interpolate(input, candidate, cell)?
        } else {
            let forget = gate(graph, preactivations.forget, 2, cell)?;
            let (retained, added) = (graph.times(forget, cell)?, graph.times(input, candidate)?);
            graph.plus(retained, added)?
        };
        let (output_gate, activated_cell) =
            (gate(graph, preactivations.output, 1, cell)?, (self.activation)(graph, ActivationRole::CellState, cell)?);
        Ok(LstmState { hidden: graph.times(output_gate, activated_cell)?, cell })
    }
}

/// A gated recurrent unit. The default has sigmoid and tanh activations.
#[derive(Clone, Copy)]
pub struct GruCell<'a> {
    /// The activation functions.
    pub activation: ActivationFn<'a>,
}

impl Default for GruCell<'_> {
    fn default() -> Self {
        Self { activation: &apply_default_activation }
    }
}

impl GruCell<'_> {
    /// Adds one time step to `graph` and returns the next state. `reset` and `update` are pre-activations, and
    /// `candidate` computes the candidate's pre-activation from the reset gate.
    pub fn build_step(
        &self,
        graph: &mut Graph,
        [reset, update]: [Value; 2],
        previous: Value,
        candidate: impl FnOnce(&mut Graph, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (reset, update) = (
            (self.activation)(graph, ActivationRole::Gate, reset)?,
            (self.activation)(graph, ActivationRole::Gate, update)?,
        );
        let preactivation = candidate(graph, reset)?;
        let candidate = (self.activation)(graph, ActivationRole::Candidate, preactivation)?;
        graph.interpolate(update, previous, candidate)
    }
}

impl Graph {
    /// Computes `gate · a + (1 - gate) · b`.
    pub fn interpolate(&mut self, gate: Value, a: Value, b: Value) -> Result<Value> {
        let difference = self.apply(Binary::Sub, &[a, b])?;
        let difference = self.times(gate, difference)?;
        self.plus(difference, b)
    }

    /// Computes `x + term`, or returns `x` if `term` is `None`.
    pub fn add_optional(&mut self, x: Value, term: Option<Value>) -> Result<Value> {
        term.map_or(Ok(x), |term| self.plus(x, term))
    }

    /// Splits the last dimension of `x` into `N` equal parts.
    pub fn split_last_dim<const N: usize>(&mut self, x: Value) -> Result<[Value; N]> {
        let (ty, mut parts) = (self.ty(x), [x; N]);
        let total_width = ty.width().filter(|width| width.is_multiple_of(N));
        let width =
            total_width.ok_or_else(|| Slice::make_error(format!("cannot split {ty} into {N} equal parts")))? / N;
        let axis = ty.rank() - 1;
        for (index, part) in parts.iter_mut().enumerate() {
            *part = self.apply(Slice::new(axis, index * width..(index + 1) * width), &[x])?;
        }
        Ok(parts)
    }
}
