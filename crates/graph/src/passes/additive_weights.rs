use super::rewrite;
use crate::ops::{AdditiveAttention, Scan};
use crate::{Dim, Graph, Node, Result};

/// Returns `graph` with an extra output named `output`: the weights, `columns` wide, of the first additive attention
/// over the sequences named `keys`. That attention may be inside a scan. Only nodes that satisfy `is_candidate` are
/// considered, and the result is `None` if there is no such attention.
pub fn add_additive_weights_output(
    graph: &Graph,
    keys: &str,
    columns: &Dim,
    output: &str,
    is_candidate: &dyn Fn(&Node) -> bool,
) -> Result<Option<Graph>> {
    let is_target_attention = |node: &Node| {
        node.op::<AdditiveAttention>().is_some()
            && graph.ty(node.inputs()[1]).dims[0].sequences().is_some_and(|name| **name == *keys)
    };
    let mut weights = None;
    let mut rewritten = rewrite(graph, |rewriter, node| {
        let Some(application) = node.application().filter(|_| weights.is_none() && is_candidate(node)) else {
            return Ok(None);
        };
        let inputs = rewriter.import_all(&application.inputs)?;
        let results = if is_target_attention(node) {
            rewriter.new.apply_all(AdditiveAttention { weights: Some(columns.clone()) }, &inputs, Vec::new())?
        } else if let Some(scan) = node.op::<Scan>()
            && let Some(body) = add_additive_weights_output(&application.bodies[0], keys, columns, output, &|_| true)?
        {
            rewriter.new.apply_all(scan.clone(), &inputs, vec![body])?
        } else {
            return Ok(None);
        };
        weights = results.last().copied();
        Ok(Some(results))
    })?;
    weights.map(|weights| rewritten.output(output, weights).map(|_| rewritten)).transpose()
}
