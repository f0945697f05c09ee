//! One step of each kind of recurrent cell.

use tolka_graph::cells::{GruCell, LstmCell, LstmPreactivations, LstmState};
use tolka_graph::ops::{Activation, Binary, Concat, Norm};
use tolka_graph::{Op, Value};

use super::projection::{EPSILON, Epilogue};
use crate::DropoutSite;
use crate::builder::{Builder, WeightKind};
use crate::error::Result;
use crate::weights::Name;

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Gru,
    /// A GRU whose four matmuls each have their own layer norm.
    GruNematus,
    Lstm,
    Tanh,
    Relu,
    Sru,
    Ssru,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub kind: CellKind,
    pub width: usize,
    pub layer_norm: bool,
    /// Whether the input first scales the previous output, as in `mlstm` and `mgru`.
    pub multiplicative: bool,
}

/// A cell's position in a deep transition, which determines where a GRU adds its biases.
#[derive(Clone, Copy, PartialEq)]
pub enum CellPosition {
    Standard,
    /// After an encoder's first cell.
    Transition,
    /// After the first cell of a decoder's first layer.
    Final,
}

impl Cell {
    /// Returns whether the cell reads the previous output, and whether it reads the memory.
    pub fn get_state_usage(&self) -> [bool; 2] {
        let is_simple = matches!(self.kind, CellKind::Sru | CellKind::Ssru);
        [!is_simple, is_simple || self.kind == CellKind::Lstm]
    }

    /// Whether the cell requires an input, and therefore cannot be a later step of a deep transition.
    pub fn needs_input(&self) -> bool {
        self.multiplicative || !self.get_state_usage()[0]
    }

    pub fn apply(
        self,
        builder: &mut Builder<'_>,
        (scope, position): (&Name, CellPosition),
        x: Option<Value>,
        mut state: LstmState,
    ) -> Result<LstmState> {
        let x = x.map(|x| builder.dropout(DropoutSite::Recurrent, x)).transpose()?;
        let mut cell_builder = CellBuilder { builder, scope, cell: self };
        let input = || x.expect("the settings ensure that this cell has an input");
        if self.multiplicative {
            state.hidden = cell_builder.apply_multiplicative_input(input(), state.hidden)?;
        }
        let output = match self.kind {
            CellKind::Gru | CellKind::GruNematus => cell_builder.build_gru(position, x, state.hidden)?,
            CellKind::Tanh => cell_builder.build_vanilla_rnn(Activation::Tanh, x, state.hidden)?,
            CellKind::Relu => cell_builder.build_vanilla_rnn(Activation::Relu, x, state.hidden)?,
            CellKind::Lstm => return cell_builder.build_lstm(x, state),
            CellKind::Sru | CellKind::Ssru => return cell_builder.build_sru(input(), state.cell),
        };
        Ok(LstmState { hidden: output, ..state })
    }
}

struct CellBuilder<'a, 'b> {
    builder: &'a mut Builder<'b>,
    scope: &'a Name,
    cell: Cell,
}

/// A GRU's terms for the reset gate, the update gate and the candidate.
type GruTerms = [Value; 3];

impl CellBuilder<'_, '_> {
    fn build_gru(&mut self, position: CellPosition, x: Option<Value>, previous: Value) -> Result<Value> {
        // A final cell adds its biases to the state terms, so that the reset gate also scales the candidate's bias.
        let is_final = position == CellPosition::Final;
        let dropped = self.builder.dropout(DropoutSite::Recurrent, previous)?;
        let from_state = self.compute_gru_terms(dropped, ["U", "Ux", "gamma2"], is_final)?;
        let from_input = match x {
            Some(x) => Some(self.compute_gru_terms(x, ["W", "Wx", "gamma1"], !is_final)?),
            // In these cases Marian leaves the biases unused, or has added them to the state terms.
            None if is_final || position == CellPosition::Standard && self.has_nematus_norms() => None,
            None => Some(self.load_gru_biases().and_then(|biases| self.split_columns(biases))?),
        };
        let [reset, update, candidate] = [0, 1, 2].map(|part| from_input.map(|terms| terms[part]));
        let graph = &mut self.builder.graph;
        let gates = [graph.add_optional(from_state[0], reset)?, graph.add_optional(from_state[1], update)?];
        Ok(GruCell::default().build_step(graph, gates, previous, |graph, reset| {
            let reset_state = graph.times(reset, from_state[2])?;
            graph.add_optional(reset_state, candidate)
        })?)
    }

    fn has_nematus_norms(&self) -> bool {
        self.cell.kind == CellKind::GruNematus && self.cell.layer_norm
    }

    fn compute_gru_terms(
        &mut self,
        x: Value,
        [gates, candidate, scale]: [&str; 3],
        has_bias: bool,
    ) -> Result<GruTerms> {
        let (width, input_dim) = (self.cell.width, self.builder.get_width(x));
        let [gates, candidate] = [gates, candidate].map(|name| self.scope.join(name));
        if self.has_nematus_norms() {
            let [b, bx] = ["b", "bx"].map(|name| has_bias.then(|| self.scope.join(name)));
            let gates = Epilogue::for_nematus(&gates).project(self.builder, x, (&gates, b.as_ref()), 2 * width)?;
            let candidate =
                Epilogue::for_nematus(&candidate).project(self.builder, x, (&candidate, bx.as_ref()), width)?;
            let [reset, update] = self.split_columns(gates)?;
            return Ok([reset, update, candidate]);
        }
        let matrices = [
            self.builder.load_matrix(&gates, input_dim, 2 * width)?,
            self.builder.load_matrix(&candidate, input_dim, width)?,
        ];
        let matrix = self.apply_op(Concat { axis: 1 }, &matrices)?;
        let (projected, biases) =
            (self.builder.graph.matmul(x, matrix)?, has_bias.then(|| self.load_gru_biases()).transpose()?);
        let preactivation = self.select_epilogue(scale).apply(self.builder, projected, biases)?;
        self.split_columns(preactivation)
    }

