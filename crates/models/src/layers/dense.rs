use tolka_graph::Value;

use crate::builder::Builder;
use crate::error::Result;
use crate::weights::{Component, Name};

/// `x · W + b`.
#[derive(Clone, Copy)]
pub struct Dense {
    pub output_dim: usize,
    pub has_bias: bool,
}

impl Dense {
    /// `name` is the matrix. It must have a role, whose [`Component::Bias`] is the bias.
    pub fn apply(self, builder: &mut Builder<'_>, name: &Name, x: Value) -> Result<Value> {
        let matrix = builder.load_matrix(name, builder.get_width(x), self.output_dim)?;
        Self::apply_matrix(builder, matrix, self.has_bias.then(|| name.with_component(Component::Bias)).as_ref(), x)
    }

    /// Multiplies `x` by a `matrix` that the caller has loaded, and adds the weight `bias`, if any.
    pub fn apply_matrix(builder: &mut Builder<'_>, matrix: Value, bias: Option<&Name>, x: Value) -> Result<Value> {
        let projected = builder.graph.matmul(x, matrix)?;
        let Some(bias) = bias else { return Ok(projected) };
        let bias = builder.load_bias(bias, builder.get_width(projected))?;
        Ok(builder.graph.plus(projected, bias)?)
    }
}
