//! The decomposition of an [`Lstm`] into scans.

use super::{Lstm, LstmSizes};
use crate::cells::{LstmCell, LstmPreactivations};
use crate::ops::{Binary, Broadcast, Dropout, Reshape, Slice};
use crate::{Graph, Result, Sweep, Value};

/// An LSTM op and its `inputs`, which have passed the type rule.
pub struct LstmDecomposition<'a> {
    pub op: &'a Lstm,
    pub sizes: LstmSizes,
    pub inputs: &'a [Value],
}

/// The random masks of one direction of one layer. Each has its own random stream.
#[derive(Clone, Copy)]
enum MaskKind {
    Dropout,
    HiddenZoneout,
    CellZoneout,
}

impl LstmDecomposition<'_> {
    pub fn build(&self, graph: &mut Graph) -> Result<Vec<Value>> {
        let (LstmSizes { layer_count, direction_count, .. }, mut x) = (self.sizes, self.inputs[0]);
        let [mut final_hidden_states, mut final_cell_states] = [Vec::new(), Vec::new()];
        for layer in 0..layer_count {
            if layer > 0 {
                x = self.apply_dropout(graph, x, self.op.dropout, (layer * direction_count, MaskKind::Dropout))?;
            }
            let mut outputs = Vec::new();
            for direction in 0..direction_count {
                let results = self.build_direction(graph, x, layer, direction)?;
                final_hidden_states.push(results[0]);
                final_cell_states.push(results[1]);
                outputs.push(results[2]);
            }
            x = graph.concat_values(&outputs, 2)?;
        }
        Ok(vec![x, graph.stack_values(&final_hidden_states)?, graph.stack_values(&final_cell_states)?])
    }

    /// Builds one direction of one layer. Returns the final hidden state, the final cell state and the outputs of all
    /// steps.
    fn build_direction(&self, graph: &mut Graph, x: Value, layer: usize, direction: usize) -> Result<Vec<Value>> {
        let slot = layer * self.sizes.direction_count + direction;
        let weights = self.slice_input_weights(graph, layer, direction)?;
        let mut preactivations = graph.matmul(x, weights)?;
        if self.op.has_bias {
            let biases = graph.index_first_dim(self.inputs[3], slot)?;
            let [input_bias, recurrent_bias] = graph.split_last_dim(biases)?;
            let bias = graph.plus(input_bias, recurrent_bias)?;
            preactivations = graph.plus(preactivations, bias)?;
        }
        let states = [graph.index_first_dim(self.inputs[4], slot)?, graph.index_first_dim(self.inputs[5], slot)?];
        let mut matrices = Vec::new();
        for input in [2].into_iter().chain((self.op.proj_size > 0).then_some(6)) {
            let matrix = graph.index_first_dim(self.inputs[input], slot)?;
            matrices.push(graph.transpose_matrix(matrix)?);
        }

        let (rates, mut scanned) = ([self.op.zoneout_hidden, self.op.zoneout_cell], vec![preactivations]);
        let is_random = |rate: f32| self.op.training.is_some() && 0.0 < rate && rate < 1.0;
        for ((state, rate), mask_kind) in
            states.into_iter().zip(rates).zip([MaskKind::HiddenZoneout, MaskKind::CellZoneout])
        {
            if is_random(rate) {
                scanned.push(self.build_zoneout_mask(graph, state, rate, (slot, mask_kind))?);
            }
        }
        let sweep = Sweep { states: &states, scanned: &scanned, captured: &matrices, reverse: direction == 1 };
        graph.sweep(sweep, |body, Sweep { states, scanned, captured, .. }| {
            let recurrent_term = body.matmul(states[0], captured[0])?;
            let preactivations = body.plus(recurrent_term, scanned[0])?;
            let preactivations = LstmPreactivations::split(body, preactivations)?;
            let new = LstmCell::default().build_step(body, preactivations, states[1])?;
            let output = captured.get(1).map_or(Ok(new.hidden), |&projection| body.matmul(new.hidden, projection))?;

            let (mut next, mut masks) = (vec![output, new.cell, output], scanned[1..].iter().copied());
            for ((next, &old), rate) in next.iter_mut().zip(states).zip(rates) {
                if rate > 0.0 {
                    let mask = is_random(rate).then(|| masks.next()).flatten();
                    let update_weight = mask.unwrap_or_else(|| body.scalar(1.0 - rate));
                    *next = body.interpolate(update_weight, *next, old)?;
                }
            }
            Ok(next)
        })
    }

    /// Returns the input weights of one direction of one layer as `[inputs, 4H]`.
    fn slice_input_weights(&self, graph: &mut Graph, layer: usize, direction: usize) -> Result<Value> {
        let (all_weights, shape) = (self.inputs[1], [4 * self.sizes.hidden, self.sizes.get_input_width(layer)]);
        let matrix = if graph.ty(all_weights).rank() == 1 {
            let len = shape[0] * shape[1];
            let start =
                self.sizes.count_input_weights_below(layer).expect("the type rule counted them") + direction * len;
            let part = graph.apply(Slice::new(0, start..start + len), &[all_weights])?;
            graph.apply(Reshape { dims: shape.map(Into::into).into() }, &[part])?
        } else {
            graph.index_first_dim(all_weights, layer * self.sizes.direction_count + direction)?
        };
        graph.transpose_matrix(matrix)
    }

    fn apply_dropout(
        &self,
        graph: &mut Graph,
        x: Value,
        rate: f32,
        (slot, mask_kind): (usize, MaskKind),
    ) -> Result<Value> {
        let Some(first_stream) = self.op.training.filter(|_| rate > 0.0) else { return Ok(x) };
        if rate == 1.0 {
            let zero = graph.scalar(0.0);
            return graph.times(x, zero);
        }
        let stream = first_stream.wrapping_add(3 * slot as u32 + mask_kind as u32);
        graph.apply(Dropout { rate, stream }, &[x, self.inputs[self.inputs.len() - 1]])
    }

    /// For each step and each element of `state`, 0 with probability `rate` and otherwise 1.
    fn build_zoneout_mask(&self, graph: &mut Graph, state: Value, rate: f32, mask: (usize, MaskKind)) -> Result<Value> {
        let (dims, one) = ([&graph.ty(self.inputs[0]).dims[..1], &graph.ty(state).dims].concat(), graph.scalar(1.0));
        let ones = graph.apply(Broadcast { dims }, &[one])?;
        let (scaled, scale) = (self.apply_dropout(graph, ones, rate, mask)?, graph.scalar(1.0 / (1.0 - rate)));
        graph.apply(Binary::Div, &[scaled, scale])
    }
}
