//! The ways in which recurrent models combine a matmul with a bias and a layer norm.

use tolka_graph::Value;
use tolka_graph::ops::{Activation, Norm};

use crate::builder::Builder;
use crate::error::Result;
use crate::weights::Name;

pub const EPSILON: f32 = 1e-9;
const NEMATUS_EPSILON: f32 = 1e-5;

/// The layer norm variant of the attention and the dense layers.
#[derive(Clone, Copy, PartialEq)]
pub enum NormStyle {
    None,
    Marian,
    Nematus,
}

/// The bias and norm that follow a matmul, with the names of the norm's weights.
pub enum Epilogue {
    Bias,
    NormThenBias { scale: Name },
    BiasThenNorm { scale: Name },
    Nematus { scale: Name, shift: Name },
}

impl Epilogue {
    /// Nematus's layer norm for the matmul with `matrix`.
    pub fn for_nematus(matrix: &Name) -> Self {
        Self::Nematus { scale: matrix.join("lns"), shift: matrix.join("lnb") }
    }

    /// Computes `x · matrix` and applies this epilogue. `names` has the names of the matrix and of the optional bias.
    pub fn project(
        self,
        builder: &mut Builder<'_>,
        x: Value,
        names: (&Name, Option<&Name>),
        output_dim: usize,
    ) -> Result<Value> {
        let matrix = builder.load_matrix(names.0, builder.get_width(x), output_dim)?;
        let bias = names.1.map(|bias| builder.load_bias(bias, output_dim)).transpose()?;
        let projected = builder.graph.matmul(x, matrix)?;
        self.apply(builder, projected, bias)
    }

    pub fn apply(self, builder: &mut Builder<'_>, projected: Value, bias: Option<Value>) -> Result<Value> {
        let width = builder.get_width(projected);
        let (bias_before, epsilon, scale, bias_after) = match self {
            Self::Bias => return Ok(builder.graph.add_optional(projected, bias)?),
            Self::NormThenBias { scale } => (None, EPSILON, scale, bias),
            Self::BiasThenNorm { scale } => (bias, EPSILON, scale, None),
            Self::Nematus { scale, shift } => (bias, NEMATUS_EPSILON, scale, Some(builder.load_bias(&shift, width)?)),
        };
        let inputs = [builder.graph.add_optional(projected, bias_before)?, builder.load_scale(&scale, width)?];
        Ok(builder.graph.apply(Norm { center: true, epsilon }, &[&inputs[..], bias_after.as_slice()].concat())?)
    }
}

impl NormStyle {
    /// Computes the tanh of the sum of a projection of each input. With several inputs, weight names end in the input's
    /// index.
    pub fn apply_tanh_layer(
        self,
        builder: &mut Builder<'_>,
        scope: &Name,
        inputs: &[Value],
        output_dim: usize,
    ) -> Result<Value> {
        let mut sum = None;
        for (index, &x) in inputs.iter().enumerate() {
            let name =
                |part| if inputs.len() == 1 { scope.join(part) } else { scope.join(format_args!("{part}{index}")) };
            let epilogue = match self {
                Self::None => Epilogue::Bias,
                Self::Marian => Epilogue::NormThenBias { scale: name("gamma") },
                Self::Nematus => Epilogue::Nematus { scale: name("ln_s"), shift: name("ln_b") },
            };
            let term = epilogue.project(builder, x, (&name("W"), Some(&name("b"))), output_dim)?;
            sum = Some(builder.graph.add_optional(term, sum)?);
        }
        Ok(builder.graph.apply(Activation::Tanh, sum.as_slice())?)
    }
}