    fn load_gru_biases(&mut self) -> Result<Value> {
        let (scope, width) = (self.scope, self.cell.width);
        let biases =
            [self.builder.load_bias(&scope.join("b"), 2 * width)?, self.builder.load_bias(&scope.join("bx"), width)?];
        self.apply_op(Concat { axis: 0 }, &biases)
    }

    fn build_lstm(&mut self, x: Option<Value>, state: LstmState) -> Result<LstmState> {
        let preactivation = self.compute_preactivation(x, state.hidden, 4 * self.cell.width)?;
        let [forget, input, candidate, output] = self.split_columns(preactivation)?;
        let preactivation = LstmPreactivations { input, output, forget, candidate };
        Ok(LstmCell::default().build_step(&mut self.builder.graph, preactivation, state.cell)?)
    }

    fn build_vanilla_rnn(&mut self, activation: Activation, x: Option<Value>, previous: Value) -> Result<Value> {
        let preactivation = self.compute_preactivation(x, previous, self.cell.width)?;
        self.apply_op(activation, &[preactivation])
    }

    /// `x · W + previous · U + b`.
    fn compute_preactivation(&mut self, x: Option<Value>, previous: Value, output_dim: usize) -> Result<Value> {
        let from_input = x.map(|x| self.compute_term(x, ["W", "gamma1"], None, output_dim)).transpose()?;
        let previous = self.builder.dropout(DropoutSite::Recurrent, previous)?;
        if self.cell.kind == CellKind::Relu {
            // The first load of a weight selects its initializer.
            self.builder.load_weight(&self.scope.join("U"), &[output_dim, output_dim], WeightKind::Identity)?;
        }
        let from_state = self.compute_term(previous, ["U", "gamma2"], Some("b"), output_dim)?;
        Ok(self.builder.graph.add_optional(from_state, from_input)?)
    }

    fn compute_term(
        &mut self,
        x: Value,
        [matrix, scale]: [&str; 2],
        bias: Option<&str>,
        output_dim: usize,
    ) -> Result<Value> {
        let (matrix, bias) = (self.scope.join(matrix), bias.map(|bias| self.scope.join(bias)));
        if !(self.cell.layer_norm && self.cell.kind == CellKind::Tanh) {
            return self.select_epilogue(scale).project(self.builder, x, (&matrix, bias.as_ref()), output_dim);
        }
        // Marian stores the scales of a tanh cell at three times the length that it reads.
        let stored = self.builder.load_scale(&self.scope.join(scale), 3 * output_dim)?;
        let [scale, ..] = self.split_columns::<3>(stored)?;
        let projected = Epilogue::Bias.project(self.builder, x, (&matrix, None), output_dim)?;
        let bias = bias.map(|bias| self.builder.load_bias(&bias, output_dim)).transpose()?;
        self.apply_op(Norm { center: true, epsilon: EPSILON }, &[&[projected, scale], bias.as_slice()].concat())
    }

    fn build_sru(&mut self, x: Value, memory: Value) -> Result<LstmState> {
        let width = self.cell.width;
        let (candidate, forget) = (
            self.compute_term(x, ["W", "gamma"], None, width)?,
            self.compute_term(x, ["Wf", "gammaf"], Some("bf"), width)?,
        );
        let forget = self.apply_op(Activation::Sigmoid, &[forget])?;
        let memory = self.builder.graph.interpolate(forget, memory, candidate)?;
        if self.cell.kind == CellKind::Ssru {
            return Ok(LstmState { hidden: self.apply_op(Activation::Relu, &[memory])?, cell: memory });
        }
        let reset = self.compute_term(x, ["Wr", "gammar"], Some("br"), width)?;
        let (reset, activated) =
            (self.apply_op(Activation::Sigmoid, &[reset])?, self.apply_op(Activation::Tanh, &[memory])?);
        Ok(LstmState { hidden: self.builder.graph.interpolate(reset, activated, x)?, cell: memory })
    }

    fn apply_multiplicative_input(&mut self, x: Value, previous: Value) -> Result<Value> {
        let mut factor = |x, names: [&str; 3]| {
            let [matrix, bias, scale] = names.map(|name| self.scope.join(name));
            let epilogue = if self.cell.layer_norm { Epilogue::BiasThenNorm { scale } } else { Epilogue::Bias };
            epilogue.project(self.builder, x, (&matrix, Some(&bias)), self.cell.width)
        };
        let factors = [factor(x, ["Wm", "bwm", "gamma1m"])?, factor(previous, ["Um", "bm", "gamma2m"])?];
        self.apply_op(Binary::Mul, &factors)
    }

    fn select_epilogue(&self, scale: &str) -> Epilogue {
        if self.cell.layer_norm { Epilogue::NormThenBias { scale: self.scope.join(scale) } } else { Epilogue::Bias }
    }

    fn split_columns<const N: usize>(&mut self, x: Value) -> Result<[Value; N]> {
        Ok(self.builder.graph.split_last_dim(x)?)
    }

    fn apply_op(&mut self, op: impl Op, inputs: &[Value]) -> Result<Value> {
        Ok(self.builder.graph.apply(op, inputs)?)
    }
}
