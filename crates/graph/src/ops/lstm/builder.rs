//! The typed builder of an [`Lstm`].

use super::Lstm;
use crate::ops::Zeros;
use crate::{Dim, Graph, Op, Result, Value};

/// Adds an [`Lstm`] to a graph. Sizes are inferred from the weights, the states default to zero, and all options
/// default to off.
///
/// ```
/// use tolka_graph::ops::LstmBuilder;
/// use tolka_graph::{DType, Dim, Graph, Tensor, Type};
///
/// let mut graph = Graph::new();
/// let x = graph.input("x", Type::new(DType::F32, [Dim::symbolic("steps"), Dim::symbolic("batch"), 8.into()]))?;
/// let mut weights = |shape: &[usize]| graph.constant("", Tensor::from_fn(shape, |i| (i % 7) as f32 / 16.0));
/// let builder = LstmBuilder::new(weights(&[4, 64, 8]), weights(&[4, 64, 4])).projection(weights(&[4, 4, 16]));
/// let lstm = builder.bidirectional(true).zoneout_cell(0.1).build(&mut graph, x)?;
/// assert_eq!(graph.ty(lstm.output).to_string(), "f32[steps, batch, 8]");
/// # Ok::<(), tolka_graph::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LstmBuilder {
    op: Lstm,
    weights: [Value; 2],
    bias: Option<Value>,
    state: Option<[Value; 2]>,
    projection: Option<Value>,
    key: Option<Value>,
}

/// The results of an [`Lstm`].
#[derive(Clone, Copy, Debug)]
pub struct LstmOutputs {
    /// The top layer's outputs, `[T, B, D·R]`, the forward ones first.
    pub output: Value,
    /// The final hidden state of each layer and direction, `[L·D, B, R]`.
    pub hidden: Value,
    /// The final cell state of each layer and direction, `[L·D, B, H]`.
    pub cell: Value,
}

impl LstmBuilder {
    /// Takes the input weights `[L·D, 4H, I]` and the recurrent weights `[L·D, 4H, R]`.
    pub fn new(input_weights: Value, recurrent_weights: Value) -> Self {
        let weights = [input_weights, recurrent_weights];
        Self { op: Lstm::default(), weights, bias: None, state: None, projection: None, key: None }
    }

    /// Makes each layer run in both directions.
    pub fn bidirectional(self, bidirectional: bool) -> Self {
        Self { op: Lstm { bidirectional, ..self.op }, ..self }
    }

    /// Adds biases, `[L·D, 8H]`.
    pub fn bias(self, bias: Value) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Sets the initial `hidden` state `[L·D, B, R]` and `cell` state `[L·D, B, H]`.
    pub fn state(self, hidden: Value, cell: Value) -> Self {
        Self { state: Some([hidden, cell]), ..self }
    }

    /// Projects each output by weights `[L·D, P, H]`.
    pub fn projection(self, weights: Value) -> Self {
        Self { projection: Some(weights), ..self }
    }

    /// Sets [`Lstm::dropout`].
    pub fn dropout(self, dropout: f32) -> Self {
        Self { op: Lstm { dropout, ..self.op }, ..self }
    }

    /// Sets [`Lstm::zoneout_cell`].
    pub fn zoneout_cell(self, zoneout_cell: f32) -> Self {
        Self { op: Lstm { zoneout_cell, ..self.op }, ..self }
    }

    /// Sets [`Lstm::zoneout_hidden`].
    pub fn zoneout_hidden(self, zoneout_hidden: f32) -> Self {
        Self { op: Lstm { zoneout_hidden, ..self.op }, ..self }
    }

    /// Enables random dropout and zoneout. The masks are derived from `key`, an `i64[1]` that should change with each
    /// batch, and from `6·L` random streams starting at `first_stream`, which no other op with this key should use.
    pub fn training(self, key: Value, first_stream: u32) -> Self {
        Self { op: Lstm { training: Some(first_stream), ..self.op }, key: Some(key), ..self }
    }

    /// Applies the layers to `x [T, B, I]`.
    pub fn build(self, graph: &mut Graph, x: Value) -> Result<LstmOutputs> {
        let recurrent = graph.ty(self.weights[1]);
        let (Some(&[slot_count, gates, output]), [_, batch, _]) =
            (recurrent.fixed_shape().as_deref(), &graph.ty(x).dims[..])
        else {
            let (x, reason) = (graph.ty(x), "must both have rank 3, and the weights a fixed shape");
            return Err(Lstm::make_error(format!("x, {x}, and the recurrent weights, {recurrent}, {reason}")));
        };
        let (hidden, batch) = (gates / 4, batch.clone());
        let mut zeros = |dims: &[Dim]| graph.apply(Zeros { dims: [&[slot_count.into()], dims].concat() }, &[]);
        let bias = self.bias.map_or_else(|| zeros(&[hidden.saturating_mul(8).into()]), Ok)?;
        let state = match self.state {
            Some(state) => state,
            None => [zeros(&[batch.clone(), output.into()])?, zeros(&[batch, hidden.into()])?],
        };
        let op = Lstm { has_bias: self.bias.is_some(), proj_size: self.projection.map_or(0, |_| output), ..self.op };
        let inputs =
            [&[x], &self.weights[..], &[bias], &state, self.projection.as_slice(), self.key.as_slice()].concat();
        let results = graph.apply_all(op, &inputs, Vec::new())?;
        Ok(LstmOutputs { output: results[0], hidden: results[1], cell: results[2] })
    }
}
