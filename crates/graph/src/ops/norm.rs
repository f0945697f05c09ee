use serde::{Deserialize, Serialize};

use super::indexing::infer_gradient_types;
use super::{Binary, Reduce, Reduction, SumTo, Unary};
use crate::{Backward, DType, Graph, Inferred, LayoutRule, Op, Operands, Result, Type, Value, require};

/// Normalizes the last dimension. Inputs: `x`, a scale vector and optionally a bias vector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Norm {
    /// Whether the mean is subtracted first: layer norm if so, else RMS norm.
    pub center: bool,
    /// Added to the variance before the square root.
    pub epsilon: f32,
}

impl Norm {
    /// Returns the normalized `x`, before the scale and bias, and its divisor.
    fn standardize(&self, graph: &mut Graph, x: Value) -> Result<[Value; 2]> {
        let x = self.subtract_mean(graph, x)?;
        let (squares, epsilon) = (graph.times(x, x)?, graph.scalar(self.epsilon));
        let variance = reduce_mean(graph, squares)?;
        let variance = graph.plus(variance, epsilon)?;
        let deviation = graph.apply(Unary::Sqrt, &[variance])?;
        Ok([graph.apply(Binary::Div, &[x, deviation])?, deviation])
    }

    fn subtract_mean(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        if self.center { reduce_mean(graph, x).and_then(|mean| graph.apply(Binary::Sub, &[x, mean])) } else { Ok(x) }
    }
}

fn reduce_mean(graph: &mut Graph, x: Value) -> Result<Value> {
    graph.apply(Reduce::new(Reduction::Mean, graph.ty(x).rank() - 1), &[x])
}

impl Op for Norm {
    const NAME: &str = "norm";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let ([x, vectors @ ..], 2..=3) = (operands.types, operands.types.len()) else {
            return Err("expected x, a scale and optionally a bias".into());
        };
        require!(x.dtype == DType::F32, "expected f32");
        let vector = Type::new(DType::F32, [x.width().ok_or("the last dimension needs a fixed size")?]);
        require!(vectors.iter().all(|&ty| *ty == vector), "the scale and bias must be {vector}");
        Ok(vec![(*x).clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let [normalized, _] = self.standardize(graph, inputs[0])?;
        let scaled = graph.times(normalized, inputs[1])?;
        Ok(vec![inputs.get(2).map_or(Ok(scaled), |&bias| graph.plus(scaled, bias))?])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let dy = backward.gradient()?;
        (2..backward.inputs.len()).try_for_each(|bias| backward.accumulate(bias, dy))?;
        backward.accumulate_results(NormGradient { norm: self.clone() }, &[backward.inputs[0], backward.inputs[1], dy])
    }
}

/// The gradients of the `x` and the scale of a [`Norm`]. Inputs: those two, and the gradient of its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct NormGradient {
    pub norm: Norm,
}

impl Op for NormGradient {
    const NAME: &str = "norm_gradient";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        operands.exactly::<3>().and_then(|_| infer_gradient_types(&self.norm, operands))
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(2)
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let ([normalized, deviation], scale, dy) = (self.norm.standardize(graph, inputs[0])?, inputs[1], inputs[2]);
        let (normalized_gradient, terms) = (graph.times(dy, scale)?, graph.times(dy, normalized)?);
        let projection = graph.times(normalized_gradient, normalized)?;
        let projection = reduce_mean(graph, projection)?;
        let (projection, centered) =
            (graph.times(normalized, projection)?, self.norm.subtract_mean(graph, normalized_gradient)?);
        let orthogonal = graph.apply(Binary::Sub, &[centered, projection])?;
        let dims = graph.ty(scale).dims.clone();
        Ok(vec![graph.apply(Binary::Div, &[orthogonal, deviation])?, graph.apply(SumTo { dims }, &[terms])?])
    }
}
