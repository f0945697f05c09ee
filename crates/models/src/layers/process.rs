use tolka_graph::Value;
use tolka_graph::ops::{Activation, Norm};

use super::dense::Dense;
use crate::DropoutSite;
use crate::builder::Builder;
use crate::error::Result;
use crate::weights::{Component, Name, ProcessSite, WeightRole};

/// The pre- or postprocessing steps of a transformer block, in order.
#[derive(Clone, Default)]
pub struct ProcessSteps(pub Vec<ProcessStep>);

#[derive(Clone, Copy)]
pub enum ProcessStep {
    /// Does nothing except in training.
    Dropout,
    /// Adds the block's input.
    Residual,
    /// Mixes in the block's input, by a gate that the input controls.
    Highway,
    LayerNorm {
        epsilon: f32,
    },
    RmsNorm {
        epsilon: f32,
    },
}

impl ProcessSteps {
    /// Applies the steps of `site` to `x`. `residual` is the input of the block.
    pub fn apply(
        &self,
        builder: &mut Builder<'_>,
        scope: &Name,
        site: ProcessSite,
        x: Value,
        residual: Value,
    ) -> Result<Value> {
        self.0.iter().try_fold(x, |x, step| step.apply(builder, scope, site, [x, residual]))
    }
}

impl ProcessStep {
    fn apply(
        self,
        builder: &mut Builder<'_>,
        scope: &Name,
        site: ProcessSite,
        [x, input]: [Value; 2],
    ) -> Result<Value> {
        let (width, norm) = (builder.get_width(x), scope.with_role(WeightRole::Norm(site)));
        Ok(match self {
            Self::Dropout => builder.dropout(DropoutSite::Block, x)?,
            Self::Residual => builder.graph.plus(x, input)?,
            Self::Highway => {
                let name = scope.with_role(WeightRole::HighwayGate(site));
                let preactivation = Dense { output_dim: width, has_bias: true }.apply(builder, &name, input)?;
                let gate = builder.graph.apply(Activation::Sigmoid, &[preactivation])?;
                builder.graph.interpolate(gate, x, input)?
            }
            Self::LayerNorm { epsilon } => {
                let inputs = [
                    x,
                    builder.load_scale(&norm, width)?,
                    builder.load_bias(&norm.with_component(Component::Bias), width)?,
                ];
                builder.graph.apply(Norm { center: true, epsilon }, &inputs)?
            }
            Self::RmsNorm { epsilon } => {
                let inputs = [x, builder.load_scale(&norm.with_component(Component::RmsScale), width)?];
                builder.graph.apply(Norm { center: false, epsilon }, &inputs)?
            }
        })
    }
}
