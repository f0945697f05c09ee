use super::rewrite;
use crate::{Graph, Op, Result};

/// Replaces each op of type `T` by its decomposition, so that later passes see the primitive ops.
pub fn expand_composite<T: Op>(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |rewriter, node| {
        let Some(op) = node.op::<T>() else { return Ok(None) };
        let inputs = rewriter.import_all(node.inputs())?;
        op.decompose(&mut rewriter.new, &inputs).map(Some)
    })
}
