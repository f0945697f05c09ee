use tolka_graph::Value;
use tolka_graph::ops::{Attention, RelativeAttention, Slice};

use super::dense::Dense;
use crate::builder::Builder;
use crate::error::Result;
use crate::weights::{Block, Name, WeightRole};

/// Multi-head attention, with its input and output projections.
#[derive(Clone, Copy)]
pub struct MultiHeadAttention {
    pub head_count: usize,
    /// The size of one head. `head_count * head_dim` need not equal the model's width.
    pub head_dim: usize,
    /// Multiplies each dot product.
    pub scale: f32,
    pub has_biases: bool,
    pub has_output_projection: bool,
    /// Whether one matrix projects queries, keys and values. In cross-attention, it projects only keys and values.
    pub is_qkv_fused: bool,
    /// The distance at which self-attention clips relative positions, whose embeddings are added to keys and values.
    pub max_relative_distance: Option<usize>,
}

/// The key and value side of an attention.
pub struct KeyValueInput {
    /// Projected to both keys and values.
    pub rows: Value,
    pub causal: bool,
    /// The relative position bias: a table of scores indexed by distance.
    pub bias: Option<Value>,
}

impl MultiHeadAttention {
    /// Uses the settings of the original transformer.
    pub fn new(head_count: usize, width: usize) -> Self {
        let head_dim = width / head_count;
        Self {
            head_count,
            head_dim,
            scale: (head_dim as f32).sqrt().recip(),
            has_biases: true,
            has_output_projection: true,
            is_qkv_fused: false,
            max_relative_distance: None,
        }
    }

    pub fn apply(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        block: Block,
        x: Value,
        keys: KeyValueInput,
    ) -> Result<Value> {
        let dense = Dense { output_dim: self.head_count * self.head_dim, has_bias: self.has_biases };
        let is_self_attention = keys.rows == x;
        // Each projection's role, its input, and how many of the queries, keys and values it computes.
        let projections: &[_] = match (self.is_qkv_fused, is_self_attention) {
            (true, true) => &[(WeightRole::QueryKeyValue(block), x, 3)],
            (true, false) => &[(WeightRole::Query(block), x, 1), (WeightRole::KeyValue(block), keys.rows, 2)],
            (false, _) => &[
                (WeightRole::Query(block), x, 1),
                (WeightRole::Key(block), keys.rows, 1),
                (WeightRole::Value(block), keys.rows, 1),
            ],
        };
        let mut inputs = Vec::new();
        for &(role, rows, part_count) in projections {
            let projected = Dense { output_dim: part_count * dense.output_dim, ..dense }.apply(
                builder,
                &scope.with_role(role),
                rows,
            )?;
            for part in 0..part_count {
                let columns = Slice::new(1, part * dense.output_dim..(part + 1) * dense.output_dim);
                inputs.push(if part_count == 1 { projected } else { builder.graph.apply(columns, &[projected])? });
            }
        }
        inputs.extend(keys.bias);
        let attention = Attention { head_count: self.head_count, scale: self.scale, causal: keys.causal };
        let attended = match self.max_relative_distance.filter(|_| is_self_attention) {
            None => builder.apply_attention(attention, &inputs)?,
            Some(max_relative_distance) => {
                for role in [WeightRole::RelativeKeys, WeightRole::RelativeValues] {
                    inputs.push(builder.table(&scope.with_role(role), 2 * max_relative_distance + 1, self.head_dim)?);
                }
                builder.graph.apply(RelativeAttention { attention }, &inputs)?
            }
        };
        if !self.has_output_projection {
            return Ok(attended);
        }
        let output = Dense { output_dim: builder.get_width(x), ..dense };
        output.apply(builder, &scope.with_role(WeightRole::AttentionOutput(block)), attended)
    }
}
