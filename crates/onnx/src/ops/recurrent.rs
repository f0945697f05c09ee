//! LSTM, GRU and RNN. Each direction is one matmul over the inputs of all time steps, followed by a scan.

use tolka_graph::cells::{ActivationFn, ActivationRole, GruCell, LstmCell, LstmPreactivations};
use tolka_graph::ops::{Assert, Binary, Slice, Where};
use tolka_graph::{DType, Graph, Result, Size, Sweep, Value, require};

use super::super::builder::Builder;
use super::activations::ActivationFunction;
use super::{ImportResult, Node, OperatorTable};
use crate::ImportError;

pub const OPS: OperatorTable = &[
    ("GRU", |node| {
        convert_recurrent(node, CellType::Gru { linear_before_reset: node.get_bool("linear_before_reset", false)? })
    }),
    ("LSTM", |node| convert_recurrent(node, CellType::Lstm { input_forget: node.get_bool("input_forget", false)? })),
    ("RNN", |node| convert_recurrent(node, CellType::Rnn)),
];

/// The indices of the optional inputs.
const BIAS_INPUT: usize = 3;
const LENGTHS_INPUT: usize = 4;
const FIRST_STATE_INPUT: usize = 5;
const PEEPHOLES_INPUT: usize = 7;

#[derive(Clone, Copy)]
enum CellType {
    Rnn,
    Gru { linear_before_reset: bool },
    Lstm { input_forget: bool },
}

