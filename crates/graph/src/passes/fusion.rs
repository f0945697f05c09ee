//! Fuses each matmul with constant weights, and the ops that follow it, into one op.

use super::constant_folding::find_constant_nodes;
use super::{Replacement, Rewriter, remove_dead_code, rewrite};
use crate::ops::{Activation, Binary, Linear, LinearTopK, MatMul, Precision, TopK};
use crate::{DType, Graph, Node, Result, Type, Value};

/// Fuses matmuls with constant weights into [`Linear`] and [`LinearTopK`].
///
/// `precision` maps the result of [`find_weight_name`] to the precision of each layer.
pub fn fuse_linear_layers(graph: &Graph, precision: impl Fn(&str) -> Precision) -> Result<Graph> {
    let is_constant = find_constant_nodes(graph);
    let mut graph = rewrite(graph, |rewriter, node| {
        let (Some(MatMul), &[x, weights]) = (node.op(), node.inputs()) else { return Ok(None) };
        let are_matrices = graph.ty(weights).dtype == DType::F32 && graph.ty(weights).rank() == 2;
        let has_weights = graph.ty(weights).fixed_shape().is_some_and(|shape| !shape.contains(&0));
        let is_layer = are_matrices && has_weights && is_constant[weights.node()] && !is_constant[x.node()];
        if !is_layer || graph.needs_shape_check(node) {
            return Ok(None);
        }
        let linear = Linear { precision: precision(find_weight_name(graph, weights)), ..Linear::default() };
        let (x, weights) = (rewriter.import(x)?, rewriter.import(weights)?);
        let weights = rewriter.new.transpose_matrix(weights)?;
        Ok(Some(vec![rewriter.new.apply(linear, &[x, weights])?]))
    })?;
    for rule in [fuse_bias, fuse_activation, fuse_combination, fuse_top_k] {
        graph = remove_dead_code(&rewrite(&graph, rule)?)?;
    }
    Ok(graph)
}

/// The name of the constant from which `weights` are derived.
pub fn find_weight_name(graph: &Graph, mut weights: Value) -> &str {
    while let Some(&origin) = graph.producer(weights).inputs().first() {
        weights = origin;
    }
    graph.as_constant(weights).map_or("", |constant| &constant.name)
}

fn fuse_bias(rewriter: &mut Rewriter<'_>, node: &Node) -> Replacement {
    let Some(Binary::Add) = node.op() else { return Ok(None) };
    let is_bias = |linear: &Linear, output: &Type, other: &Type| {
        !linear.bias && linear.activation.is_none() && other.dims == output.dims[output.rank() - 1..]
    };
    let Some((linear, inputs)) = match_linear_operand(rewriter, node, is_bias) else { return Ok(None) };
    rewriter.apply(Linear { bias: true, ..linear }, &inputs)
}

fn fuse_activation(rewriter: &mut Rewriter<'_>, node: &Node) -> Replacement {
    let Some(&activation) = node.op::<Activation>() else { return Ok(None) };
    match rewriter.match_single_use::<Linear>(node.inputs()[0]) {
        Some((linear, inputs)) if linear.is_affine() => {
            rewriter.apply(Linear { activation: Some(activation), ..linear.clone() }, inputs)
        }
        _ => Ok(None),
    }
}

fn fuse_combination(rewriter: &mut Rewriter<'_>, node: &Node) -> Replacement {
    let Some(&combine @ (Binary::Add | Binary::Mul)) = node.op() else { return Ok(None) };
    let Some((linear, inputs)) = match_linear_operand(rewriter, node, |_, output, other| output == other) else {
        return Ok(None);
    };
    rewriter.apply(Linear { combine: Some(combine), ..linear }, &inputs)
}

fn fuse_top_k(rewriter: &mut Rewriter<'_>, node: &Node) -> Replacement {
    let (Some(top_k), &[scores, counts]) = (node.op::<TopK>(), node.inputs()) else { return Ok(None) };
    match rewriter.match_single_use::<Linear>(scores) {
        Some((linear, inputs)) if linear.is_affine() => {
            let fused = LinearTopK { bias: linear.bias, precision: linear.precision, top_k: top_k.clone() };
            rewriter.apply(fused, &[inputs, &[counts]].concat())
        }
        _ => Ok(None),
    }
}

/// Finds an operand of `node` that is a [`Linear`] for which `accepts` holds with the other operand. Returns the op and
/// its inputs with the other operand appended.
fn match_linear_operand(
    rewriter: &Rewriter<'_>,
    node: &Node,
    accepts: impl Fn(&Linear, &Type, &Type) -> bool,
) -> Option<(Linear, Vec<Value>)> {
    let &[a, b] = node.inputs() else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(output, other)| {
        let (linear, inputs) = rewriter.match_single_use::<Linear>(output)?;
        let fits = linear.combine.is_none() && accepts(linear, rewriter.old.ty(output), rewriter.old.ty(other));
        fits.then(|| (linear.clone(), [inputs, &[other]].concat()))
    })
}
