//! The fused linear-layer ops. Only passes create them; models do not.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Activation, Binary, TopK};
use crate::{DType, Graph, Inferred, Op, Operands, Result, Type, Value, require};

/// The precision that a backend may use for a matmul. The reference implementation ignores it and does not quantize.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Eight-bit weights and activations.
    Int8,
    /// Sixteen-bit weights.
    Bf16,
    /// Single precision throughout.
    #[default]
    F32,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// `combine(activation(x · weightsᵀ + bias), other)`, where each step after the matmul is optional.
///
/// Inputs: `x [rows, inputs]`, `weights [outputs, inputs]`, then `bias [outputs]` and `other [rows, outputs]` if used.
/// The rows may span several dimensions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Linear {
    pub bias: bool,
    pub activation: Option<Activation>,
    /// [`Binary::Add`] for a residual, [`Binary::Mul`] for a gate.
    pub combine: Option<Binary>,
    pub precision: Precision,
}

/// The inputs of a [`Linear`] by name.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct LinearOperands<T> {
    pub x: T,
    pub weights: T,
    pub bias: Option<T>,
    pub other: Option<T>,
}

impl Linear {
    /// Whether the op has no activation and no `combine`.
    pub fn is_affine(&self) -> bool {
        self.activation.is_none() && self.combine.is_none()
    }

    /// Assigns the op's positional `inputs` to named fields.
    pub fn split_operands<T: Copy>(&self, inputs: &[T]) -> LinearOperands<T> {
        let (bias, other) = (self.bias.then(|| inputs[2]), self.combine.map(|_| inputs[inputs.len() - 1]));
        LinearOperands { x: inputs[0], weights: inputs[1], bias, other }
    }
}

impl Op for Linear {
    const NAME: &str = "linear";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let input_count = 2 + usize::from(self.bias) + usize::from(self.combine.is_some());
        require!(operands.types.len() == input_count, "expected {input_count} inputs");
        require!(matches!(self.combine, None | Some(Binary::Add | Binary::Mul)), "`combine` must be add or mul");
        let LinearOperands { x, weights, bias, other } = self.split_operands(operands.types);
        require!(x.dtype == DType::F32 && x.rank() >= 2, "x must be rows of f32");
        let Some(&[outputs @ (1..), inputs @ (1..)]) = weights.fixed_shape().as_deref() else {
            return Err("the weights must be a matrix of fixed size".into());
        };
        require!(weights.dtype.is_float() || weights.dtype == DType::Opaque, "the weights must be floats or packed");
        require!(x.width() == Some(inputs), "the weights take rows of {inputs}");
        let result = x.with_dim(x.rank() - 1, outputs);
        require!(bias.is_none_or(|bias| *bias == Type::new(DType::F32, [outputs])), "the bias must be f32[{outputs}]");
        require!(other.is_none_or(|other| *other == result), "`other` must be {result}");
        Ok(vec![result])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let LinearOperands { x, weights, bias, other } = self.split_operands(inputs);
        let weights = graph.apply(super::Cast { to: DType::F32 }, &[weights])?;
        let weights = graph.transpose_matrix(weights)?;
        let mut y = graph.matmul(x, weights)?;
        if let Some(bias) = bias {
            y = graph.plus(y, bias)?;
        }
        if let Some(activation) = self.activation {
            y = graph.apply(activation, &[y])?;
        }
        if let Some((combine, other)) = self.combine.zip(other) {
            y = graph.apply(combine, &[y, other])?;
        }
        Ok(vec![y])
    }
}

/// [`TopK`] fused with `x · weightsᵀ + bias`, so that the logits are never materialized.
///
/// Inputs: those of a [`Linear`] with no activation or combination, then the `k` of each row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct LinearTopK {
    pub bias: bool,
    pub precision: Precision,
    pub top_k: TopK,
}

impl LinearTopK {
    /// The linear layer that computes the logits.
    pub fn to_linear(&self) -> Linear {
        Linear { bias: self.bias, precision: self.precision, ..Linear::default() }
    }
}

impl Op for LinearTopK {
    const NAME: &str = "linear_top_k";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let (counts, linear_inputs) = operands.types.split_last().ok_or("too few inputs")?;
        let scores = self.to_linear().infer(Operands { types: linear_inputs, ..operands })?;
        self.top_k.infer(Operands { types: &[&scores[0], counts], ..operands })
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let (&counts, linear_inputs) = inputs.split_last().expect("the type rule requires inputs");
        let scores = graph.apply(self.to_linear(), linear_inputs)?;
        graph.apply_all(self.top_k.clone(), &[scores, counts], Vec::new())
    }
}
