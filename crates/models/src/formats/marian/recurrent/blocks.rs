//! The blocks that replace a transformer decoder's self-attention, at a constant cost per token.

use tolka_graph::ops::{Activation, Binary};
use tolka_graph::{Carry, Value};

use super::cell::Cell;
use super::recurrence::{RecurrentLayer, create_zero_state};
use crate::builder::Builder;
use crate::error::Result;
use crate::formats::marian::apply_dense;
use crate::transformer::{AutoregressiveBlock, LayerConfig};
use crate::weights::{Block, Name};

pub enum RecurrentBlock {
    /// One recurrent cell, with an optional output projection.
    Cell { cell: Cell, has_projection: bool },
    /// Average attention: dense layers over the running mean of the tokens.
    Average { hidden_dim: usize, layer_count: usize, activation: Activation, gated: bool },
}

impl AutoregressiveBlock for RecurrentBlock {
    fn apply(&self, builder: &mut Builder<'_>, scope: &Name, layer: &LayerConfig, x: Value) -> Result<Value> {
        let width = builder.get_width(x);
        match *self {
            Self::Cell { cell, has_projection } => {
                let scope = scope.join("rnn");
                let input = layer.preprocess(builder, &scope, Block::Recurrent, x)?;
                let mut y = RecurrentLayer::new(cell).apply(builder, [scope.clone()], input)?;
                if has_projection {
                    y = apply_dense(builder, &scope, "o", y, width)?;
                }
                layer.postprocess(builder, &scope, Block::Recurrent, y, x)
            }
            Self::Average { hidden_dim, layer_count, activation, gated } => {
                let (scope, mean) = (scope.join("aan"), compute_running_mean(builder, x)?);
                let mut y = layer.preprocess(builder, &scope, Block::AverageAttention, mean)?;
                for number in 1..layer_count {
                    let preactivation = apply_dense(builder, &scope, number, y, hidden_dim)?;
                    y = builder.graph.apply(activation, &[preactivation])?;
                }
                if builder.get_width(y) != width {
                    y = apply_dense(builder, &scope, layer_count, y, width)?;
                }
                if gated {
                    let mut gate = |suffix, x| -> Result<Value> {
                        let preactivation = apply_dense(builder, &scope, suffix, x, width)?;
                        let gate = builder.graph.apply(Activation::Sigmoid, &[preactivation])?;
                        Ok(builder.graph.times(gate, x)?)
                    };
                    let (gated_input, gated_output) = (gate("i", x)?, gate("f", y)?);
                    y = builder.graph.plus(gated_input, gated_output)?;
                }
                layer.postprocess(builder, &scope, Block::AverageAttention, y, x)
            }
        }
    }
}

/// For each token, the mean of its row and those before it.
fn compute_running_mean(builder: &mut Builder<'_>, x: Value) -> Result<Value> {
    let (sequence_dim, width, one) =
        (builder.graph.ty(x).dims[0].clone(), builder.get_width(x), builder.graph.scalar(1.0));
    let mut total = |term, width| -> Result<Carry> {
        let (initial, previous) =
            (create_zero_state(builder, x, width)?, builder.graph.previous_state(&sequence_dim, width)?);
        Ok(Carry { initial, previous, next: builder.graph.plus(previous, term)? })
    };
    let totals = [total(x, width)?, total(one, 1)?];
    let totals = builder.graph.recur(&totals, &totals.map(|total| total.next), false)?;
    Ok(builder.graph.apply(Binary::Div, &totals)?)
}