impl CellType {
    /// Returns the gate count, the state count and the default activations.
    fn get_layout(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Self::Rnn => (1, 1, &["Tanh"]),
            Self::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

/// The operands of a layer, in time-major layout. The weights and the states have a leading direction axis.
struct RecurrentLayer {
    cell_type: CellType,
    x: Value,
    weights: [Value; 2],
    bias: Option<Value>,
    peepholes: Option<Value>,
    states: Vec<Value>,
    /// The length of each sequence, `[batch, 1]`.
    lengths: Option<Value>,
    /// Whether each time step is within each sequence, `[steps, batch, 1]`. It is `None` if all are.
    step_mask: Option<Value>,
}

fn convert_recurrent(node: &mut Node, cell_type: CellType) -> ImportResult<Vec<Value>> {
    node.ignore_attributes(&["output_sequence"]);
    let reverse_flags: &[bool] = match node.get_string("direction")?.unwrap_or("forward") {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(ImportError::unknown_value("direction", other)),
    };
    let (batch_first, clip) = (node.get_bool("layout", false)?, node.get_float("clip")?.map(f64::from));
    require!(clip.is_none_or(|clip| clip > 0.0), "`clip` must be positive");
    let (layer, activations) = (
        RecurrentLayer::from_node(node, cell_type, reverse_flags.len(), batch_first)?,
        parse_activations(node, cell_type, reverse_flags.len())?,
    );

    let mut parts = vec![Vec::new(); layer.states.len() + 1];
    for (direction, (&reverse, activations)) in
        reverse_flags.iter().zip(activations.chunks(cell_type.get_layout().2.len())).enumerate()
    {
        let activate = |graph: &mut Graph, role: ActivationRole, x: Value| {
            Builder::extend_graph(graph, |builder| {
                // As in ONNX Runtime, only gate pre-activations are clipped, and the cell state is not.
                let Some(clip) = clip.filter(|_| role != ActivationRole::CellState) else {
                    return activations[role as usize].apply(builder, x);
                };
                let x = builder.min(x, clip)?;
                let x = builder.max(x, -clip)?;
                activations[role as usize].apply(builder, x)
            })
        };
        let results = node.add_ops(|graph| layer.build_direction(graph, direction, reverse, &activate))?;
        parts.iter_mut().zip(results).for_each(|(parts, result)| parts.push(result));
    }

    let outputs = parts.pop().expect("the outputs follow the states");
    let [step_count, batch, hidden_size] = node.get_shape_array(outputs[0])?;
    // PyTorch's exports then concatenate the directions, which cancels the reshape and transpose below.
    let joined = node.concat(&outputs, 2)?;
    let outputs = node.reshape(joined, &[step_count, batch, reverse_flags.len().into(), hidden_size])?;
    let mut results = vec![node.transpose(outputs, if batch_first { &[1, 0, 2, 3] } else { &[0, 2, 1, 3] })?];
    for states in parts {
        let mut last = node.add_ops(|graph| graph.stack_values(&states))?;
        if let Some(lengths) = layer.lengths {
            // As in ONNX Runtime, the final state of an empty sequence is zero.
            let has_steps = node.less(0.0, lengths)?;
            last = node.select(has_steps, last, 0.0)?;
        }
        results.push(if batch_first { node.swap_axes(last, 0, 1)? } else { last });
    }
    Ok(results)
}

/// Parses the activations of each direction in order. One that takes an alpha or a beta consumes the next listed value.
fn parse_activations(
    node: &Node,
    cell_type: CellType,
    direction_count: usize,
) -> ImportResult<Vec<ActivationFunction>> {
    let defaults = cell_type.get_layout().2.repeat(direction_count);
    let names = node.get_strings("activations")?.filter(|names| !names.is_empty()).unwrap_or_else(|| defaults.clone());
    // The schema's default for RNN has two activations, regardless of the direction.
    let is_valid = names.len() == defaults.len() || matches!(cell_type, CellType::Rnn) && names.len() == 2;
    require!(is_valid, "expected {} activations, found {}", defaults.len(), names.len());
    let get_parameters = |name| ImportResult::Ok(node.get_floats(name)?.unwrap_or_default().iter().copied());
    let (mut alphas, mut betas) = (get_parameters("activation_alpha")?, get_parameters("activation_beta")?);
    let mut parse_activation = |name: &str| {
        let mut alpha = |default: f32| f64::from(alphas.next().unwrap_or(default));
        let mut beta = |default: f32| f64::from(betas.next().unwrap_or(default));
        Ok(match &*name.to_ascii_lowercase() {
            "affine" => ActivationFunction::Affine(alpha(1.0), beta(0.0)),
            "elu" => ActivationFunction::Elu { output_scale: alpha(1.0), input_scale: 1.0 },
            "hardsigmoid" => ActivationFunction::HardSigmoid(alpha(0.2), beta(0.5)),
            "leakyrelu" => ActivationFunction::LeakyRelu(alpha(0.01)),
            "relu" => ActivationFunction::Relu,
            "scaledtanh" => ActivationFunction::ScaledTanh(alpha(1.0), beta(1.0)),
            "sigmoid" => ActivationFunction::Sigmoid,
            "softplus" => ActivationFunction::Softplus,
            "softsign" => ActivationFunction::Softsign,
            "tanh" => ActivationFunction::Tanh,
            "thresholdedrelu" => ActivationFunction::ThresholdedRelu(alpha(1.0)),
            _ => return Err(ImportError::unknown_value("activation", name)),
        })
    };
    names.into_iter().map(&mut parse_activation).collect()
}

impl RecurrentLayer {
    fn from_node(
        node: &mut Node,
        cell_type: CellType,
        direction_count: usize,
        batch_first: bool,
    ) -> ImportResult<Self> {
        let ([x, input_weights, recurrent_weights], (gate_count, state_count, _)) =
            (node.get_inputs()?, cell_type.get_layout());
        require!(node.dtype(x) == DType::F32, "the input must be f32, f16 or bf16");
        let to_time_major = |node: &mut Node, value| if batch_first { node.swap_axes(value, 0, 1) } else { Ok(value) };
        let ([_, _, input_size], [_, _, hidden_size]) =
            (node.get_shape_array(input_weights)?, node.get_shape_array(recurrent_weights)?);
        let hidden_size = node.get_int("hidden_size")?.map_or(hidden_size, Size::from);
        require!(hidden_size.fixed().is_some_and(|hidden_size| hidden_size > 0), "`hidden_size` must be positive");
        let x = to_time_major(node, x)?;
        let [step_count, batch, _] = node.get_shape_array(x)?;

        let assert_shape = |node: &mut Node, value, sizes: &[Size]| {
            node.assert_shape(value, &[&[direction_count.into()], sizes].concat())
        };
        let weights = [
            assert_shape(node, input_weights, &[&hidden_size * gate_count, input_size.clone()])?,
            assert_shape(node, recurrent_weights, &[&hidden_size * gate_count, hidden_size.clone()])?,
        ];
        let mut vectors = |index, parts: usize| {
            node.get_optional_input(index).map(|input| assert_shape(node, input, &[&hidden_size * parts])).transpose()
        };
        let (bias, peepholes) =
            (vectors(BIAS_INPUT, 2 * gate_count)?, if state_count > 1 { vectors(PEEPHOLES_INPUT, 3)? } else { None });
        let (mut states, shape) = (Vec::new(), [direction_count.into(), batch.clone(), hidden_size]);
        for index in FIRST_STATE_INPUT..FIRST_STATE_INPUT + state_count {
            states.push(match node.get_optional_input(index) {
                Some(input) => to_time_major(node, input).and_then(|state| node.assert_shape(state, &shape))?,
                None => node.full(&shape, 0.0, DType::F32)?,
            });
        }
        let lengths = node
            .get_optional_input(LENGTHS_INPUT)
            .map(|input| validate_lengths(node, input, &step_count, &batch))
            .transpose()?;
        let step_mask =
            lengths.map(|lengths| node.iota(&step_count, 2).and_then(|step| node.less(step, lengths))).transpose()?;
        let step_mask = step_mask.filter(|&mask| node.get_constant(mask).is_none_or(|mask| mask.bytes().contains(&0)));
        Ok(Self {
            cell_type,
            x: node.assert_shape(x, &[step_count, batch, input_size])?,
            weights,
            bias,
            peepholes,
            states,
            lengths,
            step_mask,
        })
    }

    /// Adds the scan of one direction. Returns the final states, followed by the outputs of all time steps.
    fn build_direction(
        &self,
        graph: &mut Graph,
        direction: usize,
        reverse: bool,
        activate: ActivationFn,
    ) -> Result<Vec<Value>> {
        let select_direction = |graph: &mut Graph, all: &[Value]| -> Result<Vec<_>> {
            all.iter().map(|&value| graph.index_first_dim(value, direction)).collect()
        };
        let (weights, states) = (select_direction(graph, &self.weights)?, select_direction(graph, &self.states)?);
        let (input_weights, mut captured) =
            (graph.transpose_matrix(weights[0])?, vec![graph.transpose_matrix(weights[1])?]);
        let mut sums = graph.matmul(self.x, input_weights)?;
        if let Some(bias) = self.bias {
            let both = graph.index_first_dim(bias, direction)?;
            let [mut input_bias, recurrent_bias] = graph.split_last_dim(both)?;
            match self.cell_type {
                CellType::Gru { linear_before_reset: true } => captured.push(recurrent_bias),
                _ => input_bias = graph.plus(input_bias, recurrent_bias)?,
            }
            sums = graph.plus(sums, input_bias)?;
        }
        if let Some(peepholes) = self.peepholes {
            let all = graph.index_first_dim(peepholes, direction)?;
            captured.extend(graph.split_last_dim::<3>(all)?);
        }

        let scanned = [&[sums], self.step_mask.as_slice()].concat();
        graph.sweep(Sweep { states: &states, scanned: &scanned, captured: &captured, reverse }, |body, step| {
            let mut next = self.build_step(body, step, activate)?;
            next.push(next[0]);
            if let Some(&is_active) = step.scanned.get(1) {
                let zero = body.scalar(0.0);
                for (next, &inactive_value) in next.iter_mut().zip(step.states.iter().chain([&zero])) {
                    *next = body.apply(Where, &[is_active, *next, inactive_value])?;
                }
            }
            Ok(next)
        })
    }

    /// Adds one time step, and returns the next states.
    fn build_step(&self, graph: &mut Graph, step: Sweep, activate: ActivationFn) -> Result<Vec<Value>> {
        let (previous, from_input, weights, vectors) =
            (step.states[0], step.scanned[0], step.captured[0], &step.captured[1..]);
        let sums = |graph: &mut Graph, x, weights, term| {
            graph.matmul(x, weights).and_then(|projected| graph.add_optional(projected, term))
        };
        match self.cell_type {
            CellType::Rnn => {
                let sums = sums(graph, previous, weights, Some(from_input))?;
                Ok(vec![activate(graph, ActivationRole::Gate, sums)?])
            }
            CellType::Lstm { input_forget } => {
                let sums = sums(graph, previous, weights, Some(from_input))?;
                let (sums, peepholes) = (LstmPreactivations::split(graph, sums)?, vectors.try_into().ok());
                let next = LstmCell { activation: activate, peepholes, coupled: input_forget }.build_step(
                    graph,
                    sums,
                    step.states[1],
                )?;
                Ok(vec![next.hidden, next.cell])
            }
            CellType::Gru { linear_before_reset } => {
                let [update, reset, new] = graph.split_last_dim(from_input)?;
                let hidden_size = graph.ty(previous).width().expect("the hidden size is fixed");
                let columns = |graph: &mut Graph, x, parts: [usize; 2]| {
                    graph.apply(Slice::new(1, parts[0] * hidden_size..parts[1] * hidden_size), &[x])
                };
                let gate_weights = if linear_before_reset { weights } else { columns(graph, weights, [0, 2])? };
                let recurrent_sums = sums(graph, previous, gate_weights, vectors.first().copied())?;
                let gates = [columns(graph, recurrent_sums, [1, 2])?, columns(graph, recurrent_sums, [0, 1])?];
                let gates = [graph.plus(gates[0], reset)?, graph.plus(gates[1], update)?];
                let next = GruCell { activation: activate }.build_step(graph, gates, previous, |graph, reset| {
                    let recurrent_term = if linear_before_reset {
                        let candidate_sums = columns(graph, recurrent_sums, [2, 3])?;
                        graph.times(reset, candidate_sums)?
                    } else {
                        let (reset_state, candidate_weights) =
                            (graph.times(reset, previous)?, columns(graph, weights, [2, 3])?);
                        graph.matmul(reset_state, candidate_weights)?
                    };
                    graph.plus(recurrent_term, new)
                })?;
                Ok(vec![next])
            }
        }
    }
}

/// Checks that `lengths` is within `0..=step_count`, and returns it as a column.
fn validate_lengths(node: &mut Node, lengths: Value, step_count: &Size, batch: &Size) -> ImportResult<Value> {
    require!(node.dtype(lengths).is_integer(), "the lengths must be integers");
    let lengths = node.assert_shape(lengths, std::slice::from_ref(batch))?;
    let (lengths, max_length) =
        (node.cast(lengths, DType::I64)?, node.add_size_scalar(step_count.clone(), DType::I64)?);
    let (is_nonnegative, is_within_max) =
        (node.less(-1.0, lengths)?, node.apply_binary(Binary::LessOrEqual, lengths, max_length)?);
    let is_valid = node.apply_binary(Binary::And, is_nonnegative, is_within_max)?;
    node.apply(Assert { reason: "`sequence_lens` must be from 0 to the number of steps".into() }, &[is_valid])?;
    node.append_unit_dims(lengths, 1)
}
