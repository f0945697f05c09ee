use tolka_graph::Value;
use tolka_graph::ops::Activation;

use super::dense::Dense;
use crate::DropoutSite;
use crate::builder::Builder;
use crate::error::Result;
use crate::weights::{Name, WeightRole};

/// Dense layers, each with an activation except the last, which projects back to the input's width.
#[derive(Clone, Copy)]
pub struct FeedForward {
    pub hidden_dim: usize,
    /// The number of dense layers.
    pub layer_count: usize,
    pub activation: Activation,
    /// Whether each activation is multiplied by a parallel linear projection, as in a gated linear unit.
    pub gated: bool,
    pub has_biases: bool,
}

impl FeedForward {
    /// Uses the settings of the original transformer.
    pub fn new(hidden_dim: usize, activation: Activation) -> Self {
        Self { hidden_dim, layer_count: 2, activation, gated: false, has_biases: true }
    }

    pub fn apply(&self, builder: &mut Builder<'_>, scope: &Name, mut x: Value) -> Result<Value> {
        let last = Dense { output_dim: builder.get_width(x), has_bias: self.has_biases };
        let hidden = Dense { output_dim: self.hidden_dim, ..last };
        let last_index = self.layer_count.saturating_sub(1);
        let get_name = |role, index| scope.with_role(role).with_dense_index(index);
        for index in 0..last_index {
            let preactivation = hidden.apply(builder, &get_name(WeightRole::FfnInput, index), x)?;
            let activated = builder.graph.apply(self.activation, &[preactivation])?;
            x = if self.gated {
                let linear = hidden.apply(builder, &get_name(WeightRole::FfnLinear, index), x)?;
                builder.graph.times(activated, linear)?
            } else {
                activated
            };
            x = builder.dropout(DropoutSite::Hidden, x)?;
        }
        last.apply(builder, &get_name(WeightRole::FfnOutput, last_index), x)
    }
}
