use super::{Replacement, Rewriter, remove_dead_code, rewrite};
use crate::ops::{Binary, CrossEntropy, FusedMatMul, LookupGradient, MatMul, MatMulCrossEntropy, Precision};
use crate::{Graph, Node, Result};

/// Converts matmuls whose operands need not be constant into [`FusedMatMul`], with the following additions and loss.
pub fn fuse_training_matmuls(graph: &Graph, precision: Precision) -> Result<Graph> {
    let mut graph =
        rewrite(graph, |rewriter, node| match (node.op::<MatMul>(), node.op::<FusedMatMul>(), node.inputs()) {
            (Some(MatMul), _, &[a, b]) => FusedMatMul::from_matmul(graph, a, b)
                .map_or(Ok(None), |(matmul, operands)| rewriter.apply(FusedMatMul { precision, ..matmul }, &operands)),
            (_, Some(&matmul), inputs) => rewriter.apply(FusedMatMul { precision, ..matmul }, inputs),
            _ => Ok(None),
        })?;
    // `fuse_sum` runs twice, because a matmul can absorb a bias and then another addend.
    for rule in [fuse_sum, fuse_sum, fuse_loss] {
        graph = remove_dead_code(&rewrite(&graph, rule)?)?;
    }
    Ok(graph)
}

fn fuse_sum(rewriter: &mut Rewriter<'_>, node: &Node) -> Replacement {
    let (Some(Binary::Add), &[a, b]) = (node.op(), node.inputs()) else { return Ok(None) };
    // Try the later operand first, because fusing moves it a shorter distance in the node order.
    for (value, other) in [(a.max(b), a.min(b)), (a.min(b), a.max(b))] {
        let (dims, other_dims) = (&rewriter.old.ty(value).dims, &rewriter.old.ty(other).dims);
        if let Some((gradient, &[dy, ids])) =
            rewriter.match_single_use::<LookupGradient>(value).filter(|_| dims == other_dims)
        {
            return rewriter.apply(gradient.clone(), &[dy, ids, other]);
        }
        let fused = match rewriter.match_single_use::<FusedMatMul>(value).filter(|(matmul, _)| !matmul.add) {
            Some((&matmul, inputs)) if dims == other_dims => (FusedMatMul { add: true, ..matmul }, inputs),
            Some((&matmul, inputs)) if !matmul.bias && other_dims[..] == dims[dims.len() - 1..] => {
                (FusedMatMul { bias: true, ..matmul }, inputs)
            }
            _ => continue,
        };
        return rewriter.apply(fused.0, &[fused.1, &[other]].concat());
    }
    Ok(None)
}

fn fuse_loss(rewriter: &mut Rewriter<'_>, node: &Node) -> Replacement {
    let (Some(&loss), [logits, labels @ ..]) = (node.op::<CrossEntropy>(), node.inputs()) else { return Ok(None) };
    let Some((&matmul, inputs)) = rewriter.match_single_use::<FusedMatMul>(*logits) else { return Ok(None) };
    rewriter.apply(MatMulCrossEntropy { matmul, loss }, &[inputs, labels].concat())
}
