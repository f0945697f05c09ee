//! Rewrites a lowered graph into the ops that have kernels.
//!
//! Fused linear ops are split up again, so that their activations and residuals can be fused with the adjacent
//! elementwise ops. The ops of this file exist only while a plan is built, and replace ops whose type rules have
//! already checked the operands.

use serde::{Deserialize, Serialize};
use tolka_graph::ops::{
    CrossEntropy, FusedMatMul, Linear, LinearOperands, MatMul, MatMulForm, Norm, NormGradient, Precision, Scan, SumTo,
};
use tolka_graph::passes::{Replacement, Rewriter, remove_dead_code, rewrite};
use tolka_graph::{DType, Graph, Inferred, Node, Op, Operands, Result, Type};

use super::rounding::insert_rounding;

/// The maximum number of rounds in which the ops of a decomposition are decomposed in turn.
const MAX_DECOMPOSITION_DEPTH: usize = 16;

/// `x · weightsᵀ + bias` with packed weights. Inputs: `x`, the weights, and optionally the bias.
#[derive(Debug, Serialize, Deserialize)]
pub struct PackedLinear {
    pub precision: Precision,
}

impl Op for PackedLinear {
    const NAME: &str = "cuda.packed_linear";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x, weights, ..] = operands.types else { return Err("the inputs must be x and weights".into()) };
        Ok(vec![x.with_dim(x.rank() - 1, weights.dims[0].clone())])
    }
}

/// [`CrossEntropy`] with per-row results instead of totals.
#[derive(Debug, Serialize, Deserialize)]
pub struct RowLosses {
    pub label_smoothing: f32,
}

impl Op for RowLosses {
    const NAME: &str = "cuda.row_losses";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let logits = *operands.types.first().ok_or("the first input must be the logits")?;
        let rows = Type::new(DType::F32, [logits.dims[0].clone()]);
        Ok(vec![rows.clone(), rows.clone(), rows, logits.clone()])
    }
}

/// [`NormGradient`], with the gradient of a bias as a third result.
#[derive(Debug, Serialize, Deserialize)]
pub struct NormGradients {
    pub norm: Norm,
}

impl Op for NormGradients {
    const NAME: &str = "cuda.norm_gradients";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        operands.exactly().map(|[x, scale, _]| vec![x.clone(), scale.clone(), scale.clone()])
    }
}

/// Decomposes every op for which `has_kernel` is false, and inserts the conversions to bf16.
pub fn prepare_graph(graph: &Graph, has_kernel: fn(&Node) -> bool) -> Result<Graph> {
    let mut graph = graph.clone();
    for _ in 0..MAX_DECOMPOSITION_DEPTH {
        let mut has_changed = false;
        graph = rewrite(&graph, |rewriter, node| {
            decompose_node(rewriter, node, has_kernel).inspect(|new| has_changed |= new.is_some())
        })?;
        if !has_changed {
            break;
        }
    }
    let graph = rewrite(&remove_dead_code(&graph)?, |rewriter, node| {
        let (Some(scan), Some(application)) = (node.op::<Scan>(), node.application()) else { return Ok(None) };
        let (inputs, body) = (rewriter.import_all(node.inputs())?, prepare_graph(&application.bodies[0], has_kernel)?);
        rewriter.new.apply_all(scan.clone(), &inputs, vec![body]).map(Some)
    })?;
    insert_rounding(&graph)
}

fn decompose_node(rewriter: &mut Rewriter<'_>, node: &Node, has_kernel: fn(&Node) -> bool) -> Replacement {
    let Some(application) = node.application() else { return Ok(None) };
    if let Some((gradient, NormGradient { norm })) = find_norm_gradient(rewriter.old, node) {
        let inputs = rewriter.import_all(gradient.inputs())?;
        let mut results = rewriter.new.apply_all(NormGradients { norm: norm.clone() }, &inputs, Vec::new())?;
        let bias_gradient = results.split_off(2);
        rewriter.replace_node(gradient, results.clone());
        return Ok(Some(if node.op::<SumTo>().is_some() { bias_gradient } else { results }));
    }
    let (inputs, graph) = (rewriter.import_all(node.inputs())?, &mut rewriter.new);
    if let Some(linear) = node.op::<Linear>() {
        let LinearOperands { x, weights, bias, other } = linear.split_operands(&inputs);
        let packed_linear = PackedLinear { precision: linear.precision };
        let mut y = graph.apply(packed_linear, &[&[x, weights], bias.as_slice()].concat())?;
        if let Some(activation) = linear.activation {
            y = graph.apply(activation, &[y])?;
        }
        Ok(Some(vec![linear.combine.zip(other).map_or(Ok(y), |(combine, other)| graph.apply(combine, &[y, other]))?]))
    } else if let Some(&CrossEntropy { label_smoothing }) = node.op() {
        let mut results = graph.apply_all(RowLosses { label_smoothing }, &inputs, Vec::new())?;
        results[..3].iter_mut().try_for_each(|rows| graph.sum_all(*rows).map(|total| *rows = total))?;
        Ok(Some(results))
    } else if node.op::<MatMul>().is_some()
        && graph.ty(inputs[1]).rank() == 2
        && node.types[0].dtype == DType::F32
        && !rewriter.old.needs_shape_check(node)
    {
        graph.apply_all(FusedMatMul::new(MatMulForm::Plain), &inputs, Vec::new()).map(Some)
    } else if has_kernel(node) {
        Ok(None)
    } else {
        // An op without a decomposition is kept. It is rejected later, by name, unless the host can compute it.
        Ok(application.op.build_decomposition(graph, &inputs).ok())
    }
}

/// Returns `node` if it is a norm gradient, or the next node if that is a norm gradient and `node` computes its bias
/// gradient.
fn find_norm_gradient<'a>(graph: &'a Graph, node: &Node) -> Option<(&'a Node, &'a NormGradient)> {
    let gradient = graph.nodes().get(node.index() + usize::from(node.op::<SumTo>().is_some()))?;
    let op = gradient.op()?;
    let is_match =
        node.op::<SumTo>().is_none() || node.inputs() == &gradient.inputs()[2..] && node.types == gradient.types[1..];
    is_match.then_some((gradient, op))
}
